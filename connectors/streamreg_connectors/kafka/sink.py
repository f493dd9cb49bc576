"""JSON records to a Kafka topic, at least once: what followed the last checkpoint is written again after a crash."""

import json
import threading

import numpy as np
import pyarrow as pa

from streamreg_connectors.arrays import view
from streamreg_connectors.errors import StreamregError, quoted
from streamreg_connectors.kafka.producer import Producer
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.records import Records
from streamreg_connectors.sink import Mark, Sink
from streamreg_connectors.source import Measure, Status

SHORT_FIELD = 256
"""A field this short is never cut, so a record keeps its source's position."""


class KafkaSink(Sink):
    """`write` returns once the brokers have the records, so nothing is ever held."""

    def __init__(self, url: str, settings: KafkaSettings) -> None:
        self._producer = Producer(url, settings)
        self._truncations = 0

    def open(self, mark: Mark | None, stop: threading.Event) -> None:
        self._producer.open(stop)

    def write(self, lines: pa.LargeStringArray) -> None:
        if len(lines):
            _, offsets, data = lines.buffers()
            records = Records(view(data, np.uint8), view(offsets, np.int64, lines.offset, len(lines) + 1))
            self._producer.send(records, self._shorten)

    def flush(self) -> Mark:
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
        self._producer.close()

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
