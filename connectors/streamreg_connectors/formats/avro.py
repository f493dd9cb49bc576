"""Avro values: one datum after Confluent's frame."""

import functools
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats.avro_types import for_reading
from streamreg_connectors.formats.schemas import (
    UNFRAMED,
    ReadValues,
    Unreadable,
    UnusableSchemaError,
    rejecting,
    require,
)


class AvroFile:
    """One schema for every value, whichever id it names."""

    def __init__(self, path: str) -> None:
        try:
            self._read = avro_reader([Path(path).read_bytes()])
        except OSError as error:
            raise UsageError(f"cannot read --avro-schema {quoted(path)}: {error.strerror}") from None
        except UnusableSchemaError as error:
            raise UsageError(f"--avro-schema {quoted(path)} {error}") from None

    def reader(self, id: int | None) -> ReadValues:
        return rejecting(UNFRAMED) if id is None else self._read


def avro_reader(texts: Sequence[str | bytes]) -> ReadValues:
    """For the last of these schemas, which may use the types that the others name."""
    require("Avro", "fastavro")
    return functools.partial(_read, _parse(texts))


def _read(schema: Any, values: list[bytes]) -> list[Any]:
    from fastavro import schemaless_reader

    events = []
    for value in values:
        datum = io.BytesIO(value)
        try:
            wrapper: Any = schemaless_reader(datum, schema)
            if datum.read(1):
                raise ValueError("bytes are left over")
            events.append(wrapper["datum"])
        except Exception as error:  # fastavro raises many kinds.
            events.append(Unreadable("malformed", f"not Avro of its schema: {quoted(repr(error))}"))
    return events


def _parse(texts: Sequence[str | bytes]) -> Any:
    """A record whose one field, `datum`, has the last of the schemas."""
    import fastavro

    named: dict[str, Any] = {}
    try:
        *references, root = [for_reading(json.loads(text)) for text in texts]
        for reference in references:
            fastavro.parse_schema(reference, named)
        # A record adds no bytes, and fastavro remembers named types only for a record, not for a union.
        wrapper = {"type": "record", "name": "_StreamregDatum", "fields": [{"name": "datum", "type": root}]}
        schema = fastavro.parse_schema(wrapper, named)
        _takes_bytes(schema, named, {})
    except UnusableSchemaError:
        raise
    except Exception as error:  # fastavro raises many kinds.
        raise UnusableSchemaError(f"is not an Avro schema: {quoted(repr(error), 200)}") from None
    return schema


def _takes_bytes(schema: Any, named: dict[str, Any], records: dict[str, bool | None]) -> bool:
    """Whether each value takes up a byte. Refuses types by which a short value could exhaust the stack or memory."""
    if isinstance(schema, str):
        return _takes_bytes(named[schema], named, records) if schema in named else schema != "null"
    if isinstance(schema, list):
        for branch in schema:
            _takes_bytes(branch, named, records)
        return True
    kind = schema["type"]
    if kind in ("record", "error"):
        name = schema["name"]
        if name not in records:
            records[name] = None
            records[name] = sum(_takes_bytes(field["type"], named, records) for field in schema["fields"]) > 0
        if records[name] is None:
            raise UnusableSchemaError(f"has a record {quoted(name)} that contains itself, which is not supported")
        return bool(records[name])
    if kind == "array" and not _takes_bytes(schema["items"], named, records):
        raise UnusableSchemaError("has an array of items that are always empty, which is not supported")
    if kind == "map":
        _takes_bytes(schema["values"], named, records)
    return bool(kind != "null" and schema.get("size") != 0)
