"""The direction s in which a key's weights for the columns step. A key has no room for a covariance of its own.

    s = a · n M z / mean(zᵀM z) + (1 − a) · (z − μ) / σ²

The *whitened* part borrows the shape of the global model's covariance M, for n columns. The *plain* part goes by the
key's own means μ and variances σ² of z, as its values may fill only a corner of everyone's range. Each lane has its a.
"""

from typing import NamedTuple

from streamreg.learners.losses import clip
from streamreg.learners.per_key.state import Scope
from streamreg.learners.scaling import TINY
from streamreg.learners.state.access import group_of_eight
from streamreg.learners.state.fields import padded
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, Real, maximum, minimum, splat, total, vectors, where, with_first

LEAST_VARIANCE, MOST_VARIANCE, FURTHEST_MEAN = 1e-4, 16.0, 16.0
"""Bounds on σ² and μ, so that they soon follow a change of units."""
MOMENTS_HORIZON, LEVERAGE_HORIZON = 1024.0, 256.0


class ColumnStep(NamedTuple):
    whitened: Real
    plain: Real
    """By lane, the factors of `work.whitened_steps` and `work.plain_steps` in s."""
    leverage: Real
    """zᵀs."""
    at_means: Real
    """What a step of s adds to the margin with every column at its mean."""


@jitable
def read_columns(scope: Scope) -> None:
    """Write the event's numbers by position, with the mean for a missing one."""
    for v in range(padded(scope.keys.columns + 1) // WIDTH):
        centred, mean = group_of_eight(scope.model_work, v).centred, group_of_eight(scope.model, v).mean
        group_of_eight(scope.work, v).numbers = centred + mean


@jitable
def column_step(scope: Scope, direction: Pointer, weight: float) -> ColumnStep:
    """`direction` is M z. Also writes the two parts of s to the work, by position and in the input's units."""
    keys, rate = scope.keys, min(weight, 1.0) * max(3 / (scope.key.events + 15), 1 / MOMENTS_HORIZON)
    plain_leverage = whitened_leverage = plain_at_means = whitened_at_means = splat(0.0)
    for v in range(padded(keys.columns + 1) // WIDTH):
        given, steps = group_of_eight(scope.model_work, v), group_of_eight(scope.work, v)
        z, whitened, inverse = given.scaled, vectors(direction)[v], given.inverse_scale
        if v == 0:  # Position 0 is the intercept's.
            z, whitened, inverse = with_first(z, 0.0), with_first(whitened, 0.0), with_first(inverse, 0.0)
        centre = group_of_eight(scope.model, v).mean
        mean, variance = _follow_moments(scope, v, z, centre, inverse, rate)
        plain = (z - mean) / variance
        steps.plain_steps, steps.whitened_steps = plain * inverse, whitened * inverse
        plain_leverage += plain * (z - mean)
        whitened_leverage += z * whitened
        plain_at_means += plain * (inverse * centre + mean)
        whitened_at_means += whitened * inverse * centre
    # M shrinks with the global model's age, which dividing by the mean leverage undoes.
    leverage = max(total(whitened_leverage), 0.0)
    typical = keys.mean_leverage + (leverage - keys.mean_leverage) / min(1 + keys.all_events / 8, LEVERAGE_HORIZON)
    keys.mean_leverage = max(typical, TINY)
    of_whitened, of_plain = keys.whitened * (keys.columns / keys.mean_leverage), 1 - keys.whitened
    at_means = of_whitened * total(whitened_at_means) + of_plain * total(plain_at_means)
    return ColumnStep(of_whitened, of_plain, of_whitened * leverage + of_plain * total(plain_leverage), at_means)


@jitable
def _follow_moments(scope: Scope, v: int, z: Real, centre: Real, inverse: Real, rate: float) -> tuple[Real, Real]:
    """Take eight values into the key's means and variances, which are kept in the input's units. Returns μ and σ²."""
    means, variances = vectors(scope.key.own_mean), vectors(scope.key.own_variance)
    known, scale = variances[v] > 0, where(inverse > 0, 1 / inverse, 0.0)
    mean = where(known, clip((means[v] - centre) * inverse, FURTHEST_MEAN), 0.0)
    variance = where(known, minimum(variances[v] * inverse * inverse, MOST_VARIANCE), 1.0)
    variance = maximum(variance + rate * ((z - mean) * (z - mean) - variance), LEAST_VARIANCE)
    means[v], variances[v] = centre + (mean + rate * (z - mean)) * scale, variance * scale * scale
    return mean, variance
