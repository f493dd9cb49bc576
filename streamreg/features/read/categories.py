"""Makes a term of each chosen cell: its column's name, `=`, and its text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.columns import category_span
from streamreg.features.read.terms import FAMILY, FIRST, LAST, TermFamilies, Terms, families_of
from streamreg.features.read.times import may_be_time, opens_like_time
from streamreg_base.arrays import texts_of
from streamreg_base.cells import MISSING, WORD, ParsedCells
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.decimals import word_at
from streamreg_base.grid import TextGrid, span_at
from streamreg_base.hash_table import prefetch_item
from streamreg_base.hashing import Keys, absorb, absorb_word, finish
from streamreg_base.rows import Integers

_BAND, _AHEAD, _DOUBTFUL = 256, 192, 2

Timely = NDArray[np.int32]
"""The terms that may be times, in order."""
NONE_TIMELY: Timely = np.empty(0, np.int32)


def cell_terms(
    grid: TextGrid, cells: ParsedCells, names: Sequence[str], declared: NDArray[np.bool_]
) -> tuple[Terms, Timely]:
    """A term for each word, and for each value of a `declared` column.

    Also those among them that may be times.
    """
    counts, rows = cells.word_counts + cells.number_counts * declared, len(cells.kinds)
    columns = counts.nonzero()[0]
    if not len(columns):
        return Terms.blank(rows), NONE_TIMELY
    families = families_of([f"{names[column]}=" for column in columns.tolist()])
    terms = Terms.blank(rows, int(counts.sum()), grid.data, families)
    _list_cells(grid, cells.kinds, declared, columns, terms.starts, terms.spans)
    terms.values.fill(1.0)
    return terms, add_keys(terms)


def entry_terms(
    text: pa.StringArray, places: Integers, which: Integers, families: TermFamilies, starts: Integers
) -> tuple[Terms, Timely]:
    """The same for the entries of a list or a map: the text at each of `places`, in the family `which`."""
    data, offsets = texts_of(text)
    terms = Terms.blank(0, len(places), data, families)._replace(starts=starts)
    _list_entries(offsets, places, which, terms.spans)
    terms.values.fill(1.0)
    return terms, add_keys(terms)


def add_keys(terms: Terms, trims: bool = True, finds_times: bool = True) -> Timely:
    """Hash each term's text. If it `trims`, that is first cut to a category's."""
    timely, room = np.empty(len(terms.keys) * finds_times, np.int32), np.zeros((4, _BAND), np.uint64)
    return timely[: _hash(terms.data, terms.families.seeds, terms.spans, terms.keys, trims, timely, room)]


@compiled
def _list_cells(
    grid: TextGrid,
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
            kind = kinds[row, column]
            if kind == WORD or (declared[column] and kind != MISSING):
                spans[term, FIRST], spans[term, LAST] = span_at(grid, grid.places[column], i64(row))
                spans[term, FAMILY], term = family, term + one
        starts[row + one] = term


@compiled
def _list_entries(offsets: NDArray[np.int32], places: Integers, which: Integers, spans: NDArray[np.int32]) -> None:
    for term in range(len(places)):
        place = np.uint64(places[term])
        spans[term, FAMILY], spans[term, FIRST] = which[term], offsets[place]
        spans[term, LAST] = offsets[place + np.uint64(1)]


@compiled
def _hash(
    data: NDArray[np.uint8],
    seeds: Keys,
    spans: NDArray[np.int32],
    keys: Keys,
    trims: bool,
    timely: NDArray[np.int32],
    room: Keys,
) -> int:
    """Returns how many terms it lists in `timely`, unless that is empty.

    Texts of up to 16 bytes are hashed on vectors, as they stand. The few that this gets wrong are then done singly.
    """
    (firsts, seconds, sizes, flags), found = (room[0], room[1], room[2], room[3]), 0
    for top in range(0, len(keys), _BAND):
        own, states, longest, flagged = spans[top : top + _BAND], keys[top : top + _BAND], u64(0), u64(0)
        for term in range(u64(len(own))):
            start, end = i64(own[term, FIRST]), i64(own[term, LAST])
            states[term], sizes[term] = seeds[np.uint32(own[term, FAMILY])], 0
            if start + 16 <= len(data):
                prefetch_item(
                    data, start + _AHEAD
                )  # The processor does not follow as many streams as there are columns.
                firsts[term], seconds[term], sizes[term] = word_at(data, start), word_at(data, start + 8), end - start
        for term in range(u64(len(own))):
            flags[term] = flag = u64(_DOUBTFUL * _is_doubtful(firsts[term], seconds[term], sizes[term]))
            longest, flagged = max(longest, sizes[term]), flagged | flag
        for term in range(u64(len(own) if len(timely) else 0)):
            flag = u64(opens_like_time(firsts[term], seconds[term], i64(sizes[term])))
            flags[term], flagged = flags[term] | flag, flagged | flag
        for term in range(u64(len(own))):
            states[term] = absorb_word(states[term], firsts[term], i64(sizes[term]))
        for term in range(u64(len(own) if longest > 8 else 0)):
            states[term] = absorb_word(states[term], seconds[term], i64(sizes[term]) - 8)
        for term in range(u64(len(own))):
            states[term] = finish(states[term])
        for term in range(u64(len(own) if flagged else 0)):
            if not flags[term]:
                continue
            is_timely = flags[term] != _DOUBTFUL
            if flags[term] >= _DOUBTFUL:
                start, end = i64(own[term, FIRST]), i64(own[term, LAST])
                if trims:
                    own[term, FIRST], own[term, LAST] = start, end = category_span(data, start, end)
                if not 0 < end - start == i64(sizes[term]) <= 16:
                    states[term] = finish(absorb(seeds[np.uint32(own[term, FAMILY])], data, start, end))
                if end - start != i64(sizes[term]):
                    is_timely = may_be_time(data, start, end)
            if len(timely):
                timely[found], found = top + i64(term), found + is_timely
    return found


@jitable
def _is_doubtful(first: np.uint64, second: np.uint64, size: np.uint64) -> bool:
    """Whether a text is empty or over 16 bytes long, or `category_span` might shorten it."""
    place, is_long = size - u64(1), u64(0) - (size - u64(1) >> u64(3) & u64(1))
    head, tail = first & u64(0xFF), (first & ~is_long | second & is_long) >> (place << u64(3) & u64(63)) & u64(0xFF)
    is_visible = (head - u64(ord("!")) < u64(0x80 - ord("!"))) & (tail - u64(ord("!")) < u64(0x80 - ord("!")))
    may_be_whole = (size > u64(2)) & (head <= u64(ord("9"))) & (tail == u64(ord("0")))  # As 7.0 is.
    return bool((place >= u64(16)) | ~is_visible | may_be_whole)
