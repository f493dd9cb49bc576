"""Hands many arrays to compiled code as one address, since numba unpacks each array argument anew in every call."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from streamreg.features.single.state import State
from streamreg_base.compiled import compiled

_FUNCTIONS: dict[object, Callable[..., int]] = {}
"""numba takes milliseconds to find one, and a state is pinned anew whenever one of its arrays grows."""


class _PinnedType(types.CPointer):  # type: ignore[misc]
    """A pointer that Python passes as an integer."""


register_model(_PinnedType)(models.PointerModel)


@unbox(_PinnedType)  # type: ignore[untyped-decorator]
def _unbox(kind: Any, address: Any, boxer: Any) -> Any:
    return NativeValue(boxer.builder.bitcast(boxer.pyapi.long_as_voidptr(address), boxer.context.get_value_type(kind)))


class Pinned:
    """A `State` in the form that compiled code keeps it in."""

    def __init__(self, value: State) -> None:
        self._value, self._layout = value, _layout(value)
        self._room = np.empty(_words(value), np.int64)
        self.address: int = self._room.ctypes.data
        """Good while this object lives."""
        self.function(_store, None)(self.address, value)

    def function(self, dispatcher: Any, *others: Any) -> Callable[..., int]:
        """To be called with `address`, which it sees as a pointer to the tuple, and then arguments of these types.

        None stands for the tuple's own type.
        """
        if (key := (dispatcher, others, self._layout)) not in _FUNCTIONS:
            own = numba.typeof(self._value)
            _FUNCTIONS[key] = dispatcher.compile(
                (_PinnedType(own), *(own if kind is None else kind for kind in others))
            )
        return _FUNCTIONS[key]


def _layout(value: Any) -> object:
    """All that numba's type for it depends on."""
    if isinstance(value, tuple):
        return type(value), *map(_layout, value)
    if not isinstance(value, np.ndarray):
        return type(value)
    return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable, value.flags.aligned


def _words(value: Any) -> int:
    """numba's array is five words, and a size and a stride for each dimension."""
    if isinstance(value, tuple):
        return sum(map(_words, value))
    return 5 + 2 * value.ndim if isinstance(value, np.ndarray) else 1


@compiled
def _store(pointer: Any, value: State) -> None:
    pointer[0] = value
