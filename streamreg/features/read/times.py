"""Reads dates and times in their common spellings. A library would take microseconds for each, and would guess."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.cells import lower, trim
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.rows import Floats

NO_TIME, READ, UNSETTLED = range(3)
"""UNSETTLED is a date whose day and month only `--date-order` can tell apart."""
STATUS, HOUR, WEEKDAY, MONTH = range(4)

_ORDERS = (None, "dmy", "mdy", "ymd")
_UNKNOWN, _DMY, _MDY, _YMD = range(4)
_END, _NUMBER, _MONTH, _HALF, _ZONE, _NOISE = range(6)
_KIND, _VALUE, _WIDTH, _BEFORE = range(4)
_MAX_TOKENS, _MAX_BYTES = 16, 80
_SPACE, _COLON, _POINT, _COMMA, _DASH, _PLUS, _SLASH, _A, _Z, _ZERO = b" :.,-+/az0"

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}  # As in RFC 2822.
_WORDS = {
    **{name[:n]: (_MONTH, at + 1) for at, name in enumerate(_MONTHS.split()) for n in (3, 4, 9)},
    **{name[:n]: (_NOISE, 0) for name in _WEEKDAYS.split() for n in (3, 4, 5, 9)},
    **{name: (_ZONE, 3600 * hours) for name, hours in _ZONES.items()},
    **dict.fromkeys(("t", "at", "st", "nd", "rd", "th"), (_NOISE, 0)),
    **{"am": (_HALF, 0), "pm": (_HALF, 12)},
}


def _code(word: str) -> int:
    """Five bits a letter."""
    return sum((ord(letter) & 31) << 5 * at for at, letter in enumerate(reversed(word)))


_MEANINGS = np.array(sorted((_code(word), *meaning) for word, meaning in _WORDS.items()))
_OPENINGS = np.array([int.from_bytes(n[:3].upper().encode(), "little") for n in f"{_MONTHS} {_WEEKDAYS}".split()], "u8")
_BYTE, _THREE_CAPITALS, _SEPARATORS = map(np.uint64, (0xFF, 0xDFDFDF, sum(1 << byte for byte in b" :.,-+/")))


class ParsedTimes(NamedTuple):
    seconds: Floats
    """Unix seconds, or NaN without a date. A time without a zone is taken as UTC."""
    parts: NDArray[np.int8]
    """For each text its STATUS, and its HOUR, WEEKDAY and MONTH as written, or -1. Monday and January are 0."""


def read_moments(data: NDArray[np.uint8], bounds: NDArray[np.int32], date_order: str | None) -> ParsedTimes:
    """`bounds` holds the start and end of each text."""
    moments = ParsedTimes(np.empty(len(bounds)), np.empty((len(bounds), MONTH + 1), np.int8))
    _read(data, np.ascontiguousarray(bounds), *reader_for(date_order), *moments)
    return moments


def parts_in_utc(seconds: Floats) -> NDArray[np.int8]:
    """As in `ParsedTimes`, for Unix times."""
    parts, known = np.full((len(seconds), MONTH + 1), -1, np.int8), np.abs(seconds) < 1e15
    days, hours = np.divmod((seconds[known] // 3600).astype(np.int64), 24)
    parts[known, HOUR:] = np.column_stack([hours, *weekday_and_month(days)])
    return parts


def reader_for(date_order: str | None) -> tuple[int, NDArray[np.int64]]:
    """The last two arguments of `read_moment`: the date order's number, and room for one text's tokens."""
    return _ORDERS.index(date_order), np.zeros((_MAX_TOKENS + 3, 4), np.int64)


@jitable
def may_be_time(data: NDArray[np.uint8], start: int, end: int) -> bool:
    """True of every time and of few other words, so that most jobs never load the reader."""
    first = u64(0)
    for at in range(min(end - start, 8)):
        first |= u64(data[u64(start + at)]) << u64(8 * at)
    return opens_like_time(first, u64(data[u64(start + 8)]) if end - start > 8 else u64(0), end - start)


@jitable
def opens_like_time(first: np.uint64, second: np.uint64, size: int) -> bool:
    """The same, given a text's first sixteen bytes as two little-endian words. What lies past its end is ignored.

    Nothing branches or is looked up, so a loop over texts runs on vectors.
    """
    has_day, one = (first & _BYTE) - u64(_ZERO) < u64(10), first >> u64(8) & _BYTE
    letters, named = first >> u64(8) * (u64(has_day) + u64(has_day & (one < u64(ord("A"))))) & _THREE_CAPITALS, False
    for opening in range(len(_OPENINGS)):
        named |= letters == _OPENINGS[opening]
    separated = (
        _separates(one) | _separates(first >> u64(16) & _BYTE) | (size >= 8) & _separates(first >> u64(32) & _BYTE)
    )
    separated |= (size > 8) & (second & _BYTE == u64(ord("T")))
    return bool((size >= 4) & (size <= _MAX_BYTES) & (named & (size + has_day >= 8) | has_day & separated))


@jitable
def _separates(byte: np.uint64) -> bool:
    return bool((byte < u64(64)) & (_SEPARATORS >> (byte & u64(63)) & u64(1) != 0))


@jitable
def _tokenise(data: NDArray[np.uint8], at: int, end: int, tokens: NDArray[np.int64]) -> int:
    """Numbers and known words, each with the separator before it. Returns how many, or 0 if there is anything else."""
    count, before = 0, 0
    while at < end and data[at] != ord("(") and data[at] != ord("["):  # A zone's name may follow in brackets.
        byte, start, kind, value = lower(data[at]), at, _NUMBER, 0
        if _separates(u64(byte)):
            before, at = byte, at + 1
            continue
        if _ZERO <= byte <= _ZERO + 9:
            while at < end and _ZERO <= data[at] <= _ZERO + 9 and at - start < 18:
                value, at = 10 * value + i64(data[at]) - _ZERO, at + 1
        else:
            while at < end and _A <= lower(data[at]) <= _Z and at - start < 12:
                value, at = value << 5 | i64(data[at] & 31), at + 1
            word, size = 0, len(_MEANINGS)
            while size > 1:
                word += (_MEANINGS[word + size // 2, 0] <= value) * (size // 2)
                size -= size // 2
            if _MEANINGS[word, 0] != value:
                return 0
            kind, value = _MEANINGS[word, 1], _MEANINGS[word, 2]
        if kind == _NOISE:
            before = _SPACE
            continue
        if count == _MAX_TOKENS:
            return 0
        tokens[count, _KIND], tokens[count, _VALUE] = kind, value
        tokens[count, _WIDTH], tokens[count, _BEFORE] = at - start, before
        count, before = count + 1, 0
    for spare in range(count, count + 3):
        tokens[spare, _KIND] = tokens[spare, _WIDTH] = tokens[spare, _BEFORE] = _END
    return count


@jitable
def _is_pair(tokens: NDArray[np.int64], at: int, sign: int) -> bool:
    """Whether a token is two digits after this separator."""
    return bool(tokens[at, _KIND] == _NUMBER and tokens[at, _WIDTH] == 2 and tokens[at, _BEFORE] == sign)


@jitable
def _clock(tokens: NDArray[np.int64], at: int) -> tuple[int, float, int]:
    """The hour, or -1 if this is no time of day; the seconds since that hour; and the next token."""
    hour, minute, second, width = tokens[at, _VALUE], 0, 0.0, tokens[at, _WIDTH]
    sign, at = tokens[at + 1, _BEFORE], at + 1
    if width in (4, 6):
        hour *= 100 if width == 4 else 1
        hour, minute, second = hour // 10_000, hour // 100 % 100, float(hour % 100)
    elif sign in (_COLON, _POINT) and _is_pair(tokens, at, sign):
        minute, at = tokens[at, _VALUE], at + 1
        if _is_pair(tokens, at, sign):
            second, at, width = float(tokens[at, _VALUE]), at + 1, 6
    if width == 6 and tokens[at, _KIND] == _NUMBER and tokens[at, _BEFORE] in (_POINT, _COMMA):
        second, at = second + tokens[at, _VALUE] / 10.0 ** tokens[at, _WIDTH], at + 1
    if tokens[at, _KIND] == _HALF:
        hour, at = hour % 12 + tokens[at, _VALUE] if hour <= 12 else -1, at + 1
    valid = minute < 60 and second < 61 and (hour < 24 or (hour == 24 and minute + second == 0))
    return hour if valid else -1, 60 * minute + second, at


@jitable
def _days(year: int, month: int, day: int) -> float:
    """Since 1970, or NaN if there is no such date. Years are counted from March, so that a leap day comes last."""
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not (1 <= month <= 12 and 1 <= day <= (28 + leap if month == 2 else 30 + (month + month // 8) % 2)):
        return math.nan
    year -= month < 3
    return float(
        365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 719469
    )


@jitable
def _date(tokens: NDArray[np.int64], a: int, b: int, c: int, order: int) -> float:
    """The days that three tokens spell in this order, or NaN."""
    year, month, day = (a, b, c) if order == _YMD else (c, b, a) if order == _DMY else (c, a, b)
    if tokens[year, _KIND] != _NUMBER or tokens[day, _KIND] != _NUMBER or tokens[day, _WIDTH] > 2:
        return math.nan
    value = tokens[year, _VALUE]
    if tokens[year, _WIDTH] not in (2, 4) or (tokens[month, _KIND] == _NUMBER and tokens[month, _WIDTH] > 2):
        return math.nan
    century = 0 if tokens[year, _WIDTH] == 4 else 2000 if value < 69 else 1900  # As POSIX has it.
    return _days(century + value, tokens[month, _VALUE], tokens[day, _VALUE])


@jitable
def _settle(tokens: NDArray[np.int64], a: int, b: int, c: int, order: int) -> tuple[int, float]:
    """The status and the days of a date of three tokens."""
    sign, widths = tokens[b, _BEFORE], (tokens[a, _WIDTH], tokens[b, _WIDTH], tokens[c, _WIDTH])
    if tokens[a, _KIND] == _MONTH:
        order = _MDY
    elif tokens[b, _KIND] == _MONTH:
        order = _YMD if widths[0] == 4 or (order == _YMD and widths[2] == 2) else _DMY
    elif sign != tokens[c, _BEFORE] or sign not in (_DASH, _SLASH, _POINT):
        return NO_TIME, math.nan
    elif widths[0] == 4:
        order = _YMD
    elif sign == _POINT and widths[2] != 4 and widths[0] + widths[1] != 4:  # A version, such as 3.11.12.
        return NO_TIME, math.nan
    for tried in range(_DMY, _YMD + 1):
        days = _date(tokens, a, b, c, tried) if order in (_UNKNOWN, tried) else math.nan
        if not math.isnan(days):
            return (UNSETTLED, math.nan) if order == _UNKNOWN else (READ, days)
    return NO_TIME, math.nan


@jitable
def _is_dotted_clock(tokens: NDArray[np.int64], order: int) -> bool:
    """10.03.04 is a time of day, unless an option makes it a date."""
    first, second, third = tokens[0, _VALUE], tokens[1, _VALUE], tokens[2, _VALUE]
    shaped = tokens[0, _WIDTH] == 2 and _is_pair(tokens, 1, _POINT) and _is_pair(tokens, 2, _POINT)
    month, day = (first, second) if order == _MDY else (second, first) if order == _DMY else (second, third)
    return bool(shaped and first < 24 and not (order != _UNKNOWN and 1 <= month <= 12 and 1 <= day <= 31))


@jitable
def _interpret(tokens: NDArray[np.int64], count: int, order: int) -> tuple[int, float, int, float]:
    """The status, the days or NaN, the hour or -1, and the seconds to add to those for UTC."""
    a = b = c = hour = clock_end = -1
    at, seconds, offset, status, days = 0, 0.0, 0, READ, math.nan
    dotted = count == 3 and _is_dotted_clock(tokens, order)
    if tokens[0, _WIDTH] == 8 and tokens[0, _KIND] == _NUMBER and tokens[1, _WIDTH] >= 4:
        value = tokens[0, _VALUE]
        at, days = 1, _days(value // 10_000, value // 100 % 100, value % 100)
        if math.isnan(days):
            return NO_TIME, math.nan, -1, 0.0
    while at < count:
        kind, value, width, before = tokens[at, _KIND], tokens[at, _VALUE], tokens[at, _WIDTH], tokens[at, _BEFORE]
        dated = c >= 0 or not math.isnan(days)
        starts_clock = dotted or (dated and before == _SPACE) or (width <= 2 and _is_pair(tokens, at + 1, _COLON))
        if kind == _NUMBER and hour < 0 and starts_clock:
            hour, seconds, at = _clock(tokens, at)
            clock_end = at
            if hour < 0:
                return NO_TIME, math.nan, -1, 0.0
            continue
        if kind == _ZONE and (hour >= 0 or dated):
            offset, clock_end = value, clock_end + (at == clock_end)
        elif kind == _NUMBER and at == clock_end and before in (_PLUS, _DASH) and width in (1, 2, 4):
            minutes = value // 100 * 60 + value % 100 if width == 4 else 60 * value
            if _is_pair(tokens, at + 1, _COLON):
                minutes, at = minutes + tokens[at + 1, _VALUE], at + 1
            offset = 60 * minutes * (1 if before == _PLUS else -1)
        elif kind in (_NUMBER, _MONTH) and not dated:
            a, b, c = (at, b, c) if a < 0 else (a, at, c) if b < 0 else (a, b, at)
        else:
            return NO_TIME, math.nan, -1, 0.0
        at += 1
    if c >= 0:
        status, days = _settle(tokens, a, b, c, order)
    elif a >= 0 or hour < 0:
        status = NO_TIME
    return status, days, hour, seconds - offset


@compiled
def _read(
    data: NDArray[np.uint8],
    bounds: NDArray[np.int32],
    order: int,
    tokens: NDArray[np.int64],
    seconds: Floats,
    parts: NDArray[np.int8],
) -> None:
    for text in range(len(bounds)):
        moment = read_moment(data, i64(bounds[text, 0]), i64(bounds[text, 1]), order, tokens)
        seconds[text], parts[text, STATUS], parts[text, HOUR], parts[text, WEEKDAY], parts[text, MONTH] = moment


@jitable
def read_moment(
    data: NDArray[np.uint8], start: int, end: int, order: int, tokens: NDArray[np.int64]
) -> tuple[float, int, int, int, int]:
    """One text's seconds and parts, as in `ParsedTimes`. `order` and `tokens` come from `reader_for`."""
    start, end = trim(data, start, end)
    count = _tokenise(data, start, end, tokens) if may_be_time(data, start, end) else 0
    status, days, hour, rest = _interpret(tokens, count, order) if count else (NO_TIME, math.nan, -1, 0.0)
    if status == NO_TIME:
        return math.nan, NO_TIME, -1, -1, -1
    weekday, month = (-1, -1) if math.isnan(days) else weekday_and_month(int(days) + (hour == 24))
    return 86_400 * days + 3600 * max(hour, 0) + rest, status, hour % 24 if hour >= 0 else -1, weekday, month


@jitable
def weekday_and_month(days: Any) -> tuple[Any, Any]:
    """Of a day since 1970, or an array of them. The reverse of `_days`, within the calendar's cycle of 400 years."""
    day = (days + 719468) % 146097
    year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    since_march = day - (365 * year + year // 4 - year // 100)
    return (days + 3) % 7, ((5 * since_march + 2) // 153 + 2) % 12
