"""Running statistics of the inputs, which no single value can spoil.

Weights are kept in the input's units, so these statistics shape the steps and never move a prediction. Means and
variances follow Welford (1962), with a floor on the rate so that they forget.

A column's *reach* is the largest distance from its mean that it has shown, slowly forgotten. A value counts as at most
about twice the reach. So one wild value does little, while a new scale or a heavy tail is accepted as it recurs. What
that cannot mend is left to `streamreg.learners.review`.
"""

from typing import Any

from streamreg.learners.base import POSITION, TERM, BaseState, Event, Work
from streamreg.learners.losses import clip
from streamreg.learners.state import merge
from streamreg.learners.state.access import group_of_eight, row
from streamreg.learners.state.fields import padded, stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import (
    WIDTH,
    Real,
    anywhere,
    least,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    where,
    with_first,
)

HORIZON = 16384.0
"""The statistics forget at one over this, so they never freeze."""
SETTLED, RESCALE_PERIOD = 256.0, 32
"""After so many values a scale is worked out only once in so many events, or when a value sets a record."""
REACH_IN_SCALES = 8.0
"""A column's scale is its deviation, or its reach over this if that is more, as for a rare flag."""
FIRST_REVIEW, LONGEST_REVIEW = 4.0, 1024.0
"""The changes of value between two reviews double from the one to the other."""
STRAY_REACHES, STRAY_SPACING = 1000.0, 8.0
"""A value this many reaches out is ignored, until more than one value in so many is."""
NOTABLE_GROWTH = 1.02
"""Weights are checked for plausibility each time that their column's deviation has grown by this factor."""
TERM_RETENTION = 0.99
"""What a term's scale keeps of itself at each smaller value."""
TINY = 1e-140
"""A smaller distance counts as none, so that squares stay normal numbers."""
ROUNDING = 1e-13
"""So does one below this share of the column's mean, or rounding errors would pass for its scale."""
HUGE = 1e300


class ScalingState(BaseState):
    count = stored(POSITION, merge=merge.mean)
    mean = stored(POSITION, merge=merge.mean)
    variance = stored(POSITION, merge=merge.mean)
    reach = stored(POSITION, merge=merge.largest)
    deviation = stored(POSITION, merge=merge.leader)
    inverse_scale = stored(POSITION, merge=merge.leader)
    """It and the deviation are worked out from the variance only now and then, and after a merge."""
    checked_deviation = stored(POSITION, merge=merge.largest)
    """The deviation at which the column's weights were last checked for plausibility."""
    strays_until = stored(POSITION, merge=merge.mean)
    """The count at which the recent stray values will have been forgotten."""

    last_value = stored(POSITION, merge=merge.leader)
    changes = stored(POSITION, merge=merge.mean)
    """How often a value differed from the one before."""
    review_due = stored(POSITION, merge=merge.mean, first=FIRST_REVIEW)
    """At this many changes."""
    low = stored(POSITION, merge=merge.smallest, first=HUGE)
    high = stored(POSITION, merge=merge.largest, first=-HUGE)
    """The range since the last review."""

    mean_exposure = stored(merge=merge.mean, first=1.0)
    """Under a log link, of exp(offset)."""

    term_count = stored(TERM, merge=merge.mean_of_all)
    term_scale = stored(TERM, merge=merge.largest)
    """A term's largest recent magnitude."""
    terms_seen = transient()
    term_stamp = transient(TERM)
    """The terms of the stream are numbered. This is the number of the slot's first place in its latest event."""


@jitable
def scale_of(deviation: Real, reach: Real) -> Real:
    return maximum(deviation, reach * (1 / REACH_IN_SCALES))


@jitable
def target_scale(state: ScalingState) -> float:
    return float(scale_of(state.deviation[0], state.reach[0]))


@jitable
def tolerance(rate: Real) -> Real:
    """How many reaches a value may count as. The reach of a few values says little, so more is allowed early."""
    return 2 + 16 * rate


@jitable
def groups_of_eight(state: BaseState) -> int:
    return padded(state.width) // WIDTH


@jitable
def _read_eight(state: BaseState, event: Event, v: int) -> Real:
    """The event's numbers at the v-th eight positions, with NaN for the intercept and past the end."""
    return load(event.numbers + (WIDTH * v - 1), 1 - WIDTH * v, state.width - WIDTH * v)


@jitable
def centre(state: ScalingState, event: Event, work: Work) -> None:
    standardise = state.standardise
    for v in range(groups_of_eight(state)):
        prefetch(event.numbers + (WIDTH * v + 256))
        raw, mean = _read_eight(state, event, v), group_of_eight(state, v).mean
        centred = where(raw == raw, raw, mean) - mean * standardise
        group_of_eight(work, v).centred = with_first(centred, 1.0) if v == 0 else centred


@jitable
def _variance(variance: Real, distance: Real, rate: Real) -> Real:
    return maximum((1 - rate) * (variance + rate * distance * distance), TINY * TINY)


@jitable
def _is_stray(columns: Any, distance: Real, reach: Real, count: Real) -> Real:
    """Whether a value is beyond any tail, such as a code for "no reading", and such values do not keep coming.

    Each adds to a debt that every value pays off by one.
    """
    wild = abs(distance) > STRAY_REACHES * reach
    debt = minimum(maximum(columns.strays_until - count, 0.0) + STRAY_SPACING, 8 * STRAY_SPACING)
    columns.strays_until = where(wild, count + debt, columns.strays_until)
    return where(wild, where(debt > 4 * STRAY_SPACING, 0.0, 1.0), 0.0) > 0


