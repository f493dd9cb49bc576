"""The loop for `--by`: beside the global model, each event teaches its key a correction to the global margin m.

    margin = m + gain · m + level + Σ weight · feature

A key has eight such corrections, its lanes, which expect it to differ more or less, and to drift or not. Each takes the
step of `streamreg.kernels.lanes`, with one variance for the level, one for the gain, one for all columns and one for
each term. A lane's share is exp(−(cohort + recent + lasting)). The last two are the key's own record. The first is the
lane's record with all keys of about the same age, which tells a young key how far to trust its few events.

Variances and the gain are stored less their starting values, so a new key is a block of zeros.
"""

import functools
import math
from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.covariance import whiten
from streamreg.kernels.families import make_family
from streamreg.kernels.layout import Events, Model, Work, padded
from streamreg.kernels.loop import Companion, Loop, Recipe, entry_point, event_loop
from streamreg.kernels.losses import clip
from streamreg.kernels.mixer import HOPELESS, MAX_BLAME, MAX_EVIDENCE
from streamreg.kernels.rows import Integers
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    addresses,
    anywhere,
    exp,
    floats,
    ints,
    least,
    maximum,
    minimum,
    pointer,
    prefetch,
    splat,
    total,
    vectors,
    where,
)
from streamreg_connectors.compiled import compiled, jitable

# A key's block, in vectors: its facts, two scores, and then a part for each output.
FACTS, RECENT, LASTING, HEAD = range(4)
EVENTS, COHORT, MEAN_LOSS = range(3)
"""The facts, which are floats. A cohort holds the keys with 2^c to 2^(c + 1) − 1 events."""
# A part. The columns' weights follow, then a weight and a variance for each term.
LEVEL, GAIN, LEVEL_VARIANCE, GAIN_VARIANCE, COLUMN_VARIANCE, PART_HEAD = range(6)

# Keys.constants, in vectors: a prior and a noise for each kind of weight, two more properties of the lanes, and rates.
OF_LEVEL, OF_GAIN, OF_COLUMNS, OF_TERM, FIRST_GAIN = range(0, 10, 2)
WHITENED, RATES = FIRST_GAIN + 1, FIRST_GAIN + 2
RECENT_RETENTION, RECENT_RATE, LOSS_RATE, GRADIENT_RATE, MAX_LASTING, COHORT_RATE, MAX_COHORT, NARROWING = range(8)

# Keys.shared, in floats: a vector of scores and a count for each cohort, running means, and each output's mean margin.
COHORTS = 16
COHORT_EVENTS = COHORTS * WIDTH
SHARED_EVENTS, SHARED_LOSS, MEAN_LEVERAGE, MEAN_MARGINS = range(COHORT_EVENTS + COHORTS, COHORT_EVENTS + COHORTS + 4)

NOBODY = -1
"""The seat of an event with no model of its own. A seat s that has just changed hands is given as −2 − s."""
IMPLAUSIBLE = 64.0
"""A lane starts again when it corrects by this many typical margins, as after a change of units."""
AHEAD, MOST_FETCHED = 3, 48


class Keys(NamedTuple):
    """Follows `Events` in the table."""

    seats: Pointer
    blocks: Pointer
    shared: Pointer
    constants: Pointer
    predictions: Pointer
    scratch: Pointer
    """A vector of shares, a vector of margins for each output, two floats for each, and two vectors per column."""
    columns: int
    terms: int
    outputs: int
    """These three may be fewer than the global model has."""


def scratch_size(width: int, outputs: int) -> int:
    return WIDTH * (1 + 2 * outputs + width) + 3 * padded(width)


@jitable
def _unpack(events_table: Integers) -> Keys:
    n = pointer(events_table) + 12
    a = addresses(n)
    return Keys(ints(a[0]), vectors(a[1]), a[2], vectors(a[3]), a[4], a[5], n[6], n[7], n[8])


@jitable
def part_size(columns: int, terms: int) -> int:
    return PART_HEAD + columns + 2 * terms


@jitable
def _block(keys: Keys, seat: int) -> Pointer:
    return keys.blocks + max(seat, -2 - seat) * (HEAD + keys.outputs * part_size(keys.columns, keys.terms))


@jitable
def _part(keys: Keys, block: Pointer, k: int) -> Pointer:
    return block + (HEAD + k * part_size(keys.columns, keys.terms))


