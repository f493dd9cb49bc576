"""Protobuf values, bare or after Confluent's frame and the indexes that say which of a file's messages they are."""

import contextlib
import functools
import importlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.formats.protobuf_events import events_of
from streamreg_connectors.formats.schemas import ReadValues, Unreadable, UnusableSchemaError, read_groups, rejecting

_MAX_INDEXES = 32
_MAX_INDEX_BYTES = 3
_GOOGLE_FILE = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto")
_DECIMAL_FILE = "confluent/type/decimal.proto"
_DECIMAL = """syntax: "proto3" package: "confluent.type" message_type { name: "Decimal"
    field { name: "value" number: 1 type: TYPE_BYTES } field { name: "scale" number: 3 type: TYPE_INT32 } }"""


class ProtobufSchema:
    """One .proto file, with those that it imports. `message` is the only type to read, if one was named."""

    def __init__(self, files: Mapping[str, FileDescriptorProto], name: str, message: str | None) -> None:
        pool = DescriptorPool()
        try:
            added = set[str]()
            for file in files:  # All of them, since an `Any` may hold a type that nothing imports.
                _add(pool, files, file, added)
        except (TypeError, RecursionError) as error:
            raise UnusableSchemaError(f"is not a whole Protobuf schema: {quoted(str(error), 200)}") from None
        self._types = list(pool.FindFileByName(name).message_types_by_name.values())
        self._message = message

    @classmethod
    def of_files(cls, files: Sequence[tuple[str, bytes]], message: str | None) -> "ProtobufSchema":
        """From names and serialized descriptors, the schema's own last."""
        try:
            parsed = {name or "<schema>": FileDescriptorProto.FromString(data) for name, data in files}
        except DecodeError:
            raise UnusableSchemaError("is not a Protobuf descriptor") from None
        return cls(parsed, [*parsed][-1], message)

    def bare_reader(self) -> ReadValues:
        types = [kind for kind in _with_nested(self._types) if self._is_named(kind)] if self._message else self._types
        if len(types) != 1:
            names = printable(", ".join(kind.full_name for kind in (types or self._types)[:10]))
            raise UnusableSchemaError(f"does not say which message a value is; give --protobuf-message one of: {names}")
        return functools.partial(_read, types[0])

    def read_framed(self, values: list[bytes]) -> list[Any]:
        groups, bodies = defaultdict[tuple[int, ...], list[int]](list), []
        for row, value in enumerate(values):
            indexes, size = ((0,), 1) if value[:1] == b"\0" else _indexes(value)
            groups[indexes].append(row)
            bodies.append(value[size:])
        return read_groups(bodies, [(self._reader_at(indexes), rows) for indexes, rows in groups.items()])

    def _reader_at(self, indexes: tuple[int, ...]) -> ReadValues:
        if not indexes:
            return rejecting(Unreadable("malformed", "not Protobuf: no message indexes follow the schema's id"))
        types = self._types[indexes[0] : indexes[0] + 1]
        for index in indexes[1:]:
            # A map is stored as a nested type. Some writers count those and some do not, so both readings are tried.
            readings = [way for kind in types for way in (list(kind.nested_types), _declared(kind.nested_types))]
            types = _declared(list(dict.fromkeys(way[index] for way in readings if index < len(way))))
        named = [kind for kind in types if not self._message or self._is_named(kind)]
        if len(named) == 1:
            return functools.partial(_read, named[0])
        names = " or ".join(kind.full_name for kind in types)
        if not types:
            detail = f"the schema has no message at the indexes {list(indexes)}"
        elif named:
            detail = f"its message indexes may mean {names}; give --protobuf-message"
        else:
            detail = f"it is a {names}, not the --protobuf-message"
        return rejecting(Unreadable("unknown_schema", detail))

    def _is_named(self, kind: Descriptor) -> bool:
        return f".{kind.full_name}".endswith(f".{(self._message or '').lstrip('.')}")


