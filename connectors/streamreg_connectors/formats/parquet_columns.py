"""Turns a Parquet column of any Arrow type into the flat columns that a `Batch` holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import to_arrow, valid_of, values_of
from streamreg_base.errors import printable
from streamreg_connectors.source import Fault

MAX_VECTOR_LENGTH = 10_000
_PLAIN_TYPES = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


def flat_columns(name: str, array: pa.Array, faults: dict[int, Fault]) -> Iterator[tuple[str, pa.Array]]:
    kind = array.type
    if kind.id in _PLAIN_TYPES:
        yield name, array
    elif isinstance(kind, pa.BaseExtensionType):
        yield from flat_columns(name, array.storage, faults)
    elif pa.types.is_dictionary(kind):
        yield from flat_columns(name, array.dictionary_decode(), faults)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from flat_columns(f"{name}.{field.name}", child, faults)
    elif pa.types.is_map(kind):
        yield name, array if is_object_map(kind) else array.cast(pa.map_(pa.string(), pa.float64()), safe=False)
    elif _is_list(kind) and _is_text(kind.value_type):
        yield name, array.cast(pa.list_(pa.string()), safe=False)
    elif _is_list(kind):
        yield from _elements(name, array.cast(pa.large_list(kind.value_type)), faults)
    elif _is_text(kind):
        yield name, _text(array)
    elif pa.types.is_time(kind):
        yield name, array.cast(pa.string())
    elif pa.types.is_date(kind):
        yield name, array.cast(pa.timestamp("ms"))
    elif pa.types.is_duration(kind):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        yield name, to_arrow(values_of(array, np.int64) / per_second, valid_of(array))
    else:
        yield name, array.cast(pa.float32()) if pa.types.is_float16(kind) else array


def flat_width(array: pa.Array) -> int:
    """An upper bound on the number of flat columns that it gives."""
    if isinstance(array.type, pa.BaseExtensionType):
        return flat_width(array.storage)
    if pa.types.is_struct(array.type):
        return sum(map(flat_width, array.flatten()))
    if not _is_list(array.type) or _is_text(array.type.value_type):
        return 1
    lengths = array.value_lengths().drop_null().cast(pa.int64())
    return min(int(values_of(lengths, np.int64).max(initial=0)), MAX_VECTOR_LENGTH) * flat_width(array.flatten())


def _elements(name: str, array: pa.LargeListArray, faults: dict[int, Fault]) -> Iterator[tuple[str, pa.Array]]:
    offsets = values_of(array.offsets, np.int64)
    lengths = np.diff(offsets) * valid_of(array)
    for row in np.flatnonzero(lengths > MAX_VECTOR_LENGTH).tolist():
        faults[row] = Fault(row, "too_large", f"{printable(name)} has more than {MAX_VECTOR_LENGTH:,} elements")
        lengths[row] = 0
    for index in range(lengths.max(initial=0)):
        elements = array.values.take(to_arrow(offsets[:-1] + index, lengths > index))
        yield from flat_columns(f"{name}.{index}", elements, faults)


def _text(array: pa.Array) -> pa.StringArray:
    """Old writers mark text as bytes. Bytes that are no text, such as a UUID's, are spelled in hexadecimal."""
    cells = array.cast(pa.binary())  # Only a cast from bytes checks the text.
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([None if cell is None else _spelled(cell) for cell in cells.to_pylist()], pa.string())


def _spelled(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.hex()


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind))


def _is_list(kind: pa.DataType) -> bool:
    return "list" in str(kind).partition("<")[0]


def is_object_map(kind: pa.DataType) -> bool:
    """Whether it is a map of anything but numbers, which are sparse features."""
    numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return bool(pa.types.is_map(kind)) and not any(is_kind(kind.item_type) for is_kind in numeric)


def has_unknown_columns(kind: pa.DataType) -> bool:
    """Whether its flat columns are known only from its values."""
    if isinstance(kind, pa.BaseExtensionType):
        return has_unknown_columns(kind.storage_type)
    if pa.types.is_struct(kind):
        return any(has_unknown_columns(field.type) for field in kind)
    return is_object_map(kind) or (_is_list(kind) and not _is_text(kind.value_type))
