"""An Arrow column of any type as numbers or as text, so that the format changes nothing."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.unicode import compose_cells
from streamreg_base.arrays import Texts, strings, texts_of, to_arrow, to_strings, valid_of, values_of, view
from streamreg_base.cells import MISSING, markers_of, read_cells, trim
from streamreg_base.compiled import compiled, i64, jitable
from streamreg_base.decimals import scan_number
from streamreg_base.hashing import EMPTY, Keys, absorb, finish
from streamreg_base.rows import Floats, Integers

_POINT, _ZERO, _NINE, _E, _T, _F, _COMMA, _BACKSLASH = b".09Etf,\\"
_STRING = pa.string()
_LEAST_WITH_EXPONENT = np.float64(1e10)


def holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_null(kind))


def holds_sets(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def as_numbers(column: pa.Array, missing: tuple[str, ...]) -> Floats:
    """For a column that `holds_numbers`. NaN is missing."""
    if column.null_count == len(column):
        return np.full(len(column), math.nan)
    kind = "f" if pa.types.is_floating(column.type) else "i" if pa.types.is_signed_integer(column.type) else "u"
    numbers = values_of(column, f"{kind}{column.type.byte_width}").astype(np.float64, copy=False)
    if column.null_count:
        numbers = np.where(valid_of(column), numbers, math.nan)
    return np.where(np.isin(numbers, markers_of(missing).numbers), math.nan, numbers) if missing else numbers


def entries_of(column: pa.Array) -> tuple[Integers, Integers]:
    """For each member of a list or entry of a map, its row and its place among the column's values."""
    starts, places = runs_of(column)
    return rows_of(starts), places


def runs_of(column: pa.Array) -> tuple[Integers, Integers]:
    """Where each row's entries start, and each entry's place among the column's values. A null row has none."""
    bounds = bounds_of(column)
    starts, places = bounds - bounds[0], np.arange(bounds[0], bounds[-1])
    return runs_kept(starts, places, valid_of(column)[rows_of(starts)]) if column.null_count else (starts, places)


def bounds_of(column: pa.Array) -> Integers:
    """Those of each row's entries among the values of a list or a map. A null row may have some."""
    width = np.int64 if pa.types.is_large_list(column.type) else np.int32
    return view(column.buffers()[1], width, column.offset, len(column) + 1).astype(np.int64)


def runs_kept(starts: Integers, places: Integers, kept: NDArray[np.bool_]) -> tuple[Integers, Integers]:
    return (starts, places) if kept.all() else (np.append(0, np.cumsum(kept))[starts], places[kept])


def rows_of(starts: Integers) -> Integers:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def as_text(column: pa.Array) -> pa.StringArray:
    """The cells as text in Unicode's composed form. NaN becomes null."""
    if column.type == _STRING:
        return compose_cells(column)
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary).take(column.indices)
    if pa.types.is_floating(column.type):
        return _floats_as_text(column)
    try:
        text = column.cast(_STRING)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists, maps and bytes, where one value is expected.
        text = strings(["" if value is None else repr(value) for value in column.to_pylist()])
    return compose_cells(text)


def _floats_as_text(column: pa.Array) -> pa.StringArray:
    """pandas makes floats of ids when one is missing, and Arrow would give an id of 11 digits an exponent.

    So large numbers are spelled as they are in a dict.
    """
    values = values_of(column, f"f{column.type.byte_width}")
    present = valid_of(column) & (values == values)
    text = to_arrow(values, present).cast(_STRING)
    large = np.flatnonzero(present & np.isfinite(values) & (np.abs(values) >= _LEAST_WITH_EXPONENT))
    if not len(large):
        return text
    spelled = [own.removesuffix(b".0") for own in msgspec.json.encode(values[large].tolist())[1:-1].split(b",")]
    places = np.arange(len(text))
    places[large] = len(text) + np.arange(len(large))
    return pa.concat_arrays([text, strings(spelled)]).take(to_arrow(places))


def as_exact_text(column: pa.Array) -> pa.StringArray:
    """Like `as_text`, for cells that are compared with those of a text format."""
    if pa.types.is_timestamp(column.type):  # As UTC, which needs no database of zones.
        return as_text(column.view(pa.timestamp(column.type.unit)))
    if not pa.types.is_floating(column.type):
        return as_text(column)
    numbers = as_numbers(column, ())  # From 1e16 on, `as_text` would give even a whole number an exponent.
    whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers))
    return as_text(to_arrow(np.where(whole, numbers, 0).astype(np.int64), whole)).fill_null(as_text(column))


def distinct_keys(keys: pa.Array, places: Integers) -> tuple[list[str], Integers]:
    """A map's distinct keys, and which of them is at each place."""
    encoded = as_text(keys).view(pa.binary()).dictionary_encode()
    names = [key.decode(errors="replace") for key in encoded.dictionary.to_pylist()]
    return names, values_of(encoded.indices, np.int32)[places].astype(np.int64)


