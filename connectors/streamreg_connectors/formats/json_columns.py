"""Arranges named cells as Arrow columns: a column for each common name, and maps for the rest."""

import functools
import math
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_connectors.arrays import to_arrow, to_strings, view
from streamreg_connectors.compiled import compiled
from streamreg_connectors.errors import quoted
from streamreg_connectors.formats.json_cells import KIND, NAME, START, STOP, Cells
from streamreg_connectors.formats.json_layout import MAP_NAMES, NUMBERS, SETS, UNWANTED, Layout
from streamreg_connectors.formats.json_tokens import CLASH, FLOAT, MEMBER, SET, WHOLE
from streamreg_connectors.formats.spans import Bytes, Ints, append, i64
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import NESTED, Fault


def to_columns(cells: Cells, layout: Layout, faults: list[Fault]) -> Decoded:
    rows = cells.rows
    number_count, text_count, set_count = map(len, layout.columns)
    places = np.full(len(layout.types), -1, np.int32)
    places[[number for columns in layout.columns for number in columns.values()]] = np.arange(
        number_count + text_count + set_count
    )
    numbers, grid = np.empty(number_count * rows), np.empty((text_count + set_count) * rows, np.int32)
    others = np.empty(len(cells.table), np.int32)
    arguments = (layout.types, places, number_count, numbers, grid, others)
    others = others[: _place(cells.table, cells.numbers, cells.row_offsets, *arguments)]
    # The columns of one type are slices of one array, as each new array costs microseconds.
    arrays = _slices(to_arrow(numbers, numbers == numbers), number_count, rows)
    if text_count:
        arrays += _slices(_texts(cells, grid[: text_count * rows]), text_count, rows)
    if set_count:
        arrays += _slices(_sets(cells, grid[text_count * rows :]), set_count, rows)
    names = [name for columns in layout.columns for name in columns]
    if len(others):
        maps = dict(_maps(cells, layout.types, others))
        fields = [pa.field(name, array.type) for name, array in zip(names, arrays, strict=True)]
        fields += [pa.field(name, array.type, metadata=NESTED) for name, array in maps.items()]
        batch = pa.RecordBatch.from_arrays([*arrays, *maps.values()], schema=pa.schema(fields))
    elif arrays:
        batch = pa.RecordBatch.from_arrays(arrays, names)
    else:
        batch = pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
    by_row = {fault.row: fault for fault in (*_clashes(cells, layout), *cells.faults, *faults)}
    return Decoded(batch, sorted(by_row.values()))


def _slices(array: pa.Array, count: int, rows: int) -> list[pa.Array]:
    return [array.slice(column * rows, rows) for column in range(count)]


def _clashes(cells: Cells, layout: Layout) -> Iterator[Fault]:
    if cells.kinds.max() >= CLASH:
        found = np.flatnonzero(cells.table[:, KIND] == CLASH)
        for row, name in zip(cells.rows_of(found).tolist(), cells.table[found, NAME].tolist(), strict=True):
            if layout.types[name] != UNWANTED:
                yield Fault(row, "duplicate_field", f"two keys have the dotted name {quoted(layout.names[name])}")


def _maps(cells: Cells, name_types: Ints, others: Ints) -> Iterator[tuple[str, pa.Array]]:
    names = cells.table[others, NAME]
    types = np.where(cells.table[others, KIND] == SET, SETS, name_types[names])
    for which, map_name in enumerate(MAP_NAMES):
        chosen = types == which
        if not chosen.any():
            continue
        entries, keys = others[chosen], names[chosen]
        key_texts = to_strings(*_gather(cells.name_data, cells.name_offsets[keys], cells.name_offsets[keys + 1] - 1))
        values = to_arrow(cells.numbers[entries]) if which == NUMBERS else (_texts, _sets)[which - 1](cells, entries)
        offsets = np.searchsorted(entries, cells.row_offsets).astype(np.int32)
        yield map_name, pa.MapArray.from_arrays(to_arrow(offsets), key_texts, values)


