"""Reads a source on one thread and decodes on others, a few chunks ahead of the learner."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streamreg.features.read.events import Events
from streamreg_base.hashing import Keys
from streamreg_connectors.source import Batch, Chunk, Position, Reading, Source

if TYPE_CHECKING:
    from streamreg.engine.score_columns import ScoreCells, ScoreColumns
    from streamreg.engine.unique.fingerprints import UniqueColumns
    from streamreg.features.shape.report import Shaped
    from streamreg.features.shape.shaper import Shaper

DECODERS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 6)
_LARGEST_REUSED_BYTES = 31 << 20
TICK = 0.1
"""Seconds between looks at whether to stop, while waiting."""


class Delivery(NamedTuple):
    batch: Batch
    events: Events
    position: Position
    starts: Position
    """The entries of `position` that tell where a file or partition begins, before any of its events."""
    fingerprints: Keys | None = None
    """Of each row's value of the `--unique` columns."""
    shaped: "Shaped | None" = None
    """How the batch was made from the records, if it was shaped."""
    score_cells: "ScoreCells | None" = None


class Feed:
    def __init__(
        self,
        source: Source,
        position: Position,
        reading: Reading,
        read: Callable[[Batch], Events],
        stop: threading.Event,
        decoders: int = DECODERS,
        unique: "UniqueColumns | None" = None,
        shaper: "Shaper | None" = None,
        scored: "ScoreColumns | None" = None,
    ) -> None:
        # glibc asks the kernel anew for a block larger than any that it has freed, and the page faults of a chunk's
        # arrays would cost a fifth of the run. Freeing one large block here raises that threshold.
        np.empty(_LARGEST_REUSED_BYTES, np.uint8)
        self.source, self.start, self.ended = source, position, False
        self._read, self._stop, self._unique, self._shaper = read, stop, unique, shaper
        self._scored = scored
        reading = scored.added_to(reading) if scored else reading
        reading = unique.added_to(reading) if unique else reading
        reading = shaper.added_to(reading) if shaper else reading
        self._closed = threading.Event()
        self._ahead: queue.Queue[Future[Delivery | None]] = queue.Queue(decoders + 1)
        self._pool = ThreadPoolExecutor(decoders, "decode")
        # A daemon, since a read from stdin cannot be interrupted.
        self._reader = threading.Thread(target=self._pump, args=(position, reading), name="read", daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        while not self._ahead.empty():
            self._ahead.get().cancel()
        self._pool.shutdown(cancel_futures=True)

    def __iter__(self) -> Iterator[Delivery]:
        while not self.ended:
            if delivery := self.next(TICK):
                yield delivery

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    @property
    def exhausted(self) -> bool:
        """It has ended because the source had no more."""
        return self.ended and not self.is_stopping

    def next(self, timeout: float) -> Delivery | None:
        """None if nothing came in time, or if the feed has `ended`. Raises what the source raised.

        After a stop, what was already read is still delivered, since stdin could not give it again.
        """
        if self.ended:
            return None
        stopping = self.is_stopping
        try:
            delivery = self._ahead.get(timeout=TICK if stopping else timeout).result()
        except queue.Empty:
            self.ended = stopping
            return None
        self.ended = delivery is None
        return delivery

    def _pump(self, position: Position, reading: Reading) -> None:
        last: Future[Delivery | None] = Future()
        try:
            for chunk in self.source.chunks(position, reading, self._stop):
                self._ahead.put(self._pool.submit(self._decode, chunk, position))
                position = chunk.position
                if self._closed.is_set():
                    return
            last.set_result(None)
        except BaseException as error:
            last.set_exception(error)
        if not self._closed.is_set():
            self._ahead.put(last)

    def _decode(self, chunk: Chunk, before: Position) -> Delivery:
        batch, starts = chunk.decode(), {}
        # Each start causes a checkpoint. A finite source may be thousands of empty files, so only its first counts.
        if not len(batch) and (self.source.endless or not before):
            starts = {name: entry for name, entry in chunk.position.items() if name not in before}
        shaped = self._shaper.shape(batch) if self._shaper else None
        batch = shaped.batch if shaped else batch
        fingerprints = self._unique.fingerprints(batch) if self._unique else None
        cells = self._scored.read(batch) if self._scored else None
        return Delivery(batch, self._read(batch), chunk.position, starts, fingerprints, shaped, cells)
