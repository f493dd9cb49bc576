"""The default method: eight learners ("lanes") side by side in one vector, whose weights are mixed into one θ.

Each lane takes the step of a Kalman filter. With z the standardised event, g and h the gradient and curvature of the
lane's loss, and w the event's weight:

    C = diag(P) + a·M          P: a variance per weight; M: the shared covariance; a: the lane's use of it
    d = w / (1 + w h zᵀC z)    the damping, which keeps a step from overshooting
    θ −= d g C z
    P −= d h (P z)²
    P += q                     process noise: how fast the lane expects that weight to drift

A column's cell is the vector of θ, in the input's units, and classes share its P. A term's cell is θ, then P.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.covariance import coverage, downdate, reframe, whiten
from streamreg.kernels.families import Family, Method
from streamreg.kernels.features import typical_curvature
from streamreg.kernels.lane_penalties import penalised_parts
from streamreg.kernels.layout import Events, Model, Work, padded
from streamreg.kernels.mixer import judge, share_out, shares, temper
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    anywhere,
    first_of,
    floats,
    maximum,
    minimum,
    splat,
    sqrt,
    total,
    vectors,
    where,
)
from streamreg_connectors.compiled import jitable

# Vectors after the common options: a prior, a noise and a ceiling for P for each kind of weight, then two for a.
INTERCEPT, COVERED, UNCOVERED, TERM, LEAST_USE = range(0, 15, 3)
USE_PER_EVENT = LEAST_USE + 1
PRIOR, NOISE, CEILING = range(3)

MEMORY = 1e6
"""The events after which the slowest lane's steps stop shrinking."""
MIN_CURVATURE = 0.004
MAX_CREDIT = 2.0
"""A classifier's gradient overstates what a very sure lane gains by being right, so it earns at most this."""
NEGLIGIBLE = 1e-4
"""A class whose gradient is below this in every lane is not updated."""
ROUTINE, SAMPLING = 0.01, 11
"""Of the events that would change M by less than this share, one in so many is taken, for all. It is a prime, so that
it keeps step with no calendar."""


@jitable
def _constants(model: Model) -> Pointer:
    return vectors(model.options + at.OPTIONS_SIZE)


@jitable
def _weights(model: Model, k: int) -> Pointer:
    return vectors(model.weights) + k * model.stride


@jitable
def _term_cell(model: Model, slot: int, k: int) -> Pointer:
    return vectors(model.term_weights) + 2 * (slot * model.output_stride + k)


