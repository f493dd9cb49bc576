"""Compiled search for the ends of records: lines, or a table's rows, whose quoted cells may span lines.

A quote carries a row past its line's end only if the result is a well-formed row, and the lines that it would swallow
are not rows themselves. Otherwise the line stands alone, and the lines after it are read as if it were not there.
"""

from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, jitable
from streamreg_base.deferred import deferred
from streamreg_connectors.formats.spans import Bytes, byte_at
from streamreg_connectors.records import MAX_RECORD_BYTES

TAB, LF, CR, SPACE, QUOTE = b'\t\n\r "'
NO_DELIMITER = NO_COLUMN = -1
MAX_ROWS_IN_QUOTES = 32
"""A quote is unclosed once this many lines in a row after it look like rows of the table."""

_UNCLOSED, _UNDECIDED = -1, -2
_ZERO, _NINE = b"09"
_memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))


class Frames(NamedTuple):
    """Record i is `data[starts[i]:ends[i]]`, line end included. Blank lines are left out.

    So are byte order marks and NULs before a line. A file that is truncated under its writer gets such NULs.
    """

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    lines: NDArray[np.int64]
    size: int
    line_ends: int
    skipped: dict[str, int]
    """The lines that are `blank`, or the `continuation` of a row."""


def frame(
    data: Bytes,
    final: bool,
    max_rows: int,
    delimiter: int = NO_DELIMITER,
    widths: range = range(0),
    numeric: int = NO_COLUMN,
) -> Frames:
    """Stop before a line that has no end yet or is too long.

    A table's rows are known by their `widths`, or possible numbers of cells, and by a column that is `numeric`.
    """
    found = np.empty((3, min(max_rows, len(data))), np.int64)
    rows, size, line_ends, blank = _frame(data, final, delimiter, widths.start, widths.stop - 1, numeric, found)
    skipped = {"blank": blank, "continuation": line_ends - rows - blank}
    return Frames(found[0, :rows], found[1, :rows], found[2, :rows], size, line_ends, skipped)


@jitable
def find(data: Bytes, byte: int, start: int, end: int) -> int:
    """The first index of `byte` in `data[start:end]`, or `end`."""
    base = np.int64(data.ctypes.data)
    address = _memchr(base + start, np.int32(byte), end - start)
    return address - base if address else end


@jitable
def separates(byte: int, delimiter: int) -> bool:
    return byte == delimiter or (delimiter == SPACE and byte == TAB)


@jitable
def scan_cell(data: Bytes, start: int, end: int, delimiter: int) -> tuple[int, int, int]:
    """The cell at `start`: where its text begins, where it stops, and its closing quote (0 if it has no quotes).

    An unclosed quote gives `end` for the last two.
    """
    while start < end and byte_at(data, start) == SPACE:
        start += 1
    at, closing = start, 0
    while at < end and byte_at(data, at) == QUOTE:  # A doubled quote closes and opens again.
        at += 1
        while at < end and byte_at(data, at) != QUOTE:
            at += 1
        closing, at = at, min(at + 1, end)
    while at < end and not separates(byte_at(data, at), delimiter):
        at += 1
    return start, at, closing


@jitable
def next_cell(data: Bytes, at: int, end: int, delimiter: int) -> int:
    """Where the cell starts that follows the delimiter at `at`."""
    at += 1
    while delimiter == SPACE and at < end and separates(data[at], SPACE):
        at += 1
    return at


@jitable
def _is_blank(data: Bytes, at: int, end: int, delimiter: int) -> bool:
    while at < end:
        byte = data[at]
        if byte == QUOTE and delimiter != NO_DELIMITER and data[at + 1] == QUOTE:
            at += 1
        elif byte != SPACE and byte != TAB and byte != delimiter and byte != 0x1A:  # DOS ends a file with 0x1A.
            return False
        at += 1
    return True


@deferred
def _shape(data: Bytes, at: int, end: int, delimiter: int, numeric: int) -> tuple[int, bool, bool]:
    """What tells a row from prose: a line's number of cells, whether its `numeric` cell has a digit, and whether a
    space follows its first delimiter. Stray quotes, such as ditto marks, count as text.
    """
    cells, has_number, is_spaced = 0, numeric == NO_COLUMN, False
    while delimiter == SPACE and at < end and separates(data[at], SPACE):
        at += 1
    while at < end or (at == end and delimiter != SPACE):
        start, stop, closing = scan_cell(data, at, end, delimiter)
        if closing == end or (closing and separates(data[start + 1], delimiter)):  # Unclosed, or a ditto.
            stop = start
            while stop < end and not separates(data[stop], delimiter):
                stop += 1
        is_spaced |= cells == 1 and start > at and delimiter != TAB
        for place in range(start, stop if cells == numeric else start):
            has_number |= _ZERO <= data[place] <= _NINE or (data[place] == QUOTE and stop == start + 1)  # Ditto.
        cells += 1
        at = next_cell(data, stop, end, delimiter)
    return cells, has_number, is_spaced


