"""The first compiled step: puts a dict's numbers in their columns, and lists its other values as entries."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.column_types import HUGE
from streamreg.features.read.columns import name_key
from streamreg.features.read.unicode import may_be_decomposed
from streamreg.features.read.units import NO_UNIT, add_key, unit_key
from streamreg.features.roles import CATEGORICAL, IGNORED, PLAIN, ROLE, TEXT
from streamreg.features.single import fields as field
from streamreg.features.single import state as at
from streamreg.features.single.objects import (
    as_float,
    copy_text,
    hash_of,
    holds_for,
    length_of,
    look_up,
    member_of,
    next_item,
    type_of,
)
from streamreg.features.single.state import BUFFERS_FULL, DECLINED, DONE, NEEDS_ASSEMBLY, UNFAMILIAR, State
from streamreg_base.amounts import COMMA, scan_amount
from streamreg_base.cells import MISSING, NUMBER, WORD, Markers, is_missing, read_cell
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import MAX_MAGNITUDE
from streamreg_connectors.formats.spans import put_digits

_POSITION, _KEY, _VALUE, _OBJECT, _FIELDS = range(5)
"""A level of the stack."""
_MAX_SPELLED = 1e15


@functools.partial(compiled, holds_gil=True)
def walk(pinned: Any, event: int, weight: float) -> int:
    """`weight` is NaN for an event that is only predicted."""
    state = pinned[0]
    buffers, counts, learning = state.buffers, state.counts, weight == weight
    if form_of(state, event) != field.OBJECT:
        return UNFAMILIAR
    if learning and counts[at.LEARNED] + 1 == counts[at.CHECKED]:
        return DECLINED
    for column in range(len(state.blank)):
        buffers.rows.numbers[0, column] = state.blank[column]
    counts[at.EVENT] += 1
    counts[at.UNCHANGED], counts[at.ASSEMBLED] = counts[at.ASSEMBLED], -1
    counts[at.ENTRIES], counts[at.BYTES], buffers.rows.starts[1] = 0, at.SPELLING_ENDS[-1], 0
    buffers.weights[0], buffers.admits[0], buffers.name_keys[0], buffers.name_keys[1] = weight, learning, 0, 0
    buffers.offsets[:] = math.nan

    depth, level, roles, previous = 0, buffers.stack[0], 0, 0
    level[_POSITION], level[_OBJECT], level[_FIELDS] = 0, event, state.root
    while depth >= 0:
        level = buffers.stack[np.uint64(depth)]
        if not next_item(level[_OBJECT], level):
            depth -= 1
            continue
        own = _field_of(state, level[_FIELDS], level[_KEY], previous)
        if own < 0:
            return UNFAMILIAR
        facts, value, previous = state.fields[np.uint64(own)], level[_VALUE], own
        if facts[field.LAST_SEEN] == counts[at.EVENT] or roles & facts[field.ROLES]:  # Two keys for one thing.
            return DECLINED
        facts[field.LAST_SEEN], roles = counts[at.EVENT], roles | facts[field.ROLES]
        form = form_of(state, value)
        if form == field.OBJECT:
            if not facts[field.MEMBERS] or depth + 1 == len(buffers.stack):
                return UNFAMILIAR
            depth += 1
            level = buffers.stack[depth]
            level[_POSITION], level[_OBJECT], level[_FIELDS] = 0, value, facts[field.MEMBERS]
            continue
        status = _read_value(state, own, value, form, learning)
        if status:
            return status

    if len(buffers.offsets) and not abs(buffers.offsets[0]) <= MAX_MAGNITUDE:
        return DECLINED
    if counts[at.ENTRIES] or len(state.product_places) or len(buffers.expanded.keys):
        return NEEDS_ASSEMBLY
    if learning:
        count_event(state)
    return DONE


@jitable
def count_event(state: State) -> None:
    state.counts[at.LEARNED] += 1
    for column in range(len(state.blank)):
        state.missing[column] += math.isnan(state.buffers.rows.numbers[0, column])


@jitable
def form_of(state: State, value: int) -> int:
    kind = type_of(value)
    for known in range(len(state.forms)):
        if state.forms[known, 0] == kind:
            return int(state.forms[known, 1])
    return field.OTHER


@jitable
def _field_of(state: State, siblings: int, key: int, previous: int) -> int:
    """-1 if it is not known. Events mostly hold the same keys, in the same order."""
    own = state.fields[np.uint64(previous), field.NEXT]
    guess, kind = state.fields[np.uint64(own)], type_of(key)
    # As with terms, 64 bits of hash stand for the name.
    is_same = guess[field.KEY] == key or (kind == state.key_types[0] and guess[field.HASH] == hash_of(key))
    if is_same and guess[field.OWNER] == siblings:
        return int(own)
    for known in range(len(state.key_types)):
        if state.key_types[known] == kind:
            own = look_up(siblings, key)
            state.fields[np.uint64(previous), field.NEXT] = max(own, 0)
            return int(own)
    return -1


@jitable
def _read_value(state: State, own: int, value: int, form: int, learning: bool) -> int:
    facts = state.fields[np.uint64(own)]
    kind, roles, known = facts[field.KIND], facts[field.ROLES], facts[field.TYPE]
    if form == field.NUMBER and facts[field.COLUMN] >= 0 and kind == PLAIN and known <= field.WANTS_WORDS:
        # A shortcut for the commonest case: a number in a known column.
        number = as_float(value)
        if abs(number) <= MAX_MAGNITUDE and not len(state.markers.numbers):
            state.buffers.rows.numbers[0, np.uint64(facts[field.COLUMN])] = number
            return DONE
    if form == field.LIST:
        return DECLINED if kind == ROLE else _read_set(state, own, value)
    if form == field.OTHER:
        return UNFAMILIAR
    if form == field.NOTHING or kind == IGNORED or (kind == ROLE and not roles):
        return DONE
    number = math.nan if form == field.STRING else as_float(value)
    if form != field.STRING and number != number:
        return DONE
    start = end = 0
    cell = MISSING if is_missing(number, state.markers) else NUMBER
    if form == field.STRING or kind >= CATEGORICAL or roles & (field.ID | field.BY) or known & field.HOLDS_CODES:
        status, start, end = _spell(state, value, form, number)
        if status:
            return status
        number, cell = read_cell(state.buffers.data, start, end, state.markers)
        may_be_grouped = state.markers.mark == COMMA and cell == NUMBER and kind < CATEGORICAL
        if may_be_grouped and abs(scan_amount(state.buffers.data, start, end, state.markers.mark) - number) > 0:
            return DECLINED  # The point of "1.234" may separate thousands, unless a `Decimal` was spelled so.
    if kind == ROLE:
        return _read_role(state, own, number, cell, start, end, learning)
    if learning and known & (field.WANTS_WORDS if cell == WORD else field.WANTS_NUMBERS * (cell == NUMBER)):
        return DECLINED
    if cell != WORD and (kind == CATEGORICAL or known & field.HOLDS_CODES):
        if cell == MISSING and _kind_of(state.buffers.data, start, end, state.declared_markers) == MISSING:
            return DONE
        return _add(
            state, at.CATEGORIES if kind == CATEGORICAL else at.CODES, own, facts[field.CATEGORY], start, end, 1.0
        )
    if cell == MISSING:
        return DONE
    if cell != NUMBER or kind >= CATEGORICAL:
        return _add(state, at.TEXTS if kind == TEXT else at.CATEGORIES, own, facts[field.CATEGORY], start, end, 1.0)
    column = facts[field.COLUMN]
    if abs(number) > MAX_MAGNITUDE or (learning and column == field.UNKNOWN):
        return DECLINED
    if known & field.AMONG_CODES or (known & field.HOLDS_WORDS and abs(number) >= HUGE):  # It may be a word.
        return DECLINED
    if learning and number and form != field.FLAG:  # A batch tells of a unit that is new.
        unit = unit_key(state.buffers.data, start, end)
        if known & field.AMONG_PERCENTAGES if unit == NO_UNIT else add_key(facts[field.UNITS :], unit):
            return DECLINED
    if column >= 0:
        state.buffers.rows.numbers[0, np.uint64(column)] = number
    elif column == field.NONE and number:
        return _add(state, at.AMOUNTS, own, facts[field.AMOUNT], 0, 0, number)
    return DONE


@compiled
def _kind_of(data: NDArray[np.uint8], start: int, end: int, markers: Markers) -> int:
    """Not inlined, which saves compiling time."""
    return read_cell(data, start, end, markers)[1]


@jitable
def _read_role(state: State, own: int, number: float, cell: int, start: int, end: int, learning: bool) -> int:
    buffers, roles = state.buffers, state.fields[own, field.ROLES]
    for place, role in enumerate((field.ID, field.BY)):
        if roles & role:
            buffers.name_keys[place] = name_key(buffers.data, start, end)
            buffers.name_bounds[place, 0], buffers.name_bounds[place, 1] = start, end
    if roles & field.OFFSET and cell == NUMBER:
        buffers.offsets[0] = number
    if not learning or cell == MISSING:
        return DONE
    if roles & field.WEIGHT:
        if buffers.weights[0] != 1 or not 0 <= number <= MAX_MAGNITUDE:
            return DECLINED
        buffers.weights[0] = number
    if roles & field.TIME and not math.isfinite(number):
        return DECLINED if cell == NUMBER else _add(state, at.EVENT_TIME, own, field.NONE, start, end, 0.0)
    return DONE


@jitable
def _read_set(state: State, own: int, members: int) -> int:
    kind, family = state.fields[own, field.KIND], state.fields[own, field.CATEGORY]
    if length_of(members) > len(state.buffers.entries):
        return BUFFERS_FULL
    for index in range(length_of(members)):
        member = member_of(members, index)
        if form_of(state, member) != field.STRING:
            return UNFAMILIAR
        if kind != IGNORED:
            status, start, end = _spell(state, member, field.STRING, 0.0)
            markers = state.declared_markers if kind == CATEGORICAL else state.markers
            if not status and _kind_of(state.buffers.data, start, end, markers) != MISSING:
                status = _add(state, at.TEXTS if kind == TEXT else at.SETS, own, family, start, end, 1.0)
            if status:
                return status
    return DONE


@jitable
def _spell(state: State, value: int, form: int, number: float) -> tuple[int, int, int]:
    """A status, and the span of the value's text. Decomposed accents, fractions and negatives are left to Python."""
    data, start = state.buffers.data, state.counts[at.BYTES]
    most = len(data) // 4
    if form == field.FLAG:
        return DONE, at.SPELLING_ENDS[int(number)], at.SPELLING_ENDS[int(number) + 1]
    if form == field.STRING:
        end = copy_text(value, state.counts[at.SIZE :], data, start, most)
        is_doubtful = start < end <= most and may_be_decomposed(data, start, end)
        if is_doubtful and not holds_for(state.is_composed, value, state.true):
            end = -1
    elif math.copysign(1.0, number) < 0 or number >= _MAX_SPELLED or number != math.floor(number):
        end = -1
    else:
        end = put_digits(int(number), data, start)  # Past `most` lies the room for words.
    if end < 0 or end > most:
        return UNFAMILIAR if end < 0 else BUFFERS_FULL, 0, 0
    state.counts[at.BYTES] = end
    return DONE, start, end


@jitable
def _add(state: State, stage: int, own: int, family: int, start: int, end: int, amount: float) -> int:
    if family == field.UNKNOWN:
        return UNFAMILIAR
    return DONE if add_entry(state, stage, own, family, family, start, end, amount) else BUFFERS_FULL


@jitable
def add_entry(state: State, stage: int, own: int, rank: int, family: int, start: int, end: int, amount: float) -> bool:
    """False if there is no room."""
    count = state.counts[at.ENTRIES]
    if count == len(state.buffers.entries):
        return False
    entry = state.buffers.entries[np.uint64(count)]
    differs = entry[at.STAGE] ^ stage | entry[at.RANK] ^ rank | entry[at.FAMILY] ^ family
    if differs | entry[at.START] ^ start | entry[at.END] ^ end or state.buffers.amounts[np.uint64(count)] != amount:
        state.counts[at.UNCHANGED] = -1
    entry[at.STAGE], entry[at.FIELD], entry[at.RANK], entry[at.FAMILY] = stage, own, rank, family
    entry[at.START], entry[at.END], state.buffers.amounts[np.uint64(count)] = start, end, amount
    state.counts[at.ENTRIES] = count + 1
    return True
