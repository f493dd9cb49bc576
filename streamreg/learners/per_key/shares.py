"""Gives each of a key's lanes its share in the main mixture, from three scores of how badly the lane has done:

    share ∝ exp(−(cohort + recent + lasting))

With G the slope of the mixture's loss in the lane's share, and L the lane's own loss less the best lane's, in nats:

    recent = 0.97 recent + 0.1 G       as in the exponentiated gradient method (Kivinen and Warmuth, 1997)
    lasting += 0.05 L + 0.1 G
    cohort += 1.5 G / √n               for all keys of about the same age, which have had n events together

The last two are counted from the best lane's and capped, so that a lane can always come back. The cohort's score tells
a young key how far to trust its few events.
"""

import math
from typing import Any

from streamreg.learners.losses import clip
from streamreg.learners.per_key.state import COHORTS, Scope
from streamreg.learners.scaling import HUGE
from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, exp, least, minimum, total, where

RECENT_RETENTION, RECENT_RATE = 0.97, 0.1
LASTING_LOSS_RATE, LASTING_GRADIENT_RATE, MAX_LASTING = 0.05, 0.1, 7.0
COHORT_RATE, MAX_COHORT = 1.5, 7.0
HOPELESS = 40.0
"""A lane that is this far behind has no share at all, or one that runs away would drag the mixture with it."""
MAX_EVIDENCE, MAX_BLAME = 8.0, 64.0
"""The most that one event may count, in nats: for or against a lane, and against one that is far off."""
RECENT_PART = 1 / 64
"""A key counts as present if it had an event in about this last part of the stream."""


@jitable
def _normalised(scores: Real) -> Real:
    behind = scores - least(scores)
    odds = where(behind > HOPELESS, 0.0, exp(-behind))
    return odds * (1 / total(odds))


@jitable
def blended(keys: Any, live: Real, steady: Real, trust: Real, persistence: float) -> Real:
    """The shares that give the correction of `streamreg.learners.per_key.lasting`. `steady` has no drifting lanes."""
    return live * persistence + steady * (trust - persistence) + keys.global_alone * (1 - trust)


@jitable
def key_shares(scope: Scope, trust: float, persistence: float) -> Real:
    scores = scope.keys.cohort_scores[int(scope.key.cohort)] + scope.key.recent + scope.key.lasting
    shares = _normalised(scores)
    if persistence < 1 or trust < 1:
        shares = blended(scope.keys, shares, _normalised(scores + scope.keys.drifts * HUGE), trust, persistence)
    return shares


@jitable
def fallback_shares(scope: Scope, trust: float, persistence: float) -> Real:
    """Just one separate lane is steady, so among the steady lanes it has the whole share."""
    keys = scope.keys
    return blended(keys, scope.key.fallback_shares, keys.separate * (1 - keys.drifts), trust, persistence)


@jitable
def trust_and_persistence(keys: Any, model: Any, freshness: float, last_event: Real) -> tuple[Real, float]:
    """Those to serve with: 1 for the live θ, and the learned ones for the lasting θ or under a horizon."""
    stale = 1.0 if model.horizon > 0 else 1 - freshness
    # Trust was measured on keys that were present. An absent key, as in a file sorted by key, keeps its correction.
    absence = (model.events - last_event) / RECENT_PART / max(model.events, 1.0)
    return 1 - (1 - keys.trust) * stale * exp(-absence * absence), 1 - (1 - keys.persistence) * stale


@jitable
def judge_lanes(scope: Scope, losses: Real, gradients: Real) -> None:
    """The updates above, given the lanes' losses and G."""
    keys, key, excess, cohort = scope.keys, scope.key, losses - least(losses), int(scope.key.cohort)
    # A lane that is far off gets no credit for erring on the useful side, and more blame than any credit can be.
    gradients = where(excess < MAX_EVIDENCE, clip(gradients, MAX_EVIDENCE), minimum(excess, MAX_BLAME))
    recent = RECENT_RETENTION * key.recent + RECENT_RATE * gradients
    lasting = key.lasting + LASTING_LOSS_RATE * minimum(excess, MAX_EVIDENCE) + LASTING_GRADIENT_RATE * gradients
    key.recent, key.lasting = where(abs(recent) > 1e-100, recent, 0.0), minimum(lasting - least(lasting), MAX_LASTING)
    keys.cohort_events[cohort] += 1
    rate = COHORT_RATE / math.sqrt(min(keys.cohort_events[cohort] + 16, 16384.0))
    scores = keys.cohort_scores[cohort] + rate * minimum(gradients, MAX_EVIDENCE)
    keys.cohort_scores[cohort] = minimum(scores - least(scores), MAX_COHORT)
    if cohort + 1 < COHORTS and keys.cohort_events[cohort + 1] == 0:
        keys.cohort_scores[cohort + 1] = keys.cohort_scores[cohort]
