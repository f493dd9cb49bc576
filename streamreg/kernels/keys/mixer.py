"""Gives each of a key's lanes its share: exp(−(cohort + recent + lasting)), normalised.

The last two are the lane's record with this key. The first is its record with all keys of about the same age, which
tells a young key how far to trust its few events.
"""

import math

from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.layout import Keys
from streamreg.kernels.losses import clip
from streamreg.kernels.mixer import HOPELESS, MAX_BLAME, MAX_EVIDENCE
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import Pointer, Real, exp, floats, least, minimum, total, vectors, where
from streamreg_base.compiled import jitable


@jitable
def shares(keys: Keys, block: Pointer) -> Real:
    score = vectors(keys.shared)[int(floats(block)[key.COHORT])] + block[key.RECENT] + block[key.LASTING]
    behind = score - least(score)
    odds = where(behind > HOPELESS, 0.0, exp(-behind))
    return odds * (1 / total(odds))


@jitable
def nats_per_loss(keys: Keys, facts: Pointer, loss: float, most: float) -> float:
    """For normal errors, a squared error over twice their variance. A key's variance starts as that of all keys."""
    shared = keys.shared
    shared[key.SHARED_LOSS] = min(shared[key.SHARED_LOSS], most)
    mean = min(facts[key.MEAN_LOSS], most) if facts[key.EVENTS] else shared[key.SHARED_LOSS]
    facts[key.MEAN_LOSS] = max(mean + (loss - mean) / min(facts[key.EVENTS] + 4, 128.0), TINY * TINY)
    shared[key.SHARED_LOSS] += (loss - shared[key.SHARED_LOSS]) / min(shared[key.SHARED_EVENTS], 128.0)
    return 0.5 / float(facts[key.MEAN_LOSS])


@jitable
def judge(keys: Keys, block: Pointer, losses: Real, gradients: Real) -> None:
    """As `streamreg.kernels.mixer.judge`, for the key and for its cohort."""
    rates, excess, cohort = floats(keys.constants + key.RATES), losses - least(losses), int(floats(block)[key.COHORT])
    gradients = where(excess < MAX_EVIDENCE, clip(gradients, MAX_EVIDENCE), minimum(excess, MAX_BLAME))
    recent = rates[key.RECENT_RETENTION] * block[key.RECENT] + rates[key.RECENT_RATE] * gradients
    lasting = (
        block[key.LASTING] + rates[key.LOSS_RATE] * minimum(excess, MAX_EVIDENCE) + rates[key.GRADIENT_RATE] * gradients
    )
    block[key.RECENT] = where(abs(recent) > 1e-100, recent, 0.0)
    block[key.LASTING] = minimum(lasting - least(lasting), rates[key.MAX_LASTING])
    scores, counts = vectors(keys.shared) + cohort, keys.shared + (key.COHORT_EVENTS + cohort)
    counts[0] += 1
    score = scores[0] + rates[key.COHORT_RATE] / math.sqrt(min(counts[0] + 16, 16384.0)) * minimum(
        gradients, MAX_EVIDENCE
    )
    scores[0] = minimum(score - least(score), rates[key.MAX_COHORT])
    if cohort + 1 < key.COHORTS and counts[1] == 0:
        scores[1] = scores[0]
