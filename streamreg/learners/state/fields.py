"""A struct is a class of declared fields, which Python and compiled code both use by name.

    class Counts(Struct):
        terms = size(TERM)
        events = stored(merge=mean)
        term_count = stored(TERM, merge=mean)

    counts.events += 1
    counts.term_count[slot] += 1

Compiled code is handed one address, that of the struct's *table*. The table never moves. It holds each number and each
vector, and says where each array lies in a *buffer*, which is replaced when the arrays grow.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from streamreg_base.compiled import jitable
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import WIDTH

Arrays = dict[str, Floats]
Kind = Literal["stored", "transient", "integer", "address"]


class Axis(NamedTuple):
    name: str
    padded: bool = False
    """It is read eight items at a time, so its room is a multiple of eight."""
    interleaved: bool = False
    """The fields that start with it lie side by side for each index, so a random index touches few cache lines."""
    compact: bool = False
    """If interleaved: single floats lie apart from vectors, which saves the padding between them but touches more."""


LANE = Axis("lane", padded=True)
"""As a field's last axis, it makes each item a vector."""


class Field:
    def __init__(self, kind: Kind, axes: tuple[Axis, ...] = (), first: Any = 0.0, merge: Any = None) -> None:
        self.kind, self.axes, self.first, self.merge = kind, axes, first, merge
        self.is_vector = axes[-1:] == (LANE,)
        self.indexed = axes[:-1] if self.is_vector else axes
        """The axes that compiled code indexes."""
        self.signed = False
        self.counts: Axis | None = None
        self.item: Any = None

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, struct: "Struct", _: type) -> Any:
        """An array is a view of the part that is in use."""
        if self.kind in ("integer", "address"):
            return struct.table.item(struct.places[self.name])
        if not self.axes:
            return struct.floats.item(struct.places[self.name])
        return struct.room(self.name)[tuple(slice(struct.size_of(axis)) for axis in self.indexed)]

    def __set__(self, struct: "Struct", value: Any) -> None:
        if self.axes:
            self.__get__(struct, Struct)[...] = value
        else:
            (struct.table if self.kind in ("integer", "address") else struct.floats)[struct.places[self.name]] = value

    @property
    def group(self) -> object:
        """Equal for the fields that are interleaved."""
        first = self.axes[0]
        return (first, first.compact and self.axes[-1].padded) if first.interleaved else self.name

    def stride_key(self, depth: int) -> object:
        """Equal for equal strides, so that compiled code multiplies an index once."""
        return ("stride", self.group) if depth == 0 and self.axes[0].interleaved else self.axes[depth + 1 :]


def stored(*axes: Axis, merge: Callable[..., None], first: Any = 0.0, signed: bool = False) -> Any:
    """Floats that a checkpoint holds under the field's name.

    `merge` is a rule of `streamreg.learners.state.merge`. `first` is the starting value, or a function from the struct
    to it. A `signed` field changes sign when a binary model's classes are swapped.
    """
    field = Field("stored", axes, first, merge)
    field.signed = signed
    return field


def transient(*axes: Axis) -> Any:
    """Floats that no checkpoint holds: settings, and room to work in. They start at 0."""
    return Field("transient", axes)


def size(axis: Axis | None = None) -> Any:
    """An integer. Given an axis, it is how much of that axis is in use; by default that is all of its room."""
    field = Field("integer")
    field.counts = axis
    return field


def address(item: Any = np.float64) -> Any:
    """Where an array that the caller keeps alive starts. Compiled code sees a pointer to its items."""
    field = Field("address")
    field.item = np.dtype(item)
    return field


@jitable
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


def aligned(allocate: Callable[[int], Floats], count: int) -> Floats:
    """An array at an address that vectors can use."""
    room = allocate(count + WIDTH)
    start = -room.ctypes.data // room.itemsize % WIDTH
    return room[start : start + count]


