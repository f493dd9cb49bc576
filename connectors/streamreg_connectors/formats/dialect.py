"""Finds how a table is written from its first lines: delimiter, titles, header and decimal marks."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats import decimal_marks
from streamreg_connectors.formats.decimal_marks import AS_WRITTEN, COMMA, EITHER, POINT, is_number
from streamreg_connectors.formats.framing import frame

MAX_COLUMNS = 100_000
_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 20_000
_PATIENCE_ROWS = 20
"""How many lines of a live stream may pass without a header that the options name."""
_DELIMITERS = "\t;,| "
_ONE_COLUMN = "\x1f"
_NOT_WORDS = frozenset(["", "?", "-", "na", "n/a", "nan", "null", "none", "inf", "-inf"])
_COMMENT = re.compile(rb"(?:\xef\xbb\xbf)?(?:(?:#|%|//)[^\r\n]*(?:\r\n?|\n)|\r\n?|\n)*")
_COMMENT_SIGN = re.compile(r"^(?:#+|%|//) *(?=[^\s,;|])")


class Hints(NamedTuple):
    """What is known besides the content."""

    expected: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str = "auto"
    header: str = "auto"
    skip_rows: int | None = None
    earlier: tuple[str, ...] = ()
    """The header of the file before, for one that was split or rotated off it and has none."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    header: tuple[str, ...]
    """A cell for each column, up to the last that has a name or a value. All are empty if there is no header."""
    padding: int
    """The empty cells that usually follow those."""
    marks: tuple[int, ...]
    preamble: tuple[bytes, ...]
    """The titles, then the header."""
    start: int
    """The offset of the first row."""
    inherits: bool
    """The header is that of the file before."""
    numbered: bool
    """Rows start with a number or a date, so one that starts with "Total" is not of their kind."""


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int


class _Guess(NamedTuple):
    score: float
    delimiter: str
    rows: list[_Row]
    width: int
    named: int | None
    """The row that holds names from the options."""


def split(record: bytes, delimiter: str) -> list[str]:
    text = record.decode(errors="surrogateescape").strip("\r\n")
    if delimiter == " ":
        text = text.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # A huge cell, of which only the place matters here.
        cells = re.sub(r'"[^"]*"', "text", text).split(delimiter)
    return [cell.strip() for cell in cells]


def split_header(record: bytes, delimiter: str) -> list[str]:
    """numpy and others write the header as a comment."""
    return split(_COMMENT_SIGN.sub("", record.decode("latin-1")).encode("latin-1"), delimiter)


@functools.lru_cache(1)  # A new file is surveyed, then read.
def sniff(head: bytes, hints: Hints, more: bool) -> Dialect | None:
    """The dialect of a table that starts with these whole lines; None if it takes `more`, which may yet arrive."""
    begin = _first_line(head, hints)
    if begin == len(head):
        return None
    found = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in head]
    candidates = [hints.delimiter] if hints.delimiter else [*found, _ONE_COLUMN]
    guess = max((_try(head, begin, delimiter, hints) for delimiter in candidates), key=lambda guess: guess.score)
    if guess.width > MAX_COLUMNS:
        raise UsageError(f"it has {guess.width:,} columns, and the limit is {MAX_COLUMNS:,}; use a sparse format")
    if not guess.rows:
        return None
    top, header = _find_header(head, guess, hints)
    body = [row.cells for row in guess.rows[top + bool(header) :]]
    inherits = not header and _may_inherit(guess.width, hints)
    if more and not inherits and not _is_settled(guess, body, hints):
        return None
    if any(re.search("[\udc80-\udcff]", cell) for cell in header):
        raise UsageError("its header is not UTF-8 text; convert it, or name its encoding, as in --encoding cp1252")
    if _has_row_names(header, body):
        header = ["", *header]
    width = _used_width(header, body) if header else guess.width
    preamble = guess.rows[: top + bool(header)]
    return Dialect(
        guess.delimiter,
        hints.earlier if inherits else tuple((header + [""] * width)[:width]),
        max(guess.width - width, 0),
        _find_marks([cells for cells in body if len(cells) >= width], width, guess.delimiter, hints),
        tuple(head[row.start : row.end].rstrip(b"\r\n") for row in preamble),
        preamble[-1].end if header else guess.rows[top].start,
        inherits,
        2 * sum(bool(cells) and cells[0].lstrip("+-.")[:1].isdecimal() for cells in body) > len(body),
    )


