"""Answers the body of a POST to /predict."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from streamreg.engine.lines import prediction_records
from streamreg.engine.scoring import predict_events, unknown_fields, unknown_keys
from streamreg.models.model import Model
from streamreg.models.weights import contributions
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.records import Records
from streamreg_connectors.source import Batch

MAX_EVENTS = 10_000

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def answer(model: Model, body: bytes, explain: bool) -> bytes:
    """One object for one event, a list for a list. One bad event fails the request."""
    many = body.lstrip().startswith(b"[")
    records = Records.of(list(_elements(body)) if many else [body])
    if not records.rows:
        return b"[]"
    columns, faults, _ = JsonDecoder(model.encoder.roles.reading(MAX_EVENTS))(records)
    events = model.encoder.read_unlabelled(Batch(columns, {}, records.raw, faults))
    predicted, lesson, faults = predict_events(model, events)
    if faults:
        place = f"the event at index {faults[0].row}: " if many else ""
        raise HTTPException(422 if faults[0].reason == "out_of_range" else 400, place + faults[0].detail)
    answers: list[Any] = prediction_records(predicted, events, {})

    def add(row: int, **fields: object) -> None:
        answers[row] = msgspec.to_builtins(answers[row]) | fields

    for row in unknown_keys(model, lesson).tolist():
        add(row, unknown_key=True)
    for row, names in unknown_fields(model.encoder, events).items():
        add(row, unknown_fields=names)
    if explain:
        parts = contributions(model, lesson)
        if parts is None:
            raise HTTPException(400, "a locally weighted model has no weights to explain a prediction with")
        for row, part in enumerate(parts):
            add(row, **part)
    return msgspec.json.encode(answers if many else answers[0])


def rehearse(model: Model) -> None:
    """Load the compiled code that answers take. The first request would hold up all others while it did."""
    roles = model.encoder.roles
    names = [*itertools.islice(model.encoder.columns, 10), *roles.reading(1).expected, *roles.settings.features, "any"]
    for value in (1.5, "word", "2030-01-01 12:00"):
        with contextlib.suppress(HTTPException):
            answer(model, msgspec.json.encode(dict.fromkeys(names, value)), explain=False)


def _elements(body: bytes) -> Iterator[bytes]:
    """Each as it is spelled."""
    # msgspec refuses the bare NaN that Python clients send for a missing number, so it is shown digits instead.
    strict = body.replace(b"NaN", b"111").replace(b"Infinity", b"11111111")
    try:
        elements = _split(strict)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    if len(elements) > MAX_EVENTS:
        raise HTTPException(413, f"the list has {len(elements)} events, and the limit is {MAX_EVENTS}")
    end = strict.index(b"[") + 1
    for element in map(bytes, elements):
        start = strict.index(element[:1], end)
        end = start + len(element)
        yield body[start:end]
