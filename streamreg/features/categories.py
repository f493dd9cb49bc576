"""Makes a term of each chosen cell: its column's name, `=`, and its text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.columns import category_span
from streamreg.features.hashing import Keys, absorb, finish
from streamreg.features.terms import FAMILY, FIRST, LAST, Families, Terms, families_of
from streamreg.features.times import may_be_time
from streamreg.kernels.rows import Floats, Integers
from streamreg_connectors.arrays import texts_of
from streamreg_connectors.cells import MISSING, WORD, Cells
from streamreg_connectors.compiled import compiled


def cell_terms(
    text: pa.StringArray, cells: Cells, names: Sequence[str], declared: NDArray[np.bool_]
) -> tuple[Terms, bool]:
    """For columns that lie end to end in `text`: a term for each word, and for each value of a `declared` column.

    Also whether any of them looks like a time.
    """
    counts, rows = cells.word_counts + cells.number_counts * declared, len(cells.kinds)
    columns = counts.nonzero()[0]
    if not len(columns):
        return Terms.blank(rows), False
    data, offsets = texts_of(text)
    families = families_of([f"{names[column]}=" for column in columns.tolist()])
    terms = Terms.blank(rows, int(counts.sum()), data, families)
    return terms, _gather(data, offsets, cells.kinds, declared, columns, families.seeds, *terms[:4])


def entry_terms(
    text: pa.StringArray, places: Integers, which: Integers, families: Families, starts: Integers
) -> tuple[Terms, bool]:
    """Likewise for the texts at these places, each with its family."""
    data, offsets = texts_of(text)
    terms = Terms.blank(1, len(places), data, families)
    # As one row, in which each text is a column.
    kinds, declared = np.full((1, len(text)), WORD, np.uint8), np.zeros(len(text), np.bool_)
    timely = _gather(data, offsets, kinds, declared, places, families.seeds[which], *terms[:4])
    terms.spans[:, FAMILY] = which
    return terms._replace(starts=starts), timely


@compiled
def _gather(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    kinds: NDArray[np.uint8],
    declared: NDArray[np.bool_],
    columns: Integers,
    seeds: Keys,
    starts: Integers,
    keys: Keys,
    values: Floats,
    spans: NDArray[np.int32],
) -> bool:
    rows = np.uint64(len(kinds))
    term, timely, one = np.uint64(0), False, np.uint64(1)
    for row in range(rows):
        for family in range(np.uint64(len(columns))):
            column = np.uint64(columns[family])
            kind = kinds[row, column]
            if kind == WORD or (declared[column] and kind != MISSING):
                cell = column * rows + row
                start, end = category_span(data, np.int64(offsets[cell]), np.int64(offsets[cell + one]))  # type: ignore[arg-type]
                keys[term], values[term] = finish(absorb(seeds[family], data, start, end)), 1.0
                spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = family, start, end
                timely |= may_be_time(data, start, end)
                term += one
        starts[row + one] = term
    return timely
