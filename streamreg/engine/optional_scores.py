"""Each event's part in the scores that only some jobs have: the model's own loss, `--interval` and `--baseline`."""

import math

import numpy as np

from streamreg.learners.losses import LOSSES
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.classification import FLOOR
from streamreg.metrics.scoreboard import COLUMN_LOSS, IF_CLASS_0, MATCHED_LOSS
from streamreg.metrics.totals import LARGEST
from streamreg_base.rows import Floats

_NAMES = {
    "squared": "mse",
    "absolute": "mae",
    "huber": "huber_loss",
    "quantile": "pinball_loss",
    "epsilon-insensitive": "epsilon_insensitive_loss",
    "log": "log_loss",
    "hinge": "hinge_loss",
    "perceptron": "perceptron_loss",
} | dict.fromkeys(("poisson", "gamma", "tweedie"), "deviance")
_ALWAYS_SCORED = ("mse", "mae", "log_loss")
_SHARE = "baseline_column_share"
_TINY = 1e-100


def own_loss_name(settings: ModelSettings) -> str:
    """The score that the model minimises. A log-linear model's is of the logarithms."""
    return "log_" * (settings.link == "log-label") + _NAMES[settings.loss_name]


def own_losses(settings: ModelSettings, predictions: Floats, targets: Floats, loss: str | None = None) -> Floats:
    """That score for each event, or that of another `loss`. A classifier's predictions are each label's probability."""
    loss, link = (loss, "identity") if loss else (settings.loss_name, settings.link)
    if loss == "log":
        return np.asarray(-np.log(np.maximum(predictions, FLOOR)))
    margins, labels = predictions, np.log(targets) if link == "log-label" else targets
    if link == "logit":
        margins, labels = np.log(np.maximum(predictions, FLOOR) / np.maximum(1 - predictions, FLOOR)), np.ones(1)
    elif link != "identity":
        margins = np.log(np.maximum(predictions, _TINY))
    with np.errstate(over="ignore"):
        losses = LOSSES[loss].derivatives(margins, labels, settings.loss_parameter)[0]
    # The learners minimise half of these.
    return np.asarray(np.fmin(losses * (2 if _NAMES[loss] in ("mse", "deviance") else 1), LARGEST))


def chances_of(probabilities: Floats, targets: Floats) -> Floats:
    """The probability that each event's label was given. As in `log_loss`, an unknown class gets a uniform guess."""
    padded = np.pad(probabilities, ((0, 0), (0, 1)), constant_values=math.nan)
    chances = padded[np.arange(len(targets)), targets.astype(np.int64)]
    unknown = np.flatnonzero(np.isnan(chances))
    chances[unknown] = 1 / np.maximum(np.count_nonzero(~np.isnan(padded[unknown]), axis=1) + 1, 2)
    return np.asarray(chances)


class OptionalScores:
    def __init__(self, settings: ModelSettings, has_baseline: bool) -> None:
        has_intervals = settings.interval is not None
        self._settings, self._has_intervals, self._own = settings, has_intervals, own_loss_name(settings)
        self._classifies = settings.task != "regression"
        self._usual_loss = "log" if self._classifies else "squared"
        self._of_column = [f"baseline_column_{name}" for name in (_NAMES[self._usual_loss], self._own)] + [COLUMN_LOSS]
        losses = list(dict.fromkeys(self._of_column))
        losses += [name + IF_CLASS_0 for name in losses] * self._classifies
        self.of_baseline = [*losses, _SHARE, MATCHED_LOSS] * has_baseline
        self.names = [self._own] * (self._own not in _ALWAYS_SCORED) + ["coverage", "interval_width"] * has_intervals
        self.names += self.of_baseline

    def of(
        self, predictions: Floats, targets: Floats, baseline: Floats | None = None, whose: int | None = None
    ) -> Floats | None:
        """A row for each of the `names`, with NaN where an event has no part in it.

        A classifier's `baseline` is the probability of the class numbered `whose`, or else of the positive class.
        """
        if not self.names:
            return None
        found: dict[str, Floats] = {}
        if self._own in self.names or baseline is not None:
            said = chances_of(predictions, targets) if self._classifies else predictions[:, :1].ravel()
            found[self._own] = own_losses(self._settings, said, targets)
        if self._has_intervals:
            lower, upper = predictions.T[1:] if predictions.shape[1] > 1 else np.full((2, len(targets)), math.nan)
            found["interval_width"] = width = upper - lower
            found["coverage"] = np.where(np.isnan(width), math.nan, (lower <= targets) & (targets <= upper))
        if baseline is not None:
            found |= self._of_baseline(baseline, targets, whose, found[self._own])
        return np.stack([found[name] for name in self.names])

    def _of_baseline(self, column: Floats, targets: Floats, whose: int | None, of_model: Floats) -> dict[str, Floats]:
        """A later label may yet change which class is positive, so both are scored."""
        usable = (column >= 0) & (column <= 1) if self._classifies else ~np.isnan(column)
        blanks, column = np.where(usable, 0.0, math.nan), np.where(usable, column, 1.0)
        readings = {"": column}
        if self._classifies:
            numbers = {"": 1, IF_CLASS_0: 0} if whose is None else {"": whose, IF_CLASS_0: whose}
            # Each label's probability. `np.where` would be slower, as it branches on the label.
            readings = {ending: np.abs((targets != number) - column) for ending, number in numbers.items()}
        found = {_SHARE: usable.astype(np.float64), MATCHED_LOSS: of_model + blanks}
        for ending, said in readings.items():
            usual = own = own_losses(self._settings, said, targets, self._usual_loss) + blanks
            if self._own != _NAMES[self._usual_loss]:
                own = own_losses(self._settings, said, targets) + blanks
            found |= {name + ending: losses for name, losses in zip(self._of_column, (usual, own, own), strict=True)}
        return found
