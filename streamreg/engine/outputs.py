"""Writes predictions, rejected events and anomalies to their sinks, in order, on a thread of its own."""

import collections
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import pyarrow as pa

from streamreg.engine.feed import Delivery
from streamreg.engine.lines import Predicted, as_lines, describe_fault, prediction_records, rejection_records
from streamreg.features.roles import matches
from streamreg_base.errors import quoted
from streamreg_connectors.sink import Mark, Sink
from streamreg_connectors.source import Batch, Fault

log = logging.getLogger(__name__)

PREDICTIONS, DEAD_LETTER, ANOMALIES = "predictions", "dead_letter", "anomalies"
_MAX_PENDING = 3
_LOG_BURST, _LOG_SECONDS = 20, 3.0
"""Rejections are logged up to a burst, and then one in so many seconds."""


class LatestReject(NamedTuple):
    time: float
    """Unix seconds."""
    description: str
    """Its place and the cause."""


class Outputs:
    def __init__(self, sinks: Mapping[str, Sink], keep: tuple[str, ...] = ()) -> None:
        """The sinks are keyed by their roles. `keep` names columns to copy to the predictions."""
        self.sinks, self._keep = sinks, keep
        self._writer = ThreadPoolExecutor(1, "write")
        self._pending: collections.deque[Future[None]] = collections.deque()
        self._allowance, self._allowed_at, self._unlogged = float(_LOG_BURST), time.monotonic(), 0
        self.latest_rejects: dict[str, LatestReject] = {}
        """By reason. It is replaced whole, as other threads read it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown(cancel_futures=True)
        if self._unlogged:
            log.warning("%d more rejected events were not logged.%s", self._unlogged, self._where_they_are())

    def write(self, delivery: Delivery, predicted: Sequence[Predicted], faults: Sequence[Fault]) -> None:
        """Blocks while the sinks are far behind, and raises what an earlier write raised."""
        if predicted and PREDICTIONS in self.sinks:
            self._submit(PREDICTIONS, lambda: self._predictions(delivery, predicted))
        self.reject(delivery.batch, faults)

    def write_anomalies(self, records: Sequence[object]) -> None:
        if records:
            self._submit(ANOMALIES, lambda: records)

    def reject(self, batch: Batch, faults: Sequence[Fault]) -> None:
        if faults:
            self._log(batch, faults)
            last, now = {fault.reason: fault for fault in faults}, time.time()
            self.note_rejects({reason: LatestReject(now, describe_fault(batch, own)) for reason, own in last.items()})
            if DEAD_LETTER in self.sinks:
                self._submit(DEAD_LETTER, lambda: rejection_records(batch, faults))

    def note_rejects(self, rejects: Mapping[str, LatestReject]) -> None:
        self.latest_rejects = {**self.latest_rejects, **rejects}

    def take_rejects(self) -> dict[str, LatestReject]:
        """For a worker, which hands them to the driver."""
        rejects, self.latest_rejects = self.latest_rejects, {}
        return rejects

    def flush(self) -> dict[str, Mark]:
        self._wait(0)
        return self._writer.submit(lambda: {role: sink.flush() for role, sink in self.sinks.items()}).result()

    def _predictions(self, delivery: Delivery, predicted: Sequence[Predicted]) -> list[object]:
        columns, origin = delivery.batch.columns, delivery.batch.origin
        named = [field for field in columns.schema if matches(self._keep, field.name)] if self._keep else []
        kept = {field.name: columns.column(field.name) for field in named if not pa.types.is_nested(field.type)}
        return [record for part in predicted for record in prediction_records(part, delivery.events, origin, kept)]

    def _submit(self, role: str, records: Callable[[], Sequence[object]]) -> None:
        self._wait(_MAX_PENDING - 1)
        self._pending.append(self._writer.submit(lambda: self.sinks[role].write(as_lines(records()))))

    def _wait(self, most: int) -> None:
        while len(self._pending) > most or (self._pending and self._pending[0].done()):
            # A failed write stays in the queue, so that no later flush can pass it.
            self._pending[0].result()
            self._pending.popleft()

    def _log(self, batch: Batch, faults: Sequence[Fault]) -> None:
        now = time.monotonic()
        self._allowance = min(_LOG_BURST, self._allowance + (now - self._allowed_at) / _LOG_SECONDS)
        self._allowed_at = now
        shown = faults[: int(self._allowance)]
        for fault in shown:
            raw = "" if DEAD_LETTER in self.sinks else f"; the event: {quoted(batch.raw(fault.row), 500)}"
            log.warning("Rejected %s%s", describe_fault(batch, fault), raw)
        self._allowance -= len(shown)
        self._unlogged += len(faults) - len(shown)

    def _where_they_are(self) -> str:
        return " All are in the dead letters." if DEAD_LETTER in self.sinks else " --dead-letter FILE keeps them all."
