"""Sparse features by name, before the vocabulary gives them slots."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.columns import rows_of
from streamreg_base.arrays import Texts, strings, texts_of, view
from streamreg_base.compiled import compiled
from streamreg_base.hashing import EMPTY, Keys, absorb, finish
from streamreg_base.rows import Floats, Integers

FAMILY, FIRST, LAST = range(3)
CROSS = -1
"""In place of a family: the term is the product of the terms FIRST and LAST."""
TIMES = " × "

GROUPS = 4096
"""To warn of a column with too many categories, terms are counted in this many groups, by a hash of their column."""
SPARSE_GROUP, CROSS_GROUP = range(2)
NO_DATA = view(b"", np.uint8)
_EQUALS = ord("=")


class TermFamilies(NamedTuple):
    """What the names of terms begin with: `city=` for a column's categories, or all of a sparse feature's name."""

    prefixes: tuple[str, ...]
    texts: Texts
    seeds: Keys
    """The hash's state after each prefix."""
    groups: Integers


def families_of(prefixes: Sequence[str]) -> TermFamilies:
    return (_remembered_families if len(prefixes) <= GROUPS else _families)(tuple(prefixes))


def _families(prefixes: tuple[str, ...]) -> TermFamilies:
    count = len(prefixes)
    families = TermFamilies(
        prefixes, texts_of(strings(prefixes)), np.empty(count, np.uint64), np.empty(count, np.int64)
    )
    if count:
        seed_families(*families.texts, families.seeds, families.groups)
    return families


_remembered_families = functools.lru_cache(maxsize=32)(_families)


def join_families(parts: Sequence[TermFamilies]) -> TermFamilies:
    sizes = np.cumsum([0, *(part.texts.offsets[-1] for part in parts)], dtype=np.int32)
    offsets = np.concatenate([sizes[:1], *(p.texts.offsets[1:] + size for p, size in zip(parts, sizes, strict=False))])
    return TermFamilies(
        sum((part.prefixes for part in parts), ()),
        Texts(view(b"".join(part.texts.data.data for part in parts), np.uint8), view(offsets.tobytes(), np.int32)),
        np.concatenate([part.seeds for part in parts]),
        np.concatenate([part.groups for part in parts]),
    )


class TermArrays(NamedTuple):
    """The first four fields of `Terms`, for compiled code."""

    starts: Integers
    keys: Keys
    values: Floats
    spans: NDArray[np.int32]

    @classmethod
    def with_room(cls, rows: int, count: int) -> "TermArrays":
        return cls(
            np.zeros(rows + 1, np.int64), np.empty(count, np.uint64), np.empty(count), np.empty((count, 3), np.int32)
        )


class Terms(NamedTuple):
    """Row i's terms are `starts[i]:starts[i + 1]`. A term's name is its family's prefix and then its text.

    The order within a row decides how sums round, so it must follow from the event alone.
    """

    starts: Integers
    keys: Keys
    """The hash of each term's name, or 0 for a term that is only a factor of crosses."""
    values: Floats
    spans: NDArray[np.int32]
    """For each term, its FAMILY, and the FIRST and LAST bound of its text in `data`."""
    data: NDArray[np.uint8]
    families: TermFamilies

    @classmethod
    def blank(
        cls, rows: int, count: int = 0, data: NDArray[np.uint8] = NO_DATA, families: TermFamilies | None = None
    ) -> "Terms":
        return cls(*TermArrays.with_room(rows, count), data, families or families_of(()))

    @property
    def arrays(self) -> TermArrays:
        return TermArrays(*self[:4])

    def rows(self) -> Integers:
        """The row of each term."""
        return rows_of(self.starts)

    def without(self, terms: Integers) -> "Terms":
        kept = np.delete(np.arange(len(self.keys)), terms)
        starts = self.starts - starts_of(self.rows()[terms], len(self.starts) - 1)
        return Terms(starts, self.keys[kept], self.values[kept], self.spans.take(kept, axis=0), *self[4:])

    def name(self, term: int) -> str:
        family, first, last = self.spans[term].tolist()
        return str(self.families.prefixes[family] + self.data[first:last].tobytes().decode(errors="replace"))


def starts_of(rows: Integers, count: int) -> Integers:
    """Where each of `count` rows starts, given the row of each entry in order."""
    starts = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(rows, minlength=count), out=starts[1:])
    return starts


def named_terms(names: Sequence[str], which: Integers, values: Floats, starts: Integers) -> Terms:
    """A term for each value, called `names[which]`."""
    families, spans = families_of(names), np.zeros((len(which), 3), np.int32)
    spans[:, FAMILY] = which
    return Terms(starts, finish(families.seeds)[which], values, spans, NO_DATA, families)  # type: ignore[arg-type, index]


def merge(parts: Sequence[Terms], rows: int) -> Terms:
    """Each row's terms from all the parts, in the parts' order."""
    parts = [part for part in parts if len(part.keys)]
    if len(parts) < 2:
        return parts[0] if parts else Terms.blank(rows)
    data, count = view(b"".join(part.data.data for part in parts), np.uint8), sum(len(part.keys) for part in parts)
    merged = Terms.blank(rows, count, data, join_families([part.families for part in parts]))
    merged.starts[:] = sum(part.starts for part in parts)
    ends, family, byte = merged.starts[:-1].copy(), 0, 0
    for part in parts:
        _spread(part.arrays, family, byte, ends, merged.arrays)
        family, byte = family + len(part.families.prefixes), byte + len(part.data)
    return merged


def by_family(terms: Terms) -> Terms:
    """Each row's terms in the order of their prefixes, which is the order that a table's columns are read in."""
    prefixes = terms.families.prefixes
    ranks = np.argsort(sorted(range(len(prefixes)), key=prefixes.__getitem__))
    order = np.argsort(terms.rows() * len(ranks) + ranks[terms.spans[:, FAMILY]], kind="stable")
    return terms._replace(keys=terms.keys[order], values=terms.values[order], spans=terms.spans.take(order, axis=0))


@compiled
def seed_families(data: NDArray[np.uint8], offsets: NDArray[np.int32], seeds: Keys, groups: Integers) -> None:
    for family in range(len(seeds)):
        start, end = offsets[family], offsets[family + 1]
        seeds[family], groups[family] = absorb(np.uint64(EMPTY), data, start, end), SPARSE_GROUP
        if start < end and data[end - 1] == _EQUALS:
            groups[family] = np.int64(finish(seeds[family]) % np.uint64(GROUPS - 2)) + 2


@compiled
def _spread(part: TermArrays, family: int, byte: int, ends: Integers, merged: TermArrays) -> None:
    """Append each row's terms at its end in `merged`, shifting their families and spans by `family` and `byte`."""
    (starts, keys, values, spans), (_, all_keys, all_values, all_spans) = part, merged
    for row in range(len(ends)):
        out = np.uint64(ends[row])
        for term in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            all_keys[out], all_values[out] = keys[term], values[term]
            all_spans[out, FAMILY] = spans[term, FAMILY] + family
            all_spans[out, FIRST], all_spans[out, LAST] = spans[term, FIRST] + byte, spans[term, LAST] + byte
            out += np.uint64(1)
        ends[row] = out
