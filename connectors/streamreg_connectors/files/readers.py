"""Reads one file or pipe in chunks, keeping its entry in the position up to date."""

import functools
import logging
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg_connectors.arrays import to_arrow
from streamreg_connectors.errors import UsageError, printable
from streamreg_connectors.files.content import PARQUET, Content, Stamp
from streamreg_connectors.files.ledger import Entry, Fingerprint
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.formats.cutter import CHUNK_BYTES, Cutter, Piece, refused, skipped
from streamreg_connectors.formats.detection import detect, needs_more_lines
from streamreg_connectors.formats.dialect import Hints
from streamreg_connectors.records import MAX_RECORD_BYTES, Decoded
from streamreg_connectors.source import Batch, Reading

logger = logging.getLogger(__name__)

Decode = Callable[[], Batch]

_SNIFF_BYTES = 1 << 16


def no_rows() -> Batch:
    return _decode("", 0, skipped(0))


class Reader(ABC):
    def __init__(
        self,
        path: str,
        content: Content,
        settings: FileSettings,
        reading: Reading,
        entry: Entry,
        fingerprint: Fingerprint,
    ) -> None:
        self.path, self.content = path, content
        self.stamp: Stamp | None = None
        self._settings, self._reading = settings, reading
        self._inherited = tuple(entry.get("inherited", ()))
        self._fingerprint = fingerprint
        self._fields: dict[str, Any] = {
            name: entry[name] for name in ("line", "lot", "sniffed", "state") if name in entry
        }
        self._unread: int = entry.get("unread", 0)
        self._done = False

    @abstractmethod
    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        """Read what has arrived. If `final`, the end of the file is the end of its last record.

        Compressed data that stops short is a fault, unless the file may be `growing`.
        Raises `UsageError`, before any rows, if the format cannot be told.
        """

    @property
    def entry(self) -> Entry | None:
        """None until a record has been read, as there is nothing to know the file by."""
        if not self._fingerprint.marks:
            return None
        progress = {"stamp": list(self.stamp or ()), "unread": self._unread, "done": self._done}
        return {"path": self.path, **self._fingerprint.fields, **self._fields, **progress}

    @property
    def progress(self) -> float:
        return min(self.content.raw_offset / max(self._size, 1), 1)

    @property
    def _size(self) -> int:
        return self.stamp.size if self.stamp else 0