class ProtobufFile:
    """One schema for every value, whichever id it names. No bare message starts with a zero byte, as a frame does."""

    def __init__(self, path: str, message: str | None) -> None:
        option = f"--protobuf-schema {quoted(path)}"
        try:
            files = {file.name: file for file in FileDescriptorSet.FromString(Path(path).read_bytes()).file}
        except OSError as error:
            raise UsageError(f"cannot read {option}: {error.strerror}") from None
        except DecodeError:
            files = {}
        if not files:
            raise UsageError(
                f"{option} is not a descriptor set; make one with "
                "protoc --include_imports --descriptor_set_out=events.desc events.proto"
            )
        try:
            self._schema = ProtobufSchema(files, _main_file(files, message), message)
        except UnusableSchemaError as error:
            raise UsageError(f"{option} {error}") from None
        try:
            self._bare = self._schema.bare_reader()
        except UnusableSchemaError as error:
            if message:
                raise UsageError(f"{option} {error}") from None
            self._bare = rejecting(Unreadable("unknown_schema", f"it has no frame, and the schema {error}"))

    def reader(self, id: int | None) -> ReadValues:
        return self._bare if id is None else self._schema.read_framed


def _main_file(files: Mapping[str, FileDescriptorProto], message: str | None) -> str:
    """The file that declares the message; without one, the file that no other imports."""

    def names(prefix: str, types: Any) -> Iterator[str]:
        for kind in types:
            yield f"{prefix}.{kind.name}"
            yield from names(f"{prefix}.{kind.name}", kind.nested_type)

    imported = {name for file in files.values() for name in file.dependency}
    roots = [name for name in files if name not in imported]
    declared = {name: list(names(f".{file.package}", file.message_type)) for name, file in files.items()}
    ending = f".{(message or '').lstrip('.')}"
    found = [name for name in files if any(own.endswith(ending) for own in declared[name])] if message else roots
    if len(found) != 1:
        choices = printable(", ".join([own.lstrip(".") for name in found or roots for own in declared[name]][:10]))
        how_many = "several messages" if found else "no message"
        problem = f"has {how_many} {quoted(message)}" if message else "has several files"
        raise UnusableSchemaError(f"{problem}; give --protobuf-message a full name, such as: {choices}")
    return found[0]


def _add(pool: DescriptorPool, files: Mapping[str, FileDescriptorProto], name: str, added: set[str]) -> None:
    if name not in added:
        added.add(name)
        file = files[name] if name in files else _built_in(name)
        file.name = name
        for imported in file.dependency:
            _add(pool, files, imported, added)
        pool.AddSerializedFile(file.SerializeToString())


def _built_in(name: str) -> FileDescriptorProto:
    """A file that registries take as known. Any other is left empty, which does for one that only declares options."""
    if match := _GOOGLE_FILE.fullmatch(name):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(f"{match[1].replace('/', '.')}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return text_format.Parse(_DECIMAL if name == _DECIMAL_FILE else "", FileDescriptorProto())


def _declared(types: Sequence[Descriptor]) -> list[Descriptor]:
    return [kind for kind in types if not kind.GetOptions().map_entry]


def _with_nested(types: Sequence[Descriptor]) -> Iterator[Descriptor]:
    for kind in _declared(types):
        yield kind
        yield from _with_nested(kind.nested_types)


def _indexes(value: bytes) -> tuple[tuple[int, ...], int]:
    """The indexes, or none if they are malformed, and their size. They follow their count, all as zigzag varints."""
    numbers, number, shift = list[int](), 0, 0
    for size, byte in enumerate(value[: _MAX_INDEXES * _MAX_INDEX_BYTES], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if number & 1:  # Negative.
                break
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]), size
    return (), 0


def _read(kind: Descriptor, values: list[bytes]) -> list[Any]:
    parse, messages, unreadable = GetMessageClass(kind).FromString, [], {}
    # The parser takes a field of another wire type for an unknown one, which would leave a default in its place. It
    # does the same with a number that a proto2 enum lacks, which is no fault.
    names = {field.number: field.name for field in kind.fields if not _has_closed_enum(field)}
    for row, value in enumerate(values):
        try:
            message = parse(value)
            if unknown := UnknownFieldSet(message):
                for field in unknown:
                    if field.field_number in names:
                        raise DecodeError(f"its field {names[field.field_number]} has another type")
            messages.append(message)
        except DecodeError as error:
            unreadable[row] = Unreadable("malformed", f"not Protobuf of {kind.full_name}: {printable(str(error))}")
    events = events_of(messages)
    if unreadable:
        sound = iter(events)
        return [unreadable.get(row) or next(sound) for row in range(len(values))]
    return events


def _has_closed_enum(field: FieldDescriptor) -> bool:
    is_map = field.message_type and field.message_type.GetOptions().map_entry
    enum = (field.message_type.fields_by_name["value"] if is_map else field).enum_type
    return bool(enum and enum.is_closed)
