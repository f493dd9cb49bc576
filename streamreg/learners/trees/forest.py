"""Trees as plain arrays, and the compiled walk from an event to its leaves.

The trees read *inputs*: a numeric column, a term's value, or which of a column's categories the event has. Each input
is first turned into one of 256 codes, and a split is the set of codes that go right. So numbers, categories and missing
values are all walked alike.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.state.fields import Struct, address, size
from streamreg_base.compiled import i64, jitable, u64
from streamreg_base.hash_table import Table, find, index_at
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

CODES, MISSING = 256, 255
TERM, CATEGORY = -1, -2
"""The sources of inputs that are no column."""
OF_MODEL_KEY = 1 << 62
"""To the trees, an event's key under --by is one more category. Only such a term's key has this as its highest bit."""
MAX_INPUTS, MAX_TREES = 1200, 8192
INPUT, LEFT, RIGHT, SET = range(4)
SPLIT_WORDS = SET + CODES // 32
"""A split's record: its input, its two children, and a bit for each code."""


class Inputs(NamedTuple):
    sources: Integers
    """For each input: its column, or TERM, or CATEGORY."""
    keys: Keys
    owners: Integers
    numbers: Integers
    """For each term that is read: its key, its input, and its number among that input's categories."""

    @property
    def absent(self) -> Floats:
        """Each input's value in an event that has none."""
        return np.where(self.sources == TERM, 0.0, math.nan)


class Forest(NamedTuple):
    """Two sets of boosted trees. The *plain* trees predict the margin, and the *residual* ones the line's error.

    Nodes are numbered with all the splits first, then all the leaves. Tree t belongs to output t modulo the outputs.
    """

    inputs: Inputs
    edges: Floats
    """Inputs by CODES, rising and padded with infinity. A value's code is the number of edges below it."""
    has_missing: NDArray[np.bool_]
    """By input: whether the sample had rows without it."""
    splits: NDArray[np.uint32]
    roots: NDArray[np.uint32]
    values: Floats
    counts: Floats
    """By node: what it adds to the margin, which for a split is the mean of its leaves; and its rows in the sample."""
    base: Floats
    """By output: the margin that the plain trees add to."""
    plain_trees: int
    """They come first."""

    @property
    def early_trees(self) -> int:
        """The first half of the plain trees' rounds."""
        return (self.plain_trees // len(self.base) + 1) // 2 * len(self.base)

    def state(self) -> dict[str, Any]:
        return self._asdict() | {"inputs": self.inputs._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Forest":
        return cls(**state)._replace(inputs=Inputs(**state["inputs"]))

    def right_codes(self, splits: Integers) -> NDArray[np.bool_]:
        """Splits by codes."""
        words = np.ascontiguousarray(self.splits[splits, SET:], "<u4")
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    def parents(self) -> Integers:
        """By node, with -1 for a root."""
        parents = np.full(len(self.values), -1)
        parents[self.splits[:, LEFT]] = parents[self.splits[:, RIGHT]] = np.arange(len(self.splits))
        return parents


class ForestView(Struct):
    """A `Forest` as compiled code sees it."""

    sources, owners, numbers = address(np.int64), address(np.int64), address(np.int64)
    absent, edges, base = address(), address(), address()
    splits, roots = address(np.uint32), address(np.uint32)
    inputs, split_count, outputs = size(), size(), size()
    trees, plain_trees, early_trees = size(), size(), size()

    def show(self, forest: Forest) -> None:
        if len(forest.edges) > MAX_INPUTS or len(forest.roots) > MAX_TREES:
            raise ValueError("the forest has more inputs or trees than a walk has room for")
        given = forest._asdict() | forest.inputs._asdict() | {"absent": forest.inputs.absent}
        fields = self.fields.items()
        self._arrays = {name: np.ascontiguousarray(given[name], own.item) for name, own in fields if own.item}
        for name, array in self._arrays.items():
            setattr(self, name, array.ctypes.data)
        self.inputs, self.split_count, self.outputs = len(forest.edges), len(forest.splits), len(forest.base)
        self.trees, self.plain_trees, self.early_trees = len(forest.roots), forest.plain_trees, forest.early_trees


class Walk(Struct):
    """Room to walk any forest in. `nodes` ends up with each tree's leaf."""

    values = address()
    codes, nodes, unfinished = address(np.uint32), address(np.uint32), address(np.uint32)

    def __init__(self) -> None:
        super().__init__()
        self._values, self._integers = np.empty(MAX_INPUTS), np.empty((3, MAX_TREES), np.uint32)
        self.values = self._values.ctypes.data
        self.codes, self.nodes, self.unfinished = (own.ctypes.data for own in self._integers)

    def result(self, forest: Forest) -> tuple[Integers, Integers]:
        """Each input's code and each tree's leaf."""
        codes, nodes, _ = self._integers
        return codes[: len(forest.edges)].astype(np.int64), nodes[: len(forest.roots)].astype(np.int64)


@jitable
def term_key_of(key_hash: Any) -> Any:
    return key_hash >> u64(2) | u64(OF_MODEL_KEY)


@jitable
def term_at(batch: Any, row: int, t: int, keys: Keys, key_hash: np.uint64) -> tuple[Any, float]:
    """The key and value of entry t; or just past the row's last, of its key under --by. Key 0 is no term."""
    if t == batch.starts[row + 1]:
        return term_key_of(key_hash) if key_hash else u64(0), 1.0
    return keys[batch.slots[t]] if batch.slots[t] < len(keys) else u64(0), batch.values[t]


@jitable
def read_inputs(forest: Any, walk: Any, table: Table, keys: Keys, batch: Any, row: int, key_hash: np.uint64) -> None:
    """Write the event's codes. `table` numbers the forest's keys, and `keys` are those of the batch's slots."""
    values, numbers = walk.values, batch.numbers + row * batch.columns
    for j in range(forest.inputs):
        source = forest.sources[j]
        values[j] = numbers[source] if 0 <= source < batch.columns else forest.absent[j]
    for t in range(batch.starts[row], batch.starts[row + 1] + 1):
        key, value = term_at(batch, row, t, keys, key_hash)
        term = index_at(table, find(table, key))
        if term >= 0:
            j = forest.owners[term]
            values[j] = values[j] + value if forest.sources[j] == TERM else forest.numbers[term]
    # A binary search for all inputs in step, so that none waits for its own last comparison.
    codes, edges, count = walk.codes, forest.edges, forest.inputs
    for j in range(count):
        codes[j] = 0
    for bit in range(7, -1, -1):
        for j in range(count):
            codes[j] += i64(edges[j * CODES + codes[j] + (1 << bit) - 1] < values[j]) << bit
    for j in range(count):
        codes[j] = codes[j] if values[j] == values[j] else MISSING


@jitable
def find_leaves(forest: Any, walk: Any) -> None:
    """All trees descend one level at a time, so no step waits for another, and none is a branch to be mispredicted."""
    codes, nodes, unfinished, splits = walk.codes, walk.nodes, walk.unfinished, forest.splits
    count, roots, first_leaf = forest.trees, forest.roots, forest.split_count
    for tree in range(count):
        nodes[tree], unfinished[tree] = roots[tree], tree
    while count:
        before, count = count, 0
        for n in range(before):
            tree = unfinished[n]
            unfinished[count] = tree
            count += nodes[tree] < first_leaf
        for n in range(count):
            split = splits + i64(nodes[unfinished[n]]) * SPLIT_WORDS
            code = i64(codes[split[INPUT]])
            nodes[unfinished[n]] = split[LEFT + (i64(split[SET + (code >> 5)]) >> (code & 31) & 1)]
