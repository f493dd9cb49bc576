"""The compiled loops: give each event its interval, and judge that interval when the label comes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.learners import contract
from streamreg.learners.state.access import opener
from streamreg.models.intervals.packing import item
from streamreg.models.intervals.quantiles import count_score, fade, read_reach, retilt
from streamreg.models.intervals.scale import age_of, features_of, follow, forget, note_size, refit, scale_of
from streamreg.models.intervals.state import ABOVE, BELOW, LASTING, LIVE, MAGNITUDES, POOLED, IntervalState
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers
from streamreg_base.vector import WIDTH, Pointer, Real, exp, load, log, maximum, minimum, pointer, where

PREDICTION, LOWER, UPPER = range(3)
"""The columns of an answer."""
_BASE, _GROUP, _LABELS, _FEATURES = range(3, 7)
MEMO_SIZE = _FEATURES + WIDTH
"""A memo starts with the answer."""
REFRESH, ALWAYS_FRESH = 64, 256
"""A group's weights and reach are worked out at each of its first errors, and then once in so many."""
LIVE_MEMORY, LASTING_MEMORY = 8192.0, 32768.0
"""A group weights its errors by their number, and so by recency, until it remembers so many."""
FEWEST_FOR_SCALE, FEWEST_FOR_FLOOR, ZERO_MEMORY, MOST_WEIGHT = 4, 30, 512.0, 10.0
_HAS_LASTING = contract.LASTING

_open = opener(IntervalState)


class Forecast(NamedTuple):
    """What is known of an event's error before its label."""

    prediction: float
    lower: float
    upper: float
    group: int
    base: float
    features: Real
    below: float
    above: float


@jitable
def _row_of(state: IntervalState, key_slots: NDArray[np.int32], i: int) -> int:
    """The pooled one for a key that has had no label."""
    row = key_slots[i] + 1 if state.has_keys else POOLED
    return row if 0 < row < state.rows and state.seen[row] > 0 else POOLED


