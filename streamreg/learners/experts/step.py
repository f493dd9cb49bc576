"""Eight learners ("lanes") side by side in one vector, whose weights are mixed into one θ.

Each lane takes the step of an extended Kalman filter whose weights are random walks (Jazwinski, 1970; for online
learning, de Vilmarest and Wintenberger, 2021). With z the standardised event, g and h the gradient and curvature of the
lane's loss, and w the event's weight:

    u = M z                               M: a covariance of the columns, which the lanes share
    d = w / (1 + w h (Σ P z² + a zᵀu))    P: a variance per weight; a: the lane's use of M
    θ −= d g (P z + a u)
    P += q − d h (P z)²                   q: how fast the lane expects that weight to drift

The damping d keeps a step from overshooting. A replayed event moves the steady lane alone, and no variance.
"""

from collections.abc import Callable

from streamreg.learners.base import Event
from streamreg.learners.covariance import downdate, in_use, reframe
from streamreg.learners.experts.state import Dynamics, ExpertsState, ExpertsWork
from streamreg.learners.loop import Recipe
from streamreg.learners.scaling import TINY, observed_term
from streamreg_base.compiled import jitable
from streamreg_base.vector import (
    Real,
    anywhere,
    first_of,
    floats,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    where,
    with_first,
)

MEMORY = 1e6
"""The events after which the slowest lane's steps stop shrinking."""
NEGLIGIBLE = 1e-4
"""A class whose gradient is below this in every lane is not updated."""
ROUTINE, SAMPLING = 0.01, 11
"""Of the events that would change M by less than this share, one in so many is taken, for all. It is a prime, so that
it keeps step with no calendar."""

State = ExpertsState
Work = ExpertsWork


def make_step(recipe: Recipe, pull: Callable[..., None]) -> Callable[..., float]:
    """`pull` is the penalty's part of a step."""
    penalised, skips_classes = recipe.penalised, recipe.task == "multiclass" and not recipe.penalised

    @jitable
    def step(state: State, event: Event, work: Work, weight: Real, use: Real, leverage: float, is_fresh: bool) -> float:
        """The rule above, given u in `work.direction` and zᵀu as `leverage`. Returns the steady lane's Σ P z²."""
        gradients, curvatures = work.gradients, work.curvatures
        column_spread, information, widest = _column_spread(state, work), splat(0.0), 0.0
        # Each loop over the terms is compiled twice, so that plain categories are spared the multiplications by 1.
        are_plain = is_fresh and _are_plain(state, event, work)
        for k in range(state.outputs):
            spread, damping = column_spread + state.intercept_variances[k], splat(0.0)
            if not skips_classes or anywhere(abs(gradients[k]) > NEGLIGIBLE):
                spread += _term_spread(state, event, k, True) if are_plain else _term_spread(state, event, k, False)
                damping = weight / (1 + weight * curvatures[k] * (spread + use * leverage))
            if penalised:
                pull(state, event, work, k, damping)
            gradients[k], curvatures[k] = damping * gradients[k], damping * curvatures[k]
            information, widest = information + curvatures[k], maximum(widest, first_of(spread))

        moved = _step_columns(state, work, use, gradients[0], information * (1 / state.outputs), is_fresh)
        for k in range(state.outputs):
            state.weights[k][0] += _repeat_step(state, work, k, gradients[k]) if k else moved
        for k in range(state.outputs):
            if not skips_classes or anywhere(curvatures[k] > 0):
                _step_intercept(state, work, k, use, gradients[k], curvatures[k], is_fresh)
                if are_plain:
                    _step_terms(state, event, k, gradients[k], curvatures[k], True)
                elif is_fresh:
                    _step_terms(state, event, k, gradients[k], curvatures[k], False)
                else:
                    _replay_terms(state, event, k, gradients[k], 0.0 if penalised else first_of(weight))
        return widest

    return step


@jitable
def _narrowed(variance: Real, pz: Real, information: Real, dynamics: Dynamics) -> Real:
    """The next P. From here on, `gain` is d g and `information` is d h."""
    return minimum(variance + dynamics.noise - information * pz * pz, dynamics.ceiling)


@jitable
def _step_intercept(state: State, work: Work, k: int, use: Real, gain: Real, information: Real, is_fresh: bool) -> None:
    variance = state.intercept_variances[k]
    state.weights[k][0] -= gain * (variance + use * work.direction[0])
    dynamics = Dynamics(state.intercept_prior, state.intercept_noise, state.intercept_ceiling)
    if is_fresh:
        state.intercept_variances[k] = _narrowed(variance, variance, information, dynamics)


@jitable
def _step_columns(state: State, work: Work, use: Real, gain: Real, information: Real, is_fresh: bool) -> Real:
    """For the first output. Returns what the shift of the means added to its margin, which the intercept takes over."""
    weights, variances, moved = state.weights[0], state.variances, splat(0.0)
    first, last = 1, max(state.covered, 1)
    dynamics = Dynamics(state.covered_prior, state.covered_noise, state.covered_ceiling)
    for _ in range(2):
        for j in range(first, last):
            weight, variance = weights[j], variances[j]
            pz = variance * work.scaled[j]
            direction = (pz + use * work.direction[j]) * work.inverse_scale[j]
            moved += weight * work.shift[j]
            weights[j] = weight - gain * direction
            if is_fresh:
                variances[j] = _narrowed(variance, pz, information, dynamics)
            if state.outputs > 1:
                work.steps[j] = direction
        first, last = last, state.width
        dynamics = Dynamics(state.uncovered_prior, state.uncovered_noise, state.uncovered_ceiling)
    return moved


