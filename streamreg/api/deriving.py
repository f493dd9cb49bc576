"""The shortcut for a model that makes features of its own before it encodes: derived columns, or lags."""

import threading
from typing import Any

from streamreg.api.shaping import DictShaper
from streamreg.api.shortcut import Shortcut
from streamreg.features.single.lags import SingleLags
from streamreg.models.model import Model


def shortcut_for(model: Model, lock: threading.RLock) -> Shortcut:
    return (DerivingShortcut if model.features.shaping or model.encoder.history else Shortcut)(model, lock)


class DerivingShortcut(Shortcut):
    """It also declines an event that is to be counted: one that is filtered, fails, or is predicted without a lag."""

    def __init__(self, model: Model, lock: threading.RLock) -> None:
        super().__init__(model, lock)
        shaper = model.encoder.shaper(learning=False)
        self._shaper = shaper and DictShaper(shaper, model.encoder)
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
        # Preparing is costly, and is undone by each event that is learned as a batch. So it comes after these checks.
        if not (self._is_ready or self._can_serve()):
            return None
        if self._shaper and (x := self._shaper.shape(x, learning)) is None:
            return None
        try:
            if not (self._is_ready or self._prepare()):
                return None
            return x if not self._lags or self._lags.look_up(x) else None
        except BaseException:
            self._start_afresh()
            raise

    def _can_serve(self) -> bool:
        encoder = self._model.encoder
        if not super()._can_serve() or (self._shaper and not self._shaper.is_usable):
            return False
        return not encoder.history or SingleLags.can_serve(encoder)

    def _prepare(self) -> bool:
        if super()._prepare() and self._model.encoder.history:
            self._lags = SingleLags(self._model.encoder, self._single)
        return self._is_ready
