"""Splits lines of Vowpal Wabbit or LIBSVM text into labels, weights, tags and features, in compiled code."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.cells import lower
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_number, scan_short_number, word_at
from streamreg_base.rows import Floats
from streamreg_connectors.formats.framing import find
from streamreg_connectors.formats.spans import (
    PADDING,
    RUN,
    Bytes,
    Ints,
    append,
    byte_at,
    digits_end,
    first_bits,
    first_one,
    list_ones,
    put_digits,
    within_16,
    within_64,
)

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
_BAND_BYTES = 4096
"""Lines are split into words about this much at a time, so that the words stay in the cache."""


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


class _Words(NamedTuple):
    """Those of some lines. Each ends at a space, or before a sign: Vowpal Wabbit's `|` or LIBSVM's `#`."""

    starts: Ints
    stops: Ints
    colons: Ints
    """The first in the word, or else its stop."""
    after_colons: NDArray[np.uint64]
    numbers: Floats
    """What follows the colon, if that is a short and plain number; else NaN."""


def tokenise(data: Bytes, offsets: NDArray[np.int64], most: int, vowpal: bool) -> Tokens:
    """`data` is padded. It has at `most` as many features as spaces and line ends, since each follows one."""
    size, rows, key_bytes = len(data), len(offsets) - 1, len(data) + 1024
    room = _BAND_BYTES + np.diff(offsets).max(initial=0) + RUN + 1
    words = _Words(*(np.empty(room, kind) for kind in (np.int32, np.int32, np.int32, np.uint64, np.float64)))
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
        if _tokenise(data, offsets, vowpal, words, tokens):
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
def _split_words(data: Bytes, start: int, end: int, sign: int, words: _Words) -> None:
    """In passes whose steps do not wait for each other. One more start, `end`, follows the last word's."""
    starts, stops, colons, after_colons, numbers = words
    count = stopped = 0
    was_filled, has_colons = u64(0), u64(0)
    for at in range(start, end, 64):
        own = first_bits(end - at)
        filled, signs = ~within_64(data, at, 0, _SPACE) & own, within_64(data, at, sign, sign) & own
        goes_on, was_filled = filled << u64(1) | was_filled, filled >> u64(63)
        count = list_ones(filled & ~goes_on | signs, at, starts, count)
        stopped = list_ones(goes_on & (~filled | signs), at, stops, stopped)
        has_colons |= within_64(data, at, _COLON, _COLON)
    starts[count] = end
    if not has_colons:
        for word in range(count):
            colons[word] = stops[word]
        return
    for word in range(count):
        first, stop = i64(starts[word]), i64(stops[word])
        colon = min(first + first_one(within_16(data, first, _COLON, _COLON)), stop)
        if colon > first + 16:
            colon = find(data, _COLON, first + 16, stop)
        colons[word], after_colons[word] = colon, word_at(data, colon + 1)
    for word in range(count):
        numbers[word] = scan_short_number(after_colons[word], i64(stops[word]) - colons[word] - 1)


@jitable
def _word(words: _Words, word: int) -> tuple[int, int, int]:
    """Its start, its colon and its stop."""
    return i64(words.starts[u64(word)]), i64(words.colons[u64(word)]), i64(words.stops[u64(word)])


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
def _value(data: Bytes, words: _Words, word: int) -> float:
    """What follows a word's colon, or NaN if it is no number. `nan` is missing, which for a sparse feature is zero."""
    value: float = words.numbers[u64(word)]
    if value != value:
        _, colon, stop = _word(words, word)
        value = scan_number(data, colon + 1, stop)
        value = value if value == value else word_value(data, colon + 1, stop)
    return value


@jitable
def _fail(tokens: Tokens, row: int, problem: int, start: int, stop: int) -> int:
    """Note the problem, and return the count of features without this row's."""
    tokens.problems[row, 0], tokens.problems[row, 1], tokens.problems[row, 2] = problem, start, stop
    return int(tokens.row_offsets[row])


