"""A model that is taught by calls rather than from a source."""

import collections
import copy
import dataclasses
import itertools
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.api.batches import batch_of, batches_of, column_names, holds_dicts
from streamreg.api.checking import checked_events, refuse_first
from streamreg.api.columns import check_known, check_options
from streamreg.api.deriving import shortcut_for
from streamreg.api.interrupts import uninterrupted
from streamreg.api.labels import Objects, as_vector, is_categorical, matched
from streamreg.api.number_array import NumberArray
from streamreg.api.shaping import shape_in_place
from streamreg.api.shortcut import as_number
from streamreg.api.tally import CallTally
from streamreg.engine.records import times_of
from streamreg.engine.scoring import extras_of
from streamreg.engine.settings import BatchSettings
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Events
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import MAIN, Model
from streamreg.models.weights import describe
from streamreg_base.errors import UsageError
from streamreg_base.options import fields
from streamreg_base.rows import Floats
from streamreg_connectors.formats.grouping import ungrouped
from streamreg_connectors.source import Batch, Reading

_BY_CLASS = ("weights", "intercept")
MAX_DENSE_WIDTH = 256
"""A sparse matrix that is no wider is read like the array that it stands for."""


class DirectModel:
    """Safe to share between threads. It has the live θ after `learn_one`, and the lasting one after `learn_many`."""

    def __init__(self, model: Model, objects: Objects) -> None:
        self._model, self._objects, self._shaper = model, objects, model.encoder.shaper(False)
        self._reading = self._new_reading()
        self._lock, self._tally = threading.RLock(), CallTally()
        self.shortcut = shortcut_for(model, self._lock)
        """Try it before `learn_one` and `predict_one`, which give the same result."""
        self._name_classes()

    def __reduce__(self) -> tuple[type[Self], tuple[Model, Objects]]:
        return type(self), self.snapshot()

    def snapshot(self) -> tuple[Model, Objects]:
        """Copies of the model and of the objects that stand for its classes."""
        with self._lock:
            self.shortcut.settle()
            return copy.deepcopy(self._model), dict(self._objects)

    @property
    def model(self) -> Model:
        """Up to date, and only to be looked at."""
        with self._lock:
            self.shortcut.settle()
            return self._model

    def counts(self) -> dict[str, Any]:
        with self._lock:
            return self._tally.counts()

    def describe(self, key: str | None = None) -> dict[str, Any]:
        """θ by name. For softmax it is by the user's labels first."""
        with self._lock:
            found = describe(self.model, key)
            if self._model.settings.task == "multiclass":
                found |= {part: dict(zip(self.labels, found[part].values(), strict=True)) for part in _BY_CLASS}
            return found

    def retune(self, settings: ModelSettings, key_settings: KeySettings | None = None) -> None:
        """Go on under another step size, penalty or the like."""
        with self._lock:
            self.shortcut.settle()
            old = self._model
            for field in fields(settings):
                if field.metadata["fixed"] and getattr(settings, field.name) != getattr(old.settings, field.name):
                    raise UsageError(f"{field.name} shapes what is learned, so only a new model can change it")
            others = {name: learner.settings for name, learner in old.learners.items() if name != MAIN}
            model = Model(old.features, settings, others, key_settings or old.key_settings)
            model.restore(old.state())
            self.shortcut.retire()
            self._model, self.shortcut = model, shortcut_for(model, self._lock)
            self._reading = self._new_reading()
            self._name_classes()

    def name_classes(self, labels: Sequence[Any]) -> None:
        """Have these objects stand for the known classes that they spell."""
        with self._lock:
            self._objects |= matched(self._model.encoder.classes, labels)
            self._name_classes()

    def learn_one(self, x: Any, y: Any, w: Any) -> None:
        with self._lock:
            self._check_dicts([x])
            weights = None if as_number(w) == 1 else as_vector([w], "w", 1)
            encoded = self._learn([batch_of([x], self._reading)], None, as_vector([y], "y", 1), weights, single=True)
            if self.labels and encoded and (number := encoded.targets[0]) >= 0:
                self.shortcut.remember_class(y, int(number))

    def predict_one(self, x: Any) -> Any:
        """A regression's prediction; for a binary model the probability of `labels[1]`; for softmax a list of all."""
        row = self._predict_one(x)
        if self._model.settings.task == "binary":
            return row[1] if len(row) == 2 else 0.0
        return row if self._model.encoder.classifies else row[0]

    def interval_one(self, x: Any) -> tuple[float, float]:
        _, lower, upper = self._predict_one(x)
        return lower, upper

    def extras(self, table: Any, deviation: bool = False, explain: bool = False) -> dict[str, list[Any]]:
        """The fields that `/predict` gives on request, with a value for each row. Classes are the user's labels."""
        with self._lock:
            model, found = self.model, collections.defaultdict[str, list[Any]](list)
            for events, first in self._read_table(table):
                for name, values in extras_of(model, self._encode(events, first), deviation, explain).items():
                    found[name] += values
            if model.settings.task == "multiclass":
                for values in found.values():
                    values[:] = [dict(zip(self.labels, own.values(), strict=False)) for own in values]
            return found

    def need_intervals(self) -> None:
        if not self._model.intervals:
            raise UsageError("this model keeps no errors to make intervals from; let it learn with interval=0.9")

    def learn_many(self, table: Any, y: Any, w: Any) -> None:
        with self._lock:
            batches, array = self._batches_of(table, learning=True)
            held = list(batches)
            rows = sum(map(len, held))
            weights = None if w is None else as_vector(np.full(rows, w) if np.isscalar(w) else w, "w", rows)
            events = self.model.events
            self._learn(held, array, as_vector(y, "y", rows), weights, single=False, declared=is_categorical(y))
            if self._model.events > events:
                self._model.set_age(math.inf)

    def predict_many(self, table: Any) -> Floats:
        """Rows of one prediction with any interval, or of the probability of each of `labels`."""
        with self._lock:
            width = len(self.labels) if self._model.encoder.classifies else 3 if self._model.intervals else 1
            return np.concatenate([np.empty((0, width)), *itertools.starmap(self._predict, self._read_table(table))])

    def _new_reading(self) -> Reading:
        reading = self._model.encoder.call_reading(BatchSettings().batch_size)
        return self._shaper.added_to(reading) if self._shaper else reading

    def _batches_of(self, table: Any, learning: bool) -> tuple[Iterator[Batch], NumberArray | None]:
        """The table's batches, once its columns are checked; and its numbers, if those batches come without them."""
        encoder = self._model.encoder
        most = encoder.reading_for_prediction(self._reading.batch_size).batch_size  # Less for a wide model.
        reading = dataclasses.replace(self._reading, batch_size=most)
        array = NumberArray.of(table, encoder, reading)
        batches = array.batches(most) if array else batches_of(table, reading, self._is_dense)
        if holds_dicts(table):
            self._check_dicts(table if learning else [])
        elif first := next(batches, None):
            names = list(dict.fromkeys([*map(str, column_names(table)), *first.columns.schema.names]))
            if self._shaper:
                shaped = self._shaper.shape(first, filters=False)
                names += shaped.batch.columns.schema.names
                if learning and not self.model.events:
                    self._shaper.check_header(shaped, "X")
            names = [name for name in dict.fromkeys(names) if name.strip(".")]
            if names and learning and not self.model.events:
                check_options(encoder, names, dicts=None)
            check_known(encoder, names, learning)
            batches = itertools.chain([first], batches)
        return batches, array

    def _read_table(self, table: Any) -> Iterator[tuple[Events, int]]:
        """For a prediction: each batch's events, and the row of the table at which they begin."""
        (batches, array), first = self._batches_of(table, learning=False), 0
        for events in map(self._read_unlabelled, batches):
            yield array.into(events, first) if array else events, first
            first += len(events)

    def _read_unlabelled(self, batch: Batch) -> Events:
        """Each row is predicted, even one that `where` would keep from being learned."""
        if self._shaper:
            shaped = self._shaper.shape(batch, filters=False)
            self._tally.add_failures(shaped.failures)
            batch = shaped.batch
        return self._model.encoder.read_unlabelled(batch)

    def _check_dicts(self, events: Sequence[Any]) -> None:
        if self._model.features.features and not (self.model.events or self._shaper):
            keys = dict.fromkeys(str(key) for event in events if isinstance(event, Mapping) for key in event)
            check_options(self._model.encoder, list(keys), len(events))

    def _predict_one(self, x: Any) -> list[float]:
        with self._lock:
            return self._predict(self._read_unlabelled(batch_of([x], self._reading)), None)[0].tolist()  # type: ignore[no-any-return]

    def _predict(self, events: Events, first: int | None) -> Floats:
        encoded = self._encode(events, first)
        self._tally.add_predictions(self._model.encoder, encoded)
        return self._model.predict(encoded)

    def _encode(self, events: Events, first: int | None) -> EncodedBatch:
        """For a prediction. `first` is as in `refuse_first`."""
        encoded, faults = self._model.encoder.encode_for_prediction(events)
        refuse_first(faults, first)
        return self._model.with_keys(encoded, events)

    def _learn(
        self,
        batches: list[Batch],
        array: NumberArray | None,
        y: NDArray[Any],
        w: NDArray[Any] | None,
        single: bool,
        declared: bool = False,
    ) -> EncodedBatch | None:
        """Returns the last encoded batch. Every event is checked before any is learned.

        Labels that are `declared` are of a categorical type, so NA among them is a class.
        """
        model = self._model
        encoded = None
        self.shortcut.settle()
        stages = {name: stage.copy() for name, stage in model.encoder.stages.items()}
        filtered = None
        if self._reading.decimal_commas:
            y, w = y if model.encoder.classifies else ungrouped(y), w if w is None else ungrouped(w)
        if self._shaper:
            y, filtered, failures = shape_in_place(self._shaper, batches, model.features.target, y)
        trial = None if array else stages
        checked = list(checked_events(model, batches, y, w, filtered, trial, single=single, declared=declared))
        model.encoder.stages = stages
        if filtered is not None:
            self._tally.add_filtered(int(np.count_nonzero(filtered)))
            self._tally.add_failures(failures)
        try:
            for first, events in checked:
                whole = array.into(events, first) if array else events
                check = model.learners[MAIN].label_problem
                for encoded in model.encoder.encode_lazily(whole, check, evict=self._evict)[0]:
                    for part in model.keyed(encoded, whole):
                        model.learn(part, times_of(whole)[part.index] if model.needs_times else None)
                    if single and (encoded.targets == encoded.targets).any():
                        model.set_age(0)
                    if isinstance(events.targets, Identifiers):
                        self._note_classes(encoded, events.targets, y[first:])
        finally:
            model.reserve()
            self.shortcut.resume()
            self._name_classes()
        return encoded

    def _evict(self) -> None:
        with uninterrupted():  # Stopped halfway, it would leave terms with each other's weights.
            self._model.evict()

    def _note_classes(self, encoded: EncodedBatch, names: Identifiers, y: NDArray[Any]) -> None:
        """Note the user's object for each class that has none yet."""
        if encoded.shape.classes == len(encoded.labels) and self._objects.keys() >= set(encoded.labels):
            return
        for number, at in zip(*np.unique(encoded.targets, return_index=True), strict=True):
            if number >= 0:
                row = int(encoded.index[at])
                text = encoded.labels[int(number)] if number < len(encoded.labels) else names.spelling(row)
                self._objects.setdefault(text, y[row : row + 1].tolist()[0])

    def _name_classes(self) -> None:
        texts = self._model.labels
        self._objects = {text: self._objects[text] for text in texts if text in self._objects}
        self.labels: tuple[Any, ...] = tuple(self._objects.get(text, text) for text in texts)
        """The user's objects, by class number."""
        self.cut = self._model.cut(texts)
        """The least probability at which a binary model predicts `labels[1]`."""

    def _is_dense(self, width: int) -> bool:
        """Whether a sparse matrix is read as an array. A model keeps to the way that it read its first."""
        encoder = self._model.encoder
        if encoder.columns.keys() & {"0", "1"} or encoder.settings.categorical:
            return True
        return width <= MAX_DENSE_WIDTH and not encoder.shape.terms
