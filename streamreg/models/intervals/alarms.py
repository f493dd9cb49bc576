"""Flags a label that is far outside its interval, and a run of misses on one side, which is a shift in level.

The run is a cumulative sum (Page, 1954) for each key. It sees a shift that the model follows within a few events, and
that the loss of all keys together would not show.
"""

from streamreg.models.intervals.forecast import Forecast, bounds, error_of
from streamreg.models.intervals.state import ANOMALOUS, POOLED, SHIFTED, WATCHED, WATCHED_MISS_RATE, IntervalState
from streamreg.models.intervals.zeros import width_among_zeros
from streamreg_base.compiled import jitable
from streamreg_base.vector import maximum, minimum

FAR = 0.75
"""In widths of the interval. For normal errors and a coverage of 90%, that is 4.1 standard deviations in all."""
FEWEST_ERRORS, FEWEST_LABELS = 30, 50
"""Nothing is judged by an interval that rests on fewer errors of its group, or fewer labels of the stream."""
RUN_DECAY, LEAST_RUN = 0.25, 2.5
"""A miss adds its widths to the run, but at most 1. A hit takes RUN_DECAY off it. At LEAST_RUN it is a shift."""
WARINESS, WARY_FOR = 1.25, 16384.0
"""Runs are usual in some streams, so each shift raises the bar by this factor. That wears off over so many labels of
each key."""
QUIET_FOR = 128.0
"""A key that has shifted is left alone for so many of its labels."""


@jitable
def watch(state: IntervalState, row: int, forecast: Forecast, label: float) -> int:
    """Returns the event's flags."""
    lower, upper = forecast.lower, forecast.upper
    if state.miss_rate > WATCHED_MISS_RATE and (label < lower or label > upper):
        wider = bounds(state, forecast.group, forecast.prediction, forecast.below, forecast.above, WATCHED)
        lower, upper = min(lower, wider[0]), max(upper, wider[1])
    if not (label < lower) | (label > upper):
        state.run[row] -= minimum(maximum(state.run[row], -RUN_DECAY), RUN_DECAY)
        return 0
    if state.errors[forecast.group] < FEWEST_ERRORS or forecast.labels < FEWEST_LABELS:
        return 0
    widths = widths_outside(state, forecast.prediction, lower, upper, label)
    has_run = row != POOLED or not state.has_keys  # Under --by, the pooled row stands in for any new key.
    if has_run and _completes_run(state, row, widths):
        return ANOMALOUS | SHIFTED
    return ANOMALOUS if abs(widths) > FAR else 0


@jitable
def widths_outside(state: IntervalState, prediction: float, lower: float, upper: float, label: float) -> float:
    """How far a missed label lies above its interval, or if negative below it."""
    width = error_of(state, lower, upper)
    if lower <= 0 < label and not state.has_negative:
        width += width_among_zeros(state, prediction, label)
    return error_of(state, upper if label > upper else lower, label) / width


@jitable
def _completes_run(state: IntervalState, row: int, widths: float) -> bool:
    """Add a miss to the row's run. Returns whether that makes a shift."""
    seen = state.seen[row]
    if seen < max(state.quiet_until[row], FEWEST_ERRORS):
        return False
    run = state.run[row] = (state.run[row] if state.run[row] * widths > 0 else 0.0) + min(max(widths, -1.0), 1.0)
    since_shift = (state.labels - state.shifted_at) / (WARY_FOR * max(state.labels / seen, 1.0))
    bar = LEAST_RUN + state.wariness / (1 + since_shift)
    if abs(run) < bar:
        return False
    state.wariness, state.shifted_at = bar * WARINESS - LEAST_RUN, state.labels
    state.run[row], state.quiet_until[row] = 0.0, seen + QUIET_FOR + state.delay * seen / state.labels
    return True