@jitable
def observe_columns(state: ScalingState, event: Event, work: Work, target: float) -> tuple[float, bool]:
    """Take an event's numbers into the statistics, and standardise them.

    Returns the event's *trust*, the least ratio of a value as counted to the value as given; and whether a column set
    a record or is due for review.
    """
    trust, notable = splat(1.0), False
    settled = SETTLED if int(state.events) % RESCALE_PERIOD else HUGE
    for v in range(groups_of_eight(state)):
        s, raw = group_of_eight(state, v), _read_eight(state, event, v)
        if v == 0:
            raw = with_first(raw, target)
        known, mean, reach = raw == raw, s.mean, s.reach
        distance = where(abs(raw - mean) > maximum(abs(mean) * ROUNDING, TINY), raw - mean, 0.0)
        count = s.count + where(known, 1.0, 0.0)
        rate = where(known, 1 / minimum(count, HORIZON), 0.0)
        changed = where(count > 1, abs(raw - s.last_value), 0.0) > 0
        changes = s.changes + where(changed, 1.0, 0.0)
        # A repeated value says nothing of the scale, so a flag's reach outlasts any run of zeros.
        counted, new_reach, growth = distance, where(changed, reach - reach * rate, reach), splat(1.0)
        if anywhere((abs(distance) > reach) | (changes >= s.review_due) | (where(known, count, HUGE) < settled)):
            ignored = _is_stray(s, distance, where(changes > 32, reach, HUGE), count)
            counted = where(ignored, 0.0, clip(distance, where(reach > 0, reach * tolerance(rate), HUGE)))
            size = where(count > 1, abs(counted), 0.0)
            variance, new_reach = _variance(s.variance, size, rate), maximum(size, new_reach)
            deviation, checked = where(new_reach > 0, sqrt(variance), 0.0), s.checked_deviation
            growth = where(deviation > checked * NOTABLE_GROWTH, deviation / checked, 1.0)
            s.checked_deviation = where(growth > 1, deviation, checked)
            # A column that has hardly ever changed is scaled by its whole reach, or one event would fit its weight.
            scale = maximum(scale_of(deviation, new_reach), new_reach / sqrt(maximum(changes * 0.5, 1.0)))
            s.deviation, s.inverse_scale = deviation, where(new_reach > 0, 1 / scale, 0.0)
            ratio = where(abs(counted) < abs(distance), counted / distance, 1.0)
            trust = where(ignored, 0.0, minimum(trust, with_first(ratio, 1.0) if v == 0 else ratio))
            notable |= anywhere(ignored | (size > reach) | (growth > 1) | (changes >= s.review_due))
        else:
            variance = _variance(s.variance, distance, rate)
        shift, inverse = counted * rate, s.inverse_scale
        s.count, s.mean, s.variance, s.reach, s.changes = count, mean + shift, variance, new_reach, changes
        s.last_value = where(known, raw, s.last_value)
        s.low, s.high = minimum(raw, s.low), maximum(raw, s.high)  # NaN gives way to the second.
        scaled = (distance - shift) * inverse
        if v == 0:
            scaled, inverse, shift = with_first(scaled, 1.0), with_first(inverse, 1.0), with_first(shift, 0.0)
        w = group_of_eight(work, v)
        w.scaled, w.inverse_scale, w.shift, w.growth = scaled, inverse, shift, growth
    return least(trust) if notable else 1.0, notable


@jitable
def _rescale_term(term: Any, size: float) -> float:
    """A term's scale grows as cautiously as a reach. Returns the value's trust."""
    count, scale = term.term_count + 1, term.term_scale
    if scale == 0 or (count <= FIRST_REVIEW and size * 1000 < scale):
        term.term_scale = size
        return 1.0
    counted = min(size, scale * tolerance(1 / count))
    term.term_scale = max(counted, scale * TERM_RETENTION)
    return float(counted / size)


@jitable
def observe_terms(state: ScalingState, event: Event, work: Work) -> float:
    """Take an event's terms into their statistics, and add up those that share a slot. Returns their trust."""
    trust, before, are_units = 1.0, state.terms_seen, True
    number = before
    for t in range(event.terms):
        prefetch(state.term_count + event.coming_slots[t])
        term, value = row(state, event.slots[t]), event.values[t]
        pair, inverse, number = event.merged + 2 * t, 1.0, number + 1
        if abs(value - 1) + abs(term.term_scale - 1) > 0:  # Not a category or a word. One test is quicker than two.
            if not abs(value) > TINY:
                pair[0], pair[1], are_units = 0.0, 0.0, False
                continue
            trust, inverse = min(trust, _rescale_term(term, abs(value))), 1 / term.term_scale
            are_units &= value == inverse == 1
        term.term_count += 1
        if before < term.term_stamp < number:
            pair[0], pair[1], are_units = 0.0, 0.0, False
            pair = event.merged + 2 * int(term.term_stamp - before - 1)
            value += pair[0]
        else:
            term.term_stamp = number
        pair[0], pair[1] = value, inverse
    state.terms_seen, work.has_unit_terms = number, are_units
    return trust


@jitable
def observed_term(event: Event, t: int) -> tuple[float, float]:
    """Term t's value and 1 over its scale. Of the places that share a slot, the first has the sum and the others 0."""
    return event.merged[2 * t], event.merged[2 * t + 1]


@jitable
def unscale(state: ScalingState, work: Work) -> None:
    """For a learner that does not standardise: let its steps see the values as given."""
    for j in range(state.width):
        work.scaled[j], work.inverse_scale[j], work.shift[j] = work.centred[j], 1.0, 0.0
