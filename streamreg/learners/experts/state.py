"""The state of the lanes, in the notation of `streamreg.learners.experts.step`."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.base import OUTPUT, POSITION, TERM, Work
from streamreg.learners.covariance import COVERED, MAX_COVERED, CovarianceState, CovarianceWork
from streamreg.learners.experts.stacker import StackerState, StackerWork
from streamreg.learners.features import LaneState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import LANE, Axis, size, stored, transient
from streamreg_base.rows import Floats
from streamreg_base.vector import Real

INTERCEPT_PRIOR = 10.0
"""Of the shared covariance."""
MEMO = Axis("memo", padded=True)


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


def first_covariance(state: Any, size: int, information: Floats | float = 0.0) -> Floats:
    return np.diag(1 / (1 / np.where(np.arange(size) == 0, INTERCEPT_PRIOR, state.column_prior) + information))


class ExpertsState(StackerState, LaneState, CovarianceState):
    # The lanes' settings. A column is covered if M has a row for it.
    intercept_prior, intercept_noise, intercept_ceiling = transient(LANE), transient(LANE), transient(LANE)
    covered_prior, covered_noise, covered_ceiling = transient(LANE), transient(LANE), transient(LANE)
    uncovered_prior, uncovered_noise, uncovered_ceiling = transient(LANE), transient(LANE), transient(LANE)
    term_prior, term_noise, term_ceiling = transient(LANE), transient(LANE), transient(LANE)
    least_use, use_per_event, plausible = transient(LANE), transient(LANE), transient(LANE)
    term_reversion = transient(LANE)
    """How far each step also moves a term's weight towards the steady lane's."""
    derived_size = transient(LANE)
    column_prior = transient()
    """Of the shared covariance."""

    variances = stored(
        POSITION, LANE, merge=merge.mean, first=lambda s: by_position(s, s.covered_prior, s.uncovered_prior)
    )
    """The columns' P, which classes share."""
    intercept_variances = stored(OUTPUT, LANE, merge=merge.mean, first=lambda s: s.intercept_prior)
    term_variances = stored(TERM, OUTPUT, LANE, merge=merge.mean_of_nonzero)
    """0 until the term's first step, which starts from the prior. So a slot takes no memory until then."""
    is_derived = stored(TERM, merge=merge.largest)
    has_derived = transient()
    covariance = stored(
        COVERED, COVERED, merge=merge.mean_of_all, first=lambda s: first_covariance(s, s.capacity[COVERED])
    )
    mean_leverage = stored(merge=merge.mean)
    """Of h zᵀM z."""

    constants = stored(OUTPUT, merge=merge.mean, signed=True)
    """The constant model's margins, which are not counted from the origin."""
    lift = stored(merge=merge.mean, signed=True)
    """Added to every expert's margin but the steady lane's. Under a link, mixing margins would otherwise lower the
    total that is predicted, although each lane's is right."""

    reservoir_address, replay_work_address = size(), size()
    offered, replays = stored(merge=merge.whole_mean), stored(merge=merge.whole_mean)
    replays_due = stored(merge=merge.mean)
    """The events offered to the reservoir since it was empty, the replays so far, and the part of one that is owed."""
    last_label = stored(merge=merge.leader)
    turnover = stored(merge=merge.mean)
    """The share of a classifier's recent labels that differed from the one before."""
    independence = stored(merge=merge.mean, first=1.0)
    """What a label counts for, from 0 to 1. It is below 1 where labels come in runs."""


class ExpertsWork(Work, CovarianceWork, StackerWork):
    shares, memo, frozen_prediction = transient(LANE), transient(MEMO), transient(OUTPUT)
    steps = transient(POSITION, LANE)
    """The direction of each column's step, which all classes share."""
