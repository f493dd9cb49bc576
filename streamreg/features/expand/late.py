"""Gives the sample of `--expand` the labels that come apart from their events."""

import math
from typing import Any

import numpy as np

from streamreg.features.expand.sample import SIZE
from streamreg_base.compiled import compiled
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

_PLACES = 1 << 16


class LateLabels:
    """Ids are kept in tables by hash, where a new one replaces the old. A label that is lost just thins the sample."""

    def __init__(self) -> None:
        self._arrays: dict[str, Any] = {
            "ids": np.zeros(SIZE, np.uint64),
            "rows": np.zeros(_PLACES, np.int64),
            "early_ids": np.zeros(_PLACES, np.uint64),
            "early_targets": np.zeros(_PLACES),
        }

    def match(self, ids: Keys, targets: Floats, rows: Integers, sampled: Floats) -> None:
        """Fill in the `sampled` targets. `rows` has each record's row in the sample, or -1."""
        _match(ids, targets, rows, sampled, *self._arrays.values())

    def state(self) -> dict[str, Any]:
        return self._arrays

    def restore(self, state: dict[str, Any]) -> None:
        self._arrays = {name: state[name].copy() for name in self._arrays}


@compiled
def _match(
    ids: Keys,
    targets: Floats,
    rows: Integers,
    sampled: Floats,
    sampled_ids: Keys,
    sampled_rows: Integers,
    early_ids: Keys,
    early_targets: Floats,
) -> None:
    for record in range(len(ids)):
        key, target, row = ids[record], targets[record], rows[record]
        place = key % np.uint64(_PLACES)
        if row >= 0:
            is_early = math.isnan(target) and key != 0 and early_ids[place] == key
            sampled[row] = early_targets[place] if is_early else target
            sampled_ids[row], sampled_rows[place] = key, row
        elif key != 0 and not math.isnan(target):
            if sampled_ids[sampled_rows[place]] == key:
                sampled[sampled_rows[place]] = target
            else:
                early_ids[place], early_targets[place] = key, target
