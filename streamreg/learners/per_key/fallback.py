"""Keeps other keys' events from moving a key's forecast through the global model.

A key predicts with two mixtures of its lanes: the *main* one of `streamreg.learners.per_key.shares`, and a *fallback*
of the separate lanes alone, which do not depend on the global θ. The main one is only right for the θ that it was
learned against, and θ follows whichever key came last. So each key keeps a sketch of θ as it was at its last event.
With D² the squared distance that θ has moved since, and V the mean squared gap between the two mixtures' margins,

    part = D² / (D² + t V)
    margin = (1 − part) · main + part · fallback

At t = 1 that weighs two estimates by their errors, and no movement shifts a margin by much more than √V / 2. The
tolerance t grows while falling back costs accuracy, as it does where the keys drift together. That is only measured
for the live θ, so a model that predicts with the lasting θ has t = 1.
"""

from typing import Any

from streamreg.learners.losses import clip
from streamreg.learners.per_key.shares import MAX_EVIDENCE
from streamreg.learners.per_key.state import Scope
from streamreg.learners.scaling import HUGE, TINY
from streamreg_base.compiled import jitable
from streamreg_base.vector import (
    WIDTH,
    Pointer,
    Real,
    least,
    maximum,
    minimum,
    pair_sums,
    same,
    splat,
    total,
    where,
    with_first,
)

SKETCHED_TERMS, TERM_SIZE = 32, 0.3
"""How many terms are sketched, and the standard deviation that each is taken to have, as a share of its scale."""
TOLERANCE_RATE, TOLERANCE_LEAK, MAX_TOLERANCE = 0.1, 2e-4, 1e4
CHOICE_RATE, LEAST_SHARE = 0.1, 1e-3
FIRST_GAP, GAP_HORIZON = 16.0, 32.0
"""What V starts from, in squared typical margins; and how many of a key's events it is a mean over."""


@jitable
def part_for(keys: Any, freshness: float, moved: Real, events: Real, disagreement: Real) -> Real:
    """The formula above. `moved` is D² and `disagreement` V, which starts high, as a few events do not show it."""
    moved, events = minimum(moved, HUGE), maximum(events, 1.0)
    disagreement = disagreement + keys.first_disagreement / (events * events * events)
    tolerance = keys.tolerance * freshness + keys.lasting_tolerance * (1 - freshness)
    return moved / (moved + tolerance * disagreement + TINY * TINY)


@jitable
def served_sketch(live: Real, lasting: Real, freshness: float) -> Real:
    return live * freshness + lasting * (1 - freshness)


@jitable
def fallback_part(scope: Scope, freshness: float) -> float:
    """In this key's next prediction. `freshness` is the live θ's part in the global margin."""
    squares = splat(0.0)
    for k in range(scope.keys.outputs):
        change = served_sketch(scope.keys.sketch[k], scope.keys.lasting_sketch[k], freshness) - scope.key.last_sketch[k]
        squares += change * change
    return float(part_for(scope.keys, freshness, total(squares), scope.key.events, scope.key.disagreement))


@jitable
def update_sketch(scope: Scope, k: int, live: Real, constant: float, lasting: Real) -> None:
    """Fold one output's standardised global θ into eight sums, whose changes are about as large as those of θ.

    `live` and `lasting` are the global lanes' shares in each θ. The live one also adds `constant` to its intercept.
    """
    model, sums = scope.model, scope.work.buckets
    for b in range(WIDTH):
        sums[b] = splat(0.0)
    sums[0] = same(live, model.weights[k][0])
    for j in range(1, model.width):
        sums[j & (WIDTH - 1)] += same(live, model.weights[k][j]) * model.deviation[j]
    for slot in range(min(model.terms, SKETCHED_TERMS)):
        sums[~slot & (WIDTH - 1)] += same(live, model.term_weights[slot][k]) * (TERM_SIZE * model.term_scale[slot])
    scope.keys.sketch[k] = _folded(sums, live, model.origin + constant)
    scope.keys.lasting_sketch[k] = _folded(sums, lasting, model.origin)


@jitable
def _folded(sums: Pointer, shares: Real, intercept: float) -> Real:
    """One vector, whose item b mixes the lanes of `sums[b]`."""
    low = pair_sums(pair_sums(sums[0] * shares, sums[1] * shares), pair_sums(sums[2] * shares, sums[3] * shares))
    high = pair_sums(pair_sums(sums[4] * shares, sums[5] * shares), pair_sums(sums[6] * shares, sums[7] * shares))
    folded = pair_sums(low, high) + with_first(splat(0.0), intercept)
    return where(abs(folded) < HUGE, folded, 0.0)


@jitable
def start_fallback(scope: Scope, unit: float) -> None:
    """Before every event that a key learns."""
    scope.keys.first_disagreement = FIRST_GAP * scope.keys.outputs * unit * unit
    scope.keys.lasting_tolerance = 1.0
    if not scope.key.events:
        scope.key.fallback_shares = scope.keys.first_fallback


@jitable
def judge_fallback(scope: Scope, losses: Real, part: float, squared_gap: float, slope: float) -> None:
    """Update the fallback's shares, V and t. `slope` is that of the prediction's loss in the fallback's `part`."""
    keys, key = scope.keys, scope.key
    excess = minimum(losses - least(where(keys.separate > 0, losses, HUGE)), MAX_EVIDENCE)
    odds = keys.separate * maximum(key.fallback_shares / (1 + CHOICE_RATE * maximum(excess, 0.0)), LEAST_SHARE)
    key.fallback_shares = odds * (1 / total(odds))
    # A gap that the global model's movement explains says nothing of the fallback's own error.
    rate = (1 - part) * max(2 / (key.events + 3), 1 / GAP_HORIZON)
    key.disagreement += rate * (minimum(squared_gap, HUGE) - key.disagreement)
    cost, tolerance = clip(part * (1 - part) * slope, MAX_EVIDENCE), keys.tolerance
    tolerance += tolerance * TOLERANCE_RATE * cost - TOLERANCE_LEAK * (tolerance - 1)
    keys.tolerance = minimum(tolerance, 1 + MAX_TOLERANCE) if tolerance > 1 else 1.0
