"""Coordinate descent for a quadratic with an L1 penalty, as in glmnet (Friedman, Hastie and Tibshirani, 2010)."""

import numpy as np

from streamreg.learners.penalties import shrink
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats

_WORK = 2e9
"""The most multiplications in one call, so that a request to stop is noticed. Newton's next iteration goes on."""
_MOST_SWEEPS = 1e6


def coordinate_step(hessian: Floats, gradient: Floats, theta: Floats, l1: Floats, tolerance: float) -> Floats:
    """The step d that minimises gᵀd + ½dᵀHd + Σ l1·|θ + d|."""
    moved, sweeps = theta.copy(), int(min(_WORK / hessian.size, _MOST_SWEEPS))
    _sweep(np.ascontiguousarray(hessian), gradient.copy(), moved, np.ascontiguousarray(l1), tolerance, sweeps)
    return moved - theta


@compiled
def _sweep(hessian: Floats, gradient: Floats, theta: Floats, l1: Floats, tolerance: float, sweeps: int) -> None:
    """θⱼ = soft_threshold(θⱼ − gⱼ / Hⱼⱼ, l1ⱼ / Hⱼⱼ) for each j in turn, until no move gains more than the tolerance."""
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(theta)):
            line = hessian[j]
            if line[j] > 0:
                best = shrink(theta[j] - gradient[j] / line[j], l1[j] / line[j], 1.0)
                change, theta[j] = best - theta[j], best
                if change:
                    gain = max(gain, change * change * line[j])
                    for i in range(len(theta)):
                        gradient[i] += change * line[i]
        if gain <= tolerance:
            return
