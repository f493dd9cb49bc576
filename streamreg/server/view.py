"""What the server may see of a job."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from streamreg.engine.outputs import LatestReject
from streamreg.engine.snapshot import Snapshot
from streamreg.server.measures import is_personal, measures_of
from streamreg.server.traffic import Traffic
from streamreg_base.measures import Measure
from streamreg_connectors.source import Status

_WATCHED_SECONDS = 4
"""An open page asks every second."""


class View:
    def __init__(self, replica: bool = False) -> None:
        """A replica has no counters of events, as it does none of the work that they count."""
        self.snapshot: Snapshot | None = None
        """Replaced whole, so a request that takes it once sees one θ."""
        self.statuses: Callable[[], Sequence[tuple[str, Status]]] = tuple
        """Of each source and sink, by role."""
        self.rejects: Callable[[], Mapping[str, LatestReject]] = dict
        self.replica, self.traffic = replica, Traffic()
        self.first_counts: Mapping[str, Any] = {}
        """The job's counts as this process found them."""
        self.watched_at, self.has_ended = -math.inf, False
        """When the live page last asked, by `time.monotonic`; and whether the job is done, and only serves the page."""
        self._inherited: dict[tuple[str, object], float] = {}

    @property
    def is_watched(self) -> bool:
        return time.monotonic() < self.watched_at + _WATCHED_SECONDS

    def show(self, snapshot: Snapshot) -> None:
        """The first one is the job as this process found it."""
        if self.snapshot is None:
            self._inherited = {(m.name, m.labels): m.value for m in measures_of(snapshot, True) if m.is_counter}
            self.first_counts = snapshot.counts
        self.snapshot = snapshot

    def not_ready(self, only_model: bool = False) -> list[str]:
        """A job that has read nothing is ready for its events, though its model is not ready to predict."""
        snapshot = self.snapshot
        waiting = [] if only_model else [role for role, status in self.statuses() if not status.ready]
        must_predict = only_model or self.replica or bool(snapshot and snapshot.counts["read"])
        return waiting if snapshot and (snapshot.model.has_estimate or not must_predict) else ["model", *waiting]

    def measures(self, personal: bool) -> Iterator[Measure]:
        """Without `personal`, none shows a value from the data. Undefined figures are left out."""
        snapshot = self.snapshot
        for measure in self._all(snapshot, personal):
            if not math.isnan(measure.value) and (personal or not is_personal(measure, snapshot)):
                yield measure

    def _all(self, snapshot: Snapshot | None, personal: bool) -> Iterator[Measure]:
        yield Measure("ready", "Whether the model, the sources and the sinks are all at work.", not self.not_ready())
        yield from self.traffic.measures()
        for role, status in self.statuses():
            yield from (measure._replace(labels=(("role", role), *measure.labels)) for measure in status.measures)
        for measure in measures_of(snapshot, personal) if snapshot else ():
            if not measure.is_counter:
                yield measure
            elif not self.replica:
                # Counters start at 0 in each process. Prometheus takes a step back to a checkpoint's count for a
                # reset, and would show that whole count as a burst.
                yield measure._replace(value=measure.value - self._inherited.get((measure.name, measure.labels), 0))
