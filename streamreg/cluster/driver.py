"""The run loop with workers: hand out the model, gather the reports, merge them, and commit as one process does."""

import dataclasses
import logging
import math
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from streamreg.cluster.actors import WorkerPool
from streamreg.cluster.pace import Pace
from streamreg.cluster.rounds import Base, Order, Report
from streamreg.cluster.shares import Share, joined_position, joined_status
from streamreg.engine.commit import EVENTS
from streamreg.engine.feed import TICK
from streamreg.engine.housekeeping import Housekeeping
from streamreg_base.measures import Measure
from streamreg_connectors.source import Status

log = logging.getLogger(__name__)

PATIENCE = 5.0
"""Seconds that the others wait for a late worker, before they go on without its round."""
_GRACE = 0.05
"""Seconds that the others may go on once one worker's round is full."""
_REST = 0.25
"""Seconds to wait after turns in which no worker had events waiting."""
_REMIND_SECONDS = 30.0


class Driver:
    def __init__(self, housekeeping: Housekeeping, pool: WorkerPool, pace: Pace) -> None:
        self._housekeeping, self._trainer, self._sinks = housekeeping, housekeeping.trainer, housekeeping.outputs.sinks
        self._pool, self._pace = pool, pace
        self._shares = [Share(index, pool.ping(index)) for index in range(pool.size)]
        self._start = housekeeping.position
        self._number, self._serving = 0, ""
        self._base: object = None
        self._told, self._remind_at = True, time.monotonic() + _REMIND_SECONDS
        self._repeated, self._round_seconds, self._merge_seconds = 0, 0.0, 0.0

    def status(self) -> Status:
        """Called from any thread."""
        status, present = joined_status(self._shares), sum(share.away is None for share in self._shares)
        own = [
            Measure("workers", "The number of --workers.", len(self._shares)),
            Measure("workers_up", "Workers that are running and answer in time.", present),
            Measure("rounds_total", "Rounds in which workers learned apart and were merged.", self._number),
            Measure("round_seconds_total", "Time spent in the workers' rounds.", self._round_seconds),
            Measure(
                "merge_seconds_total", "Time in the workers' rounds in which none was learning.", self._merge_seconds
            ),
            Measure(
                "worker_rounds_repeated_total",
                "Rounds of one worker that were dropped, to be read again.",
                self._repeated,
            ),
        ]
        return dataclasses.replace(status, measures=[*status.measures, *own])

    def run(self, stop: threading.Event) -> None:
        """Until every share ends, or `stop` is set. After a failure in learning or writing, nothing is committed."""
        self._keep_house()
        self._await([share.away for share in self._shares if share.away], stop)
        while not stop.is_set() and not all(share.ended for share in self._shares):
            shares = self._present()
            if shares and not self._pace.takes_turns(self._trainer.read):
                self._round(shares, stop)
            elif not self._take_turns(shares, stop):
                stop.wait(min(self._pace.seconds, _REST))
                self._keep_house()
        self._housekeeping.finish()
        closing = [self._pool.call(s.index, "close", s.position) for s in self._shares if s.away is None]
        wait(closing, PATIENCE)

    def _keep_house(self) -> None:
        """Checkpoints and snapshots, as they fall due. The workers' sources are told of each checkpoint."""
        self._housekeeping.run_due()
        if not self._told and self._housekeeping.is_saved:
            self._told = True
            for share in self._shares:
                if share.position and share.away is None:
                    self._pool.call(share.index, "commit", share.position)

    def _await(self, starts: list[Future[Any]], stop: threading.Event) -> None:
        """Wait for all the workers to start, but not for long once the first has."""
        deadline = math.inf
        while not stop.is_set() and time.monotonic() < deadline and (waited := wait(starts, TICK)).not_done:
            deadline = min(deadline, time.monotonic() + 2 * PATIENCE if waited.done else math.inf)
            self._present()

    def _present(self) -> list[Share]:
        """The shares that have not ended, and whose workers can take an order."""
        for share in self._shares:
            if share.away and share.away.done():
                share.away.result()
                share.away = None
        if not (away := sum(share.away is not None for share in self._shares)):
            self._remind_at = time.monotonic() + _REMIND_SECONDS
        elif time.monotonic() >= self._remind_at:
            self._remind_at = time.monotonic() + _REMIND_SECONDS
            log.warning(
                "Waiting for %d of %d workers. Each needs a free CPU in the Ray cluster.", away, len(self._shares)
            )
        return [share for share in self._shares if share.away is None and not share.ended]

    def _take_turns(self, shares: list[Share], stop: threading.Event) -> bool:
        """A round for each worker alone. Returns whether more events are waiting."""
        busy = False
        for share in shares:
            if stop.is_set() or not self._pace.takes_turns(self._trainer.read):
                return True
            busy |= self._round([share], stop)
        return busy

    def _round(self, shares: list[Share], stop: threading.Event) -> bool:
        """Returns whether a worker has more events waiting, or has ended its share."""
        began, model = time.monotonic(), self._trainer.model
        if self._base is None or self._serving != model.serving:
            self._base, self._serving = self._pool.broadcast(Base(self._number, self._trainer.fork())), model.serving
        self._number += 1
        calls = {self._pool.call(s.index, "learn", self._order(s), self._base): s for s in shares}
        reports = self._gather(calls, stop)
        usable = self._usable(reports)
        for share, _ in reports:
            share.receipt = None
        self._repeated += len(calls) - len(usable)
        self._take(usable)
        seconds = time.monotonic() - began
        self._round_seconds += seconds
        self._merge_seconds += max(seconds - max((report.seconds for _, report in reports), default=seconds), 0.0)
        if failure := next((report.failure for _, report in usable if report.failure), None):
            self._housekeeping.finish()
            raise failure
        return any(report.full or report.ended for _, report in reports)

    def _order(self, share: Share) -> Order:
        seconds, events, batch_size = self._pace.for_each(len(self._shares), self._trainer.read)
        if share.receipt is not None and share.batch_size == batch_size:
            return Order(self._number, share.receipt, seconds, events, batch_size)
        share.start_again(batch_size)
        return Order(self._number, self._housekeeping.position, seconds, events, batch_size)

    def _gather(self, calls: dict[Future[Any], Share], stop: threading.Event) -> list[tuple[Share, Report]]:
        """The reports that come in time. Once one worker's round is full, the others are told to end theirs."""
        reports: dict[int, Report] = {}
        pending, deadline = dict(calls), time.monotonic() + self._pace.seconds
        # A worker is late only if it keeps another waiting.
        waiting = any(not (share.away or share.ended or share in calls.values()) for share in self._shares)
        hurry_at, late_from, hurried = math.inf, deadline if waiting else math.inf, False
        while pending:
            self._keep_house()  # Here, checkpoints and snapshots cost the workers no time.
            done, now = wait(pending, _GRACE / 2, FIRST_COMPLETED).done, time.monotonic()
            for call in done:
                share = pending.pop(call)
                if report := call.result():
                    reports[share.index] = report
                    hurry_at = min(hurry_at, now + _GRACE if report.full or report.failure else math.inf)
                    late_from = min(late_from, max(now, deadline))
                    share.patience = max(1.0, share.patience * 0.99)
                else:
                    log.warning("Worker %d was lost. Its events since the last merge will be read again.", share.index)
                    share.leave(self._pool.ping(share.index))
            if not hurried and (now >= hurry_at or stop.is_set()):
                hurried, late_from = True, min(late_from, now)
                for share in pending.values():
                    self._pool.call(share.index, "hurry", self._number)
            for call, share in list(pending.items()):
                if now - late_from > PATIENCE * (1.0 if stop.is_set() else share.patience):
                    log.info("Worker %d is late. The others go on, and it will read its events again.", share.index)
                    del pending[call]
                    share.patience *= 2  # Or one that is always slow would never be merged.
                    share.leave(self._pool.ping(share.index))
        return [(self._shares[index], reports[index]) for index in sorted(reports)]

    def _usable(self, reports: list[tuple[Share, Report]]) -> list[tuple[Share, Report]]:
        """The reports to merge. A failed start-up check stops the job only while nothing has been learned."""
        usable = [(share, report) for share, report in reports if not report.refusal]
        if revisers := [(share, report) for share, report in usable if report.revised]:
            # Such a model cannot be averaged with others, so it is taken alone.
            usable = revisers[:1] + [(share, report) for share, report in usable if not report.read]
        taught = self._trainer.has_learned or any(report.learned for _, report in usable)
        if not taught and (refusal := next((report.refusal for _, report in reports if report.refusal), None)):
            raise refusal
        return usable

    def _take(self, reports: list[tuple[Share, Report]]) -> None:
        self._trainer.merge([report.changes for _, report in reports])
        if any(report.read for _, report in reports):
            self._base = None
        for record in {record.getMessage(): record for _, report in reports for record in report.logs}.values():
            logging.getLogger(record.name).handle(record)
        for share, report in reports:
            for role, pieces in report.lines.items():
                for lines in pieces:
                    self._sinks[role].write(lines)
            self._housekeeping.outputs.note_rejects(report.rejects)
            share.take(report)
        if any(report.position is not None for _, report in reports):
            starts = {name: entry for _, report in reports for name, entry in report.starts.items()}
            self._housekeeping.advance(EVENTS, joined_position(self._start, self._shares), starts)
            self._told = False
