"""Values that take a schema to read. Confluent's frame names it: a zero byte, then the schema's id in four bytes."""

import functools
import importlib.util
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.json_events import decode_events
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

FRAME_BYTES = 5


class Unreadable(NamedTuple):
    """Stands in for the event of a value that is rejected."""

    reason: str
    detail: str


ReadValues = Callable[[list[bytes]], list[Any]]
"""From values of one schema, without their frames, to an event or an `Unreadable` for each."""

UNFRAMED = Unreadable("malformed", "it does not start with a zero byte and a schema's id")


class UnusableSchemaError(Exception):
    """Values that name this schema are rejected."""


class Schemas(Protocol):
    def reader(self, id: int | None) -> ReadValues:
        """For the values that name this id; with None, for those that have no frame."""


class SchemaDecoder:
    """A value is read by the rules for the JSON object with the same fields."""

    def __init__(self, schemas: Schemas, reading: Reading) -> None:
        self._schemas = schemas
        self._reading = reading

    def __call__(self, records: Records) -> Decoded:
        return self.bind(records)()

    def bind(self, records: Records) -> Callable[[], Decoded]:
        """Look up the schemas now, which may raise `RegistryUnavailableError`, and leave the decoding for later."""
        data, bounds = records.data.tobytes(), records.offsets.tolist()
        rows_by_frame, values = defaultdict[bytes, list[int]](list), []
        for row, (start, end) in enumerate(itertools.pairwise(bounds)):
            body = start if data[start] or end - start <= FRAME_BYTES else start + FRAME_BYTES
            rows_by_frame[data[start:body]].append(row)
            values.append(data[body : end - 1])
        readers = {frame: self._reader(frame) for frame in rows_by_frame}
        return functools.partial(self._decode, values, rows_by_frame, readers)

    def _reader(self, frame: bytes) -> ReadValues:
        id = int.from_bytes(frame[1:], "big", signed=True) if frame else None
        try:
            return self._schemas.reader(id)
        except UnusableSchemaError as error:
            return rejecting(Unreadable("unknown_schema", f"schema {id} {error}"))

    def _decode(
        self, values: list[bytes], rows_by_frame: Mapping[bytes, list[int]], readers: Mapping[bytes, ReadValues]
    ) -> Decoded:
        events = read_groups(values, [(readers[frame], rows) for frame, rows in rows_by_frame.items()])
        faults = [Fault(row, *event) for row, event in enumerate(events) if type(event) is Unreadable]
        for fault in faults:
            events[fault.row] = {}
        decoded = decode_events(events, self._reading)
        return Decoded(decoded.columns, sorted([*decoded.faults, *faults]))


def read_groups(values: list[bytes], groups: Sequence[tuple[ReadValues, list[int]]]) -> list[Any]:
    """The events in the values' order. Each group is a reader and the rows that are for it."""
    if len(groups) == 1:
        return groups[0][0](values)
    events: list[Any] = [None] * len(values)
    for read, rows in groups:
        for row, event in zip(rows, read([values[row] for row in rows]), strict=True):
            events[row] = event
    return events


def rejecting(why: Unreadable) -> ReadValues:
    return lambda values: [why] * len(values)


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False


def require(format: str, *modules: str) -> None:
    if not all(map(is_installed, modules)):
        raise UsageError(f'{format} needs an extra package: pip install "streamreg[{format.lower()}]"')
