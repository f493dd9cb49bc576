"""What a running job sees to between batches: its positions, promotions, checkpoints and snapshots."""

import logging
from collections.abc import Sequence

from streamreg.engine.commit import Committer, Progress
from streamreg.engine.snapshot import Publisher
from streamreg.engine.trainer import Trainer
from streamreg.storage.requests import finish_promotion, requested_promotion
from streamreg_base.errors import quoted
from streamreg_connectors.source import Position

log = logging.getLogger(__name__)


class Housekeeping:
    def __init__(
        self, trainer: Trainer, progress: Progress, committer: Committer, publishers: Sequence[Publisher]
    ) -> None:
        self._trainer, self._progress, self._committer, self._publishers = trainer, progress, committer, publishers

    @property
    def is_saved(self) -> bool:
        return not self._committer.changed

    def advance(self, role: str, position: Position, starts: Position) -> None:
        """The trainer and the outputs have all that comes before `position`. `starts` are as in a `Delivery`."""
        progress = self._progress
        progress.positions[role] = position
        if self._trainer.model.events and self._trainer.has_label:
            progress.start = None
        elif starts and progress.start:
            progress.start["positions"][role] = {**progress.start["positions"].get(role, {}), **starts}
        self.note_change()
        if starts:  # A restart must not move a start from "now".
            self._commit()

    def note_change(self) -> None:
        self._committer.changed = True
        self._outdate_snapshots()

    def keep_up(self) -> None:
        """Do whatever is due."""
        self._promote_on_request()
        if self._committer.is_due:
            self._commit()
        for publisher in self._publishers:
            if publisher.is_due:
                publisher.publish(self._trainer, self._progress, self._committer.measures())

    def finish(self) -> None:
        if self._committer.changed:
            self._committer.commit(must_succeed=True)

    def _promote_on_request(self) -> None:
        folder, model = self._committer.folder, self._trainer.model
        if folder and len(model.learners) > 1 and (name := requested_promotion(folder.path)):
            if name not in model.learners:
                log.error("There is no model %s to promote.", quoted(name))
            elif name != model.serving:
                self._trainer.promote(name)
            self.note_change()
            self._commit()
            finish_promotion(folder.path, name)

    def _commit(self) -> None:
        self._committer.commit()
        self._outdate_snapshots()

    def _outdate_snapshots(self) -> None:
        for publisher in self._publishers:
            publisher.changed = True
