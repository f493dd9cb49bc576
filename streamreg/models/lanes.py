"""The default learner: its lanes, and the care of their state. The update rule is in `streamreg.kernels.lanes`."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels import lanes as kernel
from streamreg.kernels import layout as at
from streamreg.kernels import mixer
from streamreg.kernels.covariance import MAX_SIDE
from streamreg.kernels.features import typical_curvature
from streamreg.kernels.rows import Floats
from streamreg.kernels.vector import WIDTH
from streamreg.models.blocks import Block, Capacity
from streamreg.models.hyperplane import HyperplaneLearner


class Lane(NamedTuple):
    """Variances are of standardised weights, as multiples of the noise's variance."""

    name: str
    column_prior: float
    term_prior: float
    intercept_noise: float
    column_noise: float
    term_noise: float
    memory: float = 0.0
    """If not 0, the lane steps along the shared covariance, and remembers about this many events."""


REGRESSION_LANES = (
    Lane("steady", 0, 1, 0, 0, 0, memory=np.inf),
    Lane("whitened", 0, 0.3, 0, 0, 1e-5, memory=100),
    Lane("whitened-fast", 0, 1, 1, 0, 1e-2, memory=30),
    Lane("slow", 0.01, 0.01, 1e-7, 1e-8, 1e-8),
    Lane("medium", 0.1, 0.1, 1e-5, 1e-5, 1e-3),
    Lane("fast", 0.01, 0.1, 100, 1e-3, 1e-4),
    Lane("level", 0.003, 30, 100, 1e-6, 0.1),
    Lane("terms", 0.1, 1, 1e-2, 0.1, 100),
)
CLASSIFIER_LANES = (
    Lane("steady", 0, 1, 0, 0, 0, memory=np.inf),
    Lane("whitened", 0, 0.3, 0, 0, 1e-5, memory=100),
    Lane("whitened-fast", 0, 1, 1, 0, 0.1, memory=10),
    Lane("slow", 0.01, 0.1, 1e-7, 1e-8, 1e-8),
    Lane("medium", 10, 3, 1e-4, 1e-5, 1e-4),
    Lane("fast", 0.01, 0.1, 1e-3, 1e-3, 1e-4),
    Lane("level", 0.1, 0.1, 0.1, 1e-5, 1e-5),
    Lane("level-fast", 0.01, 1, 1, 1e-7, 1e-4),
)
COLUMN_PRIOR, INTERCEPT_PRIOR = 0.1, 10.0
"""Of the shared covariance."""
STEADY_USE = 1.5
"""Steps of 1.5/n cost a little efficiency, and outgrow the poor curvature of the first events."""
IDLE_EVENTS = 1000
"""A variance that no event informs stops growing after this many."""


