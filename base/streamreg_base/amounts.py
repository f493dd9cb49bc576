"""Numbers as people write them: `$1,234.50`, `1.234,5 €`, `32%`, `10,20,500`, `(699.23)`."""

import math
import unicodedata

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import strings, texts_of, valid_of
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_decimal

UNKNOWN, POINT, COMMA = 0, ord("."), ord(",")
"""A decimal mark."""

_SIGNS = [sign for sign in map(chr, (*range(0x20D0), *range(0xFDFC, 0xFFE7))) if unicodedata.category(sign) == "Sc"]
_POINT_UNITS = "$ £ ¥ ₹ ₩ ₱ ฿ ₪ ￥ US$ A$ AU$ C$ CA$ NZ$ HK$ S$ NT$ MX$ CN¥ JP¥ USD GBP JPY CNY INR Rs. Rs"
"""Those who write one of these before a number use the decimal point, so `$1,234` has one reading."""
_OTHER_UNITS = "% R$ EUR CHF BRL SEK NOK DKK PLN CZK CAD AUD NZD HKD SGD MXN ZAR KRW HUF kr. kr zł Kč 円 元 ％"
_UNITS = list(dict.fromkeys([*_POINT_UNITS.split(), *_OTHER_UNITS.split(), *_SIGNS]))
_UNIT_DATA, _UNIT_ENDS = (array.copy() for array in texts_of(strings(_UNITS)))
_POINT_UNIT_COUNT = len(_POINT_UNITS.split())

UNIT_STARTS = np.zeros((256, 256), np.bool_)
"""By two bytes, whether a unit or a typeset minus may begin with them."""
for _unit in map(str.encode, (*_UNITS, "\N{MINUS SIGN}")):
    UNIT_STARTS[_unit[0], _unit[1] if len(_unit) > 1 else slice(None)] = True

_SPACE, _APOSTROPHE, _PLUS, _MINUS, _OPEN, _CLOSE, _PERCENT, _ZERO, _NINE, _E = b" '+-()%09e"
_NO_UNIT, _PERCENTAGE, _CURRENCY, _POINT_CURRENCY = range(4)

Bytes = NDArray[np.uint8]


def read_amounts(array: pa.StringArray, mark: int) -> NDArray[np.float64]:
    """Each cell's value under a decimal mark, or NaN. A plain number is an amount too."""
    values = np.empty(len(array))
    _read_all(*texts_of(array), mark, values)
    return np.where(valid_of(array), values, math.nan)


def needs_mark(array: pa.StringArray) -> NDArray[np.bool_]:
    """Which cells are amounts only once the decimal mark is known, as `1,234` and `2,5` are."""
    unknown, point, comma = (np.isnan(read_amounts(array, mark)) for mark in (UNKNOWN, POINT, COMMA))
    return unknown & ~(point & comma)


@compiled
def scan_amount(data: Bytes, start: int, end: int, mark: int) -> float:
    """The value of `data[start:end]`, or NaN. It is not inlined, so the loops over plain cells stay small."""
    first, last, negative, unit = unwrap(data, start, end)
    if first == last:
        return math.nan if unit == _NO_UNIT else 0.0
    mark = _mark_of(data, first, last, unit) if mark == UNKNOWN else mark * _is_spelled(data, first, last, mark)
    if mark == UNKNOWN:
        return math.nan
    value = scan_decimal(data, first, last, mark, True)
    return -value if negative else value


@jitable
def _mark_of(data: Bytes, first: int, last: int, unit: int) -> int:
    """The mark that a number shows by itself. `1.234` has a point, as everywhere outside a table."""
    point, comma = _is_spelled(data, first, last, POINT), _is_spelled(data, first, last, COMMA)
    points = commas = 0
    for at in range(first, last):
        points += data[u64(at)] == POINT
        commas += data[u64(at)] == COMMA
    if point and comma:
        is_ambiguous = unit != _POINT_CURRENCY if commas else points > 0 and unit == _CURRENCY
        return UNKNOWN if is_ambiguous else POINT
    if comma:  # Bare, `3,4` may be a list and `10.100.100.100` an address.
        return COMMA if unit != _NO_UNIT or (commas > 0 and _is_grouped(data, first, last)) else UNKNOWN
    return POINT if point else UNKNOWN


@jitable
def _is_grouped(data: Bytes, first: int, last: int) -> bool:
    at = _digits_end(data, first, last)
    return bool(at < last and data[at] != COMMA)


