"""Packs the records that only repeat the flat layout of those that msgspec has parsed, with other values.

That is most of a real stream, and msgspec would hold the GIL for each. This judges nothing: a record that is anything
but plain values under the known keys, in their order, is left to msgspec.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.arrays import strings, texts_of, view
from streamreg_connectors.compiled import compiled, jitable
from streamreg_connectors.decimals import scan_number
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.records import Records

_OPEN, _CLOSE, _COMMA, _COLON, _QUOTE, _BACKSLASH, _SPACE, _RETURN, _MINUS, _POINT, _ZERO = b'{},:"\\ \r-.0'
_NIL, _FALSE, _TRUE, _FLOAT, _INTEGER, _STRING, _ARRAY = 0xC0, 0xC2, 0xC3, 0xCB, 0xD3, 0xDB, 0xDC
_WORDS = tuple(
    (int.from_bytes(word, "little"), len(word), tag)
    for word, tag in ((b"null", _NIL), (b"true", _TRUE), (b"false", _FALSE))
)
_EXACT_DIGITS = 18
_NO = -1
u64 = np.uint64


class Repeats(NamedTuple):
    """Record i is `packed[offsets[i]:offsets[i + 1]]`, an array with a value for each key; or empty, if it is left."""

    packed: Bytes
    offsets: NDArray[np.int64]


def pack_repeats(records: Records, keys: tuple[str, ...], spelling: frozenset[str]) -> Repeats:
    """The keys need no escaping. A fraction under one of `spelling` must keep its spelling, so its record is left."""
    offsets = np.zeros(records.rows + 1, np.int64)
    if not keys:
        return Repeats(np.empty(0, np.uint8), offsets)
    packed = np.empty(3 * len(records.data) + records.rows * (len(keys) + 3), np.uint8)
    names, fractions = texts_of(strings([f'"{key}"' for key in keys])), np.array([key not in spelling for key in keys])
    text = view(records.data.data, np.uint8), view(records.offsets.data, np.int64)
    _pack(*text, *names, fractions, _highest_safe_byte(records.data), packed, offsets)
    return Repeats(packed, offsets)


def _highest_safe_byte(data: Bytes) -> int:
    try:
        str(data.data, "utf-8")
    except UnicodeDecodeError:
        return 0x7F
    return 0xFF


@jitable
def _skip_spaces(data: Bytes, at: int) -> int:
    while data[u64(at)] == _SPACE:
        at += 1
    return at


@jitable
def _skip_digits(data: Bytes, at: int) -> int:
    while u64(data[u64(at)]) - u64(_ZERO) < u64(10):
        at += 1
    return at


@jitable
def _put(packed: Bytes, out: int, tag: int, bits: np.uint64, size: int) -> int:
    packed[u64(out)] = tag
    for place in range(size):
        packed[u64(out + 1 + place)] = bits >> u64(8 * (size - 1 - place))
    return out + 1 + size


@jitable
def _pack_number(data: Bytes, start: int, fraction: bool, packed: Bytes, out: int) -> tuple[int, int]:
    first = start + (data[u64(start)] == _MINUS)
    at = _skip_digits(data, first)
    if at == first or (at > first + 1 and data[u64(first)] == _ZERO):
        return _NO, out
    if data[u64(at)] != _POINT:
        whole = 0
        for digit in range(first, min(at, first + _EXACT_DIGITS)):
            whole = 10 * whole + np.int64(data[u64(digit)]) - _ZERO  # type: ignore[assignment]
        bits = np.int64(-whole if first > start else whole).view(np.uint64)
        return at if at - first <= _EXACT_DIGITS else _NO, _put(packed, out, _INTEGER, bits, 8)
    end = _skip_digits(data, at + 1)
    while end - first > _EXACT_DIGITS + 1 and data[first] in (_ZERO, _POINT):
        first += 1
    if end == at + 1 or end - first > _EXACT_DIGITS + 1 or not fraction or end - at > 40:
        return _NO, out
    return end, _put(packed, out, _FLOAT, np.float64(scan_number(data, start, end)).view(np.uint64), 8)


@jitable
def _pack_value(
    data: Bytes, start: int, end: int, fraction: bool, highest: int, packed: Bytes, out: int
) -> tuple[int, int]:
    """Where the value ends, or `_NO`; and where its packed form does."""
    if data[u64(start)] == _QUOTE:
        at = start + 1
        while data[u64(at)] != _QUOTE:
            if not _SPACE <= data[u64(at)] <= highest or data[u64(at)] == _BACKSLASH:
                return _NO, out
            packed[u64(out + 4 + at - start)] = data[u64(at)]
            at += 1
        return at + 1, _put(packed, out, _STRING, u64(at - start - 1), 4) + at - start - 1
    if data[u64(start)] <= _ZERO + 9:
        return _pack_number(data, start, fraction, packed, out)
    for word, size, tag in _WORDS:
        same = start + size < end
        for place in range(size * same):
            same &= data[start + place] == (word >> 8 * place) & 0xFF
        if same:
            return start + size, _put(packed, out, tag, u64(0), 0)
    return _NO, out


@compiled
def _pack(
    data: Bytes,
    bounds: NDArray[np.int64],
    names: Bytes,
    name_bounds: NDArray[np.int32],
    fractions: NDArray[np.bool_],
    highest: int,
    packed: Bytes,
    offsets: NDArray[np.int64],
) -> None:
    """Each record ends in a line end, which stops every scan."""
    for row in range(len(offsets) - 1):
        at, end = bounds[row], bounds[row + 1] - 1
        out = _put(packed, offsets[row], _ARRAY, u64(len(fractions)), 2)
        before = _OPEN
        at = at if data[end] < _SPACE else _NO
        for key in range(len(fractions) * (at != _NO)):
            first, size = np.int64(name_bounds[u64(key)]), name_bounds[u64(key + 1)] - name_bounds[u64(key)]
            name = _skip_spaces(data, at + 1) if data[u64(at)] == before else end
            same = name + size < end
            for place in range(size * same):
                if data[u64(name + place)] != names[u64(first + place)]:
                    same = False
                    break
            if not same or data[u64(name + size)] != _COLON:
                out = _put(packed, out, _NIL, u64(0), 0)
                continue
            at, out = _pack_value(data, _skip_spaces(data, name + size + 1), end, fractions[key], highest, packed, out)
            before = _COMMA
            if at == _NO:
                break
        closed = at != _NO and before == _COMMA and data[at] == _CLOSE and at + 1 + (data[end - 1] == _RETURN) == end
        offsets[row + 1] = out if closed else offsets[row]
