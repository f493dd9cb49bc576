"""Scores a model's predictions against a source's labels, and learns nothing."""

import dataclasses
import threading
from typing import Any, NamedTuple

from streamreg.engine.counts import Counts
from streamreg.engine.evaluation import Evaluator
from streamreg.engine.outputs import ANOMALIES
from streamreg.features.roles import fold
from streamreg.job.endpoints import sink_endpoints
from streamreg.job.options import Options
from streamreg.job.predict import as_asked, predict_source
from streamreg.metrics.settings import EvaluationSettings, MetricSettings
from streamreg.models.model import Model
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import as_values, build
from streamreg_connectors.source import Source


class Evaluated(NamedTuple):
    evaluator: Evaluator
    summary: dict[str, Any]
    """What `evaluate --json` prints."""


def evaluate_job(model: Model, location: str | Source, options: Options, stop: threading.Event) -> Evaluated:
    """`options` are of `EVALUATE_GROUPS`. The model is changed, though not in what it predicts."""
    settings = options[EvaluationSettings]
    evaluator = Evaluator(
        as_asked(_with_target(model, settings.target), options), build(MetricSettings, as_values(settings))
    )
    sinks = sink_endpoints(options, None)
    counts = predict_source(evaluator.model, location, options, stop, sinks, evaluator=evaluator)
    evaluator.check_end()
    summary = _summary(counts, evaluator.board.events) | evaluator.summary()
    return Evaluated(evaluator, summary | ({"anomalies": counts.anomalies} if ANOMALIES in sinks else {}))


def _summary(predicted: Counts, scored: int) -> dict[str, Any]:
    return {"scored": scored, **dataclasses.replace(predicted, unlabelled=predicted.unlabelled - scored).summary()}


def _with_target(model: Model, target: str | None) -> Model:
    """A model that was taught from Python got its labels apart from the events, so it may name no column for them."""
    own = model.features.target
    if target is None or fold(target) == fold(own or ""):
        return model
    if own is not None:
        raise UsageError(f"--target is {quoted(target)}, but the model predicts {quoted(own)}; leave it out")
    roles = model.encoder.roles
    if not roles.is_target(target) and any(roles.is_target(span.column) for span in model.features.spans):
        raise UsageError('the model\'s --lag or --rolling calls the target "y", so name its column that')
    if any(fold(name) == fold(target) for name in model.encoder.columns):
        raise UsageError(f"--target {quoted(target)} is one of the model's features")
    state = model.state()
    return Model.from_state(state | {"features": state["features"] | {"target": target}})
