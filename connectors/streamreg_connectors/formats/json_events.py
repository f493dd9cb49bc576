"""JSON objects as rows of flat columns."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg_connectors.arrays import strings, to_arrow
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading


class JsonDecoder:
    """Decodes one JSON object from each record."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def __call__(self, records: Records) -> Decoded:
        events, faults = [], []
        for row in range(records.rows):
            try:
                events.append(json.loads(records.raw(row)))
            except (ValueError, RecursionError) as error:
                events.append({})
                faults.append(Fault(row, "malformed", f"not JSON: {error}"))
        decoded = decode_events(events, self._reading)
        return Decoded(decoded.columns, sorted([*faults, *decoded.faults]))


def decode_events(events: Sequence[Any], reading: Reading) -> Decoded:
    """Python dicts as rows, by the rules for JSON objects."""
    cells: dict[str, list[Any]] = {}
    faults = []
    for row, event in enumerate(events):
        if not isinstance(event, dict):
            faults.append(Fault(row, "not_an_object", "the value is not a JSON object"))
            continue
        for name, value in _flatten("", event):
            if reading.wanted(name):
                if name not in cells:
                    cells[name] = [None] * len(events)
                cells[name][row] = value
    columns = [_column(values, reading.verbatim(name)) for name, values in cells.items()]
    if not columns:
        return Decoded(pa.RecordBatch.from_arrays([pa.nulls(len(events))], [""]).select([]), faults)
    return Decoded(pa.RecordBatch.from_arrays(columns, list(cells)), faults)


def _flatten(prefix: str, members: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in members.items():
        if isinstance(value, list) and not all(isinstance(member, str) for member in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from _flatten(f"{prefix}{key}.", value)
        elif value is not None and value == value and value != []:
            yield f"{prefix}{key}", value


def _column(values: list[Any], verbatim: bool) -> pa.Array:
    if not verbatim and all(value is None or isinstance(value, int | float) for value in values):
        return to_arrow(np.array(values, np.float64), np.array([value is not None for value in values]))
    if any(isinstance(value, list) for value in values):
        return pa.array([v if v is None or isinstance(v, list) else [str(v)] for v in values], pa.list_(pa.string()))
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in values], pa.string())
