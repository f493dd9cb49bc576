"""An event's interval, and the memo that keeps it until a late label comes."""

import math
from typing import NamedTuple

from streamreg.models.intervals.scale import age_of, features_of, scale_of
from streamreg.models.intervals.state import ABOVE, BELOW, LASTING, LONE, IntervalState
from streamreg.models.intervals.vectors import item
from streamreg.models.intervals.zeros import zero_rate
from streamreg_base.compiled import jitable
from streamreg_base.rows import MAX_MAGNITUDE
from streamreg_base.vector import WIDTH, Pointer, Real, exp, floats, load, log, maximum, minimum

PREDICTION, LOWER, UPPER = range(3)
"""The columns of an answer."""
_BASE, _RECENT, _GROUP, _LABELS, _FEATURES = range(3, 8)
MEMO_SIZE = _FEATURES + WIDTH
"""A memo starts with the answer."""
FEWEST_FOR_FLOOR = 30
"""After so many labels, none of them negative, the lower bound stops at 0."""
SURGE = 2.0


class Forecast(NamedTuple):
    """What is known of an event's error before its label."""

    prediction: float
    lower: float
    upper: float
    group: int
    base: float
    features: Real
    """s and f of `streamreg.models.intervals.scale`."""
    below: float
    above: float
    """The scale on each side."""
    labels: float
    """How many the stream had had."""


@jitable
def bounds(
    state: IntervalState, group: int, prediction: float, below: float, above: float, interval: int
) -> tuple[float, float]:
    """`below` and `above` are the scales, and `interval` is SERVED or WATCHED."""
    reach = floats(state.reach + group) + interval
    down, up = below * reach[BELOW], above * reach[ABOVE]
    lower, upper = prediction - down, prediction + up
    if state.is_relative:
        lower, upper = min(prediction * exp(-down), prediction), max(prediction * exp(up), prediction)
    elif state.is_count or (state.labels >= FEWEST_FOR_FLOOR and not state.has_negative):
        # Where zeros are common, a bound just above 0 would miss them all. So all misses are left to the upper one.
        if zero_rate(state, prediction) > state.miss_rate / 2:
            lower, upper = 0.0, prediction + above * reach[LONE]
        lower, upper = minimum(maximum(lower, 0.0), prediction), maximum(upper, 0.0)
    lower, upper = maximum(lower, -MAX_MAGNITUDE), minimum(upper, MAX_MAGNITUDE)
    if not state.labels:
        lower = upper = math.nan
    return lower, upper


@jitable
def forecast_of(state: IntervalState, row: int, prediction: float, first_group: int, interval: int) -> Forecast:
    group = first_group + age_of(state, row)
    base, features = features_of(state, row, prediction, group)
    below, above = scale_of(state, group, BELOW, base, features), scale_of(state, group, ABOVE, base, features)
    lower, upper = bounds(state, group, prediction, below, above, interval)
    return Forecast(prediction, lower, upper, group, base, features, below, above, state.labels)


@jitable
def write_answer(answer: Pointer, forecast: Forecast) -> None:
    answer[PREDICTION], answer[LOWER], answer[UPPER] = forecast.prediction, forecast.lower, forecast.upper


@jitable
def write_memo(state: IntervalState, row: int, memo: Pointer, forecast: Forecast) -> None:
    write_answer(memo, forecast)
    memo[_RECENT] = state.medium_error[row]
    memo[_BASE], memo[_GROUP], memo[_LABELS] = forecast.base, forecast.group, state.labels
    for j in range(WIDTH):
        memo[_FEATURES + j] = item(forecast.features, j)


@jitable
def read_memo(state: IntervalState, row: int, memo: Pointer) -> Forecast:
    """The bounds are those that were served. The scales use today's weights, so that their fit does not lag.

    If the errors have surged since, the running means have widened later intervals already. The scales then grow too,
    or the histogram would widen them a second time.
    """
    group, base, features = min(max(int(memo[_GROUP]), 0), LASTING - 1), memo[_BASE], load(memo + _FEATURES, 0, WIDTH)
    if state.medium_error[row] > SURGE * memo[_RECENT] > 0 and group == age_of(state, row):
        base *= state.medium_error[row] / (SURGE * memo[_RECENT])
    below, above = scale_of(state, group, BELOW, base, features), scale_of(state, group, ABOVE, base, features)
    return Forecast(memo[PREDICTION], memo[LOWER], memo[UPPER], group, base, features, below, above, memo[_LABELS])


@jitable
def error_of(state: IntervalState, prediction: float, label: float) -> float:
    return float(log(max(label, 1e-300)) - log(max(prediction, 1e-300))) if state.is_relative else label - prediction
