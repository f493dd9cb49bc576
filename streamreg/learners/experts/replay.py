"""Has the steady lane learn events from the reservoir again, so that it nears the batch solution.

Replayed events weigh as much as the stream, until that is twice as long as the reservoir; then they weigh ever less.
In all they are some 140,000 steps, and after that one for every 256 events.
"""

from collections.abc import Callable
from typing import Any

from streamreg.learners.base import Event
from streamreg.learners.covariance import in_use, whiten
from streamreg.learners.experts.reservoir import Reservoir, offer, stored_event
from streamreg.learners.experts.state import ExpertsState, ExpertsWork
from streamreg.learners.experts.step import MEMORY, covariance_use
from streamreg.learners.families import family_of
from streamreg.learners.loop import Recipe
from streamreg.learners.scaling import REACH_IN_SCALES, centre, groups_of_eight
from streamreg.learners.state.access import group_of_eight, opener
from streamreg_base.compiled import i64, jitable
from streamreg_base.vector import Real, anywhere, first_of, splat, with_first

LEAST_ROWS, MOST_RATE, LEAST_RATE = 16, 8.0, 1 / 256
"""Replay starts with so many rows, and there are at most and at least so many replays for an event."""
LEAST_FRESH = 0.25
"""Where labels come in runs, the steady lane takes a fresh event at no less than this weight, and replays more."""
MOST_CLASS_USE = 6.0
"""Classes share one covariance and so converge slowly. Their replays step further, by up to this factor."""
PRIOR_PERIOD, CLASSIFIER_RIDGE, FEW_CHANGES = 16, 0.5, 32.0
"""Once in so many replays the columns get their share of a prior. That is a classifier's usual ridge, and for any model
a stronger one on a column that has changed fewer than about so many times."""
RUNS_HORIZON = 1024.0
_GOLDEN = 2654435761
"""A prime, so that the replays visit every row in turn, in a scattered order."""


@jitable
def _fresh_weight(state: ExpertsState) -> float:
    return max(float(state.independence), LEAST_FRESH)


@jitable
def lane_weights(state: ExpertsState, weight: float) -> Real:
    """A fresh event's weight in each lane."""
    return with_first(splat(weight), weight * _fresh_weight(state))


@jitable
def follow_runs(state: ExpertsState, label: float) -> None:
    """Compare how often the label changes with how often it would by chance."""
    rate, alike = 1 / min(state.events, RUNS_HORIZON), 0.0
    state.turnover += ((state.events > 1 and label != state.last_label) - state.turnover) * rate
    state.last_label = label
    for k in range(max(state.outputs, 2)):
        alike += state.class_counts[k] * state.class_counts[k]
    state.independence = min(
        1.0, 2 * (state.turnover + rate) / (1 + 1e-9 - alike / (state.class_total * state.class_total))
    )


@jitable
def _standardise(state: ExpertsState, event: Event, work: ExpertsWork) -> bool:
    """By the present statistics, which do not change. Returns whether the event is within their reach."""
    centre(state, event, work)
    for v in range(groups_of_eight(state)):
        s, w = group_of_eight(state, v), group_of_eight(work, v)
        inverse, reach = s.inverse_scale, s.reach
        if v == 0:
            inverse, reach = with_first(inverse, 1.0), with_first(reach, 1.0)
        if anywhere(abs(w.centred) * inverse > 2 * reach * inverse):
            return False
        w.scaled, w.inverse_scale = w.centred * inverse, inverse
    for t in range(event.terms):
        if event.slots[t] >= state.terms or abs(event.values[t]) > REACH_IN_SCALES * state.term_scale[event.slots[t]]:
            return False
        event.merged[2 * t], event.merged[2 * t + 1] = (
            event.values[t],
            1 / state.term_scale[event.slots[t]] if event.values[t] else 0.0,
        )
    return True


@jitable
def _apply_prior(state: ExpertsState, work: ExpertsWork, weight: float, ridge: float) -> None:
    """θ −= M λ θ, for the covered columns."""
    for k in range(state.outputs):
        work.scaled[0] = 0.0
        for j in range(1, state.covered):
            strength = min(weight * (ridge + FEW_CHANGES / max(state.changes[j], 1.0)), 0.5 / state.column_prior)
            scale = 1 / work.inverse_scale[j] if work.inverse_scale[j] > 0 else 0.0
            work.scaled[j] = first_of(state.weights[k][j]) * scale * strength
        whiten(in_use(state, state.covariance, 0), work.scaled, work.direction)
        for j in range(state.covered):
            state.weights[k][j] -= with_first(splat(0.0), work.direction[j] * work.inverse_scale[j])


def make_replay(
    recipe: Recipe, lane_margins: Callable[..., None], step: Callable[..., float], preserve_terms: Callable[..., None]
) -> Callable[[Any, Event, float, float], None]:
    """The result takes an event that has just been learned, with its label and weight as learned."""
    derive, penalised, multiclass = family_of(recipe).derive, recipe.penalised, recipe.task == "multiclass"
    ridge = 0.0 if recipe.task == "regression" else CLASSIFIER_RIDGE
    open_reservoir, open_work = opener(Reservoir), opener(ExpertsWork)

    @jitable
    def replay(state: ExpertsState, fresh: Event, y: float, weight: float) -> None:
        reservoir, work = open_reservoir(state.reservoir_address), open_work(state.replay_work_address)
        state.offered = state.offered + 1 if reservoir.rows else 1.0
        offer(reservoir, fresh, state.events, state.offered, y, weight)
        rate = min(max(2 * reservoir.capacity_in_rows / state.events, LEAST_RATE), MOST_RATE)
        state.replays_due += rate * (1 + multiclass) * (reservoir.rows >= LEAST_ROWS)
        while state.replays_due >= 1:
            state.replays_due, state.replays = state.replays_due - 1, (state.replays + 1) % 2**31
            event = stored_event(reservoir, i64(state.replays) * _GOLDEN % reservoir.rows, fresh)
            if not (event.weight > 0 and _standardise(state, event, work)):
                continue
            preserve_terms(state, event)
            lane_margins(state, event, work)
            leverage = 0.0 if penalised else whiten(in_use(state, state.covariance, 0), work.scaled, work.direction)
            derive(state, event, work.lane_margins, work.gradients, work.curvatures, event.label)
            share = min(1 / rate, 1 / _fresh_weight(state))
            use = covariance_use(state) * (min(max(state.outputs - 1.0, 1.0), MOST_CLASS_USE) if multiclass else 1.0)
            step(state, event, work, with_first(splat(0.0), event.weight * share), use, leverage, False)
            if not penalised and int(state.replays) % PRIOR_PERIOD == 0:
                _apply_prior(state, work, PRIOR_PERIOD * share * first_of(use) / min(state.events, MEMORY), ridge)

    return replay
