"""Gets near a smooth objective's minimum without the full Hessian, which costs as much as many gradients.

A sample of the events is solved first. Its Hessian is nearly that of all, so L-BFGS that begins with it gains a digit
or two in each pass. Once progress is slow, the chosen solver takes over.
"""

import collections
from collections.abc import Callable, Sequence

import numpy as np

from streamreg.learners.batch.geometry import Geometry
from streamreg.learners.batch.newton import invert, newton
from streamreg.learners.batch.objective import Evaluation, Iterate, Objective
from streamreg_base.rows import Floats

_Product = Callable[[Floats], Floats]

_ROUGH = 1e-2
"""The tolerance for the sample, whose own minimum is further than this from the true one anyway."""
_ROUGH_NEWTON_ITERATIONS = 7
_MEMORY, _HALVINGS = 30, 6
_SLOWEST, _SLACK = 0.85, 10.0
"""It gives up when a step is `_SLACK` times as long as it would be, had each been `_SLOWEST` of the one before."""


def head_start(objective: Objective, geometry: Geometry, iterations: int, tolerance: float, by_class: bool) -> Iterate:
    """`by_class` leaves out what ties a softmax's classes together, which is most of its Hessian."""
    design, start, curvature = objective.design, objective.start(), objective.curvature()
    sample = design.sample or design
    # A ridge worth one event keeps rare terms in bounds, and gives the sample a minimum.
    rough = Objective(sample, objective.penalties, ridge=curvature / sample.spill.events)
    at_start = rough.evaluate(start)
    if objective.penalties[0]:
        theta = newton(rough, geometry, start, _ROUGH_NEWTON_ITERATIONS, _ROUGH).theta
    else:
        # At the start every event has the same curvature, so the Gram matrix gives the Hessian.
        guess = _inverse_by_output(rough, geometry, rough.start_curvatures()[:, None, None] * geometry.gram)
        theta = _lbfgs(rough, geometry, start, at_start, guess, iterations, _ROUGH * design.outputs**0.5).theta
    now = objective.evaluate(theta)
    if not now.value < at_start.value:  # The sample lacks an outlier or a rare class.
        return Iterate(start, at_start.value, 0, False)
    if objective.penalties[0]:
        return Iterate(theta, now.value, 0, False)
    if by_class:
        guess = _inverse_by_output(rough, geometry, rough.class_hessians(theta))
    else:
        guess = _inverse(rough, geometry, rough.evaluate(theta, hessian=True).hessian)
    return _lbfgs(objective, geometry, theta, now, guess, iterations, tolerance)


def _inverse(objective: Objective, geometry: Geometry, hessian: Floats) -> _Product:
    inverse = invert(hessian + objective.penalty_hessian() + objective.curvature() * geometry.null_penalty())
    return lambda slope: (inverse @ slope.T.ravel()).reshape(objective.design.outputs, -1).T


def _inverse_by_output(objective: Objective, geometry: Geometry, hessians: Floats) -> _Product:
    shared = np.diag(2 * objective.l2[:, 0]) + objective.curvature() * geometry.null_penalty(outputs=1)
    inverses = np.array([invert(hessian + shared) for hessian in hessians])

    def times(slope: Floats) -> Floats:
        step: Floats = np.einsum("kij,jk->ik", inverses, slope)
        return step - step.mean(axis=1, keepdims=True) if len(inverses) > 1 else step

    return times


def _lbfgs(
    objective: Objective,
    geometry: Geometry,
    theta: Floats,
    now: Evaluation,
    by_inverse: _Product,
    iterations: int,
    tolerance: float,
) -> Iterate:
    """`by_inverse` multiplies by a guess at the inverse Hessian. scipy's L-BFGS takes none."""
    history: collections.deque[tuple[Floats, Floats]] = collections.deque(maxlen=_MEMORY)
    allowed, last, taken = np.inf, 0.0, 0
    while taken < iterations:
        step = -_two_loops(now.gradient, history, by_inverse)
        length = geometry.movement(step)
        # Once it is taken, the distance left is about the length of the next.
        if length * min(1.0, 3 * length / last if last else 1.0) <= tolerance:
            return Iterate(geometry.least_norm(theta + step), now.value, taken + 1, True)
        if not length <= allowed:
            break
        for _ in range(_HALVINGS):
            if objective.is_no_worse(trial := objective.evaluate(theta + step), now):
                break
            step /= 2
        else:
            break
        if np.vdot(step, change := trial.gradient - now.gradient) > 0:
            history.append((step, change))
        theta, now, last = theta + step, trial, length
        allowed, taken = _SLOWEST * (allowed if taken else _SLACK * length), taken + 1
    return Iterate(geometry.least_norm(theta), now.value, taken, False)


def _two_loops(gradient: Floats, history: Sequence[tuple[Floats, Floats]], by_inverse: _Product) -> Floats:
    """The gradient times L-BFGS's estimate of the inverse Hessian, by the two-loop recursion (Nocedal, 1980)."""
    shares = []
    for step, change in reversed(history):
        shares.append(np.vdot(step, gradient) / np.vdot(step, change))
        gradient = gradient - shares[-1] * change
    direction = by_inverse(gradient)
    if history:
        step, change = history[-1]
        direction *= np.vdot(step, change) / np.vdot(change, by_inverse(change))
    for step, change in history:
        direction = direction + (shares.pop() - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction
