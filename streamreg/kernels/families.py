"""What differs between regression, binary and multiclass models: from margins to a prediction, and to derivatives."""

from collections.abc import Callable
from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.influence import bounded_label, count_class, track_errors, track_slope
from streamreg.kernels.layout import Events, Model, Work, padded
from streamreg.kernels.losses import LOSSES, clip, exponential, identity, sigmoid, softmax
from streamreg.kernels.rows import MAX_MAGNITUDE
from streamreg.kernels.scaling import HUGE, TINY, target_scale
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    exp,
    least,
    log,
    maximum,
    minimum,
    same,
    splat,
    total,
    vectors,
)
from streamreg_base.compiled import jitable

MAX_CURVATURE = 100.0
"""Under a log link, an event counts as at most this many typical ones."""
WRONG_CURVATURE = 0.1
"""A classifier that is sure and wrong has almost no curvature. Taking this share of the gradient bounds its step."""


class Family(NamedTuple):
    predict: Callable[[Model, Work, Pointer], None]
    """From `work.mixed`, write the prediction."""
    transform: Callable[[float], float]
    """The label as the target's statistics see it: NaN for a class."""
    admit: Callable[[Model, Work, float, float], tuple[float, float]]
    """Given a label and the event's trust: the label to learn, and a factor for the event's weight."""
    derive: Callable[[Model, Pointer, Pointer, Pointer, float], Real]
    """From margins (floats or vectors) and a label, write gradients and curvatures. Returns the loss."""
    derive_mixture: Callable[[Model, Work, Pointer, int, float], tuple[float, float]]
    """Given the prediction, an output and the label: the gradient and the curvature at the prediction's margin."""
    importance: Callable[[Model, Work, float], float]
    """How much the label says, as a multiple of the usual. Among rare counts, the few that are not 0 say it all."""
    unit: Callable[[Model], float]
    """The size of a typical margin."""


def regression(loss_name: str, log_label: bool) -> Family:
    derivatives, log_link = LOSSES[loss_name].derivatives, LOSSES[loss_name].link == "log"
    inverse_link, rescaled = exponential if log_link else identity, loss_name != "squared"

    @jitable
    def predict(model: Model, work: Work, out: Pointer) -> None:
        margin = work.mixed[0] + model.header[at.OFFSET]
        mean = exponential(margin) if log_link or log_label else margin
        out[0] = clip(mean, MAX_MAGNITUDE) if model.header[at.EVENTS] else 0.0

    @jitable
    def transform(y: float) -> float:
        return float(log(y)) if log_label else y

    @jitable
    def admit(model: Model, work: Work, y: float, trust: float) -> tuple[float, float]:
        header, y = model.header, transform(y)
        guarded = model.options[at.STANDARDISE] > 0
        if guarded and not header[at.ANCHORED] and (not log_link or y > TINY):
            header[at.ANCHORED], header[at.OFFSET] = 1.0, log(y / header[at.EVENTS]) if log_link else y
        margin = clip(work.mixed[0] + header[at.OFFSET], MAX_MAGNITUDE)
        prediction = inverse_link(margin)
        bounded = bounded_label(model, y, prediction, trust)
        y = bounded if guarded else y
        value, gradient, curvature = derivatives(margin, y, model.options[at.LOSS_PARAMETER])
        track_errors(model, trust * abs(y - prediction), trust * trust * value)
        if rescaled:
            track_slope(model, trust * (curvature if log_link else abs(gradient)), log_link)
        return y, 1.0

    @jitable
    def derive(model: Model, margins: Pointer, gradients: Pointer, curvatures: Pointer, y: float) -> Real:
        margin, scale = margins[0] + model.header[at.OFFSET], model.header[at.GRADIENT_SCALE]
        value, gradient, curvature = derivatives(margin, y, model.options[at.LOSS_PARAMETER])
        if not log_link:
            gradients[0], curvatures[0] = gradient * scale if rescaled else gradient, same(gradient, 1.0)
            return value
        # An exponential bends away from Newton's parabola. With this curvature no step moves the margin by over 1.
        curvature = maximum(curvature, abs(gradient))
        factor = minimum(MAX_CURVATURE / curvature, scale) if model.options[at.STANDARDISE] else same(value, 1.0)
        gradients[0], curvatures[0] = gradient * factor, curvature * factor
        return value

    @jitable
    def derive_mixture(model: Model, work: Work, out: Pointer, k: int, y: float) -> tuple[float, float]:
        margin = work.mixed[0] + model.header[at.OFFSET]
        _, gradient, curvature = derivatives(margin, y, model.options[at.LOSS_PARAMETER])
        return gradient, min(curvature * model.header[at.GRADIENT_SCALE], MAX_CURVATURE) if log_link else 1.0

    @jitable
    def importance(model: Model, work: Work, y: float) -> float:
        value = derivatives(work.mixed[0] + model.header[at.OFFSET], y, model.options[at.LOSS_PARAMETER])[0]
        return min(abs(float(value)) * (0.5 / model.header[at.MEAN_LOSS]), MAX_CURVATURE)

    @jitable
    def unit(model: Model) -> float:
        return 1.0 if log_link else max(target_scale(model), TINY)

    return Family(predict, transform, admit, derive, derive_mixture, importance, unit)


