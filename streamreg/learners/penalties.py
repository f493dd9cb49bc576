"""The elastic-net penalty a|θ| + bθ² on standardised weights (Zou and Hastie, 2005).

Under a penalty the state does not hold the weight θ but a free value u, and θ = `shrink(u)`, the proximal step of the
penalty, as in regularised dual averaging (Xiao, 2010). A step adds stiffness · (u − θ) to the gradient, which is the
penalty's own gradient at θ, or where θ is 0 the part of it that holds θ there. So zeros are exact and stay put, and the
fixed point is the penalised optimum.

A term's penalty is divided by the share of events that have the term. That falls while the term is absent, so its
weight shrinks without being touched.
"""

from streamreg.learners.features import LinearState
from streamreg.learners.losses import clip
from streamreg.learners.scaling import TINY
from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, maximum


@jitable
def shrinkage(state: LinearState, size: Real, rarity: Real, stiffness: Real) -> tuple[Real, Real]:
    """The threshold and the factor for `shrink`."""
    strength = state.gradient_scale * rarity / stiffness
    return state.l1 * strength / maximum(size, TINY), 1 / (1 + 2 * state.l2 * strength)


@jitable
def shrink(free: Real, threshold: Real, factor: Real) -> Real:
    return (free - clip(free, threshold)) * factor


@jitable
def penalty(state: LinearState, weight: Real) -> Real:
    """a|θ| + bθ², for a standardised weight."""
    return state.l1 * abs(weight) + state.l2 * weight * weight


def typical_curvature(task: str) -> float:
    """The stiffness. Any positive value has the same fixed point; one near the loss's curvature gets there soonest."""
    return 1.0 if task == "regression" else 0.125
