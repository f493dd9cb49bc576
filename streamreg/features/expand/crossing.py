"""The compiled step that adds bins and crosses to each event's terms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.expand.products import bounded
from streamreg.features.read.terms import CROSS, FAMILY, FIRST, LAST, TermArrays
from streamreg_base.compiled import compiled, jitable
from streamreg_base.hashing import Keys, combine
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers

MAX_FACTORS = 256
"""The most terms of one event that are crossed, which bounds its cost."""
MOST_CROSSES = MAX_FACTORS**2 // 2
IS, WANTS, OWNER = range(3)
"""A family's rule. Two terms are crossed if one's IS shares a bit with the other's WANTS, unless both have the
same OWNER other than 0, as the bins of one column do.
"""
COLUMN, FIRST_BOUND, BOUNDS, FIRST_FAMILY = range(4)


class Derivations(NamedTuple):
    """Terms made from numbers. Each has a family of its own, whose prefix is its whole name."""

    table: Integers
    """A row for each set of bins, whose BOUNDS counts its edges. Then one for each crossed number, with BOUNDS 0."""
    bounds: Floats
    """Edges, or a factor's centre."""
    keys: Keys


@compiled
def expand_rows(
    terms: TermArrays,
    numbers: Floats,
    index: Integers,
    derivations: Derivations,
    shift: int,
    rules: NDArray[np.uint64],
    factors: NDArray[np.uint64],
    expanded: TermArrays,
) -> int:
    """Write each row's terms, bins and crosses to `expanded`, and return how many rows there was room for.

    `shift` is the first of the derived families in `rules`. `factors` is scratch space.
    """
    (starts, keys, values, spans), (new_starts, new_keys, new_values, new_spans) = terms, expanded
    table, bounds, derived_keys = derivations
    out = np.int64(0)
    for step in range(len(index)):
        first, last, begin = starts[index[step]], starts[index[step] + 1], out
        if out + last - first + len(table) + MOST_CROSSES > len(new_keys):
            return step
        for term in range(first, last):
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
        end, chosen = out, 0
        for term in range(begin, end):
            family = new_spans[term, FAMILY]
            if chosen < MAX_FACTORS and rules[family, IS] | rules[family, WANTS]:
                factors[chosen, IS], factors[chosen, WANTS] = rules[family, IS], rules[family, WANTS]
                factors[chosen, OWNER], factors[chosen, OWNER + 1] = rules[family, OWNER], term
                chosen += 1
        for a in range(np.uint64(chosen)):
            for b in range(a + np.uint64(1), np.uint64(chosen)):
                onward, backward = factors[a, WANTS] & factors[b, IS], factors[b, WANTS] & factors[a, IS]
                if onward | backward and (factors[a, OWNER] != factors[b, OWNER] or factors[a, OWNER] == 0):
                    left, right = factors[a if onward else b, OWNER + 1], factors[b if onward else a, OWNER + 1]
                    key = combine(new_keys[left], new_keys[right])
                    value = _bounded(new_values[left] * new_values[right])
                    out = _put(expanded, out, key, value, CROSS, left, right)
        for term in range(only_factors, end):  # A crossed number is already a column, so it gets no slot.
            new_keys[term] = 0
        new_starts[step + 1] = out
    return len(index)


@jitable
def _bounded(value: float) -> float:
    return bounded(value, -MAX_MAGNITUDE, MAX_MAGNITUDE)


@jitable
def _put(out: TermArrays, at: np.int64, key: np.uint64, value: float, family: int, first: int, last: int) -> np.int64:
    (_, keys, values, spans), place = out, np.uint64(at)
    keys[place], values[place] = key, value
    spans[place, FAMILY], spans[place, FIRST], spans[place, LAST] = family, first, last
    return at + 1
