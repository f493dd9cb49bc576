"""What a cell of text is: a number, a word, or missing. Each cell is judged alone."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.amounts import UNIT_STARTS, UNKNOWN, scan_amount
from streamreg_base.arrays import strings, texts_of
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import scan_number, scan_short_number, word_at
from streamreg_base.grid import TextGrid, grid_of
from streamreg_base.unicode import compose

MISSING, NUMBER, WORD, _UNREAD = range(4)

USUAL_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "?")
"""In any case. `None` is not among them, since it is an ordinary category."""
_SPELLED_NUMBERS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_SPACE, _TAB, _CARRIAGE_RETURN, _PLUS, _ZERO, _NINE, _A, _Z = b" \t\r+09AZ"
_SMALL_A, _SMALL_E, _SMALL_Z = b"aez"
_NO_BREAK = tuple("\N{NO-BREAK SPACE}".encode())
_ONES = 0x0101010101010101
_TOPS = np.uint64(0x80 * _ONES)
_LIKE_UNIT, _LIKE_MARKER = 1, 2
_OPENS_UNIT = UNIT_STARTS.T.ravel().view(np.uint8)
"""By two bytes as one little-endian number."""
_BAND = 640
"""About so many cells are read at a time, so that they stay in the cache from one pass to the next."""


class ParsedCells(NamedTuple):
    """Both arrays are rows by columns."""

    numbers: NDArray[np.float64]
    """NaN unless the cell is a number. Among several columns, one without any number is left unset."""
    kinds: NDArray[np.uint8]
    number_counts: NDArray[np.int64]
    word_counts: NDArray[np.int64]
    """Both counts are by column."""
    may_have_units: NDArray[np.bool_]
    """For each column, whether any number begins or ends as no plain one does."""
    largest: float
    """No number's size is above it."""


class _Band(NamedTuple):
    """Room for the cells of a few rows, row after row."""

    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    words: NDArray[np.uint64]
    """The first eight bytes of each."""
    lasts: NDArray[np.uint8]
    """The last byte of each."""
    indices: NDArray[np.uint32]
    """For each, its place in the table or text that is looked at next."""
    numbers: NDArray[np.float64]
    kinds: NDArray[np.uint8]


class _Output(NamedTuple):
    """What `_read` fills in. The first two are flat."""

    numbers: NDArray[np.float64]
    kinds: NDArray[np.uint8]
    counts: NDArray[np.int64]
    """For each column, by their kind, its cells that are a NUMBER or a WORD."""
    is_set: NDArray[np.bool_]
    """For each column, whether it has had a number. Until then, a column of words leaves its `numbers` unset."""
    may_have_units: NDArray[np.bool_]


