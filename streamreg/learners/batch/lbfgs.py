"""L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995), for models too large for a Hessian and for losses that have none."""

import numpy as np
from scipy.optimize import Bounds, minimize

from streamreg.learners.batch.moments import inverse
from streamreg.learners.batch.objective import Iterate, Objective
from streamreg_base.rows import Floats

_AIM, _ENOUGH = 1e-10, 1e-6
"""The scaled gradient that is sought, and that counts as converged: rounding often ends the search in between."""
_ROUNDING = 4e-16
"""After a gain this small, a further search along a line takes many passes and finds only noise."""


def lbfgs(objective: Objective, start: Floats, iterations: int) -> Iterate:
    """An L1 penalty is smooth in the positive and negative parts of a weight, and their bound makes zeros exact.

    Under that penalty, `start` must hold the intercept alone.
    """
    design, curvature = objective.design, objective.curvature()
    # In these units the Hessian's diagonal is near 1, for a rare category as for a column.
    loss_unit = curvature * design.unit**2
    units = np.sqrt(loss_unit * inverse(curvature * design.mean_squares() + 2 * objective.l2))
    units, l1 = (np.broadcast_to(own, start.shape).ravel() for own in (units, objective.l1))
    split = np.flatnonzero(l1)

    def theta_of(x: Floats) -> Floats:
        signed = x[: start.size].copy()
        signed[split] -= x[start.size :]
        return start + (units * signed).reshape(start.shape)

    def evaluate(x: Floats) -> tuple[float, Floats]:
        theta = theta_of(x)
        value, gradient, _ = objective.evaluate(theta)
        slopes = np.append(units * (l1 + gradient.ravel()), (units * (l1 - gradient.ravel()))[split])
        overlap = 2 * (l1 * units)[split] @ np.minimum(x[split], x[start.size :])
        return float(value + overlap) / loss_unit, slopes / loss_unit

    least = np.append(np.where(l1 > 0, 0.0, -np.inf), np.zeros(len(split)))
    options = {"maxiter": iterations, "maxfun": 50 * iterations, "gtol": _AIM, "ftol": _ROUNDING, "maxls": 50}
    bounds = Bounds(least, np.inf) if len(split) else None
    found = minimize(evaluate, np.zeros(len(least)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    slope = np.abs(np.minimum(found.jac, found.x - least)).max()
    # At a kink the gradient does not vanish; the search ends where no step gains any more.
    converged = slope < _ENOUGH or (not objective.loss.smooth and found.nit < iterations)
    return Iterate(theta_of(found.x), found.fun * loss_unit, found.nit, bool(converged))