@jitable
def category_span(data: NDArray[np.uint8], start: int, end: int) -> tuple[int, int]:
    """A category's text: trimmed, and 7.0 is 7, as it would be in a typed format. 007 and 1.10 stay as they are."""
    start, end = trim(data, start, end)
    if start == end or data[np.uint64(start)] > _NINE:
        return start, end
    point = end - 1
    while point > start and data[np.uint64(point)] == _ZERO:
        point -= 1
    if point <= start or point == end - 1 or data[np.uint64(point)] != _POINT:
        return start, end
    for at in range(start + (data[start] == ord("-")), point):
        if not _ZERO <= data[at] <= _NINE:
            return start, end
    return start, point


class Identifiers(NamedTuple):
    """A column of ids, model keys or class labels."""

    keys: Keys
    """Equal for equal names; 0 where there is none."""
    texts: Texts

    @classmethod
    def none(cls, rows: int) -> "Identifiers":
        return cls(np.zeros(rows, np.uint64), Texts(view(b"", np.uint8), view(bytes(4 * rows + 4), np.int32)))

    def spelling(self, row: int) -> str:
        data, offsets = self.texts
        return data[offsets[row] : offsets[row + 1]].tobytes().decode(errors="replace").strip()

    def spellings(self, rows: Integers) -> list[str | None]:
        texts = to_strings(*self.texts, self.keys != 0).to_pylist()
        return [texts[row] and texts[row].strip() for row in rows.tolist()]


def read_names(column: pa.Array) -> Identifiers:
    """Only an empty name is missing: NA is a fine id."""
    text = as_text(column)
    names = Identifiers(np.empty(len(text), np.uint64), texts_of(text))
    _hash_names(*names.texts, valid_of(text), names.keys)
    return names


def read_keys(columns: list[pa.Array]) -> Identifiers:
    """The names in each row, joined by commas, with a backslash before a name's own comma or backslash.

    A row that lacks one of them has no key.
    """
    if len(columns) == 1:
        return read_names(columns[0])
    rows, text = len(columns[0]), pa.concat_arrays(list(map(as_text, columns)))
    data, offsets = texts_of(text)
    joined, ends = np.empty(2 * len(data) + len(text), np.uint8), np.zeros(rows + 1, np.int32)
    _join_names(data, offsets, valid_of(text), joined, ends)
    return read_names(to_strings(joined[: ends[-1]], ends))


@compiled
def _join_names(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    valid: NDArray[np.bool_],
    joined: NDArray[np.uint8],
    ends: NDArray[np.int32],
) -> None:
    """The columns lie end to end."""
    rows = len(ends) - 1
    for row in range(rows):
        size, is_whole = i64(ends[row]), True
        for cell in range(row, len(valid), rows):
            start, end = category_span(data, i64(offsets[cell]), i64(offsets[cell + 1]))
            is_whole &= valid[cell] and start < end
            for at in range(start, end):
                if data[at] == _COMMA or data[at] == _BACKSLASH:
                    joined[size], size = _BACKSLASH, size + 1
                joined[size], size = data[at], size + 1
            joined[size], size = _COMMA, size + 1
        ends[row + 1] = size - 1 if is_whole else ends[row]


def read_labels(column: pa.Array, missing: tuple[str, ...] = (), classes: tuple[str, ...] | None = None) -> Identifiers:
    """Whole numbers are equal by value: 1, +1, 1.0 and true are one class. 01, 1.10, 1E2 and $1 stay as spelled.

    A usual spelling of missing, such as NA, is a class if it is among the `classes`, if those are None, or if the
    column is a dictionary.
    """
    text = as_text(column)
    cells = read_cells(text, missing, declared=classes is None or pa.types.is_dictionary(column.type))
    names, kinds = read_names(text), cells.kinds[:, 0]
    if (absent := kinds == MISSING).any():
        absent &= ~np.isin(names.keys, read_names(strings(classes)).keys) if classes else True
        names.keys[absent] = 0
    if cells.number_counts[0]:
        numbers = cells.numbers[:, 0] + 0.0
        _key_by_value(*names.texts, numbers, numbers.view(np.uint64), names.keys)
    return names


@compiled
def _key_by_value(data: NDArray[np.uint8], offsets: NDArray[np.int32], numbers: Floats, bits: Keys, keys: Keys) -> None:
    for row in range(len(keys)):
        if abs(numbers[row]) < 2.0**53 and numbers[row] == np.floor(numbers[row]):
            start, end = trim(data, i64(offsets[row]), i64(offsets[row + 1]))
            is_padded = end - start > 1 and data[start] == _ZERO and _ZERO <= data[start + 1] <= _NINE
            is_flag = data[start] | 0x20 in (_T, _F)
            at = start
            while at < end and _ZERO <= data[at] <= _NINE:
                at += 1
            is_code = is_padded or (at < end and data[at] == _E)
            if end - start == 1 or is_flag or not (is_code or math.isnan(scan_number(data, start, end))):
                keys[row] = ~bits[row]


@compiled
def _hash_names(data: NDArray[np.uint8], offsets: NDArray[np.int32], valid: NDArray[np.bool_], keys: Keys) -> None:
    for row in range(len(keys)):
        keys[row] = name_key(data, i64(offsets[row]), i64(offsets[row + 1])) if valid[row] else np.uint64(0)


@jitable
def name_key(data: NDArray[np.uint8], start: int, end: int) -> np.uint64:
    start, end = category_span(data, start, end)
    return finish(absorb(np.uint64(EMPTY), data, start, end)) if start < end else np.uint64(0)
