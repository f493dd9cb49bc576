"""The run loop."""

import logging
import math
import time
from collections.abc import Sequence

from streamreg.engine.commit import EVENTS, LABELS, Committer, Progress
from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.join.queue import MAX_QUEUED
from streamreg.engine.labels import LabelFeed
from streamreg.engine.outputs import Outputs
from streamreg.engine.probation import Probation
from streamreg.engine.snapshot import Publisher
from streamreg.engine.trainer import Outcome, Trainer
from streamreg.storage.requests import finish_promotion, requested_promotion
from streamreg_connectors.errors import StreamregError, quoted

log = logging.getLogger(__name__)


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
        self._committer, self._publishers = committer, publishers
        self._probation = Probation(trainer)
        self._released = -1
        """The records read when labels were last released."""

    def run(self, feed: Feed, labels: LabelFeed | None) -> None:
        """Until the sources end or are stopped. After a failure in learning or writing, nothing is committed."""
        self._keep_up()
        while not feed.ended or (labels and feed.exhausted and not (labels.feed.ended or labels.is_full)):
            try:
                delivery = feed.next(TICK)
            except StreamregError:
                self._finish()
                raise
            if labels:
                self._take_labels(labels, feed, delivery)
            if delivery:
                self._probation.check_columns(delivery.batch)
                outcome = self._trainer.take(delivery.events, labels.ceiling if labels else math.inf)
                self._probation.check_outcome(delivery.batch, outcome)
                self._record(EVENTS, delivery, outcome)
            self._keep_up()
        if feed.exhausted:
            self._probation.check_end()
        self._finish()

    def _take_labels(self, labels: LabelFeed, feed: Feed, coming: Delivery | None) -> None:
        while delivery := labels.next(coming and coming.events):
            self._probation.check_label_columns(delivery.batch)
            outcome = self._trainer.queue_labels(delivery.events)
            self._probation.check_label_outcome(delivery.batch, outcome)
            self._record(LABELS, delivery, outcome)
        # The events of a file are on their way, however slowly, so its labels keep to their turns.
        if coming is None and self._released != self._trainer.read and (feed.exhausted or feed.source.endless):
            self._released = self._trainer.read
            self._trainer.release_labels(labels.ceiling)
            self._note_change()
            if labels.is_full:
                log.warning("%d labels wait for events that have not come; no more are read until they do.", MAX_QUEUED)
        elif feed.ended and not labels.feed.ended:
            time.sleep(TICK)

    def _record(self, role: str, delivery: Delivery, outcome: Outcome) -> None:
        self._outputs.write(delivery, outcome.predicted, outcome.faults)
        progress = self._progress
        # A source that starts from "now" reports where that is before any event, and a restart must not move it.
        pins_start = not len(delivery.batch) and not progress.positions.get(role) and bool(delivery.position)
        progress.positions[role] = delivery.position
        if self._trainer.model.events:
            progress.start = None
        elif pins_start and progress.start:
            progress.start["positions"][role] = delivery.position
        self._note_change()
        if pins_start:
            self._committer.commit()

    def _keep_up(self) -> None:
        folder = self._committer.folder
        if folder and len(self._trainer.model.learners) > 1 and (name := requested_promotion(folder.path)):
            if name not in self._trainer.model.learners:
                log.error("There is no model %s to promote.", quoted(name))
            elif name != self._trainer.model.serving:
                self._trainer.promote(name)
            self._note_change()
            self._committer.commit()
            finish_promotion(folder.path)
        if self._committer.is_due:
            self._committer.commit()
            self._note_change(saved=True)
        for publisher in self._publishers:
            if publisher.is_due:
                publisher.publish(self._trainer, self._progress, self._committer.measures())

    def _note_change(self, saved: bool = False) -> None:
        self._committer.changed |= not saved
        for publisher in self._publishers:
            publisher.changed = True

    def _finish(self) -> None:
        if self._committer.changed:
            self._committer.commit(must_succeed=True)
