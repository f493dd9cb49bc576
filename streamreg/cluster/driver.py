"""The run loop with workers: hand out the model, gather the reports, merge them, and commit as one process does."""

import dataclasses
import functools
import itertools
import logging
import math
import threading
import time
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from streamreg.cluster.actors import WorkerPool
from streamreg.cluster.draft import Draft
from streamreg.cluster.pace import Pace
from streamreg.cluster.rounds import Base, Order, Report
from streamreg.cluster.shares import Share, joined_status
from streamreg.engine import sharing
from streamreg.engine.commit import EVENTS
from streamreg.engine.feed import TICK
from streamreg.engine.handover import DriverPartitions
from streamreg.engine.housekeeping import Housekeeping
from streamreg_base.measures import Measure
from streamreg_connectors.source import Status

log = logging.getLogger(__name__)

PATIENCE = 5.0
"""Seconds that the others wait for a late worker, before they go on without its round."""
_MORE_PATIENCE = 6
"""They wait so many times as long for a worker that owes its state, since losing it undoes the whole draft."""
_GRACE = 0.05
"""Seconds that the others may go on once one worker's round is full."""
_REST = 0.25
"""Seconds to wait after turns in which no worker had events waiting."""
_ASK_SECONDS, _REMIND_SECONDS = 1.0, 30.0

Reports = list[tuple[Share, Report]]


