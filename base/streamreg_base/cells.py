"""What a cell of text is: a number, a word, or missing. Each cell is judged alone."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.amounts import UNIT_STARTS, UNKNOWN, scan_amount
from streamreg_base.arrays import strings, texts_of, valid_of
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_number, scan_short_number, word_at
from streamreg_base.unicode import compose

MISSING, NUMBER, WORD, _UNREAD = range(4)

USUAL_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "?")
"""In any case. `None` is not among them, since it is an ordinary category."""
_SPELLED_NUMBERS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_SPACE, _TAB, _CARRIAGE_RETURN, _NINE, _A, _Z = b" \t\r9AZ"
_NO_BREAK = tuple("\N{NO-BREAK SPACE}".encode())
_ONES = 0x0101010101010101
_TOPS = np.uint64(0x80 * _ONES)
_ENDS_IN_SPACE, _ENDS_IN_LETTER, _LIKE_UNIT, _LIKE_MARKER = 1, 2, 4, 8
_ENDINGS = np.array(
    [_ENDS_IN_SPACE * (n <= _SPACE or n == _NO_BREAK[1]) + _ENDS_IN_LETTER * (n > _NINE) for n in range(256)], np.uint8
)
_BAND = 256
"""Rows that are read at a time, so that their output stays in the cache."""


class ParsedCells(NamedTuple):
    """Both arrays are rows by columns."""

    numbers: NDArray[np.float64]
    """NaN unless the cell is a number. Among several columns, one without any number is left unset."""
    kinds: NDArray[np.uint8]
    number_counts: NDArray[np.int64]
    word_counts: NDArray[np.int64]
    """Both counts are by column."""


class Markers(NamedTuple):
    """The spellings with a special meaning, such as `NA`, `true` and those of --missing."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int32]
    """Of the words that stand for a number or for a missing value, in lower case."""
    meanings: NDArray[np.float64]
    shapes: NDArray[np.bool_]
    """Which first bytes and `_shape` those words have, which rules out most other words at once."""
    numbers: NDArray[np.float64]
    """The numbers that mean missing. They match by value: -200 is also -200.0."""
    mark: int
    """The decimal mark of amounts, if it is known."""


