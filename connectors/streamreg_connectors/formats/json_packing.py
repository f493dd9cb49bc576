"""Parses events and packs each as MessagePack, the form that `json_cells` flattens."""

import contextlib
import datetime
import decimal
import enum
import fractions
import functools
import io
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.arrays import view
from streamreg_connectors.compiled import compiled
from streamreg_connectors.formats.json_cells import MAX_DEPTH, MAX_FIELDS, TOO_DEEP, TOO_MANY
from streamreg_connectors.formats.json_repeats import Repeats, pack_repeats
from streamreg_connectors.formats.json_tokens import spelled
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.records import Records
from streamreg_connectors.source import Fault

_SAMPLE_ROWS = 16
_MIN_HINTED_ROWS = 128
_MAX_HINTED_KEYS = 4096

_pack = msgspec.msgpack.Encoder().encode
_parse = msgspec.json.Decoder(dict).decode
_NO_EVENT = _pack({})
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})
_JSON_TYPES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class Packed(NamedTuple):
    keys: tuple[str, ...]
    """Of the records that are packed as arrays."""
    repeats: Repeats
    others: dict[int, bytes]
    """By row. These take the place of any repeat."""

    def pieces(self) -> list[Any]:
        """All the records, in order."""
        packed, offsets = self.repeats.packed.data, self.repeats.offsets
        rows = sorted(self.others)
        if len(rows) == len(offsets) - 1:
            return list(map(self.others.__getitem__, rows))
        starts, ends = offsets[[0, *(row + 1 for row in rows)]].tolist(), offsets[[*rows, -1]].tolist()
        pieces: list[Any] = [None] * (2 * len(rows) + 1)
        pieces[::2] = [packed[start:end] for start, end in zip(starts, ends, strict=True)]
        pieces[1::2] = map(self.others.__getitem__, rows)
        return pieces


def pack_records(records: Records, verbatim: Callable[[str], bool], faults: list[Fault]) -> Packed:
    """Adds to `faults`."""
    keys, spelling = _usual_keys(records, verbatim) if records.rows >= _MIN_HINTED_ROWS else ((), frozenset())
    repeats = pack_repeats(records, keys, spelling)
    rows = np.flatnonzero(repeats.offsets[1:] == repeats.offsets[:-1]).tolist()
    if len(rows) < records.rows:
        records = Records.of(
            [records.data[records.offsets[row] : records.offsets[row + 1] - 1].tobytes() for row in rows]
        )
    own: list[Fault] = []
    packed = _parse_and_pack(records, keys, spelling, own) if rows else []
    faults += (fault._replace(row=rows[fault.row]) for fault in own)
    return Packed(keys, repeats, dict(zip(rows, packed, strict=True)))


def _parse_and_pack(
    records: Records, keys: tuple[str, ...], spelling: frozenset[str], faults: list[Fault]
) -> list[bytes]:
    data, crowded = np.empty(len(records.data), np.uint8), np.zeros(records.rows, np.bool_)
    _screen(view(records.data.data, np.uint8), view(records.offsets.data, np.int64), data, crowded)
    screened = Records(data, records.offsets)
    stream = io.BytesIO(data[records.offsets[0] : records.offsets[-1]].tobytes())
    texts = map(stream.read, (records.offsets[1:] - records.offsets[:-1]).tolist())
    events = map(msgspec.structs.astuple, map(_parser_for(keys, spelling), texts)) if keys else map(_parse, texts)
    packed: list[bytes] = []
    while True:
        try:
            packed.extend(map(_pack, events))  # What came before a failure is kept, and the loop goes on after it.
            return packed
        except (ValueError, OverflowError, RecursionError):
            row = len(packed)
        if crowded[row]:
            packed.append(_refuse(faults, row, *TOO_MANY))
            continue
        try:
            packed.append(_pack(_parse(screened.raw(row))))
        except (ValueError, OverflowError, RecursionError):
            packed.append(pack_exactly(records.raw(row), row, faults))


