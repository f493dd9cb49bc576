"""Tells a label that is far outside its interval, and a run of misses on one side, which is a shift in level.

The run is a cumulative sum (Page, 1954) for each key. It sees a shift that the model follows within a few events, and
that the loss of all keys together would not show.
"""

from streamreg.models.intervals.state import ANOMALOUS, SHIFTED, IntervalState
from streamreg_base.compiled import jitable
from streamreg_base.vector import maximum, minimum

FAR = 0.75
"""In widths of the interval. For normal errors and a coverage of 90%, that is 4.1 standard deviations in all."""
FEWEST_ERRORS, FEWEST_LABELS = 30, 50
"""Nothing is judged by an interval that rests on fewer errors of its group, or fewer labels of the stream."""
RUN_DECAY, LEAST_RUN = 0.25, 2.5
"""A miss adds its widths to the run, but at most 1; a hit takes the first off it; and the second is a shift."""
WARINESS, WARY_FOR, QUIET_FOR = 1.25, 16384.0, 128.0
"""Where runs are usual, each shift raises the bar by this factor, which wears off over so many labels of each key.

A key that has shifted is then left alone for so many of its labels.
"""


@jitable
def note_hit(state: IntervalState, row: int) -> None:
    state.run[row] -= minimum(maximum(state.run[row], -RUN_DECAY), RUN_DECAY)


@jitable
def note_miss(state: IntervalState, row: int, group: int, labels: float, widths: float, has_run: bool) -> int:
    """Returns the event's flags. `widths` is how far the label is above the interval, or if negative below."""
    if state.errors[group] < FEWEST_ERRORS or labels < FEWEST_LABELS:
        return 0
    flags = ANOMALOUS if abs(widths) > FAR else 0
    if not has_run or state.seen[row] < max(state.quiet_until[row], FEWEST_ERRORS):
        return flags
    run = state.run[row] = (state.run[row] if state.run[row] * widths > 0 else 0.0) + min(max(widths, -1.0), 1.0)
    bar = LEAST_RUN + state.wariness / (
        1 + (state.labels - state.shifted_at) / (WARY_FOR * max(state.labels / state.seen[row], 1.0))
    )
    if abs(run) < bar:
        return flags
    state.wariness, state.shifted_at = bar * WARINESS - LEAST_RUN, state.labels
    state.run[row], state.quiet_until[row] = (
        0.0,
        state.seen[row] + QUIET_FOR + state.delay * state.seen[row] / state.labels,
    )
    return ANOMALOUS | SHIFTED
