"""Forecasts the size of an event's error, on each side of its prediction.

    scale = s · exp(w · f)

s is the key's mean absolute error. The features f are logarithms: of its recent errors over s, of all keys' errors over
s, and of where the prediction lies among the key's others. The weights w are those of a gamma regression of the errors'
sizes with a log link (McCullagh and Nelder, 1989). With r an error's size over its scale, Newton's step is

    w += (Σ max(r, 1) f fᵀ)⁻¹ Σ (r − 1) f
"""

import math

from streamreg.models.intervals.state import AGES, LASTING, POOLED, IntervalState
from streamreg.models.intervals.vectors import item, rough_exp, rough_log, vector_of
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Real, floats, maximum, minimum, total

SLOW, MEDIUM, FAST, BIAS = 1 / 1024, 1 / 32, 1 / 4, 1 / 4
"""The rates of the running means."""
OUTLIER = 5.0
"""An error counts as at most so many usual ones."""
WIDEST_GAP = 16.0
"""The slow mean stays within this factor of the medium one, so that a key's first wild errors are soon forgotten."""
STRANGE_RISE, STRANGE_FALL, STRANGE_RUN = 30.0, 1000.0, 3
"""The means start again after 3 errors running that are 30 times as large or 1000 times as small, as in new units."""
LASTING_RISE = 0.8
"""The lasting θ's s is at least this share of the medium mean, as the slow one takes thousands of labels to rise."""
NEW_KEY_SPREAD = 0.25
"""A key without labels may differ from the others as they do from each other, so its s gains this much of that."""
_TINY, _ROUNDING, _MOST_RATIO, _MOST_EXPONENT = 1e-290, 1e-13, 1e12, 40.0


@jitable
def age_of(state: IntervalState, row: int) -> int:
    if not state.has_keys:
        return AGES - 1
    seen = state.seen[row] if row != POOLED else 0.0
    return int(seen > 0) + int(seen > 2) + int(seen > 7) + int(seen > 31)


@jitable
def features_of(state: IntervalState, row: int, prediction: float, group: int) -> tuple[float, Real]:
    """s and f. A θ that no longer learns is told no recent errors, so its groups have no features of them."""
    floor = _ROUNDING * (1.0 if state.is_relative else abs(prediction)) + _TINY
    slow, pooled = state.slow_error[row] + floor, state.slow_error[POOLED] + floor
    medium, fast, bias = state.medium_error[row] + floor, state.fast_error[row] + floor, state.bias[row]
    if group >= LASTING:
        slow = maximum(slow, LASTING_RISE * medium)
        pooled = maximum(pooled, LASTING_RISE * state.medium_error[POOLED])
        medium, fast, bias = slow, slow, 0.0
    magnitude, distance = state.magnitude[row] + _TINY, prediction - state.centre[row]
    spread = state.spread[row] + 0.05 * abs(distance) + (_TINY if state.is_relative else 0.5 * slow)
    numerators = (
        math.e,  # The intercept.
        0.95 * medium + 0.05 * slow,  # The recent errors.
        0.8 * fast + 0.2 * medium,  # The last few errors.
        pooled,  # All keys' errors.
        0.95 * minimum(abs(prediction), 100 * magnitude) + 0.05 * magnitude,  # The prediction's size.
        spread + maximum(distance, 0.0),  # How unusually high it is.
        spread + maximum(-distance, 0.0),  # How unusually low.
        fast + 0.5 * bias,  # The side that the last few errors were on.
    )
    denominators = (1.0, slow, medium, slow, magnitude, spread, spread, fast - 0.5 * bias)
    ratios = vector_of(numerators) / vector_of(denominators)
    is_new_key = state.has_keys and row == POOLED and not state.is_relative
    base = slow + NEW_KEY_SPREAD * state.spread[row] if is_new_key else slow
    return base, rough_log(minimum(maximum(ratios, 1 / _MOST_RATIO), _MOST_RATIO))


@jitable
def scale_of(state: IntervalState, group: int, side: int, base: float, features: Real) -> float:
    exponent = total(state.weights[group][side] * features)
    return base * rough_exp(minimum(maximum(exponent, -_MOST_EXPONENT), _MOST_EXPONENT))


@jitable
def follow_error(state: IntervalState, row: int, prediction: float, error: float, present: float) -> None:
    """Add an event to a row's running means. They forget their first events faster than a plain mean would.

    `present` is the error that the model would make now. With late labels it tells sooner that a change was followed,
    so only the medium mean is of the errors that were served.
    """
    slow, medium, fast = state.slow_error[row], state.medium_error[row], state.fast_error[row]
    usual, count = maximum(slow, fast), state.averaged[row] + 1
    # In the pooled row keys of different scales take turns, so it restarts only early on, after a wild first label.
    may_restart = row != POOLED or not state.has_keys or count < 1 / MEDIUM
    is_strange = (abs(present) > STRANGE_RISE * usual) | (abs(present) * STRANGE_FALL < fast)
    state.strange[row] = state.strange[row] + 1 if is_strange and may_restart else 0.0
    if state.strange[row] >= STRANGE_RUN:
        count, state.strange[row], slow, medium, fast, state.bias[row] = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
        state.centre[row] = state.spread[row] = state.magnitude[row] = 0.0
    state.seen[row] += 1
    state.averaged[row], early = count, 2 / (count + 1) if count < 2 / SLOW else 0.0
    most = OUTLIER * usual if count > 2 else math.inf
    size, present = minimum(abs(error), most), minimum(maximum(present, -most), most)
    medium += maximum(early, MEDIUM) * (size - medium)
    rate = maximum(early, SLOW)
    state.slow_error[row] = minimum(slow + rate * (abs(present) - slow), WIDEST_GAP * medium)
    state.medium_error[row] = medium
    state.fast_error[row] = fast + maximum(early, FAST) * (abs(present) - fast)
    state.bias[row] += maximum(early, BIAS) * (present - state.bias[row])
    state.centre[row] += rate * (prediction - state.centre[row])
    state.spread[row] += rate * (abs(prediction - state.centre[row]) - state.spread[row])
    state.magnitude[row] += rate * (abs(prediction) - state.magnitude[row])


@jitable
def clear_row(state: IntervalState, row: int) -> None:
    """For a key that takes another's slot."""
    state.seen[row] = state.slow_error[row] = state.medium_error[row] = state.fast_error[row] = 0.0
    state.bias[row] = state.centre[row] = state.spread[row] = state.magnitude[row] = 0.0
    state.run[row] = state.quiet_until[row] = state.averaged[row] = state.strange[row] = 0.0


@jitable
def note_size(state: IntervalState, group: int, side: int, features: Real, score: float) -> None:
    """`score` is the error's size over its scale. The weights move only in `refit`."""
    score = minimum(score, OUTLIER)
    state.gradients[group][side] += features * (score - 1)
    # Fisher's information would have 1 for the score, with which a run of large errors would make the step overshoot.
    information, curved = state.information[group][side], features * maximum(score, 1.0)
    for j in range(WIDTH):
        information[j] += curved * item(features, j)


@jitable
def refit(state: IntervalState, group: int, side: int, kept: float) -> None:
    """One Gauss-Seidel sweep towards Newton's step. What is left of the gradient waits for the next."""
    information = state.information[group][side]
    gradient, weights = floats(state.gradients[group] + side), floats(state.weights[group] + side)
    for j in range(WIDTH):
        step = gradient[j] / floats(information + j)[j]
        weights[j] += step
        state.gradients[group][side] -= information[j] * step
        information[j] *= kept
        floats(information + j)[j] += (1 - kept) * item(state.prior_information, j)
