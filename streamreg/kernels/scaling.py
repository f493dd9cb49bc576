"""Running statistics of the inputs, which no single value can spoil.

Weights are kept in the input's units, so these statistics shape the steps and never move a prediction.

A column's *reach* is the largest distance from its mean that it has shown, slowly forgotten. A value counts as at most
about twice the reach. So one wild value does little, while a new scale or a heavy tail is accepted as it recurs. What
that cannot mend (a wild first value, a scale that has fallen) is found by a review of the latest values' range.
"""

from streamreg_connectors.compiled import jitable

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
    splat,
    sqrt,
    vectors,
    where,
    with_first,
)

HORIZON = 16384.0
"""The statistics forget at one over this, so they never freeze."""
REACH_IN_SCALES = 8.0
"""A column's scale is its deviation, or its reach over this if that is more, as for a rare flag."""
FIRST_REVIEW, LONGEST_REVIEW = 4.0, 1024.0
"""The changes of value between two reviews double from the one to the other."""
COLLAPSE = 8.0
"""A column starts afresh when the range under review is this many times smaller than its scale."""
PLAUSIBLE_WEIGHT = 3.0
"""A growing scale may not lift a standardised weight above this. It is what follows a change of units."""
TERM_RETENTION = 0.99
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
        raw, mean = read_row(model, events, i, first), vectors(model.statistics + (at.MEAN * model.stride + first))[0]
        centred = where(raw == raw, raw, mean) - mean * standardise
        vectors(work.centred + first)[0] = with_first(centred, 1.0) if first == 0 else centred


@jitable
def observe_columns(model: Model, events: Events, work: Work, i: int, target: float) -> tuple[float, bool]:
    """Take a row into the statistics, and standardise it by them.

    Returns the row's trust, the least ratio of a value as counted to the value as given, and whether a column set a
    record or is due for review.
    """
    trust, notable, step = splat(1.0), False, model.stride // WIDTH
    for first in range(0, model.width, WIDTH):
        s, raw = vectors(model.statistics + first), read_row(model, events, i, first)
        if first == 0:
            raw = with_first(raw, target)
        known, count, mean, reach = raw == raw, s[at.COUNT * step], s[at.MEAN * step], s[at.REACH * step]
        distance = where(abs(raw - mean) > TINY, raw - mean, 0.0)
        last = where(count > 0, s[at.LAST * step], raw)
        changed = abs(raw - last) > 0
        count += where(known, 1.0, 0.0)
        rate = where(known, 1 / minimum(count, HORIZON), 0.0)
        counted = clip(distance, where(reach > 0, reach * tolerance(rate), HUGE))
        shift, size = counted * rate, where(count > 1, abs(counted), 0.0)
        variance = maximum((1 - rate) * (s[at.VARIANCE * step] + rate * size * size), TINY * TINY)
        # A repeated value says nothing of the scale, so a flag's reach outlasts any run of zeros.
        new_reach = maximum(size, where(changed, reach - reach * rate, reach))
        deviation = where(new_reach > 0, sqrt(variance), 0.0)
        inverse = where(new_reach > 0, 1 / scale_of(deviation, new_reach), 0.0)
        changes = s[at.CHANGES * step] + where(changed, 1.0, 0.0)
        scaled, growth = (distance - shift) * inverse, splat(1.0)
        if anywhere((size > reach) | (changes >= s[at.DUE * step])):
            notable = True
            growth = where(size > reach, scale_of(deviation, new_reach) / scale_of(s[at.DEVIATION * step], reach), 1.0)
            ratio = where(abs(counted) < abs(distance), counted / distance, 1.0)
            trust = minimum(trust, with_first(ratio, 1.0) if first == 0 else ratio)
        s[at.COUNT * step], s[at.MEAN * step], s[at.VARIANCE * step] = count, mean + shift, variance
        s[at.DEVIATION * step], s[at.REACH * step], s[at.CHANGES * step] = deviation, new_reach, changes
        s[at.LAST * step] = where(known, raw, s[at.LAST * step])
        s[at.LOW * step] = where(changed, minimum(raw, s[at.LOW * step]), s[at.LOW * step])
        s[at.HIGH * step] = where(changed, maximum(raw, s[at.HIGH * step]), s[at.HIGH * step])
        if first == 0:
            scaled, inverse, shift = with_first(scaled, 1.0), with_first(inverse, 1.0), with_first(shift, 0.0)
        vectors(work.scaled + first)[0], vectors(work.inverse + first)[0] = scaled, inverse
        vectors(work.shift + first)[0], vectors(work.growth + first)[0] = shift, growth
    return least(trust) if notable else 1.0, notable


