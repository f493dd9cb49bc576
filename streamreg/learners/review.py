"""Mends what the running statistics cannot: a wild first value, or a scale that has fallen or surged.

The loop comes here only after an event that set a record or made a column due for review.
"""

from streamreg.learners.base import POSITION, Work
from streamreg.learners.influence import InfluenceState
from streamreg.learners.scaling import FIRST_REVIEW, HUGE, LONGEST_REVIEW, SETTLED, TINY, groups_of_eight, scale_of
from streamreg.learners.state import merge
from streamreg.learners.state.access import group_of_eight
from streamreg.learners.state.fields import stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import anywhere, first_of, maximum, minimum, where, with_first

COLLAPSE = 8.0
"""A column starts afresh when the range under review is this many times smaller than its scale."""
DISPLACEMENT = 1.5
"""It also does when its mean lies this many such ranges outside the range."""
SURGE = 16.0
"""A deviation that grew this much between two reviews is reported, as the units may have changed."""
COLLAPSED, SURGED, FIRST_SCALED = 1.0, 2.0, 3.0


class ReviewState(InfluenceState):
    random_start = transient()
    widest_range = stored(POSITION, merge=merge.largest)
    """Of those at any review."""
    reviewed_deviation = stored(POSITION, merge=merge.largest)
    """At the last review."""
    finding = transient(POSITION)
    """Why a column needs a restart, or 0."""


@jitable
def review_columns(state: ReviewState, work: Work) -> bool:
    """Review the columns that are due. Returns whether there is a finding."""
    found = False
    for v in range(groups_of_eight(state)):
        s = group_of_eight(state, v)
        changes, deviation, before = s.changes, s.deviation, s.reviewed_deviation
        due = changes >= s.review_due
        if anywhere(due):
            span, scale = where(due, s.high - s.low, HUGE), scale_of(deviation, s.reach)
            gap = maximum(s.low - s.mean, s.mean - s.high)
            # A few values are often close by chance, so the first reviews ask for more.
            least_span = maximum(
                scale * minimum(changes / 64, 1.0) / COLLAPSE, gap * minimum(changes / 256, 1.0) / DISPLACEMENT
            )
            # A clock also has a narrow range far from its mean, but it came by its scale step by step, and keeps it.
            least_span = where(s.widest_range > scale, least_span, 0.0)
            if v == 0 and first_of(changes) <= 256:  # Errors beyond the labels' range come from a wild early label.
                error = state.mean_error * min(first_of(changes) / 32, 1.0)
                least_span = maximum(least_span, with_first(least_span, error))
            surged = where(due, deviation, 0.0) > where(before > 0, before * SURGE, HUGE)
            s.finding = where(span < least_span, COLLAPSED, where(surged, SURGED, 0.0))
            passed = where(due, span, -1.0) >= least_span
            s.reviewed_deviation = where(due, deviation, before)
            s.widest_range = where(due, maximum(s.widest_range, span), s.widest_range)
            s.review_due = where(due, changes + minimum(changes, LONGEST_REVIEW), s.review_due)
            s.low, s.high = where(passed, s.last_value, s.low), where(passed, s.last_value, s.high)
        if state.random_start:
            s.finding = where(group_of_eight(work, v).growth > HUGE, FIRST_SCALED, s.finding)
        found |= anywhere(s.finding > 0)
    return found


def restart_statistics(s: ReviewState, j: int, finding: float) -> None:
    if finding == COLLAPSED:  # The values under review stand for all.
        span = max(s.high[j] - s.low[j], 4 * TINY)
        reviewed = min(max(s.changes[j] / 2, FIRST_REVIEW), SETTLED)
        s.mean[j], s.variance[j], s.inverse_scale[j] = (s.low[j] + s.high[j]) / 2, span**2 / 16, 4 / span
        s.low[j] = s.high[j] = s.last_value[j]
        s.reach[j] = s.widest_range[j] = span
        s.deviation[j] = s.reviewed_deviation[j] = s.checked_deviation[j] = span / 4
        s.count[j], s.changes[j], s.review_due[j], s.strays_until[j] = reviewed, reviewed, 2 * reviewed, 0.0
    elif finding == SURGED:  # The old values no longer count for much.
        s.count[j], s.strays_until[j] = min(s.count[j], SETTLED), 0.0
