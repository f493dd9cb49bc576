"""Feeds a Kafka topic from a file, as JSON events."""

import contextlib
import logging
import math
import re
import threading
import time
from typing import Any

import msgspec
import pyarrow as pa

from streamreg.engine.lines import describe_place
from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from streamreg_connectors.kafka.producer import Producer
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.records import Records
from streamreg_connectors.source import Batch, Reading

log = logging.getLogger(__name__)

TICK_SECONDS = 0.002
"""The least time between two paced batches."""
CATCH_UP_SECONDS = 1.0
"""Time lost beyond this, to an outage or a quiet file, is not made up for with a burst."""
LOGGED_FAULTS = 10

_is_json_number = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?").fullmatch
_encode = msgspec.json.Encoder(enc_hook=str).encode


def replay(
    file: str, url: str, rate: float | None, files: FileSettings, kafka: KafkaSettings, stop: threading.Event
) -> int:
    """Returns the number of events written. `rate` is in events a second; None is as fast as possible."""
    if rate is not None and not 0 < rate < math.inf:
        raise UsageError(f"--rate {rate} must be a number of events a second, above 0")
    written = skipped = 0
    due = time.monotonic()
    with (
        contextlib.closing(FileSource(file, files)) as source,
        contextlib.closing(Producer(url, kafka)) as producer,
    ):
        producer.open(stop.is_set)

        def refuse(event: bytes) -> bytes:
            raise UsageError(f"the topic refuses {len(event):,} bytes of {quoted(event)}; raise its max.message.bytes")

        for chunk in source.chunks({}, Reading(batch_size=8192), stop):
            batch = chunk.decode()
            for fault in batch.faults[: max(0, LOGGED_FAULTS - skipped)]:
                log.warning("%s is left out: %s", describe_place(batch, fault.row), printable(fault.detail))
            skipped += len(batch.faults)
            events, start = _events(batch), 0
            while start < len(events) and not stop.is_set():
                count = len(events)
                if rate is not None:
                    due = max(due, time.monotonic() - CATCH_UP_SECONDS) if written else time.monotonic()
                    if stop.wait(min(max(due - time.monotonic(), TICK_SECONDS), threading.TIMEOUT_MAX)):
                        break
                    count = 1 + int(min(max(0, time.monotonic() - due) * rate, count))
                sent = events[start : start + count]
                producer.send(Records.of(sent), refuse)
                start, written = start + len(sent), written + len(sent)
                due += len(sent) / (rate or math.inf)
    if skipped:
        log.warning("%s records could not be read, and were left out", f"{skipped:,}")
    return written


def _events(batch: Batch) -> list[bytes]:
    faulty = {fault.row for fault in batch.faults}
    rows = [row for row in range(len(batch)) if row not in faulty]
    is_text = "line" in batch.origin
    if is_text and not batch.has_header and not batch.roles:  # JSON already.
        return [batch.raw(row) for row in rows]
    events: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    for name, column in zip(batch.columns.schema.names, batch.columns.columns, strict=True):
        is_map = pa.types.is_map(column.type)
        if pa.types.is_timestamp(column.type):  # Python's own times lack the range and the nanoseconds.
            column = column.cast(pa.timestamp(column.type.unit, column.type.tz and "UTC")).cast(pa.string())
        cells = column.to_pylist()
        for row in rows:
            cell = cells[row]
            if cell is None or cell == "":
                continue
            if is_map:
                events[row].update((f"{name}.{key}" if name else key, _spelled(value)) for key, value in cell)
            elif is_text and isinstance(cell, str) and _is_json_number(cell):
                events[row][name] = msgspec.Raw(cell)  # As spelled, so that no digit is lost.
            else:
                events[row][name] = _spelled(cell)
    return [_encode(events[row]) for row in rows]


def _spelled(cell: Any) -> Any:
    """JSON has no infinity, and the null written for it would pass for a missing value."""
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell
