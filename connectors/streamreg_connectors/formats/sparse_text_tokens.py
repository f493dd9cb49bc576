"""Splits lines of Vowpal Wabbit or LIBSVM text into labels, weights, tags and features, in compiled code."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.cells import lower
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_number
from streamreg_base.rows import Floats
from streamreg_connectors.formats.framing import find
from streamreg_connectors.formats.spans import (
    PADDING,
    Bytes,
    Ints,
    append,
    byte_at,
    digits_end,
    padded,
    put_digits,
    word_end,
)
from streamreg_connectors.records import Records

MAX_NAMESPACE_BYTES = 256
"""Every key repeats its namespace, so a long one would multiply the line's size."""

_NO_BAR, _LABEL, _WEIGHT, _OFFSET, _VALUE, _PAIR, _NAMESPACE, _EMPTY = range(1, 9)
PROBLEMS = {
    _NO_BAR: ("invalid_line", "the line has no | before its features"),
    _LABEL: ("invalid_line", "{} is not a label, a weight and a tag; labels with costs are not supported"),
    _WEIGHT: ("invalid_line", "the importance weight {} is not a number; a tag must touch the | or start with '"),
    _OFFSET: ("invalid_line", "{} follows the weight, but an initial prediction is not supported"),
    _VALUE: ("invalid_line", "{} has no number after its colon"),
    _PAIR: ("invalid_line", "{} is not an index and a value, such as 7:0.5"),
    _NAMESPACE: ("name_too_long", f"the namespace {{}} is longer than {MAX_NAMESPACE_BYTES} bytes"),
    _EMPTY: ("empty", "the line holds no event"),
}
_SPACE, _BAR, _COLON, _HASH, _APOSTROPHE, _CARET, _ZERO, _NINE, _PLUS, _MINUS = b" |:#'^09+-"
_NAN, _INF, _INFINITY, _QID = (int.from_bytes(word) for word in (b"nan", b"inf", b"infinity", b"qid"))
_NO_ROOM = -1


class Tokens(NamedTuple):
    """Texts lie end to end, between their offsets. An absent label or tag is empty, and an absent weight is NaN."""

    labels: Bytes
    label_offsets: Ints
    tags: Bytes
    tag_offsets: Ints
    weights: Floats
    keys: Bytes
    key_offsets: Ints
    values: Floats
    row_offsets: Ints
    problems: NDArray[np.int64]
    """For each row: a key of PROBLEMS or 0, and the start and stop of the text at fault."""


def tokenise(records: Records, vowpal: bool) -> Tokens:
    data, offsets = padded(records.data), records.offsets
    size, rows, key_bytes = len(data), records.rows, 2 * len(data) + 1024
    most = np.count_nonzero(records.data <= _SPACE)  # Each feature follows a space or a line end.
    while True:
        tokens = Tokens(
            labels=np.empty(size, np.uint8),
            label_offsets=np.zeros(rows + 1, np.int32),
            tags=np.empty(size, np.uint8),
            tag_offsets=np.zeros(rows + 1, np.int32),
            weights=np.full(rows, math.nan),
            keys=np.empty(key_bytes, np.uint8),
            key_offsets=np.empty(most + 1, np.int32),
            values=np.empty(most),
            row_offsets=np.zeros(rows + 1, np.int32),
            problems=np.zeros((rows, 3), np.int64),
        )
        if _tokenise(data, offsets, vowpal, tokens):
            break
        key_bytes *= 4
    count = tokens.row_offsets[-1]
    return tokens._replace(  # Copied, so that a queued batch does not keep the oversized buffers alive.
        labels=tokens.labels[: tokens.label_offsets[-1]].copy(),
        tags=tokens.tags[: tokens.tag_offsets[-1]].copy(),
        keys=tokens.keys[: tokens.key_offsets[count]].copy(),
        key_offsets=tokens.key_offsets[: count + 1],
        values=tokens.values[:count],
    )


@jitable
def _skip_spaces(data: Bytes, at: int, end: int) -> int:
    while at < end and byte_at(data, at) <= _SPACE:
        at += 1
    return at


@jitable
def _word_end(data: Bytes, at: int, end: int, stop: int, other_stop: int) -> int:
    return min(word_end(data, at, stop, other_stop, other_stop), end)


@jitable
def _folded(data: Bytes, start: int, stop: int) -> int:
    """A word of up to eight letters, in lower case, as one integer."""
    code = 0
    for at in range(start, stop if stop - start <= 8 else start):
        code = code << 8 | lower(i64(data[at]))
    return code


@jitable
def word_value(data: Bytes, start: int, stop: int) -> float:
    """An infinity if the word spells one, 0 for `nan`, and NaN for any other word."""
    word = _folded(data, start + (data[start] in (_PLUS, _MINUS)), stop)
    infinity = -math.inf if data[start] == _MINUS else math.inf
    return 0.0 if word == _NAN else infinity if word in (_INF, _INFINITY) else math.nan


@jitable
def _value(data: Bytes, start: int, stop: int) -> float:
    """A feature's value, or NaN if it is no number. `nan` is missing, which for a sparse feature is zero."""
    value = scan_number(data, start, stop)
    return value if value == value else word_value(data, start, stop)


@jitable
def _fail(tokens: Tokens, row: int, problem: int, start: int, stop: int) -> int:
    """Note the problem, and return the count of features without this row's."""
    tokens.problems[row, 0], tokens.problems[row, 1], tokens.problems[row, 2] = problem, start, stop
    return int(tokens.row_offsets[row])


