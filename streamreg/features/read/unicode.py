"""Brings text to Unicode's composed form (NFC), so that `é` is the same whether it is one character or two."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa

from streamreg_base.arrays import strings, texts_of, to_strings, valid_of

FIRST_COMBINING_BYTE = 0xCC
"""UTF-8 without a byte this high is already composed."""


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def compose_cells(array: pa.StringArray) -> pa.StringArray:
    data, offsets = texts_of(array)
    own = data[offsets[0] : offsets[-1]]
    if own.max(initial=0) < FIRST_COMBINING_BYTE or unicodedata.is_normalized("NFC", str(own, errors="replace")):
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
