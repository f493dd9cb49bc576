"""Splits a table's rows into columns of text. Each row is split, and judged, by itself.

pyarrow's CSV reader is not used. It fails a whole chunk for one bad row and knows no runs of spaces, so it needs a
splitter like this one in front of it; and this one alone is faster. The tests hold it equal to Python's `csv`.
"""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.deferred import deferred
from streamreg_connectors.formats.framing import (
    CR,
    LF,
    QUOTE,
    SPACE,
    TAB,
    find,
    next_cell,
    scan_cell,
    separates,
)
from streamreg_connectors.formats.spans import (
    PADDING,
    Bytes,
    Ints,
    append,
    byte_at,
    count_ones,
    first_one,
    padded,
    within_64,
)
from streamreg_connectors.records import Records

FINE, UNCLOSED, NOT_TEXT, TOTALS = 0, -1, -2, -3
"""A row's verdict. A positive one is the wrong number of cells that it has."""

_BACKSLASH = ord("\\")
_RUN = 12
"""Delimiters are noted this many at a time, in a loop without branches."""


def split_rows(
    records: Records, delimiter: str, width: int, used: NDArray[np.int64], verdicts: NDArray[np.int64]
) -> tuple[Bytes, Ints, bool]:
    """The text and offsets of the `used` columns, end to end, and whether they hold a comma.

    Rows whose verdict is or becomes a fault get empty cells.
    """
    rows = records.rows
    text, out = padded(records.data, width), np.empty(len(records.data) + PADDING, np.uint8)
    # A row with too many cells runs over into the next one's bounds, by at most its length.
    bounds = np.empty(rows * (width + 1) + np.diff(records.offsets).max(initial=0) + 1 + _RUN, np.int32)
    offsets = np.empty(len(used) * rows + 1, np.int32)
    commas = _split(text, *records, ord(delimiter), width, verdicts, bounds, used, out, offsets)
    return out[: offsets[-1]], offsets, commas


@jitable
def _bound_plain(text: Bytes, start: int, end: int, delimiter: int, bounds: Ints, first: int) -> int:
    """Note where each cell ends, and return their number."""
    slot = u64(first + 1)
    for at in range(start, end, 64):
        found = within_64(text, at, delimiter, delimiter) & (~u64(0) >> u64(max(at + 64 - end, 0)))
        count = count_ones(found)
        for done in range(0, count, _RUN):  # Bounds written past the last are never read; this saves branches.
            for step in range(_RUN):
                bounds[slot + u64(done + step)] = at + first_one(found)
                found &= found - u64(1)
        slot += u64(count)
    bounds[slot] = end
    return i64(slot) - first


@jitable
def _bound_spaced(text: Bytes, start: int, end: int, bounds: Ints, first: int) -> int:
    """The same for runs of spaces and tabs, which are squeezed to one."""
    slot, size, inside = u64(first + 1), start, False
    for at in range(start, end):
        byte = byte_at(text, at)
        gap = separates(byte, SPACE)
        text[u64(size)] = byte
        bounds[slot] = size
        slot += u64(gap & inside)
        size += inside | (not gap)
        inside = not gap
    bounds[slot] = size
    return i64(slot) - first - (not inside)


@jitable
def _bound_quoted(text: Bytes, start: int, end: int, delimiter: int, bounds: Ints, first: int) -> int:
    """The same for any row. Its quotes are taken out in place."""
    at, size, cells = start, start, 0
    while delimiter == SPACE and at < end and separates(text[at], SPACE):
        at += 1
    while at < end or (at == end and delimiter != SPACE):
        at, stop, closing = scan_cell(text, at, end, delimiter)
        if closing == end:
            return UNCLOSED
        dropped = False
        for source in range(at + (closing > 0), stop):
            byte = byte_at(text, source)
            text[u64(size)] = byte
            dropped = (byte == QUOTE) & (source <= closing) & (closing > 0) & (not dropped)
            size += not dropped
        cells += 1
        bounds[first + cells] = size
        size += 1
        at = next_cell(text, stop, end, delimiter)
    return cells


