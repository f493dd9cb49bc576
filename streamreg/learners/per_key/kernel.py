"""Wraps the global model's kernel: that predicts and learns first, and then the event's key does."""

import math
from collections.abc import Callable
from typing import Any

from streamreg.learners.base import Event
from streamreg.learners.bounds import followed_error
from streamreg.learners.contract import BOUNDED
from streamreg.learners.families import base_margin, family_of
from streamreg.learners.kernel import Rule, kernel_of
from streamreg.learners.loop import DONE, NOT_RESERVED, Kernel, Recipe
from streamreg.learners.losses import LOSSES, exponential, softmax
from streamreg.learners.per_key.fallback import judge_fallback, reliance, start_fallback, update_sketch
from streamreg.learners.per_key.influence import bounded_for_key, nearer
from streamreg.learners.per_key.lasting import freeze_if_due, make_lasting_step
from streamreg.learners.per_key.memo import HELD_CLASSES, has_held_margins, held_global_margin, read_memo, write_memo
from streamreg.learners.per_key.rule import IMPLAUSIBLE, column_step, correction, read_columns, restart_lost, step
from streamreg.learners.per_key.shares import (
    MAX_CREDIT,
    fallback_shares,
    judge,
    key_shares,
    nats_per_loss,
    served_pair,
)
from streamreg.learners.per_key.state import COHORTS, NO_KEY, KeyState, KeyWork, PooledState, Scope, shared_outputs
from streamreg.learners.scaling import TINY
from streamreg.learners.state.access import floats_per_row, opener, row
from streamreg_base.compiled import i64, jitable
from streamreg_base.vector import WIDTH, Pointer, Real, floats, log, maximum, prefetch, splat, total, where

EVENTS_AHEAD, MOST_PREFETCHED = 3, 16


