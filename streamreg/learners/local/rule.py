"""Locally weighted regression (Cleveland and Devlin, 1988): for each prediction, a least-squares plane through the
recent events near it.

An event at standardised distance d has the weight exp(−d² / 2k²), where k is the bandwidth. With the weighted means and
covariances of those events' labels y and standardised columns z:

    prediction = ȳ + cov(y, z) (cov(z, z) + ridge)⁻¹ (z − z̄)
"""

import math

from streamreg.learners.base import POSITION, Event, Work
from streamreg.learners.kernel import Rule, nothing
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import clip
from streamreg.learners.review import ReviewState
from streamreg.learners.scaling import HUGE, TINY
from streamreg.learners.state import merge
from streamreg.learners.state.fields import Axis, padded, stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, exp, least, minimum, splat, total, vectors, where

MAX_SLOPES = 64
"""Later columns count in the distance, but the plane is flat along them, as it is along terms."""
MAX_TERMS = 32
FARTHEST = 4.0
"""A stored value counts as at most this many reaches from its column's mean."""

NEIGHBOUR, NEIGHBOUR_TERM, FITTED = Axis("neighbour", padded=True), Axis("neighbour's term"), Axis("fitted position")


class LocalState(ReviewState):
    """The recent events, in a ring."""

    neighbours, bandwidth = transient(), transient()

    stored_events = stored(merge=merge.leader)
    neighbour_numbers = stored(POSITION, NEIGHBOUR, merge=merge.leader, first=math.nan)
    """The labels, then each column's values."""
    neighbour_weights = stored(NEIGHBOUR, merge=merge.leader)
    neighbour_terms = stored(NEIGHBOUR, merge=merge.leader)
    neighbour_slots = stored(NEIGHBOUR, NEIGHBOUR_TERM, merge=merge.leader)
    neighbour_values = stored(NEIGHBOUR, NEIGHBOUR_TERM, merge=merge.leader)


class LocalWork(Work):
    kernel_weights, weighted = transient(NEIGHBOUR), transient(NEIGHBOUR)
    design = transient(FITTED, NEIGHBOUR)
    """The neighbours' labels, then each column's standardised values."""
    moments = transient(FITTED, FITTED)
    """The lower triangle of their weighted covariance."""
    means, distances = transient(FITTED), transient(FITTED)


@jitable
def _term_distance(state: LocalState, event: Event, n: int) -> float:
    """|a − b|² = |a|² + |b|² − 2a·b, without |b|², which is the same for every neighbour."""
    distance = 0.0
    for own in range(int(state.neighbour_terms[n])):
        slot, value = int(state.neighbour_slots[n][own]), state.neighbour_values[n][own]
        scale = max(state.term_scale[slot], TINY)
        distance += min(abs(value) / scale, 1e50) ** 2
        for t in range(min(event.terms, MAX_TERMS)):
            if event.slots[t] == slot:
                distance -= 2 * clip(value / scale, 1e50) * clip(event.values[t] / scale, 1e50)
    return distance


@jitable
def _weigh(state: LocalState, event: Event, work: LocalWork, ring: int) -> None:
    """Write the kernel weights and the design."""
    weights, known, count = work.kernel_weights, int(min(state.stored_events, state.neighbours)), ring // WIDTH
    for n in range(ring):
        weights[n] = _term_distance(state, event, n) if n < known else HUGE
    distances = vectors(weights)
    for j in range(state.width):
        mean, reach = state.mean[j], state.reach[j]
        inverse = 1.0 if j == 0 else 1 / state.variance[j] ** 0.5 if reach > 0 else 0.0
        work.inverse_scale[j], here = inverse, clip(work.centred[j] * inverse, 1e50)
        for v in range(count):
            raw = vectors(state.neighbour_numbers[j])[v]
            z = clip(where(raw == raw, raw - mean, 0.0), FARTHEST * reach) * inverse
            if j <= MAX_SLOPES:
                vectors(work.design[j])[v] = z
            if j > 0:
                distances[v] += (z - here) * (z - here)
    nearest, sharpness = splat(HUGE), 0.5 / state.bandwidth**2
    for v in range(count):
        nearest = minimum(nearest, distances[v])
    for v in range(count):  # Counted from the nearest, so that far from all neighbours the weights do not all vanish.
        distances[v] = exp((least(nearest) - distances[v]) * sharpness) * vectors(state.neighbour_weights)[v]


