"""A block of the design matrix, dense on the left and sparse on the right, and its products.

These use `np.dot`, since `@` keeps the GIL if its result is small, however long the sum.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled
from streamreg_base.ragged import gather_rows
from streamreg_base.rows import Floats, Integers, Rows

_MOST_PAIRED, _PAIRED_ROWS = 64, 512


class Part(NamedTuple):
    """Some events, whose `rows` are X. Once standardised, column 0 is the intercept's, and slots follow the columns."""

    rows: Rows
    labels: Floats
    weights: Floats
    offsets: Floats | None

    def take(self, chosen: Integers | slice) -> "Part":
        """A slice gives views."""
        numbers, starts, slots, values = self.rows
        if isinstance(chosen, slice):
            rows = self.rows.between(chosen.start, chosen.stop)
        else:
            new_starts, entries = gather_rows(starts, chosen)
            rows = Rows(numbers[chosen], new_starts, slots[entries], values[entries])
        offsets = None if self.offsets is None else self.offsets[chosen]
        return Part(rows, self.labels[chosen], self.weights[chosen], offsets)

    def margins(self, theta: Floats) -> Floats:
        """Xθ plus the offsets, rows by outputs."""
        numbers, starts, slots, values = self.rows
        margins: Floats = np.dot(numbers, theta[: numbers.shape[1]])
        if len(slots):
            _add_margins(starts, slots, values, np.ascontiguousarray(theta), margins)
        return margins if self.offsets is None else margins + self.offsets[:, None]

    def add_sums(self, by_row: Floats, total: Floats) -> None:
        """Add Xᵀ·`by_row`."""
        numbers, starts, slots, values = self.rows
        total[: numbers.shape[1]] += np.dot(by_row.T, numbers).T
        if len(slots):
            _add_sums(starts, slots, values, np.ascontiguousarray(by_row), total)

    def add_gram(self, weights: Floats | None, total: Floats) -> None:
        """Add Xᵀ·diag(weights)·X, but for its upper right block, which `mirror` fills in. No weight is negative."""
        numbers, starts, slots, values = self.rows
        rooted = numbers if weights is None else numbers * np.sqrt(weights)[:, None]
        # BLAS does half the work for a matrix times its own transpose.
        total[: numbers.shape[1], : numbers.shape[1]] += np.dot(rooted.T, rooted)
        if len(slots):
            _add_gram(numbers, starts, slots, values, np.ones(len(numbers)) if weights is None else weights, total)

    def add_grams_of_pairs(self, shares: Floats, totals: Floats) -> None:
        """`add_gram` for each two columns of `shares`, with the part's weights times their product."""
        (numbers, starts, slots, values), dense = self.rows, self.rows.numbers.shape[1]
        by_column = np.ascontiguousarray(shares.T)
        weights = (self.weights * one * other for one, other in itertools.combinations(by_column, 2))
        if dense > min(len(totals), _MOST_PAIRED):
            for own, total in zip(weights, totals, strict=True):
                self.add_gram(own, total)
            return
        # One large matrix product is quicker than many small ones, so all pairs of columns are multiplied first.
        left, right = np.triu_indices(dense)
        sums = np.zeros((len(totals), len(left)))
        for first in range(0, len(numbers), _PAIRED_ROWS):
            rows = slice(first, first + _PAIRED_ROWS)
            sums += np.dot(_pairs(by_column[:, rows] * np.sqrt(self.weights[rows]), 1), _pairs(numbers[rows].T, 0).T)
        square = np.empty((len(totals), dense, dense))
        square[:, left, right] = square[:, right, left] = sums
        totals[:, :dense, :dense] += square
        if len(slots):
            for own, total in zip(weights, totals, strict=True):
                _add_gram(numbers, starts, slots, values, own, total)

    def mapped(self, function: np.ufunc) -> "Part":
        """With a function of each entry of X."""
        rows = self.rows
        return self._replace(rows=rows._replace(numbers=function(rows.numbers), values=function(rows.values)))


def _pairs(lines: Floats, apart: int) -> Floats:
    """The products of rows i and j, for each j ≥ i + `apart`."""
    lines = np.ascontiguousarray(lines)
    return np.concatenate([line * lines[index + apart :] for index, line in enumerate(lines)])


def mirror(gram: Floats, dense: int) -> None:
    gram[..., :dense, dense:] = gram[..., dense:, :dense].swapaxes(-1, -2)


@compiled
def standardise(numbers: Floats, means: Floats, inverses: Floats, out: Floats) -> None:
    """A missing number stands for its column's mean, so it becomes 0."""
    for row in range(len(numbers)):
        values, scaled = numbers[row], out[row]
        scaled[0] = 1.0
        for j in range(len(values)):
            scaled[j + 1] = (values[j] - means[j]) * inverses[j] if values[j] == values[j] else 0.0


@compiled
def _add_margins(starts: Integers, slots: NDArray[np.int32], values: Floats, theta: Floats, margins: Floats) -> None:
    for row in range(len(margins)):
        for entry in range(starts[row], starts[row + 1]):
            for k in range(margins.shape[1]):
                margins[row, k] += values[entry] * theta[slots[entry], k]


@compiled
def _add_sums(starts: Integers, slots: NDArray[np.int32], values: Floats, by_row: Floats, total: Floats) -> None:
    for row in range(len(by_row)):
        for entry in range(starts[row], starts[row + 1]):
            for k in range(by_row.shape[1]):
                total[slots[entry], k] += values[entry] * by_row[row, k]


@compiled
def _add_gram(
    numbers: Floats, starts: Integers, slots: NDArray[np.int32], values: Floats, weights: Floats, total: Floats
) -> None:
    """Add the rows of the Gram matrix that belong to the terms."""
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            line, value = total[slots[entry]], weights[row] * values[entry]
            for j in range(numbers.shape[1]):
                line[j] += value * numbers[row, j]
            for other in range(starts[row], starts[row + 1]):
                line[slots[other]] += value * values[other]
