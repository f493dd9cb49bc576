"""Events from Kafka topics. The offsets live in the checkpoint; the consumer group is only told of them."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import strings, to_arrow
from streamreg_base.errors import UsageError, quoted
from streamreg_base.measures import Measure
from streamreg_base.options import read_secret
from streamreg_connectors.formats.avro import AvroFile
from streamreg_connectors.formats.json_events import JsonDecoder
from streamreg_connectors.formats.schema_registry import RegistryUnavailableError, SchemaRegistry
from streamreg_connectors.formats.schemas import SchemaDecoder, Schemas, require
from streamreg_connectors.kafka.assignment import Assignment, entries_of, partition_named
from streamreg_connectors.kafka.batches import MAX_BATCH_BYTES
from streamreg_connectors.kafka.cluster import STOP_CHECK_SECONDS, Cluster, PartitionId
from streamreg_connectors.kafka.config import client_config
from streamreg_connectors.kafka.fetcher import Fetcher
from streamreg_connectors.kafka.monitor import Monitor
from streamreg_connectors.kafka.partition import Partition, interleave, unpack
from streamreg_connectors.kafka.parts import RecordParts
from streamreg_connectors.kafka.rows import TOMBSTONE, UNREADABLE, MergedRows
from streamreg_connectors.kafka.settings import REGISTRY_LOGIN_VARIABLE, KafkaSettings, parse_url
from streamreg_connectors.outage import Outage
from streamreg_connectors.records import Decoded, Decoder, Records
from streamreg_connectors.source import Batch, Chunk, Fault, Position, Reading, Source, Status

log = logging.getLogger(__name__)

Decode = Callable[[], tuple[Records, Decoded]]

MISSING_TOPIC_SECONDS = 2.0
"""A topic that was just made may not yet be known to every broker."""

FLAWS = {
    TOMBSTONE: ("tombstone", "the record has no value"),
    UNREADABLE: ("unreadable_batch", f"its batch is malformed, or decompresses to over {MAX_BATCH_BYTES >> 20} MiB"),
}


class KafkaSource(Source):
    def __init__(
        self, url: str, settings: KafkaSettings, default_group: str | None, share: tuple[int, int] = (0, 1)
    ) -> None:
        """Commits nothing if `default_group` is None. `share=(i, n)` reads the i-th of n shares of the partitions."""
        self.endless = not settings.until_end
        self._url = parse_url(url)
        self._settings = settings
        self._group = default_group and (settings.group or default_group)
        self._share, self._by_partition = share, False
        client_config(settings)  # Refuses wrong options before the job starts.
        self._schemas = _schemas(settings)
        self._registry_outage = Outage(log, "asking the schema registry")
        self._running: tuple[Monitor, Assignment, Fetcher] | None = None
        self._monitor: Monitor | None = None
        self._first_offsets: dict[PartitionId, int] = {}
        self._newest = 0.0

    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        self.close()
        parts, self._by_partition = RecordParts(reading.expected), reading.by_partition
        if isinstance(self._schemas, SchemaRegistry):
            self._schemas.check()
        monitor = self._monitor = Monitor(self._url, self._settings, self._group, self._owns)
        with contextlib.closing(Cluster(self._url.brokers, self._settings, stop.is_set)) as cluster:
            own = {name: entry for name, entry in position.items() if self._owns(partition_named(name))}
            assignment = Assignment(position, own, self._settings, cluster)
            if not self._begin(monitor, assignment, stop):
                return
            fetcher = Fetcher(cluster, monitor.refresh)
            self._first_offsets = {partition.id: partition.handed.offset for partition in assignment.partitions}
            self._running = monitor, assignment, fetcher
            decoder = SchemaDecoder(self._schemas, reading) if self._schemas else JsonDecoder(reading)
            for rows in self._read(monitor, assignment, fetcher, reading.batch_size, stop):
                if rows is None:
                    yield Chunk(_no_rows, assignment.position())
                elif decode := self._bind(decoder, rows, stop):
                    # A timestamp from the future must not make a silent topic look fresh until then.
                    newest = min(max(int(table["timestamp"].max()) for table, _ in rows.pieces) / 1000, time.time())
                    self._newest = max(self._newest, newest)
                    batch = functools.partial(self._batch, decode, parts, rows, assignment.partitions)
                    yield Chunk(batch, assignment.position())
                if stop.is_set():
                    return

    def partition_counts(self, stop: threading.Event) -> dict[str, int]:
        """By topic, of those that exist. It waits for a broker to answer, or until `stop` is set."""
        with contextlib.closing(Monitor(self._url, self._settings, None, lambda _: False)) as monitor:
            while not (monitor.probed.wait(STOP_CHECK_SECONDS) or stop.is_set()):
                pass
            if monitor.failure:
                raise monitor.failure
            topics = monitor.topology.topics if monitor.topology else {}
            return {name: len(topic.leaders) for name, topic in topics.items()}

    def commit(self, position: Position) -> None:
        if (monitor := self._monitor) and (topology := monitor.topology):
            monitor.commit(
                {id: entry["offset"] for id, entry in entries_of(position).items() if id in topology.leaders}
            )

    def status(self) -> Status:
        reachable = bool(self._monitor and self._monitor.reachable)
        measures = [Measure("kafka_broker_reachable", "Whether a broker answered the last probe.", reachable)]
        if self._running is None:
            return Status(ready=False, behind=True, measures=measures)
        monitor, assignment, fetcher = self._running
        partitions, ends = assignment.partitions, monitor.ends
        for partition in partitions:
            if partition.id in ends:  # A lag from before an outage would look healthy.
                lag = max(0, ends[partition.id] - partition.handed.offset)
                labels = (("topic", partition.id.topic), ("partition", str(partition.id.number)))
                measures.append(Measure("kafka_lag_events", "Offsets not yet read.", lag, labels))
        if self._newest:
            age = max(0.0, time.time() - self._newest)
            measures.append(Measure("kafka_newest_event_age_seconds", "The age of the newest record read.", age))
        measures.append(Measure("kafka_gaps_skipped_total", "Gaps passed under --skip-gaps.", assignment.gaps_skipped))
        answering = reachable and all(partition.id in ends for partition in partitions)
        ready = answering and not fetcher.outage and not self._registry_outage
        behind = not answering or any(p.behind or p.handed.offset < ends[p.id] for p in partitions)
        progress = None if self.endless else self._progress(partitions)
        return Status(ready=ready, behind=behind, progress=progress, measures=measures)

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()

    def _owns(self, id: PartitionId | None) -> bool:
        """Whether this share reads it. No count of partitions is used, as workers learn of new ones unevenly."""
        index, count = self._share
        if id is None or id.topic not in self._url.topics:
            return index == 0
        shift = 0 if self._by_partition else self._url.topics.index(id.topic)  # It spreads topics of few partitions.
        return (shift + id.number) % count == index

    def _begin(self, monitor: Monitor, assignment: Assignment, stop: threading.Event) -> bool:
        """Wait until every partition's start is known. False if stopped first."""
        missing_for = 0.0
        outage = Outage(log, "finding where to start")
        while not stop.is_set():
            if not monitor.probed.wait(STOP_CHECK_SECONDS):
                continue
            if monitor.failure:
                raise monitor.failure
            if monitor.reachable and (topology := monitor.topology):
                if missing := [topic for topic in self._url.topics if topic not in topology.topics]:
                    missing_for += STOP_CHECK_SECONDS
                    if missing_for > MISSING_TOPIC_SECONDS:
                        raise UsageError(
                            f"Kafka at {self._url.brokers[0]} has no topic {quoted(missing[0], 250)}; "
                            "check the name, or make the topic first"
                        )
                elif assignment.follow(topology):
                    outage.end()
                    return True
                elif not stop.is_set():
                    leaders = sorted({str(leader.address or "no leader") for leader in topology.leaders.values()})
                    outage.report(f"not every partition's leader answers ({', '.join(leaders[:5])})")
                monitor.refresh()
            stop.wait(STOP_CHECK_SECONDS)
        return False

    def _read(
        self, monitor: Monitor, assignment: Assignment, fetcher: Fetcher, most_rows: int, stop: threading.Event
    ) -> Iterator[MergedRows | None]:
        """Each chunk's rows; or None, when only the position has moved."""
        yielded: list[Partition] | None = None
        deleted = Outage(log, "finding the topics")
        retry_at, idle = 0.0, False
        while not stop.is_set():
            if monitor.failure:
                raise monitor.failure
            topology = monitor.topology
            assert topology is not None
            if time.monotonic() >= retry_at and not assignment.follow(topology):
                retry_at = time.monotonic() + 1
                monitor.refresh()
            if missing := [topic for topic in self._url.topics if topic not in topology.topics]:
                deleted.report(f"topic {quoted(missing[0], 250)} is gone")
            else:
                deleted.end()
            partitions = assignment.partitions
            # Transaction markers and compacted records move a partition on without any rows.
            moved = [p for p in partitions if not p.rows and p.handed != p.unpacked]
            for partition in moved:
                partition.handed = partition.unpacked
            if moved or partitions is not yielded:
                yielded = partitions
                yield None
            if not self.endless and all(partition.finished for partition in partitions):
                return
            for gap in fetcher.poll(partitions, topology.leaders, wait=idle):
                assignment.cross(gap)
            idle = not any(partition.batches is not None and not partition.rows for partition in partitions)
            unpack(assignment.partitions)
            fetcher.prefetch(assignment.partitions, topology.leaders)
            for chunk in interleave(assignment.partitions, most_rows):
                idle = False
                yield chunk

    def _bind(self, decoder: Decoder, rows: MergedRows, stop: threading.Event) -> Decode | None:
        """Schemas are fetched here, where an outage can be waited out. None if stopped meanwhile."""
        if not isinstance(decoder, SchemaDecoder):
            return lambda: (records := rows.values(), decoder(records))
        records = rows.values()
        while True:
            try:
                decode = decoder.bind(records)
            except RegistryUnavailableError as error:
                self._registry_outage.report(error)
                if stop.wait(0.5):
                    return None
            else:
                self._registry_outage.end()
                return lambda: (records, decode())

    def _batch(self, decode: Decode, parts: RecordParts, rows: MergedRows, partitions: Sequence[Partition]) -> Batch:
        records, decoded = decode()
        faults = {fault.row: fault for fault in decoded.faults}
        flaws = rows.column("flaw")
        faults.update({row: Fault(row, *FLAWS[flaws[row]]) for row in np.flatnonzero(flaws).tolist()})
        topic: str | pa.Array = self._url.topics[0]
        if len(self._url.topics) > 1:
            topic = strings([partition.id.topic for partition in partitions]).take(to_arrow(rows.owners))
        numbers = np.array([partition.id.number for partition in partitions])[rows.owners]
        milliseconds = rows.column("timestamp")
        origin = {"topic": topic, "partition": to_arrow(numbers), "offset": to_arrow(rows.column("offset"))}
        return Batch(
            parts.added_to(decoded.columns, rows, origin),
            origin=origin,
            raw=lambda row: records.data[records.offsets[row] : records.offsets[row + 1] - 1].tobytes(),
            faults=sorted(faults.values()),
            timestamps=np.where(milliseconds < 0, np.nan, milliseconds / 1000),
        )

    def _progress(self, partitions: Sequence[Partition]) -> float:
        total = sum(max(0, p.end - self._first_offsets.get(p.id, 0)) for p in partitions)
        left = sum(max(0, p.end - p.handed.offset) for p in partitions)
        return max(0.0, 1 - left / total) if total else 1.0


def _schemas(settings: KafkaSettings) -> Schemas | None:
    """None if the values are JSON."""
    if settings.avro_schema:
        return AvroFile(settings.avro_schema)
    if settings.protobuf_schema:
        require("Protobuf", "google.protobuf", "google.type")
        from streamreg_connectors.formats.protobuf import ProtobufFile

        return ProtobufFile(settings.protobuf_schema, settings.protobuf_message)
    if settings.schema_registry:
        login = read_secret(settings.schema_registry_login_file, REGISTRY_LOGIN_VARIABLE)
        protobuf = settings.protobuf_subject, settings.protobuf_message
        return SchemaRegistry(settings.schema_registry, login, settings.registry_tls(), *protobuf)
    return None


def _no_rows() -> Batch:
    return Batch(pa.RecordBatch.from_arrays([], []), {}, lambda row: b"", timestamps=np.empty(0))
