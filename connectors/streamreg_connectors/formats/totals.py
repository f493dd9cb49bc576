"""Finds the rows whose first cell that is not empty is just a word such as `Total`."""

import numpy as np
from numpy.typing import NDArray

from streamreg_base.cells import lower
from streamreg_base.compiled import compiled
from streamreg_connectors.formats.framing import CR, LF, QUOTE, SPACE, separates
from streamreg_connectors.formats.spans import Bytes, byte_at
from streamreg_connectors.records import Records

_WORDS = (
    *("total", "totals", "grand total", "grand totals", "subtotal", "subtotals", "sum"),
    *("summe", "gesamt", "somme", "suma", "totaal", "totale"),
)
_SPELLINGS = Records.of([word.encode() for word in _WORDS])
_OPENINGS = np.zeros((256, 256), np.bool_)
"""Whether a word has this first and third letter, which rules out most rows at once."""
_OPENINGS[[ord(word[0]) for word in _WORDS], [ord(word[2]) for word in _WORDS]] = True
_COLON = ord(":")


def is_total(cell: str) -> bool:
    return cell.lower().removesuffix(":") in _WORDS


def total_rows(records: Records, delimiter: str) -> NDArray[np.bool_]:
    found = np.zeros(records.rows, np.bool_)
    _find(*records, ord(delimiter), *_SPELLINGS, _OPENINGS, found)
    return found


@compiled
def _find(
    data: Bytes,
    offsets: NDArray[np.int64],
    delimiter: int,
    words: Bytes,
    bounds: NDArray[np.int64],
    openings: NDArray[np.bool_],
    found: NDArray[np.bool_],
) -> None:
    for row in range(len(found)):
        start, end = offsets[row], offsets[row + 1] - 1
        while start < end and (byte_at(data, start) == SPACE or byte_at(data, start) == delimiter):
            start += 1
        quoted = byte_at(data, start) == QUOTE
        start += quoted
        if start + 2 >= end or not openings[lower(byte_at(data, start)), lower(byte_at(data, start + 2))]:
            continue
        for word in range(len(bounds) - 1):
            at, letter = start, bounds[word]
            while at < end and lower(data[at]) == words[letter] != LF:
                at, letter = at + 1, letter + 1
            if words[letter] != LF:
                continue
            at += data[at] == _COLON and delimiter != _COLON
            while data[at] == SPACE and (quoted or delimiter != SPACE):
                at += 1
            found[row] |= data[at] == QUOTE if quoted else separates(data[at], delimiter) or data[at] in (CR, LF)