@jitable
def _magnitude(prediction: float) -> int:
    exponent = (np.float64(prediction).view(np.int64) >> 52) - 1023
    return int(min(max(exponent + MAGNITUDES // 2, 0), MAGNITUDES - 1))


@jitable
def _forecast(state: IntervalState, row: int, prediction: float, first_group: int) -> Forecast:
    group = first_group + age_of(state, row)
    base, features = features_of(state, row, prediction, group)
    below, above = scale_of(state, group, BELOW, base, features), scale_of(state, group, ABOVE, base, features)
    down, up = below * state.reach[group][BELOW], above * state.reach[group][ABOVE]
    lower, upper = prediction - down, prediction + up
    if state.is_relative:
        lower, upper = min(prediction * exp(-down), prediction), max(prediction * exp(up), prediction)
    elif state.is_count or (state.labels >= FEWEST_FOR_FLOOR and not state.has_negative):
        # Where zeros are common, a bound just above 0 would miss them all. So all misses are left to the upper one.
        if state.zero_rates[_magnitude(prediction)] > state.miss_rate / 2:
            lower, upper = 0.0, prediction + above * state.lone_reach[group]
        lower, upper = minimum(maximum(lower, 0.0), prediction), maximum(upper, 0.0)
    lower, upper = maximum(lower, -MAX_MAGNITUDE), minimum(upper, MAX_MAGNITUDE)
    if not state.labels:
        lower = upper = math.nan
    return Forecast(prediction, lower, upper, group, base, features, below, above)


@jitable
def _write(answer: Pointer, forecast: Forecast) -> None:
    answer[PREDICTION], answer[LOWER], answer[UPPER] = forecast.prediction, forecast.lower, forecast.upper


@jitable
def _remember(state: IntervalState, memo: Pointer, forecast: Forecast) -> None:
    _write(memo, forecast)
    memo[_BASE], memo[_GROUP], memo[_LABELS] = forecast.base, forecast.group, state.labels
    for j in range(WIDTH):
        memo[_FEATURES + j] = item(forecast.features, j)


@jitable
def _recall(state: IntervalState, memo: Pointer) -> Forecast:
    """The scales are by today's weights, whose fit thus waits for no label."""
    group, base, features = min(max(int(memo[_GROUP]), 0), LASTING - 1), memo[_BASE], load(memo + _FEATURES, 0, WIDTH)
    below, above = scale_of(state, group, BELOW, base, features), scale_of(state, group, ABOVE, base, features)
    return Forecast(memo[PREDICTION], memo[LOWER], memo[UPPER], group, base, features, below, above)


@jitable
def _error(state: IntervalState, prediction: float, label: float) -> float:
    return float(log(max(label, 1e-300)) - log(max(prediction, 1e-300))) if state.is_relative else label - prediction


@jitable
def _judge(state: IntervalState, forecast: Forecast, label: float, error: float, weight: float) -> None:
    group, side = forecast.group, int(error > 0)
    if not error or state.labels < FEWEST_FOR_SCALE:  # An exact hit says nothing of an error's size.
        return
    score = abs(error) / where(error > 0, forecast.above, forecast.below)
    note_size(state, group, side, forecast.features, score)
    count_score(state, group, side, score, weight)
    state.spare_misses[group] += weight * (state.miss_rate - ((label < forecast.lower) | (label > forecast.upper)))
    errors = state.errors[group] = state.errors[group] + 1
    if errors <= ALWAYS_FRESH or int(errors) % REFRESH == 0:
        memory = min(errors + REFRESH, LASTING_MEMORY if group >= LASTING else LIVE_MEMORY)
        kept = 1 - (1 if errors <= ALWAYS_FRESH else REFRESH) / memory
        for own in range(2):
            refit(state, group, own, kept)
        fade(state, group, kept)
        retilt(state, group)
        read_reach(state, group)


@jitable
def _note_label(state: IntervalState, prediction: float, label: float) -> None:
    if label < 0:
        state.has_negative = 1.0
    if not state.has_negative:
        at = _magnitude(prediction)
        count = state.zero_counts[at] = min(state.zero_counts[at] + 1, ZERO_MEMORY)
        state.zero_rates[at] += ((label == 0) - state.zero_rates[at]) / count


@compiled
def learn_events(
    address: int,
    predictions: Floats,
    lasting: Floats,
    flags: NDArray[np.int32],
    targets: Floats,
    weights: Floats,
    key_slots: NDArray[np.int32],
    memos: Floats,
    memo_rows: Integers,
    first: int,
    answers: Floats,
    lasting_answers: Floats,
) -> None:
    """The events before `first` have no estimate. `lasting_answers` gets a row for each that is flagged LASTING."""
    state, done = _open(address), 0
    for i in range(len(targets)):
        label, has_memo = targets[i], len(memo_rows) > 0 and memo_rows[i] >= 0
        memo = pointer(memos) + (memo_rows[i] * memos.shape[1] if has_memo else 0)
        own = key_slots[i] + 1 if state.has_keys else POOLED
        if own < 0:
            own = -own
            forget(state, own)
        row, is_learned = _row_of(state, key_slots, i), label == label and weights[i] > 0 and i >= first
        weight = 1.0
        if is_learned and weights[i] != state.mean_weight:
            state.mean_weight += (weights[i] - state.mean_weight) / min(state.labels + 1, LIVE_MEMORY)
            weight = min(weights[i] / state.mean_weight, MOST_WEIGHT)
        error = prediction = 0.0
        # The lasting θ goes first, so that the live one's forecast is left for the running means.
        for first_group in range(LASTING if flags[i] & _HAS_LASTING else LIVE, -1, -LASTING):
            if first_group == LIVE and has_memo and label == label and memo[LOWER] <= memo[UPPER]:
                forecast = _recall(state, memo)
                state.delay += (max(state.labels - memo[_LABELS], 0.0) - state.delay) / 16
            else:
                forecast = _forecast(
                    state, row, predictions[i, 0] if first_group == LIVE else lasting[i, 0], first_group
                )
            if first_group == LIVE:
                _write(pointer(answers) + 3 * i, forecast)
                if has_memo and label != label:
                    _remember(state, memo, forecast)
            else:
                _write(pointer(lasting_answers) + 3 * done, forecast)
                done += 1
            if is_learned:
                prediction, error = forecast.prediction, _error(state, forecast.prediction, label)
                _judge(state, forecast, label, error, weight)
        if is_learned:
            _note_label(state, prediction, label)
            state.labels += 1
            present = _error(state, predictions[i, 0], label) if has_memo else error
            follow(state, POOLED, prediction, error, present)
            if own != POOLED:
                follow(state, own, prediction, error, present)


@compiled
def answer_events(address: int, predictions: Floats, key_slots: NDArray[np.int32], answers: Floats) -> None:
    """Changes nothing."""
    state = _open(address)
    for i in range(len(predictions)):
        row, prediction, lower, upper = _row_of(state, key_slots, i), predictions[i, 0], 0.0, 0.0
        for first_group in range(LIVE, LASTING + 1, LASTING):
            share = state.freshness if first_group == LIVE else 1 - state.freshness
            if share:
                forecast = _forecast(state, row, prediction, first_group)
                lower, upper = lower + share * forecast.lower, upper + share * forecast.upper
        answers[i, PREDICTION] = prediction
        answers[i, LOWER] = prediction if lower > prediction else lower
        answers[i, UPPER] = prediction if upper < prediction else upper


@compiled
def read_reaches(address: int) -> None:
    for group in range(2 * LASTING):
        read_reach(_open(address), group)
