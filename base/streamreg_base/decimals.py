"""Decides whether bytes spell a number, and which. Arrow can only convert a whole column or fail."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg_base.compiled import jitable, u64

_MAX_DIGITS = 19  # All that 64 bits hold. Later digits change a number by under a thousandth of its last bit.
_MAX_POWER = 308
_PLUS, _MINUS, _POINT, _ZERO, _E = b"+-.0e"
_TYPESET_MINUS = tuple("\N{MINUS SIGN}".encode())
_LOWER_CASE = 0x20
_ONES = 0x0101010101010101


def _powers_of_ten() -> NDArray[np.float64]:
    """Each power as the nearest float and what that float leaves over."""
    table = []
    for power in range(-_MAX_POWER, _MAX_POWER + 1):
        top, bottom = 10 ** max(power, 0), 10 ** max(-power, 0)
        near_top, near_bottom = (top / bottom).as_integer_ratio()
        table.append((top / bottom, (top * near_bottom - near_top * bottom) / (bottom * near_bottom)))
    return np.array(table)


_POWERS = _powers_of_ten()


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return types.float64(a, b, c), lambda context, builder, signature, args: builder.fma(*args)


@intrinsic  # type: ignore[untyped-decorator]
def word_at(_: Any, data: Any, start: Any) -> Any:
    """`data[start:start + 8]` as one little-endian integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.gep(context.make_array(data)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(first, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), generate


@jitable
def scan_number(data: NDArray[np.uint8], start: int, end: int) -> float:
    """The value of `data[start:end]` if it is all one decimal number such as `-.5e3`, else NaN."""
    if start >= end:
        return math.nan
    if end <= start + 8 <= len(data):
        value = scan_short_number(word_at(data, start), end - start)
        if value == value:
            return value
    sign = data[u64(start)]
    if end - start > 3 and (sign, data[start + 1], data[start + 2]) == _TYPESET_MINUS:
        return -scan_decimal(data, start + 3, end, _POINT, False)
    value = scan_decimal(data, start + ((sign == _MINUS) | (sign == _PLUS)), end, _POINT, False)
    return float(value * (1.0 - 2.0 * (sign == _MINUS)))


@jitable
def scan_short_number(word: np.uint64, length: int) -> float:
    """The same for the first `length` of eight bytes, if they hold just a minus, digits and a point; else NaN.

    All the digits are read at once and nothing branches, so a loop over cells runs on vectors.
    """
    negative = u64(word & u64(0xFF) == u64(_MINUS))
    size = u64(length) - negative
    fits = u64(length - 1) < u64(8)
    digits = (word >> (negative << u64(3)) ^ u64(_ZERO * _ONES)) << (u64(64) - (size << u64(3)) & u64(63))
    others = _not_digits(digits)
    point = (others & (u64(0) - others)) >> u64(7)  # The low bit of the first byte that is no digit.
    has_point = u64(point != 0)
    fits &= (
        (others == point << u64(7)) & (digits & point * u64(0xFF) == point * u64(_POINT ^ _ZERO)) & (size > has_point)
    )
    before, after = point - has_point, ~((point << u64(8)) - has_point)
    digits = (digits & after) | (digits & before) << u64(8)
    places = ((after & u64(_ONES)) * u64(_ONES) >> u64(56)) * has_point
    scale = (10.0 if places & u64(1) else 1.0) * (100.0 if places & u64(2) else 1.0) * (1e4 if places & u64(4) else 1.0)
    return float(np.int64(_value_of(digits)) / (-scale if negative else scale) if fits else math.nan)


@jitable
def _not_digits(digits: np.uint64) -> np.uint64:
    """The top bit of each byte that is above 9."""
    return ((digits + u64(0x76 * _ONES)) | digits) & u64(0x80 * _ONES)


@jitable
def _value_of(digits: np.uint64) -> np.uint64:
    """Of eight bytes that each hold 0 to 9, the lowest byte first."""
    digits = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    digits = (digits * u64(100) + (digits >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return (digits * u64(10000) + (digits >> u64(32))) & u64(0xFFFFFFFF)


@jitable
def scan_decimal(data: NDArray[np.uint8], start: int, end: int, mark: int, grouped: bool) -> float:
    """An unsigned number with this decimal mark. If it is `grouped`, any other byte among its digits is skipped."""
    mantissa, power, digits, point = u64(0), 0, 0, -1
    at = start
    while at < end:
        digit = u64(data[u64(at)]) - u64(_ZERO)
        if digit < u64(10):
            digits += 1
            if mantissa < u64(10 ** (_MAX_DIGITS - 1)):
                mantissa = mantissa * u64(10) + digit
            else:
                power += 1
        elif data[u64(at)] == mark and point < 0:
            point = digits
            while at + 8 < end and mantissa < u64(10 ** (_MAX_DIGITS - 8)):
                eight = word_at(data, at + 1) ^ u64(_ZERO * _ONES)
                if _not_digits(eight):
                    break
                mantissa, digits, at = mantissa * u64(10**8) + _value_of(eight), digits + 8, at + 8
        elif not grouped or data[u64(at)] | _LOWER_CASE == _E:
            break
        at += 1
    if digits == 0:
        return math.nan
    if point >= 0:
        power -= digits - point
    if at < end:
        if data[at] | _LOWER_CASE != _E or at + 1 == end:
            return math.nan
        sign = data[at + 1]
        at += 2 if sign in (_MINUS, _PLUS) else 1
        exponent = 0
        if at == end:
            return math.nan
        while at < end:
            if not _ZERO <= data[at] <= _ZERO + 9:
                return math.nan
            exponent = min(10 * exponent + int(data[at]) - _ZERO, 1 << 30)
            at += 1
        power += -exponent if sign == _MINUS else exponent
    return _scaled(mantissa, power)


@jitable
def _scaled(mantissa: np.uint64, power: int) -> float:
    """mantissa · 10^power, multiplied out in twice a float's precision so that only the last step rounds."""
    if mantissa == 0 or power < -2 * _MAX_POWER:
        return 0.0
    if power > _MAX_POWER:
        return math.inf
    high = float(mantissa)
    if power < -_MAX_POWER:
        return float(high * _POWERS[power + 2 * _MAX_POWER, 0] * _POWERS[0, 0])
    low = float(np.int64(mantissa - u64(high)))
    scale, rest = _POWERS[u64(power + _MAX_POWER), 0], _POWERS[u64(power + _MAX_POWER), 1]
    product = float(high * scale)
    if product == math.inf:
        return product
    return float(product + (_multiply_add(high, scale, -product) + (high * rest + low * scale)))
