"""Takes events and labels from their feeds to the trainer and the sinks, in one process or in a worker."""

import contextlib
import dataclasses
import functools
import logging
import math
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from streamreg.engine.commit import EVENTS, LABELS
from streamreg.engine.encoding import EncodedDelivery
from streamreg.engine.feed import DECODERS, TICK, Delivery, Feed
from streamreg.engine.lookahead import Lookahead
from streamreg.engine.outputs import Outputs
from streamreg.engine.startup_check import StartupCheck
from streamreg.engine.trainer import Outcome, Trainer
from streamreg_base.errors import StreamregError
from streamreg_connectors.source import Batch, Position, Source

if TYPE_CHECKING:
    from streamreg.engine.labels import LabelFeed

log = logging.getLogger(__name__)

_NO_EVENTS = Batch(pa.RecordBatch.from_arrays([], []), {}, lambda _: b"")


def open_feeds(
    stack: contextlib.ExitStack,
    trainer: Trainer,
    sources: Mapping[str, Source],
    positions: Mapping[str, Position],
    batch_size: int,
    stop: threading.Event,
    decoders: int = DECODERS,
) -> tuple[Feed, "LabelFeed | None"]:
    """Of the events, and of any source of labels. The `stack` closes them."""
    encoder, join, position = trainer.model.encoder, trainer.join, positions.get(EVENTS, {})
    reading = dataclasses.replace(encoder.reading(batch_size), by_partition=join is not None)
    unique, scored = trainer.unique.columns if trainer.unique else None, trainer.scores.columns
    events = Feed(sources[EVENTS], position, reading, encoder.read, stop, decoders, unique, encoder.shaper(), scored)
    stack.enter_context(events)
    if join:
        join.wake(np.array(sources[EVENTS].finished(position), np.uint32))
    if not (join and LABELS in sources):
        return events, None
    from streamreg.engine.labels import LabelFeed, read_label_records

    position, read = positions.get(LABELS, {}), functools.partial(read_label_records, encoder)
    labels = Feed(sources[LABELS], position, reading, read, stop, decoders, shaper=trainer.label_shaper)
    return events, LabelFeed(stack.enter_context(labels), join)


class Bookkeeper(Protocol):
    """Is told of all that an `Intake` gives the trainer."""

    def advance(self, role: str, position: Position, starts: Position) -> None: ...

    def note_change(self) -> None: ...


class Intake:
    """Checks, predicts, learns and writes what the feeds deliver."""

    def __init__(
        self,
        trainer: Trainer,
        check: StartupCheck,
        outputs: Outputs,
        keeper: Bookkeeper,
        feed: Feed,
        labels: "LabelFeed | None",
        lookahead: Lookahead | None = None,
    ) -> None:
        self._lookahead = lookahead
        self._trainer, self._check, self._outputs, self._keeper = trainer, check, outputs, keeper
        self._feed, self._labels, self._position = feed, labels, feed.start
        self._is_cut_short, self._may_release = False, True

    @property
    def is_over(self) -> bool:
        """The sources have ended, or are stopped."""
        feed, labels = self._feed, self._labels
        if self._lookahead and self._lookahead.is_pending:
            return False
        has_labels = labels and feed.exhausted and not (labels.feed.ended or labels.is_full)
        return self._is_cut_short or (feed.ended and not has_labels)

    def take(self, timeout: float) -> StreamregError | None:
        """One batch of events, if it comes in time, and the labels before it. Returns why the events cannot go on."""
        feed, labels, join = self._feed, self._labels, self._trainer.join
        # Asked first, or a chunk could slip between.
        is_caught_up = join and join.has_dormant and feed.source.endless and not feed.source.status().behind
        encoded = self._lookahead.result() if self._lookahead else None
        if isinstance(encoded, StreamregError):
            return encoded
        try:
            delivery = encoded.delivery if encoded else feed.next(timeout)
        except StreamregError as error:
            return error
        if join and join.has_dormant and delivery is None and (is_caught_up or feed.exhausted):
            join.wake()
            self._may_release = True
        if labels:
            self._take_labels(labels, delivery)
            # After a stop these events' labels may be unread, so a source that can repeat them keeps them.
            self._is_cut_short = bool(feed.is_stopping and delivery and delivery.position != self._position)
        if delivery and not self._is_cut_short:
            encoded = encoded or self._encode(delivery)
            if self._lookahead and self._check.passed:
                self._lookahead.start(encoded, self._encode)
            outcome = self._trainer.learn(encoded)
            self._check.check_outcome(delivery.batch, outcome)
            self._trainer.is_reshaped &= _passes_nothing(delivery)
            self._write(EVENTS, delivery, outcome)
            self._position = delivery.position
        return None

    def release(self, ceiling: float) -> None:
        """No event is on its way, so the queued labels of events that have come need not wait for one."""
        self._may_release = False
        nothing = Delivery(_NO_EVENTS, self._trainer.model.encoder.read(_NO_EVENTS), {}, {})
        self._write_of_labels(self._trainer.take(nothing, ceiling, release=True))
        self._keeper.note_change()

    def _encode(self, delivery: Delivery) -> EncodedDelivery:
        self._check.check_events(delivery)
        return self._trainer.encode(delivery, self._labels.ceiling if self._labels else math.inf)

    def _take_labels(self, labels: "LabelFeed", coming: Delivery | None) -> None:
        feed = self._feed
        while delivery := labels.next(coming and coming.events):
            self._check.check_labels(delivery)
            outcome = self._trainer.queue_labels(delivery)
            self._check.check_label_outcome(delivery.batch, outcome)
            self._trainer.labels_are_reshaped &= _passes_nothing(delivery)
            self._write(LABELS, delivery, outcome)
        # A file's next events will come, however slowly, so labels are released only if none may come.
        if coming is None and self._may_release and (feed.exhausted or feed.source.endless):
            self.release(labels.ceiling)
            if labels.is_full:
                log.warning(
                    "%d labels wait for events that have not come; no more are read until they do.", labels.queued
                )
        elif feed.ended and not labels.feed.ended:
            time.sleep(TICK)

    def _write(self, role: str, delivery: Delivery, outcome: Outcome) -> None:
        self._outputs.write(delivery, outcome.predicted, outcome.faults)
        self._write_of_labels(outcome)
        self._may_release |= len(delivery.batch) > 0
        self._keeper.advance(role, delivery.position, delivery.starts)

    def _write_of_labels(self, outcome: Outcome) -> None:
        self._outputs.write_anomalies(outcome.anomalies)
        for batch, fault in outcome.refused_labels:
            self._outputs.reject(batch, [fault])


def _passes_nothing(delivery: Delivery) -> bool:
    return len(delivery.batch) <= len(delivery.batch.faults)
