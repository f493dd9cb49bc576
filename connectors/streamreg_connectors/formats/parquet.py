"""Reads a Parquet file's row groups as batches of bounded size."""

import contextlib
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.formats.cutter import MAX_CELLS, no_columns
from streamreg_connectors.formats.dialect import MAX_COLUMNS
from streamreg_connectors.formats.grouping import ungrouped_column
from streamreg_connectors.formats.names import unique
from streamreg_connectors.formats.parquet_columns import (
    flat_columns,
    flat_width,
    has_unknown_columns,
    is_nested,
    is_object_map,
)
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import Fault, Reading

logger = logging.getLogger(__name__)

_BYTES_PER_COLUMN = 2048
"""Each column of a batch has a fixed cost, so a wide table takes larger batches."""
_BATCH_BYTES, _READ_BYTES = 3 << 20, 9 << 20
"""Reads are larger than batches, as each read must bring every column's dictionary back into the CPU cache."""
_READ_ROWS = 1 << 16
"""The most rows in one read: dictionary-encoded values may expand far beyond the row group's stated size."""
_UNNAMED_INDEX = re.compile(r"\A__index_level_\d+__\Z")
_POLARS_MARKS = b"_PL_CATEGORICAL", b"_PL_ENUM_VALUES"


class RowRange(NamedTuple):
    """Consecutive rows of a file that are not yet decoded."""

    first: int
    size: int
    decode: Callable[[], Decoded]
    raw: Callable[[int], bytes]


