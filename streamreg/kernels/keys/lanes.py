"""Each event teaches its key a correction to the global margin m.

    margin = m + gain · m + level + Σ weight · feature

A key has eight such corrections, its lanes, which expect it to differ more or less, and to drift or not. Each takes the
step of `streamreg.kernels.lanes`, with one variance for the level, one for the gain, one for all columns and one for
each term. The *separate* lanes hold the gain at −1, so that nothing in the global θ reaches them. The weights of the
terms that a key has no room for are *pooled*: all keys teach and use the same ones.
"""

from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.layout import (
    Keys,
    by_position,
    has_term,
    lane_margins,
    moments_of,
    of_output,
    part_size,
    term_of,
)
from streamreg.kernels.layout import Events, Model, Work, merged_term, padded
from streamreg.kernels.losses import clip
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    anywhere,
    floats,
    maximum,
    minimum,
    splat,
    total,
    vectors,
    where,
    with_first,
)
from streamreg_base.compiled import jitable

IMPLAUSIBLE = 64.0
"""A lane starts again when it is off by this many typical margins, as after a change of units."""
LEAST_VARIANCE, MOST_VARIANCE, FURTHEST_MEAN = 1e-4, 16.0, 16.0
"""Of a standardised column within a key. So bounded, the key's moments soon follow a change of units."""
MOMENTS_HORIZON = 1024.0


