"""Arrow arrays as numpy arrays and back, without copies. pyarrow's own conversions import pandas if it is installed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray


class Texts(NamedTuple):
    """Text i is `data[offsets[i]:offsets[i + 1]]`. Both arrays are read-only, so compiled code sees one type."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int32]


def view(buffer: pa.Buffer | bytes | None, dtype: DTypeLike, first: int = 0, count: int = -1) -> NDArray[Any]:
    array = np.frombuffer(buffer or b"", dtype, count, first * np.dtype(dtype).itemsize)
    array.flags.writeable = False
    return array


def values_of(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """The values of a fixed-width array, or the offsets of a list's starts. A null's value is arbitrary."""
    return view(array.buffers()[1], dtype, array.offset, len(array))


def valid_of(array: pa.Array) -> NDArray[np.bool_]:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    bits = np.unpackbits(view(array.buffers()[0], np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)


def texts_of(array: pa.StringArray | pa.BinaryArray) -> Texts:
    """A null's text is arbitrary, though usually empty."""
    _, offsets, data = array.buffers()
    return Texts(view(data, np.uint8), view(offsets, np.int32, array.offset, len(array) + 1))


def to_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """An array of numbers."""
    buffers = [_bitmap(valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_strings(
    data: NDArray[np.uint8] | bytes, offsets: NDArray[Any], valid: NDArray[np.bool_] | None = None
) -> pa.StringArray | pa.LargeStringArray:
    """A string array, a large one if the offsets have 64 bits. The data is not checked to be UTF-8."""
    kind = pa.large_string() if offsets.itemsize == 8 else pa.string()
    return pa.Array.from_buffers(kind, len(offsets) - 1, [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)])


def to_lists(members: pa.Array, offsets: NDArray[np.int32], valid: NDArray[np.bool_]) -> pa.ListArray:
    buffers = [_bitmap(valid), pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.list_(members.type), len(valid), buffers, children=[members])


def strings(texts: Sequence[str | bytes], offset_type: DTypeLike = np.int32) -> pa.StringArray | pa.LargeStringArray:
    encoded = [text.encode(errors="replace") if isinstance(text, str) else text for text in texts]
    return to_strings(b"".join(encoded), np.cumsum([0, *map(len, encoded)], dtype=offset_type))


def side_by_side(array: pa.Array, count: int) -> list[pa.Array]:
    """The `count` columns that lie end to end in an array. A slice costs far less than a new array."""
    rows = len(array) // max(count, 1)
    return [array.slice(column * rows, rows) for column in range(count)]


def with_room(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """A copy, with zeros up to `count` rows. The system lends their pages only as they are written."""
    array = np.zeros((count, *rows.shape[1:]), rows.dtype)
    array[: len(rows)] = rows
    return array


def _bitmap(valid: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
