"""Which of `.` and `,` is a column's decimal mark, and the rewriting of its numbers in plain form.

Most numbers have one reading. Only those like `1.234` and `1,234` have two, a factor of 1,000 apart. A column's own
cells and the delimiter decide how they are read. Other columns can cast doubt on that reading, but never change it.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_base.amounts import COMMA, POINT, UNIT_STARTS, UNKNOWN, rewrite_amount, scan_amount
from streamreg_base.cells import USUAL_MISSING
from streamreg_base.compiled import compiled, i64
from streamreg_connectors.formats.framing import find
from streamreg_connectors.formats.spans import Bytes, Ints, byte_at

POINT_ONLY, COMMA_ONLY, AMBIGUOUS_POINT, AMBIGUOUS_COMMA, WHOLE, WORD, MISSING = range(7)
"""A cell's spelling, as in `2.5`, `2,5`, `1.234`, `1,234`, `12`, `red` and `NA`."""
KEEP, REJECT = range(2)

Rule = tuple[int, int, int, int]
"""For cells of the first four spellings: `KEEP`, `REJECT`, or the mark to rewrite them by, `POINT` or `COMMA`."""
AS_WRITTEN: Rule = (KEEP, KEEP, KEEP, KEEP)

_MANY = 5
"""This many cells like `1.234` among whole numbers are taken for thousands: fractions would vary in length."""
_MINUS, _ZERO, _NINE = b"-09"
_MISSING = frozenset(["", "-", "none", "inf", "-inf", *USUAL_MISSING])
_PLAIN = {
    POINT_ONLY: re.compile(r"[+-]?(?![1-9]\d{0,2}\.\d{3}$)\d*\.\d+(?:[eE][+-]?\d+)?", re.ASCII).fullmatch,
    WHOLE: re.compile(r"[+-]?\d+", re.ASCII).fullmatch,
    AMBIGUOUS_POINT: re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}", re.ASCII).fullmatch,
}
"""The usual spellings, which need no compiled code."""
_NO_NUMBER = re.compile(r"\D*$|.*?\d[-/:]\d")
_SEVERAL_CELLS = re.compile(r",(?!\d\d\d?,)[^,]*,").search
"""Two commas with no group of digits between them, as in a whole row when another delimiter is tried."""


class Evidence(NamedTuple):
    """What a column's first cells show."""

    cells: tuple[list[str], ...]
    """The distinct cells, indexed by their spelling."""
    is_text: bool
    has_units: bool
    """Some numbers have a unit. Then even `1.234` must be rewritten, since `1.234 €` alone has two readings."""

    @property
    def mark(self) -> str:
        """The decimal mark that most cells with a single reading have, if any."""
        lead = 0 if self.is_text else len(self.cells[POINT_ONLY]) - len(self.cells[COMMA_ONLY])
        return "." if lead > 0 else "," if lead < 0 else ""

    def seems_grouped(self, ambiguous: int, least: int = 1) -> bool:
        """Whether the mark seems to separate thousands, as in a column of `3.221`, `300` and `180`.

        A writer of decimals that drops the zeros of `300.000` would also write `3.22`.
        """
        whole, unclear = len(self.cells[WHOLE]), len(self.cells[ambiguous])
        return unclear >= least and whole > 1 and whole + unclear >= 10


def spelling(cell: str) -> int:
    for kind, matches in _PLAIN.items():
        if matches(cell):
            return kind
    if cell.casefold() in _MISSING:
        return MISSING
    if _NO_NUMBER.match(cell) or (cell.isascii() and _SEVERAL_CELLS(cell)):
        return WORD
    data = _encoded(cell)
    if len(data) > 1 and data[0] > _NINE and not UNIT_STARTS[data[0], data[1]]:  # As `x1`: no need to compile.
        return WORD
    return _spelling(data, 0, len(data))


def _encoded(cell: str) -> Bytes:
    return np.frombuffer(bytearray(cell.encode(errors="replace")), np.uint8)


def is_number(cell: str) -> bool:
    return spelling(cell) <= WHOLE


