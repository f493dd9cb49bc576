"""Which key has which slot, in order of last use."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.columns import Identifiers, category_span, read_names
from streamreg.learners.contract import KeySlots
from streamreg.learners.per_key.state import NO_KEY, slot_of
from streamreg_base.arrays import strings, with_room
from streamreg_base.compiled import compiled, i64, jitable
from streamreg_base.hash_table import Table, fetch, find, index_at, likely_index, put, remove, room_of, table_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import floats, pointer, prefetch

Tags = NDArray[np.uint64]
"""A row for each event: its key's hash, or 0 for none, and then the start of the key's text."""

TAG_WORDS = 8
_NAME_BYTES = 8 * (TAG_WORDS - 1)
_SAVED = {"hash": "u8", "used": "i8", "events": "i8", "loss": "f8", "baseline": "f8", "scored": "i4"}
_ENTRY = np.dtype([*_SAVED.items(), ("older", "i4"), ("newer", "i4")], align=True)
BYTES_PER_KEY = _ENTRY.itemsize + _NAME_BYTES + 32
_COUNT, _OLDEST, _NEWEST, _CLOCK, _EVICTIONS = range(5)
"""The header: how many keys there are, the ends of their linked list, the uses so far, and the evictions."""
_AHEAD = 8
LOSS_HORIZON = 100
"""A key's loss is a mean over about this many of its latest events."""


def tags_of(names: Identifiers | None, index: Integers) -> Tags:
    if names is None:
        return np.zeros((len(index), TAG_WORDS), np.uint64)
    tags = np.empty((len(index), TAG_WORDS), np.uint64)
    _write_tags(*names.texts, names.keys, index, tags, tags.view(np.uint8))
    return tags


def name_in(words: NDArray[np.uint64]) -> str:
    """The key's text, from the words of its tag that follow the hash."""
    text = words.tobytes().rstrip(b"\0")
    return text.decode(errors="replace") + "…" * (len(text) == _NAME_BYTES)


class Directory:
    """The least recently used key makes way. Only learning counts as a use, so that predicting changes nothing."""

    def __init__(self) -> None:
        self._entries, self._names = np.zeros(0, _ENTRY), np.zeros((0, TAG_WORDS - 1), np.uint64)
        self._header = np.array([0, NO_KEY, NO_KEY, 0, 0], np.int64)
        self._table = table_of(self._entries["hash"], 0)

    def __len__(self) -> int:
        return int(self._header[_COUNT])

    @property
    def evictions(self) -> int:
        return int(self._header[_EVICTIONS])

    @property
    def entries(self) -> NDArray[Any]:
        """By slot. Each has the key's `events`, and its mean `loss` and its `baseline`'s over the latest `scored`."""
        return self._entries[: len(self)]

    def name(self, slot: int) -> str:
        return name_in(self._names[slot])

    def tags(self, slots: Integers) -> Tags:
        return np.column_stack([self._entries["hash"][slots], self._names[slots]])

    def find(self, name: str) -> int:
        tags = tags_of(read_names(strings([name])), np.zeros(1, np.int64))
        return int(self.key_slots(tags, np.zeros(1, np.bool_), 0)[0])

    def key_slots(self, tags: Tags, learned: NDArray[np.bool_], limit: int) -> KeySlots:
        """Each event's slot. The key of one that is `learned` gets a slot, among at most `limit`."""
        self.reserve(int(np.count_nonzero(learned)), limit)
        key_slots = np.empty(len(tags), np.int32)
        _assign(self._entries, self._names, self._table, self._header, limit, tags, learned, key_slots)
        return key_slots

    def reserve(self, more: int, limit: int) -> None:
        """Make room for so many more keys, within the limit."""
        needed = min(len(self) + more, limit)
        if needed > len(self._entries):
            self._entries, self._names = (with_room(a[: len(self)], limit) for a in (self._entries, self._names))
        if needed > room_of(self._table):
            self._index(needed)

    def bind(self, names: Identifiers, key_slots: KeySlots) -> Callable[[int], None]:
        """`key_slots`, for one name in buffers that are refilled. The result takes the limit, or 0 to only find it.

        The caller reserves room for a new key.
        """
        tags, yes, no = np.zeros((1, TAG_WORDS), np.uint64), np.ones(1, np.bool_), np.zeros(1, np.bool_)
        texts = (np.asarray(part.data.toreadonly()) for part in names.texts)  # Read-only, as a batch's are.
        arguments, hashes = (*texts, names.keys, np.zeros(1, np.int64), tags, tags.view(np.uint8)), names.keys[None]
        write_tags = _compiled_for(_write_tags, *arguments)
        assign = _compiled_for(_assign, self._entries, self._names, self._table, self._header, 0, tags, yes, key_slots)

        def run(limit: int) -> None:
            if limit:
                write_tags(*arguments)
                assign(self._entries, self._names, self._table, self._header, limit, tags, yes, key_slots)
            else:
                assign(self._entries, self._names, self._table, self._header, 0, hashes, no, key_slots)

        return run

    def note_losses(self, key_slots: KeySlots, learned: NDArray[np.bool_], losses: Floats) -> None:
        """`losses` has a row for the model and one for the baseline."""
        _note_losses(self._entries, key_slots, learned, losses)

    def shrink(self, limit: int) -> Integers:
        """Evict all but the `limit` keys that were used last. Returns their former slots."""
        kept = np.sort(np.argsort(self.entries["used"])[len(self) - limit :])
        self._header[_EVICTIONS] += len(self) - limit
        self._replace_entries(self._entries[kept], self._names[kept])
        return kept

    def state(self) -> dict[str, Any]:
        entries = {name: self.entries[name] for name in _SAVED}
        return {"entries": entries, "names": self._names[: len(self)], "evictions": self.evictions}

    def restore(self, state: dict[str, Any]) -> None:
        entries = np.zeros(len(state["names"]), _ENTRY)
        for name in _SAVED:
            entries[name] = state["entries"][name]
        self._header[_EVICTIONS] = state["evictions"]
        self._replace_entries(entries, state["names"].copy())

    def __getstate__(self) -> dict[str, Any]:
        """Only the slots that are taken."""
        return self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._header = np.zeros(_EVICTIONS + 1, np.int64)
        self.restore(state)

    def _replace_entries(self, entries: NDArray[Any], names: NDArray[np.uint64]) -> None:
        self._entries, self._names = entries, names
        chain = np.concatenate([[NO_KEY], np.argsort(entries["used"]), [NO_KEY]])
        entries["older"][chain[1:-1]], entries["newer"][chain[1:-1]] = chain[:-2], chain[2:]
        self._header[:_EVICTIONS] = len(entries), chain[1], chain[-2], entries["used"].max(initial=0)
        self._index(len(entries))

    def _index(self, room: int) -> None:
        self._table = table_of(self.entries["hash"], room)


