"""The locally weighted learner. The fit is in `streamreg.kernels.local`."""

import numpy as np

from streamreg.kernels import local as kernel
from streamreg.kernels.layout import padded
from streamreg.kernels.rows import Floats
from streamreg.models.blocks import Block, Capacity
from streamreg.models.contract import Summary
from streamreg.models.looped import LoopedLearner
from streamreg_base.errors import UsageError


class LocalLearner(LoopedLearner):
    def _constants(self) -> Floats:
        return np.array([self.settings.neighbours], float)

    def _matrix_shape(self, width: int) -> tuple[int, int]:
        return padded(self.settings.neighbours), kernel.RECORD

    def _new_block(self, capacity: Capacity) -> Block:
        block = Block(capacity, padded(self.settings.neighbours), 0, self._matrix_shape(capacity.width))
        block.weights[:] = np.nan
        return block

    def _extra_scratch(self) -> int:
        return kernel.extra_scratch(self.columns + 1, padded(self.settings.neighbours))

    def coefficients(self) -> None:
        return None

    def summary(self) -> None:
        return None

    def load_coefficients(self, summary: Summary) -> None:
        raise UsageError("--model local has no weights to start from; it learns from the stream alone")

    def standardised_weights(self) -> tuple[Floats, Floats]:
        return np.zeros((self.columns, 1)), np.zeros((self.terms, 1))
