"""What differs between regression, binary and multiclass models: from margins to a prediction, and to derivatives.

The families and links are those of generalised linear models (McCullagh and Nelder, 1989).
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from streamreg.learners.base import Event, Work
from streamreg.learners.bounds import follow_labels, track_lasting_error
from streamreg.learners.influence import InfluenceState, bounded_label, count_class, track_errors, track_slope
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import LOSSES, clip, exponential, identity, sigmoid, softmax
from streamreg.learners.scaling import HORIZON, HUGE, TINY, target_scale
from streamreg.learners.state.fields import padded
from streamreg_base.compiled import jitable
from streamreg_base.rows import MAX_MAGNITUDE
from streamreg_base.vector import (
    WIDTH,
    Pointer,
    Real,
    exp,
    floats,
    least,
    log,
    maximum,
    minimum,
    same,
    splat,
    total,
    vectors,
)

MAX_CURVATURE = 100.0
"""Under a log link, an event counts as at most this many typical ones."""
WRONG_CURVATURE = 0.1
"""A classifier that is sure and wrong has almost no curvature. Taking this share of the gradient bounds its step."""

State = InfluenceState


class Family(NamedTuple):
    predict: Callable[[State, Event, Pointer, Any, Pointer], bool]
    """From margins, and given a work, write the prediction. Returns whether it had to be held within the bounds."""
    transform: Callable[[float], float]
    """A label as the loss sees it."""
    target: Callable[[Event], float]
    """The label for the running statistics: less the offset, except under a log link; and NaN for a class."""
    admit: Callable[[State, Event, Work, float], tuple[float, float]]
    """Given the event's trust: the label to learn, and a factor for the event's weight."""
    derive: Callable[[State, Event, Pointer, Pointer, Pointer, float], Real]
    """From margins (floats or vectors) and a label, write gradients and curvatures. Returns the loss."""
    constant: Callable[[State, int], float]
    """An output's margin in a model that has only an intercept."""
    unit: Callable[[State], float]
    """The size of a typical margin."""


@jitable
def base_margin(state: State, event: Event) -> float:
    """What a learner's margins are counted from."""
    return float(state.origin + event.offset)


def _regression(loss_name: str, log_label: bool) -> Family:
    derivatives, log_link = LOSSES[loss_name].derivatives, LOSSES[loss_name].link == "log"
    inverse_link, rescaled = exponential if log_link else identity, loss_name != "squared"

    @jitable
    def predict(state: State, event: Event, margins: Pointer, work: Work, out: Pointer) -> bool:
        margin = margins[0] + state.origin
        bounded = min(max(margin, state.lower_bound), state.upper_bound)
        mean = exponential(bounded + event.offset) if log_link or log_label else bounded + event.offset
        out[0] = clip(mean, MAX_MAGNITUDE) if state.events or event.offset else 0.0
        return bool(bounded != margin)

    @jitable
    def transform(y: float) -> float:
        return float(log(y)) if log_label else y

    @jitable
    def target(event: Event) -> float:
        return transform(event.label) - (0.0 if log_link else event.offset)

    @jitable
    def admit(state: State, event: Event, work: Work, trust: float) -> tuple[float, float]:
        y, guarded = transform(event.label), state.standardise > 0
        if guarded and not state.has_origin and (not log_link or y > TINY):
            state.has_origin, state.origin = 1.0, (log(y / state.events) if log_link else y) - event.offset
        margin = clip(work.margins[0] + base_margin(state, event), MAX_MAGNITUDE)
        prediction = inverse_link(margin)
        typical = state.mean[0] + (0.0 if log_link else event.offset)
        bounded = bounded_label(state, y, prediction, typical, trust)
        if work.has_frozen:
            lasting = inverse_link(clip(work.frozen_margins[0] + base_margin(state, event), MAX_MAGNITUDE))
            # A wild prediction drags the bounded label with it, and a wild label is no measure of the spread either.
            track_lasting_error(state, trust * abs(bounded - lasting), min(abs(bounded - typical), abs(y - typical)))
        exposure = exponential(event.offset) if log_link and event.offset else 1.0
        if log_link:
            state.mean_exposure += (exposure - state.mean_exposure) / min(state.count[0], HORIZON)
        follow_labels(state, target(event) / exposure, log_link, log_label)
        y = bounded if guarded else y
        value, gradient, curvature = derivatives(margin, y, state.loss_parameter)
        track_errors(state, trust * abs(y - prediction), trust * trust * value)
        if rescaled:
            track_slope(state, trust * (curvature if log_link else abs(gradient)), log_link)
        return y, 1.0

    @jitable
    def derive(state: State, event: Event, margins: Pointer, gradients: Pointer, curvatures: Pointer, y: float) -> Real:
        scale = state.gradient_scale
        value, gradient, curvature = derivatives(margins[0] + base_margin(state, event), y, state.loss_parameter)
        if not log_link:
            gradients[0], curvatures[0] = gradient * scale if rescaled else gradient, same(gradient, 1.0)
            return value
        # An exponential bends away from Newton's parabola. With this curvature no step moves the margin by over 1.
        curvature = maximum(curvature, abs(gradient))
        factor = minimum(MAX_CURVATURE / curvature, scale) if state.standardise else same(value, 1.0)
        gradients[0], curvatures[0] = gradient * factor, curvature * factor
        return value

    @jitable
    def constant(state: State, k: int) -> float:
        return float(
            log(max(state.mean[0] / state.mean_exposure, TINY)) if log_link and state.has_origin else state.mean[0]
        )

    @jitable
    def unit(state: State) -> float:
        return 1.0 if log_link else max(target_scale(state), TINY)

    return Family(predict, transform, target, admit, derive, constant, unit)


