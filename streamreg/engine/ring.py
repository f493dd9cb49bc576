"""Rows that are added at one end and dropped at the other, and keep their numbers meanwhile."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamreg_base.rows import Integers


class Ring:
    """Row n is `array[n & mask]`, for n from `first` up to `end`. Raising `first` drops rows."""

    def __init__(self, dtype: DTypeLike, *width: int, first: int = 0) -> None:
        self.array: NDArray[Any] = np.empty((1, *width), dtype)
        self.first = self.end = first

    def __len__(self) -> int:
        return self.end - self.first

    def __getitem__(self, numbers: Integers) -> NDArray[Any]:
        return self.array.take(numbers & self.mask, axis=0)

    @property
    def mask(self) -> int:
        return len(self.array) - 1

    def parts(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Views that hold the rows in order: up to the array's end, and on from its start."""
        before_end = self.array[self.first & self.mask :][: len(self)]
        return before_end, self.array[: len(self) - len(before_end)]

    def reserve(self, more: int) -> None:
        """Make room past `end`."""
        if (needed := len(self) + more) > len(self.array):
            parts, self.end = self.parts(), self.first
            self.array = np.empty((1 << (needed - 1).bit_length(), *self.array.shape[1:]), self.array.dtype)
            for part in parts:
                self.extend(part)

    def widen(self, width: int) -> None:
        """Earlier rows get NaN."""
        if width > self.array.shape[1]:
            self.array = np.pad(self.array, ((0, 0), (0, width - self.array.shape[1])), constant_values=math.nan)

    def extend(self, rows: NDArray[Any]) -> None:
        self.reserve(len(rows))
        before_end = self.array[self.end & self.mask :][: len(rows)]
        before_end[:], self.array[: len(rows) - len(before_end)] = rows[: len(before_end)], rows[len(before_end) :]
        self.end += len(rows)
