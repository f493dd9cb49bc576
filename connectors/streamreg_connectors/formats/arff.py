"""ARFF, the format of Weka, MOA and OpenML, with dense or sparse lines. docs/formats.md gives the rules."""

import codecs
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import side_by_side, strings, texts_of, to_arrow, to_strings, valid_of
from streamreg_base.errors import UsageError, quoted
from streamreg_base.grid import NULL_BOUNDS
from streamreg_base.hash_table import table_of
from streamreg_connectors.formats import arff_tokens as tokens
from streamreg_connectors.formats.arff_dates import as_iso, strptime_format
from streamreg_connectors.formats.arff_header import Attribute, keyword_of, read_attribute
from streamreg_connectors.formats.arff_tokens import MISSING, Attributes, Instances
from streamreg_connectors.formats.cutter import Piece
from streamreg_connectors.formats.framing import frame
from streamreg_connectors.formats.joining import join_spans
from streamreg_connectors.formats.lines import LineCutter, rows_opening_with
from streamreg_connectors.formats.names import unique
from streamreg_connectors.formats.spans import Bytes, padded
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

MAX_DENSE_ATTRIBUTES = 1000
"""A column costs time in every event, so a sparse file with more attributes gives sparse features."""
WEIGHT_COLUMN = "{weight}"
_PROBLEMS = {
    tokens.NOT_NUMBER: ("invalid_value", "the numeric attribute {name} is {text}, not a number"),
    tokens.UNDECLARED: ("invalid_value", "the header does not declare the value {text} for the attribute {name}"),
    tokens.COUNT: ("wrong_cell_count", "the line has {count} values, but the header has {width} attributes"),
    tokens.UNCLOSED: ("invalid_line", "a quote or a brace has no partner, or an index has no value"),
    tokens.INDEX: ("invalid_line", "the index {text} is repeated, or is not a whole number below {width}"),
    tokens.WEIGHT: ("invalid_line", "{text} follows the values, and is not a weight such as {{2}}"),
}


class ArffDecoder:
    def __init__(self, attributes: Sequence[Attribute], is_sparse: bool, reading: Reading) -> None:
        self._attributes = attributes
        self._names = unique(reading.respell(unique([attribute.name for attribute in attributes])))
        self._has_map = is_sparse and len(attributes) > MAX_DENSE_ATTRIBUTES
        self._columns: list[tuple[int, int, int]] = []
        """For each column: its attribute's index, its kind, and its row in that kind's grid."""
        self._counts = dict.fromkeys((tokens.UNUSED, tokens.NUMBER, tokens.NOMINAL, tokens.TEXT), 0)
        table, keys = np.zeros((len(attributes), 3), np.int64), list[str]()
        expected = {name.strip().casefold() for name in reading.expected}
        for at, (name, attribute) in enumerate(zip(self._names, attributes, strict=True)):
            may_be_sparse = self._has_map and name.strip().casefold() not in expected
            kind, place = _kind_of(name, attribute, may_be_sparse, reading), len(keys)
            if kind >= tokens.SPARSE_NUMBER:
                keys.append(f"{name}=?")  # A sparse feature that is absent is 0, so a missing one needs its own.
                keys += [name] if kind == tokens.SPARSE_NUMBER else [f"{name}={own}" for own in attribute.values[1:]]
            elif kind != tokens.UNUSED or not may_be_sparse:
                grid = min(kind, tokens.TEXT)
                place, self._counts[grid] = self._counts[grid], self._counts[grid] + 1
                self._columns.append((at, kind, place))
            table[at, tokens.KIND], table[at, tokens.PLACE] = kind, place
        self._keys, self._table = strings(keys), _with_values(table, attributes)
        self._values = {at: strings(attributes[at].values) for at, kind, _ in self._columns if kind == tokens.NOMINAL}
        dates = [at for at, kind, _ in self._columns if kind == tokens.TEXT and attributes[at].type == "date"]
        self._date_formats = {at: strptime_format(attributes[at].date_format, self._names[at]) for at in dates}

    @property
    def width(self) -> int:
        return max(len(self._columns), 1)

    def __call__(self, records: Records) -> Decoded:
        text, out = self._room_for(records)
        tokens.read_instances(self._table, text, records.offsets, np.full(len(self._names), -1, np.int32), out)
        faults = {row: Fault(row, "invalid_text", "the line is not UTF-8 text") for row in not_utf8(records)}
        for row in np.flatnonzero(out.problems[:, 0]).tolist():
            faults.setdefault(row, self._fault(row, text, *out.problems[row].tolist()))
        out.bounds[:, list(faults)] = NULL_BOUNDS

        numbers = side_by_side(to_arrow(out.numbers.ravel()), len(out.numbers))
        indices = side_by_side(to_arrow(out.nominals.ravel(), out.nominals.ravel() != MISSING), len(out.nominals))
        texts = side_by_side(to_strings(*join_spans(text, out.bounds)), len(out.bounds))
        columns = dict[str, pa.Array]()
        for at, kind, place in self._columns:
            if kind == tokens.NUMBER:
                column = numbers[place]
            elif kind == tokens.NOMINAL:
                column = pa.DictionaryArray.from_arrays(indices[place], self._values[at], safe=False)
            elif kind == tokens.UNUSED:
                column = pa.nulls(records.rows)
            else:
                column = self._as_declared(at, texts[place], faults)
            columns[self._names[at]] = column
        if self._has_map:
            count = out.entry_offsets[-1]
            keys, values = self._keys.take(to_arrow(out.keys[:count])), to_arrow(out.values[:count].copy())
            columns[""] = pa.MapArray.from_arrays(to_arrow(out.entry_offsets), keys, values)
        roles = {}
        if (weighted := out.weights == out.weights).any():
            columns[WEIGHT_COLUMN], roles["weight"] = to_arrow(out.weights, weighted), WEIGHT_COLUMN
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        return Decoded(batch, sorted(faults.values()), roles)

    def _room_for(self, records: Records) -> tuple[Bytes, Instances]:
        """The text, and grids filled with what an omitted value means: 0, the first nominal value, or missing."""
        rows, size, counts = records.rows, len(records.data), self._counts
        text, entries = padded(records.data), size // 2 * self._has_map
        text[size] = ord("0")  # The text of an omitted number whose spelling is kept.
        out = Instances(
            numbers=np.zeros((counts[tokens.NUMBER], rows)),
            nominals=np.zeros((counts[tokens.NOMINAL], rows), np.int32),
            bounds=np.full((counts[tokens.TEXT], rows, 2), NULL_BOUNDS, np.int32),
            keys=np.empty(entries, np.int32),
            values=np.empty(entries),
            entry_offsets=np.zeros(rows + 1, np.int32),
            weights=np.full(rows, math.nan),
            problems=np.empty((rows, 4), np.int64),
        )
        for at, kind, place in self._columns:
            if kind == tokens.SPELLED_NUMBER:
                out.bounds[place] = size, size + 1
            elif kind == tokens.NOMINAL and not self._attributes[at].values:
                out.nominals[place] = MISSING
        return text, out

    def _as_declared(self, at: int, texts: pa.StringArray, faults: dict[int, Fault]) -> pa.Array:
        attribute = self._attributes[at]
        if attribute.type == "string":  # As a dictionary it stays a category, even if it looks like a number.
            indices = to_arrow(np.arange(len(texts), dtype=np.int32), valid_of(texts))
            return pa.DictionaryArray.from_arrays(indices, texts, safe=False)
        if not (format := self._date_formats.get(at)):
            return texts
        written = texts.to_pylist()
        dates = {text: as_iso(text, format) for text in set(written) - {None}}
        for row, text in enumerate(written):
            if text is not None and dates[text] is None:
                detail = f"{quoted(attribute.name)} is {quoted(text)}, not a date like {quoted(attribute.date_format)}"
                faults.setdefault(row, Fault(row, "invalid_value", detail))
        return to_strings(*texts_of(strings([dates.get(text) or "" for text in written])), valid_of(texts))

    def _fault(self, row: int, text: Bytes, problem: int, number: int, start: int, stop: int) -> Fault:
        (reason, detail), width = _PROBLEMS[problem], len(self._names)
        name, found = quoted(self._names[min(number, width - 1)]), quoted(text[start:stop].tobytes().strip())
        return Fault(row, reason, detail.format(name=name, text=found, count=number, width=width))


