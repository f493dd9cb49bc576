"""Finds the cells of a table's rows. Each row is split, and judged, by itself.

pyarrow's CSV reader is not used. It fails a whole chunk for one bad row and knows no runs of spaces, so it needs a
splitter like this one in front of it; and this one alone is faster. The tests hold it equal to Python's `csv`.
"""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.deferred import deferred
from streamreg_base.grid import TextGrid, read_only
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
    RUN,
    ByteCounts,
    Bytes,
    Ints,
    byte_at,
    first_bits,
    list_ones,
    padded,
    within_64,
)
from streamreg_connectors.records import Records

FINE, UNCLOSED, NOT_TEXT, TOTALS = 0, -1, -2, -3
"""A row's verdict. A positive one is the wrong number of cells that it has."""

_BACKSLASH, _COMMA = b"\\,"


def split_rows(
    records: Records, text: Bytes, counts: ByteCounts, delimiter: str, width: int, verdicts: NDArray[np.int64]
) -> tuple[TextGrid, bool]:
    """All the cells, and whether any may hold a comma. `text` is the records' data with slack, and has these `counts`.

    Rows whose verdict is or becomes a fault get null cells.
    """
    if counts.quotes or counts.backslashes or delimiter == " ":
        text = padded(records.data)  # Only these make a cell differ from its bytes, and so need a copy to work in.
    # A row with too many cells writes into the next rows' bounds: at most one for each of its bytes.
    bounds = np.empty(records.rows * (width + 1) + np.diff(records.offsets).max(initial=0) + 1 + RUN, np.int32)
    commas = _split(text, *records, ord(delimiter), width, counts.quotes > 0, verdicts, bounds)
    grid = TextGrid(read_only(text), read_only(bounds), np.arange(width), records.rows, width + 1, 1)
    return grid, commas if delimiter == "," else counts.commas > 0


@jitable
def _bound_plain(text: Bytes, start: int, end: int, delimiter: int, bounds: Ints, first: int) -> int:
    """Note where each cell ends, and return their number."""
    slot = first + 1
    for at in range(start, end, 64):
        slot = list_ones(within_64(text, at, delimiter, delimiter) & first_bits(end - at), at, bounds, slot)
    bounds[u64(slot)] = end
    return slot - first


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
    """Split a row again, with backslash escapes or without quoting. RFC 4180 gave it `cells`. True if it now fits."""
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
    has_quotes: bool,
    verdicts: NDArray[np.int64],
    bounds: Ints,
) -> bool:
    """Cell c of row r lies strictly between `bounds[r * (width + 1) + c]` and the next bound.

    `text` is `source`, or a copy of it to work in. Returns whether a cell may hold a comma that is the delimiter.
    """
    quote, backslash, has_commas = -1 if has_quotes else len(source), -1, False
    for row in range(len(verdicts)):
        start, end, first = row_offsets[row], row_offsets[row + 1] - 1, row * (width + 1)
        end -= text[end] == LF and end > start and text[end - 1] == CR
        if quote < start:
            quote = find(text, QUOTE, start, row_offsets[-1])
        bounds[first] = start - 1
        if quote < end:
            cells, commas = _bound_quoted(text, start, end, delimiter, bounds, first), 0
            for at in range(start, end):
                commas += byte_at(source, at) == _COMMA
            has_commas |= commas >= cells > 0
        elif delimiter == SPACE:
            cells = _bound_spaced(text, start, end, bounds, first)
        else:
            cells = _bound_plain(text, start, end, delimiter, bounds, first)
        fits = _fits(text, bounds, first, cells, width)
        if backslash < start and (quote < end or not fits):
            backslash = find(source, _BACKSLASH, start, len(source))
        if not fits or (quote < end and backslash < end):
            fits = _bound_malformed(source, text, start, end, delimiter, bounds, first, cells, width)
            has_commas |= fits
        if verdicts[row] == FINE and not fits:
            verdicts[row] = cells or 1
        if verdicts[row] != FINE:
            for cell in range(width + 1):
                bounds[first + cell] = 0
    return has_commas
