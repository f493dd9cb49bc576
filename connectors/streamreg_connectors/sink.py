"""The contract between the engine and a place that it writes JSON records to."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from streamreg_base.errors import StreamregError
from streamreg_connectors.source import Status

Mark = Mapping[str, Any]
"""How far a sink had got, as JSON. A checkpoint holds it."""


class SinkUnavailableError(StreamregError):
    """The job was told to stop while a sink could not take its records. No checkpoint may cover them."""


class Sink(ABC):
    """Used by one thread at a time, `status` apart.

    While its destination is down or full, a sink blocks in `write` or `flush` and retries, in bounded memory. If `stop`
    is set meanwhile, it raises `SinkUnavailableError`.
    """

    @abstractmethod
    def open(self, mark: Mark | None, stop: threading.Event) -> None:
        """Go on from the mark in a checkpoint, dropping later records if possible; or start afresh, given none."""

    @abstractmethod
    def write(self, lines: pa.LargeStringArray) -> None:
        """Take records, each one JSON object and a newline."""

    @abstractmethod
    def flush(self) -> Mark:
        """Return once all that was written is durable."""

    def status(self) -> Status:
        return Status()

    @abstractmethod
    def close(self) -> None: ...
