"""Gives each of a key's lanes its share: exp(−(cohort + recent + lasting)), normalised.

The last two are the lane's record with this key. *Recent* sums the gradient of the mixture's loss in the lane's share,
as the exponentiated gradient method does (Kivinen and Warmuth, 1997). *Lasting* also sums the lane's own loss, and is
capped, so that a lane can always come back. The first is the lane's record with all keys of about the same age, which
tells a young key how far to trust its few events.
"""

import math
from typing import Any

from streamreg.learners.losses import clip
from streamreg.learners.per_key.state import COHORTS, Scope
from streamreg.learners.scaling import HUGE, TINY
from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, exp, least, minimum, total, where

RECENT_RETENTION, RECENT_RATE = 0.97, 0.1
LASTING_LOSS_RATE, LASTING_GRADIENT_RATE, MAX_LASTING = 0.05, 0.1, 7.0
COHORT_RATE, MAX_COHORT = 1.5, 7.0
HOPELESS = 40.0
"""A lane that is this far behind has no share at all, or one that runs away would drag the mixture with it."""
MAX_EVIDENCE, MAX_BLAME = 8.0, 64.0
"""The most that one event may count, in nats: for or against a lane, and against one that is far off."""
MAX_CREDIT = 2.0
"""A classifier's gradient overstates what a very sure lane gains by being right, so it earns at most this."""
RECENT_PART = 64.0
"""A key is present if it had an event in about the last one in so many."""
NOISIEST = 256.0
"""A key's mean loss counts as at most this many of the global model's, which is guarded against wild labels."""


@jitable
def _normalised(scores: Real) -> Real:
    behind = scores - least(scores)
    odds = where(behind > HOPELESS, 0.0, exp(-behind))
    return odds * (1 / total(odds))


@jitable
def blended(keys: Any, usual: Real, steady: Real, trust: Real, persistence: float) -> Real:
    """Shares, from the usual ones and those of the steady lanes alone: see `streamreg.learners.per_key.lasting`."""
    return usual * persistence + steady * (trust - persistence) + keys.global_alone * (1 - trust)


@jitable
def key_shares(scope: Scope, trust: float, persistence: float) -> Real:
    scores = scope.keys.cohort_scores[int(scope.key.cohort)] + scope.key.recent + scope.key.lasting
    shares = _normalised(scores)
    if persistence < 1 or trust < 1:
        shares = blended(scope.keys, shares, _normalised(scores + scope.keys.drifts * HUGE), trust, persistence)
    return shares


@jitable
def fallback_shares(scope: Scope, trust: float, persistence: float) -> Real:
    """One of the separate lanes is steady."""
    keys = scope.keys
    return blended(keys, scope.key.fallback_shares, keys.separate * (1 - keys.drifts), trust, persistence)


@jitable
def served_pair(keys: Any, model: Any, freshness: float, last_event: Real) -> tuple[Real, float]:
    """Trust and persistence. Under a horizon the frozen copy is that old, so what lasts is what is served."""
    stale = 1.0 if model.horizon > 0 else 1 - freshness
    # Trust was tried on keys that the global model had just met. It says nothing of one that a sorted file left behind.
    absence = RECENT_PART * (model.events - last_event) / max(model.events, 1.0)
    return 1 - (1 - keys.trust) * stale * exp(-absence * absence), 1 - (1 - keys.persistence) * stale


@jitable
def nats_per_loss(scope: Scope, loss: float) -> float:
    """For normal errors, a squared error over twice their variance. A key's variance starts as that of all keys."""
    keys, key, most = scope.keys, scope.key, NOISIEST * scope.model.mean_loss
    keys.all_mean_loss = min(keys.all_mean_loss, most)
    mean = min(key.mean_loss, most) if key.events else keys.all_mean_loss
    key.mean_loss = max(mean + (loss - mean) / min(key.events + 4, 128.0), TINY * TINY)
    keys.all_mean_loss += (loss - keys.all_mean_loss) / min(keys.all_events, 128.0)
    return 0.5 / float(key.mean_loss)


@jitable
def judge(scope: Scope, losses: Real, gradients: Real) -> None:
    """Take in one event, for the key and for its cohort."""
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
