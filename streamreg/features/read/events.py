"""Reads a batch's events. Nothing here depends on earlier events, so batches are read side by side."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.columns import (
    Identifiers,
    as_numbers,
    as_text,
    holds_numbers,
    read_keys,
    read_labels,
    read_names,
)
from streamreg.features.read.plan import plan_for
from streamreg.features.read.raw import RawColumns
from streamreg.features.read.terms import Terms, merge
from streamreg.features.read.times import STATUS, UNSETTLED, parts_in_utc, read_moments
from streamreg.features.read.timestamps import time_terms
from streamreg.features.read.unicode import compose_header
from streamreg.features.read.units import Units, column_units
from streamreg.features.read.values import Entries, Values
from streamreg.features.roles import Roles, fold
from streamreg.features.settings import FeatureSettings
from streamreg_base.amounts import needs_mark
from streamreg_base.arrays import texts_of, to_arrow, valid_of
from streamreg_base.cells import WORD, read_cells
from streamreg_base.compiled import compiled, jitable
from streamreg_base.errors import UsageError, quoted
from streamreg_base.grid import grid_of
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers
from streamreg_base.unicode import compose
from streamreg_connectors.source import Batch, Fault

_FINER_UNITS = np.array([1e11, 1e14, 1e17])
"""As seconds these are past the year 5000, so from each on a Unix time is in units a thousand times smaller."""


@dataclass
class Events:
    """One row for each row of the batch."""

    names: list[str]
    numbers: Floats
    """Rows by `names`; NaN is missing."""
    entries: list[Entries]
    """The numbers of other columns, which few rows have."""
    maps: list[str]
    """The prefixes of names that the format itself calls sparse."""
    terms: Terms
    targets: Floats | Identifiers
    """Numbers, with NaN for none; or class labels."""
    weights: Floats
    times: Floats | None
    """Unix seconds, or NaN."""
    ids: Identifiers | None
    model_keys: Identifiers | None
    faults: list[Fault]
    """A row may have several; the first counts."""
    unsettled: list[str]
    """Columns with dates that need `--date-order`."""
    weighted: NDArray[np.bool_] | None = None
    """The rows that state their weight."""
    offsets: Floats | None = None
    """None without `--offset`. NaN only for a rejected row, or for a label that is to be joined to its event."""
    repeats: NDArray[np.bool_] | None = None
    """The rows that `--unique` passes over. They are neither accepted nor rejected."""
    too_large: Sequence[tuple[str, Fault]] = ()
    """The name of each feature that is out of range, and its fault among `faults`."""
    raw: RawColumns | None = None
    """Kept until the encoder has corrected the events by what it knows of their columns."""
    lagged: Floats | None = None
    """Rows by `Roles.lagged`. Kept until the history has given the events their features; None without one."""
    long_texts: int = 0
    """How many of their texts reach the limit of words."""
    units: Units = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def featureless(self, rows: Integers) -> NDArray[np.bool_]:
        """For each of these rows."""
        bare = np.diff(self.terms.starts) == 0
        for entries in self.entries:
            bare[entries.rows] = False
        found: NDArray[np.bool_] = bare[rows]
        _rule_out_numbers(self.numbers, rows, found)
        return found

    def lack_event(self, rows: Integers) -> NDArray[np.bool_]:
        """For each of these rows, whether it has too little to be learned alone, and so can only be a late label."""
        return self.featureless(rows) | (False if self.offsets is None else np.isnan(self.offsets[rows]))


class Accepted(NamedTuple):
    """Some of a batch's rows."""

    rows: Integers
    targets: Floats
    admits: NDArray[np.bool_]
    """Whether each may add features."""
    late: NDArray[np.bool_]
    """Whether each is just a label, for an event with the same id."""

    def between(self, first: int, last: int) -> "Accepted":
        return Accepted(self.rows[first:last], self.targets[first:last], self.admits[first:last], self.late[first:last])


