"""Writes text into a buffer, in compiled code. Each function returns where its text ends."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.compiled import jitable

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]
i64 = cast(Callable[[Any], int], np.int64)


@jitable
def append(source: Bytes, start: int, stop: int, target: Bytes, to: int) -> int:
    while start < stop:
        target[np.uint64(to)] = source[np.uint64(start)]
        start, to = start + 1, to + 1
    return to


@jitable
def write_digits(number: int, text: Bytes, to: int) -> int:
    """The number is not negative."""
    power = 1
    while power * 10 <= number:
        power *= 10
    while power:
        text[to] = ord("0") + number // power % 10
        to, power = to + 1, power // 10
    return to
