"""A bounded sample of the events, taken by their count alone, from which bins and crosses are chosen."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamreg.features.terms import FAMILY, Terms
from streamreg.kernels.rows import Floats, Integers

SIZE = 2048
FIRST_REVIEW, LONGEST_PERIOD = 32, 1 << 16
"""Reviews come after 32, 64, 128, ... events, and in the end at this period."""
MAX_CATEGORIES = 64
"""Columns of categories."""


class Sample:
    """Each period between two reviews replaces at most half of it."""

    def __init__(self) -> None:
        self.events = self._taken = 0
        self.numbers = np.full((SIZE, 0), math.nan)
        """By the columns that are asked for."""
        self.categories = np.empty((SIZE, 0), np.uint64)
        """The keys of terms, or 0, by `prefixes`."""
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
        counts = np.arange(self.events, self.events + count)
        # One of each stride, at a place that wanders, or a stream's own rhythm could hide values.
        chosen = np.flatnonzero(
            counts % stride == (counts // stride * 0.6180339887498949 % 1 * stride).astype(np.int64)
        )
        rows = (self._taken + np.arange(len(chosen))) % SIZE
        self.events, self._taken = self.events + count, self._taken + len(chosen)
        return chosen, rows

    def put_numbers(self, rows: Integers, numbers: Floats, targets: Floats) -> None:
        if (more := numbers.shape[1] - self.numbers.shape[1]) > 0:
            self.numbers = np.pad(self.numbers, ((0, 0), (0, more)), constant_values=math.nan)
        self.numbers[rows], self.targets[rows] = numbers, targets

    def put_categories(self, rows: Integers, terms: Terms, index: Integers, is_category: Callable[[str], bool]) -> None:
        """Of a set, the last member stands for all."""
        self.categories[rows] = 0
        counts = terms.starts[index + 1] - terms.starts[index]
        found = np.repeat(terms.starts[index + 1] - np.cumsum(counts), counts) + np.arange(counts.sum())
        owners = np.repeat(rows, counts)
        families, firsts, which = np.unique(terms.spans[found, FAMILY], True, True)
        prefixes: Sequence[str] = [terms.families.prefixes[family] for family in families.tolist()]
        for at in np.argsort(firsts).tolist():
            if len(self.prefixes) < MAX_CATEGORIES and prefixes[at] not in self.prefixes and is_category(prefixes[at]):
                self.prefixes.append(prefixes[at])
                self.categories = np.pad(self.categories, ((0, 0), (0, 1)))
        places = {prefix: place for place, prefix in enumerate(self.prefixes)}
        columns = np.array([places.get(prefix, -1) for prefix in prefixes], np.int64)[which]
        self.categories[owners[columns >= 0], columns[columns >= 0]] = terms.keys[found[columns >= 0]]

    def state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name)[: len(self)] for name in ("numbers", "categories", "targets")}
        return {"events": self.events, "taken": self._taken, "prefixes": self.prefixes, **arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self.events, self._taken, self.prefixes = state["events"], state["taken"], list(state["prefixes"])
        self.numbers = np.full((SIZE, state["numbers"].shape[1]), math.nan)
        self.categories = np.zeros((SIZE, len(self.prefixes)), np.uint64)
        for name in ("numbers", "categories", "targets"):
            getattr(self, name)[: len(self)] = state[name]
