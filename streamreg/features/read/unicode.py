"""Brings text to Unicode's composed form (NFC), so that `é` is the same whether it is one character or two.

A no-break space, which looks like a space, becomes one too.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import strings, texts_of, to_strings, valid_of
from streamreg_base.compiled import compiled

_LEAD, _TRAIL = "\N{NO-BREAK SPACE}".encode()


@compiled
def may_be_decomposed(data: NDArray[np.uint8], start: int, end: int) -> bool:
    """A quick test of UTF-8 by its lead bytes. It clears Latin, Russian and Chinese text that has no combining mark."""
    found = after_lead = False
    for at in range(np.uint64(start), np.uint64(end)):
        byte = data[at]
        found |= (byte >= 0xCC) & ((byte < 0xCF) | (byte > 0xD1)) & ((byte < 0xE4) | (byte > 0xE9))
        found |= after_lead & (byte == _TRAIL)
        after_lead = byte == _LEAD
    return found


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def is_composed(text: str) -> bool:
    return "\N{NO-BREAK SPACE}" not in text and unicodedata.is_normalized("NFC", text)


def compose_cells(array: pa.StringArray) -> pa.StringArray:
    data, offsets = texts_of(array)
    own = data[offsets[0] : offsets[-1]]
    if not may_be_decomposed(own, 0, len(own)):
        return array
    if len(leads := np.flatnonzero((own[:-1] == _LEAD) & (own[1:] == _TRAIL))):  # In bulk: amounts may all have one.
        own, offsets = np.delete(own, leads), offsets - offsets[0]
        own[leads - np.arange(len(leads))] = ord(" ")
        array = to_strings(own, (offsets - np.searchsorted(leads, offsets)).astype(offsets.dtype), valid_of(array))
    if unicodedata.is_normalized("NFC", str(own.data, errors="replace")):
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
