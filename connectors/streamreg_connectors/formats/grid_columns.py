"""A batch's columns, with the text left where it was read until someone needs it as Arrow."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import side_by_side, to_arrow, to_strings
from streamreg_base.grid import TextGrid, read_only
from streamreg_connectors.formats.joining import join_columns

NOT_IN_GRID = -1


class GridColumns:
    """Stands for a `pa.RecordBatch`. Its schema, its size and single columns are cheap; anything else makes the batch.

    Features are read straight from the grid, so learning copies no cell and runs no Python for each column.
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
