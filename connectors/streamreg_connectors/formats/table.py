"""Decodes the rows of a delimited table. Every cell stays text."""

import functools
import logging

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import to_strings
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.grid import grid_of
from streamreg_connectors.formats import decimal_marks as marks
from streamreg_connectors.formats import splitting
from streamreg_connectors.formats.dialect import Dialect
from streamreg_connectors.formats.grid_columns import NOT_IN_GRID, GridColumns
from streamreg_connectors.formats.headers import split
from streamreg_connectors.formats.joining import join_columns
from streamreg_connectors.formats.names import unique
from streamreg_connectors.formats.spans import count_bytes, with_slack
from streamreg_connectors.formats.totals import total_rows
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

logger = logging.getLogger(__name__)

_SETTLE = "settle it with --decimal comma or --decimal point"
_FAULTS = {
    splitting.NOT_TEXT: (
        "invalid_encoding",
        "the row is not valid text; save the file as UTF-8, or name all files' encoding with --encoding",
    ),
    splitting.TOTALS: ("totals_row", "the row sums up others, and is no event"),
    splitting.UNCLOSED: ("unclosed_quote", "a quote opens a cell and is not closed"),
}


class TableDecoder:
    """Raises `UsageError` if the first rows hold a number that could be read in two ways."""

    def __init__(self, dialect: Dialect, reading: Reading) -> None:
        self._delimiter = dialect.delimiter
        written = unique([cell or str(index + 1) for index, cell in enumerate(dialect.header)])
        self._names = names = unique(reading.respell(written))
        self._drops_first = dialect.has_row_numbers and "1" not in reading.expected
        kept = range(int(self._drops_first), len(names))
        used = [index for index in kept if reading.wanted(names[index])]
        self._used = np.array(used, np.int64)
        kinds = dict.fromkeys(kept, pa.null()) | dict.fromkeys(used, pa.string())
        self._schema = pa.schema([(names[index], kind) for index, kind in kinds.items()])
        self._used_fields = self._used - self._drops_first
        self._rejects_totals = dialect.numeric_column == 0 and not reading.verbatim(names[0])

        read = [index for index in used if not reading.verbatim(names[index])]
        rules = dict(zip(read, marks.rules_for(dialect.columns, read, dialect.delimiter, dialect.decimal), strict=True))
        for index, rule in rules.items():
            if cell := marks.unsettled(dialect.columns[index], rule):
                raise UsageError(f"{_ambiguity(cell, names[index])}; {_SETTLE}")
        self._rules = np.array([rules.get(index, marks.AS_WRITTEN) for index in used], np.int8).reshape(-1, 4)
        self._checks_commas = bool(self._rules.any())
        self._checks_points = bool(self._rules[:, [marks.POINT_ONLY, marks.AMBIGUOUS_POINT]].any())
        self.findings = self._findings(dialect, rules)

    def _findings(self, dialect: Dialect, rules: dict[int, marks.Rule]) -> list[str]:
        """What the log says of the columns."""
        findings = ["its first column of row numbers left out"] * self._drops_first
        for words, applies in (
            ("decimal commas", marks.has_decimal_commas),
            ("thousands commas", marks.has_group_commas),
        ):
            if names := [self._names[index] for index, rule in rules.items() if applies(dialect.columns[index], rule)]:
                findings.append(f"{words} in {listing(names)}")
        return findings

    def __call__(self, records: Records) -> Decoded:
        verdicts, text = np.zeros(records.rows, np.int64), with_slack(records.data)
        counts = count_bytes(text)
        if counts.not_ascii:
            verdicts[not_utf8(records)] = splitting.NOT_TEXT
        totals = np.flatnonzero(total_rows(records, self._delimiter))
        if self._rejects_totals:
            is_first = records.data[records.offsets[totals]] != ord(self._delimiter)
            is_first |= self._delimiter == " "
            verdicts[totals[is_first]], totals = splitting.TOTALS, totals[~is_first]
        for row in totals[:1].tolist():
            cells = zip(split(records.raw(row), self._delimiter), self._names, strict=False)
            for cell, name in [pair for pair in cells if pair[0]][:1]:
                _warn_of_totals(cell, name)
        grid, commas = splitting.split_rows(records, text, counts, self._delimiter, len(self._names), verdicts)
        grid = grid.select(self._used)
        faults = [self._fault(row, int(verdicts[row])) for row in np.flatnonzero(verdicts).tolist()]
        if (commas and self._checks_commas) or self._checks_points:
            (text, offsets, _), unclear = join_columns(grid), np.full(records.rows, -1)
            joined = to_strings(*marks.apply_rules(text, offsets, self._rules, unclear))
            for row in np.flatnonzero(unclear >= 0).tolist():
                place = int(unclear[row])
                faults.append(self._number_fault(joined[place * records.rows + row].as_py().strip(), row, place))
            grid = grid_of(joined, len(self._used))
        places = np.full(len(self._schema), NOT_IN_GRID)
        places[self._used_fields] = grid.places
        return Decoded(GridColumns(self._schema, grid._replace(places=places), not counts.not_ascii), sorted(faults))

    def _fault(self, row: int, verdict: int) -> Fault:
        if verdict in _FAULTS:
            return Fault(row, *_FAULTS[verdict])
        return Fault(row, "wrong_cell_count", f"the row has {verdict} cells, but the table has {len(self._names)}")

    def _number_fault(self, cell: str, row: int, place: int) -> Fault:
        name = self._names[self._used[place]]
        if marks.spelling(cell) in (marks.POINT_ONLY, marks.COMMA_ONLY):
            problem = f"{quoted(cell)} has another decimal mark than the first rows of column {quoted(name)}"
        else:
            problem = _ambiguity(cell, name)
        return Fault(row, "ambiguous_number", f"{problem}; {_SETTLE}")


def _ambiguity(cell: str, name: str) -> str:
    sign = "comma" if "," in cell else "point"
    return f"the {sign} of {quoted(cell)} in column {quoted(name)} may be a decimal mark or separate thousands"


@functools.lru_cache(100)  # Once, however many files have such a row.
def _warn_of_totals(cell: str, name: str) -> None:
    logger.warning(
        "A row whose %s is %s is read as an event, since that may be a name. If it is a row of totals, remove it.",
        *(quoted(name), quoted(cell)),
    )
