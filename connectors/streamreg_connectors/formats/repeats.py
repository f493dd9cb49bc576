"""Finds a table's rows that may be a repeated title or header, in any order, case or quoting; or a new header."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from streamreg_base.cells import lower
from streamreg_base.compiled import compiled, jitable
from streamreg_connectors.formats.framing import CR, LF, Frames, separates
from streamreg_connectors.formats.spans import Bytes, byte_at

_FOREIGN = -1
_LOWER = list(bytes(range(256)).lower())
_HASHES = 1 << 14
_ZERO, _NINE, _A, _Z, _MINUS = b"09az-"


class RepeatFinder:
    """Compares sums of bytes, so the caller must confirm a match. Most rows are ruled out by their first byte."""

    def __init__(self, lines: Sequence[bytes], delimiter: str) -> None:
        ignored = b' \t"\r\n#%/' + delimiter.encode()
        texts = [line.lower().translate(None, ignored) for line in lines]
        cells = b"\n".join(lines).lower().translate(None, b'"#%/').replace(delimiter.encode(), b" ").split()
        values, opens, letters = np.full(256, _FOREIGN), np.zeros(256, np.bool_), list({*b"".join(texts)})
        values[letters], values[list(ignored)], opens[[cell[0] for cell in cells]] = letters, 0, True
        self._values, self._opens = values[_LOWER], (opens & (values != _FOREIGN) | (values == 0))[_LOWER]
        self._sums = np.array([sum(text) for text in texts], np.int64)

    def __call__(self, data: Bytes, frames: Frames) -> list[int]:
        found = np.zeros(len(frames.starts), np.bool_)
        if len(self._sums):
            _find(data, frames.starts, frames.ends, self._values, self._opens, self._sums, found)
        return np.flatnonzero(found).tolist()


class NameFinder:
    """Finds the rows that hold one of the names and no number. It compares hashes, so the caller must confirm."""

    def __init__(self, names: Iterable[str], delimiter: str) -> None:
        self._delimiter, self._hashes = ord(delimiter), np.zeros(_HASHES, np.bool_)
        for name in names:
            total = 0
            for byte in name.encode().split(delimiter.encode())[0].lower():
                total = _with_letter(total, byte)
            self._hashes[total] = True

    def __call__(self, data: Bytes, frames: Frames) -> list[int]:
        found = np.zeros(len(frames.starts), np.bool_)
        _find_names(data, frames.starts, frames.ends, self._delimiter, self._hashes, found)
        return np.flatnonzero(found).tolist()


@jitable
def _with_letter(total: int, byte: int) -> int:
    """The hash of a cell's ASCII letters, which is 0 only while it has none."""
    return (31 * total + byte) % _HASHES | 1 if _A <= byte <= _Z else total


@compiled
def _find_names(
    data: Bytes,
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    delimiter: int,
    hashes: NDArray[np.bool_],
    found: NDArray[np.bool_],
) -> None:
    """A cell with a digit before any letter rules its row out. In most tables the first or the last cell does."""
    for row in range(len(found)):
        if _ZERO <= byte_at(data, starts[row] + (byte_at(data, starts[row]) == _MINUS)) <= _NINE:
            continue
        last = ends[row] - 1
        while last > starts[row] and not separates(byte_at(data, last - 1), delimiter):
            last -= 1
        if _ZERO <= byte_at(data, last) <= _NINE:
            continue
        total, has_name = 0, False
        for at in range(starts[row], ends[row]):
            byte = byte_at(data, at)
            if separates(byte, delimiter) or byte in (CR, LF):
                total, has_name = 0, has_name or (total > 0 and hashes[total])
            elif not total and _ZERO <= byte <= _NINE:
                break
            else:
                total = _with_letter(total, lower(byte))
        else:
            found[row] = has_name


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
            if not (opens[byte] or (total and values[byte] != _FOREIGN)):
                break
            total += values[byte]
        else:
            for line in range(len(sums)):
                found[row] |= total == sums[line]
