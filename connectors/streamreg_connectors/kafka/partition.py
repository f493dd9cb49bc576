"""What has been fetched from each partition, and the order in which it is handed on."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import to_arrow, values_of
from streamreg_connectors.kafka.batches import Batches, Cursor
from streamreg_connectors.kafka.cluster import PartitionId
from streamreg_connectors.records import Records

ENDLESS = sys.maxsize
CHUNK_BYTES = 3 << 20
HELD_BYTES = 48 << 20
"""Fetching pauses when this much is held still packed, and unpacking when as much is held as rows."""
PATIENCE_SECONDS = 5.0
"""How long the others wait for a partition that is behind but sends nothing."""


class LookBack(NamedTuple):
    """A fetch from before the cursor, to check that the broker passed over no batch after the last one read."""

    offset: int
    step: int
    """How much further back the next would begin."""
    extra_bytes: int


class Partition:
    """Its records wait packed in `batches`, then unpacked in `rows`, until they are handed on in a chunk."""

    def __init__(self, id: PartitionId, topic_id: UUID | None, cursor: Cursor, end: int = ENDLESS) -> None:
        self.id = id
        self.topic_id = topic_id
        self.handed = cursor
        """After the last record handed on."""
        self.unpacked = cursor
        """After the last record turned into a row. The next fetch begins here."""
        self.end = end
        """Where --until-end stops."""
        self.available = end
        """How far the broker last said that it could be read."""
        self.batches: Batches | None = None
        self.rows: pa.RecordBatch | None = None
        self.row_bytes = 0
        self.held_bytes = 0
        """More than `row_bytes`, as the rows keep alive those that were unpacked with them."""
        self.due_times: NDArray[np.int64] = np.empty(0, np.int64)
        """When each row is due: the earliest timestamp from it on, so that one from the future holds none back."""
        self.checked_offset = -1
        """An offset at which a fetch is trusted even if its first batch does not begin there."""
        self.look_back: LookBack | None = None
        self.waited = 0.0
        """For how many seconds the other partitions have waited for it."""
        self.served_at = 0.0
        self.retry_at = 0.0
        self.failures = 0

    @property
    def behind(self) -> bool:
        return self.batches is not None or self.unpacked.offset < min(self.available, self.end)

    @property
    def awaited(self) -> bool:
        """Whether the others must wait for its next records, to keep the order of time."""
        return self.rows is None and self.behind and self.waited < PATIENCE_SECONDS

    @property
    def finished(self) -> bool:
        return self.handed.offset >= self.end

    def refill(self, piece_bytes: int) -> None:
        while self.batches is not None and self.row_bytes < piece_bytes // 2:
            rows = self.batches.take(piece_bytes)
            rows = rows if self.rows is None else pa.concat_batches([self.rows, rows])
            self._hold(rows)
            self.unpacked = self.batches.cursor
            self.batches = self.batches or None
            self.due_times = np.minimum.accumulate(values_of(rows["timestamp"], np.int64)[::-1])[::-1]

    def pop(self, horizon: int) -> tuple[pa.RecordBatch, NDArray[np.int64]] | None:
        """The rows that are due by then, and when each is due."""
        count = int(np.searchsorted(self.due_times, horizon, "right"))
        if self.rows is None or not count:
            return None
        due = self.rows.slice(0, count), self.due_times[:count]
        self._hold(self.rows.slice(count))
        self.due_times = self.due_times[count:]
        return due

    def _hold(self, rows: pa.RecordBatch) -> None:
        self.rows, self.row_bytes, self.held_bytes = None, 0, 0
        if rows.num_rows:
            self.rows, self.row_bytes, self.held_bytes = rows, rows.nbytes, rows.get_total_buffer_size()


def packed_bytes(partitions: Sequence[Partition]) -> int:
    return sum(partition.batches.size for partition in partitions if partition.batches is not None)


def interleave(partitions: Sequence[Partition], most_rows: int) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
    """Chunks of the rows that no unread record should precede, each with its rows' indexes into `partitions`.

    Every partition's `handed` is moved before a chunk is yielded.
    """
    piece_bytes = min(CHUNK_BYTES, HELD_BYTES // 4 // max(len(partitions), 1) + 2)
    held = sum(partition.held_bytes for partition in partitions)
    # If there is no room for every partition's next batch, the oldest go first.
    for partition in sorted(partitions, key=lambda p: p.batches.next_timestamp if p.batches else 0):
        if partition.batches is not None and held < HELD_BYTES:
            held -= partition.held_bytes
            partition.refill(piece_bytes)
            held += partition.held_bytes
    if any(partition.awaited for partition in partitions) and max(held, packed_bytes(partitions)) < HELD_BYTES:
        return
    horizon = min((p.due_times[-1] for p in partitions if p.rows is not None and p.behind), default=ENDLESS)
    due = {index: popped for index, p in enumerate(partitions) if p.rows is not None and (popped := p.pop(horizon))}
    if due:
        yield from _merge(partitions, due, most_rows)


def _merge(
    partitions: Sequence[Partition], due: Mapping[int, tuple[pa.RecordBatch, NDArray[np.int64]]], most_rows: int
) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
    """Rows are copied a chunk at a time, or all that is held could be in memory three times."""
    pieces = {index: rows for index, (rows, _) in due.items()}
    order = np.argsort(np.concatenate([due_times for _, due_times in due.values()]), kind="stable")
    owners = np.repeat(list(pieces), [len(rows) for rows in pieces.values()])[order]
    sizes = np.concatenate([np.diff(Records.of_array(rows["value"]).offsets) for rows in pieces.values()])[order]
    bounds = np.cumsum(sizes) - sizes
    start = 0
    while start < len(owners):
        # The slack keeps a piece that is just over the size in one chunk.
        stop = min(int(np.searchsorted(bounds, bounds[start] + 3 * CHUNK_BYTES // 2)), start + most_rows)
        chunk_owners, parts = owners[start:stop], []
        counts = np.bincount(chunk_owners)
        for index in np.flatnonzero(counts).tolist():
            part, pieces[index] = pieces[index].slice(0, counts[index]), pieces[index].slice(counts[index])
            partitions[index].handed = Cursor(part["offset"][-1].as_py() + 1, part["epoch"][-1].as_py())
            parts.append(part)
        rows = pa.concat_batches(parts)
        if len(parts) > 1:
            places = np.empty(len(rows), np.int64)
            places[np.argsort(chunk_owners, kind="stable")] = np.arange(len(rows))
            rows = rows.take(to_arrow(places))
        yield rows, chunk_owners
        start = stop
