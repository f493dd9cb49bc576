"""All keys' corrections to one learner, laid out as `streamreg.kernels.keys.layout` describes."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.kernels.keys import layout as kernel
from streamreg.kernels.keys.fallback import fallback_part
from streamreg.kernels.keys.loop import make_keyed_loop
from streamreg.kernels.mixer import HOPELESS
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg.kernels.vector import WIDTH
from streamreg.models.blocks import aligned_zeros
from streamreg.models.contract import Coefficients
from streamreg.models.keys.directory import Seats
from streamreg.models.keys.lanes import constants_for
from streamreg.models.looped import LoopedLearner


class Room(NamedTuple):
    """What each key has weights for."""

    columns: int
    terms: int
    outputs: int

    @property
    def block(self) -> tuple[int, int]:
        return self.parts_end + kernel.moments_size(self.columns), WIDTH

    @property
    def parts_end(self) -> int:
        return kernel.HEAD + self.outputs * kernel.part_size(self.columns, self.terms)

    @property
    def bytes(self) -> int:
        return 8 * math.prod(self.block)

    @property
    def at_once(self) -> int:
        """How many keys to work on at a time, so that the copies stay small."""
        return max((1 << 22) // self.bytes, 1)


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


class Corrections:
    def __init__(self, task: str, link: str, room: Room) -> None:
        constants, handicaps = constants_for(task, link)
        self._constants, self._multiclass = _aligned(constants), task == "multiclass"
        self._blocks, self._pooled, self.room = _zeros(0, *room.block), _zeros(0, room.outputs, 2, WIDTH), room
        self._shared = _zeros(kernel.BY_OUTPUT + room.outputs * kernel.OUTPUT_SIZE)
        self._shared[: kernel.COHORT_EVENTS] = np.tile(handicaps, kernel.COHORTS)
        self._table = np.zeros(8, np.int64)
        self._describe()

    def _describe(self) -> None:
        """The loop finds the arrays through a table that never moves, so what `bind` gave stays valid."""
        arrays = self._blocks, self._shared, self._pooled, self._constants
        self._table[:] = *(array.ctypes.data for array in arrays), *self.room, len(self._pooled)

    @property
    def capacity(self) -> int:
        return len(self._blocks)

    def rebuild(self, seats: Integers, capacity: int, room: Room) -> None:
        """Keep these seats, as the first of `capacity`, each with this much room."""
        blocks, count = _zeros(capacity, *room.block), room.at_once
        for first in range(0, len(seats), count):
            old = self._blocks[seats[first : first + count]]
            new = blocks[first : first + len(old)]
            new[:, : kernel.HEAD] = old[:, : kernel.HEAD]
            _fill(new[:, room.parts_end :], old[:, self.room.parts_end :])
            for target, source in zip(_parts(new, room), _parts(old, self.room), strict=True):
                _fill(target, source)
        head, _, terms = _parts(blocks[: len(seats)], room)
        if room.columns > self.room.columns:  # The columns share a variance, and the new one needs its prior.
            head[:, :, kernel.COLUMN_VARIANCE] = 0.0
        if room.outputs > self.room.outputs:  # The key has not had a new class in all its events.
            rarity = np.log1p(blocks[: len(seats), kernel.FACTS, kernel.EVENTS, None, None])
            head[:, self.room.outputs :, kernel.LEVEL] = -rarity * self._constants[kernel.SEPARATE]
        for slot in range(self.room.terms, min(room.terms, len(self._pooled))):  # After --key-categories was raised.
            terms[:, : self.room.outputs, slot, 0] = self._pooled[slot, :, 0]
        self._shared = _grown(self._shared, kernel.BY_OUTPUT + room.outputs * kernel.OUTPUT_SIZE)
        self._pooled = _grown(self._pooled, len(self._pooled), room.outputs, 2, WIDTH)
        self._blocks, self.room = blocks, room
        self._describe()

    def pool(self, terms: int, own_terms: int) -> None:
        """Keep pooled weights for the learner's terms, from when those are more than a key may have as its own."""
        step = 1 << max(terms.bit_length() - 3, 0)  # So growing is amortised, and does not depend on the batches.
        size = -(-terms // step) * step
        if size != len(self._pooled) and (terms > own_terms or len(self._pooled)):
            self._pooled = _grown(self._pooled[:terms], size, self.room.outputs, 2, WIDTH)
            self._describe()

    def learn(self, learner: LoopedLearner, rows: Rows, targets: Floats, weights: Floats, seats: Seats) -> Floats:
        """As `Learner.learn`, which it includes. The predictions are the keys'."""
        predictions = np.empty((len(targets), learner.outputs))
        arrays = self._beside(learner, len(targets), seats, predictions)
        learner.learn_beside(make_keyed_loop, [array.ctypes.data for array in arrays], rows, targets, weights)
        return predictions

    def predict(self, learner: LoopedLearner, rows: Rows, seats: Seats) -> Floats:
        unlabelled = np.full(len(seats), math.nan)
        return self.learn(learner, rows, unlabelled, unlabelled, seats)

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

    def applied(self, seat: int, theta: Coefficients, slots: Integers, offset: float) -> Coefficients:
        """A key's θ, given the global one, the slots of its terms, and the `offset` that margins are counted from."""
        facts, outputs = self._blocks[seat, kernel.FACTS], slice(min(len(theta.intercept), self.room.outputs))
        if not facts[kernel.EVENTS]:
            return theta
        shares = self.shares(self._blocks[seat, None])[0]
        head, columns, terms = (part[0, outputs] @ shares for part in _parts(self._blocks[seat, None], self.room))
        gain = head[:, kernel.GAIN] - self._constants[kernel.SEPARATE] @ shares
        by_slot, own, pooled = np.zeros((len(slots), len(head))), slots < self.room.terms, slots < len(self._pooled)
        by_slot[pooled] = self._pooled[slots[pooled], outputs, 0] @ shares
        by_slot[own] = terms[:, slots[own], 0].T
        level = head[:, kernel.LEVEL] + gain * (offset - facts[kernel.OFFSET])
        corrected = []
        for shared, added in zip(
            (theta.intercept[None] - offset, theta.columns, theta.terms), (level[None], columns.T, by_slot), strict=True
        ):
            part = shared.copy()
            part[:, outputs] += gain * (shared - self._multiclass * shared.mean(1, keepdims=True))[:, outputs]
            part[: len(added), outputs] += added
            corrected.append(part)
        return Coefficients(corrected[0][0] + offset, corrected[1], corrected[2], theta.fill)

    def shares(self, blocks: Floats) -> Floats:
        """Keys by lanes: the shares in each key's next prediction, with the fallback's."""
        facts, sketches = blocks[:, kernel.FACTS].T, _by_output(self._shared)[:, kernel.SKETCH :][:, :WIDTH]
        cohorts = self._shared[: kernel.COHORT_EVENTS].reshape(-1, WIDTH)[facts[kernel.COHORT].astype(int)]
        scores = cohorts + blocks[:, kernel.RECENT] + blocks[:, kernel.LASTING]
        behind = scores - scores.min(1, keepdims=True)
        odds = np.exp(-behind) * (behind <= HOPELESS)
        moved = np.square(sketches - _parts(blocks, self.room)[0][:, :, kernel.LAST_SKETCH]).sum((1, 2))
        part = fallback_part(moved, facts, self._shared)[:, None]
        return np.asarray((1 - part) * odds / odds.sum(1, keepdims=True) + part * blocks[:, kernel.FALLBACK])

    def with_blocks(self, blocks: Floats) -> Self:
        """For other keys, sharing all else."""
        twin = copy.copy(self)
        twin._blocks, twin._table = _aligned(blocks), self._table.copy()
        twin._describe()
        return twin

    def adopt(self, source: "Corrections", count: int, numbering: Numbering) -> None:
        """Take the first `count` seats of another model, whose features and classes have other numbers."""
        columns, slots, outputs, sign, shift, fill = numbering
        self._blocks, signs = _zeros(count, *self.room.block), np.array([[sign], [1.0]])
        self._blocks[:, : kernel.HEAD] = source._blocks[:count, : kernel.HEAD]
        self._shared[: kernel.BY_OUTPUT] = source._shared[: kernel.BY_OUTPUT]
        head, by_column, by_term = _parts(self._blocks, self.room)
        dropped = np.setdiff1d(np.arange(source.room.columns), columns[: self.room.columns])
        pooled = np.flatnonzero((slots >= source.room.terms) & (slots < len(source._pooled)))
        for k, old in _pairs(outputs, self.room.outputs, source.room.outputs):
            old_head, old_columns, old_terms = (p[:, old] for p in _parts(source._blocks[:count], source.room))
            head[:, k] = old_head
            head[:, k, kernel.LEVEL] += fill[dropped] @ old_columns[:, dropped]
            head[:, k, [kernel.LAST_SKETCH, kernel.LEVEL]] *= sign
            for j, was in _pairs(columns, self.room.columns, source.room.columns):
                by_column[:, k, j] = sign * old_columns[:, was]
            for j, was in _pairs(slots, self.room.terms, max(source.room.terms, len(source._pooled))):
                by_term[:, k, j] = signs * (old_terms[:, was] if was < source.room.terms else source._pooled[was, old])
            still = pooled[pooled < len(self._pooled)]
            self._pooled[still, k] = signs * source._pooled[slots[still], old]
            _by_output(self._shared)[k] = sign * _by_output(source._shared)[old]
            _by_output(self._shared)[k, kernel.MEAN_MARGIN] -= sign * shift
        self._describe()

    def state(self, count: int) -> dict[str, Any]:
        return {"blocks": self._blocks[:count], "shared": self._shared, "pooled": self._pooled}

    def restore(self, state: dict[str, Any]) -> None:
        self._blocks, self._shared, self._pooled = (_aligned(state[name]) for name in ("blocks", "shared", "pooled"))
        self._describe()


def _pairs(old_numbers: Integers, room: int, old_room: int) -> list[tuple[int, int]]:
    return [(new, old) for new, old in enumerate(old_numbers[:room].tolist()) if 0 <= old < old_room]


def _by_output(shared: Floats) -> Floats:
    return shared[kernel.BY_OUTPUT :].reshape(-1, kernel.OUTPUT_SIZE)


def _parts(blocks: Floats, room: Room) -> tuple[Floats, Floats, Floats]:
    """Views, each seats by outputs by its own: the parts' heads, the columns' weights, and the terms' pairs."""
    size = kernel.part_size(room.columns, room.terms)
    parts = blocks[:, kernel.HEAD : room.parts_end].reshape(len(blocks), room.outputs, size, WIDTH)
    head, columns, terms = np.split(parts, [kernel.PART_HEAD, kernel.PART_HEAD + room.columns], axis=2)
    return head, columns, terms.reshape(len(blocks), room.outputs, room.terms, 2, WIDTH)


def _zeros(*shape: int) -> Floats:
    return aligned_zeros(math.prod(shape)).reshape(shape)


def _fill(target: Floats, source: Floats) -> None:
    target[tuple(map(slice, source.shape))] = source


def _grown(array: Floats, *shape: int) -> Floats:
    """An aligned copy, in the corner of zeros."""
    _fill(grown := _zeros(*shape), array)
    return grown


def _aligned(array: Floats) -> Floats:
    return _grown(array, *array.shape)