def comments_end(head: bytes) -> int:
    """Where the first line starts that is neither empty nor a comment."""
    return _COMMENT.match(head).end()  # type: ignore[union-attr]


def _first_line(head: bytes, hints: Hints) -> int:
    if hints.skip_rows is not None:
        return sum(map(len, head.splitlines(keepends=True)[: hints.skip_rows]))
    # Comments could outnumber the rows in the sample, but the last few may hold the header.
    return sum(map(len, head[: comments_end(head)].splitlines(keepends=True)[:-3]))


def _try(head: bytes, begin: int, delimiter: str, hints: Hints) -> _Guess:
    frames = frame(np.frombuffer(bytearray(head[begin:]), np.uint8), True, _SAMPLE_ROWS, ord(delimiter))
    rows, cell_count = [], 0
    for start, end in zip((frames.starts + begin).tolist(), (frames.ends + begin).tolist(), strict=True):
        rows.append(_Row(split(head[start:end], delimiter), start, end))
        cell_count += len(rows[-1].cells)
        if cell_count > _SAMPLE_CELLS and len(rows) > 5:
            break
    if not rows:
        return _Guess(-9, delimiter, rows, 0, None)
    # Later rows count for a little more, as titles come first.
    widths = Counter[int]()
    for index, row in enumerate(rows):
        widths[len(row.cells)] += len(rows) + index
    several = Counter({width: weight for width, weight in widths.items() if width > 1})
    width, weight = (several or widths).most_common(1)[0]
    last = [cell for row in rows[-5:] for cell in row.cells[:50]]
    named, fit = _find_names(head, rows, delimiter, width, hints)
    score = fit + weight / widths.total() + 0.5 * sum(map(is_number, last)) / max(len(last), 1)
    score -= 0.55 if width == 1 else 0.2 if delimiter == " " else 0
    if width == 1 and delimiter != _ONE_COLUMN:
        score -= 1
    return _Guess(score, delimiter, rows, width, named)


def _find_names(head: bytes, rows: list[_Row], delimiter: str, width: int, hints: Hints) -> tuple[int | None, float]:
    """The row that best passes for a header with the expected names, and how well."""
    names = {name.strip().casefold() for name in hints.expected if not _is_position(name, width)}
    best: tuple[float, int, int] = (0, 0, 0)
    for index, row in enumerate(rows[: 1 if hints.skip_rows is not None else None]):
        record = head[row.start : row.end]
        if hints.header != "no" and any(name in record.decode(errors="replace").casefold() for name in names):
            cells = split_header(record, delimiter)
            hits = len(names.intersection(cell.casefold() for cell in cells))
            fits = _filled(cells) <= width <= len(cells) + 1 and (_filled(cells) > 1 or len(cells) == width)
            if hits and (fits or (len(cells) > 1 and delimiter != " ")):
                full = fits and 2 * sum(map(bool, cells)) > _filled(rows[-1].cells)
                best = max(best, (1 + 0.2 * fits + 0.2 * full, hits, -index))
    return (-best[2], best[0]) if best[0] else (None, 0)


def _find_header(head: bytes, guess: _Guess, hints: Hints) -> tuple[int, list[str]]:
    """The first row that is no title, and its cells if it is a header."""
    rows, top = guess.rows, guess.named or 0
    if guess.named is None and hints.skip_rows is None:
        top = next((index for index in range(len(rows)) if not _is_title(head, guess, index)), 0)
    cells = split_header(head[rows[top].start : rows[top].end], guess.delimiter)
    if hints.header == "auto" and guess.named is None:
        return top, cells if _is_header(cells, [row.cells for row in rows[top + 1 :]], hints) else []
    return top, cells if hints.header != "no" else []


