"""Lists and downloads objects through a cloud's client, and waits out failures."""

import errno
import functools
import hashlib
import itertools
import logging
import math
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.buckets.client import BucketClient, ObjectVersion, RefusedError
from streamreg_connectors.buckets.settings import BucketSettings, BucketUrl
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.location import matches
from streamreg_connectors.outage import Outage

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 1.0
BLOCK_BYTES = 8 << 20
_CONNECTIONS = 4
"""So many blocks of an object are fetched at once, as a store limits the rate of each connection."""
_WILDCARD = re.compile(r"[*?\[]")


class WaitEndedError(Exception):
    """The job was stopped while the store was being waited for."""


class _CopyError(OSError):
    """The temporary copy could not be written."""


class Download(Content):
    """An object's content in a temporary file that has no name, so that a killed job leaves nothing behind."""

    def __init__(self, copy: IO[bytes], stamp: Stamp, checked_at: float, encoding: str) -> None:
        self._stamp = stamp
        self.checked_at = checked_at
        """When this was last known to be the object's current version and to have its stamp, by the monotonic clock."""
        # Opened anew, as a file that is open for writing would seem to be unfinished.
        super().__init__(f"/dev/fd/{copy.fileno()}", encoding)

    def stamp(self) -> Stamp:
        return self._stamp


class Store:
    """An object's path is its whole address. Any thread may call."""

    def __init__(self, url: BucketUrl, settings: BucketSettings, encoding: str, stop: threading.Event) -> None:
        self._url, self._encoding, self._stop = url, encoding, stop
        self._root = str(url._replace(key=""))
        self._pattern = tuple(filter(None, url.key.split("/")))
        self._folder = "/".join(itertools.takewhile(lambda part: not _WILDCARD.search(part), self._pattern))
        self._may_be_object = bool(url.key) and not url.key.endswith("/") and not _WILDCARD.search(url.key)
        self._client = _client(url, settings)
        self._has_listed = False
        self._outage = Outage(log, f"reading {printable(str(url))}")
        self._waiting: set[int] = set()
        """The threads whose requests are failing."""

    @property
    def ready(self) -> bool:
        return self._has_listed and not self._waiting

    def covers(self, path: str) -> bool:
        """Whether an object at this path would be read."""
        return path.startswith(self._root) and matches(tuple(self._key(path).split("/")), self._pattern)

    def listing(self) -> dict[str, Stamp]:
        """In name order. Once one has worked, even a refusal is waited out: credentials expire and are renewed."""
        try:
            found = self._patiently(self._list, lambda: self._has_listed)
        except (RefusedError, FileNotFoundError) as error:
            raise UsageError(
                f"cannot list {printable(str(self._url))}: {error.strerror}; check {self._client.advice}"
            ) from None
        self._has_listed = True
        return {self._root + key: found[key] for key in sorted(found) if self.covers(self._root + key)}

    def stamp(self, path: str) -> Stamp:
        """Raises `FileNotFoundError` if the object is gone."""
        if not (stamp := self._of_object(lambda: self._client.stamp(self._key(path)))):
            raise FileNotFoundError
        return stamp

    def is_current(self, path: str, stamp: Stamp) -> bool:
        """Whether the object is known to be still the version that a download with this stamp had."""
        try:
            return _versioned(stamp, self._of_object(lambda: self._client.open(self._key(path)))) == stamp
        except OSError:
            return False

    def download(self, path: str, stamp: Stamp) -> Download:
        """All of one version. Raises `RewrittenError` if that cannot be the one with this stamp."""
        missing, versioned = set(range(0, stamp.size, BLOCK_BYTES)), None
        with tempfile.TemporaryFile(prefix="streamreg-", buffering=0) as copy:

            def fetch() -> Download | None:
                """None until the copy is whole, and the object is then found to be the same as when it was begun."""
                nonlocal versioned
                asked_at, version = time.monotonic(), self._client.open(self._key(path))
                versioned = versioned or _versioned(stamp, version)
                if version.stamp.size != stamp.size or _versioned(stamp, version) != versioned:
                    raise RewrittenError
                if not missing:
                    # With another time it may be newer than the listing, and only its version will identify it.
                    return Download(copy, versioned, asked_at if version.stamp == stamp else -math.inf, self._encoding)
                with ThreadPoolExecutor(_CONNECTIONS, "block") as pool:
                    for _ in pool.map(functools.partial(self._copy_block, version, copy, missing), sorted(missing)):
                        self._recovered()
                return None

            while not (download := self._of_object(fetch)):
                pass
            return download

    def _copy_block(self, version: ObjectVersion, copy: IO[bytes], missing: set[int], start: int) -> None:
        at, end = start, min(start + BLOCK_BYTES, version.stamp.size)
        while at < end:
            if self._stop.is_set() or not len(block := version.read_at(end - at, at)):
                return
            try:
                at += os.pwrite(copy.fileno(), block, at)
            except OSError as error:
                cause = f"no copy can be made in {tempfile.gettempdir()}: {error.strerror}"
                raise _CopyError(errno.EIO, cause) from None
        missing.remove(start)

    def _key(self, path: str) -> str:
        return path.removeprefix(self._root)

    def _list(self) -> dict[str, Stamp]:
        found = {}
        if self._may_be_object:
            try:
                found = {self._folder: stamp} if (stamp := self._client.stamp(self._folder)) else {}
            except self._client.errors as error:  # A policy that opens a folder need not open an object of that name.
                cause = self._client.translated(error)
                if not isinstance(cause, RefusedError) or cause.errno == errno.ENOTSUP:
                    raise
        if any(stamp.size for stamp in found.values()):  # An empty object may just mark a folder.
            return found
        return found | self._client.listing(self._folder)

    def _of_object(self, request: Callable[[], T]) -> T:
        """A refusal is the object's own only if it comes again just after a listing has worked."""
        try:
            return self._patiently(request, lambda: False)
        except (RefusedError, FileNotFoundError):
            self._patiently(self._list, lambda: True)
        return self._patiently(request, lambda: False)

    def _patiently(self, request: Callable[[], T], outwaits_refusal: Callable[[], bool]) -> T:
        try:
            while not self._stop.is_set():
                try:
                    return request()
                except (RefusedError, _CopyError) as raised:
                    error: OSError = raised
                except self._client.errors as raised:
                    error = self._client.translated(raised)
                if isinstance(error, RefusedError | FileNotFoundError) and not outwaits_refusal():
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


def _versioned(stamp: Stamp, version: ObjectVersion) -> Stamp:
    """The stamp with a hash of the version's tag, which is never 0, in place of the time of change."""
    digest = hashlib.blake2b(repr(version.tag).encode(), digest_size=6).digest()
    return stamp._replace(changed_ns=int.from_bytes(digest) + 1)


def _client(url: BucketUrl, settings: BucketSettings) -> BucketClient:
    """Only the library that is needed is loaded."""
    if url.scheme == "s3":
        from streamreg_connectors.buckets.s3 import S3Client

        return S3Client(url.bucket, settings)
    from streamreg_connectors.buckets.gcs_azure import ObstoreClient

    return ObstoreClient(url)
