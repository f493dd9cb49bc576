"""Chooses the terms that make way when a vocabulary has run out of names.

Only the groups with the most names give up any, so a column of few values keeps its own however rarely they come.
Within a group, the first to go are those that have stayed away longest for each time that they came. So a flood of
ids that come once replaces its own kind, and not the ids whose weights took many events to learn.
"""

import numpy as np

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
from streamreg_base.rows import Integers

KEPT = 3 / 4
"""A sweep cuts what is full, a group or the whole, to this share of its limit."""


def fair_share(vocabulary: Arrays) -> int:
    """The most names that each group may keep for all to fit (max-min fairness), or NEVER if there is room anyway."""
    if vocabulary.counts[NAMED_SLOTS] < (most := open_limit(vocabulary.limit)):
        return NEVER
    sizes = np.sort(vocabulary.group_counts)
    # For each group, an equal part of what the smaller groups leave to it and the larger ones.
    parts = (int(KEPT * most) - (np.cumsum(sizes) - sizes)) // np.arange(len(sizes), 0, -1)
    return int(parts.max())


def evicted_slots(vocabulary: Arrays, share: int) -> Integers:
    """Those that go, given the `fair_share`. Hash buckets never do."""
    size, sizes, most = size_of(vocabulary), vocabulary.group_counts, group_limit(vocabulary.limit)
    excess = sizes - np.minimum(np.where(sizes >= most, int(KEPT * most), sizes), share)
    usage, groups = vocabulary.usage[:size], vocabulary.groups[:size]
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


def closed_up(size: int, evicted: Integers) -> Integers:
    """The old slot of each term that stays. The last ones fill the gaps, so that few move."""
    stays, kept = np.ones(size, np.bool_), np.arange(size - len(evicted))
    stays[evicted] = False
    kept[~stays[: len(kept)]] = len(kept) + np.flatnonzero(stays[len(kept) :])
    return kept
