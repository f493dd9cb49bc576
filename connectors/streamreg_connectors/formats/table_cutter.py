"""Cuts a delimited table into rows, and passes over the titles and headers among them."""

import codecs
import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Mapping

from streamreg_base.errors import listing, quoted
from streamreg_connectors.formats import decimal_marks as marks
from streamreg_connectors.formats.cutter import Piece
from streamreg_connectors.formats.dialect import COMMENT_SIGNS, MAX_COLUMNS, ONE_COLUMN, Dialect
from streamreg_connectors.formats.framing import NO_COLUMN, Frames, frame
from streamreg_connectors.formats.headers import filled, folded, is_other_header, split, split_header
from streamreg_connectors.formats.lines import LineCutter
from streamreg_connectors.formats.repeats import NameFinder, RepeatFinder
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.formats.table import TableDecoder
from streamreg_connectors.source import Reading

logger = logging.getLogger(__name__)

_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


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
        self._distinct_names = {
            name for name in folded(dialect.header) if name not in words and not marks.is_number(name)
        }
        is_distinct = bool(self._distinct_names)
        self._names = folded(dialect.header) if is_distinct else None
        self._numbers = [index for index, column in enumerate(dialect.columns) if _holds_numbers(column)]
        # Without a column of numbers, a header with other names could not be told from a row.
        self._find_names = (
            NameFinder(self._distinct_names, dialect.delimiter) if is_distinct and self._numbers else None
        )
        self._spellings = {name.lower(): name for name in dialect.header} | {name: name for name in dialect.header}
        self._lacks_first_cell = not dialect.header[0] and any(split(dialect.header_line, dialect.delimiter)[:1])
        header_line = dialect.delimiter.join(dialect.header).encode()
        self._find_repeats = RepeatFinder([*dialect.titles, *[header_line] * is_distinct], dialect.delimiter)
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
        """The kind of each row that repeats a title or header. A header of other columns ends the search."""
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
                if is_other_header(cells, first, self._distinct_names, self._numbers) and len(cells) <= MAX_COLUMNS:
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
