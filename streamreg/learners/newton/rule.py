"""A Newton step for each event, along the inverse M of the Hessian so far. For the squared loss this is recursive least
squares. With z the standardised event, g and h the gradient and curvature of its loss, and w its weight:

    M /= forgetting
    u = M z;  d = w / (1 + w h zᵀu)
    θ −= d g u
    M −= d h u uᵀ

Classes share one M, which takes their mean h. For a column or term that M does not cover, u is z / (1 + p), where the
feature's own precision p is the discounted sum of w h z².
"""

import functools

import numpy as np

from streamreg.learners.base import OUTPUT, POSITION, TERM, Event, Work
from streamreg.learners.covariance import (
    COVERED,
    CovarianceState,
    CovarianceWork,
    Submatrix,
    downdate,
    in_use,
    reframe,
    whiten,
)
from streamreg.learners.families import family_of
from streamreg.learners.features import (
    Feature,
    LinearState,
    column,
    entry,
    feature,
    feature_count,
    plain_weight,
    scalar_parts,
    term,
    weight_entry,
    weight_limiter,
)
from streamreg.learners.kernel import Rule
from streamreg.learners.lasting import lasting_parts
from streamreg.learners.loop import Recipe
from streamreg.learners.scaling import observed_term, unscale
from streamreg.learners.state import merge
from streamreg.learners.state.fields import padded, stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, floats, splat, sqrt, vectors

COVERED_TERMS = 128
SURGE = 1.2
"""Large weights of collinear columns cancel, and shrinking one would undo that. So only such a rise in scale does."""


class NewtonState(LinearState, CovarianceState):
    forgetting, prior_variance = transient(), transient()

    covariance = stored(
        COVERED, COVERED, merge=merge.mean_of_all, first=lambda s: s.prior_variance * np.eye(s.covered_stride)
    )
    precisions = stored(OUTPUT, POSITION, merge=merge.mean)
    term_precisions = stored(TERM, OUTPUT, merge=merge.mean_of_nonzero)


class NewtonWork(Work, CovarianceWork):
    covered_scaled, covered_direction = transient(COVERED), transient(COVERED)
    """z and M z, in the order of M's rows."""


@jitable
def _lay_out(state: NewtonState, event: Event, work: NewtonWork) -> None:
    """Write z in the order of M's rows: the terms from last to first, then the intercept and the columns."""
    z = work.covered_scaled + COVERED_TERMS
    for v in range(-COVERED_TERMS // WIDTH, padded(state.covered - COVERED_TERMS) // WIDTH):
        vectors(z)[v] = splat(0.0) if v < 0 else vectors(work.scaled)[v]
    for t in range(event.terms):
        if event.slots[t] < COVERED_TERMS:
            z[-1 - event.slots[t]] += observed_term(event, t)[0] * term(state, event.slots[t]).inverse_scale


@jitable
def _uncovered(state: NewtonState, event: Event, work: Work, j: int) -> tuple[Feature, float]:
    """The event's j-th feature and its z, or 0 if it is a term that M covers."""
    f, _, z = feature(state, event, work, j)
    return f, 0.0 if f.is_term and f.place < COVERED_TERMS else z


@jitable
def _forget(state: NewtonState, matrix: Submatrix, work: NewtonWork) -> None:
    """Discount the evidence. Where a feature brings none, the prior is renewed, or its variance would grow for ever."""
    prior, factor = state.prior_variance, 1 / state.forgetting
    for j in range(matrix.size):
        for v in range(padded(matrix.size) // WIDTH):
            matrix.corner[j * matrix.stride + v] *= factor
    for j in range(matrix.size):
        row, slot = floats(matrix.corner + j * matrix.stride), matrix.terms - 1 - j
        if slot >= state.terms or (slot >= 0 and not state.term_count[slot]):
            row[j] = prior  # How soon a slot is reserved must not matter.
        elif row[j] > 2 * prior:
            downdate(matrix, work, row, (row[j] + prior) ** -0.5)


@jitable
def _step(state: NewtonState, event: Event, work: NewtonWork, k: int, wg: float, wh: float, leverage: float) -> float:
    """Move output k's weights. `leverage` is zᵀu of the features that M covers; returns that of the others."""
    u, forgetting = work.covered_direction + COVERED_TERMS, state.forgetting
    covered, count, uncovered_leverage = state.covered - COVERED_TERMS, feature_count(state, event), 0.0
    for j in range(covered, count):
        f, z = _uncovered(state, event, work, j)
        uncovered_leverage += z * z / (1 + forgetting * entry(state.precisions, state.term_precisions, f, k)[0])
    dg = wg / (1 + wh * (leverage + uncovered_leverage))
    for j in range(-min(state.terms, COVERED_TERMS), covered):
        f = column(state, work, j) if j >= 0 else term(state, -1 - j)
        weight_entry(state, f, k)[0] -= dg * u[j] * f.inverse_scale
    for j in range(covered, count):
        f, z = _uncovered(state, event, work, j)
        if z:
            precision = entry(state.precisions, state.term_precisions, f, k)
            weight_entry(state, f, k)[0] -= dg * z * f.inverse_scale / (1 + forgetting * precision[0])
            precision[0] = forgetting * precision[0] + wh * z * z
    return uncovered_leverage


@functools.cache
def newton_rule(recipe: Recipe) -> Rule:
    derive = family_of(recipe).derive
    margins, recentre = scalar_parts(plain_weight)

    @jitable
    def update(
        state: NewtonState, event: Event, work: NewtonWork, prediction: Pointer, y: float, weight: float
    ) -> None:
        term_rows = padded(min(state.terms, COVERED_TERMS))
        matrix, first = in_use(state, state.covariance, term_rows), COVERED_TERMS - term_rows
        gradients, curvatures = floats(work.gradients), floats(work.curvatures)
        if not state.standardise:
            unscale(state, work)
        recentre(state, event, work)
        derive(state, event, work.margins, gradients, curvatures, y)
        if state.standardise:
            reframe(state, matrix, work)
        if state.forgetting < 1:
            _forget(state, matrix, work)

        _lay_out(state, event, work)
        leverage = whiten(matrix, work.covered_scaled + first, work.covered_direction + first)
        for j in range(state.covered - COVERED_TERMS):  # The keys of --by step along it too.
            work.direction[j] = work.covered_direction[COVERED_TERMS + j]
        mean_wh = uncovered_leverage = 0.0
        for k in range(state.outputs):
            wg, wh = weight * gradients[k], weight * curvatures[k]
            uncovered_leverage = max(uncovered_leverage, _step(state, event, work, k, wg, wh, leverage))
            mean_wh += wh / state.outputs
        dh = mean_wh / (1 + mean_wh * (leverage + uncovered_leverage))
        downdate(matrix, work, work.covered_direction + first, sqrt(dh))

    follow_scales = weight_limiter(recipe, least_growth=SURGE)
    predict_lasting, _ = lasting_parts(recipe, plain_weight)
    return Rule(NewtonState, NewtonWork, margins, update, recentre, follow_scales, predict_lasting, whitens=True)
