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
from streamreg.engine.feed import Delivery, Feed
from streamreg.engine.lines import describe_file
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
from streamreg.engine.unique import repeat_filter
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.known import absent_columns
from streamreg.features.roles import matches
from streamreg.job.endpoints import make_sink, refuse_loops, sink_endpoints
from streamreg.job.options import Options
from streamreg.models.model import Model
from streamreg.models.predictions import need_variances
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError, listing, printable, quoted
from streamreg_base.options import as_values
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.source import Fault, Reading, Source

if TYPE_CHECKING:
    from streamreg.engine.evaluation import Evaluator

log = logging.getLogger(__name__)


def predict_job(
    checkpoint: str,
    location: str,
    options: Options,
    stop: threading.Event,
    keep: tuple[str, ...] = (),
) -> Counts:
    """The predicted events are counted as `unlabelled`. The columns that `keep` names are copied to the predictions."""
    if options[OutputSettings].anomalies:
        raise UsageError("--anomalies needs labels, and `predict` reads none; use `streamreg evaluate`")
    model = as_asked(saved_model(checkpoint), options)
    sinks = {PREDICTIONS: options.endpoint("-")} | sink_endpoints(options, None)
    return predict_source(model, location, options, stop, sinks, keep)


def saved_model(checkpoint: str) -> Model:
    """With its lasting θ."""
    model = Model.from_state(read(Path(checkpoint))["model"])
    if not model.has_estimate:
        raise UsageError(f"the model in {printable(checkpoint)} has learned no label yet, so it has no estimate")
    model.set_age(math.inf)
    return model


def as_asked(model: Model, options: Options) -> Model:
    """The model with the `--interval` that is asked for, if any. Refuses options that it keeps nothing to answer."""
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
    sinks: Mapping[str, Endpoint],
    keep: tuple[str, ...] = (),
    evaluator: "Evaluator | None" = None,
) -> Counts:
    """`sinks` are by role. Only for an `evaluator` are the labels read."""
    endpoint, predictor = options.endpoint(location), _Predictor(model, options, keep, evaluator)
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(endpoint.source()))
        refuse_loops(endpoint, sinks)
        made = {
            role: stack.enter_context(contextlib.closing(make_sink(role, at, options))) for role, at in sinks.items()
        }
        for sink in made.values():
            sink.open(None, stop)
        outputs = stack.enter_context(Outputs(made, keep))
        stack.callback(stop.set)
        for delivery in (feed := stack.enter_context(predictor.feed(source, stop))):
            predictor.take(delivery, outputs)
        outputs.flush()
        if feed.exhausted:
            predictor.check_end()
        elif evaluator and not endpoint.endless:
            log.warning("It was stopped before the end of the source, so the scores are of a part.")
    return predictor.finish()