def read_cells(
    array: pa.StringArray, missing: tuple[str, ...] = (), columns: int = 1, declared: bool = False, mark: int = UNKNOWN
) -> ParsedCells:
    """Read `columns` columns of equal length that lie end to end in `array`.

    `missing` adds markers. In a column that is `declared` to hold categories they are the only ones, so `NA` is a word.
    `mark` settles the amounts that show no decimal mark of their own.
    """
    shape, counts = (len(array) // columns, columns), np.zeros((2, columns), np.int64)
    cells = ParsedCells(np.empty(shape), np.empty(shape, np.uint8), counts[0], counts[1])
    room = np.empty(_BAND, np.uint64), np.empty(_BAND), np.empty(_BAND, np.uint8)
    _read(*texts_of(array), valid_of(array), markers_of(missing, declared, mark), cells, room)
    return cells


@functools.cache
def markers_of(missing: tuple[str, ...], declared: bool = False, mark: int = UNKNOWN) -> Markers:
    own = [spelled for marker in missing if (spelled := compose(marker).strip())]
    words = _SPELLED_NUMBERS | dict.fromkeys(own if declared else (*USUAL_MISSING, *own), math.nan)
    spellings = [word.encode().lower() for word in words]
    shapes = np.zeros((256, 256), np.bool_)
    for spelling in spellings:
        shapes[[spelling[0], spelling.upper()[0]], _shape(len(spelling), spelling[-1])] = True
    texts = texts_of(strings([spelling.decode() for spelling in spellings]))
    numbers = read_cells(strings(missing)).numbers[:, 0] if missing else np.empty(0)
    return Markers(*texts, np.array(list(words.values())), shapes, numbers[~np.isnan(numbers)], mark)


@jitable
def read_cell(data: NDArray[np.uint8], start: int, end: int, markers: Markers) -> tuple[float, int]:
    """Its number or NaN, and its kind."""
    start, end = trim(data, start, end)
    if start == end:
        return math.nan, MISSING
    first = data[np.uint64(start)]
    value = math.nan if _NINE < first < 0x80 else scan_number(data, start, end)
    if value != value:
        may_be_marker = markers.shapes[first, _shape(end - start, data[np.uint64(end - 1)])]
        word = _marker_at(data, start, end, markers) if may_be_marker else -1
        if word >= 0:
            value = markers.meanings[word]
        else:
            if first <= _NINE or UNIT_STARTS[first, data[np.uint64(min(start + 1, end - 1))]]:
                value = scan_amount(data, start, end, markers.mark)
                if value != value and markers.mark != UNKNOWN:
                    value = scan_amount(data, start, end, i64(UNKNOWN))
            if value != value:
                return math.nan, WORD
    return (math.nan, MISSING) if is_missing(value, markers) else (value, NUMBER)


@jitable
def is_missing(value: float, markers: Markers) -> bool:
    found = value != value
    for marker in range(len(markers.numbers)):
        found |= value == markers.numbers[marker]
    return found


@jitable
def _shape(size: int, last: int) -> np.uint64:
    """A byte made of a word's length and of its last letter, in either case."""
    return np.uint64((size & 7) << 5 | last & 31)


@jitable
def _marker_at(data: NDArray[np.uint8], start: int, end: int, markers: Markers) -> int:
    for word in range(len(markers.meanings)):
        first = markers.offsets[word]
        same = markers.offsets[word + 1] - first == end - start
        for at in range((end - start) * same):
            same &= lower(data[start + at]) == markers.data[first + at]
        if same:
            return word
    return -1


@jitable
def trim(data: NDArray[np.uint8], start: int, end: int) -> tuple[int, int]:
    """The span without white space around it."""
    while start < end and (_is_space(data[np.uint64(start)]) or _is_no_break_space(data, start, end)):
        start += 1 + (data[start] == _NO_BREAK[0])
    while start < end and (_is_space(data[np.uint64(end - 1)]) or _is_no_break_space(data, max(end - 2, start), end)):
        end -= 1 + (data[end - 1] == _NO_BREAK[1])
    return start, end


@jitable
def _is_space(byte: int) -> bool:
    return byte <= _SPACE and (byte == _SPACE or _TAB <= byte <= _CARRIAGE_RETURN)


@jitable
def _is_no_break_space(data: NDArray[np.uint8], at: int, end: int) -> bool:
    return bool(data[np.uint64(at)] == _NO_BREAK[0] and at + 1 < end and data[at + 1] == _NO_BREAK[1])


@jitable
def lower(byte: int) -> int:
    return byte + 32 * ((byte >= _A) & (byte <= _Z))


@compiled
def _read(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    valid: NDArray[np.bool_],
    markers: Markers,
    cells: ParsedCells,
    room: tuple[NDArray[np.uint64], NDArray[np.float64], NDArray[np.uint8]],
) -> None:
    """A column's cells are mostly alike, so a pass without branches takes the plain ones, and `read_cell` the rest."""
    (rows, columns), (words, numbers, kinds) = cells.numbers.shape, room
    for top in range(0, rows, _BAND):
        band = min(_BAND, rows - top)
        for column in range(columns):
            bounds = offsets[column * rows + top : column * rows + top + band + 1]
            present = valid[column * rows + top : column * rows + top + band]
            if bounds[band] + 8 > len(data):
                kinds[:] = _UNREAD
            elif data[bounds[0]] > _NINE or cells.word_counts[column] > cells.number_counts[column]:
                _take_words(data, bounds, markers.shapes, words, numbers, kinds)
            elif bounds[band] - bounds[0] <= 9 * band:
                _take_short_numbers(data, bounds, markers.numbers, words, numbers, kinds)
            else:
                kinds[:] = _UNREAD
            unread = found_numbers = found_words = 0
            for row in range(band):
                is_empty = ~present[row] | (bounds[row] == bounds[row + 1])
                numbers[row], kinds[row] = math.nan if is_empty else numbers[row], MISSING if is_empty else kinds[row]
                unread |= kinds[row] == _UNREAD
            for row in range(band if unread else 0):
                if kinds[row] == _UNREAD:
                    start, end = i64(bounds[row]), i64(bounds[row + 1])
                    numbers[row], kinds[row] = read_cell(data, start, end, markers)
            for row in range(band):
                found_numbers += kinds[row] == NUMBER
                found_words += kinds[row] == WORD
            if found_numbers and not cells.number_counts[column]:
                for row in range(top):
                    cells.numbers[np.uint64(row), np.uint64(column)] = math.nan
            cells.number_counts[column] += found_numbers
            if cells.number_counts[column] or columns == 1:
                for row in range(band):
                    cells.numbers[np.uint64(top + row), np.uint64(column)] = numbers[row]
                    cells.kinds[np.uint64(top + row), np.uint64(column)] = kinds[row]
            else:
                for row in range(band):
                    cells.kinds[np.uint64(top + row), np.uint64(column)] = kinds[row]
            cells.word_counts[column] += found_words


@jitable
def _take_short_numbers(
    data: NDArray[np.uint8],
    bounds: NDArray[np.int32],
    markers: NDArray[np.float64],
    words: NDArray[np.uint64],
    numbers: NDArray[np.float64],
    kinds: NDArray[np.uint8],
) -> None:
    for row in range(len(bounds) - 1):
        words[row] = word_at(data, i64(bounds[row]))
    for row in range(len(bounds) - 1):
        numbers[row] = scan_short_number(words[row], i64(bounds[row + 1]) - bounds[row])
    for marker in range(len(markers)):
        for row in range(len(bounds) - 1):
            numbers[row] = math.nan if numbers[row] == markers[marker] else numbers[row]
    for row in range(len(bounds) - 1):
        kinds[row] = NUMBER if numbers[row] == numbers[row] else _UNREAD


@jitable
def _take_words(
    data: NDArray[np.uint8],
    bounds: NDArray[np.int32],
    shapes: NDArray[np.bool_],
    words: NDArray[np.uint64],
    numbers: NDArray[np.float64],
    kinds: NDArray[np.uint8],
) -> None:
    """Mark the cells that are surely words: they begin as no number does, need no trimming and are no marker."""
    for row in range(len(bounds) - 1):  # What tables tell cannot be looked up on vectors, so it goes first.
        start, end = i64(np.uint32(bounds[row])), i64(np.uint32(bounds[row + 1]))
        words[row], last = word_at(data, start), data[u64(max(end - 1, 0))]
        first, second = words[row] & u64(0xFF), words[row] >> u64(8) & u64(0xFF)
        kinds[row] = _ENDINGS[last] + _LIKE_UNIT * UNIT_STARTS[first, second]
        kinds[row] += _LIKE_MARKER * shapes[first, _shape(end - start, last)]
    for row in range(len(bounds) - 1):
        word, size, facts = words[row], i64(bounds[row + 1]) - bounds[row], kinds[row]
        # One that begins like a unit is a word too if it is short or goes on in letters, as `US` and `CHINA` do.
        goes_on = (word & u64(0xC0C00000) == u64(0x40400000)) | (size < 4)
        is_plain = (facts & _LIKE_UNIT == 0) | (facts & _ENDS_IN_LETTER != 0) & goes_on
        is_plain &= (word & u64(0xFF)) - u64(_NINE + 1) < u64(0x80 - _NINE - 1)
        is_plain = (is_plain | _is_code(word, size)) & (facts & (_ENDS_IN_SPACE | _LIKE_MARKER) == 0)
        numbers[row], kinds[row] = math.nan, _UNREAD - is_plain * (_UNREAD - WORD)


@jitable
def _is_code(word: np.uint64, size: int) -> bool:
    """Whether the first eight bytes begin with a digit, and have another after a letter that is no exponent's.

    Most hexadecimal ids do, and no number or amount can, since its digits are all in one place.
    """
    within = u64(_TOPS) >> u64(64 - 8 * min(max(size, 1), 8)) & ~word
    low, small = word & u64(0x7F * _ONES), word & u64(0x7F * _ONES) | u64(0x20 * _ONES)
    digits = _between(low, ord("0"), _NINE) & within
    letters = _between(small, ord("a"), ord("z")) & ~_between(small, ord("e"), ord("e")) & within
    return bool((digits & u64(0x80) != 0) & (digits & (u64(0) - letters ^ letters) != 0))


@jitable
def _between(word: np.uint64, low: int, high: int) -> np.uint64:
    """For bytes below 128: a word in which the top bit of each says whether it is from `low` to `high`."""
    return (word + u64((0x80 - low) * _ONES)) & ~(word + u64((0x7F - high) * _ONES))
