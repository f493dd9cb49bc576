"""The sums that scores are made from, for all events or for each group of them."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Integers

LARGEST = 1e280
"""Caps a weighted loss, so that a sum of them stays finite."""

# The first columns of an event's record. PREDICTED and OBSERVED are the two sides of calibration; a regression's are
# NaN for an event of checkpoint format 1, which stored only the size of its error.
TARGET, WEIGHT, PREDICTED, OBSERVED, SHARED = range(5)
# The sums have the same columns, each times the weight. In place of TARGET, they count the events.
EVENTS = TARGET
# For each class: the weight of the events that were it, were called it, and both.
ACTUAL, CALLED, CORRECT = range(3)


class Totals(NamedTuple):
    """Each array has a row for each group."""

    sums: Floats
    by_class: Floats
    optional: Floats
    """For each value that only some jobs and events have: the weight of those events, and its weighted sum."""

    @classmethod
    def zeros(cls, groups: int, width: int, classes: int, optional: int) -> Self:
        return cls(np.zeros((groups, width)), np.zeros((groups, classes, CORRECT + 1)), np.zeros((groups, optional, 2)))

    def with_room(self, groups: int, classes: int) -> "Totals":
        more_groups, more_classes = max(groups - len(self.sums), 0), max(classes - self.by_class.shape[1], 0)
        if not (more_groups or more_classes):
            return self
        return Totals(
            np.pad(self.sums, ((0, more_groups), (0, 0))),
            np.pad(self.by_class, ((0, more_groups), (0, more_classes), (0, 0))),
            np.pad(self.optional, ((0, more_groups), (0, 0), (0, 0))),
        )


def ratio(top: float, bottom: float) -> float | None:
    value = float(top) / float(bottom) if bottom > 0 else math.nan
    return value if math.isfinite(value) else None


@compiled
def add_optional(totals: Floats, groups: Integers, weights: Floats, values: Floats) -> None:
    """`values` has a row for each optional value. NaN is none, and an event of group -1 is in no group."""
    for at in range(len(values)):
        for row in range(len(weights)):
            if groups[row] >= 0 and weights[row] > 0 and not math.isnan(values[at, row]):
                totals[groups[row], at, 0] += weights[row]
                totals[groups[row], at, 1] += min(weights[row] * values[at, row], LARGEST)