class Driver:
    def __init__(
        self,
        housekeeping: Housekeeping,
        partitions: DriverPartitions,
        pool: WorkerPool,
        pace: Pace,
        sources: Collection[str],
    ) -> None:
        """`sources` are the roles of those that the workers read."""
        self._housekeeping, self._trainer, self._partitions = housekeeping, housekeeping.trainer, partitions
        self._pool, self._pace, self._sources = pool, pace, sources
        self._shares = [Share(index, pool.ping(index)) for index in range(pool.size)]
        self._draft = Draft(housekeeping, partitions, self._shares)
        self._number, self._serving, self._base_numbers = 0, "", itertools.count()
        self._base: object = None
        self._is_taking_over = False
        self._turns_until = 0
        """After a round that could not be merged, workers take turns until so many records are read."""
        self._has_told_sources, self._remind_at = True, time.monotonic() + _REMIND_SECONDS
        self._repeated, self._round_seconds, self._merge_seconds = 0, 0.0, 0.0
        self._age, self._settled_events = 0.0, self._trainer.model.events

    def status(self, role: str = EVENTS) -> Status:
        """Of a source or a sink that the workers share. Called from any thread."""
        status, present = joined_status(self._shares, role), sum(share.away is None for share in self._shares)
        idle = "Time in the workers' rounds in which none was learning."
        repeated = "Rounds of one worker that were dropped, to be read again."
        own = [
            Measure("workers", "The number of --workers.", len(self._shares)),
            Measure("workers_up", "Workers that are running and answer in time.", present),
            Measure("rounds_total", "Rounds in which workers learned apart and were merged.", self._number),
            Measure("round_seconds_total", "Time spent in the workers' rounds.", self._round_seconds),
            Measure("merge_seconds_total", idle, self._merge_seconds),
            Measure("worker_rounds_repeated_total", repeated, self._repeated),
            *self._partitions.measures(),
        ]
        return dataclasses.replace(status, measures=[*status.measures, *own]) if role == EVENTS else status

    def run(self, stop: threading.Event) -> None:
        """Until every share ends, or `stop` is set. After a failure in learning or writing, nothing is committed."""
        self._keep_house()
        self._await([share.away for share in self._shares if share.away], stop)
        while not stop.is_set() and not all(share.ended for share in self._shares):
            shares = self._present()
            if shares and not self._takes_turns():
                self._round(shares, stop)
            elif not self._take_turns(shares, stop):
                stop.wait(min(self._pace.seconds, _REST))
                self._keep_house()
        self._settle()
        self._finish()
        closing = [self._pool.call(s.index, "close", s.positions) for s in self._shares if s.away is None]
        wait(closing, PATIENCE)

    def _finish(self) -> None:
        self._draft.complete()
        self._housekeeping.finish()

    def _keep_house(self) -> None:
        """Checkpoints and snapshots, as they fall due. The workers' sources are told of each checkpoint."""
        if self._draft.is_open:
            return
        self._draft.complete()
        # What is served misses the events since the last settled round, so it leans less on the latest labels.
        self._trainer.model.set_age(self._age)
        self._housekeeping.run_due()
        self._trainer.model.set_age(0)
        if not self._has_told_sources and self._housekeeping.is_saved:
            self._has_told_sources = True
            for share in self._shares:
                if share.positions and share.away is None:
                    self._pool.call(share.index, "commit", share.positions)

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

    def _takes_turns(self) -> bool:
        return self._pace.takes_turns(*self._maturity) or self._trainer.read < self._turns_until

    @property
    def _maturity(self) -> tuple[int, int]:
        """The records read, and the classes."""
        return self._trainer.read, len(self._trainer.model.labels)

    def _take_turns(self, shares: list[Share], stop: threading.Event) -> bool:
        """A round for each worker alone. Returns whether more events are waiting."""
        busy = False
        for share in shares:
            if stop.is_set() or not self._takes_turns() or share.away:
                return True
            busy |= self._round([share], stop)
        return busy

    def _round(self, shares: list[Share], stop: threading.Event) -> bool:
        """Returns whether a worker has more events waiting, or has ended its share."""
        began, self._number = time.monotonic(), self._number + 1
        seconds, events, batch_size = self._pace.for_each(len(self._shares), *self._maturity)
        # Taking over a large state and saving it may outlast a round. The workers then learn on until that is done.
        order = Order(self._number, None, None, math.inf if self._is_taking_over else seconds, events, batch_size)
        hurry_at, self._is_taking_over = began + seconds if self._is_taking_over else math.inf, False
        reports = self._gather(self._send(order, shares), hurry_at, stop)
        usable = self._merge(shares, reports)
        failure = next((report.failure for _, report in usable if report.failure), None)
        if failure or self._draft.is_due or 0 < self._turns_until <= self._trainer.read:
            self._settle()
        seconds = time.monotonic() - began
        self._round_seconds += seconds
        self._merge_seconds += max(seconds - max((report.seconds for _, report in reports), default=seconds), 0.0)
        if failure:
            self._finish()
            raise failure
        return any(report.full or report.ended for _, report in reports)

    def _current_base(self) -> object:
        if self._base is None or self._serving != self._trainer.model.serving:
            base = Base(next(self._base_numbers), sharing.fork(self._trainer), self._draft.proof)
            self._base, self._serving = self._pool.broadcast(base), self._trainer.model.serving
        return self._base

    def _send(self, order: Order, shares: list[Share]) -> dict[Future[Any], Share]:
        calls, base, common = {}, self._current_base(), None
        for share in shares:
            positions, dealt = None, list[object]()
            if share.receipt is None:
                self._draft.complete()
                common = common or self._pool.broadcast(self._partitions.common())
                dealt = [common, self._partitions.held_by(share.index)]
            if share.receipt is None or share.batch_size != order.batch_size:
                share.open_anew(order.batch_size, self._sources)
                positions = self._draft.positions
            own = order._replace(receipt=share.receipt, positions=positions)
            calls[self._pool.call(share.index, "learn", own, base, *dealt)] = share
        return calls

    def _gather(self, calls: dict[Future[Any], Share], hurry_at: float, stop: threading.Event) -> Reports:
        """The reports that come in time. Workers are told to end their rounds at `hurry_at`, or once one is full."""
        reports: dict[int, Report] = {}
        pending, deadline = dict(calls), time.monotonic() + self._pace.seconds
        # A worker is late only if it keeps another waiting.
        waiting = any(not (share.away or share.ended or share in calls.values()) for share in self._shares)
        late_from, hurried = deadline if waiting else math.inf, False
        ask_at = deadline + _ASK_SECONDS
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
                    self._give_up(share, is_late=False)
            if not hurried and (now >= hurry_at or stop.is_set()):
                hurried = True
                for share in pending.values():
                    self._pool.call(share.index, "hurry", self._number)
            if now >= ask_at:
                ask_at = now + _ASK_SECONDS
                for share in pending.values():
                    share.keep_informed(functools.partial(self._pool.call, share.index, "statuses"))
            if stop.is_set() or (hurried and reports):
                late_from = min(late_from, now)
            for call, share in list(pending.items()):
                patience = 1.0 if stop.is_set() else share.patience * (_MORE_PATIENCE if share.owes_state else 1)
                if now - late_from > PATIENCE * patience:
                    self._give_up(pending.pop(call), is_late=True)
        return [(self._shares[index], reports[index]) for index in sorted(reports)]

    def _give_up(self, share: Share, is_late: bool) -> None:
        if is_late:
            log.info("Worker %d is late. The others go on, and it will read its events again.", share.index)
            share.patience *= 2  # Or one that is always slow would never be merged.
        else:
            log.warning("Worker %d was lost. Its events since the last merge will be read again.", share.index)
        share.leave(self._pool.ping(share.index))

    def _merge(self, shares: list[Share], reports: Reports) -> Reports:
        """Returns the reports that stand."""
        usable, read = self._usable(reports), self._trainer.read + sum(report.read for _, report in reports)
        dropped = set(shares) - {share for share, _ in usable}
        self._repeated += len(dropped)
        for share in dropped:
            share.receipt = None
        for record in {record.getMessage(): record for _, report in usable for record in report.logs}.values():
            logging.getLogger(record.name).handle(record)
        if any(report.changed for _, report in usable):
            self._base = None
        if any(share.owes_state for share in dropped) or not self._draft.add(usable):
            if len(reports) == len(shares):  # No worker was lost, so their reports conflict. Taking turns avoids that.
                self._turns_until = read
            self._go_back(len(usable))
            return []
        for _, report in usable:
            self._housekeeping.outputs.note_rejects(report.rejects)
        return usable

    def _usable(self, reports: Reports) -> Reports:
        """The reports to merge. A failed start-up check stops the job, unless another share has just excused it."""
        usable = [(share, report) for share, report in reports if not report.refusal]
        if revisers := [(share, report) for share, report in usable if report.revised]:
            # Its features mean something else than the others', so their rounds are dropped and read again.
            usable = revisers[:1] + [(share, report) for share, report in usable if not report.changed]
        proof = self._draft.proof
        refusal = next((report.refusal for _, report in reports if report.refusal), None)
        if refusal and proof.joined(*(report.proof for _, report in usable)) == proof:
            raise refusal
        return usable

    def _settle(self) -> None:
        """Have the workers hand over the state that they owe, so that the merged rounds stand."""
        began, owing, was_open = time.monotonic(), [s for s in self._shares if s.owes_state], self._draft.is_open
        calls = {s: self._pool.call(s.index, "hand_over", s.receipt, self._current_base()) for s in owing}
        wait(calls.values(), PATIENCE * _MORE_PATIENCE * max((share.patience for share in owing), default=0))
        if missing := [share for share, call in calls.items() if not (call.done() and call.result())]:
            for share in missing:
                self._give_up(share, is_late=not calls[share].done())
            self._go_back(len(owing))
            return
        for share, call in calls.items():
            share.receipt = call.result().receipt
        self._draft.settle({s.index: call.result().state for s, call in calls.items()}, time.monotonic() - began)
        self._is_taking_over = bool(calls)
        if self._trainer.model.encoder.vocabulary.is_sweep_due:  # It renumbers the held events and the keys too.
            self._draft.complete()
            self._trainer.evict()
            self._base = None
        if was_open:
            events, self._has_told_sources = self._trainer.model.events, False
            self._age, self._settled_events = (events - self._settled_events) / 2, events
        elif self._age:  # The workers have learned nothing since.
            self._age = 0
            self._housekeeping.outdate_snapshots()
        if self._turns_until <= self._trainer.read:
            self._turns_until = 0

    def _go_back(self, rounds: int) -> None:
        log.info("All workers go back to where they last handed over their partitions' state.")
        self._draft.undo()
        self._base, self._repeated = None, self._repeated + rounds
