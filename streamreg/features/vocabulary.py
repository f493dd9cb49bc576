"""Gives each term a slot: its own while there is room, then one shared by hash."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.hashing import NAMED, Keys
from streamreg.features.roles import TEXT, Roles
from streamreg.features.terms import (
    CROSS,
    CROSS_GROUP,
    FAMILY,
    FIRST,
    GROUPS,
    LAST,
    SPARSE_GROUP,
    TIMES,
    TermArrays,
    Terms,
)
from streamreg.kernels.rows import Floats, Integers
from streamreg.kernels.vector import floats, pointer, prefetch
from streamreg_connectors.compiled import compiled, jitable
from streamreg_connectors.errors import quoted

log = logging.getLogger(__name__)

MAX_NAME_BYTES = 200
"""A longer name is shown cut short, with its key."""
_TIMES = np.frombuffer(TIMES.encode(), np.uint8)
_SUSPECT_COUNT, _SUSPECT_SHARE = 5000, 0.9
_AHEAD = np.uint64(16)
_KEY, _SLOT = range(2)
_SLOTS, _NAMED_SLOTS, _ROWS_SEEN = range(3)


class Arrays(NamedTuple):
    """A vocabulary as compiled code sees it."""

    table: Keys
    keys: Keys
    name_data: NDArray[np.uint8]
    name_ends: Integers
    counts: Integers
    group_counts: Integers
    limit: int


class Vocabulary:
    """Up to `limit` names, at most half of them from one column; then a quarter as many hash buckets."""

    def __init__(self, limit: int, roles: Roles) -> None:
        self.limit, self._roles = limit, roles
        self._keys = np.zeros(64, np.uint64)
        self._name_ends = np.zeros(65, np.int64)
        self._name_data = np.zeros(4096, np.uint8)
        self._counts = np.zeros(3, np.int64)
        self._group_counts = np.zeros(GROUPS, np.int64)
        self._warned: set[int] = set()
        self._table = _table_of(self._keys, 0)

    def __len__(self) -> int:
        return self._counts.item(_SLOTS)

    @property
    def keys(self) -> Keys:
        """By slot. The same feature has the same key in every model."""
        return self._keys[: len(self)]

    @property
    def arrays(self) -> Arrays:
        """Good until it grows or is restored."""
        own = self._table, self._keys, self._name_data, self._name_ends, self._counts, self._group_counts
        return Arrays(*own, self.limit)

    def names(self, slots: Integers | None = None) -> list[str]:
        data, ends, names = self._name_data.data, self._name_ends, []
        for slot in range(len(self)) if slots is None else slots:
            name, key = bytes(data[ends[slot] : ends[slot + 1]]), int(self._keys[slot])
            if key < NAMED:
                names.append(f"#{key}")
            else:
                names.append(name.decode(errors="replace") + (f"…#{key:x}" if len(name) == MAX_NAME_BYTES else ""))
        return names

    def assign(
        self, terms: Terms, rows: Integers, admits: NDArray[np.bool_]
    ) -> tuple[Integers, NDArray[np.int32], Floats]:
        """The starts, slots and values of these rows. Only a row that `admits` adds terms; others' new terms vanish."""
        starts = np.zeros(len(rows) + 1, np.int64)
        slots, values = np.empty(len(terms.keys), np.int32), np.empty(len(terms.keys))
        before, done = len(self), 0
        while len(slots):
            source = terms.arrays, terms.data, (terms.families.groups, *terms.families.texts)
            done = assign_slots(*source, self.arrays, (rows, admits), done, (starts, slots, values))
            if done == len(rows):
                break
            self.grow(terms.starts[rows[done] + 1] - terms.starts[rows[done]])
        if admitted := int(np.count_nonzero(admits)):
            self.tally(admitted)
            if len(self) > before:
                self.warn(terms.families.prefixes, terms.families.groups)
        return starts, slots[: starts[-1]], values[: starts[-1]]

    def tally(self, rows: int) -> None:
        self._counts[_ROWS_SEEN] += rows

    def state(self) -> dict[str, Any]:
        ends = self._name_ends[: len(self) + 1]
        return {
            "keys": self.keys,
            "name_ends": ends,
            "name_data": self._name_data[: ends[-1]],
            "counts": self._counts,
            "group_counts": self._group_counts,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._keys, self._name_ends, self._name_data = (state[n].copy() for n in ("keys", "name_ends", "name_data"))
        self._counts, self._group_counts = state["counts"].copy(), state["group_counts"].copy()
        self._table = _table_of(self._keys, len(self))

    def adopt(self, source: "Vocabulary", keeps: Callable[[str], bool]) -> Integers:
        """Take on the chosen terms of another, as far as there is room, and return the source's slot for each."""
        named = source.keys >= NAMED
        chosen = named & np.array([keeps(name) for name in source.names()], np.bool_)
        chosen &= np.cumsum(chosen) <= self.limit
        slots = np.flatnonzero(chosen | (~named & (source.limit == self.limit)))
        state = source.state()
        lengths = np.diff(state["name_ends"])
        state["name_data"] = state["name_data"][np.repeat(chosen, lengths)]
        state["keys"], state["name_ends"] = source.keys[slots], np.append(0, np.cumsum(lengths[slots]))
        state["counts"] = np.array([len(slots), np.count_nonzero(chosen), source._counts[_ROWS_SEEN]])
        self.restore(state)
        return slots

    def grow(self, more: int) -> None:
        """Make room for this many new terms."""
        needed = len(self) + more
        if needed > len(self._keys):
            self._keys = padded(self._keys, 2 * needed)
            self._name_ends = padded(self._name_ends, 2 * needed + 1)
            self._table = _table_of(self._keys, len(self))
        room = self._name_ends[len(self)] + more * MAX_NAME_BYTES
        if room > len(self._name_data):
            self._name_data = padded(self._name_data, 2 * room)

    def warn(self, prefixes: Sequence[str], groups: Integers, untold: int = 0) -> None:
        """Name those of these families that have had too many values. `untold` rows are yet to be tallied."""
        groups = np.append(groups, CROSS_GROUP)
        counts = self._group_counts[groups]
        full = (counts >= _group_limit(self.limit)) | (self._counts[_NAMED_SLOTS] >= self.limit)
        rows = self._counts[_ROWS_SEEN] + untold
        unique = (counts >= max(_SUSPECT_COUNT, _SUSPECT_SHARE * rows)) & (groups > CROSS_GROUP)
        for index in np.flatnonzero((full | unique) & (counts > 0)).tolist():
            group = int(groups[index])
            is_text = group > CROSS_GROUP and self._roles.kind(prefixes[index][:-1]) == TEXT
            if group in self._warned or (is_text and not full[index]):
                continue
            self._warned.add(group)
            hashed = "past --max-categories, new ones share weights by hash"
            if group > CROSS_GROUP:
                column = quoted(prefixes[index][:-1])
                advice = " If it is an id, name it with --id or --ignore; if it is free text, with --text."
                what, advice = ("words and pairs", "") if is_text else ("values", advice)
                log.warning("Column %s has had %d different %s; %s.%s", column, counts[index], what, hashed, advice)
            else:
                kind = "sparse features" if group == SPARSE_GROUP else "crosses"
                log.warning("There have been %d different %s; %s.", counts[index], kind, hashed)


def padded(array: NDArray[Any], size: int) -> NDArray[Any]:
    larger = np.zeros((size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _table_of(keys: Keys, count: int) -> Keys:
    """An open-addressed table that is at most half full when `keys` is full."""
    table = np.zeros((1 << (2 * len(keys)).bit_length(), 2), np.uint64)
    if count:
        _insert_all(table, keys[:count])
    return table


@jitable
def size_of(vocabulary: Arrays) -> int:
    return int(vocabulary.counts[_SLOTS])


@jitable
def _group_limit(limit: int) -> int:
    return (limit + 1) // 2


@jitable
def _home(table: Keys, key: np.uint64) -> np.uint64:
    return (key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & np.uint64(len(table) - 1)


@jitable
def _place(table: Keys, key: np.uint64) -> np.uint64:
    """Where the key is, or belongs."""
    place, mask = _home(table, key), np.uint64(len(table) - 1)
    while table[place, _KEY] != key and table[place, _KEY] != 0:
        place = (place + np.uint64(1)) & mask
    return place


@compiled
def _insert_all(table: Keys, keys: Keys) -> None:
    for slot in range(len(keys)):
        place = _place(table, keys[slot])
        table[place, _KEY], table[place, _SLOT] = keys[slot], slot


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
        room = min(len(keys) - counts[_SLOTS], (len(name_data) - name_ends[counts[_SLOTS]]) // MAX_NAME_BYTES)
        if admits[index] and last - first > room:
            return index
        out = np.uint64(starts[index])
        for term in range(np.uint64(first), np.uint64(last)):
            prefetch(floats(pointer(table) + 2 * np.int64(_home(table, term_keys[min(term + _AHEAD, final)]))))
            key = term_keys[term]
            if key == 0:
                continue
            place = _place(table, key)
            if table[place, _KEY] == 0:
                crossed = spans[term, FAMILY] == CROSS
                group = CROSS_GROUP if crossed else groups[spans[term, FAMILY]]
                named = counts[_NAMED_SLOTS] < limit and group_counts[group] < _group_limit(limit)
                if not named:
                    key = key % np.uint64(limit // 4 + 1) + np.uint64(1)
                    place = _place(table, key)
                if table[place, _KEY] == 0:
                    if not admits[index]:
                        continue
                    slot = counts[_SLOTS]
                    end = name_ends[slot]
                    if named:
                        most = end + MAX_NAME_BYTES
                        for factor in range(1 + crossed):
                            own = spans[term, FIRST + factor] if crossed else np.int64(term)
                            prefix = prefix_ends[spans[own, FAMILY]], prefix_ends[spans[own, FAMILY] + 1]
                            end = _append(name_data, end, most, _TIMES, 0, factor * len(_TIMES))
                            end = _append(name_data, end, most, prefix_data, prefix[0], prefix[1])
                            end = _append(name_data, end, most, data, spans[own, FIRST], spans[own, LAST])
                        counts[_NAMED_SLOTS] += 1
                        group_counts[group] += 1
                    table[place, _KEY], table[place, _SLOT], keys[slot], name_ends[slot + 1] = key, slot, key, end
                    counts[_SLOTS] += 1
            slots[out], values[out] = table[place, _SLOT], term_values[term]
            out += np.uint64(1)
        starts[index + 1] = out
    return len(rows)


@jitable
def _append(target: NDArray[np.uint8], end: int, most: int, data: NDArray[np.uint8], first: int, last: int) -> int:
    count = min(last - first, most - end)
    for at in range(count):
        target[end + at] = data[first + at]
    return end + count
