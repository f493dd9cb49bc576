"""Mends what the running statistics cannot: a wild first value, a scale that has fallen, weights under a growing scale.

The loop comes here only after an event that set a record or made a column due for review.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.losses import clip
from streamreg.kernels.rows import Floats
from streamreg.kernels.scaling import (
    FIRST_REVIEW,
    HUGE,
    LONGEST_REVIEW,
    REACH_IN_SCALES,
    SETTLED,
    TINY,
    scale_of,
    tolerance,
)
from streamreg.kernels.vector import WIDTH, Pointer, anywhere, first_of, maximum, minimum, vectors, where, with_first
from streamreg_base.compiled import jitable

COLLAPSE = 8.0
"""A column starts afresh when the range under review is this many times smaller than its scale."""
DISPLACEMENT = 1.5
"""It also does when its mean lies this many such ranges outside the range."""
SURGE = 16.0
"""A deviation that grew this much between two reviews is reported, as the units may have changed."""


@jitable
def _limit(model: Model, weight: Pointer, count: int, unit: float, growth: float) -> None:
    for lane in range(count):
        weight[lane] = clip(weight[lane], max(model.options[at.PLAUSIBLE + lane] * unit, abs(weight[lane]) / growth))


@jitable
def limit_weights(model: Model, events: Events, work: Work, i: int, unit: float, lanes: int) -> None:
    """Shrink the weights of features whose scale is growing, where they would be implausible at the new scale."""
    for first in range(0, model.width, WIDTH):
        if anywhere(vectors(work.growth + first)[0] > 1):
            for j in range(max(first, 1), min(first + WIDTH, model.width)):
                for k in range(model.outputs if 1 < work.growth[j] < HUGE else 0):
                    cell = model.weights + (k * model.stride + j) * model.cell
                    _limit(model, cell, lanes, unit / model.statistics[at.DEVIATION * model.stride + j], work.growth[j])
    for t in range(events.starts[i], events.starts[i + 1]):
        scale = model.term_statistics[events.slots[t] * at.TERM_STATISTICS + at.TERM_SCALE]
        for k in range(model.outputs if abs(events.values[t]) > scale > 0 else 0):
            cell = model.term_weights + (events.slots[t] * model.output_stride + k) * model.term_cell
            _limit(model, cell, lanes, unit * REACH_IN_SCALES / scale, tolerance(0.0))


@jitable
def review(model: Model, work: Work) -> bool:
    """Review the columns that are due. Returns whether one has a NEED."""
    found, step = False, model.stride // WIDTH
    for first in range(0, model.width, WIDTH):
        s = vectors(model.statistics + first)
        changes = s[at.CHANGES * step]
        due = changes >= s[at.DUE * step]
        if anywhere(due):
            low, high, mean = s[at.LOW * step], s[at.HIGH * step], s[at.MEAN * step]
            deviation, reach, before = s[at.DEVIATION * step], s[at.REACH * step], s[at.REVIEWED * step]
            span, scale = where(due, high - low, HUGE), scale_of(deviation, reach)
            gap = maximum(low - mean, mean - high)
            # A few values are often close by chance, so the first reviews ask for more.
            bar = maximum(
                scale * minimum(changes / 64, 1.0) / COLLAPSE, gap * minimum(changes / 256, 1.0) / DISPLACEMENT
            )
            # A clock also has a narrow range far from its mean, but it came by its scale step by step, and keeps it.
            bar = where(s[at.WIDEST * step] > scale, bar, 0.0)
            if first == 0 and first_of(changes) <= 256:  # Errors beyond the labels' range come from a wild early label.
                bar = maximum(bar, with_first(bar, model.header[at.MEAN_ERROR] * min(first_of(changes) / 32, 1.0)))
            grew = where(due, deviation, 0.0) > where(before > 0, before * SURGE, HUGE)
            s[at.NEED * step] = where(span < bar, at.COLLAPSED, where(grew, at.GREW, 0.0))
            passed = where(due, span, -1.0) >= bar
            s[at.REVIEWED * step] = where(due, deviation, before)
            s[at.WIDEST * step] = where(due, maximum(s[at.WIDEST * step], span), s[at.WIDEST * step])
            s[at.DUE * step] = where(due, changes + minimum(changes, LONGEST_REVIEW), s[at.DUE * step])
            s[at.LOW * step] = where(passed, s[at.LAST * step], low)
            s[at.HIGH * step] = where(passed, s[at.LAST * step], high)
        if model.options[at.RANDOM_START]:
            s[at.NEED * step] = where(vectors(work.growth + first)[0] > HUGE, at.FIRST_SCALED, s[at.NEED * step])
        found |= anywhere(s[at.NEED * step] > 0)
    return found


def restart_statistics(s: Floats) -> None:
    """Do what `review` found that a column needs, given its statistics."""
    if s[at.NEED] == at.COLLAPSED:  # The values under review stand for all.
        middle, span = (s[at.LOW] + s[at.HIGH]) / 2, max(s[at.HIGH] - s[at.LOW], 4 * TINY)
        reviewed = min(max(s[at.CHANGES] / 2, FIRST_REVIEW), SETTLED)
        s[[at.MEAN, at.LOW, at.HIGH, at.REACH, at.WIDEST]] = middle, s[at.LAST], s[at.LAST], span, span
        s[[at.DEVIATION, at.REVIEWED, at.PEAK]] = span / 4
        s[[at.VARIANCE, at.INVERSE]] = span**2 / 16, 4 / span
        s[[at.COUNT, at.CHANGES, at.DUE, at.STRIKES]] = reviewed, reviewed, 2 * reviewed, 0.0
    elif s[at.NEED] == at.GREW:  # The old values no longer count for much.
        s[at.COUNT], s[at.STRIKES] = min(s[at.COUNT], SETTLED), 0.0
    s[at.NEED] = 0.0
