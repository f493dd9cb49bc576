"""Numbers as people write them: `$1,234.50`, `1.234,5 €`, `32%`, `10,20,500`, `(699.23)`, `£1.2k`, `１２`."""

import math
import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg_base.arrays import strings, texts_of, valid_of
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_decimal
from streamreg_base.deferred import deferred
from streamreg_base.unicode import INVISIBLE, JOINERS, SPACES

UNKNOWN, POINT, COMMA = 0, ord("."), ord(",")
"""A decimal mark."""

_SIGNS = [sign for sign in map(chr, (*range(0x20D0), *range(0xFDFC, 0xFFE7))) if unicodedata.category(sign) == "Sc"]
_POINT_UNITS = "$ £ ¥ ₹ ₩ ₱ ฿ ₪ ￥ US$ A$ AU$ C$ CA$ NZ$ HK$ S$ NT$ MX$ CN¥ JP¥ USD GBP JPY CNY INR Rs. Rs"
"""Those who write one of these before a number use the decimal point, so `$1,234` has one reading."""
_OTHER_UNITS = "% € R$ EUR CHF BRL SEK NOK DKK PLN CZK CAD AUD NZD HKD SGD MXN ZAR KRW HUF kr. kr zł Kč 円 元"
_UNITS = list(dict.fromkeys([*_POINT_UNITS.split(), *_OTHER_UNITS.split(), *_SIGNS]))
_POINT_UNIT_COUNT = len(_POINT_UNITS.split())
_UNIT = "|".join(map(re.escape, sorted([*_UNITS, *"\uff05\u066a"], key=len, reverse=True)))
_SAME_UNITS = "$ US$ USD|€ EUR|£ GBP|¥ ￥ JP¥ JPY 円|₹ INR Rs. Rs|R$ BRL|kr kr.|zł PLN|Kč CZK|% \uff05 \u066a"
_USUAL_UNIT = {unit: same.split()[0] for same in _SAME_UNITS.split("|") for unit in same.split()}

_MAGNITUDES = {"thousand": 3, "million": 6, "billion": 9, "k": 3, "mn": 6, "Mio.": 6, "Mio": 6, "bn": 9, "Mrd.": 9}
_MONEY_MAGNITUDES = {"Mrd": 9, "K": 3, "MM": 6, "m": 6, "M": 6, "b": 9, "B": 9}
"""These need a currency: alone, `5m` may be metres or minutes, and `4K` a screen."""
_SUFFIXES = _MAGNITUDES | _MONEY_MAGNITUDES
_POWERS, _FIRST_SUFFIX = np.array(list(_SUFFIXES.values())), len(_UNITS)
_FIRST_MONEY_SUFFIX = _FIRST_SUFFIX + len(_MAGNITUDES)
_WORD_DATA, _WORD_ENDS = (array.copy() for array in texts_of(strings([*_UNITS, *_SUFFIXES])))

_SPACE, _APOSTROPHE, _PLUS, _MINUS, _OPEN, _CLOSE, _PERCENT, _ZERO, _NINE, _A, _E, _F = b" '+-()%09aef"
_NO_UNIT, _PERCENTAGE, _CURRENCY, _POINT_CURRENCY = range(4)
_MAX_BYTES = 256
_FOREIGN, _DROPPED, _OF_WORD = range(3)


