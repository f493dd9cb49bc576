"""Holds a regression's predictions within reach of the labels that it has seen.

A heavy-tailed input, above all under a log link, would otherwise give a prediction that no label ever came near. The
room beyond the labels' range is a quarter of it, and grows quickly once θ explains nearly all their spread, so that a
well-determined trend extrapolates: it is about 25 ranges at an R² of 0.99.
"""

from streamreg.learners.losses import exponential
from streamreg.learners.scaling import HORIZON, HUGE, TINY, ScalingState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import stored
from streamreg_base.compiled import jitable
from streamreg_base.vector import log

LEAST_ROOM, SIGNAL_PER_ROOM = 0.25, 20.0
"""The room, in ranges, is the square of the signal-to-noise ratio over the second, and at least the first."""
LEAST_LABELS, PERIOD = 16, 16
ERROR_HORIZON = 256.0


class BoundsState(ScalingState):
    lowest_label = stored(merge=merge.smallest, first=HUGE)
    highest_label = stored(merge=merge.largest, first=-HUGE)
    lower_bound = stored(merge=merge.smallest, first=-HUGE)
    upper_bound = stored(merge=merge.largest, first=HUGE)
    """On the margin, without the event's offset."""
    bounded_labels = stored(merge=merge.whole_mean)
    """The labels that the bounds go by."""
    lasting_error = stored(merge=merge.mean)
    label_spread = stored(merge=merge.mean)
    """The mean distance of a label from the lasting θ's prediction, and from the labels' mean."""
    keyed_error = stored(merge=merge.mean)
    """Likewise from the prediction of its key's model, where there are keys; else 0."""


@jitable
def followed_error(state: BoundsState, mean: float, error: float) -> float:
    """The first errors say little of the later θ, so they are soon forgotten."""
    return float(mean + (min(error, 10 * state.label_spread) - mean) / min(1 + state.bounded_labels / 8, ERROR_HORIZON))


@jitable
def track_lasting_error(state: BoundsState, error: float, spread: float) -> None:
    state.label_spread += (spread - state.label_spread) / min(1 + state.bounded_labels / 2, HORIZON)
    state.lasting_error = followed_error(state, state.lasting_error, error)


@jitable
def follow_labels(state: BoundsState, target: float, log_link: bool, log_label: bool) -> None:
    is_record = not state.lowest_label <= target <= state.highest_label
    state.lowest_label, state.highest_label = min(state.lowest_label, target), max(state.highest_label, target)
    state.bounded_labels += 1
    span = state.highest_label - state.lowest_label
    if state.bounded_labels >= LEAST_LABELS and span > 0 and (is_record or int(state.bounded_labels) % PERIOD == 0):
        error = min(state.lasting_error, state.keyed_error) if state.keyed_error else state.lasting_error
        signal = max(min(state.label_spread / max(error, TINY), 1e20) ** 2 - 1, 0.0)
        least = log(1 + LEAST_ROOM * (1 - exponential(-span))) if log_label else LEAST_ROOM * span
        room = max(least, span * (signal / SIGNAL_PER_ROOM) ** 2)
        state.lower_bound = -HUGE if log_link else state.lowest_label - room
        state.upper_bound = log(state.highest_label + room) if log_link else state.highest_label + room
