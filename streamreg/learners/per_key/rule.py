"""Each event teaches its key a correction to the global margin m, as random effects correct a mixed model's fixed ones
(Laird and Ware, 1982).

    margin = m + gain · m + level + Σ weight · feature

A key has eight such corrections, its lanes, which expect it to differ more or less, and to drift or not. Each takes the
step of `streamreg.learners.experts.step`, with one variance for the level, one for the gain, one for all columns and
one for each term. The *separate* lanes hold the gain at −1, so that nothing in the global θ reaches them. The weights
of the terms that a key has no room for are *pooled*: all keys teach and use the same ones.
"""

from typing import NamedTuple

from streamreg.learners.base import Event
from streamreg.learners.experts.step import or_prior
from streamreg.learners.losses import clip
from streamreg.learners.per_key.state import Scope, has_term, term_of
from streamreg.learners.scaling import TINY, observed_term
from streamreg.learners.state.access import group_of_eight
from streamreg.learners.state.fields import padded
from streamreg_base.compiled import jitable
from streamreg_base.vector import (
    WIDTH,
    Pointer,
    Real,
    anywhere,
    maximum,
    minimum,
    splat,
    total,
    vectors,
    where,
    with_first,
)

IMPLAUSIBLE = 64.0
"""A lane starts again when it is off by this many typical margins, as after a change of units."""
LEAST_VARIANCE, MOST_VARIANCE, FURTHEST_MEAN = 1e-4, 16.0, 16.0
"""Of a standardised column within a key. So bounded, the key's moments soon follow a change of units."""
MOMENTS_HORIZON = 1024.0
NARROWING = 0.5
"""The features overlap, which a variance each does not know. Narrowed in full, the steps would stop too soon."""
IDLE_EVENTS = 1000
"""A variance that no event informs stops growing after this many."""


