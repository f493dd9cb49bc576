"""Each event teaches its key a correction to the global margin m.

    margin = m + gain · m + level + Σ weight · feature

A key has eight such corrections, its lanes, which expect it to differ more or less, and to drift or not. Each takes the
step of `streamreg.kernels.lanes`, with one variance for the level, one for the gain, one for all columns and one for
each term.
"""

import math
from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.layout import Keys, by_position, lane_margins, part_of, part_size, term_of
from streamreg.kernels.keys.mixer import shares
from streamreg.kernels.layout import Events, Model, Work, merged_term, padded
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    anywhere,
    floats,
    minimum,
    splat,
    total,
    vectors,
    where,
    with_first,
)
from streamreg_connectors.compiled import jitable

IMPLAUSIBLE = 64.0
"""A lane starts again when it corrects by this many typical margins, as after a change of units."""


@jitable
def correct(model: Model, events: Events, work: Work, keys: Keys, i: int, block: Pointer, common: float) -> None:
    """Write the lanes' shares and margins, and turn `work.mixed` into the key's."""
    share, x = shares(keys, block), by_position(keys, model)
    vectors(keys.scratch)[0] = share
    for v in range(padded(keys.columns + 1) // WIDTH):
        vectors(x)[v] = vectors(work.centred)[v] + vectors(model.statistics + at.MEAN * model.stride)[v]
    for k in range(min(model.outputs, keys.outputs)):
        part = part_of(keys, block, k)
        correction = part[key.LEVEL] + (keys.constants[key.FIRST_GAIN] + part[key.GAIN]) * (work.mixed[k] - common)
        other = part[key.PART_HEAD + keys.columns - 1] * x[keys.columns] if keys.columns & 1 else splat(0.0)
        for j in range(0, keys.columns - 1, 2):  # Two sums, as each addition waits for the last.
            correction += part[key.PART_HEAD + j] * x[j + 1]
            other += part[key.PART_HEAD + j + 1] * x[j + 2]
        correction += other
        for t in range(events.starts[i], events.starts[i + 1]):
            if events.slots[t] < keys.terms:
                correction += term_of(keys, part, events.slots[t])[0] * events.values[t]
        lane_margins(keys)[k] = correction + work.mixed[k]
        mixed = total(where(share > 0, correction * share, 0.0))
        work.mixed[k] += mixed if math.isfinite(mixed) and floats(block)[key.EVENTS] else 0.0


class Aim(NamedTuple):
    """A step of the columns' weights is `along` the shared covariance and `across` it, per unit of variance."""

    along: Real
    across: Real
    leverage: Real
    """zᵀ step."""
    at_means: Real
    """What the step adds to the margin with every column at its mean."""


@jitable
def take_aim(model: Model, work: Work, keys: Keys, direction: Pointer) -> Aim:
    """Also writes the two directions by position, in the input's units."""
    whitened_steps, count = vectors(by_position(keys, model)), padded(keys.columns + 1) // WIDTH
    plain_steps, means = whitened_steps + count, vectors(model.statistics + at.MEAN * model.stride)
    plain, whitened, plain_at_means, whitened_at_means = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for v in range(count):
        z, u, inverse = vectors(work.scaled)[v], vectors(direction)[v], vectors(work.inverse)[v]
        if v == 0:
            z, u = with_first(z, 0.0), with_first(u, 0.0)
        plain, whitened, plain_steps[v], whitened_steps[v] = plain + z * z, whitened + z * u, z * inverse, u * inverse
        plain_at_means += z * inverse * means[v]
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
    """The standardised value and 1 over the scale. The value is 0 unless the key has its own weight for the term."""
    value, inverse = merged_term(events, work, i, t)
    return value * inverse if events.slots[t] < keys.terms else 0.0, inverse


@jitable
def step(
    model: Model, events: Events, work: Work, keys: Keys, i: int, k: int, part: Pointer, weight: float, m: float,
    unit: float, aim: Aim,
) -> None:  # fmt: skip
    constants, centre, (along, across, leverage, at_means) = keys.constants, keys.shared + (key.MEAN_MARGINS + k), aim
    # The centre only shapes the steps, so it may jump, as it must once the global model has started again.
    rate = 1 / min(keys.shared[key.SHARED_EVENTS], 1024.0) if abs(m - centre[0]) < IMPLAUSIBLE * unit else 1.0
    centre[0] += (m - centre[0]) * rate
    level, gain = constants[key.OF_LEVEL] + part[key.LEVEL_VARIANCE], constants[key.OF_GAIN] + part[key.GAIN_VARIANCE]
    column, z = constants[key.OF_COLUMNS] + part[key.COLUMN_VARIANCE], (m - centre[0]) / unit
    spread = level + gain * (z * z) + column * leverage
    for t in range(events.starts[i], events.starts[i + 1]):
        value = _scaled_term(events, work, keys, i, t)[0]
        if value:
            variance = constants[key.OF_TERM] + term_of(keys, part, events.slots[t])[1]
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
            cell = term_of(keys, part, events.slots[t])
            cell[0] -= (constants[key.OF_TERM] + cell[1]) * pull * (value * inverse)
            _narrow(keys, cell + 1, key.OF_TERM, information * (value * value))


@jitable
def restart_lost(keys: Keys, part: Pointer, margins: Pointer, m: float, limit: float) -> None:
    sound = abs(margins[0] - m) <= limit
    if anywhere(where(sound, 0.0, 1.0) > 0):
        for v in range(part_size(keys.columns, keys.terms)):
            part[v] = where(sound, part[v], 0.0)
        margins[0] = where(sound, margins[0], m)
