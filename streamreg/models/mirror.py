"""A second copy of a binary model's learners, which reads `--offset` for the other class.

An offset is the log-odds of the positive class, and which class that is shows only once both have come: `1` is positive
beside `0`, and negative beside `2`. Until then both readings are learned, and the one that proves right is kept.
"""

import copy
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.classes import FEW
from streamreg.models.keys.models import KeyModels

_PARTS = ("learners", "keys", "trees")
"""The attributes of a model that depend on its offsets."""


class Mirrored(Protocol):
    """What is needed of a `Model`."""

    is_twin: bool
    keys: KeyModels | None

    def learners_state(self) -> dict[str, Any]: ...

    def restore_learners(self, state: dict[str, Any]) -> None: ...


M = TypeVar("M", bound=Mirrored)


class Mirror(Generic[M]):
    def __init__(self, model: M, sign: float) -> None:
        """`sign` is what the model multiplies its offsets by."""
        self.twin = copy.copy(model)
        parts = {name: vars(model)[name] for name in (*_PARTS, "blank_at")}
        # Only the model's keys report a shrinking limit, or it would be reported twice.
        vars(self.twin).update(copy.deepcopy(parts, {id(model.keys.renumbered): []} if model.keys else {}))
        self.twin.is_twin = True
        self._sign, self._labels, self._counts = sign, ["", ""], [0, 0]

    def follow(self, model: M, sign: float) -> None:
        """Give the model the learners that have read the offsets with this sign."""
        if sign != self._sign:
            self._sign, own, other = sign, vars(model), vars(self.twin)
            for name in _PARTS:
                own[name], other[name] = other[name], own[name]
            if model.keys and self.twin.keys:
                model.keys.renumbered, self.twin.keys.renumbered = self.twin.keys.renumbered, []

    def is_needed_after(self, batch: EncodedBatch) -> bool:
        """Count the batch's labels. One that has come only a few times may yet lose its place to another."""
        for number, label in enumerate(batch.labels):
            earlier = self._counts[number] if label == self._labels[number] else 0
            self._labels[number], self._counts[number] = label, earlier + int(np.sum(batch.targets == number))
        return min(self._counts) <= FEW

    def state(self) -> dict[str, Any]:
        return {"sign": self._sign, "labels": self._labels, "counts": self._counts, **self.twin.learners_state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._sign, self._labels, self._counts = state["sign"], list(state["labels"]), list(state["counts"])
        self.twin.restore_learners(state)