class Struct:
    fields: ClassVar[dict[str, Field]]
    places: ClassVar[dict[object, int]]
    """Where in the table each field, or its address, and each stride is."""
    _counters: ClassVar[dict[Axis, str]]
    _table_size: ClassVar[int]

    def __init_subclass__(cls) -> None:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        cls.fields = {name: member for name, member in members.items() if isinstance(member, Field)}
        cls._counters = {field.counts: name for name, field in cls.fields.items() if field.counts}
        vectors = [name for name, field in cls.fields.items() if field.axes == (LANE,)]
        strides = [field.stride_key(depth) for field in cls.fields.values() for depth in range(len(field.indexed))]
        words = dict.fromkeys([*(name for name in cls.fields if name not in vectors), *strides])
        cls.places = {name: WIDTH * at for at, name in enumerate(vectors)}
        cls.places |= {name: WIDTH * len(vectors) + at for at, name in enumerate(words)}
        cls._table_size = WIDTH * len(vectors) + len(words)

    def __init__(self) -> None:
        self.floats = aligned(np.zeros, self._table_size)
        self.table: Integers = self.floats.view(np.int64)
        self.address: int = self.floats.ctypes.data
        self.capacity: Mapping[Axis, int] = {}

    def allocate(self, capacity: Mapping[Axis, int]) -> None:
        """Give the arrays a new buffer of zeros. The system lends its pages only as they are written."""
        self.capacity, self._layout = capacity, self._layout_for(capacity)
        self._buffer = aligned(np.zeros, self._layout.floats)
        self.table[self._layout.places] = self._layout.values + self._layout.is_address * self._buffer.ctypes.data

    @classmethod
    def _layout_for(cls: Any, capacity: Mapping[Axis, int]) -> "_BufferLayout":
        return _lay_out(cls, tuple(capacity.items()))

    def with_own_table(self) -> Self:
        """A copy that shares the arrays until it is renewed."""
        twin = type(self)()
        twin.floats[:] = self.floats
        twin.capacity, twin._layout, twin._buffer = self.capacity, self._layout, self._buffer
        return twin

    def size_of(self, axis: Axis) -> int:
        return int(getattr(self, self._counters[axis])) if axis in self._counters else self.capacity[axis]

    def room(self, name: str) -> Floats:
        """All of a field, whether in use or not."""
        if not self.fields[name].indexed:
            return self.floats[self.places[name] :][: WIDTH if self.fields[name].axes else 1]
        offset, shape, strides = self._layout.arrays[name]
        return np.ndarray(shape, np.float64, self._buffer, offset if all(shape) else 0, strides)

    @classmethod
    def stored_fields(cls) -> dict[str, Field]:
        return {name: field for name, field in cls.fields.items() if field.kind == "stored"}

    @classmethod
    def bytes_per(cls, axis: Axis, capacity: Mapping[Axis, int]) -> int:
        """What each index of an interleaved axis takes."""
        with_one, without = (cls._layout_for({**capacity, axis: count}) for count in (WIDTH, 0))
        return 8 * (with_one.floats - without.floats) // WIDTH

    def reset(self, names: Iterable[str] | None = None) -> None:
        """Give these stored fields, or all, their first values."""
        for name in self.stored_fields() if names is None else names:
            self._first_values(name)[...] = self.first(name)

    def renew(self, capacity: Mapping[Axis, int], arrays: Mapping[str, Floats]) -> None:
        """Move to a new buffer. A stored field gets what fits of its namesake in `arrays`, and first values beyond."""
        self.allocate(capacity)
        for name, field in self.stored_fields().items():
            if np.any(field.first) or not field.indexed:
                self.reset([name])
            if name in arrays:
                target = getattr(self, name) if field.axes else self.room(name).reshape(())
                corner = tuple(map(slice, np.minimum(target.shape, arrays[name].shape)))
                target[corner] = arrays[name][corner]

    def first(self, name: str) -> Any:
        first = self.fields[name].first
        return first(self) if callable(first) else first

    def arrays(self) -> Arrays:
        """The stored fields. The larger ones are views, so write or copy them before the struct changes."""
        fields = self.stored_fields().items()
        return {name: getattr(self, name) if field.indexed else np.array(getattr(self, name)) for name, field in fields}

    def _first_values(self, name: str) -> Floats:
        """Where they go. Spare room gets them too, but that of an interleaved axis may be vast, and stays untouched."""
        axes, room = self.fields[name].axes, self.room(name)
        return room[: self.size_of(axes[0])] if axes and axes[0].interleaved else room


class _BufferLayout(NamedTuple):
    floats: int
    arrays: dict[str, tuple[int, tuple[int, ...], tuple[int, ...]]]
    """Each one's offset, shape and strides, as numpy takes them."""
    places: Integers
    values: Integers
    is_address: Integers
    """The table's entries. An address is counted from the start of the buffer."""


@functools.lru_cache(256)
def _lay_out(struct: Any, capacity: tuple[tuple[Axis, int], ...]) -> _BufferLayout:
    room = {axis: padded(count) if axis.padded else count for axis, count in (*capacity, (LANE, WIDTH))}
    groups: dict[object, list[Field]] = {}
    for field in struct.fields.values():
        if field.indexed:
            groups.setdefault(field.group, []).append(field)
    end, arrays, entries = 0, {}, {}
    for group in groups.values():
        group.sort(key=lambda field: field.axes[-1].padded)
        shapes = [tuple(room[axis] for axis in field.axes) for field in group]
        record, start = sum(math.prod(shape[1:]) for shape in shapes), end
        if group[0].axes[0].interleaved and group[-1].axes[-1].padded:
            record = padded(record)
        for field, shape in zip(group, shapes, strict=True):
            start = padded(start) if field.axes[-1].padded else start
            strides = tuple(8 * (math.prod(shape[depth + 1 :]) if depth else record) for depth in range(len(shape)))
            arrays[field.name] = 8 * start, shape, strides
            entries[struct.places[field.name]] = 8 * start, 1
            entries |= {
                struct.places[field.stride_key(depth)]: (strides[depth], 0) for depth in range(len(field.indexed))
            }
            start += math.prod(shape[1:])
        end += padded(record * shapes[0][0])
    values, is_address = np.array([*entries.values()], np.int64).reshape(-1, 2).T
    return _BufferLayout(end, arrays, np.array([*entries], np.int64), values, is_address)


class _FixedPlace(NamedTuple):
    first: str
    """The record's first field."""
    offset: int
    strides: tuple[int, ...]
    """Both in bytes."""


@functools.cache
def fixed_place(struct: Any, name: str, constants: tuple[tuple[str, int], ...]) -> _FixedPlace | None:
    """Where an interleaved field lies in its record, if sizes that never change settle that."""
    field, arrays = struct.fields[name], [field for field in struct.fields.values() if field.indexed]
    room = {struct.fields[size].counts: count for size, count in constants if size in struct.fields}
    group = [other for other in arrays if other.group == field.group]
    if not field.axes[0].interleaved or any(axis not in room for other in group for axis in other.indexed[1:]):
        return None
    places = struct._layout_for({axis: 1 for other in arrays for axis in other.indexed} | room).arrays
    first = min((other.name for other in group), key=lambda other: places[other][0])
    return _FixedPlace(first, places[name][0] - places[first][0], places[name][2][: len(field.indexed)])
