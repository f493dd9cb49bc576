"""Drives a Kafka source as the engine does."""

import json
import threading
from typing import NamedTuple

from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.kafka.source import KafkaSource
from streamreg_connectors.source import Reading
from tests.broker import eventually


class Row(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: float
    raw: bytes
    fault: str | None


class Reader:
    """Reads on a thread for as long as the `with` block lasts."""

    def __init__(self, url, position=(), group=None, share=(0, 1), batch_size=65_536, **settings):
        self.source = KafkaSource(url, KafkaSettings(**settings), group, share)
        self.rows, self.batches, self.positions, self.error = [], [], [], None
        self.stop = threading.Event()
        self.thread = threading.Thread(target=self._read, args=(dict(position), Reading(batch_size=batch_size)))

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *exception):
        self.stop.set()
        self.thread.join()
        self.source.close()

    def _read(self, position, reading):
        try:
            for chunk in self.source.chunks(position, reading, self.stop):
                batch = chunk.decode()
                self.batches.append(batch)
                self.positions.append(json.loads(json.dumps(chunk.position)))
                self.rows += rows_of(batch)
        except Exception as error:
            self.error = error

    def until(self, condition):
        eventually(lambda: self.error or condition())
        if self.error:
            raise self.error
        return self

    def until_rows(self, count):
        return self.until(lambda: len(self.rows) >= count)

    def measure(self, name):
        return {measure.labels: measure.value for measure in self.source.status().measures if measure.name == name}

    @property
    def ready(self):
        return self.source.status().ready

    @property
    def position(self):
        return self.positions[-1]

    @property
    def numbers(self):
        return [json.loads(row.raw)["n"] for row in self.rows]


def rows_of(batch):
    if not len(batch):
        return []
    origin = {name: [at] * len(batch) if isinstance(at, str) else at.to_pylist() for name, at in batch.origin.items()}
    faults = {fault.row: fault.reason for fault in batch.faults}
    places = zip(origin["topic"], origin["partition"], origin["offset"], batch.timestamps, strict=True)
    return [Row(*place, batch.raw(row), faults.get(row)) for row, place in enumerate(places)]


def read(url, position=(), **options):
    """Read to the end."""
    with Reader(url, position, until_end=True, **options) as reader:
        return reader.until(lambda: not reader.thread.is_alive())


def events(start, stop):
    return [{"n": n} for n in range(start, stop)]
