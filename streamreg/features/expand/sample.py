"""A bounded sample of the events, taken by their count alone, from which bins and crosses are chosen."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamreg.features.read.terms import FAMILY, Terms
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

SIZE = 4096
RUN = 8
"""Events are taken in runs of this many."""
FIRST_REVIEW, LONGEST_PERIOD = 32, 1 << 20
"""Reviews come after 32, 64, 128, ... events, and in the end at this period."""
MAX_FAMILIES = 64
"""The most categorical columns and sparse features that are sampled."""
_ARRAYS = ("numbers", "keys", "values", "targets")


class EventSample:
    """At each review, bins and crosses are chosen from it. At most half of it is replaced between two reviews."""

    def __init__(self) -> None:
        self.events = self._taken = 0
        self.numbers = np.full((SIZE, 0), math.nan)
        """Events by the numeric columns that may be binned or crossed."""
        self.keys: Keys = np.empty((SIZE, 0), np.uint64)
        """Events by `prefixes`: the key of the event's term in that family, or 0. `values` has the terms' values."""
        self.values: Floats = np.empty((SIZE, 0))
        self.prefixes: list[str] = []
        self.targets = np.full(SIZE, math.nan)

    def __len__(self) -> int:
        return min(self._taken, SIZE)

    @property
    def until_review(self) -> int:
        return self._period - self.events % self._period

    @property
    def _period(self) -> int:
        return min(max(1 << self.events.bit_length() >> 1, FIRST_REVIEW), LONGEST_PERIOD)

    def choose(self, count: int) -> tuple[Integers, Integers]:
        """Of the next events, which must not pass a review: those to take, and the sample's row for each."""
        stride = max(2 * self._period // SIZE, 1)
        strides, runs = np.divmod(np.arange(self.events, self.events + count) // RUN, stride)
        # One run of each stride, at a place that wanders, lest a periodic stream show only some of its values.
        chosen = np.flatnonzero(runs == (strides * 40503 & 0xFFFF) * stride >> 16)
        rows = (self._taken + np.arange(len(chosen))) % SIZE
        self.events, self._taken = self.events + count, self._taken + len(chosen)
        return chosen, rows

    def put_numbers(self, rows: Integers, numbers: Floats, targets: Floats) -> None:
        if (more := numbers.shape[1] - self.numbers.shape[1]) > 0:
            self.numbers = np.pad(self.numbers, ((0, 0), (0, more)), constant_values=math.nan)
        self.numbers[rows], self.targets[rows] = numbers, targets

    def put_terms(self, rows: Integers, terms: Terms, index: Integers, is_wanted: Callable[[str], bool]) -> None:
        """Store the terms of the events `index` in these rows. Of several in one family, only the last is kept."""
        self.keys[rows], self.values[rows] = 0, 0.0
        counts = terms.starts[index + 1] - terms.starts[index]
        found = np.repeat(terms.starts[index + 1] - np.cumsum(counts), counts) + np.arange(counts.sum())
        owners = np.repeat(rows, counts)
        families, firsts, which = np.unique(terms.spans[found, FAMILY], True, True)
        prefixes: Sequence[str] = [terms.families.prefixes[family] for family in families.tolist()]
        for at in np.argsort(firsts).tolist():
            if len(self.prefixes) < MAX_FAMILIES and prefixes[at] not in self.prefixes and is_wanted(prefixes[at]):
                self.prefixes.append(prefixes[at])
        if more := len(self.prefixes) - self.keys.shape[1]:
            self.keys, self.values = np.pad(self.keys, ((0, 0), (0, more))), np.pad(self.values, ((0, 0), (0, more)))
        places = {prefix: place for place, prefix in enumerate(self.prefixes)}
        columns = np.array([places.get(prefix, -1) for prefix in prefixes], np.int64)[which]
        cells, found = (owners[columns >= 0], columns[columns >= 0]), found[columns >= 0]
        self.keys[cells], self.values[cells] = terms.keys[found], terms.values[found]

    def state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name)[: len(self)] for name in _ARRAYS}
        return {"events": self.events, "taken": self._taken, "prefixes": self.prefixes, **arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self.events, self._taken, self.prefixes = state["events"], state["taken"], list(state["prefixes"])
        self.numbers = np.full((SIZE, state["numbers"].shape[1]), math.nan)
        self.keys = np.zeros((SIZE, len(self.prefixes)), np.uint64)
        self.values = np.zeros(self.keys.shape)
        for name in _ARRAYS:
            getattr(self, name)[: len(self)] = state[name]
