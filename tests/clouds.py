"""Object stores for tests, on loopback: what they share, and Google's and Azure's emulators.

The emulators are written to by plain HTTP, not by the library under test.
"""

import base64
import contextlib
import hmac
import socket
import subprocess
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import quote, urlencode

from tests.broker import eventually, require


class ObjectServer:
    """As a context manager, it starts on entry and is killed on exit. Paths begin with the bucket, `events`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"

    def __enter__(self):
        require(self.command()[0])
        with (log := self.folder / "server.log").open("ab") as output:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=output, stderr=output)

        def serving():
            assert self.process.poll() is None, f"the server stopped:\n{log.read_text()[-4000:]}"
            with contextlib.suppress(OSError):
                self.create_bucket()
                return True

        try:
            eventually(serving, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def prefix(self):
        """A folder that nothing is in yet."""
        return f"events/{uuid.uuid4().hex[:12]}"

    def request(self, method, path, data=b"", headers=()):
        headers = {"Content-Type": "application/octet-stream", **dict(headers)}
        urllib.request.urlopen(urllib.request.Request(self.url + path, data, headers, method=method)).close()


class GcsServer(ObjectServer):
    """It checks no credentials."""

    TOKEN = "a-token-that-must-not-show"
    secrets = (TOKEN,)

    def command(self):
        flags = f"-scheme http -host 127.0.0.1 -port {self.port} -public-host 127.0.0.1 -backend memory"
        return ["fake-gcs-server", *flags.split()]

    def environment(self, url):
        # Without a token the client would ask the metadata address, so that too is set to the emulator.
        metadata = {"GCE_METADATA_HOST": self.host, "GCE_METADATA_IP": self.host}
        return {"GOOGLE_BASE_URL": url, "GOOGLE_BEARER_TOKEN": self.TOKEN, **metadata}

    def address(self, path):
        return f"gs://{path}"

    def create_bucket(self):
        self.request("POST", "/storage/v1/b", b'{"name": "events"}')

    def put(self, path, data, encoding=""):
        query = urlencode({"uploadType": "media", "name": path.removeprefix("events/"), "contentEncoding": encoding})
        self.request("POST", f"/upload/storage/v1/b/events/o?{query}", data)

    def delete(self, path):
        self.request("DELETE", f"/storage/v1/b/events/o/{quote(path.removeprefix('events/'), safe='')}")


class AzureServer(ObjectServer):
    ACCOUNT, KEY = "shop", base64.b64encode(b"a key that must not show").decode()
    secrets = (KEY,)

    def command(self):
        flags = f"--blobHost 127.0.0.1 --blobPort {self.port} --disableTelemetry --inMemoryPersistence --silent"
        return ["azurite-blob", *flags.split(), "--skipApiVersionCheck"]

    def environment(self, url):
        return {
            "AZURITE_ACCOUNTS": f"{self.ACCOUNT}:{self.KEY}",
            "AZURE_STORAGE_ENDPOINT": f"{url}/{self.ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_KEY": self.KEY,
            "AZURE_MSI_ENDPOINT": f"{self.url}/token",  # Without a key the client would ask the metadata address.
        }

    def address(self, path):
        return f"az://{path.replace('/', f'@{self.ACCOUNT}/', 1)}"

    def sas(self, rights="rwdlac"):
        """A shared access signature for the account."""
        fields = {"sp": rights, "ss": "b", "srt": "sco", "st": "", "se": "2100-01-01", "sip": "", "spr": ""}
        fields["sv"] = "2019-12-12"
        signed = "\n".join([self.ACCOUNT, *fields.values(), ""]).encode()
        fields["sig"] = base64.b64encode(hmac.digest(base64.b64decode(self.KEY), signed, "sha256")).decode()
        return urlencode({name: value for name, value in fields.items() if value})

    def create_bucket(self):
        self.request("PUT", f"/{self.ACCOUNT}/events?restype=container&{self.sas()}")

    def put(self, path, data, encoding=""):
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-blob-content-encoding": encoding}
        self.request("PUT", f"/{self.ACCOUNT}/{quote(path)}?{self.sas()}", data, headers)

    def delete(self, path):
        self.request("DELETE", f"/{self.ACCOUNT}/{quote(path)}?{self.sas()}")
