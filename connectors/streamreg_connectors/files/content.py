"""The content of a file or pipe: decompressed, as UTF-8, and read without ever blocking."""

import codecs
import contextlib
import importlib
import io
import os
import select
import stat
import sys
import time
from typing import Any, NamedTuple

from streamreg_base.errors import printable

PARQUET = b"PAR1"
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS: dict[bytes, tuple[str, str, dict[str, int]]] = {
    b"\x1f\x8b": ("isal.igzip_lib", "IgzipDecompressor", {"flag": 1}),
    b"\x28\xb5\x2f\xfd": (_ZSTD, "ZstdDecompressor", {}),
    b"\x50\x2a\x4d\x18": (_ZSTD, "ZstdDecompressor", {}),
    b"BZh": ("bz2", "BZ2Decompressor", {}),
    b"\xfd7zXZ": ("lzma", "LZMADecompressor", {}),
}
_BLOCK_BYTES = 1 << 18
_TAIL_BYTES = 1024
_GATHER_SECONDS = 0.005
"""A pipe holds less than a chunk. Once it has given a whole block, its writer gets this long to fill the rest."""

# Undecodable bytes become a byte that is not UTF-8, so that the record which holds them is rejected, and no other.
codecs.register_error("streamreg_invalid", lambda error: ("\udcff", error.end))


class Stamp(NamedTuple):
    """Changes whenever a file does."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the modification time, this cannot be set back."""

    @classmethod
    def of(cls, file: str | int) -> "Stamp | None":
        try:
            status = os.stat(file)  # noqa: PTH116
        except OSError:
            return None
        regular = stat.S_ISREG(status.st_mode)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if regular else None

    def equals_but_for_rename(self, earlier: "Stamp") -> bool:
        return self._replace(changed_ns=earlier.changed_ns) == earlier


class RewrittenError(Exception):
    """The bytes that were read from a file are no longer in it."""


