"""A worker: the engine on one share of the source, a round at a time. It writes nothing, and knows nothing of Ray."""

import contextlib
import logging
import logging.handlers
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from streamreg.cluster.rounds import Base, Order, Report
from streamreg.engine.drift import Drift
from streamreg.engine.feed import Feed
from streamreg.engine.loop import step
from streamreg.engine.outputs import Outputs
from streamreg.engine.startup_check import StartupCheck
from streamreg.engine.trainer import Trainer
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import Model
from streamreg_base.errors import StreamregError, UsageError
from streamreg_connectors.sink import Mark, Sink
from streamreg_connectors.source import Position, Source

MAX_OUTPUT_BYTES = 64 << 20
"""A round ends once it has this much for the sinks."""
_TICK = 0.02
_PACKAGES = ("streamreg", "streamreg_connectors", "streamreg_base")


class Setup(NamedTuple):
    source: Callable[[], Source]
    """Makes a source of this worker's share."""
    metrics: MetricSettings
    sinks: tuple[str, ...]
    drift: bool


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._busy = setup, threading.Lock()
        self._drift = Drift() if setup.drift else None
        self._held = {role: _HeldSink() for role in setup.sinks}
        self._outputs = Outputs(self._held)
        self._logs: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        self._reader: _ShareReader | None = None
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

    def learn(self, order: Order, base: Base) -> Report | None:
        """None if the worker is not where the order says, as after a restart."""
        with self._busy:
            if not isinstance(order.start, str):
                self._close()
                self._reader = _ShareReader(self._setup, order.start, base, order.batch_size)
            elif self._reader is None or self._reader.receipt != order.start:
                return None
            return self._round(self._reader, order, base)

    def commit(self, position: Position) -> None:
        if reader := self._reader:
            reader.feed.source.commit(position)

    def close(self, committed: Position | None) -> None:
        with self._busy:
            if committed is not None:
                self.commit(committed)
            self._close()

    def _close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _round(self, reader: "_ShareReader", order: Order, base: Base) -> Report:
        trainer, feed = reader.begin(base, self._drift), reader.feed
        model = trainer.model
        events, revision, began = model.events, model.encoder.revision, time.monotonic()
        position, starts, failure, refusal = None, dict[str, object](), None, None
        try:
            while not (full := trainer.read >= order.events or self._held_bytes() >= MAX_OUTPUT_BYTES):
                try:
                    delivery = feed.next(_TICK)
                except StreamregError as error:
                    failure = error
                    break
                if delivery:
                    step(trainer, reader.startup_check, self._outputs, delivery)
                    position = delivery.position
                    starts.update(delivery.starts)
                if feed.ended or self._hurried >= order.number or time.monotonic() - began >= order.seconds:
                    break
            if feed.ended:
                reader.startup_check.check_end()
        except UsageError as error:
            refusal = error
        self._outputs.flush()
        seconds = time.monotonic() - began
        return Report(
            reader.receipt,
            trainer.changes_since(base.fork),
            trainer.read,
            model.events - events,
            model.encoder.revision != revision,
            None if position is None else dict(position),
            starts,
            {role: sink.take() for role, sink in self._held.items()},
            [self._logs.get() for _ in range(self._logs.qsize())],
            self._outputs.take_rejects(),
            feed.source.status(),
            full,
            feed.ended,
            seconds,
            failure,
            refusal,
        )

    def _held_bytes(self) -> int:
        return sum(sink.size for sink in self._held.values())


class _ShareReader:
    """Reads a share from one position on, over many rounds. Its feed reads ahead while the driver merges."""

    def __init__(self, setup: Setup, position: Position, base: Base, batch_size: int) -> None:
        self._metrics, self._stop = setup.metrics, threading.Event()
        self._model, self._base = Model.from_state(base.fork.model), base.number
        trainer = Trainer(self._model, setup.metrics)
        self.startup_check, self.receipt = StartupCheck(trainer), ""
        encoder = self._model.encoder
        self.feed = Feed(
            setup.source(),
            position,
            encoder.reading(batch_size),
            encoder.read,
            self._stop,
            decoders=1,
            shaper=encoder.shaper(),
            scored=trainer.scores.columns,
        )  # A worker has one CPU.

    def begin(self, base: Base, drift: Drift | None) -> Trainer:
        """A trainer whose counts are those of this round alone."""
        if base.number != self._base:
            self._model.restore(base.fork.model)
        self._base, self.receipt = base.number, uuid.uuid4().hex
        trainer = Trainer(self._model, self._metrics, drift=drift)
        trainer.start_round(base.fork)
        if trainer.has_learned:
            self.startup_check.excuse()
        return trainer

    def close(self) -> None:
        with contextlib.closing(self.feed.source), self.feed:
            self._stop.set()


class _HeldSink(Sink):
    """Keeps a round's records for the driver, which writes them if it merges the round."""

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