def _texts(cells: Cells, chosen: Ints) -> pa.Array:
    """The chosen cells as text, where -1 is a null."""
    data = cells.data
    starts, stops, unspelled = _spans(cells.table, chosen)
    if len(unspelled):
        packed, _ = _gather(data, starts[unspelled], stops[unspelled])
        values = msgspec.msgpack.decode(b"\xdd" + len(unspelled).to_bytes(4) + packed.tobytes())
        spelled = msgspec.json.encode(values)
        if b"n" in spelled:  # JSON has null for an infinity.
            spelled = msgspec.json.encode([msgspec.Raw(str(v)) if math.isinf(v) else v for v in values])
        spellings = view(spelled[1:-1] + b",", np.uint8)
        ends = np.flatnonzero(spellings == ord(",")) + len(data)
        starts[unspelled[0]], starts[unspelled[1:]], stops[unspelled] = len(data), ends[:-1] + 1, ends
        data = np.concatenate((data, spellings))
    return to_strings(*_gather(data, starts, stops), chosen >= 0)


def _sets(cells: Cells, chosen: Ints) -> pa.Array:
    present = chosen >= 0
    sizes = np.zeros(len(chosen), np.int32)
    sizes[present] = cells.numbers[chosen[present]]
    offsets = np.zeros(len(chosen) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    members = np.repeat(chosen + 1 - offsets[:-1], sizes) + np.arange(offsets[-1], dtype=np.int32)
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.list_(pa.string()), len(chosen), buffers, children=[_texts(cells, members)])


def _gather(data: Bytes, starts: Ints, stops: Ints) -> tuple[Bytes, Ints]:
    joined, offsets = np.empty(np.add.reduce(stops - starts), np.uint8), np.empty(len(starts) + 1, np.int32)
    _join(view(data.data, np.uint8), starts, stops, joined, offsets)
    return joined, offsets


@compiled
def _place(
    table: Ints,
    values: NDArray[np.float64],
    offsets: Ints,
    types: Ints,
    places: Ints,
    number_count: int,
    numbers: NDArray[np.float64],
    grid: Ints,
    others: Ints,
) -> int:
    """Fill the number columns, end to end; likewise the other columns with cells; and list and count the rest."""
    rows, count = len(offsets) - 1, 0
    numbers[:], grid[:] = np.nan, -1
    for row in range(rows):
        for cell in range(np.uint32(offsets[row]), np.uint32(offsets[row + 1])):
            name, kind = np.uint32(table[cell, NAME]), table[cell, KIND]
            place = places[name]
            if kind & (MEMBER | CLASH) or types[name] == UNWANTED:
                continue
            if place < 0 or (kind == SET and types[name] != SETS):
                others[count] = cell
                count += 1
            elif place < number_count:
                numbers[np.uint64(place * rows + row)] = values[cell]
            else:
                grid[np.uint64((place - number_count) * rows + row)] = cell
    return count


@functools.partial(compiled, allocates=True)
def _spans(table: Ints, chosen: Ints) -> tuple[Ints, Ints, Ints]:
    """Where the chosen cells start and stop, and which of them are numbers with no text."""
    starts, stops = np.zeros(len(chosen), np.int32), np.zeros(len(chosen), np.int32)
    unspelled, count = np.empty(len(chosen), np.int32), 0
    for index, cell in enumerate(chosen):
        if cell >= 0:
            starts[index], stops[index] = table[cell, START], table[cell, STOP]
            if table[cell, KIND] & (FLOAT | WHOLE):
                unspelled[count] = index
                count += 1
    return starts, stops, unspelled[:count]


@compiled
def _join(data: Bytes, starts: Ints, stops: Ints, joined: Bytes, offsets: Ints) -> None:
    offsets[0] = end = 0
    for index in range(len(starts)):
        offsets[index + 1] = end = append(data, i64(starts[index]), i64(stops[index]), joined, end)
