"""All that the compiled steps read and write."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.slots import Arrays
from streamreg.features.expand.crossing import Derivations, scratch_space
from streamreg.features.read.terms import TermArrays
from streamreg.features.roles import PARTS
from streamreg.features.single.fields import MAX_DEPTH, FamilyTable
from streamreg_base.arrays import strings, texts_of
from streamreg_base.cells import Markers
from streamreg_base.hash_table import Table
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers, Rows

DONE, NEEDS_FOLLOW_UP, NEEDS_ASSEMBLY, UNFAMILIAR, BUFFERS_FULL, VOCABULARY_FULL, DECLINED = range(7)
"""What a step returns. After the first two the event is encoded; the others leave the encoder unchanged.

NEEDS_FOLLOW_UP: Python must make room for new terms, or sample the event. NEEDS_ASSEMBLY: it takes the second step.
UNFAMILIAR: Python must first register a key or convert a value. DECLINED: it must go as a batch.
"""

CATEGORIES, HOURS, WEEKDAYS, MONTHS, SETS, TEXTS, CODES, AMOUNTS, EVENT_TIME = range(9)
"""An entry is a value of an event that is not a column's number. These are its kinds, in the order of a batch's terms.

CODES are numbers in a column that a format declared categorical. AMOUNTS are sparse numbers. EVENT_TIME gives no term.
"""
STAGE, FIELD, RANK, FAMILY, START, END = range(6)
"""An entry's row. Entries are sorted by STAGE, which is their kind, and then by the prefix of the family RANK."""

EVENT, LEARNED, ENTRIES, BYTES, RESERVED, SAMPLE_BUFFER_ROOM, CHECKED, ASSEMBLED, UNCHANGED, KEPT, SIZE = range(11)
"""The places in `State.counts`. EVENT numbers the walks, and LEARNED counts the events since `settle`.

RESERVED is the number of terms that the learners have room for. SAMPLE_BUFFER_ROOM is -1 without a sample buffer.
CHECKED is the value of LEARNED at which the encoder's periodic check is due. SIZE is scratch space.

An event is mostly learned just after it was predicted, and then its terms are not made again. ASSEMBLED is the number
of entries that the last step made terms of, or -1. UNCHANGED starts as that, and becomes -1 once an entry is
changed. KEPT is the length of `Buffers.kept_text`.
"""

SPELLINGS = texts_of(strings(["false", "true", *PARTS["hour"], *PARTS["weekday"], *PARTS["month"]]))
"""`Buffers.data` always begins with these, so that a flag or a part of a timestamp is just a span of it."""
SPELLING_ENDS = SPELLINGS.offsets.astype(np.int64)
FIRST_HOUR, FIRST_WEEKDAY = 2, 2 + len(PARTS["hour"])
FIRST_MONTH = FIRST_WEEKDAY + len(PARTS["weekday"])
BYTES_PER_ENTRY = 32


class Buffers(NamedTuple):
    """Room to encode one event. Memory that is never written costs nothing, so they are sized for the worst case."""

    rows: Rows
    weights: Floats
    offsets: Floats
    """Empty without `--offset`."""
    entries: Integers
    amounts: Floats
    sort_keys: Keys
    order: Integers
    data: NDArray[np.uint8]
    """The first quarter is for the event's text, and the rest for its words, which folding may lengthen."""
    kept_text: NDArray[np.uint8]
    """The text that `terms` were made of."""
    terms: TermArrays
    expanded: TermArrays
    name_keys: Keys
    name_bounds: NDArray[np.int32]
    """The hashes and spans of the event's id and of its value of `--by`."""
    stack: Integers
    factors: NDArray[np.int32]
    first_row: Integers
    admits: NDArray[np.bool_]
    """Whether the event may add terms, as one that is learned may."""

    @classmethod
    def with_room(cls, columns: int, entries: int, derived: int, has_offset: bool) -> Self:
        """`derived` is the most terms that an expansion adds."""
        text = len(SPELLINGS.data) + BYTES_PER_ENTRY * entries
        terms, data = 2 * (entries + text), np.empty(4 * text, np.uint8)
        data[: len(SPELLINGS.data)] = SPELLINGS.data
        slots = np.empty(terms + derived, np.int32)
        return cls(
            Rows(np.empty((1, columns)), np.zeros(2, np.int64), slots, np.empty(len(slots))),
            np.ones(1),
            np.zeros(int(has_offset)),
            np.empty((entries, END + 1), np.int64),
            np.empty(entries),
            np.empty(entries, np.uint64),
            np.empty(entries, np.int64),
            data,
            np.empty(text, np.uint8),
            TermArrays.with_room(1, terms),
            TermArrays.with_room(1, derived and terms + derived),
            np.zeros(2, np.uint64),
            np.zeros((2, 2), np.int32),
            np.empty((MAX_DEPTH, 5), np.int64),
            scratch_space(),
            np.zeros(1, np.int64),
            np.zeros(1, np.bool_),
        )


class State(NamedTuple):
    buffers: Buffers
    counts: Integers
    root: int
    """The address of the dict of an event's fields."""
    fields: Integers
    families: FamilyTable
    sparse_families: Table
    forms: Integers
    """The address of each readable type, and its form."""
    key_types: Integers
    markers: Markers
    declared_markers: Markers
    """For columns of declared categories."""
    is_composed: int
    """The address of a built-in function that tells whether a string is in composed form."""
    true: int
    """The address of `True`."""
    blank: Floats
    """The numbers of an event that holds nothing."""
    product_places: Integers
    product_factors: Floats
    derivations: Derivations
    date_order: int
    time_tokens: Integers
    characters: NDArray[np.int32]
    vocabulary: Arrays
    missing: Integers
    strays: Integers
    """For each numeric column, the counts of missing values and of words."""
