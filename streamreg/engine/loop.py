"""The run loop."""

import logging
import math
import threading
import time
from collections.abc import Sequence

from streamreg.engine.commit import EVENTS, LABELS, Committer, Progress
from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.labels import LabelFeed
from streamreg.engine.outputs import Outputs
from streamreg.engine.probation import Probation
from streamreg.engine.snapshot import Publisher
from streamreg.engine.trainer import Trainer
from streamreg.features.events import Events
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
        stop: threading.Event,
    ) -> None:
        self._trainer, self._progress, self._outputs = trainer, progress, outputs
        self._committer, self._publishers, self._stop = committer, publishers, stop
        self._probation = Probation(trainer)

    def run(self, feed: Feed, labels: LabelFeed | None) -> None:
        """Until the sources end or `stop` is set. After a failure in learning or writing, nothing is committed."""
        self._keep_up()
        while not feed.ended or (labels and not labels.feed.ended):
            try:
                delivery = feed.next(TICK)
            except StreamregError:
                self._finish()
                raise
            if labels:
                self._take_labels(labels, delivery and delivery.events, waits=feed.ended)
            if delivery:
                self._probation.check_columns(delivery.batch)
                self._take(EVENTS, delivery, labels.ceiling if labels else math.inf)
            self._keep_up()
        if not self._stop.is_set():
            self._probation.check_end()
        self._finish()

    def _take_labels(self, labels: LabelFeed, coming: Events | None, waits: bool) -> None:
        if coming is None and not waits and not labels.feed.source.endless:
            return  # A file of labels keeps in step with the events, however slowly they come.
        while delivery := labels.next(coming):
            self._probation.check_labels(delivery.batch)
            self._take(LABELS, delivery, math.nan)
            self._keep_up()
        if waits and not labels.feed.ended:
            time.sleep(TICK)

    def _take(self, role: str, delivery: Delivery, ceiling: float) -> None:
        outcome = self._trainer.take(delivery.events, ceiling)
        if role == EVENTS:
            self._probation.check_outcome(delivery.batch, outcome)
        self._outputs.write(delivery, outcome.predicted, outcome.faults)
        progress = self._progress
        # A source that starts from "now" reports where that is before any event, and a restart must not move it.
        pins_start = not len(delivery.batch) and not progress.positions.get(role) and bool(delivery.position)
        progress.positions[role] = delivery.position
        if self._probation.passed:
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
