"""Splits a table's rows into columns of text. Each row is split, and judged, by itself.

pyarrow's CSV reader is not used. It fails a whole chunk for one bad row and knows no runs of spaces, so it needs a
splitter like this one in front of it; and this one alone is faster. The tests hold it equal to Python's `csv`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg_connectors.arrays import to_strings
from streamreg_connectors.compiled import compiled, jitable
from streamreg_connectors.formats.framing import (
    CR,
    LF,
    QUOTE,
    SPACE,
    Bytes,
    byte_at,
    find,
    next_cell,
    scan_cell,
    separates,
)
from streamreg_connectors.records import Records

FINE, UNCLOSED, NOT_TEXT, TOTALS = 0, -1, -2, -3
"""A row's verdict. A positive one is the wrong number of cells that it has."""

_BLOCK, _SPAN, _RUN = 16, 64, 12
"""Bytes that are copied at once, bytes that are searched at once, and bounds that are noted at once."""
_Int32s = NDArray[np.int32]


def split_rows(
    records: Records, delimiter: str, width: int, used: Sequence[int], verdicts: NDArray[np.int64]
) -> list[pa.StringArray]:
    """The `used` columns. Rows whose verdict is or becomes other than `FINE` get empty cells."""
    size, rows = len(records.data), records.rows
    text, out = np.empty(size + _SPAN, np.uint8), np.empty(size + _BLOCK, np.uint8)
    text[:size] = records.data
    # A row with too many cells runs over into the next one's bounds, by at most its length.
    bounds = np.empty(rows * (width + 1) + np.diff(records.offsets).max(initial=0) + 1 + _RUN, np.int32)
    offsets, starts = np.empty((len(used), rows + 1), np.int32), np.zeros(len(used) + 1, np.int64)
    columns = np.array(used, np.int64)
    _split(text, records.offsets, ord(delimiter), width, verdicts, bounds, columns, out, offsets, starts)
    return [to_strings(out[start:end], ends) for start, end, ends in zip(starts, starts[1:], offsets, strict=False)]


