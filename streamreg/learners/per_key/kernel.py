"""Wraps the global model's kernel: that predicts and learns first, and then the event's key does."""

import math
from collections.abc import Callable
from typing import Any

from streamreg.learners.base import Event
from streamreg.learners.contract import BOUNDED
from streamreg.learners.families import family_of
from streamreg.learners.kernel import Rule, kernel_of
from streamreg.learners.loop import DONE, NOT_RESERVED, Kernel, Recipe
from streamreg.learners.per_key.columns import column_step, read_columns
from streamreg.learners.per_key.fallback import fallback_part, start_fallback, update_sketch
from streamreg.learners.per_key.influence import make_admit
from streamreg.learners.per_key.judging import make_judge
from streamreg.learners.per_key.lasting import freeze_if_due, make_lasting_step
from streamreg.learners.per_key.memo import has_held_margins, held_global_margin, write_memo
from streamreg.learners.per_key.restart import clear_slot, make_start
from streamreg.learners.per_key.rule import correction, step
from streamreg.learners.per_key.shares import fallback_shares, key_shares, trust_and_persistence
from streamreg.learners.per_key.state import (
    COHORTS,
    NO_KEY,
    KeyState,
    KeyWork,
    PooledState,
    Scope,
    shared_outputs,
    slot_of,
)
from streamreg.learners.state.access import floats_per_row, opener, row
from streamreg_base.compiled import i64, jitable
from streamreg_base.vector import WIDTH, Pointer, floats, prefetch, splat, total, where

EVENTS_AHEAD, MOST_PREFETCHED = 3, 16


def keyed_kernel(recipe: Recipe, make_rule: Callable[[Recipe], Rule]) -> Kernel:
    model_type, model_work_type, predict_globally, learn_globally, review_globally = kernel_of(recipe, make_rule)
    open_model, open_model_work = opener(model_type, **recipe.constants), opener(model_work_type)
    open_pooled, family, rule = opener(PooledState), family_of(recipe), make_rule(recipe)
    inverse_link, derive, transform, unit_of = family.predict, family.derive, family.transform, family.unit
    global_mixture, whitens = rule.mixture, rule.whitens
    start, admit, judge = make_start(recipe), make_admit(recipe), make_judge(recipe)
    judge_lasting = make_lasting_step(recipe)
    regression, multiclass = recipe.task == "regression", recipe.task == "multiclass"

    @jitable
    def scope_of(keys: KeyState, event: Event, work: KeyWork) -> Scope:
        key, pooled = row(keys, i64(slot_of(event.key_slots[0]))), open_pooled(keys.pooled_address)
        model, model_work = open_model(keys.global_address), open_model_work(work.global_work_address)
        return Scope(keys, key, pooled, work, model, model_work)

    @jitable
    def class_mean(scope: Scope, margins: Pointer) -> float:
        """Under softmax, the mean of the margins; else 0. It changes no probability, so no gain may multiply it."""
        summed = 0.0
        for k in range(scope.model.outputs if multiclass else 0):
            summed += margins[k]
        return float(summed / scope.model.outputs)

    @jitable
    def predict(keys: KeyState, event: Event, work: KeyWork, prediction: Pointer) -> int:
        scope, given = scope_of(keys, event, work), event.key_slots[0]
        if slot_of(given) >= keys.key_capacity:
            return NOT_RESERVED
        status = predict_globally(scope.model, event, scope.model_work, work.global_prediction)
        if status:
            return status
        _prefetch_key(keys, event, 0)
        if given < NO_KEY:
            clear_slot(keys, i64(slot_of(given)))
        # A late label corrects the global margin that was served. Today's has learned from the events around it.
        is_held = not multiclass and has_held_margins(scope, event)
        for k in range(scope.model.outputs):
            margin = held_global_margin(scope, event) if is_held else scope.model_work.margins[k]
            work.global_margins[k] = work.margins[k] = margin
            work.lane_margins[k], work.gaps[k] = splat(margin), 0.0
        if given != NO_KEY:
            _correct(scope, event, class_mean(scope, work.global_margins))
        if event.has_memo and math.isnan(event.label):
            write_memo(scope, event, given != NO_KEY and scope.key.events > 0)
        event.flags[0] = BOUNDED * inverse_link(scope.model, event, work.margins, work, prediction)
        return DONE

    @jitable
    def learn_for_key(scope: Scope, event: Event, y: float, weight: float) -> None:
        """`y` and `weight` are as the global model learned them."""
        keys, key, model, work = scope.keys, scope.key, scope.model, scope.work
        unit, mean, label = unit_of(model), class_mean(scope, work.global_margins), transform(event.label)
        keys.all_events += 1
        _prefetch_key(keys, event, 1)
        if key.events:
            freeze_if_due(scope)
            if scope.model_work.has_frozen:
                judge_lasting(scope, event, y, weight, class_mean(scope, scope.model_work.frozen_margins))

        started = start(scope, event, label, mean)
        if regression and started:
            key.mean_error = model.mean_error
        elif regression:
            y = admit(scope, event, label, y)
        losses = derive(model, event, work.lane_margins, work.gradients, work.curvatures, y)
        judge(scope, event, y, weight, losses)
        start_fallback(scope, unit)
        if regression and not key.events:  # The separate lanes are at the label already, which a bounded y is not.
            work.gradients[0] *= 1 - keys.separate
        key.events, key.last_event = key.events + 1, model.events
        key.cohort += key.events >= 2 << int(key.cohort) and key.cohort + 1 < COHORTS

        columns = column_step(scope, scope.model_work.direction if whitens else scope.model_work.scaled, weight)
        for k in range(shared_outputs(scope)):
            step(scope, event, k, weight, work.global_margins[k] - mean, unit, columns)
            # After a wild label the key keeps its old sketch, so that it falls back by as much as the label moved θ.
            if started or not regression or y == label:
                key.last_sketch[k] = keys.sketch[k]
        _prefetch_key(keys, event, 2)

    @jitable
    def learn(keys: KeyState, event: Event, work: KeyWork, prediction: Pointer) -> tuple[float, float, bool]:
        scope = scope_of(keys, event, work)
        y, weight, notable = learn_globally(scope.model, event, scope.model_work, work.global_prediction)
        if not math.isnan(y):
            for k in range(shared_outputs(scope)):
                live, constant, lasting = global_mixture(scope.model, k)
                update_sketch(scope, k, live, constant, lasting)
            if event.key_slots[0] != NO_KEY:
                learn_for_key(scope, event, y, weight)
        return y, weight, notable

    @jitable
    def review(keys: KeyState, event: Event, work: KeyWork) -> bool:
        return review_globally(open_model(keys.global_address), event, open_model_work(work.global_work_address))

    return Kernel(KeyState, KeyWork, predict, learn, review)


