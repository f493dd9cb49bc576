"""Takes a source through a checkpoint's model, for `predict` and `evaluate`, and learns nothing."""

import contextlib
import dataclasses
import logging
import math
import threading
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from streamreg.engine.anomalies import anomalies_among
from streamreg.engine.counts import Counts
from streamreg.engine.feed import Feed
from streamreg.engine.outputs import ANOMALIES, PREDICTIONS, Outputs
from streamreg.engine.scoring import extras_of, predict_events, unknown_keys
from streamreg.engine.settings import (
    AnswerSettings,
    BatchSettings,
    OutputSettings,
    PredictSettings,
    RecordSettings,
    UniqueSettings,
)
from streamreg.engine.shaping_check import shaping_check
from streamreg.engine.startup_check import Requirement
from streamreg.features.encode.known import absent_columns
from streamreg.features.roles import matches
from streamreg.job.endpoints import make_sink, refuse_loops, sink_endpoints
from streamreg.job.options import Options
from streamreg.job.resume import repeat_filter
from streamreg.models.model import Model, need_variances
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError, listing, printable, quoted
from streamreg_base.options import as_values
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.source import Batch, Reading, Source

if TYPE_CHECKING:
    from streamreg.engine.evaluation import Evaluator

log = logging.getLogger(__name__)


def predict_job(
    checkpoint: str,
    location: str,
    options: Options,
    stop: threading.Event,
    keep: tuple[str, ...] = (),
    records: RecordSettings = RecordSettings(),  # noqa: B008
) -> Counts:
    """The predicted events are counted as `unlabelled`. The columns that `keep` names are copied to the predictions."""
    if options[OutputSettings].anomalies:
        raise UsageError("--anomalies needs labels, and `predict` reads none; use `streamreg evaluate`")
    model = as_asked(saved_model(checkpoint), options)
    places = {PREDICTIONS: options.endpoint("-")} | sink_endpoints(options, None)
    return predict_source(model, location, options, stop, places, records, keep)


def saved_model(checkpoint: str) -> Model:
    """With its lasting θ."""
    model = Model.from_state(read(Path(checkpoint))["model"])
    if not model.has_estimate:
        raise UsageError(f"the model in {printable(checkpoint)} has learned no label yet, so it has no estimate")
    model.set_age(math.inf)
    return model


def as_asked(model: Model, options: Options) -> Model:
    """With any other `--interval`, which the errors that it keeps serve as well. Refuses what it cannot tell."""
    interval = options[PredictSettings].interval
    if options[AnswerSettings].deviation:
        need_variances(model.learner.settings)
    if not model.intervals and (interval is not None or options[OutputSettings].anomalies):
        if model.settings.task != "regression":
            raise UsageError(
                f"--interval and --anomalies need a regression, and this is a {model.settings.model} model"
            )
        raise UsageError(
            "the model keeps no errors to make intervals from; "
            "give --interval to the `run` or `fit` that makes it, or to a `run` that resumes from it"
        )
    if interval is None:
        return model
    state = model.state()
    for learner in state["learners"].values():
        learner["settings"]["interval"] = interval
    return Model.from_state(state)