@intrinsic  # type: ignore[untyped-decorator]
def _copy_block(_: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """One move of `_BLOCK` bytes, which costs less than a loop over the few that are wanted."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(index: int) -> Any:
            array = context.make_array(signature.args[index])(context, builder, arguments[index])
            byte = builder.gep(array.data, [arguments[index + 1]])
            return builder.bitcast(byte, ir.IntType(8 * _BLOCK).as_pointer())

        builder.store(builder.load(address(0), align=1), address(2), align=1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _matches(_: Any, text: Any, start: Any, byte: Any) -> Any:
    """Bit i says whether `text[start + i]` is `byte`, for `_SPAN` bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        span = ir.VectorType(ir.IntType(8), _SPAN)
        first = builder.gep(context.make_array(text)(context, builder, arguments[0]).data, [arguments[1]])
        wanted = builder.insert_element(span(None), builder.trunc(arguments[2], span.element), ir.IntType(32)(0))
        wanted = builder.shuffle_vector(wanted, wanted, ir.VectorType(ir.IntType(32), _SPAN)(None))
        found = builder.icmp_unsigned("==", builder.load(builder.bitcast(first, span.as_pointer()), align=1), wanted)
        return builder.bitcast(found, ir.IntType(_SPAN))

    return types.uint64(text, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _count_ones(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@jitable
def _bound_plain(text: Bytes, start: int, end: int, delimiter: int, bounds: _Int32s, first: int) -> int:
    """Note where each cell ends, and return their number."""
    slot = np.uint64(first + 1)
    for at in range(start, end, _SPAN):
        found = _matches(text, at, delimiter) & (~np.uint64(0) >> np.uint64(max(at + _SPAN - end, 0)))
        count = _count_ones(found)
        for done in range(0, count, _RUN):  # Past the last one it writes what is never read, and mispredicts less.
            for step in range(_RUN):
                bounds[slot + np.uint64(done + step)] = at + _count_ones(~found & (found - np.uint64(1)))
                found &= found - np.uint64(1)
        slot += np.uint64(count)
    bounds[slot] = end
    return np.int64(slot) - first  # type: ignore[return-value]


@jitable
def _bound_spaced(text: Bytes, start: int, end: int, bounds: _Int32s, first: int) -> int:
    """The same for runs of spaces and tabs, which are squeezed to one."""
    slot, size, inside = np.uint64(first + 1), start, False
    for at in range(start, end):
        byte = byte_at(text, at)
        gap = separates(byte, SPACE)
        text[np.uint64(size)] = byte
        bounds[slot] = size
        slot += np.uint64(gap & inside)
        size += inside | (not gap)
        inside = not gap
    bounds[slot] = size
    return np.int64(slot) - first - (not inside)  # type: ignore[return-value]


@jitable
def _bound_quoted(text: Bytes, start: int, end: int, delimiter: int, bounds: _Int32s, first: int) -> int:
    """The same for any row. Its quotes are taken out in place."""
    at, size, cells = start, start, 0
    while delimiter == SPACE and at < end and separates(text[at], SPACE):
        at += 1
    while at < end or (at == end and delimiter != SPACE):
        at, stop, closing = scan_cell(text, at, end, delimiter)
        if closing == end:
            return UNCLOSED
        dropped = False
        for source in range(at + (closing > 0), stop):
            byte = byte_at(text, source)
            text[np.uint64(size)] = byte
            dropped = (byte == QUOTE) & (source <= closing) & (closing > 0) & (not dropped)
            size += not dropped
        cells += 1
        bounds[first + cells] = size
        size += 1
        at = next_cell(text, stop, end, delimiter)
    return cells


@compiled
def _split(
    text: Bytes,
    row_offsets: NDArray[np.int64],
    delimiter: int,
    width: int,
    verdicts: NDArray[np.int64],
    bounds: _Int32s,
    used: NDArray[np.int64],
    out: Bytes,
    offsets: _Int32s,
    starts: NDArray[np.int64],
) -> None:
    """Cell c of row r lies strictly between `bounds[r * (width + 1) + c]` and the next bound."""
    quote = -1
    for row in range(len(verdicts)):
        start, end, first = row_offsets[row], row_offsets[row + 1] - 1, row * (width + 1)
        end -= text[end] == LF and end > start and text[end - 1] == CR
        if quote < start:
            quote = find(text, QUOTE, start, row_offsets[-1])
        bounds[first] = start - 1
        if quote < end:
            cells = _bound_quoted(text, start, end, delimiter, bounds, first)
        elif delimiter == SPACE:
            cells = _bound_spaced(text, start, end, bounds, first)
        else:
            cells = _bound_plain(text, start, end, delimiter, bounds, first)
        fits = cells >= width
        for cell in range(first + width, first + cells):
            for at in range(bounds[cell] + 1, bounds[cell + 1]):
                fits &= text[at] == SPACE
        if verdicts[row] == FINE and not fits:
            verdicts[row] = cells or 1
        if verdicts[row] != FINE:
            for cell in range(width + 1):
                bounds[first + cell] = cell - 1
    for column in range(len(used)):
        size, slot = 0, np.uint64(used[column])
        offsets[column, 0] = 0
        for row in range(len(verdicts)):
            start, end = bounds[slot] + 1, bounds[slot + np.uint64(1)]
            at = starts[column] + size
            _copy_block(text, min(start, len(text) - _BLOCK), out, at)
            for done in range(_BLOCK, end - start, _BLOCK):
                _copy_block(text, start + done, out, at + done)
            size += end - start
            offsets[np.uint64(column), np.uint64(row + 1)] = size
            slot += np.uint64(width + 1)
        starts[column + 1] = starts[column] + size
