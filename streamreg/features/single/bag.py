"""A quicker step for a flat dict of sparse numbers, such as word counts, in a model that has nothing else.

Its keys differ from event to event, so the time goes to memory. Each pass asks for what the next one will read.
"""

import functools
from typing import Any

from streamreg.features.encode.slots import assign_slots, keep_assigned, size_of, sweeps_after_next
from streamreg.features.read.terms import FAMILY, FIRST, LAST
from streamreg.features.roles import PLAIN, SPARSE
from streamreg.features.single import fields as field
from streamreg.features.single import state as at
from streamreg.features.single.assembly import complete_families, sort_entries
from streamreg.features.single.objects import as_float, hash_of, look_up, next_item, type_of
from streamreg.features.single.state import (
    BUFFERS_FULL,
    DECLINED,
    DONE,
    NEEDS_ASSEMBLY,
    NEEDS_FOLLOW_UP,
    UNFAMILIAR,
    VOCABULARY_FULL,
    State,
)
from streamreg.features.single.walk import form_of
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.hash_table import fetch, find, index_at, prefetch_item, put
from streamreg_base.hashing import finish
from streamreg_base.rows import MAX_MAGNITUDE

_KEY, _HASH = at.START, at.END
"""A sparse number has no text, so its entry has room for its key's address and hash."""
_MID_HEADER = 16
"""Between a string's type and its hash. Only speed depends on it."""


@functools.partial(compiled, holds_gil=True)
def encode_bag(pinned: Any, event: int, weight: float) -> int:
    """As `walk_and_assemble`. For any other kind of event it returns NEEDS_ASSEMBLY."""
    state = pinned[0]
    buffers, counts, families, learning = state.buffers, state.counts, state.families, weight == weight
    if form_of(state, event) != field.OBJECT:
        return UNFAMILIAR
    if learning and (counts[at.LEARNED] + 1 == counts[at.CHECKED] or sweeps_after_next(state.vocabulary)):
        return DECLINED
    counts[at.UNCHANGED], counts[at.ASSEMBLED] = counts[at.ASSEMBLED], -1
    status = _list_items(state, event)
    if not status and counts[at.UNCHANGED] != counts[at.ENTRIES]:
        complete_families(families)
        status = _find_families(state)
        if not status:
            sort_entries(state)
            _make_terms(state)
    if status:
        return status
    counts[at.ASSEMBLED], buffers.weights[0], buffers.admits[0] = counts[at.ENTRIES], weight, learning
    (_, starts, slots, values), prefixes = buffers.rows, (families.groups, families.data, families.offsets)
    chosen = buffers.first_row, buffers.admits, learning
    if not assign_slots(buffers.terms, buffers.data, prefixes, state.vocabulary, chosen, 0, slots):
        return VOCABULARY_FULL
    keep_assigned(buffers.terms, buffers.first_row, starts, slots, values)
    counts[at.LEARNED] += learning
    return NEEDS_FOLLOW_UP if size_of(state.vocabulary) > counts[at.RESERVED] else DONE


@jitable
def _list_items(state: State, event: int) -> int:
    entries, amounts, cursor = state.buffers.entries, state.buffers.amounts, state.buffers.stack[0]
    count, differs, cursor[0] = u64(0), False, 0
    while next_item(event, cursor):
        if count == len(entries):
            return BUFFERS_FULL
        prefetch_item(cursor, (cursor[1] + _MID_HEADER - i64(cursor.ctypes.data)) >> 3)  # The key, wherever it lies.
        form = form_of(state, cursor[2])
        if form != field.NUMBER and form != field.FLAG:
            return NEEDS_ASSEMBLY
        number = as_float(cursor[2])
        if abs(number) > MAX_MAGNITUDE:
            return NEEDS_ASSEMBLY
        differs |= amounts[count] != number
        entries[count, _KEY], amounts[count] = cursor[1], number
        count += u64(1)
    for index in range(count):
        if type_of(entries[index, _KEY]) != state.key_types[0]:
            return NEEDS_ASSEMBLY
        own = hash_of(entries[index, _KEY])
        fetch(state.sparse_families, u64(~own))
        differs |= entries[index, _HASH] != own
        entries[index, _HASH] = own
    state.counts[at.ENTRIES] = count
    if differs:
        state.counts[at.UNCHANGED] = -1
    return DONE


@jitable
def _find_families(state: State) -> int:
    entries, table = state.buffers.entries, state.sparse_families
    for index in range(u64(state.counts[at.ENTRIES])):
        own = entries[index, _HASH]
        place = find(table, u64(~own))  # No hash is -1, so no key of the table is 0.
        family = index_at(table, place)
        if family < 0:
            found = look_up(state.root, entries[index, _KEY])
            if found < 0:
                return UNFAMILIAR
            facts = state.fields[found]
            is_sparse = facts[field.COLUMN] == field.NONE and facts[field.KIND] in (PLAIN, SPARSE)
            # Only a name's first spelling has its hash, so two keys here never give one name.
            if not (is_sparse and facts[field.TYPE] <= field.WANTS_WORDS and facts[field.HASH] == own):
                return NEEDS_ASSEMBLY
            family = i64(facts[field.AMOUNT])
            put(table, place, u64(~own), family)
        entries[index, at.STAGE], entries[index, at.RANK] = at.AMOUNTS, family
        prefetch_item(state.families.seeds, family)
        prefetch_item(state.families.heads, family)
    return DONE


@jitable
def _make_terms(state: State) -> None:
    buffers, term = state.buffers, u64(0)
    starts, keys, values, spans = buffers.terms
    for place in range(u64(state.counts[at.ENTRIES])):
        index = u64(buffers.order[place])
        family, amount = buffers.entries[index, at.RANK], buffers.amounts[index]
        keys[term], values[term] = finish(state.families.seeds[u64(family)]), amount
        spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = family, 0, 0
        term += u64(abs(amount) > 0)
    starts[1] = term
