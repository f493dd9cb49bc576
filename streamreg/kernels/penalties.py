"""The penalty a|θ| + bθ² on standardised weights.

Under a penalty a cell does not hold the weight θ but a free value u, and θ = `shrink(u)`, the proximal step of the
penalty. A step adds stiffness · (u − θ) to the gradient, which is the penalty's own gradient at θ, or where θ is 0 the
part of it that holds θ there. So zeros are exact and stay put, and the fixed point is the penalised optimum.

A term's penalty is divided by the share of events that have the term. That falls while the term is absent, so its
weight shrinks without being touched.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.losses import clip
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import Pointer, Real, maximum
from streamreg_base.compiled import jitable


@jitable
def shrinkage(options: Pointer, header: Pointer, size: Real, rarity: Real, stiffness: Real) -> tuple[Real, Real]:
    """The threshold and the factor for `shrink`."""
    strength = header[at.GRADIENT_SCALE] * rarity / stiffness
    return options[at.L1] * strength / maximum(size, TINY), 1 / (1 + 2 * options[at.L2] * strength)


@jitable
def shrink(free: Real, threshold: Real, factor: Real) -> Real:
    return (free - clip(free, threshold)) * factor


@jitable
def penalty(options: Pointer, weight: Real) -> Real:
    """a|θ| + bθ², for a standardised weight."""
    return options[at.L1] * abs(weight) + options[at.L2] * weight * weight


def typical_curvature(task: str) -> float:
    """The stiffness. Any positive value has the same fixed point; one near the loss's curvature gets there soonest."""
    return 1.0 if task == "regression" else 0.125
