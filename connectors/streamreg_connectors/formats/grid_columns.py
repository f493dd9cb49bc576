"""A batch's columns, with the text left where it was read until someone needs it as Arrow."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import side_by_side, to_arrow, to_strings
from streamreg_base.compiled import compiled, i64, u64
from streamreg_base.grid import TextGrid, read_only, span_at
from streamreg_connectors.formats.spans import BLOCK, Bytes, Ints, append

NOT_IN_GRID = -1
_BAND = 128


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

    def select(self, keys: Sequence[int] | Sequence[str]) -> pa.RecordBatch:
        indices = [self.schema.get_field_index(key) if isinstance(key, str) else int(key) for key in keys]
        if not indices or min(indices) < 0:
            return self._batch.select(keys)
        self.make(indices)
        schema = pa.schema([self.schema.field(index) for index in indices])
        return pa.RecordBatch.from_arrays([self._made[index] for index in indices], schema=schema)

    def has_in_grid(self, indices: Sequence[int]) -> bool:
        return bool(self.grid.places[indices].min(initial=0) != NOT_IN_GRID)

    @property
    def is_by_row(self) -> bool:
        """Whether each row's bounds lie together, as `with_rows` needs."""
        return bool(self.grid.places.max(initial=0) + 1 < self.grid.step)

    def with_rows(self, rows: NDArray[np.int64]) -> "GridColumns":
        grid, chosen = self.grid, to_arrow(rows)
        bounds = grid.bounds[: grid.rows * grid.step].reshape(grid.rows, grid.step).take(rows, axis=0)
        others = {index: own.take(chosen) for index, own in self._made.items() if grid.places[index] == NOT_IN_GRID}
        grid = grid._replace(bounds=read_only(bounds.ravel()), rows=len(rows))
        return GridColumns(self.schema, grid, self.is_ascii, others)

    def within(self, batch: pa.RecordBatch, names: Collection[str]) -> "GridColumns":
        """`batch`, in which the columns of these names are those of this grid."""
        fields, places, others = list(batch.schema), np.full(batch.num_columns, NOT_IN_GRID), {}
        for index, field in enumerate(fields):
            if field.name in names:
                own = self.schema.get_field_index(field.name)
                fields[index], places[index] = self.schema.field(own), self.grid.places[own]
            else:
                others[index] = batch.column(index)
        return GridColumns(pa.schema(fields), self.grid._replace(places=places), self.is_ascii, others)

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
    nulls = _join(grid, text, offsets, valid := np.empty(cells, np.bool_), np.zeros(len(grid.places) + 1, np.int64))
    size = offsets[-1] + BLOCK
    # A batch that waits in a queue should not hold on to a large, nearly empty buffer.
    return text[:size].copy() if 2 * size < len(text) else text[:size], offsets, valid if nulls else None


@compiled
def _join(grid: TextGrid, text: Bytes, offsets: Ints, valid: Any, limits: Any) -> int:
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
