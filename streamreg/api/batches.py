"""Dicts, arrays and data frames as the batches that a source would deliver."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import strings, to_arrow
from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.formats.grouping import ungrouped_column
from streamreg_connectors.formats.json_events import decode_events
from streamreg_connectors.formats.json_writing import plain
from streamreg_connectors.source import Batch, Reading

_CELLS, _MIN_ROWS = 1 << 18, 2048
"""A batch is small enough to stay in the cache, and long enough to pay for the work on each column."""

SCALARS = frozenset({float, int, str, bool, type(None)})

Column: TypeAlias = pa.Array | pa.ChunkedArray | NDArray[Any]


def batch_of(events: Sequence[Any], reading: Reading, first: int = 1) -> Batch:
    """Dicts as a batch. In messages and outputs they are numbered from `first`."""
    columns, faults, _ = decode_events(events, reading)
    return Batch(columns, numbered(first, len(events)), lambda row: _as_json(events[row]), faults)


def numbered(first: int, count: int) -> dict[str, pa.Array]:
    return {"item": to_arrow(np.arange(first, first + count))}


def batches_of(table: Any, reading: Reading, is_dense: Callable[[int], bool]) -> Iterator[Batch]:
    """`is_dense` says whether a sparse matrix of some width is read like an array."""
    if holds_dicts(table):
        return (batch_of(table[rows], reading, rows.start + 1) for rows in slices(len(table), 32, reading.batch_size))
    if hasattr(table, "tocsr"):
        return _sparse_batches(table.tocsr(), reading, is_dense(table.shape[-1]))
    if library_of(table) == "pandas" and table.ndim == 2:
        return batches_of_columns([(name, _from_pandas(series)) for name, series in table.items()], len(table), reading)
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        table = pa.table(table)
        return batches_of_columns(list(zip(table.column_names, table.columns, strict=True)), len(table), reading)
    array = np.array(table, object) if isinstance(table, list | tuple) else np.asanyarray(table)
    if array.dtype.names and array.ndim == 1:
        return batches_of_columns([(name, array[name]) for name in array.dtype.names], len(array), reading)
    if array.ndim != 2:
        found = f"has the shape {array.shape}" if array.ndim else f"is of type {type(table).__name__}"
        raise UsageError(f"X {found}; give rows by columns, a data frame or a list of dicts")
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    return batches_of_columns(list(enumerate(array.T)), len(array), reading)


def holds_dicts(table: Any) -> bool:
    return isinstance(table, list | tuple) and (not table or isinstance(table[0], Mapping))


def column_names(table: Any) -> Sequence[object]:
    """Of a data frame, an Arrow table or an array, as it has them. A batch may lack those that are not used."""
    if type(table) is np.ndarray and table.ndim == 2:
        return range(table.shape[1])
    return list(getattr(table, "column_names" if library_of(table) == "pyarrow" else "columns", ()))


def with_role(batch: Batch, role: str, name: str | None, values: pa.Array) -> Batch:
    """The batch with its targets or weights, which replace any column of the `name` that the options give them."""
    columns = batch.columns
    if name is None:
        name = {"target": "y", "weight": "w"}[role]
        while name in columns.schema.names:
            name += "'"
    elif name in columns.schema.names:
        columns = columns.drop_columns([name])
    return dataclasses.replace(batch, columns=columns.append_column(name, values), roles={**batch.roles, role: name})


def number_column(values: NDArray[Any]) -> pa.Array:
    """A copy, which leaves the user free to change the array."""
    if values.dtype.kind == "b":
        return to_arrow(values.view(np.uint8)).cast(pa.bool_())
    return to_arrow(values.astype(np.float64 if values.dtype.kind == "f" else values.dtype.newbyteorder("=")))


def library_of(table: object) -> str:
    """Tells whose table this is without importing any of them."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(table).__mro__)
    return next((library for library in libraries if library in ("pandas", "polars", "pyarrow")), "numpy")


