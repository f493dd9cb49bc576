"""Makes a term of each chosen cell: its column's name, `=`, and its text."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.columns import category_span
from streamreg.features.hashing import Keys, absorb, finish
from streamreg.features.terms import FAMILY, FIRST, LAST, Families, Terms, starts_of
from streamreg.features.times import may_be_time
from streamreg.kernels.rows import Floats, Integers
from streamreg_connectors.arrays import texts_of
from streamreg_connectors.cells import MISSING, WORD
from streamreg_connectors.compiled import compiled


def cell_terms(
    text: pa.StringArray, kinds: NDArray[np.uint8], declared: NDArray[np.bool_], families: Families, count: int
) -> tuple[Terms, bool]:
    """For columns that lie end to end in `text`: `count` terms, for words and for all values of `declared` columns.

    Also whether any of them looks like a time.
    """
    data, offsets = texts_of(text)
    terms = Terms.blank(len(kinds), count, data, families)
    return terms, _gather(data, offsets, kinds, declared, families.seeds, *terms[:4])  # type: ignore[call-arg]


def entry_terms(
    text: pa.StringArray, places: Integers, rows: Integers, which: Integers, families: Families, row_count: int
) -> tuple[Terms, bool]:
    """Likewise for the texts at these rising `places`, each with its row and its family."""
    kinds, seeds = np.full((1, len(text)), MISSING, np.uint8), np.zeros(len(text), np.uint64)
    kinds[0, places], seeds[places] = WORD, families.seeds[which]
    # As one row, in which each text is a column.
    terms, timely = cell_terms(text, kinds, np.zeros(len(text), np.bool_), families._replace(seeds=seeds), len(places))
    terms.spans[:, FAMILY] = which
    return terms._replace(starts=starts_of(rows, row_count), families=families), timely


@compiled
def _gather(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    kinds: NDArray[np.uint8],
    declared: NDArray[np.bool_],
    seeds: Keys,
    starts: Integers,
    keys: Keys,
    values: Floats,
    spans: NDArray[np.int32],
) -> bool:
    rows, columns = np.uint64(kinds.shape[0]), np.uint64(kinds.shape[1])
    term, timely, one = np.uint64(0), False, np.uint64(1)
    for row in range(rows):
        for column in range(columns):
            kind = kinds[row, column]
            if kind == WORD or (declared[column] and kind != MISSING):
                cell = column * rows + row
                start, end = category_span(data, np.int64(offsets[cell]), np.int64(offsets[cell + one]))  # type: ignore[arg-type]
                keys[term], values[term] = finish(absorb(seeds[column], data, start, end)), 1.0
                spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = column, start, end
                timely |= may_be_time(data, start, end)
                term += one
        starts[row + one] = term
    return timely
