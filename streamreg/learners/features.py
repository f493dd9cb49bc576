"""For learners with a weight per feature: one view of the intercept, the columns and the terms."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamreg.learners.base import OUTPUT, POSITION, TERM, Event, Work
from streamreg.learners.families import family_of
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import clip
from streamreg.learners.review import ReviewState
from streamreg.learners.scaling import HUGE, REACH_IN_SCALES, groups_of_eight, observed_term, tolerance
from streamreg.learners.state import merge
from streamreg.learners.state.access import group_of_eight
from streamreg.learners.state.fields import LANE, stored, transient
from streamreg_base.compiled import i64, jitable
from streamreg_base.vector import WIDTH, Pointer, Real, anywhere, maximum, prefetch

PLAUSIBLE_WEIGHT = 3.0
"""A growing scale may not lift a standardised weight above this. That is what follows a change of units."""


class LinearState(ReviewState):
    """Weights are in the input's units. The intercept is the margin with every column at its mean."""

    l1 = transient()
    l2 = transient()
    weights = stored(OUTPUT, POSITION, merge=merge.mean, signed=True)
    term_weights = stored(TERM, OUTPUT, merge=merge.mean_of_nonzero, signed=True)

    # The frozen copy of `streamreg.learners.lasting`.
    frozen_weights = stored(OUTPUT, POSITION, merge=merge.mean, signed=True)
    frozen_term_weights = stored(TERM, OUTPUT, merge=merge.mean_of_nonzero, signed=True)
    frozen_mean = stored(POSITION, merge=merge.mean)
    frozen_events, frozen_outputs, frozen_at = (stored(merge=merge.smallest) for _ in range(3))
    """The events and outputs that it had, and the count or the time at which it was made."""
    renewals, term_renewal = stored(merge=merge.largest), stored(TERM, merge=merge.largest)
    """A term whose renewal is not the latest has not changed since."""


class LaneState(LinearState):
    """Each weight is a vector, with a value for each lane."""

    weights = stored(OUTPUT, POSITION, LANE, merge=merge.mean, signed=True)
    term_weights = stored(TERM, OUTPUT, LANE, merge=merge.mean_of_nonzero, signed=True)
    frozen_weights = stored(OUTPUT, POSITION, LANE, merge=merge.mean, signed=True)
    frozen_term_weights = stored(TERM, OUTPUT, LANE, merge=merge.mean_of_nonzero, signed=True)


class Feature(NamedTuple):
    is_term: bool
    place: int
    """Its slot or its position."""
    inverse_scale: float
    """Only valid once the event has been observed."""
    size: float
    """The penalty applies to the weight times this."""
    rarity: float
    """The penalty's multiplier: 0 for the intercept, 1 for a column, events over appearances for a term."""


@jitable
def column(state: LinearState, work: Work, j: int) -> Feature:
    return Feature(False, j, work.inverse_scale[j], state.deviation[j] if state.standardise else 1.0, 1.0 * (j > 0))


@jitable
def term(state: LinearState, slot: int) -> Feature:
    size = state.term_scale[slot] if state.standardise else 1.0
    rarity = state.events / max(state.term_count[slot], 1.0)
    return Feature(True, i64(slot), 1 / size if size > 0 else 0.0, size, rarity)


@jitable
def feature(state: LinearState, event: Event, work: Work, j: int) -> tuple[Feature, float, float]:
    """The event's j-th feature, its value as the weight sees it, and once observed its standardised value."""
    if j < state.width:
        return column(state, work, j), work.centred[j], work.scaled[j]
    t = j - state.width
    found = term(state, event.slots[t])
    return found, event.values[t], observed_term(event, t)[0] * found.inverse_scale


@jitable
def feature_count(state: LinearState, event: Event) -> int:
    return int(state.width + event.terms)


@jitable
def entry(by_column: Any, by_term: Any, f: Feature, k: int) -> Pointer:
    """The address of a feature's item for output k, in whichever of two fields has it."""
    return by_term[f.place] + k if f.is_term else by_column[k] + f.place


@jitable
def weight_entry(state: LinearState, f: Feature, k: int) -> Pointer:
    return entry(state.weights, state.term_weights, f, k)


@jitable
def plain_weight(state: LinearState, f: Feature, k: int) -> Real:
    return weight_entry(state, f, k)[0]


def scalar_parts(weight_of: Callable[[Any, Feature, int], float]) -> tuple[Callable[..., None], Callable[..., None]]:
    """A rule's `margins` and `recentre`, given how it reads a feature's weight for an output."""

    @jitable
    def margins(state: LinearState, event: Event, work: Work) -> None:
        for t in range(event.terms):  # A term's record starts with its count, and is seldom longer than two lines.
            prefetch(prefetch(state.term_count + event.coming_slots[t]) + WIDTH)
        for k in range(state.outputs):
            margin = 0.0
            for j in range(state.width):
                margin += weight_of(state, column(state, work, j), k) * work.centred[j]
            for t in range(event.terms):
                margin += weight_of(state, term(state, event.slots[t]), k) * event.values[t]
            work.margins[k] = margin

    @jitable
    def recentre(state: LinearState, event: Event, work: Work) -> None:
        for k in range(state.outputs):
            moved = 0.0
            for j in range(1, state.width):
                moved += weight_of(state, column(state, work, j), k) * work.shift[j]
            state.weights[k][0] += moved

    return margins, recentre


def weight_limiter(
    recipe: Recipe, plausible: Callable[[Any], Real] | None = None, least_growth: float = 1.0
) -> Callable[..., None]:
    """A rule's `follow_scales`: it shrinks the weights that would be implausible at their features' new scales."""
    unit_of, limit_of = family_of(recipe).unit, plausible or jitable(lambda state: PLAUSIBLE_WEIGHT)

    @jitable
    def limit(state: LinearState, weight: Pointer, unit: float, growth: float) -> None:
        weight[0] = clip(weight[0], maximum(limit_of(state) * unit, abs(weight[0]) / growth))

    @jitable
    def follow_scales(state: LinearState, event: Event, work: Work) -> None:
        unit = unit_of(state)
        for v in range(groups_of_eight(state)):
            if anywhere(group_of_eight(work, v).growth > 1):
                for j in range(max(WIDTH * v, 1), min(WIDTH * (v + 1), state.width)):
                    for k in range(state.outputs if least_growth < work.growth[j] < HUGE else 0):
                        limit(state, state.weights[k] + j, unit / state.deviation[j], work.growth[j])
        for t in range(event.terms):
            slot = event.slots[t]
            scale = state.term_scale[slot]
            for k in range(state.outputs if abs(event.values[t]) > scale > 0 else 0):
                limit(state, state.term_weights[slot] + k, unit * REACH_IN_SCALES / scale, tolerance(0.0))

    return follow_scales
