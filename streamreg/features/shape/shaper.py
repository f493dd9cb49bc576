"""Unwraps, derives and filters, in that order. It keeps no state, so batches are shaped side by side."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from streamreg.features.roles import ENVELOPE, Roles
from streamreg.features.shape.columns import (
    Cells,
    Mask,
    NamedColumn,
    assemble,
    booleans,
    find,
    fold,
    masked,
    renamed,
    split,
)
from streamreg.features.shape.envelope import Envelope
from streamreg.features.shape.report import Shaped
from streamreg.features.shape.settings import Shaping
from streamreg_base.arrays import valid_of, values_of
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.options import suggestion
from streamreg_base.rows import Integers
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.formats.grid_columns import NOT_IN_GRID, GridColumns
from streamreg_connectors.source import RECORD_PARTS, Batch, Fault, Reading

if TYPE_CHECKING:
    from streamreg.features.shape.expression import Formula


class Need(NamedTuple):
    """A column that an expression reads from the records."""

    column: str
    formula: "Formula"

    def hint(self, names: Collection[str]) -> str:
        """Ends a sentence which says that the column is not among these."""
        for name in names:  # SQL takes a name such as `unit-price` for a subtraction.
            if self.column != name and self.column in re.split(r"\s*[^\w\s.]\s*", name) and name in self.formula.option:
                return f"; to mean the column {quoted(name)}, put it in double quotes."
        return suggestion(self.column, names) or "."


class Shaper:
    def __init__(self, shaping: Shaping, roles: Roles, learning: bool = True) -> None:
        """Unless it is `learning` from a source, an event may also come without its envelope, or its target."""
        self.shaping, self.learning, self._roles = shaping, learning, roles
        self._envelope = Envelope(shaping.unwrap, allows_bare=not learning) if shaping.unwrap else None
        self.formulas: list[Formula] = []
        self._waves: list[list[Formula]] = []
        if shaping.where or shaping.derive:  # Only these load DuckDB.
            from streamreg.features.shape.formulas import formulas_of, waves_of

            self.formulas = formulas_of(shaping, roles)
            self._waves = waves_of(self.formulas)
        self.needs = list(self._needs())
        self.stand_ins = sorted(name for name in roles.stand_ins if not name.startswith((ENVELOPE, RECORD_PARTS)))
        self._derived = {fold(own.name) for own in shaping.derive}
        self._named = list({fold(name): name for name in roles.reading(1).expected}.values())
        spare = (name for role, name in roles.settings.roles.items() if role in ("target", "weight", "id"))
        self._spare = set() if learning else set(map(fold, spare))
        """The columns that an event may lack, as a prediction does not need them."""

    def added_to(self, reading: Reading) -> Reading:
        """Has the expressions' columns decoded too. One that only they use keeps its spelling, but for a number."""
        needed = {fold(need.column) for need in self.needs}
        numbers = {fold(name) for own in self.formulas for name in own.numbers(reading.verbatim(own.name))}

        def wanted(name: str) -> bool:
            folded = fold(name)
            is_needed = any(own == folded or own.startswith(f"{folded}.") for own in needed)
            return is_needed or folded in self._derived or reading.wanted(name)

        def verbatim(name: str) -> bool:
            if fold(name) in needed and (fold(name) in self._derived or not reading.wanted(name)):
                return fold(name) not in numbers
            return reading.verbatim(name)

        expected = [name for name in reading.expected if fold(name) not in self._derived]
        expected += [need.column for need in self.needs]
        own = dataclasses.replace(reading, wanted=wanted, verbatim=verbatim, expected=tuple(expected))
        own = dataclasses.replace(own, chunk_factor=2) if self.formulas else own
        return self._envelope.added_to(own) if self._envelope else own

    def shape(self, records: Batch, filters: bool = True) -> Shaped:
        """Unless it `filters`, the batch keeps every row, and `kept` only tells which would have stayed."""
        rows, has_header, (columns, in_grid) = len(records), records.has_header, self._split(records.columns)
        sound, bare = np.ones(rows, np.bool_), np.zeros(rows, np.bool_)
        sound[[fault.row for fault in records.faults]] = False
        if self._envelope:
            columns, bare = self._envelope.unwrap(columns, rows)
            columns = self._with_named_fields(columns, has_header)
        names = [own.name.removeprefix(ENVELOPE) for own in columns if not own.is_nested]
        found = {need.column: self._find(columns, need.column, has_header) for need in self.needs}
        first_rows = {name: _first(own.present(rows) & sound) for name, own in found.items() if own != (None, None)}
        if self.shaping.where and not self.learning and bare.any():  # Bare events may lack the condition's columns.
            first_rows |= {need.column: 0 for need in self.needs if not need.formula.name}
        columns, passes, failures = self._evaluate(columns, found, records, bare)
        # A record that could not be decoded is rejected, and so is not filtered. A tombstone just has no fields.
        passes[[fault.row for fault in records.faults if fault.reason != "tombstone"]] = True
        without_event = np.flatnonzero(bare & sound & passes).tolist() if self.learning else []
        detail = f"the record has no fields at {self.shaping.prefix}unwrap {quoted(self.shaping.unwrap)}"
        faults = [*records.faults, *(Fault(row, "nothing_to_unwrap", detail) for row in without_event)]
        whole = records.columns.within(assemble(columns, rows), in_grid) if in_grid else assemble(columns, rows)
        batch = dataclasses.replace(records, columns=whole, faults=sorted(faults))
        failures = {own: mask & sound & (passes if own.name else True) for own, mask in failures.items() if mask.any()}
        failed_rows = {own.label: np.flatnonzero(mask) for own, mask in failures.items() if mask.any()}
        kept = np.flatnonzero(passes)
        batch = _only(batch, passes, kept) if filters and len(kept) < rows else batch
        return Shaped(batch, records, kept, failed_rows, without_event, first_rows, names)

    def check_header(self, shaped: Shaped, where: str) -> None:
        """Refuse a table that lacks the envelope, or a column that an expression reads."""
        header, path = shaped.records.columns.schema.names, self.shaping.unwrap
        if path and not any(f"{fold(name)}.".startswith(f"{fold(path)}.") or not name.strip(".") for name in header):
            if not self.learning:
                return
            option = f"{self.shaping.prefix}unwrap"
            raise UsageError(
                f"{where} has no columns at {option} {quoted(path)}; if its events are flat, give {option} ''. "
                f"It has: {listing(header)}"
            )
        if any(pa.types.is_map(kind) for kind in shaped.records.columns.schema.types):
            return  # Its keys are in no header.
        for need in self.needs:
            if need.column not in shaped.first_rows and self.is_required(need, shaped.names):
                hint, names = need.hint(shaped.names), listing(shaped.names)
                raise UsageError(
                    f"{where} has no column {quoted(need.column)} for {need.formula.option}{hint} It has: {names}"
                )

    def is_required(self, need: Need, names: Collection[str]) -> bool:
        """Whether a source with these columns must have it: not if it brings the derived column ready-made."""
        made, reads = fold(need.formula.name), set(map(fold, need.formula.expression.columns))
        own = set(map(fold, names))
        is_ready = made in own and own.isdisjoint(reads)
        return not is_ready and self._spare.isdisjoint((made, fold(need.column)))

    def _evaluate(
        self, columns: list[NamedColumn], found: dict[str, Cells], records: Batch, bare: Mask
    ) -> tuple[list[NamedColumn], Mask, dict["Formula", Mask]]:
        """The columns with the derived ones, the rows that pass the condition, and where each formula failed.

        `found` has the records' own cells for each `Need`, and `bare` marks the rows without an envelope.
        """
        passes, failures, done = np.ones(len(records), np.bool_), {}, set[str]()
        for wave in self._waves:
            from streamreg.features.shape.formulas import evaluate

            cells = {
                name: find(columns, [name], records.has_header) if fold(name) in done else found[name]
                for own in wave
                for name in own.expression.columns
            }
            done.update(fold(own.name) for own in wave)
            for formula, made, failed in evaluate(wave, cells, len(records), self._roles):
                failures[formula] = failed
                if formula.name:
                    inputs = [cells[name] for name in formula.expression.columns]
                    columns = _with_derived(columns, formula.name, made, inputs, records)
                else:
                    passes = self._passes(formula, made, cells, bare)
        return columns, passes, failures

    def _split(self, columns: pa.RecordBatch) -> tuple[list[NamedColumn], set[str]]:
        """The columns, and the names of those that stay in their grid, as copying them costs more than the expressions.

        One that stays, and that no expression reads, is listed as all nulls.
        """
        if self._envelope or not (isinstance(columns, GridColumns) and columns.is_by_row):
            return split(columns), set()
        names, needed = columns.schema.names, {fold(need.column) for need in self.needs}
        places = zip(names, columns.grid.places.tolist(), strict=True)
        in_grid = {name for name, place in places if place != NOT_IN_GRID and fold(name) not in self._derived}
        read = [at for at, name in enumerate(names) if name not in in_grid or fold(name) in needed]
        found, nulls = dict(zip(read, split(columns.select(read)) if read else (), strict=True)), pa.nulls(len(columns))
        return [found.get(at) or NamedColumn(name, nulls) for at, name in enumerate(names)], in_grid

    def _needs(self) -> Iterator[Need]:
        made = set()
        for formula in self.formulas:
            yield from (Need(name, formula) for name in formula.expression.columns if fold(name) not in made)
            made.add(fold(formula.name))

    def _find(self, columns: list[NamedColumn], name: str, has_header: bool) -> Cells:
        return find(columns, (name, ENVELOPE + name) if self._envelope else (name,), has_header)

    def _with_named_fields(self, columns: list[NamedColumn], has_header: bool) -> list[NamedColumn]:
        """What an option names, and an event lacks, is taken from its envelope."""
        for name in self._named:
            if (outer := find(columns, [ENVELOPE + name], has_header)) != (None, None):
                rows = len(columns[0].values)
                lacking = ~find(columns, [name], has_header).present(rows)
                spelling = next((own.name for own in columns if has_header and fold(own.name) == fold(name)), name)
                columns = columns + [NamedColumn(spelling, masked(own, lacking)) for own in outer if own is not None]
        return columns

    def _passes(self, condition: "Formula", made: Cells, cells: dict[str, Cells], bare: Mask) -> Mask:
        """For a prediction, a row also passes if the condition is NULL and the row lacks its envelope or its label."""
        assert made.singles is not None
        known = valid_of(made.singles)
        holds: Mask = known & (values_of(made.singles, np.int8) != 0)
        if self.learning:
            return holds
        target = fold(self._roles.settings.target or "")
        for name in condition.expression.columns:
            bare = bare | (fold(name) == target and ~cells[name].present(len(bare)))
        return holds | (~known & bare)


