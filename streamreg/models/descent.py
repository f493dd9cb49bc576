"""The learner for a chosen optimizer. The update rules are in `streamreg.kernels.optimizers`."""

import numpy as np

from streamreg.kernels import descent as kernel
from streamreg.kernels import layout as at
from streamreg.kernels.covariance import matrix_shape
from streamreg.kernels.penalties import typical_curvature
from streamreg.kernels.rows import Floats
from streamreg.models.blocks import Block, Capacity
from streamreg.models.hyperplane import ERRORS, HyperplaneLearner, within


class DescentLearner(HyperplaneLearner):
    _lanes = 1

    @property
    def _prior_variance(self) -> float:
        # Least squares is exact at any distance, but Newton's parabola only holds near the present weights.
        return 100.0 if self.settings.loss_name == "squared" else 1.0

    def _constants(self) -> Floats:
        return np.array([self._prior_variance])

    def _matrix_shape(self, width: int) -> tuple[int, int]:
        return matrix_shape(width, at.COVERED_TERMS) if self.settings.second_order else (0, 0)

    def _new_block(self, capacity: Capacity) -> Block:
        origin = at.COVERED_TERMS if self.settings.second_order else 0
        block = Block(capacity, kernel.CELL, kernel.CELL, self._matrix_shape(capacity.width), origin=origin)
        np.fill_diagonal(block.matrix, self._prior_variance)
        return block

    def _mix(self, cells: Floats) -> Floats:
        return cells[..., kernel.FREE].copy()

    def _stiffness(self, cells: Floats, rarity: Floats) -> Floats | float:
        if self.settings.optimizer != "ftrl":
            return super()._stiffness(cells, rarity)
        size, steps = self._options[at.STEP_SIZE], self._block.header[kernel.STEPS]
        return np.asarray(kernel.ftrl_stiffness(cells[..., kernel.SECOND], size, steps, rarity))

    def _take_evidence(self) -> None:
        block, optimizer = self._block, self.settings.optimizer
        events, curvature = block.header[at.EVENTS], typical_curvature(self.settings.task)
        counts = np.array([events, *block.statistics[at.COUNT, 1:]])
        block.header[kernel.STEPS] = events // self.settings.mini_batch
        by_slot = np.append(block.term_statistics[: block.origin, at.TERM_COUNT], np.zeros(block.origin))
        covered = np.append(by_slot[: block.origin][::-1], counts)[: len(block.matrix)]
        np.fill_diagonal(block.matrix, 1 / (1 / self._prior_variance + curvature * covered))
        square = curvature  # Of a gradient: for a classifier, about the curvature.
        if self.settings.task == "regression" and self.settings.link != "log":
            unit = self._unit() if self.settings.standardise else 1.0
            square = (block.header[at.MEAN_ERROR] / (unit or 1.0)) ** 2
        per_event = {"averaged": 1.0, "adagrad": square, "ftrl": square, "rls": 1.0, "newton": curvature}.get(optimizer)
        seen = counts[: self.columns + 1], block.term_statistics[: self.terms, at.TERM_COUNT, None]
        for cells, count in zip(self._cells(), seen, strict=True):
            cells[..., kernel.SECOND] = square * (count > 0) if per_event is None else per_event * count

    def _after_dropping_terms(self) -> None:
        """Link the mini-batch's terms again, without those."""
        links = self._block.term_statistics[: self.terms, at.TERM_NEXT]
        pending = np.flatnonzero(links)
        chain = np.append(1, pending + 2)
        links[pending], self._block.header[kernel.LAST_TOUCHED] = chain[:-1], chain[-1]

    def _heal(self, limit: float) -> int:
        block = self._block
        if all(within(part, limit) for part in (*self._cells(), block.matrix, block.header)):
            return 0
        fresh = self._new_block(block.capacity)
        block.weights[:], block.matrix[:], block.term_weights[: self.terms] = 0.0, fresh.matrix, 0.0
        block.header[ERRORS] = fresh.header[ERRORS]
        return 1