def keyed_kernel(recipe: Recipe, make_rule: Callable[[Recipe], Rule]) -> Kernel:
    model_type, model_work_type, predict_globally, learn_globally, review_globally = kernel_of(recipe, make_rule)
    open_model, open_model_work = opener(model_type, **recipe.constants), opener(model_work_type)
    open_pooled, family, rule = opener(PooledState), family_of(recipe), make_rule(recipe)
    inverse_link, derive, judge_lasting = family.predict, family.derive, make_lasting_step(recipe)
    transform, unit_of, global_mixture, whitens = family.transform, family.unit, rule.mixture, rule.whitens
    regression, multiclass = recipe.task == "regression", recipe.task == "multiclass"
    derivatives, log_link = LOSSES[recipe.loss].derivatives, LOSSES[recipe.loss].link == "log"

    @jitable
    def scope_of(keys: KeyState, event: Event, work: KeyWork) -> Scope:
        key, pooled = row(keys, _slot(event.key_slots[0])), open_pooled(keys.pooled_address)
        return Scope(
            keys, key, pooled, work, open_model(keys.global_address), open_model_work(work.global_work_address)
        )

    @jitable
    def common_part(scope: Scope, margins: Pointer) -> float:
        """What all classes' margins share, which means nothing."""
        common = 0.0
        for k in range(scope.model.outputs if multiclass else 0):
            common += margins[k]
        return float(common / scope.model.outputs)

    @jitable
    def predict(keys: KeyState, event: Event, work: KeyWork, prediction: Pointer) -> int:
        scope, given = scope_of(keys, event, work), event.key_slots[0]
        if _slot(given) >= keys.key_capacity:
            return NOT_RESERVED
        status = predict_globally(scope.model, event, scope.model_work, work.global_prediction)
        if status:
            return status
        _prefetch_key(keys, event, 0)
        if given < NO_KEY:
            _hand_over(keys, _slot(given))
        for k in range(scope.model.outputs):
            # The global model has since met the event's neighbours, which the key's forecast never has the help of.
            is_held = not multiclass and has_held_margins(scope, event)
            work.global_margins[k] = margin = (
                held_global_margin(scope, event) if is_held else scope.model_work.margins[k]
            )
            work.margins[k], work.lane_margins[k], work.gaps[k] = margin, splat(margin), 0.0
        if given != NO_KEY:
            _correct(scope, event, common_part(scope, work.global_margins))
        if event.has_memo and math.isnan(event.label):
            write_memo(scope, event, given != NO_KEY and scope.key.events > 0)
        event.flags[0] = BOUNDED * inverse_link(scope.model, event, work.margins, work, prediction)
        return DONE

    @jitable
    def start(scope: Scope, event: Event, label: float, common: float) -> bool:
        """Start a new key's lanes, and those that are lost. Returns whether a separate lane was among them."""
        key, model, work = scope.key, scope.model, scope.work
        if key.origin != model.origin and key.events:
            key.level[0] += key.gain[0] * (model.origin - key.origin)
        key.origin, started = model.origin, not key.events
        for k in range(shared_outputs(scope)):
            wanted = m = work.global_margins[k]
            if regression and not (log_link and label <= TINY):  # The margin that would have predicted the label.
                wanted = (log(label) if log_link else label) - base_margin(model, event)
            if regression and not key.events:  # As a separate model does, these count from the first label.
                key.level[0] = scope.keys.separate * (wanted - work.lane_margins[0])
                work.lane_margins[0] += key.level[0]
            started |= restart_lost(scope, event, k, m, wanted, IMPLAUSIBLE * unit_of(model) + 2 * abs(m - common))
        return bool(started)

    @jitable
    def admit(scope: Scope, event: Event, label: float, y: float) -> float:
        """What a regression's key learns of a label, of which the global model learned y."""
        predicted = scope.work.margins[0] + base_margin(scope.model, event)
        fallback = predicted + (1 - scope.work.reliance) * scope.work.gaps[0]
        if log_link:
            predicted, fallback = exponential(predicted), exponential(fallback)
        scope.model.keyed_error = followed_error(scope.model, scope.model.keyed_error, abs(label - predicted))
        bounded = bounded_for_key(scope, label, nearer(label, predicted, fallback))
        # Under a log link the errors of a key with rare counts say little, and the curvature bounds each step.
        return nearer(label, bounded, y) if log_link else bounded

    @jitable
    def score(scope: Scope, event: Event, y: float, weight: float, losses: Real) -> None:
        """Given the lanes' losses now, which count only if the label came at once."""
        work, outputs, part, base = (
            scope.work,
            shared_outputs(scope),
            scope.work.reliance,
            base_margin(scope.model, event),
        )
        lanes, margins, gaps = work.lane_margins, work.margins, work.gaps
        is_judged = scope.key.events > 0 and not (event.has_memo and scope.model.horizon != 0)
        if has_held_margins(scope, event):
            (outputs, part), lanes, margins, gaps = (
                read_memo(scope, event),
                work.held_lanes,
                work.held_margins,
                work.held_gaps,
            )
            y = min(y, HELD_CLASSES - 1.0) if multiclass else y
            is_judged = scope.key.events > 0 and not (multiclass and y >= outputs)
            if multiclass:
                losses = softmax(lanes, work.buckets, outputs) - lanes[min(int(y), outputs - 1)]
            else:
                losses = derivatives(lanes[0] + base, y, scope.model.loss_parameter)[0]
        if multiclass:
            softmax(margins, work.probabilities, outputs)
        slopes, gap_slope, squared_gap, nats = splat(0.0), 0.0, 0.0, weight
        for k in range(outputs):
            if multiclass:
                gradient = work.probabilities[k] - (k == y)
            else:
                gradient = derivatives(margins[0] + base, y, scope.model.loss_parameter)[1]
            slopes += gradient * (lanes[k] - margins[k])
            gap_slope, squared_gap = gap_slope + gradient * gaps[k], squared_gap + gaps[k] * gaps[k]
        if regression:
            nats *= nats_per_loss(scope, total(losses * work.shares))
        if is_judged:
            judge(scope, losses * nats, slopes * nats if regression else maximum(slopes * nats, -MAX_CREDIT))
            judge_fallback(scope, losses * nats, part, squared_gap, gap_slope * nats)

    @jitable
    def learn_for_key(scope: Scope, event: Event, y: float, weight: float) -> None:
        keys, key, model, work = scope.keys, scope.key, scope.model, scope.work
        unit, common, label = unit_of(model), common_part(scope, work.global_margins), transform(event.label)
        keys.all_events += 1
        _prefetch_key(keys, event, 1)
        if key.events:
            freeze_if_due(scope)
            if scope.model_work.has_frozen:
                judge_lasting(scope, event, y, weight, common_part(scope, scope.model_work.frozen_margins))
        started = start(scope, event, label, common)
        if regression and started:
            key.mean_error = model.mean_error
        elif regression:
            y = admit(scope, event, label, y)
        losses = derive(model, event, work.lane_margins, work.gradients, work.curvatures, y)
        score(scope, event, y, weight, losses)
        start_fallback(scope, unit)
        if regression and not key.events:  # The global model's bound may have moved y from the label.
            work.gradients[0] *= 1 - keys.separate
        key.events, key.last_event = key.events + 1, model.events
        key.cohort += key.events >= 2 << int(key.cohort) and key.cohort + 1 < COHORTS

        columns = column_step(scope, scope.model_work.direction if whitens else scope.model_work.scaled, weight)
        for k in range(shared_outputs(scope)):
            step(scope, event, k, weight, work.global_margins[k] - common, unit, columns)
            if started or not regression or y == label:  # What a wild label did to θ is not the key's to follow.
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
def _slot(given: int) -> int:
    return i64(max(given, -2 - given))


