"""How well a solution fits, and how sure its weights are (McCullagh and Nelder, 1989)."""

import numpy as np

from streamreg.learners.batch.geometry import Geometry
from streamreg.learners.batch.matrix import Part
from streamreg.learners.batch.newton import invert
from streamreg.learners.batch.objective import Iterate, Objective
from streamreg.learners.losses import INVERSE_LINKS
from streamreg_base.rows import Floats

_DISPERSED = ("squared", "gamma", "tweedie")
"""The losses whose noise has a scale of its own, which is estimated from Pearson's residuals."""


def mean_squared_residuals(objective: Objective, theta: Floats) -> list[float]:
    """For a regression: that of the plain residuals, and that of Pearson's."""

    def add(part: Part, sums: Floats) -> None:
        margins = part.margins(theta)[:, 0]
        means = INVERSE_LINKS[objective.loss.link](margins)
        squares = pearson = (part.labels - means) ** 2
        if objective.loss.link == "log":
            pearson = objective.derivatives(margins, part.labels)[1] ** 2 / objective.derivatives(margins, means)[2]
        sums += part.weights @ squares, part.weights @ pearson

    return list(map(float, objective.design.total(add, (2,))[0] / objective.design.moments.events))


def standard_errors(objective: Objective, geometry: Geometry, result: Iterate, pearson: float) -> Floats:
    """In the input's units, from the inverse of Fisher's information. NaN where there is none.

    A category's is that of its difference from the mean of its column's categories.
    """
    design, hessian, loss = objective.design, result.hessian, objective.design.settings.loss_name
    if hessian is None or loss in ("gamma", "tweedie"):  # Only for these does the Hessian differ from Fisher's.
        hessian = objective.evaluate(result.theta, hessian=True, expected=True).hessian
    covariance = invert(hessian + objective.curvature() * geometry.null_penalty())
    if geometry.rank < design.size or design.outputs > 1:  # Take out the variance that the null penalty put in.
        covariance = covariance @ hessian @ covariance
    covariance = covariance.reshape(design.outputs, design.size, design.outputs, -1)
    freedom = design.moments.events - geometry.rank
    scale = 1 / design.moments.weight if loss not in _DISPERSED else pearson / freedom if freedom > 0 else np.nan
    with np.errstate(all="ignore"):
        blocks = (design.in_input_units(design.in_input_units(covariance[k, :, k]).T) for k in range(design.outputs))
        errors = np.sqrt(scale) * np.sqrt(np.column_stack([np.diag(block) for block in blocks]))
    columns = slice(1, 1 + len(design.moments.means))
    errors[columns][geometry.collinear[columns]] = np.nan
    return np.asarray(errors)
