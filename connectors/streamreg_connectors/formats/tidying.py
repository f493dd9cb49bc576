"""Rewrites a table's awkward rows so that a CSV parser reads each as exactly one row of the right width."""

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.compiled import compiled, jitable
from streamreg_connectors.formats.framing import CR, LF, QUOTE, SPACE, Bytes, next_cell, scan_cell, separates

FINE, UNCLOSED, WITHHELD = 0, -1, -2
"""A row's verdict. A positive one is the wrong number of cells that it has."""


@jitable
def _copy(source: Bytes, out: Bytes, at: int) -> int:
    target = out[at : at + len(source)]
    for index in range(len(source)):
        target[index] = source[index]
    return at + len(source)


@jitable
def _is_plain(row: Bytes, delimiter: int, width: int) -> bool:
    """Whether a row has `width` cells and no quotes. The narrow sum lets the loop run on vectors."""
    delimiters, quoted = np.int32(0), False
    for index in range(len(row)):
        delimiters = np.int32(delimiters + (row[index] == np.uint8(delimiter)))
        quoted |= row[index] == np.uint8(QUOTE)
    return bool(delimiters == width - 1) and not quoted


@compiled
def tidy(
    data: Bytes, offsets: NDArray[np.int64], delimiter: int, width: int, verdicts: NDArray[np.int64], out: Bytes
) -> int:
    """Write rows of `width` cells to `out`, empty ones for those whose verdict is not `FINE`, and return its length.

    Empty cells past `width` are dropped. `out` needs room for the data and `width` more bytes for each row.
    """
    size = 0
    for row in range(len(verdicts)):
        at, end, begun = offsets[row], offsets[row + 1] - 1, size
        if data[end] == LF and end > at and data[end - 1] == CR:
            end -= 1
        if verdicts[row] == FINE and delimiter != SPACE and _is_plain(data[at:end], delimiter, width):
            size = _copy(data[at:end], out, size)
        elif verdicts[row] == FINE:
            while delimiter == SPACE and at < end and separates(data[at], SPACE):
                at += 1
            cells = filled = 0
            while at < end or (at == end and delimiter != SPACE):
                start, stop, closing = scan_cell(data, at, end, delimiter)
                if closing == end:
                    verdicts[row] = UNCLOSED
                cells += 1
                if stop - start > (2 if closing else 0):
                    filled = cells
                if cells <= width:
                    size = _copy(data[start:stop], out, size)
                if cells < width:
                    out[size] = delimiter
                    size += 1
                at = next_cell(data, stop, end, delimiter)
            if verdicts[row] == FINE and (cells < width or filled > width):
                verdicts[row] = max(cells, 1)
        if verdicts[row] != FINE:
            size = begun + width - 1
            for index in range(begun, size):
                out[index] = delimiter
        out[size] = LF
        size += 1
    return size