def _spellings() -> dict[str, int]:
    """For each character that an amount may have: the ASCII one that it stands for, `_DROPPED` or `_OF_WORD`."""
    zeros = (n for row in range(0x30, 1 << 16, 16) for n in (row, row + 6) if unicodedata.decimal(chr(n), 1) == 0)
    plain = {chr(zero + digit): str(digit) for zero in zeros for digit in range(10)}
    for sign, forms in {
        " ": SPACES + "\t\n\v\f\r",
        "-": "\u2010\u2011\u2012\u2013\u2212\uff0d",  # The dashes that word processors put for a minus.
        ".": "\uff0e\u066b",
        "'": "\u2019\u02bc\uff0c\u066c",  # The wide comma and the Arabic one only ever separate groups.
        "%": "\uff05\u066a",
        **{sign: chr(ord(sign) + 0xFEE0) for sign in "+()$eE"},
    }.items():
        plain |= dict.fromkeys(sign + forms, sign)
    found = {letter: ord(letter) if letter.isascii() else _OF_WORD for letter in "".join([*_UNITS, *_SUFFIXES])}
    found |= dict.fromkeys(INVISIBLE + JOINERS, _DROPPED)
    return found | {form: ord(sign) for form, sign in plain.items()} | {",": COMMA}


_PLAIN = np.zeros(1 << 16, np.uint8)
"""By code point."""
UNIT_STARTS = np.zeros((256, 256), np.bool_)
"""By two bytes, whether a unit or a character beyond ASCII that an amount may have begins with them."""
for _form, _sign in (_forms := _spellings()).items():
    _PLAIN[ord(_form)] = _sign
for _unit in map(str.encode, (*_UNITS, *(form for form in _forms if not form.isascii()))):
    UNIT_STARTS[_unit[0], _unit[1] if len(_unit) > 1 else slice(None)] = True

Bytes = NDArray[np.uint8]


def read_amounts(array: pa.StringArray, mark: int) -> NDArray[np.float64]:
    """Each cell's value under a decimal mark, or NaN. A plain number is an amount too."""
    values = np.empty(len(array))
    _read_all(*texts_of(array), mark, values)
    return np.where(valid_of(array), values, math.nan)


def unit_of(amount: str) -> str:
    """Its currency or percent sign, in the usual spelling; or nothing."""
    found = re.search(_UNIT, amount)
    return _USUAL_UNIT.get(found[0], found[0]) if found else ""


def needs_mark(array: pa.StringArray) -> NDArray[np.bool_]:
    """Which cells are amounts only once the decimal mark is known, as `1,234` and `2,5` are."""
    unknown, point, comma = (np.isnan(read_amounts(array, mark)) for mark in (UNKNOWN, POINT, COMMA))
    return unknown & ~(point & comma)


@intrinsic  # type: ignore[untyped-decorator]
def _stack_bytes(_: Any) -> Any:
    """Room for an amount and its exponent, since compiled code cannot allocate."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, size = context.make_array(signature.return_type)(context, builder), _MAX_BYTES + 8
        data = cgutils.alloca_once(builder, context.get_data_type(types.uint8), size)
        shape, step = context.get_constant(types.intp, size), context.get_constant(types.intp, 1)
        context.populate_array(array, data=data, shape=[shape], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return types.uint8[::1](), generate


@deferred
def scan_amount(data: Bytes, start: int, end: int, mark: int) -> float:
    """The value of `data[start:end]`, or NaN."""
    return math.nan if _is_code(data, start, end) else _parse(data, start, end, mark)


@deferred
def _parse(data: Bytes, start: int, end: int, mark: int) -> float:
    text = _stack_bytes()
    first, last, negative, unit, power = _unwrap(text, _copy_plain(data, start, end, text))
    if first == last:
        return math.nan if unit == _NO_UNIT else 0.0
    mark = _mark_of(text, first, last, unit) if mark == UNKNOWN else mark * _is_spelled(text, first, last, mark)
    if mark == UNKNOWN:
        return math.nan
    text[last], text[last + 1] = _E, _ZERO + power  # As an exponent, so that 1.1k is 1100 to the bit.
    value = scan_decimal(text, first, last + 2 * (power > 0), mark, True)
    return -value if negative else value


@deferred
def rewrite_amount(data: Bytes, start: int, end: int, mark: int) -> int:
    """Write an amount without its groups, and with a decimal point. Spaces fill the rest of its span.

    `1.234 €` and `kr.5` would still have two readings, and their spans may have no room for the 0 that settles them.
    So this returns the place before which the caller must insert one, or else -1.
    """
    text = _stack_bytes()
    length = _copy_plain(data, start, end, text)
    first, last = _unwrap(text, length)[:2]
    size, point = start, -1
    for at in range(length):
        is_digits = first <= at < last
        if is_digits and text[at] == mark:
            data[size], point, size = POINT, size, size + 1
        elif not (is_digits and text[at] in (_SPACE, _APOSTROPHE, POINT, COMMA)):
            data[size], size = text[at], size + 1
    for at in range(size, end):
        data[at] = _SPACE
    if point < 0 or (last == length and first <= (text[0] == _MINUS)):
        return -1
    return point if text[first] == mark else point + 4 if _digits_end(data, point + 1, end) == point + 4 else -1


@jitable
def character_at(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A code point of up to three bytes of UTF-8, and its size. Any other byte is one replacement character."""
    lead = i64(data[u64(at)])
    if lead < 0x80:
        return lead, 1
    if not (0xC2 <= lead < 0xF0 and at + 1 + (lead >= 0xE0) < end and data[u64(at + 1)] >> 6 == 2):
        return 0xFFFD, 1
    point = (lead & 0x1F) << 6 | i64(data[u64(at + 1)]) & 0x3F
    if lead < 0xE0:
        return point, 2
    return (point << 6 | i64(data[u64(at + 2)]) & 0x3F, 3) if data[u64(at + 2)] >> 6 == 2 else (0xFFFD, 1)


