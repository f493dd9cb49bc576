"""The Python side of a compiled learner: its state's growth, the calls into the loop, and the rare work between."""

import copy
import functools
import logging
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from streamreg.learners.base import OUTPUT, PADDED_OUTPUT, POSITION, TERM
from streamreg.learners.contract import Context, Learner, State
from streamreg.learners.influence import CLASS, ERROR_FIELDS
from streamreg.learners.kernel import Rule, kernel_of
from streamreg.learners.loop import NEEDS_RESTART, NOT_RESERVED, Examples, Loop, Recipe, compile_loop, loop_function
from streamreg.learners.renumbering import renumber_fields
from streamreg.learners.review import restart_statistics
from streamreg.learners.scaling import HUGE
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Arrays, Axis, Struct, padded
from streamreg_base.compiled import CompiledFunction
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers, Rows
from streamreg_base.vector import WIDTH

log = logging.getLogger(__name__)

MAX_WEIGHT_MAGNITUDE = 1e200
"""A larger weight times the largest input could overflow."""
HALF_FRESH = 4.0
"""The live θ has half its say in a state that is this many times as old as the labels were late."""
LEAST_TERMS = 128
"""A softmax has room for so many, whatever --term-memory says."""
_LEAP_TERMS = 1 << 19
"""Up to so many weights, the room for terms grows sixteenfold at a time."""


def keeps_variances(settings: ModelSettings) -> bool:
    return settings.learner in ("experts", "newton")


def within(array: Floats, limit: float) -> bool:
    """Whether every item is a number within ± limit. It copies nothing."""
    return bool(-limit <= array.min(initial=0) and array.max(initial=0) <= limit)


