"""Newton's method: minimise the objective's quadratic model, and halve the step until the objective falls.

    θ −= (H + λ XᵀX / n)⁻¹ g

The damping λ (Levenberg, 1944) is 0 until a step is halved. It then shortens the next steps, and soon falls back to 0.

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
"""The loss has no minimum if its curvature along a step has fallen to this share of the typical one. After so many
iterations, more than any minimum takes, the root of that share is enough."""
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
    penalty_hessian = objective.penalty_hessian() + (0.0 if l1.any() else curvature * geometry.null_penalty())
    damping = 0.0
    for iteration in range(1, iterations + 1):
        model, gradient = hessian + penalty_hessian, now.gradient.T.ravel()
        if damping:
            model += np.kron(np.eye(design.outputs), damping * geometry.gram)
        if l1.any():
            gain = curvature * (1e-6 * tolerance * design.unit) ** 2
            flat_step = coordinate_step(model, gradient, theta.T.ravel(), l1, gain)
        else:
            flat_step = -_solve(model, gradient)
        step = np.ascontiguousarray(flat_step.reshape(design.outputs, -1).T)
        moved = geometry.movement(step) ** 2
        if moved <= (tolerance * design.unit) ** 2:
            if not damping:
                return Iterate(theta + step, now.value, iteration, True, hessian)
            damping = 0.0
            continue
        step_curvature = float(flat_step @ hessian @ flat_step) / moved
        least = curvature * (_FLAT if iteration < _PATIENCE else _FLAT**0.5)
        if objective.may_lack_minimum and not step_curvature > least:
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
            if share < 1:  # With this damping, the step would have had the length that was taken.
                damping = (step_curvature + damping) / share - step_curvature
            else:
                damping = damping / _RELAXATION if damping > step_curvature / 100 else 0.0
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
