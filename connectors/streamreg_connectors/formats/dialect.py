"""Finds how a table is written from its first lines: its delimiter, titles, header and what its columns hold."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats import headers
from streamreg_connectors.formats.decimal_marks import Evidence, evidence_of, is_number
from streamreg_connectors.formats.framing import NO_COLUMN, frame
from streamreg_connectors.formats.headers import Line, filled, is_position
from streamreg_connectors.formats.totals import is_total

MAX_COLUMNS = 100_000
ONE_COLUMN = "\x1f"
"""The delimiter of a table that has none."""
COMMENT_SIGNS = (b"#", b"%", b"//")
_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 20_000
_PATIENCE_ROWS = 20
"""How many lines of a live stream may pass without a header that the options name."""
_DELIMITERS = "\t;,| "
_COMMENTS = re.compile(rb"(?:\xef\xbb\xbf)?(?:(?:#|%|//)[^\r\n]*(?:\r\n?|\n)|\r\n?|\n)*")
_HEADER_LINES = 3
"""The last few comments may hold the header."""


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
    """The number of empty cells that most rows have after those."""
    decimal: str
    """The value of --decimal."""
    columns: tuple[Evidence, ...]
    titles: tuple[bytes, ...]
    header_line: bytes
    start: int
    """The offset of the first row."""
    inherits: bool
    """The header is that of the file before."""
    has_row_numbers: bool
    """The first column has no name, and holds row numbers."""
    numeric_column: int
    """The first column that holds only numbers or dates, or `NO_COLUMN`."""


class _Guess(NamedTuple):
    score: float
    delimiter: str
    lines: list[Line]
    width: int
    named: int | None
    """The line that holds names from the options."""


def sniff(head: bytes, hints: Hints, more: bool, verbatim: Callable[[str], bool]) -> Dialect | None:
    """The dialect of a table that starts with these whole lines; None if it needs `more`, which may yet arrive."""
    guess = _best_guess(head, hints)
    if not guess.lines:
        return None
    if hints.header != "no" and (second := headers.second_header(guess.lines, hints.expected)):
        if hints.skip_rows is None and guess.lines[guess.lines.index(second) - 1].end != second.start:
            raise UsageError(
                f"another table stands above {quoted(guess.delimiter.join(second.names))}, apart from it. If that is "
                f"a summary, give --skip-rows {len(head[: second.start].splitlines())}; to learn both, --skip-rows 0"
            )
        return sniff(head[: second.start], hints, False, verbatim)  # The rows below that say nothing of these columns.
    if guess.width > MAX_COLUMNS:
        raise UsageError(f"it has {guess.width:,} columns, and the limit is {MAX_COLUMNS:,}; use a sparse format")
    top, header = _find_header(guess, hints, verbatim)
    body = [line.cells for line in guess.lines[top + bool(header) :]]
    inherits = not header and bool(_inheritable(guess.width, hints))
    if more and not inherits and not _is_settled(guess, header, body, hints):
        return None
    if any(re.search("[\udc80-\udcff]", cell) for cell in header):
        raise UsageError("its header is not UTF-8 text; convert it, or name its encoding, as in --encoding cp1252")
    own = headers.folded(header or hints.earlier)
    opening = {"", *own}
    body = [cells for cells in body if cells[0].lower() not in opening or headers.folded(cells) != own]
    if _may_be_shifted(guess, header, body, hints):
        raise UsageError(
            f"its rows have one cell more than its header, so {quoted(header[0])} may name the first column or the "
            "second. If the first, give --header yes; if that holds R's row names, start the header with "
            f"{'a tab' if guess.delimiter == chr(9) else quoted(guess.delimiter)}"
        )
    if headers.has_row_names(header, body, guess.delimiter):
        header = ["", *header]
    width = _used_width(header, body) if header else guess.width
    names = hints.earlier if inherits else tuple((header + [""] * width)[:width])
    rows = [cells[:width] for cells in body if len(cells) >= width and not any(cells[width:])]
    columns = list(zip(*rows, strict=True)) or [()] * width
    texts = [head[line.start : line.end].rstrip(b"\r\n") for line in guess.lines[: top + 1]]
    return Dialect(
        guess.delimiter,
        names,
        max(guess.width - width, 0),
        hints.decimal,
        tuple(evidence_of(column, guess.delimiter) for column in columns),
        tuple(texts[:top]),
        texts[top] if header else b"",
        guess.lines[top].end if header else guess.lines[top].start,
        inherits,
        not names[0] and any(names) and headers.are_row_numbers(columns[0]),
        next((index for index, column in enumerate(columns) if _is_numeric(column)), NO_COLUMN),
    )


def _best_guess(head: bytes, hints: Hints) -> _Guess:
    if hints.skip_rows is None:  # Comments could outnumber the rows in the sample, so it starts near their end.
        comments = head[: _COMMENTS.match(head).end()].splitlines(keepends=True)  # type: ignore[union-attr]
        skipped = comments[:-_HEADER_LINES]
    else:
        comments, skipped = [], head.splitlines(keepends=True)[: hints.skip_rows]
    found = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in head]
    candidates = [hints.delimiter] if hints.delimiter else [*found, ONE_COLUMN]
    begin = sum(map(len, skipped))
    guess = max((_try(head, begin, delimiter, hints) for delimiter in candidates), key=lambda guess: guess.score)
    if not (comments and skipped and guess.lines) or (guess.named is not None and _is_plain_header(guess)):
        return guess
    # Lines such as `#1500,2,3` are rows, however many they are.
    shaped = (
        index
        for index, line in enumerate(comments)
        if headers.is_no_comment(headers.split(line, guess.delimiter), guess.width)
    )
    first = max(next(shaped, len(comments)) - _HEADER_LINES, 0)
    return _try(head, sum(map(len, comments[:first])), guess.delimiter, hints) if first < len(skipped) else guess


def _is_plain_header(guess: _Guess) -> bool:
    line = guess.lines[guess.named or 0]
    return not line.is_comment and not any(map(is_number, line.cells))


def _try(head: bytes, begin: int, delimiter: str, hints: Hints) -> _Guess:
    frames = frame(np.frombuffer(bytearray(head[begin:]), np.uint8), True, _SAMPLE_ROWS, ord(delimiter))
    lines, cell_count = [], 0
    for start, end in zip((frames.starts + begin).tolist(), (frames.ends + begin).tolist(), strict=True):
        record = head[start:end]
        cells, is_comment = headers.split(record, delimiter), record.startswith(COMMENT_SIGNS)
        names = headers.split_header(record, delimiter) if is_comment else cells
        quotes_first = record.startswith(b'"') and record.count(b'"') < 2 * len(cells) - 2
        lines.append(Line(cells, start, end, names, is_comment, quotes_first))
        cell_count += len(cells)
        if cell_count > _SAMPLE_CELLS and len(lines) > 5:
            break
    if not lines:
        return _Guess(-9, delimiter, lines, 0, None)
    # Later lines count for a little more, as titles come first.
    widths = Counter[int]()
    for index, line in enumerate(lines):
        widths[len(line.cells)] += len(lines) + index
    several = Counter({width: weight for width, weight in widths.items() if width > 1})
    width, weight = (several or widths).most_common(1)[0]
    last = [cell for line in lines[-5:] for cell in line.cells[:50]]
    named, fit = _find_names(head, lines, delimiter, width, hints)
    score = fit + weight / widths.total() + 0.5 * sum(map(is_number, last)) / max(len(last), 1)
    score -= 0.55 if width == 1 else 0.2 if delimiter == " " else 0
    if width == 1 and delimiter != ONE_COLUMN:
        score -= 1
    return _Guess(score, delimiter, lines, width, named)


def _find_names(head: bytes, lines: list[Line], delimiter: str, width: int, hints: Hints) -> tuple[int | None, float]:
    """The line that best passes for a header with the expected names, and how well."""
    names = {name.strip().casefold() for name in hints.expected if not is_position(name, width)}
    earlier = _inheritable(width, hints)
    best: tuple[float, int, int] = (0, 0, 0)
    for index, line in enumerate(lines[: 1 if hints.skip_rows is not None else None]):
        text, cells = head[line.start : line.end].decode(errors="replace").casefold(), line.names
        if hints.header != "no" and any(name in text for name in names):
            hits = len(names.intersection(cell.casefold() for cell in cells))
            fits = filled(cells) <= width <= len(cells) + 1 and (filled(cells) > 1 or len(cells) == width)
            if hits and (fits or (len(cells) > 1 and delimiter != " ")):
                if not headers.is_named_header(line, lines[index + 1 :] + lines[:index], names, earlier):
                    continue
                full = fits and 2 * sum(map(bool, cells)) > filled(lines[-1].cells)
                best = max(best, (1 + 0.2 * fits + 0.2 * full, hits, -index))
    return (-best[2], best[0]) if best[0] else (None, 0)


def _find_header(guess: _Guess, hints: Hints, verbatim: Callable[[str], bool]) -> tuple[int, list[str]]:
    """The first line that is no title, and its cells if it is a header."""
    lines, top, earlier = guess.lines, guess.named, _inheritable(guess.width, hints)
    if top is not None:
        if not headers.rows_above(lines, top, guess.width):
            return top, lines[top].names
        if tuple(lines[top].names) != earlier:  # If it is, a writer started again in the midst of a rotated file.
            raise UsageError(
                f"the lines above {quoted(guess.delimiter.join(lines[top].names))} look like rows, not titles. If "
                "that is the header, give their number with --skip-rows; if there is none, give --header no"
            )
    top = 0
    if hints.skip_rows is None:
        top = next(index for index in range(len(lines)) if not headers.is_title(lines, index, guess.width))
    cells = lines[top].names
    if hints.header == "auto":
        return top, cells if headers.is_header(cells, lines[top + 1 :], hints.expected, earlier, verbatim) else []
    return top, cells if hints.header == "yes" else []


def _inheritable(width: int, hints: Hints) -> tuple[str, ...]:
    return hints.earlier if hints.header == "auto" and width == len(hints.earlier) else ()


def _is_settled(guess: _Guess, header: list[str], body: list[list[str]], hints: Hints) -> bool:
    """Whether these first lines of a live stream are enough to go on."""
    if len(guess.lines) >= _PATIENCE_ROWS:
        return True
    if _may_be_shifted(guess, header, body, hints):
        return False
    if guess.named is not None or hints.skip_rows is not None:
        return bool(body)
    if all(is_position(name, guess.width) for name in hints.expected):
        return any(any(map(is_number, cells)) for cells in body) or len(body) > 2
    return sum(guess.width > 1 and any(map(is_number, cells)) for cells in body) > 4


def _may_be_shifted(guess: _Guess, header: list[str], body: list[list[str]], hints: Hints) -> bool:
    """Whether the header may lack a cell above R's row names, or the rows may just end in a delimiter."""
    if hints.header != "auto" or not (header and body) or headers.has_row_names(header, body, guess.delimiter):
        return False
    if all(len(cells) == len(header) + 1 for cells in body) and headers.has_row_names(header, body, "\t"):
        return True  # The extra cell has a value, but in one row only.
    # Other programs end rows with a delimiter too, but R mostly omits the cell between tabs, and quotes row numbers.
    is_like_r = guess.delimiter == "\t" or guess.lines[-1].quotes_first
    return is_like_r and headers.may_have_row_names(header, body)


def _used_width(header: list[str], body: list[list[str]]) -> int:
    if header[-1]:
        return len(header)
    return max(filled(header), *(filled(cells) for cells in body if len(cells) == len(header)), 1)


def _is_numeric(column: Sequence[str]) -> bool:
    return any(map(headers.is_number_or_date, column[:1])) and all(
        headers.is_number_or_date(cell) or is_total(cell) for cell in column
    )
