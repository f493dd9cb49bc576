"""Adapts a writer's schema so that fastavro reads every datum that Avro's encoding allows.

Logical types are read straight into JSON's own, since one value of another type slows the writing of a whole batch.
"""

import functools
from collections.abc import Callable
from datetime import date, time
from typing import Any

from streamreg_connectors.formats.json_writing import scaled_decimal

PREFIX = "streamreg-"
"""Marks the logical types that are read here. fastavro's table of readers is shared with the rest of the process."""


def for_reading(schema: Any) -> Any:
    """A copy with our logical types, and no defaults: a registry accepts ill-typed ones, and reading needs none."""
    if isinstance(schema, list):
        return [for_reading(branch) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    adapted = {key: value for key, value in schema.items() if key != "default"}
    for key in adapted.keys() & {"type", "fields", "items", "values"}:
        adapted[key] = for_reading(adapted[key])
    if "logicalType" in adapted:
        _register_readers()
        adapted["logicalType"] = f"{PREFIX}{adapted['logicalType']}"
    return adapted


@functools.cache
def _register_readers() -> None:
    from fastavro.read import LOGICAL_READERS

    for name, read in list(LOGICAL_READERS.items()):
        kind, _, logical = name.partition("-")
        own = _decimal if logical == "decimal" else functools.partial(_leniently, read)
        LOGICAL_READERS[f"{kind}-{PREFIX}{logical}"] = own


def _leniently(read: Callable[..., Any], value: Any, *schemas: Any) -> Any:
    """A time that no calendar holds, as the largest long for "never", is missing. Text that is no UUID stays text."""
    try:
        found = read(value, *schemas)
        return found.isoformat() if isinstance(found, (date, time)) else str(found)
    except (ValueError, OverflowError):
        return value if isinstance(value, str) else None


def _decimal(value: bytes, schema: Any, _reader_schema: Any) -> Any:
    """fastavro's own rounds to the declared precision, which it keeps in one variable for all threads."""
    return scaled_decimal(value, int(schema.get("scale", 0)))
