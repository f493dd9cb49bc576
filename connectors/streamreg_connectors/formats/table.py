"""Delimited tables: every cell stays text."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamreg_connectors.formats import splitting
from streamreg_connectors.formats.cutter import BYTES_PER_COLUMN, CHUNK_BYTES, Piece, skipped
from streamreg_connectors.formats.decimal_marks import AS_WRITTEN, COMMA, respell
from streamreg_connectors.formats.dialect import Dialect, split_header
from streamreg_connectors.formats.framing import CR, QUOTE, Frames, frame
from streamreg_connectors.formats.lines import LineCutter, gather
from streamreg_connectors.formats.names import unique
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

_MAX_CELLS = 1 << 22
_TOTALS = re.compile(rb'(?i)"?(?:(?:grand |sub)?totals?|sum|summe|gesamt|somme|suma|totaal|totale):?"?[,;|\s]')
_OPENS_TOTALS = np.isin(np.arange(256), list(b"TtSsGg"))


class TableDecoder:
    def __init__(self, dialect: Dialect, reading: Reading) -> None:
        self._delimiter, self._numbered = dialect.delimiter, dialect.numbered
        written = unique([cell or str(index + 1) for index, cell in enumerate(dialect.header)])
        self._names = unique(reading.respell(written))
        # An unnamed first column holds the row labels of pandas or R, which say nothing of new rows.
        labels = not dialect.header[0] and any(dialect.header) and "1" not in reading.expected
        kept = range(int(labels), len(self._names))
        used = [index for index in kept if reading.wanted(self._names[index])]
        self._used, self._unused = np.array(used, np.int64), sorted({*kept} - {*used})
        marks = [AS_WRITTEN if reading.verbatim(self._names[index]) else dialect.marks[index] for index in used]
        self._marks = {place: mark for place, mark in enumerate(marks) if mark != AS_WRITTEN}
        self._with_comma = {place: mark for place, mark in self._marks.items() if mark == COMMA}
        kinds = dict.fromkeys(kept, pa.null()) | dict.fromkeys(used, pa.string())
        self._schema = pa.schema([(self._names[index], kind) for index, kind in kinds.items()])
        self._order = np.argsort([*used, *self._unused]).tolist()

    def __call__(self, records: Records) -> Decoded:
        verdicts = np.zeros(records.rows, np.int64)
        verdicts[not_utf8(records)] = splitting.NOT_TEXT
        if self._numbered:
            verdicts[_totals(records)] = splitting.TOTALS
        arrays, commas = splitting.split_rows(records, self._delimiter, len(self._names), self._used, verdicts)
        for place, mark in (self._marks if commas else self._with_comma).items():
            arrays[place] = respell(arrays[place], mark)
        arrays += [pa.nulls(records.rows)] * len(self._unused)
        faults = [self._fault(row, int(verdicts[row])) for row in np.flatnonzero(verdicts).tolist()]
        return Decoded(pa.RecordBatch.from_arrays([arrays[at] for at in self._order], schema=self._schema), faults)

    def _fault(self, row: int, verdict: int) -> Fault:
        if verdict == splitting.NOT_TEXT:
            detail = "the row is not valid text; save the file as UTF-8, or name all files' encoding with --encoding"
            return Fault(row, "invalid_encoding", detail)
        if verdict == splitting.TOTALS:
            return Fault(row, "totals_row", "the row sums up others, and is no event")
        if verdict == splitting.UNCLOSED:
            return Fault(row, "unclosed_quote", "a quote opens a cell and is not closed")
        return Fault(row, "wrong_cell_count", f"the row has {verdict} cells, but the table has {len(self._names)}")


class TableCutter(LineCutter):
    """Skips the titles and headers of files joined to the first, and follows a header that reorders the columns."""

    def __init__(self, dialect: Dialect, reading: Reading) -> None:
        width = len(dialect.header) + dialect.padding
        self._table = TableDecoder(dialect, reading)
        super().__init__(self._table, max(1, min(reading.batch_size, _MAX_CELLS // width)))
        self.chunk_bytes = min(max(CHUNK_BYTES, width * BYTES_PER_COLUMN), 4 * CHUNK_BYTES)
        self._dialect, self._reading = dialect, reading
        self._widths = range(len(dialect.header), width + 1)
        self._order = dialect.header
        own_header = any(dialect.header) and not dialect.inherits
        self._header = split_header(dialect.preamble[-1], dialect.delimiter) if own_header else None

    def no_records(self) -> Piece:
        return skipped(0)._replace(decoder=self._table, has_header=True)

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        self._reorder(tuple(self.state.get("header", self._dialect.header)))
        frames = frame(data, final, self._max_rows, ord(self._dialect.delimiter), self._widths)
        frames = self._without_repeats(data, frames)
        return Piece(frames.size, frames.line_ends, gather(data, frames), frames.lines, self._table, has_header=True)

    def _without_repeats(self, data: Bytes, frames: Frames) -> Frames:
        """The frames less repeated titles and headers, and only up to a header that changes the order."""
        keep = np.ones(len(frames.starts), np.bool_)
        for row in _anagrams(data, frames, self._dialect.preamble):
            record = data[frames.starts[row] : frames.ends[row]].tobytes().rstrip(b"\r\n")
            cells = split_header(record, self._dialect.delimiter)
            is_header = self._header is not None and sorted(cells) == sorted(self._header)
            keep[row] = not is_header and record not in self._dialect.preamble
            header = tuple(cells[: len(self._order)])
            if is_header and header != self._order and sorted(header) == sorted(self._order):
                self.state = {**self.state, "header": list(header)}
                keep[row:] = False
                line_ends = int(frames.lines[row]) + len(record.splitlines())
                frames = frames._replace(size=int(frames.ends[row]), line_ends=line_ends)
                break
        if keep.all():
            return frames
        return frames._replace(starts=frames.starts[keep], ends=frames.ends[keep], lines=frames.lines[keep])

    def _reorder(self, header: tuple[str, ...]) -> None:
        if header != self._order:
            mark_of = dict(zip(self._dialect.header, self._dialect.marks, strict=True))
            dialect = dataclasses.replace(self._dialect, header=header, marks=tuple(map(mark_of.__getitem__, header)))
            self._order, self._table = header, TableDecoder(dialect, self._reading)


def _anagrams(data: Bytes, frames: Frames, lines: Sequence[bytes]) -> list[int]:
    """The rows that have the length and the sum of bytes of one of these lines."""
    lengths = frames.ends - frames.starts - 1 - (data[frames.ends - 2] == CR)
    found: set[int] = set()
    for line in lines:
        rows = np.flatnonzero(lengths == len(line))
        if len(rows):
            cells = np.lib.stride_tricks.sliding_window_view(data, len(line))[frames.starts[rows]]
            found.update(rows[cells.sum(axis=1, dtype=np.uint32) == sum(line)].tolist())
    return sorted(found)


def _totals(records: Records) -> list[int]:
    starts = records.offsets[:-1]
    initials = records.data[starts + (records.data[starts] == QUOTE)]
    return [row for row in np.flatnonzero(_OPENS_TOTALS[initials]).tolist() if _TOTALS.match(records.raw(row))]
