"""Running statistics of the inputs, which no single value can spoil.

Weights are kept in the input's units, so these statistics shape the steps and never move a prediction.

A column's *reach* is the largest distance from its mean that it has shown, slowly forgotten. A value counts as at most
about twice the reach. So one wild value does little, while a new scale or a heavy tail is accepted as it recurs. What
that cannot mend is left to `streamreg.kernels.review`.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.losses import clip
from streamreg.kernels.vector import (
    WIDTH,
    Pointer,
    Real,
    anywhere,
    least,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    vectors,
    where,
    with_first,
)
from streamreg_base.compiled import jitable

HORIZON = 16384.0
"""The statistics forget at one over this, so they never freeze."""
SETTLED, RESCALE_PERIOD = 256.0, 32
"""After so many values a scale is worked out only once in so many events, or when a value sets a record."""
REACH_IN_SCALES = 8.0
"""A column's scale is its deviation, or its reach over this if that is more, as for a rare flag."""
FIRST_REVIEW, LONGEST_REVIEW = 4.0, 1024.0
"""The changes of value between two reviews double from the one to the other."""
STRAY, STRIKE = 1000.0, 8.0
"""A value this many reaches out is ignored, until more than one value in so many is."""
NOTABLE_GROWTH = 1.02
"""Weights are checked for plausibility each time that their column's deviation has grown by this factor."""
TERM_RETENTION = 0.99
"""What a term's scale keeps of itself at each smaller value."""
TINY = 1e-140
"""A smaller distance counts as none, so that squares stay normal numbers."""
HUGE = 1e300


@jitable
def scale_of(deviation: Real, reach: Real) -> Real:
    return maximum(deviation, reach * (1 / REACH_IN_SCALES))


@jitable
def target_scale(model: Model) -> float:
    return float(scale_of(model.statistics[at.DEVIATION * model.stride], model.statistics[at.REACH * model.stride]))


@jitable
def tolerance(rate: Real) -> Real:
    """How many reaches a value may count as. The reach of a few values says little, so more is allowed early."""
    return 2 + 16 * rate


@jitable
def read_row(model: Model, events: Events, i: int, first: int) -> Real:
    """Positions `first` to `first + 7` of a row, with NaN for the intercept and past the end."""
    return load(events.numbers + (i * (model.width - 1) + first - 1), 1 - first, model.width - first)


@jitable
def centre(model: Model, events: Events, work: Work, i: int) -> None:
    standardise = model.options[at.STANDARDISE]
    for first in range(0, model.width, WIDTH):
        prefetch(events.numbers + (i * (model.width - 1) + first + 256))
        raw, mean = read_row(model, events, i, first), vectors(model.statistics + (at.MEAN * model.stride + first))[0]
        centred = where(raw == raw, raw, mean) - mean * standardise
        vectors(work.centred + first)[0] = with_first(centred, 1.0) if first == 0 else centred


@jitable
def _variance(variance: Real, distance: Real, rate: Real) -> Real:
    return maximum((1 - rate) * (variance + rate * distance * distance), TINY * TINY)


@jitable
def _stray(strikes: Pointer, distance: Real, reach: Real, count: Real) -> Real:
    """1 for a value beyond any tail, such as a code for "no reading", unless such values now keep coming.

    Each adds to a debt that every value pays off by one. It is stored as the count at which it will be paid.
    """
    wild = abs(distance) > STRAY * reach
    debt = minimum(maximum(strikes[0] - count, 0.0) + STRIKE, 8 * STRIKE)
    strikes[0] = where(wild, count + debt, strikes[0])
    return where(wild, where(debt > 4 * STRIKE, 0.0, 1.0), 0.0)


