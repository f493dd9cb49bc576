"""Eight learners ("lanes") side by side in one vector, whose weights are mixed into one θ.

Each lane takes the step of an extended Kalman filter whose weights are random walks (Jazwinski, 1970; for online
learning, de Vilmarest and Wintenberger, 2021). With z the standardised event, g and h the gradient and curvature of the
lane's loss, and w the event's weight:

    u = M z                               M: a covariance of the columns, which the lanes share
    d = w / (1 + w h (Σ P z² + a zᵀu))    P: a variance per weight; a: the lane's use of M
    θ −= d g (P z + a u)
    P += q − d h (P z)²                   q: how fast the lane expects that weight to drift

The damping d keeps a step from overshooting. `streamreg.learners.experts.mixer` gives each lane its share.
"""

import functools

from streamreg.learners.base import Event
from streamreg.learners.covariance import downdate, in_use, reframe, whiten
from streamreg.learners.experts.mixer import MAX_CREDIT, judge
from streamreg.learners.experts.penalised import penalised_parts
from streamreg.learners.experts.state import Dynamics, ExpertsState, ExpertsWork
from streamreg.learners.families import family_of
from streamreg.learners.features import prefetch_terms, weight_limiter
from streamreg.learners.influence import temper
from streamreg.learners.kernel import Rule
from streamreg.learners.loop import Recipe
from streamreg.learners.penalties import typical_curvature
from streamreg.learners.scaling import TINY, observed_term
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer, Real, anywhere, first_of, least, maximum, minimum, splat, sqrt, total, where

MEMORY = 1e6
"""The events after which the slowest lane's steps stop shrinking."""
MIN_CURVATURE = 0.004
"""The least that an event adds to the shared covariance's evidence, however sure a classifier is."""
NEGLIGIBLE = 1e-4
"""A class whose gradient is below this in every lane is not updated."""
ROUTINE, SAMPLING = 0.01, 11
"""Of the events that would change M by less than this share, one in so many is taken, for all. It is a prime, so that
it keeps step with no calendar."""

State = ExpertsState
Work = ExpertsWork


@functools.cache
def experts_rule(recipe: Recipe) -> Rule:
    family, penalised, regression = family_of(recipe), recipe.penalised, recipe.task == "regression"
    derive, derive_prediction, importance = family.derive, family.derive_prediction, family.importance
    skips_classes = recipe.task == "multiclass" and not penalised
    penalised_margins, penalised_recentre, penalties, pull = penalised_parts(typical_curvature(recipe.task))

    @jitable
    def step(state: State, event: Event, work: Work, weight: float, leverage: float) -> float:
        """The rule above, given u in `work.direction` and zᵀu as `leverage`. Returns the steady lane's Σ P z²."""
        gradients, curvatures = work.gradients, work.curvatures
        use, column_spread, information, widest = _use(state), _column_spread(state, work), splat(0.0), 0.0
        along_covariance = where(use > 0, use * leverage, 0.0)
        for k in range(state.outputs):
            spread, damping = column_spread + state.intercept_variances[k], splat(0.0)
            if not skips_classes or anywhere(abs(gradients[k]) > NEGLIGIBLE):
                spread += _term_spread(state, event, k)
                damping = weight / (1 + weight * curvatures[k] * (spread + along_covariance))
            if penalised:
                pull(state, event, work, k, damping)
            gradients[k], curvatures[k] = damping * gradients[k], damping * curvatures[k]
            information, widest = information + curvatures[k], maximum(widest, first_of(spread))

        moved = _step_columns(state, work, use, gradients[0], information * (1 / state.outputs))
        for k in range(state.outputs):
            state.weights[k][0] += _repeat_step(state, work, k, gradients[k]) if k else moved
        for k in range(state.outputs):
            if not skips_classes or anywhere(curvatures[k] > 0):
                _step_intercept(state, work, k, use, gradients[k], curvatures[k])
                _step_terms(state, event, k, gradients[k], curvatures[k])
        return widest

    @jitable
    def update(state: State, event: Event, work: Work, prediction: Pointer, y: float, weight: float) -> None:
        leverage = 0.0 if penalised else whiten(in_use(state, state.covariance, 0), work.scaled, work.direction)
        margins, shares = work.lane_margins, state.shares
        losses = derive(state, event, margins, work.gradients, work.curvatures, y)
        slopes, mixture_curvature = splat(0.0), 0.0
        for k in range(state.outputs):
            gradient, curvature = derive_prediction(state, event, work, prediction, k, y)
            slopes += gradient * (margins[k] - (total(margins[k] * shares) if penalised else work.margins[k]))
            mixture_curvature += curvature
        if penalised:
            costs = penalties(state, event, work)
            losses, slopes = losses + costs, slopes + costs - total(costs * shares)
            penalised_recentre(state, event, work)
        # In nats: for normal errors, a squared error over twice their variance.
        nats = weight * temper(state, weight * importance(state, event, work, y))
        if regression:
            nats *= 0.5 / state.mean_loss
        # The mixer's stages are long chains. With the step between them, the processor has other work meanwhile.
        spread = step(state, event, work, weight, leverage)
        slopes = slopes * nats if regression else maximum(slopes * nats, -MAX_CREDIT)
        judge(state, (losses - least(losses)) * nats, slopes)
        if not penalised:
            information = weight * max(mixture_curvature, MIN_CURVATURE) / state.outputs
            _narrow_covariance(state, work, information, leverage, spread)

    margins, recentre = (penalised_margins, penalised_recentre) if penalised else (_margins, _recentre)
    follow_scales = weight_limiter(recipe, jitable(lambda state: state.plausible))
    return Rule(
        State, Work, margins, update, recentre, follow_scales, jitable(lambda state: state.shares), not penalised
    )