@jitable
def _repeat_step(state: State, work: Work, k: int, gain: Real) -> Real:
    """`_step_columns` for a later output, along the directions that it left."""
    weights, steps, a, b = state.weights[k], work.steps, splat(0.0), splat(0.0)
    for j in range(0, state.width, 2):  # At the intercept and past the end, steps and shifts are 0.
        even, odd = weights[j], weights[j + 1]
        a, b = a + even * work.shift[j], b + odd * work.shift[j + 1]
        weights[j], weights[j + 1] = even - gain * steps[j], odd - gain * steps[j + 1]
    return a + b


@jitable
def _are_plain(state: State, event: Event, work: Work) -> bool:
    """Whether z is 1 in every lane for each of a fresh event's terms."""
    are_plain = work.has_unit_terms > 0
    for t in range(event.terms if state.has_derived else 0):
        are_plain &= state.is_derived[event.slots[t]] == 0
    return bool(are_plain)


@jitable
def _term(state: State, event: Event, t: int, is_plain: bool) -> tuple[int, float, Real]:
    """Its slot, its value, and what each lane multiplies that by to get z."""
    if is_plain:
        return event.slots[t], 1.0, splat(1.0)
    slot, (value, inverse) = event.slots[t], observed_term(event, t)
    return slot, value, (state.derived_size if state.is_derived[slot] > 0 else splat(1.0)) * inverse


@jitable
def _step_terms(state: State, event: Event, k: int, gain: Real, information: Real, are_plain: bool) -> None:
    dynamics, reversion = Dynamics(state.term_prior, state.term_noise, state.term_ceiling), state.term_reversion
    for t in range(event.terms):
        slot, value, inverse = _term(state, event, t, are_plain)
        if are_plain or observed_term(event, t)[1] > 0:
            variance = or_prior(state.term_variances[slot][k], dynamics.prior)
            pz = variance * (value * inverse)
            weight = state.term_weights[slot][k] - gain * pz * inverse
            state.term_weights[slot][k] = weight - reversion * (weight - first_of(weight))
            state.term_variances[slot][k] = _narrowed(variance, pz, information, dynamics)


@jitable
def _replay_terms(state: State, event: Event, k: int, gain: Real, weight: float) -> None:
    """Each term also gets its share of its prior, or replaying would fit a rare one to its few events."""
    for t in range(event.terms):
        slot, value, inverse = _term(state, event, t, False)
        variance, prior = (
            first_of(or_prior(state.term_variances[slot][k], state.term_prior)),
            first_of(state.term_prior),
        )
        stepped = state.term_weights[slot][k] - gain * (variance * value * inverse * inverse)
        shrunk = first_of(stepped) / (1 + weight * variance / (prior * max(state.term_count[slot], 1.0)))
        state.term_weights[slot][k] = with_first(stepped, shrunk)


@jitable
def or_prior(variance: Real, prior: Real) -> Real:
    """For a variance that is 0 until its weight's first step."""
    return where(variance > 0, variance, prior)


@jitable
def _column_spread(state: State, work: Work) -> Real:
    """The columns' part of Σ P z²."""
    variances, z, a, b = state.variances, work.scaled, splat(0.0), splat(0.0)
    for j in range(0, state.width, 2):
        a, b = a + variances[j] * z[j] * z[j], b + variances[j + 1] * z[j + 1] * z[j + 1]
    return a + b


@jitable
def _term_spread(state: State, event: Event, k: int, are_plain: bool) -> Real:
    """The terms' part."""
    a, b, prior = splat(0.0), splat(0.0), state.term_prior
    for t in range(event.terms):
        slot, value, inverse = _term(state, event, t, are_plain)
        z = value * inverse
        prefetch(floats(state.term_variances + event.coming_slots[t]))
        a, b = b, a + or_prior(state.term_variances[slot][k], prior) * z * z
    return a + b


@jitable
def covariance_use(state: State) -> Real:
    """Each lane's a. M shrinks as 1 / age, so a lane with a fixed memory takes age / memory of it.

    The steady lane takes 2 at first, to outgrow the poor curvature of the first events, and later little over the
    efficient 1. A new column makes M young again, which shows in the leverage.
    """
    age = min(state.events, state.covered / max(state.mean_leverage, TINY), MEMORY)
    return maximum(state.least_use * (0.6 + 0.4 * 3e4 / (3e4 + age)), state.use_per_event * age)


@jitable
def narrow_covariance(state: State, work: Work, information: float, leverage: float, spread: float) -> None:
    """M −= h u uᵀ / (1 + h (zᵀu + Σ P z²)), where h is the steady lane's curvature times the event's weight."""
    matrix, events, outside = in_use(state, state.covariance, 0), int(state.events), information * spread
    state.mean_leverage += (min(information * leverage, 1.0) - state.mean_leverage) / 128
    if information * leverage < ROUTINE:
        information *= 0 if events % SAMPLING else SAMPLING
    if information > 0:
        downdate(matrix, work, work.direction, sqrt(information / (1 + information * leverage + outside)))
    reframe(state, matrix, work)
    if events % 1024 == 0:
        for j in range(state.covered):
            state.covariance[j][j] += 1024 / MEMORY**2
