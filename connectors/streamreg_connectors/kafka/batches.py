"""Kafka's record batches (format 2) checked and split into records, with no Python object for each."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamreg_base.arrays import view
from streamreg_base.compiled import compiled, jitable
from streamreg_connectors.kafka.compression import decompress
from streamreg_connectors.kafka.rows import ROW, SOUND, TOMBSTONE, UNREADABLE, RecordRows

MAX_BATCH_BYTES = 32 << 20
"""The most that a batch may decompress to."""

HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),
        ("epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),
        ("attributes", ">i2"),
        ("last_delta", ">i4"),
        ("base_timestamp", ">i8"),
        ("max_timestamp", ">i8"),
        ("producer", ">i8"),
        ("producer_epoch", ">i2"),
        ("sequence", ">i4"),
        ("count", ">i4"),
    ]
)
HEADER_BYTES = HEADER.itemsize
LENGTH_COVERS_FROM = 12
CRC_COVERS_FROM = 21
CODEC_BITS, APPEND_TIME, TRANSACTIONAL, CONTROL = 7, 8, 16, 32
MIN_RECORD_BYTES = 7
MAX_OFFSET = 1 << 62
MAX_UNREADABLE_ROWS = 1 << 16
"""The most rejections that a batch which cannot be read gives, whatever count of records it claims."""


class Cursor(NamedTuple):
    offset: int
    """The next to read."""
    epoch: int = -1
    """The leader epoch of the record before it, by which a broker tells whether its log is still the one read."""
    start_epoch: int = -1
    """Stands in for `epoch` until a record is read: the leader's epoch when this offset was chosen."""


class Span(NamedTuple):
    """A batch's offsets, from `begin` up to `end`, and its size in bytes."""

    begin: int
    end: int
    size: int


class DamagedBatchError(Exception):
    def __init__(self, cause: str, resume_at: int) -> None:
        super().__init__(cause)
        self.resume_at = resume_at


class Batches:
    """One partition's part of a fetch response, unpacked a piece at a time. True while some is left."""

    def __init__(
        self,
        data: bytes,
        cursor: Cursor,
        end: int,
        aborted: Iterable[tuple[int, int]] = (),
        log_end: int = MAX_OFFSET,
    ) -> None:
        """Keeps records from `cursor` up to `end`. `aborted` has each aborted transaction's producer and first offset.

        Whatever follows a damaged or cut-off batch is dropped. If that leaves nothing new, a damaged batch raises
        `DamagedBatchError`. `log_end` is the partition's high watermark.
        """
        self.cursor = cursor
        """After what has been taken."""
        self.size = len(data)
        self._data = view(data, np.uint8)
        bounds, headers = _framed(self._data, cursor.offset)
        self.leading = [
            Span(int(header["base_offset"]), _after(header).offset, int(header["length"])) for header in headers[:2]
        ]
        """The first two batches, as their headers claim."""
        if len(headers):
            bounds, headers = _intact(self._data, bounds, headers, cursor.offset, log_end)
        base = headers["base_offset"]
        due = (base + headers["last_delta"] >= cursor.offset) & (base < end)
        readable = due & (headers["attributes"] & CONTROL == 0) & ~_aborted(headers, aborted)
        self._headers, self._starts = headers[readable], bounds[:-1][readable] + HEADER_BYTES
        self._last = _after(headers[due][-1]) if due.any() else cursor
        if len(base) and base[-1] >= end > self._last.offset:  # Compaction took the records just before the end.
            self._last = Cursor(end, start_epoch=int(headers["epoch"][-1]))

    def __bool__(self) -> bool:
        return self.cursor != self._last

    @property
    def next_timestamp(self) -> int:
        """The latest timestamp in the next batch."""
        return int(self._headers["max_timestamp"][0]) if len(self._headers) else 0

    def take(self, budget: int) -> RecordRows | None:
        """The records of the next batches, up to the one that reaches `budget` bytes. None if those have none."""
        sizes = self._headers["length"].astype(np.int64) + LENGTH_COVERS_FROM - HEADER_BYTES
        # The claimed number of records counts against the budget too, as it decides how much is allocated.
        claimed = np.clip(self._headers["count"], 0, MAX_UNREADABLE_ROWS).astype(np.int64)
        count = np.searchsorted(np.cumsum(np.maximum(sizes, MIN_RECORD_BYTES * claimed)), budget) + 1
        data, starts, sizes = self._data, self._starts[:count], sizes[:count]
        if (codecs := self._headers["attributes"][:count] & CODEC_BITS).any():
            data, starts, sizes = _decompressed(data, starts, sizes, codecs, budget)
        headers, self._headers = self._headers[: len(starts)], self._headers[len(starts) :]
        self._starts = self._starts[len(starts) :]
        rows = _rows(data, starts, sizes, headers, self.cursor.offset)
        self.cursor = _after(headers[-1]) if len(self._headers) else self._last
        return rows