@jitable
def _vowpal_head(data: Bytes, words: _Words, first: int, last: int, tokens: Tokens, row: int) -> None:
    """The words before the first bar: `label weight tag`, where a tag touches the bar or starts with a quote."""
    bar = i64(words.starts[last])
    for word in range(first, last):
        at, colon, stop = _word(words, word)
        if stop == bar or (word + 1 == last and data[at] == _APOSTROPHE):
            start = at + (data[at] == _APOSTROPHE)
            tokens.tag_offsets[row + 1] = append(data, start, stop, tokens.tags, i64(tokens.tag_offsets[row]))
        elif word > first + 2 or colon < stop:
            _fail(tokens, row, _LABEL, i64(words.starts[first]), bar)
            return
        elif word == first:
            to = i64(tokens.label_offsets[row])
            tokens.label_offsets[row + 1] = append(data, at, stop, tokens.labels, to)
        else:
            number = scan_number(data, at, stop)
            if number != number or (word == first + 2 and number != 0):
                _fail(tokens, row, _WEIGHT if word == first + 1 else _OFFSET, at, stop)
                return
            if word == first + 1:
                tokens.weights[row] = number


@jitable
def _vowpal_line(data: Bytes, words: _Words, first: int, last: int, tokens: Tokens, row: int) -> int:
    """Of the words from `first` up to `last`. Returns the count of features so far, as `_libsvm_line` does."""
    keys, count, bar = tokens.keys, i64(tokens.row_offsets[row]), first
    while bar < last and data[words.starts[bar]] != _BAR:
        bar += 1
    if bar == last:
        return _fail(tokens, row, _NO_BAR, 0, 0)
    _vowpal_head(data, words, first, bar, tokens, row)
    used, space_start, space_stop, scale, unnamed = i64(tokens.key_offsets[count]), 0, 0, 1.0, 0
    for word in range(bar, last):
        start, name_stop, at = _word(words, word)
        opens, value = byte_at(data, start) == _BAR, 1.0
        start += opens
        if name_stop < at:
            value = _value(data, words, word)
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
    return count


@jitable
def _libsvm_line(data: Bytes, words: _Words, first: int, last: int, tokens: Tokens, row: int) -> int:
    count = i64(tokens.row_offsets[row])
    used = i64(tokens.key_offsets[count])
    for word in range(first, last):
        start, colon, stop = _word(words, word)
        if start < colon < stop and digits_end(data, start) == colon:
            value = _value(data, words, word)
            if value != value:
                return _fail(tokens, row, _VALUE, start, stop)
            while byte_at(data, start) == _ZERO and start + 1 < colon:
                start += 1
            if value != 0:
                used = append(data, start, colon, tokens.keys, used)
                tokens.values[u64(count)] = value
                count += 1
                tokens.key_offsets[u64(count)] = used
        elif byte_at(data, start) == _HASH:
            return _fail(tokens, row, _EMPTY, 0, 0) if word == first else count
        elif colon == stop and word == first:
            to = i64(tokens.label_offsets[row])
            tokens.label_offsets[row + 1] = append(data, start, stop, tokens.labels, to)
        elif colon == stop or _folded(data, start, colon) != _QID:
            return _fail(tokens, row, _PAIR, start, stop)
    return count


@compiled
def _tokenise(data: Bytes, offsets: NDArray[np.int64], vowpal: bool, words: _Words, tokens: Tokens) -> bool:
    """False if the keys do not fit."""
    tokens.key_offsets[0] = bottom = last = 0
    for row in range(len(offsets) - 1):
        if row == bottom:
            while bottom + 1 < len(offsets) and offsets[bottom] < offsets[row] + _BAND_BYTES:
                bottom += 1
            _split_words(data, offsets[row], offsets[bottom], _BAR if vowpal else _HASH, words)
            last = 0
        tokens.label_offsets[row + 1], tokens.tag_offsets[row + 1] = tokens.label_offsets[row], tokens.tag_offsets[row]
        first, end = last, offsets[row + 1]
        while words.starts[u64(last)] < end:
            last += 1
        if first == last:
            count = _fail(tokens, row, _EMPTY, 0, 0)
        elif vowpal:
            count = _vowpal_line(data, words, first, last, tokens, row)
        else:
            count = _libsvm_line(data, words, first, last, tokens, row)
        if count == _NO_ROOM:
            return False
        tokens.row_offsets[row + 1] = count
    return True
