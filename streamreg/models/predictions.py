"""What a model's learners say of a batch, and the steps that put their outputs into that form."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.batch import EncodedBatch
from streamreg.learners.contract import KeySlots, Learner
from streamreg.learners.online import keeps_variances
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.baselines import Memos
from streamreg_base.errors import UsageError
from streamreg_base.rows import Floats, Integers

LEARNER = 1 << 16
"""With deviations, a learner's flags have this times its number added, which tells whose prediction was served."""

MemoStore = Callable[[str, int], Memos]
"""Gives the held events' memos, by a learner's name and their size."""


class Predictions(NamedTuple):
    """What a learner said of a batch."""

    values: Floats
    flags: NDArray[np.int32]
    lasting: Floats
    """The lasting θ's predictions, of just the events that are flagged LASTING."""
    uninformed: int = 0
    """How many of the first events were predicted before any label, and so have no estimate."""
    key_slots: KeySlots | None = None
    deviations: Floats | None = None
    """Of the margins, if the model `tells_deviations`. NaN for a learner that keeps no variances."""

    @classmethod
    def plain(cls, values: Floats) -> Self:
        return cls(values, np.zeros(len(values), np.int32), values[:0])


def by_class(outputs: Floats, classes: int, task: str) -> Floats:
    """A binary learner has one output, the probability of class 1. This gives a column for each known class."""
    if task != "binary":
        return outputs
    return np.hstack([1 - outputs, outputs]) if classes == 2 else np.ones_like(outputs)


def flagged(flags: NDArray[np.int32], flag: int) -> Integers:
    return np.flatnonzero(flags & flag != 0)  # numpy searches booleans several times faster than integers.


def need_variances(settings: ModelSettings) -> None:
    if not keeps_variances(settings):
        own = "--model local" if settings.model == "local" else f"--optimizer {settings.optimizer}"
        raise UsageError(f"{own} keeps no variances to tell a deviation from; the default learner, rls and newton do")


def unknown_terms(learner: Learner, batch: EncodedBatch) -> Floats:
    """By event and output, how many terms have no weight yet. The `deviations` of a `Context` start as this."""
    counts = np.zeros((len(batch.index), learner.outputs))
    return counts if batch.unknown_terms is None else counts + batch.unknown_terms[:, None]


def interval_name(name: str) -> str:
    """What a learner's intervals are called among memos and the keys' tables."""
    return f"{name} interval"


def screen(challenger: Learner, targets: Floats, screened: Floats) -> None:
    """The main learner's range decides what is rejected, so a challenger skips the labels outside its own."""
    screened[:] = np.where(challenger.label_problem(targets)[0], math.nan, targets)
