"""Reads a JSON event that differs from an earlier one only in its values, as most of a stream's events do.

The template is that event's text between its values: keys, quotes, brackets and commas. An event that is those same
pieces, with a valid value of the same sort after each, has the same names. The commas tell where to look, so that no
value has to wait for the one before it.
"""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import i64, jitable, u64
from streamreg_base.decimals import word_at
from streamreg_base.deferred import deferred
from streamreg_connectors.formats.json_tokens import first_bytes, is_value, number_size, plain_end
from streamreg_connectors.formats.spans import RUN, Bytes, Ints, byte_at, first_bits, list_ones, within_64

NAME, START, STOP, MEMBERS = range(4)
"""A cell's row. MEMBERS is 0 for a single value; in a list of strings, or set, its size for the first and else -1."""

_MAX_COMMAS = 2048
_QUOTE, _COMMA = b'",'
# The columns of a piece's row. It is _SIZE bytes of the text from _FROM on, and _HEAD and _MASK cache the first eight.
# Its first comma is _LEAD bytes in, and follows _COMMAS others in the event. The last piece takes the end for one.
_FROM, _SIZE, _HEAD, _MASK, _LEAD, _COMMAS, _BEFORE_STRING = range(7)
_PIECE, _CELL = 7, 4
"""The lengths of a row. Both tables are passed flat."""


def template_room() -> tuple[NDArray[np.int64], Ints]:
    """For its pieces, and for the places of an event's commas."""
    return np.empty((_MAX_COMMAS + 2) * _PIECE, np.int64), np.empty(_MAX_COMMAS + 64 + RUN, np.int32)


@deferred
def take_template(
    pieces: NDArray[np.int64], text: Bytes, start: int, end: int, table: Ints, first: int, count: int
) -> bool:
    """From an event without escapes, whose `count` cells begin at `first`. False if it is too large."""
    commas = 0
    for index in range(count + 1 if count <= _MAX_COMMAS else 0):
        piece, cell = pieces[index * _PIECE :], (first + index) * _CELL
        stop = i64(table[cell + START]) if index < count else end
        piece[_FROM], piece[_SIZE], piece[_BEFORE_STRING] = start, stop - start, byte_at(text, stop - 1) == _QUOTE
        piece[_HEAD], piece[_MASK] = first_bytes(text, start, stop - start), first_bits(8 * (stop - start))
        piece[_LEAD], piece[_COMMAS] = stop - start, commas
        for at in range(start, stop):
            if byte_at(text, at) == _COMMA:
                piece[_LEAD], commas = min(piece[_LEAD], at - start), commas + 1
        if index == count:
            piece[_LEAD], piece[_COMMAS] = stop - start, commas
        else:
            start = i64(table[cell + STOP])
    return max(count, commas) <= _MAX_COMMAS


@deferred
def follow_template(
    pieces: NDArray[np.int64],
    commas: Ints,
    text: Bytes,
    marks: Bytes,
    bounds: NDArray[np.int64],
    table: Ints,
    model: int,
    first: int,
    count: int,
) -> int:
    """How many of the events between these `bounds` fit, up to the first that does not.

    Their cells are written from `first` on, and named as the template's `count` cells from `model` on.
    """
    for row in range(len(bounds) - 1):
        at, end, found = bounds[row], bounds[row + 1] - 1, 0
        text[u64(end)] = 0
        for block in range(at, end, 64):
            if found <= _MAX_COMMAS:
                own = within_64(text, block, _COMMA, _COMMA) & first_bits(end - block)
                found = list_ones(own, block, commas, found)
        if found != pieces[count * _PIECE + _COMMAS]:
            return row
        commas[found] = end
        for index in range(count):
            piece, cell, like = index * _PIECE, (first + index) * _CELL, (model + index) * _CELL
            start = at + pieces[u64(piece + _SIZE)]
            if start > end or not _is_piece(pieces, piece, text, at):
                return row
            at = commas[u64(pieces[u64(piece + _PIECE + _COMMAS)])] - pieces[u64(piece + _PIECE + _LEAD)]
            if pieces[u64(piece + _BEFORE_STRING)]:
                if plain_end(text, start) != at:
                    return row
            elif at <= start or not (number_size(marks, start) == at - start or is_value(text, start, at)):
                return row
            table[u64(cell + NAME)], table[u64(cell + MEMBERS)] = table[u64(like + NAME)], table[u64(like + MEMBERS)]
            table[u64(cell + START)], table[u64(cell + STOP)] = start, at
        if not _is_piece(pieces, count * _PIECE, text, at):
            return row
        first += count
    return len(bounds) - 1


@jitable
def _is_piece(pieces: NDArray[np.int64], piece: int, text: Bytes, at: int) -> bool:
    if i64(word_at(text, at)) & pieces[u64(piece + _MASK)] != pieces[u64(piece + _HEAD)]:
        return False
    size, done = pieces[u64(piece + _SIZE)], 8
    while done < size:
        own = pieces[u64(piece + _FROM)] + done
        if first_bytes(text, at + done, size - done) != first_bytes(text, own, size - done):
            return False
        done += 8
    return True
