"""The default learner: its lanes, and the care of their state. The update rule is in `streamreg.kernels.lanes`."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels import lanes as kernel
from streamreg.kernels import layout as at
from streamreg.kernels import mixer
from streamreg.kernels.covariance import matrix_shape
from streamreg.kernels.penalties import typical_curvature
from streamreg.kernels.rows import Floats
from streamreg.kernels.vector import WIDTH
from streamreg.models.blocks import Block, Capacity
from streamreg.models.hyperplane import ERRORS, HyperplaneLearner, within
from streamreg.models.looped import PLAUSIBLE_WEIGHT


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
    plausible: float = PLAUSIBLE_WEIGHT
    """At 0, a weight shrinks whenever its column's scale jumps, which suits heavy tails."""


# The mixer takes the first two for the quiet ones.
REGRESSION_LANES = (
    Lane("steady", 0, 1, 0, 0, 0, memory=np.inf),
    Lane("slow", 0.01, 0.01, 1e-7, 1e-8, 1e-8),
    Lane("whitened", 0, 0.3, 0, 0, 1e-5, memory=100),
    Lane("whitened-fast", 0, 1, 1, 0, 1e-2, memory=30),
    Lane("medium", 0.1, 0.1, 1e-5, 1e-5, 1e-3),
    Lane("fast", 0.1, 1, 1e-2, 0.1, 100),
    Lane("level", 0.003, 30, 100, 1e-6, 0.1),
    Lane("level-fast", 0.01, 0.1, 100, 1e-3, 1e-4),
)
CLASSIFIER_LANES = (
    Lane("steady", 0, 1, 0, 0, 0, memory=np.inf),
    Lane("slow", 0.01, 0.1, 1e-7, 1e-8, 1e-8),
    Lane("whitened", 0, 0.3, 0, 0, 1e-5, memory=100, plausible=0),
    Lane("whitened-fast", 0, 1, 1, 0, 0.1, memory=10, plausible=0),
    Lane("medium", 10, 3, 1e-4, 1e-5, 1e-4, plausible=0),
    Lane("fast", 0.01, 0.1, 1e-3, 1e-3, 1e-4),
    Lane("level", 0.1, 0.1, 0.1, 1e-5, 1e-5),
    Lane("level-fast", 0.01, 1, 1, 1e-7, 1e-4),
)
COLUMN_PRIOR, INTERCEPT_PRIOR = 0.1, 10.0
"""Of the shared covariance."""
STEADY_USE = 2.0
"""How far the steady lane steps along the covariance at first."""
LOST_SHARE = 0.05
"""A lane with less than this share has lost its say."""
LATEST_CLASSES = 32
"""A new class starts from the mean of so many classes' terms. Reading them all, for each, would take minutes."""
BY_LANE = ("weights", "term_weights", "variances", "intercept_variances")
IDLE_EVENTS = 1000
"""A variance that no event informs stops growing after this many."""


