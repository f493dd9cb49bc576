"""Checks JSON objects and flattens them into named cells of text, in one compiled pass.

No library does this for each record alone without the GIL. The tests hold it equal to Python's `json`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import to_strings
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.errors import UsageError
from streamreg_connectors.formats.framing import find
from streamreg_connectors.formats.joining import join_spans
from streamreg_connectors.formats.json_names import (
    LAST_ROW,
    LENGTH,
    NEXT,
    NO_KEY,
    ROOT,
    SETS,
    VALUES,
    NameTree,
    add_name,
    find_name,
    guess_name,
)
from streamreg_connectors.formats.json_template import (
    MEMBERS,
    NAME,
    START,
    STOP,
    follow_template,
    take_template,
    template_room,
)
from streamreg_connectors.formats.json_tokens import (
    INVALID,
    first_bytes,
    is_missing,
    is_value,
    mark_numbers,
    number_size,
    read_string,
    skip_spaces,
)
from streamreg_connectors.formats.spans import Bytes, Ints, byte_at, count_bytes, padded, spell, word_end
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Records

MAX_DEPTH = 64
MAX_FIELDS = 250_000
MAX_PREFIX_BYTES = 256
"""Every member repeats the name of its object or list, so a long one would multiply the event's size."""

FINE, REPEATS, MALFORMED, TOO_DEEP, TOO_MANY, TOO_LONG, _NO_ROOM = range(7)
"""A row's verdict. Only the first two have cells; under REPEATS, two of its members have one name."""

NO_CELL = 0
"""Cell 0 is empty and belongs to no event, so it can stand for a missing value."""

_QUOTE, _COMMA, _COLON, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST, _BACKSLASH = b'",:{}[]\\'
_BOM = u64(int.from_bytes(b"\xef\xbb\xbf", "little"))
_IN_OBJECT = -1
_MAX_PAUSE = 256
FEWEST_FOR_TEMPLATE = 256
"""Smaller batches use no template, so a job with only those need not wait for its code to compile."""


class JsonCells(NamedTuple):
    text: Bytes
    table: Ints
    """NAME, START, STOP and MEMBERS of each cell."""
    row_offsets: Ints
    names: NameTree
    verdicts: NDArray[np.uint8]
    is_ascii: bool
    is_uniform: bool = False
    """All rows have the first one's names, in its order."""


