"""A model: learners, and the encoder that ties their weights and classes to names."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.events import Events
from streamreg.features.settings import FeatureSettings
from streamreg.learners.contract import LASTING, Context, KeySlots, Learner, Linear
from streamreg.learners.online import keeps_variances
from streamreg.learners.per_key.serving import MixedKeysLearner
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.per_key.state import NO_KEY
from streamreg.learners.registry import make_learner
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.classification import choose
from streamreg.models.keys.directory import tags_of
from streamreg.models.keys.models import KeyedBatch, KeyModels
from streamreg.models.mirror import Mirror
from streamreg.models.predictions import (
    LEARNER,
    MemoStore,
    Predictions,
    by_class,
    flagged,
    interval_name,
    need_variances,
    screen,
    unknown_terms,
)
from streamreg_base.errors import UsageError
from streamreg_base.options import as_values, build
from streamreg_base.rows import Floats, Integers, Shape

if TYPE_CHECKING:
    from streamreg.models.intervals.conformal import Intervals
    from streamreg.models.trees.refits import Trees

MAIN = "main"


class Model:
    """Predictions are rows by 1 for a regression, and rows by the classes known so far for a classifier.

    With `--interval` a regression has three columns: the prediction, `lower` and `upper`.
    """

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
        self.encoder = Encoder(features, settings.task, settings.link)
        learners = {name: make_learner(own) for name, own in {MAIN: settings, **challengers}.items()}
        self.keys = None if features.by is None else KeyModels(key_settings, learners)
        self.learners: Mapping[str, Learner] = self.keys.learners if self.keys else learners
        self.trees: dict[str, Trees] = {}
        """By learner, for those with `--trees`. They correct its predictions, and leave its θ alone."""
        for name, learner in self.learners.items():
            if learner.settings.trees:
                from streamreg.models.trees import refits

                self.trees[name] = refits.Trees(learner.settings, learner.memo_size)
        self.intervals: dict[str, Intervals] = {}
        """By learner."""
        if settings.interval is not None:
            from streamreg.models.intervals import conformal

            for name, learner in learners.items():
                self.intervals[name] = conformal.Intervals(learner.settings, settings.interval, bool(self.keys))
        self.report_kept_keys()
        self.serving = MAIN
        self.events = 0
        """How many were learned."""
        self.may_evict = True
        """False where slots must keep their meaning: in a worker during its round, and in a batch fit."""
        self.is_live = False
        """Whether it is known to predict with the live θ, as after `set_age(0)`."""
        self.blank_at = dict.fromkeys(learners, 0)
        """By learner, the last value of `events` at which it had learned nothing. One given weights has no entry."""
        self.fit: dict[str, Any] | None = None
        """If a batch fit gave the weights: the `events` until then, and the `standard_errors`, if it had any."""
        self.tells_deviations = False
        self.is_twin = False
        """Whether it is a mirror's copy, which reads the offsets for the class that does not seem positive."""
        self.mirror: Mirror[Model] | None = None
        """With `--offset`, while it is open which class is the positive one."""
        self.reserve()

    @property
    def learner(self) -> Learner:
        """The one that serves."""
        return self.learners[self.serving]

    @property
    def linear(self) -> Linear | None:
        """The one that serves, if it has a θ."""
        return self.learner if isinstance(self.learner, Linear) else None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.encoder.classes.labels

    @property
    def has_estimate(self) -> bool:
        """Whether the learner that serves has had a label, or another model's weights."""
        return self.blank_at.get(self.serving) != self.events

    @property
    def memo_names(self) -> set[str]:
        """The names under which it asks a `MemoStore` for memos."""
        signs = (1.0, -1.0) if self.mirror else (self.sign(self.labels),)
        of_learners = (self._memo_name(name, sign) for name in self.learners for sign in signs)
        return {*of_learners, *map(interval_name, self.intervals)}

    def _memo_name(self, learner: str, sign: float) -> str:
        """Each reading of the offsets has memos of its own."""
        return learner if self.features.offset is None or sign > 0 else f"{learner} reversed"

    def report_kept_keys(self, *others: Callable[[Integers], None]) -> None:
        """When the keys' limit shrinks, the intervals and these others are told the former slots of those that stay."""
        if self.keys:
            self.keys.renumbered = [*(own.keep_keys for own in self.intervals.values()), *others]

    @property
    def needs_times(self) -> bool:
        """Whether any learner's `--horizon` is a time."""
        return any((own.settings.parsed_horizon or (0, False))[1] for own in self.learners.values())

    def cut(self, labels: tuple[str, ...]) -> float:
        """The least probability of class 1 at which a binary model predicts it. Either class may be the positive."""
        threshold = self.settings.threshold
        return threshold if self.sign(labels) > 0 else math.nextafter(1 - threshold, 1)

    def sign(self, labels: tuple[str, ...]) -> float:
        """-1 if a binary model's positive class is class 0. A learner's margins are the log-odds of class 1."""
        return -1.0 if self.settings.task == "binary" and self.encoder.classes.positive_of(labels) == 0 else 1.0

    def reserve(self, shape: Shape | None = None) -> None:
        """Make room in the learners, by default for all that the encoder knows."""
        for learner in self.learners.values():
            self._reserve(learner, *(shape or self.encoder.shape))
        for name, trees in self.trees.items():
            trees.booster.reserve(self.learners[name].outputs)

    def _reserve(self, learner: Learner, columns: int, terms: int, classes: int) -> None:
        known = learner.terms
        learner.reserve(columns, terms, classes)
        if learner.terms > known and self.features.expand and self.encoder.expansion:
            slots = np.arange(known, learner.terms)
            learner.mark_derived(slots[self.encoder.expansion.made(self.encoder.vocabulary.names(slots))])

    def evict(self) -> Integers | None:
        """Let idle terms make way. Returns each old slot's new one or -1, for whoever else holds slots; or None."""
        if (places := self.encoder.vocabulary.evict()) is not None:
            self.renumber_terms(places)
        return places

    def renumber_terms(self, places: Integers) -> None:
        """Have the learners follow a sweep of the vocabulary."""
        for model in (self, self.mirror.twin) if self.mirror else (self,):
            for learner in model.learners.values():
                learner.renumber_terms(places)
            for trees in model.trees.values():
                trees.note_terms(int(places.max()) + 1)

    def with_keys(self, batch: EncodedBatch, events: Events | None) -> EncodedBatch:
        """The batch with its events' keys, for `predict`. Without them, the global model predicts."""
        return _keyed(batch, events) if self.keys else batch

    def keyed(self, batch: EncodedBatch, events: Events) -> Iterable[EncodedBatch]:
        """The batch with its keys, in parts to `learn` in order. Without keys, only the global model learns."""
        return self.keys.cut(_keyed(batch, events)) if self.keys else (batch,)

    def learn(
        self, batch: EncodedBatch, times: Floats | None = None, memos: MemoStore | None = None
    ) -> dict[str, Predictions]:
        """Each learner's predictions, each made before its event was learned. `times` are for a `--horizon`."""
        if not self.mirror and batch.offsets is not None and self.encoder.classifies and len(batch.labels) < 2:
            self.mirror = Mirror(self, self.sign(batch.labels))
        if not (mirror := self.mirror):
            return self.teach(batch, times, memos)
        mirror.follow(self, self.sign(batch.labels))
        found = self.teach(batch, times, memos)
        mirror.twin.teach(batch, times, memos)
        self.mirror = mirror if mirror.is_needed_after(batch) else None
        if batch.new_label is not None:
            mirror.follow(self, self.sign((*batch.labels, batch.new_label)))
        return found

    def teach(
        self, batch: EncodedBatch, times: Floats | None, memos: MemoStore | None = None
    ) -> dict[str, Predictions]:
        """`learn`, without the mirror."""
        for trees in self.trees.values():
            trees.check_can_grow()
        labelled, before = batch.targets == batch.targets, self.events
        self.events += int(np.count_nonzero(labelled))
        key_slots = self.keys.assign(batch) if self.keys and isinstance(batch, KeyedBatch) else None
        found = {}
        for name in self.learners:
            uninformed = len(labelled) if self.blank_at.get(name) == before else 0
            if uninformed and len(teaching := np.flatnonzero(labelled & (batch.weights > 0))):
                uninformed = int(teaching[0]) + 1
            elif uninformed:
                self.blank_at[name] = self.events
            found[name] = self._teach(name, batch, key_slots, times, memos, uninformed)._replace(
                uninformed=uninformed, key_slots=key_slots
            )
        return found

    def predict(self, batch: EncodedBatch, flags: NDArray[np.int32] | None = None) -> Floats:
        """`flags`, which start as zeros, get those of a `Context`."""
        key_slots = self.key_slots(batch)
        values = self._predict(self.serving, batch, key_slots, flags)
        return self.intervals[self.serving].answer(values, key_slots) if self.intervals else values

    def deviations(self, batch: EncodedBatch) -> Floats:
        """The standard deviation of each margin of `predict`, by event and output."""
        need_variances(self.learner.settings)
        deviations = unknown_terms(self.learner, batch)
        if not self.has_estimate:
            return deviations * math.nan
        self.predict_line(self.serving, batch, self.key_slots(batch), deviations=deviations)
        return deviations

    def set_age(self, events: float) -> None:
        """Predict as for a state that is so many events old: 0 for the live θ, infinity for the lasting one."""
        self.is_live = events == 0
        for learner in self.learners.values():
            learner.set_age(events)
        for intervals in self.intervals.values():
            intervals.set_age(events)
        for name, trees in self.trees.items():
            trees.follow_age(self.learners[name])
        if self.mirror:
            self.mirror.twin.set_age(events)

    def key_slots(self, batch: EncodedBatch) -> KeySlots | None:
        """Where the events' keys have their models, if there are keys."""
        return self.keys.find(batch) if self.keys and isinstance(batch, KeyedBatch) else None

    def choose(self, predictions: Floats, labels: tuple[str, ...]) -> Integers | None:
        """Each row's class, for a classifier."""
        binary = self.settings.task == "binary"
        return choose(predictions, self.cut(labels), binary) if self.encoder.classifies else None

    def for_serving(self) -> Self:
        """A copy that only predicts and describes. With keys it is much smaller than the model."""
        keyed = self.keys.learners.items() if self.keys else ()
        copies: dict[int, Any] = {id(own): MixedKeysLearner(own, name == self.serving) for name, own in keyed}
        parts: list[Learner | Trees] = [*self.trees.values(), *(() if copies else self.learners.values())]
        twin = copy.copy(self)
        twin.mirror = None
        if self.keys:  # Or the copy would have copies of all who are told.
            copies[id(self.keys.renumbered)] = []
        return copy.deepcopy(twin, {**copies, **{id(own): own.for_serving() for own in parts}})

    def state(self) -> dict[str, Any]:
        return {
            "features": as_values(self.features),
            "encoder": self.encoder.state(),
            **self.learners_state(),
            "mirror": self.mirror and self.mirror.state(),
            "intervals": {name: own.state() for name, own in self.intervals.items()},
            "fit": self.fit,
            "serving": self.serving,
            "events": self.events,
            "blank_at": self.blank_at,
        }

    def learners_state(self) -> dict[str, Any]:
        return {
            "learners": {
                name: {"settings": as_values(learner.settings), "state": learner.state()}
                | ({"trees": self.trees[name].state()} if name in self.trees else {})
                for name, learner in self.learners.items()
            },
            "keys": self.keys and self.keys.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """A learner that the state lacks starts anew."""
        self.encoder.restore(state["encoder"])
        self.restore_learners(state)
        for name in self.intervals.keys() & state["intervals"].keys():
            self.intervals[name].restore(state["intervals"][name])
        self.serving, self.events, self.fit = state["serving"], state["events"], state["fit"]
        self.blank_at = state["blank_at"] | dict.fromkeys(self.learners.keys() - state["learners"].keys(), self.events)
        self.reserve()
        self.mirror = None
        if state["mirror"]:
            self.mirror = Mirror(self, 1.0)
            self.mirror.restore(state["mirror"])

    def restore_learners(self, state: dict[str, Any]) -> None:
        for name in self.learners.keys() & state["learners"].keys():
            self.learners[name].restore(state["learners"][name]["state"])
            if name in self.trees:
                self.trees[name].restore(state["learners"][name]["trees"])
        if self.keys:
            self.keys.restore(state["keys"])

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        model = cls.with_settings_of(state)
        model.restore(state)
        return model

    @classmethod
    def with_settings_of(cls, state: dict[str, Any]) -> Self:
        settings = {name: build(ModelSettings, own["settings"]) for name, own in state["learners"].items()}
        key_settings = build(KeySettings, state["keys"]["settings"] if state["keys"] else {})
        return cls(build(FeatureSettings, state["features"]), settings.pop(MAIN), settings, key_settings)

    def _teach(
        self,
        name: str,
        batch: EncodedBatch,
        key_slots: KeySlots | None,
        times: Floats | None,
        memos: MemoStore | None,
        uninformed: int,
    ) -> Predictions:
        learner, (columns, terms, classes), targets = self.learners[name], batch.shape, batch.targets
        if name != MAIN:
            screen(learner, batch.targets, targets := np.empty(len(targets)))
        self._reserve(learner, columns, terms, len(batch.labels))
        if self.encoder.classifies and not classes:
            return Predictions.plain(self._predict(name, batch, key_slots))
        # An event that brings a new class is predicted without it.
        earlier = self._predict(name, batch, key_slots) if classes > len(batch.labels) else None
        learner.reserve(columns, terms, classes)
        flags, lasting = np.zeros(len(targets), np.int32), np.empty((len(targets), learner.outputs))
        context = Context(self._offsets(batch), key_slots, times, flags=flags, lasting=lasting)
        deviations = unknown_terms(learner, batch) if self.tells_deviations else None
        if deviations is not None and keeps_variances(learner.settings):
            context = context._replace(deviations=deviations)
        trees = self.trees.get(name)
        if memos and (memo_size := trees.booster.memo_size if trees else learner.memo_size):
            table, rows = memos(self._memo_name(name, self._offset_sign(batch)), memo_size)
            context = context._replace(memos=table, memo_rows=rows)
        outputs = learner.learn(batch.rows, targets, batch.weights, context)
        if trees:
            trees.correct(self.encoder, batch, outputs, context, targets, batch.weights)
        if earlier is not None:
            return Predictions.plain(earlier)
        if deviations is not None:
            flags += LEARNER * list(self.learners).index(name)
            deviations[: uninformed if keeps_variances(learner.settings) else None] = math.nan
        if intervals := self.intervals.get(name):
            intervals.reserve(len(self.keys.directory) if self.keys else 0)
            if memos:
                table, rows = memos(interval_name(name), intervals.memo_size)
                context = context._replace(memos=table, memo_rows=rows)
            outputs, lasting = intervals.learn(outputs, targets, batch.weights, context, uninformed)
            return Predictions(outputs, flags, lasting, deviations=deviations)
        lasting = lasting.take(flagged(flags, LASTING), axis=0)
        return Predictions(
            by_class(outputs, classes, self.settings.task),
            flags,
            by_class(lasting, classes, self.settings.task),
            deviations=deviations,
        )

    def _predict(
        self, name: str, batch: EncodedBatch, key_slots: KeySlots | None, flags: NDArray[np.int32] | None = None
    ) -> Floats:
        if self.encoder.classifies and not batch.labels:
            return np.empty((len(batch.index), 0))
        outputs, context = self.predict_line(name, batch, key_slots, flags)
        if name in self.trees:
            unlabelled = np.full(len(outputs), math.nan)
            self.trees[name].correct(self.encoder, batch, outputs, context, unlabelled, unlabelled)
        return by_class(outputs, len(batch.labels), self.settings.task)

    def predict_line(
        self,
        name: str,
        batch: EncodedBatch,
        key_slots: KeySlots | None,
        flags: NDArray[np.int32] | None = None,
        deviations: Floats | None = None,
    ) -> tuple[Floats, Context]:
        """A learner's own outputs, before any trees correct them, and what it was told of the events."""
        # A key that is only now getting its slot has no model yet.
        key_slots = None if key_slots is None else np.maximum(key_slots, NO_KEY)
        context = Context(self._offsets(batch), key_slots, flags=flags, deviations=deviations)
        return self.learners[name].predict(batch.rows, context), context

    def _offsets(self, batch: EncodedBatch) -> Floats | None:
        return None if batch.offsets is None else self._offset_sign(batch) * batch.offsets

    def _offset_sign(self, batch: EncodedBatch) -> float:
        return -self.sign(batch.labels) if self.is_twin else self.sign(batch.labels)


def _keyed(batch: EncodedBatch, events: Events | None) -> KeyedBatch:
    return KeyedBatch(**vars(batch), tags=tags_of(events.model_keys if events else None, batch.index))
