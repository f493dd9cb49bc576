"""Delimited tables: every cell stays text."""

import codecs
import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import to_strings
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.grid import grid_of
from streamreg_connectors.formats import decimal_marks as marks
from streamreg_connectors.formats import splitting
from streamreg_connectors.formats.cutter import Piece
from streamreg_connectors.formats.dialect import COMMENT_SIGNS, MAX_COLUMNS, ONE_COLUMN, Dialect
from streamreg_connectors.formats.framing import NO_COLUMN, Frames, frame
from streamreg_connectors.formats.grid_columns import NOT_IN_GRID, GridColumns, join_columns
from streamreg_connectors.formats.headers import filled, folded, is_other_header, split, split_header
from streamreg_connectors.formats.lines import LineCutter
from streamreg_connectors.formats.names import unique
from streamreg_connectors.formats.repeats import NameFinder, RepeatFinder
from streamreg_connectors.formats.spans import Bytes, count_bytes, with_slack
from streamreg_connectors.formats.totals import total_rows
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

logger = logging.getLogger(__name__)

_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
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
                raise UsageError(f"{_two_readings(cell, names[index])}; {_SETTLE}")
        self._rules = np.array([rules.get(index, marks.AS_WRITTEN) for index in used], np.int8).reshape(-1, 4)
        self._minds_commas = bool(self._rules.any())
        self._minds_points = bool(self._rules[:, [marks.POINT_ONLY, marks.AMBIGUOUS_POINT]].any())
        self.findings = self._find(dialect, rules)

    def _find(self, dialect: Dialect, rules: dict[int, marks.Rule]) -> list[str]:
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
        if (commas and self._minds_commas) or self._minds_points:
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
            problem = _two_readings(cell, name)
        return Fault(row, "ambiguous_number", f"{problem}; {_SETTLE}")


def _two_readings(cell: str, name: str) -> str:
    sign = "comma" if "," in cell else "point"
    return f"the {sign} of {quoted(cell)} in column {quoted(name)} may be a decimal mark or separate thousands"


@functools.lru_cache(100)  # Once, however many files have such a row.
def _warn_of_totals(cell: str, name: str) -> None:
    logger.warning(
        "A row whose %s is %s is read as an event, since that may be a name. If it is a row of totals, remove it.",
        *(quoted(name), quoted(cell)),
    )


@functools.lru_cache(100)
def _warn_of_header(header: tuple[str, ...]) -> None:
    logger.warning("A table has another header among its rows, which names those below it: %s.", listing(header))


