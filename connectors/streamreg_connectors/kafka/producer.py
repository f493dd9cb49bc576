"""Appends values to a topic a batch at a time, each acknowledged by all in-sync replicas before the next is sent."""

import contextlib
import logging
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from numpy.typing import NDArray

from streamreg_base.arrays import to_arrow, to_strings
from streamreg_base.compiled import compiled, jitable
from streamreg_base.errors import StreamregError, UsageError, quoted
from streamreg_connectors.kafka.batches import CRC_COVERS_FROM, HEADER, HEADER_BYTES, LENGTH_COVERS_FROM
from streamreg_connectors.kafka.cluster import Cluster, Leader, Topic, UnavailableError
from streamreg_connectors.kafka.compression import CODECS, compress
from streamreg_connectors.kafka.keys import ids_of, partitions_of
from streamreg_connectors.kafka.settings import KafkaSettings, parse_url
from streamreg_connectors.outage import Outage
from streamreg_connectors.records import Records
from streamreg_connectors.sink import SinkUnavailableError

log = logging.getLogger(__name__)

RECORD_OVERHEAD = 23
"""The most bytes that a record takes beside its key and value."""
STOP_GRACE_SECONDS = 3.0
"""Once the job is stopping, how long each batch still gets to be acknowledged, beyond any wait for a quota."""
LEADERS_SECONDS = 60.0
"""How often the topic is looked up again, to find new partitions."""
FAILURES_FOR_OUTAGE = 4

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_FORGOTTEN = (errors.OutOfOrderSequenceNumberError, errors.UnknownProducerIdError, errors.InvalidProducerEpochError)


class _TooLargeError(Exception):
    pass