class Capacity(NamedTuple):
    width: int = WIDTH
    terms: int = 0
    outputs: int = 1

    def holding(self, width: int, terms: int, outputs: int, most_terms: int) -> "Capacity":
        """Room for at least this much. What has to grow grows by a good part, so that copying is amortised."""
        if width <= self.width and terms <= self.terms and outputs <= self.outputs:
            return self
        # Room for terms takes no memory until it is used, so it can grow in leaps.
        more_terms = max(terms, self.terms * 2, min(16 * terms, _LEAP_TERMS // max(outputs, 1)))
        return Capacity(
            self.width if width <= self.width else padded(max(width, self.width * 5 // 4)),
            min(self.terms if terms <= self.terms else more_terms, most_terms),
            self.outputs if outputs <= self.outputs else max(outputs, self.outputs * 5 // 4),
        )


class LoopCall(NamedTuple):
    """What a bound run does, for compiled code to do in its place."""

    loop: CompiledFunction
    arguments: tuple[int, int, int, int]
    finish: Callable[[int], None]
    """To be given the loop's result, unless that is DONE."""


class OnlineLearner(Learner):
    """A subclass passes its rule, and sets its own settings in `struct` in `_configure`."""

    def __init__(self, settings: ModelSettings, make_rule: Callable[[Recipe], Rule]) -> None:
        super().__init__(settings)
        log_label, penalised = settings.model == "log-linear", any(settings.penalties)
        self.recipe = Recipe(settings.task, settings.loss_name, log_label, settings.optimizer, penalised)
        self.make_rule, rule = make_rule, make_rule(self.recipe)
        self.struct = s = rule.state()
        s.loss_parameter, s.standardise = settings.loss_parameter, settings.standardise
        s.balance, s.random_start = settings.balance, settings.init == "random"
        s.horizon, s.horizon_is_time = settings.parsed_horizon or (-1.0, False)
        self._configure()
        self._work_type, self.resets, self._most_terms, self._ignores_terms = rule.work, 0, sys.maxsize, False
        self._resize(0, 0, 0, {})

    @abstractmethod
    def _configure(self) -> None: ...

    def _after_rewrite(self) -> None:
        """Called when Python has replaced or merged the stored fields, for transient ones that index them."""

    def _restart(self, j: int, finding: float) -> None:
        """Act on the review's finding for position j."""
        restart_statistics(self.struct, j, finding)

    def _heal(self, limit: float) -> int:
        """If the running errors are not within ± `limit`, reset them. Returns the number of resets."""
        return self._reset_unless_within(ERROR_FIELDS, limit)

    def _reset_unless_within(self, names: Sequence[str], limit: float) -> int:
        if all(within(np.asarray(getattr(self.struct, name)), limit) for name in names):
            return 0
        self.struct.reset(names)
        self._after_rewrite()
        return 1

    def _axes(self, width: int, terms: int, outputs: int) -> dict[Axis, int]:
        """The room that the state and the work need on each of their axes."""
        return {POSITION: width, TERM: terms, OUTPUT: outputs, PADDED_OUTPUT: outputs, CLASS: max(outputs, 2)}

    def _set_sizes(self) -> None:
        s = self.struct
        s.width, s.terms, s.outputs, s.counted_classes = (
            self.columns + 1,
            self.terms,
            self.outputs,
            max(self.outputs, 2),
        )

    def reserve(self, columns: int, terms: int, classes: int) -> None:
        if columns <= self.columns and classes <= self.classes:
            if terms <= self.terms or (self._ignores_terms and self.terms == self._most_terms):
                return
            if terms <= min(self._capacity.terms, self._most_terms):
                self.terms = self.struct.terms = int(terms)  # A stream of new strings comes here for every event.
                return
        self._resize(max(columns, self.columns), max(terms, self.terms), max(classes, self.classes))

    def _resize(self, columns: int, terms: int, classes: int, arrays: Arrays | None = None) -> None:
        """Keep the state, or else take on `arrays`."""
        self.columns, self.classes = int(columns), int(classes)
        if self.settings.task == "multiclass":
            # The frozen copy is not counted, so that a checkpoint from before there was one keeps its terms.
            by_class = [
                f for f in self.struct.fields.values() if f.axes[:2] == (TERM, OUTPUT) and "frozen" not in f.name
            ]
            each = 8 * max(self.classes, 1) * sum(WIDTH if field.is_vector else 1 for field in by_class)
            self._most_terms = max(self.settings.term_memory * 1_000_000 // each, LEAST_TERMS)
        self.terms = min(int(terms), self._most_terms)
        if self.terms < terms and not self._ignores_terms:
            self._ignores_terms = True
            log.warning(
                "With %d classes, --term-memory has room for the first %d categories and words, and later ones are "
                "ignored. Raise it, or leave out a column of ids with --ignore.",
                *(self.classes, self.terms),
            )
        before = self._capacity if arrays is None else Capacity()
        self._capacity: Capacity = before.holding(self.columns + 1, self.terms, self.outputs, self._most_terms)
        if arrays is None and self._capacity != before:
            arrays = self.struct.arrays()
        self._set_sizes()
        if arrays is not None:
            self.struct.renew(self._axes(*self._capacity), arrays)
        self._after_rewrite()

    def renumber_terms(self, places: Integers) -> None:
        renumber_fields(self.struct, TERM, places)
        self.terms = self.struct.terms = min(self.terms, int(places.max()) + 1)
        self._after_rewrite()

    def _start_again(self, keep: tuple[str, ...] = ()) -> None:
        """Give all fields but these their first values."""
        self.struct.renew(
            self.struct.capacity, {name: own for name, own in self.struct.arrays().items() if name in keep}
        )
        self._after_rewrite()

    def new_work(self) -> Struct:
        work = self._work_type()
        work.allocate(self._axes(self.columns + 1, 0, self.outputs))
        return work

    def bind(
        self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats, context: Context = Context()
    ) -> Callable[[], None]:
        examples = Examples(rows, targets, weights, predictions, context, self.memo_size)
        return self.runner(compile_loop(kernel_of, self.recipe, self.make_rule), self.struct, self.new_work(), examples)

    def loop_call(self, run: Callable[[], None]) -> LoopCall | None:
        """None unless `run` is from `bind`, and is just the loop."""
        parts = getattr(run, "loop_call", None)
        return parts and LoopCall(loop_function(kernel_of, self.recipe, self.make_rule), *parts)

    def runner(self, loop: Loop, state: Struct, work: Struct, examples: Examples) -> Callable[[], None]:
        """Runs a loop to the end of the examples. Its kernel is this learner's, or one that wraps it."""
        state_address, work_address, examples_address = state.address, work.address, examples.address

        def finish(reason: int) -> None:
            batch = examples
            while reason:
                row = batch.stopped_at
                if reason == NOT_RESERVED and batch is examples and self.terms == self._most_terms:
                    batch = examples.without_slots_from(self.terms)
                    batch.rows = examples.rows
                else:
                    self._attend(reason)
                reason = loop(state.address, work.address, batch.address, row)

        def run(first: int = 0) -> None:
            if reason := loop(state_address, work_address, examples_address, first):
                finish(reason)

        if examples.deviations and keeps_variances(self.settings):
            from streamreg.learners.uncertainty.margins import between_labels

            return functools.partial(between_labels, self.settings, self.struct, state, examples, run)
        vars(run)["loop_call"] = (state_address, work_address, examples_address, 0), finish
        return run

    def _attend(self, reason: int) -> None:
        if reason == NEEDS_RESTART:
            findings, self.struct.finding = self.struct.finding.copy(), 0.0
            for j in np.flatnonzero(findings).tolist():
                self._restart(j, findings[j])
        elif reason == NOT_RESERVED:
            raise ValueError("an event has a column, term or class that was not reserved, or the learner has grown")
        elif not self._guard(MAX_WEIGHT_MAGNITUDE):
            raise ValueError("an event has a number that is infinite or too large")

    def _guard(self, limit: float = float(np.finfo(float).max)) -> bool:
        """The last guard. Returns whether anything had to be reset."""
        before = self.resets
        self.resets += self._heal(limit)
        if self.resets.bit_length() > before.bit_length():  # A diverging optimizer would flood the log.
            advice = "" if self.settings.optimizer == "auto" else "; try a smaller --step-size"
            log.warning("weights were no longer finite and were reset (%d times so far)%s", self.resets, advice)
        return self.resets > before

    def column_moments(self) -> tuple[Floats, Floats]:
        s = self.struct
        return s.mean[1:].copy(), (np.sqrt(s.variance) * (s.reach > 0))[1:]

    def bounds(self) -> tuple[float, float]:
        margins = np.array([self.struct.lower_bound, self.struct.upper_bound])
        margins = np.where(np.abs(margins) < HUGE, margins, margins * np.inf)
        with np.errstate(over="ignore"):
            lower, upper = (np.exp(margins) if self.settings.link in ("log", "log-label") else margins).tolist()
        return lower, upper

    def set_age(self, events: float) -> None:
        s = self.struct
        s.freshness = (
            1.0 if self.settings.horizon is not None else 1 / (1 + events / (HALF_FRESH * (1 + s.label_delay)))
        )

    def measures(self) -> list[Measure]:
        return [Measure("lane_resets_total", "Resets of weights that were no longer finite.", self.resets)]

    def state(self) -> State:
        self._guard()
        shape = {"columns": self.columns, "terms": self.terms, "classes": self.classes}
        return {**shape, "resets": self.resets, "arrays": self.struct.arrays()}

    def restore(self, state: State) -> None:
        self.resets = state["resets"]
        self._resize(state["columns"], state["terms"], state["classes"], state["arrays"])

    def for_serving(self) -> Self:
        """Without what only learning needs."""
        state, twin = OnlineLearner.state(self), self.untaught()
        twin.restore(state | {"arrays": {name: own for name, own in state["arrays"].items() if "frozen" not in name}})
        return twin

    def untaught(self) -> Self:
        kind: Callable[..., Self] = type(self)
        return kind(self.settings)

    def __reduce__(self) -> tuple[type[Self], tuple[ModelSettings], State]:
        return type(self), (self.settings,), self.state()

    def __setstate__(self, state: State) -> None:
        self.restore(state)

    def __deepcopy__(self, _: object) -> Self:
        """`restore` copies the arrays, so once is enough."""
        return copy.copy(self)