@jitable
def _dot(weights: Pointer, x: Pointer, width: int) -> Real:
    """In two sums, as each addition waits for the last. The intercept, the last to be updated, comes last."""
    a, b = splat(0.0), splat(0.0)
    for j in range((width - 1) & -2, -1, -2):  # Past the end x is 0.
        a += weights[j] * x[j]
        b += weights[j + 1] * x[j + 1]
    return a + b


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
def _aim(model: Model, work: Work, use: Real) -> Real:
    """Write C z for the columns to `work.spare`, in the input's units. Returns their part of zᵀ diag(P) z."""
    for v in range(padded(model.width) // WIDTH):
        z, inverse = vectors(work.scaled)[v], vectors(work.inverse)[v]
        vectors(work.squares)[v], vectors(work.raw_step)[v] = z * z, z * inverse
        vectors(work.whitened)[v] = vectors(work.direction)[v] * inverse
    variances, steps, a, b = vectors(model.variances), vectors(work.spare), splat(0.0), splat(0.0)
    for j in range(0, model.width, 2):
        even, odd = variances[j], variances[j + 1]
        a, b = a + even * work.squares[j], b + odd * work.squares[j + 1]
        even, odd = (
            even * work.raw_step[j] + use * work.whitened[j],
            odd * work.raw_step[j + 1] + use * work.whitened[j + 1],
        )
        steps[j], steps[j + 1] = even, odd
    return a + b


@jitable
def _term_spread(model: Model, events: Events, i: int, k: int) -> Real:
    """The terms' part of zᵀ diag(P) z. P is 0 until a term's first event, so that a slot costs nothing until then."""
    spread = splat(0.0)
    for t in range(events.starts[i], events.starts[i + 1]):
        if abs(events.values[t]) > TINY:
            cell, scale = _term_cell(model, events.slots[t], k), _term_scale(model, events.slots[t])
            if floats(cell + 1)[0] == 0:
                cell[1] = _constants(model)[TERM + PRIOR]
            spread += cell[1] if events.values[t] == scale else cell[1] * (events.values[t] / scale) ** 2
    return spread * model.header[at.REPEATS]


@jitable
def _term_scale(model: Model, slot: int) -> float:
    return float(model.term_statistics[slot * at.TERM_STATISTICS + at.TERM_SCALE])


@jitable
def _narrowed(variance: Real, information: Real, noise: Real, ceiling: Real) -> Real:
    return minimum(variance + noise - variance * variance * information, ceiling)


@jitable
def _step_columns(model: Model, work: Work, k: int, gain: Real, information: Real, awake: float) -> None:
    """Move one output's weights by `gain` times C z, and recentre on the way."""
    weights, steps, constants, a, b = _weights(model, k), vectors(work.spare), _constants(model), splat(0.0), splat(0.0)
    for j in range(0, model.width, 2):
        even, odd = weights[j], weights[j + 1]
        a, b = a + even * work.shift[j], b + odd * work.shift[j + 1]
        weights[j], weights[j + 1] = even - gain * steps[j], odd - gain * steps[j + 1]
    variance, noise = vectors(model.variances) + (model.stride + k), constants[INTERCEPT + NOISE] * awake
    weights[0] += a + b - gain * variance[0]
    variance[0] = _narrowed(variance[0], information, noise, constants[INTERCEPT + CEILING])


@jitable
def _step_terms(model: Model, events: Events, i: int, k: int, gain: Real, information: Real) -> None:
    noise, ceiling = _constants(model)[TERM + NOISE], _constants(model)[TERM + CEILING]
    for t in range(events.starts[i], events.starts[i + 1]):
        value, cell, scale = (
            events.values[t],
            _term_cell(model, events.slots[t], k),
            _term_scale(model, events.slots[t]),
        )
        variance = cell[1]
        if value == scale == 1:  # A category or a word.
            cell[0], cell[1] = cell[0] - variance * gain, _narrowed(variance, information, noise, ceiling)
        elif abs(value) > TINY:
            raw_step = value / (scale * scale)
            cell[0] -= variance * raw_step * gain
            cell[1] = _narrowed(variance, information * (raw_step * value), noise, ceiling)


@jitable
def _narrow_columns(model: Model, work: Work, information: Real) -> None:
    variances, constants, covered = vectors(model.variances), _constants(model), max(coverage(model), 1)
    noise, ceiling = constants[COVERED + NOISE], constants[COVERED + CEILING]
    for j in range(1, covered):
        variances[j] = _narrowed(variances[j], information * work.squares[j], noise, ceiling)
    noise, ceiling = constants[UNCOVERED + NOISE], constants[UNCOVERED + CEILING]
    for j in range(covered, model.width):
        variances[j] = _narrowed(variances[j], information * work.squares[j], noise, ceiling)


@jitable
def _narrow_covariance(model: Model, work: Work, information: float, leverage: float, outside: float) -> None:
    model.header[at.MEAN_LEVERAGE] += (min(information * leverage, 1.0) - model.header[at.MEAN_LEVERAGE]) / 128
    sampled = int(model.header[at.EVENTS]) % SAMPLING == 0
    if information * leverage < ROUTINE:
        information *= SAMPLING if sampled else 0
    if information > 0:
        downdate(model, work.direction, sqrt(information / (1 + information * leverage + outside)), work.spare)
    reframe(model, work)
    if int(model.header[at.EVENTS]) % 1024 == 0:
        for j in range(coverage(model)):
            model.matrix[j * (model.side + 1)] += 1024 / MEMORY**2


@jitable
def _use(model: Model) -> Real:
    """Each lane's a. M shrinks as 1 / age, so a lane with a fixed memory takes age / memory of it.

    The steady lane takes 2 at first, to outgrow the poor curvature of the first events, and later little over the
    efficient 1. A new column makes M young again, which shows in the leverage.
    """
    by_leverage = coverage(model) / max(model.header[at.MEAN_LEVERAGE], TINY)
    age, constants = min(model.header[at.EVENTS], by_leverage, MEMORY), _constants(model)
    return maximum(constants[LEAST_USE] * (0.6 + 0.4 * 3e4 / (3e4 + age)), constants[USE_PER_EVENT] * age)


def mixed_lanes(family: Family, task: str, _: str, penalised: bool) -> Method:
    derive, derive_mixture, importance = family.derive, family.derive_mixture, family.importance
    regression, skips_classes = task == "regression", task == "multiclass" and not penalised
    penalised_margins, penalised_recentre, penalties, pull = penalised_parts(typical_curvature(task))

    @jitable
    def update(model: Model, events: Events, work: Work, i: int, y: float, weight: float) -> None:
        margins, gradients, curvatures = vectors(work.margins), vectors(work.gradients), vectors(work.curvatures)
        share, header = shares(model), model.header
        losses, slopes, mixture_curvature = derive(model, margins, gradients, curvatures, y), splat(0.0), 0.0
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
            nats *= 0.5 / header[at.MEAN_LOSS]
        # The mixer's two stages are long chains. Between the loops, the processor overlaps them with other work.
        log_odds = judge(model, losses * nats, slopes * nats if regression else maximum(slopes * nats, -MAX_CREDIT))
        leverage = 0.0 if penalised else whiten(model, work)
        share_out(model, log_odds)
        use = _use(model)
        column_spread, information, outside = _aim(model, work, use), splat(0.0), 0.0

        has_terms = events.starts[i] < events.starts[i + 1]
        for k in range(model.outputs):
            awake = where(anywhere(abs(gradients[k]) > NEGLIGIBLE), 1.0, 0.0) if skips_classes else 1.0
            spread = column_spread + vectors(model.variances)[model.stride + k]
            if has_terms and awake:
                spread += _term_spread(model, events, i, k)
            damping = awake * weight / (1 + weight * curvatures[k] * (spread + use * leverage))
            information, outside = information + damping * curvatures[k], maximum(outside, first_of(spread))
            if penalised:
                pull(model, events, work, i, k, damping)
            gradients[k], curvatures[k], work.mixed[k] = damping * gradients[k], damping * curvatures[k], awake
        for k in range(model.outputs):
            _step_columns(model, work, k, gradients[k], curvatures[k], work.mixed[k])
            if has_terms and work.mixed[k]:
                _step_terms(model, events, i, k, gradients[k], curvatures[k])
        _narrow_columns(model, work, information * (1 / model.outputs))
        if not penalised:
            shared = weight * max(mixture_curvature, MIN_CURVATURE) / model.outputs
            _narrow_covariance(model, work, shared, leverage, shared * outside)

    if penalised:
        return Method(penalised_margins, penalised_recentre, update, WIDTH)
    return Method(_margins, _recentre, update, WIDTH)
