"""A hash table from 64-bit keys to indices, for compiled code: open addressing with linear probing.

A table is an array with a row for each place. The key 0 marks an empty place. A table never grows by itself: before
adding keys, its owner checks `room_of` and makes a larger one with `table_of`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.hashing import Keys
from streamreg_base.vector import emit_prefetch

Table = NDArray[np.uint64]

ABSENT = -1
_KEY, _INDEX = range(2)
_AHEAD = 16


def table_of(keys: Keys, room: int, first: int = 0) -> Table:
    """A table with room for so many keys in all, which numbers `keys` from `first`. Of equal keys the last counts."""
    table = np.zeros((1 << (3 * max(room, len(keys), 1) - 1).bit_length(), 2), np.uint64)
    if len(keys):
        _insert_all(table, np.require(keys, requirements=["C", "W"]), first)
    return table


def room_of(table: Table) -> int:
    """The most keys that it may hold. Past a third full, searches too often go beyond their first place."""
    return len(table) // 3


@jitable
def find(table: Table, key: np.uint64) -> np.uint64:
    """The place where the key is, or belongs. It is good until the table next changes."""
    place, mask = _home(table, key), u64(len(table) - 1)
    while table[place, _KEY] != key and table[place, _KEY] != 0:
        place = (place + u64(1)) & mask
    return place


@jitable
def is_empty(table: Table, place: np.uint64) -> bool:
    return bool(table[place, _KEY] == 0)


@jitable
def index_at(table: Table, place: np.uint64) -> int:
    return ABSENT if is_empty(table, place) else i64(table[place, _INDEX])


@jitable
def put(table: Table, place: np.uint64, key: np.uint64, index: int) -> None:
    table[place, _KEY], table[place, _INDEX] = key, index


@jitable
def remove(table: Table, key: np.uint64, index: int) -> None:
    """Unless the key has since been given another index. Later keys move back, so no marks of deletion pile up."""
    place, mask = find(table, key), u64(len(table) - 1)
    if index_at(table, place) != index:
        return
    later = (place + u64(1)) & mask
    while not is_empty(table, later):
        if (later - _home(table, table[later, _KEY])) & mask >= (later - place) & mask:
            put(table, place, table[later, _KEY], table[later, _INDEX])
            place = later
        later = (later + u64(1)) & mask
    table[place, _KEY] = 0


@jitable
def fetch(table: Table, key: np.uint64) -> None:
    """Start loading the place of a key that will be wanted soon. A large table does not fit in the cache."""
    prefetch_item(table, u64(2) * _home(table, key))


@jitable
def likely_index(table: Table, key: np.uint64) -> int:
    """The index at the key's first place, which may be another's or stale. For prefetching, as it never branches."""
    return i64(table[_home(table, key), _INDEX])


@jitable
def index_if_first(table: Table, key: np.uint64) -> int:
    """The index of a key that lies at its first place, as most do; else a negative number that fits 32 bits.

    It subtracts, since the compiler would turn a choice into a branch, which cannot be foreseen here.
    """
    place = _home(table, key)
    return i64(table[place, _INDEX]) - (i64((table[place, _KEY] != key) | (key == 0)) << 31)


@jitable
def _home(table: Table, key: np.uint64) -> np.uint64:
    """Fibonacci hashing, so that small keys in sequence spread out too."""
    return (key * u64(0x9E3779B97F4A7C15) >> u64(32)) & u64(len(table) - 1)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_item(_: Any, array: Any, item: Any) -> Any:
    """Start loading an item of a contiguous array. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        emit_prefetch(builder, builder.bitcast(builder.gep(data, [values[1]]), ir.DoubleType().as_pointer()))

    return types.void(array, item), emit


@compiled
def _insert_all(table: Table, keys: Keys, first: int) -> None:
    for at in range(len(keys)):
        fetch(table, keys[min(at + _AHEAD, len(keys) - 1)])
        put(table, find(table, keys[at]), keys[at], first + at)
