"""Scores of predicted classes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics.baselines import COUNT, EVENTS, LAST, MASS, USUAL
from streamreg.metrics.curve import Curve, extend
from streamreg.metrics.scoreboard import Scoreboard, Scores, ratio
from streamreg.metrics.settings import MetricSettings
from streamreg.metrics.window import Window
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Integers

# An event's record; in the window, its probabilities follow. The totals hold the sum of the weights, then the
# weighted sums, up to TARGET.
WEIGHT, LOSS, PRIOR_LOSS, LAST_LOSS, HIT, PRIOR_HIT, LAST_HIT, TARGET, CHOSEN = range(9)
# For each class: the weight of the events that were it, were called it, and both.
ACTUAL, CALLED, CORRECT = range(3)
FLOOR = float(np.finfo(np.float64).eps)
"""The least probability that log-loss charges for, as in scikit-learn."""
NO_CLASS = -1


def choose(probabilities: Floats, cut: float, binary: bool) -> Integers:
    """Each row's predicted class. NaN stands for a class that is not yet known."""
    if not probabilities.shape[1]:
        return np.full(len(probabilities), NO_CLASS)
    if binary and probabilities.shape[1] == 2:
        chosen = (probabilities[:, 1] >= cut).astype(np.int64)
    else:
        chosen = np.fmax(probabilities, 0).argmax(axis=1)
    return np.where(np.isnan(probabilities[:, 0]), NO_CLASS, chosen)


class ClassificationScoreboard(Scoreboard):
    """One baseline predicts the classes' shares so far. The other repeats the last label, as surely as labels have
    repeated so far. Both add one to each count. A class that a prediction did not know costs a uniform guess.
    """

    loss_name = "log_loss"

    def __init__(self, settings: MetricSettings, binary: bool) -> None:
        self._binary = binary
        self.curve = Curve()
        self.totals, self.window = np.zeros(TARGET), Window(settings.window, CHOSEN + 1)
        self._by_class = np.zeros((2, CORRECT + 1))
        self._size = settings.window

    def score(self, predictions: Floats, targets: Floats, weights: Floats, naive: Floats, cut: float = 0.5) -> Floats:
        """A probability is NaN for a class that was not yet known when its row was predicted."""
        self._reserve(max(predictions.shape[1], int(targets.max(initial=0)) + 1))
        records = np.empty((len(targets), CHOSEN + 1))
        chosen = choose(predictions, cut, self._binary)
        _score(predictions, chosen, targets, weights, naive, self.totals, self._by_class, self.curve.table, records)
        self.window.push(np.hstack([records[-self._size :], np.fmax(predictions[-self._size :], 0)]))
        return records[:, LOSS]

    def overall(self, positive: int = 1) -> Scores:
        return self._scores(self.totals, self._by_class.T, positive)

    def rolling(self, positive: int = 1) -> Scores:
        records = self.window.rows()
        weights, targets, chosen = records[:, WEIGHT], records[:, TARGET].astype(int), records[:, CHOSEN].astype(int)
        classes = len(self._by_class)
        counted = (
            (targets, weights),
            (chosen % classes, weights * (chosen >= 0)),
            (targets, weights * records[:, HIT]),
        )
        confusion = np.array([np.bincount(which, weight, classes) for which, weight in counted], np.float64)
        probabilities = np.pad(records[:, CHOSEN + 1 :], ((0, 0), (0, classes)))
        scored = [positive] if self._binary else np.flatnonzero(confusion[0])
        areas = [_roc_area(probabilities[:, number], targets == number, weights) for number in scored]
        defined = [area for area in areas if area is not None]
        sums = np.append(weights.sum(), weights @ records[:, LOSS:TARGET])
        return self._scores(sums, confusion, positive) | {"roc_auc": ratio(sum(defined), len(defined))}

    def state(self) -> dict[str, Any]:
        return super().state() | {"by_class": self._by_class}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._by_class = state["by_class"].copy()

    def _merge_totals(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> list[Floats]:
        self._reserve(max(int(own.max()) + 1 for own in classes))
        for state, own in zip(states, classes, strict=True):
            self.totals += state["totals"]
            known = np.flatnonzero(own[: len(state["by_class"])] >= 0)
            np.add.at(self._by_class, own[known], state["by_class"][known])
        return [self._renumbered(state["window"], own) for state, own in zip(states, classes, strict=True)]

    def _renumbered(self, window: Floats, classes: Integers) -> Floats:
        records, probabilities = window[:, : CHOSEN + 1].copy(), window[:, CHOSEN + 1 :]
        numbers = np.append(classes, NO_CLASS)  # Which is -1, so it stands for itself.
        records[:, [TARGET, CHOSEN]] = numbers[records[:, [TARGET, CHOSEN]].astype(np.int64)]
        moved = np.zeros((len(window), len(self._by_class)))
        known = np.flatnonzero(classes[: probabilities.shape[1]] >= 0)
        moved[:, classes[known]] = probabilities[:, known]
        return np.asarray(np.hstack([records, moved])[records[:, TARGET] >= 0])

    def _reserve(self, classes: int) -> None:
        if (more := classes - len(self._by_class)) > 0:
            self._by_class = np.pad(self._by_class, ((0, more), (0, 0)))

    def _scores(self, sums: Floats, confusion: Floats, positive: int) -> Scores:
        actual, called, correct = confusion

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
            "baseline_prior_log_loss": ratio(sums[PRIOR_LOSS], sums[WEIGHT]),
            "baseline_last_log_loss": ratio(sums[LAST_LOSS], sums[WEIGHT]),
            "baseline_prior_accuracy": ratio(sums[PRIOR_HIT], sums[WEIGHT]),
            "baseline_last_accuracy": ratio(sums[LAST_HIT], sums[WEIGHT]),
        }


