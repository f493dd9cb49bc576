"""A model that keeps its lessons for the batch solvers, so that `fit` reads events through the same loop as `run`."""

import logging

import numpy as np

from streamreg.features.classes import Classes
from streamreg.features.encoder import Lesson
from streamreg.features.settings import FeatureSettings
from streamreg.kernels.rows import Floats
from streamreg.models.batch.design import Design
from streamreg.models.batch.moments import Moments
from streamreg.models.batch.spill import Spill
from streamreg.models.model import MAIN, Model
from streamreg.models.settings import ModelSettings
from streamreg_connectors.errors import UsageError, listing, quoted

log = logging.getLogger(__name__)


class Recorder(Model):
    def __init__(self, features: FeatureSettings, settings: ModelSettings, spill: Spill) -> None:
        super().__init__(features, settings)
        self._spill = spill
        self.encoder.classes = self._classes = _SeatedClasses(settings.task == "binary", features.classes)

    def learn(self, lesson: Lesson) -> dict[str, Floats]:
        self._follow_classes(lesson.labels)
        self._spill.append(lesson.rows, lesson.targets, lesson.weights)
        if self.features.id is not None:  # An event that is still held at the end is scored by this prediction later.
            return super().learn(lesson)
        self.events = self._spill.events
        outputs = len(lesson.labels) if self.encoder.classifies else 1
        return {MAIN: np.zeros((len(lesson.targets), outputs))}

    def design(self) -> Design:
        """Of all that was recorded. Refuses labels that no finite weights fit."""
        self._spill.flush()
        moments = Moments(self._spill, self.encoder.shape, self.settings)
        if not moments.events:
            raise UsageError("there is nothing to fit: no event has a label and a weight above 0")
        present = [label for label, count in zip(self.labels, moments.class_counts, strict=True) if count]
        if self.encoder.classifies and len(present) < 2:
            raise UsageError(f"every label is {quoted(present[0])}, and a classifier needs events of two classes")
        if absent := [label for label in self.labels if label not in present]:
            raise UsageError(f"no event with a weight has the class {listing(absent)}, so it cannot be fitted")
        if self.settings.link == "log" and not moments.target_mean:
            raise UsageError(f"every label is 0, and --model {self.settings.model} needs some above 0")
        return Design(self._spill, moments, self.settings)

    def _follow_classes(self, labels: tuple[str, ...]) -> None:
        """A stray label may lose its place to a real class, whose events its own must not be taken for."""
        for seat, label in enumerate(labels):
            if label != (earlier := self._classes.seated[seat]):
                log.warning("The events labelled %s so far are left out of the fit.", quoted(earlier))
                self._classes.seated[seat] = label
                self._spill.retire(seat)


class _SeatedClasses(Classes):
    """Notes the first label in each place, which no lesson shows if it loses the place at once."""

    def __init__(self, binary: bool, fixed: tuple[str, ...]) -> None:
        super().__init__(binary, fixed)
        self.seated = list(fixed)

    def _admit(self, label: str, key: int) -> int | None:
        seat = super()._admit(label, key)
        self.seated += self.labels[len(self.seated) :]
        return seat
