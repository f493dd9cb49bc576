"""Reads a batch's values. Nothing here depends on earlier events, so batches are read side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamreg.features.columns import Names, as_numbers, as_text, holds_numbers, joined_text, read_labels, read_names
from streamreg.features.roles import Layout, Roles
from streamreg.features.terms import FAMILY, FIRST, LAST, Terms, cell_terms, map_terms, merge, set_terms
from streamreg.features.times import read_times
from streamreg.kernels.rows import MAX_MAGNITUDE, Floats
from streamreg_connectors.cells import MISSING, WORD, read_cells
from streamreg_connectors.errors import quoted
from streamreg_connectors.source import Batch, Fault


@dataclass
class Events:
    """One row for each row of the batch."""

    names: list[str]
    numbers: Floats
    """Rows by `names`; NaN is missing."""
    terms: Terms
    targets: Floats | Names
    """Numbers, with NaN for none; or class labels."""
    weights: Floats
    times: Floats | None
    """Unix seconds, or NaN."""
    ids: Names | None
    model_keys: Names | None
    faults: list[Fault]
    """A row may have several; the first counts."""

    def __len__(self) -> int:
        return len(self.numbers)


def read_events(batch: Batch, roles: Roles, classifies: bool, labelled: bool = True) -> Events:
    columns = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
    layout = roles.layout(list(columns), batch.roles)
    rows, missing = len(batch), roles.settings.missing
    special = {role: columns[name] for role, name in layout.roles.items() if name in columns}
    if not labelled:
        special = {role: column for role, column in special.items() if role not in ("target", "weight")}
    faults = list(batch.faults)

    names, numbers, terms = _read_features(columns, layout, rows, missing)
    faults += _out_of_range(names, numbers, terms)

    target = special.get("target", pa.nulls(rows))
    targets: Floats | Names
    if classifies:
        targets = read_labels(target, missing)
    else:
        targets = _read_numbers("target", layout.roles.get("target", ""), target, missing, -MAX_MAGNITUDE, faults)
    weights = np.ones(rows)
    if "weight" in special:
        weights = _read_numbers("weight", layout.roles["weight"], special["weight"], missing, 0.0, faults)
        weights[np.isnan(weights)] = 1.0

    times = read_times(special["time"]) if "time" in special else batch.timestamps
    ids = read_names(special["id"]) if "id" in special else None
    model_keys = read_names(special["by"]) if "by" in special else None
    return Events(names, numbers, terms, targets, weights, times, ids, model_keys, faults)


def _read_features(
    columns: dict[str, pa.Array], layout: Layout, rows: int, missing: tuple[str, ...]
) -> tuple[list[str], Floats, Terms]:
    categorical = set(layout.categorical)
    typed, spelled, parts = [], [], []
    for name in sorted(layout.plain + layout.categorical):
        column = columns[name]
        if pa.types.is_map(column.type):
            parts.append(map_terms(name, column, missing))
        elif pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            parts.append(set_terms(name, column, missing))
        elif name not in categorical and holds_numbers(column):
            typed.append(name)
        else:
            spelled.append(name)

    names, numbers = [], np.empty((rows, 0))
    if spelled and rows:
        text = joined_text([columns[name] for name in spelled])
        cells = read_cells(text, missing, len(spelled))
        declared = np.array([name in categorical for name in spelled])
        if declared.any() or cells.word_counts.any():
            chosen = np.where(declared, cells.kinds != MISSING, cells.kinds == WORD)
            parts.insert(0, cell_terms(text, chosen, [f"{name}=" for name in spelled]))
        numeric = np.flatnonzero((cells.number_counts > 0) & ~declared)
        names = [spelled[index] for index in numeric]
        numbers = cells.numbers if len(names) == len(spelled) else cells.numbers.take(numeric, axis=1)
    if typed:
        block = np.array([as_numbers(columns[name], missing) for name in typed]).T
        names, numbers = names + typed, np.ascontiguousarray(np.hstack([numbers, block]) if names else block)
    return names, numbers, merge(parts, rows)


def _out_of_range(names: Sequence[str], numbers: Floats, terms: Terms) -> Iterator[Fault]:
    def fault(row: int, name: str, value: float) -> Fault:
        return Fault(row, "out_of_range", f"{quoted(name)} is {value:g}, beyond the limit of ±{MAX_MAGNITUDE:g}")

    for row, column in zip(*np.unravel_index(_too_large(numbers), numbers.shape), strict=True):
        yield fault(int(row), names[column], numbers[row, column])
    for term in _too_large(terms.values):
        span = terms.spans[term]
        text = terms.data[span[FIRST] : span[LAST]].tobytes().decode(errors="replace")
        yield fault(int(terms.row_of(term)), terms.prefixes[span[FAMILY]] + text, terms.values[term])


def _too_large(values: Floats) -> np.ndarray:
    flat = values.reshape(-1)
    if np.fmax.reduce(flat, initial=0) <= MAX_MAGNITUDE and np.fmin.reduce(flat, initial=0) >= -MAX_MAGNITUDE:
        return np.empty(0, np.int64)
    return np.flatnonzero(np.abs(flat) > MAX_MAGNITUDE)


def _read_numbers(
    role: str, name: str, column: pa.Array, missing: tuple[str, ...], least: float, faults: list[Fault]
) -> Floats:
    """A column in which a word, or a number out of range, is a fault."""
    if holds_numbers(column):
        numbers = as_numbers(column, missing).copy()
    else:
        text = as_text(column)
        cells = read_cells(text, missing)
        numbers = cells.numbers[:, 0]
        for row in np.flatnonzero(cells.kinds == WORD).tolist():
            word = quoted(text[row].as_buffer().to_pybytes())
            faults.append(Fault(row, f"{role}_not_a_number", f"{role} {quoted(name)} is {word}, not a number"))
    for row in np.flatnonzero((numbers < least) | (numbers > MAX_MAGNITUDE)).tolist():
        detail = f"{role} {quoted(name)} is {numbers[row]:g}, not between {least:g} and {MAX_MAGNITUDE:g}"
        faults.append(Fault(row, "out_of_range", detail))
        numbers[row] = math.nan
    return numbers
