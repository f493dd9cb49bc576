"""Splits free text into words and pairs of words, in any script."""

import functools
import logging
import unicodedata

import numpy as np
from numpy.typing import NDArray

from streamreg.features.read.terms import FAMILY, FIRST, LAST, Terms
from streamreg_base.compiled import compiled, i64, jitable
from streamreg_base.hashing import Keys, absorb, finish
from streamreg_base.rows import Integers
from streamreg_connectors.formats.spans import put_character

log = logging.getLogger(__name__)

MAX_WORDS = 10_000
"""Of one cell. The rest of a longer text is passed over."""

_GAP, _LETTER, _MARK, _ALONE = range(4)
"""A character that is a word ALONE is a symbol, or is from a script that is written without spaces."""
_UNSPACED = (
    (0x0E00, 0x0F00),  # Thai and Lao
    (0x1000, 0x10A0),  # Myanmar
    (0x1780, 0x1800),  # Khmer
    (0x3005, 0x3100),  # Japanese
    (0x3400, 0xA000),  # Chinese
)
_TABLED = 0x20000
"""Later planes hold only Chinese characters, and a few that are not shown."""
_SPACE = ord(" ")


def word_terms(cells: Terms) -> tuple[Terms, int]:
    """In place of each term, which holds a whole text, its words and pairs; and how many texts reach `MAX_WORDS`."""
    sizes = (cells.spans[:, LAST] - cells.spans[:, FIRST]).astype(np.int64)
    # A character may gain a space, or fold to a longer one. Memory that is never written costs nothing.
    data = np.empty(3 * int(sizes.sum()) + 8, np.uint8)
    words = Terms.blank(len(cells.starts) - 1, 2 * int(np.minimum(sizes, MAX_WORDS).sum()), data, cells.families)
    arrays = words.starts, words.keys, words.spans, data
    size, long_texts = _split(cells.starts, cells.spans, cells.data, cells.families.seeds, character_table(), *arrays)
    if long_texts:
        _warn_of_long_text()
    count, data = words.starts[-1], data[:size]
    data.flags.writeable = False
    terms = Terms(words.starts, words.keys[:count], np.ones(count), words.spans[:count], data, cells.families)
    return terms, long_texts


@functools.cache
def _warn_of_long_text() -> None:
    log.warning("An event has %s words or more. Any past that many in one value are not learned.", f"{MAX_WORDS:,}")


@functools.cache
def character_table() -> NDArray[np.int32]:
    """For each code point, 4 times the one that it folds to, plus its kind."""
    kinds = {"L": _LETTER, "N": _LETTER, "M": _MARK, "S": _ALONE}
    folded = []
    for character in map(chr, range(_TABLED)):
        simple = unicodedata.normalize("NFKC", character).casefold()
        simple = simple if len(simple) == 1 else character.lower()[0]
        folded.append(4 * ord(simple) + kinds.get(unicodedata.category(simple)[0], _GAP))
    table = np.array(folded, np.int32)
    for first, last in _UNSPACED:
        table[(first <= table >> 2) & (table >> 2 < last) & (table & 3 == _LETTER)] |= _ALONE
    return table


@jitable
def _decode(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    """A code point and where the next one starts. A byte that begins none is a space."""
    point = i64(data[at])
    if point < 0x80:
        return point, at + 1
    more = 1 + (point >= 0xE0) + (point >= 0xF0)
    if point < 0xC2 or point > 0xF3 or at + more >= end:
        return _SPACE, at + 1
    point &= 0x3F >> more
    for later in range(at + 1, at + more + 1):
        point = point << 6 | data[later] & 0x3F
    return point, at + more + 1


@compiled
def _split(
    cell_starts: Integers,
    cells: NDArray[np.int32],
    source: NDArray[np.uint8],
    seeds: Keys,
    characters: NDArray[np.int32],
    starts: Integers,
    keys: Keys,
    spans: NDArray[np.int32],
    data: NDArray[np.uint8],
) -> tuple[int, int]:
    """Returns the size of `data`, and how many texts reach `MAX_WORDS`."""
    term = out = long_texts = 0
    for row in range(len(starts) - 1):
        for cell in range(cell_starts[row], cell_starts[row + 1]):
            text = i64(cells[cell, FAMILY]), i64(cells[cell, FIRST]), i64(cells[cell, LAST])
            first = term
            term, out = split_text(text, source, seeds, characters, keys, spans, data, term, out)
            long_texts += term - first == 2 * MAX_WORDS - 1
        starts[row + 1] = term
    return out, long_texts


@jitable
def split_text(
    text: tuple[int, int, int],
    source: NDArray[np.uint8],
    seeds: Keys,
    characters: NDArray[np.int32],
    keys: Keys,
    spans: NDArray[np.int32],
    data: NDArray[np.uint8],
    term: int,
    out: int,
) -> tuple[int, int]:
    """Write a text's terms from `term` on, and its words to `data` from `out` on, and return where both end.

    `text` is a family and a span of `source`. The words are folded and spaced, so that a pair is one span too.
    """
    family, at, end = text
    word = previous = -1
    words, last_kind, last_end, state = 0, _GAP, out, seeds[family]
    while at <= end and words < MAX_WORDS:
        point, at = _decode(source, at, end) if at < end else (_SPACE, at + 1)
        entry = characters[point] if point < _TABLED else 4 * point + _ALONE * (point < 2 * _TABLED)
        kind = entry & 3
        if word >= 0 and kind != _MARK and not kind == last_kind == _LETTER:
            if previous >= 0:
                keys[term] = finish(absorb(state, data, last_end, out))
                spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = family, previous, out
                term += 1
            state = absorb(seeds[family], data, word, out)
            keys[term] = finish(state)
            spans[term, FAMILY], spans[term, FIRST], spans[term, LAST] = family, word, out
            term, words, previous, last_end, word = term + 1, words + 1, word, out, -1
        if word < 0 and kind in (_LETTER, _ALONE):
            if previous >= 0 and not kind == last_kind == _ALONE:
                out = put_character(_SPACE, data, out)
            word, last_kind = out, kind
        if word >= 0:
            out = put_character(entry >> 2, data, out)
    return term, out
