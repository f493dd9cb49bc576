"""A model's step for one event at a time, on buffers that the caller refills. Single Python calls use it."""

import functools
import math
from collections.abc import Callable

import numpy as np

from streamreg.features.read.columns import Identifiers
from streamreg.learners.contract import Context
from streamreg.learners.per_key.state import NO_KEY
from streamreg.models.model import MAIN, Model
from streamreg.models.predictions import screen
from streamreg_base.rows import Floats, Rows


def bind(
    model: Model,
    rows: Rows,
    targets: Floats,
    weights: Floats,
    offsets: Floats | None,
    keys: Identifiers | None,
    predictions: Floats,
) -> Callable[[], None]:
    """`learn`, or `predict` if the target is NaN, for one event in buffers that are refilled, as `Learner.bind`.

    `predictions` gets the serving learner's outputs, with any interval; `events` is left to the caller. The result
    stays valid while only bound calls, and `reserve` for new terms, change the model.
    """
    key_slots, steps = np.full(1, NO_KEY, np.int32), []
    if model.keys and keys is not None:
        steps.append(model.keys.bind(model.learner, rows, targets, weights, keys, key_slots))
    if offsets is not None and model.sign(model.labels) < 0:
        steps.append(functools.partial(np.negative, offsets, offsets := np.empty(1)))
    for name, learner in model.learners.items():
        own = targets if name == MAIN else np.empty(1)
        outputs = predictions if name == model.serving else np.empty_like(predictions)
        if name != MAIN:
            steps.append(functools.partial(screen, learner, targets, own))
        context = Context(offsets, key_slots)
        if model.intervals:
            steps.append(_bind_with_interval(model, name, rows, own, weights, outputs, context, keys))
        else:
            steps.append(_bind_learner(model, name, rows, own, weights, outputs, context, keys))

    def run() -> None:
        for step in steps:
            step()

    return run if len(steps) > 1 else steps[0]


def _bind_learner(
    model: Model,
    name: str,
    rows: Rows,
    targets: Floats,
    weights: Floats,
    predictions: Floats,
    context: Context,
    names: Identifiers | None,
) -> Callable[[], None]:
    if name not in model.trees:
        return model.learners[name].bind(rows, targets, weights, predictions, context)
    if context.flags is None:  # The trees also learn from the lasting θ's predictions.
        context = context._replace(flags=np.zeros(1, np.int32), lasting=np.empty_like(predictions))
    line = model.learners[name].bind(rows, targets, weights, predictions, context)
    hashes = None if names is None else names.keys
    trees = model.trees[name].bind(model.encoder, rows, targets, weights, predictions, context, hashes)

    def run() -> None:
        line()
        trees()

    return run


def _bind_with_interval(
    model: Model,
    name: str,
    rows: Rows,
    targets: Floats,
    weights: Floats,
    answers: Floats,
    context: Context,
    names: Identifiers | None,
) -> Callable[[], None]:
    intervals, keys, predictions = model.intervals[name], model.keys, np.empty((1, 1))
    context = context._replace(flags=np.zeros(1, np.int32), lasting=np.empty((1, 1)))
    step = _bind_learner(model, name, rows, targets, weights, predictions, context, names)
    judge = intervals.bind(predictions, targets, weights, context, answers, np.empty((1, 3)))

    def run() -> None:
        step()
        if math.isnan(targets.item()):
            intervals.answer(predictions, context.key_slots, answers)
            return
        if keys:
            intervals.reserve(len(keys.directory))
        judge()

    return run
