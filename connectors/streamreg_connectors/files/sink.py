"""JSON Lines written to a file, which is cut back to the checkpoint's length on resume."""

import contextlib
import errno
import functools
import io
import logging
import os
import select
import shutil
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.errors import StreamregError, UsageError, printable
from streamreg_base.measures import Measure
from streamreg_base.syncing import sync_folder
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.records import Records
from streamreg_connectors.sink import Mark, Sink, SinkUnavailableError
from streamreg_connectors.source import Status

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKED_BYTES = 4096
_RETRY_SECONDS = 0.5


class FileSink(Sink):
    """`-` is standard output. With `max_bytes`, a full file moves to `PATH.1`, in place of the one before.

    Such a file keeps only recent records anyway, so while it cannot be written they are dropped, not waited for.
    """

    def __init__(self, path: str | os.PathLike[str], overwrite: bool = False, max_bytes: int | None = None) -> None:
        self._path = Path(path).absolute()
        self._name = "standard output" if os.fspath(path) == "-" else printable(os.fspath(path))
        self._descriptor = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}.get(os.fspath(path))
        self._overwrite, self._max_bytes = overwrite, max_bytes
        self._file: io.FileIO | None = None
        self._stop = threading.Event()
        self._ready = True
        self._dropping, self._dropped = False, 0
        self._sync_failure: StreamregError | None = None

    def open(self, mark: Mark | None, stop: threading.Event) -> None:
        self._stop = stop
        try:
            if not self._is_stream():
                self._prepare(mark)
            self._file = self._open()
        except OSError as error:
            raise UsageError(f"cannot write to {self._name}: {error.strerror}") from None

    def write(self, lines: pa.LargeStringArray) -> None:
        if not len(lines):
            return
        records = Records.of_array(lines)
        data, offsets = records.data.data, records.offsets
        if self._max_bytes is not None and not self._is_stream():
            self._write_bounded(data, offsets, self._max_bytes)
            return
        if not self._is_stream():
            self._retry(self._follow_rotation)
        data = data[offsets[0] : offsets[-1]]
        while len(data):
            written = self._retry(functools.partial(self._opened.write, data))
            if written is None and not select.select([], [self._opened], [], _RETRY_SECONDS)[1] and self._stop.is_set():
                raise SinkUnavailableError(f"nothing is reading {self._name}")
            data = data[written or 0 :]

    def flush(self) -> Mark:
        if self._is_stream():
            return {}
        if self._max_bytes is None:
            self._retry(self._follow_rotation)
        else:
            with contextlib.suppress(OSError):
                self._follow_rotation()
        self._sync()
        descriptor = self._opened.fileno()
        status = os.fstat(descriptor)
        check = _check(descriptor, status.st_size)
        return {"path": str(self._path), "inode": status.st_ino, "length": status.st_size, "check": check}

    def set_aside_tail(self, mark: Mark) -> Path | None:
        """Move what follows the mark to a new file beside this one. None if nothing does, or the file is another."""
        if self._is_stream() or not _holds(self._path, mark) or self._path.stat().st_size == mark["length"]:
            return None
        number = 1
        while (aside := self._path.with_name(f"{self._path.name}.rolled-back-{number}")).exists():
            number += 1
        with self._path.open("rb") as file, aside.open("xb") as tail:
            file.seek(mark["length"])
            shutil.copyfileobj(file, tail)
            tail.flush()
            os.fsync(tail.fileno())
        sync_folder(aside.parent)
        os.truncate(self._path, mark["length"])
        return aside

    def status(self) -> Status:
        dropped = Measure("sink_dropped_records_total", "Records that a bounded file had no disk for.", self._dropped)
        return Status(ready=self._ready, measures=[] if self._max_bytes is None else [dropped])

    def close(self) -> None:
        if self._file:
            self._file.close()

    @property
    def _opened(self) -> io.FileIO:
        assert self._file, "the sink is not open"
        return self._file

    @property
    def _older(self) -> Path:
        return self._path.with_name(f"{self._path.name}.1")

    def _is_stream(self) -> bool:
        if self._descriptor:
            return True
        if self._file:
            return Stamp.of(self._file.fileno()) is None
        return self._path.exists() and not self._path.is_file()

    def _prepare(self, mark: Mark | None) -> None:
        path = self._path
        path.parent.mkdir(parents=True, exist_ok=True)
        if mark and self._max_bytes is not None and not _holds(path, mark) and _holds(self._older, mark):
            self._older.replace(path)  # The rotation came after the checkpoint, so it is undone too.
        size = path.stat().st_size if path.exists() else 0
        if mark and _holds(path, mark):
            os.truncate(path, mark["length"])
        elif mark and mark["path"] == str(path):
            logger.warning("%s was rotated or changed; the records since the checkpoint may repeat", self._name)
            with path.open("ab+") as file:
                if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                    file.write(b"\n")
        elif size and self._overwrite:
            os.truncate(path, 0)
        elif size:
            raise UsageError(f"{self._name} is not empty; name another file, or add --overwrite to replace it")

    def _open(self) -> io.FileIO:
        if self._descriptor:
            return io.FileIO(self._descriptor, "w", closefd=False)
        if self._is_stream():
            return self._retry(self._open_stream, only=errno.ENXIO)
        file = io.FileIO(self._path, "a+")
        sync_folder(self._path.parent)
        return file

    def _open_stream(self) -> io.FileIO:
        """This fails with ENXIO while a named pipe has no reader."""
        return io.FileIO(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK), "w")

    def _follow_rotation(self) -> int:
        """Open the file anew if it has been moved or deleted, and return its length."""
        stamp, old = Stamp.of(str(self._path)), self._opened
        if stamp is None or stamp.inode != os.fstat(old.fileno()).st_ino:
            self._sync()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._open()
            old.close()
        return os.fstat(self._opened.fileno()).st_size

    def _sync(self) -> None:
        """A failure is final: Linux drops what it could not write, so a second try would succeed without it."""
        try:
            os.fsync(self._opened.fileno())
        except OSError as error:
            if self._max_bytes is None:
                advice = "mend the disk and run again, which writes the records since the last checkpoint anew"
                self._sync_failure = StreamregError(f"cannot write to {self._name}: {error.strerror}; {advice}")
        if self._sync_failure:
            raise self._sync_failure

    def _write_bounded(self, data: memoryview, offsets: NDArray[np.int64], max_bytes: int) -> None:
        try:
            while len(offsets) > 1:
                size = self._follow_rotation()
                count = int(np.searchsorted(offsets, offsets[0] + max_bytes - size, "right")) - 1
                if count < 1 and size:
                    self._path.replace(self._older)
                    continue
                count = max(count, 1)
                if self._opened.write(data[offsets[0] : offsets[count]]) != offsets[count] - offsets[0]:
                    self._opened.truncate(size)  # No half of a line may stay.
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                offsets = offsets[count:]
            self._dropping = False
        except OSError as error:
            if not self._dropping:
                logger.error("cannot write to %s: %s; its records are dropped meanwhile", self._name, error.strerror)
            self._dropping = True
            self._dropped += len(offsets) - 1

    def _retry(self, action: Callable[[], T], only: int | None = None) -> T:
        while True:
            try:
                result = action()
            except BrokenPipeError:
                if self._descriptor == 1:
                    raise  # Its reader has had enough, as `head` does.
                raise SinkUnavailableError(f"the reader of {self._name} has gone") from None
            except OSError as error:
                if only not in (None, error.errno):
                    raise
                if self._ready:
                    logger.error("cannot write to %s: %s; waiting until it works", self._name, error.strerror)
                self._ready = False
                if self._stop.wait(_RETRY_SECONDS):
                    raise SinkUnavailableError(f"cannot write to {self._name}: {error.strerror}") from None
            else:
                self._ready = True
                return result


def _holds(path: Path, mark: Mark) -> bool:
    """Whether this is the file that the mark was made of. An empty one can be told only by its inode and place."""
    stamp = Stamp.of(str(path))
    if not mark or stamp is None or stamp.size < mark["length"]:
        return False
    if not mark["length"]:
        return bool(stamp.inode == mark["inode"] and str(path) in (mark["path"], f"{mark['path']}.1"))
    with path.open("rb") as file:
        same = _check(file.fileno(), mark["length"]) == mark["check"]
    return same and (stamp.inode == mark["inode"] or path.name == Path(mark["path"]).name)


def _check(descriptor: int, length: int) -> int:
    size = min(length, _CHECKED_BYTES)
    return zlib.crc32(os.pread(descriptor, size, 0) + os.pread(descriptor, size, length - size))
