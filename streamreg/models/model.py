"""A model: learners, and the encoder that ties their weights and classes to names."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamreg.features.encoder import Encoder, Lesson
from streamreg.features.settings import FeatureSettings
from streamreg.kernels.rows import Floats, Integers
from streamreg.metrics.classification import choose
from streamreg.models.contract import Learner
from streamreg.models.learner import make_learner
from streamreg.models.settings import ModelSettings
from streamreg_connectors.options import as_values, build

MAIN = "main"


class Model:
    """Predictions are rows by 1 for a regression, and rows by the classes known so far for a classifier."""

    def __init__(
        self, features: FeatureSettings, settings: ModelSettings, challengers: Mapping[str, ModelSettings] = {}
    ) -> None:
        self.features, self.settings = features, settings
        self.encoder = Encoder(features, settings.task)
        self.learners = {name: make_learner(own) for name, own in {MAIN: settings, **challengers}.items()}
        self.serving = MAIN
        self.events = 0
        """How many were learned."""
        self.reserve()

    @property
    def learner(self) -> Learner:
        """The one that serves."""
        return self.learners[self.serving]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.encoder.classes.labels

    def cut(self, labels: tuple[str, ...]) -> float:
        """The least probability of class 1 at which a binary model predicts it. Either class may be the positive."""
        threshold = self.settings.threshold
        if self.settings.task == "binary" and self.encoder.classes.positive_of(labels) == 0:
            return math.nextafter(1 - threshold, 1)
        return threshold

    def reserve(self) -> None:
        """Make room in the learners for all that the encoder knows."""
        for learner in self.learners.values():
            learner.reserve(*self.encoder.shape)

    def learn(self, lesson: Lesson) -> dict[str, Floats]:
        """Each learner's predictions, each made before its event was learned."""
        self.events += int(np.count_nonzero(lesson.targets == lesson.targets))
        return {name: self._teach(learner, lesson) for name, learner in self.learners.items()}

    def predict(self, lesson: Lesson) -> Floats:
        return self._predict(self.learner, lesson)

    def choose(self, predictions: Floats, labels: tuple[str, ...]) -> Integers | None:
        """Each row's class, for a classifier."""
        binary = self.settings.task == "binary"
        return choose(predictions, self.cut(labels), binary) if self.encoder.classifies else None

    def state(self) -> dict[str, Any]:
        return {
            "features": as_values(self.features),
            "encoder": self.encoder.state(),
            "learners": {
                name: {"settings": as_values(learner.settings), "state": learner.state()}
                for name, learner in self.learners.items()
            },
            "serving": self.serving,
            "events": self.events,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """A learner that the state lacks starts anew."""
        self.encoder.restore(state["encoder"])
        for name in self.learners.keys() & state["learners"].keys():
            self.learners[name].restore(state["learners"][name]["state"])
        self.serving, self.events = state["serving"], state["events"]
        self.reserve()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        settings = {name: build(ModelSettings, own["settings"]) for name, own in state["learners"].items()}
        model = cls(build(FeatureSettings, state["features"]), settings.pop(MAIN), settings)
        model.restore(state)
        return model

    def _teach(self, learner: Learner, lesson: Lesson) -> Floats:
        columns, terms, classes = lesson.shape
        targets = lesson.targets
        if learner is not self.learners[MAIN]:  # The main learner's range decides what is rejected.
            targets = np.where(learner.label_problem(targets)[0], math.nan, targets)
        learner.reserve(columns, terms, len(lesson.labels))
        if classes > len(lesson.labels):
            predictions = self._predict(learner, lesson)
            learner.reserve(columns, terms, classes)
            learner.learn(lesson.rows, targets, lesson.weights)
            return predictions
        if self.encoder.classifies and not classes:
            return self._predict(learner, lesson)
        return self._by_class(learner.learn(lesson.rows, targets, lesson.weights), classes)

    def _predict(self, learner: Learner, lesson: Lesson) -> Floats:
        if self.encoder.classifies and not lesson.labels:
            return np.empty((len(lesson.index), 0))
        return self._by_class(learner.predict(lesson.rows), len(lesson.labels))

    def _by_class(self, outputs: Floats, classes: int) -> Floats:
        if self.settings.task != "binary":
            return outputs
        return np.hstack([1 - outputs, outputs]) if classes == 2 else np.ones_like(outputs)