class Producer:
    """Idempotent: a batch sent again after a lost answer is stored once. Makes the topic if it is missing."""

    def __init__(self, url: str, settings: KafkaSettings, keyed: bool = False) -> None:
        """If it is `keyed`, each record's `id` is its key."""
        brokers, topics = parse_url(url)
        if len(topics) > 1:
            raise UsageError(f"{quoted(url)} names several topics; write to one")
        self.topic, self._keyed = topics[0], keyed
        self.outage = Outage(log, f"writing to topic {quoted(self.topic, 250)}")
        self._stopped: Callable[[], bool] = lambda: False
        self._give_up_at = math.inf
        self._cluster = Cluster(brokers, settings, self._overdue)
        self._batch_bytes = self._cluster.config["batch_size"]
        self._codec = CODECS.index(self._cluster.config["compression_type"])
        self._leaders: Mapping[int, Leader] = {}
        self._leaders_expire = 0.0
        self._identity: tuple[int, int] | None = None
        self._sequences: Counter[int] = Counter()
        self._turn = random.randrange(1 << 30)

    def open(self, stopped: Callable[[], bool]) -> None:
        """Refuses a wrong login or topic now, if the cluster is up."""
        self._stopped = stopped
        with contextlib.suppress(UnavailableError):
            self._locate()

    def send(self, records: Records, shorten: Callable[[bytes], bytes]) -> None:
        """Returns once all is stored. `shorten` replaces a value that the broker finds too large, or raises."""
        lines, keys = to_strings(*records), ids_of(records) if self._keyed else None
        if keys is None:
            self._send(lines, to_strings(b"", np.zeros(len(lines) + 1, np.int64)), None, shorten)
            return
        self._retrying(lambda: None)  # Only to look up the partitions.
        numbers = partitions_of(keys, len(self._leaders))
        for number in np.unique(numbers).tolist():
            rows = to_arrow(np.flatnonzero(numbers == number))
            self._send(lines.take(rows), keys.take(rows), number, shorten)

    def close(self) -> None:
        self._cluster.close()

    def _overdue(self) -> bool:
        """The last records are written after the stop, so it must not end a wait at once."""
        if self._stopped():
            self._give_up_at = min(self._give_up_at, time.monotonic() + STOP_GRACE_SECONDS)
        return time.monotonic() > max(self._give_up_at, self._cluster.throttled_until() + STOP_GRACE_SECONDS)

    def _send(
        self,
        lines: pa.LargeStringArray,
        keys: pa.LargeStringArray,
        number: int | None,
        shorten: Callable[[bytes], bytes],
    ) -> None:
        records, start = Records.of_array(lines), 0
        sizes = records.offsets + Records.of_array(keys).offsets + RECORD_OVERHEAD * np.arange(records.rows + 1)
        while start < records.rows:
            stop = max(start + 1, int(np.searchsorted(sizes, sizes[start] + self._batch_bytes, "right")) - 1)
            try:
                self._deliver(lines[start:stop], keys[start:stop], int(sizes[stop] - sizes[start]), number)
            except _TooLargeError:
                if stop > start + 1:
                    self._batch_bytes = int(sizes[stop] - sizes[start]) // 2
                    continue
                self.send(Records.of([shorten(records.raw(start))]), shorten)
            start = stop

    def _deliver(self, lines: pa.LargeStringArray, keys: pa.LargeStringArray, room: int, number: int | None) -> None:
        """Send one batch to partition `number`; or, if the topic has no such partition, to the next in turn."""
        packed = compress(self._codec, pack(lines, keys, room))

        def attempt() -> None:
            nonlocal number
            # A retry goes to the same partition, where the sequence number reveals a repeat.
            if number is None or number not in self._leaders:
                led = sorted(n for n, leader in self._leaders.items() if leader.address) or list(self._leaders)
                self._turn += 1
                number = led[self._turn % len(led)]
            self._produce(number, packed, len(lines))

        self._retrying(attempt)
        self.outage.end()

    def _retrying(self, attempt: Callable[[], None]) -> None:
        failures, self._give_up_at = 0, math.inf
        while True:
            try:
                self._locate()
                return attempt()
            except UnavailableError as error:
                self._leaders_expire, failures = 0.0, failures + 1
                if failures >= FAILURES_FOR_OUTAGE:
                    self.outage.report(error)
                if self._overdue():
                    raise SinkUnavailableError(
                        f"stopped while topic {quoted(self.topic, 250)} could not be written: {error}"
                    ) from None
                time.sleep(self._cluster.backoff * (failures > 1))  # The first is usual when a leader changes.

    def _locate(self) -> None:
        if time.monotonic() >= self._leaders_expire:
            topic = self._cluster.topics([self.topic]).get(self.topic) or self._create()
            self._leaders, self._leaders_expire = topic.leaders, time.monotonic() + LEADERS_SECONDS

    def _create(self) -> Topic:
        # Asking for the cluster's defaults, as -1 does, takes version 4 of the request.
        wanted = CreateTopicsRequest.CreatableTopic(name=self.topic, num_partitions=-1, replication_factor=-1)
        request = CreateTopicsRequest(topics=[wanted], timeout_ms=5000, min_version=4)
        try:
            error = errors.for_code(self._cluster.call(self._cluster.controller, request).topics[0].error_code)
        except UnavailableError as failure:
            if not isinstance(failure.__cause__, errors.IncompatibleBrokerVersion):
                raise
            error = self._auto_create()
        if error is errors.NoError:
            log.info("made topic %s with the cluster's defaults", quoted(self.topic, 250))
        elif issubclass(error, errors.AuthorizationError):
            raise self._cannot_create("no ACL allows this user Create on it")
        elif error is not errors.TopicAlreadyExistsError and not issubclass(error, errors.RetriableError):
            raise self._cannot_create(error.__name__)
        self._identity = None
        time.sleep(self._cluster.backoff)  # For the brokers to hear of it.
        if topic := self._cluster.topics([self.topic]).get(self.topic):
            return topic
        raise UnavailableError("the topic is not there yet")

    def _auto_create(self) -> Any:
        """Before Kafka 2.4, a topic gets the defaults only by being asked about. Returns the error's class."""
        wanted = MetadataRequest.MetadataRequestTopic(name=self.topic)
        request = MetadataRequest(topics=[wanted], allow_auto_topic_creation=True)
        for _ in range(8):  # A topic may still be unknown while it is being made.
            error = errors.for_code(self._cluster.call(self._cluster.contact, request).topics[0].error_code)
            if error is not errors.UnknownTopicOrPartitionError:
                return errors.NoError if error is errors.LeaderNotAvailableError else error
            time.sleep(self._cluster.backoff)
        raise self._cannot_create("before Kafka 2.4, that takes the broker's auto.create.topics.enable")

    def _cannot_create(self, cause: str) -> UsageError:
        return UsageError(f"topic {quoted(self.topic, 250)} is missing and cannot be made ({cause}); make it first")

    def _produce(self, number: int, body: bytes, count: int) -> None:
        if (address := self._leaders[number].address) is None:
            raise UnavailableError(f"partition {number} has no leader")
        if self._identity is None:
            granted = self._cluster.call(address, InitProducerIdRequest(transactional_id=None, max_version=4))
            self._check(granted.error_code)
            self._identity, self._sequences = (granted.producer_id, granted.producer_epoch), Counter()
        batch = batch_of(body, count, self._codec, self._identity, self._sequences[number])
        timeout_ms = self._cluster.config["request_timeout_ms"]
        data = [(self.topic, [(number, batch)])]
        request = ProduceRequest(acks=-1, timeout_ms=timeout_ms, topic_data=data, min_version=3, max_version=9)
        response = self._cluster.call(address, request, timeout_ms / 1000)
        self._check(response.responses[0].partition_responses[0].error_code)
        self._sequences[number] = (self._sequences[number] + count) % (1 << 31)

    def _check(self, code: int) -> None:
        error = errors.for_code(code)
        if error in (errors.NoError, errors.DuplicateSequenceNumberError):
            return
        if error in _TOO_LARGE:
            raise _TooLargeError
        if error in _FORGOTTEN:
            self._identity = None
        elif issubclass(error, errors.AuthorizationError):
            raise UsageError(
                f"this user may not write to topic {quoted(self.topic, 250)}; an ACL must allow it Write on the topic "
                "and, before Kafka 2.8, IdempotentWrite on the cluster"
            )
        elif error is errors.InvalidRecordError:
            raise UsageError(
                f"topic {quoted(self.topic, 250)} refuses records without keys or ids; use one not compacted"
            )
        elif error in (errors.InvalidTopicError, errors.UnsupportedCompressionTypeError):
            raise StreamregError(f"topic {quoted(self.topic, 250)} refuses the records: {error.__name__}")
        raise UnavailableError(error.__name__)