@jitable
def _no_target(y: float) -> float:
    return float("nan")


@jitable
def _admit_class(model: Model, work: Work, y: float, trust: float) -> tuple[float, float]:
    return y, count_class(model, int(y), max(model.outputs, 2))


@jitable
def _equal_importance(model: Model, work: Work, y: float) -> float:
    return 1.0


@jitable
def _one(model: Model) -> float:
    return 1.0


def binary(loss_name: str) -> Family:
    derivatives = LOSSES[loss_name].derivatives

    @jitable
    def predict(model: Model, work: Work, out: Pointer) -> None:
        out[0] = sigmoid(work.mixed[0])

    @jitable
    def derive(model: Model, margins: Pointer, gradients: Pointer, curvatures: Pointer, y: float) -> Real:
        value, gradient, curvature = derivatives(margins[0], y, 0.0)
        gradients[0], curvatures[0] = gradient, maximum(curvature, WRONG_CURVATURE * abs(gradient))
        return value

    @jitable
    def derive_mixture(model: Model, work: Work, out: Pointer, k: int, y: float) -> tuple[float, float]:
        return derivatives(work.mixed[0], y, 0.0)[1], out[0] * (1 - out[0])

    return Family(predict, _no_target, _admit_class, derive, derive_mixture, _equal_importance, _one)


@jitable
def _predict_classes(model: Model, work: Work, out: Pointer) -> None:
    """The softmax of one set of margins, eight classes at a time."""
    count, margins, powers = padded(model.outputs) // WIDTH, vectors(work.mixed), vectors(work.gradients)
    for k in range(model.outputs, padded(model.outputs)):
        work.mixed[k] = -HUGE
    top, mass = margins[0], splat(0.0)
    for v in range(1, count):
        top = maximum(top, margins[v])
    highest = -least(-top)
    for v in range(count):
        powers[v] = exp(margins[v] - highest)
        mass += powers[v]
    inverse = 1 / total(mass)
    for k in range(model.outputs):
        out[k] = work.gradients[k] * inverse


@jitable
def _derive_classes(model: Model, margins: Pointer, gradients: Pointer, curvatures: Pointer, y: float) -> Real:
    value = softmax(margins, gradients, model.outputs) - margins[int(y)]
    for k in range(model.outputs):
        p = gradients[k]
        gradients[k] = p - (1.0 if k == y else 0.0)
        curvatures[k] = maximum(p * (1 - p), WRONG_CURVATURE * abs(gradients[k]))
    return value


@jitable
def _derive_class_mixture(model: Model, work: Work, out: Pointer, k: int, y: float) -> tuple[float, float]:
    return out[k] - (1.0 if k == y else 0.0), out[k] * (1 - out[k])


def make_family(task: str, loss_name: str, log_label: bool) -> Family:
    if task == "multiclass":
        return Family(
            _predict_classes, _no_target, _admit_class, _derive_classes, _derive_class_mixture, _equal_importance, _one
        )
    return binary(loss_name) if task == "binary" else regression(loss_name, log_label)


class Method(NamedTuple):
    """A way to learn, as the loop calls it."""

    margins: Callable[[Model, Events, Work, int], None]
    """Write event i's margins to `work.mixed`."""
    recentre: Callable[[Model, Work], None]
    """Move the intercept so that the shift of the means changes no margin."""
    update: Callable[[Model, Events, Work, int, float, float], None]
    """Recentre, and learn event i, given its label and weight."""
    lanes: int
    """The weights at the start of each cell."""
