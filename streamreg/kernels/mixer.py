"""Gives each lane its share in the prediction: exp(−(recent + lasting)), normalised.

*Recent* sums the gradient of the mixture's loss in the lane's share over the last few dozen events. It finds the best
blend, which often beats every single lane. *Lasting* also sums the lane's own loss, and forgets nothing, so on steady
data the quietest lane ends up with nearly all. It is capped, so a lane can always come back.
"""

from streamreg_connectors.compiled import jitable

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Model
from streamreg.kernels.vector import Real, exp, least, maximum, minimum, total, vectors, where

SHARES, RECENT, LASTING = range(3)
"""Vectors in the method's part of the header."""

RECENT_RETENTION, RECENT_GRADIENT_RATE = 0.97, 0.25
LASTING_LOSS_RATE, LASTING_GRADIENT_RATE = 0.05, 0.1
MAX_LASTING = 7.0
MAX_EVIDENCE = 8.0
"""The most that one event may count, in nats."""


@jitable
def shares(model: Model) -> Real:
    return vectors(model.header + at.HEADER_SIZE)[SHARES]


@jitable
def reweigh(model: Model, losses: Real, gradients: Real) -> None:
    state, excess = vectors(model.header + at.HEADER_SIZE), losses - least(losses)
    # A lane that is far off gets no credit for happening to err on the useful side.
    gradients = where(excess < MAX_EVIDENCE, minimum(maximum(gradients, -MAX_EVIDENCE), MAX_EVIDENCE), MAX_EVIDENCE)
    recent = RECENT_RETENTION * state[RECENT] + RECENT_GRADIENT_RATE * gradients
    lasting = state[LASTING] + LASTING_LOSS_RATE * minimum(excess, MAX_EVIDENCE) + LASTING_GRADIENT_RATE * gradients
    lasting = minimum(lasting - least(lasting), MAX_LASTING)
    odds = exp(-recent - lasting)
    state[SHARES], state[RECENT], state[LASTING] = odds / total(odds), where(abs(recent) > 1e-100, recent, 0.0), lasting
