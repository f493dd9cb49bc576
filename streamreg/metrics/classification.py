"""Scores of predicted classes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics import baselines
from streamreg.metrics.baselines import COUNT, LAST, MASS, USUAL
from streamreg.metrics.curve import extend
from streamreg.metrics.ranking import areas
from streamreg.metrics.scoreboard import Scoreboard, Scores
from streamreg.metrics.settings import GROWN_WINDOW, MetricSettings
from streamreg.metrics.totals import (
    ACTUAL,
    CALLED,
    CORRECT,
    EVENTS,
    OBSERVED,
    PREDICTED,
    SHARED,
    TARGET,
    WEIGHT,
    Totals,
    ratio,
)
from streamreg.metrics.window import Window
from streamreg_base.compiled import compiled, jitable, u64
from streamreg_base.rows import Floats, Integers

# The rest of an event's record. For a binary model, PREDICTED and OBSERVED are the probability of class 1 and whether
# it came; for softmax, those of the chosen class.
LOSS, PRIOR_LOSS, LAST_LOSS, HIT, PRIOR_HIT, LAST_HIT, CHOSEN = range(SHARED, SHARED + 7)
CALIBRATED = CHOSEN
"""In the sums, the weight of the events that PREDICTED and OBSERVED cover."""
FLOOR = float(np.finfo(np.float64).eps)
"""The least probability that log-loss charges for, as in scikit-learn."""
NO_CLASS = -1
_KNOWN_LABELS = baselines.EVENTS


def choose(probabilities: Floats, cut: float, binary: bool) -> Integers:
    """Each row's predicted class. NaN stands for a class that is not yet known."""
    chosen = np.empty(len(probabilities), np.int64)
    _choose_all(np.ascontiguousarray(probabilities), cut, binary, chosen)
    return chosen


class ClassificationScoreboard(Scoreboard):
    """One baseline predicts the classes' shares so far. The other repeats the last label, as surely as labels have
    repeated so far. Both add one to each count. A class that a prediction did not know costs a uniform guess.
    """

    loss_name, width, sums_width = "log_loss", CHOSEN + 1, CALIBRATED + 1

    def __init__(
        self,
        settings: MetricSettings,
        binary: bool,
        optional: Sequence[str] = (),
        columns: Sequence[str] = (),
        window: Window | None = None,
    ) -> None:
        most = GROWN_WINDOW if binary and settings.window is None else settings.least_window
        super().__init__(window or Window(settings.least_window, most), optional, columns, 2)
        self._binary = binary

    def _score(
        self,
        predictions: Floats,
        targets: Floats,
        weights: Floats,
        naive: Floats,
        cut: float,
        records: Floats,
        losses: Floats,
    ) -> None:
        """A probability is NaN for a class that was not yet known when its row was predicted."""
        if not self._binary:
            self.totals = self.totals.with_room(1, max(predictions.shape[1], int(targets.max()) + 1))
        own = self.totals.sums, self.totals.by_class, self.curve.table
        _score(predictions, cut, self._binary, targets, weights, naive, *own, records, losses)

    def _add(self, totals: Totals, groups: Integers, records: Floats) -> None:
        _add_all(totals.sums, totals.by_class, groups, records)

    def _facing(self, positive: int, whole: Any, predicted: Any, observed: Any) -> tuple[Any, Any]:
        return (whole - predicted, whole - observed) if self._binary and not positive else (predicted, observed)

    def _ranked(self, records: Floats, positive: int) -> Scores:
        """For softmax, the mean of each class against the rest."""
        targets, weights = records[:, TARGET].astype(np.int64), records[:, WEIGHT]
        scored = [positive] if self._binary else np.unique(targets[weights > 0]).tolist()
        found = [areas(records[:, self._first_class + number], targets == number, weights) for number in scored]
        roc, precision = ([own[at] for own in found if own[at] is not None] for at in range(2))
        return {"roc_auc": ratio(np.sum(roc), len(roc)), "pr_auc": ratio(np.sum(precision), len(precision))}

    def _merge_totals(self, totals: Totals, theirs: Totals, groups: Integers, classes: Integers) -> None:
        sums, known = theirs.sums.copy(), np.flatnonzero(classes[: theirs.by_class.shape[1]] >= 0)
        facing = self._facing(classes[-1], sums[:, CALIBRATED], sums[:, PREDICTED], sums[:, OBSERVED])
        sums[:, PREDICTED], sums[:, OBSERVED] = facing
        np.add.at(totals.sums, groups, sums)
        np.add.at(totals.optional, groups, theirs.optional)
        np.add.at(totals.by_class, (groups[:, None], classes[known]), theirs.by_class[:, known])

    def _renumbered(self, window: Floats, classes: Integers) -> Floats:
        records, probabilities = window[:, : self._first_class], window[:, self._first_class :]
        numbers = np.append(classes, NO_CLASS)  # Which is -1, so it stands for itself.
        records[:, [TARGET, CHOSEN]] = numbers[records[:, [TARGET, CHOSEN]].astype(np.int64)]
        facing = self._facing(classes[-1], 1.0, records[:, PREDICTED], records[:, OBSERVED])
        records[:, PREDICTED], records[:, OBSERVED] = facing
        moved = np.zeros((len(window), self.classes))
        known = np.flatnonzero(classes[: probabilities.shape[1]] >= 0)
        moved[:, classes[known]] = probabilities[:, known]
        return np.asarray(np.hstack([records, moved])[records[:, TARGET] >= 0])

    def _scores(self, sums: Floats, by_class: Floats, positive: int) -> Scores:
        actual, called, correct = by_class.T

        def of_classes(top: Floats, bottom: Floats) -> float | None:
            """The positive class's ratio, or the mean over the classes that occur or are called."""
            if self._binary:
                return ratio(top[positive], bottom[positive])
            return ratio(np.sum(top[bottom > 0] / bottom[bottom > 0]), int(np.count_nonzero(actual + called)))

        return {
            "log_loss": ratio(sums[LOSS], sums[WEIGHT]),
            "accuracy": ratio(sums[HIT], sums[WEIGHT]),
            "precision": of_classes(correct, called),
            "recall": of_classes(correct, actual),
            "f1": of_classes(2 * correct, actual + called),
            "calibration": ratio(*self._facing(positive, sums[CALIBRATED], sums[PREDICTED], sums[OBSERVED])),
            "baseline_prior_log_loss": ratio(sums[PRIOR_LOSS], sums[WEIGHT]),
            "baseline_last_log_loss": ratio(sums[LAST_LOSS], sums[WEIGHT]),
            "baseline_prior_accuracy": ratio(sums[PRIOR_HIT], sums[WEIGHT]),
            "baseline_last_accuracy": ratio(sums[LAST_HIT], sums[WEIGHT]),
        }


