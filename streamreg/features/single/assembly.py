"""The second compiled step: makes terms of an event's entries, expands them, and gives them slots."""

import functools
import math
from typing import Any

import numpy as np

from streamreg.features.encode.slots import assign_slots, keep_assigned, size_of, sweeps_after_next
from streamreg.features.expand.crossing import expand_rows
from streamreg.features.expand.products import multiply
from streamreg.features.read.columns import category_span
from streamreg.features.read.terms import FAMILY, FIRST, LAST, seed_families
from streamreg.features.read.times import NO_TIME, UNSETTLED, read_moment
from streamreg.features.read.words import split_text
from streamreg.features.roles import CATEGORICAL
from streamreg.features.single import fields as field
from streamreg.features.single import state as at
from streamreg.features.single.fields import FamilyTable
from streamreg.features.single.state import (
    BUFFERS_FULL,
    DECLINED,
    DONE,
    NEEDS_ASSEMBLY,
    NEEDS_FOLLOW_UP,
    VOCABULARY_FULL,
    State,
)
from streamreg.features.single.walk import add_entry, count_event, walk
from streamreg_base.compiled import compiled, jitable
from streamreg_base.hashing import absorb, finish

_HEAD_BYTES, _PLACE_BITS = 6, 7


@functools.partial(compiled, holds_gil=True)
def walk_and_assemble(pinned: Any, event: int, weight: float) -> int:
    status = walk(pinned, event, weight)
    if status != NEEDS_ASSEMBLY:
        return status
    state = pinned[0]
    buffers, families, learning = state.buffers, state.families, state.buffers.admits[0]
    if learning and (not state.counts[at.SAMPLE_BUFFER_ROOM] or sweeps_after_next(state.vocabulary)):
        return DECLINED
    complete_families(families)
    status = _read_times(state, learning)
    if status:
        return status
    if _keep_text(state) or state.counts[at.UNCHANGED] != state.counts[at.ENTRIES]:
        sort_entries(state)
        _make_terms(state)
    state.counts[at.ASSEMBLED] = state.counts[at.ENTRIES]
    if learning and _count_strays(state, 0):
        return DECLINED  # A column's first stray word is logged.
    multiply(buffers.rows.numbers, state.product_places, state.product_factors)
    terms, (numbers, starts, slots, values) = buffers.terms, buffers.rows
    if len(buffers.expanded.keys):
        rules, factors = families.rules, buffers.factors
        expand_rows(terms, numbers, buffers.first_row, state.derivations, 0, rules, factors, buffers.expanded)
        terms = buffers.expanded
    prefixes = families.groups, families.data, families.offsets
    chosen = buffers.first_row, buffers.admits, learning
    if not assign_slots(terms, buffers.data, prefixes, state.vocabulary, chosen, 0, slots):
        return VOCABULARY_FULL
    keep_assigned(terms, buffers.first_row, starts, slots, values)
    if learning:
        _count_strays(state, 1)
        count_event(state)
    is_sampled = learning and state.counts[at.SAMPLE_BUFFER_ROOM] > 0
    return NEEDS_FOLLOW_UP if is_sampled or size_of(state.vocabulary) > state.counts[at.RESERVED] else DONE


@jitable
def _keep_text(state: State) -> bool:
    """Returns whether it differs from the last event's."""
    data, kept, size = state.buffers.data, state.buffers.kept_text, state.counts[at.BYTES]
    differs = size != state.counts[at.KEPT]
    for byte in range(np.uint64(at.SPELLING_ENDS[-1]), np.uint64(size)):
        differs |= kept[byte] != data[byte]
        kept[byte] = data[byte]
    state.counts[at.KEPT] = size
    return bool(differs)


@jitable
def _read_times(state: State, learning: bool) -> int:
    """Puts an hour, a weekday and a month in the place of each category that is a timestamp."""
    for index in range(state.counts[at.ENTRIES]):
        entry = state.buffers.entries[index]
        own, stage = entry[at.FIELD], entry[at.STAGE]
        facts = state.fields[own]
        if stage != at.EVENT_TIME and (stage != at.CATEGORIES or facts[field.KIND] >= CATEGORICAL):
            continue
        data, start, end = state.buffers.data, entry[at.START], entry[at.END]
        seconds, status, hour, weekday, month = read_moment(data, start, end, state.date_order, state.time_tokens)
        if stage == at.EVENT_TIME and math.isnan(seconds):
            return DECLINED
        if stage == at.EVENT_TIME or status == NO_TIME:
            continue
        if learning and status == UNSETTLED and not facts[field.UNSETTLED]:
            facts[field.UNSETTLED] = True
            return DECLINED  # The first is logged.
        entry[at.STAGE], state.counts[at.UNCHANGED] = at.EVENT_TIME, -1
        parts = (hour, at.FIRST_HOUR), (weekday, at.FIRST_WEEKDAY), (month, at.FIRST_MONTH)
        for part, (number, first) in enumerate(parts):
            family = facts[field.HOUR + part]
            if number >= 0 and family >= 0:
                start, end = at.SPELLING_ENDS[first + number], at.SPELLING_ENDS[first + number + 1]
                if not add_entry(state, at.HOURS + part, own, entry[at.RANK], family, start, end, 1.0):
                    return BUFFERS_FULL
    return DONE


