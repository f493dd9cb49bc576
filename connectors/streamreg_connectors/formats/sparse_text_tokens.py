"""Splits lines of Vowpal Wabbit or LIBSVM text into labels, weights, tags and features, in compiled code."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.cells import lower
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_number, scan_short_number, word_at
from streamreg_base.deferred import deferred
from streamreg_base.errors import UsageError
from streamreg_base.rows import Floats
from streamreg_connectors.formats.spans import (
    PADDING,
    RUN,
    Bytes,
    Ints,
    append,
    byte_at,
    digits_end,
    first_bits,
    list_ones,
    put_digits,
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
_MAX_KEY_BYTES = 2**31 - 1
"""Their offsets have 32 bits."""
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
    """The words of a few lines. Each ends at a space, or before a sign: Vowpal Wabbit's `|` or LIBSVM's `#`."""

    starts: Ints
    stops: Ints
    colons: Ints
    """The first in the word, or else its stop."""
    after_colons: NDArray[np.uint64]
    numbers: Floats
    """What follows the colon, if that is a short and plain number; 1 without a colon; else NaN."""


def tokenise(data: Bytes, offsets: NDArray[np.int64], most: int, vowpal: bool) -> Tokens:
    """`data` is padded. `most` bounds its features: it counts the spaces and line ends, as each feature follows one."""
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
        if key_bytes == _MAX_KEY_BYTES:
            raise UsageError("the names of a few lines' features take over 2 GiB; shorten their namespaces")
        key_bytes = min(4 * key_bytes, _MAX_KEY_BYTES)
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
    """Fill in `words`, in passes without branches. One more start, `end`, follows the last word's."""
    starts, stops, colons, after_colons, numbers = words
    count = stopped = named = 0
    was_filled, in_name, has_colons = u64(0), u64(0), u64(0)
    for at in range(start, end, 64):
        own, marks = first_bits(end - at), within_64(data, at, _COLON, _COLON)
        filled, signs = ~within_64(data, at, 0, _SPACE) & own, within_64(data, at, sign, sign) & own
        goes_on, was_filled = filled << u64(1) | was_filled, filled >> u64(63)
        count = list_ones(filled & ~goes_on | signs, at, starts, count)
        stopped = list_ones(goes_on & (~filled | signs), at, stops, stopped)
        # Adding a bit at a name's first letter carries it past the name's last, to its colon or its word's stop.
        letters = filled & ~(signs | marks)
        carried = letters + (filled & ~(goes_on | signs) | signs << u64(1) | in_name)
        named = list_ones(carried & ~letters, at, colons, named)
        in_name, has_colons = u64(carried < letters) | signs >> u64(63), has_colons | marks
    starts[count] = end
    if not has_colons:
        for word in range(count):
            numbers[word] = 1.0
        return
    for word in range(count):
        after_colons[word] = word_at(data, colons[word] + 1)
    for word in range(count):
        size = i64(stops[word]) - colons[word] - 1
        number = scan_short_number(after_colons[word], size)
        numbers[word] = 1.0 if size < 0 else number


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


@deferred
def _long_value(data: Bytes, start: int, stop: int) -> float:
    """What follows a word's colon, or NaN if it is no number. `nan` is missing, which for a sparse feature is zero."""
    value = scan_number(data, start, stop)
    return value if value == value else word_value(data, start, stop)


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
    """Read the words from `first` up to `last`. Returns the count of features so far, as `_libsvm_line` does."""
    keys, count, bar = tokens.keys, i64(tokens.row_offsets[row]), first
    while bar < last and data[words.starts[bar]] != _BAR:
        bar += 1
    if bar == last:
        return _fail(tokens, row, _NO_BAR, 0, 0)
    _vowpal_head(data, words, first, bar, tokens, row)
    used, space, space_size, scale, unnamed = i64(tokens.key_offsets[count]), 0, 0, 1.0, 0
    room = len(keys) - MAX_NAMESPACE_BYTES - PADDING - (words.starts[last] - words.starts[bar])
    for word in range(u64(bar), u64(last)):
        start, name_stop, value = i64(words.starts[word]), i64(words.colons[word]), words.numbers[word]
        opens = byte_at(data, start) == _BAR
        if value != value:
            stop = i64(words.stops[word])
            value = _long_value(data, name_stop + 1, stop)
            if value != value:
                if opens or stop == name_stop + 1 or _PLUS <= data[name_stop + 1] <= _NINE:
                    return _fail(tokens, row, _VALUE, start + opens, stop)
                name_stop, value = stop, 1.0  # `colour:red` is a category.
        if opens:
            space, space_size, scale, unnamed = start + 1, name_stop - start - 1, value, 0
            if space_size > MAX_NAMESPACE_BYTES:
                return _fail(tokens, row, _NAMESPACE, space, name_stop)
            continue
        if used > room:
            return _NO_ROOM
        to = used
        if space_size:
            to = append(data, space, space + space_size, keys, to) + 1
            keys[u64(to - 1)] = _CARET
        if start == name_stop:
            to, unnamed = _put_number(unnamed, keys, to), unnamed + 1
        else:
            to = append(data, start, name_stop, keys, to)
        if value != 0 and scale != 0:
            tokens.values[u64(count)], tokens.key_offsets[u64(count + 1)] = value * scale, to
            count, used = count + 1, to
    return count


@deferred
def _put_number(number: int, keys: Bytes, to: int) -> int:
    return put_digits(number, keys, to)


@jitable
def _libsvm_line(data: Bytes, words: _Words, first: int, last: int, tokens: Tokens, row: int) -> int:
    count = i64(tokens.row_offsets[row])
    used = i64(tokens.key_offsets[count])
    for word in range(first, last):
        start, colon, stop = _word(words, word)
        if start < colon < stop and digits_end(data, start) == colon:
            value = words.numbers[u64(word)]
            if value != value:
                value = _long_value(data, colon + 1, stop)
                if value != value:
                    return _fail(tokens, row, _VALUE, start, stop)
            while byte_at(data, start) == _ZERO and start + 1 < colon:
                start += 1
            if value != 0:
                used = append(data, start, colon, tokens.keys, used)
                tokens.values[u64(count)], tokens.key_offsets[u64(count + 1)] = value, used
                count += 1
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
