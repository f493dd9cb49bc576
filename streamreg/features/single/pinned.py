"""Hands many arrays to compiled code as one address, since numba unpacks each array argument anew in every call."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from streamreg.features.single.state import State
from streamreg_base.compiled import compiled


class _PinnedType(types.CPointer):  # type: ignore[misc]
    """A pointer that Python passes as an integer."""


register_model(_PinnedType)(models.PointerModel)


@unbox(_PinnedType)  # type: ignore[untyped-decorator]
def _unbox(kind: Any, address: Any, boxer: Any) -> Any:
    return NativeValue(boxer.builder.bitcast(boxer.pyapi.long_as_voidptr(address), boxer.context.get_value_type(kind)))


class Pinned:
    """A `State` in the form that compiled code keeps it in."""

    def __init__(self, value: State) -> None:
        self._value, self._type = value, _PinnedType(numba.typeof(value))
        self._room = np.empty(_words(value), np.int64)
        self.address: int = self._room.ctypes.data
        """Good while this object lives."""
        self.function(_store, self._type.dtype)(self.address, value)

    def function(self, dispatcher: Any, *others: Any) -> Callable[..., int]:
        """To be called with `address`, which it sees as a pointer to the tuple, and then arguments of these types."""
        return dispatcher.compile((self._type, *others))  # type: ignore[no-any-return]


def _words(value: Any) -> int:
    """numba's array is five words, and a size and a stride for each dimension."""
    if isinstance(value, tuple):
        return sum(map(_words, value))
    return 5 + 2 * value.ndim if isinstance(value, np.ndarray) else 1


@compiled
def _store(pointer: Any, value: State) -> None:
    pointer[0] = value
