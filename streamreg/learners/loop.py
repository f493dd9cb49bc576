"""The per-event loop: predict, then learn. It is compiled once for each kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import int64

from streamreg.learners.base import Event
from streamreg.learners.contract import Context
from streamreg.learners.state.access import opener
from streamreg.learners.state.fields import Struct, address, size
from streamreg_base.compiled import CompiledFunction, compiled
from streamreg_base.rows import Floats, Rows
from streamreg_base.vector import Pointer

DONE, NEEDS_RESTART, NOT_FINITE, NOT_RESERVED = range(4)
"""Why the loop returned. For all but the first it needs Python's help, which it gets between two events."""
TERMS_AHEAD = 32


class Recipe(NamedTuple):
    """All that a kernel is specialised for."""

    task: str
    loss: str
    log_label: bool
    optimizer: str
    penalised: bool

    @property
    def constants(self) -> dict[str, int]:
        """Told that there is one output, the compiler drops every loop over the outputs."""
        return {} if self.task == "multiclass" else {"outputs": 1}


class Kernel(NamedTuple):
    """A learner's compiled part. Each function is given the learner's state, an `Event` and its work.

    One kernel wraps another by calling these on the other's state and work.
    """

    state: type[Struct]
    work: type[Struct]
    predict: Callable[[Any, Event, Any, Pointer], int]
    """Write the margins to the work, and the prediction to the pointer. Returns DONE, or why it could not."""
    learn: Callable[[Any, Event, Any, Pointer], tuple[float, float, bool]]
    """Is also given the prediction. Returns the label and weight as learned, and whether a review is due."""
    review: Callable[[Any, Event, Any], bool]
    """Returns whether some column's statistics need a restart."""


class Examples(Struct):
    """The arrays of a call."""

    numbers = address()
    starts = address(np.int64)
    slots = address(np.int32)
    values = address()
    targets = address()
    weights = address()
    predictions = address()
    merged = address()
    # Those of a `Context`. Without them, each event has a stand-in's one row.
    offsets, times, lasting, memos = address(), address(), address(), address()
    key_slots, flags, memo_rows = address(np.int32), address(np.int32), address(np.int64)
    has_offsets, has_times, has_lasting, has_flags, has_memo_rows = size(), size(), size(), size(), size()
    deviations = address()
    rows, columns, outputs, memo_size, memo_count = size(), size(), size(), size(), size()
    entries = size()
    """The length of `slots` and `values`."""
    stopped_at = size()
    """The row to go on from."""

    def __init__(
        self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats, context: Context, memo_size: int
    ) -> None:
        super().__init__()
        self._given = rows, targets, weights, predictions, context, memo_size
        count, optional = len(targets), {name: own for name, own in context._asdict().items() if own is not None}
        by_event = (rows.numbers, weights, predictions, *(own for name, own in optional.items() if name != "memos"))
        if (lengths := {len(rows.starts) - 1, *map(len, by_event)}) != {count}:
            raise ValueError(f"arrays of {sorted(lengths)} rows for {count} targets")
        if context.memos is not None and context.memos.shape[1] < memo_size:
            raise ValueError(f"a memo needs {memo_size} floats")
        if context.lasting is not None and context.lasting.shape != predictions.shape:
            raise ValueError("the lasting predictions need the shape of the others")
        self.rows, self.columns, self.outputs = count, rows.numbers.shape[1], predictions.shape[1]
        self.entries = entries = min(len(rows.slots), len(rows.values))
        self._scratch = np.empty(2 * entries + predictions.shape[1] + 1)
        self.merged = self._scratch.ctypes.data
        self.flags, self.lasting = self.merged + 16 * entries, self.merged + 16 * entries + 8
        self.memo_count, self.memo_size = (0, 0) if context.memos is None else context.memos.shape
        required = rows._asdict() | {"targets": targets, "weights": weights, "predictions": predictions}
        for name, array in (required | optional).items():
            if not array.flags.c_contiguous or array.dtype != self.fields[name].item:
                raise ValueError(f"the {name} must be contiguous, and of type {self.fields[name].item}")
            setattr(self, name, array.ctypes.data)
            if f"has_{name}" in self.fields:
                setattr(self, f"has_{name}", 1)

    def without_slots_from(self, limit: int) -> "Examples":
        return Examples(self._given[0].without_slots_from(limit), *self._given[1:])


Loop = Callable[[int, int, int, int], int]
"""`loop(state, work, examples, first_row)`, given the first three by address."""
SIGNATURE = (int64, int64, int64, int64)


@functools.cache
def compile_loop(make_kernel: Callable[..., Kernel], recipe: Recipe, *wrapped: Callable[..., Any]) -> Loop:
    """For the kernel `make_kernel(recipe, *wrapped)`."""
    # The types never vary, and looking them up at each call would cost as much as an event.
    return cast(Loop, loop_function(make_kernel, recipe, *wrapped).compile(SIGNATURE))


@functools.cache  # It owns the compiled code, so it must outlive the entry point.
def loop_function(make_kernel: Callable[..., Kernel], recipe: Recipe, *wrapped: Callable[..., Any]) -> CompiledFunction:
    state_type, work_type, predict, learn, review = make_kernel(recipe, *wrapped)
    open_state, open_work, open_examples = opener(state_type, **recipe.constants), opener(work_type), opener(Examples)

    def loop(state_address: int, work_address: int, examples_address: int, first: int) -> int:
        state, work, batch = open_state(state_address), open_work(work_address), open_examples(examples_address)
        rows, columns, outputs, entries = batch.rows, batch.columns, batch.outputs, batch.entries
        numbers, starts, slots, values, merged = batch.numbers, batch.starts, batch.slots, batch.values, batch.merged
        for i in range(first, rows):
            start, end, batch.stopped_at = starts[i], starts[i + 1], i
            memo_row = batch.memo_rows[i] if batch.has_memo_rows else -1
            if not (0 <= start <= end <= entries and memo_row < batch.memo_count):
                return NOT_RESERVED
            event = Event(
                columns, outputs, numbers + i * columns, slots + start, values + start, end - start, merged,
                batch.targets[i], batch.weights[i], batch.offsets[i] if batch.has_offsets else 0.0,
                batch.times[i] if batch.has_times else math.nan, batch.key_slots + i, rows - i - 1,
                slots + start + min(TERMS_AHEAD, entries - end), batch.memos + memo_row * batch.memo_size,
                memo_row >= 0, batch.flags + i * batch.has_flags, batch.lasting + i * outputs * batch.has_lasting,
            )  # fmt: skip
            prediction = batch.predictions + i * outputs
            status = predict(state, event, work, prediction)
            if status:
                return status
            is_labelled = not math.isnan(event.label) and event.weight > 0
            if is_labelled and learn(state, event, work, prediction)[2] and review(state, event, work):
                batch.stopped_at = i + 1
                return NEEDS_RESTART
        return DONE

    makers = make_kernel, *wrapped
    variant = repr((recipe, [maker.__qualname__ for maker in makers]))
    return cast(CompiledFunction, compiled(loop, variant=variant, modules=[maker.__module__ for maker in makers]))