@jitable
def _vowpal_head(data: Bytes, first: int, bar: int, tokens: Tokens, row: int) -> None:
    """What stands before the first bar: `label weight tag`, where a tag touches the bar or starts with a quote."""
    at, words = first, 0
    while at < bar:
        stop = _word_end(data, at, bar, _BAR, _BAR)
        after = _skip_spaces(data, stop, bar)
        if stop == bar or (after == bar and data[at] == _APOSTROPHE):
            start = at + (data[at] == _APOSTROPHE)
            tokens.tag_offsets[row + 1] = append(data, start, stop, tokens.tags, i64(tokens.tag_offsets[row]))
        elif words > 2 or _word_end(data, at, stop, _COLON, _COLON) < stop:
            _fail(tokens, row, _LABEL, first, bar)
            return
        elif words == 0:
            to = i64(tokens.label_offsets[row])
            tokens.label_offsets[row + 1] = append(data, at, stop, tokens.labels, to)
        else:
            number = scan_number(data, at, stop)
            if number != number or (words == 2 and number != 0):
                _fail(tokens, row, _WEIGHT if words == 1 else _OFFSET, at, stop)
                return
            if words == 1:
                tokens.weights[row] = number
        at, words = after, words + 1


@jitable
def _vowpal_line(data: Bytes, at: int, end: int, tokens: Tokens, row: int) -> int:
    """Returns the count of features up to and including this line's, as `_libsvm_line` does."""
    keys, count, first = tokens.keys, i64(tokens.row_offsets[row]), at
    at = find(data, _BAR, at, end)
    if at == end:
        return _fail(tokens, row, _NO_BAR, first, end)
    _vowpal_head(data, first, at, tokens, row)
    used, space_start, space_stop, scale, unnamed = i64(tokens.key_offsets[count]), at, at, 1.0, 0
    while at < end:
        opens = byte_at(data, at) == _BAR
        start = at + opens
        name_stop, at = _word_end(data, start, end, _BAR, _COLON), _word_end(data, start, end, _BAR, _BAR)
        value = 1.0
        if name_stop < at:
            value = _value(data, name_stop + 1, at)
            if value != value:
                if opens or at == name_stop + 1 or _PLUS <= data[name_stop + 1] <= _NINE:
                    return _fail(tokens, row, _VALUE, start, at)
                name_stop, value = at, 1.0  # `colour:red` is a category.
        if opens:
            if name_stop - start > MAX_NAMESPACE_BYTES:
                return _fail(tokens, row, _NAMESPACE, start, name_stop)
            space_start, space_stop, scale, unnamed = start, name_stop, value, 0
        elif value != 0 and scale != 0:
            if used + MAX_NAMESPACE_BYTES + PADDING + name_stop - start > len(keys):
                return _NO_ROOM
            if space_stop > space_start:
                used = append(data, space_start, space_stop, keys, used) + 1
                keys[u64(used - 1)] = _CARET
            used = append(data, start, name_stop, keys, used)
            if start == name_stop:
                used = put_digits(unnamed, keys, used)
            tokens.values[u64(count)] = value * scale
            count += 1
            tokens.key_offsets[u64(count)] = used
        unnamed += not opens and start == name_stop
        at = _skip_spaces(data, at, end)
    return count


@jitable
def _libsvm_line(data: Bytes, at: int, end: int, tokens: Tokens, row: int) -> int:
    count, first = i64(tokens.row_offsets[row]), at
    used = i64(tokens.key_offsets[count])
    if data[at] == _HASH:
        return _fail(tokens, row, _EMPTY, at, at)
    while at < end and byte_at(data, at) != _HASH:
        start, colon, at = at, digits_end(data, at), _word_end(data, at, end, _HASH, _HASH)
        if colon > start and byte_at(data, colon) == _COLON:
            value = _value(data, colon + 1, at)
            if value != value:
                return _fail(tokens, row, _VALUE, start, at)
            while byte_at(data, start) == _ZERO and start + 1 < colon:
                start += 1
            if value != 0:
                used = append(data, start, colon, tokens.keys, used)
                tokens.values[u64(count)] = value
                count += 1
                tokens.key_offsets[u64(count)] = used
        else:
            colon = _word_end(data, start, at, _COLON, _COLON)
            if colon == at and start == first:
                to = i64(tokens.label_offsets[row])
                tokens.label_offsets[row + 1] = append(data, start, at, tokens.labels, to)
            elif colon == at or _folded(data, start, colon) != _QID:
                return _fail(tokens, row, _PAIR, start, at)
        at = _skip_spaces(data, at, end)
    return count


@compiled
def _tokenise(data: Bytes, offsets: NDArray[np.int64], vowpal: bool, tokens: Tokens) -> bool:
    """False if the keys do not fit."""
    tokens.key_offsets[0] = 0
    for row in range(len(offsets) - 1):
        tokens.label_offsets[row + 1], tokens.tag_offsets[row + 1] = tokens.label_offsets[row], tokens.tag_offsets[row]
        end = offsets[row + 1] - 1
        start = _skip_spaces(data, offsets[row], end)
        if start == end:
            count = _fail(tokens, row, _EMPTY, start, end)
        elif vowpal:
            count = _vowpal_line(data, start, end, tokens, row)
        else:
            count = _libsvm_line(data, start, end, tokens, row)
        if count == _NO_ROOM:
            return False
        tokens.row_offsets[row + 1] = count
    return True
