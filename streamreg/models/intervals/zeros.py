"""Follows how often the label is 0, for labels that are never negative. That depends on the size of the prediction."""

import numpy as np

from streamreg.models.intervals.scale import OUTLIER
from streamreg.models.intervals.state import MAGNITUDES, IntervalState
from streamreg_base.compiled import jitable

MEMORY = 512.0
POSITIVES_IN_WIDTH = 6.0
"""Among zeros, a label is an anomaly at 4.5 times the others' mean, which 1% of an exponential variable exceeds."""


@jitable
def _magnitude(prediction: float) -> int:
    exponent = int(np.float64(prediction).view(np.int64) >> 52) - 1023
    return min(max(exponent + MAGNITUDES // 2, 0), MAGNITUDES - 1)


@jitable
def zero_rate(state: IntervalState, prediction: float) -> float:
    return float(state.zero_rates[_magnitude(prediction)])


@jitable
def follow_zeros(state: IntervalState, prediction: float, label: float) -> None:
    if label < 0:
        state.has_negative = 1.0
    if not state.has_negative:
        at = _magnitude(prediction)
        count = state.zero_counts[at] = min(state.zero_counts[at] + 1, MEMORY)
        state.zero_rates[at] += ((label == 0) - state.zero_rates[at]) / count
        if label > 0 and state.zero_rates[at] > 0:
            typical, positives = state.positive_means[at], max(count * (1 - state.zero_rates[at]), 1.0)
            state.positive_means[at] += (min(label, OUTLIER * (typical or label)) - typical) / positives


@jitable
def width_among_zeros(state: IntervalState, prediction: float, label: float) -> float:
    """What an interval's width gains when it judges a label above 0.

    Where most labels are 0, the interval may hold little else, and yet an ordinary count is no anomaly.
    """
    at, rate, positive = _magnitude(prediction), 0.0, 0.0
    for near in range(max(at - 1, 0), min(at + 2, MAGNITUDES)):  # This magnitude may have had few events.
        rate, positive = max(rate, state.zero_rates[near]), max(positive, state.positive_means[near])
    return POSITIVES_IN_WIDTH * rate**2 * (positive or label)