@jitable
def observe_terms(model: Model, events: Events, i: int) -> float:
    """A term's scale is its largest magnitude, grown as cautiously as a reach. Returns the terms' trust."""
    trust = 1.0
    for t in range(events.starts[i], events.starts[i + 1]):
        s, size = model.term_statistics + events.slots[t] * at.TERM_STATISTICS, abs(events.values[t])
        if size > TINY:
            s[at.TERM_COUNT] += 1
            s[at.TERM_IN_ROW] += size
            scale = s[at.TERM_SCALE]
            if scale == 0 or (s[at.TERM_COUNT] <= FIRST_REVIEW and size * 1000 < scale):
                s[at.TERM_SCALE] = size
            elif size != scale:
                counted = min(size, scale * tolerance(1 / s[at.TERM_COUNT]))
                s[at.TERM_SCALE], trust = max(counted, scale * TERM_RETENTION), min(trust, counted / size)
    return trust


@jitable
def finish_terms(model: Model, events: Events, i: int) -> None:
    for t in range(events.starts[i], events.starts[i + 1]):
        model.term_statistics[events.slots[t] * at.TERM_STATISTICS + at.TERM_IN_ROW] = 0.0


@jitable
def _limit(weight: Pointer, count: int, plausible: float, growth: float) -> None:
    for lane in range(count):
        weight[lane] = clip(weight[lane], max(plausible, abs(weight[lane]) / growth))


@jitable
def limit_weights(model: Model, events: Events, work: Work, i: int, unit: float, lanes: int) -> None:
    """Shrink the weights of features whose scale is growing, where they would be implausible at the new scale."""
    plausible = PLAUSIBLE_WEIGHT * unit
    for first in range(0, model.width, WIDTH):
        if anywhere(vectors(work.growth + first)[0] > 1):
            for j in range(max(first, 1), min(first + WIDTH, model.width)):
                for k in range(model.outputs if 1 < work.growth[j] < HUGE else 0):
                    cell = model.weights + (k * model.stride + j) * model.cell
                    _limit(cell, lanes, plausible * work.inverse[j], work.growth[j])
    for t in range(events.starts[i], events.starts[i + 1]):
        scale = model.term_statistics[events.slots[t] * at.TERM_STATISTICS + at.TERM_SCALE]
        for k in range(model.outputs if abs(events.values[t]) > scale > 0 else 0):
            cell = model.term_weights + (events.slots[t] * model.output_stride + k) * model.cell
            _limit(cell, lanes, plausible / scale, tolerance(0.0))


@jitable
def review(model: Model, work: Work) -> bool:
    """Review the columns that are due. Returns whether one has collapsed, or needs its random starting weight."""
    found, step = False, model.stride // WIDTH
    for first in range(0, model.width, WIDTH):
        s = vectors(model.statistics + first)
        changes = s[at.CHANGES * step]
        due = changes >= s[at.DUE * step]
        if anywhere(due):
            # A few values are often close by chance, so the first reviews ask for more.
            bar = scale_of(s[at.DEVIATION * step], s[at.REACH * step]) * minimum(changes / 64, 1.0) / COLLAPSE
            kept = where(due, s[at.HIGH * step] - s[at.LOW * step], HUGE) >= bar
            s[at.NEED * step] = where(kept, 0.0, at.COLLAPSED)
            s[at.DUE * step] = where(due, changes + minimum(changes, LONGEST_REVIEW), s[at.DUE * step])
            s[at.LOW * step] = where(due, where(kept, HUGE, s[at.LOW * step]), s[at.LOW * step])
            s[at.HIGH * step] = where(due, where(kept, -HUGE, s[at.HIGH * step]), s[at.HIGH * step])
        if model.options[at.RANDOM_START]:
            s[at.NEED * step] = where(vectors(work.growth + first)[0] > HUGE, at.FIRST_SCALED, s[at.NEED * step])
        found |= anywhere(s[at.NEED * step] > 0)
    return found
