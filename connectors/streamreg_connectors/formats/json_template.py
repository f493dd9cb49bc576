"""Reads a JSON event that differs from an earlier one only in its values, as most of a stream's events do.

The template is that event's text between its values: keys, quotes, brackets and commas. An event that is those same
pieces, with a valid value of the same sort after each, has the same names. The commas tell where to look, so that no
value has to wait for the one before it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import i64, jitable, u64
from streamreg_base.decimals import word_at
from streamreg_connectors.formats.json_tokens import first_bytes, is_value, plain_end
from streamreg_connectors.formats.spans import RUN, Bytes, Ints, byte_at, first_bits, list_ones, within_64

NAME, START, STOP, MEMBERS = range(4)
"""A cell's row. MEMBERS is 0 for a single value; in a list of strings, or set, its size for the first and else -1."""

_MAX_COMMAS = 2048
_QUOTE, _COMMA = b'",'
# The columns of a piece's row. It is _SIZE bytes of the text from _FROM on, and _HEAD and _MASK cache the first eight.
# Its first comma is _LEAD bytes in, and follows _COMMAS others in the event. The last piece takes the end for one.
_FROM, _SIZE, _HEAD, _MASK, _LEAD, _COMMAS, _BEFORE_STRING = range(7)


class Template(NamedTuple):
    pieces: NDArray[np.int64]
    commas: Ints
    """Room for the places of an event's."""

    @classmethod
    def empty(cls) -> "Template":
        return cls(np.empty((_MAX_COMMAS + 2, 7), np.int64), np.empty(_MAX_COMMAS + 64 + RUN, np.int32))


@jitable
def take_template(template: Template, text: Bytes, start: int, end: int, table: Ints, first: int, count: int) -> bool:
    """From an event without escapes, whose `count` cells begin at `first`. False if it is too large."""
    commas = 0
    for index in range(min(count + 1, len(template.pieces))):
        piece, stop = template.pieces[index], i64(table[first + index, START]) if index < count else end
        piece[_FROM], piece[_SIZE], piece[_BEFORE_STRING] = start, stop - start, byte_at(text, stop - 1) == _QUOTE
        piece[_HEAD], piece[_MASK] = first_bytes(text, start, stop - start), first_bits(8 * (stop - start))
        piece[_LEAD], piece[_COMMAS] = stop - start, commas
        for at in range(start, stop):
            if byte_at(text, at) == _COMMA:
                piece[_LEAD], commas = min(piece[_LEAD], at - start), commas + 1
        if index == count:
            piece[_LEAD], piece[_COMMAS] = stop - start, commas
        else:
            start = i64(table[first + index, STOP])
    return count <= commas + 1 <= _MAX_COMMAS + 1


@jitable
def follow_template(
    template: Template, text: Bytes, at: int, end: int, table: Ints, model: int, first: int, count: int
) -> bool:
    """Whether an event fits. If so its cells are written from `first` on, named as the template's from `model` on."""
    (pieces, commas), found = template, 0
    for block in range(at, end, 64):
        if found <= _MAX_COMMAS:
            found = list_ones(within_64(text, block, _COMMA, _COMMA) & first_bits(end - block), block, commas, found)
    if found != pieces[count, _COMMAS]:
        return False
    commas[found] = end
    for index in range(u64(count + 1)):
        piece = pieces[index]
        start = at + piece[_SIZE]
        if start > end or i64(word_at(text, at)) & piece[_MASK] != piece[_HEAD]:
            return False
        for done in range(8, piece[_SIZE], 8):
            if first_bytes(text, at + done, start - at - done) != first_bytes(
                text, piece[_FROM] + done, start - at - done
            ):
                return False
        if index < u64(count):
            after = pieces[index + u64(1)]
            at = commas[u64(after[_COMMAS])] - after[_LEAD]
            if at < start or not (plain_end(text, start) == at if piece[_BEFORE_STRING] else is_value(text, start, at)):
                return False
            cell, like = table[u64(first) + index], table[u64(model) + index]
            cell[NAME], cell[START], cell[STOP], cell[MEMBERS] = like[NAME], start, at, like[MEMBERS]
    return True
