"""Keeps a fetch in flight to every broker that leads a partition with room for more."""

import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.consumer import FetchRequest

from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.kafka.batches import Batches, Cursor, DamagedBatchError, Span
from streamreg_connectors.kafka.cluster import STOP_CHECK_SECONDS, Cluster, Leader, PartitionId
from streamreg_connectors.kafka.partition import HELD_BYTES, LookBack, Partition, packed_bytes
from streamreg_connectors.kafka.settings import EARLIEST, LATEST, Address
from streamreg_connectors.outage import Outage

log = logging.getLogger(__name__)

LINGER_SECONDS = 0.005
"""The least time between fetches once caught up, so that a busy topic's events come a few at a time."""
FAILURES_FOR_OUTAGE = 8
FAILURES_FOR_DAMAGE = 3
"""A batch may have been damaged on the way, so it is fetched again before the log is blamed."""


class Gap(NamedTuple):
    """A partition cannot be read on from where it is."""

    partition: Partition
    cause: str
    resume_at: int
    """Where --skip-gaps goes on."""
    leader: Leader


def lost_tail(partition: Partition, lost_from: int, leader: Leader) -> Gap:
    offset = partition.unpacked.offset
    cause = f"it was read up to offset {offset}, but the broker has since lost its log from offset {lost_from} on"
    return Gap(partition, cause, min(lost_from, offset), leader)


class _Fetch(NamedTuple):
    future: Any
    asked: Mapping[tuple[Any, int], tuple[Partition, Cursor, Leader]]
    """By the topic's name or id, whichever the response will use, and the partition's number."""


