"""Bounds what one label or one event weight can do, and puts every loss on one scale."""

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Model
from streamreg.kernels.scaling import HORIZON, HUGE, TINY, target_scale
from streamreg_base.compiled import jitable

MIN_TRUST = 1e-3
"""An event whose inputs are further out than this only informs the statistics."""
MAX_WEIGHT = 1000.0
"""Relative to the mean weight."""
DOUBT = 4.0
"""An error that is more than this many times its bound is more likely a mistake than news."""
WEIGHT_HORIZON, CLASS_HORIZON, ERROR_HORIZON = 1024.0, 131072.0, 128.0


@jitable
def relative_weight(model: Model, weight: float) -> float:
    """A weight over the running mean of the weights, so that their unit does not matter."""
    header = model.header
    header[at.WEIGHTS_SEEN] += 1
    seen, mean = header[at.WEIGHTS_SEEN], header[at.MEAN_WEIGHT]
    if weight == mean:
        return 1.0
    if seen <= 4:  # The mean rises much faster than it falls, so it starts from the least of the first few.
        mean = weight if seen == 1 else min(mean, weight)
    weight = min(weight, min(MAX_WEIGHT, 8 * seen) * mean)
    header[at.MEAN_WEIGHT] = mean + (weight - mean) / min(seen, WEIGHT_HORIZON)
    return float(weight / mean)


@jitable
def count_class(model: Model, label: int, classes: int) -> float:
    """Count a label. Returns the weight that makes its class count as much as any other, if that was asked for."""
    header, counts = model.header, model.class_counts
    if header[at.CLASS_TOTAL] >= CLASS_HORIZON:
        header[at.CLASS_TOTAL] /= 2
        for k in range(classes):
            counts[k] = counts[k] / 2 if counts[k] > TINY else 0.0
    header[at.CLASS_TOTAL] += 1
    counts[label] += 1
    return float(header[at.CLASS_TOTAL] / (classes * counts[label])) if model.options[at.BALANCE] else 1.0


@jitable
def bounded_label(model: Model, y: float, prediction: float, trust: float) -> float:
    """The label, brought within 1.5 times the largest recent error, or nearer still if it is far beyond that.

    Either way it raises the bound, so an error that recurs is soon learned in full.
    """
    header = model.header
    header[at.ERRORS_SEEN] += 1
    rate, reach = 1 / min(header[at.ERRORS_SEEN], HORIZON), header[at.ERROR_REACH]
    limit = max(reach * (1.5 + 16 * rate), 1e-3 * target_scale(model)) if reach > 0 else HUGE
    size = abs(y - prediction) * trust
    header[at.ERROR_REACH] = max(min(size, limit), reach - reach * rate if reach > TINY else reach)
    if not size > limit:
        return y
    share, mean = limit / size, model.statistics[at.MEAN * model.stride]
    if abs(y - mean) > abs(prediction - mean):  # Otherwise it is the prediction that is wild.
        share *= min(DOUBT * share, 1.0) ** 2
    return prediction + (y - prediction) * share


@jitable
def _follow(model: Model, index: int, value: float, horizon: float = ERROR_HORIZON) -> None:
    mean, rate = model.header[index], 1 / min(model.header[at.ERRORS_SEEN], horizon)
    value = min(value, 1e4 * mean if mean > TINY * TINY else HUGE)
    model.header[index] = max(mean - mean * rate + value * rate, TINY * TINY)


@jitable
def track_errors(model: Model, error: float, loss: float) -> None:
    _follow(model, at.MEAN_ERROR, error)
    # Where a few events carry most of the loss, the mean must span several of them.
    _follow(model, at.MEAN_LOSS, loss, ERROR_HORIZON * min(max(model.header[at.BURSTINESS], 1.0), 16.0))


@jitable
def track_slope(model: Model, slope: float, log_link: bool) -> None:
    """Follow the factor that makes a loss step like the squared one, whose gradient is the error in the margin.

    `slope` is the size of the gradient, or under a log link the curvature.
    """
    header = model.header
    _follow(model, at.MEAN_SLOPE, slope)
    header[at.GRADIENT_SCALE] = min((1.0 if log_link else header[at.MEAN_ERROR]) / header[at.MEAN_SLOPE], 1 / TINY)
