"""Stochastic gradient descent (Robbins and Monro, 1951) with the optimizer that the user chose.

With g the loss's gradient in the margin, w the event's weight and z a standardised feature, each event adds to

    G += w g z / (unit · mini_batch)          unit: the size of a typical margin

and once the mini-batch is full, each feature that was in it takes a step of `streamreg.learners.descent.optimizers`:

    θ −= optimizer(G) · unit / scale;  G = 0

So steps are worked out for standardised inputs and a standardised target, and applied in the input's units. Under a
penalty they move the free value u of `streamreg.learners.penalties`.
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
    """FTRL's D, per step that had the feature. With this stiffness, `shrink` gives FTRL's closed-form weight."""
    return ftrl_precision(squares, step_size) * maximum(rarity, 1.0) / max(steps, 1.0)


@functools.cache
def descent_rule(recipe: Recipe) -> Rule:
    family, (optimize, lookahead), penalised = family_of(recipe), OPTIMIZERS[recipe.optimizer], recipe.penalised
    derive, unit_of, typical = family.derive, family.unit, typical_curvature(recipe.task)
    looks_ahead, by_momentum, is_ftrl = lookahead != "none", lookahead == "momentum", recipe.optimizer == "ftrl"

    @jitable
    def weight_of(state: DescentState, f: Feature, k: int) -> float:
        free, stiffness = weight_entry(state, f, k)[0], typical
        if not penalised:
            return float(free)
        if is_ftrl:
            squares = entry(state.second_moments, state.term_second_moments, f, k)[0]
            stiffness = ftrl_stiffness(squares, state.step_size, state.steps, f.rarity)
        threshold, factor = shrinkage(state, f.size, f.rarity, stiffness)
        return float(shrink(free, threshold, factor))

    margins, recentre = scalar_parts(weight_of)

    @jitable
    def lookahead_margin(state: DescentState, event: Event, work: Work, k: int, unit: float) -> float:
        """The margin at which the gradient is taken. For most optimizers it is the prediction's."""
        ahead = 0.0
        for j in range(feature_count(state, event) if looks_ahead else 0):
            f, _, z = feature(state, event, work, j)
            ahead += entry(state.first_moments, state.term_first_moments, f, k)[0] * z
        return float(work.margins[k] - ahead * unit * (state.momentum if by_momentum else 1.0))

    @jitable
    def add_gradient(state: DescentState, f: Feature, k: int, gradient: float, share: float) -> None:
        sums = entry(state.gradients, state.term_gradients, f, k)
        sums[0] += gradient
        if penalised and not is_ftrl:  # The penalty's gradient is in proportion to u − θ.
            shrunk_by = weight_entry(state, f, k)[0] - weight_of(state, f, k)
            sums[0] += share * typical * shrunk_by * f.size * (f.size * f.inverse_scale)

    @jitable
    def step_feature(state: DescentState, f: Feature, step: Step, unit: float) -> None:
        for k in range(state.outputs):
            free, gradient = weight_entry(state, f, k), entry(state.gradients, state.term_gradients, f, k)
            first = entry(state.first_moments, state.term_first_moments, f, k)
            second = entry(state.second_moments, state.term_second_moments, f, k)
            before, shrunk_by = second[0], free[0] - weight_of(state, f, k)
            change, first[0], second[0] = optimize(gradient[0], first[0], before, step)
            if is_ftrl and penalised:  # FTRL's z −= σ θ, written for u = −z / D.
                free[0] -= shrunk_by * (1 - ftrl_precision(before, 1.0) / ftrl_precision(second[0], 1.0))
            free[0] -= change * (unit * f.inverse_scale)
            gradient[0] = 0.0

    @jitable
    def step_mini_batch(state: DescentState, work: Work, unit: float) -> None:
        step = make_step(state.step_size, state.step_decay, state.momentum, state.steps + 1)
        for j in range(state.width):
            step_feature(state, column(state, work, j), step, unit)
        while state.latest_term != END_OF_LIST:
            slot = int(state.latest_term)
            step_feature(state, term(state, slot), step, unit)
            state.latest_term, state.term_is_batched[slot] = state.earlier_term[slot], 0.0
        state.batched_events, state.steps = 0.0, state.steps + 1

    @jitable
    def update(state: DescentState, event: Event, work: Work, prediction: Pointer, y: float, weight: float) -> None:
        if not state.standardise:
            unscale(state, work)
        recentre(state, event, work)
        unit, ahead_margins = unit_of(state) if state.standardise else 1.0, floats(work.lane_margins)
        for k in range(state.outputs):
            ahead_margins[k] = lookahead_margin(state, event, work, k, unit)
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
        if state.batched_events >= state.mini_batch:
            step_mini_batch(state, work, unit)

    predict_lasting, _ = lasting_parts(recipe, weight_of)
    return Rule(DescentState, Work, margins, update, recentre, weight_limiter(recipe), predict_lasting)