class Content(contextlib.AbstractContextManager["Content"]):
    offset: int
    _ready: memoryview
    _started: bool

    def __init__(self, path: str | int, encoding: str) -> None:
        self.file = io.FileIO(path, closefd=isinstance(path, str), opener=_open_without_waiting)
        self.regular = self.stamp() is not None
        self._encoding = None if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") else encoding
        self._origin = self.file.tell() if self.regular else 0
        self._rewind()

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def stamp(self) -> Stamp | None:
        return Stamp.of(self.file.fileno())

    @property
    def is_plain(self) -> bool:
        """Whether offsets in the content are offsets in the file."""
        return self.regular and self._is_raw

    @property
    def _is_raw(self) -> bool:
        return self._started and self._codec is None and self._decoder is None

    @property
    def is_compressed(self) -> bool:
        return self._codec is not None

    @property
    def is_cut_short(self) -> bool:
        """Whether compressed data stops, for now, before its end."""
        return self.damage is not None or (self._decompressor is not None and not self._decompressor.eof)

    def read_into(self, buffer: memoryview) -> int:
        """Fill the buffer with as much as has arrived."""
        size, deadline = 0, time.monotonic() + _GATHER_SECONDS
        while size < len(buffer):
            if not self._ready and self._is_raw:
                size += (count := self._read_raw(buffer[size:]))
                patience = max(deadline - time.monotonic(), 0) if size >= _BLOCK_BYTES else 0
                if self.regular or self.ended or not (count or (patience and self.wait(patience))):
                    break
                continue
            if not self._ready and not self._refill():
                break
            count = min(len(self._ready), len(buffer) - size)
            buffer[size : size + count] = self._ready[:count]
            self._ready = self._ready[count:]
            size += count
        self.offset += size
        return size

    def read(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.read_into(buffer)])

    def peek(self, size: int) -> bytes:
        data = self.read(size)
        self._ready = memoryview(data + self._ready)
        self.offset -= len(data)
        return data

    def seek(self, offset: int) -> None:
        """Go to an offset, or to the end if the content is shorter. A pipe cannot go back."""
        if not self._started:
            self.peek(1)
        if self.is_plain:
            self.offset = self.raw_offset = min(offset, os.fstat(self.file.fileno()).st_size - self._origin)
            size = min(self.offset, _TAIL_BYTES)
            self._tail = os.pread(self.file.fileno(), size, self._origin + self.offset - size)
            self._ready = memoryview(b"")
            return
        if offset < self.offset:
            self._rewind()
        buffer = memoryview(bytearray(min(offset - self.offset, _BLOCK_BYTES)))
        while self.offset < offset and self.read_into(buffer[: offset - self.offset]):
            pass

    def exceeds(self, offset: int) -> bool:
        """Move to this offset, and say whether any content follows it."""
        self.seek(offset)
        return bool(self.peek(1))

    def wait(self, seconds: float) -> bool:
        """Whether a pipe has something to read, or has ended, within this time."""
        return bool(select.select([self.file], [], [], seconds)[0])

    def _rewind(self) -> None:
        self.offset = self.raw_offset = 0
        self.ended = False
        """The last read met the end of the file, or the pipe is closed."""
        self.damage: str | None = None
        self._started = False
        self._ready = memoryview(b"")
        self._input = b""
        self._tail = b""
        """The last raw bytes that were read. If the file no longer holds them there, it was rewritten."""
        self._codec: tuple[str, str, dict[str, int]] | None = None
        self._decompressor: Any = None
        self._decoder = codecs.getincrementaldecoder(self._encoding)("streamreg_invalid") if self._encoding else None

    def _read_raw(self, buffer: memoryview) -> int:
        if not self.regular:
            size = self.file.readinto(buffer) if self.wait(0) else None
            self.ended = size == 0
            return size or 0
        descriptor, offset = self.file.fileno(), self._origin + self.raw_offset
        size = os.preadv(descriptor, [buffer], offset)
        # Checked after the read, or a file truncated and filled again in between would go unnoticed.
        if self._tail and os.pread(descriptor, len(self._tail), offset - len(self._tail)) != self._tail:
            raise RewrittenError
        self._tail = (self._tail + bytes(buffer[max(size - _TAIL_BYTES, 0) : size]))[-_TAIL_BYTES:]
        self.raw_offset += size
        self.ended = size < len(buffer)
        return size

    def _read_block(self, size: int = _BLOCK_BYTES) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self._read_raw(buffer)])

    def _refill(self) -> bool:
        """Make more content ready; false if there is none for now."""
        if not self._started:
            self._input += self._read_block(4096)
            # Wait while the bytes may be the start of a compressor's signature, unless they are a whole tiny text.
            short = any(magic.startswith(self._input) and magic != self._input for magic in _DECOMPRESSORS)
            if short and not (self._input and self.ended and (not self.regular or self._input.isalpha())):
                return False
            self._codec = next(
                (codec for magic, codec in _DECOMPRESSORS.items() if self._input.startswith(magic)), None
            )
            self._decoder = None if self._input.startswith(PARQUET) else self._decoder
            self._started = True
        if self._codec:
            data = self._decompress(*self._codec)
        else:
            data, self._input = self._input or self._read_block(), b""
        self._ready = memoryview(self._decoder.decode(data).encode(errors="surrogateescape") if self._decoder else data)
        return bool(data)

    def _decompress(self, module: str, name: str, arguments: dict[str, int]) -> bytes:
        while self.damage is None:
            between = self._decompressor is None or self._decompressor.eof
            if between or self._decompressor.needs_input:
                self._input = self._input or self._read_block()
                if not self._input:
                    break
            if between:
                self._input = self._input.lstrip(b"\0")  # Archivers pad with zeros.
                if not self._input:
                    continue
                self._decompressor = getattr(importlib.import_module(module), name)(**arguments)
            try:
                data: bytes = self._decompressor.decompress(self._input, _BLOCK_BYTES)
            except Exception as error:  # Each library has its own error, and they share no base.
                self.damage = printable(str(error))
                break
            self._input = self._decompressor.unused_data if self._decompressor.eof else b""
            if data:
                return data
        return b""


def _open_without_waiting(path: str, flags: int) -> int:
    """Otherwise, opening a named pipe blocks until it has a writer."""
    return os.open(path, flags | os.O_NONBLOCK)