@functools.lru_cache(maxsize=32)
def shaper_of(shaping: Shaping, roles: Roles, learning: bool) -> Shaper:
    return Shaper(shaping, roles, learning)


def _only(batch: Batch, passes: Mask, rows: Integers) -> Batch:
    """The `rows` that pass."""
    chosen = booleans(passes)
    if isinstance(batch.columns, GridColumns):
        columns = batch.columns.with_rows(rows)
    elif arrays := [column.filter(chosen) for column in batch.columns.columns]:  # One by one, whole runs are copied.
        columns = pa.RecordBatch.from_arrays(arrays, schema=batch.columns.schema)
    else:
        columns = no_columns(len(rows))
    return dataclasses.replace(
        batch,
        columns=columns,
        origin={name: own if isinstance(own, str) else own.filter(chosen) for name, own in batch.origin.items()},
        raw=lambda row: batch.raw(int(rows[row])),
        faults=[fault._replace(row=int(rows.searchsorted(fault.row))) for fault in batch.faults if passes[fault.row]],
        timestamps=None if batch.timestamps is None else batch.timestamps[rows],
    )


def _with_derived(
    columns: list[NamedColumn], name: str, made: Cells, inputs: list[Cells], records: Batch
) -> list[NamedColumn]:
    """A record that has the column, and none that it is made from, keeps its own: flat history comes so."""
    rows, folded, own = len(records), fold(name), find(columns, [name], records.has_header)
    parts = [values for values in made if values is not None] or [pa.nulls(rows)]
    if own == (None, None):
        return columns + [NamedColumn(name, values) for values in parts]
    if inputs and (is_ready := own.present(rows) & ~np.any([cells.present(rows) for cells in inputs], axis=0)).any():
        parts = [masked(values, is_ready) for values in own if values is not None] + parts
    others = renamed(columns, lambda other: None if fold(other) == folded else other)
    return others + [NamedColumn(name, values) for values in parts]


def _first(mask: Mask) -> int:
    return int(mask.argmax()) if mask.any() else len(mask)