class LanesLearner(HyperplaneLearner):
    _lanes = WIDTH

    @property
    def _table_of_lanes(self) -> tuple[Lane, ...]:
        return REGRESSION_LANES if self.settings.task == "regression" else CLASSIFIER_LANES

    def _constants(self) -> Floats:
        """Vectors in the order that `streamreg.kernels.lanes` names them."""
        column_prior, term_prior, intercept_noise, column_noise, term_noise, memory = np.array(
            [lane[1:7] for lane in self._table_of_lanes]
        ).T
        whitened, floor = memory > 0, kernel.MEMORY**-2
        rate = whitened / np.maximum(memory, 1)
        # Where the covariance does not reach, a whitened lane needs a variance per weight like the others.
        uncovered = column_prior + whitened * COLUMN_PRIOR, column_noise + (rate / 10) ** 2 + floor
        intercept = (
            (np.ones(WIDTH), intercept_noise + uncovered[1]) if self._penalised else (~whitened, intercept_noise)
        )
        kinds = intercept, (column_prior, column_noise), uncovered, (term_prior, term_noise + floor)
        rows = [row for prior, noise in kinds for row in (prior, noise, prior + IDLE_EVENTS * noise)]
        return np.array([*rows, whitened * np.where(rate > 0, 1, STEADY_USE), rate], float)

    def _plausible(self) -> list[float]:
        return [lane.plausible for lane in self._table_of_lanes]

    def _constant(self, row: int) -> Floats:
        return self._options[at.OPTIONS_SIZE + row * WIDTH :][:WIDTH]

    def _matrix_shape(self, width: int) -> tuple[int, int]:
        # A penalty acts on each weight alone, which a step along the covariance would undo.
        return (0, 0) if self._penalised else matrix_shape(width)

    def _new_block(self, capacity: Capacity) -> Block:
        block = Block(capacity, WIDTH, 2 * WIDTH, self._matrix_shape(capacity.width), WIDTH)
        _mixer(block)[mixer.SHARES] = 1 / WIDTH
        _start_variances(block, self._by_position(block, kernel.PRIOR))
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
        _start_variances(block, _variance(prior, noise, information[:, None]))
        seen = block.term_statistics[: self.terms, at.TERM_COUNT, None, None]
        prior, noise = self._constant(kernel.TERM + kernel.PRIOR), self._constant(kernel.TERM + kernel.NOISE)
        block.term_weights[: self.terms, :, WIDTH:] = _variance(prior, noise, curvature * seen) * (seen > 0)
        # A θ that was good for so long is trusted at first, and the faster lanes must earn their share.
        state = _mixer(block)
        state[mixer.RECENT], state[mixer.LASTING] = 0.0, min(events / 100, mixer.MAX_LASTING) * (np.arange(WIDTH) > 0)
        state[mixer.SHARES] = np.exp(-state[mixer.LASTING]) / np.exp(-state[mixer.LASTING]).sum()

    def reserve(self, columns: int, terms: int, classes: int) -> None:
        """Softmax ignores what all classes' weights share, so that drifts. A new class must start from it."""
        known = self.outputs
        super().reserve(columns, terms, classes)
        if 0 < known < self.outputs and not self._penalised:
            by_column, by_term = self._cells()
            by_column[known:] = by_column[:known].mean(0)
            seen = np.flatnonzero(self._block.term_statistics[: self.terms, at.TERM_COUNT])
            latest = by_term[:, max(known - LATEST_CLASSES, 0) : known, :WIDTH]
            by_term[seen, known:, :WIDTH] = np.einsum("skl->sl", latest)[seen, None] / latest.shape[1]
        elif 0 < known < self.outputs:
            self._block.weights[known : self.outputs, 0] = self._block.weights[:known, 0].mean(0)

    def _restart_column(self, j: int, need: float, shift: float) -> None:
        """If the change has cost the steady lane its say, the lanes that lost theirs start again from the mixture."""
        super()._restart_column(j, need, shift)
        block = self._block
        lost = _mixer(block)[mixer.SHARES] < LOST_SHARE
        if need != at.FIRST_SCALED and lost[0]:
            priors = self._by_position(block, kernel.PRIOR)
            block.weights[..., lost] = self._mix(block.weights)[..., None]
            block.variances[1:, lost], block.intercept_variances[:, lost] = priors[1:, lost], priors[0, lost]
            _start_matrix(block.matrix, 0.0)
            block.header[[at.ERRORS_SEEN, at.BURSTINESS]] = 0.0, 1.0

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
        arrays = self._in_use()
        unsound = {name for name, array in arrays.items() if not within(array, limit)}
        if not unsound & {"header", "matrix", *BY_LANE}:
            return 0
        block, fresh = self._block, self._new_block(self._block.capacity)
        sound = np.all([(np.abs(arrays[name]) <= limit).reshape(-1, WIDTH).all(0) for name in BY_LANE], axis=0)
        donor = int(np.argmax(np.where(sound, np.nan_to_num(_mixer(block)[mixer.SHARES]), -1)))
        for lane in np.flatnonzero(~sound):
            for cells in self._cells():
                cells[..., lane] = cells[..., donor] if sound.any() else 0.0
            block.variances[:, lane] = fresh.variances[:, lane]
            block.intercept_variances[:, lane] = fresh.intercept_variances[:, lane]
            arrays["term_weights"][..., WIDTH + lane] = 0.0  # Which stands for the prior.
        if "matrix" in unsound or not sound[0]:
            block.matrix[:] = fresh.matrix
        if "header" in unsound:
            block.header[ERRORS], _mixer(block)[:] = fresh.header[ERRORS], _mixer(fresh)
        return max(int((~sound).sum()), 1)


def _mixer(block: Block) -> Floats:
    return block.header[at.HEADER_SIZE :].reshape(-1, WIDTH)


def _start_matrix(matrix: Floats, information: Floats | float) -> None:
    priors = np.where(np.arange(len(matrix)) == 0, INTERCEPT_PRIOR, COLUMN_PRIOR)
    matrix[:] = 0.0
    np.fill_diagonal(matrix, 1 / (1 / priors + information))


def _start_variances(block: Block, by_position: Floats) -> None:
    block.variances[1:], block.intercept_variances[:] = by_position[1:], by_position[0]


def _variance(prior: Floats, noise: Floats, information: Floats) -> Floats:
    """Where a lane's variance would be by now: what the evidence leaves of the prior, or what the noise keeps up."""
    return np.asarray(np.maximum(prior / (1 + prior * information), np.minimum(np.sqrt(noise), prior)))