def read_events(batch: Batch, roles: Roles, labelled: bool = True, joins: bool = True) -> Events:
    """If the job `joins` by `--id`, a label without features needs no offset, as its event has it."""
    plan, settings, rows = plan_for(batch, roles), roles.settings, len(batch)
    if not plan.is_composed:
        batch = _with_composed_names(batch)
        plan = plan_for(batch, roles)
    values = Values(batch.columns, plan, roles)
    faults, special, misplaced = list(batch.faults), {}, values.misplaced
    unread = () if labelled else ("target", "weight", *["time"] * (not roles.predicts_by_time))
    for role, names in plan.roles.items():
        if role not in unread:
            special[role] = _role_column(batch, names, misplaced)
    for row, name in misplaced:
        if role := next((r for r in roles.spellings([name]) if r not in unread), ""):
            faults.append(Fault(row, "not_one_value", f"{role.split()[0]} {quoted(name)} is a list, not one value"))
    too_large = _out_of_range(values)
    faults += [fault for _, fault in too_large]

    def numbers_of(role: str, least: float) -> Floats:
        name = settings.roles.get(role) or plan.roles[role][0]
        return _read_numbers(role, name, special[role], settings, least, faults, values.units)

    targets: Floats | Identifiers
    if not roles.classifies:
        targets = numbers_of("target", -MAX_MAGNITUDE) if "target" in special else np.full(rows, math.nan)
    elif "target" in special:
        targets = read_labels(special["target"], settings.missing, settings.classes)
    else:
        targets = Identifiers.none(rows)
    weights, weighted = np.ones(rows), None
    if "weight" in special:
        stated = numbers_of("weight", 0.0)
        weights, weighted = np.nan_to_num(stated, nan=1.0), ~np.isnan(stated)
    times, parts = batch.timestamps if settings.time is None else np.full(rows, math.nan), None
    if settings.time is not None and "time" in special:
        times, parts = read_times(special["time"], roles, faults)
    ids = read_names(special["id"]) if "id" in special else None
    model_keys = None
    if settings.by and all(role in special for role in settings.key_roles):
        model_keys = read_keys([special[role] for role in settings.key_roles])
    offsets = None
    if settings.offset is not None:
        offsets = numbers_of("offset", -MAX_MAGNITUDE) if "offset" in special else np.full(rows, math.nan)
    features = values.names, values.numbers, values.entries, values.maps, values.terms
    events = Events(*features, targets, weights, times, ids, model_keys, faults, values.unsettled, weighted, offsets)
    if offsets is not None:
        lacking, detail = np.flatnonzero(np.isnan(offsets)), f"offset {quoted(settings.offset or '')} is missing"
        if joins and settings.id is not None:
            lacking = lacking[~(has_label(targets)[lacking] & events.featureless(lacking))]
        faults += [Fault(row, "missing_offset", f"{detail}; 0 stands for none") for row in lacking.tolist()]
    if parts is not None:
        if joins and settings.id is not None:  # A late label must stay featureless.
            parts[has_label(targets) & events.lack_event(np.arange(rows))] = -1
        events.terms = merge([events.terms, *time_terms(parts, roles)], rows)
    if settings.lag or settings.rolling:
        events.lagged = _read_lagged(batch, roles)
    events.too_large, events.raw = too_large, RawColumns(batch.columns, plan, values.words)
    events.long_texts, events.units = values.long_texts, values.units
    return events


def has_label(targets: Floats | Identifiers) -> NDArray[np.bool_]:
    return np.asarray(targets.keys != 0 if isinstance(targets, Identifiers) else ~np.isnan(targets))


def _with_composed_names(batch: Batch) -> Batch:
    """Without a header, events that write a key in different forms share its column."""
    schema, columns, fields = batch.columns.schema, dict[str, pa.Array](), dict[str, pa.Field]()
    for field, column, apart in zip(schema, batch.columns.columns, compose_header(schema.names), strict=True):
        name = apart if batch.has_header else compose(field.name)
        if name in columns and column.type == columns[name].type:
            rows = np.arange(len(column))
            chosen = np.where(valid_of(columns[name]), rows, rows + len(column))
            columns[name] = pa.concat_arrays([columns[name], column]).take(to_arrow(chosen))
        else:
            name = next(own for own in (name, *schema.names) if own not in columns and compose(own) == compose(name))
            columns[name], fields[name] = column, field.with_name(name)
    composed = pa.RecordBatch.from_arrays(list(columns.values()), schema=pa.schema(fields.values()))
    return dataclasses.replace(batch, columns=composed, roles={role: compose(n) for role, n in batch.roles.items()})


@compiled
def _rule_out_numbers(numbers: Floats, rows: Integers, bare: NDArray[np.bool_]) -> None:
    for at in range(len(rows)):
        bare[at] &= lacks_numbers(numbers, rows[at])


@jitable
def lacks_numbers(numbers: Floats, row: int) -> bool:
    for column in range(numbers.shape[1]):  # noqa: SIM110
        if not math.isnan(numbers[row, column]):
            return False
    return True


def _role_column(batch: Batch, names: list[str], misplaced: list[tuple[int, str]]) -> pa.Array:
    """Without a header, each event may spell the name in its own way."""
    columns = []
    for name in names[:1] if batch.has_header else names:
        column = batch.columns.column(name)
        if pa.types.is_nested(column.type):
            misplaced += [(row, name) for row in np.flatnonzero(valid_of(column)).tolist()]
            column = pa.nulls(len(column))
        columns.append(column)
    return functools.reduce(lambda first, second: as_text(first).fill_null(as_text(second)), columns)


def _read_lagged(batch: Batch, roles: Roles) -> Floats:
    """A word, or a number out of range, is missing."""
    names, settings = batch.columns.schema.names, roles.settings
    is_open = settings.target is None and "y" in names and batch.roles.get("target") != "y"
    if is_open and (span := next((span for span in settings.spans if roles.is_target(span.column)), None)):
        raise UsageError(f'{span} could mean the target or the column "y"; name the target with --target')
    found = np.full((len(batch), len(roles.lagged)), math.nan)
    for place, wanted in enumerate(roles.lagged):
        if spellings := sorted(name for name in names if fold(name) == wanted):
            exact = {span.column for span in settings.spans}
            column = _role_column(batch, sorted(spellings, key=lambda name: name not in exact), [])
            numbers = _numbers_and_words(column, settings)[0]
            found[:, place] = np.where(np.abs(numbers) <= MAX_MAGNITUDE, numbers, math.nan)
    return found


