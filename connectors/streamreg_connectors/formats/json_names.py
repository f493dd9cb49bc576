"""Numbers the dotted names in a batch, in compiled code.

They form a tree, in which a name is its parent's, a dot and one more part. A key with dots is a path in that tree, so
`"a.b"` and the `"b"` within `"a"` are one name.
"""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_connectors.formats.json_tokens import first_bytes
from streamreg_connectors.formats.spans import Bytes, Ints, byte_at

ROOT = 0
"""The event itself. No member has this name, so it also stands for none."""
NO_KEY = -1
"""The start of a part that is a list's index, and so is not in the text."""

# The columns of a name's row. Its last part is _SIZE bytes of the text from _START on, and _HEAD caches the first
# eight. LENGTH is that of the whole dotted name. LAST_ROW is the last event that had the name. VALUES and SETS count
# its single values and its sets. NEXT is the name that followed it last time, and so the guess for the next key.
_PARENT, _HEAD, _START, _SIZE, LENGTH, LAST_ROW, VALUES, SETS, NEXT = range(9)
_COUNT, _SEED = _SIZE, _HEAD
_DOT, _QUOTE = b'."'
_MIX = u64(0x9E3779B97F4A7C15)
_RANDOM = int.from_bytes(os.urandom(7))
"""So that no event can be made of keys that all collide. No result depends on it."""


class NameTree(NamedTuple):
    table: NDArray[np.int64]
    """A row for each name. The root's holds their `_COUNT`, and the hash's `_SEED`."""
    slots: Ints

    @classmethod
    def with_room(cls, count: int) -> "NameTree":
        """`count` is a power of two."""
        names = cls(np.empty((count, 9), np.int64), np.zeros(4 * count, np.int32))
        names.table[ROOT] = 0
        names.table[ROOT, _COUNT], names.table[ROOT, LENGTH], names.table[ROOT, _PARENT] = 1, -1, -1
        names.table[ROOT, _SEED] = _RANDOM
        return names

    @property
    def known(self) -> NDArray[np.int64]:
        return self.table[: self.table[ROOT, _COUNT]]

    def any_part_starts_with(self, byte: int) -> bool:
        return bool((self.known[ROOT + 1 :, _HEAD] & 0xFF == byte).any())

    def ancestor(self, name: int, parts: int) -> int:
        """The name without its last `parts` parts."""
        for _ in range(parts):
            name = self.table.item(name, _PARENT)
        return name

    def spellings(self, text: Bytes, chosen: NDArray[np.intp]) -> list[bytes]:
        joined = np.empty(self.table[chosen, LENGTH].sum() + len(chosen), np.uint8)
        _spell(self.table, text, chosen, joined)
        return joined.tobytes().split(b"\xff")[:-1]


@jitable
def guess_name(names: NameTree, previous: int, parent: int, text: Bytes, start: int) -> tuple[int, int]:
    """What followed `previous` last time, if that is the key at `start`; and what follows the key.

    Keys mostly keep their order, and this spares the search for the key's end as well as the hashing.
    """
    name = names.table[u64(previous), NEXT]
    size = names.table[u64(name), _SIZE]
    same = _is_part(names, name, parent, first_bytes(text, start, size), text, start, size)
    return name if same and byte_at(text, start + size) == _QUOTE else ROOT, start + size + 1


@jitable
def find_name(names: NameTree, parent: int, head: np.uint64, text: Bytes, start: int, size: int) -> int:
    """A member's name, if it is known and its key has no dots."""
    return i64(names.slots[_slot(names, parent, head, text, start, size)])


@jitable
def add_name(
    names: NameTree, parent: int, head: np.uint64, text: Bytes, start: int, size: int, most: int
) -> tuple[int, int]:
    """Any member's name, or ROOT if the table is full; and the dots in its key, counted to one more than `most`."""
    table, stop, dots = names.table, start + size, 0
    while True:
        if start != NO_KEY:
            size = 0
            while start + size < stop and byte_at(text, start + size) != _DOT:
                size += 1
            head = first_bytes(text, start, size)
        slot = _slot(names, parent, head, text, start, size)
        if not names.slots[slot]:
            name = table[ROOT, _COUNT]
            if name == len(table):
                return ROOT, dots
            names.slots[slot], table[ROOT, _COUNT], new = name, name + 1, table[u64(name)]
            new[_PARENT], new[_HEAD], new[_START], new[_SIZE], new[NEXT] = parent, head, start, size, ROOT
            new[LENGTH], new[LAST_ROW], new[VALUES], new[SETS] = table[u64(parent), LENGTH] + 1 + size, -1, 0, 0
        parent = i64(names.slots[slot])
        if start + size == stop or dots > most:
            return parent, dots
        start, dots = start + size + 1, dots + 1


@jitable
def _slot(names: NameTree, parent: int, head: np.uint64, text: Bytes, start: int, size: int) -> np.uint64:
    """Where the hash table holds this part, or the empty place for it."""
    code, at = (head ^ u64(parent) * _MIX ^ u64(names.table[ROOT, _SEED])) * _MIX, 8
    while at < size:
        code, at = (code ^ code >> u64(29) ^ first_bytes(text, start + at, size - at)) * _MIX, at + 8
    slot = ((code ^ code >> u64(29)) * _MIX >> u64(32)) * u64(len(names.slots)) >> u64(32)
    while names.slots[slot] and not _is_part(names, i64(names.slots[slot]), parent, head, text, start, size):
        slot = (slot + u64(1)) & u64(len(names.slots) - 1)
    return slot


@jitable
def _is_part(names: NameTree, name: int, parent: int, head: np.uint64, text: Bytes, start: int, size: int) -> bool:
    known, at = names.table[u64(name)], 8
    differences = (known[_HEAD] ^ i64(head)) | (known[_PARENT] ^ parent) | (known[_SIZE] ^ size)
    while at < size and not differences:
        differences = i64(first_bytes(text, known[_START] + at, size - at) ^ first_bytes(text, start + at, size - at))
        at += 8
    return not differences


@compiled
def _spell(table: NDArray[np.int64], text: Bytes, chosen: NDArray[np.intp], joined: Bytes) -> None:
    """Each name is written from its last part back, and followed by a byte that UTF-8 never holds."""
    first = 0
    for leaf in chosen:
        name, after = leaf, 0xFF
        while name != ROOT:
            part = table[name]
            to = first + part[LENGTH] - part[_SIZE]
            for at in range(part[_SIZE]):
                joined[to + at] = part[_HEAD] >> 8 * at if at < 8 else text[part[_START] + at]
            joined[to + part[_SIZE]] = after
            name, after = part[_PARENT], _DOT
        first += table[leaf, LENGTH] + 1