@jitable
def _narrowed(variance: Real, pz: Real, information: Real, dynamics: Dynamics) -> Real:
    """The next P. From here on, `gain` is d g and `information` is d h."""
    return minimum(variance + dynamics.noise - information * pz * pz, dynamics.ceiling)


@jitable
def _step_intercept(state: State, work: Work, k: int, use: Real, gain: Real, information: Real) -> None:
    variance = state.intercept_variances[k]
    state.weights[k][0] -= gain * (variance + use * work.direction[0])
    dynamics = Dynamics(state.intercept_prior, state.intercept_noise, state.intercept_ceiling)
    state.intercept_variances[k] = _narrowed(variance, variance, information, dynamics)


@jitable
def _step_columns(state: State, work: Work, use: Real, gain: Real, information: Real) -> Real:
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
            weights[j], variances[j] = weight - gain * direction, _narrowed(variance, pz, information, dynamics)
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
def _step_terms(state: State, event: Event, k: int, gain: Real, information: Real) -> None:
    dynamics = Dynamics(state.term_prior, state.term_noise, state.term_ceiling)
    for t in range(event.terms):
        slot, (value, inverse) = event.slots[t], observed_term(event, t)
        if inverse > 0:
            variance = or_prior(state.term_variances[slot][k], dynamics.prior)
            pz = variance * (value * inverse)
            state.term_weights[slot][k] -= gain * pz * inverse
            state.term_variances[slot][k] = _narrowed(variance, pz, information, dynamics)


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
def _term_spread(state: State, event: Event, k: int) -> Real:
    """The terms' part."""
    spread, prior = splat(0.0), state.term_prior
    for t in range(event.terms):
        value, inverse = observed_term(event, t)
        spread += or_prior(state.term_variances[event.slots[t]][k], prior) * (value * inverse) ** 2
    return spread


@jitable
def _use(state: State) -> Real:
    """Each lane's a. M shrinks as 1 / age, so a lane with a fixed memory takes age / memory of it.

    The steady lane takes 2 at first, to outgrow the poor curvature of the first events, and later little over the
    efficient 1. A new column makes M young again, which shows in the leverage.
    """
    age = min(state.events, state.covered / max(state.mean_leverage, TINY), MEMORY)
    return maximum(state.least_use * (0.6 + 0.4 * 3e4 / (3e4 + age)), state.use_per_event * age)


@jitable
def _narrow_covariance(state: State, work: Work, information: float, leverage: float, spread: float) -> None:
    """M −= h u uᵀ / (1 + h (zᵀu + Σ P z²)), where h is the mixture's curvature times the event's weight."""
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


@jitable
def _margins(state: State, event: Event, work: Work) -> None:
    prefetch_terms(state, event)
    for k in range(state.outputs):
        margin = splat(0.0)
        for t in range(event.terms):
            margin += state.term_weights[event.slots[t]][k] * event.values[t]
        work.lane_margins[k] = margin + _dot(state.weights[k], work.centred, state.width)
    for k in range(state.outputs):
        work.margins[k] = total(work.lane_margins[k] * state.shares)


@jitable
def _recentre(state: State, event: Event, work: Work) -> None:
    for k in range(state.outputs):
        state.weights[k][0] += _dot(state.weights[k], work.shift, state.width)


@jitable
def _dot(weights: Pointer, x: Pointer, width: int) -> Real:
    """In two sums, as each addition waits for the last. The intercept, the last to be updated, comes last."""
    a, b = splat(0.0), splat(0.0)
    for j in range((width - 1) & -2, -1, -2):  # Past the end x is 0.
        a += weights[j] * x[j]
        b += weights[j + 1] * x[j + 1]
    return a + b
