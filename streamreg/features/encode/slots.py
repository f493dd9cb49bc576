"""The compiled loop that finds or makes each term's slot, on the arrays of a `Vocabulary`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.terms import CROSS, CROSS_GROUP, FAMILY, FIRST, LAST, TIMES, TermArrays
from streamreg_base.compiled import compiled, jitable
from streamreg_base.hash_table import Table, fetch, find, index_at, is_empty, put
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

MAX_NAME_BYTES = 200
"""A longer name is shown cut short, with its key."""
_TIMES = np.frombuffer(TIMES.encode(), np.uint8)
_AHEAD = np.uint64(64)
SLOTS, NAMED_SLOTS, ROWS_SEEN = range(3)


class Arrays(NamedTuple):
    """A vocabulary as compiled code sees it."""

    table: Table
    keys: Keys
    name_data: NDArray[np.uint8]
    name_ends: Integers
    counts: Integers
    group_counts: Integers
    limit: int


@jitable
def size_of(vocabulary: Arrays) -> int:
    return int(vocabulary.counts[SLOTS])


@jitable
def group_limit(limit: int) -> int:
    return (limit + 1) // 2


@compiled
def assign_slots(
    terms: TermArrays,
    data: NDArray[np.uint8],
    families: tuple[Integers, NDArray[np.uint8], NDArray[np.int32]],
    vocabulary: Arrays,
    chosen: tuple[Integers, NDArray[np.bool_]],
    done: int,
    found: tuple[Integers, NDArray[np.int32], Floats],
) -> int:
    """As `Vocabulary.assign`. Goes on from row `done`, and returns early before a row that might not fit."""
    (term_starts, term_keys, term_values, spans), (groups, prefix_data, prefix_ends) = terms, families
    (rows, admits), (starts, slots, values) = chosen, found
    table, keys, name_data, name_ends, counts, group_counts, limit = vocabulary
    final = np.uint64(len(term_keys) - 1)
    for index in range(done, len(rows)):
        first, last = term_starts[rows[index]], term_starts[rows[index] + 1]
        room = min(len(keys) - counts[SLOTS], (len(name_data) - name_ends[counts[SLOTS]]) // MAX_NAME_BYTES)
        if admits[index] and last - first > room:
            return index
        out = np.uint64(starts[index])
        for term in range(np.uint64(first), np.uint64(last)):
            fetch(table, term_keys[min(term + _AHEAD, final)])
            key = term_keys[term]
            if key == 0:
                continue
            place = find(table, key)
            if is_empty(table, place):
                crossed = spans[term, FAMILY] == CROSS
                group = CROSS_GROUP if crossed else groups[spans[term, FAMILY]]
                named = counts[NAMED_SLOTS] < limit and group_counts[group] < group_limit(limit)
                if not named:
                    key = key % np.uint64(limit // 4 + 1) + np.uint64(1)
                    place = find(table, key)
                if is_empty(table, place):
                    if not admits[index]:
                        continue
                    slot = counts[SLOTS]
                    end = name_ends[slot]
                    if named:
                        most = end + MAX_NAME_BYTES
                        for factor in range(1 + crossed):
                            own = spans[term, FIRST + factor] if crossed else np.int64(term)
                            prefix = prefix_ends[spans[own, FAMILY]], prefix_ends[spans[own, FAMILY] + 1]
                            end = _append(name_data, end, most, _TIMES, 0, factor * len(_TIMES))
                            end = _append(name_data, end, most, prefix_data, prefix[0], prefix[1])
                            end = _append(name_data, end, most, data, spans[own, FIRST], spans[own, LAST])
                        counts[NAMED_SLOTS] += 1
                        group_counts[group] += 1
                    put(table, place, key, slot)
                    keys[slot], name_ends[slot + 1] = key, end
                    counts[SLOTS] += 1
            slots[out], values[out] = index_at(table, place), term_values[term]
            out += np.uint64(1)
        starts[index + 1] = out
    return len(rows)


@jitable
def _append(target: NDArray[np.uint8], end: int, most: int, data: NDArray[np.uint8], first: int, last: int) -> int:
    count = min(last - first, most - end)
    for at in range(count):
        target[end + at] = data[first + at]
    return end + count