@jitable
def _is_code(data: Bytes, start: int, end: int) -> bool:
    """A quick way out for dates and hexadecimal ids, which begin with digits as amounts do."""
    at = _digits_end(data, start, end)
    if at == start or at + 1 >= end:
        return False
    one, two = data[u64(at)], data[u64(at + 1)]
    is_digit, is_hex = (two >= _ZERO) & (two <= _NINE), (two >= _A) & (two <= _F)
    return bool((one == _MINUS) & is_digit | (one >= _A) & (one <= _F) & (is_hex | is_digit & (one != _E)))


@jitable
def _copy_plain(data: Bytes, at: int, end: int, text: Bytes) -> int:
    """Copy a cell with its digits and signs in ASCII. Returns the copy's size, or 0 if it can be no amount."""
    size, bits, is_foreign = min(end - at, _MAX_BYTES), 0, False
    for step in range(u64(size)):  # Most are ASCII, which needs no branch.
        byte = data[u64(at) + step]
        text[step], bits = _PLAIN[byte], bits | byte
        is_foreign |= text[step] == _FOREIGN
    if bits < 0x80:
        return 0 if is_foreign or end - at > _MAX_BYTES else size
    size = 0
    while at < end:
        point, width = character_at(data, at, end)
        plain = i64(_PLAIN[u64(point)])
        if plain == _FOREIGN or size + width > _MAX_BYTES:
            return 0
        if plain > _OF_WORD:
            text[u64(size)], size = plain, size + 1
        elif plain == _OF_WORD:
            for place in range(at, at + width):
                text[u64(size)], size = data[u64(place)], size + 1
        at += width
    return size


@jitable
def _mark_of(data: Bytes, first: int, last: int, unit: int) -> int:
    """The mark that a number shows by itself. `1.234` has a point, as everywhere outside a table."""
    point, comma = _is_spelled(data, first, last, POINT), _is_spelled(data, first, last, COMMA)
    if not comma:
        return POINT if point else UNKNOWN
    points = commas = 0
    for at in range(first, last):
        points += data[u64(at)] == POINT
        commas += data[u64(at)] == COMMA
    if point:
        is_ambiguous = unit != _POINT_CURRENCY if commas else points > 0 and unit == _CURRENCY
        return UNKNOWN if is_ambiguous else POINT
    # Bare, `3,4` may be a list and `10.100.100.100` an address.
    return COMMA if unit != _NO_UNIT or (commas > 0 and _is_grouped(data, first, last)) else UNKNOWN


