"""Gives each lane its share in the prediction, by stacked regression (Breiman, 1996).

The shares minimise the loss that the mixture would have had on recent events, with each lane's margin as it was when
the event came. So they suit whatever delay the labels have, and nothing need be known of it. A ninth expert, the
constant model, has the share that the lanes leave, which shrinks margins that are too bold.

With a the experts' margins less the steady lane's, and x their shares, the mixture's margin is that lane's plus a·x.
Each event's loss is taken as a parabola about the margin that was served, and the shares follow the leader of their
sum (Hazan, Agarwal and Kale, 2007):

    b += (h a·x − g) a;    H += h a aᵀ;    x = argmin ½ xᵀ(H + D)x − bᵀx,  with x ≥ 0 and Σx ≤ 1

The diagonal D favours the steady lane while there is little evidence. The minimum is followed by moving share between
two experts at a time (Platt, 1998). In x and a, place 0 is the constant model's, since the steady lane needs none.
"""

from typing import Any

import numpy as np

from streamreg.learners.base import BaseState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import LANE, Axis, Struct, stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Real, floats, total, with_first

STACKER, EXPERT = Axis("stacker"), Axis("expert")
NEAR, FAR = 0, 1
"""One stacker chooses the live shares. The other judges the lanes as they were long before, for the lasting θ."""
STEADY_ALONE = np.eye(WIDTH)[0]

PERIOD, EARLY = 64, 256
"""The shares are worked out once in so many events, and at each of the first so many."""
PULL = 1.0
"""With nothing at stake, the shares return to the steady lane."""
_STEADY = -1


class StackerState(BaseState):
    shares = stored(STACKER, LANE, merge=merge.mean, first=STEADY_ALONE)
    """Of the lanes. The constant model has the rest."""
    optimum = stored(STACKER, LANE, merge=merge.mean)
    """x. The shares follow it as far as its gain is more than luck."""
    slopes = stored(STACKER, LANE, merge=merge.mean)
    curvatures = stored(STACKER, EXPERT, LANE, merge=merge.mean)
    """b and H."""
    judged = stored(STACKER, merge=merge.whole_mean)
    remembered = stored(STACKER, merge=merge.mean)
    """The events in b and H, each discounted as they are."""
    gradient_squares, curvature_sum = stored(STACKER, merge=merge.mean), stored(STACKER, merge=merge.mean)
    """Likewise discounted. Their ratio is about 1, and far less for a classifier that is sure and right."""
    judged_loss = stored(STACKER, merge=merge.mean)
    """A regression's mean loss, which turns losses into nats."""
    near_eligible, far_eligible = transient(LANE), transient(LANE)
    """1 for each place of x that may be above 0."""


class StackerWork(Struct):
    scratch = transient(EXPERT, LANE)


@jitable
def exchanged(shares: Real) -> Real:
    """From the lanes' shares to x, or back: place 0 changes hands between the steady lane and the constant model."""
    return with_first(shares, 1 - total(shares))


@jitable
def add_evidence(stacker: Any, work: Any, a: Real, served: float, gradient: float, curvature: float) -> None:
    """`served` is a·x as it was. The gradient and the curvature are weighted, and in nats."""
    stacker.slopes += (curvature * served - gradient) * a
    work.scratch[0] = a * curvature
    for expert in range(WIDTH):
        stacker.curvatures[expert] += a * floats(work.scratch)[expert]
    stacker.gradient_squares += gradient * gradient
    stacker.curvature_sum += curvature
    stacker.judged += 1
    stacker.remembered += 1


@jitable
def forget(stacker: Any, memory: float) -> None:
    """Once in each period."""
    kept = 1 - PERIOD / max(memory, 2.0 * PERIOD)
    stacker.slopes, stacker.remembered = stacker.slopes * kept, stacker.remembered * kept
    stacker.gradient_squares, stacker.curvature_sum = stacker.gradient_squares * kept, stacker.curvature_sum * kept
    for expert in range(WIDTH):
        stacker.curvatures[expert] *= kept


@jitable
def solve(stacker: Any, work: Any, eligible: Real, prior_events: float, most_lead: float) -> float:
    """Make the best move of share between each two experts. Returns what x saves over the steady lane alone, in nats.

    Each of the `prior_events` that favour the steady lane counts as a real one would, but at most `most_lead` nats.
    """
    scratch, h = work.scratch, floats(stacker.curvatures)
    x, slope, ridge, allowed = floats(scratch), floats(scratch + 1), floats(scratch + 2), floats(scratch + 3)
    scratch[0], scratch[3] = stacker.optimum, eligible
    for i in range(WIDTH):
        ridge[i] = PULL + prior_events * min(h[(WIDTH + 1) * i] / stacker.remembered, 2 * most_lead)
    scratch[1] = scratch[2] * scratch[0] - stacker.slopes
    for i in range(WIDTH):
        scratch[1] += stacker.curvatures[i] * x[i]
    for i in range(WIDTH):
        for j in range(_STEADY, i if allowed[i] else _STEADY):
            gap, bend, held = -slope[i], h[(WIDTH + 1) * i] + ridge[i], max(1 - total(scratch[0]), 0.0)
            if j != _STEADY:
                gap, bend, held = gap + slope[j], bend + h[(WIDTH + 1) * j] + ridge[j] - 2 * h[WIDTH * i + j], x[j]
            if (held > 0 if gap > 0 else x[i] > 0) and (j == _STEADY or allowed[j]):
                move = min(max(gap / max(bend, PULL), -x[i]), held)
                _move(stacker, scratch, i, move)
                if j != _STEADY:
                    _move(stacker, scratch, j, -move)
    stacker.optimum = scratch[0]
    return float(0.5 * total(scratch[0] * (stacker.slopes - scratch[1] + scratch[2] * scratch[0])))


@jitable
def _move(stacker: Any, scratch: Any, expert: int, amount: float) -> None:
    floats(scratch)[expert] += amount
    scratch[1] += stacker.curvatures[expert] * amount
    floats(scratch + 1)[expert] += floats(scratch + 2)[expert] * amount


@jitable
def set_shares(stacker: Any, trust: float) -> None:
    """So far from the steady lane alone towards the optimum."""
    x = stacker.optimum * min(max(trust, 0.0), 1.0)
    # However small its share, a lane that is far off would spoil the mixture.
    stacker.shares = with_first(x, 1 - total(x) if total(x) < 1 - 1e-12 else 0.0)