def _is_title(head: bytes, guess: _Guess, index: int) -> bool:
    row, below = guess.rows[index], guess.rows[index + 1 : index + 6]
    if not below:
        return False
    if comments_end(head[row.start : row.end]):
        cells = split_header(head[row.start : row.end], guess.delimiter)
        return len(cells) != guess.width or not any(map(is_number, below[0].cells))
    if is_number(row.cells[0]):
        return 2 * len(row.cells) <= guess.width
    if _filled(row.cells) > guess.width or len(row.cells) < guess.width - 1:
        return True
    # A header may lack a cell or have empty ones, but then data follows it, not a fuller line of words.
    used, usual = sum(map(bool, row.cells)), max(sum(map(bool, other.cells)) for other in below)
    following = below[0].cells
    in_words = not any(map(is_number, following)) and any(any(map(is_number, other.cells)) for other in below)
    return len(row.cells) == 1 < usual or (used < usual and (in_words or len(following) < guess.width))


def _is_header(cells: list[str], body: list[list[str]], hints: Hints) -> bool:
    if len(cells) > 2 and cells[1:] in ([str(n + first) for n in range(len(cells) - 1)] for first in (0, 1, 2)):
        return cells[0] in ("", str(int(cells[1]) - 1))  # pandas numbers the columns that have no names.
    columns = [[row[index] for row in body[:20] if index < len(row)] for index in range(len(cells))]
    over_numbers = sum(
        _is_word(cell) and sum(map(is_number, column)) > sum(map(_is_word, column))
        for cell, column in zip(cells, columns, strict=True)
    )
    numbers = sum(map(is_number, cells))
    if over_numbers or numbers:
        return over_numbers > numbers
    if any(_is_position(name, len(cells)) for name in hints.expected):
        return False
    if _may_inherit(len(cells), hints) and hints.expected and not set(cells) & set(hints.earlier):
        return False
    return not any(cell and cell in column for cell, column in zip(cells, columns, strict=True))


def _may_inherit(width: int, hints: Hints) -> bool:
    return hints.header == "auto" and width == len(hints.earlier)


def _is_settled(guess: _Guess, body: list[list[str]], hints: Hints) -> bool:
    """Whether these first lines of a live stream are enough to go on."""
    if guess.named is not None or hints.skip_rows is not None:
        return bool(body)
    if all(_is_position(name, guess.width) for name in hints.expected):
        return any(any(map(is_number, cells)) for cells in body) or len(body) > 2
    return len(guess.rows) >= _PATIENCE_ROWS or sum(guess.width > 1 and any(map(is_number, row)) for row in body) > 4


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """R writes no header cell above its row names."""
    longer = [cells for cells in body if len(cells) == len(header) + 1 == _filled(cells)]
    return len(header) > 1 and len({cells[0] for cells in longer}) > max(1, len(body) / 2)


def _used_width(header: list[str], body: list[list[str]]) -> int:
    return max(_filled(header), *(_filled(cells) for cells in body if len(cells) == len(header)), 1)


def _find_marks(body: list[list[str]], width: int, delimiter: str, hints: Hints) -> tuple[int, ...]:
    if hints.decimal != "auto":
        return (POINT if hints.decimal == "point" else COMMA,) * width
    columns = [{cell for cells in body if "," in (cell := cells[index]) or "." in cell} for index in range(width)]
    if not any("," in cell for column in columns for cell in column):
        return (POINT if delimiter == "," else EITHER,) * width
    shown = [decimal_marks.mark_shown(column) for column in columns]
    proven = set(shown) - {None, AS_WRITTEN}
    customary = {",": POINT, ";": COMMA}.get(delimiter, EITHER)
    usual = customary if not proven else proven.pop() if len(proven) == 1 else EITHER
    marks = tuple(usual if mark is None else mark for mark in shown)
    for index, column in enumerate(columns):
        if marks[index] == EITHER and (unclear := min(filter(decimal_marks.is_ambiguous, column), default=None)):
            raise UsageError(
                f"the comma of {quoted(unclear)} in column {index + 1} may be a decimal mark or separate thousands; "
                "settle it with --decimal comma or --decimal point"
            )
    return marks  # type: ignore[return-value]


def _filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1]), 0)


def _is_position(name: str, width: int) -> bool:
    return name.strip().isdecimal() and 1 <= int(name) <= width


def _is_word(cell: str) -> bool:
    return not is_number(cell) and cell.casefold() not in _NOT_WORDS