def _after(header: Any) -> Cursor:
    # Not by the count of records, as compaction leaves holes.
    return Cursor(int(header["base_offset"]) + int(header["last_delta"]) + 1, int(header["epoch"]))


def _framed(data: NDArray[np.uint8], offset: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The bounds and headers of the batches that are not cut off."""
    bounds = np.empty(len(data) // HEADER_BYTES + 1, np.int64)
    count, misframed = _frame(data, bounds)
    bounds = bounds[: count + 1]
    if not count:
        if misframed:
            raise DamagedBatchError("has an impossible length, or the format from before Kafka 0.11", offset + 1)
        return bounds, np.empty(0, HEADER)
    return bounds, sliding_window_view(data, HEADER_BYTES)[bounds[:-1]].view(HEADER)[:, 0]


def _intact(
    data: NDArray[np.uint8], bounds: NDArray[np.int64], headers: NDArray[Any], offset: int, log_end: int
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The bounds and headers of the batches from `offset` on, up to the first that is damaged or may be misplaced."""
    memory, checksum, edges = data.data, google_crc32c.value, bounds.tolist()
    crcs = [checksum(memory[start + CRC_COVERS_FROM : end]) for start, end in itertools.pairwise(edges)]
    whole = (headers["crc"] == crcs) & (headers["magic"] == 2) & (headers["last_delta"] >= 0)
    begins = headers["base_offset"].astype(np.int64)
    ends = begins + headers["last_delta"] + 1
    if begins[0] != offset:
        # Start at the batch that ends at `offset`, or else holds it. Damage before that has been dealt with.
        last_read = (begins < offset) & (ends == offset)
        first = int((last_read if last_read.any() else whole & (begins <= offset) & (offset < ends)).argmax())
        whole[first] |= last_read[first]
        bounds, headers, whole, begins, ends = (array[first:] for array in (bounds, headers, whole, begins, ends))

    # The checksum does not cover the base offset, so a batch's neighbours must bear it out. Compaction leaves holes
    # between batches, but a batch that follows a hole and then overlaps the next or the log's end has moved.
    after_hole = begins > np.append(offset, ends[:-1])
    overlaps_next = begins[1:] < ends[:-1]
    sound = whole & (begins >= 0) & (begins < MAX_OFFSET) & ~(after_hole & (ends > log_end))
    sound[:-1] &= ~(after_hole[:-1] & overlaps_next & whole[1:])
    sound[1:] &= ~overlaps_next
    count = len(sound) if sound.all() else int(sound.argmin())
    if count < len(sound) and (ends[:count] <= offset).all():
        raise _damage(headers[count:], whole[count:], offset)
    if count > 1 and after_hole[count - 1] and ends[count - 2] > offset and not whole[count:][:1].any():
        count -= 1  # Left for the next fetch, which will show what follows it.
    return bounds[: count + 1], headers[:count]


def _damage(headers: NDArray[Any], whole: NDArray[np.bool_], offset: int) -> DamagedBatchError:
    """The error for the first batch, which should hold `offset`. `whole` tells which pass their checksums."""
    extent = int(headers["last_delta"][0]) + 1
    if whole[0]:
        cause, resume_at = "has a base offset that does not fit the log around it", offset + extent
    else:
        cause = "is in the format from before Kafka 0.11" if headers["magic"][0] < 2 else "fails its checksum"
        # The header's count of offsets is believed if two fields agree. If not, --skip-gaps skips one at a time.
        resume_at = min(_after(headers[0]).offset, offset + extent) if extent == headers["count"][0] else 0
    if len(headers) > 1 and whole[1] and offset < headers["base_offset"][1] < MAX_OFFSET:
        resume_at = int(headers["base_offset"][1])
    return DamagedBatchError(cause, max(offset + 1, resume_at))


def _aborted(headers: NDArray[Any], aborted: Iterable[tuple[int, int]]) -> NDArray[np.bool_]:
    """A transaction lasts from its first offset to its producer's next control batch."""
    dropped = np.zeros(len(headers), np.bool_)
    if coming := sorted(aborted, key=lambda transaction: -transaction[1]):
        producers = set()
        fields = headers[["base_offset", "last_delta", "attributes", "producer"]].tolist()
        for index, (base, last_delta, attributes, producer) in enumerate(fields):
            while coming and coming[-1][1] <= base + last_delta:
                producers.add(coming.pop()[0])
            if attributes & CONTROL:
                producers.discard(producer)
            elif attributes & TRANSACTIONAL:
                dropped[index] = producer in producers
    return dropped


def _decompressed(
    data: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64], codecs: NDArray[Any], budget: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]:
    """The bodies end to end, up to the budget. One that fails to decompress is left empty, and so unreadable."""
    out, edges = np.empty(budget + MAX_BATCH_BYTES, np.uint8), [0]  # Only the pages written take memory.
    for start, size, codec in zip(starts.tolist(), sizes.tolist(), codecs.tolist(), strict=True):
        at = edges[-1]
        edges.append(at + (decompress(codec, data[start : start + size], out[at : at + MAX_BATCH_BYTES]) or 0))
        if edges[-1] >= budget:
            break
    out.flags.writeable = False
    return out, np.array(edges[:-1]), np.diff(edges)


