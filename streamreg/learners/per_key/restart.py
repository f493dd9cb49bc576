"""Gives lanes their first values: those of a new key, and any lane whose margin has become implausible."""

from collections.abc import Callable
from typing import Any

from streamreg.learners.base import Event
from streamreg.learners.families import base_margin, family_of
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import LOSSES
from streamreg.learners.per_key.state import Scope, has_term, shared_outputs, term_of
from streamreg.learners.scaling import TINY
from streamreg.learners.state.access import floats_per_row
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, Real, anywhere, log, splat, where

IMPLAUSIBLE = 64.0
"""A lane starts again when it is off by this many typical margins, as after a change of units."""


@jitable
def clear_slot(keys: Any, slot: int) -> None:
    """For a new key. A key's floats lie side by side from `events` on, and its vectors from `recent` on."""
    for n in range(floats_per_row(keys.events)):
        (keys.events + slot)[n] = 0.0
    for v in range(floats_per_row(keys.recent) // WIDTH):
        (keys.recent + slot)[v] = splat(0.0)
    for k in range(keys.outputs):
        keys.gain[slot][k] -= keys.separate
    keys.keys = max(keys.keys, slot + 1)


def make_start(recipe: Recipe) -> Callable[[Scope, Event, float, float], bool]:
    unit_of, regression = family_of(recipe).unit, recipe.task == "regression"
    log_link = LOSSES[recipe.loss].link == "log"

    @jitable
    def start(scope: Scope, event: Event, label: float, class_mean: float) -> bool:
        """Before a key learns an event. Returns whether a separate lane has just started."""
        key, model, work = scope.key, scope.model, scope.work
        if key.origin != model.origin and key.events:  # The gain multiplies a margin that is counted from the origin.
            key.level[0] += key.gain[0] * (model.origin - key.origin)
        key.origin, started = model.origin, not key.events
        for k in range(shared_outputs(scope)):
            label_margin = m = work.global_margins[k]
            if regression and not (log_link and label <= TINY):
                label_margin = (log(label) if log_link else label) - base_margin(model, event)
            if regression and not key.events:  # The separate lanes start at the first label, as a new model does.
                key.level[0] = scope.keys.separate * (label_margin - work.lane_margins[0])
                work.lane_margins[0] += key.level[0]
            limit = IMPLAUSIBLE * unit_of(model) + 2 * abs(m - class_mean)
            started |= _restart_lost(scope, event, k, m, label_margin, limit)
        return bool(started)

    return start


@jitable
def _restart_lost(scope: Scope, event: Event, k: int, m: float, label_margin: float, limit: float) -> bool:
    """Start a lane again from m if it is far from both m and the label. Returns whether a separate lane was."""
    keys, key, margins = scope.keys, scope.key, scope.work.lane_margins[k]
    sound = (abs(margins - m) <= limit) | (abs(margins - label_margin) <= limit)
    if not anywhere(where(sound, 0.0, 1.0) > 0):
        return False
    key.level[k] = where(sound, key.level[k], keys.separate * m)
    key.gain[k] = where(sound, key.gain[k], 0.0 - keys.separate)
    for variances in (key.level_variance, key.gain_variance, key.column_variance):
        _keep_only(sound, variances + k)
    _keep_only(sound, key.column_weights[k], keys.columns)
    _keep_only(sound, key.term_weights[k], keys.own_terms)
    _keep_only(sound, key.term_variances[k], keys.own_terms)
    for t in range(event.terms):
        if has_term(scope, event.slots[t]):  # A pooled weight serves other keys too, so it goes only if it is to blame.
            weight, variance = term_of(scope, k, event.slots[t])
            kept = sound | (abs(weight[0] * event.values[t]) <= limit / event.terms)
            _keep_only(kept, weight)
            _keep_only(kept, variance)
    scope.work.lane_margins[k] = where(sound, margins, m)
    return bool(anywhere(where(sound, 0.0, keys.separate) > 0))


@jitable
def _keep_only(lanes: Real, items: Pointer, count: int = 1) -> None:
    for n in range(count):
        items[n] = where(lanes, items[n], 0.0)