class LanesLearner(HyperplaneLearner):
    _lanes = WIDTH

    @property
    def _table_of_lanes(self) -> tuple[Lane, ...]:
        return REGRESSION_LANES if self.settings.task == "regression" else CLASSIFIER_LANES

    def _constants(self) -> Floats:
        column_prior, term_prior, intercept_noise, column_noise, term_noise, memory = np.array(
            [lane[1:] for lane in self._table_of_lanes]
        ).T
        whitened, floor = memory > 0, kernel.MEMORY**-2
        rate = whitened / np.maximum(memory, 1)
        # Where the covariance does not reach, a whitened lane needs a variance per weight like the others.
        uncovered = column_prior + whitened * COLUMN_PRIOR, column_noise + (rate / 10) ** 2 + floor
        intercept = (
            (1.0 + 0 * rate, intercept_noise + uncovered[1]) if self._penalised else (~whitened, intercept_noise)
        )
        kinds = intercept, (column_prior, column_noise), uncovered, (term_prior, term_noise + floor)
        rows = [row for prior, noise in kinds for row in (prior, noise, prior + IDLE_EVENTS * noise)]
        return np.array([*rows, whitened * np.where(rate > 0, 1, STEADY_USE), rate], float)

    def _constant(self, row: int) -> Floats:
        return self._options[at.OPTIONS_SIZE :].reshape(-1, WIDTH)[row]

    def _matrix_shape(self, width: int) -> tuple[int, int]:
        # A penalty acts on each weight alone, which a step along the covariance would undo.
        side = 0 if self._penalised else min(width, MAX_SIDE)
        return side, side

    def _new_block(self, capacity: Capacity) -> Block:
        block = Block(capacity, kernel.CELL, kernel.CELL, self._matrix_shape(capacity.width))
        _mixer(block)[mixer.SHARES] = 1 / WIDTH
        block.weights[..., WIDTH:] = self._by_position(block, kernel.PRIOR)
        _start_matrix(block.matrix, 0.0)
        return block

    def _by_position(self, block: Block, row: int) -> Floats:
        """Positions by lanes."""
        values = np.tile(self._constant(kernel.UNCOVERED + row), (block.capacity.width, 1))
        values[: len(block.matrix)] = self._constant(kernel.COVERED + row)
        values[0] = self._constant(kernel.INTERCEPT + row)
        return values

    def _mix(self, cells: Floats) -> Floats:
        return np.asarray(np.einsum("...l,l", cells[..., :WIDTH], _mixer(self._block)[mixer.SHARES]))

    def lane_weights(self) -> dict[str, float]:
        shares = _mixer(self._block)[mixer.SHARES]
        return {lane.name: float(share) for lane, share in zip(self._table_of_lanes, shares, strict=True)}

    def _take_evidence(self) -> None:
        block, curvature = self._block, typical_curvature(self.settings.task)
        if self.settings.task == "multiclass":
            curvature = min(curvature, 0.5 / max(self.outputs, 1))
        events = block.header[at.EVENTS]
        counts = block.statistics[at.COUNT] * (block.statistics[at.DEVIATION] > 0)
        information = curvature * np.minimum([events, *counts[1:]], kernel.MEMORY)
        _start_matrix(block.matrix, information[: len(block.matrix)])
        prior, noise = self._by_position(block, kernel.PRIOR), self._by_position(block, kernel.NOISE)
        block.weights[..., WIDTH:] = _variance(prior, noise, information[:, None])
        seen = block.term_statistics[: self.terms, at.TERM_COUNT, None, None]
        prior, noise = self._constant(kernel.TERM + kernel.PRIOR), self._constant(kernel.TERM + kernel.NOISE)
        block.term_weights[: self.terms, :, WIDTH:] = _variance(prior, noise, curvature * seen) * (seen > 0)
        # A θ that was good for so long is trusted at first, and the faster lanes must earn their share.
        state = _mixer(block)
        state[mixer.RECENT], state[mixer.LASTING] = 0.0, min(events / 100, mixer.MAX_LASTING) * (np.arange(WIDTH) > 0)
        state[mixer.SHARES] = np.exp(-state[mixer.LASTING]) / np.exp(-state[mixer.LASTING]).sum()

    def restore(self, state: dict[str, Any]) -> None:
        arrays = state["arrays"]
        if bool(arrays["matrix"].size) != self._penalised:
            super().restore(state)
            return
        # A penalty was added or dropped, and with it the covariance. The weights stay, and their variances start anew.
        super().restore({**state, "arrays": {name: array for name, array in arrays.items() if name != "matrix"}})
        for cells in self._cells():
            cells[..., :WIDTH] = self._mix(cells)[..., None]
        self._take_evidence()

    def _heal(self, limit: float) -> int:
        block, parts = self._block, self._cells()
        shares = _mixer(block)[mixer.SHARES]
        with np.errstate(over="ignore", invalid="ignore"):
            if all(np.abs(part).max(initial=0) <= limit for part in (block.header, block.matrix, parts[0])) and (
                -limit <= parts[1].min(initial=0) and parts[1].max(initial=0) <= limit
            ):
                return 0
        sound = np.all([(np.abs(part) <= limit).reshape(-1, 2, WIDTH).all((0, 1)) for part in parts], axis=0)
        donor, fresh = int(np.argmax(np.where(sound, np.nan_to_num(shares), -1))), self._new_block(block.capacity)
        for lane in np.flatnonzero(~sound):
            for cells in parts:
                cells[..., lane] = cells[..., donor] if sound.any() else 0.0
            block.weights[..., WIDTH + lane], parts[1][..., WIDTH + lane] = fresh.weights[..., WIDTH + lane], 0.0
        if not (np.abs(block.matrix) <= limit).all() or not sound[0]:
            block.matrix[:] = fresh.matrix
        if not (np.abs(block.header) <= limit).all():
            block.header[at.ERRORS_SEEN : at.GRADIENT_SCALE + 1] = fresh.header[at.ERRORS_SEEN : at.GRADIENT_SCALE + 1]
            _mixer(block)[:] = _mixer(fresh)
        return max(int((~sound).sum()), 1)


def _mixer(block: Block) -> Floats:
    return block.header[at.HEADER_SIZE :].reshape(-1, WIDTH)


def _start_matrix(matrix: Floats, information: Floats | float) -> None:
    priors = np.where(np.arange(len(matrix)) == 0, INTERCEPT_PRIOR, COLUMN_PRIOR)
    matrix[:] = np.diag(1 / (1 / priors + information))


def _variance(prior: Floats, noise: Floats, information: Floats) -> Floats:
    """Where a lane's variance would be by now: what the evidence leaves of the prior, or what the noise keeps up."""
    return np.asarray(np.maximum(prior / (1 + prior * information), np.minimum(np.sqrt(noise), prior)))
