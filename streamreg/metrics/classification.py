"""Scores of predicted classes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics import baselines
from streamreg.metrics.baselines import COUNT, LAST, MASS, USUAL
from streamreg.metrics.curve import extend
from streamreg.metrics.ranking import areas
from streamreg.metrics.scoreboard import IF_CLASS_0, Scoreboard, Scores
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
        self, predictions: Floats, targets: Floats, weights: Floats, naive: Floats, cut: float, records: Floats
    ) -> Floats:
        """A probability is NaN for a class that was not yet known when its row was predicted."""
        if not self._binary:
            self.totals = self.totals.with_room(1, max(predictions.shape[1], int(targets.max()) + 1))
        _chances(predictions, targets, naive, losses := np.empty((3, len(targets))))
        np.negative(np.log(losses, out=losses), out=losses)  # numpy takes several logarithms at once.
        own = self.totals.sums, self.totals.by_class, self.curve.table
        _score(predictions, cut, self._binary, targets, weights, naive, *own, records, losses)
        return losses[:2]

    def _add(self, totals: Totals, groups: Integers, records: Floats) -> None:
        _add_all(totals.sums, totals.by_class, groups, records)

    def _facing(self, positive: int, whole: Any, predicted: Any, observed: Any) -> tuple[Any, Any]:
        return (whole - predicted, whole - observed) if self._binary and not positive else (predicted, observed)

    def _ranked(self, records: Floats, positive: int) -> Scores:
        """For softmax, the mean of each class against the rest."""
        targets, weights = records[:, TARGET].astype(np.int64), records[:, WEIGHT]
        scored = [positive] if self._binary else np.unique(targets[weights > 0]).tolist()
        found = [areas(records[:, self._first_class + number], targets == number, weights) for number in scored]
        roc, precision = ([area for area in (own[at] for own in found) if area is not None] for at in range(2))
        return {"roc_auc": ratio(math.fsum(roc), len(roc)), "pr_auc": ratio(math.fsum(precision), len(precision))}

    def _merge_totals(self, totals: Totals, theirs: Totals, groups: Integers, classes: Integers) -> None:
        sums, known = theirs.sums.copy(), np.flatnonzero(classes[: theirs.by_class.shape[1]] >= 0)
        facing = self._facing(classes[-1], sums[:, CALIBRATED], sums[:, PREDICTED], sums[:, OBSERVED])
        sums[:, PREDICTED], sums[:, OBSERVED] = facing
        np.add.at(totals.sums, groups, sums)
        np.add.at(totals.optional, groups, theirs.optional[:, self._optional_order(classes)])
        np.add.at(totals.by_class, (groups[:, None], classes[known]), theirs.by_class[:, known])

    def _renumbered(self, window: Floats, classes: Integers) -> Floats:
        records, probabilities = window[:, : self._first_class], window[:, self._first_class :]
        numbers = np.append(classes, NO_CLASS)  # Which is -1, so it stands for itself.
        records[:, [TARGET, CHOSEN]] = numbers[records[:, [TARGET, CHOSEN]].astype(np.int64)]
        facing = self._facing(classes[-1], 1.0, records[:, PREDICTED], records[:, OBSERVED])
        records[:, PREDICTED], records[:, OBSERVED] = facing
        optional = records[:, self.width : self._first_segment]
        optional[:] = optional[:, self._optional_order(classes)]
        moved = np.zeros((len(window), self.classes))
        known = np.flatnonzero(classes[: probabilities.shape[1]] >= 0)
        moved[:, classes[known]] = probabilities[:, known]
        return np.asarray(np.hstack([records, moved])[records[:, TARGET] >= 0])

    def _optional_order(self, classes: Integers) -> Integers:
        """A worker's place for each optional value. Its class 0 may be class 1 here."""
        order = np.arange(len(self.optional))
        for at, name in enumerate(self.optional):
            if name.endswith(IF_CLASS_0) and classes[0] == 1:
                other = self.optional.index(name.removesuffix(IF_CLASS_0))
                order[at], order[other] = other, at
        return order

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
def _add(sums: Floats, by_class: Floats, group: np.uint64, record: Any) -> None:
    weight, target, chosen = record[WEIGHT], u64(int(record[TARGET])), int(record[CHOSEN])
    sums[group, EVENTS] += 1
    sums[group, WEIGHT] += weight
    sums[group, CALIBRATED] += weight
    for column in range(PREDICTED, CHOSEN):
        sums[group, column] += weight * record[column]
    by_class[group, target, ACTUAL] += weight
    by_class[group, target, CORRECT] += weight * record[HIT]
    if chosen != NO_CLASS:
        by_class[group, u64(chosen), CALLED] += weight


@compiled
def _add_all(sums: Floats, by_class: Floats, groups: Integers, records: Floats) -> None:
    for row in range(len(records)):
        if groups[row] >= 0:
            _add(sums, by_class, u64(groups[row]), records[row])


@jitable
def _is_repeat(naive: Floats, row: int, target: float) -> Any:
    return (naive[row, _KNOWN_LABELS] > 0) & (target == naive[row, LAST])


@compiled
def _chances(predictions: Floats, targets: Floats, naive: Floats, chances: Floats) -> None:
    """The probability that each label was given: a row for the model, and one for each baseline."""
    for row in range(len(targets)):
        target, known, labels = int(targets[row]), _known_classes(predictions, row), naive[row, _KNOWN_LABELS]
        classes, repeated = max(known + (target >= known), 2), _is_repeat(naive, row, targets[row])
        repeats = naive[row, MASS] + 1
        chances[0, row] = max(predictions[row, u64(target)], FLOOR) if target < known else 1 / classes
        chances[1, row] = (naive[row, COUNT] + 1) / (labels + classes)
        # By arithmetic, since a branch on the label would often be mispredicted.
        cases = repeated * repeats * (classes - 1) + (1 - repeated) * (labels + 2 - repeats)
        chances[2, row] = cases / ((labels + 2) * (classes - 1))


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
    unrecorded, outputs = len(targets) - len(records), predictions.shape[1]
    for row in range(len(targets)):
        target, weight, known = targets[row], weights[row], _known_classes(predictions, row)
        chosen = _choose(predictions, row, known, cut, binary)
        watched = 1 if binary else chosen
        predicted = predictions[row, u64(watched)] if 0 <= watched < known else 0.0
        loss, of_prior, of_last = losses[0, row], losses[1, row], losses[2, row]
        prior_hit = (naive[row, _KNOWN_LABELS] > 0) & (target == naive[row, USUAL])
        hits = 1.0 * (target == chosen), 1.0 * prior_hit, 1.0 * _is_repeat(naive, row, target)
        record = (target, weight, predicted, 1.0 * (target == watched), loss, of_prior, of_last, *hits, 1.0 * chosen)
        _add(sums, by_class, u64(0), record)
        extend(curve, weight, loss, of_prior, of_last)
        if row >= unrecorded:
            at, first_class = u64(row - unrecorded), records.shape[1] - outputs
            for column in range(CHOSEN + 1):
                records[at, column] = record[column]
            for number in range(outputs):
                records[at, u64(first_class + number)] = predictions[row, number] if number < known else 0.0
