"""Google Cloud Storage and Azure Blob Storage through obstore, which takes its settings from the environment.

pyarrow has clients for both. But its Azure client must read a container's access list before it can list it, and
neither lets its timeouts be set.
"""

import errno
import os
import re
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.buckets.client import ObjectVersion, RefusedError, object_stamp
from streamreg_connectors.buckets.settings import KEYS_ADVICE, TIMEOUT_SECONDS, BucketUrl, checked_endpoint
from streamreg_connectors.files.content import Stamp

_ENDPOINTS = {"gs": ["GOOGLE_BASE_URL"], "az": ["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"]}
_STATUS = re.compile(r"non-2xx status code: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]+)</Code>")
_REFUSALS = {
    r"token (request|response|file)|get-access-token|azure cli response": "no access token was given",
    # Google unpacks such an object unless gzip is accepted, and obstore could say so only in all requests or none.
    r"Content-Length Header missing|non-partial response": "its Content-Encoding is gzip; clear that on the object",
    r"InvalidCertificate": "the store's certificate is not trusted",
    r"^(Encountered object with invalid|Could not parse) path": "a key has an empty, . or .. part, or a control code",
}


class ObstoreClient:
    errors: tuple[type[Exception], ...] = OSError, ValueError, BaseError

    def __init__(self, url: BucketUrl) -> None:
        self.advice = f"the address, the credentials and their right to list it; {KEYS_ADVICE[url.scheme]}"
        for name in os.environ.keys() & _ENDPOINTS[url.scheme]:  # obstore would panic at its first request.
            checked_endpoint(os.environ[name], f"${name}", url.scheme)
        try:
            self._store = _store(url)
        except self.errors:  # Not repeated: it may quote a key.
            raise UsageError(
                f"the credentials for {printable(str(url))} are unreadable or of an unknown kind; "
                f"{KEYS_ADVICE[url.scheme]}"
            ) from None

    def stamp(self, key: str) -> Stamp | None:
        try:
            return _stamp(self._store.head(key))
        except FileNotFoundError:
            return None

    def listing(self, folder: str) -> dict[str, Stamp]:
        # An empty object may mark a folder. It is then listed without its last slash, under a key that does not exist.
        return {found["path"]: _stamp(found) for page in self._store.list(folder) for found in page if found["size"]}

    def open(self, key: str) -> ObjectVersion:
        found = self._store.head(key)
        tag = found["e_tag"], found["version"], found["last_modified"].timestamp()
        return ObjectVersion(_stamp(found), tag, lambda size, at: self._store.get_range(key, start=at, length=size))

    def translated(self, error: Exception) -> OSError:
        text = str(error)
        if cause := next((cause for sign, cause in _REFUSALS.items() if re.search(sign, text)), None):
            return RefusedError(errno.ENOTSUP, cause)
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(errno.ENOENT, "it is gone")
        if status := _STATUS.search(text):
            passing = status[1] in ("408", "429") or status[1] >= "500"
            cause = ", ".join([f"HTTP status {status[1]}", *_CODE.findall(text)[:1]])
            return (OSError if passing else RefusedError)(errno.EIO, cause)
        return OSError(errno.EIO, "no answer")


def _store(url: BucketUrl) -> AzureStore | GCSStore:
    silence = timedelta(seconds=TIMEOUT_SECONDS)
    options: dict[str, Any] = {
        "retry_config": {"max_retries": 0},
        "client_options": {
            "allow_http": True,  # Only an endpoint that the user sets can ask for it.
            "connect_timeout": silence,
            "read_timeout": silence,
            "timeout": timedelta(hours=1),  # The default would never let a slow line finish a block.
        },
    }
    bucket, _, account = url.bucket.partition("@")
    return AzureStore(bucket, account_name=account, **options) if account else GCSStore(bucket, **options)


def _stamp(found: Any) -> Stamp:
    return object_stamp(found["size"], int(found["last_modified"].timestamp()))
