"""Cuts one big JSON array, or objects that follow one another, into a record for each element.

It only matches brackets and quotes; the decoder judges the syntax. A broken element is one record that reaches to
the next object which looks like an element, so the ones after it are still read.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.arrays import view
from streamreg_base.compiled import compiled, jitable
from streamreg_connectors.formats.cutter import Cutter, Piece, refused, skipped
from streamreg_connectors.formats.spans import PADDING, Bytes, append, padded
from streamreg_connectors.records import MAX_RECORD_BYTES, Decoder, Records

_LOOKAHEAD = 32 << 10
"""Objects that follow one another for this many bytes are elements, not the members of a broken element's list."""
_MAX_DEPTH = 128
_KEPT_BYTES = 1024
_TOO_LARGE = "too_large", f"the element does not end within {MAX_RECORD_BYTES >> 20} MiB; only its start is kept"

_LF, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'\n "\\,:{}[]'
_BROKEN, _UNDECIDED, _FULL = -1, -2, -3
_OBJECT_START = re.compile(rb"(?P<colon>:\s*+)?\{")
_ENDS_A_LIST = re.compile(rb"[\s,]*+\]\s*+[,}\]]")


class _Run(NamedTuple):
    """Whole elements, one after another."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    size: int
    """Where the last of them ends."""
    inside: bool
    """Whether that is within the outer array."""
    next_start: int
    next_inside: bool
    why: int
    """Why the next element is not among them."""


class JsonArrayCutter(Cutter):
    """Its state says whether it is `inside` the outer array, and whether it is `lost` in an element that is too large.

    A piece ends right after an element, so that the next one's indentation can still be seen.
    """

    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._decoder = decoder
        self._max_rows = max_rows

    def cut(self, data: Bytes, final: bool) -> Piece:
        data = view(data.data, np.uint8)
        if "lost" in self.state:
            return self._pass_over(data, final)
        spans: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []
        size, inside, room = 0, bool(self.state.get("inside")), self._max_rows
        while room:
            run = _elements(data, size, final, inside, room)
            spans.append((run.starts, run.ends))
            size, inside, room = run.size, run.inside, room - len(run.starts)
            if (final and run.next_start == len(data)) or run.next_start - size > MAX_RECORD_BYTES:
                size, inside = run.next_start, run.next_inside
            if run.why != _BROKEN or not room:
                break
            start, indent = run.next_start, _indent(data, run.size, run.next_start)
            end = _broken_end(data, start + 1, indent, final)
            if end == _BROKEN and room == self._max_rows:
                self.state = {"inside": run.next_inside, "lost": indent}
                size, raw = start + MAX_RECORD_BYTES, data[start : start + _KEPT_BYTES].tobytes()
                piece = refused(size, _count_lines(data[:size]), raw, *_TOO_LARGE)
                return piece._replace(lines=piece.lines + _count_lines(data[:start]))
            if end < 0:
                break
            spans.append((np.array([start]), np.array([end])))
            size, inside, room = end, run.next_inside, room - 1
        self.state = {"inside": inside}
        starts, ends = map(np.concatenate, zip(*spans, strict=True))
        offsets = np.zeros(len(starts) + 1, np.int64)
        np.cumsum(ends - starts + 1, out=offsets[1:])
        joined = np.empty(offsets[-1] + PADDING, np.uint8)
        _copy(padded(data[:size]), starts, offsets, joined)
        records = Records(joined[: offsets[-1]], offsets)
        line_ends = np.flatnonzero(data[:size] == _LF)
        return Piece(size, len(line_ends), records, np.searchsorted(line_ends, starts), self._decoder)

    def _pass_over(self, data: Bytes, final: bool) -> Piece:
        end = _broken_end(data, 0, self.state["lost"], final)
        if end >= 0:
            self.state = {"inside": self.state["inside"]}
        size = {_BROKEN: MAX_RECORD_BYTES, _UNDECIDED: 0}.get(end, end)
        return self.cut(data, final) if end == 0 else skipped(size, _count_lines(data[:size]))


def _count_lines(data: Bytes) -> int:
    return int(np.count_nonzero(data == _LF))


def _elements(data: Bytes, at: int, final: bool, inside: bool, most: int) -> _Run:
    spans = np.empty((2, min(most, len(data) - at + 1)), np.int64)
    found = _scan(data, at, final, inside, np.empty(_MAX_DEPTH, np.uint8), spans)
    starts, ends = spans[:, : found[0]].copy()  # A view would hold on to all the room, once for each broken element.
    return _Run(starts, ends, *found[1:])


def _indent(data: Bytes, first: int, at: int) -> int:
    """How far the byte at `at` is indented, or -1 if it does not begin a line that starts after `first`."""
    _, line_end, before = data[max(first, at - _KEPT_BYTES) : at].tobytes().rpartition(b"\n")
    return len(before) if line_end and not before.strip() else -1


def _broken_end(data: Bytes, first: int, indent: int, final: bool) -> int:
    """Where a broken element ends: before the next object that is no part of it. _BROKEN if that is too far."""
    at, limit = first, first + MAX_RECORD_BYTES
    while found := _OBJECT_START.search(data.data, at, limit):
        start, at = found.end() - 1, found.end()
        own_indent = _indent(data, first, start)
        if 0 <= own_indent <= indent:
            return _trimmed(data, first, start)
        if found["colon"] or 0 <= indent < own_indent:
            continue
        run = _elements(data[: start + _LOOKAHEAD], start, final and len(data) <= start + _LOOKAHEAD, True, _LOOKAHEAD)
        if run.why == _UNDECIDED and not final and len(data) <= start + _LOOKAHEAD:
            return _UNDECIDED
        ends = run.ends.tolist()
        nested = next((end for end in ends if _ENDS_A_LIST.match(data.data, end, start + _LOOKAHEAD)), None)
        if nested:
            at = nested
        elif ends or run.why == _UNDECIDED:
            return _trimmed(data, first, start)
    if len(data) > limit:
        return _BROKEN
    return _trimmed(data, first, len(data)) if final else _UNDECIDED


def _trimmed(data: Bytes, first: int, end: int) -> int:
    return first + len(data[first:end].tobytes().rstrip(b" \t\r\n,"))


@jitable
def _string_end(data: Bytes, at: int, end: int) -> int:
    """Just past the quote that closes the string opened before `at`. No string holds a line end."""
    while at < end:
        byte = data[np.uint64(at)]
        if byte == _QUOTE:
            return at + 1
        if byte == _LF:
            return _BROKEN
        at += 1
        if byte == _BACKSLASH and at < end and data[at] != _LF:
            at += 1
    return _UNDECIDED


@jitable
def _element_end(data: Bytes, at: int, end: int, closers: Bytes) -> int:
    """Just past the value at `at`. A bracket or quote where none can stand shows at once that it is broken."""
    depth, last = 0, _COMMA
    while at < end:
        byte = data[np.uint64(at)]
        if depth == 0 and last != _COMMA and (byte <= _SPACE or byte in (_COMMA, _CLOSE_LIST)):
            return at
        at += 1
        if byte <= _SPACE:
            continue
        if last == _QUOTE and byte not in (_COLON, _COMMA, _CLOSE, _CLOSE_LIST):
            return _BROKEN
        if byte == _QUOTE:
            at = _string_end(data, at, end)
            if at < 0:
                return at
        elif byte in (_OPEN, _OPEN_LIST):
            in_object = depth > 0 and closers[depth - 1] == _CLOSE
            if depth == _MAX_DEPTH or (last != _COLON if in_object else last not in (_COMMA, _OPEN_LIST)):
                return _BROKEN
            closers[depth] = _CLOSE if byte == _OPEN else _CLOSE_LIST
            depth += 1
        elif byte in (_CLOSE, _CLOSE_LIST):
            if depth == 0 or closers[depth - 1] != byte:
                return _BROKEN
            depth -= 1
            if depth == 0:
                return at
        elif last == _OPEN or (byte == _COLON and (depth == 0 or closers[depth - 1] != _CLOSE)):
            return _BROKEN
        last = byte
    return _UNDECIDED


@compiled
def _scan(
    data: Bytes, at: int, final: bool, inside: bool, closers: Bytes, spans: NDArray[np.int64]
) -> tuple[int, int, bool, int, bool, int]:
    """The number of elements found, then the last five fields of a `_Run`."""
    count, size, was_inside = 0, at, inside
    while at < len(data):
        byte = data[at]
        if byte <= _SPACE or byte in (_COMMA, 0xEF, 0xBB, 0xBF):  # The last three are a byte order mark.
            at += 1
        elif byte == _CLOSE_LIST or (byte == _OPEN_LIST and not inside):
            at, inside = at + 1, byte == _OPEN_LIST
        elif count == spans.shape[1]:
            return count, size, was_inside, at, inside, _FULL
        else:
            end = _element_end(data, at, min(len(data), at + MAX_RECORD_BYTES), closers)
            if end < 0:
                why = _BROKEN if final or len(data) - at >= MAX_RECORD_BYTES else end
                return count, size, was_inside, at, inside, why
            spans[0, count], spans[1, count] = at, end
            count, at, size, was_inside = count + 1, end, end, inside
    return count, size, was_inside, at, inside, _UNDECIDED


@compiled
def _copy(data: Bytes, starts: NDArray[np.int64], offsets: NDArray[np.int64], records: Bytes) -> None:
    for row in range(len(starts)):
        stop = starts[row] + offsets[row + 1] - offsets[row] - 1
        records[append(data, starts[row], stop, records, offsets[row])] = _LF
