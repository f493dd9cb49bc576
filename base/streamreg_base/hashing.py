"""A name's 64-bit key: FNV-1a over its UTF-8 bytes, then a mix. Checkpoints hold keys, so this must never change."""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import jitable

Keys = NDArray[np.uint64]

EMPTY = 0xCBF29CE484222325
"""The state before any byte."""
_PRIME = 0x100000001B3
NAMED = 1 << 63
"""Set in every key. So 0 can mean none, and small numbers can stand for hash buckets."""


@jitable
def absorb(state: np.uint64, data: NDArray[np.uint8], start: int, end: int) -> np.uint64:
    for at in range(start, end):
        state = _step(state, np.uint64(data[np.uint64(at)]))
    return state


@jitable
def absorb_word(state: np.uint64, word: np.uint64, count: int) -> np.uint64:
    """The first `count` of a little-endian word's bytes. Nothing branches, so a loop over texts runs on vectors."""
    for byte in range(8):
        after = _step(state, word >> np.uint64(8 * byte) & np.uint64(0xFF))
        state ^= (state ^ after) & np.uint64(np.int64(byte - count) >> 63)  # All ones while byte < count.
    return state


@jitable
def _step(state: np.uint64, byte: np.uint64) -> np.uint64:
    return (state ^ byte) * np.uint64(_PRIME)


@jitable
def finish(state: np.uint64) -> np.uint64:
    """FNV's low bits are weak, and tables are indexed by them."""
    state = (state ^ state >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return state ^ state >> np.uint64(32) | np.uint64(NAMED)


@jitable
def chance(number: float) -> float:
    """A number from 0 to 1 that looks random, and follows from a whole number, such as a count of events."""
    state = finish(np.uint64(np.int64(number)) * np.uint64(0x9E3779B97F4A7C15)) * np.uint64(0xD6E8FEB86659FD93)
    return float(state >> np.uint64(11)) * 2.0**-53


@jitable
def combine(first: np.uint64, second: np.uint64) -> np.uint64:
    """The key of a cross, whichever factor comes first."""
    return finish(first + second)
