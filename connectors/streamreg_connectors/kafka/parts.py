"""A record's key, headers and place as columns, for a job whose options name them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import strings, to_arrow, to_strings
from streamreg_base.compiled import compiled
from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.kafka.batches import varint
from streamreg_connectors.kafka.rows import MergedRows
from streamreg_connectors.records import Records
from streamreg_connectors.source import RECORD_PARTS

_PLACES, _HEADER = ("topic", "partition", "offset"), "headers."


class RecordParts:
    def __init__(self, expected: Sequence[str]) -> None:
        """`expected` has the names that the options mention. Like any column's, they match regardless of case."""
        names = dict.fromkeys(name.strip().lower() for name in expected)
        self._parts = [name.removeprefix(RECORD_PARTS) for name in names if name.startswith(RECORD_PARTS)]
        self._parts = list(dict.fromkeys("timestamp" if own.startswith("timestamp.") else own for own in self._parts))
        for part in self._parts:
            if part not in ("key", "timestamp", *_PLACES) and not part.startswith(_HEADER):
                known = ", ".join(RECORD_PARTS + own for own in ("key", f"{_HEADER}NAME", "timestamp", *_PLACES))
                raise UsageError(f"a record has no {quoted(RECORD_PARTS + part)}; it has {known}")

    def added_to(
        self, columns: pa.RecordBatch, rows: MergedRows, origin: Mapping[str, str | pa.Array]
    ) -> pa.RecordBatch:
        records = None
        for part in self._parts:
            if part == "timestamp":
                milliseconds = rows.column("timestamp")
                values = to_arrow(milliseconds, milliseconds >= 0).view(pa.timestamp("ms"))
            elif part in _PLACES:
                own = origin[part]
                values = strings([own]).take(to_arrow(np.zeros_like(rows.owners))) if isinstance(own, str) else own
            else:
                records = records or rows.whole_records()
                values = _text_of(records, None if part == "key" else part[len(_HEADER) :])
            twins = [name for name in columns.schema.names if name.strip().lower() == RECORD_PARTS + part]
            columns = columns.drop_columns(twins).append_column(RECORD_PARTS + part, values)
        return columns


def _text_of(records: Records, header: str | None) -> pa.StringArray:
    """Each record's key, or the value of its last header of that name."""
    out, offsets = np.empty(len(records.data), np.uint8), np.zeros(records.rows + 1, np.int32)
    present, unusual = np.zeros((2, records.rows), np.bool_)
    name = np.frombuffer((header or "").encode(errors="replace"), np.uint8)
    _extract(*records, header is None, name, out, offsets, present, unusual)
    text = to_strings(out, offsets, present)
    if not unusual.any():
        return text
    cells = [_spelled(cell) if cell else "" for cell in text.view(pa.binary()).to_pylist()]
    return strings(cells).take(to_arrow(np.arange(len(cells)), present))


def _spelled(cell: bytes) -> str:
    """Bytes that are not text, such as a packed number, are given in hex, so that no two come out alike."""
    try:
        if min(cell) >= ord(" "):
            return cell.decode()
    except UnicodeDecodeError:
        pass
    return f"0x{cell.hex()}"


@compiled
def _extract(
    data: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    wants_key: bool,
    name: NDArray[np.uint8],
    out: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    present: NDArray[np.bool_],
    unusual: NDArray[np.bool_],
) -> None:
    """A cell is `unusual` if it is not printable ASCII. The search ends at a header that is malformed."""
    for row in range(len(present)):
        end = bounds[row + 1] - 1
        size, start = varint(data, bounds[row], end)
        if not wants_key:
            value_size, at = varint(data, start + max(size, 0), end)
            count, at = varint(data, at + max(value_size, 0), end)
            size = -1
            for _ in range(count):
                name_size, name_at = varint(data, at, end)
                if not 0 <= name_size <= end - name_at:
                    break
                value_size, at = varint(data, name_at + name_size, end)
                if at > end or not -1 <= value_size <= end - at:
                    break
                is_same = name_size == len(name)
                for byte in range(name_size * is_same):
                    letter = data[name_at + byte]
                    is_same &= letter + 32 * (ord("A") <= letter <= ord("Z")) == name[byte]
                if is_same:
                    size, start = value_size, at
                at += max(value_size, 0)
        size = max(size, 0)
        for byte in range(size):
            out[offsets[row] + byte] = data[start + byte]
            unusual[row] |= not ord(" ") <= data[start + byte] <= ord("~")
        present[row], offsets[row + 1] = size > 0, offsets[row] + size
