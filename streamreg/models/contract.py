"""What every learner offers. Learners work on arrays and know no names."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg.models.settings import ModelSettings


class Coefficients(NamedTuple):
    """θ in the input's units: margin = intercept + numbers @ columns + Σ value · terms[slot]."""

    intercept: Floats
    """One per output. Regression and binary models have one output, a multiclass model one per class."""
    columns: Floats
    """Columns by outputs."""
    terms: Floats
    """Slots by outputs. Later slots have no weight: see `Learner.reserve`."""
    fill: Floats
    """What a missing number stands for, per column: its running mean."""


class Summary(NamedTuple):
    """What one learner can hand to another, whatever their settings."""

    coefficients: Coefficients
    deviations: Floats
    """Each column's standard deviation."""
    column_evidence: Floats
    """The number of events in which each column had a value. 0 is a column never seen."""
    term_scales: Floats
    """The typical magnitude of each term's values: 1 for a category."""
    term_evidence: Floats
    """The number of events in which each term appeared."""
    class_evidence: Floats
    """The number of events of each class: two for a binary model, none for regression."""
    target_mean: float
    target_deviation: float
    """Of the labels of a regression, and of their logarithms for a log-linear model."""
    residual_deviation: float
    """The typical error of a regression, in the same units."""
    evidence: float
    """The number of events learned."""

    def take(self, columns: Integers, slots: Integers, classes: Integers | None = None) -> "Summary":
        """The summary whose column j is this one's `columns[j]`, and so on. Index -1 makes one that was never seen.

        A column that is left out counts as missing from then on, so its mean's share moves into the intercept.
        `classes` is for classifiers; [1, 0] swaps the two of a binary model.
        """
        intercept, by_column, by_term, fill = self.coefficients
        dropped = np.setdiff1d(np.arange(len(fill)), columns)
        intercept = intercept + fill[dropped] @ by_column[dropped]
        weights = [intercept, _pick(by_column, columns), _pick(by_term, slots)]
        class_evidence = self.class_evidence
        if classes is not None:
            if len(class_evidence) > len(intercept):
                swapped = classes[0] == 1 or (len(classes) > 1 and classes[1] == 0)
                weights = [-part if swapped else part for part in weights]
                class_evidence = class_evidence[::-1] if swapped else class_evidence
            else:
                weights = [_pick(part.T, classes).T for part in weights]
                class_evidence = _pick(class_evidence, classes)
        return self._replace(
            coefficients=Coefficients(weights[0], weights[1], weights[2], _pick(fill, columns)),
            deviations=_pick(self.deviations, columns),
            column_evidence=_pick(self.column_evidence, columns),
            term_scales=_pick(self.term_scales, slots),
            term_evidence=_pick(self.term_evidence, slots),
            class_evidence=class_evidence,
        )


def _pick(values: Floats, indices: Integers) -> Floats:
    """Rows by index, with zeros for -1 and past the end."""
    return np.concatenate([values, np.zeros((1, *values.shape[1:]))])[np.minimum(indices, len(values))]


class Learner(ABC):
    """Predicts, then learns, one event at a time. It can be copied and pickled.

    Numbers are NaN or at most `MAX_MAGNITUDE` in size. The state after a stream is the same to the bit however the
    stream is cut into calls, and across `state` and `restore`.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.columns = 0
        self.terms = 0
        self.classes = 0

    @property
    def outputs(self) -> int:
        return self.classes if self.settings.task == "multiclass" else 1

    @abstractmethod
    def reserve(self, columns: int, terms: int, classes: int) -> None:
        """Grow to at least this many columns, term slots and classes. Rows must have exactly `self.columns` columns.

        Under softmax `self.terms` stays within --term-memory, so it falls as classes come. Later slots are ignored.
        """

    @abstractmethod
    def learn(self, rows: Rows, targets: Floats, weights: Floats) -> Floats:
        """Predictions, rows by outputs, each made before its event was learned.

        A target is a number or a class's index; NaN only predicts. A prediction is in the target's units, or is the
        probability of class 1 (binary), or of each class (multiclass).
        """

    @abstractmethod
    def bind(self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats) -> Callable[[], None]:
        """`learn` for buffers that are refilled: each call of the result learns what they hold, at little fixed cost.

        `slots` and `values` may be longer than `starts` says. Bind again once the columns or outputs have grown. One
        result serves one thread.
        """

    def predict(self, rows: Rows) -> Floats:
        """Changes nothing, so threads may share a learner that nobody is teaching."""
        unlabelled = np.full(len(rows.numbers), np.nan)
        return self.learn(rows, unlabelled, unlabelled)

    def label_problem(self, targets: Floats) -> tuple[NDArray[np.bool_], str]:
        """Which labels are outside the model's range, and that range in words, such as "above 0"."""
        return np.zeros(len(targets), np.bool_), "any number"

    @abstractmethod
    def coefficients(self) -> Coefficients | None:
        """The θ of the next prediction, or None for a model that has no single θ."""

    @abstractmethod
    def summary(self) -> Summary | None:
        """The inverse of `load_coefficients`, or None for a model that has no single θ."""

    @abstractmethod
    def load_coefficients(self, summary: Summary) -> None:
        """Make a new learner go on from this θ, as sure of it as the evidence warrants."""

    @abstractmethod
    def standardised_weights(self) -> tuple[Floats, Floats]:
        """Columns by outputs and slots by outputs: the change in margin per typical change in the feature.

        A regression's margin is counted in deviations of the target.
        """

    @abstractmethod
    def column_moments(self) -> tuple[Floats, Floats]:
        """Each column's running mean and standard deviation."""

    def lane_weights(self) -> dict[str, float]:
        """Each lane's share in the next prediction; empty for a learner without lanes."""
        return {}

    @property
    def resets(self) -> int:
        """How often weights that were no longer finite had to be reset."""
        return 0

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """JSON values and plain arrays. The arrays may be views, so write or copy them before learning more."""

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None:
        """Take a copy of a state. Step size and penalty stay those of this learner's settings."""
