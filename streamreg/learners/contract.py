"""What every learner offers, and what some do. Learners work on arrays and know no names."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.coefficients import Coefficients, Summary
from streamreg.learners.settings import ModelSettings
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers, Rows

KeySlots = NDArray[np.int32]
State = dict[str, Any]


BOUNDED, LASTING = 1, 2
"""An event's flags: its prediction was held within `Learner.bounds`; a frozen lasting θ predicted it too."""


class Context(NamedTuple):
    """What goes with each event beside its features."""

    offsets: Floats | None = None
    """Base margins, to which the learner adds its own."""
    key_slots: KeySlots | None = None
    """For a learner with a model per key."""
    times: Floats | None = None
    """Unix seconds, or NaN, for a horizon that is a time."""
    memo_rows: Integers | None = None
    memos: Floats | None = None
    """For late labels: rows of `Learner.memo_size` floats, and each event's row, or -1.

    An event without a label writes what the learner is to know of this prediction, and one with a label reads that.
    A row of zeros or NaN says nothing.
    """
    flags: NDArray[np.int32] | None = None
    lasting: Floats | None = None
    """The learner writes these: each event's flags, and for those flagged LASTING that prediction."""
    deviations: Floats | None = None
    """If given, a learner that keeps variances writes the standard deviation of each margin, by event and output."""

    def between(self, first: int, last: int) -> "Context":
        parts: dict[str, Any] = {name: own[first:last] for name, own in self._asdict().items() if own is not None}
        return Context(**parts)._replace(memos=self.memos)


class Learner(ABC):
    """Predicts, then learns, one event at a time. It can be copied and pickled.

    Numbers are NaN or at most `MAX_MAGNITUDE` in size. The state after a stream is the same to the bit however the
    stream is cut into calls, and across `state` and `restore`.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.columns = self.terms = self.classes = self.memo_size = 0

    @property
    def outputs(self) -> int:
        return self.classes if self.settings.task == "multiclass" else 1

    @abstractmethod
    def reserve(self, columns: int, terms: int, classes: int) -> None:
        """Grow to at least this many columns, term slots and classes. Rows must have exactly `self.columns` columns.

        Under softmax `self.terms` stays within --term-memory, so it falls as classes come. Later slots are ignored.
        """

    @abstractmethod
    def renumber_terms(self, places: Integers) -> None:
        """Each slot's term moves to its place, or is forgotten if that is -1. The places that remain have no gaps."""

    def mark_derived(self, slots: Integers) -> None:  # noqa: B027
        """These terms were made from the event's other features, so a learner may expect less of them."""

    @abstractmethod
    def bind(
        self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats, context: Context = Context()
    ) -> Callable[[], None]:
        """`learn` for buffers that are refilled: each call of the result learns what they hold, at little fixed cost.

        `slots` and `values` may be longer than `starts` says. Bind again once the columns or outputs have grown. One
        result serves one thread.
        """

    @abstractmethod
    def column_moments(self) -> tuple[Floats, Floats]:
        """Each column's running mean and standard deviation."""

    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The least and the most that a regression predicts for an event without an offset. Either may be infinite."""

    @abstractmethod
    def set_age(self, events: float) -> None:
        """Let θ, and the predictions for events without a label, be those for a state that is so many events old.

        0 gives the live θ, and infinity the lasting one. A learner may have just one, as it does given a horizon.
        """

    @abstractmethod
    def measures(self) -> list[Measure]:
        """What Prometheus is told of the learner's health."""

    @abstractmethod
    def state(self) -> State:
        """JSON values and plain arrays. The arrays may be views, so write or copy them before learning more."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Take a copy of a state. Step size and penalty stay those of this learner's settings."""

    def for_serving(self) -> Self:
        """A copy that only has to predict and describe itself."""
        return copy.deepcopy(self)

    def learn(self, rows: Rows, targets: Floats, weights: Floats, context: Context = Context()) -> Floats:
        """Predictions, rows by outputs, each made before its event was learned.

        A target is a number or a class's index; NaN only predicts. A prediction is in the target's units, or is the
        probability of class 1 (binary), or of each class (multiclass).
        """
        predictions, plain = np.empty((len(targets), self.outputs)), np.ascontiguousarray
        rows = Rows(*map(plain, rows, (float, np.int64, np.int32, float)))
        self.bind(rows, plain(targets, float), plain(weights, float), predictions, context)()
        return predictions

    def predict(self, rows: Rows, context: Context = Context()) -> Floats:
        """Changes nothing, so threads may share a learner that nobody is teaching."""
        unlabelled = np.full(len(rows.numbers), math.nan)
        return self.learn(rows, unlabelled, unlabelled, context)

    def label_problem(self, targets: Floats) -> tuple[NDArray[np.bool_], str]:
        """Which labels are outside the model's range, and that range in words, such as "above 0"."""
        if self.settings.model in ("gamma", "log-linear"):
            return targets <= 0, "above 0"
        if self.settings.model in ("poisson", "tweedie"):
            return targets < 0, "0 or more"
        return np.zeros(len(targets), np.bool_), "any number"


class Linear(Learner):
    """A learner that predicts with one θ."""

    @abstractmethod
    def coefficients(self) -> Coefficients:
        """The θ of the next prediction."""

    @abstractmethod
    def standardised(self, theta: Coefficients) -> tuple[Floats, Floats]:
        """Columns by outputs and slots by outputs: the change in margin per typical change in the feature.

        A regression's margin is counted in deviations of the target.
        """

    @abstractmethod
    def summary(self) -> Summary:
        """The inverse of `load_coefficients`."""

    @abstractmethod
    def load_coefficients(self, summary: Summary) -> None:
        """Make a new learner go on from this θ, as sure of it as the evidence warrants."""


class Places(NamedTuple):
    """The merged model's index for each of a worker's columns, slots and classes; -1 for one that it has no room for.

    A binary model's classes are [0, 1], or [1, 0] if they are the other way round.
    """

    columns: Integers
    slots: Integers
    classes: Integers


class Mergeable(Learner):
    """A learner of which workers can each teach a copy."""

    @abstractmethod
    def changes_since(self, base: State) -> Any:
        """What `merge` needs of this copy, which was restored from `base`."""

    @abstractmethod
    def merge(self, changes: Sequence[Any], places: Sequence[Places]) -> None:
        """This learner holds the state that the copies went on from, and has room for all that they met."""
