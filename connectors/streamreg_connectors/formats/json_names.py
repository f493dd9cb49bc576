"""Numbers the dotted names in a batch, in compiled code."""

from typing import NamedTuple

import numpy as np

from streamreg_connectors.compiled import jitable
from streamreg_connectors.formats.spans import Bytes, Ints, append, i64, write_digits

ROOT = 0
"""The name of the event itself. No member has it, so it also says that the table is full."""
NAME_END = 0xFF
"""Follows each name. UTF-8 never holds it."""

# A name's text is FROM to TO. It was last met as _KEY or _INDEX in _PARENT, and then followed by _NEXT.
FROM, TO, LAST_ROW, KINDS, COUNT, _PARENT, _KEY, _INDEX, _NEXT = range(9)
_MAX_DIGITS = 20


class Names(NamedTuple):
    table: Ints
    """A row for each name. The root's COUNT is the number of names."""
    slots: Ints
    text: Bytes

    @classmethod
    def with_room(cls, count: int, text_bytes: int) -> "Names":
        """`count` is a power of two."""
        names = cls(np.zeros((count, 9), np.int32), np.zeros(2 * count, np.int32), np.empty(text_bytes, np.uint8))
        names.table[ROOT, _PARENT], names.table[ROOT, COUNT], names.text[0] = -1, 1, NAME_END
        return names


@jitable
def guess_name(names: Names, previous: int, parent: int, index: int, data: Bytes, start: int, stop: int) -> int:
    """What followed `previous` last time, if that is this member, else ROOT.

    A member of an object has index -1 and the key `data[start:stop]`.
    """
    table = names.table
    name = np.uint32(table[np.uint64(previous), _NEXT])
    if table[name, _PARENT] != parent or table[name, _INDEX] != index:
        return ROOT
    key = table[name, _KEY]
    if index < 0 and not (table[name, TO] - key == stop - start and _same(names.text, key, data, start, stop - start)):
        return ROOT
    return i64(name)


@jitable
def find_name(names: Names, previous: int, parent: int, index: int, data: Bytes, start: int, stop: int) -> int:
    """The member's name, added if it is new. It ends in its index if `start` is -1."""
    table, text = names.table, names.text
    count = table[ROOT, COUNT]
    first = end = table[count - 1, TO] + 1
    if count == len(table) or first + table[parent, TO] - table[parent, FROM] + stop - start + _MAX_DIGITS > len(text):
        return ROOT
    if parent != ROOT:
        end = append(text, i64(table[parent, FROM]), i64(table[parent, TO]), text, end) + 1
        text[end - 1] = ord(".")
    key = end
    end = append(data, start, stop, text, end) if start >= 0 else write_digits(index, text, end)
    slot = _slot(names, first, end)
    if not names.slots[slot]:
        names.slots[slot], text[end] = count, NAME_END
        table[count, FROM], table[count, TO], table[count, LAST_ROW], table[ROOT, COUNT] = first, end, -1, count + 1
    name = table[previous, _NEXT] = names.slots[slot]
    table[name, _PARENT], table[name, _INDEX], table[name, _KEY] = parent, index, table[name, FROM] + key - first
    return i64(name)


@jitable
def _slot(names: Names, start: int, stop: int) -> int:
    """Where the hash table holds this text, or the empty place for it."""
    table, slots, text = names
    code = np.uint64(0xCBF29CE484222325)
    for at in range(start, stop):
        code = (code ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
    slot = i64(code ^ code >> np.uint64(32)) & (len(slots) - 1)
    while slots[slot]:
        known = table[slots[slot], FROM]
        if table[slots[slot], TO] - known == stop - start and _same(text, known, text, start, stop - start):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@jitable
def _same(left: Bytes, left_at: int, right: Bytes, right_at: int, size: int) -> bool:
    differences = 0
    for byte in range(size):
        differences |= left[np.uint64(left_at + byte)] ^ right[np.uint64(right_at + byte)]
    return differences == 0
