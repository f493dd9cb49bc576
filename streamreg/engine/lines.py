"""Predictions and rejected events as JSON records."""

import base64
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.columns import as_text
from streamreg.features.read.events import Events
from streamreg.learners.contract import BOUNDED
from streamreg.models.model import Model
from streamreg.models.predictions import flagged
from streamreg_base.arrays import to_arrow, to_strings, values_of
from streamreg_base.errors import printable
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Batch, Fault

MAX_KEPT_BYTES = 128 << 10
"""Of a rejected event. Even escaped, it then fits in a Kafka record."""


class Predicted(NamedTuple):
    rows: Integers
    """Of a batch."""
    values: Floats
    labels: tuple[str, ...]
    chosen: Integers | None
    """Each row's class; None for a regression."""
    no_estimate: Integers
    bounded: Integers
    """The places of the predictions that were made before any label, and of those that were held within bounds."""
    identifiers: tuple[str, ...]
    extras: Mapping[str, Sequence[object]] = {}
    """Fields that were asked for, with a value for each row."""

    @classmethod
    def of(
        cls, model: Model, rows: Integers, values: Floats, flags: NDArray[np.int32], labels: tuple[str, ...]
    ) -> Self:
        """`values` are NaN where there is no estimate."""
        no_estimate = np.flatnonzero(np.isnan(values[:, 0])) if values.shape[1] else np.arange(len(rows))
        chosen, bounded = model.choose(values, labels), flagged(flags, BOUNDED)
        return cls(rows, values, labels, chosen, no_estimate, bounded, identifier_fields(model))


def identifier_fields(model: Model) -> tuple[str, ...]:
    """Of `id` and `key`, those that the options ask for. Each record has them, even if no event of its batch does."""
    return ("id",) * (model.features.id is not None) + ("key",) * (model.features.by is not None)


def prediction_records(
    predicted: Predicted, events: Events, origin: Mapping[str, str | pa.Array], kept: Mapping[str, pa.Array] = {}
) -> list[Any]:
    """`kept` holds columns of the batch that are copied."""
    index, values, labels, chosen, no_estimate, bounded, identifiers, extras = predicted
    fields: dict[str, Iterable[object]] = {}
    if chosen is None:
        fields["prediction"] = values[:, 0].tolist()
        if values.shape[1] > 1:  # A NaN is written as null.
            fields["lower"], fields["upper"] = values[:, 1:].T.tolist()
    else:
        fields["prediction"] = np.array([*labels, None], object)[chosen].tolist()
        fields["probabilities"] = _objects(dict(zip(labels, values.T.tolist(), strict=True)), len(index))
    fields |= extras
    for field, names in (("id", events.ids), ("key", events.model_keys)):
        if field in identifiers:
            fields[field] = names.spellings(index) if names else [None] * len(index)
        elif names:  # Such as Vowpal Wabbit's tags, which only some lines may have.
            fields[field] = [name or msgspec.UNSET for name in names.spellings(index)]
    if kept:
        cells = {name: as_text(column).take(to_arrow(index)).to_pylist() for name, column in kept.items()}
        rows = zip(*cells.values(), strict=True)
        fields["kept"] = [{name: cell for name, cell in zip(cells, row, strict=True) if cell} for row in rows]
    records = _objects(fields | places_by_name(origin, index), len(index))
    for at in no_estimate.tolist():
        nothing: dict[str, object] = {"prediction": 0.0} if chosen is None else {"probabilities": {}}
        records[at] = msgspec.to_builtins(records[at]) | nothing | {"no_estimate": True}
    for at in bounded.tolist():
        records[at] = msgspec.to_builtins(records[at]) | {"bounded": True}
    return records


def rejection_records(batch: Batch, faults: Sequence[Fault]) -> list[dict[str, object]]:
    places = places_by_name(batch.origin, np.array([fault.row for fault in faults]))
    records = []
    for fault, *place in zip(faults, *places.values(), strict=False):
        record: dict[str, object] = {"reason": fault.reason, "detail": printable(fault.detail)}
        record.update(zip(places, place, strict=True))
        raw = batch.raw(fault.row)
        try:
            record["event"] = raw[:MAX_KEPT_BYTES].decode()
        except UnicodeDecodeError:
            record["event_base64"] = base64.b64encode(raw[:MAX_KEPT_BYTES]).decode()
        if len(raw) > MAX_KEPT_BYTES:
            record["truncated"] = True
        records.append(record)
    return records


def as_lines(records: Sequence[object]) -> pa.LargeStringArray:
    data = msgspec.json.Encoder().encode_lines(records)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    return to_strings(data, np.append(0, ends))


def describe_fault(batch: Batch, fault: Fault) -> str:
    """Such as: sales.csv line 12: target "price" is "n/a", not a number."""
    return f"{describe_place(batch, fault.row)}: {printable(fault.detail)}"


def describe_file(batch: Batch, otherwise: str = "the source") -> str:
    return printable(str(batch.origin.get("file", otherwise)))


def describe_place(batch: Batch, row: int) -> str:
    place = place_of(batch, row)
    return printable(" ".join(f"{value}" if name == "file" else f"{name} {value}" for name, value in place.items()))


def place_of(batch: Batch, row: int) -> dict[str, Any]:
    return {name: next(iter(values)) for name, values in places_by_name(batch.origin, np.array([row])).items()}


def places_by_name(origin: Mapping[str, str | pa.Array], index: Integers) -> dict[str, Iterable[object]]:
    places: dict[str, Iterable[object]] = {}
    for name, values in origin.items():
        if isinstance(values, str):
            places[name] = itertools.repeat(values.encode(errors="replace").decode())
        elif values.type == pa.int64():
            places[name] = values_of(values, np.int64)[index].tolist()
        else:
            places[name] = values.take(to_arrow(index)).to_pylist()
    return places


def _objects(fields: Mapping[str, Iterable[object]], count: int) -> list[Any]:
    """Structs, which are made and encoded several times faster than dicts."""
    kind = _struct(tuple(fields))
    if kind is None:
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=False)]
    return list(map(kind, *fields.values())) if fields else [kind()] * count


@functools.lru_cache(maxsize=16)
def _struct(keys: tuple[str, ...]) -> type[Any] | None:
    """None if a key needs escaping, which a struct's keys cannot."""
    names = [f"field{number}" for number in range(len(keys))]
    try:
        return msgspec.defstruct("Record", names, rename=dict(zip(names, keys, strict=True)), gc=False)
    except ValueError:
        return None
