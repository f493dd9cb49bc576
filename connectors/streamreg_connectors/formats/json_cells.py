"""Flattens parsed events into named cells.

A library parses each event and packs it again as MessagePack, which compiled code can walk with no Python object for
each value. Only our own packing is ever walked, so its lengths need no checks.
"""

import struct
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.arrays import view
from streamreg_connectors.compiled import compiled, jitable
from streamreg_connectors.source import Fault

MAX_DEPTH = 64
MAX_FIELDS = 250_000
MAX_PREFIX_BYTES = 256
"""Every member repeats the name of its object or list, so a long one would multiply the event's size."""

TOO_DEEP = ("too_deep", f"objects and lists are nested more than {MAX_DEPTH} deep")
TOO_MANY = ("too_many_fields", f"the event holds more than {MAX_FIELDS:,} values")
TOO_LONG = ("name_too_long", f"a nested object or list has a name of more than {MAX_PREFIX_BYTES} bytes")
_TOO_DEEP, _TOO_MANY, _TOO_LONG = 1, 2, 3
_REFUSALS = {_TOO_DEEP: TOO_DEEP, _TOO_MANY: TOO_MANY, _TOO_LONG: TOO_LONG}

# Kinds of cell, as bits. WHOLE is an integer or a boolean. A SET is followed by its MEMBER cells.
# A CLASH is a second value for one name in one row.
FLOAT, WHOLE, SPELLED, TEXT, SET, MEMBER, CLASH, _NULL, _LIST, _OBJECT = (1 << bit for bit in range(10))
NUMBER = FLOAT | WHOLE | SPELLED
NAME, KIND, START, STOP = range(4)
NAME_END = 0xFF
"""Follows each name. UTF-8 never holds it."""

# What the walk knows of a name. The first four let it guess the next name rather than look it up.
_NEXT, _PARENT, _INDEX, _KEY, _FROM, _TO, _ROW, _KINDS, _COUNT = range(9)
_ROOT = 0

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]


