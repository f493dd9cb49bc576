"""The latest rows of a stream. Rolling metrics are computed afresh from them, so nothing lingers that has left."""

import numpy as np

from streamreg_base.rows import Floats


class Window:
    def __init__(self, size: int, width: int) -> None:
        self._ring = np.zeros((size, width))
        self._pushed = 0

    def push(self, rows: Floats) -> None:
        """Rows may be wider than earlier ones, which are then padded with zeros; or narrower."""
        size, width = self._ring.shape
        if rows.shape[1] > width:
            self._ring = np.pad(self._ring, ((0, 0), (0, rows.shape[1] - width)))
        elif rows.shape[1] < width:
            rows = np.pad(rows, ((0, 0), (0, width - rows.shape[1])))
        rows = rows[-size:]
        start = self._pushed % size
        before_end = min(len(rows), size - start)
        self._ring[start : start + before_end] = rows[:before_end]
        self._ring[: len(rows) - before_end] = rows[before_end:]
        self._pushed += len(rows)

    def rows(self) -> Floats:
        """Oldest first."""
        if self._pushed <= len(self._ring):
            return self._ring[: self._pushed]
        return np.roll(self._ring, -self._pushed, axis=0)
