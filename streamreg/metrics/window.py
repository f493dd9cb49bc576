"""The latest rows of a stream. Rolling metrics are computed afresh from them, so nothing lingers that has left."""

import copy
from typing import Self

import numpy as np

from streamreg.metrics.totals import TARGET
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import Floats

ENOUGH_OF_A_CLASS = 100
"""So many give a rate a standard error of a tenth of itself."""
_MAX_PARTS = 32


class Window:
    """The last `least` rows, or as many more, up to `most`, as hold enough labels of both class 0 and class 1."""

    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most
        self.clear()

    def clear(self) -> None:
        self._parts: list[tuple[Floats, float]] = []
        """The rows as they were pushed, which never change, and the sum of each part's labels."""

    def __deepcopy__(self, _: object) -> Self:
        """Copies share the parts. The list is replaced, never changed."""
        return copy.copy(self)

    def wanted(self, labels: Floats) -> int:
        """How many of the last of these events a window would hold."""
        if self._least == self._most:
            return min(len(labels), self._most)
        return _reach(np.ascontiguousarray(labels[-self._most :]), self._least)

    def push(self, rows: Floats) -> None:
        """It keeps the array. Rows may be wider than others, which are then padded with zeros."""
        parts, count, ones = [], 0, 0.0
        for part in (self._part(rows), *self._parts[::-1]):
            parts.append(part)
            count, ones = count + len(part[0]), ones + part[1]
            if count >= self._most or _is_enough(count, ones, self._least):
                break
        self._parts = parts[::-1]
        if len(parts) > _MAX_PARTS:
            self.rows()

    def rows(self) -> Floats:
        """Oldest first. It joins the parts."""
        if not (parts := [own for own, _ in self._parts]):
            return np.empty((0, TARGET + 1))
        width = max(own.shape[1] for own in parts)
        rows = parts[0] if len(parts) == 1 else np.concatenate([widened(own, width) for own in parts])
        rows = rows[len(rows) - self.wanted(rows[:, TARGET]) :]
        self._parts = [self._part(rows)]
        return rows

    def _part(self, rows: Floats) -> tuple[Floats, float]:
        return rows, float(rows[:, TARGET].sum()) if self._least < self._most else 0.0


class Sample(Window):
    """Every row, while they fit in so many numbers. Then a random half of all that came, a quarter, and so on."""

    def __init__(self, numbers: int) -> None:
        self._numbers, self._chance, self._random = numbers, 1.0, np.random.default_rng(0)
        self._drawn: list[tuple[Floats, Floats]] = []
        """Rows of one width, and each one's draw. A row is kept while its draw is below the chance."""
        self._size = 0

    def wanted(self, labels: Floats) -> int:
        return len(labels)

    def push(self, rows: Floats) -> None:
        self._drawn.append(self._thinned(rows, self._random.random(len(rows))))
        self._size += self._drawn[-1][0].size
        while self._size > self._numbers:
            self._chance /= 2
            for at, part in enumerate(self._drawn):
                self._drawn[at] = self._thinned(*part)
            self._size = sum(own.size for own, _ in self._drawn)

    def rows(self) -> Floats:
        if len(self._drawn) > 1:
            rows, draws = map(np.concatenate, zip(*self._drawn, strict=True))
            self._drawn = [(rows, draws)]
        return self._drawn[0][0] if self._drawn else np.empty((0, TARGET + 1))

    def _thinned(self, rows: Floats, draws: Floats) -> tuple[Floats, Floats]:
        return (rows, draws) if self._chance == 1 else (rows[draws < self._chance], draws[draws < self._chance])


def widened(rows: Floats, width: int) -> Floats:
    return rows if rows.shape[1] >= width else np.pad(rows, ((0, 0), (0, width - rows.shape[1])))


@jitable
def _is_enough(count: int, ones: float, least: int) -> bool:
    return count >= least and ENOUGH_OF_A_CLASS <= ones <= count - ENOUGH_OF_A_CLASS


@compiled
def _reach(labels: Floats, least: int) -> int:
    ones = 0.0
    for count in range(1, len(labels) + 1):
        ones += labels[len(labels) - count]
        if _is_enough(count, ones, least):
            return count
    return len(labels)
