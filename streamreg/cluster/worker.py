"""A worker: the engine on one share of the sources, a round at a time. It knows nothing of Ray."""

import contextlib
import logging
import logging.handlers
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.cluster.rounds import Base, Handover, Order, Positions, Proof, Report
from streamreg.engine import sharing
from streamreg.engine.drift import Drift
from streamreg.engine.handover import WorkerPartitions
from streamreg.engine.intake import Intake, open_feeds
from streamreg.engine.outputs import Outputs
from streamreg.engine.settings import LabelSettings, UniqueSettings
from streamreg.engine.startup_check import StartupCheck
from streamreg.engine.trainer import Trainer
from streamreg.engine.unique import repeat_filter
from streamreg.metrics.settings import MetricSettings
from streamreg.models.sharing import from_fork
from streamreg_base.errors import UsageError
from streamreg_connectors.sink import Mark, Sink
from streamreg_connectors.source import Position, Source, Status

MAX_OUTPUT_BYTES = 64 << 20
"""A round ends once it has this much for the driver's sinks."""
_TICK = 0.02
_PACKAGES = ("streamreg", "streamreg_connectors", "streamreg_base")

State = dict[str, Any]


class Setup(NamedTuple):
    sources: dict[str, Callable[[], Source]]
    """By role. Each makes a source of this worker's share."""
    sinks: dict[str, Callable[[], Sink] | None]
    """By role. None for one that the driver writes."""
    metrics: MetricSettings
    labels: LabelSettings
    unique: UniqueSettings
    drift: bool


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._busy, self._closed = setup, threading.Lock(), threading.Event()
        self._drift = Drift() if setup.drift else None
        self._held = {role: _HeldSink() for role, make in setup.sinks.items() if make is None}
        self._own = {role: make() for role, make in setup.sinks.items() if make}
        self._outputs, self._unopened = Outputs(self._held | self._own), list(self._own.values())
        self._logs: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        self._share: _ShareLearner | None = None
        self._hurried = 0

    def take_over_process(self, folder: str, log_level: int) -> None:
        """Work in the driver's folder, if this node has it, so that relative paths agree. Send logs to the driver."""
        with contextlib.suppress(OSError):
            os.chdir(folder)
        for package in map(logging.getLogger, _PACKAGES):
            package.handlers, package.propagate = [logging.handlers.QueueHandler(self._logs)], False
            package.setLevel(log_level)

    def ping(self) -> None:
        """Returns once the worker is free."""
        with self._busy:
            pass

    def hurry(self, number: int) -> None:
        """End this round now. Called beside `learn`."""
        self._hurried = max(self._hurried, number)

    def learn(self, order: Order, base: Base, common: State | None = None, held: State | None = None) -> Report | None:
        """Learn for one round. None if the order's receipt is not this worker's latest, as after a restart.

        An order without a receipt comes with the partitions' state to start from: `common` and `held`.
        """
        with self._busy:
            while self._unopened:
                self._unopened.pop().open(None, self._closed)
            if order.receipt is None:
                self._leave_share()
                self._share = _ShareLearner(self._setup, base, self._drift, common or {}, held)
            elif self._share is None or self._share.receipt != order.receipt:
                return None
            self._share.begin(base)
            if order.positions is not None:
                self._share.open(order.positions, order.batch_size, self._outputs)
            return self._round(self._share, order, base)

    def hand_over(self, receipt: str, base: Base) -> Handover | None:
        """What it has changed of its partitions' state. `base` includes its last report. None as in `learn`."""
        with self._busy:
            if self._share is None or self._share.receipt != receipt:
                return None
            self._share.begin(base)
            return Handover(self._share.receipt, self._share.partitions.hand_over())

    def statuses(self) -> dict[str, Status]:
        """Of its sources, and of the sinks that it writes itself. It may be called beside `learn`."""
        share = self._share
        return {role: part.status() for role, part in (*(share.sources.items() if share else ()), *self._own.items())}

    def commit(self, positions: Positions) -> None:
        for role, source in self._share.sources.items() if self._share else ():
            if role in positions:
                source.commit(positions[role])

    def close(self, committed: Positions) -> None:
        self._closed.set()
        with self._busy:
            self.commit(committed)
            self._leave_share()
            for sink in self._own.values():
                sink.close()

    def _leave_share(self) -> None:
        share, self._share = self._share, None
        if share:
            share.close()

    def _round(self, share: "_ShareLearner", order: Order, base: Base) -> Report:
        trainer, intake, began = share.trainer, share.intake, time.monotonic()
        revision, failure, refusal = trainer.model.encoder.revision, None, None
        try:
            while not (full := trainer.read >= order.events or self._held_bytes() >= MAX_OUTPUT_BYTES):
                if failure := intake.take(_TICK):
                    break
                if intake.is_over or self._hurried >= order.number or time.monotonic() - began >= order.seconds:
                    break
            if intake.is_over:
                share.check.check_end()
        except UsageError as error:
            refusal = error
        self._outputs.flush()  # What it writes itself is in the sink before any checkpoint can cover it.
        seconds = time.monotonic() - began
        return Report(
            receipt=share.receipt,
            changes=sharing.changes_since(trainer, base.fork),
            read=trainer.read,
            changed=share.changed or trainer.read > 0,
            revised=trainer.model.encoder.revision != revision,
            proof=Proof(trainer.has_learned, trainer.has_label),
            positions=share.positions,
            starts=share.starts,
            lines={role: sink.take() for role, sink in self._held.items()},
            logs=[self._logs.get() for _ in range(self._logs.qsize())],
            rejects=self._outputs.take_rejects(),
            statuses=self.statuses(),
            full=full,
            ended=intake.is_over,
            seconds=seconds,
            failure=failure,
            refusal=refusal,
        )

    def _held_bytes(self) -> int:
        return sum(sink.size for sink in self._held.values())