@jitable
def _bound_escaped(source: Bytes, text: Bytes, start: int, end: int, delimiter: int, bounds: Ints, first: int) -> int:
    """The same where a backslash makes plain text of the quote, delimiter or backslash after it."""
    at, size, cells = start, start, 1
    inside, fresh = False, True
    while at < end:
        byte = source[at]
        following = source[at + 1]
        if byte == _BACKSLASH and (following in (QUOTE, _BACKSLASH) or following == delimiter):
            text[size] = following
            at, size, fresh = at + 1, size + 1, False
        elif byte == QUOTE and (inside or fresh):
            inside, fresh = not inside, False
        elif inside or not separates(byte, delimiter):
            text[size] = byte
            size, fresh = size + 1, fresh and byte == SPACE
        elif not (fresh and delimiter == SPACE):
            bounds[first + cells] = size
            size, cells, fresh = size + 1, cells + 1, True
        at += 1
    bounds[first + cells] = size
    return UNCLOSED if inside else cells


@jitable
def _escapes_a_quote(source: Bytes, start: int, end: int, delimiter: int) -> bool:
    """Whether a quoted cell closes after a backslash and yet goes on, which RFC 4180 does not allow."""
    while start < end:
        _, stop, closing = scan_cell(source, start, end, delimiter)
        if 0 < closing < stop - 1 and source[closing - 1] == _BACKSLASH:
            return True
        start = next_cell(source, stop, end, delimiter)
    return False


@jitable
def _fits(text: Bytes, bounds: Ints, first: int, cells: int, width: int) -> bool:
    """Extra cells must be empty."""
    fits = cells >= width
    for cell in range(first + width, first + cells):
        for at in range(bounds[cell] + 1, bounds[cell + 1]):
            fits &= text[at] == SPACE
    return fits


@deferred
def _bound_malformed(
    source: Bytes, text: Bytes, start: int, end: int, delimiter: int, bounds: Ints, first: int, cells: int, width: int
) -> bool:
    """Split again, with backslash escapes or without quoting, a row that RFC 4180 gave `cells`. True if it fits."""
    fits = _fits(text, bounds, first, cells, width)
    if find(source, _BACKSLASH, start, end) < end and (not fits or _escapes_a_quote(source, start, end, delimiter)):
        fits = _fits(text, bounds, first, _bound_escaped(source, text, start, end, delimiter, bounds, first), width)
    if not fits and cells == UNCLOSED and delimiter == TAB:  # Many writers of tabs quote nothing.
        for at in range(start, end):
            text[at] = source[at]
        fits = _fits(text, bounds, first, _bound_plain(text, start, end, delimiter, bounds, first), width)
    return fits


@compiled
def _split(
    text: Bytes,
    source: Bytes,
    row_offsets: NDArray[np.int64],
    delimiter: int,
    width: int,
    verdicts: NDArray[np.int64],
    bounds: Ints,
    used: NDArray[np.int64],
    out: Bytes,
    offsets: Ints,
) -> bool:
    """Cell c of row r lies strictly between `bounds[r * (width + 1) + c]` and the next bound.

    `text` is a copy of `source` to work in.
    """
    quote = backslash = -1
    for row in range(len(verdicts)):
        start, end, first = row_offsets[row], row_offsets[row + 1] - 1, row * (width + 1)
        end -= text[end] == LF and end > start and text[end - 1] == CR
        if quote < start:
            quote = find(text, QUOTE, start, row_offsets[-1])
        bounds[first] = start - 1
        if quote < end:
            cells = _bound_quoted(text, start, end, delimiter, bounds, first)
        elif delimiter == SPACE:
            cells = _bound_spaced(text, start, end, bounds, first)
        else:
            cells = _bound_plain(text, start, end, delimiter, bounds, first)
        fits = _fits(text, bounds, first, cells, width)
        if backslash < start and (quote < end or not fits):
            backslash = find(source, _BACKSLASH, start, len(source))
        if not fits or (quote < end and backslash < end):
            fits = _bound_malformed(source, text, start, end, delimiter, bounds, first, cells, width)
        if verdicts[row] == FINE and not fits:
            verdicts[row] = cells or 1
        if verdicts[row] != FINE:
            for cell in range(width + 1):  # Empty cells, within the padding if need be.
                bounds[first + cell] = cell - 1
    offsets[0] = size = 0
    filled = u64(0)
    for column in used:
        slot = u64(column)
        for _ in range(len(verdicts)):
            filled += u64(1)
            offsets[filled] = size = append(text, bounds[slot] + 1, i64(bounds[slot + u64(1)]), out, size)
            slot += u64(width + 1)
    return find(out, ord(","), 0, size) < size
