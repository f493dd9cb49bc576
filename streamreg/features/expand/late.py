"""Gives the sample of `--expand` the labels that come apart from their events."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamreg.features.expand.sample import SIZE
from streamreg_base.compiled import compiled
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

_PLACES = 1 << 16


class LateLabels(NamedTuple):
    """Ids are kept in tables by hash, where a new one replaces the old. A label that is lost just thins the sample."""

    ids: Keys
    """The id in each row of the sample."""
    rows: Integers
    """An id's row in the sample."""
    early_ids: Keys
    """The ids of labels that came before their events."""
    early_targets: Floats

    @classmethod
    def empty(cls) -> Self:
        ids, early_ids = np.zeros(SIZE, np.uint64), np.zeros(_PLACES, np.uint64)
        return cls(ids, np.zeros(_PLACES, np.int64), early_ids, np.zeros(_PLACES))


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
            sampled_ids[row], sampled_rows[place] = key, row
        elif key != 0 and not math.isnan(target):
            if sampled_ids[sampled_rows[place]] == key:
                sampled[sampled_rows[place]] = target
            else:
                early_ids[place], early_targets[place] = key, target