def _roc_area(scores: Floats, actual: np.ndarray, weights: Floats) -> float | None:
    """The chance that a positive scores above a negative, a tie counting half."""
    _, rank = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(rank, weights * actual), np.bincount(rank, weights * ~actual)
    return ratio(positives @ (negatives.cumsum() - negatives / 2), positives.sum() * negatives.sum())


@compiled
def _score(
    predictions: Floats,
    chosen: Integers,
    targets: Floats,
    weights: Floats,
    naive: Floats,
    totals: Floats,
    by_class: Floats,
    curve: Floats,
    records: Floats,
) -> None:
    for row in range(len(targets)):
        target, weight, known = int(targets[row]), weights[row], predictions.shape[1]
        while known and math.isnan(predictions[row, known - 1]):
            known -= 1
        classes = max(known + (target >= known), 2)
        events = naive[row, EVENTS]
        repeated, repeat_rate = events > 0 and target == naive[row, LAST], (naive[row, MASS] + 1) / (events + 2)
        records[row, WEIGHT] = weight
        records[row, LOSS] = -math.log(max(predictions[row, target], FLOOR) if target < known else 1 / classes)
        records[row, PRIOR_LOSS] = -math.log((naive[row, COUNT] + 1) / (events + classes))
        records[row, LAST_LOSS] = -math.log(repeat_rate if repeated else (1 - repeat_rate) / (classes - 1))
        records[row, HIT] = chosen[row] == target
        records[row, PRIOR_HIT] = events > 0 and target == naive[row, USUAL]
        records[row, LAST_HIT] = repeated
        records[row, TARGET] = target
        records[row, CHOSEN] = chosen[row]
        extend(curve, weight, records[row, LOSS], records[row, PRIOR_LOSS], records[row, LAST_LOSS])

        totals[WEIGHT] += weight
        for column in range(LOSS, TARGET):
            totals[column] += weight * records[row, column]
        by_class[target, ACTUAL] += weight
        by_class[target, CORRECT] += weight * records[row, HIT]
        if chosen[row] != NO_CLASS:
            by_class[chosen[row], CALLED] += weight
