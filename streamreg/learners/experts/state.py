"""The state of the lanes, in the notation of `streamreg.learners.experts.rule`."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.base import OUTPUT, POSITION, TERM, Work
from streamreg.learners.covariance import COVERED, MAX_COVERED, CovarianceState, CovarianceWork
from streamreg.learners.experts.mixer import MixerState
from streamreg.learners.features import LaneState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import LANE, stored, transient
from streamreg_base.rows import Floats
from streamreg_base.vector import Real

COLUMN_PRIOR, INTERCEPT_PRIOR = 0.1, 10.0
"""Of the shared covariance."""


class Dynamics(NamedTuple):
    """What the lanes expect of one kind of weight: P at first, q, and the most that P may grow to."""

    prior: Real
    noise: Real
    ceiling: Real


def by_position(state: Any, covered: Floats, uncovered: Floats) -> Floats:
    """Positions by lanes, for all the room that there is. The intercept has a field of its own, and 0 here."""
    values = np.tile(uncovered, (state.capacity[POSITION], 1))
    values[: MAX_COVERED if state.covered else 0] = covered
    values[0] = 0.0
    return values


def first_covariance(size: int, information: Floats | float = 0.0) -> Floats:
    return np.diag(1 / (1 / np.where(np.arange(size) == 0, INTERCEPT_PRIOR, COLUMN_PRIOR) + information))


class ExpertsState(MixerState, LaneState, CovarianceState):
    # The lanes' settings. A column is covered if M has a row for it.
    intercept_prior, intercept_noise, intercept_ceiling = transient(LANE), transient(LANE), transient(LANE)
    covered_prior, covered_noise, covered_ceiling = transient(LANE), transient(LANE), transient(LANE)
    uncovered_prior, uncovered_noise, uncovered_ceiling = transient(LANE), transient(LANE), transient(LANE)
    term_prior, term_noise, term_ceiling = transient(LANE), transient(LANE), transient(LANE)
    least_use, use_per_event, plausible = transient(LANE), transient(LANE), transient(LANE)

    variances = stored(
        POSITION, LANE, merge=merge.mean, first=lambda s: by_position(s, s.covered_prior, s.uncovered_prior)
    )
    """The columns' P, which classes share."""
    intercept_variances = stored(OUTPUT, LANE, merge=merge.mean, first=lambda s: s.intercept_prior)
    term_variances = stored(TERM, OUTPUT, LANE, merge=merge.mean_of_nonzero)
    """0 until the term's first step, which starts from the prior. So a slot takes no memory until then."""
    covariance = stored(
        COVERED, COVERED, merge=merge.mean_of_all, first=lambda s: first_covariance(s.capacity[COVERED])
    )
    mean_leverage = stored(merge=merge.mean)
    """Of h zᵀM z."""


class ExpertsWork(Work, CovarianceWork):
    steps = transient(POSITION, LANE)
    """The direction of each column's step, which all classes share."""
