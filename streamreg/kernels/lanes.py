"""The default method: eight learners ("lanes") side by side in one vector, whose weights are mixed into one θ.

Each lane takes the step of a Kalman filter, in `step` below. With z the standardised event, g and h the gradient and
curvature of the lane's loss, and w the event's weight:

    u = M z                               M: a covariance of the columns, which the lanes share
    d = w / (1 + w h (Σ P z² + a zᵀu))    P: a variance per weight; a: the lane's use of M
    θ −= d g (P z + a u)
    P += q − d h (P z)²                   q: how fast the lane expects that weight to drift

The damping d keeps a step from overshooting. `streamreg.kernels.mixer` gives each lane its share in the prediction.

A column's cell is the vector of θ, in the input's units, and classes share its P. A term's cell is θ, then P.
"""

from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.covariance import coverage, downdate, reframe, whiten
from streamreg.kernels.families import Family, Method
from streamreg.kernels.lane_penalties import penalised_parts
from streamreg.kernels.layout import Events, Model, Work, merged_term
from streamreg.kernels.mixer import judge, share_out, shares, temper
from streamreg.kernels.penalties import typical_curvature
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    anywhere,
    first_of,
    least,
    maximum,
    minimum,
    splat,
    sqrt,
    total,
    vectors,
    where,
)
from streamreg_base.compiled import jitable

# Vectors after the common options: a prior, a noise and a ceiling for P for each kind of weight, then two for a.
INTERCEPT, COVERED, UNCOVERED, TERM, LEAST_USE = range(0, 15, 3)
USE_PER_EVENT = LEAST_USE + 1
PRIOR, NOISE, CEILING = range(3)

MEMORY = 1e6
"""The events after which the slowest lane's steps stop shrinking."""
MIN_CURVATURE = 0.004
"""The least that an event adds to the shared covariance's evidence, however sure a classifier is."""
MAX_CREDIT = 2.0
"""A classifier's gradient overstates what a very sure lane gains by being right, so it earns at most this."""
NEGLIGIBLE = 1e-4
"""A class whose gradient is below this in every lane is not updated."""
ROUTINE, SAMPLING = 0.01, 11
"""Of the events that would change M by less than this share, one in so many is taken, for all. It is a prime, so that
it keeps step with no calendar."""


class Drift(NamedTuple):
    """What the lanes expect of one kind of weight: P at first, q, and the most that P may grow to."""

    prior: Real
    noise: Real
    ceiling: Real


def mixed_lanes(family: Family, task: str, _: str, penalised: bool) -> Method:
    derive, derive_mixture, importance = family.derive, family.derive_mixture, family.importance
    regression, skips_classes = task == "regression", task == "multiclass" and not penalised
    penalised_margins, penalised_recentre, penalties, pull = penalised_parts(typical_curvature(task))

    @jitable
    def step(model: Model, events: Events, work: Work, i: int, weight: float, leverage: float) -> float:
        """The rule above, given u in `work.direction` and zᵀu as `leverage`. Returns the steady lane's Σ P z²."""
        gradients, curvatures = vectors(work.gradients), vectors(work.curvatures)
        use, column_spread, information, widest = _use(model), _column_spread(model, work), splat(0.0), 0.0
        for k in range(model.outputs):
            spread, damping = column_spread + _intercept_variance(model, k)[0], splat(0.0)
            if not skips_classes or anywhere(abs(gradients[k]) > NEGLIGIBLE):
                spread += _term_spread(model, events, work, i, k)
                damping = weight / (1 + weight * curvatures[k] * (spread + use * leverage))
            if penalised:
                pull(model, events, work, i, k, damping)
            gradients[k], curvatures[k] = damping * gradients[k], damping * curvatures[k]
            information, widest = information + curvatures[k], maximum(widest, first_of(spread))

        moved = _step_columns(model, work, use, gradients[0], information * (1 / model.outputs))
        for k in range(model.outputs):
            _weights(model, k)[0] += _repeat_step(model, work, k, gradients[k]) if k else moved
        for k in range(model.outputs):
            if not skips_classes or anywhere(curvatures[k] > 0):
                _step_intercept(model, work, k, use, gradients[k], curvatures[k])
                _step_terms(model, events, work, i, k, gradients[k], curvatures[k])
        return widest

    @jitable
    def update(model: Model, events: Events, work: Work, i: int, y: float, weight: float) -> None:
        leverage = 0.0 if penalised else whiten(model, work)
        margins, share = vectors(work.margins), shares(model)
        losses = derive(model, margins, vectors(work.gradients), vectors(work.curvatures), y)
        slopes, mixture_curvature = splat(0.0), 0.0
        for k in range(model.outputs):
            gradient, curvature = derive_mixture(model, work, events.predictions + i * model.outputs, k, y)
            slopes += gradient * (margins[k] - (total(margins[k] * share) if penalised else work.mixed[k]))
            mixture_curvature += curvature
        if penalised:
            costs = penalties(model, events, work, i)
            losses, slopes = losses + costs, slopes + costs - total(costs * share)
            penalised_recentre(model, work)
        # In nats: for normal errors, a squared error over twice their variance.
        nats = weight * temper(model, weight * importance(model, work, y))
        if regression:
            nats *= 0.5 / model.header[at.MEAN_LOSS]
        # The mixer's stages are long chains. With the step between them, the processor has other work meanwhile.
        spread = step(model, events, work, i, weight, leverage)
        slopes = slopes * nats if regression else maximum(slopes * nats, -MAX_CREDIT)
        share_out(model, judge(model, (losses - least(losses)) * nats, slopes))
        if not penalised:
            information = weight * max(mixture_curvature, MIN_CURVATURE) / model.outputs
            _narrow_covariance(model, work, information, leverage, spread)

    if penalised:
        return Method(penalised_margins, penalised_recentre, update, WIDTH)
    return Method(_margins, _recentre, update, WIDTH)


