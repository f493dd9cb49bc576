"""A batch's columns, with the text left where it was read until someone needs it as Arrow."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import side_by_side, to_strings
from streamreg_base.compiled import compiled, u64
from streamreg_base.grid import TextGrid, span_at
from streamreg_connectors.formats.spans import BLOCK, Bytes, Ints, append

NOT_IN_GRID = -1


class GridColumns:
    """Stands for a `pa.RecordBatch`. Its schema, its size and single columns are cheap; anything else makes the batch.

    Learning reads the features straight from the grid, and so copies no cell and takes no step in Python for a column.
    """

    def __init__(self, schema: pa.Schema, grid: TextGrid, is_ascii: bool, others: Mapping[int, pa.Array] = {}) -> None:
        """`grid` has a place for each column. One that is `NOT_IN_GRID` is among the `others`, or else all null."""
        self.schema, self.grid, self.is_ascii = schema, grid, is_ascii
        self.num_rows, self.num_columns = grid.rows, len(grid.places)
        self._made = dict(others)

    def __len__(self) -> int:
        return self.num_rows

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batch, name)

    def __getitem__(self, key: int | str) -> pa.Array:
        return self.column(key)

    def column(self, key: int | str) -> pa.Array:
        index = self.schema.get_field_index(key) if isinstance(key, str) else key
        if index < 0:
            raise KeyError(key)
        self.make([index])
        return self._made[index]

    def end_to_end(self, indices: Sequence[int]) -> pa.StringArray:
        """These columns of the grid as one array."""
        return to_strings(*join_columns(self.grid.select(indices)))

    def make(self, indices: Sequence[int]) -> None:
        """Have these columns ready as Arrow."""
        places, lacking = self.grid.places, [index for index in indices if index not in self._made]
        if texts := [index for index in lacking if places[index] != NOT_IN_GRID]:
            self._made.update(zip(texts, side_by_side(self.end_to_end(texts), len(texts)), strict=True))
        if len(texts) < len(lacking):
            self._made.update(dict.fromkeys({*lacking} - {*texts}, pa.nulls(self.num_rows)))

    @functools.cached_property
    def _batch(self) -> pa.RecordBatch:
        self.make(range(self.num_columns))
        return pa.RecordBatch.from_arrays([self._made[index] for index in range(self.num_columns)], schema=self.schema)


def join_columns(grid: TextGrid) -> tuple[Bytes, Ints, Any]:
    """The columns' text end to end, its offsets, and which cells are not null, or None if all.

    No two cells may overlap, and `BLOCK` bytes must follow the last.
    """
    cells = len(grid.places) * grid.rows
    text, offsets = np.empty(len(grid.data) + BLOCK, np.uint8), np.empty(cells + 1, np.int32)
    nulls = _join(grid, text, offsets, valid := np.empty(cells, np.bool_))
    size = offsets[-1] + BLOCK
    # A batch that waits in a queue should not hold on to a large, nearly empty buffer.
    return text[:size].copy() if 2 * size < len(text) else text[:size], offsets, valid if nulls else None


@compiled
def _join(grid: TextGrid, text: Bytes, offsets: Ints, valid: Any) -> int:
    offsets[0] = size = nulls = 0
    cell = u64(0)
    for column in range(len(grid.places)):
        place = grid.places[column]
        for row in range(grid.rows):
            start, stop = span_at(grid, place, row)
            valid[cell], nulls, cell = start <= stop, nulls + (start > stop), cell + u64(1)
            offsets[cell] = size = append(grid.data, start, max(start, stop), text, size)
    return nulls
