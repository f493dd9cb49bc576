"""Hashes of a few of a file's rows, by which they are known again in a file that was saved anew."""

import base64
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled
from streamreg_connectors.records import Records

Hashes = NDArray[np.uint32]

_END_ROWS = 16
"""So many of the first rows, and of the last, are all sampled."""
_SPREAD_ROWS = 64
"""At most so many more are sampled, at even steps."""

_SEPARATES = np.array([byte <= ord(" ") or byte in b'",;|.' for byte in range(256)])
_POINT, _ZERO = b".0"
_FNV_BASIS, _FNV_PRIME, _GOLDEN = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3), np.uint64(0x9E3779B97F4A7C15)


class Sample(NamedTuple):
    """Of the first `rows` rows of a file. It does not depend on the pieces in which they were read."""

    rows: int
    hashes: Hashes

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "Sample":
        rows, text = entry.get("sample", (0, ""))
        return cls(rows, np.frombuffer(base64.b64decode(text), "<u4"))

    def to_json(self) -> list[Any]:
        return [self.rows, base64.b64encode(self.hashes.astype("<u4").tobytes()).decode()]

    @property
    def places(self) -> NDArray[np.int64]:
        """The row of each hash, from 0."""
        return _places(self.rows)

    def extended(self, records: Records) -> "Sample":
        places = _places(self.rows + records.rows)
        earlier = places[places < self.rows]
        kept = self.hashes[np.searchsorted(self.places, earlier)]
        added = hash_rows(records, places[len(earlier) :] - self.rows)
        return Sample(self.rows + records.rows, np.concatenate([kept, added]))


def hash_rows(records: Records, rows: NDArray[np.int64] | None = None) -> Hashes:
    """Line ends, delimiters, quotes, spaces and the zeros that end a fraction do not count, as saving changes them."""
    rows = np.arange(records.rows) if rows is None else rows
    hashes = np.empty(len(rows), np.uint32)
    _hash_rows(records.data, records.offsets[rows], records.offsets[rows + 1], hashes)
    return hashes


@functools.lru_cache(4)
def _places(rows: int) -> NDArray[np.int64]:
    """The step doubles as a file grows, so that no row is wanted that was passed."""
    step = 1 << (max(rows - 1, 0) // _SPREAD_ROWS).bit_length()
    ends = {*range(min(_END_ROWS, rows)), *range(max(rows - _END_ROWS, 0), rows)}
    return np.array(sorted(ends.union(range(0, rows, step))), np.int64)


@compiled
def _hash_rows(data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64], hashes: Hashes) -> None:
    for row in range(len(starts)):
        kept = _FNV_BASIS
        running = kept * _FNV_PRIME
        between, fraction = True, False
        for at in range(starts[row], ends[row]):
            byte = data[np.uint64(at)]
            if _SEPARATES[byte]:
                fraction = byte == _POINT and not between
                running, between = kept * _FNV_PRIME, True
            else:
                running, between = (running ^ np.uint64(byte)) * _FNV_PRIME, False
                if not (fraction and byte == _ZERO):
                    kept = running
        hashes[row] = (kept * _GOLDEN) >> np.uint64(32)
