"""Predicts and learns one familiar dict without the encoder, whose fixed cost is a hundred times the learner's."""

import math
import threading
from typing import Any

import numpy as np

from streamreg.api.recall import NUMBER_TYPES, Recall
from streamreg.api.row import Row
from streamreg.kernels.rows import MAX_MAGNITUDE
from streamreg.models.model import Model
from streamreg_connectors.cells import missing_numbers
from streamreg_connectors.source import Reading


class Shortcut:
    """`predict` and `learn` decline whatever is new or unusual.

    Any other use of the model holds the `lock`, calls `settle` before it and, if it changes the model, `resume` after.
    """

    def __init__(self, model: Model, reading: Reading) -> None:
        self.lock = threading.RLock()
        self._reading = reading
        self._markers = frozenset(missing_numbers(model.features.missing).tolist())
        self._classifies, self._multiclass = model.encoder.classifies, model.settings.task == "multiclass"
        candidates = np.array([-MAX_MAGNITUDE, 0.0, math.ulp(0.0)])
        self._least_target = float(candidates[~model.learner.label_problem(candidates)[0]][0])
        self._buffers = np.empty(1), np.ones(1)
        self._target: Any = self._buffers[0].data
        self._weight: Any = self._buffers[1].data
        self._last_weight: object = 1.0
        self._learned = 0
        self._class_counts: list[int] = []
        self._seen: tuple[object, ...] = ()
        self._labels: tuple[str, ...] | None = None
        self.resume(model)

    # These two are written for the interpreter, which calls a local faster than an attribute, and is slow at `with`.
    # The lock is taken inside `try`, so that Ctrl-C cannot leave it held.

    def predict(self, x: Any) -> Any:
        """As `DirectModel.predict_one`, or None."""
        lock = self.lock
        try:
            lock.acquire()
            row, run = self._row, self._run_unlabelled
            if self._predicts and (row.form.fill(x) or row.fill(x)):
                run()
                return self._outputs.tolist() if self._multiclass else self._outputs[0]
            return None
        finally:
            lock.release()

    def learn(self, x: Any, y: Any, w: Any) -> bool:
        lock = self.lock
        try:
            lock.acquire()
            if self._classifies:
                try:
                    target = self._seats[type(y)][y]
                except (KeyError, TypeError):
                    return False
            else:
                target = y if type(y) is float else _number(y)
                if not self._least_target <= target <= MAX_MAGNITUDE or (self._markers and target in self._markers):
                    return False
            if w is not self._last_weight:
                if not 0 <= (weight := _number(w)) <= MAX_MAGNITUDE or weight in self._markers:
                    return False
                self._weight[0], self._last_weight = weight, w
            row, run = self._row, self._run
            if not self._learns:
                return False
            if not row.form.fill(x):
                if not (row.fill(x) and row.teachable):
                    return False
                if row.has_gaps:
                    self._gaps += np.isnan(row.rows.numbers[0])
            self._target[0] = target
            run()
            self._learned += 1
            if self._classifies:
                self._class_counts[target] += 1
            return True
        finally:
            lock.release()

    def remember_class(self, label: Any, seat: int) -> None:
        self._seats.setdefault(type(label), {})[label] = seat

    def settle(self) -> None:
        """Tell the model what it has learned this way."""
        if self._learned:
            self._model.encoder.tally(self._learned, self._gaps, np.array(self._class_counts, np.int64))
            self._model.events += self._learned
            self._learned, self._gaps[:], self._class_counts = 0, 0, [0] * len(self._class_counts)

    def make_room(self) -> None:
        """A model that only predicts is never resumed, and yet its memory of values fills."""
        if self._recall.is_full:
            self.settle()
            self.resume(self._model)

    def resume(self, model: Model) -> None:
        """Drop whatever the model's latest lessons may have made untrue."""
        self._model, encoder = model, model.encoder
        seen = (model, len(encoder.columns), encoder.revision)
        stale = seen != self._seen or self._recall.is_full
        if stale:
            self._recall: Recall = Recall(encoder, self._reading)
            self._row, self._seen = Row(self._recall, len(encoder.columns), self._markers), seen
            self._gaps = np.zeros(len(encoder.columns), np.int64)
        self._recall.forget_unsettled()
        self._row.forget_latest()
        if model.labels != self._labels:
            self._seats: dict[type, dict[Any, Any]] = {}
            self._class_counts, self._labels, stale = [0] * len(model.labels), model.labels, True
        if stale:
            outputs = np.empty((1, model.learner.outputs))
            bind, rows = model.learner.bind, self._row.rows
            is_certain = model.settings.task == "binary" and len(model.labels) == 1
            self._outputs: Any = [0.0] if is_certain else outputs[0].data
            self._run = bind(rows, *self._buffers, outputs)
            self._run_unlabelled = bind(rows, np.full(1, math.nan), np.ones(1), outputs)
        self._predicts = encoder.separable and not model.features.by and bool(model.labels or not self._classifies)
        self._learns = self._predicts and len(model.learners) == 1


def _number(value: Any) -> float:
    """NaN for all but a plain number."""
    try:
        return float(value) if type(value) in NUMBER_TYPES else math.nan
    except OverflowError:
        return math.nan
