"""The shortcut for a model that makes features of its own before it encodes: derived columns, or lags."""

import dataclasses
import threading
from typing import TYPE_CHECKING, Any

from streamreg.api.batches import batch_of
from streamreg.api.shortcut import Shortcut, needs_batches
from streamreg.features.roles import fold
from streamreg.features.single.lags import SingleLags
from streamreg.models.model import Model

if TYPE_CHECKING:
    from streamreg.features.shape.shaper import Shaper

_SCALARS = frozenset({float, int, str, bool, type(None)})


def shortcut_for(model: Model, lock: threading.RLock) -> Shortcut:
    return (DerivingShortcut if model.features.shaping or model.encoder.history else Shortcut)(model, lock)


class DerivingShortcut(Shortcut):
    """It also declines an event that is to be counted: one that is filtered, fails, or is predicted without a lag."""

    def __init__(self, model: Model, lock: threading.RLock) -> None:
        super().__init__(model, lock)
        shaper = model.encoder.shaper(learning=False)
        self._shaper = shaper and _DictShaper(shaper, model)
        self._lags: SingleLags | None = None

    def predict(self, x: Any) -> Any:
        with self._lock:
            if (x := self._completed(x, learning=False)) is None or (self._lags and not self._lags.are_known):
                return None
            return super().predict(x)

    def learn(self, x: Any, y: Any, w: Any) -> bool:
        with self._lock:
            if (x := self._completed(x, learning=True)) is None or not super().learn(x, y, w):
                return False
            if self._lags:
                self._lags.remember(self._target[0])
            return True

    def _completed(self, x: Any, learning: bool) -> Any:
        """The event with its derived columns, once its lags are looked up; or None."""
        try:
            if not (self._is_ready or self._prepare()) or (self._lags and not self._lags.is_usable):
                return None
            if self._shaper and (x := self._shaper.shape(x, learning)) is None:
                return None
            return x if not self._lags or self._lags.look_up(x) else None
        except BaseException:
            self._start_afresh()
            raise

    def _can_serve(self) -> bool:
        encoder, settings = self._model.encoder, self._model.features
        # A lag of a class depends on which class is the positive one.
        lags_classes = encoder.classifies and any(encoder.roles.is_target(span.column) for span in settings.spans)
        return not (needs_batches(encoder) or lags_classes or (self._shaper and not self._shaper.is_usable))

    def _prepare(self) -> bool:
        if super()._prepare() and self._model.encoder.history:
            self._lags = SingleLags(self._model.encoder, self._single)
        return self._is_ready


class _DictShaper:
    """Shapes a flat dict as a batch of just the columns that the expressions read."""

    def __init__(self, shaper: "Shaper", model: Model) -> None:
        self._shaper, self._is_verbatim = shaper, (reading := model.encoder.call_reading(1)).verbatim
        self._reading = shaper.added_to(dataclasses.replace(reading, wanted=lambda _: False))
        self._names = [own.name for own in shaper.shaping.derive]
        self._derived = set(map(fold, self._names))
        mentioned = self._derived | {fold(need.column) for need in shaper.needs}
        self.is_usable = not shaper.shaping.unwrap and fold(model.features.target or "") not in mentioned
        """Not where expressions see the label, which comes beside the dict."""
        self._last: tuple[str, dict[str, Any] | None, bool] = "", None, False
        """An event is mostly learned just after it was predicted, so the last one's text and outcome are kept."""

    def shape(self, event: Any, learning: bool) -> dict[str, Any] | None:
        if type(event) is not dict or {*map(type, event)} != {str} or not {*map(type, event.values())} <= _SCALARS:
            return None
        try:
            text = repr(event)
        except ValueError:  # An integer of thousands of digits.
            return None
        if text != self._last[0]:
            self._last = text, *self._shape(event)
        _, shaped, passes = self._last
        return shaped if passes or not learning else None

    def _shape(self, event: dict[str, Any]) -> tuple[dict[str, Any] | None, bool]:
        shaped = self._shaper.shape(batch_of([event], self._reading), filters=False)
        if shaped.failed or shaped.batch.faults:
            return None, False
        made = {name: shaped.batch.columns.column(name)[0].as_py() for name in self._names}
        # Arrow and JSON spell some floats differently, which matters in an id or a category.
        if any(type(value) is float and self._is_verbatim(name) for name, value in made.items()):
            return None, False
        return {key: value for key, value in event.items() if fold(key) not in self._derived} | made, len(
            shaped.kept
        ) > 0
