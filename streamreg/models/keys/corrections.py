"""All keys' corrections to one learner. The update rule is in `streamreg.kernels.keys.lanes`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.kernels.keys import layout as kernel
from streamreg.kernels.keys.loop import make_keyed_loop
from streamreg.kernels.mixer import HOPELESS
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg.kernels.vector import WIDTH
from streamreg.models.blocks import aligned_zeros
from streamreg.models.contract import Coefficients
from streamreg.models.keys.directory import Seats
from streamreg.models.looped import LoopedLearner


class Lane(NamedTuple):
    """Each pair is a prior and a noise: variances of standardised weights, as multiples of the noise's variance."""

    level: tuple[float, float] = (0, 0)
    gain: tuple[float, float] = (0, 0)
    columns: tuple[float, float] = (0, 0)
    term: tuple[float, float] = (0, 0)
    first_gain: float = 0.0
    """At −1 the lane starts as a separate model would, owing nothing to the global one."""
    whitened: float = 1.0
    """How far it steps along the global model's covariance."""
    handicap: float = 0.0
    """Its score before any key has tried it."""


REGRESSION_LANES = (
    Lane(),
    Lane((0.1, 1e-6), (0.02, 1e-7), (0.003, 1e-9), (0.02, 1e-7), whitened=0, handicap=2.5),
    Lane((5, 1e-5), (0.01, 1e-7), handicap=2.5),
    Lane((3, 1e-6), (0.3, 1e-7), (0.05, 1e-8), (0.3, 1e-6), handicap=4),
    Lane((10, 1e-4), (1, 1e-5), (2, 1e-7), (3, 1e-5), whitened=0.25, handicap=5),
    Lane((3, 0.01), (0.3, 3e-3), (0.1, 3e-4), (0.3, 3e-3), handicap=7),
    Lane((30, 3e-5), (2, 1e-7), (1, 1e-8), (3, 1e-4), first_gain=-1, whitened=0.9, handicap=7),
    Lane((100, 3), (0.3, 1e-3), (0.03, 1e-4), (1, 1e-2), first_gain=-1, whitened=0, handicap=7),
)
CLASSIFIER_LANES = (
    Lane(),
    Lane((0.2, 1e-6), (0.01, 1e-7), (0.005, 1e-9), (0.03, 1e-7), whitened=0, handicap=2.5),
    Lane((3, 1e-5), (0.01, 1e-7), handicap=2.5),
    Lane((1, 1e-6), (0.1, 1e-7), (0.1, 1e-8), (0.3, 1e-6), whitened=0.5, handicap=4),
    Lane((3, 1e-4), (0.3, 1e-5), (1, 1e-5), (2, 1e-4), handicap=5),
    Lane((3, 0.03), (0.1, 1e-3), (0.3, 3e-3), (0.3, 1e-2), handicap=7),
    Lane((3, 1e-8), (0.1, 1e-9), (2, 1e-9), (2, 1e-8), first_gain=-1, handicap=7),
    Lane((3, 1), (0.1, 1e-3), (0.3, 1e-2), (1, 1e-2), first_gain=-1, handicap=7),
)
RATES = {
    kernel.RECENT_RETENTION: 0.97,
    kernel.RECENT_RATE: 0.1,
    kernel.LOSS_RATE: 0.05,
    kernel.GRADIENT_RATE: 0.1,
    kernel.MAX_LASTING: 7.0,
    kernel.COHORT_RATE: 1.5,
    kernel.MAX_COHORT: 7.0,
    kernel.NARROWING: 0.5,
}


class Room(NamedTuple):
    """What each key has weights for."""

    columns: int
    terms: int
    outputs: int

    @property
    def block(self) -> tuple[int, int]:
        return kernel.HEAD + self.outputs * kernel.part_size(self.columns, self.terms), WIDTH

    @property
    def bytes(self) -> int:
        return 8 * math.prod(self.block)


