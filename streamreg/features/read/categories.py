"""Makes a term of each chosen cell: its column's name, `=`, and its text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.columns import category_span
from streamreg.features.read.terms import FAMILY, FIRST, LAST, TermFamilies, Terms, families_of
from streamreg.features.read.times import may_be_time
from streamreg_base.arrays import texts_of
from streamreg_base.cells import MISSING, WORD, ParsedCells
from streamreg_base.compiled import compiled, i64
from streamreg_base.decimals import word_at
from streamreg_base.hashing import Keys, absorb, absorb_word, finish
from streamreg_base.rows import Integers

_BAND = 256


def cell_terms(
    text: pa.StringArray, cells: ParsedCells, names: Sequence[str], declared: NDArray[np.bool_]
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
    _list_cells(offsets, cells.kinds, declared, columns, terms.starts, terms.spans)
    return terms, _add_keys(terms)


def entry_terms(
    text: pa.StringArray, places: Integers, which: Integers, families: TermFamilies, starts: Integers
) -> tuple[Terms, bool]:
    """The same for the entries of a list or a map: the text at each of `places`, in the family `which`."""
    data, offsets = texts_of(text)
    terms = Terms.blank(0, len(places), data, families)._replace(starts=starts)
    _list_entries(offsets, places, which, terms.spans)
    return terms, _add_keys(terms)


def _add_keys(terms: Terms) -> bool:
    terms.values.fill(1.0)
    return _hash(terms.data, terms.families.seeds, terms.spans, terms.keys, np.empty((3, _BAND), np.uint64))


@compiled
def _list_cells(
    offsets: NDArray[np.int32],
    kinds: NDArray[np.uint8],
    declared: NDArray[np.bool_],
    columns: Integers,
    starts: Integers,
    spans: NDArray[np.int32],
) -> None:
    rows, term, one = np.uint64(len(kinds)), np.uint64(0), np.uint64(1)
    for row in range(rows):
        for family in range(np.uint64(len(columns))):
            column = np.uint64(columns[family])
            kind, cell = kinds[row, column], column * rows + row
            if kind == WORD or (declared[column] and kind != MISSING):
                spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = family, offsets[cell], offsets[cell + one]
                term += one
        starts[row + one] = term


@compiled
def _list_entries(offsets: NDArray[np.int32], places: Integers, which: Integers, spans: NDArray[np.int32]) -> None:
    for term in range(len(places)):
        place = np.uint64(places[term])
        spans[term, FAMILY], spans[term, FIRST] = which[term], offsets[place]
        spans[term, LAST] = offsets[place + np.uint64(1)]


@compiled
def _hash(data: NDArray[np.uint8], seeds: Keys, spans: NDArray[np.int32], keys: Keys, room: Keys) -> bool:
    """Trims the spans, and returns whether any looks like a time. Those of up to 16 bytes are hashed on vectors."""
    has_times, (firsts, seconds, sizes) = False, (room[0], room[1], room[2])
    for top in range(0, len(keys), _BAND):
        own, states = spans[top : top + _BAND], keys[top : top + _BAND]
        for term in range(len(own)):
            start, end = category_span(data, i64(own[term, FIRST]), i64(own[term, LAST]))
            own[term, FIRST], own[term, LAST] = start, end
            has_times |= may_be_time(data, start, end)
            state = seeds[np.uint32(own[term, FAMILY])]
            if start + 16 <= len(data) and end - start <= 16:
                firsts[term], seconds[term], sizes[term] = word_at(data, start), word_at(data, start + 8), end - start
            else:
                state, sizes[term] = absorb(state, data, start, end), 0
            states[term] = state
        for term in range(len(own)):
            size = i64(sizes[term])
            states[term] = finish(absorb_word(absorb_word(states[term], firsts[term], size), seconds[term], size - 8))
    return has_times
