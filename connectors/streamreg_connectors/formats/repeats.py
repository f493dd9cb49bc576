"""Finds the rows that may repeat a title or a header, in any order of its cells, case or quoting."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamreg_base.compiled import compiled
from streamreg_connectors.formats.framing import Frames
from streamreg_connectors.formats.spans import Bytes, byte_at

_FOREIGN = -1
_LOWER = list(bytes(range(256)).lower())


class RepeatFinder:
    """Compares sums of bytes, so the caller must confirm a match. Most rows are ruled out by their first byte."""

    def __init__(self, lines: Sequence[bytes], delimiter: str) -> None:
        ignored = b' \t"\r\n#%/' + delimiter.encode()
        texts = [line.lower().translate(None, ignored) for line in lines]
        cells = b"\n".join(lines).lower().translate(None, b'"#%/').replace(delimiter.encode(), b" ").split()
        values, opens, letters = np.full(256, _FOREIGN), np.zeros(256, np.bool_), list({*b"".join(texts)})
        values[letters], values[list(ignored)], opens[[cell[0] for cell in cells]] = letters, 0, True
        self._values, self._opens = values[_LOWER], opens[_LOWER]
        self._sums = np.array([sum(text) for text in texts], np.int64)

    def __call__(self, data: Bytes, frames: Frames) -> list[int]:
        found = np.zeros(len(frames.starts), np.bool_)
        if len(self._sums):
            _find(data, frames.starts, frames.ends, self._values, self._opens, self._sums, found)
        return np.flatnonzero(found).tolist()


@compiled
def _find(
    data: Bytes,
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    values: NDArray[np.int64],
    opens: NDArray[np.bool_],
    sums: NDArray[np.int64],
    found: NDArray[np.bool_],
) -> None:
    for row in range(len(found)):
        total = 0
        for at in range(starts[row], ends[row]):
            byte = byte_at(data, at)
            if values[byte] == _FOREIGN or (values[byte] and not total and not opens[byte]):
                break
            total += values[byte]
        else:
            for line in range(len(sums)):
                found[row] |= total == sums[line]
