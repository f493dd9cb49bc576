"""The default method: eight learners ("lanes") side by side in one vector, whose weights are mixed into one θ.

Each lane takes the step of a Kalman filter. With z the standardised event, g and h the gradient and curvature of the
lane's loss, and w the event's weight:

    C = diag(P) + a·M                    P: a variance per weight; M: the shared covariance; a: the lane's use of it
    θ −= C z · w g / (1 + w h zᵀC z)     the divisor keeps a step from overshooting
    P −= (P z)² · w h / (1 + w h zᵀC z)
    P += q                               process noise: how fast the lane expects that weight to drift

A cell is the vector of θ, in the input's units, then the vector of P.
"""

from streamreg_connectors.compiled import jitable

from streamreg.kernels import layout as at
from streamreg.kernels.covariance import downdate, whiten
from streamreg.kernels.families import Family, Method
from streamreg.kernels.features import feature, feature_count, penalty, shrink, shrinkage, typical_curvature
from streamreg.kernels.layout import Events, Model, Work, padded
from streamreg.kernels.mixer import reweigh, shares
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
)

CELL = 2 * WIDTH

# Vectors after the common options: a prior, a noise and a ceiling for P for each kind of weight, then two for a.
INTERCEPT, COVERED, UNCOVERED, TERM, COVARIANCE = range(0, 15, 3)
PRIOR, NOISE, CEILING = range(3)
LEAST_USE, USE_PER_EVENT = COVARIANCE, COVARIANCE + 1

MEMORY = 1e6
"""The events after which the slowest lane's steps stop shrinking."""
MIN_CURVATURE = 0.004
NEGLIGIBLE = 1e-4
"""A class whose gradient is below this in every lane is not updated."""


@jitable
def _constants(model: Model) -> Pointer:
    return vectors(model.options + at.OPTIONS_SIZE)


@jitable
def _cells(model: Model, k: int) -> Pointer:
    return vectors(model.weights) + 2 * k * model.stride


@jitable
def _term_cell(model: Model, slot: int, k: int) -> Pointer:
    return vectors(model.term_weights) + 2 * (slot * model.output_stride + k)


@jitable
def _dot(cells: Pointer, x: Pointer, width: int) -> Real:
    """Σ cells[2j] · x[j]. In two sums, as each addition waits for the last. Past the end x is 0."""
    a, b = splat(0.0), splat(0.0)
    for j in range(0, width, 2):
        a += cells[2 * j] * x[j]
        b += cells[2 * j + 2] * x[j + 1]
    return a + b


@jitable
def _margins(model: Model, events: Events, work: Work, i: int) -> None:
    for k in range(model.outputs):
        margin = _dot(_cells(model, k), work.centred, model.width)
        for t in range(events.starts[i], events.starts[i + 1]):
            margin += _term_cell(model, events.slots[t], k)[0] * events.values[t]
        vectors(work.margins)[k], work.mixed[k] = margin, total(margin * shares(model))


@jitable
def _recentre(model: Model, work: Work) -> None:
    for k in range(model.outputs):
        _cells(model, k)[0] += _dot(_cells(model, k), work.shift, model.width)


@jitable
def _spread(model: Model, events: Events, work: Work, i: int, k: int) -> Real:
    """zᵀ diag(P) z. A term's P is 0 until its first event, so that slots cost nothing before they are used."""
    spread, prior = _dot(_cells(model, k) + 1, work.squares, model.width), _constants(model)[TERM + PRIOR]
    for t in range(events.starts[i], events.starts[i + 1]):
        s, cell = model.term_statistics + events.slots[t] * at.TERM_STATISTICS, _term_cell(model, events.slots[t], k)
        if s[at.TERM_IN_ROW] > 0:
            if floats(cell + 1)[0] == 0:
                cell[1] = prior
            spread += cell[1] * (abs(events.values[t]) * s[at.TERM_IN_ROW] / (s[at.TERM_SCALE] * s[at.TERM_SCALE]))
    return spread


@jitable
def _step(cell: Pointer, raw: float, square: float, gain: Real, sureness: Real, noise: Real, ceiling: Real) -> None:
    """The diagonal part of the rule for one weight. `raw` is z over the scale, for a step in the input's units."""
    variance = cell[1]
    cell[0] -= variance * raw * gain
    cell[1] = minimum(variance + noise - variance * variance * (square * sureness), ceiling)


@jitable
def _step_output(
    model: Model, events: Events, work: Work, i: int, k: int, gain: Real, sureness: Real, use: Real
) -> None:
    cells, constants, covered = _cells(model, k), _constants(model), min(model.width, model.side)
    whitened_gain = gain * use
    if covered:
        cells[0] -= whitened_gain * work.spare[0]
    _step(cells, 1.0, 1.0, gain, sureness, constants[INTERCEPT + NOISE], constants[INTERCEPT + CEILING])
    noise, ceiling = constants[COVERED + NOISE], constants[COVERED + CEILING]
    for j in range(1, covered):
        raw, square = work.raw_step[j], work.squares[j]
        cells[2 * j] -= whitened_gain * work.spare[j]
        _step(cells + 2 * j, raw, square, gain, sureness, noise, ceiling)
    noise, ceiling = constants[UNCOVERED + NOISE], constants[UNCOVERED + CEILING]
    for j in range(max(covered, 1), model.width):
        _step(cells + 2 * j, work.raw_step[j], work.squares[j], gain, sureness, noise, ceiling)
    noise, ceiling = constants[TERM + NOISE], constants[TERM + CEILING]
    for t in range(events.starts[i], events.starts[i + 1]):
        s = model.term_statistics + events.slots[t] * at.TERM_STATISTICS
        if s[at.TERM_IN_ROW] > 0:
            raw = events.values[t] / (s[at.TERM_SCALE] * s[at.TERM_SCALE])
            _step(_term_cell(model, events.slots[t], k), raw, raw * events.values[t], gain, sureness, noise, ceiling)


