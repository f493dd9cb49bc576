"""Which key has which seat, in order of last use."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.columns import Identifiers, category_span, read_names
from streamreg.kernels.keys.layout import NOBODY
from streamreg.kernels.rows import Floats, Integers
from streamreg.kernels.vector import floats, pointer, prefetch
from streamreg_base.arrays import strings, with_room
from streamreg_base.compiled import compiled, i64, jitable
from streamreg_base.hash_table import Table, fetch, find, index_at, likely_index, put, remove, room_of, table_of
from streamreg_base.hashing import Keys

Tags = NDArray[np.uint64]
"""A row for each event: its key's hash, or 0 for none, and then the start of the key's text."""
Seats = NDArray[np.int32]

TAG_WORDS = 8
_NAME_BYTES = 8 * (TAG_WORDS - 1)
_SAVED = {"hash": "u8", "used": "i8", "events": "i8", "loss": "f8", "scored": "i4"}
_ENTRY = np.dtype([*_SAVED.items(), ("older", "i4"), ("newer", "i4")], align=True)
BYTES_PER_KEY = _ENTRY.itemsize + _NAME_BYTES + 32
_COUNT, _OLDEST, _NEWEST, _CLOCK, _EVICTIONS = range(5)
_AHEAD = 8
LOSS_HORIZON = 100
"""A key's loss is a mean over about this many of its latest events."""


def tags_of(names: Identifiers | None, index: Integers) -> Tags:
    if names is None:
        return np.zeros((len(index), TAG_WORDS), np.uint64)
    tags = np.empty((len(index), TAG_WORDS), np.uint64)
    _spell(*names.texts, names.keys, index, tags, tags.view(np.uint8))
    return tags


class Directory:
    """Only learning uses a key, so that predicting changes nothing."""

    def __init__(self) -> None:
        self._entries, self._names = np.zeros(0, _ENTRY), np.zeros((0, TAG_WORDS - 1), np.uint64)
        self._facts = np.array([0, NOBODY, NOBODY, 0, 0], np.int64)
        self._table = table_of(self._entries["hash"], 0)

    def __len__(self) -> int:
        return int(self._facts[_COUNT])

    @property
    def evictions(self) -> int:
        return int(self._facts[_EVICTIONS])

    @property
    def entries(self) -> NDArray[Any]:
        """By seat. Each has the key's `events`, and its mean `loss` over the latest that were `scored`."""
        return self._entries[: len(self)]

    def name(self, seat: int) -> str:
        text: bytes = self._names[seat].tobytes().rstrip(b"\0")
        return text.decode(errors="replace") + "…" * (len(text) == _NAME_BYTES)

    def find(self, name: str) -> int:
        tags = tags_of(read_names(strings([name])), np.zeros(1, np.int64))
        return int(self.seats(tags, np.zeros(1, np.bool_), 0)[0])

    def seats(self, tags: Tags, learned: NDArray[np.bool_], limit: int) -> Seats:
        """Each event's seat. The key of one that is `learned` gets a seat, among at most `limit`."""
        self.reserve(int(np.count_nonzero(learned)), limit)
        seats = np.empty(len(tags), np.int32)
        _seat(self._entries, self._names, self._table, self._facts, limit, tags, learned, seats)
        return seats

    def reserve(self, more: int, limit: int) -> None:
        """Make room for so many more keys, within the limit."""
        needed = min(len(self) + more, limit)
        if needed > len(self._entries):
            self._entries, self._names = (with_room(a[: len(self)], limit) for a in (self._entries, self._names))
        if needed > room_of(self._table):
            self._index(needed)

    def bind(self, names: Identifiers, seats: Seats) -> Callable[[int], None]:
        """`seats` for one name in buffers that are refilled. The result takes the limit, or 0 only to find the key.

        The caller reserves room for a new key.
        """
        tags, yes, no = np.zeros((1, TAG_WORDS), np.uint64), np.ones(1, np.bool_), np.zeros(1, np.bool_)
        texts = (np.asarray(part.data.toreadonly()) for part in names.texts)  # So that `_spell` has one signature.
        spelled, hashes = (*texts, names.keys, np.zeros(1, np.int64), tags, tags.view(np.uint8)), names.keys[None]
        spell = _typed(_spell, *spelled)
        seat = _typed(_seat, self._entries, self._names, self._table, self._facts, 0, tags, yes, seats)

        def run(limit: int) -> None:
            if limit:
                spell(*spelled)
                seat(self._entries, self._names, self._table, self._facts, limit, tags, yes, seats)
            else:
                seat(self._entries, self._names, self._table, self._facts, 0, hashes, no, seats)

        return run

    def note_losses(self, seats: Seats, learned: NDArray[np.bool_], losses: Floats) -> None:
        _note_losses(self._entries, seats, learned, losses)

    def shrink(self, limit: int) -> Integers:
        """Evict all but the `limit` keys that were used last. Returns their former seats."""
        kept = np.sort(np.argsort(self.entries["used"])[len(self) - limit :])
        self._facts[_EVICTIONS] += len(self) - limit
        self._adopt(self._entries[kept], self._names[kept])
        return kept

    def state(self) -> dict[str, Any]:
        entries = {name: self.entries[name] for name in _SAVED}
        return {"entries": entries, "names": self._names[: len(self)], "evictions": self.evictions}

    def restore(self, state: dict[str, Any]) -> None:
        entries = np.zeros(len(state["names"]), _ENTRY)
        for name in _SAVED:
            entries[name] = state["entries"][name]
        self._facts[_EVICTIONS] = state["evictions"]
        self._adopt(entries, state["names"].copy())

    def _adopt(self, entries: NDArray[Any], names: NDArray[np.uint64]) -> None:
        self._entries, self._names = entries, names
        chain = np.concatenate([[NOBODY], np.argsort(entries["used"]), [NOBODY]])
        entries["older"][chain[1:-1]], entries["newer"][chain[1:-1]] = chain[:-2], chain[2:]
        self._facts[:_EVICTIONS] = len(entries), chain[1], chain[-2], entries["used"].max(initial=0)
        self._index(len(entries))

    def _index(self, room: int) -> None:
        self._table = table_of(self.entries["hash"], room)