def _rows(
    data: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64], headers: NDArray[Any], first: int
) -> RecordRows | None:
    if not len(starts):
        return None
    begin, end = starts[0], starts[-1] + sizes[-1]
    if 4 * (end - begin) < 3 * len(data):  # A few rows must not keep a large buffer alive.
        data, starts = view(data[begin:end].tobytes(), np.uint8), starts - begin
    counts = np.clip(headers["count"], 0, np.maximum(sizes // MIN_RECORD_BYTES, MAX_UNREADABLE_ROWS))
    names = ("base_offset", "last_delta", "base_timestamp", "max_timestamp", "attributes", "epoch")
    batches = np.stack([starts, starts + sizes, counts, *(headers[name] for name in names)], 1, dtype=np.int64)
    table = np.empty(counts.sum(), ROW)
    count = _unpack(data, batches, first, table)
    return RecordRows(table[:count], data) if count else None


@compiled
def _frame(data: NDArray[np.uint8], bounds: NDArray[np.int64]) -> tuple[int, bool]:
    """Finds the whole batches. Returns their count, and whether an impossible length ended the search."""
    count = at = bounds[0] = 0
    while at + LENGTH_COVERS_FROM <= len(data):
        length = 0
        for index in range(at + 8, at + LENGTH_COVERS_FROM):
            length = length << 8 | int(np.int64(data[index]))
        if not HEADER_BYTES - LENGTH_COVERS_FROM <= length < 1 << 31:
            return count, True
        at += LENGTH_COVERS_FROM + length
        if at > len(data):
            break
        count += 1
        bounds[count] = at
    return count, False


@jitable
def varint(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    """A zigzag varint and the place after it. That is past `end` if this or an earlier read ran out of bytes."""
    bits = shift = 0
    while at < end and shift < 64:
        byte = int(np.int64(data[at]))
        bits |= (byte & 127) << shift
        at += 1
        if byte < 128:
            return (bits >> 1 & 0x7FFFFFFFFFFFFFFF) ^ -(bits & 1), at
        shift += 7
    return 0, end + 1


@compiled
def _unpack(data: NDArray[np.uint8], batches: NDArray[np.int64], first: int, table: NDArray[Any]) -> int:
    """Writes a row for each record from offset `first` on, and returns their count.

    If one record is malformed, all those of its batch are `UNREADABLE`.
    """
    row = 0
    for index in range(len(batches)):
        batch = batches[index]
        at, end, count, base, last_delta = batch[0], batch[1], batch[2], batch[3], batch[4]
        base_timestamp, max_timestamp, attributes, epoch = batch[5], batch[6], batch[7], batch[8]
        first_row, previous, read = row, -1, 0
        while read < count:
            length, at = varint(data, at, end)
            if not 0 < length <= end - at:
                break
            record_end = at + length
            time_delta, at = varint(data, at + 1, record_end)
            delta, at = varint(data, at, record_end)
            key_start = at
            key_size, at = varint(data, at, record_end)
            if not previous < delta <= last_delta or not -1 <= key_size <= record_end - at:
                break
            size, at = varint(data, at + max(key_size, 0), record_end)
            if not -1 <= size < record_end - at or at >= record_end:  # At least the count of headers follows.
                break
            if base + delta >= first:
                own = table[row]
                own.offset, own.epoch, own.flaw = base + delta, epoch, TOMBSTONE if size < 0 else SOUND
                own.timestamp = max_timestamp if attributes & APPEND_TIME else base_timestamp + time_delta
                own.key_start, own.value_start, own.value_end, own.end = key_start, at, at + max(size, 0), record_end
                row += 1
            at, previous, read = record_end, delta, read + 1
        if read < count or at != end:
            row = first_row
            for offset in range(max(base, first), base + min(count, last_delta + 1, MAX_UNREADABLE_ROWS)):
                own = table[row]
                own.offset, own.epoch, own.flaw, own.timestamp = offset, epoch, UNREADABLE, max_timestamp
                own.key_start = own.value_start = own.value_end = own.end = end
                row += 1
    return row
