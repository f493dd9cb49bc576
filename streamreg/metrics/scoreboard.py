"""What the scores of every kind of model have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.metrics.curve import Curve
from streamreg.metrics.window import Window
from streamreg_base.rows import Floats, Integers

Scores = dict[str, float | None]
"""None is undefined."""


class Scoreboard(ABC):
    """Means are weighted by the events' weights. Sums run in the events' order, so batches change no bit."""

    loss_name: str
    """The score that models are compared by."""
    totals: Floats
    window: Window
    curve: Curve

    @property
    def events(self) -> int:
        """How many were scored."""
        return self.curve.events

    @abstractmethod
    def score(self, predictions: Floats, targets: Floats, weights: Floats, naive: Floats, cut: float = 0.5) -> Floats:
        """Take labelled events, and return the loss of each.

        `naive` is from `Baselines.forecast`, and `cut` is where a binary model's class 1 begins.
        """

    @abstractmethod
    def overall(self, positive: int = 1) -> Scores: ...

    @abstractmethod
    def rolling(self, positive: int = 1) -> Scores:
        """`positive` is the number of a binary model's positive class."""

    def state(self) -> dict[str, Any]:
        return {"totals": self.totals, "window": self.window.rows(), "curve": self.curve.table}

    def restore(self, state: dict[str, Any]) -> None:
        self.totals = state["totals"].copy()
        self.curve = Curve(state["curve"])
        self.window.push(state["window"])

    def fork(self) -> dict[str, Any]:
        """The state that a worker starts a round with, which is empty."""
        return {name: np.zeros_like(own) for name, own in self.state().items()} | {"window": self.window.rows()[:0]}

    def merge(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> None:
        """Add the scores of workers that began from `fork`. `classes` has each one's `Places.classes`."""
        scored = [(state, own) for state, own in zip(states, classes, strict=True) if Curve(state["curve"]).events]
        if not scored:
            return
        curves = [Curve(state["curve"]) for state, _ in scored]
        self.curve.merge(curves)
        windows = self._merge_totals(*zip(*scored, strict=True))
        # Each worker's events are taken to be evenly spread over the round, so the window holds its share of them.
        ages = [np.arange(len(rows))[::-1] / curve.events for rows, curve in zip(windows, curves, strict=True)]
        self.window.push(np.concatenate(windows)[np.argsort(-np.concatenate(ages), kind="stable")])

    @abstractmethod
    def _merge_totals(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> list[Floats]:
        """Add up all but the curve and the window. Returns each worker's window, by this scoreboard's classes."""


def ratio(top: float, bottom: float) -> float | None:
    value = float(top) / float(bottom) if bottom > 0 else math.nan
    return value if math.isfinite(value) else None