def evidence_of(column: Iterable[str], delimiter: str) -> Evidence:
    cells: tuple[list[str], ...] = tuple([] for _ in range(MISSING + 1))
    rest = list(dict.fromkeys(column))
    for kind, matches in _PLAIN.items():  # In bulk, for a folder of many small files.
        cells[kind].extend(filter(matches, rest))
        rest = list(itertools.filterfalse(set(cells[kind]).__contains__, rest))
    for cell in rest:
        kind = spelling(cell)
        if kind == AMBIGUOUS_COMMA and not np.isnan(scan_amount(data := _encoded(cell), 0, len(data), UNKNOWN)):
            kind = POINT_ONLY  # Its currency tells, as in `$1,234`.
        cells[kind].append(cell)
    numbers = list(itertools.chain(*cells[:WORD]))
    # Where decimal commas are usual, a word or two, such as `***`, may stand for numbers that are yet to come.
    words = max(len(cells[WORD]) - (0 if delimiter == "," else 2), sum("," in word for word in cells[WORD]))
    return Evidence(cells, words >= max(len(numbers), 1), bool("".join(numbers).strip("0123456789+-.,eE")))


def rules_for(columns: Sequence[Evidence], read: Sequence[int], delimiter: str, decimal: str) -> list[Rule]:
    """A rule for each of the columns whose numbers are `read`. `decimal` is the option's value."""
    used = [columns[index] for index in read]
    if decimal == "comma":
        return [(KEEP, COMMA, COMMA, COMMA)] * len(used)
    if decimal == "point":
        return [(KEEP, KEEP, POINT if column.has_units else KEEP, POINT) for column in used]
    shown = {column.mark for column in columns}
    firm = {column.mark for column in used if max(len(column.cells[POINT_ONLY]), len(column.cells[COMMA_ONLY])) > 1}
    return [_rule_for(column, delimiter, shown, firm) for column in used]


def _rule_for(column: Evidence, delimiter: str, shown: set[str], firm: set[str]) -> Rule:
    """`shown` are the marks of all columns, and `firm` those that a column in use shows in more than one cell."""
    cells, point = column.cells, POINT if column.has_units else KEEP
    if column.is_text:
        return AS_WRITTEN
    if column.mark == "." and delimiter == ",":
        return KEEP, KEEP, point, POINT
    # With decimal points, `1,234` is read as thousands only if the column has cells like `1,234.5`, and then `2,5` is
    # rejected. Likewise with the marks swapped.
    if column.mark == ".":
        is_grouped = any("," in cell for cell in cells[POINT_ONLY])
        return (KEEP, REJECT, point, POINT) if is_grouped else (KEEP, COMMA, point, REJECT)
    if column.mark == ",":
        is_grouped = any("." in cell for cell in cells[COMMA_ONLY])
        return (REJECT, COMMA, COMMA, COMMA) if is_grouped else (KEEP, COMMA, REJECT, COMMA)
    return _presumed_rule(column, point, delimiter, shown, firm)


def _presumed_rule(column: Evidence, point: int, delimiter: str, shown: set[str], firm: set[str]) -> Rule:
    """For a column that shows no mark: its likely one, unless there is reason to doubt that."""
    has_points, has_commas = bool(column.cells[AMBIGUOUS_POINT]), bool(column.cells[AMBIGUOUS_COMMA])
    if column.seems_grouped(AMBIGUOUS_POINT, _MANY):
        return REJECT, COMMA, COMMA if "," in firm and "." not in firm else REJECT, REJECT
    if column.seems_grouped(AMBIGUOUS_COMMA, _MANY) and delimiter != ",":
        return KEEP, REJECT, REJECT, POINT if "." in firm and "," not in firm else REJECT
    if "." not in shown and (delimiter == ";" or "," in firm or column.seems_grouped(AMBIGUOUS_POINT)):
        point = REJECT
    if delimiter == ",":
        comma = POINT if "." in shown or "," not in firm else REJECT
        return KEEP, REJECT if has_points or has_commas else COMMA, point, comma
    is_usual = delimiter == ";" and has_commas and not ("." in firm or column.seems_grouped(AMBIGUOUS_COMMA))
    comma = COMMA if ("," in shown or is_usual) and not has_points else REJECT
    if has_commas:
        return REJECT, COMMA, REJECT, comma
    return KEEP, REJECT if has_points else COMMA, point, comma


