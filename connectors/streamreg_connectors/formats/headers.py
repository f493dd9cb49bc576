"""Tells a table's titles, header and rows apart, among its first lines."""

import csv
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats.decimal_marks import MISSING, WORD, is_number, spelling
from streamreg_connectors.formats.totals import is_total

_COMMENT_SIGN = re.compile(r"^(?:#+|%|//) *(?=[^\s,;|])")
_DATE = re.compile(r"\d+(?:[-/.:]\d+)+(?:[ T]\d[\d:.]*)?(?:[ +-]?[\d:]+| ?[A-Z]{1,4})*|\d+[ -]\w{3}[ -]\d+")
_REMARK = re.compile(r"(?:#+|%|//)(?:\s|$)")
_YEARS = range(1900, 2100)


class Line(NamedTuple):
    """One of a table's first records, and its span in the text."""

    cells: list[str]
    start: int
    end: int
    names: list[str]
    """The cells without a comment sign, since numpy and others write the header as a comment."""
    is_comment: bool
    quotes_first: bool
    """The first cell is quoted, and not because all are."""


def split(record: bytes, delimiter: str) -> list[str]:
    text = record.decode(errors="surrogateescape").strip("\r\n")
    if delimiter == " ":
        text = text.replace("\t", " ").strip()
    elif '"' not in text:
        return list(map(str.strip, text.split(delimiter)))
    escape = "\\" if '\\"' in text and re.search(rf'\\"[^"{re.escape(delimiter)}]', text) else None
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, escapechar=escape))
    except (csv.Error, ValueError):  # A huge cell, of which only the place matters here.
        cells = re.sub(r'"[^"]*"', "text", text).split(delimiter)
    return [cell.strip() for cell in cells]


def split_header(record: bytes, delimiter: str) -> list[str]:
    return split(_COMMENT_SIGN.sub("", record.decode("latin-1")).encode("latin-1"), delimiter)


def filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1]), 0)


def folded(cells: Sequence[str]) -> list[str]:
    """The names sorted and in lower case, so that headers can be compared whatever their order or case."""
    return sorted(map(str.lower, filter(None, cells)))


def is_position(name: str, width: int) -> bool:
    return name.strip().isdecimal() and 1 <= int(name) <= width


def is_number_or_date(cell: str) -> bool:
    return is_number(cell) or (len(cell) < 50 and bool(_DATE.fullmatch(cell)))


def _is_word(cell: str) -> bool:
    return spelling(cell) == WORD


def _columns(lines: Sequence[Line], width: int) -> list[list[str]]:
    rows = [line.cells for line in lines]
    return [[cells[index] for cells in rows if index < len(cells)] for index in range(width)]


def _holds_numbers(column: list[str]) -> bool:
    return sum(map(is_number, column)) > sum(map(_is_word, column))


def _names_over_numbers(cells: list[str], columns: list[list[str]]) -> list[bool]:
    return [
        _is_word(cell) and any(map(str.isalpha, cell)) and _holds_numbers(column[:20])
        for cell, column in zip(cells, columns, strict=True)
    ]


def _recurs(cells: list[str], others: Sequence[Line]) -> bool:
    """Whether one of these words is also a value of its column. Copies of the line may be a repeated header."""
    columns = _columns([line for line in others if line.names != cells], len(cells))
    return any(_is_word(cell) and cell in column for cell, column in zip(cells, columns, strict=True))


def is_no_comment(cells: list[str], width: int) -> bool:
    """Whether a line that starts like a comment is a row, as `#1500,2,3` and `#ff0000,red` are."""
    return len(cells) == width > 1 and (not _REMARK.match(cells[0]) or any(map(is_number, cells[1:])))