@deferred
def _row_end(
    data: Bytes, start: int, final: bool, delimiter: int, fewest: int, most: int, numeric: int
) -> tuple[int, int]:
    """For a row that leaves its first line inside quotes: the index of its own line end, and those within it."""
    end = min(len(data), start + MAX_RECORD_BYTES + 1)
    at, line, cells, line_ends = start, start, 1, 0
    inside, closed, fresh = False, False, True
    first_width, first_spaced, is_row = 0, False, False
    later_lines = rowlike = run = 0
    while at < end:
        byte = data[at]
        if byte in (LF, CR):
            if line == start:
                first_width, _, first_spaced = _shape(data, line, at, delimiter, numeric)
            elif line < at:
                width, has_number, is_spaced = _shape(data, line, at, delimiter, numeric)
                is_whole = fewest <= width <= most + (data[at - 1] == delimiter)
                is_row = is_whole and has_number and (first_spaced or not is_spaced)
                later_lines, rowlike, run = later_lines + 1, rowlike + is_row, run + 1 if is_row else 0
            if not inside:
                # Two stray quotes, or ditto marks, also make a well-formed row: of a whole first line and more rows.
                mostly_rows = 2 * rowlike > later_lines
                is_stray = fewest > 1 and (
                    (is_row or mostly_rows) if first_width == cells else mostly_rows and rowlike > 1
                )
                fits = cells >= fewest and (fresh or not 0 < most < cells)
                return (at if fits and not is_stray else _UNCLOSED), line_ends
            if run > MAX_ROWS_IN_QUOTES:
                return _UNCLOSED, 0
            line_ends += byte == CR or data[at - 1] != CR
            line = at + 1
        elif inside:
            inside, closed = byte != QUOTE, byte == QUOTE
        elif separates(byte, delimiter):
            cells += not (fresh and delimiter == SPACE)
            if 0 < most < cells - 1:  # One more may be a trailing delimiter.
                return _UNCLOSED, 0
            closed, fresh = False, True
        elif byte == QUOTE and (fresh or (closed and data[at - 1] == QUOTE)):
            inside, fresh = True, False
        elif byte != SPACE:
            if closed:
                return _UNCLOSED, 0
            fresh = False
        at += 1
    return (_UNCLOSED if final or end - start > MAX_RECORD_BYTES else _UNDECIDED), 0


@compiled
def _frame(
    data: Bytes, final: bool, delimiter: int, fewest: int, most: int, numeric: int, found: NDArray[np.int64]
) -> tuple[int, int, int, int]:
    size = len(data)
    at = rows = line_ends = blank = 0
    # Each is searched for again only once it is passed, so a chunk without quotes costs one search for them.
    lf = cr = -1
    quote = size if delimiter == NO_DELIMITER else -1
    while at < size and rows < found.shape[1]:
        if lf < at:
            lf = find(data, LF, at, size)
        if cr < at:
            cr = find(data, CR, at, size)
        if quote < at:
            quote = find(data, QUOTE, at, size)
        end = min(lf, cr)
        if end == size or end - at > MAX_RECORD_BYTES:
            break
        start, inner = at, 0
        while data[start] == 0:
            start += 1
        while data[start] == 0xEF and end - start >= 3 and data[start + 1] == 0xBB and data[start + 2] == 0xBF:
            start += 3
        cell = start if quote < end else end
        while cell < end:
            _, stop, closing = scan_cell(data, cell, end, delimiter)
            if closing == end:
                row_end, within = _row_end(data, start, final, delimiter, fewest, most, numeric)
                if row_end == _UNDECIDED:
                    return rows, at, line_ends, blank
                if row_end != _UNCLOSED:
                    end, inner = row_end, within
                break
            cell = next_cell(data, stop, end, delimiter)
        at = end + 1 + (data[end] == CR and end + 1 < size and data[end + 1] == LF)
        if not _is_blank(data, start, end, delimiter):
            found[0, rows], found[1, rows], found[2, rows] = start, at, line_ends
            rows += 1
        else:
            blank += 1
        line_ends += 1 + inner
    return rows, at, line_ends, blank
