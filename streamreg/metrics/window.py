"""The latest rows of a stream. Rolling metrics are computed afresh from them, so nothing lingers that has left."""

import copy
from typing import Self

import numpy as np

from streamreg.metrics.totals import TARGET
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats

ENOUGH_OF_A_CLASS = 100
"""So many give a rate a standard error of a tenth of itself."""


class Window:
    """The last `least` rows, or as many more, up to `most`, as hold enough labels of both class 0 and class 1."""

    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most
        self.clear()

    def clear(self) -> None:
        self._buffer, self._end = np.empty((0, TARGET + 1)), 0

    def __deepcopy__(self, _: object) -> Self:
        """A row is never written twice, so copies share them. A copy has no spare room, and moves if it is pushed."""
        twin = copy.copy(self)
        twin._buffer = self.rows()
        twin._end = len(twin._buffer)
        return twin

    def wanted(self, labels: Floats) -> int:
        """How many of the last of these events a window would hold."""
        if self._least == self._most:
            return min(len(labels), self._most)
        return _reach(np.ascontiguousarray(labels[-self._most :]), self._least)

    def push(self, rows: Floats) -> None:
        """Rows may be wider than earlier ones, which are then padded with zeros; or narrower."""
        size, width = self._buffer.shape
        if self._end + len(rows) > size or rows.shape[1] > width:
            kept = self.rows()
            self._buffer = np.zeros((2 * len(kept) + 2 * len(rows), max(width, rows.shape[1])))
            self._buffer[: len(kept), :width], self._end = kept, len(kept)
        self._buffer[self._end : self._end + len(rows), : rows.shape[1]] = rows
        self._end += len(rows)

    def rows(self) -> Floats:
        """Oldest first."""
        return self._buffer[self._end - self.wanted(self._buffer[: self._end, TARGET]) : self._end]


class Sample(Window):
    """Every row, while they fit in so many numbers. Then a random half of all that came, a quarter, and so on."""

    def __init__(self, numbers: int) -> None:
        self._numbers, self._chance, self._random = numbers, 1.0, np.random.default_rng(0)
        self._parts: list[tuple[Floats, Floats]] = []
        """Rows of one width, and each one's draw. A row is kept while its draw is below the chance."""
        self._size = 0

    def wanted(self, labels: Floats) -> int:
        return len(labels)

    def push(self, rows: Floats) -> None:
        self._parts.append(self._thinned(rows, self._random.random(len(rows))))
        self._size += self._parts[-1][0].size
        while self._size > self._numbers:
            self._chance /= 2
            for at, part in enumerate(self._parts):
                self._parts[at] = self._thinned(*part)
            self._size = sum(own.size for own, _ in self._parts)

    def rows(self) -> Floats:
        if len(self._parts) > 1:
            rows, draws = map(np.concatenate, zip(*self._parts, strict=True))
            self._parts = [(rows, draws)]
        return self._parts[0][0] if self._parts else np.empty((0, TARGET + 1))

    def _thinned(self, rows: Floats, draws: Floats) -> tuple[Floats, Floats]:
        return (rows, draws) if self._chance == 1 else (rows[draws < self._chance], draws[draws < self._chance])


@compiled
def _reach(labels: Floats, least: int) -> int:
    ones = 0.0
    for count in range(1, len(labels) + 1):
        ones += labels[len(labels) - count]
        if count >= least and ENOUGH_OF_A_CLASS <= ones <= count - ENOUGH_OF_A_CLASS:
            return count
    return len(labels)
