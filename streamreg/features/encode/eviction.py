"""Chooses the terms that make way when a vocabulary has run out of names.

Only the groups with the most names give up any, so a column of few values keeps its own however rarely they come.
Within a group, the first to go are those that have stayed away longest for each time that they came. So a flood of
ids that come once replaces its own kind, and not the ids whose weights took many events to learn.
"""

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.slots import (
    CLOCK,
    MOST_USES,
    NAMED_SLOTS,
    NEVER,
    USE_BITS,
    Arrays,
    group_limit,
    open_limit,
    patience,
    size_of,
)
from streamreg.features.read.terms import CROSS_GROUP, GROUPS, SPARSE_GROUP, TIMES
from streamreg_base.compiled import compiled, u64
from streamreg_base.hashing import EMPTY, absorb, finish
from streamreg_base.rows import Integers

KEPT = 3 / 4
"""A sweep cuts what is full, a group or the whole, to this share of its limit."""
_ENDS_OF_COLUMN, _TIMES = tuple(b"=^."), tuple(TIMES.strip().encode())


def fair_share(vocabulary: Arrays) -> int:
    """The most names that each group may keep for all to fit (max-min fairness), or NEVER if there is room anyway."""
    if vocabulary.counts[NAMED_SLOTS] < (most := open_limit(vocabulary.limit)):
        return NEVER
    return _level(vocabulary.group_counts, int(KEPT * most))


def _level(sizes: Integers, room: int) -> int:
    """The highest at which these sizes can be cut off so that they add up to at most `room`."""
    sizes = np.sort(sizes)
    # For each, an equal part of what the smaller ones leave to it and the larger ones.
    return int(((room - (np.cumsum(sizes) - sizes)) // np.arange(len(sizes), 0, -1)).max())


def evicted_slots(vocabulary: Arrays, share: int) -> Integers:
    """Those that go, given the `fair_share`. Hash buckets never do."""
    size, sizes, most = size_of(vocabulary), vocabulary.group_counts, group_limit(vocabulary.limit)
    excess = sizes - np.minimum(np.where(sizes >= most, int(KEPT * most), sizes), share)
    usage, groups = vocabulary.usage[:size], vocabulary.groups[:size].copy()
    for group in SPARSE_GROUP, CROSS_GROUP:  # These hold many columns, which must be fair to each other too.
        if excess[group]:
            slots = np.flatnonzero(groups == group)
            _hash_columns(vocabulary.name_data, vocabulary.name_ends, slots, columns := np.empty_like(slots))
            counts, groups[slots] = np.bincount(columns, minlength=GROUPS), len(excess) + columns
            excess = np.append(excess, np.maximum(counts - _level(counts, sizes[group] - excess[group]), 0))
    idle = vocabulary.counts[CLOCK] - (usage >> USE_BITS)
    slots = np.flatnonzero((idle >= patience(vocabulary.limit)) & np.append(excess > 0, False)[groups])
    slots = slots[np.argsort(groups[slots], kind="stable")]
    evicted = [slots[:0]]
    for own in np.split(slots, np.flatnonzero(np.diff(groups[slots])) + 1) if len(slots) else ():
        # With the slot in its low digits no two scores are equal, so the choice does not depend on how numpy sorts.
        scores = np.minimum(idle[own] * MOST_USES // np.maximum(usage[own] & MOST_USES, 1), NEVER // size) * size + own
        staying = max(len(own) - excess[groups[own[0]]], 0)
        evicted.append(np.partition(scores, staying)[staying:] % size)
    return np.concatenate(evicted)


@compiled
def _hash_columns(data: NDArray[np.uint8], ends: Integers, slots: Integers, columns: Integers) -> None:
    """By what each factor of a name has before its first `=`, `^` or `.`: its column, namespace or object."""
    for at in range(len(slots)):
        state, start = u64(EMPTY), ends[slots[at]]
        for byte in range(start, ends[slots[at] + 1]):
            if start >= 0 and data[u64(byte)] in _ENDS_OF_COLUMN:
                state, start = absorb(state, data, start, byte), -1
            elif data[u64(byte)] == _TIMES[1] and data[u64(max(byte - 1, 0))] == _TIMES[0]:
                start = byte
        columns[at] = finish(state) % u64(GROUPS)


def closed_up(size: int, evicted: Integers) -> Integers:
    """The old slot of each term that stays. The last ones fill the gaps, so that few move."""
    stays, kept = np.ones(size, np.bool_), np.arange(size - len(evicted))
    stays[evicted] = False
    kept[~stays[: len(kept)]] = len(kept) + np.flatnonzero(stays[len(kept) :])
    return kept