class ParquetReader:
    def __init__(self, file: pa.NativeFile, reading: Reading) -> None:
        self._file, self._reading = file, reading
        try:
            self._metadata = pyarrow.parquet.read_metadata(file)
            schema = self._metadata.schema.to_arrow_schema()
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"it is unfinished or damaged Parquet ({printable(str(error))})") from None
        if self._metadata.num_columns > MAX_COLUMNS:
            raise UsageError(f"it has {self._metadata.num_columns:,} columns, and the limit is {MAX_COLUMNS:,}")
        fields = [field for field in schema if not _holds_row_numbers(field)]
        if len(fields) < len(schema):
            _tell_of_row_numbers()
        self._written = unique([field.name for field in fields])
        self._names = unique(reading.respell(unique([_UNNAMED_INDEX.sub("index", name) for name in self._written])))
        self._categorical = _declared_categorical(schema)
        # A nested column's flat names are known only from its values.
        used = [is_nested(f.type) or reading.wanted(name) for f, name in zip(fields, self._names, strict=True)]
        self._read = list({field.name: None for field, is_used in zip(fields, used, strict=True) if is_used})
        self._batch_bytes = min(max(_BATCH_BYTES, self._metadata.num_columns * _BYTES_PER_COLUMN), _READ_BYTES)
        self.has_header = not any(has_unknown_columns(field.type) for field in fields)
        # Some writers leave the file's own count at 0.
        self.rows: int = sum(self._metadata.row_group(at).num_rows for at in range(self._metadata.num_row_groups))

    def read(self, start: int) -> Iterator[RowRange]:
        """The rows from `start` on. Small row groups are left for `decode` to read, so that they run in parallel."""
        first = 0
        for index in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(index)
            end = first + group.num_rows
            size = max(group.total_byte_size, 8 * group.num_rows * group.num_columns, 1)
            step = max(1, min(self._reading.batch_size, group.num_rows * self._batch_bytes // size))
            if first >= start and 0 < group.num_rows <= step and self.has_header:
                yield self._rows(first, group.num_rows, self._batches(index, step))
            elif end > max(first, start):
                most = min(group.num_rows * _READ_BYTES // size, _READ_ROWS)
                batches = self._batches(index, step * max(1, most // step))
                yield from self._stream(batches, step, range(first, end), start)
            first = end

    def _stream(self, batches: Iterator[pa.RecordBatch], step: int, group: range, start: int) -> Iterator[RowRange]:
        first, end = group.start, group.stop
        try:
            for batch in batches:
                for at in range(max(start - first, 0), len(batch), step):
                    for row, part in self._bounded(first + at, batch.slice(at, step)):
                        yield self._rows(row, len(part), iter([part]))
                first += len(batch)
        except (pa.ArrowException, OSError) as error:
            for row in range(max(first, start), end, step):
                damaged = _damaged(min(step, end - row), error)
                yield RowRange(row, len(damaged.faults), lambda damaged=damaged: damaged, lambda _: b"")  # type: ignore[misc]

    def _bounded(self, first: int, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Halve a batch until it has few enough cells: one long list gives all its rows a column for each element."""
        if self.has_header or len(batch) == 1 or len(batch) * sum(map(flat_width, batch.columns)) <= MAX_CELLS:
            yield first, batch
        else:
            half = len(batch) // 2
            yield from self._bounded(first, batch.slice(0, half))
            yield from self._bounded(first + half, batch.slice(half))

    def _batches(self, group: int, step: int) -> Iterator[pa.RecordBatch]:
        file = pyarrow.parquet.ParquetFile(
            self._file, metadata=self._metadata, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
        )
        yield from file.iter_batches(step, [group], self._read, use_threads=False)

    def _rows(self, first: int, count: int, batches: Iterator[pa.RecordBatch]) -> RowRange:
        read: list[pa.RecordBatch] = []

        def decode() -> Decoded:
            try:
                read.extend(batches)
                return self._flatten(read[0] if len(read) == 1 else pa.concat_batches(read))
            except (pa.ArrowException, OSError) as error:
                return _damaged(count, error)

        def raw(row: int) -> bytes:
            try:
                return msgspec.json.encode(pa.Table.from_batches(read).slice(row, 1).to_pylist()[0], enc_hook=str)
            except (ValueError, OverflowError, IndexError):  # The row is damaged, or holds a date that Python cannot.
                return b""

        return RowRange(first, count, decode, raw)

    def _flatten(self, batch: pa.RecordBatch) -> Decoded:
        faults: dict[int, Fault] = {}
        read = dict(zip(unique(batch.schema.names), batch.columns, strict=True))
        flat: list[tuple[str, pa.Array]] = []
        for written, name in zip(self._written, self._names, strict=True):
            if written not in read:
                flat.append((name, pa.nulls(len(batch))))
            elif written in self._categorical and not is_nested(read[written].type):
                flat += [(name, values.dictionary_encode()) for _, values in flat_columns(name, read[written], faults)]
            else:
                flat += itertools.starmap(self._as_read, flat_columns(name, read[written], faults))
        columns = [(pa.field(name, array.type), array) for name, array in flat if not is_object_map(array.type)]
        if len(columns) < len(flat):
            objects = _as_objects({name: array for name, array in flat if is_object_map(array.type)}, self._reading)
            columns += zip(objects.columns.schema, objects.columns.columns, strict=True)
            faults |= {fault.row: fault for fault in objects.faults}
        names = unique([field.name for field, _ in columns])
        schema = pa.schema([field.with_name(name) for (field, _), name in zip(columns, names, strict=True)])
        arrays = [array for _, array in columns]
        batch = pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else no_columns(len(batch))
        return Decoded(batch, [faults[row] for row in sorted(faults)])

    def _as_read(self, name: str, array: pa.Array) -> tuple[str, pa.Array]:
        is_decimal = pa.types.is_decimal(array.type)
        return name, array.cast(pa.string()) if is_decimal else ungrouped_column(name, array, self._reading)


def _holds_row_numbers(field: pa.Field) -> bool:
    """pandas stores an unnamed index as a column. Row numbers say nothing of new rows, but times or words may."""
    return bool(_UNNAMED_INDEX.match(field.name) and pa.types.is_integer(field.type))


@functools.cache
def _tell_of_row_numbers() -> None:
    """Once, however many files there are."""
    logger.info("An unnamed pandas index of integers is taken for row numbers, and is left out.")


def _declared_categorical(schema: pa.Schema) -> set[str]:
    """The columns that pandas or Polars wrote from categories. A dictionary encoding alone only saves space."""
    names = {field.name for field in schema if any(key.startswith(_POLARS_MARKS) for key in field.metadata or ())}
    with contextlib.suppress(ValueError, LookupError, TypeError):  # It is free text, which any writer may fill.
        columns = schema.pandas_metadata["columns"]
        names |= {own.get("field_name", own["name"]) for own in columns if own["pandas_type"] == "categorical"}
    return names


def _as_objects(maps: dict[str, pa.Array], reading: Reading) -> Decoded:
    """Maps read as the JSON objects that they stand for, so that each key gives columns of its own."""
    from streamreg_connectors.formats.json_events import decode_events

    return decode_events(pa.record_batch(maps).to_pylist(maps_as_pydicts="lossy"), reading)


def _damaged(rows: int, error: Exception) -> Decoded:
    detail = f"its Parquet row group cannot be read: {printable(str(error))}"
    return Decoded(no_columns(rows), [Fault(row, "damaged_file", detail) for row in range(rows)])
