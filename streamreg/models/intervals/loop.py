"""The compiled loops: give each event its interval, and judge that interval when the label comes."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.learners import contract
from streamreg.learners.state.access import opener
from streamreg.models.intervals.alarms import FAR, note_hit, note_miss
from streamreg.models.intervals.packing import item
from streamreg.models.intervals.quantiles import count_score, fade, read_reach, retilt
from streamreg.models.intervals.scale import (
    OUTLIER,
    STRANGE_RISE,
    age_of,
    features_of,
    follow,
    forget,
    note_size,
    refit,
    scale_of,
)
from streamreg.models.intervals.state import (
    ABOVE,
    ANOMALOUS,
    BELOW,
    FIXED_SIZES,
    LASTING,
    LIVE,
    LONE,
    MAGNITUDES,
    POOLED,
    SERVED,
    WATCHED,
    WATCHED_MISS_RATE,
    IntervalState,
)
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers
from streamreg_base.vector import WIDTH, Pointer, Real, exp, floats, load, log, maximum, minimum, pointer, where

PREDICTION, LOWER, UPPER = range(3)
"""The columns of an answer."""
_BASE, _RECENT, _GROUP, _LABELS, _FEATURES = range(3, 8)
MEMO_SIZE = _FEATURES + WIDTH
"""A memo starts with the answer."""
REFRESH, ALWAYS_FRESH = 64, 256
"""A group's weights and reach are worked out at each of its first errors, and then once in so many."""
LIVE_MEMORY, LASTING_MEMORY = 8192.0, 32768.0
"""A group weights its errors by their number, and so by recency, until it remembers so many."""
FEWEST_FOR_SCALE, FEWEST_FOR_KEYS, FEWEST_FOR_FLOOR = 4, 30, 30
"""Labels of the stream: before its errors are counted, the same with keys, and before none is taken to be negative."""
FEWEST_FOR_WILD = 30
ZERO_MEMORY, MOST_WEIGHT = 512.0, 10.0
ALL_COUNTED, SAMPLING = 32768, 7
"""After so many errors, one in so many is counted, though every miss is. A prime keeps step with no calendar."""
YOUNG = 2048
"""Until then its histogram forgets twice as fast, as the model and the scales still change much."""
SURGE = 2.0
POSITIVES_IN_WIDTH = 6.0
"""Among zeros, a label is then far at 4.5 times the others' mean, which 1% of an exponential distribution exceeds."""
_HAS_LASTING = contract.LASTING

_open = opener(IntervalState, **FIXED_SIZES)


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
    labels: float
    """How many the stream had had."""


@jitable
def _row_of(state: IntervalState, key_slots: NDArray[np.int32], i: int) -> int:
    """The pooled one for a key that has had no label."""
    row = key_slots[i] + 1 if state.has_keys else POOLED
    return row if 0 < row < state.rows and state.seen[row] > 0 else POOLED


