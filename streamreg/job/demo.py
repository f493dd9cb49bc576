"""A real stream that river ships, replayed at a pace that can be watched."""

import dataclasses
import importlib.util
import threading
from collections.abc import Iterator
from pathlib import Path

from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from streamreg_connectors.source import Chunk, Position, Reading, Status

ABOUT = "Phishing websites (1,250 pages, nine traits each), from the UCI repository by way of river."
OPTIONS = {"target": "is_phishing", "model": "logistic", "window": 200, "listen": "127.0.0.1:0"}
_EVENTS, _TICKS_PER_SECOND = 1250, 20


class DemoSource(FileSource):
    def __init__(self, rate: float) -> None:
        # Found without importing river, which takes seconds.
        river = importlib.util.find_spec("river")
        assert river and river.origin
        super().__init__(str(Path(river.origin).parent / "datasets" / "phishing.csv.gz"), FileSettings())
        self._rate, self._sent = rate, 0

    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        size = max(1, min(round(self._rate / _TICKS_PER_SECOND), reading.batch_size))
        for chunk in super().chunks(position, dataclasses.replace(reading, batch_size=size), stop):
            yield chunk
            self._sent += size
            if stop.wait(size / self._rate):
                return

    def status(self) -> Status:
        return Status(progress=min(self._sent / _EVENTS, 1))
