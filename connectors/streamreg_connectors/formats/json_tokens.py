"""JSON's strings, numbers and words, in compiled code. A zero byte ends the text, and stops every scan."""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import i64, jitable, u64
from streamreg_base.decimals import word_at
from streamreg_connectors.formats.spans import (
    Bytes,
    byte_at,
    digits_end,
    first_one,
    put_character,
    within_16,
    within_64,
)

INVALID = -1

_SPACE, _QUOTE, _BACKSLASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E, _U = b' "\\+-.09eu'
_SPACES = sum(1 << byte for byte in b" \t\n\r")
_LOWER_CASE = 0x20
_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    u64(int.from_bytes(word, "little")) for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEXADECIMAL = np.full(256, -1)
_HEXADECIMAL[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@jitable
def first_bytes(text: Bytes, start: int, size: int) -> np.uint64:
    """The first eight of `size` bytes, as one integer."""
    return word_at(text, start) & (~u64(0) if size >= 8 else (u64(1) << u64(8 * size)) - u64(1))  # type: ignore[no-any-return]


@jitable
def skip_spaces(text: Bytes, at: int) -> int:
    while byte_at(text, at) <= _SPACE and _SPACES >> i64(byte_at(text, at)) & 1:
        at += 1
    return at


@jitable
def read_string(text: Bytes, start: int) -> tuple[int, int]:
    """Undo in place the escapes of a string whose text is at `start`. Returns the text's end, and what follows it."""
    at = plain_end(text, start)
    return (at, at + 1) if byte_at(text, at) == _QUOTE else _unescape(text, at)


@jitable
def plain_end(text: Bytes, start: int) -> int:
    """The next quote, backslash or control byte."""
    at, stops = start - 16, u64(0)
    while not stops:
        at += 16
        stops = within_16(text, at, _QUOTE, _QUOTE) | within_16(text, at, _BACKSLASH, _BACKSLASH)
        stops |= within_16(text, at, 0, _SPACE - 1)
    return at + first_one(stops)  # type: ignore[no-any-return]


@jitable
def mark_numbers(text: Bytes, marks: NDArray[np.uint64]) -> None:
    """Set a bit for each digit, point and minus that stands where a number without an exponent may have it.

    This checks 64 bytes at once, so that a number then needs only `number_size`.
    """
    digit_before, point_before, in_fraction = u64(0), u64(0), u64(0)
    for block in range(len(marks)):
        at = 64 * block
        digits, digit_follows = within_64(text, at, _ZERO, _NINE), within_64(text, at + 1, _ZERO, _NINE)
        points, minuses = within_64(text, at, _POINT, _POINT), within_64(text, at, _MINUS, _MINUS)
        after_digit, after_point = digits << u64(1) | digit_before, points << u64(1) | point_before
        # Adding a bit at a fraction's first digit carries it past the last, where no second point may stand.
        carried = digits + (after_point | in_fraction)
        leading_zeros = within_64(text, at, _ZERO, _ZERO) & digit_follows & ~(after_digit | after_point)
        signs = points & after_digit & ~carried | minuses & ~after_digit
        marks[block] = digits & ~leading_zeros | signs & digit_follows
        digit_before, point_before, in_fraction = digits >> u64(63), points >> u64(63), u64(carried < digits)


@jitable
def number_size(marks: Bytes, start: int) -> int:
    """How many bytes are marked from a value's start on, up to about 60. A value of just that size is a number."""
    return first_one(~(word_at(marks, start >> 3) >> u64(start & 7)))  # type: ignore[no-any-return]


@jitable
def is_value(text: Bytes, start: int, stop: int) -> bool:
    """Whether this is a number or a boolean. Python writes `Infinity`, so that is one too."""
    first = start + (byte_at(text, start) == _MINUS)
    at = digits_end(text, first)
    if at == first:
        word = first_bytes(text, start, stop - start)
        boolean = (word == _TRUE and stop == start + 4) or (word == _FALSE and stop == start + 5)
        return boolean or (stop == first + 8 and word_at(text, first) == _INFINITY)
    valid = (at == first + 1) | (byte_at(text, first) != _ZERO)
    if byte_at(text, at) == _POINT:
        first, at = at + 1, digits_end(text, at + 1)
        valid &= at > first
    if byte_at(text, at) | _LOWER_CASE == _E:
        first = at + 1 + (byte_at(text, at + 1) == _PLUS or byte_at(text, at + 1) == _MINUS)
        at = digits_end(text, first)
        valid &= at > first
    return valid & (at == stop)


@jitable
def is_missing(text: Bytes, start: int, stop: int) -> bool:
    word = first_bytes(text, start, stop - start)
    return bool((word == _NULL) | (word == _NAN))


@jitable
def _unescape(text: Bytes, at: int) -> tuple[int, int]:
    stop = at
    while byte_at(text, at) != _QUOTE:
        byte = byte_at(text, at)
        if byte == _BACKSLASH and byte_at(text, at + 1) == _U:
            point, at = _code_unit(text, at), at + 6
            if point == INVALID:
                return stop, INVALID
            low = _code_unit(text, at) if 0xD800 <= point < 0xDC00 else INVALID
            if 0xDC00 <= low < 0xE000:
                point, at = 0x10000 + ((point - 0xD800) << 10) + low - 0xDC00, at + 6
            stop = put_character(ord("?") if 0xD800 <= point < 0xE000 else point, text, stop)
            continue
        if byte < _SPACE:
            return stop, INVALID
        if byte == _BACKSLASH:
            byte, at = _ESCAPED[byte_at(text, at + 1)], at + 1
            if not byte:
                return stop, INVALID
        text[u64(stop)] = byte
        at, stop = at + 1, stop + 1
    return stop, at + 1


@jitable
def _code_unit(text: Bytes, at: int) -> int:
    """The value of the `\\uXXXX` at `at`."""
    unit = 0 if byte_at(text, at) == _BACKSLASH and byte_at(text, at + 1) == _U else INVALID
    for digit in range(at + 2, at + 6):
        unit = unit << 4 | i64(_HEXADECIMAL[byte_at(text, digit)])
    return max(unit, INVALID)