class Corrections:
    def __init__(self, task: str, room: Room) -> None:
        lanes, self._multiclass = REGRESSION_LANES if task == "regression" else CLASSIFIER_LANES, task == "multiclass"
        table = np.array([np.hstack(lane) for lane in lanes]).T
        self._constants = _aligned(np.vstack([table[: kernel.RATES], [RATES[rate] for rate in range(WIDTH)]]))
        self._shared = aligned_zeros(kernel.MEAN_MARGINS + room.outputs)
        self._shared[: kernel.COHORT_EVENTS] = np.tile(table[-1], kernel.COHORTS)
        self._table = np.zeros(6, np.int64)
        self._hold(_zeros(0, room), self._shared, room)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A pickle does not keep arrays aligned."""
        vars(self).update(fields, _constants=_aligned(fields["_constants"]), _table=fields["_table"].copy())
        self.restore(self.state(self.capacity))

    def _hold(self, blocks: Floats, shared: Floats, room: Room) -> None:
        """The loop finds these through a table that never moves, so what `bind` gave stays valid."""
        self._blocks, self._shared, self.room = blocks, shared, room
        self._table[:] = blocks.ctypes.data, shared.ctypes.data, self._constants.ctypes.data, *room

    @property
    def capacity(self) -> int:
        return len(self._blocks)

    def rebuild(self, seats: Integers | slice, capacity: int, room: Room) -> None:
        """Keep these seats, as the first of `capacity`, each with this much room."""
        old, blocks = self._blocks[seats], _zeros(capacity, room)
        new = blocks[: len(old)]
        new[:, : kernel.HEAD] = old[:, : kernel.HEAD]
        for target, source in zip(_parts(new, room), _parts(old, self.room), strict=True):
            corner = tuple(map(slice, np.minimum(target.shape, source.shape)))
            target[corner] = source[corner]
        if room.columns > self.room.columns:  # The columns share a variance, and the new one needs its prior.
            _parts(new, room)[0][:, :, kernel.COLUMN_VARIANCE] = 0.0
        self._hold(blocks, _aligned(np.pad(self._shared, (0, room.outputs - self.room.outputs))), room)

    def learn(self, learner: LoopedLearner, rows: Rows, targets: Floats, weights: Floats, seats: Seats) -> Floats:
        """As `Learner.learn`, which it includes. The predictions are the keys'."""
        predictions = np.empty((len(targets), learner.outputs))
        arrays = self._beside(learner, len(targets), seats, predictions)
        learner.learn_beside(make_keyed_loop, [array.ctypes.data for array in arrays], rows, targets, weights)
        return predictions

    def bind(
        self, learner: LoopedLearner, rows: Rows, targets: Floats, weights: Floats, seats: Seats, predictions: Floats
    ) -> Callable[[], None]:
        """As `Learner.bind`, for `learn`."""
        arrays = self._beside(learner, len(targets), seats, predictions)
        table = [array.ctypes.data for array in arrays]
        run = learner.bind_beside(make_keyed_loop, table, rows, targets, weights, np.empty_like(predictions))
        vars(run)["kept_alive"] = self, arrays
        return run

    def _beside(self, learner: LoopedLearner, count: int, seats: Seats, predictions: Floats) -> list[NDArray[Any]]:
        """What `kernel.unpack_keys` reads."""
        if len(seats) != count or predictions.shape != (count, learner.outputs) or self.room.columns > learner.columns:
            raise ValueError("the seats, the predictions or the keys' room do not fit these events")
        scratch = aligned_zeros(kernel.scratch_size(learner.columns + 1, learner.outputs))
        return [seats, predictions, scratch, self._table]

    def applied(self, seat: int, theta: Coefficients, offset: float) -> Coefficients:
        """A key's θ, given the global one and the `offset` that its margin is counted from."""
        block = self._blocks[seat : seat + 1]
        facts = block[0, kernel.FACTS]
        if not facts[kernel.EVENTS]:
            return theta
        cohort = self._shared[int(facts[kernel.COHORT]) * WIDTH :][:WIDTH]
        behind = (score := cohort + block[0, kernel.RECENT] + block[0, kernel.LASTING]) - score.min()
        shares = (odds := np.exp(-behind) * (behind <= HOPELESS)) / odds.sum()
        head, columns, terms = (part[0, : len(theta.intercept)] @ shares for part in _parts(block, self.room))
        gain, own = head[:, kernel.GAIN] + self._constants[kernel.FIRST_GAIN] @ shares, slice(len(head))
        corrected = []
        for shared, added in zip(
            (theta.intercept[None] - offset, theta.columns, theta.terms),
            (head[:, kernel.LEVEL][None], columns.T, terms[..., 0].T[: len(theta.terms)]),
            strict=True,
        ):
            part = shared.copy()
            part[:, own] += gain * (shared - self._multiclass * shared.mean(1, keepdims=True))[:, own]
            part[: len(added), own] += added
            corrected.append(part)
        return Coefficients(corrected[0][0] + offset, corrected[1], corrected[2], theta.fill)

    def adopt(self, source: "Corrections", count: int, numbering: "Numbering") -> None:
        """Take the first `count` seats of another model, whose features and classes have other numbers."""
        columns, slots, outputs, sign, shift, fill = numbering
        self._hold(_zeros(count, self.room), self._shared, self.room)
        self._blocks[:, : kernel.HEAD] = source._blocks[:count, : kernel.HEAD]
        self._shared[: kernel.MEAN_MARGINS] = source._shared[: kernel.MEAN_MARGINS]
        head, by_column, by_term = _parts(self._blocks, self.room)
        dropped = np.setdiff1d(np.arange(source.room.columns), columns[: self.room.columns])
        for k, old in _pairs(outputs, self.room.outputs, source.room.outputs):
            old_head, old_columns, old_terms = (p[:, old] for p in _parts(source._blocks[:count], source.room))
            head[:, k] = old_head
            gain = self._constants[kernel.FIRST_GAIN] + old_head[:, kernel.GAIN]
            head[:, k, kernel.LEVEL] += gain * shift + fill[dropped] @ old_columns[:, dropped]
            head[:, k, kernel.LEVEL] *= sign
            for j, was in _pairs(columns, self.room.columns, source.room.columns):
                by_column[:, k, j] = sign * old_columns[:, was]
            for j, was in _pairs(slots, self.room.terms, source.room.terms):
                by_term[:, k, j] = old_terms[:, was] * [[sign], [1.0]]
            self._shared[kernel.MEAN_MARGINS + k] = sign * (source._shared[kernel.MEAN_MARGINS + old] - shift)

    def state(self, count: int) -> dict[str, Any]:
        return {"blocks": self._blocks[:count], "shared": self._shared}

    def restore(self, state: dict[str, Any]) -> None:
        self._hold(_aligned(state["blocks"]), _aligned(state["shared"]), self.room)


