"""The run loop."""

import logging
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from streamreg.engine.commit import EVENTS, LABELS, Committer, Progress
from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.outputs import Outputs
from streamreg.engine.snapshot import Publisher
from streamreg.engine.startup_check import StartupCheck
from streamreg.engine.trainer import Outcome, Trainer
from streamreg_base.errors import StreamregError
from streamreg_connectors.source import Batch

if TYPE_CHECKING:
    from streamreg.engine.labels import LabelFeed

log = logging.getLogger(__name__)

_NO_EVENTS = Batch(pa.RecordBatch.from_arrays([], []), {}, lambda _: b"")


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        progress: Progress,
        outputs: Outputs,
        committer: Committer,
        publishers: Sequence[Publisher],
    ) -> None:
        self._trainer, self._progress, self._outputs = trainer, progress, outputs
        self._housekeeping = Housekeeping(trainer, progress, committer, publishers)
        self._startup_check = StartupCheck(trainer)
        self._released = -1
        """The records read when labels were last released."""

    def run(self, feed: Feed, labels: "LabelFeed | None") -> None:
        """Until the sources end or are stopped. After a failure in learning or writing, nothing is committed."""
        self._housekeeping.keep_up()
        while not feed.ended or (labels and feed.exhausted and not (labels.feed.ended or labels.is_full)):
            try:
                delivery = feed.next(TICK)
            except StreamregError:
                self._housekeeping.finish()
                raise
            if labels:
                self._take_labels(labels, feed, delivery)
                # The labels of these events may lie unread now, so they are left for the next run, if it can have them.
                if feed.is_stopping and delivery and delivery.position != self._progress.positions.get(EVENTS, {}):
                    break
            if delivery:
                self._startup_check.check_events(delivery)
                outcome = self._trainer.take(delivery, labels.ceiling if labels else math.inf)
                self._startup_check.check_outcome(delivery.batch, outcome)
                self._record(EVENTS, delivery, outcome)
            self._housekeeping.keep_up()
        if feed.exhausted:
            self._startup_check.check_end()
        self._housekeeping.finish()

    def _take_labels(self, labels: "LabelFeed", feed: Feed, coming: Delivery | None) -> None:
        while delivery := labels.next(coming and coming.events):
            self._startup_check.check_labels(delivery)
            outcome = self._trainer.queue_labels(delivery)
            self._startup_check.check_label_outcome(delivery.batch, outcome)
            self._record(LABELS, delivery, outcome)
        # The events of a file are on their way, however slowly, so its labels keep to their turns.
        if coming is None and self._released != self._trainer.read and (feed.exhausted or feed.source.endless):
            self._release(labels)
        elif feed.ended and not labels.feed.ended:
            time.sleep(TICK)

    def _record(self, role: str, delivery: Delivery, outcome: Outcome) -> None:
        self._outputs.write(delivery, outcome.predicted, outcome.faults)
        self._reject_labels(outcome)
        self._housekeeping.advance(role, delivery.position, delivery.starts)

    def _reject_labels(self, outcome: Outcome) -> None:
        for batch, fault in outcome.refused_labels:
            self._outputs.reject(batch, [fault])

    def _release(self, labels: "LabelFeed") -> None:
        """No event is on its way, so the queued labels of events that have come need not wait for one."""
        self._released = self._trainer.read
        nothing = Delivery(_NO_EVENTS, self._trainer.model.encoder.read(_NO_EVENTS), {}, {})
        outcome = self._trainer.take(nothing, labels.ceiling, release=True)
        self._reject_labels(outcome)
        self._housekeeping.note_change()
        if labels.is_full:
            log.warning("%d labels wait for events that have not come; no more are read until they do.", labels.queued)
