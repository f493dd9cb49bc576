"""Gives written records their keys, and keys their partitions."""

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import strings
from streamreg_base.compiled import compiled
from streamreg_connectors.records import Records

_SEED, _FACTOR, _LOW_32 = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


class _Identified(msgspec.Struct, gc=False):
    id: str | None = None


_decode_lines = msgspec.json.Decoder(_Identified).decode_lines


def ids_of(lines: Records) -> pa.LargeStringArray | None:
    """Each JSON record's `id`, which is empty if it has none. None if no record has one."""
    text = lines.data[lines.offsets[0] : lines.offsets[-1]].tobytes()
    return strings([record.id or "" for record in _decode_lines(text)], np.int64) if b'"id":' in text else None


def partitions_of(keys: pa.LargeStringArray, count: int) -> NDArray[np.int64]:
    """As Kafka's Java producer chooses them, so that topics with the same keys can be joined. -1 for an empty key."""
    found = np.empty(len(keys), np.int64)
    _murmur2(*Records.of_array(keys), found)
    return np.where(found < 0, -1, found % count)


@compiled
def _murmur2(data: NDArray[np.uint8], offsets: NDArray[np.int64], found: NDArray[np.int64]) -> None:
    """Austin Appleby's MurmurHash2, without its highest bit."""
    for row in range(len(found)):
        start, end = offsets[row], offsets[row + 1]
        state = _SEED ^ (end - start)
        for at in range(start, end, 4):
            word = 0
            for byte in range(min(4, end - at)):
                word |= int(np.int64(data[at + byte])) << 8 * byte
            if end - at < 4:
                state = (state ^ word) * _FACTOR & _LOW_32
            else:
                word = word * _FACTOR & _LOW_32
                state = (state * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _LOW_32
        state = (state ^ state >> 13) * _FACTOR & _LOW_32
        found[row] = (state ^ state >> 15) & _LOW_32 >> 1 if end > start else -1
