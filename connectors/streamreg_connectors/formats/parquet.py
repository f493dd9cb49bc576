"""Parquet files, as flat columns."""

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from streamreg_base.arrays import to_arrow, valid_of, values_of
from streamreg_base.errors import UsageError, printable
from streamreg_connectors.formats.cutter import BYTES_PER_COLUMN, MAX_CELLS, no_columns
from streamreg_connectors.formats.dialect import MAX_COLUMNS
from streamreg_connectors.formats.names import unique
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import Fault, Reading

logger = logging.getLogger(__name__)

MAX_VECTOR_LENGTH = 10_000
_BATCH_BYTES, _READ_BYTES = 3 << 20, 9 << 20
"""Reads are larger than batches, as each read must bring every column's dictionary back into the CPU cache."""
_READ_ROWS = 1 << 16
"""The most rows in one read: dictionary-encoded values may expand far beyond the row group's stated size."""
_UNNAMED_INDEX = re.compile(r"\A__index_level_\d+__\Z")
_POLARS_MARKS = b"_PL_CATEGORICAL", b"_PL_ENUM_VALUES"
_PLAIN_TYPES = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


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
        used = [_is_nested(f.type) or reading.wanted(name) for f, name in zip(fields, self._names, strict=True)]
        self._read = list({field.name: None for field, is_used in zip(fields, used, strict=True) if is_used})
        self._batch_bytes = min(max(_BATCH_BYTES, self._metadata.num_columns * BYTES_PER_COLUMN), _READ_BYTES)
        self.has_header = not any(_has_open_names(field.type) for field in fields)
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
        """Smaller parts if need be, since one long vector gives every row beside it as many cells."""
        if self.has_header or len(batch) == 1 or len(batch) * sum(map(_width, batch.columns)) <= MAX_CELLS:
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
            elif written in self._categorical and not _is_nested(read[written].type):
                flat += [(name, values.dictionary_encode()) for _, values in _flat(name, read[written], faults)]
            else:
                flat += _flat(name, read[written], faults)
        columns = [(pa.field(name, array.type), array) for name, array in flat if not _is_object_map(array.type)]
        if len(columns) < len(flat):
            objects = _as_objects({name: array for name, array in flat if _is_object_map(array.type)}, self._reading)
            columns += zip(objects.columns.schema, objects.columns.columns, strict=True)
            faults |= {fault.row: fault for fault in objects.faults}
        names = unique([field.name for field, _ in columns])
        schema = pa.schema([field.with_name(name) for (field, _), name in zip(columns, names, strict=True)])
        arrays = [array for _, array in columns]
        batch = pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else no_columns(len(batch))
        return Decoded(batch, [faults[row] for row in sorted(faults)])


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


def _flat(name: str, array: pa.Array, faults: dict[int, Fault]) -> Iterator[tuple[str, pa.Array]]:
    kind = array.type
    if kind.id in _PLAIN_TYPES:
        yield name, array
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _flat(name, array.storage, faults)
    elif pa.types.is_dictionary(kind):
        yield from _flat(name, array.dictionary_decode(), faults)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _flat(f"{name}.{field.name}", child, faults)
    elif pa.types.is_map(kind):
        yield name, array if _is_object_map(kind) else array.cast(pa.map_(pa.string(), pa.float64()), safe=False)
    elif _is_list(kind) and _is_text(kind.value_type):
        yield name, array.cast(pa.list_(pa.string()), safe=False)
    elif _is_list(kind):
        yield from _elements(name, array.cast(pa.large_list(kind.value_type)), faults)
    elif _is_text(kind):
        yield name, _text(array)
    elif pa.types.is_decimal(kind) or pa.types.is_time(kind):
        yield name, array.cast(pa.string())
    elif pa.types.is_date(kind):
        yield name, array.cast(pa.timestamp("ms"))
    elif pa.types.is_duration(kind):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        yield name, to_arrow(values_of(array, np.int64) / per_second, valid_of(array))
    else:
        yield name, array.cast(pa.float32()) if pa.types.is_float16(kind) else array


def _width(array: pa.Array) -> int:
    """An upper bound on the number of flat columns that it gives."""
    if isinstance(array.type, pa.BaseExtensionType):
        return _width(array.storage)
    if pa.types.is_struct(array.type):
        return sum(map(_width, array.flatten()))
    if not _is_list(array.type) or _is_text(array.type.value_type):
        return 1
    lengths = array.value_lengths().drop_null().cast(pa.int64())
    return min(int(values_of(lengths, np.int64).max(initial=0)), MAX_VECTOR_LENGTH) * _width(array.flatten())


def _elements(name: str, array: pa.LargeListArray, faults: dict[int, Fault]) -> Iterator[tuple[str, pa.Array]]:
    offsets = values_of(array.offsets, np.int64)
    lengths = np.diff(offsets) * valid_of(array)
    for row in np.flatnonzero(lengths > MAX_VECTOR_LENGTH).tolist():
        faults[row] = Fault(row, "too_large", f"{printable(name)} has more than {MAX_VECTOR_LENGTH:,} elements")
        lengths[row] = 0
    for index in range(lengths.max(initial=0)):
        yield from _flat(f"{name}.{index}", array.values.take(to_arrow(offsets[:-1] + index, lengths > index)), faults)


def _text(array: pa.Array) -> pa.StringArray:
    """Old writers mark text as bytes. Bytes that are no text, such as a UUID's, are spelled in hexadecimal."""
    cells = array.cast(pa.binary())  # Only a cast from bytes checks the text.
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([None if cell is None else _spelled(cell) for cell in cells.to_pylist()], pa.string())


def _spelled(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.hex()


def _damaged(rows: int, error: Exception) -> Decoded:
    detail = f"its Parquet row group cannot be read: {printable(str(error))}"
    return Decoded(no_columns(rows), [Fault(row, "damaged_file", detail) for row in range(rows)])


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def _is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind))


def _is_list(kind: pa.DataType) -> bool:
    return "list" in str(kind).partition("<")[0]


def _is_object_map(kind: pa.DataType) -> bool:
    """Whether it is a map of anything but numbers, which are sparse features."""
    numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return bool(pa.types.is_map(kind)) and not any(is_kind(kind.item_type) for is_kind in numeric)


def _has_open_names(kind: pa.DataType) -> bool:
    """Whether its flat columns are known only from its values."""
    if isinstance(kind, pa.BaseExtensionType):
        return _has_open_names(kind.storage_type)
    if pa.types.is_struct(kind):
        return any(_has_open_names(field.type) for field in kind)
    return _is_object_map(kind) or (_is_list(kind) and not _is_text(kind.value_type))
