"""A bounded sample of the events, taken by their count alone, from which bins and crosses are chosen."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamreg.features.read.terms import FAMILY, Terms
from streamreg_base.hashing import Keys
from streamreg_base.ragged import gather_rows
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
        self.events = self.taken = 0
        self.numbers = np.full((SIZE, 0), math.nan)
        """Events by the numeric columns that may be binned or crossed."""
        self.keys: Keys = np.empty((SIZE, 0), np.uint64)
        """Events by `prefixes`: the key of the event's term in that family, or 0. `values` has the terms' values."""
        self.values: Floats = np.empty((SIZE, 0))
        self.prefixes: list[str] = []
        self.targets = np.full(SIZE, math.nan)

    def __len__(self) -> int:
        return min(self.taken, SIZE)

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
        rows = (self.taken + np.arange(len(chosen))) % SIZE
        self.events, self.taken = self.events + count, self.taken + len(chosen)
        return chosen, rows

    def put_numbers(self, rows: Integers, numbers: Floats, targets: Floats) -> None:
        if (more := numbers.shape[1] - self.numbers.shape[1]) > 0:
            self.numbers = np.pad(self.numbers, ((0, 0), (0, more)), constant_values=math.nan)
        self.numbers[rows], self.targets[rows] = numbers, targets

    def put_terms(self, rows: Integers, terms: Terms, index: Integers, is_wanted: Callable[[str], bool]) -> None:
        """Store the terms of the events `index` in these rows. Of several in one family, only the last is kept."""
        self.keys[rows], self.values[rows] = 0, 0.0
        starts, found = gather_rows(terms.starts, index)
        owners = np.repeat(rows, np.diff(starts))
        families, firsts, which = np.unique(terms.spans[found, FAMILY], return_index=True, return_inverse=True)
        prefixes: Sequence[str] = [terms.families.prefixes[family] for family in families.tolist()]
        self._add_families([prefixes[at] for at in np.argsort(firsts).tolist() if is_wanted(prefixes[at])])
        columns = self._places_of(prefixes)[which]
        cells, found = (owners[columns >= 0], columns[columns >= 0]), found[columns >= 0]
        self.keys[cells], self.values[cells] = terms.keys[found], terms.values[found]

    def fill_in(self, targets: Floats, taken: int) -> None:
        """Take the labels that came late to a worker's copy of these rows. It had `taken` so many events by then."""
        is_same = np.ones(SIZE, np.bool_)
        is_same[np.arange(max(self.taken, taken - SIZE), taken) % SIZE] = False
        rows = np.flatnonzero(is_same[: len(self)] & np.isnan(self.targets[: len(self)]))
        self.targets[rows] = targets[rows]

    def merge(self, state: dict[str, Any], before: int, columns: Integers) -> tuple[Integers, Integers]:
        """Add the events that a worker took after the first `before`. Returns their rows there, and here.

        `columns` has the place here of each of its numbers, or -1.
        """
        its_rows = np.arange(max(before, state["taken"] - SIZE), state["taken"]) % SIZE
        rows, self.taken = (self.taken + np.arange(len(its_rows))) % SIZE, self.taken + len(its_rows)
        columns = columns[: state["numbers"].shape[1]]
        numbers = np.full((len(rows), max(self.numbers.shape[1], columns.max(initial=-1) + 1)), math.nan)
        numbers[:, columns[columns >= 0]] = state["numbers"][np.ix_(its_rows, np.flatnonzero(columns >= 0))]
        self.put_numbers(rows, numbers, state["targets"][its_rows])
        self._add_families(state["prefixes"])
        families = self._places_of(state["prefixes"])
        for name in ("keys", "values"):
            own = getattr(self, name)
            own[rows] = 0
            own[np.ix_(rows, families[families >= 0])] = state[name][np.ix_(its_rows, np.flatnonzero(families >= 0))]
        return its_rows, rows

    def _add_families(self, prefixes: Sequence[str]) -> None:
        self.prefixes = list(dict.fromkeys([*self.prefixes, *prefixes]))[:MAX_FAMILIES]
        if more := len(self.prefixes) - self.keys.shape[1]:
            self.keys, self.values = np.pad(self.keys, ((0, 0), (0, more))), np.pad(self.values, ((0, 0), (0, more)))

    def _places_of(self, prefixes: Sequence[str]) -> Integers:
        places = {prefix: place for place, prefix in enumerate(self.prefixes)}
        return np.array([places.get(prefix, -1) for prefix in prefixes], np.int64)

    def state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name)[: len(self)] for name in _ARRAYS}
        return {"events": self.events, "taken": self.taken, "prefixes": self.prefixes, **arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self.events, self.taken, self.prefixes = state["events"], state["taken"], list(state["prefixes"])
        self.numbers = np.full((SIZE, state["numbers"].shape[1]), math.nan)
        self.keys = np.zeros((SIZE, len(self.prefixes)), np.uint64)
        self.values = np.zeros(self.keys.shape)
        for name in _ARRAYS:
            getattr(self, name)[: len(self)] = state[name]
