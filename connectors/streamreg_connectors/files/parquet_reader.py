"""Reads a Parquet file or pipe."""

import functools
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import to_arrow
from streamreg_connectors.files.content import PARQUET, Stamp
from streamreg_connectors.files.reader import Decode, Reader, batch_of, no_rows
from streamreg_connectors.files.registry import Fingerprint
from streamreg_connectors.files.samples import Hashes, hash_rows
from streamreg_connectors.formats.cutter import CHUNK_BYTES
from streamreg_connectors.formats.parquet import ParquetReader, Rows
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import Batch

_SMALLEST_BYTES = 12


class ParquetFileReader(Reader):
    """Its rows are decoded on other threads, so only the first few are sampled."""

    _share = 0.0

    def read(self, final: bool = True, growing: bool = False) -> Iterator[Decode]:
        content, file = self.content, self._open(growing)
        if file is None:
            return
        parquet = ParquetReader(file, self._reading)
        if content.regular and not self._fingerprint.marks:
            self._fingerprint = Fingerprint.of(content, min(file.size(), 4096), file.size())
            self._add_to_sample(parquet.first_rows())
        known = self._known
        for span in range(self.rows, known.start), range(max(self.rows, known.stop), parquet.rows):
            for rows in parquet.read(span.start) if span else ():
                end = min(rows.first + rows.size, span.stop)
                self._move_to(end, parquet.rows, file.size())
                yield functools.partial(_decode, self.path, rows, end - rows.first, parquet.has_header)
                if end == span.stop:
                    break
        if not self._done:
            self._move_to(parquet.rows, parquet.rows, file.size())
            yield no_rows

    def hashes(self, final: bool, growing: bool) -> Iterator[Hashes]:
        if (file := self._open(growing)) is not None:
            parquet = ParquetReader(file, self._reading)
            self._fields["rows"] = parquet.rows
            if (records := parquet.first_rows()).rows:
                yield hash_rows(records)

    @property
    def may_grow(self) -> bool:
        return False

    @property
    def progress(self) -> float:
        return self._share

    def _move_to(self, row: int, rows: int, size: int) -> None:
        self._fields |= {"line": row, "rows": row}
        self._share, self._done = row / max(rows, 1), row == rows
        self.unread = 0 if self._done else round(size * (1 - self._share))

    def _open(self, growing: bool) -> pa.NativeFile | None:
        """None for a file whose footer is still to come."""
        self.stamp = Stamp.of(self.content.file.fileno())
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


def _decode(path: str, rows: Rows, count: int, has_header: bool) -> Batch:
    """The first `count` of these rows."""
    decoded = rows.decode()
    if count < rows.size:
        decoded = Decoded(decoded.columns.slice(0, count), [fault for fault in decoded.faults if fault.row < count])
    origin = {"file": path, "row": to_arrow(np.arange(rows.first + 1, rows.first + count + 1))}
    return batch_of(decoded, origin, rows.raw, has_header)
