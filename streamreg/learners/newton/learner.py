"""The learner for --optimizer rls and newton."""

import numpy as np

from streamreg.learners.covariance import COVERED, MAX_COVERED, covered_room
from streamreg.learners.linear import LinearLearner
from streamreg.learners.newton.rule import COVERED_TERMS, NewtonState, newton_rule
from streamreg.learners.penalties import typical_curvature
from streamreg.learners.renumbering import moves_of
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Axis
from streamreg_base.rows import Integers


class NewtonLearner(LinearLearner):
    struct: NewtonState

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, newton_rule)

    def _configure(self) -> None:
        self.struct.forgetting, self.struct.intercept_at = self.settings.forgetting, COVERED_TERMS
        # Least squares is exact at any distance, but Newton's parabola only holds near the present weights.
        self.struct.prior_variance = 100.0 if self.settings.loss_name == "squared" else 1.0

    def _axes(self, width: int, terms: int, outputs: int) -> dict[Axis, int]:
        return super()._axes(width, terms, outputs) | {COVERED: covered_room(_covered(width))}

    def _set_sizes(self) -> None:
        super()._set_sizes()
        self.struct.covered = _covered(self.columns + 1)
        self.struct.covered_stride = covered_room(_covered(self._capacity.width))

    def renumber_terms(self, places: Integers) -> None:
        """A term that M did not cover until now brings its own precision."""
        super().renumber_terms(places)
        s, (slots, sources) = self.struct, moves_of(places, COVERED_TERMS)
        was_covered, rows = (sources >= 0) & (sources < COVERED_TERMS), COVERED_TERMS - 1 - slots
        order, fresh = np.arange(s.covered), rows[~was_covered]
        order[rows[was_covered]] = COVERED_TERMS - 1 - sources[was_covered]
        s.covariance = s.covariance[np.ix_(order, order)]
        s.covariance[fresh] = s.covariance[:, fresh] = 0.0
        precisions = np.append(s.term_precisions[:COVERED_TERMS].mean(1), np.zeros(COVERED_TERMS))[slots[~was_covered]]
        s.covariance[fresh, fresh] = s.prior_variance / (1 + s.prior_variance * precisions)

    def _take_evidence(self) -> None:
        s, curvature = self.struct, typical_curvature(self.settings.task)
        counts = np.array([s.events, *s.count[1:]])
        by_slot = np.append(s.term_count[:COVERED_TERMS], np.zeros(COVERED_TERMS))[:COVERED_TERMS]
        s.covariance = np.diag(1 / (1 / s.prior_variance + curvature * np.append(by_slot[::-1], counts)[: s.covered]))
        s.precisions, s.term_precisions = curvature * counts, curvature * s.term_count[:, None]


def _covered(width: int) -> int:
    return COVERED_TERMS + min(width, MAX_COVERED)