@jitable
def _hand_over(keys: Any, slot: int) -> None:
    """Give a slot's fields their first values. `events` is the first of a key's floats, and `recent` of its vectors."""
    for n in range(floats_per_row(keys.events)):
        (keys.events + slot)[n] = 0.0
    for v in range(floats_per_row(keys.recent) // WIDTH):
        (keys.recent + slot)[v] = splat(0.0)
    for k in range(keys.outputs):
        keys.gain[slot][k] -= keys.separate
    keys.keys = max(keys.keys, slot + 1)


@jitable
def _correct(scope: Scope, event: Event, common: float) -> None:
    """Turn the global margins in `scope.work` into the key's, and keep what learning needs."""
    key, work = scope.key, scope.work
    freshness = 1.0 if event.label == event.label and event.weight > 0 else scope.model.freshness
    trust = persistence = 1.0
    if freshness < 1 or scope.model.horizon > 0:
        trust, persistence = served_pair(scope.keys, scope.model, freshness, key.last_event)
    work.shares, fallback = key_shares(scope, trust, persistence), fallback_shares(scope, trust, persistence)
    work.reliance = reliance(scope, freshness)
    origin = common + (key.origin - scope.model.origin if key.events else 0.0)
    read_columns(scope)
    for k in range(shared_outputs(scope)):
        added = correction(scope, event, k, work.margins[k] - origin)
        work.lane_margins[k] = added + work.margins[k]
        usual = total(where(work.shares > 0, added * work.shares, 0.0))
        gap = total(where(fallback > 0, added * fallback, 0.0)) - usual
        if math.isfinite(gap) and key.events:
            work.margins[k] += usual + work.reliance * gap
            work.gaps[k] = gap


@jitable
def _prefetch_key(keys: Any, event: Event, third: int) -> None:
    """Ask for a third of a coming event's key. All at once would be more than the processor can have under way."""
    slot = _slot(event.key_slots[min(EVENTS_AHEAD, event.later_events)])
    count = min((floats_per_row(keys.recent) // WIDTH + 2) // 3, MOST_PREFETCHED)
    prefetch(keys.events + slot + (6 if third else 0))
    for v in range(third * count, (third + 1) * count):
        prefetch(floats(keys.recent + slot + v))
