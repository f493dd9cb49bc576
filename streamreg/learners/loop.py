"""The per-event loop: predict, then learn. It is compiled once for each kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import int64

from streamreg.learners.base import Event
from streamreg.learners.state.access import opener
from streamreg.learners.state.fields import Struct, address, size
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Rows
from streamreg_base.vector import Pointer

DONE, NEEDS_RESTART, NOT_FINITE, NOT_RESERVED = range(4)
"""Why the loop returned. For all but the first it needs Python's help, which it gets between two events."""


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
    offsets = address()
    key_slots = address(np.int32)
    predictions = address()
    merged = address()
    rows = size()
    columns = size()
    outputs = size()
    entries = size()
    """The length of `slots` and `values`."""
    has_offsets = size()
    stopped_at = size()
    """The row to go on from."""

    def __init__(self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats, **optional: Any) -> None:
        """`optional` has the offsets and the key slots, or None."""
        super().__init__()
        count, given = len(targets), {name: array for name, array in optional.items() if array is not None}
        lengths = {len(rows.starts) - 1, *map(len, (rows.numbers, weights, predictions, *given.values()))}
        if lengths != {count}:
            raise ValueError(f"arrays of {sorted(lengths)} rows for {count} targets")
        self.rows, self.columns, self.outputs = count, rows.numbers.shape[1], predictions.shape[1]
        self.entries = entries = min(len(rows.slots), len(rows.values))
        self.has_offsets = "offsets" in given
        self._arrays = rows._asdict() | {"targets": targets, "weights": weights, "predictions": predictions} | given
        self._merged = np.empty(2 * entries)
        for name, array in (*self._arrays.items(), ("merged", self._merged)):
            if not array.flags.c_contiguous or array.dtype != self.fields[name].item:
                raise ValueError(f"the {name} must be contiguous, and of type {self.fields[name].item}")
            setattr(self, name, array.ctypes.data)

    def without_slots_from(self, limit: int) -> "Examples":
        arrays: dict[str, Any] = dict(self._arrays)
        rows = Rows(*map(arrays.pop, Rows._fields)).without_slots_from(limit)
        return Examples(rows, **arrays)


Loop = Callable[[int, int, int, int], int]
"""`loop(state, work, examples, first_row)`, given the first three by address."""
_DISPATCHERS: list[Any] = []
"""They own the compiled code, so they must outlive its entry points."""


@functools.cache
def compile_loop(make_kernel: Callable[..., Kernel], recipe: Recipe, *wrapped: Callable[..., Any]) -> Loop:
    """For the kernel `make_kernel(recipe, *wrapped)`."""
    state_type, work_type, predict, learn, review = make_kernel(recipe, *wrapped)
    open_state, open_work, open_examples = opener(state_type, **recipe.constants), opener(work_type), opener(Examples)

    def loop(state_address: int, work_address: int, examples_address: int, first: int) -> int:
        state, work, batch = open_state(state_address), open_work(work_address), open_examples(examples_address)
        rows, columns, outputs, entries = batch.rows, batch.columns, batch.outputs, batch.entries
        numbers, starts, slots, values, merged = batch.numbers, batch.starts, batch.slots, batch.values, batch.merged
        for i in range(first, rows):
            start, end, batch.stopped_at = starts[i], starts[i + 1], i
            if not 0 <= start <= end <= entries:
                return NOT_RESERVED
            event = Event(
                columns, outputs, numbers + i * columns, slots + start, values + start, end - start, merged,
                batch.targets[i], batch.weights[i], batch.offsets[i] if batch.has_offsets else 0.0,
                batch.key_slots + i, rows - i - 1, entries - end,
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
    _DISPATCHERS.append(compiled(loop, variant=variant, modules=[maker.__module__ for maker in makers]))
    # The types never vary, and looking them up at each call would cost as much as an event.
    return cast(Loop, _DISPATCHERS[-1].compile((int64, int64, int64, int64)))