@jitable
def _inner(a: Pointer, b: Pointer, length: int) -> float:
    product = splat(0.0)
    for v in range(length // WIDTH):
        product += vectors(a)[v] * vectors(b)[v]
    return float(total(product))


@jitable
def _margins(state: LocalState, event: Event, work: LocalWork) -> None:
    work.margins[0], ring, size = 0.0, padded(int(state.neighbours)), min(state.width, MAX_SLOPES + 1)
    if not state.stored_events:
        return
    weights, design, moments, means = work.kernel_weights, work.design, work.moments, work.means
    _weigh(state, event, work, ring)
    mass = 0.0
    for n in range(ring):
        mass += weights[n]
    for n in range(ring):
        weights[n] /= mass
    for j in range(size):
        means[j] = _inner(weights, design[j], ring)
        for v in range(ring // WIDTH):
            vectors(design[j])[v] -= means[j]
            vectors(work.weighted)[v] = vectors(weights)[v] * vectors(design[j])[v]
        for k in range(j + 1):
            moments[j][k] = _inner(work.weighted, design[k], ring)

    # The ridge flattens a plane that too few neighbours fix. With two for each coefficient, it is about 0.
    shortage = max(0.0, 1 - 1 / (_inner(weights, weights, ring) * 2 * size))
    ridge, prediction, distances = 1e-12 + 0.1 * shortage * shortage, means[0], work.distances
    # Cholesky's factor L replaces cov(z, z), row by row. The prediction is ȳ + (L⁻¹ cov(z, y)) · (L⁻¹ (z − z̄)).
    for j in range(1, size):
        row = moments[j]
        distances[j] = clip(work.centred[j] * work.inverse_scale[j], 1e50) - means[j]
        for k in range(1, j + 1):
            for m in range(1, k):
                row[k] -= row[m] * moments[k][m]
            row[k] = row[k] / moments[k][k] if k < j else math.sqrt(max(row[k], 0.0) + ridge)
        for k in range(1, j):
            row[0], distances[j] = row[0] - row[k] * moments[k][0], distances[j] - row[k] * distances[k]
        row[0], distances[j] = row[0] / row[j], distances[j] / row[j]
        prediction += row[0] * distances[j]
    work.margins[0] = state.mean[0] - state.origin + (prediction if math.isfinite(prediction) else means[0])


@jitable
def _store(state: LocalState, event: Event, work: Work, prediction: Pointer, y: float, weight: float) -> None:
    n, terms = int(state.stored_events % state.neighbours), min(event.terms, MAX_TERMS)
    state.stored_events += 1
    for j in range(state.width):
        state.neighbour_numbers[j][n] = event.numbers[j - 1] if j else event.label - event.offset
    state.neighbour_weights[n], state.neighbour_terms[n] = max(event.weight, TINY), terms
    for t in range(terms):
        state.neighbour_slots[n][t], state.neighbour_values[n][t] = event.slots[t], event.values[t]


@jitable
def _stand_in_for_lasting(state: LocalState, event: Event, work: Work) -> None:
    """There is no θ to freeze, so the bounds go by the errors of the live predictions."""
    work.has_frozen, work.frozen_margins[0] = 1.0, work.margins[0]


def local_rule(recipe: Recipe) -> Rule:
    return Rule(LocalState, LocalWork, _margins, _store, nothing, nothing, _stand_in_for_lasting)