@jitable
def _term(keys: Keys, part: Pointer, slot: int) -> Pointer:
    return part + (PART_HEAD + keys.columns + 2 * slot)


@jitable
def _margins(keys: Keys) -> Pointer:
    return vectors(keys.scratch) + 1


@jitable
def _kept(keys: Keys, model: Model) -> Pointer:
    """The global margins, and then the key's."""
    return keys.scratch + WIDTH * (1 + model.outputs)


@jitable
def _by_position(keys: Keys, model: Model) -> Pointer:
    return keys.scratch + WIDTH * (1 + 2 * model.outputs)


@jitable
def _common(model: Model, work: Work, multiclass: bool) -> float:
    """What all classes' margins share, which means nothing."""
    common = 0.0
    for k in range(model.outputs if multiclass else 0):
        common += work.mixed[k]
    return common / model.outputs


@jitable
def _correct(model: Model, events: Events, work: Work, keys: Keys, i: int, block: Pointer, common: float) -> None:
    """Write the lanes' shares and margins, and turn `work.mixed` into the key's."""
    score = vectors(keys.shared)[int(floats(block)[COHORT])] + block[RECENT] + block[LASTING]
    behind = score - least(score)
    odds = where(behind > HOPELESS, 0.0, exp(-behind))
    share, x = odds * (1 / total(odds)), _by_position(keys, model)
    vectors(keys.scratch)[0] = share
    for v in range(padded(keys.columns + 1) // WIDTH):
        vectors(x)[v] = vectors(work.centred)[v] + vectors(model.statistics + at.MEAN * model.stride)[v]
    for k in range(min(model.outputs, keys.outputs)):
        part = _part(keys, block, k)
        correction = part[LEVEL] + (keys.constants[FIRST_GAIN] + part[GAIN]) * (work.mixed[k] - common)
        for j in range(keys.columns):
            correction += part[PART_HEAD + j] * x[j + 1]
        for t in range(events.starts[i], events.starts[i + 1]):
            if events.slots[t] < keys.terms:
                correction += _term(keys, part, events.slots[t])[0] * events.values[t]
        _margins(keys)[k] = correction + work.mixed[k]
        mixed = total(where(share > 0, correction * share, 0.0))
        work.mixed[k] += mixed if math.isfinite(mixed) and floats(block)[EVENTS] else 0.0


@jitable
def _aim(model: Model, work: Work, keys: Keys, direction: Pointer) -> tuple[Real, Real]:
    """Write each column's step per unit of variance, in the input's units. Returns zᵀ step, and means · step."""
    plain, whitened, shared = 0.0, 0.0, keys.shared
    for j in range(1, keys.columns + 1):
        plain, whitened = plain + work.scaled[j] * work.scaled[j], whitened + work.scaled[j] * direction[j]
    # The shared covariance shrinks with the global model's age. Only its shape is wanted.
    mean = shared[MEAN_LEVERAGE]
    shared[MEAN_LEVERAGE] = mean = max(mean + (whitened - mean) / min(1 + shared[SHARED_EVENTS] / 8, 256.0), TINY)
    along, across = keys.constants[WHITENED] * (keys.columns / mean), 1 - keys.constants[WHITENED]
    steps, at_means = vectors(_by_position(keys, model)), splat(0.0)
    for j in range(1, keys.columns + 1):
        steps[j] = step = (along * direction[j] + across * work.scaled[j]) * work.inverse[j]
        at_means += step * model.statistics[at.MEAN * model.stride + j]
    return along * max(whitened, 0.0) + across * plain, at_means


@jitable
def _narrow(keys: Keys, stored: Pointer, kind: int, information: Real) -> None:
    prior, noise = keys.constants[kind], keys.constants[kind + 1]
    variance = prior + stored[0]
    stored[0] = minimum(stored[0] + noise - variance * variance * information, 1000 * noise)


@jitable
def _scaled_term(model: Model, events: Events, keys: Keys, t: int) -> tuple[float, float]:
    """The standardised value and the scale. The value is 0 unless the key has its own weight for the term."""
    scale = model.term_statistics[events.slots[t] * at.TERM_STATISTICS + at.TERM_SCALE]
    return events.values[t] / scale if events.slots[t] < keys.terms and scale > 0 else 0.0, scale


@jitable
def _step(
    model: Model, events: Events, work: Work, keys: Keys, i: int, k: int, part: Pointer, weight: float, m: float,
    unit: float, aim: tuple[Real, Real],
) -> None:  # fmt: skip
    constants, centre, (leverage, at_means) = keys.constants, keys.shared + (MEAN_MARGINS + k), aim
    centre[0] += clip(m - centre[0], 8 * unit) / min(keys.shared[SHARED_EVENTS], 1024.0)
    level, gain = constants[OF_LEVEL] + part[LEVEL_VARIANCE], constants[OF_GAIN] + part[GAIN_VARIANCE]
    column, z = constants[OF_COLUMNS] + part[COLUMN_VARIANCE], (m - centre[0]) / unit
    spread = level + gain * (z * z) + column * leverage
    for t in range(events.starts[i], events.starts[i + 1]):
        value = _scaled_term(model, events, keys, t)[0]
        if value:
            variance = constants[OF_TERM] + _term(keys, part, events.slots[t])[1]
            spread += variance * (value * value * model.header[at.REPEATS])
    curvature = vectors(work.curvatures)[k]
    damping = weight / (1 + weight * curvature * spread)
    pull, information = damping * vectors(work.gradients)[k], damping * curvature

    gain, column, steps = gain * (z / unit) * pull, column * pull, vectors(_by_position(keys, model))
    part[GAIN] -= gain
    part[LEVEL] += gain * centre[0] + column * at_means - level * pull
    for j in range(keys.columns):
        part[PART_HEAD + j] -= column * steps[j + 1]
    _narrow(keys, part + LEVEL_VARIANCE, OF_LEVEL, information)
    # These features overlap, which a variance each does not know. Narrowed in full, the steps would stop too soon.
    information *= floats(constants + RATES)[NARROWING]
    _narrow(keys, part + GAIN_VARIANCE, OF_GAIN, information * (z * z))
    _narrow(keys, part + COLUMN_VARIANCE, OF_COLUMNS, information * leverage * (1 / max(keys.columns, 1)))
    for t in range(events.starts[i], events.starts[i + 1]):
        value, scale = _scaled_term(model, events, keys, t)
        if value:
            cell = _term(keys, part, events.slots[t])
            cell[0] -= (constants[OF_TERM] + cell[1]) * pull * (value / scale)
            _narrow(keys, cell + 1, OF_TERM, information * (value * value))


@jitable
def _nats_per_loss(keys: Keys, facts: Pointer, loss: float) -> float:
    """For normal errors, a squared error over twice their variance. A key's variance starts as that of all keys."""
    shared = keys.shared
    mean = facts[MEAN_LOSS] if facts[EVENTS] else shared[SHARED_LOSS]
    facts[MEAN_LOSS] = max(mean + (loss - mean) / min(facts[EVENTS] + 4, 128.0), TINY * TINY)
    shared[SHARED_LOSS] += (loss - shared[SHARED_LOSS]) / min(shared[SHARED_EVENTS], 128.0)
    return 0.5 / float(facts[MEAN_LOSS])


@jitable
def _judge(keys: Keys, block: Pointer, losses: Real, gradients: Real) -> None:
    """As `streamreg.kernels.mixer.judge`, for the key and for its cohort."""
    rates, excess, cohort = floats(keys.constants + RATES), losses - least(losses), int(floats(block)[COHORT])
    gradients = where(excess < MAX_EVIDENCE, clip(gradients, MAX_EVIDENCE), minimum(excess, MAX_BLAME))
    recent = rates[RECENT_RETENTION] * block[RECENT] + rates[RECENT_RATE] * gradients
    lasting = block[LASTING] + rates[LOSS_RATE] * minimum(excess, MAX_EVIDENCE) + rates[GRADIENT_RATE] * gradients
    block[RECENT] = where(abs(recent) > 1e-100, recent, 0.0)
    block[LASTING] = minimum(lasting - least(lasting), rates[MAX_LASTING])
    scores, counts = vectors(keys.shared) + cohort, keys.shared + (COHORT_EVENTS + cohort)
    counts[0] += 1
    score = scores[0] + rates[COHORT_RATE] / math.sqrt(min(counts[0] + 16, 16384.0)) * minimum(gradients, MAX_EVIDENCE)
    scores[0] = minimum(score - least(score), rates[MAX_COHORT])
    if cohort + 1 < COHORTS and counts[1] == 0:
        scores[1] = scores[0]


@jitable
def _restart_lost(keys: Keys, part: Pointer, margins: Pointer, m: float, limit: float) -> None:
    sound = abs(margins[0] - m) <= limit
    if anywhere(where(sound, 0.0, 1.0) > 0):
        for v in range(part_size(keys.columns, keys.terms)):
            part[v] = where(sound, part[v], 0.0)
        margins[0] = where(sound, margins[0], m)


def _companion(recipe: Recipe) -> Companion:
    family = make_family(recipe.task, recipe.loss, recipe.log_label)
    predict_from_margins, derive, derive_mixture = family.predict, family.derive, family.derive_mixture
    unit_of, regression, multiclass = family.unit, recipe.task == "regression", recipe.task == "multiclass"
    has_covariance = recipe.method in ("auto", "rls", "newton") and not recipe.penalised

    @jitable
    def predict(model: Model, events: Events, work: Work, table: Integers, i: int) -> None:
        keys = _unpack(table)
        ahead, seat, kept = _block(keys, keys.seats[min(i + AHEAD, events.rows - 1)]), keys.seats[i], _kept(keys, model)
        for v in range(min(HEAD + PART_HEAD + keys.columns, MOST_FETCHED)):
            prefetch(floats(ahead + v))
        block = _block(keys, seat)
        for v in range(HEAD + keys.outputs * part_size(keys.columns, keys.terms) if seat < NOBODY else 0):
            block[v] = splat(0.0)
        for k in range(model.outputs):
            kept[k], _margins(keys)[k] = work.mixed[k], splat(work.mixed[k])
        if seat != NOBODY:
            _correct(model, events, work, keys, i, block, _common(model, work, multiclass))
        predict_from_margins(model, work, keys.predictions + i * model.outputs)
        for k in range(model.outputs):
            kept[model.outputs + k], work.mixed[k] = work.mixed[k], kept[k]

    @jitable
    def learn(model: Model, events: Events, work: Work, table: Integers, i: int, y: float, weight: float) -> None:
        keys = _unpack(table)
        if keys.seats[i] == NOBODY:
            return
        block, margins, kept = _block(keys, keys.seats[i]), _margins(keys), _kept(keys, model)
        facts, unit, common = floats(block), unit_of(model), _common(model, work, multiclass)
        outputs, slopes = min(model.outputs, keys.outputs), splat(0.0)
        keys.shared[SHARED_EVENTS] += 1
        for k in range(outputs):
            limit = IMPLAUSIBLE * unit + 2 * abs(kept[k] - common)
            _restart_lost(keys, _part(keys, block, k), margins + k, kept[k], limit)
        losses = derive(model, margins, vectors(work.gradients), vectors(work.curvatures), y)
        for k in range(outputs):
            work.mixed[k] = kept[model.outputs + k]
            gradient = derive_mixture(model, work, keys.predictions + i * model.outputs, k, y)[0]
            slopes += gradient * (margins[k] - work.mixed[k])
            work.mixed[k] = kept[k]
        nats = weight
        if regression:
            nats *= _nats_per_loss(keys, facts, total(losses * vectors(keys.scratch)[0]))
        if facts[EVENTS]:
            _judge(keys, block, losses * nats, slopes * nats if regression else maximum(slopes * nats, -2.0))
        facts[EVENTS] += 1
        facts[COHORT] += facts[EVENTS] >= 2 << int(facts[COHORT]) and facts[COHORT] + 1 < COHORTS
        if has_covariance:
            whiten(model, work)
        aim = _aim(model, work, keys, work.direction if has_covariance else work.scaled)
        for k in range(outputs):
            _step(model, events, work, keys, i, k, _part(keys, block, k), weight, kept[k] - common, unit, aim)

    return Companion(predict, learn)


@functools.cache
def make_keyed_loop(recipe: Recipe) -> Loop:
    inner = jitable(event_loop(recipe, _companion(recipe)))

    # Defined here, so that its cached name holds a hash of this file.
    def keyed_loop(model_table: Integers, events_table: Integers, first: int) -> int:
        return inner(model_table, events_table, first)

    return entry_point(compiled(keyed_loop, variant=repr(recipe)))
