"""The keys' corrections as a server needs them. Nothing more is learned, so each key's lanes are mixed into one."""

import numpy as np

from streamreg.kernels.keys import layout as kernel
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg.models.contract import Coefficients
from streamreg.models.keys.corrections import Corrections
from streamreg.models.keys.directory import Seats
from streamreg.models.looped import LoopedLearner


class MixedCorrections:
    """About a quarter of the size. For each call, the keys that it asks for get their mixture in every lane."""

    def __init__(self, source: Corrections, count: int) -> None:
        room, blocks = source.room, source.state(count)["blocks"]
        self._rest = source.with_blocks(blocks[:0])
        self._rest.restore(source.state(0))  # A copy, as the source goes on learning.
        # What decides the shares stays whole, as the pooled weights are mixed anew.
        sketches = range(kernel.HEAD + kernel.LAST_SKETCH, room.parts_end, kernel.part_size(room.columns, room.terms))
        self._whole = [*range(kernel.HEAD), *sketches]
        self._kept, self._mixed = blocks[:, self._whole], np.empty(blocks.shape[:2])
        for first in range(0, count, room.at_once):
            some = blocks[first : first + room.at_once]
            np.matmul(some, source.shares(some)[..., None], out=self._mixed[first : first + len(some), :, None])

    def predict(self, learner: LoopedLearner, rows: Rows, seats: Seats) -> Floats:
        parts = []
        for first in range(0, max(len(seats), 1), self._rest.room.at_once):
            some = seats[first : first + self._rest.room.at_once]
            known, places = some != kernel.NOBODY, some.copy()
            places[known] = np.arange(np.count_nonzero(known))
            parts.append(self._unmixed(some[known]).predict(learner, rows.between(first, first + len(some)), places))
        return np.concatenate(parts)

    def applied(self, seat: int, theta: Coefficients, slots: Integers, offset: float) -> Coefficients:
        return self._unmixed(np.array([seat], np.int32)).applied(0, theta, slots, offset)

    def _unmixed(self, seats: Seats) -> Corrections:
        blocks = np.repeat(self._mixed[seats, :, None], self._kept.shape[2], axis=2)
        blocks[:, self._whole] = self._kept[seats]
        return self._rest.with_blocks(blocks)