@jitable
def _narrowed(variance: Real, pz: Real, information: Real, drift: Drift) -> Real:
    """The next P. From here on, `gain` is d g and `information` is d h."""
    return minimum(variance + drift.noise - information * pz * pz, drift.ceiling)


@jitable
def _step_intercept(model: Model, work: Work, k: int, use: Real, gain: Real, information: Real) -> None:
    variance = _intercept_variance(model, k)
    _weights(model, k)[0] -= gain * (variance[0] + use * work.direction[0])
    variance[0] = _narrowed(variance[0], variance[0], information, _drift(model, INTERCEPT))


@jitable
def _step_columns(model: Model, work: Work, use: Real, gain: Real, information: Real) -> Real:
    """For the first output. Returns what the shift of the means added to its margin, which the intercept takes over."""
    weights, variances, moved = _weights(model, 0), vectors(model.variances), splat(0.0)
    first, last = 1, max(coverage(model), 1)
    if model.outputs > 1:  # `_repeat_step` goes in pairs from position 0, so it may take in both of these.
        vectors(work.spare)[0] = vectors(work.spare)[model.width] = splat(0.0)
    for kind in (COVERED, UNCOVERED):
        drift = _drift(model, kind)
        for j in range(first, last):
            weight, variance = weights[j], variances[j]
            pz = variance * work.scaled[j]
            direction = (pz + use * work.direction[j]) * work.inverse[j]
            moved += weight * work.shift[j]
            weights[j], variances[j] = weight - gain * direction, _narrowed(variance, pz, information, drift)
            if model.outputs > 1:
                vectors(work.spare)[j] = direction
        first, last = last, model.width
    return moved


@jitable
def _repeat_step(model: Model, work: Work, k: int, gain: Real) -> Real:
    """`_step_columns` for a later output, along the directions that it left."""
    weights, directions, a, b = _weights(model, k), vectors(work.spare), splat(0.0), splat(0.0)
    for j in range(0, model.width, 2):
        even, odd = weights[j], weights[j + 1]
        a, b = a + even * work.shift[j], b + odd * work.shift[j + 1]
        weights[j], weights[j + 1] = even - gain * directions[j], odd - gain * directions[j + 1]
    return a + b


@jitable
def _step_terms(model: Model, events: Events, work: Work, i: int, k: int, gain: Real, information: Real) -> None:
    drift = _drift(model, TERM)
    for t in range(events.starts[i], events.starts[i + 1]):
        cell, (value, inverse) = _term_cell(model, events.slots[t], k), merged_term(events, work, i, t)
        if inverse > 0:
            variance = _term_variance(cell, drift)
            pz = variance * (value * inverse)
            cell[0], cell[1] = cell[0] - gain * pz * inverse, _narrowed(variance, pz, information, drift)


