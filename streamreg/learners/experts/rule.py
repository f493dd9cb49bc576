"""What the default learner does with an event: the lanes predict, are judged, and take a step; then the steady lane
replays earlier events."""

import functools

from streamreg.learners.base import Event
from streamreg.learners.covariance import in_use, whiten
from streamreg.learners.experts.judging import judging_parts, mixed
from streamreg.learners.experts.penalised import penalised_parts
from streamreg.learners.experts.replay import follow_runs, lane_weights, make_replay
from streamreg.learners.experts.stacker import FAR, NEAR
from streamreg.learners.experts.state import ExpertsState, ExpertsWork
from streamreg.learners.experts.step import covariance_use, make_step, narrow_covariance
from streamreg.learners.families import family_of
from streamreg.learners.features import plain_weight, weight_limiter
from streamreg.learners.kernel import Rule
from streamreg.learners.lasting import lasting_parts
from streamreg.learners.loop import Recipe
from streamreg.learners.penalties import typical_curvature
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer, Real, first_of, floats, prefetch, splat

MIN_CURVATURE = 0.004
"""The least that an event adds to the shared covariance's evidence, however sure a classifier is."""

State = ExpertsState
Work = ExpertsWork


@jitable
def served_shares(state: State) -> Real:
    """For an event without a label."""
    return state.shares[FAR] * (1 - state.freshness) + state.shares[NEAR] * state.freshness


@functools.cache
def experts_rule(recipe: Recipe) -> Rule:
    derive, penalised, classifies = family_of(recipe).derive, recipe.penalised, recipe.task != "regression"
    weight_of, lane_margins, recentre, penalties, pull = penalised_parts(typical_curvature(recipe.task))
    if not penalised:
        weight_of, lane_margins, recentre = plain_weight, _lane_margins, _recentre
    step, (remember, judge) = make_step(recipe, pull), judging_parts(recipe)
    predict_lasting, preserve_terms = lasting_parts(recipe, weight_of, _lasting_margin)
    replay = make_replay(recipe, lane_margins, step, preserve_terms)

    @jitable
    def margins(state: State, event: Event, work: Work) -> None:
        work.shares = state.shares[NEAR] if event.label == event.label and event.weight > 0 else served_shares(state)
        lane_margins(state, event, work)
        for k in range(0 if penalised else state.outputs):
            work.margins[k] = mixed(state, work.lane_margins[k], work.shares, k)

    @jitable
    def update(state: State, event: Event, work: Work, prediction: Pointer, y: float, weight: float) -> None:
        judge(state, event, work, y, weight, penalties(state, event, work) if penalised else splat(0.0))
        leverage = 0.0 if penalised else whiten(in_use(state, state.covariance, 0), work.scaled, work.direction)
        derive(state, event, work.lane_margins, work.gradients, work.curvatures, y)
        curvature = 0.0
        for k in range(state.outputs):
            curvature += first_of(work.curvatures[k])
        if penalised:
            recentre(state, event, work)
        spread = step(state, event, work, lane_weights(state, weight), covariance_use(state), leverage, True)
        if not penalised:
            narrow_covariance(state, work, weight * max(curvature, MIN_CURVATURE) / state.outputs, leverage, spread)
        replay(state, event, y, weight)
        if classifies:
            follow_runs(state, y)

    follow_scales = weight_limiter(recipe, jitable(lambda state: state.plausible))
    return Rule(
        State, Work, margins, update, recentre, follow_scales, predict_lasting, remember, _mixture, not penalised
    )


@jitable
def _lasting_margin(state: State, lanes: Real, k: int) -> float:
    return mixed(state, lanes, state.shares[NEAR if state.horizon >= 0 else FAR], k)


@jitable
def _mixture(state: State, k: int) -> tuple[Real, float, Real]:
    return state.shares[NEAR], mixed(state, splat(0.0), state.shares[NEAR], k), state.shares[FAR]


@jitable
def _lane_margins(state: State, event: Event, work: Work) -> None:
    for k in range(state.outputs):
        a, b = splat(0.0), splat(0.0)
        for t in range(event.terms):  # The two sums take turns, as each addition waits for the last.
            prefetch(floats(state.term_weights + event.coming_slots[t]))
            a, b = b, a + state.term_weights[event.slots[t]][k] * event.values[t]
        work.lane_margins[k] = a + b + _dot(state.weights[k], work.centred, state.width)


@jitable
def _recentre(state: State, event: Event, work: Work) -> None:
    for k in range(state.outputs):
        state.weights[k][0] += _dot(state.weights[k], work.shift, state.width)


@jitable
def _dot(weights: Pointer, x: Pointer, width: int) -> Real:
    """In two sums, as each addition waits for the last. The intercept, the last to be updated, comes last."""
    a, b = splat(0.0), splat(0.0)
    for j in range((width - 1) & -2, -1, -2):  # Past the end x is 0.
        a += weights[j] * x[j]
        b += weights[j + 1] * x[j + 1]
    return a + b
