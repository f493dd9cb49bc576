"""How many scales an interval reaches to each side: a quantile of the earlier errors, each over its own scale.

This is conformal prediction with normalised scores (Lei et al., 2018) on a histogram that forgets. The level at which
it is read is corrected by the misses of the intervals that were served, as in adaptive conformal inference (Gibbs and
Candès, 2021). That keeps the long-run coverage right however the errors drift. For a coverage of 1 − α:

    tilt += gain · (α − [the label was missed])
    logit(α′) = logit(α) + tilt
    reach = the score on that side beyond which lies α′ / 2 of all scores

For the lasting θ, a tilt above 0 counts as 0. A calm spell would narrow its intervals, and a saved model hears of no
miss that would widen them again once the spell is over.
"""

import math

import numpy as np

from streamreg.models.intervals.state import (
    ABOVE,
    LASTING,
    LEAST_OCTAVE,
    LONE,
    OCTAVES,
    SERVED,
    WATCHED,
    WATCHED_MISS_RATE,
    IntervalState,
)
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, exp, floats, log, total

GAIN = 0.005
"""The tilt's step, per standard deviation of a miss."""
EARLY_HASTE, EARLY = 5.0, 250.0
"""The gain starts 5 times higher, and half of that is left after 250 errors, so that a short stream is covered too."""
LEAST_TILT, MOST_TILT = -3.0, 1.0
"""At the upper limit, one side may have about all the misses that are due to both."""
_FIRST_BIN = (1023 + LEAST_OCTAVE) * WIDTH


@jitable
def count_score(state: IntervalState, group: int, side: int, score: float, weight: float) -> None:
    """A float's exponent and next three bits are its bin."""
    at = (np.float64(score).view(np.int64) >> 49) - _FIRST_BIN
    floats(state.histograms[group][side])[min(max(at, 0), OCTAVES * WIDTH - 1)] += weight
    state.mass[group] += weight


@jitable
def retilt(state: IntervalState, group: int) -> None:
    """Late labels get smaller steps, or the correction would overshoot before it heard of its effect."""
    variance = state.miss_rate * (1 - state.miss_rate)
    haste = 1 + EARLY_HASTE / (1 + state.errors[group] / EARLY)
    gain = min(GAIN * haste / math.sqrt(variance * (1 + state.delay / 10)), 0.3 / (variance * (state.delay + 1)))
    state.tilt[group] = min(max(state.tilt[group] + gain * state.spare_misses[group], LEAST_TILT), MOST_TILT)
    state.spare_misses[group] = 0.0


@jitable
def read_reach(state: IntervalState, group: int) -> None:
    reach = floats(state.reach + group)
    for at in range(LONE + 1):
        reach[SERVED + at] = reach[WATCHED + at] = _reach(state, group, at, state.miss_rate)
        if state.miss_rate > WATCHED_MISS_RATE:
            reach[WATCHED + at] = _reach(state, group, at, WATCHED_MISS_RATE)


@jitable
def _reach(state: IntervalState, group: int, at: int, miss_rate: float) -> float:
    tilt = min(state.tilt[group], 0.0) if group >= LASTING else state.tilt[group]
    odds = miss_rate / (1 - miss_rate) * exp(tilt)
    rate = odds / (1 + odds)
    beyond = (rate if at == LONE else rate / 2) * (state.mass[group] + 1) - 0.5
    reach = _quantile(state, group, min(at, ABOVE), max(beyond, 1e-9))
    if beyond < 0.5:  # Too few errors to show this quantile, so a wide Laplace distribution sets a floor.
        reach = max(reach, -log(rate) * (1 + 3 / (state.mass[group] + 1)))
    return float(reach)


@jitable
def fade(state: IntervalState, group: int, kept: float) -> None:
    state.mass[group] *= kept
    for side in range(2):
        for octave in range(OCTAVES):
            state.histograms[group][side][octave] *= kept


@jitable
def _quantile(state: IntervalState, group: int, side: int, beyond: float) -> float:
    """The score above which this side has that much mass."""
    histogram = state.histograms[group][side]
    for octave in range(OCTAVES - 1, -1, -1):
        mass = total(histogram[octave])
        if mass < beyond:
            beyond -= mass
            continue
        bins = floats(histogram + octave)
        for at in range(WIDTH - 1, -1, -1):
            if bins[at] >= beyond:
                return float(1 + (at + 1 - beyond / bins[at]) / WIDTH) * (1 << octave) * 2.0**LEAST_OCTAVE
            beyond -= bins[at]
        return (1 << octave) * 2.0**LEAST_OCTAVE
    return 0.0