def flatten(records: Records) -> JsonCells:
    if len(records.data) >> 31:
        raise UsageError(f"{records.rows:,} events take over 2 GiB; pass fewer at a time")
    text = padded(records.data)
    counts, rows = count_bytes(text), records.rows
    # A comma comes before each cell but a row's first.
    table, offsets = np.empty((counts.commas + rows + 1, 4), np.int32), np.empty(rows + 1, np.int32)
    stack, garbled, room = np.empty((MAX_DEPTH, 2), np.int64), not_utf8(records) if counts.not_ascii else [], 1 << 10
    marks, is_ascii = np.zeros((len(text) - 1) // 64 + 1, np.uint64), not (counts.not_ascii or counts.backslashes)
    inputs = *records, text, stack, *template_room(), marks[:-1], marks.view(np.uint8)
    while True:
        names, verdicts = NameTree.with_room(room), np.zeros(rows, np.uint8)
        verdicts[garbled] = MALFORMED
        arrays = *inputs, table, table.ravel(), offsets, *names, verdicts
        if (read_singly := _flatten(*arrays)) >= 0:
            return JsonCells(text, table[: offsets[-1]], offsets, names, verdicts, is_ascii, read_singly == 1 < rows)
        text[: len(records.data)], room = records.data, 16 * room


def texts_at(cells: JsonCells, chosen: Ints) -> pa.Array:
    """The text of each chosen cell; null for NO_CELL."""
    joined, offsets, _ = join_spans(cells.text, cells.table.take(chosen, axis=0)[:, START : STOP + 1])
    return to_strings(joined, offsets, chosen != NO_CELL)


@jitable
def _put(table: Ints, cell: int, name: int, start: int, stop: int) -> int:
    at = u64(cell)
    table[at, NAME], table[at, START], table[at, STOP], table[at, MEMBERS] = name, start, stop, 0
    return cell + 1


@jitable
def _read_name(
    text: Bytes, start: int, names: NameTree, previous: int, parent: int, index: int, room: int
) -> tuple[int, int, int]:
    """The name of the member at `start`, where its value starts, and how many dotted parts its key has."""
    name, at, dots, key, head, size = ROOT, start, 0, NO_KEY, u64(0), 0
    if index != _IN_OBJECT:
        head, size = spell(index)
    elif byte_at(text, start) != _QUOTE:
        return ROOT, INVALID, 0
    else:
        key = start + 1
        name, at = guess_name(names, previous, parent, text, key)
        if name == ROOT:
            stop, at = read_string(text, key)
            if at == INVALID:
                return ROOT, INVALID, 0
            head, size = first_bytes(text, key, stop - key), stop - key
    if name == ROOT:
        name = find_name(names, parent, head, text, key, size)
        as_spelled = key != NO_KEY and at == key + size + 1  # A key with escapes cannot be guessed.
        names.table[u64(previous), NEXT] = name if as_spelled else ROOT
        if name == ROOT:
            name, dots = add_name(names, parent, head, text, key, size, room)
    if index == _IN_OBJECT:
        at = skip_spaces(text, at)
        at = skip_spaces(text, at + 1) if byte_at(text, at) == _COLON else INVALID
    return name, at, 1 + dots


@jitable
def _read_object(
    text: Bytes, marks: Bytes, at: int, row: int, stack: NDArray[np.int64], names: NameTree, table: Ints, cell: int
) -> tuple[int, int, int]:
    """From the first member of an event on. Returns the verdict, what follows the object, and the next cell."""
    verdict, depth, room, parent, name = FINE, 0, MAX_FIELDS, ROOT, ROOT
    index = _IN_OBJECT  # Or that of the list's next member.
    first = NO_CELL  # Or the first of the list's cells, while all are strings.
    while True:
        name, at, parts = _read_name(text, at, names, name, parent, index, room)
        if at == INVALID or name == ROOT:
            return MALFORMED if at == INVALID else _NO_ROOM, at, cell
        room, index = room - parts, index + (index != _IN_OBJECT)
        if room < 0:
            return TOO_MANY, at, cell
        known = names.table[u64(name)]
        verdict, known[LAST_ROW] = REPEATS if known[LAST_ROW] == row else verdict, row

        start, byte = at, byte_at(text, at)
        if byte == _QUOTE:
            stop, at = read_string(text, start + 1)
            if at == INVALID:
                return MALFORMED, at, cell
            cell = _put(table, cell, name, start + 1, stop)
        elif byte in (_OPEN, _OPEN_LIST):
            at = skip_spaces(text, at + 1)
            if byte_at(text, at) != (_CLOSE if byte == _OPEN else _CLOSE_LIST):
                if depth + 1 == MAX_DEPTH or known[LENGTH] > MAX_PREFIX_BYTES:
                    return TOO_DEEP if depth + 1 == MAX_DEPTH else TOO_LONG, at, cell
                stack[u64(depth), 0], stack[u64(depth), 1], depth, parent = parent, index, depth + 1, name
                index, first = (_IN_OBJECT, NO_CELL) if byte == _OPEN else (0, cell)
                continue
            at += 1
        else:
            at = word_end(text, start, _COMMA, _CLOSE, _CLOSE_LIST)  # The next token need not wait for the check.
            if 0 < number_size(marks, start) == at - start or is_value(text, start, at):
                cell, first = _put(table, cell, name, start, at), NO_CELL
            elif not is_missing(text, start, at):
                return MALFORMED, at, cell

        at = skip_spaces(text, at)
        while byte_at(text, at) != _COMMA:
            if byte_at(text, at) != (_CLOSE if index == _IN_OBJECT else _CLOSE_LIST):
                return MALFORMED, at, cell
            if depth == 0:
                return verdict, at + 1, cell
            for member in range(first, cell if first != NO_CELL else first):
                table[u64(member), NAME], table[u64(member), MEMBERS] = parent, cell - first if member == first else -1
            at, depth, first = skip_spaces(text, at + 1), depth - 1, NO_CELL
            parent, index = stack[u64(depth), 0], stack[u64(depth), 1]
        at = skip_spaces(text, at + 1)


@jitable
def _read_event(
    text: Bytes,
    marks: Bytes,
    start: int,
    end: int,
    row: int,
    stack: NDArray[np.int64],
    names: NameTree,
    table: Ints,
    first: int,
) -> tuple[int, int]:
    """Returns the verdict and the next cell."""
    at = skip_spaces(text, start + 3 * (first_bytes(text, start, 3) == _BOM))
    if text[at] != _OPEN:
        return MALFORMED, first
    at = skip_spaces(text, at + 1)
    if text[at] == _CLOSE:
        verdict, at, cell = FINE, at + 1, first
    else:
        verdict, at, cell = _read_object(text, marks, at, row, stack, names, table, first)
    if verdict > REPEATS:
        return verdict, first
    return (verdict, cell) if skip_spaces(text, at) == end else (MALFORMED, first)


@jitable
def _count_names(table: Ints, first: int, last: int, known: NDArray[np.int64], times: int) -> None:
    for cell in range(u64(first), u64(last)):
        if table[cell, MEMBERS] >= 0:
            known[np.uint32(table[cell, NAME]), u64(SETS if table[cell, MEMBERS] else VALUES)] += times


@compiled
def _flatten(
    source: Bytes,
    bounds: NDArray[np.int64],
    text: Bytes,
    stack: NDArray[np.int64],
    pieces: NDArray[np.int64],
    commas: Ints,
    mark_words: NDArray[np.uint64],
    marks: Bytes,
    table: Ints,
    flat_table: Ints,
    offsets: Ints,
    known: NDArray[np.int64],
    slots: Ints,
    verdicts: NDArray[np.uint8],
) -> int:
    """Returns how many events followed no template, or -1 if the names do not fit.

    `text` is a copy of `source` to work in. `marks` and `flat_table` are views of the arrays before them.
    """
    names, rows = NameTree(known, slots), len(verdicts)
    mark_numbers(text, mark_words)
    offsets[0] = _put(table, NO_CELL, ROOT, 0, 0)
    model = count = 0  # The template's first cell, and how many it has.
    row = misses = read_singly = garbled = 0
    paused_until = 0 if rows >= FEWEST_FOR_TEMPLATE else rows
    while row < rows:
        while garbled < rows and (garbled < row or verdicts[garbled] == FINE):
            garbled += 1
        first, tries = i64(offsets[row]), paused_until <= row < garbled
        if tries and count:
            alike = follow_template(
                pieces, commas, text, marks, bounds[row : garbled + 1], flat_table, model, first, count
            )
            if alike:
                _count_names(table, model, model + count, known, alike)
                for _ in range(alike):
                    first, row = first + count, row + 1
                    offsets[row] = first
                misses, tries = 0, row < garbled
                if row == rows:
                    break
        start, end, cell = bounds[row], bounds[row + 1] - 1, first
        text[end] = 0
        if row != garbled:
            verdicts[row], cell = _read_event(text, marks, start, end, row, stack, names, table, first)
            if verdicts[row] == _NO_ROOM:
                return -1
        _count_names(table, first, cell, known, 1)
        misses += tries
        # One odd event leaves the template as it is. Where events are seldom alike, it is seldom tried.
        if tries and (misses > 1 or not count):
            paused_until = row + min(misses * misses // 8, _MAX_PAUSE)
            if verdicts[row] == FINE and cell > first and find(source, _BACKSLASH, start, end) == end:
                model = first
                count = (cell - first) * take_template(pieces, text, start, end, flat_table, first, cell - first)
        offsets[row + 1], row, read_singly = cell, row + 1, read_singly + 1
    return read_singly