class Markers(NamedTuple):
    """The spellings with a special meaning, such as `NA`, `true` and those of --missing."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int32]
    """Of the words that stand for a number or for a missing value, in lower case."""
    meanings: NDArray[np.float64]
    shapes: NDArray[np.uint8]
    """For each `_shape`, whether one of those words has it. This rules out most other words at once."""
    numbers: NDArray[np.float64]
    """The numbers that mean missing. They match by value: -200 is also -200.0."""
    mark: int
    """The decimal mark of amounts, if it is known."""


def read_cells(
    array: pa.StringArray, missing: tuple[str, ...] = (), declared: bool = False, mark: int = UNKNOWN
) -> ParsedCells:
    """`missing` adds markers. In a column that is `declared` to hold categories they are the only ones, so `NA` is a
    word. `mark` settles the amounts that show no decimal mark of their own.
    """
    return read_grid(grid_of(array), missing, declared, mark)


def read_grid(
    grid: TextGrid, missing: tuple[str, ...] = (), declared: bool = False, mark: int = UNKNOWN
) -> ParsedCells:
    """The same for several columns."""
    shape = rows, columns = grid.rows, len(grid.places)
    counts, room = np.zeros((columns, 3), np.int64), max(_BAND, columns) + 8
    is_set, may_have_units = np.full(columns, columns == 1), np.zeros(columns, np.bool_)
    out = _Output(np.empty(rows * columns), np.empty(rows * columns, np.uint8), counts, is_set, may_have_units)
    types = np.int64, np.int64, np.uint64, np.uint8, np.uint32, np.float64, np.uint8
    band = _Band._make(np.empty(room, own) for own in types)
    largest = _read(grid, markers_of(missing, declared, mark), out, band, np.empty((4, columns), np.int64))
    numbers, kinds = out.numbers.reshape(shape), out.kinds.reshape(shape)
    return ParsedCells(numbers, kinds, counts[:, NUMBER].copy(), counts[:, WORD].copy(), may_have_units, largest)


@functools.cache
def markers_of(missing: tuple[str, ...], declared: bool = False, mark: int = UNKNOWN) -> Markers:
    own = [spelled for marker in missing if (spelled := compose(marker).strip())]
    words = _SPELLED_NUMBERS | dict.fromkeys(own if declared else (*USUAL_MISSING, *own), math.nan)
    spellings = [word.encode().lower() for word in words]
    shapes = np.zeros(1 << 16, np.uint8)
    for spelling in spellings:
        shapes[[_shape(first, len(spelling), spelling[-1]) for first in (spelling[0], spelling.upper()[0])]] = True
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
        may_be_marker = markers.shapes[_shape(first, end - start, data[np.uint64(end - 1)])]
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
def _shape(first: int, size: int, last: int) -> np.uint16:
    """Two bytes made of a word's first byte, its length, and its last letter in either case."""
    return np.uint16(first << 8 | (size & 7) << 5 | last & 31)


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
def _read(grid: TextGrid, markers: Markers, out: _Output, band: _Band, groups: NDArray[np.int64]) -> float:
    """A column's cells are mostly alike, so a pass without branches takes the plain ones, and `read_cell` the rest.

    There is such a pass for numbers and one for words. At growing intervals, the columns are sorted into two `groups`,
    by which kind they have had more of.
    """
    starts, sizes, numbers, kinds, width = band.starts, band.sizes, band.numbers, band.kinds, len(grid.places)
    top, sorted_until, numeric, largest = 0, 0, 0, 1e8  # No short number is as large.
    while top < grid.rows:
        if top == sorted_until:
            numeric, sorted_until = _sort_columns(grid, out, groups), min(8 * top + 2, grid.rows)
        rows = min(max(_BAND // width, 1), sorted_until - top)
        for group in range(numeric == 0, 1 + (numeric < width)):
            columns = groups[group, : width - numeric if group else numeric]
            cells, usual = rows * len(columns), WORD if group else NUMBER
            _gather(grid, top, rows, groups[2 + group, : len(columns)], band)
            if group:
                _take_words(grid.data, cells, markers.shapes, band)
            else:
                _take_short_numbers(cells, markers.numbers, band)
            for cell in range(cells):
                # Without branches: `MISSING` is 0, and `_UNREAD` has the bits of all the other kinds.
                size, is_near_end = sizes[cell], starts[cell] > len(grid.data) - 8
                kinds[cell] = np.uint8(size > 0) * (kinds[cell] | np.uint8(is_near_end) * np.uint8(_UNREAD))
                numbers[cell] = numbers[cell] if size > 0 else math.nan
            for eight in range(0, cells, 8):
                found = word_at(kinds, eight)  # Of the kinds, only `_UNREAD` has both low bits set.
                for cell in range(eight, min(eight + 8, cells)) if found & found >> u64(1) & u64(_ONES) else range(0):
                    if kinds[cell] == _UNREAD:
                        start, stop = starts[cell], starts[cell] + sizes[cell]
                        numbers[cell], kinds[cell] = read_cell(grid.data, start, stop, markers)
                        first, last = grid.data[u64(start)], grid.data[u64(stop - 1)]
                        if kinds[cell] == NUMBER and not (_PLUS <= first <= _NINE and _ZERO <= last <= _NINE):
                            out.may_have_units[columns[cell % len(columns)]] = True
                        largest = abs(numbers[cell]) if abs(numbers[cell]) > largest else largest
            unusual = np.uint8(0)
            for cell in range(cells):
                unusual = np.uint8(unusual | kinds[cell] ^ np.uint8(usual))
            if unusual or len(columns) < width:
                _scatter(band, top, rows, columns, usual, bool(unusual), out)
            else:
                _copy(band, top, rows, usual, out)
        top += rows
    return largest


@jitable
def _sort_columns(grid: TextGrid, out: _Output, groups: NDArray[np.int64]) -> int:
    """Returns how many are numeric so far. The rows of `groups` get those, the others, and the places of both."""
    numeric = 0
    for column in range(len(out.counts)):
        is_numeric = out.counts[column, WORD] <= out.counts[column, NUMBER]
        groups[0, numeric] = groups[1, column - numeric] = column
        groups[2, numeric] = groups[3, column - numeric] = grid.places[column]
        out.is_set[column] |= out.counts[column, NUMBER] > 0
        numeric += is_numeric
    return numeric


@jitable
def _gather(grid: TextGrid, top: int, rows: int, places: NDArray[np.int64], band: _Band) -> None:
    """Fill in the cells' starts, sizes and words. Within eight bytes of the data's end, a word is wrong."""
    (starts, sizes, words), cell, last = band[:3], u64(0), u64(len(grid.data) - 8)
    for row in range(top, top + rows):
        for at in range(u64(len(places))):  # This loop cannot run on vectors, so it leaves all it can to the next.
            sizes[cell + at] = both_bounds = word_at(grid.bounds, places[at] + row * grid.step)
            first = min(u64(np.uint32(both_bounds + u64(grid.gap))), last)
            words[cell + at] = word_at(grid.data, i64(first))
        cell += u64(len(places))
    for at in range(cell):
        starts[at] = start = np.int32(sizes[at]) + grid.gap
        sizes[at] = (sizes[at] >> 32) - start


@jitable
def _scatter(
    band: _Band, top: int, rows: int, columns: NDArray[np.int64], usual: int, mixed: bool, out: _Output
) -> None:
    """Move a band's cells to their places among all columns. Unless they are `mixed`, all are of the `usual` kind."""
    width, step = u64(len(out.counts)), u64(len(columns))
    for at in range(step):
        column, numbers, words = u64(columns[at]), rows * (usual == NUMBER), rows * (usual == WORD)
        first = u64(top) * width + column
        if mixed:
            numbers = words = 0
            for row in range(u64(rows)):
                out.kinds[first + row * width] = kind = band.kinds[at + row * step]
                numbers, words = numbers + (kind == NUMBER), words + (kind == WORD)
        else:
            for row in range(u64(rows)):
                out.kinds[first + row * width] = usual
        out.counts[column, NUMBER] += numbers
        out.counts[column, WORD] += words
        if usual == WORD and numbers and not out.is_set[column]:
            out.is_set[column] = True
            for row in range(u64(top)):
                out.numbers[row * width + column] = math.nan
        if usual == NUMBER or out.is_set[column]:
            for row in range(u64(rows)):
                out.numbers[first + row * width] = band.numbers[at + row * step]


@jitable
def _copy(band: _Band, top: int, rows: int, kind: int, out: _Output) -> None:
    """The same for whole rows whose cells are all of one kind."""
    width, has_numbers = len(out.counts), kind == NUMBER
    for column in range(width):
        out.counts[column, u64(kind)] += rows
        has_numbers |= out.is_set[column]
    for cell in range(rows * width):
        out.kinds[u64(top * width + cell)] = kind
    for cell in range(rows * width if has_numbers else 0):
        out.numbers[u64(top * width + cell)] = band.numbers[cell]


@jitable
def _take_short_numbers(cells: int, markers: NDArray[np.float64], band: _Band) -> None:
    sizes, words, numbers, kinds = band.sizes, band.words, band.numbers, band.kinds
    for cell in range(cells):
        numbers[cell] = scan_short_number(words[cell], sizes[cell])
    for marker in range(len(markers)):
        for cell in range(cells):
            numbers[cell] = math.nan if numbers[cell] == markers[marker] else numbers[cell]
    for cell in range(cells):
        kinds[cell] = NUMBER if numbers[cell] == numbers[cell] else _UNREAD


@jitable
def _take_words(data: NDArray[np.uint8], cells: int, shapes: NDArray[np.uint8], band: _Band) -> None:
    """Mark the cells that are surely words: they begin as no number does, need no trimming and are no marker."""
    starts, sizes, words, lasts, indices, numbers, kinds = band
    # Looking up cannot run on vectors, so it has loops of its own, for which the indices are worked out before.
    for cell in range(cells):
        indices[cell] = max(starts[cell] + sizes[cell] - 1, 0)
    for cell in range(cells):
        lasts[cell] = data[indices[cell]]
    for cell in range(cells):
        indices[cell] = _shape(i64(words[cell] & u64(0xFF)), sizes[cell], lasts[cell])
    for cell in range(cells):
        kinds[cell] = _LIKE_UNIT * _OPENS_UNIT[np.uint16(words[cell])] + _LIKE_MARKER * shapes[indices[cell]]
    for cell in range(cells):
        word, size, last = words[cell], sizes[cell], lasts[cell]
        # One that begins like a unit is a word too if it is short or goes on in letters, as `US` and `CHINA` do.
        goes_on = (word & u64(0xC0C00000) == u64(0x40400000)) | (size < 4)
        is_plain = (kinds[cell] & _LIKE_UNIT == 0) | (last > _NINE) & goes_on
        is_plain &= (word & u64(0xFF)) - u64(_NINE + 1) < u64(0x80 - _NINE - 1)
        is_trimmed = (last > _SPACE) & (last != _NO_BREAK[1])
        is_plain = (is_plain | _is_code(word, size)) & is_trimmed & (kinds[cell] & _LIKE_MARKER == 0)
        numbers[cell], kinds[cell] = math.nan, _UNREAD - is_plain * (_UNREAD - WORD)


@jitable
def _is_code(word: np.uint64, size: int) -> bool:
    """Whether the first eight bytes begin with a digit, and have another after a letter that is no exponent's.

    Most hexadecimal ids do, and no number or amount can, since its digits are all in one place.
    """
    within = u64(_TOPS) >> u64(64 - 8 * min(max(size, 1), 8)) & ~word
    low, small = word & u64(0x7F * _ONES), word & u64(0x7F * _ONES) | u64(0x20 * _ONES)
    digits = _between(low, _ZERO, _NINE) & within
    letters = _between(small, _SMALL_A, _SMALL_Z) & ~_between(small, _SMALL_E, _SMALL_E) & within
    return bool((digits & u64(0x80) != 0) & (digits & (u64(0) - letters ^ letters) != 0))


@jitable
def _between(word: np.uint64, low: int, high: int) -> np.uint64:
    """For bytes below 128: a word in which the top bit of each says whether it is from `low` to `high`."""
    return (word + u64((0x80 - low) * _ONES)) & ~(word + u64((0x7F - high) * _ONES))
