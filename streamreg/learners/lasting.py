"""A frozen copy of θ, to see how a θ that no longer learns does on the events that follow.

The test-then-train score will not do for that: on a stream in time order, much of it comes from the latest labels. The
copy is renewed ever more rarely, and predicts every event at first and a sample later. A term's weights are copied only
before their first change, so renewing takes no time in the terms.
"""

from collections.abc import Callable
from typing import Any

from streamreg.learners.base import Event, Work
from streamreg.learners.contract import LASTING
from streamreg.learners.families import family_of
from streamreg.learners.features import Feature, LinearState, column, term
from streamreg.learners.loop import Recipe
from streamreg_base.compiled import jitable
from streamreg_base.hashing import chance
from streamreg_base.vector import Real, first_of, floats, prefetch, splat, where

RENEWAL, SHORTEST, LONGEST = 32.0, 8.0, 65536.0
"""The copy serves for one in so many of the events that it was taught by, within these bounds."""
ALL_SCORED, SAMPLING = 65536.0, 32.0
"""After so many events it predicts one in so many."""


def lasting_parts(
    recipe: Recipe, weight_of: Callable[[Any, Feature, int], Real], mix: Callable[[Any, Real, int], float] | None = None
) -> tuple[Callable[..., None], Callable[..., None]]:
    """A rule's `predict_lasting`, and what it must call before it changes the terms of any other event.

    `weight_of` reads a feature's weight for an output, and `mix` makes an output's lasting margin of its lanes'.
    """
    inverse_link, multiclass = family_of(recipe).predict, recipe.task == "multiclass"
    has_one_plain_weight = not (multiclass or recipe.penalised)
    mixed = mix or jitable(lambda state, lanes, k: first_of(lanes))

    @jitable
    def preserve_terms(state: LinearState, event: Event) -> None:
        renewal = state.renewals
        for t in range(event.terms):
            slot = event.slots[t]
            prefetch(floats(state.frozen_term_weights + event.coming_slots[t]))
            is_stale, state.term_renewal[slot] = state.term_renewal[slot] != renewal, renewal
            # No branch can be foreseen here, so one weight is quicker written back than passed over.
            for k in range(state.outputs if is_stale or has_one_plain_weight else 0):
                frozen = state.frozen_term_weights[slot] + k
                frozen[0] = where(is_stale, weight_of(state, term(state, slot), k), frozen[0])

    @jitable
    def renew_if_due(state: LinearState, event: Event, work: Work) -> None:
        clock = event.time if state.horizon_is_time else state.events
        period = min(max(state.frozen_events / RENEWAL, min(state.frozen_events, SHORTEST)), LONGEST)
        # With a horizon, the copy is on average that old.
        if state.frozen_events and not abs(clock - state.frozen_at) >= (
            2 * state.horizon if state.horizon > 0 else period
        ):
            return
        state.frozen_at, state.frozen_events, state.frozen_outputs = (
            clock,
            state.events * (clock == clock),
            state.outputs,
        )
        state.renewals += 1
        for j in range(state.width):
            state.frozen_mean[j] = state.mean[j]
            for k in range(state.outputs):
                state.frozen_weights[k][j] = weight_of(state, column(state, work, j), k)

    @jitable
    def predict_lasting(state: LinearState, event: Event, work: Work) -> None:
        renew_if_due(state, event, work)
        preserve_terms(state, event)
        sampling = 1.0 if state.events < ALL_SCORED or state.horizon > 0 else SAMPLING
        is_known = state.frozen_events > 0 and not (multiclass and event.label >= state.frozen_outputs)
        work.has_frozen = sampling if is_known and chance(-state.events) * sampling < 1 else 0.0
        if not work.has_frozen:
            return
        for k in range(state.outputs):
            lanes = splat(0.0) + state.frozen_weights[k][0]
            for j in range(1, state.width):
                lanes += state.frozen_weights[k][j] * (
                    work.centred[j] + (state.mean[j] - state.frozen_mean[j]) * state.standardise
                )
            for t in range(event.terms):
                lanes += state.frozen_term_weights[event.slots[t]][k] * event.values[t]
            # The copy rules out a class that it does not know.
            work.frozen_lanes[k] = lanes if not multiclass or k < state.frozen_outputs else work.frozen_lanes[0] - 100
            work.frozen_margins[k] = mixed(state, work.frozen_lanes[k], k)
        for k in range(state.outputs):
            if not abs(work.frozen_margins[k]) < 1e300:
                work.has_frozen = 0.0
                return
        inverse_link(state, event, work.frozen_margins, work, event.lasting)
        event.flags[0] |= LASTING

    return predict_lasting, preserve_terms
