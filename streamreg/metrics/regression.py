"""Scores of predicted numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics.baselines import LAST, MASS, USUAL
from streamreg.metrics.curve import Curve, extend
from streamreg.metrics.scoreboard import Scoreboard, Scores, ratio
from streamreg.metrics.settings import MetricSettings
from streamreg.metrics.window import Window
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Integers

# An event's record. The totals hold the sum of the weights, then the weighted sums.
WEIGHT, SQUARED, ABSOLUTE, BEYOND, MEAN_SQUARED, LAST_SQUARED, TARGET = range(7)
# In the totals, these stand in place of TARGET.
MEAN, TSS = 6, 7
_LARGEST = 1e280
"""Caps a weighted square, so that a sum of them stays finite."""


class RegressionScoreboard(Scoreboard):
    """A baseline that knows no label yet, as after `--init-from`, is given the model's prediction."""

    loss_name = "mse"

    def __init__(self, settings: MetricSettings) -> None:
        self._tolerance = settings.tolerance
        self.curve = Curve()
        self.totals, self.window = np.zeros(TSS + 1), Window(settings.window, TARGET + 1)

    def score(self, predictions: Floats, targets: Floats, weights: Floats, naive: Floats, cut: float = 0.5) -> Floats:
        records = np.empty((len(targets), TARGET + 1))
        _score(
            predictions, targets, weights, naive, float(self._tolerance or 0), self.totals, self.curve.table, records
        )
        self.window.push(records)
        return records[:, SQUARED]

    def overall(self, positive: int = 1) -> Scores:
        return self._scores(self.totals, self.totals[TSS])

    def rolling(self, positive: int = 1) -> Scores:
        records = self.window.rows()
        records = records[records[:, WEIGHT] > 0]
        weights = records[:, WEIGHT]
        # Measured from one of the targets, so that a constant target has no spread at all.
        spread = records[:, TARGET] - records[:1, TARGET]
        with np.errstate(all="ignore"):
            tss = weights @ (spread - weights @ spread / weights.sum()) ** 2
            return self._scores(np.append(weights.sum(), weights @ records[:, SQUARED:]), tss)

    def _merge_totals(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> list[Floats]:
        parts = np.array([*(state["totals"] for state in states), self.totals])
        totals, weights, means = parts.sum(axis=0), parts[:, WEIGHT], parts[:, MEAN]
        totals[MEAN] = means[0] + weights @ (means - means[0]) / (totals[WEIGHT] or 1.0)
        totals[TSS] += weights @ (means - totals[MEAN]) ** 2
        self.totals = totals
        return [state["window"] for state in states]

    def _scores(self, sums: Floats, tss: float) -> Scores:
        weight = sums[WEIGHT]
        mse, unexplained = ratio(sums[SQUARED], weight), ratio(sums[SQUARED], tss)
        scores = {
            "mse": mse,
            "rmse": None if mse is None else math.sqrt(mse),
            "mae": ratio(sums[ABSOLUTE], weight),
            "r2": None if unexplained is None else 1 - unexplained,
            "rss": ratio(sums[SQUARED], weight > 0),
            "tss": ratio(tss, weight > 0),
            "baseline_mean_mse": ratio(sums[MEAN_SQUARED], weight),
            "baseline_last_mse": ratio(sums[LAST_SQUARED], weight),
        }
        return scores if self._tolerance is None else scores | {"beyond_tolerance": ratio(sums[BEYOND], weight)}


@compiled
def _score(
    predictions: Floats,
    targets: Floats,
    weights: Floats,
    naive: Floats,
    tolerance: float,
    totals: Floats,
    curve: Floats,
    records: Floats,
) -> None:
    for row in range(len(targets)):
        target, weight, informed = targets[row], weights[row], naive[row, MASS] > 0
        error, surprise = abs(target - predictions[row, 0]), target - totals[MEAN]
        records[row, WEIGHT] = weight
        records[row, SQUARED] = min(error**2, _LARGEST)
        records[row, ABSOLUTE] = error
        records[row, BEYOND] = error > tolerance
        records[row, MEAN_SQUARED] = (target - naive[row, USUAL]) ** 2 if informed else records[row, SQUARED]
        records[row, LAST_SQUARED] = (target - naive[row, LAST]) ** 2 if informed else records[row, SQUARED]
        records[row, TARGET] = target
        extend(curve, weight, records[row, SQUARED], records[row, MEAN_SQUARED], records[row, LAST_SQUARED])
        if weight > 0:
            for column in range(SQUARED, TARGET):
                totals[column] += min(weight * records[row, column], _LARGEST)
            earlier = totals[WEIGHT]
            totals[WEIGHT] += weight
            share = weight / totals[WEIGHT]
            totals[MEAN] += share * surprise
            totals[TSS] += min(earlier * share * surprise**2, _LARGEST)