def has_decimal_commas(column: Evidence, rule: Rule) -> bool:
    return any(column.cells[kind] and rule[kind] == COMMA for kind in (COMMA_ONLY, AMBIGUOUS_POINT, AMBIGUOUS_COMMA))


def has_group_commas(column: Evidence, rule: Rule) -> bool:
    return rule[AMBIGUOUS_COMMA] == POINT and any(
        "," in cell for cell in column.cells[POINT_ONLY] + column.cells[AMBIGUOUS_COMMA]
    )


def unsettled(column: Evidence, rule: Rule) -> str | None:
    """A cell with two readings that the rule takes neither of."""
    kinds = [kind for kind in (AMBIGUOUS_POINT, AMBIGUOUS_COMMA) if rule[kind] == REJECT]
    return next((cell for kind in kinds for cell in column.cells[kind]), None)


@compiled
def _spelling(data: Bytes, start: int, end: int) -> int:
    with_point, with_comma = scan_amount(data, start, end, POINT), scan_amount(data, start, end, COMMA)
    if with_point != with_point:
        return WORD if with_comma != with_comma else COMMA_ONLY
    if with_comma != with_comma:
        return POINT_ONLY
    if with_point == with_comma:
        return WHOLE
    return AMBIGUOUS_POINT if abs(with_point) < abs(with_comma) else AMBIGUOUS_COMMA


def apply_rules(data: Bytes, offsets: Ints, rules: NDArray[np.int8], rejected: NDArray[np.int64]) -> tuple[Bytes, Ints]:
    """Columns that lie end to end, rewritten. For a row with a cell to reject, `rejected` gets that cell's column."""
    places = np.empty(len(offsets), np.int64)
    places = places[: _rewrite(data, offsets, rules, rejected, places)]
    if not len(places):
        return data, offsets
    return np.insert(data, places, _ZERO), (offsets + np.searchsorted(places, offsets, "right")).astype(offsets.dtype)


@compiled
def _rewrite(
    data: Bytes, offsets: Ints, rules: NDArray[np.int8], rejected: NDArray[np.int64], zero_places: NDArray[np.int64]
) -> int:
    """In place. Returns how many `zero_places` there are, before each of which a cell needs a 0."""
    rows, zeros = len(rejected), 0
    for column in range(len(rules)):
        rule, first, last = rules[column], i64(offsets[column * rows]), i64(offsets[(column + 1) * rows])
        if not (rule[0] | rule[1] | rule[2] | rule[3]):
            continue
        checks_points = rule[POINT_ONLY] != KEEP or rule[AMBIGUOUS_POINT] != KEEP
        if find(data, COMMA, first, last) == last and not (checks_points and find(data, POINT, first, last) < last):
            continue
        for row in range(rows):
            start, end = i64(offsets[column * rows + row]), i64(offsets[column * rows + row + 1])
            commas = points = digits = comma = bits = 0
            for at in range(start, end):
                byte = byte_at(data, at)
                commas += byte == COMMA
                points += byte == POINT
                digits += (byte >= _ZERO) & (byte <= _NINE)
                comma, bits = at if byte == COMMA else comma, bits | byte
            if not ((digits or bits >= 0x80) and (commas or (points and checks_points))):
                continue
            is_plain = commas == 1 and comma + 1 < end and digits + 1 + (data[start] == _MINUS) == end - start
            if is_plain and rule[COMMA_ONLY] == COMMA and (end - comma != 4 or rule[AMBIGUOUS_COMMA] == COMMA):
                data[comma] = POINT
                continue
            kind = _spelling(data, start, end)
            action = i64(rule[kind]) if kind < WHOLE else KEEP
            if action == REJECT:
                rejected[row] = column
            elif action != KEEP:
                zero_places[zeros] = rewrite_amount(data, start, end, action)
                zeros += zero_places[zeros] >= 0
    return zeros
