"""The compiled loop that finds or makes each term's slot, on the arrays of a `Vocabulary`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.terms import CROSS, CROSS_GROUP, FAMILY, FIRST, LAST, TIMES, TermArrays
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.hash_table import (
    ABSENT,
    Table,
    fetch,
    find,
    index_at,
    index_if_first,
    is_empty,
    likely_index,
    prefetch_item,
    put,
    remove,
)
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

MAX_NAME_BYTES = 200
"""A longer name is shown cut short, with its key."""
SLOTS, NAMED_SLOTS, ROWS_SEEN, CLOCK, SWEPT_AT, DUE_AT, FAIR_SHARE, EVICTED = range(8)
"""The places in `Arrays.counts`. CLOCK counts the learned events that had a term, and the next two are its readings at
the last sweep and the next. A group with fewer names than FAIR_SHARE may use the reserve."""
NEVER = 1 << 62
USE_BITS, MOST_USES = 4, 15
_TIMES = np.frombuffer(TIMES.encode(), np.uint8)
_BLOCK, _AHEAD = 256, 128
"""So many terms are looked up at a time, and their places fetched so many terms early."""

Families = tuple[Integers, NDArray[np.uint8], NDArray[np.int32]]
"""Their groups, and the data and offsets of their prefixes."""


class Arrays(NamedTuple):
    """A vocabulary as compiled code sees it."""

    table: Table
    usage: Integers
    """The clock when the term last came, shifted left by USE_BITS, plus how often it has come, up to MOST_USES."""
    counts: Integers
    keys: Keys
    groups: NDArray[np.int16]
    name_data: NDArray[np.uint8]
    name_ends: Integers
    group_counts: Integers
    buckets: NDArray[np.int32]
    """By a hash bucket's number, its slot plus 1, or 0. The table has them too, but this fits in the cache."""
    limit: int


@jitable
def size_of(vocabulary: Arrays) -> int:
    return int(vocabulary.counts[SLOTS])


@jitable
def group_limit(limit: int) -> int:
    return (limit + 1) // 2


@jitable
def bucket_count(limit: int) -> int:
    return limit // 4 + 1


@jitable
def open_limit(limit: int) -> int:
    """The names beyond these are the reserve, so that a column of few values finds room between two sweeps."""
    return limit - limit // 16


@jitable
def patience(limit: int) -> int:
    """The fewest events between two sweeps, and for which a term must have stayed away to be evicted."""
    return max(limit, 256)


@jitable
def has_room(counts: Integers, names: int, limit: int) -> bool:
    """Whether a group that has so many names gets another."""
    most = limit if names < counts[FAIR_SHARE] else open_limit(limit)
    return bool(counts[NAMED_SLOTS] < most and names < group_limit(limit))


@jitable
def sweeps_after_next(vocabulary: Arrays) -> bool:
    """Whether a sweep is due once one more event with a term has been learned."""
    return bool(vocabulary.counts[CLOCK] + 1 >= vocabulary.counts[DUE_AT])


@compiled
def assign_slots(
    terms: TermArrays,
    data: NDArray[np.uint8],
    families: Families,
    vocabulary: Arrays,
    chosen: tuple[Integers, NDArray[np.bool_], bool],
    done: int,
    slots: NDArray[np.int32],
) -> int:
    """Write the slot of each term of the chosen rows, or ABSENT. Starts at row `done`, and returns where it got to.

    It stops before a row that might not fit the arrays. If it stops for a sweep, the result is negated.
    """
    (starts, keys, _, spans), (rows, admits, sweeps), (table, usage, counts) = terms, chosen, vocabulary[:3]
    limit, guessed, end = vocabulary.limit, 0, starts[rows[len(rows) - 1] + 1]
    for index in range(done, len(rows)):
        first, last = starts[u64(rows[index])], starts[u64(rows[index] + 1)]
        learns = admits[index] and first < last
        if last > guessed:
            begin, guessed = max(first, guessed), min(last + _BLOCK, end)
            _find_known(table, usage, keys[begin:end], spans[begin:guessed], data, slots[begin:guessed])
        if learns:
            size = u64(counts[SLOTS])
            if min(i64(size) + last - first, limit + bucket_count(limit)) > len(vocabulary.keys):
                return index
            if vocabulary.name_ends[size] + (last - first) * MAX_NAME_BYTES > len(vocabulary.name_data):
                return index
            counts[CLOCK] += 1
        stamp = counts[CLOCK] << USE_BITS
        for term in range(u64(first), u64(last)):
            if slots[term] < 0:
                slots[term] = _slot_of(vocabulary, keys[term], learns, spans, i64(term), data, families)
        for term in range(u64(first), u64(last if learns else first)):
            if slots[term] >= 0:
                slot = np.uint32(slots[term])
                usage[slot] = stamp + min((usage[slot] & MOST_USES) + 1, MOST_USES)
        if learns and sweeps and counts[CLOCK] >= counts[DUE_AT]:
            return -(index + 1)
    return len(rows)


