"""What a running job sees to between batches: its positions, promotions, checkpoints and snapshots."""

import logging
from collections.abc import Sequence

from streamreg.engine.commit import Committer
from streamreg.engine.publisher import Publisher
from streamreg.storage.requests import finish_promotion, requested_promotion
from streamreg_base.errors import quoted
from streamreg_connectors.source import Position

log = logging.getLogger(__name__)


class Housekeeping:
    def __init__(self, committer: Committer, publishers: Sequence[Publisher]) -> None:
        self.trainer, self.progress, self.outputs = committer.trainer, committer.progress, committer.outputs
        self._committer, self._publishers = committer, publishers

    @property
    def is_save_due(self) -> bool:
        return self._committer.is_due

    @property
    def is_due(self) -> bool:
        """Whether `run_due` has anything to do."""
        return (
            self._committer.is_due or any(own.is_due for own in self._publishers) or bool(self._requested_promotion())
        )

    @property
    def is_saved(self) -> bool:
        return not self._committer.changed

    def advance(self, role: str, position: Position, starts: Position) -> None:
        """The trainer and the outputs have all that comes before `position`. `starts` are as in a `Delivery`."""
        progress = self.progress
        progress.positions[role] = position
        if self.trainer.model.events and self.trainer.has_label:
            progress.start = None
        elif starts and progress.start:
            progress.start["positions"][role] = {**progress.start["positions"].get(role, {}), **starts}
        self.note_change()
        if starts:  # Stored at once, or a restart would look up `--start latest` again and skip events.
            self._commit()

    def note_change(self) -> None:
        self._committer.changed = True
        self.outdate_snapshots()

    def run_due(self) -> None:
        self._promote_on_request()
        if self._committer.is_due:
            self._commit()
        for publisher in self._publishers:
            if publisher.is_due:
                publisher.publish(self.trainer, self.progress, self._committer.measures())

    def finish(self) -> None:
        if self._committer.changed:
            self._committer.commit(must_succeed=True)

    def _requested_promotion(self) -> str | None:
        folder = self._committer.folder
        return requested_promotion(folder.path) if folder and len(self.trainer.model.learners) > 1 else None

    def _promote_on_request(self) -> None:
        folder, model = self._committer.folder, self.trainer.model
        if folder and (name := self._requested_promotion()):
            if name not in model.learners:
                log.error("There is no model %s to promote.", quoted(name))
            elif name != model.serving:
                self.trainer.promote(name)
            self.note_change()
            self._commit()
            finish_promotion(folder.path, name)

    def _commit(self) -> None:
        self._committer.commit()
        self.outdate_snapshots()

    def outdate_snapshots(self) -> None:
        for publisher in self._publishers:
            publisher.changed = True
