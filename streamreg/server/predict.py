"""Answers the body of a POST to /predict."""

import bisect
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from starlette.exceptions import HTTPException

from streamreg.engine.lines import prediction_records
from streamreg.engine.scoring import extras_of, predict_events, unknown_keys
from streamreg.features.encode.encoder import Encoder
from streamreg.features.roles import Roles
from streamreg.models.model import Model
from streamreg.server.admission import check_time
from streamreg.server.limits import MAX_ANSWER_BYTES, MAX_EVENTS
from streamreg.server.unknown import ignored_fields, unknown_fields
from streamreg_base.errors import UsageError
from streamreg_base.rows import Integers
from streamreg_connectors.formats.json_cells import FEWEST_FOR_TEMPLATE
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.records import Records
from streamreg_connectors.source import Batch

if TYPE_CHECKING:
    from streamreg.features.shape.shaper import Shaper

_PIECE_BYTES, _PIECE_NUMBERS = 256 << 10, 1 << 19
"""A list is answered in pieces, as an event takes far more memory decoded than as JSON."""
_MAX_CONTRIBUTIONS = MAX_ANSWER_BYTES // 16
"""More could hardly fit in an answer, so they are not worked out."""

_Decoding = tuple[JsonDecoder, "Shaper | None"]
_decodings: dict[tuple[Roles, frozenset[str]], _Decoding] = {}
"""The latest one, by the options and the columns that were declared categorical."""

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def answer(model: Model, body: bytes, explain: bool, deadline: float = math.inf, deviation: bool = False) -> bytes:
    """One object for one event, a list for a list. One bad event fails the request."""
    if not body.lstrip().startswith(b"["):
        found = msgspec.json.encode(_answers(model, [body], explain, deviation, None)[0])
        _check_size(len(found))
        return found
    shape = model.encoder.shape
    most_events = max(_PIECE_NUMBERS // (1 + shape.columns + shape.classes), 1)
    parts, done, size = [], 0, 0
    for piece in _pieces(list(_elements(body)), most_events):
        check_time(deadline)
        parts.append(msgspec.json.encode(_answers(model, piece, explain, deviation, done))[1:-1])
        done, size = done + len(piece), size + len(parts[-1])
        _check_size(size)
    return b"[%b]" % b",".join(parts)


def rehearse(model: Model) -> None:
    """Load the compiled code that answers need, or the first request would hold up all others while it did."""
    roles = model.encoder.roles
    names = [*itertools.islice(model.encoder.columns, 10), *roles.reading(1).expected, *roles.settings.features, "any"]
    events = [dict.fromkeys(names, value) for value in (1.5, "word", "2030-01-01 12:00", "$1.50")]
    for body in (*events, events[:1] * FEWEST_FOR_TEMPLATE):
        with contextlib.suppress(HTTPException):
            answer(model, msgspec.json.encode(body), explain=False)


def _answers(model: Model, texts: list[bytes], explain: bool, deviation: bool, first: int | None) -> list[Any]:
    """`first` is the index of the first event in its list, if it came in one."""
    records, encoder = Records.of(texts), model.encoder
    decode, shaper = _decoding(encoder)
    columns, faults, _ = decode(records)
    batch = Batch(columns, {}, records.raw, faults)
    shaped = shaper.shape(batch, filters=False) if shaper else None
    events = encoder.read_unlabelled(shaped.batch if shaped else batch)
    predicted, encoded, faults = predict_events(model, events)
    if faults:
        place = "" if first is None else f"the event at index {first + faults[0].row}: "
        raise HTTPException(422 if faults[0].reason == "out_of_range" else 400, place + faults[0].detail)
    if not model.has_estimate:
        raise HTTPException(503, "the model has learned no label yet, so it has no estimate")
    features = explain and np.count_nonzero(~np.isnan(encoded.rows.numbers)) + len(encoded.rows.slots)
    if features * model.learner.outputs > _MAX_CONTRIBUTIONS:
        raise _too_large()
    try:
        predicted = predicted._replace(extras=extras_of(model, encoded, deviation, explain))
    except UsageError as error:
        raise HTTPException(400, str(error)) from None
    answers: list[Any] = prediction_records(predicted, events, {})

    def add(row: int, **fields: object) -> None:
        answers[row] = msgspec.to_builtins(answers[row]) | fields

    def add_names(field: str, rows_by_name: Mapping[str, Integers]) -> None:
        names: dict[int, list[str]] = {}
        for name, rows in rows_by_name.items():
            for row in rows.tolist():
                names.setdefault(row, []).append(name)
        for row, own in names.items():
            add(row, **{field: own})

    if shaped:
        for row in set(range(len(batch))).difference(shaped.kept.tolist()):
            add(row, filtered=True)
        add_names("failed", shaped.failed)
    if encoder.history:
        add_names("missing_history", encoder.history.missing(encoded.rows.numbers, encoder.columns))
    for row in unknown_keys(model, encoded).tolist():
        add(row, unknown_key=True)
    for row, names in unknown_fields(encoder, events).items():
        add(row, unknown_fields=names)
    for row in events.featureless(encoded.index).nonzero()[0].tolist():
        add(row, no_features=True, unknown_fields=ignored_fields(encoder.roles, texts[row]))
    return answers


def _decoding(encoder: Encoder) -> _Decoding:
    """Shared by a job's snapshots, so that what the decoder has learned of the names outlasts each of them."""
    key = encoder.roles, encoder.types.categorical
    if (found := _decodings.get(key)) is None:
        _decodings.clear()
        reading, shaper = dataclasses.replace(encoder.reading(MAX_EVENTS), respell=list), encoder.shaper(learning=False)
        found = _decodings[key] = JsonDecoder(shaper.added_to(reading) if shaper else reading), shaper
    return found


def _check_size(size: int) -> None:
    if size > MAX_ANSWER_BYTES:
        raise _too_large()


def _too_large() -> HTTPException:
    return HTTPException(413, f"the answer would be over the limit of {MAX_ANSWER_BYTES} bytes; send fewer events")


def _pieces(texts: list[bytes], most_events: int) -> Iterator[list[bytes]]:
    bounds, first = list(itertools.accumulate(map(len, texts), initial=0)), 0
    while first < len(texts):
        fitting = bisect.bisect_right(bounds, bounds[first] + _PIECE_BYTES) - 1 - first
        count = min(max(fitting, 1), most_events)
        yield texts[first : first + count]
        first += count


def _elements(body: bytes) -> Iterator[bytes]:
    """The bytes of each element of a JSON list."""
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