@jitable
def read_columns(model: Model, work: Work, keys: Keys) -> None:
    """Write the event's numbers by position, with the mean for a missing one."""
    x, means = vectors(by_position(keys, model)), vectors(model.statistics + at.MEAN * model.stride)
    for v in range(padded(keys.columns + 1) // WIDTH):
        x[v] = vectors(work.centred)[v] + means[v]


@jitable
def gains(keys: Keys, part: Pointer) -> Real:
    return part[key.GAIN] - keys.constants[key.SEPARATE]


@jitable
def correction(model: Model, events: Events, keys: Keys, i: int, k: int, part: Pointer, m: float) -> Real:
    """What each lane adds to the global margin."""
    x, added = by_position(keys, model), part[key.LEVEL] + gains(keys, part) * m
    other = part[key.PART_HEAD + keys.columns - 1] * x[keys.columns] if keys.columns & 1 else splat(0.0)
    for j in range(0, keys.columns - 1, 2):  # Two sums, as each addition waits for the last.
        added += part[key.PART_HEAD + j] * x[j + 1]
        other += part[key.PART_HEAD + j + 1] * x[j + 2]
    for t in range(events.starts[i], events.starts[i + 1]):
        if has_term(keys, events.slots[t]):
            other += term_of(keys, part, k, events.slots[t])[0] * events.values[t]
    return added + other


class Aim(NamedTuple):
    """A step of the columns' weights is `along` the shared covariance and `across` it, per unit of variance."""

    along: Real
    across: Real
    leverage: Real
    """zᵀ step."""
    at_means: Real
    """What the step adds to the margin with every column at its mean."""


@jitable
def _follow(moments: Pointer, z: Real, centre: Real, inverse: Real, rate: float) -> tuple[Real, Real]:
    """Take eight values into the key's means and variances. Returns those, standardised as z is."""
    known, scale = moments[1] > 0, where(inverse > 0, 1 / inverse, 0.0)
    mean = where(known, clip((moments[0] - centre) * inverse, FURTHEST_MEAN), 0.0)
    variance = where(known, minimum(moments[1] * inverse * inverse, MOST_VARIANCE), 1.0)
    variance = maximum(variance + rate * ((z - mean) * (z - mean) - variance), LEAST_VARIANCE)
    moments[0], moments[1] = centre + (mean + rate * (z - mean)) * scale, variance * scale * scale
    return mean, variance


@jitable
def take_aim(model: Model, work: Work, keys: Keys, block: Pointer, direction: Pointer, weight: float) -> Aim:
    """Also writes the two directions by position, in the input's units.

    The plain one standardises by the key's own moments, as its values may fill only a corner of everyone's range.
    """
    moments, rate = (
        moments_of(keys, block),
        min(weight, 1.0) * max(3 / (floats(block)[key.EVENTS] + 15), 1 / MOMENTS_HORIZON),
    )
    whitened_steps, count = vectors(by_position(keys, model)), padded(keys.columns + 1) // WIDTH
    plain_steps, means = whitened_steps + count, vectors(model.statistics + at.MEAN * model.stride)
    plain, whitened, plain_at_means, whitened_at_means = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for v in range(count):
        z, u, inverse = vectors(work.scaled)[v], vectors(direction)[v], vectors(work.inverse)[v]
        if v == 0:
            z, u, inverse = with_first(z, 0.0), with_first(u, 0.0), with_first(inverse, 0.0)
        mean, variance = _follow(moments + 2 * v, z, means[v], inverse, rate)
        own = (z - mean) / variance
        plain, plain_steps[v] = plain + own * (z - mean), own * inverse
        whitened, whitened_steps[v] = whitened + z * u, u * inverse
        plain_at_means += own * (inverse * means[v] + mean)
        whitened_at_means += u * inverse * means[v]
    # The shared covariance shrinks with the global model's age. Only its shape is wanted.
    shared, leverage = keys.shared, max(total(whitened), 0.0)
    mean = shared[key.MEAN_LEVERAGE] + (leverage - shared[key.MEAN_LEVERAGE]) / min(
        1 + shared[key.SHARED_EVENTS] / 8, 256.0
    )
    shared[key.MEAN_LEVERAGE] = mean = max(mean, TINY)
    along, across = keys.constants[key.WHITENED] * (keys.columns / mean), 1 - keys.constants[key.WHITENED]
    at_means = along * total(whitened_at_means) + across * total(plain_at_means)
    return Aim(along, across, along * leverage + across * total(plain), at_means)


@jitable
def _narrow(keys: Keys, stored: Pointer, kind: int, information: Real) -> None:
    prior, noise = keys.constants[kind], keys.constants[kind + 1]
    variance = prior + stored[0]
    stored[0] = minimum(stored[0] + noise - variance * variance * information, 1000 * noise)


@jitable
def _scaled_term(events: Events, work: Work, keys: Keys, i: int, t: int) -> tuple[float, float]:
    """The standardised value and 1 over the scale. The value is 0 if the keys have no weight for the term."""
    value, inverse = merged_term(events, work, i, t)
    return value * inverse if has_term(keys, events.slots[t]) else 0.0, inverse


@jitable
def step(
    model: Model, events: Events, work: Work, keys: Keys, i: int, k: int, part: Pointer, weight: float, m: float,
    unit: float, aim: Aim,
) -> None:  # fmt: skip
    constants, centre, (along, across, leverage, at_means) = keys.constants, of_output(keys, k) + key.MEAN_MARGIN, aim
    # The centre only shapes the steps, so it may jump, as it must once the global model has started again.
    rate = 1 / min(keys.shared[key.SHARED_EVENTS], 1024.0) if abs(m - centre[0]) < IMPLAUSIBLE * unit else 1.0
    centre[0] += (m - centre[0]) * rate
    level, gain = constants[key.OF_LEVEL] + part[key.LEVEL_VARIANCE], constants[key.OF_GAIN] + part[key.GAIN_VARIANCE]
    column, z = constants[key.OF_COLUMNS] + part[key.COLUMN_VARIANCE], (m - centre[0]) / unit
    spread = level + gain * (z * z) + column * leverage
    for t in range(events.starts[i], events.starts[i + 1]):
        value = _scaled_term(events, work, keys, i, t)[0]
        if value:
            variance = constants[key.OF_TERM] + term_of(keys, part, k, events.slots[t])[1]
            spread += variance * (value * value)
    curvature = vectors(work.curvatures)[k]
    damping = weight / (1 + weight * curvature * spread)
    pull, information = damping * vectors(work.gradients)[k], damping * curvature

    gain, column, steps = gain * (z / unit) * pull, column * pull, by_position(keys, model)
    part[key.GAIN] -= gain
    part[key.LEVEL] += gain * centre[0] + column * at_means - level * pull
    along, across, plain_steps = along * column, across * column, steps + padded(keys.columns + 1)
    for j in range(keys.columns):
        part[key.PART_HEAD + j] = part[key.PART_HEAD + j] - along * steps[j + 1] - across * plain_steps[j + 1]
    _narrow(keys, part + key.LEVEL_VARIANCE, key.OF_LEVEL, information)
    # These features overlap, which a variance each does not know. Narrowed in full, the steps would stop too soon.
    information *= floats(constants + key.RATES)[key.NARROWING]
    _narrow(keys, part + key.GAIN_VARIANCE, key.OF_GAIN, information * (z * z))
    _narrow(keys, part + key.COLUMN_VARIANCE, key.OF_COLUMNS, information * leverage * (1 / max(keys.columns, 1)))
    for t in range(events.starts[i], events.starts[i + 1]):
        value, inverse = _scaled_term(events, work, keys, i, t)
        if value:
            cell = term_of(keys, part, k, events.slots[t])
            cell[0] -= (constants[key.OF_TERM] + cell[1]) * pull * (value * inverse)
            _narrow(keys, cell + 1, key.OF_TERM, information * (value * value))


@jitable
def restart_lost(
    events: Events, keys: Keys, i: int, k: int, part: Pointer, m: float, label: float, limit: float
) -> bool:
    """Start a lane again from m if it is far from both m and the label's margin. Returns whether a separate one was."""
    margins = lane_margins(keys) + k
    sound = (abs(margins[0] - m) <= limit) | (abs(margins[0] - label) <= limit)
    if not anywhere(where(sound, 0.0, 1.0) > 0):
        return False
    for v in range(key.LEVEL, part_size(keys.columns, keys.terms)):
        part[v] = where(sound, part[v], 0.0)
    for t in range(events.starts[i], events.starts[i + 1]):
        if has_term(keys, events.slots[t]):  # A pooled weight serves other keys too, so it goes only if it is to blame.
            cell, share = term_of(keys, part, k, events.slots[t]), limit / (events.starts[i + 1] - events.starts[i])
            kept = sound | (abs(cell[0] * events.values[t]) <= share)
            cell[0], cell[1] = where(kept, cell[0], 0.0), where(kept, cell[1], 0.0)
    part[key.LEVEL] += where(sound, 0.0, keys.constants[key.SEPARATE] * m)
    margins[0] = where(sound, margins[0], m)
    return bool(anywhere(where(sound, 0.0, keys.constants[key.SEPARATE]) > 0))
