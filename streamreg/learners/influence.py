"""Bounds what one label or one event weight can do, and puts every loss on one scale."""

from streamreg.learners.bounds import BoundsState
from streamreg.learners.scaling import HORIZON, HUGE, TINY, target_scale
from streamreg.learners.state import merge
from streamreg.learners.state.fields import Axis, size, stored, transient
from streamreg_base.compiled import jitable

MIN_TRUST = 1e-3
"""An event whose inputs are further out than this only informs the statistics."""
MAX_WEIGHT = 1000.0
"""Relative to the mean weight."""
DOUBT = 4.0
"""An error that is more than this many times its bound is more likely a mistake than news."""
WEIGHT_HORIZON, CLASS_HORIZON, ERROR_HORIZON = 1024.0, 131072.0, 128.0

CLASS = Axis("class")
ERROR_FIELDS = ("errors_seen", "error_reach", "mean_error", "mean_slope", "mean_loss", "gradient_scale")


class InfluenceState(BoundsState):
    balance = transient()
    weights_seen = stored(merge=merge.mean)
    mean_weight = stored(merge=merge.mean)

    counted_classes = size(CLASS)
    class_counts = stored(CLASS, merge=merge.mean_of_all)
    class_total = stored(merge=merge.mean)

    # Of a regression's recent errors.
    errors_seen = stored(merge=merge.mean)
    error_reach = stored(merge=merge.mean)
    """The largest, slowly forgotten."""
    mean_error = stored(merge=merge.mean)
    mean_loss = stored(merge=merge.mean)
    mean_slope = stored(merge=merge.mean)
    gradient_scale = stored(merge=merge.mean, first=1.0)
    """The factor that makes a loss step like the squared one, whose gradient is the error in the margin."""


@jitable
def relative_weight(state: InfluenceState, weight: float) -> float:
    """A weight over the running mean of the weights, so that their unit does not matter."""
    state.weights_seen += 1
    seen, mean = state.weights_seen, state.mean_weight
    if weight == mean:
        return 1.0
    if seen <= 4:  # The mean rises much faster than it falls, so it starts from the least of the first few.
        mean = weight if seen == 1 else min(mean, weight)
    weight = min(weight, min(MAX_WEIGHT, 8 * seen) * mean)
    state.mean_weight = mean + (weight - mean) / min(seen, WEIGHT_HORIZON)
    return float(weight / mean)


@jitable
def count_class(state: InfluenceState, label: int) -> float:
    """Count a label. Returns the weight that makes its class count as much as any other, if that was asked for."""
    counts, classes = state.class_counts, max(state.outputs, 2)
    if state.class_total >= CLASS_HORIZON:
        state.class_total /= 2
        for k in range(classes):
            counts[k] = counts[k] / 2 if counts[k] > TINY else 0.0
    state.class_total += 1
    counts[label] += 1
    return float(state.class_total / (classes * counts[label])) if state.balance else 1.0


@jitable
def bounded_label(state: InfluenceState, y: float, prediction: float, typical: float, trust: float) -> float:
    """The label, brought within 1.5 times the largest recent error, or nearer still if it is far beyond that.

    Either way it raises the bound, so an error that recurs is soon learned in full. `typical` is the labels' mean.
    """
    state.errors_seen += 1
    rate, reach = 1 / min(state.errors_seen, HORIZON), state.error_reach
    limit = max(reach * (1.5 + 16 * rate), 1e-3 * target_scale(state)) if reach > 0 else HUGE
    size = abs(y - prediction) * trust
    state.error_reach = max(min(size, limit), reach - reach * rate if reach > TINY else reach)
    if not size > limit:
        return y
    share = limit / size
    if abs(y - typical) > abs(prediction - typical):  # Otherwise it is the prediction that is wild.
        share *= min(DOUBT * share, 1.0) ** 2
    return prediction + (y - prediction) * share


@jitable
def _followed(state: InfluenceState, mean: float, value: float) -> float:
    """A running mean, after one more value."""
    rate = 1 / min(state.errors_seen, ERROR_HORIZON)
    value = min(value, 1e4 * mean if mean > TINY * TINY else HUGE)
    return float(max(mean - mean * rate + value * rate, TINY * TINY))


@jitable
def track_errors(state: InfluenceState, error: float, loss: float) -> None:
    state.mean_error = _followed(state, state.mean_error, error)
    state.mean_loss = _followed(state, state.mean_loss, loss)


@jitable
def track_slope(state: InfluenceState, slope: float, log_link: bool) -> None:
    """`slope` is the size of the gradient, or under a log link the curvature."""
    state.mean_slope = _followed(state, state.mean_slope, slope)
    scale = min((1.0 if log_link else state.mean_error) / state.mean_slope, 1 / TINY)
    state.gradient_scale = scale if state.standardise else 1.0
