"""What became of each line of a job's sources. The model counts the events that it learned, and the join its own."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from streamreg_connectors.source import SKIPS

if TYPE_CHECKING:
    from streamreg.engine.feed import Delivery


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
    filtered: int = 0
    failed: Counter[str] = field(default_factory=Counter)
    """Records on which an expression failed, by expression."""
    anomalies: int = 0
    """Labels that were far outside their intervals."""
    long_texts: int = 0
    """Texts that reached the limit of words."""
    uncrossed: int = 0
    """Events with more terms than are crossed."""

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        counters: dict[str, Any] = {name: Counter(state[name]) for name in ("rejected", "skipped", "failed")}
        return cls(**state | counters)

    def add(self, other: Self) -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def add_read(self, delivery: "Delivery") -> None:
        """Count what is known before encoding."""
        self.read += len(delivery.batch)
        self.skipped.update(delivery.batch.skipped)
        self.long_texts += delivery.events.long_texts
        if shaped := delivery.shaped:  # The batch no longer holds the records that were filtered.
            self.read, self.filtered = self.read + shaped.filtered, self.filtered + shaped.filtered
            self.failed.update({label: len(rows) for label, rows in shaped.failed.items()})

    def summary(self) -> dict[str, Any]:
        return {
            "rejected": self.rejected.total(),
            "unlabelled": self.unlabelled,
            "repeats": self.repeats,
            "filtered": self.filtered,
            "no_estimate": self.no_estimate,
            "bounded": self.bounded,
            "long_texts": self.long_texts,
            "uncrossed": self.uncrossed,
            "read": self.read,
            "lines": self.read + self.skipped.total(),
            "rejected_by_reason": dict(self.rejected),
            "failed_by_expression": dict(self.failed),
            "skipped": {kind: int(self.skipped[kind]) for kind in SKIPS},
        }
