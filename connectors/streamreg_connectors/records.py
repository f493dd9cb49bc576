"""Undecoded records, as a file's lines or a topic's values, with no Python object for each."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import view
from streamreg_connectors.source import Fault

MAX_RECORD_BYTES = 16 << 20


class Records(NamedTuple):
    """Record i is `data[offsets[i]:offsets[i + 1]]`, and its last byte is a line end that is not part of its value."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, values: Sequence[bytes]) -> "Records":
        data = np.frombuffer(bytearray(b"\n".join([*values, b""])), np.uint8)
        return cls(data, np.cumsum([0, *(len(value) + 1 for value in values)], dtype=np.int64))

    @classmethod
    def of_array(cls, lines: pa.LargeStringArray | pa.LargeBinaryArray) -> "Records":
        """A read-only view, whose offsets need not start at 0."""
        _, offsets, data = lines.buffers()
        return cls(view(data, np.uint8), view(offsets, np.int64, lines.offset, len(lines) + 1))

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def raw(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1] - 1].tobytes().removesuffix(b"\r")


class Decoded(NamedTuple):
    """The part of a `Batch` that a format makes of records: exactly one row for each."""

    columns: pa.RecordBatch
    faults: Sequence[Fault] = ()
    roles: Mapping[str, str] = {}


Decoder = Callable[[Records], Decoded]
"""Safe to call from several threads at once."""
