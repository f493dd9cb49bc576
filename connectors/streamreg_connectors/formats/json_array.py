"""Cuts one big JSON array, or objects that follow one another, into a record for each element.

It only matches brackets and quotes; the decoder judges the syntax. A broken element is one record that reaches to
the next object which cannot be one of its members, so the elements after it are still read.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.arrays import view
from streamreg_base.compiled import compiled, jitable
from streamreg_base.errors import UsageError
from streamreg_connectors.formats.cutter import KEPT_BYTES, Cutter, Piece, refused, skipped
from streamreg_connectors.formats.joining import join_spans
from streamreg_connectors.formats.spans import Bytes, padded
from streamreg_connectors.records import MAX_RECORD_BYTES, Records

_LOOKAHEAD = 32 << 10
"""Objects that follow one another for this many bytes are elements, not the members of a broken element's list."""
_MAX_DEPTH = 128
_TOO_LARGE = "too_large", f"the element does not end within {MAX_RECORD_BYTES >> 20} MiB; only its start is kept"
_PAST_REPAIR = (
    "a JSON element is broken within a list, so the elements after it cannot be told from the list's "
    "members; repair the element that follows the last one read"
)

_LF, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'\n "\\,:{}[]'
_BROKEN, _UNDECIDED, _FULL, _AMBIGUOUS = -1, -2, -3, -4
_LANDMARK = re.compile(
    rb'(?<![^\s:,\[{])(?P<string>"(?:[^"\\\n]++|\\.)*+")(?=\s*+[:,}\]])|(?P<list>[\[\]])|(?P<next>[,}]\s*+)?\{'
)
"""A string that stands where one can, so that its brackets do not count; a square bracket; or an object's start."""
_OBJECT_START = re.compile(rb'\{\s*+"[^"\n]*+"\s*+:')
_ENDS_A_MEMBER = re.compile(rb'\s*+(?:\}|,\s*+"[^"\n]*+"\s*+:)')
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
    """Why the run stops before the next element: it is _BROKEN or _UNDECIDED, or the room is _FULL."""


class JsonArrayCutter(Cutter):
    """A piece ends right after an element, so that the next one's indentation can still be seen."""

    def cut(self, data: Bytes, final: bool) -> Piece:
        data, line = view(data.data, np.uint8), self.state.get("line")
        piece = self._pass_over(data, final) if "lost" in self.state else self._cut_elements(data, final)
        # A line is counted once an element starts on it, or else at its end.
        ends_open = data[piece.size - 1] != _LF if piece.size else line is not None
        counted = np.zeros(piece.line_ends + 1, np.bool_)
        counted[0] = line == "counted"
        counted[piece.lines] = True
        is_last = bool(ends_open and final and piece.size == len(data))
        continuations = int(np.count_nonzero(~counted[: piece.line_ends + is_last]))
        line = None if not ends_open else "counted" if counted[-1] or is_last else "open"
        self.state = {**self.state, "line": line}
        return piece._replace(skipped={"continuation": continuations})

    def _cut_elements(self, data: Bytes, final: bool) -> Piece:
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
            end, lists = _broken_end(data, start + 1, indent, 0, final)
            if end == _AMBIGUOUS and room == self._max_rows:
                raise UsageError(_PAST_REPAIR)
            if end == _BROKEN and room == self._max_rows:
                self.state = {"inside": run.next_inside, "lost": indent, "lists": lists}
                size, raw = start + MAX_RECORD_BYTES, data[start : start + KEPT_BYTES].tobytes()
                piece = refused(size, _count_lines(data[:size]), raw, *_TOO_LARGE)
                return piece._replace(lines=piece.lines + _count_lines(data[:start]))
            if end < 0:
                break
            spans.append((np.array([start]), np.array([end])))
            size, inside, room = end, run.next_inside, room - 1
        self.state = {"inside": inside}
        starts, ends = map(np.concatenate, zip(*spans, strict=True))
        joined, offsets, _ = join_spans(padded(data[:size]), np.column_stack([starts, ends + 1]).astype(np.int32))
        records = Records(joined[: offsets[-1]], offsets.astype(np.int64))
        records.data[records.offsets[1:] - 1] = _LF
        line_ends = np.flatnonzero(data[:size] == _LF)
        return Piece(size, len(line_ends), records, np.searchsorted(line_ends, starts), self._decoder)

    def _pass_over(self, data: Bytes, final: bool) -> Piece:
        end, lists = _broken_end(data, 0, self.state["lost"], self.state.get("lists", 0), final)
        if end == _AMBIGUOUS:
            raise UsageError(_PAST_REPAIR)
        if end >= 0:
            self.state = {"inside": self.state["inside"]}
        elif end == _BROKEN:
            self.state = {**self.state, "lists": lists}
        size = {_BROKEN: MAX_RECORD_BYTES, _UNDECIDED: 0}.get(end, end)
        return self._cut_elements(data, final) if end == 0 else skipped(size, _count_lines(data[:size]))