def is_title(lines: Sequence[Line], index: int, width: int) -> bool:
    """Whether a line is a title or a comment, in a table where no line holds a name from the options."""
    line, below = lines[index], lines[index + 1 : index + 6]
    if not below:
        return False
    if line.is_comment:
        is_header = len(line.names) == width and any(map(is_number, below[0].cells))
        return not is_header and not is_no_comment(line.cells, width)
    if is_number(line.cells[0]):
        return 2 * len(line.cells) <= width
    if filled(line.cells) > width or len(line.cells) < width - 1:
        return True
    # A header may lack a cell or have empty ones, but then data follows it, not a fuller line of words.
    used, usual = sum(map(bool, line.cells)), max(sum(map(bool, other.cells)) for other in below)
    following = below[0].cells
    in_words = not any(map(is_number, following)) and any(any(map(is_number, other.cells)) for other in below)
    return len(line.cells) == 1 < usual or (used < usual and (in_words or len(following) < width))


def is_header(
    cells: list[str],
    below: Sequence[Line],
    expected: Sequence[str],
    earlier: Sequence[str],
    verbatim: Callable[[str], bool],
) -> bool:
    """Whether a first line with no name from the options is a header. If not, the table may inherit `earlier`."""
    columns = _columns(below, len(cells))
    if _are_column_numbers(cells):
        if below and all(_is_among(cell, column) for cell, column in zip(cells, columns, strict=True)):
            raise UsageError(
                f"its first line, {quoted(', '.join(cells))}, may be a row or the numbers of the columns; "
                "settle it with --header no or --header yes"
            )
        return True
    names = earlier or [str(index + 1) for index in range(len(cells))]
    # Classes, keys and ids may be words or numbers as they please.
    over_numbers = sum(
        over and not verbatim(name) for over, name in zip(_names_over_numbers(cells, columns), names, strict=False)
    )
    numbers = sum(map(is_number, cells))
    by_position = any(is_position(name, len(cells)) for name in expected)
    if earlier or by_position:  # The job can do without a header here, so missing cells also count against one.
        numbers += sum(spelling(cell) == MISSING for cell in cells[1 : max(filled(cells), 2)])
        if _recurs(cells, below):
            return False
    if over_numbers or numbers or by_position:
        return over_numbers > numbers
    if earlier and expected and not set(cells) & set(earlier):
        return False
    return not any(cell and cell in column for cell, column in zip(cells, columns, strict=True))


def _are_column_numbers(cells: list[str]) -> bool:
    """pandas numbers the columns that have no names from 0, after an empty cell if it writes its index."""
    numbers = cells[not cells[0] :]
    return len(cells) > 2 and any(numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1))


def _is_among(cell: str, column: list[str]) -> bool:
    """Whether a whole number lies in the range of a column of whole numbers, give or take one."""
    numbers = [int(other) for other in column if other.isdecimal() and len(other) < 19]
    return bool(cell and numbers) and len(numbers) == len(column) and min(numbers) - 1 <= int(cell) <= max(numbers) + 1


def is_named_header(line: Line, others: Sequence[Line], names: set[str], earlier: Sequence[str]) -> bool:
    """Whether a line with one of these `names` is a header, not a row. Rows may inherit the header `earlier`."""
    cells, known = [cell.casefold() for cell in line.names], [name.casefold() for name in earlier]
    numbers = sum(map(is_number_or_date, line.names))
    if not earlier:
        return not (numbers and _recurs(line.names, others))
    known_names, pairs = set(known), list(zip(cells, known, strict=False))
    if 2 * sum(cell in known_names or (is_number(cell) and is_number(name)) for cell, name in pairs) > len(known):
        return True
    if _recurs(line.names, others):
        return False
    over_numbers = sum(_names_over_numbers(line.names, _columns(others, len(cells))))
    if over_numbers or numbers:
        return over_numbers > numbers
    is_alone = all(other.names != line.names for other in others)
    return is_alone and any(cell == name and cell in names for cell, name in pairs)


