"""Keeps other keys' events from moving a key's forecast through the global model.

The global model follows whichever key came last, so a correction is only right for the global θ that it was learned
against. A key therefore keeps a sketch of that θ. The further θ has moved since, the more the key falls back on its
separate lanes, which owe nothing to θ. With D² the squared distance, and V the mean squared gap between the fallback
and the key's usual mixture, the fallback's part is

    D² / (D² + t V)

At t = 1 that weighs two estimates by their errors, and no movement shifts a margin by much more than √V / 2. The
tolerance t grows while falling back costs accuracy, as it does where the keys drift together. That says nothing
of the way from the live θ to the lasting one, for which it stays 1.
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
"""The first so many terms are sketched, each as if this were the root of its frequency."""
TOLERANCE_RATE, TOLERANCE_LEAK, MAX_TOLERANCE = 0.1, 2e-4, 1e4
CHOICE_RATE, LEAST_SHARE = 0.1, 1e-3
FIRST_GAP, GAP_HORIZON = 16.0, 32.0
"""V after one event, in squared typical margins, and the events that it is a mean over."""


@jitable
def fallback_part(keys: Any, freshness: float, moved: Real, events: Real, disagreement: Real) -> Real:
    """The formula above, for D² `moved`. A key's first few events do not show V, so it starts high."""
    moved, events = minimum(moved, HUGE), maximum(events, 1.0)
    disagreement = disagreement + keys.first_disagreement / (events * events * events)
    tolerance = keys.tolerance * freshness + keys.lasting_tolerance * (1 - freshness)
    return moved / (moved + tolerance * disagreement + TINY * TINY)


@jitable
def served_sketch(live: Real, lasting: Real, freshness: float) -> Real:
    return live * freshness + lasting * (1 - freshness)


@jitable
def reliance(scope: Scope, freshness: float) -> float:
    """The fallback's part in this key's next prediction, where the live θ has that part in the global one."""
    squares = splat(0.0)
    for k in range(scope.keys.outputs):
        change = served_sketch(scope.keys.sketch[k], scope.keys.lasting_sketch[k], freshness) - scope.key.last_sketch[k]
        squares += change * change
    return float(fallback_part(scope.keys, freshness, total(squares), scope.key.events, scope.key.disagreement))


@jitable
def update_sketch(scope: Scope, k: int, live: Real, constant: float, lasting: Real) -> None:
    """Fold one output's standardised global θ into eight sums, whose changes are about as large as those of θ.

    `live` and `lasting` are the lanes' shares, and `constant` is what the live θ has in its intercept beside them.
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
    """Given the lanes' losses, the fallback's part, and the slope of the prediction's loss in that part."""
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
