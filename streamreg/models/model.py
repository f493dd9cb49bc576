"""A model: learners, and the encoder that ties their weights and classes to names."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, cast

import numpy as np

from streamreg.features.encode.encoder import EncodedBatch, Encoder, Shape
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Events
from streamreg.features.settings import FeatureSettings
from streamreg.kernels.keys.layout import NOBODY
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg.metrics.classification import choose
from streamreg.models.contract import Learner
from streamreg.models.keys.directory import Seats, tags_of
from streamreg.models.keys.models import KeyedBatch, KeyModels, taken
from streamreg.models.keys.settings import KeySettings
from streamreg.models.learner import make_learner
from streamreg.models.looped import LoopedLearner
from streamreg.models.settings import ModelSettings
from streamreg_base.errors import UsageError
from streamreg_base.options import as_values, build

MAIN = "main"


class Model:
    """Predictions are rows by 1 for a regression, and rows by the classes known so far for a classifier."""

    def __init__(
        self,
        features: FeatureSettings,
        settings: ModelSettings,
        challengers: Mapping[str, ModelSettings] = {},
        key_settings: KeySettings = KeySettings(),  # noqa: B008
    ) -> None:
        if features.by is None and key_settings != KeySettings():
            raise UsageError("--max-keys, --key-memory and --key-categories need --by, with the column of the keys")
        self.features, self.settings, self.key_settings = features, settings, key_settings
        self.encoder = Encoder(features, settings.task)
        self.learners = {name: make_learner(own) for name, own in {MAIN: settings, **challengers}.items()}
        self.keys = None if features.by is None else KeyModels(key_settings, self.learners)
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

    def reserve(self, shape: Shape | None = None) -> None:
        """Make room in the learners, by default for all that the encoder knows."""
        for name in self.learners:
            self._reserve(name, *(shape or self.encoder.shape))

    def _reserve(self, name: str, columns: int, terms: int, classes: int) -> None:
        learner = self.learners[name]
        learner.reserve(columns, terms, classes)
        if self.keys:
            self.keys.corrections[name].pool(learner.terms, self.key_settings.key_categories)

    def with_keys(self, lesson: EncodedBatch, events: Events | None) -> EncodedBatch:
        """For `predict`. Without this, the global model predicts."""
        if self.keys is None:
            return lesson
        return KeyedBatch(**vars(lesson), tags=tags_of(events.model_keys if events else None, lesson.index))

    def keyed(self, lesson: EncodedBatch, events: Events) -> Iterable[EncodedBatch]:
        """For `learn`, one after the other. Without this, only the global model learns."""
        return self.keys.cut(cast(KeyedBatch, self.with_keys(lesson, events))) if self.keys else (lesson,)

    def learn(self, lesson: EncodedBatch) -> dict[str, Floats]:
        """Each learner's predictions, each made before its event was learned."""
        self.events += int(np.count_nonzero(lesson.targets == lesson.targets))
        seats = self.keys.seat(lesson) if self.keys and isinstance(lesson, KeyedBatch) else None
        return {name: self._teach(name, lesson, seats) for name in self.learners}

    def predict(self, lesson: EncodedBatch) -> Floats:
        seats = self.keys.find(lesson) if self.keys and isinstance(lesson, KeyedBatch) else None
        return self._predict(self.serving, lesson, seats)

    def bind(
        self, rows: Rows, targets: Floats, weights: Floats, keys: Identifiers | None, predictions: Floats
    ) -> Callable[[], None]:
        """`learn`, or `predict` if the target is NaN, for one event in buffers that are refilled, as `Learner.bind`.

        `predictions` gets the serving learner's outputs, and `events` is left to the caller. The result stays valid
        while only bound calls, and `reserve` for new terms, change the model.
        """
        seats, steps = np.full(1, NOBODY, np.int32), []
        if self.keys and keys is not None:
            steps.append(self.keys.bind(self.learner, rows, targets, weights, keys, seats))
        for name, learner in self.learners.items():
            own = targets if name == MAIN else np.empty(1)
            outputs = predictions if name == self.serving else np.empty_like(predictions)
            if name != MAIN:
                steps.append(functools.partial(_screen, learner, targets, own))
            if self.keys:
                corrections = self.keys.corrections[name]
                steps.append(corrections.bind(cast(LoopedLearner, learner), rows, own, weights, seats, outputs))
            else:
                steps.append(learner.bind(rows, own, weights, outputs))

        def run() -> None:
            for step in steps:
                step()

        return run if len(steps) > 1 else steps[0]

    def choose(self, predictions: Floats, labels: tuple[str, ...]) -> Integers | None:
        """Each row's class, for a classifier."""
        binary = self.settings.task == "binary"
        return choose(predictions, self.cut(labels), binary) if self.encoder.classifies else None

    def for_serving(self) -> Self:
        """A copy that only predicts and describes. With keys it is much smaller than the model."""
        return copy.deepcopy(self, {id(self.keys): self.keys.for_serving(self.serving)} if self.keys else {})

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
            "keys": self.keys and self.keys.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """A learner that the state lacks starts anew."""
        self.encoder.restore(state["encoder"])
        for name in self.learners.keys() & state["learners"].keys():
            self.learners[name].restore(state["learners"][name]["state"])
        if self.keys:
            self.keys.restore(state["keys"])
        self.serving, self.events = state["serving"], state["events"]
        self.reserve()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        settings = {name: build(ModelSettings, own["settings"]) for name, own in state["learners"].items()}
        model = cls(build(FeatureSettings, state["features"]), settings.pop(MAIN), settings)
        if model.keys:
            model.key_settings = model.keys.settings = build(KeySettings, state["keys"]["settings"])
        model.restore(state)
        return model

    def _teach(self, name: str, lesson: EncodedBatch, seats: Seats | None) -> Floats:
        columns, terms, classes = lesson.shape
        targets = lesson.targets
        if name != MAIN:
            _screen(self.learners[name], lesson.targets, targets := np.empty(len(targets)))
        self._reserve(name, columns, terms, len(lesson.labels))
        if classes > len(lesson.labels):
            predictions = self._predict(name, lesson, seats)
            self._reserve(name, columns, terms, classes)
            self._run(name, lesson, targets, seats)
            return predictions
        if self.encoder.classifies and not classes:
            return self._predict(name, lesson, seats)
        return self._by_class(self._run(name, lesson, targets, seats), classes)

    def _predict(self, name: str, lesson: EncodedBatch, seats: Seats | None) -> Floats:
        if self.encoder.classifies and not lesson.labels:
            return np.empty((len(lesson.index), 0))
        learner = self.learners[name]
        if self.keys is None or seats is None:
            outputs = learner.predict(lesson.rows)
        else:
            outputs = self.keys.reader(name).predict(cast(LoopedLearner, learner), lesson.rows, taken(seats))
        return self._by_class(outputs, len(lesson.labels))

    def _run(self, name: str, lesson: EncodedBatch, targets: Floats, seats: Seats | None) -> Floats:
        learner = self.learners[name]
        if self.keys is None or seats is None:
            return learner.learn(lesson.rows, targets, lesson.weights)
        corrections = self.keys.corrections[name]
        return corrections.learn(cast(LoopedLearner, learner), lesson.rows, targets, lesson.weights, seats)

    def _by_class(self, outputs: Floats, classes: int) -> Floats:
        if self.settings.task != "binary":
            return outputs
        return np.hstack([1 - outputs, outputs]) if classes == 2 else np.ones_like(outputs)


def _screen(challenger: Learner, targets: Floats, screened: Floats) -> None:
    """The main learner's range decides what is rejected, so a challenger skips the labels outside its own."""
    screened[:] = np.where(challenger.label_problem(targets)[0], math.nan, targets)
