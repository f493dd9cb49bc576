"""The contract between a reader of bytes and a text format, which cuts them into records."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_connectors.records import Decoded, Decoder, Records
from streamreg_connectors.source import Fault

CHUNK_BYTES = 2 << 20
_USUAL_ROWS, _FEWEST_ROWS = 1 << 15, 1 << 11
MAX_CELLS = 1 << 22
"""The most cells in one batch."""
KEPT_BYTES = 1024
"""How much of a record that cannot be read whole is kept for its dead letter."""


class CutterState(TypedDict, total=False):
    """What a cutter needs, besides the offset, to go on after a restart. It is empty at the start of the data."""

    after: Literal["cr", "open", "long"]  # What came last: a CR, a line without its end, or part of too long a line.
    header: list[str]  # A table's columns, once a later header has reordered them.
    declared: int  # The attributes so far of an ARFF header that is repeated.
    inside: bool  # JSON: within the outer array.
    line: Literal["counted", "open"] | None  # JSON: the current line, if one has begun, is counted or is yet to be.
    lost: int  # JSON: the indentation of the element that is being passed over as too large.
    lists: int  # JSON: that element's open lists.


class Piece(NamedTuple):
    """The records in the first `size` bytes, which hold `line_ends` line ends."""

    size: int
    line_ends: int
    records: Records
    lines: NDArray[np.int64]
    """For each record, the number of line ends before it."""
    decoder: Decoder
    has_header: bool = False
    skipped: Mapping[str, int] = {}
    """By their kind in `SKIPS`, the lines on which no record starts. Each line of a file is counted in one piece."""


class Cutter(ABC):
    """Where one record ends never depends on how many bytes had arrived when it was cut."""

    state: CutterState = {}  # noqa: RUF012  # It is replaced, never changed.
    description = ""
    """What was found out about the text, for the log: "FILE is read as ..."."""
    has_header = False

    def __init__(self, decoder: Decoder, max_rows: int, columns: int = 1) -> None:
        self._decoder = decoder
        self._max_rows = max(1, min(max_rows, MAX_CELLS // columns))

    def chunk_bytes(self, record_bytes: int) -> int:
        """How much to read at a time, if records are about this long.

        Large chunks spread their fixed cost, which grows with the columns; small ones stay in the processor's cache.
        """
        usual, fewest = (min(rows, self._max_rows) * record_bytes for rows in (_USUAL_ROWS, _FEWEST_ROWS))
        return max(CHUNK_BYTES, min(usual, 2 * CHUNK_BYTES), min(fewest, 4 * CHUNK_BYTES))

    @abstractmethod
    def cut(self, data: NDArray[np.uint8], final: bool) -> Piece:
        """Take whole records from the start of `data`. If `final`, no bytes follow it. A size of 0 asks for more."""

    def no_records(self) -> Piece:
        """For a file without records. Its header still gives the columns."""
        return skipped(0)._replace(decoder=self._decoder, has_header=True) if self.has_header else skipped(0)

    def count_preamble(self, preamble: bytes) -> Mapping[str, int]:
        """How many lines of each kind lie above the first record. Only a format with a header has any."""
        return {}


def no_columns(rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.Array.from_buffers(pa.struct([]), rows, [None], children=[]))


def skipped(size: int, line_ends: int = 0) -> Piece:
    """Bytes that hold no record."""
    return Piece(size, line_ends, Records.of([]), np.zeros(0, np.int64), lambda _: Decoded(no_columns(0)))


def refused(size: int, line_ends: int, raw: bytes, reason: str, detail: str) -> Piece:
    """Bytes that count as one faulty record."""
    decoded = Decoded(no_columns(1), [Fault(0, reason, detail)])
    return Piece(size, line_ends, Records.of([raw]), np.zeros(1, np.int64), lambda _: decoded)
