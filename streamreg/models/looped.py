"""What the learners share: their state, the calls into the loop, and the rare work that it hands back."""

import logging
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.kernels import layout as at
from streamreg.kernels.loop import Loop, Recipe, make_loop
from streamreg.kernels.review import restart_statistics
from streamreg.kernels.rows import Floats, Rows
from streamreg.kernels.vector import WIDTH
from streamreg.models.blocks import Block, Capacity, aligned, aligned_zeros
from streamreg.models.contract import Learner
from streamreg.models.settings import DEFAULT_STEP_SIZE, ModelSettings

log = logging.getLogger(__name__)

MAX_WEIGHT_MAGNITUDE = 1e200
"""A larger weight times the largest input could overflow."""
PLAUSIBLE_WEIGHT = 3.0
"""A growing scale may not lift a standardised weight above this. That is what follows a change of units."""
_LEAST = Capacity(WIDTH, 0, 1)
_TERMS = at.Model._fields.index("terms")
_DTYPES = tuple(map(np.dtype, (np.float64, np.int64, np.int32, np.float64, np.float64, np.float64, np.float64)))


class LoopedLearner(Learner):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        method = "local" if settings.model == "local" else settings.optimizer
        log_label, self._penalised = settings.model == "log-linear", any(settings.penalties)
        self._recipe = Recipe(settings.task, settings.loss_name, log_label, method, self._penalised)
        own = self._constants()
        self._options = aligned_zeros(at.OPTIONS_SIZE + own.size)
        self._options[at.OPTIONS_SIZE :] = own.ravel()
        for index, value in {
            at.LOSS_PARAMETER: settings.loss_parameter,
            at.L1: settings.penalties[0],
            at.L2: settings.penalties[1],
            at.BALANCE: settings.balance,
            at.STANDARDISE: settings.standardise,
            at.RANDOM_START: settings.init == "random",
            at.STEP_SIZE: settings.step_size or DEFAULT_STEP_SIZE,
            at.STEP_DECAY: settings.step_decay,
            at.MINI_BATCH: settings.mini_batch,
            at.MOMENTUM: settings.momentum,
            at.FORGETTING: settings.forgetting,
            at.BANDWIDTH: settings.bandwidth,
        }.items():
            self._options[index] = value
        self._options[at.PLAUSIBLE : at.PLAUSIBLE + WIDTH] = self._plausible()
        self._table = np.zeros(len(at.Model._fields), np.int64)
        self._resets, self._most_terms, self._ignores_terms = 0, sys.maxsize, False
        self._adopt(self._new_block(_LEAST))

    @abstractmethod
    def _constants(self) -> Floats:
        """The method's own options."""

    @abstractmethod
    def _new_block(self, capacity: Capacity) -> Block:
        """A block that has learned nothing."""

    @abstractmethod
    def _matrix_shape(self, width: int) -> tuple[int, int]: ...

    def _plausible(self) -> float | list[float]:
        return PLAUSIBLE_WEIGHT

    def _extra_scratch(self) -> int:
        return 0

    def _restart_column(self, j: int, need: float, shift: float) -> None:
        """Position j's statistics were started afresh, and its mean moved by `shift`, or it has its first scale."""

    def _restart_target(self, middle: float, span: float) -> None:
        """The labels' statistics were started afresh, and lately the labels had this middle and range."""

    def _after_dropping_terms(self) -> None:
        """The last slots have made way for a new class."""

    def _heal(self, limit: float) -> int:
        """Reset the weights that are not within ± `limit`. Returns the number of resets."""
        return 0

    def _adopt(self, block: Block) -> None:
        self._block = block
        block.describe(self._table, self._options, self.columns + 1, self.terms, self.outputs)

    def _in_use(self) -> dict[str, Floats]:
        return self._block.in_use(self.columns + 1, self.terms, self.outputs, self._matrix_shape(self.columns + 1))

    def reserve(self, columns: int, terms: int, classes: int) -> None:
        if columns <= self.columns and classes <= self.classes:
            if terms <= self.terms or (self._ignores_terms and self.terms == self._most_terms):
                return
            if terms <= min(self._block.capacity.terms, self._most_terms):
                self.terms = self._table[_TERMS] = int(terms)  # A stream of new strings comes here for every event.
                return
        shape = max(columns, self.columns), max(terms, self.terms), max(classes, self.classes)
        self._resize(self._in_use(), shape, self._block)

    def _resize(self, arrays: dict[str, Floats], shape: Sequence[int], block: Block | None) -> None:
        """Take on these columns, terms and classes, in `block` if it is large enough, or else in a copy of `arrays`."""
        self.columns, terms, self.classes = map(int, shape)
        if self.settings.task == "multiclass":
            each = 8 * self._block.term_weights.shape[2] * max(self.classes, 1)
            self._most_terms = max(self.settings.term_memory * 1_000_000 // each, at.COVERED_TERMS)
        self.terms = min(terms, self._most_terms)
        if self.terms < terms and not self._ignores_terms:
            self._ignores_terms = True
            log.warning(
                "With %d classes, --term-memory has room for the first %d categories and words, and later ones are "
                "ignored. Raise it, or leave out a column of ids with --ignore.",
                *(self.classes, self.terms),
            )
        capacity = block.capacity if block else _LEAST
        capacity = capacity.holding(self.columns + 1, self.terms, self.outputs, self._most_terms)
        if block is None or capacity != block.capacity:
            block = self._new_block(capacity)
            block.fill({name: a[: self.terms] if name.startswith("term_") else a for name, a in arrays.items()})
        self._adopt(block)
        if self.terms < len(arrays["term_statistics"]):
            self._after_dropping_terms()

    def learn(self, rows: Rows, targets: Floats, weights: Floats) -> Floats:
        return self.learn_beside(make_loop, (), rows, targets, weights)

    def learn_beside(
        self, make: Callable[[Recipe], Loop], table: Sequence[int], rows: Rows, targets: Floats, weights: Floats
    ) -> Floats:
        """`learn`, in a loop that has a companion, which finds `table` after that of the events."""
        predictions = np.empty((len(targets), self.outputs))
        given = (np.ascontiguousarray(a, t) for a, t in zip((*rows, targets, weights), _DTYPES, strict=False))
        numbers, starts, slots, values, targets, weights = given
        self.bind_beside(make, table, Rows(numbers, starts, slots, values), targets, weights, predictions)()
        return predictions

    def bind(self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats) -> Callable[[], None]:
        return self.bind_beside(make_loop, (), rows, targets, weights, predictions)

    def bind_beside(
        self,
        make: Callable[[Recipe], Loop],
        table: Sequence[int],
        rows: Rows,
        targets: Floats,
        weights: Floats,
        predictions: Floats,
    ) -> Callable[[], None]:
        count = len(targets)
        arrays: tuple[NDArray[Any], ...] = (*rows, targets, weights, predictions)
        shapes = rows.numbers.shape, rows.starts.shape, weights.shape, predictions.shape
        if shapes != ((count, self.columns), (count + 1,), (count,), (count, self.outputs)):
            raise ValueError(
                f"arrays of shapes {shapes} for {count} rows, {self.columns} columns, {self.outputs} outputs"
            )
        if not all(array.flags.c_contiguous and array.dtype == t for array, t in zip(arrays, _DTYPES, strict=True)):
            raise ValueError("the arrays must be contiguous, and of the types that Rows names")
        capacity = min(len(rows.slots), len(rows.values))
        loose, zeros = at.scratch_sizes(self.columns + 1, self.outputs, capacity)
        scratch = aligned(np.empty, loose + zeros + self._extra_scratch())
        scratch[loose:] = 0.0
        buffers = (*arrays, scratch)
        sizes = count, self.columns + 1, self.outputs, capacity
        events = np.array([*(array.ctypes.data for array in buffers), *sizes, *table], np.int64)
        loop, model = make(self._recipe), self._table

        def run(_kept_alive: object = buffers) -> None:
            status, own = loop(model, events, 0), events
            while status:
                if status % 4 == at.WRONG_SHAPE and own is events and self.terms == self._most_terms:
                    own, fewer = events.copy(), rows.without_slots_from(self.terms)
                    own[: len(fewer)] = [array.ctypes.data for array in fewer]
                else:
                    self._attend(status % 4)
                status = loop(model, own, status // 4)

        return run

    def _attend(self, reason: int) -> None:
        if reason == at.NEEDS_RESTART:
            self._restart_columns()
        elif reason == at.WRONG_SHAPE:
            raise ValueError("an event has a column, term or class that was not reserved, or the learner has grown")
        elif not self._guard(MAX_WEIGHT_MAGNITUDE):
            raise ValueError("an event has a number that is infinite or too large")

    def _restart_columns(self) -> None:
        statistics = self._block.statistics
        for j in np.flatnonzero(statistics[at.NEED]):
            s = statistics[:, j]
            need, mean = s[at.NEED], s[at.MEAN]
            restart_statistics(s)
            if j > 0:
                self._restart_column(int(j), need, s[at.MEAN] - mean)
            elif need == at.COLLAPSED:
                self._restart_target(s[at.MEAN], s[at.REACH])

    def _guard(self, limit: float = float(np.finfo(float).max)) -> bool:
        """The last guard. Returns whether anything had to be reset."""
        before = self._resets
        self._resets += self._heal(limit)
        if self._resets.bit_length() > before.bit_length():  # A diverging optimizer would flood the log.
            advice = "" if self.settings.optimizer == "auto" else "; try a smaller --step-size"
            log.warning("weights were no longer finite and were reset (%d times so far)%s", self._resets, advice)
        return self._resets > before

    @property
    def offset(self) -> float:
        """What the loop counts a margin from."""
        return float(self._block.header[at.OFFSET])

    @property
    def resets(self) -> int:
        return self._resets

    def label_problem(self, targets: Floats) -> tuple[NDArray[np.bool_], str]:
        if self.settings.model in ("gamma", "log-linear"):
            return targets <= 0, "above 0"
        if self.settings.model in ("poisson", "tweedie"):
            return targets < 0, "0 or more"
        return super().label_problem(targets)

    def column_moments(self) -> tuple[Floats, Floats]:
        means, variances, reaches = self._block.statistics[[at.MEAN, at.VARIANCE, at.REACH], 1 : self.columns + 1]
        return means, np.sqrt(variances) * (reaches > 0)

    def state(self) -> dict[str, Any]:
        self._guard()
        shape = {"columns": self.columns, "terms": self.terms, "classes": self.classes}
        return {**shape, "resets": self._resets, "arrays": self._in_use()}

    def restore(self, state: dict[str, Any]) -> None:
        self._resets = state["resets"]
        self._resize(state["arrays"], (state["columns"], state["terms"], state["classes"]), None)

    def __reduce__(self) -> tuple[type[Self], tuple[ModelSettings], dict[str, Any]]:
        return type(self), (self.settings,), self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.restore(state)
