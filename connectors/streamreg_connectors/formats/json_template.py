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
from streamreg_connectors.formats.json_tokens import first_bytes, is_value, plain_end
from streamreg_connectors.formats.spans import RUN, Bytes, Ints, byte_at, first_bits, list_ones, within_16, within_64

NAME, START, STOP, MEMBERS = range(4)
"""A cell's row. MEMBERS is 0 for a single value; in a list of strings, or set, its size for the first and else -1."""

_MAX_COMMAS = 2048
_QUOTE, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b'",-.09'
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
    at: int,
    end: int,
    table: Ints,
    model: int,
    first: int,
    count: int,
) -> bool:
    """Whether an event fits. If so its cells are written from `first` on, named as the template's from `model` on."""
    found = 0
    for block in range(at, end, 64):
        if found <= _MAX_COMMAS:
            found = list_ones(within_64(text, block, _COMMA, _COMMA) & first_bits(end - block), block, commas, found)
    if found != pieces[count * _PIECE + _COMMAS]:
        return False
    commas[found] = end
    for index in range(count + 1):
        piece, cell, like = index * _PIECE, (first + index) * _CELL, (model + index) * _CELL
        size = pieces[u64(piece + _SIZE)]
        start = at + size
        if start > end or i64(word_at(text, at)) & pieces[u64(piece + _MASK)] != pieces[u64(piece + _HEAD)]:
            return False
        done = 8
        while done < size:
            own = pieces[u64(piece + _FROM)] + done
            if first_bytes(text, at + done, size - done) != first_bytes(text, own, size - done):
                return False
            done += 8
        if index == count:
            break
        at = commas[u64(pieces[u64(piece + _PIECE + _COMMAS)])] - pieces[u64(piece + _PIECE + _LEAD)]
        if pieces[u64(piece + _BEFORE_STRING)]:
            if plain_end(text, start) != at:
                return False
        elif at <= start or not (_is_short_number(text, start, at) or is_value(text, start, at)):
            return False
        table[u64(cell + NAME)], table[u64(cell + MEMBERS)] = table[u64(like + NAME)], table[u64(like + MEMBERS)]
        table[u64(cell + START)], table[u64(cell + STOP)] = start, at
    return True


@jitable
def _is_short_number(text: Bytes, start: int, stop: int) -> bool:
    """A quicker `is_value`, for numbers of up to 16 bytes without an exponent. Each bit stands for a byte."""
    own, digits = first_bits(stop - start), within_16(text, start, _ZERO, _NINE)
    sign, point = u64(byte_at(text, start) == _MINUS), within_16(text, start, _POINT, _POINT) & own
    lead, last = sign + u64(1), own ^ own >> u64(1)
    wrong = own & ~(digits | point | sign) | point & (point - u64(1)) | (lead | last) & ~(digits & own)
    padded = (within_16(text, start, _ZERO, _ZERO) & lead) << u64(1) & digits & own
    return bool(wrong | padded == 0)
