"""Naive forecasts to compare a model with: the last label, and the mean or the classes' shares.

They know what the model knew: the labels that were learned before the event came. Under `--by` those are the labels of
the event's key, if it had any.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, jitable
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

# The columns of a row that sums up some labels: how many there were, the last one, and their mean or commonest class.
# MASS is a regression's total weight, or how often a class label repeated the last one. From COUNT on are the classes'
# counts. A forecast is such a row, with only the count of its event's class.
EVENTS, LAST, USUAL, MASS, COUNT = range(5)
_NO_ROWS, _NO_KEYS = np.empty(0, np.int64), np.empty(0, np.uint64)


class Memos(NamedTuple):
    """What is held with events until their labels come. An event writes its row, and its label reads it."""

    table: Floats
    rows: Integers
    """For each step, or -1. A row of NaN says nothing."""


class Baselines:
    def __init__(self, classifies: bool) -> None:
        self._classifies = classifies
        self._known = np.zeros((1, COUNT))
        """The first row is of all labels, and each other one is of a key's."""
        self._keys: Keys = np.zeros(1, np.uint64)

    @property
    def memo_size(self) -> int:
        return int(self._known.shape[1])

    def reserve(self, classes: int, keys: int = 0) -> None:
        rows, columns = self._known.shape
        more_rows = max(keys + 1 - rows, rows // 2) if keys >= rows else 0
        if (more_columns := max(COUNT + classes - columns, 0)) or more_rows:
            self._known = np.pad(self._known, ((0, more_rows), (0, more_columns)))
            self._keys = np.pad(self._keys, (0, more_rows))

    def forecast(
        self,
        targets: Floats,
        weights: Floats,
        slots: NDArray[Any] = _NO_ROWS,
        keys: Keys = _NO_KEYS,
        memos: Memos | None = None,
    ) -> Floats:
        """For each labelled step, what was known when its event came; then its label is taken in.

        Under `--by`, each step has the hash of its key, and the key's slot or -1. The classes must be reserved.
        """
        self.reserve(0, int(slots.max(initial=-1)) + 1)
        forecasts = np.empty((len(targets), COUNT + self._classifies))
        own = self._known, self._keys, *(memos or Memos(self._known[:0], _NO_ROWS))
        return forecasts[: _forecast(*own, targets, weights, slots.astype(np.int64), keys, forecasts)]

    def state(self) -> dict[str, Any]:
        used = np.flatnonzero(self._keys).max(initial=0) + 1
        return {"known": self._known[:used], "keys": self._keys[:used]}

    def restore(self, state: dict[str, Any]) -> None:
        self._known, self._keys = state["known"].copy(), state["keys"].copy()

    def keep_keys(self, kept: Integers) -> None:
        """These key slots become the first ones, and the others go."""
        self.reserve(0, int(kept.max(initial=-1)) + 1)
        rows = np.append(0, kept + 1)
        self._known, self._keys = self._known[rows], self._keys[rows]

    def of_all(self) -> dict[str, Any]:
        """A state without the keys."""
        return {"known": self._known[:1], "keys": self._keys[:1]}

    def take_keys(self, other: "Baselines") -> None:
        """Take over another's rows for the keys, without copying them. The other must not be used again."""
        other.reserve(self.memo_size - COUNT)
        other._known[0] = np.pad(self._known[0], (0, other.memo_size - self.memo_size))
        self._known, self._keys = other._known, other._keys

    def key_rows(self, slots: Integers) -> dict[str, Any]:
        self.reserve(0, int(slots.max(initial=-1)) + 1)
        return {"known": self._known[slots + 1], "keys": self._keys[slots + 1]}

    def put_key_rows(self, slots: Integers, rows: dict[str, Any]) -> None:
        self.reserve((width := rows["known"].shape[1]) - COUNT, int(slots.max(initial=-1)) + 1)
        self._known[slots + 1] = np.pad(rows["known"], ((0, 0), (0, self.memo_size - width)))
        self._keys[slots + 1] = rows["keys"]

    def merge(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> None:
        """Add the labels of workers that began from this state. Each sends `of_all`, and keeps its keys."""
        before = self._known[0].copy()
        self.reserve(max(int(own.max(initial=-1)) + 1 for own in classes) * self._classifies)
        known = self._known[0]
        for state, own in zip(states, classes, strict=True):
            after = state["known"][0]
            gained = after - np.pad(before, (0, len(after) - len(before)))
            known[[EVENTS, MASS]] += gained[[EVENTS, MASS]]
            if gained[EVENTS]:
                known[LAST] = own[int(after[LAST])] if self._classifies else after[LAST]
            if self._classifies:
                placed = np.flatnonzero(own[: len(gained) - COUNT] >= 0)
                np.add.at(known, COUNT + own[placed], gained[COUNT + placed])
                known[USUAL] = known[COUNT:].argmax() if known[EVENTS] else 0
            elif gained[MASS] > 0:
                moved = after[MASS] * gained[USUAL] + gained[MASS] * (before[USUAL] - known[USUAL])
                known[USUAL] += moved / known[MASS]


@jitable
def _take_in(known: Floats, row: int, target: float, weight: float, repeated: bool, classifies: bool) -> None:
    known[row, EVENTS] += 1
    known[row, LAST] = target
    if classifies:
        known[row, MASS] += repeated
        known[row, COUNT + int(target)] += 1
        if known[row, COUNT + int(target)] > known[row, COUNT + int(known[row, USUAL])]:
            known[row, USUAL] = target
    elif weight > 0:
        known[row, MASS] += weight
        known[row, USUAL] += weight / known[row, MASS] * (target - known[row, USUAL])


@compiled
def _forecast(
    known: Floats,
    known_keys: Keys,
    memos: Floats,
    memo_rows: Integers,
    targets: Floats,
    weights: Floats,
    slots: Integers,
    keys: Keys,
    forecasts: Floats,
) -> int:
    classifies, count = forecasts.shape[1] > COUNT, 0
    for step in range(len(targets)):
        target, memo = targets[step], memo_rows[step] if len(memo_rows) else -1
        own = slots[step] + 1 if len(slots) else 0
        row = own if own and known_keys[own] == keys[step] else 0
        if math.isnan(target):
            for column in range(known.shape[1] if memo >= 0 else 0):
                memos[memo, column] = known[row, column]
            continue
        is_held = memo >= 0 and not math.isnan(memos[memo, EVENTS])
        for column in range(COUNT):
            forecasts[count, column] = memos[memo, column] if is_held else known[row, column]
        if classifies:
            seen = memos[memo, COUNT + int(target)] if is_held else known[row, COUNT + int(target)]
            forecasts[count, COUNT] = 0.0 if math.isnan(seen) else seen
        repeated = forecasts[count, EVENTS] > 0 and forecasts[count, LAST] == target
        count += 1
        _take_in(known, 0, target, weights[step], repeated, classifies)
        if own:
            if row != own:  # The slot is new, or was another key's.
                known_keys[own] = keys[step]
                for column in range(known.shape[1]):
                    known[own, column] = 0.0
            _take_in(known, own, target, weights[step], repeated, classifies)
    return count
