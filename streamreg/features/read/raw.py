"""Finds a column's cells as they were written, for when the type that earlier events showed changes their reading."""

import functools

import numpy as np
import pyarrow as pa

from streamreg.features.read.columns import as_text, distinct_keys, entries_of, holds_sets
from streamreg.features.read.plan import ColumnPlan
from streamreg_base.arrays import strings, to_arrow
from streamreg_base.rows import Integers


class RawColumns:
    def __init__(self, columns: pa.RecordBatch, plan: ColumnPlan, words: dict[str, int]) -> None:
        self._columns, self._plan = columns, plan
        self.words = words
        """For each column whose type no option declares, how many cells are words, if any are."""
        self.categorical = plan.dictionaries
        """The columns that the format declares categorical."""

    def is_plain(self, name: str) -> bool:
        """Whether a column has one cell in each row, and none in a map."""
        return name in self._plan.single_valued and name not in self._nested

    def cells(self, name: str) -> tuple[Integers, pa.StringArray]:
        """The rows, in order, in which a column may have a value; and its text there."""
        parts = list(self._nested.get(name, ()))
        if (place := self._plan.single_valued.get(name)) is not None:
            if not parts:
                return np.arange(len(self._columns)), as_text(self._columns.column(place))
            parts.append((np.arange(len(self._columns)),) * 2 + (self._columns.column(place),))
        if not parts:
            return np.empty(0, np.int64), strings([])
        rows = np.concatenate([rows for rows, _, _ in parts])
        text = pa.concat_arrays([as_text(values.take(to_arrow(places))) for _, places, values in parts])
        order = np.argsort(rows, kind="stable")
        return rows[order], text.take(to_arrow(order))

    @functools.cached_property
    def _nested(self) -> dict[str, list[tuple[Integers, Integers, pa.Array]]]:
        """For each key of the nested maps: its rows, its places among a map's values, and those values."""
        found: dict[str, list[tuple[Integers, Integers, pa.Array]]] = {}
        for column in map(self._columns.column, self._plan.nested):
            if not holds_sets(column.items.type):
                rows, places = entries_of(column)
                names, which = distinct_keys(column.keys, places)
                runs = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which)))
                for name, run in zip(names, runs, strict=False):
                    found.setdefault(name, []).append((rows[run], places[run], column.items))
        return found
