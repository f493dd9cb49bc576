"""Flattens packed events into named cells."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.arrays import view
from streamreg_connectors.compiled import compiled, jitable
from streamreg_connectors.formats.json_names import COUNT, FROM, KINDS, LAST_ROW, ROOT, TO, Names, find_name, guess_name
from streamreg_connectors.formats.json_tokens import CLASH, LIST, MEMBER, NULL, OBJECT, SET, TEXT, skip, token
from streamreg_connectors.formats.spans import Bytes, Ints, i64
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

NAME, KIND, START, STOP = range(4)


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


def flatten(packed: list[bytes], rows: int, keys: tuple[str, ...] = ()) -> Cells:
    """The cells of `rows` events, each packed as a map, or as an array of the values of `keys`."""
    data = view(b"".join([*map(msgspec.msgpack.encode, keys), *packed]), np.uint8)
    # No cell is shorter than a byte, and the memory that is never written is never used.
    table, numbers = np.empty((len(data), 4), np.int32), np.empty(len(data), np.float64)
    offsets, refusals = np.zeros(rows + 1, np.int32), np.zeros(rows, np.int32)
    key_spans, stack = np.empty((len(keys), 2), np.int32), np.empty((MAX_DEPTH, 4), np.int32)
    room, done = 8, False
    while not done:
        room *= 16
        names = Names.with_room(room, 32 * room + len(data))
        done = _walk(data, key_spans, stack, names, table, numbers, offsets, refusals)
    faults = [Fault(row, *_REFUSALS[refusals[row]]) for row in refusals.nonzero()[0].tolist()]
    known, count = names.table[: names.table[ROOT, COUNT]], offsets[-1]
    name_offsets = np.zeros(len(known) + 1, np.int32)
    name_offsets[1:] = known[:, TO] + 1
    text = names.text[: name_offsets[-1]]
    return Cells(
        data, table[:count], numbers[:count], offsets, text, name_offsets, known[:, KINDS], known[:, COUNT], faults
    )


@jitable
def _put(table: Ints, cell: int, name: int, kind: int, start: int, stop: int) -> None:
    at = np.uint64(cell)
    table[at, NAME], table[at, KIND], table[at, START], table[at, STOP] = name, kind, start, stop


@jitable
def _put_members(table: Ints, cell: int, name: int, data: Bytes, at: int, size: int) -> tuple[int, int]:
    """If the list at `at` is a set, put its members after `cell`, and return their number and the list's end."""
    members, after = 0, at
    for _ in range(size):
        kind, _, start, after = token(data, after)
        if kind == TEXT:
            members += 1
            _put(table, cell + members, name, MEMBER, start, after)
        elif kind != NULL:
            return 0, at
    return members, after if members else at


@compiled
def _walk(
    data: Bytes,
    keys: Ints,
    stack: Ints,
    names: Names,
    table: Ints,
    numbers: NDArray[np.float64],
    offsets: Ints,
    refusals: Ints,
) -> bool:
    """False if the names do not fit."""
    at = cell = 0
    for index in range(len(keys)):
        _, _, keys[index, 0], at = token(data, at)
        keys[index, 1] = at

    for row in range(len(refusals)):
        event = at
        holder, number, _, at = token(data, at)
        size, index, parent, name, depth, fields = int(number), 0, ROOT, ROOT, 0, 0
        while index < size or depth:
            if index == size:
                depth -= 1
                holder, size, index, parent = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
                continue

            place, start, stop = index, -1, -1
            if holder == OBJECT:
                _, _, start, stop = token(data, at)
                place, at = -1, stop
            previous, name = name, guess_name(names, name, parent, place, data, start, stop)
            if name == ROOT:
                if holder == LIST and parent == ROOT:
                    start, stop = keys[index, 0], keys[index, 1]
                name = find_name(names, previous, parent, place, data, start, stop)
                if name == ROOT:
                    return False
            index += 1

            kind, number, start, at = token(data, at)
            if kind == NULL:
                continue
            members, known = 0, names.table[np.uint64(name)]
            if kind == LIST:
                members, at = _put_members(table, cell, name, data, at, int(number))
                kind, number = (SET, float(members)) if members else (kind, number)
            fields += 1 + members
            if fields > MAX_FIELDS:
                refusals[row] = _TOO_MANY
                break
            if kind in (LIST, OBJECT):
                if depth + 1 == MAX_DEPTH or known[TO] - known[FROM] > MAX_PREFIX_BYTES:
                    refusals[row] = _TOO_DEEP if depth + 1 == MAX_DEPTH else _TOO_LONG
                    break
                stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = holder, size, index, parent
                holder, size, index, parent, depth = kind, int(number), 0, name, depth + 1
                continue
            kind = CLASH if known[LAST_ROW] == row else kind
            known[LAST_ROW], known[KINDS], known[COUNT] = row, known[KINDS] | kind, known[COUNT] + 1
            _put(table, cell, name, kind, start, at)
            numbers[np.uint64(cell)] = number
            cell += 1 + members
        if refusals[row]:
            cell, at = i64(offsets[row]), skip(data, event)
        offsets[row + 1] = cell
    return True
