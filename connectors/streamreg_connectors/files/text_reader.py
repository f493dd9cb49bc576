"""Reads a file or pipe in one of the text formats."""

import functools
import logging
from collections.abc import Iterator

import numpy as np

from streamreg_base.arrays import to_arrow
from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.reader import Decode, Reader, batch_of
from streamreg_connectors.files.registry import Fingerprint
from streamreg_connectors.files.samples import Hashes, hash_rows
from streamreg_connectors.formats.cutter import Cutter, Piece, refused, skipped
from streamreg_connectors.formats.detection import detect, needs_more_lines
from streamreg_connectors.formats.dialect import Hints
from streamreg_connectors.records import MAX_RECORD_BYTES, Records
from streamreg_connectors.source import Batch

logger = logging.getLogger(__name__)

_SNIFF_BYTES = 1 << 16
_NO_RECORD = f"it holds no record that ends within {MAX_RECORD_BYTES >> 20} MiB"


class TextReader(Reader):
    _cutter: Cutter | None = None
    _preamble = b""
    _pending = np.zeros(0, np.uint8)

    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        for line, piece in self._pieces(final, growing):
            first = self.rows - piece.records.rows
            start, stop = max(self._known.start - first, 0), min(self._known.stop - first, piece.records.rows)
            yield functools.partial(_decode, self.path, line, _without(piece, start, stop) if start < stop else piece)
        if self._cutter and self._is_broken(growing):
            yield self._cut_short()
        elif self._cutter and final and self.content.ended and not self.rows:
            yield functools.partial(_decode, self.path, 0, self._cutter.no_records())

    def hashes(self, final: bool, growing: bool) -> Iterator[Hashes]:
        return (hash_rows(piece.records) for _, piece in self._pieces(final, growing))

    @property
    def may_grow(self) -> bool:
        content = self.content
        return not content.damage and (not content.is_compressed or content.is_cut_short)

    def _pieces(self, final: bool, growing: bool) -> Iterator[tuple[int, Piece]]:
        """Those that hold records, each with the number of the line that it starts on."""
        content = self.content
        self.stamp, self._done = Stamp.of(content.file.fileno()), False
        cutter = self._cutter = self._cutter or self._start(final, growing)
        if cutter is None:
            return
        starved, drained, enough = True, False, False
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
                yield line, piece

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
                raise UsageError(_NO_RECORD)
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
            self._preamble = b""
        elif len(self._preamble) < MAX_RECORD_BYTES:
            self._preamble += taken
        else:
            raise UsageError(_NO_RECORD)
        line: int = self._fields["line"]
        self._fields |= {"line": line + piece.line_ends, "rows": self.rows + piece.records.rows, "state": cutter.state}
        if piece.records.rows and self.content.regular:
            self._add_to_sample(piece.records)
        left = self._size - self.content.offset if self.content.is_plain else 0
        self.unread = len(self._pending) + max(left, 0)
        return line + 1

    def _cut_short(self) -> Decode:
        """The last bytes are left unread, so that the file can be continued once it is whole."""
        cause = f"is damaged ({self.content.damage})" if self.content.damage else "is cut short"
        line, self._done = self._fields["line"] + 1, True
        logger.error("%s: the compressed data %s; it was read up to line %d", printable(self.path), cause, line)
        piece = refused(0, 0, self._pending[:1024].tobytes(), "damaged_file", f"the compressed data {cause}")
        return functools.partial(_decode, self.path, line, piece)


def _decode(path: str, line: int, piece: Piece) -> Batch:
    origin = {"file": path, "line": to_arrow(piece.lines + line)}
    return batch_of(piece.decoder(piece.records), origin, piece.records.raw, piece.has_header)


def _without(piece: Piece, start: int, stop: int) -> Piece:
    """The piece less this range of its records."""
    if stop - start == piece.records.rows:
        return skipped(piece.size, piece.line_ends)
    data, offsets = piece.records
    gap = offsets[stop] - offsets[start]
    kept = np.concatenate([data[: offsets[start]], data[offsets[stop] :]])
    records = Records(kept, np.concatenate([offsets[:start], offsets[stop:] - gap]))
    return piece._replace(records=records, lines=np.delete(piece.lines, slice(start, stop)))


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)
