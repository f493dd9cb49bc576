"""Reads a column's cells as the type that an expression needs. Each cell is judged alone, as it is for features."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.features.read.columns import as_exact_text, as_numbers, as_text, holds_numbers
from streamreg.features.read.events import read_times
from streamreg.features.roles import Roles
from streamreg.features.shape.columns import Cells, Mask, booleans, masked
from streamreg.features.shape.expression import ReadAs
from streamreg_base.arrays import strings, texts_of, to_arrow, valid_of
from streamreg_base.cells import MISSING, read_cells
from streamreg_base.rows import Floats

_EXACT = pa.decimal128(38, 12)
_LAST_SECOND = 253402300800
"""Of the year 9999."""


def read_input(cells: Cells, read_as: ReadAs, rows: int, roles: Roles, holds_names: bool) -> tuple[pa.Array, Mask]:
    """The values, and the rows whose cell is of the wrong kind. In a column that `holds_names`, NA is not missing."""
    singles = pa.nulls(rows) if cells.singles is None else cells.singles
    sets = np.zeros(rows, np.bool_) if cells.sets is None else valid_of(cells.sets)
    is_text = read_as in (ReadAs.TEXT, ReadAs.VALUE, ReadAs.PRESENCE, ReadAs.ORDERED)
    if read_as == ReadAs.TEXT and singles.type == pa.string() and not roles.settings.missing:
        text = _trimmed(singles)
        return masked(text, np.diff(texts_of(text).offsets) > 0), sets
    numbers, present = _numbers(singles, roles, declared=read_as == ReadAs.TEXT or (is_text and holds_names))
    match read_as:
        case ReadAs.TEXT | ReadAs.VALUE:
            return masked(_trimmed(singles), present), sets
        case ReadAs.PRESENCE:
            return booleans(present, present | sets), np.zeros(rows, np.bool_)
        case ReadAs.SET:
            return _sets(cells, rows), present
        case ReadAs.NUMBER:
            values = to_arrow(numbers, numbers == numbers)
        case ReadAs.TRUTH:
            values = booleans(numbers != 0, numbers == numbers)
        case ReadAs.TIME:
            seconds = read_times(singles, roles, [])[0]
            known = np.abs(seconds) < _LAST_SECOND
            values = to_arrow(np.rint(np.where(known, seconds, 0) * 1e6).astype(np.int64), known)
            values = values.view(pa.timestamp("us"))
        case ReadAs.WHOLE:
            is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
            values = masked(_exact(singles, numbers), is_whole).cast(pa.int64(), safe=False)
        case ReadAs.EXACT:
            values = _exact(singles, numbers)
        case ReadAs.ORDERED:
            values = _ordered(singles, numbers, present)
    return values, sets | (present & ~valid_of(values))


def _numbers(column: pa.Array, roles: Roles, declared: bool) -> tuple[Floats, Mask]:
    """The numbers, with NaN for a word or a missing cell; and which cells are not missing."""
    settings = roles.settings
    if holds_numbers(column.type):
        numbers = as_numbers(column, settings.missing)
        return numbers, numbers == numbers
    cells = read_cells(as_text(column), settings.missing, declared=declared, mark=settings.decimal_mark)
    return cells.numbers[:, 0], cells.kinds[:, 0] != MISSING


def _trimmed(column: pa.Array) -> pa.StringArray:
    return pc.ascii_trim_whitespace(_as_utf8(as_exact_text(column)))


def _as_utf8(text: pa.StringArray) -> pa.StringArray:
    """Invalid bytes are replaced, as DuckDB refuses text that is not UTF-8."""
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        cells = [(cell or b"").decode(errors="replace") for cell in text.view(pa.binary()).to_pylist()]
        return masked(strings(cells), valid_of(text))
    return text


def _sets(cells: Cells, rows: int) -> pa.ListArray:
    if cells.sets is None:
        return pa.nulls(rows, pa.list_(pa.string()))
    sets = cells.sets.cast(pa.list_(pa.string()))
    return masked(pa.ListArray.from_arrays(sets.offsets, _trimmed(sets.values)), valid_of(sets))


def _exact(column: pa.Array, numbers: Floats) -> pa.Decimal128Array:
    """A float holds a short number exactly. A long one is taken from its digits."""
    is_short, is_long = np.abs(numbers) < 2.0**53, np.abs(numbers) >= 2.0**53
    short = to_arrow(np.where(is_short, numbers, 0), is_short).cast(_EXACT)
    if not is_long.any():
        return short
    digits = pc.extract_regex(masked(_trimmed(column), is_long), r"^(?P<digits>[-+]?\d{1,26})(?:\.0*)?$").flatten()[0]
    return pc.coalesce(short, digits.cast(_EXACT))


def _ordered(column: pa.Array, numbers: Floats, present: Mask) -> pa.StructArray:
    """The text tells words apart, and also long or padded ids whose floats are equal."""
    text = _trimmed(column)
    is_padded = valid_of(pc.extract_regex(text, r"^(?P<start>0\d)"))
    needs_text = is_padded | ~(np.abs(numbers) < 2.0**53)
    parts = [to_arrow(np.where(numbers == numbers, numbers, math.inf)), masked(text, needs_text)]
    return masked(pa.StructArray.from_arrays(parts, ["n", "t"]), present)