def _compiled_for(dispatcher: Any, *arguments: Any) -> Any:
    """The compiled code for arguments like these. Looking up their types at each call would cost more than the work."""
    return dispatcher.compile(tuple(map(numba.typeof, arguments)))


@compiled
def _write_tags(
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
def _link(entries: NDArray[Any], header: Integers, older: int, newer: int) -> None:
    if older == NO_KEY:
        header[_OLDEST] = newer
    else:
        entries[older]["newer"] = newer
    if newer == NO_KEY:
        header[_NEWEST] = older
    else:
        entries[newer]["older"] = older


@jitable
def _fetch_ahead(entries: NDArray[Any], table: Table, tags: Tags, row: int) -> None:
    """For coming events, ask for the place in the table, then for the entry, then for its neighbours."""
    if row + 3 * _AHEAD < len(tags):
        first = pointer(entries)
        fetch(table, tags[row + 3 * _AHEAD, 0])
        slot = likely_index(table, tags[row + 2 * _AHEAD, 0])
        prefetch(prefetch(floats(first + slot)) + 6)
        slot = likely_index(table, tags[row + _AHEAD, 0])
        if slot < len(entries):
            prefetch(floats(first + i64(entries[slot]["older"])) + 6)
            prefetch(floats(first + i64(entries[slot]["newer"])) + 6)


@compiled
def _assign(
    entries: NDArray[Any],
    names: NDArray[np.uint64],
    table: Table,
    header: Integers,
    limit: int,
    tags: Tags,
    learned: NDArray[np.bool_],
    key_slots: KeySlots,
) -> None:
    for row in range(len(tags)):
        _fetch_ahead(entries, table, tags, row)
        key = tags[row, 0]
        key_slots[row] = slot = index_at(table, find(table, key))  # ABSENT is NO_KEY.
        if not (key and learned[row]):
            continue
        if slot == NO_KEY and header[_COUNT] < limit:
            slot = header[_COUNT]
            header[_COUNT] += 1
        else:
            if slot == NO_KEY:
                slot = header[_OLDEST]
                remove(table, entries[slot]["hash"], slot)
                header[_EVICTIONS] += 1
            _link(entries, header, entries[slot]["older"], entries[slot]["newer"])
        if key_slots[row] == NO_KEY:
            put(table, find(table, key), key, slot)
            key_slots[row] = -2 - slot
            entries[slot]["hash"], entries[slot]["events"], entries[slot]["scored"] = key, 0, 0
            for word in range(TAG_WORDS - 1):
                names[slot, word] = tags[row, word + 1]
        _link(entries, header, header[_NEWEST], slot)
        _link(entries, header, slot, NO_KEY)
        header[_CLOCK] += 1
        entries[slot]["used"] = header[_CLOCK]
        entries[slot]["events"] += 1


@compiled
def _note_losses(entries: NDArray[Any], key_slots: KeySlots, learned: NDArray[np.bool_], losses: Floats) -> None:
    for row, slot in enumerate(key_slots):
        prefetch(floats(pointer(entries) + i64(key_slots[min(row + 2 * _AHEAD, len(key_slots) - 1)])) + 3)
        if slot != NO_KEY and learned[row]:
            entry = entries[slot_of(slot)]
            if slot < NO_KEY or math.isnan(entry["baseline"]):
                entry["scored"], entry["loss"], entry["baseline"] = 0, 0.0, 0.0
            entry["scored"] = min(entry["scored"] + 1, LOSS_HORIZON)
            entry["loss"] += (losses[0, row] - entry["loss"]) / entry["scored"]
            entry["baseline"] += (losses[1, row] - entry["baseline"]) / entry["scored"]