@jitable
def _known_classes(probabilities: Floats, row: int) -> int:
    known = probabilities.shape[1]
    while known and math.isnan(probabilities[row, known - 1]):
        known -= 1
    return int(known)


@jitable
def _choose(probabilities: Floats, row: int, known: int, cut: float, binary: bool) -> int:
    if binary and known == 2:
        return int(probabilities[row, 1] >= cut)
    chosen = 0 if known else NO_CLASS
    for number in range(1, known):
        if probabilities[row, u64(number)] > probabilities[row, u64(chosen)]:
            chosen = number
    return chosen


@compiled
def _choose_all(probabilities: Floats, cut: float, binary: bool, chosen: Integers) -> None:
    for row in range(len(chosen)):
        chosen[row] = _choose(probabilities, row, _known_classes(probabilities, row), cut, binary)


@jitable
def _add(sums: Floats, by_class: Floats, group: np.uint64, records: Floats, at: np.uint64) -> None:
    weight, target, chosen = records[at, WEIGHT], u64(int(records[at, TARGET])), int(records[at, CHOSEN])
    sums[group, EVENTS] += 1
    sums[group, WEIGHT] += weight
    sums[group, CALIBRATED] += weight
    for column in range(PREDICTED, CHOSEN):
        sums[group, column] += weight * records[at, column]
    by_class[group, target, ACTUAL] += weight
    by_class[group, target, CORRECT] += weight * records[at, HIT]
    if chosen != NO_CLASS:
        by_class[group, u64(chosen), CALLED] += weight


@compiled
def _add_all(sums: Floats, by_class: Floats, groups: Integers, records: Floats) -> None:
    for row in range(len(records)):
        if groups[row] >= 0:
            _add(sums, by_class, u64(groups[row]), records, u64(row))


@compiled
def _score(
    predictions: Floats,
    cut: float,
    binary: bool,
    targets: Floats,
    weights: Floats,
    naive: Floats,
    sums: Floats,
    by_class: Floats,
    curve: Floats,
    records: Floats,
    losses: Floats,
) -> None:
    for row in range(len(targets)):
        at = u64(max(row + len(records) - len(targets), 0))  # Those that get no record pass through the first.
        target, weight, known = int(targets[row]), weights[row], _known_classes(predictions, row)
        chosen, classes = _choose(predictions, row, known, cut, binary), max(known + (target >= known), 2)
        labels = naive[row, _KNOWN_LABELS]
        repeated, repeat_rate = (labels > 0) & (target == naive[row, LAST]), (naive[row, MASS] + 1) / (labels + 2)
        loss = -math.log(max(predictions[row, u64(target)], FLOOR) if target < known else 1 / classes)
        of_prior = -math.log((naive[row, COUNT] + 1) / (labels + classes))
        of_last = -math.log(repeat_rate if repeated else (1 - repeat_rate) / (classes - 1))
        watched = 1 if binary else chosen
        records[at, TARGET], records[at, WEIGHT], records[at, CHOSEN] = target, weight, chosen
        records[at, PREDICTED] = predictions[row, u64(watched)] if 0 <= watched < known else 0.0
        records[at, OBSERVED], records[at, HIT] = target == watched, target == chosen
        records[at, LOSS], records[at, PRIOR_LOSS], records[at, LAST_LOSS] = loss, of_prior, of_last
        records[at, PRIOR_HIT], records[at, LAST_HIT] = (labels > 0) & (target == naive[row, USUAL]), repeated
        _add(sums, by_class, u64(0), records, at)
        losses[0, row], losses[1, row] = loss, of_prior
        extend(curve, weight, loss, of_prior, of_last)
