"""Each event teaches its key a correction to the global margin m, as random effects correct a mixed model's fixed ones
(Laird and Ware, 1982):

    margin = m + level + gain · m + Σ weight · feature

A key has eight such corrections, its *lanes*, which expect it to differ from the others more or less, and to drift or
not. Each lane takes the step of a Kalman filter with a diagonal covariance. With g and h the gradient and curvature of
the lane's loss and w the event's weight, and for each weight θ its standardised feature z, variance P and drift q:

    d = w / (1 + w h Σ P z²)
    θ −= d g P z
    P += q − c d h P² z²         c is 1 for the level, and NARROWING for the others

The level's z is 1, and the gain's is m less its running mean, in typical margins. All columns share one P, and step
along the direction s of `streamreg.learners.per_key.columns`: together they add P zᵀs to Σ P z².

The *separate* lanes hold the gain at −1, so they are models of the key alone. A key has weights for the first terms
only. Those of later terms are *pooled*: all keys teach and use the same ones.
"""

from streamreg.learners.base import Event
from streamreg.learners.experts.step import or_prior
from streamreg.learners.per_key.columns import ColumnStep
from streamreg.learners.per_key.restart import IMPLAUSIBLE
from streamreg.learners.per_key.state import Scope, has_term, term_of
from streamreg.learners.scaling import observed_term
from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, minimum, splat

NARROWING = 0.5
"""Features overlap, which a diagonal covariance ignores. Narrowed in full, it would stop the steps too soon."""
IDLE_EVENTS = 1000
"""A variance that no event informs stops growing after this many."""
MARGIN_HORIZON = 1024.0


@jitable
def correction(scope: Scope, event: Event, k: int, m: float) -> Real:
    """What each lane adds to output k's global margin."""
    x, weights, columns = scope.work.numbers + 1, scope.key.column_weights[k], scope.keys.columns
    added = scope.key.level[k] + scope.key.gain[k] * m
    other = weights[columns - 1] * x[columns - 1] if columns & 1 else splat(0.0)
    for j in range(0, columns - 1, 2):  # Two sums, as each addition waits for the last.
        added += weights[j] * x[j]
        other += weights[j + 1] * x[j + 1]
    for t in range(event.terms):
        if has_term(scope, event.slots[t]):
            weight, _ = term_of(scope, k, event.slots[t])
            other += weight[0] * event.values[t]
    return added + other


@jitable
def step(scope: Scope, event: Event, k: int, weight: float, m: float, unit: float, columns: ColumnStep) -> None:
    """The rule above, for output k. `unit` is the size of a typical margin."""
    keys, key, work = scope.keys, scope.key, scope.work
    mean_margin = _follow_margin(scope, k, m, unit)
    z = (m - mean_margin) / unit
    p_level = or_prior(key.level_variance[k], keys.level_prior)
    p_gain = or_prior(key.gain_variance[k], keys.gain_prior)
    p_columns = or_prior(key.column_variance[k], keys.column_prior)

    spread = p_level + p_gain * (z * z) + p_columns * columns.leverage
    for t in range(event.terms):
        z_term, _ = _scaled_term(scope, event, t)
        if z_term:
            _, variance = term_of(scope, k, event.slots[t])
            spread += or_prior(variance[0], keys.term_prior) * (z_term * z_term)
    d = weight / (1 + weight * work.curvatures[k] * spread)
    dg, dh = d * work.gradients[k], d * work.curvatures[k]

    # The weights are kept for features that are not centred, so the level takes up what a step does at their means.
    gain_change, column_change = p_gain * (z / unit) * dg, p_columns * dg
    key.gain[k] -= gain_change
    key.level[k] += gain_change * mean_margin + column_change * columns.at_means - p_level * dg
    whitened, plain, weights = columns.whitened * column_change, columns.plain * column_change, key.column_weights[k]
    for j in range(keys.columns):
        weights[j] = weights[j] - whitened * work.whitened_steps[j + 1] - plain * work.plain_steps[j + 1]

    cdh = dh * NARROWING
    per_column = cdh * columns.leverage * (1 / max(keys.columns, 1))
    key.level_variance[k] = _narrowed(p_level, keys.level_prior, keys.level_noise, dh)
    key.gain_variance[k] = _narrowed(p_gain, keys.gain_prior, keys.gain_noise, cdh * (z * z))
    key.column_variance[k] = _narrowed(p_columns, keys.column_prior, keys.column_noise, per_column)

    for t in range(event.terms):
        z_term, inverse_scale = _scaled_term(scope, event, t)
        if z_term:
            term_weight, variance = term_of(scope, k, event.slots[t])
            p_term = or_prior(variance[0], keys.term_prior)
            term_weight[0] -= p_term * dg * (z_term * inverse_scale)
            variance[0] = _narrowed(p_term, keys.term_prior, keys.term_noise, cdh * (z_term * z_term))


@jitable
def _narrowed(variance: Real, prior: Real, noise: Real, information: Real) -> Real:
    """The next P, where `information` is c d h z²."""
    return minimum(variance + noise - variance * variance * information, prior + IDLE_EVENTS * noise)


@jitable
def _follow_margin(scope: Scope, k: int, m: float, unit: float) -> float:
    """Update the running mean of m. It only shapes the steps, so it may jump, as it must if the global θ restarts."""
    mean = scope.keys.mean_margin[k]
    mean += (m - mean) * (1 / min(scope.keys.all_events, MARGIN_HORIZON) if abs(m - mean) < IMPLAUSIBLE * unit else 1.0)
    scope.keys.mean_margin[k] = mean
    return float(mean)


@jitable
def _scaled_term(scope: Scope, event: Event, t: int) -> tuple[float, float]:
    """A term's z, and 1 over its scale. z is 0 if the keys have no weight for the term."""
    value, inverse = observed_term(event, t)
    return value * inverse if has_term(scope, event.slots[t]) else 0.0, inverse