class TextReader(Reader):
    _cutter: Cutter | None = None
    _preamble = b""
    _pending = np.zeros(0, np.uint8)

    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        content = self.content
        self.stamp, self._done = Stamp.of(content.file.fileno()), False
        cutter = self._cutter = self._cutter or self._start(final, growing)
        if cutter is None:
            return
        starved, drained, enough, rows = True, False, False, 0
        while not (starved and enough):
            if not enough and (starved or len(self._pending) < cutter.chunk_bytes // 2):
                drained = self._fill(max(cutter.chunk_bytes, len(self._pending)))
                # A file that is written faster than it is read must not keep the others waiting.
                enough = drained or (growing and content.is_plain and content.offset > self._size)
            piece = cutter.cut(self._pending, drained and self._is_whole(final))
            line = self._advance(piece, cutter)
            starved = not piece.size or not len(self._pending)
            self._done = drained and content.ended and not len(self._pending) and not content.is_cut_short
            if piece.records.rows:
                rows += piece.records.rows
                yield functools.partial(_decode, self.path, line, piece)
        if self._is_broken(growing):
            yield self._cut_short()
        elif final and content.ended and not rows and self.entry is None:
            yield functools.partial(_decode, self.path, 0, cutter.no_records())

    def _start(self, final: bool, growing: bool) -> Cutter | None:
        """Tell the format from the same bytes as when the file was first read, so that the answer is the same."""
        content, settings, resumed = self.content, self._settings, bool(self._fingerprint.marks)
        if resumed:
            content.seek(0)
        size, whole = self._fields["sniffed"] if resumed else (_SNIFF_BYTES, False)
        head = content.peek(size)
        while not resumed and len(head) == size <= MAX_RECORD_BYTES and needs_more_lines(head):
            size = min(4 * size, MAX_RECORD_BYTES + 1)
            head = content.peek(size)
        whole |= len(head) < size and self._is_whole(final)
        more = len(head) < size and not whole and not self._is_broken(growing)
        hints = Hints(
            self._reading.expected,
            settings.separator,
            settings.decimal,
            settings.header,
            settings.skip_rows,
            self._inherited,
        )
        layout = detect(head, whole, more, settings.format, hints, self._reading)
        if layout is None:
            if len(head) > MAX_RECORD_BYTES:
                raise UsageError(f"it holds no record that ends within {MAX_RECORD_BYTES >> 20} MiB")
            if self._is_broken(growing):
                raise UsageError(f"its compressed data is {'damaged' if content.damage else 'cut short'}")
            return None
        if layout.header:
            self._fields["header"] = list(layout.header)
        if layout.inherits:
            self._fields["inherited"] = list(self._inherited)
        if resumed:
            layout.cutter.state = self._fields.get("state", {})
            content.seek(self._fingerprint.offset)
        else:
            self._preamble = content.read(layout.start)
            self._fields |= {"sniffed": [len(head), whole], "line": _line_ends(self._preamble)}
        return layout.cutter

    def _is_whole(self, final: bool) -> bool:
        """Whether the last read met the end of the last record. Compressed data marks its own end."""
        content = self.content
        return content.ended and not content.is_cut_short and (final or content.is_compressed)

    def _is_broken(self, growing: bool) -> bool:
        return bool(self.content.damage) or (self.content.ended and self.content.is_cut_short and not growing)

    def _fill(self, size: int) -> bool:
        """Read more after the pending bytes. True if that was all for now."""
        kept = len(self._pending)
        buffer = np.empty(kept + size, np.uint8)
        buffer[:kept] = self._pending
        count = self.content.read_into(buffer.data[kept:])
        # A chunk that waits in a queue should not hold on to a large, nearly empty buffer.
        self._pending = buffer[: kept + count] if 4 * count > size else buffer[: kept + count].copy()
        return count < size

    def _advance(self, piece: Piece, cutter: Cutter) -> int:
        """Move past a piece, and return the number of the line that it starts on."""
        taken, self._pending = self._pending[: piece.size].data, self._pending[piece.size :]
        if self._fingerprint.marks:
            self._fingerprint.add(taken)
        elif piece.records.rows:
            record = piece.records.raw(0)
            first = max(bytes(taken).find(record), 0) + len(record) + 1
            self._fingerprint = Fingerprint(len(self._preamble) + min(first, piece.size))
            self._fingerprint.add(self._preamble)
            self._fingerprint.add(taken)
            self._fields["lot"], self._preamble = zlib.crc32(record), b""
        elif len(self._preamble) < MAX_RECORD_BYTES:
            self._preamble += taken
        else:
            raise UsageError(f"it holds no record that ends within {MAX_RECORD_BYTES >> 20} MiB")
        line: int = self._fields["line"]
        self._fields |= {"line": line + piece.line_ends, "state": cutter.state}
        left = self._size - self.content.offset if self.content.is_plain else 0
        self._unread = len(self._pending) + max(left, 0)
        return line + 1

    def _cut_short(self) -> Decode:
        """The last bytes are left unread, so that the file can be continued once it is whole."""
        cause = f"is damaged ({self.content.damage})" if self.content.damage else "is cut short"
        line, self._done = self._fields["line"] + 1, True
        logger.error("%s: the compressed data %s; it was read up to line %d", printable(self.path), cause, line)
        piece = refused(0, 0, self._pending[:1024].tobytes(), "damaged_file", f"the compressed data {cause}")
        return functools.partial(_decode, self.path, line, piece)


class ParquetFileReader(Reader):
    _share = 0.0

    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        from streamreg_connectors.formats.parquet import ParquetReader

        content = self.content
        self.stamp = Stamp.of(content.file.fileno())
        if self._done:
            return
        file = self._random_access()
        if growing and (file.size() < 12 or file.read_at(4, file.size() - 4) != PARQUET):
            return
        parquet = ParquetReader(file, self._reading)
        if content.regular and not self._fingerprint.marks:
            self._fingerprint = Fingerprint.of(content, min(file.size(), 4096), file.size())
            self._fields |= {"line": 0, "lot": self._fingerprint.marks[0]}
        for rows in parquet.read(self._fields.get("line", 0)):
            self._fields["line"] = end = rows.first + rows.size
            self._share, self._done = end / parquet.rows, end == parquet.rows
            self._unread = round(file.size() * (1 - self._share))
            origin = {"file": self.path, "row": to_arrow(np.arange(rows.first + 1, end + 1))}
            yield functools.partial(_batch, rows.decode, origin, rows.raw, parquet.has_header)
        self._done = True

    @property
    def progress(self) -> float:
        return self._share

    def _random_access(self) -> Any:
        """Parquet is read from its end, so a pipe or a compressed file is first copied to a temporary one."""
        content = self.content
        if content.is_plain:
            return pa.OSFile(f"/dev/fd/{content.file.fileno()}")
        content.seek(0)
        with tempfile.NamedTemporaryFile(prefix="streamreg-") as copy:
            while not (content.ended or content.damage) or content.peek(1):
                content.wait(0.1)
                copy.write(content.read(CHUNK_BYTES))
            copy.flush()
            return pa.OSFile(copy.name)


def open_content(path: str | int, settings: FileSettings) -> Content:
    return Content(path, None if settings.is_utf8 else settings.encoding)


def reader_for(
    path: str, content: Content, settings: FileSettings, reading: Reading, entry: Entry, fingerprint: Fingerprint
) -> Reader:
    content.seek(0)
    is_parquet = settings.format == "parquet" or (settings.format == "auto" and content.peek(len(PARQUET)) == PARQUET)
    return (ParquetFileReader if is_parquet else TextReader)(path, content, settings, reading, entry, fingerprint)


def _decode(path: str, line: int, piece: Piece) -> Batch:
    origin = {"file": path, "line": to_arrow(piece.lines + line)}
    return _batch(lambda: piece.decoder(piece.records), origin, piece.records.raw, piece.has_header)


def _batch(decode: Callable[[], Decoded], origin: Any, raw: Callable[[int], bytes], has_header: bool) -> Batch:
    columns, faults, roles = decode()
    return Batch(columns, origin, raw, faults, has_header=has_header and columns.num_columns > 0, roles=roles)


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)
