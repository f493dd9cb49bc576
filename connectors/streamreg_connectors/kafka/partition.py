"""What has been fetched from each partition, and the order in which it is handed on."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.kafka.batches import Batches, Cursor
from streamreg_connectors.kafka.cluster import PartitionId
from streamreg_connectors.kafka.rows import MergedRows, RecordRows, split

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
        self.rows: list[RecordRows] = []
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
        return not self.rows and self.behind and self.waited < PATIENCE_SECONDS

    @property
    def finished(self) -> bool:
        return self.handed.offset >= self.end

    @property
    def held_bytes(self) -> int:
        """The memory that the rows keep alive."""
        return sum(piece.table.nbytes + len(piece.data) for piece in self.rows)

    def refill(self, piece_bytes: int) -> None:
        while self.batches is not None and sum(piece.used_bytes for piece in self.rows) < piece_bytes // 2:
            if piece := self.batches.take(piece_bytes):
                self.rows.append(piece)
                times = np.concatenate([self.due_times, piece.table["timestamp"]])
                self.due_times = np.minimum.accumulate(times[::-1])[::-1]
            self.unpacked = self.batches.cursor
            self.batches = self.batches or None

    def pop(self, horizon: int) -> tuple[list[RecordRows], NDArray[np.int64]] | None:
        """The rows that are due by then, and when each is due."""
        count = int(np.searchsorted(self.due_times, horizon, "right"))
        rows, self.rows = split(self.rows, count)
        times, self.due_times = self.due_times[:count], self.due_times[count:]
        return (rows, times) if count else None


def packed_bytes(partitions: Sequence[Partition]) -> int:
    return sum(partition.batches.size for partition in partitions if partition.batches is not None)


def unpack(partitions: Sequence[Partition]) -> None:
    """Turn fetched batches into rows. If there is no room for every partition's next batch, the oldest go first."""
    piece_bytes = min(CHUNK_BYTES, HELD_BYTES // 4 // max(len(partitions), 1) + 2)
    held = _held_bytes(partitions)
    for partition in sorted(partitions, key=lambda p: p.batches.next_timestamp if p.batches else 0):
        if partition.batches is not None and held < HELD_BYTES:
            held -= partition.held_bytes
            partition.refill(piece_bytes)
            held += partition.held_bytes


def interleave(partitions: Sequence[Partition], most_rows: int) -> Iterator[MergedRows]:
    """Chunks of the rows that no unread record should precede.

    Every partition's `handed` is moved before a chunk is yielded.
    """
    if any(p.awaited for p in partitions) and max(_held_bytes(partitions), packed_bytes(partitions)) < HELD_BYTES:
        return
    horizon = min((p.due_times[-1] for p in partitions if p.rows and p.behind), default=ENDLESS)
    due = {index: popped for index, p in enumerate(partitions) if p.rows and (popped := p.pop(horizon))}
    if not due:
        return
    left = {index: rows for index, (rows, _) in due.items()}
    order = np.argsort(np.concatenate([times for _, times in due.values()]), kind="stable")
    owners = np.repeat(list(due), [len(times) for _, times in due.values()])[order]
    sizes = np.concatenate([table["end"] - table["key_start"] for rows in left.values() for table, _ in rows])[order]
    bounds = np.cumsum(sizes) - sizes
    start = 0
    while start < len(owners):
        # The slack keeps a piece that is just over the size in one chunk.
        stop = min(int(np.searchsorted(bounds, bounds[start] + 3 * CHUNK_BYTES // 2)), start + most_rows)
        counts, pieces = np.bincount(owners[start:stop]), []
        for index in np.flatnonzero(counts).tolist():
            taken, left[index] = split(left[index], counts[index])
            last = taken[-1].table[-1]
            partitions[index].handed = Cursor(int(last["offset"]) + 1, int(last["epoch"]))
            pieces += taken
        yield MergedRows(pieces, owners[start:stop])
        start = stop


def _held_bytes(partitions: Sequence[Partition]) -> int:
    return sum(partition.held_bytes for partition in partitions if partition.rows)