class Fetcher:
    def __init__(self, cluster: Cluster, refresh_leaders: Callable[[], None]) -> None:
        self.outage = Outage(log, "reading from Kafka")
        self._cluster = cluster
        self._refresh_leaders = refresh_leaders
        self._in_flight: dict[Address, _Fetch] = {}
        self._sent_at: dict[Address, float] = defaultdict(float)

    def poll(self, partitions: Sequence[Partition], leaders: Mapping[PartitionId, Leader], wait: bool) -> list[Gap]:
        """Send the fetches that are due, and give what has arrived to the partitions. Waits briefly if asked to."""
        began = time.monotonic()
        pause = self._send(partitions, leaders, began)
        self._cluster.wait([fetch.future for fetch in self._in_flight.values()], pause if wait else 0)
        waited = max(0.0, time.monotonic() - max(began, self._cluster.throttled_until()))
        for partition in partitions:
            if partition.awaited:
                partition.waited += waited
        arrived = [address for address, fetch in self._in_flight.items() if fetch.future.is_done]
        gaps = [gap for address in arrived for gap in self._receive(address, self._in_flight.pop(address))]
        if self.outage and all(partition.failures < FAILURES_FOR_OUTAGE for partition in partitions):
            self.outage.end()
        return gaps

    def prefetch(self, partitions: Sequence[Partition], leaders: Mapping[PartitionId, Leader]) -> None:
        """Send the fetches that are due, so that the brokers answer while the rows at hand are learned."""
        count = len(self._in_flight)
        self._send(partitions, leaders, time.monotonic())
        if len(self._in_flight) > count:
            self._cluster.wait([], 0)

    def _send(self, partitions: Sequence[Partition], leaders: Mapping[PartitionId, Leader], now: float) -> float:
        """Returns how long it is until more may be due."""
        pause = STOP_CHECK_SECONDS
        if packed_bytes(partitions) >= HELD_BYTES:
            return pause
        led = defaultdict(list)
        for partition in partitions:
            address = leaders[partition.id].address if partition.id in leaders else None
            if address and address not in self._in_flight and partition.unpacked.offset < partition.end:
                led[address].append(partition)
        for address, candidates in led.items():
            wanted = [p for p in candidates if p.batches is None and p.retry_at <= now]
            # A fetch that waits at the broker would hold up a partition that is left out but soon needs more.
            may_wait = all(partition.batches is None for partition in candidates)
            sent_at, behind = self._sent_at[address], [partition for partition in wanted if partition.behind]
            due_in = sent_at + (LINGER_SECONDS if may_wait or behind else STOP_CHECK_SECONDS) - now
            if any(partition.served_at >= sent_at for partition in behind):
                due_in = 0.0
            if wanted and due_in > 0:
                pause = min(pause, due_in)
            elif wanted:
                self._sent_at[address] = now
                wait = may_wait and not any(partition.awaited for partition in wanted)
                self._in_flight[address] = self._fetch(address, wanted, leaders, wait, len(partitions))
        return pause

    def _fetch(
        self,
        address: Address,
        wanted: list[Partition],
        leaders: Mapping[PartitionId, Leader],
        wait: bool,
        partition_count: int,
    ) -> _Fetch:
        """With `wait`, the broker may hold the fetch until new records come."""
        config = self._cluster.config
        most_bytes = min(config["max_partition_fetch_bytes"], max(HELD_BYTES // 2 // partition_count, 1 << 15))
        # Only the first partition with data gets a batch that exceeds the limits, so they take turns at being first.
        wanted.sort(key=lambda partition: partition.served_at)
        topics, asked = [], {}
        for (name, topic_id), group in itertools.groupby(wanted, lambda p: (p.id.topic, p.topic_id)):
            queries = []
            for partition in group:
                number, cursor, leader = partition.id.number, partition.unpacked, leaders[partition.id]
                asked[name, number] = asked[topic_id, number] = partition, cursor, leader
                offset, _, extra_bytes = partition.look_back or (cursor.offset, 0, 0)
                queries.append(
                    FetchRequest.FetchTopic.FetchPartition(
                        partition=number,
                        current_leader_epoch=leader.epoch,
                        fetch_offset=offset,
                        last_fetched_epoch=max(cursor.epoch, cursor.start_epoch),
                        partition_max_bytes=most_bytes + extra_bytes,
                    )
                )
            topics.append(FetchRequest.FetchTopic(topic=name, topic_id=topic_id, partitions=queries))
        request = FetchRequest(
            max_wait_ms=config["fetch_max_wait_ms"] if wait else 0,
            min_bytes=config["fetch_min_bytes"],
            max_bytes=config["fetch_max_bytes"],
            isolation_level=self._cluster.isolation,
            topics=topics,
            min_version=4,
            max_version=13 if all(partition.topic_id for partition in wanted) else 12,
        )
        return _Fetch(self._cluster.send(address, request, config["request_timeout_ms"] / 1000), asked)

    def _receive(self, address: Address, fetch: _Fetch) -> list[Gap]:
        response = fetch.future.value
        if fetch.future.failed() or response.error_code:
            cause = fetch.future.exception or errors.for_code(response.error_code).__name__
            for partition in {partition for partition, _, _ in fetch.asked.values()}:
                self._back_off(partition, f"{address}: {printable(str(cause))}")
            return []
        gaps, must_send = [], not response.throttle_time_ms  # A client over its quota is sent no records.
        for topic in response.responses:
            for answer in topic.partitions:
                key = topic.topic_id if response.API_VERSION >= 13 else topic.topic
                partition, cursor, leader = fetch.asked[key, answer.partition_index]
                # After a change of leader, two brokers may answer for the same place.
                if partition.unpacked == cursor and partition.batches is None:
                    gaps.append(self._accept(partition, answer, leader, must_send))
                must_send = must_send and not answer.records
        # What was read before a gap is handed on first. The next fetch meets the gap again.
        return [gap for gap in gaps if gap and not gap.partition.rows]

    def _accept(self, partition: Partition, answer: Any, leader: Leader, must_send: bool) -> Gap | None:
        """Take one partition's part of a response.

        `must_send`: no earlier part had records, so the broker must send a batch here if it has one, whatever its size.
        """
        if answer.error_code == errors.TopicAuthorizationFailedError.errno:
            topic = quoted(partition.id.topic, 250)
            raise UsageError(f"this user may not read topic {topic}; an ACL must allow it Read on the topic")
        cursor = partition.unpacked
        if answer.error_code:
            partition.look_back = None
            self._back_off(partition, errors.for_code(answer.error_code).__name__)
            out_of_range = answer.error_code == errors.OffsetOutOfRangeError.errno
            return self._find_gap(partition, leader) if out_of_range else None
        if answer.diverging_epoch and (forked_at := answer.diverging_epoch.end_offset) >= 0:
            if cursor.epoch >= 0 or forked_at < cursor.offset:
                return lost_tail(partition, forked_at, leader)
            # No record was written in the epoch in which this start was chosen, so the log lacks it. Nothing is lost.
            partition.unpacked = cursor._replace(start_epoch=answer.diverging_epoch.epoch)
            return None
        aborted = [(lost.producer_id, lost.first_offset) for lost in answer.aborted_transactions or ()]
        try:
            batches = Batches(answer.records or b"", cursor, partition.end, aborted, answer.high_watermark)
        except DamagedBatchError as error:
            if partition.failures < FAILURES_FOR_DAMAGE:
                self._back_off(partition, error)
                return None
            return Gap(partition, f"the batch at offset {cursor.offset} {error}", error.resume_at, leader)
        partition.available = answer.last_stable_offset if self._cluster.isolation else answer.high_watermark
        looked_back = partition.look_back is not None
        if batches.leading:
            partition.look_back = _look_back(partition, batches.leading, answer.log_start_offset)
            if partition.look_back:
                return None
            partition.checked_offset = cursor.offset
        if must_send and partition.behind and not batches and not (looked_back and batches.leading):
            cause = f"the broker sends nothing from offset {cursor.offset} on, though its log goes on to"
            self._back_off(partition, f"{cause} {partition.available}")
            return None
        partition.failures = 0
        if batches:
            partition.batches, partition.served_at, partition.waited = batches, time.monotonic(), 0.0
        return None

    def _find_gap(self, partition: Partition, leader: Leader) -> Gap | None:
        offset = partition.unpacked.offset
        first, end = (self._cluster.offsets({partition.id: leader}, at).get(partition.id) for at in (EARLIEST, LATEST))
        if first is None or end is None:
            return None
        if offset < first:
            cause = f"offsets {offset} to {first - 1} expired or were deleted before being read"
            return Gap(partition, cause, first, leader)
        if offset <= end and partition.failures < FAILURES_FOR_OUTAGE:
            return None
        # Without topic ids, a topic that was made again is the likelier cause.
        return lost_tail(partition, end if partition.topic_id else first, leader)

    def _back_off(self, partition: Partition, cause: object) -> None:
        partition.failures += 1
        partition.retry_at = time.monotonic() + self._cluster.backoff
        self._refresh_leaders()
        if partition.failures >= FAILURES_FOR_OUTAGE:  # A few are usual when a leader changes.
            self.outage.report(f"{partition.id}: {cause}")


def _look_back(partition: Partition, leading: Sequence[Span], log_start: int) -> LookBack | None:
    """The fetch to make before an answer that begins with these batches is trusted, if any.

    An answer that does not begin at the cursor is usual after compaction, and on resuming within a batch. But brokers
    also pass over a batch whose base offset is corrupt. That shows only in an answer that begins two batches earlier.
    """
    offset, first = partition.unpacked.offset, leading[0]
    if not partition.look_back and offset in (first.begin, partition.checked_offset):
        return None
    asked, step, extra_bytes = partition.look_back or (offset, max(first.end - first.begin, 0) + 1, 8 * first.size)
    if asked <= max(log_start, 0) or leading[-1].end <= offset:
        return None
    return LookBack(max(min(asked, first.begin) - step, log_start, 0), 2 * step, min(extra_bytes, HELD_BYTES))
