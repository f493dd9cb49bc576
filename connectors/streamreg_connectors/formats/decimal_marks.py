"""Numbers written with a decimal comma or with grouped thousands: telling which, and respelling them plainly."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import texts_of, to_strings
from streamreg_base.compiled import compiled, jitable
from streamreg_connectors.formats.spans import byte_at

AS_WRITTEN, POINT, COMMA, EITHER = range(4)
"""A column's decimal mark. Under `EITHER`, a cell is respelled only if it has just one reading."""

_COMMA, _POINT, _SPACE, _PLUS, _MINUS, _ZERO, _NINE, _E = b",. +-09e"
_SPELLING = r"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|(?={mark}\d))(?:{mark}\d+)?(?:[eE][+-]?\d+)?"
_WITH_POINT = re.compile(_SPELLING.format(mark=r"\.", group=","))
_WITH_COMMA = re.compile(_SPELLING.format(mark=",", group=r"[. \u00a0\u202f]"))


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell))


def mark_shown(cells: Iterable[str]) -> int | None:
    """The mark that a column's cells prove: `EITHER` for both, and `AS_WRITTEN` if its commas are in words."""
    points = commas = words = 0
    for cell in cells:
        point, comma = bool(_WITH_POINT.fullmatch(cell)), bool(_WITH_COMMA.fullmatch(cell))
        points += point and not comma
        commas += comma and not point
        words += "," in cell and not point and not comma
    if words > points + commas:
        return AS_WRITTEN
    return EITHER if points and commas else POINT if points else COMMA if commas else None


def is_ambiguous(cell: str) -> bool:
    """Whether a cell, like 1,234, holds a comma that may be either a decimal mark or a thousands separator."""
    return "," in cell and bool(_WITH_POINT.fullmatch(cell) and _WITH_COMMA.fullmatch(cell))


def respell(column: pa.StringArray, mark: int) -> pa.StringArray:
    """The column with its numbers in the point form, ungrouped. Other cells stay as they are."""
    data, offsets = texts_of(column)
    own = data[offsets[0] : offsets[-1]]
    if mark != COMMA and _COMMA not in own.tobytes():
        return column
    out, out_offsets = np.empty(len(own) + 1, np.uint8), np.zeros(len(offsets), np.int32)
    _respell(data, offsets, mark, out, out_offsets)
    return to_strings(out, out_offsets)


@jitable
def _digits_end(data: NDArray[np.uint8], at: int, end: int) -> int:
    while at < end and _ZERO <= byte_at(data, at) <= _NINE:
        at += 1
    return at


@jitable
def _group_size(data: NDArray[np.uint8], at: int, end: int, group: int) -> int:
    """The length of the thousands separator here, if any. Beside a decimal comma it may be a space of any kind."""
    if at + 3 >= end:
        return 0
    if group == _COMMA or data[at] < 0x80:
        return 1 if data[at] == group or (group == _POINT and data[at] == _SPACE) else 0
    if data[at] == 0xC2 and data[at + 1] == 0xA0:
        return 2
    return 3 if data[at] == 0xE2 and data[at + 1] == 0x80 and data[at + 2] == 0xAF else 0


@jitable
def _is_spelled(data: NDArray[np.uint8], at: int, end: int, mark: int, group: int) -> bool:
    """The compiled twin of `_SPELLING`."""
    at += at < end and (data[at] == _PLUS or data[at] == _MINUS)
    first, at = at, _digits_end(data, at, end)
    if 1 <= at - first <= 3 and data[first] != _ZERO:
        digits = at + _group_size(data, at, end, group)
        while at < digits and _digits_end(data, digits, end) == digits + 3:
            at = digits + 3
            digits = at + _group_size(data, at, end, group)
    if at + 1 < end and data[at] == mark and _ZERO <= data[at + 1] <= _NINE:
        at = _digits_end(data, at + 1, end)
    if first < at < end - 1 and data[at] | 0x20 == _E:
        digits = at + 1 + (data[at + 1] == _PLUS or data[at + 1] == _MINUS)
        return digits < end and _digits_end(data, digits, end) == end
    return first < at == end


@compiled
def _respell(
    data: NDArray[np.uint8], offsets: NDArray[np.int32], mark: int, out: NDArray[np.uint8], ends: NDArray[np.int32]
) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        start, end = np.int64(offsets[row]), np.int64(offsets[row + 1])
        while start < end and data[start] == _SPACE:
            start += 1
        while start < end and data[end - 1] == _SPACE:
            end -= 1
        comma = mark != POINT and _is_spelled(data, start, end, _COMMA, _POINT)  # type: ignore[arg-type]
        point = mark != COMMA and _is_spelled(data, start, end, _POINT, _COMMA)  # type: ignore[arg-type]
        dropped = -1 if comma == point else _POINT if comma else _COMMA
        for at in range(start, end):
            byte = byte_at(data, at)
            out[np.uint64(size)] = _POINT if (dropped == _POINT) & (byte == _COMMA) else byte
            size += (dropped == -1) | ((byte != dropped) & (byte > _SPACE) & (byte < 0x80))
        ends[row + 1] = size
