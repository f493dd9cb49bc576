"""Reads a Parquet file or pipe."""

import bisect
import functools
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from streamreg_base.arrays import to_arrow
from streamreg_connectors.files.content import PARQUET
from streamreg_connectors.files.reader import Decode, Reader, batch_of, no_rows
from streamreg_connectors.formats.cutter import CHUNK_BYTES
from streamreg_connectors.formats.parquet import ParquetReader
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import Batch

_SMALLEST_BYTES = 12
_FIRST_BYTES = 4096
_AT_ONCE_BYTES = 16 << 20
"""A larger file is checksummed as its row groups are read, so that learning need not wait for all of it."""


class ParquetFileReader(Reader):
    _progress = 0.0

    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        content, file = self.content, self._open(growing)
        if file is None:
            return
        parquet = ParquetReader(file, self._reading)
        size, total = file.size(), parquet.rows
        firsts, starts = _row_groups(file) if size > _AT_ONCE_BYTES and content.is_plain else ([], [])
        self._fingerprint.first = self._fingerprint.first or min(size, _FIRST_BYTES)

        def move_to(row: int) -> None:
            self._state |= {"line": row, "rows": row}
            self._progress, self._done = row / max(total, 1), row == total
            self.unread = 0 if self._done else round(size * (1 - self._progress))
            if content.regular:
                following = bisect.bisect_left(firsts, row)
                end = starts[following] if following < len(starts) and not self._done else size
                self._fingerprint.read_to(content, max(end, self._fingerprint.first))

        start, stop = (min(max(row, self.rows), total) for row in (self.known.start, self.known.stop))
        yield from self._read_rows(parquet, range(self.rows, start), move_to)
        if start < stop:
            move_to(stop)
            yield functools.partial(no_rows, {"already_read": stop - start})
        yield from self._read_rows(parquet, range(stop, total), move_to)
        if not self._done:
            move_to(total)
            yield no_rows

    def first_mark(self, final: bool, growing: bool) -> int | None:
        if (file := self._open(growing)) is None:
            return None
        self._fingerprint.first = min(file.size(), _FIRST_BYTES)
        self._fingerprint.read_to(self.content, self._fingerprint.first)
        return next(iter(self._fingerprint.marks), None)

    @property
    def may_grow(self) -> bool:
        return False

    @property
    def progress(self) -> float:
        return self._progress

    def _read_rows(self, parquet: ParquetReader, span: range, move_to: Callable[[int], None]) -> Iterator[Decode]:
        for rows in parquet.read(span.start) if span else ():
            end = min(rows.first + rows.size, span.stop)
            move_to(end)
            yield functools.partial(
                _decode, self.path, rows.decode, rows.raw, range(rows.first, end), parquet.has_header
            )
            if end == span.stop:
                break

    def _open(self, growing: bool) -> pa.NativeFile | None:
        """None for a file whose footer is still to come."""
        self.stamp = self.content.stamp()
        file = self._random_access()
        size = file.size()
        return None if growing and (size < _SMALLEST_BYTES or file.read_at(4, size - 4) != PARQUET) else file

    def _random_access(self) -> pa.NativeFile:
        """Parquet is read from its end, so a pipe or a compressed file is first copied to a temporary one."""
        content = self.content
        if content.is_plain:
            return pa.OSFile(f"/dev/fd/{content.file.fileno()}")
        content.seek(0)
        with tempfile.NamedTemporaryFile(prefix="streamreg-") as copy:
            while not (content.ended or content.damage) or content.peek(1):
                content.wait(0.1)
                copy.write(content.read(CHUNK_BYTES))
            copy.flush()
            return pa.OSFile(copy.name)


def _row_groups(file: pa.NativeFile) -> tuple[list[int], list[int]]:
    """The first row and the first byte of each row group. Empty if they are not stored in order."""
    metadata, firsts, starts, row = pyarrow.parquet.read_metadata(file), [], [], 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.num_rows and group.num_columns:
            firsts.append(row)
            starts.append(group.column(0).dictionary_page_offset or group.column(0).data_page_offset)
        row += group.num_rows
    return (firsts, starts) if starts == sorted(starts) else ([], [])


def _decode(
    path: str, decode: Callable[[], Decoded], raw: Callable[[int], bytes], rows: range, has_header: bool
) -> Batch:
    """`decode` may give more rows than these, after them."""
    decoded, count = decode(), len(rows)
    if count < decoded.columns.num_rows:
        faults = [fault for fault in decoded.faults if fault.row < count]
        decoded = decoded._replace(columns=decoded.columns.slice(0, count), faults=faults)
    origin = {"file": path, "row": to_arrow(np.arange(rows.start + 1, rows.stop + 1))}
    return batch_of(decoded, origin, raw, has_header, {})