class _Predictor:
    """Checks, predicts, writes and counts each batch."""

    def __init__(self, model: Model, options: Options, keep: tuple[str, ...], evaluator: "Evaluator | None") -> None:
        self._model, self._options, self._keep, self._evaluator = model, options, keep, evaluator
        self._unique = repeat_filter(options[UniqueSettings], model)
        overrides = {name: value for name, value in as_values(options[RecordSettings]).items() if value is not None}
        self._shaper = model.encoder.shaper(bool(evaluator), dataclasses.replace(model.features, **overrides).shaping)
        self._shaping_check = shaping_check(self._shaper, refuses=True)
        has_features = model.encoder.columns or len(model.encoder.vocabulary)
        self._known_feature = Requirement.of_known_feature(model.encoder, "the model") if has_features else None
        self._counts, self._header = Counts(), list[str]()
        self._unknown_keys, self._first_unknown_key = 0, ""
        self._missing_lags = Counter[str]()

    def feed(self, source: Source, stop: threading.Event) -> Feed:
        encoder, evaluator = self._model.encoder, self._evaluator
        reading = _keeping(encoder.reading_for_prediction(self._options[BatchSettings].batch_size), self._keep)
        reading = dataclasses.replace(reading, learning=False)
        read_events, scored = (encoder.read, evaluator.columns) if evaluator else (encoder.read_unlabelled, None)
        unique = self._unique.columns if self._unique else None
        return Feed(source, {}, reading, read_events, stop, unique=unique, shaper=self._shaper, scored=scored)

    def take(self, delivery: Delivery, outputs: Outputs) -> None:
        model, evaluator, events = self._model, self._evaluator, delivery.events
        self._check_columns(delivery)
        model.encoder.resolve_for_prediction(events)
        if self._known_feature:
            self._known_feature.check(delivery)
        if evaluator:
            targets = evaluator.targets_of(events)
        if self._unique and delivery.fingerprints is not None:
            events.repeats = self._unique.mark(delivery.fingerprints, events, model)
        predicted, encoded, faults = predict_events(model, events)
        model.encoder.health.count_strays(events, encoded.index, model.encoder.columns, [])  # It warns.
        deviation, explain = self._options[AnswerSettings].deviation, self._options[PredictSettings].contributions
        predicted = predicted._replace(extras=extras_of(model, encoded, deviation, explain))
        outputs.write(delivery, [predicted], faults)
        if evaluator:
            evaluator.add(delivery, targets, encoded, predicted, faults)
        if evaluator and ANOMALIES in outputs.sinks:
            labelled = dataclasses.replace(encoded, targets=targets[encoded.index])
            outputs.write_anomalies(anomalies := anomalies_among(model, labelled, predicted, delivery))
            self._counts.anomalies += len(anomalies)
        self._count(delivery, encoded, faults)
        self._counts.bounded += len(predicted.bounded)

    def check_end(self) -> None:
        if self._shaping_check:
            self._shaping_check.check_end(needs_events=False)
        if self._known_feature:
            self._known_feature.refuse_at(1)

    def finish(self) -> Counts:
        """Also warns of the events that were predicted without their key's model, or without a lag."""
        counts, expansion = self._counts, self._model.encoder.expansion
        counts.uncrossed = expansion.uncrossed if expansion else 0
        if self._unknown_keys:
            example = f", such as {quoted(self._first_unknown_key)}" if self._first_unknown_key else ""
            log.warning(
                "The global model predicted %d events whose key is missing or has no model%s.",
                *(self._unknown_keys, example),
            )
        if self._missing_lags:
            found = ", ".join(f"{printable(name)} for {count:,}" for name, count in self._missing_lags.items())
            log.warning("Of %d events, the history had no %s. Each then stands at its mean.", counts.unlabelled, found)
        return counts

    def _check_columns(self, delivery: Delivery) -> None:
        batch = delivery.batch
        if self._shaping_check and delivery.shaped:
            self._shaping_check.check(delivery.shaped)
        if batch.has_header and self._header != batch.columns.schema.names:
            self._header, where = batch.columns.schema.names, describe_file(batch)
            _check_header(self._model, self._header, where, self._keep)
            if self._unique:
                self._unique.columns.check_header(self._header, where)
            if self._evaluator:
                self._evaluator.check_header(self._header, where)

    def _count(self, delivery: Delivery, encoded: EncodedBatch, faults: list[Fault]) -> None:
        counts, encoder, keys = self._counts, self._model.encoder, delivery.events.model_keys
        counts.add_read(delivery)
        counts.unlabelled += len(encoded.index)
        counts.repeats += len(delivery.batch) - len(faults) - len(encoded.index)
        counts.rejected.update(fault.reason for fault in faults)
        if encoder.history:
            missing = encoder.history.missing(encoded.rows.numbers, encoder.columns)
            self._missing_lags.update({name: len(rows) for name, rows in missing.items()})
        if len(rows := unknown_keys(self._model, encoded)):
            self._unknown_keys += len(rows)
            self._first_unknown_key = self._first_unknown_key or (keys.spelling(rows[0]) if keys else "")


def _keeping(reading: Reading, keep: tuple[str, ...]) -> Reading:
    """Also reads the columns of `--keep`, as they are spelled unless the model uses them too."""
    if not keep:
        return reading
    return dataclasses.replace(
        reading,
        wanted=lambda name: reading.wanted(name) or matches(keep, name),
        verbatim=lambda name: reading.verbatim(name) or not reading.wanted(name),
        expected=(*reading.expected, *keep),
    )


def _check_header(model: Model, names: list[str], where: str, keep: tuple[str, ...]) -> None:
    """A table that lacks the model's columns would be scored as if every value were missing."""
    model.encoder.roles.check_header(names, where, only=model.encoder.roles.needed_to_predict)
    if lacking := [wanted for wanted in keep if not any(matches((wanted,), name) for name in names)]:
        raise UsageError(f"{where} has no column {quoted(lacking[0])} for --keep. It has: {listing(names)}")
    absent = absent_columns(model.encoder, names)
    if absent and len(absent) == len(model.encoder.columns) and not model.encoder.shape.terms:
        raise UsageError(f"{where} has none of the model's columns ({listing(absent)}). It has: {listing(names)}")
    if absent:
        log.warning("%s lacks %s, so each stands at its mean.", where, listing(absent))
