"""The compiled loops: give each event its interval, and judge that interval when the label comes."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamreg.learners import contract
from streamreg.learners.state.access import opener
from streamreg.models.intervals.alarms import FAR, watch, widths_outside
from streamreg.models.intervals.forecast import (
    LOWER,
    PREDICTION,
    UPPER,
    Forecast,
    error_of,
    forecast_of,
    read_memo,
    write_answer,
    write_memo,
)
from streamreg.models.intervals.quantiles import count_score, fade, read_reach, retilt
from streamreg.models.intervals.scale import STRANGE_RISE, clear_row, follow_error, note_size, refit
from streamreg.models.intervals.state import ANOMALOUS, FIXED_SIZES, LASTING, LIVE, POOLED, SERVED, IntervalState
from streamreg.models.intervals.zeros import follow_zeros
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import pointer, where

REFRESH, ALWAYS_FRESH = 64, 256
"""A group's weights and reach are worked out once in 64 errors, and at each of its first 256."""
LIVE_MEMORY, LASTING_MEMORY = 8192.0, 32768.0
"""A group's n-th error has a weight in proportion to n, until it remembers this many."""
YOUNG = 2048
"""Before so many errors a histogram forgets twice as fast, as the model and the scales still change much."""
FEWEST_FOR_SCALE, FEWEST_FOR_KEYS = 4, 30
"""The errors of a stream's first labels are not counted: this many without keys, and this many with them."""
FEWEST_FOR_WILD = 30
"""Until a group has so many errors, it leaves out the wild ones."""
MOST_WEIGHT = 10.0
ALL_COUNTED, SAMPLING = 32768, 7
"""After so many errors, one in so many is counted, though every miss is. A prime keeps step with no calendar."""
DELAY_HORIZON = 16
_HAS_LASTING = contract.LASTING

_open = opener(IntervalState, **FIXED_SIZES)


@jitable
def _row_of(state: IntervalState, key_slots: NDArray[np.int32], i: int) -> int:
    """The pooled one for a key that has had no label."""
    row = key_slots[i] + 1 if state.has_keys else POOLED
    return row if 0 < row < state.rows and state.seen[row] > 0 else POOLED


@jitable
def _learn_error(state: IntervalState, forecast: Forecast, label: float, error: float, weight: float) -> None:
    group, side = forecast.group, int(error > 0)
    # An exact hit says nothing of an error's size. Nor do a stream's first errors say what a new key's will be.
    if not error or forecast.labels < (FEWEST_FOR_KEYS if state.has_keys else FEWEST_FOR_SCALE):
        return
    state.spare_misses[group] += weight * (state.miss_rate - ((label < forecast.lower) | (label > forecast.upper)))
    if state.errors[group] >= ALL_COUNTED and int(state.labels) % SAMPLING:
        return
    score = abs(error) / where(error > 0, forecast.above, forecast.below)
    # After a start of equal labels the scale is about 0, so this one huge score would set the reach.
    if score > STRANGE_RISE and state.errors[group] < FEWEST_FOR_WILD:
        return
    note_size(state, group, side, forecast.features, score)
    count_score(state, group, side, score, weight)
    errors = state.errors[group] = state.errors[group] + 1
    if errors <= ALWAYS_FRESH or int(errors) % REFRESH == 0:
        memory = min(errors + REFRESH, LASTING_MEMORY if group >= LASTING else LIVE_MEMORY)
        kept = 1 - (1 if errors <= ALWAYS_FRESH else REFRESH) / memory
        for each_side in range(2):
            refit(state, group, each_side, kept)
        fade(state, group, kept * kept if errors < YOUNG else kept)
        retilt(state, group)
        read_reach(state, group)


@jitable
def _relative_weight(state: IntervalState, weight: float) -> float:
    if weight == state.mean_weight:
        return 1.0
    state.mean_weight += (weight - state.mean_weight) / min(state.labels + 1, LIVE_MEMORY)
    return float(min(weight / state.mean_weight, MOST_WEIGHT))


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
            if own < 0:  # The slot goes to a new key.
                own = -own
                clear_row(state, own)
            row, is_learned = _row_of(state, key_slots, i), label == label and weights[i] > 0 and i >= first
            weight = _relative_weight(state, weights[i]) if is_learned else 0.0
            if flags[i] & _HAS_LASTING:
                forecast = forecast_of(state, row, lasting[i, 0], LASTING, SERVED)
                write_answer(pointer(lasting_answers) + 3 * done, forecast)
                done += 1
                if is_learned:
                    _learn_error(state, forecast, label, error_of(state, forecast.prediction, label), weight)
            if has_memo and label == label and memo[LOWER] <= memo[UPPER]:
                forecast = read_memo(state, row, memo)
                state.delay += (max(state.labels - forecast.labels, 0.0) - state.delay) / DELAY_HORIZON
            else:
                forecast = forecast_of(state, row, said[i], LIVE, SERVED)
            write_answer(pointer(answers) + 3 * i, forecast)
            if has_memo and label != label:
                write_memo(state, row, memo, forecast)
            if not is_learned:
                continue
            prediction, error = forecast.prediction, error_of(state, forecast.prediction, label)
            present = error_of(state, said[i], label) if has_memo else error
            _learn_error(state, forecast, label, error, weight)
            follow_zeros(state, prediction, label)
            state.labels += 1
            follow_error(state, POOLED, prediction, error, present)
            if own != POOLED:
                follow_error(state, own, prediction, error, present)
            flags[i] |= watch(state, row, forecast, label)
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
                forecast = forecast_of(state, row, prediction, first_group, interval)
                lower, upper = lower + share * forecast.lower, upper + share * forecast.upper
        answers[i, PREDICTION] = prediction
        answers[i, LOWER] = prediction if lower > prediction else lower
        answers[i, UPPER] = prediction if upper < prediction else upper


@compiled
def flag_anomalies(address: int, answers: Floats, targets: Floats, flags: NDArray[np.int32]) -> None:
    for i, label in enumerate(targets):
        prediction, lower, upper = answers[i, PREDICTION], answers[i, LOWER], answers[i, UPPER]
        is_missed = label < lower or label > upper
        if is_missed and abs(widths_outside(_open(address), prediction, lower, upper, label)) > FAR:
            flags[i] = ANOMALOUS


@compiled
def read_reaches(address: int) -> None:
    for group in range(2 * LASTING):
        read_reach(_open(address), group)
