"""Labelled events in a temporary file, so that a source is decoded once and memory stays bounded."""

import contextlib
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, TypeVar

import numpy as np

from streamreg.learners.batch.matrix import Part
from streamreg_base.errors import StreamregError
from streamreg_base.rows import Floats, Rows

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOG_EVERY = 10.0
_BLOCK_CELLS, _GRAM_ROWS, _MOST_ROWS = 1 << 18, 512, 8192
_STRIPES = 4
"""A pass is summed in this many parts whatever the cores, so that every machine adds in the same order."""


class StoppedError(StreamregError):
    """The fit was asked to stop."""

    def __init__(self) -> None:
        super().__init__("the fit was stopped before its end, so it has no result")


class _Place(NamedTuple):
    position: int
    first_row: int
    rows: int
    columns: int
    entries: int


class Spill:
    """Its blocks depend on the events alone and not on their batches, and so does every sum over them."""

    def __init__(self, stop: threading.Event, cleanup: contextlib.ExitStack) -> None:
        self.events = self.entries = 0
        self._stop, self._cleanup = stop, cleanup
        self._file = self.new_file()
        self._places: list[_Place] = []
        self._pending: list[Part] = []
        self._pending_rows = 0
        self._retired: dict[int, int] = {}
        self._logged_at = time.monotonic()
        self._absent, self.has_offsets = np.empty(0), False

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Part]:
        return map(self.read, range(len(self)))

    def new_file(self) -> IO[bytes]:
        """A temporary file without a name, which `cleanup` closes."""
        self._cleanup.callback(_close, file := tempfile.TemporaryFile(prefix="streamreg-"))  # noqa: SIM115
        return file

    def append(self, part: Part) -> None:
        """Rows without a label are left out."""
        if not (labelled := ~np.isnan(part.labels)).all():
            part = part.take(np.flatnonzero(labelled))
        size, first, self.has_offsets = _block_rows(part.rows.numbers.shape[1] + 1), 0, part.offsets is not None
        while first < len(part.labels):
            if self._pending_rows >= size:
                self._flush()
            last = min(first + size - self._pending_rows, len(part.labels))
            self._pending.append(part.take(slice(first, last)))
            self._pending_rows += last - first
            self.events += last - first
            first = last

    def retire(self, target: int) -> None:
        """Give no weight to the events so far of this class index, which now stands for another label."""
        self._retired[target] = self.events

    def clear(self) -> None:
        """Forget the events, so that they can be appended in another encoding."""
        self._file.seek(0)
        self._places, self._pending = [], []
        self.events = self.entries = self._pending_rows = 0

    def finish(self, absent: Floats) -> None:
        """Make it ready to read. `absent` is what each column holds where an event lacks it: NaN or 0."""
        self._flush()
        self._absent = absent

    def sample(self, share: float) -> "Spill":
        """About this share of the events, the same each time."""
        sample, random = Spill(self._stop, self._cleanup), np.random.default_rng(0)
        for part in self:
            sample.append(part.take(np.flatnonzero((random.random(len(part.weights)) < share) & (part.weights > 0))))
        sample.finish(self._absent)
        return sample

    def striped(self, work: Callable[[range], T]) -> list[T]:
        """One pass, on several threads: what `work` returns for each share of the blocks' indexes."""
        stripes = [range(first, len(self), _STRIPES) for first in range(min(_STRIPES, len(self)))]
        if len(stripes) < 2:
            return [work(range(len(self)))]
        with ThreadPoolExecutor(min(len(stripes), os.cpu_count() or 1), "fit") as pool:
            return list(pool.map(work, stripes))

    def _flush(self) -> None:
        if not self._pending:
            return
        rows, targets, weights, offsets = zip(*self._pending, strict=True)
        columns = max(part.numbers.shape[1] for part in rows)
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in rows)]))
        values = [part.values[part.starts[0] : part.starts[-1]] for part in rows]
        slots = [part.slots[part.starts[0] : part.starts[-1]] for part in rows]
        numbers, count = (_widened(part, columns).numbers for part in rows), self._pending_rows
        place = _Place(self._file.tell(), self.events - count, count, columns, int(starts[-1]))
        with writing_temporary():
            for array in (*numbers, starts, *slots, *values, *targets, *weights, *(offsets * self.has_offsets)):
                self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        self._places.append(place)
        self.entries += place.entries
        self._pending, self._pending_rows = [], 0
        self.note_progress(0)

    def note_progress(self, passes: int) -> None:
        if time.monotonic() - self._logged_at >= _LOG_EVERY:
            self._logged_at = time.monotonic()
            log.info(f"Pass {passes:,} over {self.events:,} events." if passes else f"{self.events:,} events are read.")

    def check_stop(self) -> None:
        if self._stop.is_set():
            raise StoppedError

    def read(self, index: int) -> Part:
        """Safe on any thread."""
        self.check_stop()
        position, first_row, count, columns, entries = self._places[index]
        starts, slots = np.empty(count + 1, np.int64), np.empty(entries, np.int32)
        rows = Rows(np.empty((count, columns)), starts, slots, np.empty(entries))
        targets, weights, offsets = np.empty(count), np.empty(count), np.empty(count * self.has_offsets)
        arrays = [array for array in (*rows, targets, weights, offsets) if array.size]
        if os.preadv(self._file.fileno(), [array.data for array in arrays], position) != sum(a.nbytes for a in arrays):
            raise StreamregError("the temporary file of events was cut short")
        for target, until in self._retired.items():
            early = slice(max(until - first_row, 0))
            weights[early][targets[early] == target] = 0.0
        rows = _widened(rows, len(self._absent))
        if (self._absent == 0).any():
            np.copyto(rows.numbers, self._absent, where=np.isnan(rows.numbers))
        return Part(rows, targets, weights, offsets if self.has_offsets else None)


@contextlib.contextmanager
def writing_temporary() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamregError(
            f"cannot keep the events in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a folder with room"
        ) from None


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # On a full disk it fails again to write what is no longer wanted.
        file.close()


def _block_rows(width: int) -> int:
    """Few enough for the processor's cache, but a wide block needs more to be worth adding to a Gram matrix."""
    fitting = max(_BLOCK_CELLS // width, 1)
    return min(max(fitting, min(_GRAM_ROWS, 8 * fitting)), _MOST_ROWS)


def _widened(rows: Rows, columns: int) -> Rows:
    """The rows with NaN for the columns that were added after them."""
    more = columns - rows.numbers.shape[1]
    return rows._replace(numbers=np.pad(rows.numbers, ((0, 0), (0, more)), constant_values=np.nan)) if more else rows
