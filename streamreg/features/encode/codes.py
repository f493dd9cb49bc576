"""Points out columns of whole numbers that seem to be codes, such as a shop's number. It changes no reading."""

import logging
import re
from collections.abc import Mapping

import numpy as np

from streamreg_base.errors import quoted
from streamreg_base.rows import Floats

log = logging.getLogger(__name__)

_LEAST_ROWS, MOST_ROWS, _MOST_COLUMNS = 50, 2000, 64
_CODE_NAME = re.compile(r"(?i:(^|[^a-z])(id|code|zip|zipcode|postcode|sku))$|[a-z](Id|ID|Code)$")
_LEAST_GAIN = 0.25
"""The share of the target's variance that a column must explain as categories, beyond what it does as a number."""


class CodeFinder:
    """Looks at a model's first `MOST_ROWS` events. It is not stored, so a model that resumes sooner looks again."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self._columns: dict[str, int] | None = None
        """The place in the model of each column that is still in doubt."""
        self._places: list[int] = []
        self._sample = np.empty((0, 1))
        """The columns at those places, and then the target."""
        self._next_test = _LEAST_ROWS

    def observe(self, numbers: Floats, targets: Floats, places: Mapping[str, int], inputs: list[str]) -> None:
        if self._columns == {} or not numbers.size:
            return
        if self._columns is None:
            whole = set(np.flatnonzero(~(numbers[0] % 1 > 0)).tolist())
            self._columns = dict([(name, places[name]) for name in inputs if places[name] in whole][:_MOST_COLUMNS])
            self._places, self._sample = list(self._columns.values()), np.empty((0, len(self._columns) + 1))
        room = MOST_ROWS - len(self._sample)
        self._sample = np.vstack([self._sample, np.column_stack([numbers[:room, self._places], targets[:room]])])
        if len(self._sample) >= self._next_test:
            self._test(self._columns)
            self._next_test = min(len(self._sample) * 3 // 2, MOST_ROWS)
        if len(self._sample) == MOST_ROWS or not self._columns:
            self._columns, self._sample = {}, np.empty((0, 1))

    def _test(self, columns: dict[str, int]) -> None:
        for name, place in list(columns.items()):
            values, targets = self._sample[:, self._places.index(place)], self._sample[:, -1]
            present = ~np.isnan(values)
            if (values[present] % 1).any():
                del columns[name]
            elif _are_codes(name, values[present], targets[present]):
                del columns[name]
                self.found.append(name)
                log.warning(
                    "Column %s is read as a quantity, but its whole numbers look like codes. If they are, name it "
                    "with --categorical.",
                    quoted(name),
                )


def _are_codes(name: str, values: Floats, targets: Floats) -> bool:
    """By the column's name, or because the target has a mean of its own for each value and follows no curve."""
    distinct = len(np.unique(values))
    if not 3 <= distinct <= len(values) / 2:
        return False
    if _CODE_NAME.search(name):
        return True
    values, targets = values[targets == targets], targets[targets == targets]
    if len(values) < max(4 * distinct, 2 * _LEAST_ROWS) or not np.ptp(targets) or not np.ptp(values):
        return False
    targets = (targets - targets.mean()) / np.ptp(targets)
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    by_group = np.sum((targets - (np.bincount(groups, targets) / sizes)[groups]) ** 2) / (len(values) - len(sizes))
    curve = np.vander((values - values.mean()) / np.ptp(values), 3)
    by_curve = np.mean((targets - curve @ np.linalg.lstsq(curve, targets, rcond=None)[0]) ** 2)
    return bool(by_curve - by_group > _LEAST_GAIN * targets.var())
