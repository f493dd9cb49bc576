"""The learner for --model local. It has no θ."""

import numpy as np

from streamreg.learners.local.rule import (
    FITTED,
    MAX_SLOPES,
    MAX_TERMS,
    NEIGHBOUR,
    NEIGHBOUR_TERM,
    LocalState,
    local_rule,
)
from streamreg.learners.online import OnlineLearner
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Axis
from streamreg_base.rows import Integers


class LocalLearner(OnlineLearner):
    struct: LocalState

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, local_rule)

    def _configure(self) -> None:
        self.struct.neighbours, self.struct.bandwidth = self.settings.neighbours, self.settings.bandwidth

    def renumber_terms(self, places: Integers) -> None:
        s = self.struct
        slots = places[s.neighbour_slots.astype(np.int64)]
        kept = (np.arange(MAX_TERMS) < s.neighbour_terms[:, None]) & (slots >= 0)
        order = np.argsort(~kept, axis=1, kind="stable")
        s.neighbour_slots = np.take_along_axis(slots * kept, order, 1)
        s.neighbour_values = np.take_along_axis(s.neighbour_values * kept, order, 1)
        s.neighbour_terms = kept.sum(1)
        super().renumber_terms(places)

    def _axes(self, width: int, terms: int, outputs: int) -> dict[Axis, int]:
        own = {NEIGHBOUR: self.settings.neighbours, NEIGHBOUR_TERM: MAX_TERMS, FITTED: min(width, MAX_SLOPES + 1)}
        return super()._axes(width, terms, outputs) | own