def _count_lines(data: Bytes) -> int:
    return int(np.count_nonzero(data == _LF))


def _elements(data: Bytes, at: int, final: bool, inside: bool, most: int) -> _Run:
    spans = np.empty((2, min(most, len(data) - at + 1)), np.int64)
    found = _scan(data, at, final, inside, np.empty(_MAX_DEPTH, np.uint8), spans)
    starts, ends = spans[:, : found[0]].copy()  # A view would hold on to all the room, once for each broken element.
    return _Run(starts, ends, *found[1:])


def _indent(data: Bytes, first: int, at: int) -> int:
    """How far the byte at `at` is indented, or -1 if it does not begin a line that starts after `first`."""
    _, line_end, before = data[max(first, at - KEPT_BYTES) : at].tobytes().rpartition(b"\n")
    return len(before) if line_end and not before.strip() else -1


def _broken_end(data: Bytes, first: int, indent: int, lists: int, final: bool) -> tuple[int, int]:
    """Where a broken element ends, or _BROKEN if that is too far; and how many of its lists are still open.

    The next element is an object that is indented no further. Where indentation says nothing, it is one that follows
    a comma or another object, outside every list of this element.
    """
    at, limit, doubtful_end, passed_objects = max(first - 1, 0), first + MAX_RECORD_BYTES, -1, not first
    is_object = not first or _OBJECT_START.match(data.data, at)
    while found := _LANDMARK.search(data.data, at, limit):
        start, at = found.end() - 1, found.end()
        if found["list"]:
            doubtful_end = at if lists and passed_objects else -1
            lists = lists + 1 if found["list"] == b"[" else max(lists - 1, 0)
            continue
        own_indent = _indent(data, first, found.start() if found["string"] else start) if indent >= 0 else -1
        is_aligned = 0 <= own_indent <= indent
        if found["string"]:
            indent = -1 if is_aligned else indent  # The element's own keys are not indented.
            continue
        if not is_aligned and (lists or not found["next"] or (is_object and own_indent > indent)):
            passed_objects |= bool(found["next"])
            continue
        if is_aligned and not lists:
            return _trimmed(data, first, start), 0
        # The bracket that opened this object's list or parent may be what is missing, so see what follows it.
        run = _elements(data[: start + _LOOKAHEAD], start, final and len(data) <= start + _LOOKAHEAD, True, _LOOKAHEAD)
        if run.why == _UNDECIDED and not final and len(data) <= start + _LOOKAHEAD:
            return _UNDECIDED, lists
        ends, stop = run.ends.tolist(), start + _LOOKAHEAD
        if ends and _ENDS_A_MEMBER.match(data.data, ends[0], stop):
            at = ends[0]
        elif member := next((end for end in ends if _ENDS_A_LIST.match(data.data, end, stop)), None):
            at = member
        elif is_aligned or run.why == _UNDECIDED or _OBJECT_START.match(data.data, start):
            return _trimmed(data, first, start), 0
    if len(data) > limit:
        return _BROKEN, lists
    if not final:
        return _UNDECIDED, lists
    # If a list seems to end with the file, that bracket may be the outer array's, with elements before it.
    end = _trimmed(data, first, len(data))
    return _AMBIGUOUS if end == doubtful_end else end, lists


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
            if depth == 0 or closers[depth - 1] != byte or last == _COLON:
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
