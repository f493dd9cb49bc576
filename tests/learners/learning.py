"""Generated streams, and short ways to run a learner over them."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, softmax

from streamreg.learners.contract import Context
from streamreg.learners.registry import make_learner
from streamreg.learners.settings import ModelSettings
from streamreg_base.rows import Rows

CLASSES = {"regression": 0, "binary": 2, "multiclass": 3}


def rows_of(numbers, slots=None, values=None):
    """`slots` and `values` are rows by terms."""
    numbers = np.ascontiguousarray(numbers, float)
    slots = np.zeros((len(numbers), 0)) if slots is None else np.asarray(slots)
    values = np.ones(slots.shape) if values is None else np.asarray(values, float)
    starts = np.arange(len(numbers) + 1) * slots.shape[1]
    return Rows(numbers, starts, slots.astype(np.int32).ravel(), values.ravel())


def learner_for(rows, classes=None, **options):
    settings = ModelSettings(**options)
    learner = make_learner(settings)
    learner.reserve(rows.numbers.shape[1], int(rows.slots.max(initial=-1)) + 1, classes or CLASSES[settings.task])
    return learner


def run(rows, y, weights=None, **options):
    """The learner, and its predictions."""
    rows = rows if isinstance(rows, Rows) else rows_of(rows)
    learner = learner_for(rows, **options)
    return learner, learner.learn(rows, np.asarray(y, float), np.ones(len(y)) if weights is None else weights)


def labels(model, signal, rng, noise=0.3):
    """Labels of the model's kind that depend on a signal."""
    if model == "logistic":
        return (rng.random(len(signal)) < expit(signal)) * 1.0
    if model == "softmax":
        return (np.outer(signal, [-1, 0, 1]) + rng.gumbel(size=(len(signal), 3))).argmax(1) * 1.0
    if model in ("poisson", "tweedie"):
        return rng.poisson(np.exp(signal / 4)) * 1.0
    if model in ("gamma", "log-linear"):
        return np.exp(signal / 4) * rng.gamma(10, 0.1, len(signal))
    return signal + noise * rng.normal(size=len(signal))


def losses(model, predictions, y):
    """Squared error or log-loss, per event."""
    if model == "logistic":
        return -np.log(np.maximum(np.where(y == 1, predictions[:, 0], 1 - predictions[:, 0]), 1e-15))
    if model == "softmax":
        return -np.log(np.maximum(predictions[np.arange(len(y)), y.astype(int)], 1e-15))
    return (predictions[:, 0] - y) ** 2


def by_hand(learner, rows):
    """Predictions from the coefficients alone."""
    intercept, columns, terms, fill = learner.coefficients()
    margins = intercept + np.where(np.isnan(rows.numbers), fill, rows.numbers) @ columns
    for i, (first, last) in enumerate(zip(rows.starts, rows.starts[1:], strict=False)):
        margins[i] += rows.values[first:last] @ terms[rows.slots[first:last]]
    if learner.settings.task == "multiclass":
        return softmax(margins, axis=1)
    return {"identity": np.asarray, "logit": expit}.get(learner.settings.link, np.exp)(margins)


def frozen(learner):
    """The state, in a form that compares bit by bit."""
    state = learner.state()
    parts = [part for part in ("arrays", "reservoir") if part in state]
    return state | {part: {name: (own.shape, own.tobytes()) for name, own in state[part].items()} for part in parts}


def picked(rows, index):
    """For rows that all have as many terms."""
    slots, values = (part.reshape(len(rows.numbers), -1)[index] for part in (rows.slots, rows.values))
    return rows_of(rows.numbers[index], slots, values)


def run_late(learner, rows, y, delay, key_slots=None, cuts=()):
    """The predictions, when each label comes so many events after its own."""
    index = np.arange(len(y))
    steps = np.append(index, ~index)[np.argsort(np.append(index, index + delay + 0.5), kind="stable")]
    events, memos, parts = np.where(steps < 0, ~steps, steps), np.zeros((len(y), learner.memo_size)), []
    for own, is_label in zip(np.split(events, cuts), np.split(steps < 0, cuts), strict=True):
        context = Context(key_slots=None if key_slots is None else key_slots[own], memo_rows=own, memos=memos)
        parts.append(learner.learn(picked(rows, own), np.where(is_label, y[own], np.nan), np.ones(len(own)), context))
    return np.concatenate(parts)[steps >= 0]


def run_with_flags(learner, rows, y, **context):
    """The predictions, the flags, and the lasting θ's predictions."""
    flags, lasting = np.empty(len(y), np.int32), np.empty((len(y), learner.outputs))
    return learner.learn(rows, y, np.ones(len(y)), Context(flags=flags, lasting=lasting, **context)), flags, lasting


def spells(rng, events, retention):
    """Noise of deviation 1 that keeps so much of itself from one event to the next."""
    return lfilter([np.sqrt(1 - retention**2)], [1, -retention], rng.normal(size=events))
