"""Hands many arrays to compiled code as one address, since numba unpacks each array argument anew in every call."""

from typing import Any

import numba
import numpy as np

from streamreg.features.single.objects import PointerType
from streamreg.features.single.state import State
from streamreg_base.compiled import compiled

_RESULTS: dict[object, Any] = {}
"""numba takes milliseconds to find one, and a state is pinned anew whenever one of its arrays grows."""


class Pinned:
    """A `State` in the form that compiled code keeps it in."""

    def __init__(self, value: State) -> None:
        self._value, self._layout = value, _layout(value)
        self._room = np.empty(_words(value), np.int64)
        self.address: int = self._room.ctypes.data
        """Good while this object lives."""
        self.compile(_store, None).entry_point(self.address, value)

    def compile(self, function: Any, *others: Any) -> Any:
        """numba's result, for `address` as a pointer to the tuple and then arguments of these types.

        None stands for the tuple's own type.
        """
        if (key := (function, others, self._layout)) not in _RESULTS:
            own = numba.typeof(self._value)
            function.compile(signature := (PointerType(own), *(own if kind is None else kind for kind in others)))
            _RESULTS[key] = function.overloads[signature]
        return _RESULTS[key]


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
