"""Copies a running job's state for readers on other threads."""

import copy
import time
from collections.abc import Callable, Sequence

from streamreg.engine.commit import Progress
from streamreg.engine.snapshot import Snapshot, scoreboards_of
from streamreg.engine.throttle import Throttle
from streamreg.engine.trainer import Trainer
from streamreg.models.weights import standardised
from streamreg_base.hashing import Keys
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats

_MAX_DUTY = 0.05
"""The share of the learner's time that taking snapshots may cost."""


class Publisher:
    """Hands out snapshots no more often than they are wanted, or than they can be afforded."""

    def __init__(self, receive: Callable[[Snapshot], None], every: float) -> None:
        self._receive, self._throttle, self._next_at = receive, Throttle(every, _MAX_DUTY), 0.0
        self._marks: list[tuple[Floats, Floats, Keys]] = []
        """Earlier standardised weights of the columns and of the terms, and those terms' keys."""
        self._marked_at = 0
        self.changed = True
        """Set by whoever changes what a snapshot holds."""

    @property
    def is_due(self) -> bool:
        return self.changed and time.monotonic() >= self._next_at

    def publish(self, trainer: Trainer, progress: Progress, measures: Sequence[Measure]) -> None:
        began = time.monotonic()
        model, scoreboards = trainer.model.for_serving(), copy.deepcopy(scoreboards_of(trainer))
        if not self._marks or model.events - self._marked_at >= trainer.metrics.least_window:
            mark = (*standardised(model), model.encoder.vocabulary.keys)
            self._marks, self._marked_at = [*self._marks[-1:], mark], model.events
        measures = [*trainer.measures(), *measures]
        self._receive(
            Snapshot(model, *scoreboards, trainer.counts(), dict(progress.positions), measures, self._marks[0])
        )
        self.changed = False
        self._next_at = began + self._throttle.period_after(time.monotonic() - began)
