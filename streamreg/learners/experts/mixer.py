"""Gives each lane its share in the prediction: exp(−(recent + lasting)), normalised.

*Recent* sums the gradient of the mixture's loss in the lane's share over the last few dozen events. That is the
exponentiated gradient method (Kivinen and Warmuth, 1997), and finds the best blend, which often beats every single
lane. *Lasting* also sums the lane's own loss, and forgets nothing, so on steady data the quietest lane ends up with
nearly all. It is capped, so a lane can always come back, much as in fixed share (Herbster and Warmuth, 1998).
"""

from streamreg.learners.influence import InfluenceState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import LANE, stored
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Real, exp, first_of, least, maximum, minimum, pair_sums, total, where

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
MAX_CREDIT = 2.0
"""A classifier's gradient overstates what a very sure lane gains by being right, so it earns at most this."""


class MixerState(InfluenceState):
    shares = stored(LANE, merge=merge.mean, first=1 / WIDTH)
    recent = stored(LANE, merge=merge.mean)
    lasting = stored(LANE, merge=merge.mean)
    calm = stored(merge=merge.mean)
    """How long the quiet lanes have led."""


@jitable
def shares_of(scores: Real) -> Real:
    """Not yet normalised. However small its share, a lane that runs away would in the end drag the mixture with it."""
    behind = scores - least(scores)
    return where(behind > HOPELESS, 0.0, exp(-behind))


@jitable
def capped_gradients(excess: Real, gradients: Real) -> Real:
    """A lane that is far off gets no credit for erring on the useful side.

    It gets more blame than any credit can be, or a wildly overconfident classifier would gain by being right more often
    than not.
    """
    return where(
        excess < MAX_EVIDENCE, minimum(maximum(gradients, -MAX_EVIDENCE), MAX_EVIDENCE), minimum(excess, MAX_BLAME)
    )


@jitable
def _is_calm(state: MixerState) -> bool:
    """Whether the two quiet lanes, which come first, lead."""
    return bool(first_of(pair_sums(state.shares, state.shares)) >= CALM_SHARE)


@jitable
def judge(state: MixerState, excess: Real, gradients: Real) -> None:
    """Take in one event: each lane's loss less the least, and the gradient in its share."""
    gradients, is_calm = capped_gradients(excess, gradients), _is_calm(state)
    recent = RECENT_RETENTION * state.recent + RECENT_GRADIENT_RATE * gradients
    # A poor lane has lucky spells, above all between rare events that matter. The longer the quiet lanes have led, the
    # less likely a real change is, and the further back the others may fall.
    state.calm = max(min(state.calm + (CALM_RATE if is_calm else -16 * CALM_RATE), MAX_CALM), 0.0)
    ceiling = MAX_LASTING + state.calm + min(max(state.burstiness - 1, 0.0), 3.0)
    ceiling += SOFTMAX_LASTING * (state.outputs > 1)
    lasting = minimum(state.lasting - least(state.lasting), ceiling)
    lasting += LASTING_LOSS_RATE * minimum(excess, MAX_EVIDENCE) + LASTING_GRADIENT_RATE * gradients
    state.recent, state.lasting = where(abs(recent) > 1e-100, recent, 0.0), lasting
    if not is_calm or int(state.events) % CALM_PERIOD == 0:
        odds = shares_of(recent + lasting)
        state.shares = odds / total(odds)
