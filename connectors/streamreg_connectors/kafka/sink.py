"""JSON records to a Kafka topic, at least once: what followed the last checkpoint is written again after a crash."""

import json
import threading

import pyarrow as pa

from streamreg_base.errors import StreamregError, quoted
from streamreg_base.measures import Measure
from streamreg_connectors.kafka.producer import Producer
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.records import Records
from streamreg_connectors.sink import Mark, Sink
from streamreg_connectors.source import Status

HELD_BYTES = 4 << 20
"""`write` waits while more than this is not yet stored."""
SHORT_FIELD = 256
"""A field this short is never cut, so a record keeps its source's position."""


class KafkaSink(Sink):
    """What is written during one round trip goes out together in the next, so a slow broker builds up no queue."""

    def __init__(self, url: str, settings: KafkaSettings) -> None:
        self._producer = Producer(url, settings, keyed=True)
        self._sender = threading.Thread(target=self._send, name="kafka-sink", daemon=True)
        self._changed = threading.Condition()
        self._waiting: list[pa.LargeStringArray] = []
        self._unstored_bytes = 0
        self._failure: Exception | None = None
        self._closed = False
        self._truncations = 0

    def open(self, mark: Mark | None, stop: threading.Event) -> None:
        self._producer.open(lambda: stop.is_set() or self._closed)
        self._sender.start()

    def write(self, lines: pa.LargeStringArray) -> None:
        with self._changed:
            self._wait_for_at_most(HELD_BYTES)
            if len(lines):
                self._waiting.append(lines)
                self._unstored_bytes += _size(lines)
                self._changed.notify_all()

    def flush(self) -> Mark:
        with self._changed:
            self._wait_for_at_most(0)
        return {}

    def status(self) -> Status:
        labels = (("topic", self._producer.topic),)
        writable = not self._producer.outage
        measures = [
            Measure("kafka_sink_writable", "Whether the topic took the last records.", writable, labels),
            Measure("kafka_sink_truncations_total", "Cuts made to records too large.", self._truncations, labels),
        ]
        return Status(writable, measures=measures)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._sender.is_alive():
            self._sender.join()
        self._producer.close()

    def _wait_for_at_most(self, size: int) -> None:
        self._changed.wait_for(lambda: self._failure or self._unstored_bytes <= size)
        if self._failure:
            raise self._failure

    def _send(self) -> None:
        while not self._failure:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                taken, self._waiting = self._waiting, []
            if not taken:
                return
            try:
                self._producer.send(Records.of_array(pa.concat_arrays(taken)), self._shorten)
            except Exception as error:  # Raised by the next write or flush.
                self._failure = error
            with self._changed:
                self._unstored_bytes -= sum(map(_size, taken))
                self._changed.notify_all()

    def _shorten(self, line: bytes) -> bytes:
        """One huge event must not block the sink for good: its longest field is halved if text, or else dropped."""
        record = json.loads(line)
        name = max(record, key=lambda name: len(json.dumps(record[name])))
        if len(json.dumps(record[name])) <= SHORT_FIELD:
            raise StreamregError(
                f"topic {quoted(self._producer.topic, 250)} refuses a record of {len(line)} bytes; "
                "raise its max.message.bytes"
            )
        record[name] = record[name][: len(record[name]) // 2] if isinstance(record[name], str) else None
        self._truncations += 1
        return json.dumps(record | {"truncated": True}, separators=(",", ":")).encode()


def _size(lines: pa.LargeStringArray) -> int:
    """In memory. Arrow's own objects take about 1 KiB, which outweighs a single line."""
    return int(lines.nbytes) + 1024