@jitable
def _is_grouped(data: Bytes, first: int, last: int) -> bool:
    at = _digits_end(data, first, last)
    return bool(at < last and data[at] != COMMA)


@jitable
def _unwrap(data: Bytes, end: int) -> tuple[int, int, bool, int, int]:
    """The span of the digits, empty if this is no amount; whether it is negative; its kind of unit; its power of ten.

    Around the digits may stand one unit, and either a sign or brackets. A minus or a magnitude may follow the digits.
    A currency with a minus and no digits, as spreadsheets write zero, gives an empty span and its kind.
    """
    unit, sign, first, last, suffix, at = _NO_UNIT, 0, -1, -1, -1, 0
    is_open = is_signed_before = False
    while at < end:
        symbol, size = i64(data[u64(at)]), 1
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
            may_be_suffix = first >= 0 and at <= last + (data[last] == _SPACE)
            is_unit = unit == _NO_UNIT and UNIT_STARTS[symbol, data[min(at + 1, end - 1)]]
            found = _word_at(data, at, end, 0 if is_unit else _FIRST_SUFFIX, may_be_suffix)
            if found < 0:
                return 0, 0, False, _NO_UNIT, 0
            size = _WORD_ENDS[found + 1] - _WORD_ENDS[found]
            if found >= _FIRST_SUFFIX:
                suffix = found
            else:
                is_point = first < 0 and found < _POINT_UNIT_COUNT
                unit = _PERCENTAGE if symbol == _PERCENT else _POINT_CURRENCY if is_point else _CURRENCY
        if size == 0:
            return 0, 0, False, _NO_UNIT, 0
        at += size
    if first < 0 and sign == _MINUS and unit >= _CURRENCY:
        return 0, 0, False, unit, 0
    is_wrong = is_open or first < 0 or (is_signed_before and unit == _NO_UNIT and data[first - 1] == _SPACE)
    if suffix >= 0:
        is_wrong |= unit == _PERCENTAGE or (unit == _NO_UNIT and suffix >= _FIRST_MONEY_SUFFIX)
        for at in range(first, last):
            is_wrong |= data[at] | 0x20 == _E
    if is_wrong:
        return 0, 0, False, _NO_UNIT, 0
    return first, last, sign in (_MINUS, _OPEN), unit, _POWERS[suffix - _FIRST_SUFFIX] if suffix >= 0 else 0


@jitable
def _word_at(data: Bytes, at: int, end: int, first: int, with_suffixes: bool) -> int:
    """The index of the unit or the magnitude at `at`, looking from `first` on; or -1."""
    for word in range(first, len(_WORD_ENDS) - 1 if with_suffixes else _FIRST_SUFFIX):
        size, same = _WORD_ENDS[word + 1] - _WORD_ENDS[word], 0
        while same < size <= end - at and data[at + same] == _WORD_DATA[_WORD_ENDS[word] + same]:
            same += 1
        if same == size:
            return word
    return -1


@jitable
def _number_end(data: Bytes, at: int, end: int) -> int:
    """After the last digit of a run of digits, marks and separators, or of its exponent."""
    last = at
    while at < end:
        symbol = data[u64(at)]
        if _ZERO <= symbol <= _NINE:
            last = at + 1
        elif symbol | 0x20 == _E and at + 1 < end:
            at += data[at + 1] == _PLUS or data[at + 1] == _MINUS
        elif symbol not in (POINT, COMMA, _SPACE, _APOSTROPHE):
            break
        at += 1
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
    separator = i64(data[at]) if at < last else mark
    if separator != mark and separator | 0x20 != _E:
        if not 1 <= lead <= 3 or data[first] == _ZERO:
            return False
        size = 0
        while at < last and data[at] == separator:
            if groups and size != width:
                return False
            digits = at + 1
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
