"""The driver's record of each worker's share: how far it is merged, and whether its worker can take an order."""

import dataclasses
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from streamreg.cluster.rounds import Report
from streamreg_base.measures import Measure
from streamreg_connectors.source import Position, Status

_AWAY = Status(ready=False, behind=True)


@dataclass(eq=False)
class Share:
    index: int
    away: Future[Any] | None = None
    """Done when its worker has started, or is back."""
    position: Position | None = None
    receipt: str | None = None
    """Of its worker's latest report, if that was merged. The worker can then go on without seeking."""
    batch_size: int = 0
    ended: bool = False
    patience: float = 1.0
    """How long the others wait for it, as a multiple of the usual."""
    status: Status = _AWAY
    carried: Sequence[Measure] = ()
    """The counters of the sources that its worker had before this one."""

    def take(self, report: Report) -> None:
        self.receipt, self.ended = report.receipt, report.ended
        measures = _joined_measures([*self.carried, *report.status.measures])
        self.status = dataclasses.replace(report.status, measures=measures)
        if report.position is not None:
            self.position = report.position

    def start_again(self, batch_size: int) -> None:
        """Its worker makes a new source, which counts from 0. Prometheus would take a fall in the sum for a reset."""
        self.batch_size, self.carried = batch_size, self._counters()

    def leave(self, back: Future[Any]) -> None:
        self.away, self.receipt = back, None
        self.status = dataclasses.replace(_AWAY, measures=self._counters(), progress=self.status.progress)

    def _counters(self) -> list[Measure]:
        return [measure for measure in self.status.measures if measure.is_counter]


def joined_position(start: Position, shares: Sequence[Share]) -> Position:
    """A share that has not told its position yet still stands where the job started."""
    joined = dict(start) if any(share.position is None for share in shares) else {}
    for share in shares:
        joined.update(share.position or {})
    return joined


def joined_status(shares: Sequence[Share]) -> Status:
    statuses = [share.status for share in shares]
    progress = [1.0 if share.ended else share.status.progress for share in shares]
    known = [part for part in progress if part is not None]
    return Status(
        ready=all(share.ended or share.status.ready for share in shares),
        progress=sum(known) / len(shares) if known else None,
        measures=_joined_measures(measure for status in statuses for measure in status.measures),
        behind=any(status.behind for status in statuses),
    )


def _joined_measures(measures: Iterable[Measure]) -> list[Measure]:
    """Counters add up. Of a gauge that several have, such as whether the broker answers, the least stands."""
    joined: dict[object, Measure] = {}
    for measure in measures:
        if other := joined.get(key := (measure.name, measure.labels)):
            values = other.value, measure.value
            measure = measure._replace(value=sum(values) if measure.is_counter else min(values))
        joined[key] = measure
    return list(joined.values())
