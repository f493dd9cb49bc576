"""What the scores of every kind of model have in common."""

import math
from abc import ABC, abstractmethod
from typing import Any

from streamreg.metrics.curve import Curve
from streamreg.metrics.window import Window
from streamreg_base.rows import Floats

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
    def score(self, predictions: Floats, targets: Floats, weights: Floats, cut: float = 0.5) -> Floats:
        """Take labelled events, and return the loss of each. `cut` is where a binary model's class 1 begins."""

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


def ratio(top: float, bottom: float) -> float | None:
    value = float(top) / float(bottom) if bottom > 0 else math.nan
    return value if math.isfinite(value) else None