class ArffCutter(LineCutter):
    """Passes over comments, and the headers of files joined to the first."""

    description, has_header = "ARFF", True

    def __init__(self, attributes: Sequence[Attribute], is_sparse: bool, reading: Reading) -> None:
        decoder = ArffDecoder(attributes, is_sparse, reading)
        super().__init__(decoder, reading.batch_size, decoder.width)
        self._attributes = attributes

    def count_preamble(self, preamble: bytes) -> Mapping[str, int]:
        marks = [line.strip()[:1] for line in preamble.removeprefix(codecs.BOM_UTF8).splitlines()]
        blank, comment = marks.count(b""), marks.count(b"%")
        return {"header": len(marks) - blank - comment, "blank": blank, "comment": comment}

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        frames = frame(data, final, self._max_rows)
        comments, declarations = rows_opening_with(b"%@", data, frames)
        left_out, declared = dict.fromkeys(comments, "comment"), self.state.get("declared", 0)
        for row in declarations:
            line = data[frames.starts[row] : frames.ends[row]].tobytes()
            if keyword := keyword_of(line):
                left_out[row] = "header"
            if keyword == "attribute" and self._is_attribute(line, declared):
                declared += 1
            elif keyword == "data" and declared == len(self._attributes):
                declared = 0
            elif keyword in ("attribute", "data"):
                if row:  # The rows above it are handed over before the error.
                    return self._cut_lines(data[: frames.ends[row - 1]], final)
                raise UsageError(f"a second ARFF header differs from the first at {quoted(line.strip())}; split it")
        self.state = {**self.state, "declared": declared}
        return self._piece(data, frames, left_out)

    def _is_attribute(self, line: bytes, index: int) -> bool:
        try:
            return [read_attribute(line)] == list(self._attributes[index : index + 1])
        except ValueError:
            return False


def _kind_of(name: str, attribute: Attribute, may_be_sparse: bool, reading: Reading) -> int:
    if not reading.wanted(name):
        return tokens.UNUSED
    if attribute.type == "numeric":
        plain = tokens.SPARSE_NUMBER if may_be_sparse else tokens.NUMBER
        return tokens.SPELLED_NUMBER if reading.verbatim(name) else plain
    if attribute.type == "nominal":  # A pattern in --features may match the name and not the keys that it would give.
        is_sparse = may_be_sparse and not reading.verbatim(name) and reading.wanted(f"{name}=")
        return tokens.SPARSE_NOMINAL if is_sparse else tokens.NOMINAL
    return tokens.TEXT


def _with_values(table: NDArray[np.int64], attributes: Sequence[Attribute]) -> Attributes:
    counts = np.array([len(attribute.values) for attribute in attributes])
    table[:, tokens.FIRST_VALUE] = np.cumsum(counts) - counts
    keys, owners = np.empty(counts.sum(), np.uint64), np.repeat(np.arange(len(counts)), counts)
    tokens.hash_values(*texts_of(strings([value for own in attributes for value in own.values])), owners, keys)
    return Attributes(table, table_of(keys, len(keys)))
