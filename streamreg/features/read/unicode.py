"""Brings text to Unicode's composed form (NFC), so that `é` is the same whether it is one character or two."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import strings, texts_of, to_strings, valid_of
from streamreg_base.compiled import compiled


@compiled
def may_be_decomposed(data: NDArray[np.uint8], start: int, end: int) -> bool:
    """A quick test of UTF-8 by its lead bytes. It clears Latin, Russian and Chinese text that has no combining mark."""
    found = False
    for at in range(np.uint64(start), np.uint64(end)):
        byte = data[at]
        found |= (byte >= 0xCC) & ((byte < 0xCF) | (byte > 0xD1)) & ((byte < 0xE4) | (byte > 0xE9))
    return found


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def compose_cells(array: pa.StringArray) -> pa.StringArray:
    data, offsets = texts_of(array)
    own = data[offsets[0] : offsets[-1]]
    if not may_be_decomposed(own, 0, len(own)) or unicodedata.is_normalized("NFC", str(own.data, errors="replace")):
        return array
    cells = (cell or b"" for cell in array.view(pa.binary()).to_pylist())
    texts = [compose(cell.decode(errors="surrogateescape")).encode(errors="surrogateescape") for cell in cells]
    return to_strings(*texts_of(strings(texts)), valid_of(array))


def compose_header(names: Sequence[str]) -> list[str]:
    """A header that has a name in both forms has two columns, so those stay apart."""
    taken, composed = set(names), []
    for name in names:
        composed.append(name if compose(name) in taken else compose(name))
        taken.add(composed[-1])
    return composed
