"""Newton's method: minimise the objective's quadratic model, and halve the step until the objective falls.

For the squared loss the model is exact. The first step then solves the normal equation, and the next, from the true
residuals, takes out its rounding errors. Under an L1 penalty the model is minimised by coordinate descent.
"""

import contextlib

import numpy as np

from streamreg.kernels.rows import Floats
from streamreg.models.batch.coordinate import coordinate_step
from streamreg.models.batch.geometry import Geometry
from streamreg.models.batch.objective import Objective, Result

TOLERANCE = 1e-7
"""The last step moves the margins by less than this. It is still taken, and leaves an error near its square."""
_FLAT = 1e-9
"""A step along which the loss has lost all but this share of its curvature leads to no minimum."""
_MOST_HALVINGS = 60
_SAMPLE_EVERY, _SAMPLE_ITERATIONS = 15, 7


class SeparableError(Exception):
    """The loss falls for ever as some weights grow."""


def newton(objective: Objective, geometry: Geometry, iterations: int) -> Result:
    design, start = objective.design, objective.start()
    if design.settings.loss_name != "squared" and len(design.spill) > 4 * _SAMPLE_EVERY:
        # The early steps are rough anyway, so a sample will do for them. Its ridge keeps rare terms in bounds.
        l1, l2 = objective.penalties
        sample = Objective(design, (l1, l2 + _SAMPLE_EVERY / design.moments.events), _SAMPLE_EVERY)
        with contextlib.suppress(SeparableError):
            rough = _iterate(sample, geometry, start, _SAMPLE_ITERATIONS, 1e-2)
            # A sample of a sorted file can mislead.
            other = Objective(design, (l1, l2), _SAMPLE_EVERY - 2)
            if other.evaluate(rough.theta).value < other.evaluate(start).value:
                start = rough.theta
    return _iterate(objective, geometry, start, iterations, TOLERANCE)


def _iterate(objective: Objective, geometry: Geometry, theta: Floats, iterations: int, tolerance: float) -> Result:
    design, curvature = objective.design, objective.curvature()
    quadratic = design.settings.loss_name == "squared"
    now = objective.evaluate(theta, hessian=not (quadratic and design.has_unit_weights))
    hessian = now.hessian if now.hessian.size else geometry.gram
    l1, l2 = (np.tile(own[:, 0], design.outputs) for own in (objective.l1, objective.l2))
    stiffness = np.diag(2 * l2) + (0.0 if l1.any() else curvature * geometry.pins())
    for iteration in range(1, iterations + 1):
        if l1.any():
            gain = curvature * (1e-6 * tolerance * design.unit) ** 2
            flat = coordinate_step(hessian + stiffness, now.gradient.T.ravel(), theta.T.ravel(), l1, gain)
        else:
            flat = -solve(hessian + stiffness, now.gradient.T.ravel())
        step = np.ascontiguousarray(flat.reshape(design.outputs, -1).T)
        # A move that all classes share changes no probability.
        felt = step - step.mean(axis=1, keepdims=True) if design.outputs > 1 else step
        moved = float((felt * (geometry.gram @ felt)).sum())
        if moved <= (tolerance * design.unit) ** 2:
            return Result(theta + step, now.value, iteration, True, hessian)
        if not quadratic and not any(objective.penalties) and not flat @ hessian @ flat > _FLAT * curvature * moved:
            raise SeparableError
        for _ in range(_MOST_HALVINGS):
            trial = objective.evaluate(theta + step, hessian=not quadratic)
            if trial.value <= now.value + 1e-12 * (abs(now.value) + curvature * design.unit**2):
                break
            step /= 2
        else:
            break
        theta, now, hessian = theta + step, trial, hessian if quadratic else trial.hessian
    return Result(theta, now.value, iteration, False)


def solve(matrix: Floats, right: Floats) -> Floats:
    """For a symmetric matrix, scaled to a unit diagonal first, since a rare category's entries are tiny."""
    scales = np.maximum(np.diag(matrix), 1e-300) ** -0.5
    by_row = scales.reshape(-1, *[1] * (right.ndim - 1))
    scaled = matrix * scales * scales[:, None]
    try:
        return np.asarray(by_row * np.linalg.solve(scaled, by_row * right))
    except np.linalg.LinAlgError:
        return np.asarray(by_row * np.linalg.lstsq(scaled, by_row * right)[0])
