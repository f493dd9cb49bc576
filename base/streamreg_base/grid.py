"""Cells of text by row and column, wherever they lie, so that they can be read without being copied."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import texts_of, valid_of, view
from streamreg_base.compiled import i64, jitable, u64

NULL_BOUNDS = 1, 0
"""A cell that stops before it starts is null."""


class TextGrid(NamedTuple):
    """`data` and `bounds` are read-only, so compiled code sees one type. `data` has at least eight bytes."""

    data: NDArray[np.uint8]
    bounds: NDArray[np.int32]
    """A cell's start, less `gap`, and then its stop. Neighbours may share a bound."""
    places: NDArray[np.int64]
    """For each column, where in `bounds` its first cell is."""
    rows: int
    step: int
    """How far in `bounds` a cell is from the one above it."""
    gap: int
    """1 if the bounds are those of delimiters, and else 0."""

    def select(self, columns: Sequence[int] | NDArray[np.int64]) -> "TextGrid":
        return TextGrid(self.data, self.bounds, self.places[columns], *self[3:])


def grid_of(array: pa.StringArray, columns: int = 1) -> TextGrid:
    """Of `columns` columns of equal length that lie end to end in `array`."""
    (data, bounds), rows, step = texts_of(array), len(array) // columns, 1
    if len(data) < 8:
        data = view(data.tobytes().ljust(8), np.uint8)
    if array.null_count:
        pairs, valid, step = np.empty((len(array), 2), np.int32), valid_of(array), 2
        pairs[:, 0], pairs[:, 1] = np.where(valid, bounds[:-1], NULL_BOUNDS[0]), bounds[1:] * valid
        bounds = read_only(pairs.ravel())
    return TextGrid(data, bounds, np.arange(columns) * (rows * step), rows, step, 0)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    own = array.view()
    own.flags.writeable = False
    return own


@jitable
def span_at(grid: TextGrid, place: int, row: int) -> tuple[int, int]:
    """The start and stop of a row's cell in the column that has this entry of `places`."""
    at = u64(place + row * grid.step)
    return grid.bounds[at] + grid.gap, i64(grid.bounds[at + u64(1)])
