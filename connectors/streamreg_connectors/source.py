"""The contract between a source of events and the engine."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.measures import Measure

Position = Mapping[str, Any]
"""Where to go on reading, as JSON: an entry per file or partition. It is never changed once handed over.

Sources that read different shares hold different entries, so their positions join as dicts do.
"""


class Fault(NamedTuple):
    """Why an event is rejected."""

    row: int
    reason: str
    """One of a few fixed snake_case words, since it becomes a metric label."""
    detail: str


NESTED = {b"nested": b""}
"""Field metadata of a map column that is just a compact form of many columns, whose full names are its keys.

Its values are numbers, text or lists of text. Its own name is made of dots alone.
"""

RECORD_PARTS = "_kafka."
"""Begins the names of columns that hold a record's other parts, such as its key. A source adds those `expected`."""

SKIPS = ("already_read", "header", "title", "blank", "comment", "continuation")
"""The kinds of line that give no row. A `continuation` is a line of a record other than its first."""


@dataclass(frozen=True)
class Batch:
    """Decoded events in order, one row for each record read, a faulty one included."""

    columns: pa.RecordBatch
    """Flat, uniquely named columns; null is missing. A faulty row's cells are never looked at.

    A column holds numbers, booleans, timestamps or text, in which a number may be spelled; or lists of text (sets);
    or maps from text to numbers (sparse features). Names, order and types may differ from batch to batch.
    Tables and JSON give a `GridColumns`, which acts as a record batch.
    """
    origin: Mapping[str, str | pa.Array]
    """Where each row came from, such as `file` and `line`. A `str` holds for all rows; arrays hold integers or text."""
    raw: Callable[[int], bytes]
    """A row's record as it was read."""
    faults: Sequence[Fault] = ()
    timestamps: NDArray[np.float64] | None = None
    """The transport's own time for each record, in Unix seconds."""
    has_header: bool = False
    """The columns come from a header or schema, so an absent one will not turn up later in this file."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """Columns that the format itself marks as the `target`, `weight` or `id`."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """How many lines of each kind in `SKIPS` the chunk moves the position past. A batch with no rows may have some."""
    partition: int = 0
    """A number below 2³² that all batches of one file have, whatever it is renamed to. Kafka's is in `origin`."""

    def __len__(self) -> int:
        return int(self.columns.num_rows)


@dataclass(frozen=True)
class Chunk:
    """Records that are read but not yet decoded."""

    decode: Callable[[], Batch]
    """Runs on a pool beside other chunks' decoding. What it makes of a record must not depend on its neighbours."""
    position: Position
    """The position just after the last record."""


@dataclass(frozen=True)
class Reading:
    """What the job asks of whoever decodes its events."""

    wanted: Callable[[str], bool] = lambda name: True
    """Whether a column is used at all. Others may be left out; a header's other columns must stay, if only as nulls."""
    verbatim: Callable[[str], bool] = lambda name: False
    """Whether a column's spelling matters (ids, categories, class labels): it must not pass through a float."""
    expected: tuple[str, ...] = ()
    """Names that the options mention, which tell a header from a title or a first row."""
    batch_size: int = 65_536
    """The most rows in a batch."""
    decimal_commas: bool = False
    """Whether a string such as "1.234" outside a table is a number of thousands, unless it is `verbatim`."""
    chunk_factor: int = 1
    """Chunks of text may be so many times their usual size, as each batch has a higher fixed cost."""
    learning: bool = True
    """If not, nothing is harmed by reading an event twice, so copies of a file are read too."""
    by_partition: bool = False
    """Share i of n must be the partitions, or files, whose numbers are i modulo n: the job keeps state for each."""
    respell: Callable[[Sequence[str]], list[str]] = list
    """The job's spelling of each name in a header or schema. Called on the source's thread, in reading order, before
    `wanted` and `verbatim` are asked of those names."""


@dataclass(frozen=True)
class Status:
    ready: bool = True
    progress: float | None = None
    """The share of a finite source that has been read, if known."""
    measures: Sequence[Measure] = ()
    behind: bool = False
    """An endless source has events waiting unread, or cannot tell."""


class Source(ABC):
    """Events in a repeatable order, and positions to resume from."""

    endless: bool = False

    @abstractmethod
    def chunks(self, position: Position, reading: Reading, stop: threading.Event) -> Iterator[Chunk]:
        """Yield what follows `position`, which is empty at first, until the source ends or `stop` is set.

        Runs on a thread of its own. A chunk may hold no rows, to move the position. Whatever has arrived is yielded
        without waiting for more. Raises `UsageError` if the source cannot go on from `position`.
        """

    def finished(self, position: Position) -> list[int]:
        """The `Batch.partition` of each file that is read to its end at `position`."""
        return []

    def would_read(self, path: str) -> bool:
        """Whether this file, or the files in this folder, would be read as events."""
        return False

    def commit(self, position: Position) -> None:  # noqa: B027
        """A checkpoint now holds `position`. Called from the engine's thread; it must neither block nor raise."""

    def status(self) -> Status:
        """Called from any thread; it must not block."""
        return Status()

    def close(self) -> None:  # noqa: B027
        """Called once, after `stop` is set and the last commit is made."""
