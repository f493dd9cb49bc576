"""Splits ARFF lines into values and puts each where its attribute says, in compiled code.

As in Weka, commas and white space both separate values, and either kind of quote holds backslash escapes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_number
from streamreg_base.grid import NULL_BOUNDS
from streamreg_base.hash_table import ABSENT, Table, find, index_at
from streamreg_base.hashing import Keys, absorb, finish
from streamreg_base.rows import Floats
from streamreg_connectors.formats.spans import Bytes, Ints, byte_at, padded, word_end
from streamreg_connectors.formats.sparse_text_tokens import word_value

UNUSED, NUMBER, NOMINAL, TEXT, SPELLED_NUMBER, SPARSE_NUMBER, SPARSE_NOMINAL = range(7)
"""How an attribute is read. SPELLED_NUMBER keeps its text. The sparse two share a map; the others get a column each."""
KIND, PLACE, FIRST_VALUE = range(3)
"""The columns of `Attributes.table`. PLACE is the row in its kind's grid, or its first key in the map: `NAME=?`."""
MISSING = -1
"""In place of a nominal value's index."""
NOT_NUMBER, UNDECLARED, COUNT, UNCLOSED, INDEX, WEIGHT = range(1, 7)
"""A row's problem."""

_END, _WORD, _QUOTED, _OPENING, _CLOSING, _BROKEN = range(6)
_SPACE, _COMMA, _OPEN, _CLOSE, _PERCENT, _APOSTROPHE, _QUOTE, _BACKSLASH, _QUESTION, _ZERO = b" ,{}%'\"\\?0"
_ESCAPED = np.arange(256, dtype=np.uint8)
_ESCAPED[list(b"abfnrtv")] = list(b"\a\b\f\n\r\t\v")


class Attributes(NamedTuple):
    table: NDArray[np.int64]
    values: Table
    """Numbers all the nominal values in order. An attribute's begin at its FIRST_VALUE."""


class Instances(NamedTuple):
    """The grids have a row for each attribute and a column for each line."""

    numbers: Floats
    nominals: Ints
    bounds: Ints
    """The start and stop of each text."""
    keys: Ints
    values: Floats
    entry_offsets: Ints
    """The map of sparse features."""
    weights: Floats
    problems: NDArray[np.int64]
    """For each line: its problem or 0, the attribute or the number of values, and the bounds of the text at fault."""


def words_of(line: bytes) -> list[bytes | int]:
    """A header line's words, with each brace as its byte. Raises `ValueError` if a quote is not closed."""
    text, found = padded(np.frombuffer(line, np.uint8)), np.empty((len(line) + 1, 3), np.int64)
    tokens = found[: _split(text, len(line), found)].tolist()
    if tokens and tokens[-1][0] == _BROKEN:
        raise ValueError("a quote is not closed")
    line = text.tobytes()
    return [line[start:stop] if kind <= _QUOTED else line[start] for kind, start, stop in tokens]


