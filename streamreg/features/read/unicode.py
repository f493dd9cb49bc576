"""`compose` for whole columns: `é` is the same as one character or two, and what cannot be seen does not count."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.amounts import character_at
from streamreg_base.arrays import strings, texts_of, to_strings, valid_of
from streamreg_base.compiled import compiled, i64, u64
from streamreg_base.unicode import INVISIBLE, JOINERS, SPACES, compose

_LEAD, _NO_BREAK, _, _SOFT_HYPHEN = "\N{NO-BREAK SPACE}\N{SOFT HYPHEN}".encode()
_SPACE = ord(" ")
_VISIBLE, _INVISIBLE, _JOINER, _BLANK = range(4)
_KINDS = np.zeros(1 << 16, np.uint8)
"""By code point."""
for _kind, _characters in enumerate((INVISIBLE, JOINERS, SPACES), _INVISIBLE):
    _KINDS[list(map(ord, _characters))] = _kind


@compiled
def may_be_decomposed(data: NDArray[np.uint8], start: int, end: int) -> bool:
    """A quick test of UTF-8 by its lead bytes. It clears Latin, Russian and Chinese text that has no combining mark."""
    found = after_lead = False
    for at in range(np.uint64(start), np.uint64(end)):
        byte = data[at]
        found |= (byte >= 0xCC) & ((byte < 0xCF) | (byte > 0xD1)) & ((byte < 0xE4) | (byte > 0xE9))
        found |= after_lead & ((byte == _NO_BREAK) | (byte == _SOFT_HYPHEN))
        after_lead = byte == _LEAD
    return found


def is_composed(text: str) -> bool:
    # Python counts no invisible character, and no space but the plain one, as printable.
    return unicodedata.is_normalized("NFC", text) if text.isprintable() else compose(text) == text


def compose_cells(array: pa.StringArray) -> pa.StringArray:
    data, offsets = texts_of(array)
    own = data[offsets[0] : offsets[-1]]
    if not may_be_decomposed(own, 0, len(own)):
        return array
    if _may_hide(own):
        shown, ends = np.empty(len(own), np.uint8), np.zeros_like(offsets)
        _copy_shown(data, offsets, _KINDS, shown, ends)
        array = to_strings(own := shown[: ends[-1]], ends, valid_of(array))
    if unicodedata.is_normalized("NFC", str(own.data, errors="replace")):
        return array
    cells = (cell or b"" for cell in array.view(pa.binary()).to_pylist())
    texts = [compose(cell.decode(errors="surrogateescape")).encode(errors="surrogateescape") for cell in cells]
    return to_strings(*texts_of(strings(texts)), valid_of(array))


@compiled
def _may_hide(data: NDArray[np.uint8]) -> bool:
    """A quick test for the characters in `_KINDS`, by two bytes of each."""
    found = False
    for at in range(u64(max(len(data) - 1, 0))):
        pair = np.uint16(data[at]) << np.uint16(8) | data[at + u64(1)]
        found |= (pair == 0xC2A0) | (pair == 0xC2AD) | (pair == 0xD89C) | (pair == 0xE1A0) | (pair == 0xEFBB)
        found |= (pair == 0xE280) | (pair == 0xE281) | (pair == 0x8080)
    return found


@compiled
def _copy_shown(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    kinds: NDArray[np.uint8],
    shown: NDArray[np.uint8],
    ends: NDArray[np.int32],
) -> None:
    """Leave out the invisible characters, and make the spaces plain."""
    size = 0
    for row in range(len(offsets) - 1):
        at, end, first = i64(offsets[row]), i64(offsets[row + 1]), size
        while at < end:
            point, width = character_at(data, at, end)
            kind = kinds[u64(point)]
            if kind == _BLANK:
                shown[u64(size)], size = _SPACE, size + 1
            elif kind == _VISIBLE or (kind == _JOINER and size > first and shown[u64(size - 1)] >= 0x80):
                last = width - 1
                shown[u64(size)], shown[u64(size + last)] = data[u64(at)], data[u64(at + last)]
                shown[u64(size + last // 2)], size = data[u64(at + last // 2)], size + width
            at += width
        ends[row + 1] = size


def compose_header(names: Sequence[str]) -> list[str]:
    """A header that has a name in both forms has two columns, so those stay apart."""
    taken, composed = set(names), []
    for name in names:
        composed.append(name if compose(name) in taken else compose(name))
        taken.add(composed[-1])
    return composed
