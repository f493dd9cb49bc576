"""JSON objects and Python dicts as rows of flat columns. docs/formats.md gives the rules."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamreg_base.arrays import to_arrow, values_of
from streamreg_connectors.formats import json_cells
from streamreg_connectors.formats.grouping import GROUPED
from streamreg_connectors.formats.json_cells import (
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_PREFIX_BYTES,
    REPEATS,
    JsonCells,
    flatten,
    texts_at,
)
from streamreg_connectors.formats.json_columns import to_columns
from streamreg_connectors.formats.json_mongo import unwrapped, wrapper_of
from streamreg_connectors.formats.json_template import MEMBERS, NAME, START, STOP
from streamreg_connectors.formats.json_writing import Vetted, as_json, as_json_lines
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

_LIMITS = {
    json_cells.TOO_DEEP: ("too_deep", f"objects and lists are nested more than {MAX_DEPTH} deep"),
    json_cells.TOO_MANY: ("too_many_fields", f"the event holds more than {MAX_FIELDS:,} values"),
    json_cells.TOO_LONG: ("name_too_long", f"a nested object or list has a name of more than {MAX_PREFIX_BYTES} bytes"),
}
_QUOTE, _SPACE = b'" '
_JSON_TYPES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
_parse = json.JSONDecoder(parse_float=msgspec.Raw, parse_int=msgspec.Raw, parse_constant=msgspec.Raw).decode
"""Numbers keep their spelling."""


class JsonDecoder:
    """Decodes one JSON object from each record."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def __call__(self, records: Records) -> Decoded:
        cells = flatten(records)
        if repeating := np.flatnonzero(cells.verdicts == REPEATS).tolist():
            cells = flatten(_without_repeats(records, repeating))
        return _decoded(cells, records, self._reading, [])


def decode_events(events: Sequence[Any], reading: Reading) -> Decoded:
    """Python dicts as rows, by the rules for JSON objects."""
    faults: list[Fault] = []
    records = _as_records(events, faults)
    return _decoded(flatten(records), records, reading, faults)


def _as_records(events: Sequence[Any], faults: list[Fault]) -> Records:
    if lines := as_json_lines(events):
        data = np.frombuffer(bytearray(lines), np.uint8)
        return Records(data, np.append(0, np.flatnonzero(data == ord("\n")) + 1))
    texts = [b"{}"] * len(events)
    for row, event in enumerate(events):
        try:
            if isinstance(event, Mapping | Vetted):
                texts[row] = as_json(event)
            else:
                faults.append(
                    Fault(row, "not_an_object", f"the event is of type {type(event).__name__}, not a mapping")
                )
        except RecursionError:
            faults.append(Fault(row, *_LIMITS[json_cells.TOO_DEEP]))
    return Records.of(texts)


def _without_repeats(records: Records, rows: list[int]) -> Records:
    """Of a repeated key the last value counts, as in a dict. A row written again is never longer."""
    data = bytearray(records.data.data)
    for row in rows:
        record, start = records.raw(row), records.offsets[row]
        event = _parse(record.decode("utf-8-sig"))
        try:
            text = msgspec.json.encode(event)
        except UnicodeEncodeError:
            text = as_json(event)
        data[start : start + len(record)] = text.ljust(len(record))
    return Records(np.frombuffer(data, np.uint8), records.offsets)


def _decoded(cells: JsonCells, records: Records, reading: Reading, faults: list[Fault]) -> Decoded:
    for row in (cells.verdicts > REPEATS).nonzero()[0].tolist():
        faults.append(Fault(row, *(_LIMITS.get(cells.verdicts[row]) or _explain(records.raw(row)))))
    if reading.decimal_commas:  # Before the wrappers go, as MongoDB's hold true numbers in strings.
        _ungroup(cells, reading)
    columns, clashes, _ = to_columns(unwrapped(cells, reading.expected), reading)
    return Decoded(columns, sorted([*faults, *clashes]))


def _explain(record: bytes) -> tuple[str, str]:
    """Why a record is not one JSON object."""
    try:
        text = record.decode("utf-8-sig")
        if not text.strip():
            return "empty", "the value is empty"
        too_long = len(text) > MAX_FIELDS and text.lstrip().startswith("[")  # It may hold too many values to parse.
        found = _JSON_TYPES.get(list if too_long else type(_parse(text)), "a number")
    except RecursionError:
        return _LIMITS[json_cells.TOO_DEEP]
    except UnicodeDecodeError as error:
        return "invalid_json", f"the value is not UTF-8 text (at byte {error.start + 1})"
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return "invalid_json", f"not valid JSON: {cause} at character {error.pos + 1}"
    return "not_an_object", f"the value is {found}, not a JSON object"


def _ungroup(cells: JsonCells, reading: Reading) -> None:
    """Take the point out of each string such as "1.234", in place."""
    import pyarrow.compute as pc

    text, table = cells.text, cells.table
    is_string = (table[:, MEMBERS] == 0) & (table[:, STOP] > table[:, START]) & (text[table[:, START] - 1] == _QUOTE)
    chosen = np.flatnonzero(is_string).astype(np.int32)
    found = texts_at(cells, chosen)
    matches = np.flatnonzero(values_of(pc.match_substring_regex(found, GROUPED).cast(pa.uint8()), np.uint8))
    if not len(matches):
        return
    chosen, places = chosen[matches], values_of(pc.find_substring(found.take(to_arrow(matches)), "."), np.int32)
    names, which = np.unique(table[chosen, NAME], return_inverse=True)
    spelled = map(bytes.decode, cells.names.spellings(text, names.astype(int)))
    is_read = np.array([not (reading.verbatim(name) or wrapper_of(name)) for name in spelled])
    points = (table[chosen, START] + places)[is_read[which]]
    for step in range(3):
        text[points + step] = text[points + step + 1]
    text[points + 3] = _SPACE
