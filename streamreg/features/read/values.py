"""Reads a batch's features, from columns and from maps of many columns alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.categories import NONE_TIMELY, cell_terms, entry_terms
from streamreg.features.read.columns import (
    as_numbers,
    as_text,
    distinct_keys,
    entries_of,
    holds_numbers,
    holds_sets,
    rows_of,
    runs_kept,
    runs_of,
)
from streamreg.features.read.plan import ColumnPlan, Group
from streamreg.features.read.sparse import sparse_terms
from streamreg.features.read.terms import Terms, by_family, families_of, merge, named_terms, starts_of
from streamreg.features.read.timestamps import with_calendar
from streamreg.features.read.unicode import compose_cells, may_be_decomposed
from streamreg.features.read.units import Units, column_units, units_in
from streamreg.features.read.words import word_terms
from streamreg.features.roles import CATEGORICAL, PLAIN, ROLE, TEXT, Roles
from streamreg_base.cells import MISSING, WORD, ParsedCells, read_cells, read_grid
from streamreg_base.grid import TextGrid, grid_of
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.formats.grid_columns import GridColumns


class Entries(NamedTuple):
    """Numbers that came in maps, in the order of their rows. Each belongs to the column `names[which]`."""

    names: list[str]
    rows: Integers
    which: Integers
    values: Floats


class Values:
    """An event's terms are ordered by kind (categories, sets, words, sparse features) and then by column name."""

    def __init__(self, columns: pa.RecordBatch, plan: ColumnPlan, roles: Roles) -> None:
        self._columns, self._roles, self._missing, self._rows = columns, roles, roles.settings.missing, len(columns)
        self.names: list[str] = []
        self.numbers = np.empty((self._rows, 0))
        self.largest = 0.0
        """No size among `numbers` is above it. Below the limit, it spares a search for those that are out of range."""
        self.entries: list[Entries] = []
        self.words: dict[str, int] = {}
        """For each column whose type no option declares, how many cells are words, if any are."""
        self.unsettled: list[str] = []
        """Columns with dates that need `--date-order`."""
        self.misplaced: list[tuple[int, str]] = []
        """The rows and names of sets that stand where a role's one value belongs."""
        self.maps = [f"{name}." if name else "" for name in (columns.field(place).name for place in plan.maps)]
        """The prefixes of the maps that the format itself calls sparse."""
        self.long_texts = 0
        self.units: Units = {}
        self._categories: list[Terms] = []
        self._sets: list[Terms] = []
        self._texts: list[Terms] = []
        self._timely, self._has_nested_times = NONE_TIMELY, False
        self.terms = self._read(plan) if self._rows else Terms.blank(0)

    def _read(self, plan: ColumnPlan) -> Terms:
        if plan.spelled.places:
            self._read_spelled(plan.spelled)
        if plan.typed.places:
            self._read_typed(plan.typed)
        if plan.texts.places:
            self._texts.append(cell_terms(*self._cells(plan.texts), plan.texts.names, plan.texts.declared)[0])
        for place, name in zip(plan.sets.places, plan.sets.names, strict=True):
            rows = np.arange(self._rows)
            self._read_sets(self._columns.column(place), rows, np.zeros_like(rows), [name])
        for place in plan.nested:
            self._read_nested(self._columns.column(place))
        sparse = list(map(self._read_sparse, self.maps, map(self._columns.column, plan.maps)))

        def joined(parts: list[Terms], in_order: bool) -> Terms:
            return merge(parts, self._rows) if in_order else by_family(merge(parts, self._rows))

        parts = [joined(self._categories, not plan.nested)] if self._categories else []
        if len(self._timely) or self._has_nested_times:
            timely = np.arange(len(parts[0].keys), dtype=np.int32) if plan.nested else self._timely
            parts[0], self.unsettled = with_calendar(parts[0], timely, self._roles)
        if self._sets:
            parts.append(joined(self._sets, not plan.nested))
        if self._texts:
            words, self.long_texts = word_terms(joined(self._texts, not plan.nested and not plan.sets.places))
            parts.append(words)
        return merge(parts + sparse, self._rows)

    def _cells(self, group: Group) -> tuple[TextGrid, ParsedCells]:
        grid = self._grid(group)
        return grid, read_grid(grid, self._missing, mark=self._roles.settings.decimal_mark)

    def _grid(self, group: Group) -> TextGrid:
        columns = self._columns
        if isinstance(columns, GridColumns) and columns.has_in_grid(group.places):
            if columns.is_ascii or not may_be_decomposed(columns.grid.data, 0, len(columns.grid.data)):
                return columns.grid.select(group.places)
            text = compose_cells(columns.end_to_end(group.places))
        elif group.is_uniform:
            text = compose_cells(_end_to_end(self._select(group)))
        else:
            text = _end_to_end(list(map(as_text, self._select(group))))
        return grid_of(text, len(group.places))

    def _select(self, group: Group) -> list[pa.Array]:
        return self._columns.select(group.places).columns  # type: ignore[no-any-return]

    def _read_spelled(self, group: Group) -> None:
        grid, cells = self._cells(group)
        if isinstance(self._columns, GridColumns):
            # The learner's thread will want a closer look at the columns with both, so they are copied out here.
            self._columns.make([group.places[at] for at in np.flatnonzero(cells.word_counts * cells.number_counts)])
        for at in np.flatnonzero(group.declared & (cells.word_counts + cells.number_counts < self._rows)).tolist():
            own = read_grid(grid.select([at]), self._missing, declared=True)
            cells.kinds[:, at], cells.word_counts[at] = own.kinds[:, 0], own.word_counts[0]
        for at in np.flatnonzero(cells.word_counts * ~group.declared).tolist():
            self.words[group.names[at]] = cells.word_counts.item(at)
        terms, self._timely = cell_terms(grid, cells, group.names, group.declared)
        self._categories.append(terms)
        self.largest = cells.largest
        for at in np.flatnonzero(cells.may_have_units & ~group.declared).tolist():
            self.units |= column_units(grid.select([at]), group.names[at], cells.numbers[:, at])
        numeric = (cells.number_counts * ~group.declared).nonzero()[0]
        if len(numeric) == len(group.names):
            self.names, self.numbers = group.names, cells.numbers
        elif len(numeric):
            self.names, self.numbers = [group.names[j] for j in numeric.tolist()], cells.numbers.take(numeric, axis=1)

    def _read_typed(self, group: Group) -> None:
        columns = self._select(group)
        if group.is_uniform:
            numbers = as_numbers(_end_to_end(columns), self._missing).reshape(len(columns), self._rows)
        else:
            numbers = np.array([as_numbers(column, self._missing) for column in columns])
        both = np.empty((self._rows, len(self.names) + len(columns)))
        both[:, : len(self.names)], both[:, len(self.names) :] = self.numbers, numbers.T
        self.names, self.numbers, self.largest = self.names + group.names, both, math.inf

    def _read_sets(self, lists: pa.Array, rows: Integers, which: Integers, names: Sequence[str]) -> None:
        """List i is in the row `rows[i]` and the column `names[which[i]]`. It is passed over if `which[i]` is -1."""
        owners, places = entries_of(lists)
        text, kinds = as_text(lists.values), self._kinds(names)
        which, rows = which[owners], rows[owners]
        kept = (which >= 0) & self._is_present(text, read_cells(text, self._missing), places, kinds[which])
        for parts, chosen in ((self._sets, kinds[which] != TEXT), (self._texts, kinds[which] == TEXT)):
            self._add(parts, text, places, rows, which, names, kept & chosen)

    def _read_nested(self, column: pa.MapArray) -> None:
        rows, places = entries_of(column)
        names, which = distinct_keys(column.keys, places)
        kinds, items = self._kinds(names)[which], column.items
        if holds_sets(items.type):
            special = np.flatnonzero(kinds == ROLE)
            self.misplaced += zip(rows[special].tolist(), [names[at] for at in which[special]], strict=True)
            all_rows, all_names = np.zeros(len(items), np.int64), np.full(len(items), -1)
            all_rows[places], all_names[places] = rows, np.where(kinds >= PLAIN, which, -1)
            self._read_sets(items, all_rows, all_names, names)
            return
        undeclared = (kinds >= PLAIN) & (kinds < CATEGORICAL)
        if holds_numbers(items.type) and (kinds < CATEGORICAL).all():
            numbers = as_numbers(items, self._missing)[places]
        else:
            text = as_text(items)
            cells = read_cells(text, self._missing, mark=self._roles.settings.decimal_mark)
            numbers, found = cells.numbers[places, 0], cells.kinds[places, 0]
            if cells.may_have_units[0]:
                self.units |= units_in(grid_of(text), places, which, names, np.where(undeclared, numbers, 0.0))
            words = undeclared & (found == WORD)
            counts = np.bincount(which[words])
            for at in np.flatnonzero(counts).tolist():
                self.words[names[at]] = self.words.get(names[at], 0) + counts.item(at)
            categories = words | ((kinds == CATEGORICAL) & self._is_present(text, cells, places, kinds))
            self._has_nested_times |= self._add(self._categories, text, places, rows, which, names, categories)
            self._add(self._texts, text, places, rows, which, names, (kinds == TEXT) & (found != MISSING))
        kept = np.flatnonzero(undeclared & (numbers == numbers))
        self.entries.append(Entries(names, rows[kept], which[kept], numbers[kept]))

    def _read_sparse(self, prefix: str, column: pa.MapArray) -> Terms:
        """A map of sparse features, as LIBSVM gives. Its terms keep their order."""
        numbers = as_numbers(column.items, self._missing)
        if (terms := sparse_terms(prefix, column, numbers, self._roles)) is not None:
            return terms
        starts, places = runs_of(column)
        values = numbers.take(places, mode="clip")
        if not (kept := (values > 0) | (values < 0)).all():
            (starts, places), values = runs_kept(starts, places, kept), values[kept]
        rows, (keys, which) = rows_of(starts), distinct_keys(column.keys, places)
        names = [prefix + key for key in keys]
        kinds, parts = self._kinds(names)[which], list[Terms]()
        if (kinds == CATEGORICAL).any():
            self._add(parts, as_text(column.items), places, rows, which, names, kinds == CATEGORICAL)
        kept = (kinds >= PLAIN) & (kinds != CATEGORICAL)
        parts.append(named_terms(names, which[kept], values[kept], starts_of(rows[kept], self._rows)))
        return merge(parts, self._rows)

    def _is_present(
        self, text: pa.StringArray, cells: ParsedCells, places: Integers, kinds: Integers
    ) -> NDArray[np.bool_]:
        """Whether each cell has a value, given its column's kind. In a categorical column, NA is one."""
        present: NDArray[np.bool_] = cells.kinds[places, 0] != MISSING
        if (doubtful := ~present & (kinds == CATEGORICAL)).any():
            present[doubtful] = read_cells(text, self._missing, declared=True).kinds[places[doubtful], 0] != MISSING
        return present

    def _kinds(self, names: Sequence[str]) -> Integers:
        return np.fromiter(map(self._roles.kind, names), np.int64, len(names))

    def _add(
        self,
        parts: list[Terms],
        text: pa.StringArray,
        places: Integers,
        rows: Integers,
        which: Integers,
        names: Sequence[str],
        chosen: NDArray[np.bool_],
    ) -> bool:
        """Add a term for each chosen entry. Returns whether any looks like a time."""
        if not chosen.any():
            return False
        families = families_of([f"{name}=" for name in names])
        starts = starts_of(rows[chosen], self._rows)
        terms, timely = entry_terms(text, places[chosen], which[chosen], families, starts)
        parts.append(terms)
        return len(timely) > 0


def _end_to_end(columns: Sequence[pa.Array]) -> pa.Array:
    return columns[0] if len(columns) == 1 else pa.concat_arrays(columns)