def _typed(dispatcher: Any, *arguments: Any) -> Any:
    """The compiled code for arguments like these. Looking up their types at each call would cost more than the work."""
    return dispatcher.compile(tuple(map(numba.typeof, arguments)))


@compiled
def _spell(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    keys: Keys,
    index: Integers,
    tags: Tags,
    text: NDArray[np.uint8],
) -> None:
    """`text` is the tags' bytes."""
    for row, own in enumerate(index):
        for word in range(TAG_WORDS):
            tags[row, word] = 0
        tags[row, 0] = keys[own]
        start, end = category_span(data, i64(offsets[own]), i64(offsets[own + 1]))
        for at in range(min(end - start, _NAME_BYTES)):
            text[row, 8 + at] = data[start + at]


@jitable
def _link(entries: NDArray[Any], facts: Integers, older: int, newer: int) -> None:
    if older == NOBODY:
        facts[_OLDEST] = newer
    else:
        entries[older]["newer"] = newer
    if newer == NOBODY:
        facts[_NEWEST] = older
    else:
        entries[newer]["older"] = older


@jitable
def _fetch_ahead(entries: NDArray[Any], table: Table, tags: Tags, row: int) -> None:
    """For coming events, ask for the place in the table, then for the entry, then for its neighbours."""
    if row + 3 * _AHEAD < len(tags):
        first = pointer(entries)
        fetch(table, tags[row + 3 * _AHEAD, 0])
        seat = likely_index(table, tags[row + 2 * _AHEAD, 0])
        prefetch(prefetch(floats(first + seat)) + 5)
        seat = likely_index(table, tags[row + _AHEAD, 0])
        if seat < len(entries):
            prefetch(floats(first + i64(entries[seat]["older"])) + 5)
            prefetch(floats(first + i64(entries[seat]["newer"])) + 5)


@compiled
def _seat(
    entries: NDArray[Any],
    names: NDArray[np.uint64],
    table: Table,
    facts: Integers,
    limit: int,
    tags: Tags,
    learned: NDArray[np.bool_],
    seats: Seats,
) -> None:
    for row in range(len(tags)):
        _fetch_ahead(entries, table, tags, row)
        key = tags[row, 0]
        seats[row] = seat = index_at(table, find(table, key))  # ABSENT is NOBODY.
        if not (key and learned[row]):
            continue
        if seat == NOBODY and facts[_COUNT] < limit:
            seat = facts[_COUNT]
            facts[_COUNT] += 1
        else:
            if seat == NOBODY:
                seat = facts[_OLDEST]
                remove(table, entries[seat]["hash"], seat)
                facts[_EVICTIONS] += 1
            _link(entries, facts, entries[seat]["older"], entries[seat]["newer"])
        if seats[row] == NOBODY:
            put(table, find(table, key), key, seat)
            seats[row] = -2 - seat
            entries[seat]["hash"], entries[seat]["events"], entries[seat]["scored"] = key, 0, 0
            for word in range(TAG_WORDS - 1):
                names[seat, word] = tags[row, word + 1]
        _link(entries, facts, facts[_NEWEST], seat)
        _link(entries, facts, seat, NOBODY)
        facts[_CLOCK] += 1
        entries[seat]["used"] = facts[_CLOCK]
        entries[seat]["events"] += 1


@compiled
def _note_losses(entries: NDArray[Any], seats: Seats, learned: NDArray[np.bool_], losses: Floats) -> None:
    for row, seat in enumerate(seats):
        prefetch(floats(pointer(entries) + i64(seats[min(row + 2 * _AHEAD, len(seats) - 1)])) + 3)
        if seat != NOBODY and learned[row]:
            entry = entries[max(seat, -2 - seat)]
            if seat < NOBODY:
                entry["scored"], entry["loss"] = 0, 0.0
            entry["scored"] = min(entry["scored"] + 1, LOSS_HORIZON)
            entry["loss"] += (losses[row] - entry["loss"]) / entry["scored"]
