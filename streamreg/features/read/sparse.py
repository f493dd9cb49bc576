"""Makes terms of a map of sparse features, without a step in Python for each name."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.categories import add_keys
from streamreg.features.read.columns import as_text, bounds_of
from streamreg.features.read.terms import FAMILY, FIRST, LAST, TermArrays, Terms, families_of
from streamreg.features.roles import CATEGORICAL, PLAIN, Roles
from streamreg_base.arrays import texts_of, valid_of
from streamreg_base.compiled import compiled, i64, u64
from streamreg_base.hash_table import Table, find, index_at, is_empty, put, table_of
from streamreg_base.hashing import EMPTY, absorb, finish
from streamreg_base.rows import Floats, Integers

_MAX_NAMESPACES = 1024
_CARET, _EQUALS = b"^="


def sparse_terms(prefix: str, column: pa.MapArray, numbers: Floats, roles: Roles) -> Terms | None:
    """A term for each of the `numbers` that is not 0 or missing. None if the options need to see each name."""
    settings = roles.settings
    has_choices = bool(settings.features or settings.ignore or settings.categorical or settings.cross)
    if settings.expand or (has_choices and not roles.goes_by_namespace):
        return None
    (data, offsets), bounds = texts_of(as_text(column.keys)), bounds_of(column)
    terms = Terms.blank(len(column), int(bounds[-1] - bounds[0]), data, families_of([prefix]))
    _list_nonzero(bounds, valid_of(column), offsets, numbers, terms.arrays)
    count = terms.starts[-1]
    terms = terms._replace(keys=terms.keys[:count], values=terms.values[:count], spans=terms.spans[:count])
    if has_choices:
        firsts = np.empty((_MAX_NAMESPACES, 2), np.int64)
        found = _split_namespaces(data, terms.spans, table_of(terms.keys[:0], _MAX_NAMESPACES), firsts)
        names = [prefix + data[start:end].tobytes().decode(errors="replace") for start, end in firsts[: max(found, 0)]]
        kinds = np.array(list(map(roles.kind, names)), np.int64)
        if found < 0 or CATEGORICAL in kinds:
            return None
        terms = terms._replace(families=families_of(names))
        if (kinds < PLAIN).any():
            terms = terms.without(np.flatnonzero((kinds < PLAIN)[terms.spans[:, FAMILY]]))
    add_keys(terms, trims=not has_choices, finds_times=False)
    return terms


@compiled
def _list_nonzero(
    bounds: Integers, valid: NDArray[np.bool_], offsets: NDArray[np.int32], numbers: Floats, terms: TermArrays
) -> None:
    (starts, _, values, spans), term = terms, u64(0)
    for row in range(len(valid)):
        for entry in range(u64(bounds[row]), u64(bounds[row + valid[row]])):
            spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = 0, offsets[entry], offsets[entry + u64(1)]
            values[term] = numbers[entry]
            term += u64(abs(numbers[entry]) > 0)
        starts[row + 1] = term


@compiled
def _split_namespaces(data: NDArray[np.uint8], spans: NDArray[np.int32], table: Table, firsts: Integers) -> int:
    """Make each name's part up to `^` its family. Returns how many differ, with a span of each in `firsts`; or -1.

    A name without one is a family by itself. So is one that ends in `=`, as that decides its group.
    """
    count = 0
    for term in range(len(spans)):
        start, end = i64(spans[term, FIRST]), i64(spans[term, LAST])
        split = start
        while split < end and data[u64(split)] != _CARET:
            split += 1
        split = end if split == end or data[u64(end - 1)] == _EQUALS else split + 1
        key = finish(absorb(u64(EMPTY), data, start, split))
        place = find(table, key)
        if is_empty(table, place):
            if count == len(firsts):
                return -1
            put(table, place, key, count)
            firsts[count, 0], firsts[count, 1], count = start, split, count + 1
        spans[term, FAMILY], spans[term, FIRST] = index_at(table, place), split
    return count