@jitable
def observe_columns(model: Model, events: Events, work: Work, i: int, target: float) -> tuple[float, bool]:
    """Take a row into the statistics, and standardise it by them.

    Returns the row's trust, the least ratio of a value as counted to the value as given, and whether a column set a
    record or is due for review.
    """
    trust, notable, step = splat(1.0), False, model.stride // WIDTH
    settled = SETTLED if int(model.header[at.EVENTS]) % RESCALE_PERIOD else HUGE
    for first in range(0, model.width, WIDTH):
        s, raw = vectors(model.statistics + first), read_row(model, events, i, first)
        if first == 0:
            raw = with_first(raw, target)
        known, mean, reach = raw == raw, s[at.MEAN * step], s[at.REACH * step]
        distance = where(abs(raw - mean) > TINY, raw - mean, 0.0)
        count = s[at.COUNT * step] + where(known, 1.0, 0.0)
        rate = where(known, 1 / minimum(count, HORIZON), 0.0)
        changed = where(count > 1, abs(raw - s[at.LAST * step]), 0.0) > 0
        changes = s[at.CHANGES * step] + where(changed, 1.0, 0.0)
        # A repeated value says nothing of the scale, so a flag's reach outlasts any run of zeros.
        counted, new_reach, growth = distance, where(changed, reach - reach * rate, reach), splat(1.0)
        if anywhere((abs(distance) > reach) | (changes >= s[at.DUE * step]) | (where(known, count, HUGE) < settled)):
            ignored = _stray(s + at.STRIKES * step, distance, where(changes > 32, reach, HUGE), count) > 0
            counted = where(ignored, 0.0, clip(distance, where(reach > 0, reach * tolerance(rate), HUGE)))
            size = where(count > 1, abs(counted), 0.0)
            variance, new_reach = _variance(s[at.VARIANCE * step], size, rate), maximum(size, new_reach)
            deviation = where(new_reach > 0, sqrt(variance), 0.0)
            scale = scale_of(deviation, new_reach)
            peak = s[at.PEAK * step]
            growth = where(deviation > peak * NOTABLE_GROWTH, deviation / peak, 1.0)
            s[at.PEAK * step] = where(growth > 1, deviation, peak)
            s[at.DEVIATION * step], s[at.INVERSE * step] = deviation, where(new_reach > 0, 1 / scale, 0.0)
            ratio = where(abs(counted) < abs(distance), counted / distance, 1.0)
            trust = where(ignored, 0.0, minimum(trust, with_first(ratio, 1.0) if first == 0 else ratio))
            notable |= anywhere(ignored | (size > reach) | (growth > 1) | (changes >= s[at.DUE * step]))
        else:
            variance = _variance(s[at.VARIANCE * step], distance, rate)
        shift, inverse = counted * rate, s[at.INVERSE * step]
        s[at.COUNT * step], s[at.MEAN * step], s[at.VARIANCE * step] = count, mean + shift, variance
        s[at.REACH * step], s[at.CHANGES * step] = new_reach, changes
        s[at.LAST * step] = where(known, raw, s[at.LAST * step])
        s[at.LOW * step] = minimum(raw, s[at.LOW * step])  # NaN gives way to the second.
        s[at.HIGH * step] = maximum(raw, s[at.HIGH * step])
        scaled = (distance - shift) * inverse
        if first == 0:
            scaled, inverse, shift = with_first(scaled, 1.0), with_first(inverse, 1.0), with_first(shift, 0.0)
        vectors(work.scaled + first)[0], vectors(work.inverse + first)[0] = scaled, inverse
        vectors(work.shift + first)[0], vectors(work.growth + first)[0] = shift, growth
    return least(trust) if notable else 1.0, notable


@jitable
def _rescale_term(s: Pointer, size: float) -> float:
    """A term's scale is its largest magnitude, grown as cautiously as a reach. Returns the value's trust."""
    count, scale = s[at.TERM_COUNT] + 1, s[at.TERM_SCALE]
    if scale == 0 or (count <= FIRST_REVIEW and size * 1000 < scale):
        s[at.TERM_SCALE] = size
        return 1.0
    counted = min(size, scale * tolerance(1 / count))
    s[at.TERM_SCALE] = max(counted, scale * TERM_RETENTION)
    return float(counted / size)


@jitable
def observe_terms(model: Model, events: Events, work: Work, i: int) -> float:
    """Take a row's terms into their statistics, and into `work.terms`. Returns their trust.

    The stream's terms are numbered. A slot is stamped with the number of its first place in its latest row.
    """
    trust, first, before = 1.0, events.starts[i], model.header[at.TERMS_SEEN]
    number = before
    for n in range(events.starts[i + 1] - first):
        s, value = model.term_statistics + events.slots[first + n] * at.TERM_STATISTICS, events.values[first + n]
        pair, inverse, number = work.terms + 2 * n, 1.0, number + 1
        if not value == s[at.TERM_SCALE] == 1:  # Not a category or a word.
            if not abs(value) > TINY:
                pair[0] = pair[1] = 0.0
                continue
            trust, inverse = min(trust, _rescale_term(s, abs(value))), 1 / s[at.TERM_SCALE]
        s[at.TERM_COUNT] += 1
        if before < s[at.TERM_STAMP] < number:
            pair[0] = pair[1] = 0.0
            pair = work.terms + 2 * int(s[at.TERM_STAMP] - before - 1)
            value += pair[0]
        else:
            s[at.TERM_STAMP] = number
        pair[0], pair[1] = value, inverse
    model.header[at.TERMS_SEEN] = number
    return trust