@jitable
def complete_families(families: FamilyTable) -> None:
    """Work out the seeds, groups and heads of the families that Python has added."""
    first, count = families.counts[0], families.counts[1]
    if first < count:
        seed_families(
            families.data, families.offsets[first:], families.seeds[first:count], families.groups[first:count]
        )
    for family in range(first, count):
        head, start = np.uint64(0), families.offsets[family]
        for byte in range(start, start + _HEAD_BYTES):
            head = head << np.uint64(8) | np.uint64(families.data[byte] if byte < families.offsets[family + 1] else 0)
        families.heads[family] = head
    families.counts[0] = count


@jitable
def sort_entries(state: State) -> None:
    """A stable insertion sort of the entries. If few, they are first ranked by their first bytes, without branches."""
    entries, keys, order = state.buffers.entries, state.buffers.sort_keys, state.buffers.order
    count = np.uint64(state.counts[at.ENTRIES])
    for entry in range(count):
        stage, rank = entries[entry, at.STAGE], np.uint64(entries[entry, at.RANK])
        head = np.uint64(stage << 8 * _HEAD_BYTES) | (
            np.uint64(0) if stage == at.EVENT_TIME else state.families.heads[rank]
        )
        keys[entry], order[entry] = head << np.uint64(_PLACE_BITS) | entry & np.uint64((1 << _PLACE_BITS) - 1), entry
    for entry in range(count if count <= 1 << _PLACE_BITS else np.uint64(0)):
        rank = np.uint64(0)
        for other in range(count):
            rank += np.uint64(keys[other] < keys[entry])
        order[rank] = entry
    has_ties = count > 1 << _PLACE_BITS
    for place in range(np.uint64(1), count):
        pair = keys[np.uint64(order[place])] ^ keys[np.uint64(order[place - np.uint64(1)])]
        has_ties |= pair < np.uint64(1 << _PLACE_BITS)
    for last in range(1, state.counts[at.ENTRIES] if has_ties else 0):
        moving, low, high, middle = order[last], 0, last, last - 1
        while low < high:
            low, high = (low, middle) if _precedes(state, moving, order[middle]) else (middle + 1, high)
            middle = (low + high) // 2
        for place in range(last, low, -1):
            order[np.uint64(place)] = order[np.uint64(place - 1)]
        order[low] = moving


@jitable
def _precedes(state: State, first: int, second: int) -> bool:
    one, other = state.buffers.entries[np.uint64(first)], state.buffers.entries[np.uint64(second)]
    keys = state.buffers.sort_keys
    one_head = keys[np.uint64(first)] >> np.uint64(_PLACE_BITS)
    other_head = keys[np.uint64(second)] >> np.uint64(_PLACE_BITS)
    if one_head != other_head or one[at.STAGE] == at.EVENT_TIME:
        return bool(one_head < other_head)
    data, offsets = state.families.data, state.families.offsets
    a, b = np.uint64(offsets[np.uint64(one[at.RANK])]), np.uint64(offsets[np.uint64(other[at.RANK])])
    a_size, b_size = np.uint64(offsets[one[at.RANK] + 1]) - a, np.uint64(offsets[other[at.RANK] + 1]) - b
    for byte in range(min(a_size, b_size)):
        if data[a + byte] != data[b + byte]:
            return bool(data[a + byte] < data[b + byte])
    return bool(a_size < b_size)


@jitable
def _make_terms(state: State) -> None:
    buffers, seeds = state.buffers, state.families.seeds
    (starts, keys, values, spans), data = buffers.terms, buffers.data
    term, out = 0, state.counts[at.BYTES]
    for place in range(state.counts[at.ENTRIES]):
        index = np.uint64(buffers.order[place])
        entry = buffers.entries[index]
        family, (start, end) = entry[at.FAMILY], category_span(data, entry[at.START], entry[at.END])
        first = term
        if entry[at.STAGE] == at.TEXTS:
            term, out = split_text((family, start, end), data, seeds, state.characters, keys, spans, data, term, out)
        elif entry[at.STAGE] != at.EVENT_TIME:
            keys[term] = finish(absorb(seeds[family], data, start, end))
            spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = family, start, end
            term += 1
        for made in range(first, term):
            values[made] = buffers.amounts[index]
    starts[1] = term


@jitable
def _count_strays(state: State, step: int) -> bool:
    """Count `step` for each word in a numeric column. Returns whether such a column had no word before."""
    is_first, terms = False, state.buffers.terms
    for term in range(terms.starts[1]):
        column = state.families.strays[np.uint64(terms.spans[term, FAMILY])]
        if column >= 0:
            is_first |= state.strays[column] == 0
            state.strays[column] += step
    return is_first
