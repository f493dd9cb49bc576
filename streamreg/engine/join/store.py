"""The features of held events, by the numbers of their entries."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join.fifo import Fifo
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg_connectors.compiled import compiled


class RowStore:
    def __init__(self) -> None:
        self._numbers, self._starts = Fifo(np.float64, 0), Fifo(np.int64)
        self._slots, self._values = Fifo(np.int32), Fifo(np.float64)
        self._starts.extend(np.zeros(1, np.int64))

    @property
    def first(self) -> int:
        return self._numbers.first

    def gather(self, entries: Integers, rows: Rows, picks: Integers) -> Rows:
        """For each step, the row that it picks; or, where it picks -1, the row of its entry."""
        self._numbers.widen(rows.numbers.shape[1])
        first = self._numbers.first
        starts = self._starts.rows
        stored = Rows(self._numbers.rows, starts, self._slots.array, self._values.array)
        return _gathered(rows, picks, stored, entries - first, self._slots.base)

    def append(self, rows: Rows) -> None:
        """The rows' `starts` begin at 0."""
        self._numbers.widen(rows.numbers.shape[1])
        self._numbers.extend(rows.numbers)
        self._starts.extend(rows.starts[1:] + self._slots.end)
        self._slots.extend(rows.slots)
        self._values.extend(rows.values)

    def drop_before(self, entry: int) -> None:
        self._numbers.first = self._starts.first = entry
        self._slots.first = self._values.first = int(self._starts.rows[0])

    def take(self, entries: Integers) -> Rows:
        nothing = Rows(self._numbers.rows[:0], np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0))
        return self.gather(entries, nothing, np.full(len(entries), -1))


def take(rows: Rows, picks: Integers) -> Rows:
    return _gathered(rows, picks, rows, picks, 0)


def spread(rows: Rows, places: NDArray[np.bool_]) -> Rows:
    """The rows at these places, and rows without features between them."""
    starts = rows.starts[np.append(0, np.cumsum(places))]
    return rows._replace(numbers=spread_values(rows.numbers, places), starts=starts)


def spread_values(values: NDArray[Any], places: NDArray[np.bool_], filler: Any = math.nan) -> NDArray[Any]:
    """`filler` is one value, or one for each other place."""
    result = np.empty((len(places), *values.shape[1:]), values.dtype)
    result[places], result[~places] = values, filler
    return result


def _gathered(rows: Rows, picks: Integers, others: Rows, other_picks: Integers, other_base: int) -> Rows:
    starts = np.zeros(len(picks) + 1, np.int64)
    _count_terms(rows.starts, picks, others.starts, other_picks, starts)
    numbers = np.empty((len(picks), rows.numbers.shape[1]))
    gathered = Rows(numbers, starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
    _copy(*rows, picks, 0, *gathered)
    _copy(*others, np.where(picks < 0, other_picks, -1), other_base, *gathered)
    return gathered


@compiled
def _count_terms(
    starts: Integers, picks: Integers, other_starts: Integers, other_picks: Integers, out: Integers
) -> None:
    for step in range(len(picks)):
        pick, other = picks[step], other_picks[step]
        count = starts[pick + 1] - starts[pick] if pick >= 0 else other_starts[other + 1] - other_starts[other]
        out[step + 1] = out[step] + count


@compiled
def _copy(
    numbers: Floats,
    starts: Integers,
    slots: NDArray[np.int32],
    values: Floats,
    picks: Integers,
    base: int,
    out_numbers: Floats,
    out_starts: Integers,
    out_slots: NDArray[np.int32],
    out_values: Floats,
) -> None:
    for step, pick in enumerate(picks):
        if pick >= 0:
            for column in range(numbers.shape[1]):
                out_numbers[step, column] = numbers[np.uint64(pick), column]
            shift = starts[pick] - base - out_starts[step]
            for term in range(out_starts[step], out_starts[step + 1]):
                out_slots[term], out_values[term] = slots[term + shift], values[term + shift]