@jitable
def _token(text: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """The next token's kind and bounds, and what follows it. Escapes are undone in place."""
    while at < end and (byte_at(text, at) <= _SPACE or byte_at(text, at) == _COMMA):
        at += 1
    byte = byte_at(text, at)
    if at >= end or byte == _PERCENT:
        return _END, end, end, end
    if byte in (_OPEN, _CLOSE):
        return _OPENING if byte == _OPEN else _CLOSING, at, at + 1, at + 1
    if byte in (_APOSTROPHE, _QUOTE):
        return _quoted(text, at, end)
    stop = word_end(text, at, _COMMA, _OPEN, _CLOSE)
    return _WORD, at, stop, stop


@jitable
def _quoted(text: Bytes, opening: int, end: int) -> tuple[int, int, int, int]:
    at = stop = opening + 1
    while at < end and text[at] != text[opening]:
        byte, at = i64(text[at]), at + 1
        if byte == _BACKSLASH:
            first, byte = at, 0
            while at < first + 3 and _ZERO <= text[at] < _ZERO + 8 and byte < 16:  # Octal, for control characters.
                byte, at = 8 * byte + i64(text[at]) - _ZERO, at + 1
            if at == first:
                byte, at = i64(_ESCAPED[text[at]]), at + 1
        text[stop] = byte
        stop += 1
    return _QUOTED if at < end else _BROKEN, opening + 1, stop, at + 1


@compiled
def _split(text: Bytes, end: int, found: NDArray[np.int64]) -> int:
    at = count = 0
    while True:
        kind, start, stop, at = _token(text, at, end)
        if kind == _END:
            return count
        found[count, 0], found[count, 1], found[count, 2] = kind, start, stop
        count += 1


@jitable
def _key_of(attribute: int, text: Bytes, start: int, stop: int) -> np.uint64:
    """Two attributes may declare the same value, so each hashes from a state of its own."""
    return finish(absorb(finish(u64(attribute)), text, start, stop))


@compiled
def hash_values(text: Bytes, offsets: Ints, owners: NDArray[np.int64], keys: Keys) -> None:
    for value in range(len(keys)):
        keys[value] = _key_of(owners[value], text, i64(offsets[value]), i64(offsets[value + 1]))


@jitable
def _store(
    attributes: Attributes, attribute: int, text: Bytes, start: int, stop: int, known: bool, out: Instances, row: int
) -> int:
    """Returns the value's problem, or 0."""
    kind, place = attributes.table[u64(attribute), KIND], attributes.table[u64(attribute), PLACE]
    number, index = math.nan, MISSING
    if known and kind in (NUMBER, SPELLED_NUMBER, SPARSE_NUMBER):
        number = scan_number(text, start, stop)
        if number != number:
            number = word_value(text, start, stop)
            if number != number:
                return NOT_NUMBER
            number = number or math.nan
    elif known and kind in (NOMINAL, SPARSE_NOMINAL):
        index = index_at(attributes.values, find(attributes.values, _key_of(attribute, text, start, stop)))
        if index == ABSENT:
            return UNDECLARED
        index -= attributes.table[u64(attribute), FIRST_VALUE]
    if kind == NUMBER:
        out.numbers[u64(place), u64(row)] = number
    elif kind == NOMINAL:
        out.nominals[u64(place), u64(row)] = index
    elif kind in (TEXT, SPELLED_NUMBER):
        out.bounds[place, row, 0], out.bounds[place, row, 1] = (start, stop) if known else NULL_BOUNDS
    elif kind != UNUSED and index != 0 and number != 0:
        entry, is_number = out.entry_offsets[row + 1], number == number
        out.keys[entry], out.values[entry] = (place + 1, number) if is_number else (place + max(index, 0), 1.0)
        out.entry_offsets[row + 1] = entry + 1
    return 0


@jitable
def _instance(
    attributes: Attributes, text: Bytes, at: int, end: int, last_rows: Ints, out: Instances, row: int
) -> tuple[int, int, int, int]:
    """Returns the line's row of `problems`."""
    width, attribute, is_sparse, awaits_value, fault = len(attributes.table), -1, False, False, (0, 0, 0, 0)
    while True:
        kind, start, stop, at = _token(text, at, end)
        if kind == _OPENING and attribute < 0 and not is_sparse:
            is_sparse = True
        elif kind > _QUOTED or kind == _END:
            break
        elif is_sparse and not awaits_value:
            index = scan_number(text, start, stop)
            if not 0 <= index < width or index != i64(index) or last_rows[i64(index)] == row:
                return INDEX, width, start, stop
            attribute, awaits_value = i64(index), True
            last_rows[attribute] = row
        else:
            attribute, awaits_value = attribute + (not is_sparse), False
            known = kind == _QUOTED or stop != start + 1 or byte_at(text, start) != _QUESTION
            if attribute < width and not fault[0]:
                problem = _store(attributes, attribute, text, start, stop, known, out, row)
                fault = problem, attribute, start, stop
    if kind == _BROKEN or awaits_value or is_sparse != (kind == _CLOSING):
        return UNCLOSED, 0, 0, 0
    if not is_sparse and attribute + 1 != width:  # It explains more than the value that it put out of place.
        return COUNT, attribute + 1, 0, 0
    if is_sparse:
        kind, start, stop, at = _token(text, at, end)
    if kind != _END:
        _, first, last, at = _token(text, at, end)
        out.weights[row] = weight = scan_number(text, first, last)
        closing, _, _, at = _token(text, at, end)
        if kind != _OPENING or weight != weight or closing != _CLOSING or _token(text, at, end)[0] != _END:
            return WEIGHT, 0, start, end
    return fault


@compiled
def read_instances(
    attributes: Attributes, text: Bytes, offsets: NDArray[np.int64], last_rows: Ints, out: Instances
) -> None:
    """The grids must be filled with what omitted values mean. `last_rows` is room to notice a repeated index."""
    for row in range(len(offsets) - 1):
        out.entry_offsets[row + 1], found = out.entry_offsets[row], out.problems[row]
        found[0], found[1], found[2], found[3] = _instance(
            attributes, text, offsets[row], offsets[row + 1] - 1, last_rows, out, row
        )
