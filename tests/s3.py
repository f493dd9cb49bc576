"""A real S3 server for tests: SeaweedFS, on loopback, with its telemetry off."""

import contextlib
import json
import os
import socket
from pathlib import Path

from pyarrow import fs

from tests.clouds import ObjectServer

REGION = "us-east-1"
KEY, SECRET = "AKIAEXAMPLEWRITER", "a-secret/that+must-not-show"
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",  # Or the client asks a cloud's metadata address for credentials.
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
LISTER = "AKIAEXAMPLELISTER"
"""May list every bucket, but read only what is under `events/guarded/open/`."""


class S3Server(ObjectServer):
    """Set `ENVIRONMENT` first."""

    secrets = (KEY, SECRET)

    def __init__(self, folder):
        assert ENVIRONMENT.items() <= os.environ.items()
        self.folder = Path(folder)
        with contextlib.ExitStack() as probes:
            self.ports = [
                probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(8)
            ]
        self.port = self.ports[0]
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, region=REGION, endpoint_override=self.url, allow_bucket_creation=True
        )

    def command(self):
        rights = {KEY: ["Admin", "Read", "List", "Write"], LISTER: ["List", "Read:events/guarded/open/*"]}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
            for key, actions in rights.items()
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        listeners = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        flags = dict(zip(listeners, self.ports, strict=True)) | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.telemetry.url": "",
            "master.peers": "none",  # It need not wait for an election.
            "master.volumeSizeLimitMB": 16,
            "volume.max": 1000,
            "volume.minFreeSpace": 0,
            "s3.port.iceberg": 0,
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "dir": ".",
        }
        return ["weed", "-logtostderr=true", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]

    def create_bucket(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        self.client.create_dir("events")
        self.put("events/first", b"x")  # This version then holds other writes until it is 15 s old.

    def __exit__(self, *exception):
        super().__exit__()
        for port in self.ports:  # No option moves these.
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()

    def environment(self, url):
        return {"AWS_ENDPOINT_URL": url}

    def address(self, path):
        return f"s3://{path}"

    def delete(self, path):
        self.client.delete_file(path)

    def put(self, path, data):
        with self.client.open_output_stream(path, compression=None) as file:
            file.write(data)
