"""Kafka's codecs, by the number that a batch's attributes give them."""

from typing import Any

import cramjam
import numpy as np
from numpy.typing import NDArray

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# Java's snappy writes this, two version numbers, and then blocks that each start with their length.
_XERIAL = b"\x82SNAPPY\x00"


def decompress(codec: int, body: NDArray[np.uint8], out: NDArray[np.uint8]) -> int | None:
    """The size written to `out`, or None if the body is damaged or does not fit."""
    try:
        if codec == 0 and len(body) <= len(out):
            out[: len(body)] = body
            return len(body)
        if codec == CODECS.index("snappy"):
            return _unsnappy(body, out)
        if 0 < codec < len(CODECS):
            return int(getattr(cramjam, CODECS[codec]).decompress_into(body, out))
    except cramjam.DecompressionError:
        pass
    return None


def _unsnappy(body: NDArray[np.uint8], out: NDArray[np.uint8]) -> int:
    if body[: len(_XERIAL)].tobytes() != _XERIAL:
        return int(cramjam.snappy.decompress_raw_into(body.data, out.data))
    at, size = len(_XERIAL) + 8, 0
    while at < len(body):
        end = at + 4 + int.from_bytes(body[at : at + 4].tobytes(), "big")
        size += cramjam.snappy.decompress_raw_into(body.data[at + 4 : end], out.data[size:])
        at = end
    return size


def compress(codec: int, body: NDArray[np.uint8]) -> bytes:
    packed: Any = body
    if CODECS[codec] == "snappy":
        packed = cramjam.snappy.compress_raw(body.data)
    elif CODECS[codec] == "lz4":
        compressor = cramjam.lz4.Compressor(level=1, block_linked=False)  # Brokers refuse linked blocks.
        compressor.compress(body.tobytes())
        packed = compressor.finish()
    elif codec:
        packed = getattr(cramjam, CODECS[codec]).compress(body, level=3)
    return bytes(packed)
