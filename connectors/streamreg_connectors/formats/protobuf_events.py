"""Parsed Protobuf messages as the JSON objects that they stand for.

Messages of one type are converted a field at a time, so that a field's type is looked at once for them all.
"""

import datetime
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from streamreg_connectors.formats.json_cells import MAX_DEPTH, MAX_FIELDS
from streamreg_connectors.formats.json_writing import Vetted, plain, scaled_decimal
from streamreg_connectors.formats.schemas import Unreadable

_MAX_VALUES = 16 * MAX_FIELDS
"""The most values made at once. An empty message takes two bytes, and yet has a value for each of its fields."""
_MAX_DECIMAL_BYTES = 1024
_EPOCH = datetime.datetime(1970, 1, 1)


class _UnreadableError(Exception):
    """Its arguments are a reason and a detail."""


def events_of(messages: Sequence[Any]) -> list[Any]:
    """An event or an `Unreadable` for each. They are all of one type."""
    try:
        return _Conversion().messages(messages, 0)
    except _UnreadableError as error:
        if len(messages) == 1:
            return [Unreadable(*error.args)]
    half = len(messages) // 2
    return events_of(messages[:half]) + events_of(messages[half:])


class _Conversion:
    def __init__(self) -> None:
        self._values = 0

    def messages(self, messages: Sequence[Any], depth: int) -> list[Any]:
        if not messages:
            return []
        kind = messages[0].DESCRIPTOR
        self._values += len(messages) * len(kind.fields)
        if self._values > _MAX_VALUES:
            raise _UnreadableError("too_many_fields", f"the event holds more than {MAX_FIELDS:,} values")
        if depth > 2 * MAX_DEPTH:  # A level of a `Struct` is two messages.
            raise _UnreadableError("too_deep", f"messages are nested more than {MAX_DEPTH} deep")
        if convert := _SCALARS.get(kind.full_name):
            return list(map(convert, messages))
        if kind.full_name == "google.protobuf.Any":
            return [self._unpacked(message, depth) for message in messages]
        columns = {field.name: self._column(field, messages, depth) for field in kind.fields}
        if kind.full_name in _WRAPPERS:
            return next(iter(columns.values()))
        if kind.full_name == "google.protobuf.Value":
            return [columns[name][row] if name else None for row, name in enumerate(_cases(messages, "kind"))]
        for oneof in kind.oneofs:
            # Which member is set may be all that an event says. `optional` makes a oneof of its own, named with a `_`.
            if len(oneof.fields) > 1 or not oneof.name.lstrip("X").startswith("_"):
                columns[oneof.name] = _cases(messages, oneof.name)
        make = _object_type(tuple(columns))
        return list(map(make, *columns.values())) if columns else [make()] * len(messages)

    def _column(self, field: FieldDescriptor, messages: Sequence[Any], depth: int) -> list[Any]:
        name = field.name
        if field.has_presence and not field.has_default_value:
            present = [message.HasField(name) for message in messages]
            held = map(attrgetter(name), itertools.compress(messages, present))
            cells = iter(self._cells(field, list(held), depth))
            return [next(cells) if has else None for has in present]
        values = list(map(attrgetter(name), messages))
        if not field.is_repeated:
            return self._cells(field, values, depth)
        if field.message_type and field.message_type.GetOptions().map_entry:
            try:
                keys = list(map(sorted, values))  # A map's own order differs from run to run.
                members = [value[key] for value, own in zip(values, keys, strict=True) for key in own]
            except (TypeError, ValueError):  # Only proto2's parser lets this pass.
                raise _UnreadableError("malformed", f"a key in the map {name} is not UTF-8") from None
            cells = iter(self._cells(field.message_type.fields_by_name["value"], members, depth))
            return [{_key(key): next(cells) for key in own} for own in keys]
        lists = [value[:] for value in values]
        cells = iter(self._cells(field, list(itertools.chain.from_iterable(lists)), depth))
        return [list(itertools.islice(cells, len(own))) for own in lists]

    def _cells(self, field: FieldDescriptor, values: list[Any], depth: int) -> list[Any]:
        if field.message_type:
            return self.messages(values, depth + 1)
        if enum := field.enum_type:
            if enum.full_name == "google.protobuf.NullValue":
                return [None] * len(values)
            names = {value.number: value.name for value in reversed(enum.values)}  # The first of several aliases.
            return [names.get(number) or str(number) for number in values]
        if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:  # proto2 gives bytes for a string that is not UTF-8.
            is_plain = bytes not in map(type, values)
        else:
            is_plain = math.isfinite(sum(values))
        return values if is_plain else [plain(value, 0) for value in values]

    def _unpacked(self, packed: Any, depth: int) -> dict[str, Any]:
        name = packed.type_url.rpartition("/")[2]
        try:
            kind = packed.DESCRIPTOR.file.pool.FindMessageTypeByName(name)
        except KeyError:
            return {"@type": name or None}
        try:
            message = GetMessageClass(kind).FromString(packed.value)
        except DecodeError:
            raise _UnreadableError("malformed", f"an Any holds bytes that are not Protobuf of {name}") from None
        (value,) = self.messages([message], depth + 1)
        if isinstance(value, Vetted):
            value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
        return {"@type": name} | (value if isinstance(value, dict) else {"value": value})


@functools.lru_cache(1000)
def _object_type(names: tuple[str, ...]) -> Any:
    """Far quicker to make than a dict. Its attributes are numbered, as a field may have any name."""
    renamed = {f"field{place}": name for place, name in enumerate(names)}
    return msgspec.defstruct("Message", list(renamed), bases=(Vetted,), rename=renamed)


def _cases(messages: Sequence[Any], oneof: str) -> list[str | None]:
    return [message.WhichOneof(oneof) for message in messages]


def _key(key: str | int | bool) -> str:
    return key if isinstance(key, str) else str(key).lower()


def _timestamp(time: Any) -> str | None:
    """Spelled as Avro's are. One that no calendar holds is missing."""
    try:
        return (_EPOCH + datetime.timedelta(0, time.seconds, time.nanos // 1000)).isoformat() + "+00:00"
    except OverflowError:
        return None


def _date(date: Any) -> str | None:
    try:
        return datetime.date(date.year, date.month, date.day).isoformat()
    except ValueError:  # A part is 0, as in a birthday without a year.
        return None


def _decimal(number: Any) -> Any:
    if len(number.value) > _MAX_DECIMAL_BYTES:
        return plain(math.inf, 0)
    return scaled_decimal(number.value, number.scale)


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": lambda span: (span.seconds * 10**9 + span.nanos) / 10**9,
    "google.type.Date": _date,
    "google.type.TimeOfDay": lambda time: f"{time.hours:02}:{time.minutes:02}:{time.seconds:02}",
    "google.type.Money": lambda money: {
        "currency_code": money.currency_code,
        "amount": (money.units * 10**9 + money.nanos) / 10**9,
    },
    "confluent.type.Decimal": _decimal,
}
_WRAPPERS = {
    *(f"google.protobuf.{kind}Value" for kind in ("Double", "Float", "Bool", "String", "Bytes", "List")),
    *(f"google.protobuf.{kind}Value" for kind in ("Int32", "Int64", "UInt32", "UInt64")),
    *("google.protobuf.Struct", "google.protobuf.FieldMask", "google.type.Decimal"),
}
"""Types that stand for their one field."""
