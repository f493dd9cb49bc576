"""The features of held events, by the numbers of their entries."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.ring import Ring
from streamreg.learners.renumbering import renumber_ring, renumber_rows
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Integers, Rows

Masks = tuple[int, int, int]
"""Of the rings that hold some rows' numbers, starts and terms."""
_UNWRAPPED: Masks = (-1, -1, -1)


class RowStore:
    def __init__(self) -> None:
        self._numbers, self._starts = Ring(np.float64, 0), Ring(np.int64)
        self._slots, self._values = Ring(np.int32), Ring(np.float64)
        self._starts.extend(np.zeros(1, np.int64))

    def gather(self, entries: Integers, rows: Rows, picks: Integers) -> Rows:
        """For each step, the row that it picks; or, where it picks -1, the row of its entry."""
        self._numbers.widen(rows.numbers.shape[1])
        stored = Rows(self._numbers.array, self._starts.array, self._slots.array, self._values.array)
        return _gathered(rows, picks, stored, entries, (self._numbers.mask, self._starts.mask, self._slots.mask))

    def append(self, rows: Rows) -> None:
        first, last = rows.starts[0], rows.starts[-1]
        self._numbers.widen(rows.numbers.shape[1])
        self._numbers.extend(rows.numbers)
        self._starts.extend(rows.starts[1:] + (self._slots.end - first))
        self._slots.extend(rows.slots[first:last])
        self._values.extend(rows.values[first:last])

    def drop_before(self, entry: int) -> None:
        self._numbers.first = self._starts.first = entry
        self._slots.first = self._values.first = int(self._starts.array[entry & self._starts.mask])

    def renumber_terms(self, places: Integers) -> None:
        starts, slots = self._starts, self._slots
        first, last = self._numbers.first, self._numbers.end
        renumber_ring(starts.array, slots.array, self._values.array, (starts.mask, slots.mask), first, last, places)
        slots.end = self._values.end = int(starts.array[last & starts.mask])

    def take(self, entries: Integers) -> Rows:
        nothing = Rows(self._numbers.array[:0], np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0))
        return self.gather(entries, nothing, np.full(len(entries), -1))


def take(rows: Rows, picks: Integers) -> Rows:
    return _gathered(rows, picks, rows, picks, _UNWRAPPED)


def renumbered(rows: Rows, columns: Integers, slots: Integers) -> Rows:
    """With only these columns and slots, numbered in this order. A column that the rows lack is missing."""
    numbers = np.full((len(rows.numbers), len(columns)), math.nan)
    present = (columns >= 0) & (columns < rows.numbers.shape[1])
    numbers[:, present] = rows.numbers[:, columns[present]]
    new_slots = np.full(max(slots.max(initial=0), rows.slots.max(initial=0)) + 1, -1)
    new_slots[slots] = np.arange(len(slots))
    return with_places(rows._replace(numbers=numbers), new_slots)


def with_places(rows: Rows, places: Integers) -> Rows:
    """With each term in its slot's place, and without those whose place is -1."""
    starts, slots, values = rows.starts.copy(), rows.slots.copy(), rows.values.copy()
    renumber_rows(starts, slots, values, places)
    return Rows(rows.numbers, starts, slots[: starts[-1]], values[: starts[-1]])


def spread_starts(starts: NDArray[Any], places: NDArray[np.bool_]) -> NDArray[Any]:
    """The bounds of runs that are at these places, with empty runs between them."""
    return np.take(starts, np.append(0, np.cumsum(places)))


def spread(values: NDArray[Any], places: NDArray[np.bool_], filler: Any = math.nan) -> NDArray[Any]:
    """The values at these places. `filler` is one value, or one for each other place."""
    result = np.empty((len(places), *values.shape[1:]), values.dtype)
    result[places], result[~places] = values, filler
    return result


def _gathered(rows: Rows, picks: Integers, others: Rows, other_picks: Integers, masks: Masks) -> Rows:
    starts = np.zeros(len(picks) + 1, np.int64)
    _count_terms(rows.starts, picks, others.starts, other_picks, masks[1], starts)
    numbers = np.empty((len(picks), rows.numbers.shape[1]))
    gathered = Rows(numbers, starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
    _copy(*rows, _UNWRAPPED, picks, *gathered)
    _copy(*others, masks, np.where(picks < 0, other_picks, -1), *gathered)
    return gathered


@compiled
def _count_terms(
    starts: Integers, picks: Integers, other_starts: Integers, other_picks: Integers, mask: int, out: Integers
) -> None:
    for step in range(len(picks)):
        pick, other = picks[step], other_picks[step]
        if pick >= 0:
            out[step + 1] = out[step] + starts[pick + 1] - starts[pick]
        else:
            out[step + 1] = out[step] + other_starts[(other + 1) & mask] - other_starts[other & mask]


@compiled
def _copy(
    numbers: Floats,
    starts: Integers,
    slots: NDArray[np.int32],
    values: Floats,
    masks: Masks,
    picks: Integers,
    out_numbers: Floats,
    out_starts: Integers,
    out_slots: NDArray[np.int32],
    out_values: Floats,
) -> None:
    row_mask, start_mask, term_mask = masks
    for step, pick in enumerate(picks):
        if pick >= 0:
            for column in range(numbers.shape[1]):
                out_numbers[step, column] = numbers[np.uint64(pick & row_mask), column]
            shift = starts[pick & start_mask] - out_starts[step]
            for term in range(out_starts[step], out_starts[step + 1]):
                place = np.uint64((term + shift) & term_mask)
                out_slots[term], out_values[term] = slots[place], values[place]