def pack_exactly(text: bytes, row: int, faults: list[Fault]) -> bytes:
    """The slow way, which takes Infinity and numbers of any size, keeps their spelling, and explains a failure."""
    try:
        event = _parse_exactly(text.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        return _refuse(faults, row, "invalid_json", f"the value is not UTF-8 text (at byte {error.start + 1})")
    except json.JSONDecodeError as error:
        if not text.strip():
            return _refuse(faults, row, "empty", "the value is empty")
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return _refuse(faults, row, "invalid_json", f"not valid JSON: {cause} at character {error.pos + 1}")
    except RecursionError:
        return _refuse(faults, row, *TOO_DEEP)
    if not isinstance(event, dict):
        found = _JSON_TYPES.get(type(event), "a number")
        return _refuse(faults, row, "not_an_object", f"the value is {found}, not a JSON object")
    try:
        return _pack(event)
    except (UnicodeEncodeError, RecursionError):
        return pack_event(event, row, faults)


def pack_event(event: Any, row: int, faults: list[Fault]) -> bytes:
    """A Python mapping, whatever it holds."""
    if type(event) is dict and _PLAIN_TYPES.issuperset(map(type, event.values())) and {*map(type, event)} == {str}:
        with contextlib.suppress(OverflowError, UnicodeEncodeError):
            return _pack(event)
    if not isinstance(event, Mapping):
        return _refuse(faults, row, "not_an_object", f"the event is of type {type(event).__name__}, not a mapping")
    try:
        return _pack(plain(event, 0))
    except RecursionError:
        return _refuse(faults, row, *TOO_DEEP)


def _refuse(faults: list[Fault], row: int, reason: str, detail: str) -> bytes:
    faults.append(Fault(row, reason, detail))
    return _NO_EVENT


_parse_exactly = json.JSONDecoder(
    parse_float=spelled,
    parse_int=lambda digits: int(digits) if len(digits) < 19 else spelled(digits),
    parse_constant=lambda word: None if word == "NaN" else spelled(word),
).decode


def plain(value: Any, depth: int) -> Any:
    """The value as JSON would hold it."""
    if depth > MAX_DEPTH + 1:
        raise RecursionError
    match value:
        case None | bool() | msgspec.msgpack.Ext():
            return value
        case float():
            return float(value)
        case enum.Enum():
            return plain(value.value, depth + 1)
        case str():
            return value.encode(errors="replace").decode()
        case int():
            return int(value) if -(2**63) <= value < 2**64 else spelled(str(decimal.Decimal(value)))
        case Mapping():
            return {plain(str(key), 0): plain(member, depth + 1) for key, member in value.items()}
        case list() | tuple():
            return [plain(member, depth + 1) for member in value]
        case Set():
            return sorted(plain(str(member), 0) for member in value)
        case np.ndarray():
            return plain(list(value) if value.ndim and value.dtype.kind in "mM" else value.tolist(), depth)
        case np.datetime64():
            return None if np.isnat(value) else str(value)
        case np.timedelta64() | datetime.timedelta():
            return float(value / np.timedelta64(1, "s"))
        case np.floating() | fractions.Fraction():
            return float(value)
        case np.generic():
            return plain(value.item(), depth + 1)
        case decimal.Decimal():
            return None if value.is_nan() else spelled(str(value))
        case datetime.date() | datetime.time():
            return value.isoformat() if value == value else None  # pandas' NaT is a date that differs from itself.
        case bytes() | bytearray():
            return value.decode(errors="backslashreplace")
    return None if type(value).__name__ == "NAType" else plain(str(value), 0)


def _usual_keys(records: Records, verbatim: Callable[[str], bool]) -> tuple[tuple[str, ...], frozenset[str]]:
    """The keys of a sample of records, if they mostly share them, and those whose floats must keep their spelling."""
    sample = list(_sample(records))
    keys = {key: None for event in sample for key in event}
    if len(keys) > _MAX_HINTED_KEYS or len(keys) * len(sample) > 2 * sum(map(len, sample)):
        return (), frozenset()
    spelling = frozenset(key for key in filter(verbatim, keys) if any(type(e.get(key)) is float for e in sample))
    # msgspec refuses a field whose name needs escaping.
    return tuple(key for key in keys if key.isprintable() and '"' not in key and "\\" not in key), spelling


def _sample(records: Records) -> Iterator[dict[str, Any]]:
    for row in range(0, records.rows, -(-records.rows // _SAMPLE_ROWS)):
        text = records.raw(row)
        if len(text) <= MAX_FIELDS:  # A longer one may hold more values than it is safe to parse.
            with contextlib.suppress(ValueError, RecursionError):
                yield _parse(text.replace(b"NaN", b"[ ]"))


@functools.lru_cache(maxsize=16)
def _parser_for(keys: tuple[str, ...], spelling: frozenset[str]) -> Callable[[bytes], msgspec.Struct]:
    """A parser that fails on any other key. Making no dict and no keys, it is about twice as fast."""
    other: Any = Any
    if spelling:  # The hook is called for untyped floats alone, and is slow, so the other fields get types.
        for _ in range(3):
            other = functools.reduce(operator.or_, (*_PLAIN_TYPES, list[other], dict[str, other]))
    fields = [
        (f"field{index}", Any if key in spelling else other, msgspec.field(default=None, name=key))
        for index, key in enumerate(keys)
    ]
    event = msgspec.defstruct("Event", fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(event, float_hook=spelled if spelling else None).decode


@compiled
def _screen(data: Bytes, offsets: NDArray[np.int64], screened: Bytes, crowded: NDArray[np.bool_]) -> None:
    """Make a copy that spares the parser two costly failures, and mark the records with too many values.

    Each bare NaN becomes `[ ]`, which is missing too. A record with too many values is spoiled at its first byte.
    """
    for row in range(len(crowded)):
        start, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        capitals = np.uint8(0)
        for at in range(start, stop):
            screened[at] = data[at]
            capitals |= np.uint8(data[at] == ord("N"))
        if not capitals and stop - start <= MAX_FIELDS:
            continue
        quoted = escaped = False
        values = 0
        for at in range(offsets[row], offsets[row + 1] - 3):
            byte = data[np.uint64(at)]
            if quoted:
                quoted, escaped = escaped or byte != ord('"'), not escaped and byte == ord("\\")
            elif byte == ord('"'):
                quoted = True
            elif byte == ord("N") and data[at + 1] == ord("a") and data[at + 2] == ord("N"):
                screened[at], screened[at + 1], screened[at + 2] = ord("["), ord(" "), ord("]")
            else:
                values += (byte == ord(",")) | (byte == ord("[")) | (byte == ord("{"))
        if values > MAX_FIELDS:
            screened[start], crowded[row] = 0, True
