"""What became of each line of a job's sources. The model counts the events that it learned, and the join its own."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from streamreg_connectors.source import SKIPS


@dataclass
class Counts:
    read: int = 0
    """Records, whatever became of them."""
    unlabelled: int = 0
    repeats: int = 0
    no_estimate: int = 0
    """Predictions that were made before any label. They are not scored."""
    bounded: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """By reason."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Lines that gave no record, by kind."""

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        counters: dict[str, Any] = {name: Counter(state[name]) for name in ("rejected", "skipped")}
        return cls(**state | counters)

    def add(self, other: Self) -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def summary(self) -> dict[str, Any]:
        return {
            "rejected": self.rejected.total(),
            "unlabelled": self.unlabelled,
            "repeats": self.repeats,
            "no_estimate": self.no_estimate,
            "bounded": self.bounded,
            "read": self.read,
            "lines": self.read + self.skipped.total(),
            "rejected_by_reason": dict(self.rejected),
            "skipped": {kind: int(self.skipped[kind]) for kind in SKIPS},
        }
