"""Describes each column of some events: what it holds, and what the encoder makes of it."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.features.encode.column_types import ENOUGH, first_measure, first_open_amount
from streamreg.features.encode.encoder import Encoder
from streamreg.features.encode.units import FIRST_CATEGORIES, clash, common_measure
from streamreg.features.read.columns import as_text, entries_of, holds_sets
from streamreg.features.read.events import Events
from streamreg.features.read.times import NO_TIME, STATUS, read_moments
from streamreg.features.roles import CATEGORICAL, IGNORED, MAX_COLUMNS, ROLE, TEXT
from streamreg_base.arrays import texts_of, to_arrow
from streamreg_base.cells import MISSING, NUMBER, WORD, read_cells
from streamreg_base.unicode import compose
from streamreg_connectors.source import NESTED, Batch

_EXAMPLES, _EXAMPLE_LENGTH = 3, 40
_FEWEST_FOR_ADVICE = 20


@dataclass
class _Column:
    parts: list[pa.StringArray] = field(default_factory=list)
    role: str | None = None
    is_set: bool = False


class ColumnProfile:
    """Keeps the values that it is shown, so show it few. The encoder must have encoded them."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._events = encoder, 0
        self._columns: dict[str, _Column] = collections.defaultdict(_Column)
        self._unsettled: set[str] = set()

    def add(self, batch: Batch, events: Events) -> None:
        self._events += len(batch)
        self._unsettled.update(events.unsettled)
        readable = np.setdiff1d(np.arange(len(batch)), [fault.row for fault in batch.faults]).astype(np.int64)
        columns = (
            batch.columns.take(to_arrow(readable)) if batch.faults and batch.columns.num_columns else batch.columns
        )
        for written, values in _flattened(columns):
            name = compose(written)
            if name in self._columns or len(self._columns) < MAX_COLUMNS:
                column = self._columns[name]
                column.is_set |= holds_sets(values.type)
                column.parts.append(as_text(values.flatten() if holds_sets(values.type) else values))
        for role, name in self._encoder.roles.layout(
            list(map(compose, columns.schema.names)), batch.roles
        ).roles.items():
            if name in self._columns:
                self._columns[name].role = role.split()[0]
        for span in self._encoder.settings.spans:
            values = events.numbers[:, events.names.index(span.name)]
            self._columns[span.name].role = span.option
            self._columns[span.name].parts.append(as_text(to_arrow(np.ascontiguousarray(values))))

    def columns(self) -> list[dict[str, Any]]:
        return [self._describe(name, column) for name, column in self._columns.items()]

    def _describe(self, name: str, column: _Column) -> dict[str, Any]:
        settings, text = self._encoder.settings, pa.concat_arrays(column.parts)
        declared = self._is_categorical(name) or column.role in ("id", "by")
        kinds = read_cells(text, settings.missing, declared=declared, mark=settings.decimal_mark).kinds[:, 0]
        spellings = [(cell or b"").decode(errors="replace").strip() for cell in text.view(pa.binary()).to_pylist()]
        present, words = np.flatnonzero(kinds != MISSING), np.flatnonzero(kinds == WORD)
        times = 0
        if len(words):
            data, offsets = texts_of(text)
            bounds = np.column_stack([offsets[words], offsets[words + 1]])
            is_time = read_moments(data, bounds, settings.date_order).parts[:, STATUS] != NO_TIME
            times, words = int(is_time.sum()), words[~is_time]
        distinct = list(dict.fromkeys(spellings[at] for at in present))
        counts = {"numbers": int(np.sum(kinds == NUMBER)), "words": len(words), "times": times}
        reading, note = self._reading(name, column, counts), ""
        measure = first_measure(spellings[at] for at in words[:ENOUGH]) or common_measure(distinct[:FIRST_CATEGORIES])
        if name in self._unsettled:
            note = "no weekday or month without --date-order"
        elif cells := clash(self._encoder.units.units.get(name, {})):
            note = (
                f"mixes {' and '.join(cell[:_EXAMPLE_LENGTH] for cell in cells)}, which are not converted; see --derive"
            )
        elif column.role == "time" and settings.time is not None:
            parts = ", ".join(self._encoder.roles.time_parts)
            note = f"also gives its {parts}" if parts else f"no feature; see --categorical {name}.weekday"
        elif column.role in ("lag", "rolling") and not len(present):
            note = "never known in these events" + "; peek joins no late labels" * bool(settings.id)
        elif reading == "number" and self._encoder.code_finder and name in self._encoder.code_finder.found:
            note = "these look like codes; see --categorical"
        elif not declared and (amount := first_open_amount(spellings[at] for at in words[:_FEWEST_FOR_ADVICE])):
            note = f"{amount[:_EXAMPLE_LENGTH]} is a category, as its decimal mark is not known; see --commas"
        elif reading == "number" and len(words):
            note = f"{len(words)} of them words, such as {spellings[words[0]][:_EXAMPLE_LENGTH]}; see --missing"
        elif reading == "category" and not declared and measure:
            note = f"{measure[:_EXAMPLE_LENGTH]} is not understood as a number; see --derive and --categorical"
        elif reading == "category" and len(distinct) >= max(_FEWEST_FOR_ADVICE, 0.9 * len(present)):
            spaced = sum(spelling.count(" ") for spelling in distinct) >= 2 * len(distinct)
            note = f"nearly all differ; see {'--text' if spaced else '--id and --ignore'}"
        elif reading == "category" and counts["numbers"] and name in self._encoder.columns:
            note = f"{counts['numbers']} of them numbers, which are read as such; see --categorical"
        return {
            "name": name,
            "read_as": reading,
            **counts,
            "missing": None if column.is_set else self._events - len(present),
            "distinct": len(distinct),
            "examples": [spelling[:_EXAMPLE_LENGTH] for spelling in distinct[:_EXAMPLES]],
            "note": note or None,
        }

    def _reading(self, name: str, column: _Column, counts: dict[str, int]) -> str:
        kind = self._encoder.roles.kind(name)
        if column.role or kind in (IGNORED, ROLE):
            return column.role or "ignored"
        if not any(counts.values()):
            return "empty"
        if kind == TEXT or column.is_set:
            return "text" if kind == TEXT else "set"
        commonest = max(counts, key=counts.__getitem__)
        if commonest == "times" and kind != CATEGORICAL:
            return "timestamp"
        if commonest == "words" or self._is_categorical(name):
            return "category"
        return "sparse" if self._encoder.is_sparse(name) else "number"

    def _is_categorical(self, name: str) -> bool:
        return self._encoder.roles.kind(name) == CATEGORICAL or name in self._encoder.types.categorical


def _flattened(columns: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    """Each key of a map as a column of its values."""
    for own, column in zip(columns.schema, columns.columns, strict=True):
        if not pa.types.is_map(own.type):
            yield own.name, column
            continue
        prefix, keys = f"{own.name}." if own.name and own.metadata != NESTED else "", column.keys.to_pylist()
        by_key = collections.defaultdict(list)
        for place in entries_of(column)[1].tolist():
            by_key[keys[place]].append(place)
        for key, places in by_key.items():
            yield prefix + key, column.items.take(to_arrow(np.array(places)))
