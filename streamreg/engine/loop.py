"""The run loop, and the step that it shares with workers."""

import logging
import math
import time
from typing import TYPE_CHECKING

import pyarrow as pa

from streamreg.engine.commit import EVENTS, LABELS
from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.outputs import Outputs
from streamreg.engine.startup_check import StartupCheck
from streamreg.engine.trainer import Outcome, Trainer
from streamreg_base.errors import StreamregError
from streamreg_connectors.source import Batch

if TYPE_CHECKING:
    from streamreg.engine.labels import LabelFeed

log = logging.getLogger(__name__)

_NO_EVENTS = Batch(pa.RecordBatch.from_arrays([], []), {}, lambda _: b"")


def step(
    trainer: Trainer, check: StartupCheck, outputs: Outputs, delivery: Delivery, ceiling: float = math.inf
) -> None:
    """Check, predict, learn and write one batch of events, in the run loop or in a worker."""
    check.check_events(delivery)
    outcome = trainer.take(delivery, ceiling)
    check.check_outcome(delivery.batch, outcome)
    trainer.is_reshaped &= _passes_nothing(delivery)
    _write(outputs, delivery, outcome)


def _passes_nothing(delivery: Delivery) -> bool:
    return len(delivery.batch) <= len(delivery.batch.faults)


def _write(outputs: Outputs, delivery: Delivery, outcome: Outcome) -> None:
    outputs.write(delivery, outcome.predicted, outcome.faults)
    for batch, fault in outcome.refused_labels:
        outputs.reject(batch, [fault])


class Loop:
    def __init__(self, housekeeping: Housekeeping) -> None:
        self._housekeeping, self._trainer, self._outputs = housekeeping, housekeeping.trainer, housekeeping.outputs
        self._startup_check = StartupCheck(self._trainer)
        self._released = -1
        """The records read when labels were last released."""

    def run(self, feed: Feed, labels: "LabelFeed | None") -> None:
        """Until the sources end or are stopped. After a failure in learning or writing, nothing is committed."""
        self._housekeeping.run_due()
        while not feed.ended or (labels and feed.exhausted and not (labels.feed.ended or labels.is_full)):
            try:
                delivery = feed.next(TICK)
            except StreamregError:
                self._housekeeping.finish()
                raise
            if labels:
                self._take_labels(labels, feed, delivery)
                # After a stop these events' labels may be unread, so a source that can repeat them keeps them.
                if feed.is_stopping and delivery and delivery.position != self._housekeeping.position:
                    break
            if delivery:
                step(
                    self._trainer, self._startup_check, self._outputs, delivery, labels.ceiling if labels else math.inf
                )
                self._housekeeping.advance(EVENTS, delivery.position, delivery.starts)
            self._housekeeping.run_due()
        if feed.exhausted:
            if self._trainer.begin_end():
                self._release(math.inf)
            self._startup_check.check_end()
        self._housekeeping.finish()

    def _take_labels(self, labels: "LabelFeed", feed: Feed, coming: Delivery | None) -> None:
        while delivery := labels.next(coming and coming.events):
            self._startup_check.check_labels(delivery)
            outcome = self._trainer.queue_labels(delivery)
            self._startup_check.check_label_outcome(delivery.batch, outcome)
            self._trainer.labels_are_reshaped &= _passes_nothing(delivery)
            _write(self._outputs, delivery, outcome)
            self._housekeeping.advance(LABELS, delivery.position, delivery.starts)
        # A file's next events will come, however slowly, so labels are released only if none may come.
        if coming is None and self._released != self._trainer.read and (feed.exhausted or feed.source.endless):
            self._release(labels.ceiling)
            if labels.is_full:
                log.warning(
                    "%d labels wait for events that have not come; no more are read until they do.", labels.queued
                )
        elif feed.ended and not labels.feed.ended:
            time.sleep(TICK)

    def _release(self, ceiling: float) -> None:
        """No event is on its way, so the queued labels of events that have come need not wait for one."""
        self._released = self._trainer.read
        nothing = Delivery(_NO_EVENTS, self._trainer.model.encoder.read(_NO_EVENTS), {}, {})
        outcome = self._trainer.take(nothing, ceiling, release=True)
        for batch, fault in outcome.refused_labels:
            self._outputs.reject(batch, [fault])
        self._housekeeping.note_change()
