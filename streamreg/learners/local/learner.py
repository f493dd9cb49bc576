"""The learner for --model local. It has no θ."""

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


class LocalLearner(OnlineLearner):
    struct: LocalState

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, local_rule)

    def _configure(self) -> None:
        self.struct.neighbours, self.struct.bandwidth = self.settings.neighbours, self.settings.bandwidth

    def _axes(self, width: int, terms: int, outputs: int) -> dict[Axis, int]:
        own = {NEIGHBOUR: self.settings.neighbours, NEIGHBOUR_TERM: MAX_TERMS, FITTED: min(width, MAX_SLOPES + 1)}
        return super()._axes(width, terms, outputs) | own
