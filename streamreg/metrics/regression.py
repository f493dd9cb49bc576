"""Scores of predicted numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics.baselines import LAST, MASS, USUAL
from streamreg.metrics.curve import extend
from streamreg.metrics.scoreboard import Scoreboard, Scores
from streamreg.metrics.settings import MetricSettings
from streamreg.metrics.totals import EVENTS, LARGEST, OBSERVED, PREDICTED, SHARED, TARGET, WEIGHT, Totals, ratio
from streamreg.metrics.window import Window
from streamreg_base.compiled import compiled, jitable, u64
from streamreg_base.rows import Floats, Integers

# The rest of an event's record. The sums have two more columns: the targets' mean, and their total sum of squares.
SQUARED, ABSOLUTE, BEYOND, MEAN_SQUARED, LAST_SQUARED, MEAN, TSS = range(SHARED, SHARED + 7)


class RegressionScoreboard(Scoreboard):
    """A baseline that knows no label yet, as after `--init-from`, is given the model's prediction."""

    loss_name, width, sums_width = "mse", MEAN, TSS + 1

    def __init__(
        self,
        settings: MetricSettings,
        optional: Sequence[str] = (),
        columns: Sequence[str] = (),
        window: Window | None = None,
    ) -> None:
        super().__init__(window or Window(settings.least_window, settings.least_window), optional, columns, 0)
        self._tolerance = settings.tolerance

    def _score(
        self, predictions: Floats, targets: Floats, weights: Floats, naive: Floats, cut: float, records: Floats
    ) -> Floats:
        tolerance, losses = float(self._tolerance or 0), np.empty((2, len(targets)))
        _score(predictions, targets, weights, naive, tolerance, self.totals.sums, self.curve.table, records, losses)
        return losses

    def _add(self, totals: Totals, groups: Integers, records: Floats) -> None:
        _add_all(totals.sums, groups, records)

    def _merge_totals(self, totals: Totals, theirs: Totals, groups: Integers, classes: Integers) -> None:
        np.add.at(totals.optional, groups, theirs.optional)
        for group, added in zip(groups.tolist(), theirs.sums, strict=True):
            sums = totals.sums[group]
            earlier, distance = sums[WEIGHT], added[MEAN] - sums[MEAN]
            sums[:MEAN] += added[:MEAN]
            if added[WEIGHT] > 0:
                share = added[WEIGHT] / sums[WEIGHT]
                sums[MEAN] += share * distance
                sums[TSS] += added[TSS] + min(earlier * share * distance**2, LARGEST)

    def _scores(self, sums: Floats, by_class: Floats, positive: int) -> Scores:
        weight = sums[WEIGHT]
        mse, unexplained = ratio(sums[SQUARED], weight), ratio(sums[SQUARED], sums[TSS])
        scores = {
            "mse": mse,
            "rmse": None if mse is None else math.sqrt(mse),
            "mae": ratio(sums[ABSOLUTE], weight),
            "r2": None if unexplained is None else 1 - unexplained,
            "rss": ratio(sums[SQUARED], weight > 0),
            "tss": ratio(sums[TSS], weight > 0),
            "calibration": ratio(sums[PREDICTED] * np.sign(sums[OBSERVED]), abs(sums[OBSERVED])),
            "baseline_mean_mse": ratio(sums[MEAN_SQUARED], weight),
            "baseline_last_mse": ratio(sums[LAST_SQUARED], weight),
        }
        return scores if self._tolerance is None else scores | {"beyond_tolerance": ratio(sums[BEYOND], weight)}


@jitable
def _add(sums: Floats, group: np.uint64, record: Any) -> None:
    """The mean and the sum of squares go by Welford's method, so a constant target has no spread at all."""
    weight, earlier = record[WEIGHT], sums[group, WEIGHT]
    sums[group, EVENTS] += 1
    if weight > 0:
        if not math.isnan(record[PREDICTED]):
            sums[group, PREDICTED] += weight * record[PREDICTED]
            sums[group, OBSERVED] += weight * record[OBSERVED]
        for column in range(SQUARED, MEAN):
            sums[group, column] += min(weight * record[column], LARGEST)
        share, surprise = weight / (earlier + weight), record[TARGET] - sums[group, MEAN]
        sums[group, WEIGHT] = earlier + weight
        sums[group, MEAN] += share * surprise
        sums[group, TSS] += min(earlier * share * surprise**2, LARGEST)


@compiled
def _add_all(sums: Floats, groups: Integers, records: Floats) -> None:
    for row in range(len(records)):
        if groups[row] >= 0:
            _add(sums, u64(groups[row]), records[row])


@compiled
def _score(
    predictions: Floats,
    targets: Floats,
    weights: Floats,
    naive: Floats,
    tolerance: float,
    sums: Floats,
    curve: Floats,
    records: Floats,
    losses: Floats,
) -> None:
    unrecorded = len(targets) - len(records)
    for row in range(len(targets)):
        target, weight, predicted, informed = targets[row], weights[row], predictions[row, 0], naive[row, MASS] > 0
        error = abs(target - predicted)
        squared = min(error**2, LARGEST)
        of_mean = (target - naive[row, USUAL]) ** 2 if informed else squared
        of_last = (target - naive[row, LAST]) ** 2 if informed else squared
        record = target, weight, predicted, target, squared, error, 1.0 * (error > tolerance), of_mean, of_last
        _add(sums, u64(0), record)
        losses[0, row], losses[1, row] = squared, of_mean
        extend(curve, weight, squared, of_mean, of_last)
        if row >= unrecorded:
            for column in range(MEAN):
                records[u64(row - unrecorded), column] = record[column]
