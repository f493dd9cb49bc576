"""The events that trees are grown on.

Rows are only added between two refits, so a refit can read the first so many on another thread, and read the same again
after a restart. Each event draws a lot, and is taken if that is below the rate. Before each refit the rate falls as far
as it must, and the rows are thinned to match, which leaves a uniform sample of the latest million or so events.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.state.fields import Struct, address, size, transient
from streamreg.learners.trees.forest import term_at
from streamreg_base.arrays import with_room
from streamreg_base.compiled import jitable
from streamreg_base.hashing import Keys, chance
from streamreg_base.ragged import gather_rows
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import Pointer

MAX_ROWS, MAX_CELLS, MAX_COLUMNS, SPAN = 1 << 16, 1 << 22, 1024, 1 << 20
"""Wide events leave room for fewer rows. Between two refits the cells may double."""
LABEL, WEIGHT, OFFSET, LOT = range(4)
FIGURES = 4
TERM_CELLS = 2


class SampleRows(NamedTuple):
    figures: Floats
    """Each row's LABEL, WEIGHT, OFFSET and LOT."""
    margins: Floats
    """The line's, before it learned the event. They are NaN for a class that came later."""
    numbers: Floats
    starts: Integers
    keys: Keys
    """A term goes by its key, which outlasts its slot."""
    values: Floats

    def take(self, rows: Integers) -> "SampleRows":
        starts, terms = gather_rows(self.starts, rows)
        dense = self.figures[rows], self.margins[rows], self.numbers[rows]
        return SampleRows(*dense, starts, self.keys[terms], self.values[terms])

    def first(self, rows: int, outputs: int, columns: int) -> "SampleRows":
        figures, margins, numbers, starts, keys, values = self
        terms = slice(starts[rows])
        dense = figures[:rows], margins[:rows, :outputs], numbers[:rows, :columns]
        return SampleRows(*dense, starts[: rows + 1], keys[terms], values[terms])


NO_ROWS = SampleRows(
    np.empty((0, FIGURES)),
    np.empty((0, 0)),
    np.empty((0, 0)),
    np.zeros(1, np.int64),
    np.empty(0, np.uint64),
    np.empty(0),
)


class TreeSample(Struct):
    figures, margins, numbers, values = address(), address(), address(), address()
    starts, keys = address(np.int64), address(np.uint64)
    rows, outputs, columns = size(), size(), size()
    room_for_rows, room_for_outputs, room_for_columns, room_for_terms = size(), size(), size(), size()
    wanted_outputs, wanted_columns, wanted_terms = size(), size(), size()
    """What the event that found no room needs."""
    rate = transient()
    met_slots = size()
    """The slots that sampled events have reached. The vocabulary may be further on, by as much as the batch is long."""

    @property
    def held(self) -> SampleRows:
        """Views, which later rows leave as they are."""
        return self._arrays.first(self.rows, self.outputs, self.columns)

    def load(self, held: SampleRows, outputs: int = 0, columns: int = 0, terms: int = 0) -> None:
        """Take a copy, with room to spare beyond so many outputs, columns and further terms."""
        self.rows, self.outputs, self.columns = len(held.figures), held.margins.shape[1], held.numbers.shape[1]
        self.room_for_rows, self.room_for_terms = self.rows * 5 // 4 + 64, (len(held.keys) + terms) * 5 // 4
        self.room_for_outputs, self.room_for_columns = (
            max(own, wanted + wanted // 8 * (wanted > own))
            for own, wanted in ((self.outputs, outputs), (self.columns, columns))
        )
        margins, numbers = (
            np.full((self.room_for_rows, width), math.nan) for width in (self.room_for_outputs, self.room_for_columns)
        )
        margins[: self.rows, : self.outputs], numbers[: self.rows, : self.columns] = held.margins, held.numbers
        figures, starts = with_room(held.figures, self.room_for_rows), with_room(held.starts, self.room_for_rows + 1)
        keys, values = with_room(held.keys, self.room_for_terms), with_room(held.values, self.room_for_terms)
        self._arrays = SampleRows(figures, margins, numbers, starts, keys, values)
        for name, array in self._arrays._asdict().items():
            setattr(self, name, array.ctypes.data)

    def make_room(self) -> None:
        self.load(self.held, self.wanted_outputs, self.wanted_columns, self.wanted_terms)

    def thin(self, events: float, outputs: int, columns: int) -> None:
        """`outputs` and `columns` are those of the events to come."""
        held = self.held
        cells = outputs + min(columns, MAX_COLUMNS) + TERM_CELLS * len(held.keys) / max(self.rows, 1)
        capacity = min(int(MAX_CELLS / cells), MAX_ROWS)
        self.rate = min(capacity / min(events, SPAN), 1.0)
        kept = np.flatnonzero(held.figures[:, LOT] < self.rate)[-capacity:]
        if len(kept) < self.rows:
            self.load(held.take(kept))


@jitable
def takes(sample: Any, number: float, outputs: int, batch: Any, row: int) -> bool:
    """Whether the sample wants this event, whose `number` is its place in the stream."""
    sample.wanted_outputs, sample.wanted_columns = outputs, min(batch.columns, MAX_COLUMNS)
    sample.wanted_terms = batch.starts[row + 1] - batch.starts[row] + 1
    terms = sample.starts[sample.rows] + sample.wanted_terms
    cells = (sample.rows + 1) * (outputs + sample.wanted_columns) + TERM_CELLS * terms
    return bool(_lot(number) < sample.rate and cells <= 2 * MAX_CELLS)


@jitable
def has_room(sample: Any) -> bool:
    """For the event that it `takes`."""
    return bool(
        sample.rows < sample.room_for_rows
        and sample.wanted_outputs <= sample.room_for_outputs
        and sample.wanted_columns <= sample.room_for_columns
        and sample.starts[sample.rows] + sample.wanted_terms <= sample.room_for_terms
    )


@jitable
def add(
    sample: Any,
    number: float,
    keys: Keys,
    batch: Any,
    row: int,
    key_hash: np.uint64,
    line: Pointer,
    y: float,
    weight: float,
) -> None:
    at, figures = sample.rows, sample.figures + sample.rows * FIGURES
    offset = batch.offsets[row] if batch.has_offsets else 0.0
    figures[LABEL], figures[WEIGHT], figures[OFFSET], figures[LOT] = y, weight, offset, _lot(number)
    sample.outputs, sample.columns = sample.wanted_outputs, sample.wanted_columns
    for k in range(sample.outputs):
        sample.margins[at * sample.room_for_outputs + k] = line[k]
    for j in range(sample.columns):
        sample.numbers[at * sample.room_for_columns + j] = batch.numbers[row * batch.columns + j]
    end = sample.starts[at]
    for t in range(batch.starts[row], batch.starts[row + 1] + 1):
        key, value = term_at(batch, row, t, keys, key_hash)
        if key:
            sample.keys[end], sample.values[end], end = key, value, end + 1
        if t < batch.starts[row + 1]:
            sample.met_slots = max(sample.met_slots, batch.slots[t] + 1)
    sample.starts[at + 1], sample.rows = end, at + 1


@jitable
def _lot(number: float) -> float:
    """Unrelated to the draws of the line's own samples, which go by the same count."""
    return chance(number + 2.0**40)
