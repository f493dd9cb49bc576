"""Decides when a challenger has been reliably better than the model that serves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.engine.blocks import Blocks
from streamreg.engine.optional_scores import chances_of, own_losses
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.baselines import COUNT, EVENTS
from streamreg_base.rows import Floats

BLOCK, BLOCKS = 250, 20
"""Losses are compared in blocks, since those of neighbouring events are not independent."""
MIN_GAIN, MIN_T = 0.01, 4.0
_LARGEST = 1e180


def job_losses(settings: ModelSettings, predictions: Floats, targets: Floats, naive: Floats) -> Floats:
    """The loss that the job's own model minimises, whichever model made the predictions.

    A perceptron's is least for weights of 0, so log-loss stands in for it.
    """
    if settings.task == "regression":
        return np.asarray(np.fmin(own_losses(settings, predictions[:, :1].ravel(), targets), _LARGEST))
    # A class that a prediction did not know costs every model the same.
    stand_in = "log" if settings.loss_name == "perceptron" else None
    losses = own_losses(settings, chances_of(predictions, targets), targets, stand_in)
    return np.asarray(losses * (naive[:, EVENTS] + 1) / (naive[:, COUNT] + 1) if settings.balance else losses)


class PromotionTest:
    """A challenger wins once, over the latest blocks, its loss is 1% lower and a paired t statistic is 4 or more."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self._blocks = Blocks(BLOCK, len(names))
        self._means = np.empty((0, len(names)))

    def judge(self, losses: Floats, serving: str) -> list[tuple[int, str]]:
        """Takes events by models, and returns each promotion: after how many of the events, and of whom."""
        promotions = []
        for means, end in zip(*self._blocks.means(losses), strict=True):
            self._means = np.vstack([self._means[1 - BLOCKS :], means])
            if len(self._means) < BLOCKS:
                continue
            incumbent = self._means[:, [self._names.index(serving)]]
            relative = (incumbent - self._means) / max(incumbent.mean(), np.finfo(float).tiny)
            with np.errstate(over="ignore", invalid="ignore"):
                gain, error = relative.mean(axis=0), relative.std(axis=0, ddof=1) / np.sqrt(BLOCKS)
            reliable = (gain >= MIN_GAIN) & (gain >= MIN_T * error)
            if reliable.any():
                serving = self._names[np.argmax(np.where(reliable, gain, 0))]
                promotions.append((int(end), serving))
                self.forget()
        return promotions

    def forget(self) -> None:
        """A model that was just promoted gets a full trial."""
        self._means = self._means[:0]

    def state(self) -> dict[str, Any]:
        return {"names": self._names, "unfinished": self._blocks.unfinished, "means": self._means}

    def restore(self, state: dict[str, Any]) -> None:
        if state["names"] == self._names:
            self._blocks.unfinished, self._means = state["unfinished"], state["means"]
