"""Events as learners read them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_MAGNITUDE = 1e100
"""An event with a larger number is rejected before it becomes a row, so squares and their sums stay finite."""


class Shape(NamedTuple):
    columns: int
    terms: int
    classes: int


class Rows(NamedTuple):
    """Dense columns, which are centred and scaled, beside sparse terms, which are only scaled.

    Column j means one feature for good, and slot s until terms are evicted. Every array is C-contiguous and writable.
    """

    numbers: Floats
    """Rows by columns. NaN is missing, and stands for the column's running mean."""
    starts: Integers
    """Row i's terms are `starts[i]:starts[i + 1]` of the next two arrays. `starts[0]` need not be 0."""
    slots: NDArray[np.int32]
    """A slot may repeat within a row, as when hashes collide."""
    values: Floats
    """1 for a category or a word."""

    def between(self, first: int, last: int) -> "Rows":
        return Rows(self.numbers[first:last], self.starts[first : last + 1], self.slots, self.values)

    def without_slots_from(self, limit: int) -> "Rows":
        """`slots` and `values` keep their length."""
        first, last = self.starts[0], self.starts[-1]
        kept = first + np.flatnonzero(self.slots[first:last] < limit)
        slots, values = np.empty_like(self.slots), np.empty_like(self.values)
        slots[: len(kept)], values[: len(kept)] = self.slots[kept], self.values[kept]
        return Rows(self.numbers, np.searchsorted(kept, self.starts), slots, values)
