"""Newton's method: minimise the objective's quadratic model, and halve the step until the objective falls.
After a halving the next models are damped (Levenberg, 1944), so that they move the margins less far.

For the squared loss the model is exact. The first step then solves the normal equation, and the next, from the true
residuals, takes out its rounding errors. Under an L1 penalty the model is minimised by coordinate descent,
which makes this a proximal Newton method (Lee, Sun and Saunders, 2014).
"""

import numpy as np

from streamreg.learners.batch.coordinate import coordinate_step
from streamreg.learners.batch.geometry import Geometry
from streamreg.learners.batch.objective import Iterate, Objective
from streamreg_base.rows import Floats

TOLERANCE = 1e-7
"""The last step moves the margins by less than this. It is still taken, and leaves an error near its square."""
_FLAT, _PATIENCE = 1e-9, 35
"""A step along which the loss has lost all but this share of its curvature leads to no minimum. After so many
iterations, more than any minimum takes, less will do as a sign."""
_LEAST_SHARE, _RELAXATION = 1e-18, 5


class SeparableError(Exception):
    """The loss falls for ever as some weights grow."""


def newton(
    objective: Objective, geometry: Geometry, theta: Floats, iterations: int, tolerance: float = TOLERANCE
) -> Iterate:
    design, curvature = objective.design, objective.curvature()
    quadratic = design.settings.loss_name == "squared"
    now = objective.evaluate(theta, hessian=not (quadratic and design.has_unit_weights))
    hessian = now.hessian if now.hessian.size else geometry.gram
    l1 = np.tile(objective.l1[:, 0], design.outputs)
    stiffness = objective.stiffness() + (0.0 if l1.any() else curvature * geometry.pins())
    damping = 0.0
    for iteration in range(1, iterations + 1):
        model, gradient = hessian + stiffness, now.gradient.T.ravel()
        if damping:
            model += np.kron(np.eye(design.outputs), damping * geometry.gram)
        if l1.any():
            gain = curvature * (1e-6 * tolerance * design.unit) ** 2
            flat = coordinate_step(model, gradient, theta.T.ravel(), l1, gain)
        else:
            flat = -_solve(model, gradient)
        step = np.ascontiguousarray(flat.reshape(design.outputs, -1).T)
        moved = geometry.movement(step) ** 2
        if moved <= (tolerance * design.unit) ** 2:
            if not damping:
                return Iterate(theta + step, now.value, iteration, True, hessian)
            damping = 0.0
            continue
        bend = float(flat @ hessian @ flat) / moved
        least = curvature * (_FLAT if iteration < _PATIENCE else _FLAT**0.5)
        if objective.may_lack_minimum and not bend > least:
            raise SeparableError
        # The next Hessian is added up in the same pass, unless the step may well be too long.
        share, trial = 1.0, objective.evaluate(theta + step, hessian=not (quadratic or damping))
        while not objective.is_no_worse(trial, now):
            if (share := share / 2) < _LEAST_SHARE:
                return Iterate(theta, now.value, iteration, False)
            trial = objective.evaluate(theta + share * step)
        theta, now = theta + share * step, trial
        if not quadratic:
            hessian = trial.hessian if trial.hessian.size else objective.evaluate(theta, hessian=True).hessian
            damping = (bend + damping) / share - bend if share < 1 else damping / _RELAXATION * (damping > bend / 100)
    return Iterate(theta, now.value, iterations, False)


def invert(matrix: Floats) -> Floats:
    return _solve(matrix, np.eye(len(matrix)))


def _solve(matrix: Floats, right: Floats) -> Floats:
    """For a symmetric matrix, scaled to a unit diagonal first, since a rare category's entries are tiny."""
    scales = np.maximum(np.diag(matrix), 1e-300) ** -0.5
    by_row = scales.reshape(-1, *[1] * (right.ndim - 1))
    scaled = matrix * scales * scales[:, None]
    try:
        return np.asarray(by_row * np.linalg.solve(scaled, by_row * right))
    except np.linalg.LinAlgError:
        return np.asarray(by_row * np.linalg.lstsq(scaled, by_row * right)[0])
