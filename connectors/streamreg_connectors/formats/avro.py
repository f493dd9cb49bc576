"""Avro values in Confluent's framing: a zero byte, a schema's id in four bytes, and one datum."""

import functools
import io
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from streamreg_base.errors import quoted
from streamreg_connectors.formats.avro_schemas import SchemaFile, SchemaRegistry, UnusableSchemaError
from streamreg_connectors.formats.json_events import decode_events
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

FRAME_BYTES = 5


class AvroDecoder:
    """A datum is read by the rules for the JSON object with the same fields."""

    def __init__(self, schemas: SchemaFile | SchemaRegistry, reading: Reading) -> None:
        self._schemas = schemas
        self._reading = reading

    def __call__(self, records: Records) -> Decoded:
        return self.bind(records)()

    def bind(self, records: Records) -> Callable[[], Decoded]:
        """Look up the schemas now, which may raise `RegistryUnavailableError`, and leave the decoding for later."""
        data = records.data.tobytes()
        values = [data[start : end - 1] for start, end in itertools.pairwise(records.offsets.tolist())]
        schemas = {}
        for frame in {value[:FRAME_BYTES] for value in values}:
            if len(frame) == FRAME_BYTES and frame[0] == 0:
                id = int.from_bytes(frame[1:], "big", signed=True)
                try:
                    schemas[frame] = self._schemas.schema(id)
                except UnusableSchemaError as error:
                    schemas[frame] = UnusableSchemaError(f"schema {id} {error}")
        return functools.partial(self._decode, values, schemas)

    def _decode(self, values: list[bytes], schemas: Mapping[bytes, Any]) -> Decoded:
        from fastavro import schemaless_reader

        events, faults = [], []
        for row, value in enumerate(values):
            event: Any = {}
            schema = schemas.get(value[:FRAME_BYTES])
            if schema is None:
                faults.append(Fault(row, "malformed", "not Avro: it does not start with a zero byte and a schema's id"))
            elif isinstance(schema, UnusableSchemaError):
                faults.append(Fault(row, "unknown_schema", str(schema)))
            else:
                datum = io.BytesIO(value[FRAME_BYTES:])
                try:
                    wrapper: Any = schemaless_reader(datum, schema)
                    event = wrapper["datum"]
                    if datum.read(1):
                        raise ValueError("bytes are left over")
                except Exception as error:  # fastavro raises many kinds.
                    faults.append(Fault(row, "malformed", f"not Avro of its schema: {quoted(repr(error))}"))
            events.append(event)
        decoded = decode_events(events, self._reading)
        by_row = {fault.row: fault for fault in (*decoded.faults, *faults)}
        return Decoded(decoded.columns, sorted(by_row.values()))