class TableCutter(LineCutter):
    """Skips the titles and headers of files joined to the first, and follows a header that changes the columns."""

    has_header = True

    def __init__(self, dialect: Dialect, reading: Reading) -> None:
        width = len(dialect.header) + dialect.padding
        decoder = TableDecoder(dialect, reading)
        super().__init__(decoder, reading.batch_size, width)
        self._dialect, self._reading = dialect, reading
        self._order = dialect.header
        self._numeric = dialect.numeric_column
        self._kinds = {title: _kind_of(title) for title in dialect.titles}
        # A header of numbers, or of words that are also values, could not be told from a row that holds the same.
        words = {cell.lower() for column in dialect.columns for cell in column.cells[marks.WORD]}
        self._telling = {name for name in folded(dialect.header) if name not in words and not marks.is_number(name)}
        is_telling = bool(self._telling)
        self._names = folded(dialect.header) if is_telling else None
        self._numbers = [index for index, column in enumerate(dialect.columns) if _holds_numbers(column)]
        # Without a column of numbers, a header with other names could not be told from a row.
        self._find_names = NameFinder(self._telling, dialect.delimiter) if is_telling and self._numbers else None
        self._spellings = {name.lower(): name for name in dialect.header} | {name: name for name in dialect.header}
        self._lacks_first_cell = not dialect.header[0] and any(split(dialect.header_line, dialect.delimiter)[:1])
        header_line = dialect.delimiter.join(dialect.header).encode()
        self._find_repeats = RepeatFinder([*dialect.titles, *[header_line] * is_telling], dialect.delimiter)
        self.description = _describe(dialect, decoder.findings)

    def count_preamble(self, preamble: bytes) -> Mapping[str, int]:
        lines = preamble.removeprefix(codecs.BOM_UTF8).splitlines()
        header = len(self._dialect.header_line.splitlines())
        empty = b' \t"' + self._dialect.delimiter.encode()
        above = Counter(_kind_of(line) if line.strip(empty) else "blank" for line in lines[: len(lines) - header])
        return above + Counter(header=header)

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        self._reorder(tuple(self.state.get("header", self._dialect.header)))
        widths = range(len(self._order), len(self._order) + self._dialect.padding + 1)
        framed = functools.partial(frame, delimiter=ord(self._dialect.delimiter), widths=widths, numeric=self._numeric)
        frames = framed(data, final, self._max_rows)
        repeats, header = self._repeats(data, frames)
        if header:  # The rows after it need another decoder, so the piece ends with it.
            self.state = {**self.state, "header": list(header)}
            frames = framed(data, final, max(repeats) + 1)
        return self._piece(data, frames, repeats)

    def _repeats(self, data: Bytes, frames: Frames) -> tuple[dict[int, str], tuple[str, ...]]:
        """The kind of each row that repeats a title or the header, up to a header of other columns, and that one."""
        repeats, first = {}, self._dialect.header
        named = set(self._find_names(data, frames) if self._find_names else [])
        for row in sorted({*self._find_repeats(data, frames), *named}):
            record = data[frames.starts[row] : frames.ends[row]].tobytes().rstrip(b"\r\n")
            cells = split_header(record, self._dialect.delimiter)
            if folded(cells) == self._names:
                repeats[row] = "header"
                names = [self._spellings.get(cell) or self._spellings.get(cell.lower(), "") for cell in cells]
                header = tuple((names + [""] * len(first))[: len(first)])
                if not first[0] and len(cells) < len(first):  # R's header lacks its first cell.
                    header = ("", *header[:-1])
                if header != self._order and sorted(header) == sorted(first):
                    return repeats, header
            elif record in self._kinds:
                repeats[row] = self._kinds[record]
            elif row in named and "\ufffd" not in record.decode(errors="replace"):
                cells = [""] * (self._lacks_first_cell and bool(cells[0])) + cells[: filled(cells)]
                if is_other_header(cells, first, self._telling, self._numbers) and len(cells) <= MAX_COLUMNS:
                    repeats[row] = "header"
                    header = tuple(
                        self._spellings.get(cell) or self._spellings.get(cell.lower(), cell) for cell in cells
                    )
                    if header != self._order:
                        _warn_of_header(header)
                        return repeats, header
        return repeats, ()

    def _reorder(self, header: tuple[str, ...]) -> None:
        if header != self._order:
            first = self._dialect
            place_of = {name: place for place, name in enumerate(first.header)}
            places = [place_of.get(name) for name in header]
            unseen = marks.evidence_of((), first.delimiter)
            self._numeric = places.index(first.numeric_column) if first.numeric_column in places else NO_COLUMN
            dialect = dataclasses.replace(
                first,
                header=header,
                columns=tuple(unseen if place is None else first.columns[place] for place in places),
                has_row_numbers=first.has_row_numbers and not header[0],
                numeric_column=self._numeric,
            )
            self._order, self._decoder = header, TableDecoder(dialect, self._reading)


def _holds_numbers(column: marks.Evidence) -> bool:
    return not column.is_text and any(column.cells[: marks.WORD])


def _kind_of(title: bytes) -> str:
    return "comment" if title.startswith(COMMENT_SIGNS) else "title"


def _describe(dialect: Dialect, findings: list[str]) -> str:
    delimiter = _DELIMITER_NAMES.get(dialect.delimiter) or quoted(dialect.delimiter)
    table = "a table of one column" if dialect.delimiter == ONE_COLUMN else f"a table separated by {delimiter}"
    header = "a header" if dialect.header_line else "the header of the file before" if dialect.inherits else "no header"
    titles = ["the titles above it skipped"] * bool(dialect.titles)
    return f"{table}, with {'; '.join([header, *titles, *findings])}"
