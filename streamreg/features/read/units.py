"""Finds the units that a column's amounts are written with. Reading drops them, so a mixture has to be pointed out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamreg_base.amounts import unit_of
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.grid import TextGrid, span_at
from streamreg_base.rows import Floats, Integers

MAX_SPELLINGS = 8
"""So many ways to write a unit are told apart in a column. Magnitudes count, so `$2` and `$2k` are two."""
NO_UNIT = 1
"""The `unit_key` of a plain number."""
_OF_NUMBER = np.isin(np.arange(256), list(b"0123456789.,'+-()eE "))

Units = dict[str, dict[str, str]]
"""For each column that has any, a cell with each of its units. A plain number's is empty."""


def units_in(grid: TextGrid, rows: Integers, which: Integers, names: Sequence[str], numbers: Floats) -> Units:
    """For these rows of a grid's first column. Each has one of the `numbers` or NaN, and is of `names[which]`."""
    keys, firsts = np.zeros((len(names), MAX_SPELLINGS), np.int64), np.empty((len(rows), 3), np.int64)
    found: Units = {}
    for name, start, end in firsts[: _list_firsts(grid, rows, which, np.abs(numbers), keys, firsts)].tolist():
        cell = grid.data[start:end].tobytes().decode(errors="replace").strip()
        found.setdefault(names[name], {}).setdefault(unit_of(cell), cell)
    return {name: own for name, own in found.items() if any(own)}


def column_units(grid: TextGrid, name: str, numbers: Floats) -> Units:
    rows = np.arange(grid.rows)
    return units_in(grid, rows, np.zeros_like(rows), [name], numbers)


@jitable
def unit_key(data: NDArray[np.uint8], start: int, end: int) -> int:
    """A hash of what stands around a number's digits."""
    key = NO_UNIT
    for at in range(u64(start), u64(end)):
        key = key if _OF_NUMBER[data[at]] else key * 257 + i64(data[at])
    return key


@jitable
def add_key(known: Integers, key: int) -> bool:
    """Whether it is new, and had room. Zeros are free places."""
    for place in range(len(known)):
        if known[place] == key:
            return False
        if not known[place]:
            known[place] = key
            return True
    return False


@compiled
def _list_firsts(grid: TextGrid, rows: Integers, which: Integers, sizes: Floats, keys: Integers, out: Integers) -> int:
    count = 0
    for at in range(len(rows)):
        if sizes[at] > 0:  # Zero is the same in any unit.
            start, end = span_at(grid, grid.places[0], rows[at])
            if add_key(keys[which[at]], unit_key(grid.data, start, end)):
                out[count, 0], out[count, 1], out[count, 2] = which[at], start, end
                count += 1
    return count
