"""The driver's record of each worker's share: how far it is merged, and whether its worker can take an order."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from streamreg.cluster.rounds import Positions, Report
from streamreg_base.measures import Measure
from streamreg_connectors.source import Position, Status

_AWAY = Status(ready=False, behind=True)


@dataclass(eq=False)
class Share:
    index: int
    away: Future[Any] | None = None
    """Done when its worker has started, or is back."""
    positions: Positions = field(default_factory=dict)
    receipt: str | None = None
    """Of its worker's latest report, if that was merged. The worker can then go on from where it is."""
    owes_state: bool = False
    """Its merged rounds have changed its partitions' state, which only its worker has so far."""
    batch_size: int = 0
    ended: bool = False
    patience: float = 1.0
    """How long the others wait for it, as a multiple of the usual."""
    statuses: dict[str, Status] = field(default_factory=dict)
    asked: Future[Any] | None = None
    carried: dict[str, list[Measure]] = field(default_factory=dict)
    """By role, the counters of the sources that its worker had before these."""

    def take(self, report: Report) -> None:
        self.receipt, self.ended, self.positions = report.receipt, report.ended, self.positions | report.positions
        self._note(report.statuses)
        self.asked = None

    def keep_informed(self, ask: Callable[[], Future[Any]]) -> None:
        """While its report is overdue, as when a sink is down. `ask` asks its worker for the statuses."""
        if self.asked is None or self.asked.done():
            self._note((self.asked and self.asked.result()) or {})
            self.asked = ask()

    def _note(self, statuses: dict[str, Status]) -> None:
        self.statuses = self.statuses | {
            role: dataclasses.replace(own, measures=_joined_measures([*self.carried.get(role, ()), *own.measures]))
            for role, own in statuses.items()
        }

    def open_anew(self, batch_size: int, sources: Iterable[str]) -> None:
        """Its worker makes new sources, which count from 0. Prometheus would take a fall in the sum for a reset."""
        self.batch_size, self.asked = batch_size, None
        self.carried |= {role: _counters(self.statuses.get(role, _AWAY)) for role in sources}

    def leave(self, back: Future[Any]) -> None:
        self.away, self.receipt = back, None
        self.statuses = {
            role: dataclasses.replace(_AWAY, measures=_counters(own), progress=own.progress)
            for role, own in self.statuses.items()
        }


def joined_position(start: Positions, shares: Sequence[Share], role: str) -> Position:
    """A share that has not told its position yet still stands where the job started."""
    joined = {} if all(role in share.positions for share in shares) else dict(start.get(role, {}))
    for share in shares:
        joined.update(share.positions.get(role, {}))
    return joined


def joined_status(shares: Sequence[Share], role: str) -> Status:
    statuses = [share.statuses.get(role, _AWAY) for share in shares]
    progress = [1.0 if share.ended else own.progress for share, own in zip(shares, statuses, strict=True)]
    known = [part for part in progress if part is not None]
    return Status(
        ready=all(share.ended or own.ready for share, own in zip(shares, statuses, strict=True)),
        progress=sum(known) / len(shares) if known else None,
        measures=_joined_measures(measure for status in statuses for measure in status.measures),
        behind=any(status.behind for status in statuses),
    )


def _counters(status: Status) -> list[Measure]:
    return [measure for measure in status.measures if measure.is_counter]


def _joined_measures(measures: Iterable[Measure]) -> list[Measure]:
    """Counters add up. Of a gauge that several have, such as whether the broker answers, the least stands."""
    joined: dict[object, Measure] = {}
    for measure in measures:
        if other := joined.get(key := (measure.name, measure.labels)):
            values = other.value, measure.value
            measure = measure._replace(value=sum(values) if measure.is_counter else min(values))
        joined[key] = measure
    return list(joined.values())