@jitable
def _column_spread(model: Model, work: Work) -> Real:
    """The columns' part of Σ P z²."""
    variances, z, a, b = vectors(model.variances), work.scaled, splat(0.0), splat(0.0)
    for j in range(0, model.width, 2):
        a, b = a + variances[j] * z[j] * z[j], b + variances[j + 1] * z[j + 1] * z[j + 1]
    return a + b


@jitable
def _term_spread(model: Model, events: Events, work: Work, i: int, k: int) -> Real:
    """The terms' part."""
    spread, drift = splat(0.0), _drift(model, TERM)
    for t in range(events.starts[i], events.starts[i + 1]):
        value, inverse = merged_term(events, work, i, t)
        spread += _term_variance(_term_cell(model, events.slots[t], k), drift) * (value * inverse) ** 2
    return spread


@jitable
def _use(model: Model) -> Real:
    """Each lane's a. M shrinks as 1 / age, so a lane with a fixed memory takes age / memory of it.

    The steady lane takes 2 at first, to outgrow the poor curvature of the first events, and later little over the
    efficient 1. A new column makes M young again, which shows in the leverage.
    """
    by_leverage = coverage(model) / max(model.header[at.MEAN_LEVERAGE], TINY)
    age, constants = min(model.header[at.EVENTS], by_leverage, MEMORY), _constants(model)
    return maximum(constants[LEAST_USE] * (0.6 + 0.4 * 3e4 / (3e4 + age)), constants[USE_PER_EVENT] * age)


@jitable
def _narrow_covariance(model: Model, work: Work, information: float, leverage: float, spread: float) -> None:
    """M −= h u uᵀ / (1 + h (zᵀu + Σ P z²)), where h is the mixture's curvature times the event's weight."""
    events, outside = int(model.header[at.EVENTS]), information * spread
    model.header[at.MEAN_LEVERAGE] += (min(information * leverage, 1.0) - model.header[at.MEAN_LEVERAGE]) / 128
    if information * leverage < ROUTINE:
        information *= 0 if events % SAMPLING else SAMPLING
    if information > 0:
        downdate(model, work.direction, sqrt(information / (1 + information * leverage + outside)), work.spare)
    reframe(model, work.spare)
    if events % 1024 == 0:
        for j in range(coverage(model)):
            model.matrix[j * (model.side + 1)] += 1024 / MEMORY**2


@jitable
def _margins(model: Model, events: Events, work: Work, i: int) -> None:
    for k in range(model.outputs):
        margin = splat(0.0)
        for t in range(events.starts[i], events.starts[i + 1]):
            margin += _term_cell(model, events.slots[t], k)[0] * events.values[t]
        vectors(work.margins)[k] = margin + _dot(_weights(model, k), work.centred, model.width)
    for k in range(model.outputs):
        work.mixed[k] = total(vectors(work.margins)[k] * shares(model))


@jitable
def _recentre(model: Model, work: Work) -> None:
    for k in range(model.outputs):
        _weights(model, k)[0] += _dot(_weights(model, k), work.shift, model.width)


@jitable
def _dot(weights: Pointer, x: Pointer, width: int) -> Real:
    """In two sums, as each addition waits for the last. The intercept, the last to be updated, comes last."""
    a, b = splat(0.0), splat(0.0)
    for j in range((width - 1) & -2, -1, -2):  # Past the end x is 0.
        a += weights[j] * x[j]
        b += weights[j + 1] * x[j + 1]
    return a + b


@jitable
def _term_variance(cell: Pointer, drift: Drift) -> Real:
    """It is stored as 0 until the term's first step, so that a slot takes no memory until then."""
    return where(cell[1] > 0, cell[1], drift.prior)


@jitable
def _constants(model: Model) -> Pointer:
    return vectors(model.options + at.OPTIONS_SIZE)


@jitable
def _drift(model: Model, kind: int) -> Drift:
    constants = _constants(model) + kind
    return Drift(constants[PRIOR], constants[NOISE], constants[CEILING])


@jitable
def _weights(model: Model, k: int) -> Pointer:
    return vectors(model.weights) + k * model.stride


@jitable
def _intercept_variance(model: Model, k: int) -> Pointer:
    return vectors(model.variances) + (model.stride + k)


@jitable
def _term_cell(model: Model, slot: int, k: int) -> Pointer:
    return vectors(model.term_weights) + 2 * (slot * model.output_stride + k)
