"""Gives one event at a time its lags and rolling means, where all spans are counted in events."""

import math

import numpy as np

from streamreg.features.encode.encoder import Encoder
from streamreg.features.roles import fold
from streamreg.features.single.encoder import SingleEncoder


class SingleLags:
    """Valid until the encoder's columns or their types change."""

    def __init__(self, encoder: Encoder, single: SingleEncoder) -> None:
        assert encoder.history
        self._single, self._has_keys = single, encoder.settings.by is not None
        self._places = np.array([encoder.columns[name] for name in encoder.history.names])
        lagged = encoder.roles.lagged
        self._sources = [(lagged.index(fold(name)), encoder.columns[name]) for name in _inputs(encoder)]
        self._keys, self._targets = np.ones(1, np.uint64), np.empty(1)
        self._inputs, self._features = np.full((1, len(lagged)), math.nan), np.empty((1, len(self._places)))
        self._run = encoder.history.bind(self._keys, self._inputs, self._targets, self._features)

    @staticmethod
    def can_serve(encoder: Encoder) -> bool:
        """The history's inputs are taken from the encoded numbers, so each must be one column that is read as it is.

        A lag of the class is left to batches, which follow which class is the positive one.
        """
        if encoder.classifies and any(encoder.roles.is_target(span.column) for span in encoder.settings.spans):
            return False
        names = _inputs(encoder)
        is_altered = any(name in encoder.types.categorical or encoder.is_sparse(name) for name in names)
        return len(set(map(fold, names))) == len(names) and not is_altered

    def look_up(self, event: object) -> bool:
        """Have the next step give the event its features. False if the event is declined."""
        if self._has_keys:
            if not self._single.read(event):
                return False
            self._keys[0] = self._single.buffers.name_keys[1]
        self._run(False)
        self._single.blank[self._places] = self._features[0]
        return True

    @property
    def are_known(self) -> bool:
        return not math.isnan(sum(self._features[0].tolist()))

    def remember(self, target: float) -> None:
        """Add the event that was just learned to the history."""
        self._targets[0] = target
        for place, column in self._sources:
            self._inputs[0, place] = self._single.buffers.rows.numbers[0, column]
        self._run(True)


def _inputs(encoder: Encoder) -> list[str]:
    return [name for name in encoder.columns if fold(name) in encoder.roles.lagged]
