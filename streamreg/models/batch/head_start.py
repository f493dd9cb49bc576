"""Gets near a smooth objective's minimum without the full Hessian, which costs as much as many gradients.

A sample of the events is solved first. Its Hessian is nearly that of all, so L-BFGS that begins with it gains a digit
or two in each pass. Nothing here is trusted for long: once progress is slow, the solver proper takes over.
"""

import collections
from collections.abc import Callable, Sequence

import numpy as np

from streamreg.kernels.rows import Floats
from streamreg.models.batch.geometry import Geometry
from streamreg.models.batch.newton import TOLERANCE, invert, newton
from streamreg.models.batch.objective import Evaluation, Objective, Result

_ROUGH = 1e-2
"""The sample's own minimum is further than this from the true one."""
_ROUGH_NEWTON_ITERATIONS = 7
_MEMORY, _HALVINGS = 30, 6
_SLOWEST, _SLACK = 0.85, 10.0
"""It gives up when a step is `_SLACK` times as long as it would be, had each been `_SLOWEST` of the one before."""


def head_start(objective: Objective, geometry: Geometry, iterations: int) -> Result:
    design, start, curvature = objective.design, objective.start(), objective.curvature()
    sample = design.sample or design
    # A ridge worth one event keeps rare terms in bounds, and gives the sample a minimum.
    rough = Objective(sample, objective.penalties, ridge=curvature / sample.spill.events)
    at_start = rough.evaluate(start)
    if objective.penalties[0]:
        theta = newton(rough, geometry, start, _ROUGH_NEWTON_ITERATIONS, _ROUGH).theta
    else:
        # At the start every event has the same curvature, so the Gram matrix gives the Hessian.
        guess = invert(curvature * (geometry.gram + geometry.pins(outputs=1)) + np.diag(2 * rough.l2[:, 0]))
        theta = _lbfgs(rough, geometry, start, at_start, guess.dot, iterations, _ROUGH).theta
    now = objective.evaluate(theta)
    if not now.value < at_start.value:  # The sample lacks an outlier or a rare class.
        return Result(start, at_start.value, 0, False)
    if objective.penalties[0]:
        return Result(theta, now.value, 0, False)
    inverse = invert(rough.evaluate(theta, hessian=True).hessian + rough.stiffness() + curvature * geometry.pins())

    def by_inverse(slope: Floats) -> Floats:
        return np.asarray((inverse @ slope.T.ravel()).reshape(design.outputs, -1).T)

    return _lbfgs(objective, geometry, theta, now, by_inverse, iterations, TOLERANCE)


def _lbfgs(
    objective: Objective,
    geometry: Geometry,
    theta: Floats,
    now: Evaluation,
    by_inverse: Callable[[Floats], Floats],
    iterations: int,
    tolerance: float,
) -> Result:
    """`by_inverse` multiplies by a guess at the inverse Hessian. scipy's L-BFGS takes none."""
    history: collections.deque[tuple[Floats, Floats]] = collections.deque(maxlen=_MEMORY)
    allowed, last, taken = np.inf, 0.0, 0
    while taken < iterations:
        step = -_two_loops(now.gradient, history, by_inverse)
        length = geometry.movement(step)
        # Once it is taken, the distance left is about the length of the next.
        if length * min(1.0, 3 * length / last if last else 1.0) <= tolerance:
            return Result(geometry.settle(theta + step), now.value, taken + 1, True)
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
    return Result(geometry.settle(theta), now.value, taken, False)


def _two_loops(
    gradient: Floats, history: Sequence[tuple[Floats, Floats]], by_inverse: Callable[[Floats], Floats]
) -> Floats:
    """The gradient times the inverse Hessian, corrected by each earlier step and the gradient's change over it."""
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
