"""What the options and the model make of each key of a dict. Python decides once, and compiled code looks it up."""

import collections
import datetime
import decimal
import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.column_types import MAX_WATCHED, FirstValues
from streamreg.features.encode.encoder import Encoder
from streamreg.features.encode.health import stray_column
from streamreg.features.read.units import MAX_SPELLINGS
from streamreg.features.roles import CATEGORICAL, PARTS, PLAIN, ROLE, SPARSE, fold
from streamreg_base.arrays import with_room
from streamreg_base.hash_table import table_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Integers
from streamreg_base.unicode import compose
from streamreg_connectors.formats.json_mongo import wrapper_of
from streamreg_connectors.formats.json_writing import plain

NUMBER, STRING, FLAG, NOTHING, OBJECT, LIST, OTHER = range(7)
FORMS: dict[type, int] = {
    float: NUMBER,
    str: STRING,
    int: NUMBER,
    bool: FLAG,
    type(None): NOTHING,
    dict: OBJECT,
    list: LIST,
    **dict.fromkeys((np.float64, np.float32, np.int64, np.int32), NUMBER),
    np.str_: STRING,
    np.bool_: FLAG,
    **dict.fromkeys((collections.Counter, collections.defaultdict, collections.OrderedDict), OBJECT),
}
"""The types that compiled code reads, the commonest first."""
KEY_TYPES = (str, int, np.str_, np.int64)
"""Two of these are equal only if they are spelled alike. `str` comes first."""
_SPELLERS: dict[type, Callable[[Any], str | None]] = {
    datetime.datetime: datetime.datetime.isoformat,
    datetime.date: datetime.date.isoformat,
    decimal.Decimal: lambda number: None if number.is_nan() else str(number),
}
MAX_DEPTH, MAX_FIELDS, _MAX_NAME, _MAX_KEYS_TO_SPELL = 8, 1 << 17, 64, 64

KEY, HASH, OWNER, NEXT, KIND, COLUMN, ROLES, MEMBERS, LAST_SEEN, UNSETTLED, TYPE = range(11)
CATEGORY, HOUR, WEEKDAY, MONTH, AMOUNT, UNITS = range(11, 17)
"""The columns of `Fields.table`, which has a row for each field, or dotted name.

KEY is the address of the key that first gave it, HASH that key's hash if it is a `str`, and OWNER the address of the
dict that maps its siblings' keys to fields. MEMBERS is that dict for its own members. NEXT is the field that followed
it last time, and so the guess for the next key. CATEGORY to AMOUNT are the families of its terms. From
UNITS on are the keys of the units that its amounts have had.
"""
UNKNOWN, NONE = -1, -2
"""In place of a column or a family. A number with an UNKNOWN column would make a new one."""
ID, BY, TIME, WEIGHT, OFFSET = (1 << bit for bit in range(5))
WANTS_WORDS, WANTS_NUMBERS, HOLDS_WORDS, AMONG_CODES, HOLDS_CODES, AMONG_PERCENTAGES = (1 << bit for bit in range(6))
"""The bits of a field's TYPE, from `ColumnTypes` and `UnitWatch`. It holds codes if a format declared it so."""
_ROLE_BITS = {"id": ID, "by": BY, "time": TIME, "weight": WEIGHT, "offset": OFFSET}

_ROW = struct.Struct("=7q24x6q")
"""A new field's row, but for MEMBERS, LAST_SEEN and UNSETTLED. numpy takes five times as long to write one."""


@functools.lru_cache(maxsize=MAX_WATCHED)
def _type_bits(known: FirstValues) -> int:
    facts = known.wants_words, known.wants_numbers, known.holds_words, known.holds_codes
    return sum(fact << bit for bit, fact in enumerate(facts))