def is_other_header(cells: list[str], header: Sequence[str], names: set[str], numeric: Sequence[int]) -> bool:
    """Whether a line among the rows is a header with other names, as where a producer gained or renamed a column.

    `names` are those of `header` that are no values, in lower case, and `numeric` are its columns of numbers.
    """
    words = folded(cells)
    if len(set(words)) < len(words) or len(words) < 2 or any(map(is_number_or_date, words)):
        return False
    numeric = [column for column in numeric if header[column]]
    if not all(_is_word(cells[column]) for column in numeric if column < filled(cells)):
        return False
    in_place = len(cells) == len(header) and any(cells[column].lower() == header[column].lower() for column in numeric)
    return len(names.intersection(words)) > 1 or in_place


def second_header(lines: Sequence[Line], expected: Sequence[str]) -> Line | None:
    """The first header with other names below one that has an `expected` name and rows of its own."""
    wanted = {name.strip().lower() for name in expected}
    named = [
        index
        for index, line in enumerate(lines)
        if not wanted.isdisjoint(map(str.lower, line.names)) and not any(map(is_number_or_date, line.names))
    ]
    for first, second in itertools.pairwise(named):
        header, cells = lines[first].names, lines[second].names
        rows = [line for line in lines[first + 1 : second] if len(line.cells) == len(header)]
        numeric = [index for index, column in enumerate(_columns(rows, len(header))) if _holds_numbers(column)]
        names = set(folded(header))
        is_kin = len(names.intersection(folded(cells))) > 1 and names != set(folded(cells))
        if is_kin and numeric and is_other_header(cells, header, names, numeric):
            return lines[second]
    return None


def rows_above(lines: Sequence[Line], header: int, width: int) -> bool:
    """Whether the lines right above a header are too like the table's rows to be skipped as titles."""
    if not header:
        return False
    columns = _columns(lines[header + 1 :][:20] or lines[:header], width)
    numeric = [index for index, column in enumerate(columns) if 2 * sum(map(is_number_or_date, column)) > len(column)]
    needed = 1 if len(numeric) > 1 else 3

    def is_row(index: int) -> bool:
        line = lines[index]
        if len(line.cells) != width or line.is_comment or line.end != lines[index + 1].start:
            return False
        return all(is_number_or_date(line.cells[column]) for column in numeric) if numeric else all(line.cells)

    return width > 1 and header >= needed and all(map(is_row, range(header - needed, header)))


def has_row_names(header: list[str], body: list[list[str]], delimiter: str) -> bool:
    """Whether rows begin with R's row names, which have no header cell, and do not merely end in a delimiter."""
    longer = [cells for cells in body if len(cells) == len(header) + 1]
    names = {cells[0] for cells in longer}
    are_names = all(name.isdecimal() or not is_number(name) for name in names)
    are_many = 2 * len(names) > len(body) and (len(names) > 1 or names == {"1"})
    strays = 0 if delimiter == "\t" or len(longer) < 3 else 1  # With other delimiters, R mostly writes that cell.
    return len(header) > 1 and are_names and are_many and sum(bool(cells[-1]) for cells in longer) > strays


def may_have_row_names(header: list[str], body: list[list[str]]) -> bool:
    """Whether `has_row_names` cannot tell: the rows begin 1, 2, 3, and their extra cell is always empty."""
    return bool(header and body) and all(
        cells[0] == str(number) and cells[len(header) :] == [""] for number, cells in enumerate(body, 1)
    )


def are_row_numbers(column: Sequence[str]) -> bool:
    """Whether they are pandas' or R's, even after filtering, shuffling or joining. Years, times and keys are not."""
    cells = [cell for cell in column if not is_total(cell)]
    if not all(cell.isdecimal() and len(cell) < 8 and str(int(cell)) == cell for cell in cells):
        return not cells
    numbers = list(map(int, cells))
    if numbers and all(number in _YEARS for number in numbers):
        return False
    follow_on = sum(later == number + 1 for number, later in itertools.pairwise(numbers))
    return 10 * len(set(numbers)) >= 9 * len(numbers) or 2 * follow_on >= max(len(numbers) - 1, 1)