@jitable
def _magnitude(prediction: float) -> int:
    exponent = int(np.float64(prediction).view(np.int64) >> 52) - 1023
    return min(max(exponent + MAGNITUDES // 2, 0), MAGNITUDES - 1)


@jitable
def _bounds(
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
        if state.zero_rates[_magnitude(prediction)] > state.miss_rate / 2:
            lower, upper = 0.0, prediction + above * reach[LONE]
        lower, upper = minimum(maximum(lower, 0.0), prediction), maximum(upper, 0.0)
    lower, upper = maximum(lower, -MAX_MAGNITUDE), minimum(upper, MAX_MAGNITUDE)
    if not state.labels:
        lower = upper = math.nan
    return lower, upper


@jitable
def _forecast(state: IntervalState, row: int, prediction: float, first_group: int, interval: int) -> Forecast:
    group = first_group + age_of(state, row)
    base, features = features_of(state, row, prediction, group)
    below, above = scale_of(state, group, BELOW, base, features), scale_of(state, group, ABOVE, base, features)
    lower, upper = _bounds(state, group, prediction, below, above, interval)
    return Forecast(prediction, lower, upper, group, base, features, below, above, state.labels)


@jitable
def _write(answer: Pointer, forecast: Forecast) -> None:
    answer[PREDICTION], answer[LOWER], answer[UPPER] = forecast.prediction, forecast.lower, forecast.upper


@jitable
def _remember(state: IntervalState, row: int, memo: Pointer, forecast: Forecast) -> None:
    _write(memo, forecast)
    memo[_RECENT] = state.medium_error[row]
    memo[_BASE], memo[_GROUP], memo[_LABELS] = forecast.base, forecast.group, state.labels
    for j in range(WIDTH):
        memo[_FEATURES + j] = item(forecast.features, j)


@jitable
def _recall(state: IntervalState, row: int, memo: Pointer) -> Forecast:
    """The scales are by today's weights, whose fit thus waits for no label.

    If the errors have surged since, later intervals are wider already. So the scales grow too, or it would count twice.
    """
    group, base, features = min(max(int(memo[_GROUP]), 0), LASTING - 1), memo[_BASE], load(memo + _FEATURES, 0, WIDTH)
    if state.medium_error[row] > SURGE * memo[_RECENT] > 0 and group == age_of(state, row):
        base *= state.medium_error[row] / (SURGE * memo[_RECENT])
    below, above = scale_of(state, group, BELOW, base, features), scale_of(state, group, ABOVE, base, features)
    return Forecast(memo[PREDICTION], memo[LOWER], memo[UPPER], group, base, features, below, above, memo[_LABELS])


@jitable
def _error(state: IntervalState, prediction: float, label: float) -> float:
    return float(log(max(label, 1e-300)) - log(max(prediction, 1e-300))) if state.is_relative else label - prediction


@jitable
def _judge(state: IntervalState, forecast: Forecast, label: float, error: float, weight: float) -> None:
    group, side = forecast.group, int(error > 0)
    # An exact hit says nothing of an error's size. Nor do a stream's first errors say what a new key's will be.
    if not error or forecast.labels < (FEWEST_FOR_KEYS if state.has_keys else FEWEST_FOR_SCALE):
        return
    state.spare_misses[group] += weight * (state.miss_rate - ((label < forecast.lower) | (label > forecast.upper)))
    if state.errors[group] >= ALL_COUNTED and int(state.labels) % SAMPLING:
        return
    score = abs(error) / where(error > 0, forecast.above, forecast.below)
    # After a start of equal labels the scale is about 0. Among few scores, the next one would set the reach.
    if score > STRANGE_RISE and state.errors[group] < FEWEST_FOR_WILD:
        return
    note_size(state, group, side, forecast.features, score)
    count_score(state, group, side, score, weight)
    errors = state.errors[group] = state.errors[group] + 1
    if errors <= ALWAYS_FRESH or int(errors) % REFRESH == 0:
        memory = min(errors + REFRESH, LASTING_MEMORY if group >= LASTING else LIVE_MEMORY)
        kept = 1 - (1 if errors <= ALWAYS_FRESH else REFRESH) / memory
        for own in range(2):
            refit(state, group, own, kept)
        fade(state, group, kept * kept if errors < YOUNG else kept)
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
        if label > 0 and state.zero_rates[at] > 0:
            typical, positives = state.positive_means[at], max(count * (1 - state.zero_rates[at]), 1.0)
            state.positive_means[at] += (min(label, OUTLIER * (typical or label)) - typical) / positives


@jitable
def _widths_outside(state: IntervalState, prediction: float, lower: float, upper: float, label: float) -> float:
    """For a label that the interval missed; negative below it."""
    width = _error(state, lower, upper)
    if lower <= 0 < label and not state.has_negative:
        # Where most labels are 0, the interval may hold little else, and yet an ordinary count is no anomaly.
        # A magnitude that is seldom predicted knows little, so its neighbours are asked too.
        at, zero_rate, positive = _magnitude(prediction), 0.0, 0.0
        for near in range(max(at - 1, 0), min(at + 2, MAGNITUDES)):
            zero_rate, positive = max(zero_rate, state.zero_rates[near]), max(positive, state.positive_means[near])
        width += POSITIVES_IN_WIDTH * zero_rate**2 * (positive or label)
    return _error(state, upper if label > upper else lower, label) / width


@jitable
def _relative_weight(state: IntervalState, weight: float) -> float:
    if weight == state.mean_weight:
        return 1.0
    state.mean_weight += (weight - state.mean_weight) / min(state.labels + 1, LIVE_MEMORY)
    return float(min(weight / state.mean_weight, MOST_WEIGHT))


@jitable
def _watch(state: IntervalState, row: int, forecast: Forecast, label: float) -> int:
    """Returns the event's flags."""
    lower, upper = forecast.lower, forecast.upper
    if state.miss_rate > WATCHED_MISS_RATE and (label < lower or label > upper):
        wider = _bounds(state, forecast.group, forecast.prediction, forecast.below, forecast.above, WATCHED)
        lower, upper = min(lower, wider[0]), max(upper, wider[1])
    if not (label < lower) | (label > upper):
        note_hit(state, row)
        return 0
    widths = _widths_outside(state, forecast.prediction, lower, upper, label)
    return note_miss(state, row, forecast.group, forecast.labels, widths, row != POOLED or not state.has_keys)


@functools.cache
def learning_loop(has_keys: bool, is_relative: bool, has_memos: bool) -> Callable[..., int]:
    """Compiled for each kind of job, which spares an ordinary one a fifth of its time."""
    open_state = opener(IntervalState, **FIXED_SIZES, has_keys=int(has_keys), is_relative=int(is_relative))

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
    ) -> int:
        """The events before `first` have no estimate. Returns how many `lasting_answers` there are."""
        state, done, said = open_state(address), 0, pointer(predictions)
        for i in range(len(targets)):
            label, has_memo = targets[i], has_memos and memo_rows[i] >= 0
            memo = pointer(memos) + (memo_rows[i] * memos.shape[1] if has_memo else 0)
            own = key_slots[i] + 1 if has_keys else POOLED
            if own < 0:
                own = -own
                forget(state, own)
            row, is_learned = _row_of(state, key_slots, i), label == label and weights[i] > 0 and i >= first
            weight = _relative_weight(state, weights[i]) if is_learned else 0.0
            if flags[i] & _HAS_LASTING:
                forecast = _forecast(state, row, lasting[i, 0], LASTING, SERVED)
                _write(pointer(lasting_answers) + 3 * done, forecast)
                done += 1
                if is_learned:
                    _judge(state, forecast, label, _error(state, forecast.prediction, label), weight)
            if has_memo and label == label and memo[LOWER] <= memo[UPPER]:
                forecast = _recall(state, row, memo)
                state.delay += (max(state.labels - memo[_LABELS], 0.0) - state.delay) / 16
            else:
                forecast = _forecast(state, row, said[i], LIVE, SERVED)
            _write(pointer(answers) + 3 * i, forecast)
            if has_memo and label != label:
                _remember(state, row, memo, forecast)
            if not is_learned:
                continue
            prediction, error = forecast.prediction, _error(state, forecast.prediction, label)
            present = _error(state, said[i], label) if has_memo else error
            _judge(state, forecast, label, error, weight)
            _note_label(state, prediction, label)
            state.labels += 1
            follow(state, POOLED, prediction, error, present)
            if own != POOLED:
                follow(state, own, prediction, error, present)
            flags[i] |= _watch(state, row, forecast, label)
        return done

    return compiled(learn_events, variant=repr((has_keys, is_relative, has_memos)))


@compiled
def answer_events(
    address: int, predictions: Floats, key_slots: NDArray[np.int32], interval: int, answers: Floats
) -> None:
    """Changes nothing."""
    state = _open(address)
    for i in range(len(predictions)):
        row, prediction, lower, upper = _row_of(state, key_slots, i), predictions[i, 0], 0.0, 0.0
        for first_group in range(LIVE, LASTING + 1, LASTING):
            share = state.freshness if first_group == LIVE else 1 - state.freshness
            if share:
                forecast = _forecast(state, row, prediction, first_group, interval)
                lower, upper = lower + share * forecast.lower, upper + share * forecast.upper
        answers[i, PREDICTION] = prediction
        answers[i, LOWER] = prediction if lower > prediction else lower
        answers[i, UPPER] = prediction if upper < prediction else upper


@compiled
def flag_anomalies(address: int, answers: Floats, targets: Floats, flags: NDArray[np.int32]) -> None:
    for i, label in enumerate(targets):
        prediction, lower, upper = answers[i, PREDICTION], answers[i, LOWER], answers[i, UPPER]
        if (label < lower or label > upper) and abs(
            _widths_outside(_open(address), prediction, lower, upper, label)
        ) > FAR:
            flags[i] = ANOMALOUS


@compiled
def read_reaches(address: int) -> None:
    for group in range(2 * LASTING):
        read_reach(_open(address), group)
