"""Predicts and learns one dict without making a batch of it, whose fixed cost is a hundred times the learner's."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg.api.labels import spell
from streamreg.features.encode.classes import MAX_CLASSES
from streamreg.features.encode.encoder import Encoder
from streamreg.features.single.chain import NOT_RUN
from streamreg.features.single.encoder import SingleEncoder
from streamreg.features.single.fields import FLAG, FORMS, NUMBER
from streamreg.learners.online import OnlineLearner
from streamreg.models.binding import bind
from streamreg.models.model import Model
from streamreg_base.cells import markers_of
from streamreg_base.rows import MAX_MAGNITUDE

_NAN = math.nan
_PLAIN_LABELS = frozenset({str, bool, int})
"""Two of these are equal only if they are one class, as True and 1 are."""
_SCALARS = frozenset({float, np.bool_, np.int64, np.float64, np.str_})
_MAX_SPELLINGS = 4 * MAX_CLASSES


class Shortcut:
    """`predict` and `learn` decline an event that is rejected, or that brings a column, a class or a warning.

    Any other use of the model holds the `lock`, calls `settle` before it and, if it changes the model, `resume` after.
    """

    def __init__(self, model: Model, lock: threading.RLock) -> None:
        self._model, self._lock = model, lock
        self._markers = frozenset(markers_of(model.features.missing).numbers.tolist())
        self._classifies, self._multiclass = model.encoder.classifies, model.settings.task == "multiclass"
        candidates = np.array([-MAX_MAGNITUDE, 0.0, math.ulp(0.0)])
        self._least_target = float(candidates[~model.learner.label_problem(candidates)[0]][0])
        self._targets = np.empty(1)
        self._target: Any = self._targets.data
        self._labels: tuple[str, ...] = ()
        self._class_numbers: dict[object, int] = {}
        self._class_counts: list[int] = []
        self._single = SingleEncoder(model.encoder, self._reserve, self._bind)
        self._is_ready = self._is_live = self._is_retired = False

    # These two are written for the interpreter, for which each call costs as much as several features.

    def predict(self, x: Any) -> Any:
        """As `DirectModel.predict_one`, or None."""
        with self._lock:
            try:
                if not (self._is_ready or self._prepare()):
                    return None
                call, spelled = self._call, self._single.spelled
                x = (spelled and spelled(x)) or x
                if (status := call(self._chain, x, _NAN)) and not self._finish(status, x, _NAN, _NAN):
                    return None
            except BaseException:
                self._start_afresh()
                raise
            return self._outputs.tolist() if self._multiclass else self._outputs[0]

    def interval(self, x: Any) -> tuple[float, float] | None:
        """For a model that has intervals."""
        with self._lock:
            return None if self.predict(x) is None else (self._outputs[1], self._outputs[2])

    def learn(self, x: Any, y: Any, w: Any) -> bool:
        with self._lock:
            try:
                if not (self._is_live or self._prepare_to_learn()):
                    return False
                if self._classifies:
                    target: Any = self._class_numbers.get(y if type(y) in _PLAIN_LABELS else _token(y))
                    if target is None:
                        return False
                else:
                    target = y if type(y) is float else as_number(y)
                    if not self._least_target <= target <= MAX_MAGNITUDE:
                        return False
                weight = w if type(w) is float else as_number(w)
                if not 0.0 <= weight <= MAX_MAGNITUDE or (self._markers and self._is_marked(target, weight)):
                    return False
                call, spelled = self._call, self._single.spelled
                self._target[0], x = target, (spelled and spelled(x)) or x
                if (status := call(self._chain, x, weight)) and not self._finish(status, x, weight, target):
                    return False
            except BaseException:
                self._start_afresh()
                raise
            if self._classifies:
                self._class_counts[target] += 1
            return True

    def remember_class(self, label: Any, number: int) -> None:
        self._note_labels()
        if len(self._class_numbers) < _MAX_SPELLINGS:
            self._class_numbers[label if type(label) in _PLAIN_LABELS else _token(label)] = number

    def settle(self) -> None:
        """Tell the model what it has learned this way."""
        if learned := self._single.settle():
            self._model.events += learned
            self._model.encoder.classes.tally(np.array(self._class_counts, np.int64))
            self._class_counts = [0] * len(self._class_counts)

    def resume(self) -> None:
        """The work waits for the next single call, which may never come."""
        self._is_ready = self._is_live = False

    def retire(self) -> None:
        """Its model has been replaced, and another thread may be waiting for the lock."""
        self._is_ready, self._is_live, self._is_retired = False, False, True

    def _finish(self, status: int, x: Any, weight: float, target: float) -> bool:
        """Do what the chain left undone. False if the event is declined."""
        if status < NOT_RUN:
            self._finishers[weight == weight](NOT_RUN - status)
        elif status == NOT_RUN or self._single.finish(status, x, weight, target):
            self._runs[weight == weight]()
        else:
            return False
        return True

    def _start_afresh(self) -> None:
        """Ctrl-C, or an error in a value's own code, may have left the compiled step with arrays that are gone."""
        self._is_ready = self._is_live = False
        self._single.forget()

    def _can_serve(self) -> bool:
        return not needs_batches(self._model.encoder)

    def _prepare(self) -> bool:
        if self._is_retired or not self._can_serve() or (self._classifies and not self._model.labels):
            return False
        self.settle()
        self._model.reserve()
        self._note_labels()
        self._single.resume()
        self._call, self._chain = self._single.chain.call, self._single.chain.address
        self._is_ready = True
        return True

    def _prepare_to_learn(self) -> bool:
        """Only a batch can put the live θ in use, give the learner an event's time, or teach a mirror."""
        model = self._model
        self._is_live = (
            model.is_live and not (model.needs_times or model.mirror) and (self._is_ready or self._prepare())
        )
        return self._is_live

    def _reserve(self, terms: int) -> None:
        """As `Model.reserve`, but quicker, as a stream of new strings comes here for every event."""
        if self._model.features.expand:
            return self._model.reserve()
        for learner in self._model.learners.values():
            learner.reserve(learner.columns, terms, learner.classes)

    def _is_marked(self, target: float, weight: float) -> bool:
        return weight in self._markers or (target in self._markers and not self._classifies)

    def _note_labels(self) -> None:
        if self._model.labels != self._labels:
            self._labels, self._class_numbers = self._model.labels, {}
            self._class_counts = [0] * len(self._labels)

    def _bind(self) -> None:
        model, buffers = self._model, self._single.buffers
        outputs = np.empty((1, 3 if model.intervals else model.learner.outputs))
        is_certain = model.settings.task == "binary" and len(model.labels) == 1
        self._outputs: Any = [0.0] if is_certain else outputs[0].data
        keys, offsets = self._single.model_keys, buffers.offsets if len(buffers.offsets) else None
        labels = (np.full(1, math.nan), np.ones(1)), (self._targets, buffers.weights)
        self._runs = [bind(model, buffers.rows, y, w, offsets, keys, outputs) for y, w in labels]
        """The one that predicts, and the one that learns."""
        self._finishers: dict[bool, Callable[[int], None]] = {}
        for learning, run in zip((False, True), self._runs, strict=True):
            if isinstance(model.learner, OnlineLearner) and (call := model.learner.loop_call(run)):
                self._finishers[learning] = call.finish
                self._single.chain.set_loop(learning, call.loop, call.arguments)
            else:
                self._single.chain.set_loop(learning, None)


def needs_batches(encoder: Encoder) -> bool:
    """Whether it has a stage of its own, reads features from the time, or joins several columns into a key."""
    return len(encoder.stages) > 1 or encoder.roles.predicts_by_time or len(encoder.settings.key_roles) > 1


def _token(label: Any) -> tuple[type, Any]:
    """Equal only for labels that are spelled alike."""
    kind = type(label)
    return kind, label if kind in _SCALARS else spell(label)


def as_number(value: Any) -> float:
    """NaN for all but a plain number."""
    try:
        return float(value) if FORMS.get(type(value)) in (NUMBER, FLAG) else math.nan
    except OverflowError:
        return math.nan