class _ShareLearner:
    """Learns a share from one state on, over many rounds. Its feeds read ahead while the driver merges."""

    intake: Intake

    def __init__(self, setup: Setup, base: Base, drift: Drift | None, common: State, held: State | None) -> None:
        model = from_fork(base.fork.model)
        unique = repeat_filter(setup.unique, model)
        self.trainer = Trainer(model, setup.metrics, setup.labels, drift=drift, unique=unique)
        self.trainer.start(None)
        sharing.start_round(self.trainer, base.fork)
        self.partitions = WorkerPartitions(self.trainer, common, held)
        self.check = StartupCheck(self.trainer)
        self.sources: dict[str, Source] = {}
        self.receipt, self._base = "", base.number
        self._setup, self._reading = setup, contextlib.ExitStack()

    def begin(self, base: Base) -> None:
        """Start a round from the merged model, with no counts, scores or positions of earlier rounds."""
        if base.number != self._base:
            sharing.follow(self.trainer, base.fork)
        sharing.start_round(self.trainer, base.fork)
        self._base, self.receipt, self.changed = base.number, uuid.uuid4().hex, False
        self.positions: Positions = {}
        self.starts: Positions = {}
        self.check.excuse(*base.proof)

    def open(self, positions: Positions, batch_size: int, outputs: Outputs) -> None:
        self.close()
        reading, stop = self._reading, threading.Event()
        made = {role: reading.enter_context(contextlib.closing(make())) for role, make in self._setup.sources.items()}
        # A worker has one CPU.
        feeds = open_feeds(reading, self.trainer, made, positions, batch_size, stop, decoders=1)
        reading.callback(stop.set)
        self.sources, self.intake = made, Intake(self.trainer, self.check, outputs, self, *feeds)

    def advance(self, role: str, position: Position, starts: Position) -> None:
        self.positions[role] = dict(position)
        if starts:
            self.starts[role] = {**self.starts.get(role, {}), **starts}

    def note_change(self) -> None:
        self.changed = True

    def close(self) -> None:
        self._reading.close()


class _HeldSink(Sink):
    """Keeps a round's records for the driver, which writes them if the round stands."""

    def __init__(self) -> None:
        self._lines: list[pa.LargeStringArray] = []
        self.size = 0

    def open(self, mark: Mark | None, stop: threading.Event) -> None:
        self.take()

    def write(self, lines: pa.LargeStringArray) -> None:
        self._lines.append(lines)
        self.size += lines.nbytes

    def flush(self) -> Mark:
        return {}

    def take(self) -> list[pa.LargeStringArray]:
        lines, self._lines, self.size = self._lines, [], 0
        return lines

    def close(self) -> None:
        self.take()
