"""Events from Python objects."""

import collections
import dataclasses
import functools
import os
import threading
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.api.batches import SCALARS, batch_of, batches_of, library_of, numbered
from streamreg.api.labels import as_vector
from streamreg.features.encode.classes import MAX_CLASSES
from streamreg_base.errors import StreamregError, UsageError
from streamreg_connectors.formats.json_cells import MAX_DEPTH
from streamreg_connectors.source import Chunk, Position, Reading, Source

_MAX_ROWS = 4096
_PATIENCE = 0.02
"""Seconds that an event waits for others to share its batch."""


def chunk_of(events: Sequence[Any], position: Position, reading: Reading, first: int = 1) -> Chunk:
    """Dicts for a `Source` to yield, with the position just after them. Outputs number them from `first`."""
    return Chunk(functools.partial(batch_of, list(events), reading, first), position)


def as_source(origin: Any, target: object) -> str | Source:
    if isinstance(origin, Source):
        return origin
    if isinstance(origin, str | os.PathLike):
        return str(os.fspath(origin))
    if library_of(origin) != "numpy" and len(getattr(origin, "shape", ())) == 2:
        return TableSource(origin, target)
    if not isinstance(origin, Iterable) or isinstance(origin, Mapping | bytes):
        raise UsageError(
            f"the source is of type {type(origin).__name__}; give a path, a kafka:// address, a Source, a data frame "
            "or an iterable of dicts"
        )
    return IterableSource(origin, target)


class IterationError(StreamregError):
    """Carries what an iterable raised out of the job, which first saves all that came before it."""

    def __init__(self, original: BaseException) -> None:
        super().__init__(f"the source failed: {original!r}")
        self.original = original


class ObjectSource(Source):
    """Like stdin it cannot be replayed, so it has no position: a resumed job learns all that it is given."""

    @abstractmethod
    def labels(self) -> Iterable[Any]:
        """The different values of the target, as they were given."""


class TableSource(ObjectSource):
    def __init__(self, table: Any, target: object) -> None:
        self._table, self._target = table, target

    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        first = 1
        for batch in batches_of(self._table, reading, lambda _: True):
            if stop.is_set():
                return
            yield Chunk(functools.partial(dataclasses.replace, batch, origin=numbered(first, len(batch))), {})
            first += len(batch)

    def labels(self) -> Iterable[Any]:
        try:
            return dict.fromkeys(as_vector(self._table[self._target], "the target", len(self._table)).tolist())
        except Exception:  # The option may spell the column's name otherwise, and each library has its own error.
            return ()


class IterableSource(ObjectSource):
    def __init__(self, events: Iterable[Any], target: object) -> None:
        self._events, self._target = events, target
        self._labels: dict[Hashable, None] = {}
        self._waiting: collections.deque[Any] = collections.deque()
        self._ready, self._room = threading.Event(), threading.Event()
        self._ended = False
        self._error: BaseException | None = None

    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        size, first = min(reading.batch_size, _MAX_ROWS), 1
        # On a thread of its own, since the iterable may wait for ever with events already in hand.
        threading.Thread(target=self._draw, args=(stop,), name="iterate", daemon=True).start()
        while True:
            self._ready.wait(_PATIENCE)
            self._ready.clear()
            ended = self._ended or stop.is_set()
            events = [self._waiting.popleft() for _ in range(len(self._waiting))]
            self._room.set()
            if len(self._labels) < 2 * MAX_CLASSES:
                found = (event.get(self._target) for event in events if isinstance(event, dict))
                self._labels |= dict.fromkeys(
                    label for label in found if isinstance(label, Hashable) and not isinstance(label, tuple)
                )
            for start in range(0, len(events), size):
                yield chunk_of(events[start : start + size], {}, reading, first + start)
            first += len(events)
            if ended and self._error:
                raise IterationError(self._error)
            if ended:
                return

    def labels(self) -> Iterable[Any]:
        return self._labels

    def _draw(self, stop: threading.Event) -> None:
        try:
            for event in self._events:
                # A generator may yield one dict again and again, with new values in it or in its parts.
                self._waiting.append(_copied(event, MAX_DEPTH))
                while len(self._waiting) >= _MAX_ROWS and not stop.is_set():
                    self._ready.set()
                    self._room.wait(_PATIENCE)
                    self._room.clear()
                if stop.is_set():
                    return
        except BaseException as error:
            self._error = error
        finally:
            self._ended = True
            self._ready.set()


def _copied(value: Any, depth: int) -> Any:
    """Its mappings, lists, sets and arrays are new down to this depth, beyond which an event is rejected anyway."""
    if isinstance(value, dict | Mapping):
        if not depth or SCALARS.issuperset(map(type, value.values())):
            return dict(value)
        return {key: own if type(own) in SCALARS else _copied(own, depth - 1) for key, own in value.items()}
    if isinstance(value, list) and depth:
        return [own if type(own) in SCALARS else _copied(own, depth - 1) for own in value]
    return value.copy() if isinstance(value, set | np.ndarray) else value
