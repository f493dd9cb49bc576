"""Rows that are added at one end and dropped at the other, and keep their numbers meanwhile."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Fifo:
    """Row n is `array[n - base]`, for n from `first` up to `end`."""

    def __init__(self, dtype: DTypeLike, *width: int, first: int = 0) -> None:
        self.array: NDArray[Any] = np.empty((0, *width), dtype)
        self.base = self.first = self.end = first

    @property
    def rows(self) -> NDArray[Any]:
        return self.array[self.first - self.base : self.end - self.base]

    def reserve(self, more: int) -> None:
        """Make room past `end`. Rows move now and then, at a constant cost for each one added."""
        if self.end - self.base + more > len(self.array):
            rows = self.rows
            needed = len(rows) + more
            if not 1.25 * needed <= len(self.array) <= 4 * needed:
                self.array = np.empty((2 * needed, *rows.shape[1:]), rows.dtype)
            # In pieces that do not overlap, or numpy would first copy them all.
            step = max(self.first - self.base, 4096)
            for start in range(0, len(rows), step):
                self.array[start : min(start + step, len(rows))] = rows[start : start + step]
            self.base = self.first

    def widen(self, width: int) -> None:
        """Earlier rows get NaN."""
        if width > self.array.shape[1]:
            self.array = np.pad(self.rows, ((0, 0), (0, width - self.array.shape[1])), constant_values=math.nan)
            self.base = self.first

    def extend(self, rows: NDArray[Any]) -> None:
        self.reserve(len(rows))
        self.array[self.end - self.base : self.end - self.base + len(rows)] = rows
        self.end += len(rows)
