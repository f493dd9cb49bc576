"""Gives each lane its share in the prediction: exp(−(recent + lasting)), normalised.

*Recent* sums the gradient of the mixture's loss in the lane's share over the last few dozen events. It finds the best
blend, which often beats every single lane. *Lasting* also sums the lane's own loss, and forgets nothing, so on steady
data the quietest lane ends up with nearly all. It is capped, so a lane can always come back.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Model
from streamreg.kernels.vector import Real, exp, least, maximum, minimum, total, vectors, where
from streamreg_base.compiled import jitable

SHARES, RECENT, LASTING = range(3)
"""Vectors in the method's part of the header."""

RECENT_RETENTION, RECENT_GRADIENT_RATE = 0.97, 0.25
LASTING_LOSS_RATE, LASTING_GRADIENT_RATE = 0.05, 0.1
CALM_SHARE, CALM_PERIOD = 0.5, 8
"""While the quiet lanes have this share between them, the shares are worked out once in so many events."""
CALM_RATE, MAX_CALM = 1 / 4096, 9.0
"""What each such event adds to the cap on the lasting score, and the most that they add."""
MAX_LASTING = 7.0
SOFTMAX_LASTING = 3.0
"""Added to that cap. Among many classes the fastest lanes are so wild that even a small share spoils θ."""
HOPELESS = 40.0
"""A lane that is this far behind has no share at all."""
MAX_EVIDENCE, MAX_BLAME = 8.0, 64.0
"""The most that one event may count, in nats: for or against a lane, and against one that is far off."""


@jitable
def shares(model: Model) -> Real:
    return vectors(model.header + at.HEADER_SIZE)[SHARES]


@jitable
def _calm(model: Model) -> bool:
    """Whether the two quiet lanes, which come first, lead."""
    return bool(model.header[at.HEADER_SIZE] + model.header[at.HEADER_SIZE + 1] >= CALM_SHARE)


@jitable
def temper(model: Model, importance: float) -> float:
    """The factor for an event's evidence, given its importance as a multiple of the usual.

    When a few events carry most of the importance, the others say little, and the few must not be lost to the cap.
    """
    header = model.header
    header[at.BURSTINESS] += (importance * importance - header[at.BURSTINESS]) * (1 / min(header[at.EVENTS], 1024.0))
    return 1 / max(float(header[at.BURSTINESS]), 1.0)


@jitable
def judge(model: Model, excess: Real, gradients: Real) -> Real:
    """Take in one event: each lane's loss less the least, and the gradient in its share.

    Returns the logarithms of the new shares, but for a constant.
    """
    state = vectors(model.header + at.HEADER_SIZE)
    # A lane that is far off gets no credit for erring on the useful side. It gets more blame than any credit can be, or
    # a wildly overconfident classifier would gain by being right more often than not.
    blame = minimum(excess, MAX_BLAME)
    gradients = where(excess < MAX_EVIDENCE, minimum(maximum(gradients, -MAX_EVIDENCE), MAX_EVIDENCE), blame)
    recent = RECENT_RETENTION * state[RECENT] + RECENT_GRADIENT_RATE * gradients
    # A poor lane has lucky spells, above all between rare events that matter. The longer the quiet lanes have led, the
    # less likely a real change is, and the further back the others may fall.
    header = model.header
    header[at.CALM] = min(header[at.CALM] + (CALM_RATE if _calm(model) else -16 * CALM_RATE), MAX_CALM)
    header[at.CALM] = max(header[at.CALM], 0.0)
    ceiling = MAX_LASTING + header[at.CALM] + min(max(header[at.BURSTINESS] - 1, 0.0), 3.0)
    ceiling += SOFTMAX_LASTING * (model.outputs > 1)
    lasting = minimum(state[LASTING] - least(state[LASTING]), ceiling)
    lasting += LASTING_LOSS_RATE * minimum(excess, MAX_EVIDENCE) + LASTING_GRADIENT_RATE * gradients
    state[RECENT], state[LASTING] = where(abs(recent) > 1e-100, recent, 0.0), lasting
    return -recent - lasting


@jitable
def share_out(model: Model, log_odds: Real) -> None:
    """While the quiet lanes lead, little changes, and the shares are worked out less often."""
    if not _calm(model) or int(model.header[at.EVENTS]) % CALM_PERIOD == 0:
        # However small its share, a lane that runs away would in the end drag the mixture with it.
        behind = -log_odds - least(-log_odds)
        odds = where(behind > HOPELESS, 0.0, exp(-behind))
        vectors(model.header + at.HEADER_SIZE)[SHARES] = odds / total(odds)
