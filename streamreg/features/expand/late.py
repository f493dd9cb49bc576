"""Gives the sample of `--expand` the labels that come apart from their events."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from streamreg.features.expand.sample import SIZE
from streamreg_base.compiled import compiled
from streamreg_base.hash_table import ABSENT, Table, find, index_at, put, remove, table_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

_PLACES = 1 << 16


class LateLabels(NamedTuple):
    """An early label waits in a table by hash, where a later one may replace it. That just thins the sample."""

    ids: Keys
    """The id in each row of the sample."""
    rows: Table
    """An id's row in the sample."""
    early_ids: Keys
    """The ids of labels that came before their events."""
    early_targets: Floats

    @classmethod
    def empty(cls) -> Self:
        ids, early_ids = np.zeros(SIZE, np.uint64), np.zeros(_PLACES, np.uint64)
        return cls(ids, table_of(ids, SIZE), early_ids, np.zeros(_PLACES))

    def state(self) -> dict[str, Any]:
        return {"ids": self.ids, "early_ids": self.early_ids, "early_targets": self.early_targets}

    def merged(self, state: dict[str, Any], base: Self, its_rows: Integers, rows: Integers) -> Self:
        """With the early labels that a worker has had since `base`, and the ids of its new rows, here at `rows`."""
        ids, is_other = self.ids.copy(), state["early_ids"] != base.early_ids
        ids[rows] = state["ids"][its_rows]
        early = {name: np.where(is_other, state[name], getattr(self, name)) for name in ("early_ids", "early_targets")}
        return self.from_state({"ids": ids, **early})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        ids = state["ids"].copy()
        return cls(ids, table_of(ids, SIZE), state["early_ids"].copy(), state["early_targets"].copy())


@compiled
def match_labels(late: LateLabels, ids: Keys, targets: Floats, rows: Integers, sampled: Floats) -> None:
    """Fill in the `sampled` targets. `rows` has each record's row in the sample, or -1."""
    sampled_ids, sampled_rows, early_ids, early_targets = late
    for record in range(len(ids)):
        key, target, row = ids[record], targets[record], rows[record]
        place = key % np.uint64(_PLACES)
        if row >= 0:
            is_early = math.isnan(target) and key != 0 and early_ids[place] == key
            sampled[row] = early_targets[place] if is_early else target
            remove(sampled_rows, sampled_ids[row], row)
            sampled_ids[row] = key
            if key != 0:
                slot = find(sampled_rows, key)
                earlier = index_at(sampled_rows, slot)
                if earlier != ABSENT:
                    sampled_ids[earlier] = 0
                put(sampled_rows, slot, key, row)
        elif key != 0 and not math.isnan(target):
            earlier = index_at(sampled_rows, find(sampled_rows, key))
            if earlier != ABSENT:
                sampled[earlier] = target
            else:
                early_ids[place], early_targets[place] = key, target