def _out_of_range(values: Values) -> list[tuple[str, Fault]]:
    """Among hexadecimal ids about one in a hundred is such a number, until `ColumnTypes` finds it to be a word."""
    found: list[tuple[int, str, float]] = []
    if values.largest > MAX_MAGNITUDE and (cells := _too_large(values.numbers)):
        rows, columns = np.divmod(cells, len(values.names))
        sizes = values.numbers[rows, columns].tolist()
        found += zip(rows.tolist(), map(values.names.__getitem__, columns.tolist()), sizes, strict=True)
    for names, rows, which, numbers in values.entries:
        found += ((int(rows[at]), names[which[at]], float(numbers[at])) for at in _too_large(numbers))
    terms = values.terms
    for term in _too_large(terms.values) if values.maps else ():
        found.append((int(np.searchsorted(terms.starts, term, side="right")) - 1, terms.name(term), terms.values[term]))
    shown, limit = {name: quoted(name) for name in {name for _, name, _ in found}}, f"±{MAX_MAGNITUDE:g}"
    return [
        (name, Fault(row, "out_of_range", f"{shown[name]} is {value:g}, beyond the limit of {limit}"))
        for row, name, value in sorted(found)
    ]


def _too_large(values: Floats) -> list[int]:
    flat = values.reshape(-1)
    if np.fmax.reduce(flat, initial=0) <= MAX_MAGNITUDE and np.fmin.reduce(flat, initial=0) >= -MAX_MAGNITUDE:
        return []
    return np.flatnonzero(np.abs(flat) > MAX_MAGNITUDE).tolist()


def _numbers_and_words(column: pa.Array, settings: FeatureSettings) -> tuple[Floats, Integers, bool]:
    """Also whether a number may have a unit."""
    if holds_numbers(column.type):
        return as_numbers(column, settings.missing).copy(), np.empty(0, np.int64), False
    cells = read_cells(as_text(column), settings.missing, mark=settings.decimal_mark)
    return cells.numbers[:, 0], np.flatnonzero(cells.kinds == WORD), bool(cells.may_have_units[0])


def _cell(column: pa.Array, row: int) -> str:
    return quoted(column[row].as_buffer().to_pybytes())


def _read_numbers(
    role: str, name: str, column: pa.Array, settings: FeatureSettings, least: float, faults: list[Fault], units: Units
) -> Floats:
    """A column in which a word, or a number out of range, is a fault."""
    column = column if holds_numbers(column.type) else as_text(column)
    numbers, words, may_have_units = _numbers_and_words(column, settings)
    if may_have_units:
        units |= column_units(grid_of(column), name, numbers)
    is_open = needs_mark(column.take(to_arrow(words))) if len(words) else ()
    for row, lacks_mark in zip(words.tolist(), is_open, strict=True):
        detail = f"{role} {quoted(name)} is {_cell(column, row)}, not a number"
        detail += " until its decimal mark is known; give --commas thousands or --commas decimal" * bool(lacks_mark)
        faults.append(Fault(row, f"{role}_not_a_number", detail))
    for row in np.flatnonzero((numbers < least) | (numbers > MAX_MAGNITUDE)).tolist():
        detail = f"{role} {quoted(name)} is {numbers[row]:g}, not between {least:g} and {MAX_MAGNITUDE:g}"
        faults.append(Fault(row, "out_of_range", detail))
        numbers[row] = math.nan
    return numbers


def read_times(column: pa.Array, roles: Roles, faults: list[Fault]) -> tuple[Floats, NDArray[np.int8] | None]:
    """Unix seconds; and the parts, as in `ParsedTimes`, if any is a feature."""
    settings, name = roles.settings, quoted(roles.settings.time or "")
    column = column if holds_numbers(column.type) else as_text(column)
    times, words, _ = _numbers_and_words(column, settings)
    for row in np.flatnonzero(np.isinf(times)).tolist():
        faults.append(Fault(row, "out_of_range", f"time {name} is {times[row]:g}"))
    times /= 1000.0 ** np.searchsorted(_FINER_UNITS, np.abs(times), side="right")
    all_parts = parts_in_utc(times) if roles.time_parts else None
    if len(words):
        data, offsets = texts_of(column)
        seconds, parts = read_moments(data, np.column_stack([offsets[words], offsets[words + 1]]), settings.date_order)
        times[words] = seconds
        if all_parts is not None:
            all_parts[words] = parts
        for at in np.flatnonzero(np.isnan(seconds)).tolist():
            problem = "not a date such as 2024-03-10 18:00:00, nor a Unix time"
            if parts[at, STATUS] == UNSETTLED:
                problem = "and day and month are never guessed; add --date-order dmy or --date-order mdy"
            row = int(words[at])
            faults.append(Fault(row, "unreadable_time", f"time {name} is {_cell(column, row)}, {problem}"))
    return times, all_parts
