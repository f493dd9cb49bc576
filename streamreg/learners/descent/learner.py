"""The learner for an --optimizer that has a step size."""

from collections.abc import Sequence

import numpy as np

from streamreg.learners.descent.rule import END_OF_LIST, DescentState, descent_rule, ftrl_stiffness
from streamreg.learners.linear import LinearLearner
from streamreg.learners.penalties import typical_curvature
from streamreg.learners.settings import DEFAULT_STEP_SIZE, ModelSettings
from streamreg_base.rows import Floats


class DescentLearner(LinearLearner):
    struct: DescentState

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, descent_rule)

    def _configure(self) -> None:
        super()._configure()
        s, settings = self.struct, self.settings
        s.step_size, s.step_decay = settings.step_size or DEFAULT_STEP_SIZE, settings.step_decay
        s.mini_batch, s.momentum = settings.mini_batch, settings.momentum

    def _stiffnesses(self, rarities: Sequence[Floats]) -> Sequence[Floats | float]:
        if self.settings.optimizer != "ftrl":
            return super()._stiffnesses(rarities)
        s = self.struct
        squares = zip((s.second_moments, s.term_second_moments), rarities, strict=True)
        return [ftrl_stiffness(own, s.step_size, s.steps, rarity) for own, rarity in squares]

    def _take_evidence(self) -> None:
        s = self.struct
        s.steps = s.events // self.settings.mini_batch
        square = typical_curvature(self.settings.task)  # Of a gradient: for a classifier, about the curvature.
        if self.settings.task == "regression" and self.settings.link != "log":
            square = (s.mean_error / ((self._unit() if self.settings.standardise else 1.0) or 1.0)) ** 2
        per_event = {"averaged": 1.0, "adagrad": square, "ftrl": square}.get(self.settings.optimizer)
        counts = np.array([s.events, *s.count[1:]]), s.term_count[:, None]
        s.second_moments, s.term_second_moments = (
            square * (n > 0) if per_event is None else per_event * n for n in counts
        )

    def _after_rewrite(self) -> None:
        s = self.struct
        batched = np.flatnonzero(s.term_is_batched)
        chain = np.append(END_OF_LIST, batched)
        s.earlier_term[batched], s.latest_term = chain[:-1], chain[-1]
