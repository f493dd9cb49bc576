"""The per-event loop that takes the line's predictions, corrects them by the trees, and learns."""

import math
from typing import Any

from streamreg.learners.bounds import follow_labels
from streamreg.learners.contract import BOUNDED, LASTING
from streamreg.learners.influence import (
    MAX_WEIGHT,
    bounded_label,
    count_class,
    relative_weight,
    track_errors,
    track_slope,
)
from streamreg.learners.loop import Examples
from streamreg.learners.losses import exponential
from streamreg.learners.scaling import HORIZON
from streamreg.learners.state.access import opener
from streamreg.learners.trees.forest import ForestView, Walk, find_leaves, read_inputs
from streamreg.learners.trees.leaves import add_up, compare_with_line, learn_leaves
from streamreg.learners.trees.links import LOG, LOG_LABEL, LOGIT, derivatives, margins_of, predict
from streamreg.learners.trees.mixing import judge, mix, write_memo
from streamreg.learners.trees.sample import TreeSample, add, has_room, takes
from streamreg.learners.trees.state import CORRECTIONS, FROZEN, LEARNED, LIVE, TreesState, TreesWork
from streamreg_base.compiled import compiled, jitable, u64
from streamreg_base.hash_table import Table
from streamreg_base.hashing import Keys
from streamreg_base.vector import log

FINISHED, IS_DUE, NEEDS_ROOM = range(3)
"""Why the loop returned."""
WARM_UP = 16
"""The line's first predictions say nothing of it, so the sample starts after so many events."""

_open_state, _open_work, _open_batch = opener(TreesState), opener(TreesWork), opener(Examples)
_open_forest, _open_walk, _open_sample = opener(ForestView), opener(Walk), opener(TreeSample)


@jitable
def _admit(state: TreesState, line: float, offset: float, label: float, weight: float) -> tuple[float, float, float]:
    """The label as the loss sees it, the same within bounds, and the weight."""
    weight = relative_weight(state, weight)
    if state.link == LOGIT:
        return label, label, min(weight * count_class(state, int(label)), MAX_WEIGHT)
    y, log_link = log(label) if state.link == LOG_LABEL else label, state.link == LOG
    follow_labels(state, y / exponential(offset) if log_link else y - offset, log_link, state.link == LOG_LABEL)
    margin = line + offset
    prediction = exponential(margin) if log_link else margin
    if state.events <= WARM_UP:
        state.mean[0] = y
        return y, y, weight
    bounded = bounded_label(state, y, prediction, state.mean[0], 1.0)
    state.mean[0] += (bounded - state.mean[0]) / min(state.errors_seen, HORIZON)
    loss, gradient, curvature = derivatives(state.loss, margin, bounded, state.loss_parameter)
    track_errors(state, abs(bounded - prediction), loss)
    track_slope(state, curvature if log_link else abs(gradient), log_link)
    return y, bounded, weight


@jitable
def _correct(state: TreesState, work: TreesWork, forest: Any, freshness: float) -> bool:
    """Write `work.margins`. Returns whether they had to be held within the bounds."""
    compare_with_line(state, work, forest)
    for c in range(CORRECTIONS):
        work.shares[c] = state.shares[LIVE][c] * freshness + state.shares[FROZEN][c] * (1 - freshness)
    mix(state, work)
    # The trees take a regression no further out than the labels' reach, or than the line has gone.
    margin, line = work.margins[0], work.line[0]
    work.margins[0] = min(max(margin, min(state.lower_bound, line)), max(state.upper_bound, line))
    return bool(work.margins[0] != margin)


@jitable
def _answer(state: TreesState, work: TreesWork, batch: Any, row: int, which: int, y: float, weight: float) -> None:
    """Write the live or the lasting prediction, and judge the corrections if the event has a label that counts."""
    prediction = (batch.predictions if which == LIVE else batch.lasting) + row * state.outputs
    offset, teaches = batch.offsets[row] if batch.has_offsets else 0.0, not math.isnan(y) and weight > 0
    predict(state, work.margins, offset, prediction)
    held = batch.memo_rows[row] if batch.has_memo_rows and which == LIVE else -1
    memo = batch.memos + (held * batch.memo_size + state.memo_start) if held >= 0 else work.memo
    if math.isnan(y) if held >= 0 else teaches:
        write_memo(state, work, offset, prediction, memo)
    if teaches:
        judge(state, work, which, memo, y, weight)


@compiled
def run_events(
    state_address: int, work_address: int, batch_address: int, table: Table, keys: Keys, first: int, catches_up: bool
) -> int:
    """Replaces the line's predictions, and its lasting ones, from row `first` on.

    A new forest `catches_up` on rows of the sample. They have margins for predictions, and teach only the leaves.
    """
    state, work, batch = _open_state(state_address), _open_work(work_address), _open_batch(batch_address)
    forest, sample = _open_forest(state.forest_address), _open_sample(state.sample_address)
    walk, outputs = _open_walk(work.walk_address), state.outputs
    for i in range(first, batch.rows):
        batch.stopped_at, prediction = i, batch.predictions + i * outputs
        y, weight, offset = batch.targets[i], batch.weights[i], batch.offsets[i] if batch.has_offsets else 0.0
        bounded, teaches = y, not math.isnan(y) and weight > 0
        is_new, key_hash = teaches and not catches_up, work.key_hashes[i] if work.has_keys else u64(0)
        is_sampled = is_new and state.events >= WARM_UP and takes(sample, state.events + 1, outputs, batch, i)
        if is_sampled and not has_room(sample):
            return NEEDS_ROOM
        if catches_up:
            for k in range(outputs):
                work.line[k] = prediction[k]
        else:
            margins_of(state, prediction, offset, work.line)
        if is_new:
            state.events += 1
            y, bounded, weight = _admit(state, work.line[0], offset, y, weight)
        if is_sampled:
            add(sample, state.events, keys, batch, i, key_hash, work.line, bounded, weight)
        if forest.trees:
            read_inputs(forest, walk, table, keys, batch, i, key_hash)
            find_leaves(forest, walk)
            add_up(state, work, forest, walk.nodes)
        has_frozen = teaches and batch.has_flags and batch.has_lasting and batch.flags[i] & LASTING
        for which in range((2 if has_frozen else 1) if forest.trees else 0):
            if which == FROZEN:
                margins_of(state, batch.lasting + i * outputs, offset, work.line)
                for k in range(outputs):  # The leaves' weights follow the latest labels, so they do not last.
                    work.corrections[k][LEARNED] = 0.0
            is_lasting = which == FROZEN or state.horizon > 0
            is_bounded = _correct(state, work, forest, 0.0 if is_lasting else 1.0 if teaches else state.freshness)
            if which == LIVE and batch.has_flags and (is_bounded or work.margins[0] != work.line[0]):
                batch.flags[i] = batch.flags[i] & ~BOUNDED | BOUNDED * is_bounded
            if not catches_up:
                _answer(state, work, batch, i, which, y, weight)
            if teaches and which == LIVE:
                learn_leaves(state, work, forest, walk.nodes, offset, bounded, weight)
        if is_new and state.events >= state.due:
            batch.stopped_at = i + 1
            return IS_DUE
    return FINISHED
