"""Records that are still in the bytes that were fetched. Each value is copied only once, straight into its chunk."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled
from streamreg_connectors.records import Records

SOUND, TOMBSTONE, UNREADABLE = range(3)
ROW = np.dtype(
    [
        ("offset", np.int64),
        ("timestamp", np.int64),
        ("epoch", np.int32),
        ("flaw", np.int32),
        # Places in the fetched bytes. A record ends with its key, its value and its headers, each after its length.
        ("key_start", np.int32),
        ("value_start", np.int32),
        ("value_end", np.int32),
        ("end", np.int32),
    ]
)


class RecordRows(NamedTuple):
    """Consecutive records of one partition: a `ROW` for each, at least one, and the bytes that those point into."""

    table: NDArray[Any]
    data: NDArray[np.uint8]

    @property
    def used_bytes(self) -> int:
        return int(self.table.nbytes + self.table["end"][-1] - self.table["key_start"][0])


def split(pieces: Sequence[RecordRows], count: int) -> tuple[list[RecordRows], list[RecordRows]]:
    """The first `count` records, and the rest."""
    for index, (table, data) in enumerate(pieces):
        if count < len(table):
            first = [RecordRows(table[:count], data)] if count else []
            return [*pieces[:index], *first], [RecordRows(table[count:], data), *pieces[index + 1 :]]
        count -= len(table)
    return list(pieces), []


class MergedRows:
    """One chunk's records. `owners` has the index of each one's partition, and `pieces` are sorted by that index."""

    def __init__(self, pieces: Sequence[RecordRows], owners: NDArray[np.int64]) -> None:
        self.pieces, self.owners = pieces, owners
        places = np.argsort(owners, kind="stable")
        self._places = np.split(places, np.cumsum([len(piece.table) for piece in pieces[:-1]], dtype=np.int64))

    def column(self, name: str) -> NDArray[np.int64]:
        merged = np.empty(len(self.owners), np.int64)
        for piece, places in zip(self.pieces, self._places, strict=True):
            merged[places] = piece.table[name]
        return merged

    def values(self) -> Records:
        return self._gather("value_start", "value_end")

    def whole_records(self) -> Records:
        """Each one's key, value and headers, as the batch encodes them."""
        return self._gather("key_start", "end")

    def _gather(self, start: str, end: str) -> Records:
        starts, offsets = self.column(start), np.zeros(len(self.owners) + 1, np.int64)
        np.cumsum(self.column(end) - starts + 1, out=offsets[1:])
        out = np.empty(offsets[-1], np.uint8)
        for piece, places in zip(self.pieces, self._places, strict=True):
            _copy_lines(piece.data, places, starts, offsets, out)
        return Records(out, offsets)


@compiled
def _copy_lines(
    data: NDArray[np.uint8],
    rows: NDArray[np.int64],
    starts: NDArray[np.int64],
    offsets: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> None:
    for row in rows:
        source, target = data[starts[row] :], out[offsets[row] : offsets[row + 1]]
        for byte in range(len(target) - 1):
            target[byte] = source[byte]
        target[len(target) - 1] = ord("\n")