def _classifier(predict: Callable[..., bool], derive: Callable[..., Real]) -> Family:
    @jitable
    def admit(state: State, event: Event, work: Work, trust: float) -> tuple[float, float]:
        return event.label, count_class(state, int(event.label))

    @jitable
    def constant(state: State, k: int) -> float:
        counts = state.class_counts
        odds = (counts[1] + 0.5) / (counts[0] + 0.5) if binary else counts[k] + 0.5
        return 0.0 if state.balance else float(log(odds))

    binary, no_target, one = (
        predict is not _predict_classes,
        jitable(lambda event: math.nan),
        jitable(lambda state: 1.0),
    )
    return Family(predict, identity, no_target, admit, derive, constant, one)


def _binary(loss_name: str) -> Family:
    derivatives = LOSSES[loss_name].derivatives

    @jitable
    def predict(state: State, event: Event, margins: Pointer, work: Work, out: Pointer) -> bool:
        out[0] = sigmoid(margins[0] + event.offset)
        return False

    @jitable
    def derive(state: State, event: Event, margins: Pointer, gradients: Pointer, curvatures: Pointer, y: float) -> Real:
        value, gradient, curvature = derivatives(margins[0] + event.offset, y, 0.0)
        gradients[0], curvatures[0] = gradient, maximum(curvature, WRONG_CURVATURE * abs(gradient))
        return value

    return _classifier(predict, derive)


@jitable
def _predict_classes(state: State, event: Event, given: Pointer, work: Work, out: Pointer) -> bool:
    """The softmax of one set of margins, eight classes at a time. An offset, being common to all, would cancel."""
    count, margins, powers = padded(state.outputs) // WIDTH, vectors(given), work.gradients
    for k in range(state.outputs, padded(state.outputs)):
        given[k] = -HUGE
    top, mass = margins[0], splat(0.0)
    for v in range(1, count):
        top = maximum(top, margins[v])
    highest = -least(-top)
    for v in range(count):
        powers[v] = exp(margins[v] - highest)
        mass += powers[v]
    inverse = 1 / total(mass)
    for k in range(state.outputs):
        out[k] = floats(powers)[k] * inverse
    return False


@jitable
def _derive_classes(
    state: State, _: Event, margins: Pointer, gradients: Pointer, curvatures: Pointer, y: float
) -> Real:
    value = softmax(margins, gradients, state.outputs) - margins[int(y)]
    for k in range(state.outputs):
        p = gradients[k]
        gradients[k] = p - (1.0 if k == y else 0.0)
        curvatures[k] = maximum(p * (1 - p), WRONG_CURVATURE * abs(gradients[k]))
    return value


@functools.cache
def family_of(recipe: Recipe) -> Family:
    if recipe.task == "multiclass":
        return _classifier(_predict_classes, _derive_classes)
    return _binary(recipe.loss) if recipe.task == "binary" else _regression(recipe.loss, recipe.log_label)
