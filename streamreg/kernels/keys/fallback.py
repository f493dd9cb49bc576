"""Keeps other keys' events from moving a key's forecast through the global model.

The global model follows whichever key came last, so a correction is only right for the global θ that it was learned
against. A key therefore keeps a sketch of that θ. The further θ has moved since, the more the key falls back on its
separate lanes, which owe nothing to θ. With D² the squared distance, and V the mean squared gap between the fallback
and the key's usual mixture, the fallback's part is

    D² / (D² + t V)

At t = 1 that weighs two estimates by their errors, and no movement shifts a margin by much more than √V / 2. The
tolerance t grows while falling back costs accuracy, as it does where the keys drift together.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.layout import Keys, by_position, of_output, part_of
from streamreg.kernels.layout import Model
from streamreg.kernels.losses import clip
from streamreg.kernels.mixer import MAX_EVIDENCE
from streamreg.kernels.mixer import shares as global_shares
from streamreg.kernels.scaling import HUGE, TINY
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    floats,
    least,
    maximum,
    minimum,
    pair_sums,
    splat,
    total,
    vectors,
    where,
)
from streamreg_base.compiled import jitable

SKETCHED_TERMS, TERM_SIZE = 32, 0.3
"""The first so many terms are sketched, each as if this were the root of its frequency."""
TOLERANCE_RATE, TOLERANCE_LEAK, MAX_TOLERANCE = 0.1, 2e-4, 1e4
CHOICE_RATE, LEAST_SHARE = 0.1, 1e-3
FIRST_GAP, GAP_HORIZON = 16.0, 32.0
"""V after one event, in squared typical margins, and the events that it is a mean over."""


@jitable
def fallback_part(moved: Real, facts: Pointer, shared: Pointer) -> Real:
    """The formula above, where t is stored less 1. A key's first few events do not show V, so it starts high."""
    moved, events = minimum(moved, HUGE), maximum(facts[key.EVENTS], 1.0)
    disagreement = facts[key.DISAGREEMENT] + shared[key.FIRST_GAP] / (events * events * events)
    return moved / (moved + (1 + shared[key.TOLERANCE]) * disagreement + TINY * TINY)


@jitable
def reliance(keys: Keys, block: Pointer) -> float:
    """The fallback's part in this key's next prediction."""
    squares = splat(0.0)
    for k in range(keys.outputs):
        change = vectors(of_output(keys, k) + key.SKETCH)[0] - part_of(keys, block, k)[key.LAST_SKETCH]
        squares += change * change
    return float(fallback_part(total(squares), floats(block), keys.shared))


@jitable
def sketch(model: Model, keys: Keys, k: int, has_lanes: bool) -> None:
    """Fold one output's standardised θ into eight sums, whose changes are about as large as those of θ."""
    sums, deviations = vectors(by_position(keys, model)), model.statistics + at.DEVIATION * model.stride
    for b in range(WIDTH):
        sums[b] = splat(0.0)
    cells = model.weights + k * model.stride * model.cell
    sums[0] = _weights(cells, has_lanes) + model.header[at.OFFSET]
    for j in range(1, model.width):
        sums[j & (WIDTH - 1)] += _weights(cells + j * model.cell, has_lanes) * deviations[j]
    for slot in range(min(model.terms, SKETCHED_TERMS)):
        cell = model.term_weights + (slot * model.output_stride + k) * model.term_cell
        size = TERM_SIZE * model.term_statistics[slot * at.TERM_STATISTICS + at.TERM_SCALE]
        sums[~slot & (WIDTH - 1)] += _weights(cell, has_lanes) * size
    s = global_shares(model) if has_lanes else splat(1 / WIDTH)
    low = pair_sums(pair_sums(sums[0] * s, sums[1] * s), pair_sums(sums[2] * s, sums[3] * s))
    high = pair_sums(pair_sums(sums[4] * s, sums[5] * s), pair_sums(sums[6] * s, sums[7] * s))
    folded = pair_sums(low, high)
    vectors(of_output(keys, k) + key.SKETCH)[0] = where(abs(folded) < HUGE, folded, 0.0)


@jitable
def _weights(cell: Pointer, has_lanes: bool) -> Real:
    return vectors(cell)[0] if has_lanes else splat(cell[0])


@jitable
def start_fallback(keys: Keys, block: Pointer, unit: float) -> None:
    """Before every event that a key learns."""
    keys.shared[key.FIRST_GAP] = FIRST_GAP * keys.outputs * unit * unit
    if not floats(block)[key.EVENTS]:
        block[key.FALLBACK] = keys.constants[key.FIRST_FALLBACK]


@jitable
def judge_fallback(keys: Keys, block: Pointer, losses: Real, part: float, gap: float, slope: float) -> None:
    """Given the lanes' losses, the fallback's part, its squared gap, and the loss's slope in that part."""
    separate, facts, tolerance = keys.constants[key.SEPARATE], floats(block), keys.shared[key.TOLERANCE]
    excess = minimum(losses - least(where(separate > 0, losses, HUGE)), MAX_EVIDENCE)
    odds = separate * maximum(block[key.FALLBACK] / (1 + CHOICE_RATE * maximum(excess, 0.0)), LEAST_SHARE)
    block[key.FALLBACK] = odds * (1 / total(odds))
    # A gap that the global model's movement explains says nothing of the fallback's own error.
    rate = (1 - part) * max(2 / (facts[key.EVENTS] + 3), 1 / GAP_HORIZON)
    facts[key.DISAGREEMENT] += rate * (minimum(gap, HUGE) - facts[key.DISAGREEMENT])
    cost = clip(part * (1 - part) * slope, MAX_EVIDENCE)
    tolerance += (1 + tolerance) * TOLERANCE_RATE * cost - TOLERANCE_LEAK * tolerance
    keys.shared[key.TOLERANCE] = minimum(tolerance, MAX_TOLERANCE) if tolerance > TINY else 0.0