@jitable
def unwrap(data: Bytes, at: int, end: int) -> tuple[int, int, bool, int]:
    """The span of the digits, which is empty if this is no amount; whether it is negative; and its kind of unit.

    Around the digits may stand one unit, and either a sign or brackets. A minus may follow the digits.
    A currency with a minus and no digits, as spreadsheets write zero, gives an empty span and its kind.
    """
    unit, sign, first, last = _NO_UNIT, 0, -1, -1
    is_open = is_signed_before = False
    while at < end:
        symbol, size = _symbol_at(data, at, end)
        if first < 0 and (_ZERO <= symbol <= _NINE or symbol in (POINT, COMMA)):
            first, last = at, _number_end(data, at, end)
            size = last - first
        elif symbol in (_MINUS, _PLUS, _OPEN) and not sign and first < 0:
            sign, is_open, is_signed_before = symbol, symbol == _OPEN, symbol != _OPEN
        elif symbol == _MINUS and not sign and at == last:
            sign = symbol
        elif symbol == _CLOSE and is_open and first >= 0:
            is_open = False
        elif symbol != _SPACE:
            found = -1 if unit != _NO_UNIT else _unit_at(data, at, end)
            if found < 0:
                return 0, 0, False, _NO_UNIT
            size = _UNIT_ENDS[found + 1] - _UNIT_ENDS[found]
            is_point = first < 0 and found < _POINT_UNIT_COUNT
            unit = _PERCENTAGE if symbol == _PERCENT else _POINT_CURRENCY if is_point else _CURRENCY
        if size == 0:
            return 0, 0, False, _NO_UNIT
        at += size
    if first < 0 and sign == _MINUS and unit >= _CURRENCY:
        return 0, 0, False, unit
    if is_open or first < 0 or (is_signed_before and unit == _NO_UNIT and data[first - 1] == _SPACE):
        return 0, 0, False, _NO_UNIT
    return first, last, sign in (_MINUS, _OPEN), unit


@jitable
def _symbol_at(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A byte and 1; or for a typeset space, apostrophe or minus, the plain one and its own size."""
    byte = i64(data[u64(at)])
    if byte == 0xC2 and at + 1 < end and data[at + 1] == 0xA0:
        return _SPACE, 2
    if byte == 0xE2 and at + 2 < end:
        rest = i64(data[at + 1]) << 8 | i64(data[at + 2])
        if rest in (0x80AF, 0x8089, 0x8099, 0x8892):
            return _APOSTROPHE if rest == 0x8099 else _MINUS if rest == 0x8892 else _SPACE, 3
    return byte, 1


@jitable
def _unit_at(data: Bytes, at: int, end: int) -> int:
    """The index in `_UNITS` of the unit at `at`, or -1."""
    for unit in range(len(_UNIT_ENDS) - 1 if UNIT_STARTS[data[at], data[min(at + 1, end - 1)]] else 0):
        size, same = _UNIT_ENDS[unit + 1] - _UNIT_ENDS[unit], 0
        while same < size <= end - at and data[at + same] == _UNIT_DATA[_UNIT_ENDS[unit] + same]:
            same += 1
        if same == size:
            return unit
    return -1


@jitable
def _number_end(data: Bytes, at: int, end: int) -> int:
    """After the last digit of a run of digits, marks and separators, or of its exponent."""
    last = at
    while at < end:
        symbol, size = _symbol_at(data, at, end)
        if _ZERO <= symbol <= _NINE:
            last = at + 1
        elif symbol | 0x20 == _E and at + 1 < end:
            size += data[at + 1] == _PLUS or data[at + 1] == _MINUS
        elif symbol not in (POINT, COMMA, _SPACE, _APOSTROPHE):
            break
        at += size
    return last


@jitable
def _digits_end(data: Bytes, at: int, end: int) -> int:
    while at < end and _ZERO <= data[u64(at)] <= _NINE:
        at += 1
    return at


@jitable
def _is_spelled(data: Bytes, first: int, last: int, mark: int) -> bool:
    """Whether these are digits, in threes or in India's twos before a last three, with a fraction and an exponent."""
    at = _digits_end(data, first, last)
    lead, width, groups = at - first, 0, 0
    separator = _symbol_at(data, at, last)[0] if at < last else mark
    if separator != mark and separator | 0x20 != _E:
        if not 1 <= lead <= 3 or data[first] == _ZERO:
            return False
        size = 0
        while at < last and _symbol_at(data, at, last)[0] == separator:
            if groups and size != width:
                return False
            digits = at + _symbol_at(data, at, last)[1]
            at = _digits_end(data, digits, last)
            size, groups = at - digits, groups + 1
            width = width if groups > 1 else size
        if size != 3 or not (width == 3 or (width == 2 and lead < 3 and separator == COMMA)):
            return False
    if at + 1 < last and data[at] == mark and _ZERO <= data[at + 1] <= _NINE:
        at = _digits_end(data, at + 1, last)
    if first < at < last and data[at] | 0x20 == _E:
        at = _digits_end(data, at + 1 + (data[at + 1] == _PLUS or data[at + 1] == _MINUS), last)
    return at == last


@compiled
def _read_all(data: Bytes, offsets: NDArray[np.int32], mark: int, values: NDArray[np.float64]) -> None:
    for row in range(len(values)):
        values[row] = scan_amount(data, i64(offsets[row]), i64(offsets[row + 1]), mark)
