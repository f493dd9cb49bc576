"""The one commit: sinks, then the checkpoint, then the sources."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamreg.engine.outputs import Outputs
from streamreg.engine.trainer import Trainer
from streamreg.storage.folder import Folder
from streamreg.storage.format import Tree
from streamreg_base.errors import StreamregError
from streamreg_base.measures import Measure
from streamreg_connectors.source import Position, Source

log = logging.getLogger(__name__)

EVENTS, LABELS = "events", "labels"
"""The roles of a job's sources."""


@dataclass
class Progress:
    """How far a job has read and written."""

    job: str
    """Unique to the job, and the same in all its checkpoints."""
    positions: dict[str, Position] = field(default_factory=dict)
    sinks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each sink's `file` (None for a topic) and `mark`: by role, or by file for one that is no longer used."""
    start: dict[str, Any] | None = None
    """The positions, sinks and options that it began with, to start again from. Kept until it has had a label."""
    trial: dict[str, Any] | None = None
    """While no record has passed a changed filter: the `roles` of such sources, and the checkpoint from `before`."""

    @property
    def group(self) -> str:
        """The Kafka consumer group that is told its offsets, by default."""
        return f"streamreg-{self.job}"


def checkpoint_tree(trainer: Trainer, progress: Progress) -> Tree:
    if progress.trial:
        roles = [EVENTS] * trainer.is_reshaped + [LABELS] * trainer.labels_are_reshaped
        progress.trial = progress.trial | {"roles": roles} if roles else None
    return {"model": trainer.model.state(), "trainer": trainer.state(), "progress": vars(progress), "time": time.time()}


class Committer:
    def __init__(
        self,
        trainer: Trainer,
        progress: Progress,
        sources: Mapping[str, Source],
        outputs: Outputs,
        folder: Folder | None,
        interval: tuple[float, float],
    ) -> None:
        self.trainer, self.progress, self.sources = trainer, progress, sources
        self.outputs, self.folder = outputs, folder
        self._every_seconds, self._every_events = interval
        self._tried_at, self._tried_read, self._saved_read = time.monotonic(), trainer.read, trainer.read
        self.changed = False
        """Set by whoever changes what a checkpoint holds."""
        self._failures, self._saved_at, self._seconds = 0, math.nan, math.nan

    @property
    def is_due(self) -> bool:
        waited, read = time.monotonic() - self._tried_at, self.trainer.read - self._tried_read
        is_wanted = bool(self.folder) and self.changed
        return is_wanted and (waited >= self._every_seconds or read >= self._every_events)

    def commit(self, must_succeed: bool = False) -> None:
        began = time.monotonic()
        # 1. Whatever the checkpoint covers must be in the sinks first.
        for role, mark in self.outputs.flush().items():
            self.progress.sinks[role] = self.progress.sinks[role] | {"mark": mark}
        if self.folder is None:
            return
        # 2. The model, its scores and the positions are one file, so they cannot disagree.
        try:
            self.folder.save(checkpoint_tree(self.trainer, self.progress), self.trainer.model.events)
        except OSError as error:
            self._failures += 1
            message = f"cannot save a checkpoint in {self.folder.path}: {error.strerror}"
            if must_succeed:
                raise StreamregError(f"{message}; any earlier checkpoint stands") from None
            log.error("Learning goes on and the previous checkpoint stands, but %s.", message)
            return
        finally:
            self._tried_at, self._tried_read = time.monotonic(), self.trainer.read
        self.changed, self._saved_read = False, self.trainer.read
        self._saved_at, self._seconds = time.time(), time.monotonic() - began
        # 3. The sources are told last. That is only for lag tools: a restart reads from the checkpoint's positions.
        for role, position in self.progress.positions.items():
            if role in self.sources:
                self.sources[role].commit(position)

    def measures(self) -> list[Measure]:
        if self.folder is None:
            return []
        unsaved = self.trainer.read - self._saved_read
        duration = "How long the last checkpoint took, with flushing the sinks."
        return [
            Measure("checkpoint_timestamp_seconds", "When this process last saved a checkpoint.", self._saved_at),
            Measure("checkpoint_duration_seconds", duration, self._seconds),
            Measure("checkpoint_failures_total", "Checkpoints that could not be saved.", self._failures),
            Measure("checkpoint_unsaved_events", "Events read since the last checkpoint.", unsaved),
        ]