def mixed_lanes(family: Family, task: str, _: str, penalised: bool) -> Method:
    derive, derive_mixture, stiffness = family.derive, family.derive_mixture, typical_curvature(task)
    regression, multiclass = task == "regression", task == "multiclass"

    @jitable
    def penalised_margins(model: Model, events: Events, work: Work, i: int) -> None:
        """The prediction shrinks the mixed free values, so that its zeros are exact whatever the fast lanes do."""
        for k in range(model.outputs):
            vectors(work.margins)[k], work.mixed[k] = splat(0.0), 0.0
        for j in range(feature_count(model, events, i)):
            f, x, _ = feature(model, events, work, i, j)
            threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
            for k in range(model.outputs):
                free = vectors(f.cells + k * f.step)[0]
                vectors(work.margins)[k] += shrink(free, threshold, factor) * x
                work.mixed[k] += shrink(total(free * shares(model)), threshold, factor) * x

    @jitable
    def penalised_recentre(model: Model, work: Work) -> None:
        for j in range(1, model.width):
            size = model.statistics[at.DEVIATION * model.stride + j]
            threshold, factor = shrinkage(model.options, model.header, size, 1.0, stiffness)
            for k in range(model.outputs):
                _cells(model, k)[0] += shrink(_cells(model, k)[2 * j], threshold, factor) * work.shift[j]

    @jitable
    def pull(model: Model, events: Events, work: Work, i: int, k: int, damped: Real) -> Real:
        """Take the penalty's part of the step. Returns each lane's penalty."""
        cost = splat(0.0)
        for j in range(1, feature_count(model, events, i)):
            f, _, _ = feature(model, events, work, i, j)
            cell = vectors(f.cells + k * f.step)
            threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
            weight = shrink(cell[0], threshold, factor)
            cell[0] -= (cell[0] - weight) * minimum(cell[1] * damped * (stiffness * (f.size * f.inverse) ** 2), 1.0)
            cost += penalty(model.options, weight * f.size) * f.rarity
        return cost

    @jitable
    def update(model: Model, events: Events, work: Work, i: int, y: float, weight: float) -> None:
        margins, gradients, curvatures = vectors(work.margins), vectors(work.gradients), vectors(work.curvatures)
        constants, share, header = _constants(model), shares(model), model.header
        losses = derive(model, margins, gradients, curvatures, y)
        leverage = 0.0 if penalised else whiten(model, work)
        for v in range(padded(model.width) // WIDTH):
            z, inverse = vectors(work.scaled)[v], vectors(work.inverse)[v]
            vectors(work.squares)[v], vectors(work.raw_step)[v] = z * z, z * inverse
            vectors(work.spare)[v] = vectors(work.direction)[v] * inverse
        age = min(header[at.EVENTS], MEMORY)
        use = maximum(constants[LEAST_USE], constants[USE_PER_EVENT] * age)

        slopes, costs, mean_curvature, outside = splat(0.0), splat(0.0), 0.0, 0.0
        for k in range(model.outputs):
            gradient, curvature = derive_mixture(model, work, events.predictions + i * model.outputs, k, y)
            slopes += gradient * (margins[k] - total(margins[k] * share) if penalised else margins[k] - work.mixed[k])
            mean_curvature += curvature
            if multiclass and not penalised and not anywhere(abs(gradients[k]) > NEGLIGIBLE):
                continue
            spread = _spread(model, events, work, i, k)
            outside = max(outside, first_of(spread))
            damped = weight / (1 + weight * curvatures[k] * (spread + use * leverage))
            if penalised:
                costs += pull(model, events, work, i, k, damped)
            _step_output(model, events, work, i, k, damped * gradients[k], damped * curvatures[k], use)

        if not penalised:
            information = weight * max(mean_curvature, MIN_CURVATURE) / model.outputs
            downdate(model, work.direction, sqrt(information / (1 + information * (leverage + outside))), work.spare)
            for j in range(min(model.width, model.side)):
                model.matrix[j * (model.side + 1)] += MEMORY**-2
        # In nats: for normal errors, a squared error over twice their variance.
        nats = weight * 0.5 / header[at.MEAN_LOSS] if regression else weight
        costs -= total(costs * share)
        reweigh(model, (losses + costs) * nats, (slopes + costs) * nats)

    if penalised:
        return Method(penalised_margins, penalised_recentre, update, WIDTH)
    return Method(_margins, _recentre, update, WIDTH)