class FamilyTable(NamedTuple):
    """As `terms.TermFamilies`, with room to grow. Those that an expansion derives come first."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int32]
    seeds: Keys
    groups: Integers
    rules: NDArray[np.uint64]
    heads: Keys
    """The first bytes of each prefix, as a number that sorts as they do."""
    strays: Integers
    """The numeric column in which each is a stray word, or -1."""
    counts: Integers
    """How many have their seeds, groups and heads, and how many there are."""


class DeclinedError(Exception):
    """The event is left to the encoder of batches."""


class Fields:
    """The keys that events have had. Made anew when the encoder's columns, sparse objects or expansion change."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._roles = encoder, encoder.roles
        self.table = np.zeros((32, UNITS + MAX_SPELLINGS), np.int64)
        self.sparse_families = table_of(np.empty(0, np.uint64), len(self.table))
        """From a key's hash to the family of its number, as `encode_bag` has found it. It has room for every field."""
        self.root: dict[Any, int] = {}
        """The field of each key of an event."""
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []
        self._members: dict[int, dict[Any, int]] = {}
        self.keys_to_spell: set[Any] = set()
        """Those that have had a date or a decimal."""
        self.prefixes: list[str] = []
        data, offsets, rules = np.empty(0, np.uint8), np.zeros(1, np.int32), np.empty((0, 3), np.uint64)
        keys, integers = np.empty(0, np.uint64), np.empty(0, np.int64)
        self.families = FamilyTable(data, offsets, keys, integers, rules, keys, integers, np.zeros(2, np.int64))
        if encoder.expansion:
            derived = encoder.expansion.tables()
            for prefix, rule in zip(derived.families.prefixes, derived.rules, strict=True):
                self._add_family(prefix, rule, -1)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def has_sparse_numbers(self) -> bool:
        return bool((self.table[: len(self), COLUMN] == NONE).any()) and not self._members

    def update_types(self) -> None:
        """After a change in what is known of the columns' types."""
        types, self.sparse_families[:] = self._encoder.types, 0
        is_full = len(types.first_values) >= MAX_WATCHED
        known = {*types.first_values, *types.categorical, *self._encoder.units.units}
        for name in self._numbers if is_full else self._numbers.keys() & known:
            self.table[self._numbers[name], TYPE] = self._type_of(name)

    def register(self, event: Mapping[Any, Any], owner: int = -1, depth: int = 0) -> dict[Any, Any]:
        """Add the fields and families that the event needs. Returns a copy of it that compiled code can read."""
        if depth == MAX_DEPTH:
            raise DeclinedError
        known, copy = self.root if owner < 0 else self._members_of(owner), {}
        for key, value in event.items():
            if type(key) not in KEY_TYPES:
                key = plain(str(key), 0)
            if (field := known.get(key)) is None:
                field = known[key] = self._field(key, owner, known)
            if type(value) in (float, int) and self._holds_quantities(field):
                copy[key] = value
            else:
                copy[key] = self._simplified(value, field, depth)
                if owner < 0 and type(value) in _SPELLERS and len(self.keys_to_spell) < _MAX_KEYS_TO_SPELL:
                    self.keys_to_spell.add(key)
        return copy

    def register_keys(self, event: Any) -> None:
        """Quicker than `register`, and enough for a dict of numbers."""
        root = self.root
        for key in [key for key in event if type(key) is str and key not in root] if type(event) is dict else ():
            root[key] = self._field(key, -1, root)

    def spelled(self, event: Any) -> dict[Any, Any] | None:
        """Quicker than `register`, and enough for a date or a decimal where one has come before."""
        copy = None
        for key in self.keys_to_spell if type(event) is dict else ():
            if spell := _SPELLERS.get(type(value := event.get(key))):
                copy = copy or event.copy()
                copy[key] = spell(value)
        return copy

    def _holds_quantities(self, field: int) -> bool:
        return self.table.item(field, KIND) in (PLAIN, SPARSE) and not self.table.item(field, TYPE) & HOLDS_CODES

    def _type_of(self, name: str) -> int:
        if self._roles.kind(name) not in (PLAIN, SPARSE):
            return 0
        types = self._encoder.types
        bits = _type_bits(types.of(name)) | HOLDS_CODES * (name in types.categorical)
        return bits | AMONG_PERCENTAGES * (name in self._encoder.units.among_percentages)

    def _simplified(self, value: Any, field: int, depth: int) -> Any:
        if spell := _SPELLERS.get(type(value)):
            value = spell(value)
        elif not isinstance(value, dict):
            value = plain(value, depth)
        if isinstance(value, list | dict) and len(self._names[field]) > _MAX_NAME:
            raise DeclinedError
        if isinstance(value, list):
            members = [member for member in value if member == member and member not in (None, [], {})]
            is_set = all(type(member) is str for member in members)
            value = list(map(compose, members)) if is_set else dict(enumerate(value))
        if isinstance(value, dict):
            return self.register(value, field, depth + 1)
        if type(value) not in FORMS:
            raise DeclinedError
        kind, name = self.table.item(field, KIND), self._names[field]
        is_verbatim = self._roles.is_verbatim(name) or self.table.item(field, TYPE) & HOLDS_CODES
        if type(value) in (int, float) and np.isfinite(float(value)) and is_verbatim:
            value = msgspec.json.encode(value).decode()
        elif type(value) is str:
            value = compose(value)
        if kind >= PLAIN and self.table.item(field, CATEGORY) == UNKNOWN:
            self.table[field, CATEGORY] = self._family(f"{name}=")
            for place, part in enumerate(PARTS, HOUR):
                is_wanted = kind < CATEGORICAL and self._roles.gives_part(name, part)
                self.table[field, place] = self._family(f"{name}.{part}=") if is_wanted else NONE
        return value

    def _members_of(self, field: int) -> dict[Any, int]:
        if field not in self._members:
            self._members[field] = {}
            self.table[field, MEMBERS] = id(self._members[field])
        return self._members[field]

    def _field(self, key: Any, owner: int, siblings: dict[Any, int]) -> int:
        """Two keys may give one name, as 1 and "1" do."""
        name = compose(plain(str(key), 0) if owner < 0 else f"{self._names[owner]}.{plain(str(key), 0)}")
        if name in self._numbers:
            return self._numbers[name]
        field, kind, dense = len(self), self._roles.kind(name), self._encoder.dense
        if field == MAX_FIELDS or len(name) > 16 * _MAX_NAME or wrapper_of(name) or self._concerns_history(name):
            raise DeclinedError
        column, amount = dense.places.get(name, UNKNOWN), NONE
        if column == UNKNOWN and kind in (PLAIN, SPARSE) and dense.is_sparse(name):
            column, amount = NONE, self._family(name, holds_words=False)
        roles = sum(_ROLE_BITS.get(role, 0) for role in self._roles.spellings([name])) if kind == ROLE else 0
        if field == len(self.table):
            self.sparse_families = table_of(np.empty(0, np.uint64), 2 * field)
            self.table = with_room(self.table, 2 * field)
        found_by = id(key), hash(key) if type(key) is str else -1, id(siblings), 0
        families = UNKNOWN, NONE, NONE, NONE, amount
        _ROW.pack_into(
            self.table.data,
            field * self.table.strides[0],
            *found_by,
            kind,
            column,
            roles,
            self._type_of(name),
            *families,
        )
        self._names.append(name)
        self._numbers[name] = field
        return field

    def _concerns_history(self, name: str) -> bool:
        """Whether it is one of the history's features, an input that is no column, or a `y` that may be the target."""
        if not (history := self._encoder.history):
            return False
        is_input = fold(name) in self._roles.lagged and name not in self._encoder.columns
        return is_input or name in history.names or (name == "y" and self._roles.settings.target is None)

    def _family(self, prefix: str, holds_words: bool = True) -> int:
        expansion = self._encoder.expansion
        rule = expansion.rules_of((prefix,))[0] if expansion else None
        return self._add_family(prefix, rule, stray_column(prefix, self._encoder.columns) if holds_words else -1)

    def _add_family(self, prefix: str, rule: NDArray[np.uint64] | None, stray: int) -> int:
        family, text, own = len(self.prefixes), prefix.encode(), self.families
        start = own.offsets.item(family)
        if family == len(own.seeds) or start + len(text) > len(own.data):
            count, size = 2 * family + 32, 2 * (start + len(text)) + 512
            sizes = size, count + 1, count, count, count, count, count, len(own.counts)
            own = self.families = FamilyTable(*map(with_room, cast(Any, own), sizes))
        own.data.data[start : start + len(text)] = text
        own.offsets[family + 1], own.strays[family] = start + len(text), stray
        if rule is not None:
            own.rules[family] = rule
        self.prefixes.append(prefix)
        own.counts[1] = family + 1
        return family
