"""Reads a file or pipe in one of the text formats."""

import functools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from streamreg_base.arrays import to_arrow
from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.inodes import has_writer
from streamreg_connectors.files.reader import Decode, Reader, batch_of, no_rows
from streamreg_connectors.formats.cutter import KEPT_BYTES, Cutter, Piece, refused, skipped
from streamreg_connectors.formats.detection import detect, needs_more_lines
from streamreg_connectors.formats.dialect import Hints
from streamreg_connectors.formats.lines import gather
from streamreg_connectors.formats.spans import PADDING
from streamreg_connectors.records import MAX_RECORD_BYTES
from streamreg_connectors.source import Batch

logger = logging.getLogger(__name__)

_SNIFF_BYTES = 1 << 16
_HOLE = re.compile(rb"(?<![^\r\n])\0+")
"""NULs before a line. A file gets such a hole when it is truncated and its writer goes on at the old offset."""
_NO_RECORD = f"it holds no record that ends within {MAX_RECORD_BYTES >> 20} MiB"


class TextReader(Reader):
    _cutter: Cutter | None = None
    _pending = np.zeros(0, np.uint8)
    _record_bytes = 0
    """The mean size of a record in the last piece."""
    _skipped: Counter[str] = Counter()  # noqa: RUF012  # It is replaced, never changed.
    """The lines that have been passed but not yet handed over."""

    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        for line, piece in self._pieces(final, growing):
            first = self.rows - piece.records.rows
            start, stop = max(self.known.start - first, 0), min(self.known.stop - first, piece.records.rows)
            if start < stop:
                piece = _without(piece, start, stop)
                self._count({"already_read": stop - start})
            yield functools.partial(_decode, self.path, line, piece, self._take_skipped())
        if self._cutter and self._is_broken(growing):
            yield self._cut_short()
        elif not self.rows and self._is_whole(final):
            yield from self._without_records()
        elif self.rows and self._skipped:
            yield functools.partial(no_rows, self._take_skipped())

    def first_mark(self, final: bool, growing: bool) -> int | None:
        next(self.read(final, growing), None)
        return next(iter(self._fingerprint.marks), None)

    @property
    def may_grow(self) -> bool:
        content = self.content
        return self.rows > 0 and not content.damage and (not content.is_compressed or content.is_cut_short)

    def _pieces(self, final: bool, growing: bool) -> Iterator[tuple[int, Piece]]:
        """The pieces that hold records, each with the number of the line that it starts on."""
        content = self.content
        self.stamp, self._done = content.stamp(), False
        cutter = self._cutter = self._cutter or self._start(final, growing)
        if cutter is None:
            return
        # Starved: the cutter needs more bytes. Drained: none are left for now. Enough: no more are to be read.
        starved, drained, enough, half_written = True, False, False, False
        while not (starved and enough):
            chunk_bytes = cutter.chunk_bytes(self._record_bytes) * self._reading.chunk_factor
            if not enough and (starved or len(self._pending) < chunk_bytes // 2):
                drained = self._fill(max(chunk_bytes, len(self._pending)))
                # A file that is written faster than it is read must not keep the others waiting.
                enough = drained or (growing and content.is_plain and content.offset > self._size)
            whole = drained and self._is_whole(final)
            half_written = whole and not growing and self._is_half_written()
            piece = cutter.cut(self._pending, whole and not half_written)
            line = self._advance(piece, cutter)
            starved = not piece.size or not len(self._pending)
            self._done = drained and content.ended and not len(self._pending) and not content.is_cut_short
            if piece.records.rows:
                self._record_bytes = piece.size // piece.records.rows
                yield line, piece
        if half_written and len(self._pending):
            message = "%s is still being written, so line %d, which has no end yet, is left for the next run."
            logger.warning(message, printable(self.path), self._state["line"] + 1)

    def _start(self, final: bool, growing: bool) -> Cutter | None:
        """Tell the format from the same bytes as when the file was first read, so that the answer is the same."""
        content, settings, resumed = self.content, self._settings, bool(self._fingerprint.marks)
        if resumed:
            content.seek(self._state.get("hole", 0))
        else:
            self._pass_hole()
        size, whole = self._state["sniffed"] if resumed else (_SNIFF_BYTES, False)
        head = content.peek(size)
        while not resumed and len(head) == size <= MAX_RECORD_BYTES and needs_more_lines(head):
            size = min(4 * size, MAX_RECORD_BYTES + 1)
            head = content.peek(size)
        whole = bool(whole) or (len(head) < size and self._is_whole(final))
        more = len(head) < size and not whole and not self._is_broken(growing)
        hints = Hints(
            self._reading.expected,
            settings.separator,
            settings.decimal,
            settings.header,
            settings.skip_rows,
            self.earlier_header,
        )
        layout = detect(_HOLE.sub(b"", head) if 0 in head else head, whole, more, settings.format, hints, self._reading)
        if layout is None:
            if len(head) > MAX_RECORD_BYTES:
                raise UsageError(_NO_RECORD)
            if self._is_broken(growing):
                raise UsageError(f"its compressed data is {'damaged' if content.damage else 'cut short'}")
            return None
        if layout.inherits and not self.may_inherit:
            raise UsageError("it has no header, and workers cannot take the last file's; add one, or drop --workers")
        if layout.header:
            self._state["header"] = list(layout.header)
        if layout.inherits:
            self._state["inherited"] = list(self.earlier_header)
        if resumed:
            layout.cutter.state = self._state.get("state", {})
            content.seek(self._fingerprint.offset)
        else:
            preamble = content.read(_with_holes(head, layout.start))
            self._fingerprint.add(preamble)
            self._count(layout.cutter.count_preamble(_HOLE.sub(b"", preamble)))
            self._state |= {"sniffed": [len(head), whole], "line": _line_ends(preamble)}
        self.description = layout.cutter.description
        return layout.cutter

    def _pass_hole(self) -> None:
        """The NULs at the start may be as long as the file was before it was truncated."""
        while self.content.peek(1) == b"\0":
            block = self.content.peek(_SNIFF_BYTES)
            self._fingerprint.add(self.content.read(len(block) - len(block.lstrip(b"\0"))))
            self._state["hole"] = self._fingerprint.offset

    def _without_records(self) -> Iterator[Decode]:
        """Finish a file that has no record. It gets an entry too, so that its lines are counted once."""
        fingerprint, cutter = self._fingerprint, self._cutter
        if cutter is None:
            text = self.content.read(MAX_RECORD_BYTES)
            fingerprint.add(text)
            self._count(Counter("title" if line.strip(b" \t\0") else "blank" for line in text.splitlines()))
        if fingerprint.offset and not fingerprint.first:
            fingerprint.first = fingerprint.offset
            fingerprint.add(b"")
        self._state |= {"line": max(self._skipped.total(), self.counted), "state": {}}
        self._done = not len(self._pending)
        if cutter or self._skipped:
            piece = cutter.no_records() if cutter else skipped(0)
            yield functools.partial(_decode, self.path, 0, piece, self._take_skipped())

    def _count(self, lines: Mapping[str, int]) -> None:
        if any(lines.values()):
            self._skipped = self._skipped + Counter(lines)

    def _take_skipped(self) -> Mapping[str, int]:
        """The lines passed since the last call, less those that an earlier run has counted."""
        lines, self._skipped = dict(self._skipped), Counter()
        for kind, count in lines.items():
            lines[kind], self.counted = max(count - self.counted, 0), max(self.counted - count, 0)
        return lines

    def _is_whole(self, final: bool) -> bool:
        """Whether the last read met the end of the last record. Compressed data marks its own end."""
        content = self.content
        return content.ended and not content.is_cut_short and (final or content.is_compressed)

    def _is_half_written(self) -> bool:
        """Whether the last line lacks its end only because its writer has not got there yet."""
        content = self.content
        if not content.is_plain or not len(self._pending) or int(self._pending[-1]) in b"\r\n" or self.path == "-":
            return False
        return has_writer(content.file.fileno()) or os.fstat(content.file.fileno()).st_size > content.offset

    def _is_broken(self, growing: bool) -> bool:
        return bool(self.content.damage) or (self.content.ended and self.content.is_cut_short and not growing)

    def _fill(self, size: int) -> bool:
        """Read more after the pending bytes. True if that was all for now."""
        kept = len(self._pending)
        buffer = np.empty(kept + size + PADDING, np.uint8)
        buffer[:kept] = self._pending
        count = self.content.read_into(buffer.data[kept : kept + size])
        # A chunk that waits in a queue should not hold on to a large, nearly empty buffer.
        self._pending = buffer[: kept + count] if 4 * count > size else buffer[: kept + count].copy()
        return count < size

    def _advance(self, piece: Piece, cutter: Cutter) -> int:
        """Move past a piece, and return the number of the line that it starts on."""
        taken, self._pending = self._pending[: piece.size].data, self._pending[piece.size :]
        if piece.records.rows and not self._fingerprint.first:
            record = piece.records.raw(0)
            end = max(bytes(taken).find(record), 0) + len(record) + 1
            self._fingerprint.first = self._fingerprint.offset + min(end, piece.size)
        self._fingerprint.add(taken)
        self._count(piece.skipped)
        line = self._state["line"]
        self._state |= {"line": line + piece.line_ends, "rows": self.rows + piece.records.rows, "state": cutter.state}
        left = self._size - self.content.offset if self.content.is_plain else 0
        self.unread = len(self._pending) + max(left, 0)
        return line + 1

    def _cut_short(self) -> Decode:
        """The last bytes are left unread, so that the file can be continued once it is whole."""
        cause = f"is damaged ({self.content.damage})" if self.content.damage else "is cut short"
        line, self._done = self._state["line"] + 1, True
        logger.error("%s: the compressed data %s; it was read up to line %d", printable(self.path), cause, line)
        piece = refused(0, 0, self._pending[:KEPT_BYTES].tobytes(), "damaged_file", f"the compressed data {cause}")
        return functools.partial(_decode, self.path, line, piece, self._take_skipped() if self.rows else {})


def _decode(path: str, line: int, piece: Piece, skipped: Mapping[str, int]) -> Batch:
    origin = {"file": path, "line": to_arrow(piece.lines + line)}
    return batch_of(piece.decoder(piece.records), origin, piece.records.raw, piece.has_header, skipped)


def _without(piece: Piece, start: int, stop: int) -> Piece:
    """The piece less this range of its records."""
    if stop - start == piece.records.rows:
        return skipped(piece.size, piece.line_ends)
    data, offsets = piece.records
    starts, ends, lines = (np.delete(array, slice(start, stop)) for array in (offsets[:-1], offsets[1:], piece.lines))
    return piece._replace(records=gather(data, starts, ends), lines=lines)


def _with_holes(text: bytes, offset: int) -> int:
    """The offset in `text` that corresponds to one in the text without its holes."""
    for hole in _HOLE.finditer(text) if 0 in text else ():
        if hole.start() >= offset:
            break
        offset += len(hole[0])
    return offset


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)
