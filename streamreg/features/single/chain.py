"""Encodes an event and runs the learner on it in one call from Python, as a call costs as much as many features."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import float64, int64, types
from numba.extending import intrinsic

from streamreg.features.single.objects import OBJECT, PointerType
from streamreg_base.compiled import compiled

NOT_RUN = -1
"""The event is encoded, and there is no loop to run. Below it lie the reasons for which a loop stopped early."""

_STEP, _STATE, _PREDICTING, _LEARNING, _SIZE = 0, 1, 2, 7, 12
"""The table holds the addresses of a step and of its state, and then those of two loops, each with its arguments."""
_LOOP = (int64,) * 4


class Chain:
    """`call(address, event, weight)` gives 0 if all is done, the step's status if that is not 0, or NOT_RUN - reason.

    The caller keeps alive all that the addresses stand for.
    """

    def __init__(self) -> None:
        self._table = np.zeros(_SIZE, np.int64)
        self.address: int = self._table.ctypes.data

    @functools.cached_property
    def call(self) -> Callable[[int, Any, float], int]:
        return _step_and_loop.compile((PointerType(int64), OBJECT, float64))  # type: ignore[attr-defined, no-any-return]

    def set_step(self, step: Any, state: int) -> None:
        """`step` is numba's result of compiling it."""
        self._table[:_PREDICTING] = _machine_code(step), state

    def set_loop(self, learning: bool, loop: Any, arguments: Sequence[int] = (0,) * 4) -> None:
        """`loop` is a compiled function of four integers, or None."""
        first = _LEARNING if learning else _PREDICTING
        self._table[first : first + 5] = _machine_code(loop.overloads[_LOOP]) if loop else 0, *arguments


def _machine_code(result: Any) -> int:
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, function: Any, arguments: Any) -> Any:
    """Call the compiled function at an address. It returns an integer, and raises nothing."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        callee = builder.inttoptr(values[0], convention.get_function_type(types.int64, kinds).as_pointer())
        given = [builder.extract_value(values[1], at) for at in range(len(kinds))]
        return convention.call_function(builder, callee, types.int64, kinds, given)[1]

    return types.int64(types.int64, arguments), generate


@functools.partial(compiled, holds_gil=True)
def _step_and_loop(table: Any, event: Any, weight: float) -> Any:
    status = _call(table[_STEP], (table[_STATE], event, weight))
    if status:
        return status
    at = _PREDICTING if math.isnan(weight) else _LEARNING
    if not table[at]:
        return NOT_RUN
    reason = _call(table[at], (table[at + 1], table[at + 2], table[at + 3], table[at + 4]))
    return NOT_RUN - reason if reason else 0