@jitable
def read_columns(scope: Scope) -> None:
    """Write the event's numbers by position, with the mean for a missing one."""
    for v in range(padded(scope.keys.columns + 1) // WIDTH):
        centred, mean = group_of_eight(scope.model_work, v).centred, group_of_eight(scope.model, v).mean
        group_of_eight(scope.work, v).numbers = centred + mean


@jitable
def correction(scope: Scope, event: Event, k: int, m: float) -> Real:
    """What each lane adds to the global margin."""
    x, weights, columns = scope.work.numbers + 1, scope.key.column_weights[k], scope.keys.columns
    added = scope.key.level[k] + scope.key.gain[k] * m
    other = weights[columns - 1] * x[columns - 1] if columns & 1 else splat(0.0)
    for j in range(0, columns - 1, 2):  # Two sums, as each addition waits for the last.
        added += weights[j] * x[j]
        other += weights[j + 1] * x[j + 1]
    for t in range(event.terms):
        if has_term(scope, event.slots[t]):
            other += term_of(scope, k, event.slots[t])[0][0] * event.values[t]
    return added + other


class ColumnStep(NamedTuple):
    """A step of the columns' weights, per unit of their variance."""

    along: Real
    across: Real
    """How much of it follows the global covariance, and how much the key's own variances."""
    leverage: Real
    """zᵀ step."""
    at_means: Real
    """What the step adds to the margin with every column at its mean."""


@jitable
def _follow_moments(scope: Scope, v: int, z: Real, centre: Real, inverse: Real, rate: float) -> tuple[Real, Real]:
    """Take eight values into the key's means and variances. Returns those, standardised as z is."""
    means, variances = vectors(scope.key.own_mean), vectors(scope.key.own_variance)
    known, scale = variances[v] > 0, where(inverse > 0, 1 / inverse, 0.0)
    mean = where(known, clip((means[v] - centre) * inverse, FURTHEST_MEAN), 0.0)
    variance = where(known, minimum(variances[v] * inverse * inverse, MOST_VARIANCE), 1.0)
    variance = maximum(variance + rate * ((z - mean) * (z - mean) - variance), LEAST_VARIANCE)
    means[v], variances[v] = centre + (mean + rate * (z - mean)) * scale, variance * scale * scale
    return mean, variance


@jitable
def column_step(scope: Scope, direction: Pointer, weight: float) -> ColumnStep:
    """Also writes its two directions by position, in the input's units.

    The plain one standardises by the key's own moments, as its values may fill only a corner of everyone's range.
    """
    keys, rate = scope.keys, min(weight, 1.0) * max(3 / (scope.key.events + 15), 1 / MOMENTS_HORIZON)
    plain, whitened, plain_at_means, whitened_at_means = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for v in range(padded(keys.columns + 1) // WIDTH):
        given, steps, centre = (
            group_of_eight(scope.model_work, v),
            group_of_eight(scope.work, v),
            group_of_eight(scope.model, v).mean,
        )
        z, u, inverse = given.scaled, vectors(direction)[v], given.inverse_scale
        if v == 0:
            z, u, inverse = with_first(z, 0.0), with_first(u, 0.0), with_first(inverse, 0.0)
        mean, variance = _follow_moments(scope, v, z, centre, inverse, rate)
        own = (z - mean) / variance
        plain, steps.plain_steps = plain + own * (z - mean), own * inverse
        whitened, steps.whitened_steps = whitened + z * u, u * inverse
        plain_at_means += own * (inverse * centre + mean)
        whitened_at_means += u * inverse * centre
    # The global covariance shrinks with the global model's age. Only its shape is wanted.
    leverage = max(total(whitened), 0.0)
    typical = keys.mean_leverage + (leverage - keys.mean_leverage) / min(1 + keys.all_events / 8, 256.0)
    keys.mean_leverage = max(typical, TINY)
    along, across = keys.whitened * (keys.columns / keys.mean_leverage), 1 - keys.whitened
    at_means = along * total(whitened_at_means) + across * total(plain_at_means)
    return ColumnStep(along, across, along * leverage + across * total(plain), at_means)


@jitable
def _narrowed(variance: Real, prior: Real, noise: Real, information: Real) -> Real:
    return minimum(variance + noise - variance * variance * information, prior + IDLE_EVENTS * noise)


@jitable
def _scaled_term(scope: Scope, event: Event, t: int) -> tuple[float, float]:
    """The standardised value and 1 over the scale. The value is 0 if the keys have no weight for the term."""
    value, inverse = observed_term(event, t)
    return value * inverse if has_term(scope, event.slots[t]) else 0.0, inverse


@jitable
def step(scope: Scope, event: Event, k: int, weight: float, m: float, unit: float, columns: ColumnStep) -> None:
    keys, key, work, centre = scope.keys, scope.key, scope.work, scope.keys.mean_margin[k]
    # The centre only shapes the steps, so it may jump, as it must once the global model has started again.
    centre += (m - centre) * (1 / min(keys.all_events, 1024.0) if abs(m - centre) < IMPLAUSIBLE * unit else 1.0)
    keys.mean_margin[k], z = centre, (m - centre) / unit
    of_level, of_gain = (
        or_prior(key.level_variance[k], keys.level_prior),
        or_prior(key.gain_variance[k], keys.gain_prior),
    )
    of_columns = or_prior(key.column_variance[k], keys.column_prior)
    spread = of_level + of_gain * (z * z) + of_columns * columns.leverage
    for t in range(event.terms):
        value = _scaled_term(scope, event, t)[0]
        if value:
            spread += or_prior(term_of(scope, k, event.slots[t])[1][0], keys.term_prior) * (value * value)
    damping = weight / (1 + weight * work.curvatures[k] * spread)
    pull, information = damping * work.gradients[k], damping * work.curvatures[k]

    gain_change, column_change = of_gain * (z / unit) * pull, of_columns * pull
    key.gain[k] -= gain_change
    key.level[k] += gain_change * centre + column_change * columns.at_means - of_level * pull
    along, across, weights = columns.along * column_change, columns.across * column_change, key.column_weights[k]
    for j in range(keys.columns):
        weights[j] = weights[j] - along * work.whitened_steps[j + 1] - across * work.plain_steps[j + 1]
    key.level_variance[k] = _narrowed(of_level, keys.level_prior, keys.level_noise, information)
    information *= NARROWING
    key.gain_variance[k] = _narrowed(of_gain, keys.gain_prior, keys.gain_noise, information * (z * z))
    per_column = information * columns.leverage * (1 / max(keys.columns, 1))
    key.column_variance[k] = _narrowed(of_columns, keys.column_prior, keys.column_noise, per_column)
    for t in range(event.terms):
        value, inverse = _scaled_term(scope, event, t)
        if value:
            term_weight, term_variance = term_of(scope, k, event.slots[t])
            variance = or_prior(term_variance[0], keys.term_prior)
            term_weight[0] -= variance * pull * (value * inverse)
            term_variance[0] = _narrowed(variance, keys.term_prior, keys.term_noise, information * (value * value))


@jitable
def _keep_only(lanes: Real, items: Pointer, count: int = 1) -> None:
    for n in range(count):
        items[n] = where(lanes, items[n], 0.0)


@jitable
def restart_lost(scope: Scope, event: Event, k: int, m: float, label: float, limit: float) -> bool:
    """Start a lane again from m if it is far from both m and the label's margin. Returns whether a separate one was."""
    keys, key, margins = scope.keys, scope.key, scope.work.lane_margins[k]
    sound = (abs(margins - m) <= limit) | (abs(margins - label) <= limit)
    if not anywhere(where(sound, 0.0, 1.0) > 0):
        return False
    key.level[k], key.gain[k] = (
        where(sound, key.level[k], keys.separate * m),
        where(sound, key.gain[k], 0.0 - keys.separate),
    )
    for variances in (key.level_variance, key.gain_variance, key.column_variance):
        _keep_only(sound, variances + k)
    _keep_only(sound, key.column_weights[k], keys.columns)
    _keep_only(sound, key.term_weights[k], keys.own_terms)
    _keep_only(sound, key.term_variances[k], keys.own_terms)
    for t in range(event.terms):
        if has_term(scope, event.slots[t]):  # A pooled weight serves other keys too, so it goes only if it is to blame.
            weight, variance = term_of(scope, k, event.slots[t])
            kept = sound | (abs(weight[0] * event.values[t]) <= limit / event.terms)
            _keep_only(kept, weight)
            _keep_only(kept, variance)
    scope.work.lane_margins[k] = where(sound, margins, m)
    return bool(anywhere(where(sound, 0.0, keys.separate) > 0))
