"""Chooses what the trees may split on, and lays a sample out as a table of that."""

import numpy as np

from streamreg.learners.trees.forest import CATEGORY, MISSING, TERM, Inputs
from streamreg.learners.trees.sample import SampleRows
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

MAX_TERMS, LEAST_COUNT, COUNTED_TERMS = 4096, 5, 1 << 19
"""Trees may split on the MAX_TERMS commonest terms that came LEAST_COUNT times in the sample's last COUNTED_TERMS."""
MAX_TERM_INPUTS = 128
MAX_CATEGORIES = MISSING - 2
"""Of one column. Rarer ones count as missing, and are left to the line."""


def common_keys(sample: SampleRows) -> Keys:
    """The commonest first."""
    keys, counts = np.unique(sample.keys[-COUNTED_TERMS:], return_counts=True)
    keys, counts = keys[counts >= LEAST_COUNT], counts[counts >= LEAST_COUNT]
    return keys[np.argsort(-counts, kind="stable")[:MAX_TERMS]]


def tabulate(sample: SampleRows, keys: Keys, groups: Integers) -> tuple[Inputs, Floats]:
    """`keys` are some of the common ones, in their order, and `groups` has the same number for those of one column.

    A column is one input if no row has more than one of its terms, and their values are 1. Any other term, such as a
    word or a sparse number, is an input of its own.
    """
    count, columns = sample.numbers.shape
    order = np.argsort(keys)
    found = np.flatnonzero(np.isin(sample.keys, keys))
    terms, values = order[np.searchsorted(keys[order], sample.keys[found])], sample.values[found]
    rows = np.searchsorted(sample.starts, found, side="right") - 1
    pairs = np.sort(groups[terms] * count + rows)
    # A *loose* term is an input of its own.
    is_loose = np.isin(groups, np.append(pairs[1:][np.diff(pairs) == 0] // count, groups[terms[values != 1]]))
    is_loose |= np.bincount(groups)[groups] == 1

    # The inputs with the most rows are kept.
    names, owners = np.unique(np.where(is_loose, -1 - np.arange(len(keys)), groups), return_inverse=True)
    chosen = np.argsort(-np.bincount(owners[terms], minlength=len(names)), kind="stable")[:MAX_TERM_INPUTS]
    places, numbers = np.full(len(keys), -1), np.zeros(len(keys), np.int64)
    for place, owner in enumerate(chosen.tolist()):
        members = np.flatnonzero(owners == owner)[:MAX_CATEGORIES]
        places[members], numbers[members] = columns + place, np.arange(len(members))
    sources = np.append(np.arange(columns), np.where(names[chosen] < 0, TERM, CATEGORY))
    is_read = places >= 0
    inputs = Inputs(sources, keys[is_read], places[is_read], numbers[is_read])

    table = np.empty((count, len(sources)))
    table[:, :columns], table[:, columns:] = sample.numbers, inputs.absent[columns:]
    as_number, as_category = (is_read[terms] & (is_loose[terms] == loose) for loose in (True, False))
    np.add.at(table, (rows[as_number], places[terms[as_number]]), values[as_number])
    table[rows[as_category], places[terms[as_category]]] = numbers[terms[as_category]]
    return inputs, table