@jitable
def _correct(scope: Scope, event: Event, class_mean: float) -> None:
    """Turn the global margins in `scope.work` into the key's, and keep what learning needs."""
    key, work = scope.key, scope.work
    freshness = 1.0 if event.label == event.label and event.weight > 0 else scope.model.freshness
    trust = persistence = 1.0
    if freshness < 1 or scope.model.horizon > 0:
        trust, persistence = trust_and_persistence(scope.keys, scope.model, freshness, key.last_event)
    work.shares, fallback = key_shares(scope, trust, persistence), fallback_shares(scope, trust, persistence)
    work.fallback_part = fallback_part(scope, freshness)
    origin = class_mean + (key.origin - scope.model.origin if key.events else 0.0)
    read_columns(scope)
    for k in range(shared_outputs(scope)):
        added = correction(scope, event, k, work.margins[k] - origin)
        work.lane_margins[k] = added + work.margins[k]
        # A lane without a share may have overflowed, and 0 times infinity is NaN.
        mixture = total(where(work.shares > 0, added * work.shares, 0.0))
        gap = total(where(fallback > 0, added * fallback, 0.0)) - mixture
        if math.isfinite(gap) and key.events:
            work.margins[k] += mixture + work.fallback_part * gap
            work.gaps[k] = gap


@jitable
def _prefetch_key(keys: Any, event: Event, third: int) -> None:
    """Prefetch a third of a coming event's key. A whole key is more loads than the processor can have under way."""
    slot = i64(slot_of(event.key_slots[min(EVENTS_AHEAD, event.later_events)]))
    count = min((floats_per_row(keys.recent) // WIDTH + 2) // 3, MOST_PREFETCHED)
    prefetch(keys.events + slot + (6 if third else 0))
    for v in range(third * count, (third + 1) * count):
        prefetch(floats(keys.recent + slot + v))