def predict_source(
    model: Model,
    location: str | Source,
    options: Options,
    stop: threading.Event,
    places: Mapping[str, Endpoint],
    records: RecordSettings,
    keep: tuple[str, ...] = (),
    evaluator: "Evaluator | None" = None,
) -> Counts:
    """`places` are the sinks, by role. Only for an `evaluator` are the labels read."""
    endpoint, read_events = (
        options.endpoint(location),
        model.encoder.read if evaluator else model.encoder.read_unlabelled,
    )
    counts, header, strangers, first_stranger = Counts(), list[str](), 0, ""
    unique, known = repeat_filter(options[UniqueSettings], model), None
    overrides = {name: value for name, value in as_values(records).items() if value is not None}
    shaper = model.encoder.shaper(bool(evaluator), dataclasses.replace(model.features, **overrides).shaping)
    history, lacking = model.encoder.history, Counter[str]()
    deviation, explain = options[AnswerSettings].deviation, options[PredictSettings].contributions
    check = shaping_check(shaper, refuses=True)
    if model.encoder.columns or len(model.encoder.vocabulary):
        known = Requirement.of_known_feature(model.encoder, "the model")
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(endpoint.source()))
        refuse_loops(endpoint, places)
        sinks = {
            role: stack.enter_context(contextlib.closing(make_sink(role, at, options))) for role, at in places.items()
        }
        for sink in sinks.values():
            sink.open(None, stop)
        outputs = stack.enter_context(Outputs(sinks, keep))
        stack.callback(stop.set)
        reading = _keeping(model.encoder.reading_for_prediction(options[BatchSettings].batch_size), keep)
        reading = dataclasses.replace(reading, learning=False)
        columns, scored = unique.columns if unique else None, evaluator.columns if evaluator else None
        feed = Feed(source, {}, reading, read_events, stop, unique=columns, shaper=shaper, scored=scored)
        for delivery in stack.enter_context(feed):
            batch, events = delivery.batch, delivery.events
            if check and delivery.shaped:
                check.check(delivery.shaped)
                counts.add_shaped(delivery.shaped)
            if batch.has_header and header != (header := batch.columns.schema.names):
                _check_header(model, batch, keep)
                for check_header in (part.check_header for part in (columns, evaluator) if part):
                    check_header(header, printable(str(batch.origin.get("file", "the source"))))
            model.encoder.resolve_for_prediction(events)
            if known:
                known.check(delivery)
            if evaluator:
                targets = evaluator.targets_of(events)
            if unique and delivery.fingerprints is not None:
                events.repeats = unique.mark(delivery.fingerprints, events, model)
            predicted, encoded, faults = predict_events(model, events)
            model.encoder.health.count_strays(events, encoded.index, model.encoder.columns, [])  # It warns.
            predicted = predicted._replace(extras=extras_of(model, encoded, deviation, explain))
            outputs.write(delivery, [predicted], faults)
            if evaluator:
                evaluator.add(delivery, targets, encoded, predicted, faults)
            if evaluator and ANOMALIES in places:
                far = anomalies_among(
                    model, dataclasses.replace(encoded, targets=targets[encoded.index]), predicted, delivery
                )
                outputs.write_anomalies(far)
                counts.anomalies += len(far)
            reasons, repeats = Counter(fault.reason for fault in faults), len(batch) - len(faults) - len(encoded.index)
            skipped = Counter(batch.skipped)
            counts.add(Counts(len(batch), len(encoded.index), repeats, 0, len(predicted.bounded), reasons, skipped))
            counts.long_texts += events.long_texts
            if history:
                missing = history.missing(encoded.rows.numbers, model.encoder.columns)
                lacking.update({name: len(rows) for name, rows in missing.items()})
            if len(rows := unknown_keys(model, encoded)):
                strangers += len(rows)
                first_stranger = first_stranger or (events.model_keys.spelling(rows[0]) if events.model_keys else "")
        outputs.flush()
        if check and feed.exhausted:
            check.check_end(needs_events=False)
        if known and feed.exhausted:
            known.refuse_at(1)
        if evaluator and not (feed.exhausted or endpoint.endless):
            log.warning("It was stopped before the end of the source, so the scores are of a part.")
    counts.uncrossed = model.encoder.expansion.uncrossed if model.encoder.expansion else 0
    if strangers:
        example = f", such as {quoted(first_stranger)}" if first_stranger else ""
        log.warning("The global model predicted %d events whose key is missing or has no model%s.", strangers, example)
    if lacking:
        found = ", ".join(f"{printable(name)} for {count:,}" for name, count in lacking.items())
        log.warning("Of %d events, the history had no %s. Each then stands at its mean.", counts.unlabelled, found)
    return counts


def _keeping(reading: Reading, keep: tuple[str, ...]) -> Reading:
    """The model's own columns are read as ever."""
    if not keep:
        return reading
    return dataclasses.replace(
        reading,
        wanted=lambda name: reading.wanted(name) or matches(keep, name),
        verbatim=lambda name: reading.verbatim(name) or not reading.wanted(name),
        expected=(*reading.expected, *keep),
    )


def _check_header(model: Model, batch: Batch, keep: tuple[str, ...]) -> None:
    """A table that lacks the model's columns would be scored as if every value were missing."""
    names, where = batch.columns.schema.names, printable(str(batch.origin.get("file", "the source")))
    model.encoder.roles.check_header(names, where, only=model.encoder.roles.needed_to_predict)
    if lacking := [wanted for wanted in keep if not any(matches((wanted,), name) for name in names)]:
        raise UsageError(f"{where} has no column {quoted(lacking[0])} for --keep. It has: {listing(names)}")
    absent = absent_columns(model.encoder, names)
    if absent and len(absent) == len(model.encoder.columns) and not model.encoder.shape.terms:
        raise UsageError(f"{where} has none of the model's columns ({listing(absent)}). It has: {listing(names)}")
    if absent:
        log.warning("%s lacks %s, so each stands at its mean.", where, listing(absent))
