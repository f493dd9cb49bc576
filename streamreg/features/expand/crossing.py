"""The compiled step that adds bins and crosses to each event's terms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.expand.products import bounded
from streamreg.features.read.terms import CROSS, FAMILY, FIRST, LAST, TermArrays
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.hashing import Keys, combine
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers

MAX_FACTORS = 256
"""The most terms of one event that are crossed, which bounds its cost."""
MOST_CROSSES = MAX_FACTORS**2 // 2
IS, WANTS, OWNER = range(3)
"""A family's rule: a mask of the sides of crosses that it is on, a mask of those that it is crossed with, and a number
for its numeric column, or 0. Two terms are crossed if one's IS shares a bit with the other's WANTS, unless both have
the same OWNER other than 0, as the bins of one column do.
"""
COLUMN, FIRST_BOUND, BOUNDS, FIRST_FAMILY = range(4)
"""A row of `Derivations.table`."""


class Derivations(NamedTuple):
    """Terms made from numbers. Each has a family of its own, whose prefix is its whole name."""

    table: Integers
    """A row for each set of bins, whose BOUNDS counts its edges. Then one for each crossed number, with BOUNDS 0."""
    bounds: Floats
    """Edges, or a factor's centre."""
    keys: Keys


def scratch_space() -> NDArray[np.int32]:
    return np.empty((4, MOST_CROSSES), np.int32)


@compiled
def expand_rows(
    terms: TermArrays,
    numbers: Floats,
    index: Integers,
    derivations: Derivations,
    shift: int,
    rules: NDArray[np.uint64],
    scratch: NDArray[np.int32],
    expanded: TermArrays,
) -> int:
    """Write each row's terms, bins and crosses to `expanded`, and return how many rows there was room for.

    `shift` is the first of the derived families in `rules`.
    """
    (starts, keys, values, spans), (new_starts, new_keys, new_values, new_spans) = terms, expanded
    table, bounds, derived_keys = derivations
    families, lefts, rights = scratch[0], scratch[2], scratch[3]
    out, planned, pair_count = np.int64(0), -1, 0
    for step in range(len(index)):
        first, last, begin = starts[index[step]], starts[index[step] + 1], out
        if out + last - first + len(table) + MOST_CROSSES > len(new_keys):
            return step
        for term in range(u64(first), u64(last)):
            own, start, stop = spans[term, FAMILY], spans[term, FIRST], spans[term, LAST]
            out = _put(expanded, out, keys[term], values[term], own, start, stop)
        only_factors = out
        for entry in range(len(table)):
            value, bound, count = numbers[step, table[entry, COLUMN]], table[entry, FIRST_BOUND], table[entry, BOUNDS]
            family = table[entry, FIRST_FAMILY]
            if value != value or (count == 0 and value == bounds[bound]):
                continue
            for edge in range(np.uint64(bound), np.uint64(bound + count)):
                family += value >= bounds[edge]
            if derived_keys[family] == 0:
                continue
            value = 1.0 if count else _bounded(value - bounds[bound])
            out = _put(expanded, out, derived_keys[family], value, shift + family, 0, 0)
            only_factors = out if count else only_factors
        # The last row's pairs serve again if this one has the same families in the same order.
        end, is_planned = out, out - begin == planned
        for term in range(u64(end - begin if is_planned else 0)):
            is_planned &= families[term] == new_spans[u64(begin) + term, FAMILY]
        if not is_planned:
            pair_count = _plan(new_spans[begin:end], rules, scratch)
            planned = i64(end - begin) if end - begin <= len(families) else -1
        for pair in range(u64(pair_count)):
            left, right = u64(begin + lefts[pair]), u64(begin + rights[pair])
            key, value = combine(new_keys[left], new_keys[right]), _bounded(new_values[left] * new_values[right])
            out = _put(expanded, out, key, value, CROSS, i64(left), i64(right))
        for term in range(only_factors, end):  # A crossed number is already a column, so it gets no slot.
            new_keys[term] = 0
        new_starts[step + 1] = out
    return len(index)


@jitable
def _plan(spans: NDArray[np.int32], rules: NDArray[np.uint64], scratch: NDArray[np.int32]) -> int:
    """List the pairs of a row's terms that are crossed, and count them."""
    families, factors, lefts, rights = scratch[0], scratch[1], scratch[2], scratch[3]
    chosen = pairs = 0
    for term in range(len(spans)):
        family = u64(spans[u64(term), FAMILY])
        families[u64(min(term, len(families) - 1))] = family
        if chosen < MAX_FACTORS and rules[family, IS] | rules[family, WANTS]:
            factors[u64(chosen)], chosen = term, chosen + 1
    for a in range(u64(chosen)):
        first = rules[u64(spans[u64(factors[a]), FAMILY])]
        is_, wants, owner = first[IS], first[WANTS], first[OWNER]
        for b in range(a + u64(1), u64(chosen)):
            second = u64(spans[u64(factors[b]), FAMILY])
            onward, backward = wants & rules[second, IS], rules[second, WANTS] & is_
            if onward | backward and (owner != rules[second, OWNER] or owner == 0):
                lefts[u64(pairs)], rights[u64(pairs)] = factors[a if onward else b], factors[b if onward else a]
                pairs += 1
    return pairs


@jitable
def _bounded(value: float) -> float:
    return bounded(value, -MAX_MAGNITUDE, MAX_MAGNITUDE)


@jitable
def _put(out: TermArrays, at: np.int64, key: np.uint64, value: float, family: int, first: int, last: int) -> np.int64:
    (_, keys, values, spans), place = out, np.uint64(at)
    keys[place], values[place] = key, value
    spans[place, FAMILY], spans[place, FIRST], spans[place, LAST] = family, first, last
    return at + 1
