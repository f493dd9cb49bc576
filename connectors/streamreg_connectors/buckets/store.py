"""Lists and downloads objects through pyarrow's S3 client, and waits out failures."""

import errno
import itertools
import logging
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.buckets.settings import BucketSettings, BucketUrl
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.location import matches
from streamreg_connectors.outage import Outage

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 1.0
BLOCK_BYTES = 16 << 20
_TIMEOUT_SECONDS = 10
_WILDCARD = re.compile(r"[*?\[]")
_PASSING = re.compile(r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|UNAVAILABLE|INTERNAL|TIMEOUT|HTTP status (5..|408|429)")
_UNTRUSTED = re.compile(r"curlCode: (60|77),")
_SAFE_PARTS = re.compile(
    r"(?<=AWS Error )\w+(?: \(HTTP status \d+\))?|curlCode: \d+, [\w ']+|the bucket is located in '[\w-]+'"
)


class WaitEndedError(Exception):
    """The job was stopped while the store was being waited for."""


class _RefusedError(OSError):
    """The store answered, and the same request would fail again."""


class Download(Content):
    """An object's content in a temporary file that has no name, so that a killed job leaves nothing behind."""

    def __init__(self, copy: IO[bytes], stamp: Stamp, encoding: str) -> None:
        self._stamp = stamp
        copy.seek(0)
        # Opened anew, as a file that is open for writing would seem to be unfinished.
        super().__init__(f"/dev/fd/{copy.fileno()}", encoding)

    def stamp(self) -> Stamp:
        return self._stamp


class Store:
    """An object's path is its whole `s3://` address. Any thread may call."""

    def __init__(self, url: BucketUrl, settings: BucketSettings, encoding: str, stop: threading.Event) -> None:
        self._url, self._encoding, self._stop = url, encoding, stop
        self._pattern = (url.bucket, *filter(None, url.key.split("/")))
        self._folder = "/".join(itertools.takewhile(lambda part: not _WILDCARD.search(part), self._pattern))
        self._may_be_object = bool(url.key) and not url.key.endswith("/") and not _WILDCARD.search(url.key)
        self._client = _client(settings)
        self._has_listed = False
        self._outage = Outage(log, f"reading {printable(str(url))}")
        self._waiting: set[int] = set()
        """The threads whose requests are failing."""

    @property
    def ready(self) -> bool:
        return self._has_listed and not self._waiting

    def covers(self, path: str) -> bool:
        """Whether an object at this path would be read."""
        return path.startswith("s3://") and matches(tuple(path.removeprefix("s3://").split("/")), self._pattern)

    def listing(self) -> dict[str, Stamp]:
        """In name order. Once one has worked, even a refusal is waited out: credentials expire and are renewed."""
        try:
            found = self._patiently(self._list, lambda: self._has_listed)
        except _RefusedError as error:
            raise UsageError(
                f"cannot list {printable(str(self._url))}: {error.strerror}; check the bucket's name, the credentials "
                "and their right to list it, --s3-region, --s3-endpoint and --s3-ca"
            ) from None
        self._has_listed = True
        paths = {f"s3://{info.path}": info for info in found if info.is_file}
        return {path: _stamp(paths[path]) for path in sorted(paths) if self.covers(path)}

    def stamp(self, path: str) -> Stamp:
        """Raises `FileNotFoundError` if the object is gone."""
        info = self._of_object(lambda: self._client.get_file_info(path.removeprefix("s3://")))
        if not info.is_file:
            raise FileNotFoundError
        return _stamp(info)

    def download(self, path: str, stamp: Stamp) -> Download:
        """All of one version. Raises `RewrittenError` if that cannot be the one with this stamp."""
        version = None
        with tempfile.TemporaryFile(prefix="streamreg-", buffering=0) as copy:

            def fetch() -> bool:
                """True once the copy is whole, and the object is found to be the same as when it was begun."""
                nonlocal version
                with self._client.open_input_file(path.removeprefix("s3://")) as file:
                    tags = file.metadata()
                    now = tags.get("ETag"), tags.get("Last-Modified")
                    if file.size() != stamp.size or now != (version := version or now):
                        raise RewrittenError
                    if copy.tell() == stamp.size:
                        return True
                    while copy.tell() < stamp.size and not self._stop.is_set():
                        copy.write(file.read_at(BLOCK_BYTES, copy.tell()))
                        self._recovered()
                return False

            while not self._of_object(fetch):
                pass
            return Download(copy, stamp, self._encoding)

    def _list(self) -> list[Any]:
        found = []
        if self._may_be_object:
            try:
                found = [info] if (info := self._client.get_file_info(self._folder)).is_file else []
            except OSError as error:  # A policy that opens a folder need not open an object of that name.
                if not isinstance(_translated(error), _RefusedError):
                    raise
        if not (found and found[0].size):  # An empty object may just mark a folder.
            found += self._client.get_file_info(fs.FileSelector(self._folder, allow_not_found=True, recursive=True))
        if not found and self._lacks_bucket():
            raise _RefusedError(errno.ENOENT, "there is no such bucket")
        return found

    def _lacks_bucket(self) -> bool:
        try:
            return bool(self._client.get_file_info(self._url.bucket).type == fs.FileType.NotFound)
        except OSError:  # A policy that opens a folder need not open the bucket.
            return False

    def _of_object(self, request: Callable[[], T]) -> T:
        """A refusal is the object's own only if it comes again just after a listing has worked."""
        try:
            return self._patiently(request, lambda: False)
        except (_RefusedError, FileNotFoundError):
            self._patiently(self._list, lambda: True)
        return self._patiently(request, lambda: False)

    def _patiently(self, request: Callable[[], T], outwaits_refusal: Callable[[], bool]) -> T:
        try:
            while not self._stop.is_set():
                try:
                    return request()
                except (OSError, pa.ArrowException) as raised:
                    error = _translated(raised)
                if isinstance(error, _RefusedError | FileNotFoundError) and not outwaits_refusal():
                    raise error from None
                self._waiting.add(threading.get_ident())
                self._outage.report(error.strerror)
                self._stop.wait(RETRY_SECONDS)
            raise WaitEndedError
        finally:
            self._recovered()

    def _recovered(self) -> None:
        self._waiting.discard(threading.get_ident())
        if not self._waiting and not self._stop.is_set():
            self._outage.end()


def _client(settings: BucketSettings) -> Any:
    if settings.s3_ca and not Path(settings.s3_ca).is_file():
        raise UsageError(f"there is no --s3-ca {quoted(settings.s3_ca)}; check the path")
    scheme, _, host = (settings.endpoint() or "https://").partition("://")
    return fs.S3FileSystem(
        anonymous=settings.s3_anonymous,
        region=settings.s3_region,
        scheme=scheme,
        endpoint_override=host or None,
        tls_ca_file_path=settings.s3_ca,
        connect_timeout=_TIMEOUT_SECONDS,
        request_timeout=_TIMEOUT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def _stamp(info: Any) -> Stamp:
    """In whole seconds, since a listing may give a finer time than the object's own header does."""
    return Stamp(0, info.size, (info.mtime_ns or 0) // 10**9 * 10**9, 0)


def _translated(error: Exception) -> OSError:
    """The store's own words are left out, as they may quote a key or a signed request."""
    text = str(error)
    if isinstance(error, _RefusedError):
        return error
    if isinstance(error, FileNotFoundError) or "AWS Error NO_SUCH_KEY" in text:
        return FileNotFoundError(errno.ENOENT, "it is gone")
    if parts := _SAFE_PARTS.findall(text):
        passing = _PASSING.search(parts[0]) and not _UNTRUSTED.search(text)
        return (OSError if passing else _RefusedError)(errno.EIO, ", ".join(parts))
    if isinstance(error, OSError):
        cause = f"no copy can be made in {tempfile.gettempdir()}: {error.strerror}" if error.strerror else "no answer"
        return OSError(errno.EIO, cause)
    return _RefusedError(errno.EINVAL, "its name has an empty part, or is otherwise invalid")
