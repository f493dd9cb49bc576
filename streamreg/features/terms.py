"""Sparse features by name, before the vocabulary gives them slots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.columns import as_numbers, as_text, category_span
from streamreg.features.hashing import Keys, absorb, finish, state_after
from streamreg.kernels.rows import Floats, Integers
from streamreg_connectors.arrays import texts_of, valid_of, view
from streamreg_connectors.cells import MISSING, read_cells
from streamreg_connectors.compiled import compiled

FAMILY, FIRST, LAST = range(3)


class Terms(NamedTuple):
    """Row i's terms are `starts[i]:starts[i + 1]`. A term's name is its family's prefix and then its text."""

    starts: Integers
    keys: Keys
    values: Floats
    spans: NDArray[np.int32]
    """For each term, its FAMILY, and the FIRST and LAST bound of its text in `data`."""
    data: NDArray[np.uint8]
    prefixes: Sequence[str]
    """By family: `city=` for a column's categories."""

    @classmethod
    def none(cls, rows: int) -> "Terms":
        return cls.blank(rows, 0, view(b"", np.uint8), ())

    @classmethod
    def blank(cls, rows: int, count: int, data: NDArray[np.uint8], prefixes: Sequence[str]) -> "Terms":
        spans = np.empty((count, 3), np.int32)
        return cls(np.zeros(rows + 1, np.int64), np.empty(count, np.uint64), np.ones(count), spans, data, prefixes)

    def row_of(self, terms: Integers) -> Integers:
        return np.searchsorted(self.starts, terms, side="right") - 1


def cell_terms(text: pa.StringArray, chosen: NDArray[np.bool_], prefixes: Sequence[str]) -> Terms:
    """A term for each chosen cell of the columns that lie end to end in `text`. `chosen` is rows by columns."""
    data, offsets = texts_of(text)
    terms = Terms.blank(len(chosen), np.count_nonzero(chosen), data, prefixes)
    seeds = np.array([state_after(prefix) for prefix in prefixes], np.uint64)
    _gather(data, offsets, chosen, seeds, terms.starts, terms.keys, terms.spans)
    return terms


def set_terms(name: str, column: pa.Array, missing: tuple[str, ...]) -> Terms:
    """`name=member` for each member of a list."""
    text = as_text(column.values)
    return _entry_terms(column, text, read_cells(text, missing).kinds[:, 0] != MISSING, f"{name}=")[0]


def map_terms(name: str, column: pa.MapArray, missing: tuple[str, ...]) -> Terms:
    """`name.key` with its value, for each entry of a map that is neither missing nor zero."""
    values = as_numbers(column.items, missing)
    terms, kept = _entry_terms(column, as_text(column.keys), np.abs(values) > 0, f"{name}." if name else "")
    return terms._replace(values=values[kept])


def _entry_terms(
    column: pa.Array, text: pa.StringArray, kept: NDArray[np.bool_], prefix: str
) -> tuple[Terms, NDArray[np.bool_]]:
    width = np.int64 if pa.types.is_large_list(column.type) else np.int32
    bounds = view(column.buffers()[1], width, column.offset, len(column) + 1)
    kept[: bounds[0]] = kept[bounds[-1] :] = False
    if column.null_count:
        kept[bounds[0] : bounds[-1]] &= np.repeat(valid_of(column), np.diff(bounds))
    terms = cell_terms(text, kept.reshape(-1, 1), [prefix])
    return terms._replace(starts=terms.starts[bounds]), kept


def merge(parts: Sequence[Terms], rows: int) -> Terms:
    """Each row's terms from all the parts, in the parts' order."""
    parts = [part for part in parts if len(part.keys)]
    if len(parts) < 2:
        return parts[0] if parts else Terms.none(rows)
    data = view(b"".join(part.data.data for part in parts), np.uint8)
    prefixes = [prefix for part in parts for prefix in part.prefixes]
    merged = Terms.blank(rows, sum(len(part.keys) for part in parts), data, prefixes)
    merged.starts[:] = sum(part.starts for part in parts)
    ends, shift = merged.starts[:-1].copy(), np.zeros(3, np.int32)
    for part in parts:
        counts = np.diff(part.starts)
        places = np.repeat(ends - part.starts[:-1], counts) + np.arange(len(part.keys))
        merged.keys[places], merged.values[places], merged.spans[places] = part.keys, part.values, part.spans + shift
        ends += counts
        shift += np.array([len(part.prefixes), len(part.data), len(part.data)], np.int32)
    return merged


@compiled
def _gather(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    chosen: NDArray[np.bool_],
    seeds: Keys,
    starts: Integers,
    keys: Keys,
    spans: NDArray[np.int32],
) -> None:
    rows, columns = chosen.shape
    term = np.uint64(0)
    for row in range(rows):
        for column in range(columns):
            if chosen[row, column]:
                cell = column * rows + row
                start, end = category_span(data, np.int64(offsets[cell]), np.int64(offsets[cell + 1]))  # type: ignore[arg-type]
                keys[term] = finish(absorb(seeds[column], data, start, end))
                spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = column, start, end
                term += np.uint64(1)
        starts[row + 1] = term
