"""Follows the terms to their new slots, after some were evicted. `places` has each old slot's new one, or -1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from streamreg.learners.state.fields import Axis, Struct
from streamreg_base.compiled import compiled, u64
from streamreg_base.rows import Floats, Integers


def moves_of(places: Integers, size: int) -> tuple[Integers, Integers]:
    """The slots below `size` that now hold another term or none; and that term's old slot, or -1."""
    sources, old = np.full(max(len(places), size) + 1, -1), np.arange(len(places))
    sources[places] = old
    changed = np.flatnonzero(sources[:size] != np.arange(size))
    return changed, sources[changed]


def renumber_fields(struct: Struct, axis: Axis, places: Integers) -> None:
    """Those of this interleaved axis. A slot is all zeros if it is free, or if its term had no room before."""
    size = struct.size_of(axis)
    slots, sources = moves_of(places, size)
    is_known = (sources >= 0) & (sources < size)
    targets, sources, freed = slots[is_known], sources[is_known], slots[~is_known]
    overlaps = len(targets) and targets.max() >= sources.min()  # Never after a sweep, whose last terms fill the gaps.
    for records in _records(struct, axis):
        _copy_records(records.copy() if overlaps else records, sources, records, targets)
        records[freed] = 0


@compiled
def _copy_records(source: Floats, sources: Integers, target: Floats, targets: Integers) -> None:
    for move in range(len(sources)):
        old, new = source[sources[move]], target[targets[move]]
        for at in range(len(old)):
            new[at] = old[at]


def _records(struct: Struct, axis: Axis) -> Iterator[Floats]:
    """For each group of fields that lie side by side, a row for each slot. So each slot's memory is fetched once."""
    fields = {name: field for name, field in struct.fields.items() if field.axes[:1] == (axis,)}
    for group in dict.fromkeys(field.group for field in fields.values()):
        arrays = [struct.room(name) for name, field in fields.items() if field.group == group]
        first = min(arrays, key=lambda array: array.ctypes.data)
        stride = first.strides[0]
        yield as_strided(first, (struct.size_of(axis), stride // first.itemsize), (stride, first.itemsize))


def renumber_rows(starts: Integers, slots: NDArray[Any], values: Floats, places: Integers) -> None:
    """In place, leaving out the evicted terms. Row i's terms are `starts[i]:starts[i + 1]`."""
    renumber_ring(starts, slots, values, (-1, -1), 0, len(starts) - 1, places)


@compiled
def renumber_ring(
    starts: Integers,
    slots: NDArray[np.int32],
    values: Floats,
    masks: tuple[int, int],
    first: int,
    end: int,
    places: Integers,
) -> None:
    """The same for the rows from `first` to `end` of rings, given the masks of the starts and of the terms."""
    row_mask, mask = masks
    term = out = starts[u64(first & row_mask)]
    for row in range(first + 1, end + 1):
        while term < starts[u64(row & row_mask)]:
            old, value = slots[u64(term & mask)], values[u64(term & mask)]
            slot = places[old] if 0 <= old < len(places) else -1
            slots[u64(out & mask)], values[u64(out & mask)] = slot, value
            term, out = term + 1, out + (slot >= 0)
        starts[u64(row & row_mask)] = out