def batch_of(body: bytes, count: int, codec: int, identity: tuple[int, int], sequence: int) -> bytes:
    """Packed records behind their header. `identity` is the producer's id and epoch."""
    header = np.zeros(1, HEADER)
    header["length"] = HEADER_BYTES - LENGTH_COVERS_FROM + len(body)
    header["epoch"], header["magic"], header["attributes"] = -1, 2, codec
    header["count"], header["last_delta"], header["sequence"] = count, count - 1, sequence
    header["base_timestamp"] = header["max_timestamp"] = time.time_ns() // 1_000_000
    header["producer"], header["producer_epoch"] = identity
    header["crc"] = google_crc32c.extend(google_crc32c.value(header.tobytes()[CRC_COVERS_FROM:]), body)
    return header.tobytes() + body


def pack(lines: pa.LargeStringArray, keys: pa.LargeStringArray, room: int) -> NDArray[np.uint8]:
    body = np.empty(room, np.uint8)
    return body[: _pack(*Records.of_array(lines), *Records.of_array(keys), body)]


@jitable
def _put_varint(out: NDArray[np.uint8], at: int, number: int) -> int:
    bits = 2 * number  # The zigzag form of a number that is not negative.
    while bits >= 128:
        out[at] = bits & 127 | 128
        at, bits = at + 1, bits >> 7
    out[at] = bits
    return at + 1


@compiled
def _pack(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    keys: NDArray[np.uint8],
    key_offsets: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> int:
    """Writes the values as records without headers, and returns the size. An empty key is none."""
    at = 0
    for row in range(len(offsets) - 1):
        value = data[offsets[row] : offsets[row + 1] - 1]
        key = keys[key_offsets[row] : key_offsets[row + 1]]
        # The three varints are written once just to learn their sizes, which the record's length includes.
        varints = _put_varint(out, _put_varint(out, _put_varint(out, at, row), len(key)), len(value)) - at
        at = _put_varint(out, at, 3 + varints + len(key) + len(value))
        out[at] = out[at + 1] = 0  # The attributes and the timestamp's delta.
        at = _put_varint(out, at + 2, row)
        key_at = _put_varint(out, at, len(key))
        out[at] += not len(key)  # No key has the length -1, which is written as 1.
        for index in range(len(key)):
            out[key_at + index] = key[index]
        at = _put_varint(out, key_at + len(key), len(value))
        target = out[at : at + len(value) + 1]
        for index in range(len(value)):
            target[index] = value[index]
        target[len(value)] = 0  # The count of headers.
        at += len(value) + 1
    return at