class Cells(NamedTuple):
    data: Bytes
    table: Ints
    """NAME, KIND, START and STOP of each cell. The span is its text, or the MessagePack of a FLOAT or WHOLE."""
    numbers: NDArray[np.float64]
    """A number's value, or a set's size."""
    row_offsets: Ints
    name_data: Bytes
    name_offsets: Ints
    kinds: Ints
    """For each name, the kinds of cell that it has."""
    counts: Ints
    faults: list[Fault]

    @property
    def rows(self) -> int:
        return len(self.row_offsets) - 1

    def rows_of(self, cells: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.searchsorted(self.row_offsets, cells, "right") - 1


def spelled(number: str) -> msgspec.msgpack.Ext:
    """A number that keeps its spelling beside its value."""
    return msgspec.msgpack.Ext(0, struct.pack(">d", float(number)) + number.encode())


def flatten(packed: list[bytes], keys: tuple[str, ...] = ()) -> Cells:
    """The cells of events, each packed as a map, or as an array of the values of `keys`."""
    data = view(b"".join([*map(msgspec.msgpack.encode, keys), *packed]), np.uint8)
    # No cell is shorter than a byte, and the memory that is never written is never used.
    table, numbers = np.empty((len(data), 4), np.int32), np.empty(len(data), np.float64)
    offsets, refusals = np.zeros(len(packed) + 1, np.int32), np.zeros(len(packed), np.int32)
    key_spans, stack = np.empty((len(keys), 2), np.int32), np.empty((MAX_DEPTH, 4), np.int32)
    room, known = 8, 0
    while not known:
        room *= 16
        names, slots = np.zeros((room, 9), np.int32), np.zeros(2 * room, np.int32)
        text = np.empty(32 * room + len(data), np.uint8)
        known = _walk(data, key_spans, stack, names, slots, text, table, numbers, offsets, refusals)
    faults = [Fault(row, *_REFUSALS[refusals[row]]) for row in refusals.nonzero()[0].tolist()]
    name_offsets = np.zeros(known + 1, np.int32)
    name_offsets[1:] = names[:known, _TO] + 1
    count, kinds, counts = offsets[-1], names[:known, _KINDS], names[:known, _COUNT]
    return Cells(
        data, table[:count], numbers[:count], offsets, text[: name_offsets[-1]], name_offsets, kinds, counts, faults
    )


@jitable
def _unsigned(data: Bytes, at: int, width: int) -> int:
    value = 0
    for byte in range(width):
        value = value << 8 | int(data[np.uint64(at + byte)])
    return value


@jitable
def _double(data: Bytes, at: int) -> float:
    return float(np.int64(_unsigned(data, at, 8)).view(np.float64))


@jitable
def _token(data: Bytes, at: int) -> tuple[int, float, int, int]:
    """The kind of the value at `at`, its number or its count of members, and its span. NaN and [] are nulls."""
    tag = np.int64(data[np.uint64(at)])
    if tag == 0xCB:
        number = _double(data, at + 1)
        return FLOAT if number == number else _NULL, number, at, at + 9
    if 0xA0 <= tag < 0xC0:
        return TEXT, 0.0, at + 1, at + 1 + tag - 0xA0
    if tag < 0x80 or tag >= 0xE0:
        return WHOLE, float(np.int8(tag)), at, at + 1
    if tag < 0xA0:
        return _NULL if tag & 15 == 0 else _OBJECT if tag < 0x90 else _LIST, float(tag & 15), at, at + 1
    if tag <= 0xC3:
        return _NULL if tag == 0xC0 else WHOLE, float(tag & 1), at, at + 1
    if tag == 0xD8:
        return SPELLED, _double(data, at + 2), at + 10, at + 18
    width = (
        2 << (tag & 1) if tag >= 0xDC else 1 << ((tag - (0xD9 if tag >= 0xD9 else 0xCC if tag >= 0xCC else 0xC7)) & 3)
    )
    size, after = _unsigned(data, at + 1, width), at + 1 + width
    if tag >= 0xDC:
        return _LIST if tag < 0xDE else _OBJECT, float(size), at, after
    if tag >= 0xD9:
        return TEXT, 0.0, after, after + size
    if tag >= 0xD0:
        return WHOLE, float(size << (64 - 8 * width) >> (64 - 8 * width)), at, after
    if tag >= 0xCC:
        return WHOLE, float(np.uint64(size)), at, after
    return SPELLED, _double(data, after + 1), after + 9, after + 1 + size


@jitable
def _same(left: Bytes, left_at: int, right: Bytes, right_at: int, size: int) -> bool:
    differences = 0
    for byte in range(size):
        differences |= left[np.uint64(left_at + byte)] ^ right[np.uint64(right_at + byte)]
    return differences == 0


@jitable
def write_digits(number: int, text: Bytes, to: int) -> int:
    """Write a number that is not negative at `to`. Returns where it ends."""
    power = 1
    while power * 10 <= number:
        power *= 10
    while power:
        text[to] = ord("0") + number // power % 10
        to, power = to + 1, power // 10
    return to


@jitable
def _spell_name(text: Bytes, to: int, prefix: tuple[int, int], data: Bytes, key: tuple[int, int], index: int) -> int:
    """Write a member's dotted name at `to`, ending in its key or else its index. Returns where it ends."""
    for at in range(prefix[0], prefix[1]):
        text[to] = text[at]
        to += 1
    if prefix[0] >= 0:
        text[to] = ord(".")
        to += 1
    for at in range(key[0], key[1]):
        text[to] = data[at]
        to += 1
    return write_digits(index, text, to) if index >= 0 else to


@jitable
def _slot(slots: Ints, names: Ints, text: Bytes, start: int, stop: int) -> int:
    """Where the hash table holds this name, or the empty place for it."""
    code = np.uint64(0xCBF29CE484222325)
    for at in range(start, stop):
        code = (code ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
    slot = int(np.int64(code ^ code >> np.uint64(32))) & (len(slots) - 1)
    while slots[slot]:
        known = names[slots[slot], _FROM]
        if names[slots[slot], _TO] - known == stop - start and _same(text, known, text, start, stop - start):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compiled
def _walk(
    data: Bytes,
    keys: Ints,
    stack: Ints,
    names: Ints,
    slots: Ints,
    text: Bytes,
    table: Ints,
    numbers: NDArray[np.float64],
    offsets: Ints,
    refusals: Ints,
) -> int:
    """Returns the number of names, or 0 if they do not fit."""
    names[_ROOT, _PARENT] = -1
    text[0] = NAME_END
    at = cells = 0
    known = used = 1
    for index in range(len(keys)):
        _, _, keys[index, 0], at = _token(data, at)
        keys[index, 1] = at

    for row in range(len(refusals)):
        holder, number, _, at = _token(data, at)
        size, index, parent, name, depth, fields, why = int(number), 0, _ROOT, _ROOT, 0, 0, 0
        while index < size or depth:
            if index == size:
                depth -= 1
                holder, size, index, parent = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
                continue
            guess = np.uint32(names[name, _NEXT])
            hit = names[guess, _PARENT] == parent
            key_start = key_stop = 0
            if holder == _OBJECT:
                _, _, key_start, key_stop = _token(data, at)
                at, length = key_stop, key_stop - key_start
                hit = hit and names[guess, _TO] - names[guess, _KEY] == length
                hit = hit and _same(text, names[guess, _KEY], data, key_start, length)
            else:
                hit = hit and names[guess, _INDEX] == index
            if not hit and not why:
                if holder == _LIST and parent == _ROOT:
                    key_start, key_stop = keys[index, 0], keys[index, 1]
                if known == len(names) or used + MAX_PREFIX_BYTES + 16 + key_stop - key_start > len(text):
                    return 0
                prefix = (-1, -1) if parent == _ROOT else (int(names[parent, _FROM]), int(names[parent, _TO]))
                numbered = index if holder == _LIST and parent != _ROOT else -1
                end = _spell_name(text, used, prefix, data, (key_start, key_stop), numbered)
                slot = _slot(slots, names, text, used, end)
                if not slots[slot]:
                    names[known, _FROM], names[known, _TO], names[known, _ROW] = used, end, -1
                    slots[slot], text[end], known, used = known, NAME_END, known + 1, end + 1
                guess = names[name, _NEXT] = np.uint32(slots[slot])
                names[guess, _PARENT], names[guess, _INDEX] = parent, index if holder == _LIST else -1
                names[guess, _KEY] = names[guess, _FROM] + (0 if parent == _ROOT else prefix[1] - prefix[0] + 1)
            name = np.uint32(guess)
            index += 1

            kind, number, start, at = _token(data, at)
            if kind == _NULL:
                continue
            fields += 1
            members = 0
            if why:  # The rest of a refused event is only stepped over.
                if kind >= _LIST:
                    holder, size = _LIST, size + int(number) * (2 if kind == _OBJECT else 1)
                continue
            if kind == _LIST:
                ahead, found = at, _NULL
                for _ in range(int(number)):
                    found, _, member_start, ahead = _token(data, ahead)
                    if found == TEXT:
                        members += 1
                        cell = cells + members
                        table[cell, NAME], table[cell, KIND] = name, MEMBER
                        table[cell, START], table[cell, STOP] = member_start, ahead
                    elif found != _NULL:
                        members = 0
                        break
                if members:
                    kind, number, at, fields = SET, float(members), ahead, fields + members
            if fields > MAX_FIELDS:
                why = _TOO_MANY
            elif kind >= _LIST and depth + 1 == MAX_DEPTH:
                why = _TOO_DEEP
            elif kind >= _LIST and names[name, _TO] - names[name, _FROM] > MAX_PREFIX_BYTES:
                why = _TOO_LONG
            if why:
                size = (size - index) * (2 if holder == _OBJECT else 1)
                size += int(number) * (2 if kind == _OBJECT else 1 if kind == _LIST else 0)
                for level in range(depth):
                    size += (stack[level, 1] - stack[level, 2]) * (2 if stack[level, 0] == _OBJECT else 1)
                holder, index, depth = _LIST, 0, 0
            elif kind >= _LIST:
                stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = holder, size, index, parent
                holder, size, index, parent, depth = kind, int(number), 0, name, depth + 1
            else:
                if names[name, _ROW] == row:
                    kind = CLASH
                names[name, _ROW] = row
                names[name, _KINDS] |= kind
                names[name, _COUNT] += 1
                table[cells, NAME], table[cells, KIND], table[cells, START], table[cells, STOP] = name, kind, start, at
                numbers[cells] = number
                cells += 1 + members
        if why:
            refusals[row], cells = why, offsets[row]
        offsets[row + 1] = cells
    return known