def slices(rows: int, width: int, most: int) -> Iterator[slice]:
    step = min(max(_CELLS // max(width, 1), _MIN_ROWS), most)
    return itertools.starmap(slice, itertools.pairwise([*range(0, rows, step), rows]))


def batches_of_columns(named: Sequence[tuple[object, Column]], length: int, reading: Reading) -> Iterator[Batch]:
    columns = {str(name): column for name, column in named}
    _refuse_twins([str(name) for name, _ in named])
    for rows in slices(length, len(columns), reading.batch_size):
        fields, arrays, objects = [], [], {}
        for name, column in columns.items():
            if (array := _flat(column[rows], reading.verbatim(name))) is not None:
                array = ungrouped_column(name, array, reading)
                fields.append(pa.field(name, array.type))
                arrays.append(array)
            else:
                objects[name] = _objects(column[rows])
        batch = Batch(no_columns(rows.stop - rows.start), {}, lambda _: b"")
        if objects:  # Whatever a cell holds, it is read as it would be in a dict.
            events = [dict(zip(objects, row, strict=True)) for row in zip(*objects.values(), strict=True)]
            batch = batch_of(events, reading)
            fields += batch.columns.schema
            arrays += batch.columns.columns
            _refuse_twins([field.name for field in fields])
        if arrays:
            batch = dataclasses.replace(batch, columns=pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)))
        yield batch


def _sparse_batches(matrix: Any, reading: Reading, dense: bool) -> Iterator[Batch]:
    if matrix.ndim != 2:
        raise UsageError(f"X has the shape {matrix.shape}; give rows by columns")
    length, width = matrix.shape
    for rows in slices(length, width if dense else matrix.nnz // max(length, 1), reading.batch_size):
        part = matrix[rows].astype(np.float64)
        if dense:
            yield from batches_of_columns(list(enumerate(part.toarray(order="F").T)), part.shape[0], reading)
        else:
            part.sum_duplicates()
            names = to_arrow(part.indices).cast(pa.string())
            entries = pa.MapArray.from_arrays(to_arrow(part.indptr.astype(np.int32)), names, to_arrow(part.data))
            yield Batch(pa.RecordBatch.from_arrays([entries], [""]), {}, lambda _: b"")


def _from_pandas(series: Any) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    with contextlib.suppress(pa.ArrowException, TypeError, UnicodeError):
        if series.dtype.name == "category" and series.cat.categories.dtype.kind == "O":  # Mixed, or pd.cut's ranges.
            codes, names = series.cat.codes.to_numpy(), series.cat.categories
            is_ranges = names.dtype.name.startswith(("interval", "period"))
            if is_ranges or all(isinstance(name, str | int | float) for name in names):
                texts = [_as_json(name) if isinstance(name, int | float) else plain(name, 0) for name in names]
                return pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), strings(texts))
        # Arrow would guess one type for a column of objects, and so make 1.0 of a 1 beside a 2.5.
        return pa.array(series, pa.string() if series.dtype == object else None)
    return np.asarray(series)


def _flat(column: Column, verbatim: bool) -> pa.Array | None:
    """The column as numbers, times or text, or None if its cells are anything else.

    Arrow spells a time otherwise than Python does, which matters only if the column is read `verbatim`.
    """
    if isinstance(column, np.ndarray):
        is_plain = column.dtype.kind in "biuf" and column.ndim == 1 and not np.ma.isMaskedArray(column)
        return number_column(column) if is_plain else None
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(array.type):
        values = _flat(array.dictionary, verbatim)
        return None if values is None else pa.DictionaryArray.from_arrays(array.indices, values)
    if array.type in (pa.string(), pa.large_string(), pa.string_view()):
        return array.cast(pa.string())
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return None if verbatim else array
    kinds = pa.types.is_integer, pa.types.is_boolean, pa.types.is_null
    return array if any(is_kind(array.type) for is_kind in kinds) else None


def _objects(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column) if column.dtype.kind in "mM" else column.tolist()
    return column.to_pylist(maps_as_pydicts="lossy")  # type: ignore[no-any-return]


def _refuse_twins(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        twin = next(name for name, after in itertools.pairwise(sorted(names)) if name == after)
        raise UsageError(f"X has two columns called {quoted(twin)}; rename one")


def _as_json(event: object) -> bytes:
    try:
        return msgspec.json.encode(event, enc_hook=str)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return ascii(event).encode()