@compiled
def _find_known(
    table: Table,
    usage: Integers,
    keys: Keys,
    spans: NDArray[np.int32],
    data: NDArray[np.uint8],
    slots: NDArray[np.int32],
) -> None:
    """Write the slots of the terms that have one, and start loading the names of the others, which get ABSENT.

    The time goes to memory. The first loop never branches, so no miss of the cache waits for another.
    """
    coming = keys[min(_AHEAD, len(keys) - len(slots)) :]
    for term in range(u64(len(slots))):
        fetch(table, coming[term])
        prefetch_item(usage, likely_index(table, keys[term]))
        slots[term] = slot = index_if_first(table, keys[term])
        prefetch_item(spans, spans.shape[1] * i64(term) & slot >> 63)
    for term in range(u64(len(slots))):
        if slots[term] < 0:
            slots[term] = slot = index_at(table, find(table, keys[term]))
            prefetch_item(usage, slot)
            prefetch_item(data, spans[term, FIRST] & slot >> 63)


@jitable
def _slot_of(
    vocabulary: Arrays,
    key: np.uint64,
    learns: bool,
    spans: NDArray[np.int32],
    term: int,
    data: NDArray[np.uint8],
    families: Families,
) -> int:
    table, counts, limit = vocabulary.table, vocabulary.counts, vocabulary.limit
    place, family = find(table, key), spans[u64(term), FAMILY]
    if key == 0 or not is_empty(table, place):
        return index_at(table, place)
    group = CROSS_GROUP if family == CROSS else families[0][u64(family)]
    if not has_room(counts, vocabulary.group_counts[u64(group)], limit):
        key, group = key % u64(bucket_count(limit)) + u64(1), ABSENT
        if learns and counts[DUE_AT] == NEVER:  # Not after this event, so that a single call can see it coming.
            counts[DUE_AT] = max(counts[CLOCK] + 1, counts[SWEPT_AT] + patience(limit))
        if vocabulary.buckets[key] or not learns:
            return i64(vocabulary.buckets[key]) - 1
        place, vocabulary.buckets[key] = find(table, key), counts[SLOTS] + 1
    if not learns:
        return ABSENT
    put(table, place, key, counts[SLOTS])
    _add(vocabulary, key, group, spans, term, data, families)
    return i64(counts[SLOTS]) - 1


@compiled
def keep_assigned(
    terms: TermArrays, rows: Integers, starts: Integers, slots: NDArray[np.int32], values: Floats
) -> None:
    """Close up the `slots` of these rows, without those that are ABSENT, and write their starts and values."""
    out = u64(0)
    for index in range(len(rows)):
        for term in range(u64(terms.starts[rows[index]]), u64(terms.starts[rows[index] + 1])):
            slot = slots[term]
            slots[out], values[out] = slot, terms.values[term]
            out += u64(slot >= 0)
        starts[index + 1] = out


@jitable
def _add(
    vocabulary: Arrays,
    key: np.uint64,
    group: int,
    spans: NDArray[np.int32],
    term: int,
    data: NDArray[np.uint8],
    families: Families,
) -> None:
    """Fill the next slot. A hash bucket has the group ABSENT, and no name."""
    (_, prefix_data, prefix_ends), name_data, slot = families, vocabulary.name_data, vocabulary.counts[SLOTS]
    end, crossed = vocabulary.name_ends[slot], spans[term, FAMILY] == CROSS
    if group != ABSENT:
        most = end + MAX_NAME_BYTES
        for factor in range(1 + crossed):
            own = spans[term, FIRST + factor] if crossed else term
            family = spans[own, FAMILY]
            end = _append(name_data, end, most, _TIMES, 0, factor * len(_TIMES))
            end = _append(name_data, end, most, prefix_data, prefix_ends[family], prefix_ends[family + 1])
            end = _append(name_data, end, most, data, spans[own, FIRST], spans[own, LAST])
        vocabulary.counts[NAMED_SLOTS] += 1
        vocabulary.group_counts[group] += 1
    vocabulary.keys[slot], vocabulary.groups[slot], vocabulary.name_ends[slot + 1] = key, group, end
    vocabulary.counts[SLOTS] += 1


@jitable
def _append(target: NDArray[np.uint8], end: int, most: int, data: NDArray[np.uint8], first: int, last: int) -> int:
    count = min(last - first, most - end)
    for at in range(u64(count)):
        target[u64(end) + at] = data[u64(first) + at]
    return end + count


@compiled
def look_up(table: Table, keys: Keys, slots: Integers) -> None:
    for at in range(len(keys)):
        fetch(table, keys[min(at + _AHEAD, len(keys) - 1)])
        slots[at] = index_at(table, find(table, keys[at]))


@compiled
def move_keys(table: Table, keys: Keys, slots: Integers, places: Integers) -> None:
    """Give the keys of these slots their new places, or remove those that have none."""
    for at in range(len(slots)):
        fetch(table, keys[slots[min(at + _AHEAD, len(slots) - 1)]])
        if places[slots[at]] == ABSENT:
            remove(table, keys[slots[at]], slots[at])
        else:
            put(table, find(table, keys[slots[at]]), keys[slots[at]], places[slots[at]])


@compiled
def gather_names(
    data: NDArray[np.uint8], ends: Integers, slots: Integers, new_data: NDArray[np.uint8], new_ends: Integers
) -> None:
    """The names of these slots, end to end. A run of consecutive slots is copied at once."""
    first = 0
    for at in range(len(slots)):
        new_ends[at + 1] = new_ends[at] + ends[slots[at] + 1] - ends[slots[at]]
        if at + 1 == len(slots) or slots[at + 1] != slots[at] + 1:
            _append(new_data, new_ends[first], len(new_data), data, ends[slots[first]], ends[slots[at] + 1])
            first = at + 1
