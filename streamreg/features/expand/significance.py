"""Fits a sample's targets quickly, and says how surely a further set of features explains what is left."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

from streamreg_base.rows import Floats, Integers

_RIDGE, _STEPS = 2.0, 40
_STRETCHES, _RECURRING_Z, _AGREEMENT = 16, 4.0, 0.6
"""`recurs` cuts the sample into so many stretches, and asks for this z-score. A single weight cannot reach that, so it
also passes with this share of the statistic that it would have if all stretches agreed."""
_PRICE = 2.0
"""The penalty for each weight, as in Akaike's criterion."""


class CodedFeatures(NamedTuple):
    """Features of which each row has one: `values[i]` in the feature `codes[i]`."""

    codes: Integers
    values: Floats

    def times(self, other: "CodedFeatures") -> "CodedFeatures":
        codes = self.codes * (other.codes.max() + 1) + other.codes
        return CodedFeatures(
            codes if codes.max() < len(codes) else np.unique(codes, return_inverse=True)[1], self.values * other.values
        )


class Score(NamedTuple):
    gain: float
    """What the features explain, less the price of learning their weights. It favours few weights over many."""
    z_score: float
    """By how many standard deviations that exceeds what noise would explain."""


def residuals_of(targets: Floats, features: Sequence[CodedFeatures]) -> Floats:
    """What a ridge regression leaves of the targets, which are rows by outputs."""
    offsets = np.cumsum([0, *(coded.codes.max() + 1 for coded in features)])
    codes = np.column_stack([coded.codes for coded in features]) + offsets[:-1]
    values = np.column_stack([coded.values for coded in features])
    starts = np.arange(len(targets) + 1) * len(features)
    design = scipy.sparse.csr_array((values.ravel(), codes.ravel(), starts), (len(targets), offsets[-1]))
    transposed, outputs = design.T, targets.shape[1]
    diagonal = np.repeat(np.bincount(codes.ravel(), values.ravel() ** 2, offsets[-1]) + _RIDGE, outputs)

    def normal(weights: Floats) -> Floats:
        return (transposed @ (design @ weights.reshape(-1, outputs))).ravel() + _RIDGE * weights  # type: ignore[no-any-return]

    shape = (len(diagonal), len(diagonal))
    scaling = LinearOperator(shape, lambda gradient: gradient / diagonal, dtype=float)
    weights, _ = cg(
        LinearOperator(shape, normal, dtype=float), (transposed @ targets).ravel(), maxiter=_STEPS, M=scaling
    )
    return targets - design @ weights.reshape(-1, outputs)  # type: ignore[no-any-return]


class ScoreTest:
    """A score test with a robust variance: that of a feature's own residuals, or of all if that is larger.

    So neither one outlier nor a run of small errors of one sign passes for a pattern.
    """

    def __init__(self, residuals: Floats) -> None:
        self.residuals, self.squares = residuals, np.einsum("ij,ij->i", residuals, residuals)
        self._outputs = np.ascontiguousarray(residuals.T)
        variances = np.einsum("ij,ij->j", residuals, residuals)
        self._freedom = max(variances.sum() ** 2 / max(variances @ variances, 1e-300), 1.0)

    def score(self, coded: CodedFeatures) -> Score:
        codes, squared = coded.codes, coded.values**2
        own, pooled = np.bincount(codes, squared * self.squares), np.bincount(codes, squared) * self.squares.mean()
        used = np.bincount(codes, squared > 0) > 1
        if not used.any():
            return Score(-math.inf, -math.inf)
        sums = sum(np.bincount(codes, coded.values * output)[used] ** 2 for output in self._outputs)
        scale = np.maximum(own, pooled)[used] + 1e-300
        found, expected = float((sums / scale).sum()), max(float((own[used] / scale).sum()), 1.0)
        return Score(found - _PRICE * expected, self._z_score(found, expected))

    def recurs(self, coded: CodedFeatures) -> bool:
        """Whether the effect holds if each stretch of the rows counts as one observation (Liang and Zeger, 1986).

        What explains only one spell of a drifting stream gets a high `score`, but fails this.
        """
        rows, count = len(coded.codes), coded.codes.max() + 1
        cells = coded.codes * _STRETCHES + np.arange(rows) * _STRETCHES // rows
        sums = np.array([np.bincount(cells, coded.values * output, count * _STRETCHES) for output in self._outputs])
        sums = sums.reshape(-1, count, _STRETCHES)
        whole, parts = (sums.sum(2) ** 2).sum(0), (sums**2).sum((0, 2))
        found, expected = float((whole / (parts + 1e-300)).sum()), max(int(np.count_nonzero(parts)), 1)
        return self._z_score(found, expected) > _RECURRING_Z or found > _AGREEMENT * _STRETCHES * expected

    def _z_score(self, found: float, expected: float) -> float:
        """Wilson and Hilferty's cube root makes a chi-squared normal."""
        variance = 2 / (9 * expected * self._freedom)
        return (math.cbrt(found / expected) - 1 + variance) / math.sqrt(variance)

    def products(self, numbers: Floats) -> Floats:
        """For each two columns, a figure that rises with their product's score."""
        squared = numbers**2
        sums = sum((numbers.T @ (numbers * output[:, None])) ** 2 for output in self._outputs)
        return sums / (squared.T @ (squared * (self.squares + self.squares.mean())[:, None]) + 1e-300)  # type: ignore[no-any-return]

    def after(self, coded: CodedFeatures) -> "ScoreTest":
        """The test on the residuals that are left once these features are fitted too."""
        codes, values = coded
        sums = np.column_stack([np.bincount(codes, values * output) for output in self._outputs])
        weights = sums / (np.bincount(codes, values**2) + _RIDGE)[:, None]
        return ScoreTest(self.residuals - values[:, None] * weights[codes])
