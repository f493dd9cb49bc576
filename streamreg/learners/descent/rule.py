"""Stochastic gradient descent (Robbins and Monro, 1951) with the optimizer that the user chose.

Steps are worked out for standardised inputs and a standardised target, and applied in the input's units.
"""

import functools

from streamreg.learners.base import OUTPUT, POSITION, TERM, Event, Work
from streamreg.learners.descent.optimizers import OPTIMIZERS, Step, ftrl_precision, make_step
from streamreg.learners.families import family_of
from streamreg.learners.features import (
    Feature,
    LinearState,
    column,
    entry,
    feature,
    feature_count,
    scalar_parts,
    term,
    weight_entry,
    weight_limiter,
)
from streamreg.learners.kernel import Rule
from streamreg.learners.lasting import lasting_parts
from streamreg.learners.loop import Recipe
from streamreg.learners.penalties import shrink, shrinkage, typical_curvature
from streamreg.learners.scaling import unscale
from streamreg.learners.state import merge
from streamreg.learners.state.fields import stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer, Real, floats, maximum

END_OF_LIST = -1


class DescentState(LinearState):
    step_size, step_decay, mini_batch, momentum = transient(), transient(), transient(), transient()

    steps = stored(merge=merge.mean)
    first_moments = stored(OUTPUT, POSITION, merge=merge.mean, signed=True)
    term_first_moments = stored(TERM, OUTPUT, merge=merge.mean_of_nonzero, signed=True)
    second_moments = stored(OUTPUT, POSITION, merge=merge.mean)
    term_second_moments = stored(TERM, OUTPUT, merge=merge.mean_of_nonzero)
    """The two numbers that an optimizer keeps beside each weight."""

    # The mini-batch so far.
    batched_events = stored(merge=merge.whole_mean)
    gradients = stored(OUTPUT, POSITION, merge=merge.mean, signed=True)
    term_gradients = stored(TERM, OUTPUT, merge=merge.mean, signed=True)
    term_is_batched = stored(TERM, merge=merge.largest)
    latest_term, earlier_term = transient(), transient(TERM)
    """The batched terms' slots as a linked list, so that a step costs time in them alone."""


@jitable
def ftrl_stiffness(squares: Real, step_size: float, steps: float, rarity: Real) -> Real:
    """FTRL's own precision, per step that had the feature, makes `shrink` its closed-form weight."""
    return ftrl_precision(squares, step_size) * maximum(rarity, 1.0) / max(steps, 1.0)


@functools.cache
def descent_rule(recipe: Recipe) -> Rule:
    family, (optimize, lookahead), penalised = family_of(recipe), OPTIMIZERS[recipe.optimizer], recipe.penalised
    derive, unit_of, typical = family.derive, family.unit, typical_curvature(recipe.task)
    looks_ahead, by_momentum, proximal = lookahead != "none", lookahead == "momentum", recipe.optimizer == "ftrl"

    @jitable
    def weight_of(state: DescentState, f: Feature, k: int) -> float:
        free, stiffness = weight_entry(state, f, k)[0], typical
        if not penalised:
            return float(free)
        if proximal:
            squares = entry(state.second_moments, state.term_second_moments, f, k)[0]
            stiffness = ftrl_stiffness(squares, state.step_size, state.steps, f.rarity)
        threshold, factor = shrinkage(state, f.size, f.rarity, stiffness)
        return float(shrink(free, threshold, factor))

    margins, recentre = scalar_parts(weight_of)

    @jitable
    def apply(state: DescentState, f: Feature, step: Step, unit: float) -> None:
        for k in range(state.outputs):
            free, gradient = weight_entry(state, f, k), entry(state.gradients, state.term_gradients, f, k)
            first = entry(state.first_moments, state.term_first_moments, f, k)
            second = entry(state.second_moments, state.term_second_moments, f, k)
            before, held_back = second[0], free[0] - weight_of(state, f, k)
            change, first[0], second[0] = optimize(gradient[0], first[0], before, step)
            if proximal and penalised:
                free[0] -= held_back * (1 - ftrl_precision(before, 1.0) / ftrl_precision(second[0], 1.0))
            free[0] -= change * (unit * f.inverse_scale)
            gradient[0] = 0.0

    @jitable
    def add_gradient(state: DescentState, f: Feature, k: int, gradient: float, share: float) -> None:
        sums = entry(state.gradients, state.term_gradients, f, k)
        sums[0] += gradient
        if penalised and not proximal:
            held_back = weight_entry(state, f, k)[0] - weight_of(state, f, k)
            sums[0] += share * typical * held_back * f.size * (f.size * f.inverse_scale)

    @jitable
    def update(state: DescentState, event: Event, work: Work, prediction: Pointer, y: float, weight: float) -> None:
        if not state.standardise:
            unscale(state, work)
        recentre(state, event, work)
        unit, ahead_margins = unit_of(state) if state.standardise else 1.0, floats(work.lane_margins)
        for k in range(state.outputs):
            ahead = 0.0
            for j in range(feature_count(state, event) if looks_ahead else 0):
                f, _, z = feature(state, event, work, j)
                ahead += entry(state.first_moments, state.term_first_moments, f, k)[0] * z
            ahead_margins[k] = work.margins[k] - ahead * unit * (state.momentum if by_momentum else 1.0)
        derive(state, event, ahead_margins, floats(work.gradients), floats(work.curvatures), y)

        share = weight / (unit * state.mini_batch)
        for k in range(state.outputs):
            gradient = floats(work.gradients)[k] * share
            for j in range(state.width):
                add_gradient(state, column(state, work, j), k, gradient * work.scaled[j], share)
            for j in range(state.width, feature_count(state, event)):
                f, _, z = feature(state, event, work, j)
                add_gradient(state, f, k, gradient * z, share)
        for t in range(event.terms):
            slot = event.slots[t]
            if not state.term_is_batched[slot]:
                state.term_is_batched[slot], state.earlier_term[slot], state.latest_term = 1.0, state.latest_term, slot
        state.batched_events += 1
        if state.batched_events < state.mini_batch:
            return

        step = make_step(state.step_size, state.step_decay, state.momentum, state.steps + 1)
        for j in range(state.width):
            apply(state, column(state, work, j), step, unit)
        while state.latest_term != END_OF_LIST:
            listed = int(state.latest_term)
            apply(state, term(state, listed), step, unit)
            state.latest_term, state.term_is_batched[listed] = state.earlier_term[listed], 0.0
        state.batched_events, state.steps = 0.0, state.steps + 1

    predict_lasting, _ = lasting_parts(recipe, weight_of)
    return Rule(DescentState, Work, margins, update, recentre, weight_limiter(recipe), predict_lasting)