class Numbering(NamedTuple):
    """How a model follows from another: the old number of each column, slot and output, or -1."""

    columns: Integers
    slots: Integers
    outputs: Integers
    sign: float
    """−1 if a binary model's classes have swapped."""
    shift: float
    """How far the offset of the margin has moved."""
    fill: Floats
    """The old columns' means, at which those that are left out stay."""


def _pairs(old_numbers: Integers, room: int, old_room: int) -> list[tuple[int, int]]:
    return [(new, old) for new, old in enumerate(old_numbers[:room].tolist()) if 0 <= old < old_room]


def _parts(blocks: Floats, room: Room) -> tuple[Floats, Floats, Floats]:
    """Views, each seats by outputs by its own: the parts' heads, the columns' weights, and the terms' pairs."""
    parts = blocks[:, kernel.HEAD :].reshape(len(blocks), room.outputs, kernel.part_size(*room[:2]), WIDTH)
    head, columns, terms = np.split(parts, [kernel.PART_HEAD, kernel.PART_HEAD + room.columns], axis=2)
    return head, columns, terms.reshape(len(blocks), room.outputs, room.terms, 2, WIDTH)


def _zeros(count: int, room: Room) -> Floats:
    return aligned_zeros(count * math.prod(room.block)).reshape(count, *room.block)


def _aligned(array: Floats) -> Floats:
    copy = aligned_zeros(array.size).reshape(array.shape)
    copy[...] = array
    return copy
