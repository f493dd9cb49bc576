"""Copies cells that lie scattered in a text end to end, as Arrow holds them."""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, i64, u64
from streamreg_base.grid import TextGrid, read_only, span_at
from streamreg_connectors.formats.spans import BLOCK, Bytes, Ints, append

_BAND = 128


def join_spans(text: Bytes, bounds: Ints) -> tuple[Bytes, Ints, NDArray[np.bool_] | None]:
    """`join_columns` for one column. `bounds` has each cell's start and stop on its last axis."""
    column = TextGrid(read_only(text), read_only(bounds.ravel()), np.zeros(1, np.int64), bounds.size // 2, 2, 0)
    return join_columns(column)


def join_columns(grid: TextGrid) -> tuple[Bytes, Ints, NDArray[np.bool_] | None]:
    """The columns' text end to end, its offsets, and which cells are not null, or None if all.

    A cell may share one byte with others, and `BLOCK` bytes must follow the last.
    """
    cells = len(grid.places) * grid.rows
    text, offsets = np.empty(len(grid.data) + cells + BLOCK, np.uint8), np.empty(cells + 1, np.int32)
    nulls = _join(grid, text, offsets, valid := np.empty(cells, np.bool_), np.zeros(len(grid.places) + 1, np.int64))
    size = offsets[-1] + BLOCK
    # A batch that waits in a queue should not hold on to a large, nearly empty buffer.
    return text[:size].copy() if 2 * size < len(text) else text[:size], offsets, valid if nulls else None


@compiled
def _join(grid: TextGrid, text: Bytes, offsets: Ints, valid: NDArray[np.bool_], limits: NDArray[np.int64]) -> int:
    """`limits` has a 0 for each column, and one more. It gets where in `text` each begins.

    A band of rows stays in the cache while each column takes its cells from it.
    """
    columns, rows, nulls = len(grid.places), grid.rows, 0
    for top in range(0, rows, _BAND):
        for column in range(columns - 1):
            place, size = grid.places[column], 0
            for row in range(top, min(top + _BAND, rows)):
                start, stop = span_at(grid, place, row)
                size += max(stop - start, 0)
            limits[column + 1] += size
    for column in range(columns):
        limits[column + 1] += limits[column]
    offsets[0], limits[columns] = 0, len(text)
    for top in range(0, rows, _BAND):
        for column in range(columns):
            place, cell, last_block = grid.places[column], u64(column * rows + top), limits[column + 1] - BLOCK
            size = i64(offsets[cell]) if top else limits[column]
            for row in range(top, min(top + _BAND, rows)):
                start, stop = span_at(grid, place, row)
                valid[cell], nulls, cell = start <= stop, nulls + (start > stop), cell + u64(1)
                length = max(stop - start, 0)
                if size + length <= last_block:
                    append(grid.data, start, start + length, text, size)
                else:  # A block would run into the next column's first cells.
                    for at in range(length):
                        text[size + at] = grid.data[start + at]
                offsets[cell] = size = size + length
    return nulls
