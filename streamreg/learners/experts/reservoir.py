"""A uniform sample of the events learned (Vitter, 1985), which the steady lane learns again.

One pass leaves that lane nearest the latest events, above all where labels come in runs. Replaying the sample (Lin,
1992) brings it to the batch solution.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.base import Event
from streamreg.learners.scaling import observed_term
from streamreg.learners.state.fields import Struct, address, size
from streamreg_base.compiled import i64, jitable
from streamreg_base.hashing import chance
from streamreg_base.ragged import gather_runs
from streamreg_base.rows import Integers

MAX_ROWS, MAX_NUMBERS, MAX_TERMS, MAX_ROW_TERMS = 8192, 1 << 20, 1 << 20, 4096
"""Wide events leave room for fewer rows."""
SPAN = 1e6
"""A long stream's sample is of about its last so many events."""
LABEL, WEIGHT, OFFSET, STAMP = range(4)
"""A row's figures. The stamp is the number of the event that it holds."""

Sample = dict[str, NDArray[Any]]


class Reservoir(Struct):
    """The rows' terms lie in one of two halves of an arena. When that has much waste, they move to the other."""

    numbers, figures, values, merged = address(), address(), address(), address()
    firsts, counts, slots = address(np.int64), address(np.int64), address(np.int32)
    rows, capacity_in_rows, columns, stride = size(), size(), size(), size()
    half, end, live = size(), size(), size()
    """Where the half in use starts, where its free part starts, and the terms that rows still have in it."""

    def __init__(self) -> None:
        super().__init__()
        # Made once. Only a part is ever written, and new ones would each touch other pages of the heap.
        self._arena: Sample = {"slots": np.empty(2 * _HALF, np.int32), "values": np.empty(2 * _HALF)}

    def load(self, sample: Sample | None, columns: int, stride: int) -> None:
        """With room for `stride` columns."""
        self.columns, self.stride, self.capacity_in_rows = 0, stride, _capacity(columns)
        self._arrays = own = {
            "numbers": np.empty((self.capacity_in_rows, stride)),
            "figures": np.empty((self.capacity_in_rows, STAMP + 1)),
            "firsts": np.empty(self.capacity_in_rows, np.int64),
            "counts": np.empty(self.capacity_in_rows, np.int64),
            **self._arena,
            "merged": np.empty(2 * MAX_ROW_TERMS),
        }
        for name, array in own.items():
            setattr(self, name, array.ctypes.data)
        self.rows = self.half = self.end = self.live = 0
        if sample:
            self.rows = rows = min(len(sample["figures"]), self.capacity_in_rows)
            self.columns, starts = sample["numbers"].shape[1], sample["starts"][: rows + 1]
            self.end = self.live = terms = starts[-1]
            own["numbers"][:rows, : self.columns], own["figures"][:rows] = (
                sample["numbers"][:rows],
                sample["figures"][:rows],
            )
            own["firsts"][:rows], own["counts"][:rows] = starts[:-1], np.diff(starts)
            own["slots"][:terms], own["values"][:terms] = sample["slots"][:terms], sample["values"][:terms]
        self.widen(columns)

    def widen(self, columns: int) -> None:
        """The rows lack the new columns."""
        if columns > self.stride:
            return self.load(self.sample(), columns, columns * 5 // 4)
        self.capacity_in_rows = _capacity(columns)
        self.rows = min(self.rows, self.capacity_in_rows)
        self.live = self._arrays["counts"][: self.rows].sum()
        self._arrays["numbers"][: self.rows, self.columns : columns], self.columns = np.nan, columns

    def sample(self, chosen: Integers | None = None) -> Sample:
        """These rows, or all, with their terms end to end."""
        own, rows = self._arrays, np.arange(self.rows) if chosen is None else chosen
        starts, terms = gather_runs(own["firsts"][rows], own["counts"][rows])
        dense = {"numbers": own["numbers"][rows, : self.columns], "figures": own["figures"][rows]}
        return dense | {"starts": starts, "slots": own["slots"][terms], "values": own["values"][terms]}

    def changes_since(self, events: float) -> "Replacements":
        rows = np.flatnonzero(self._arrays["figures"][: self.rows, STAMP] > events)
        return Replacements(rows, self.sample(rows))

    def merge(self, replacements: Sequence["Replacements"]) -> None:
        """A row that several workers replaced is taken from each in turn."""
        parts = [Replacements(np.arange(self.rows), self.sample()), *replacements]
        rows = np.concatenate([part.rows for part in parts])
        turns = np.concatenate([(n > 0) * (1 + (part.rows + n) % len(parts)) for n, part in enumerate(parts)])
        order = np.lexsort((-turns, rows))
        whole = {
            name: np.concatenate([part.sample[name] for part in parts])
            for name in ("numbers", "figures", "slots", "values")
        }
        counts = np.concatenate([np.diff(part.sample["starts"]) for part in parts])
        self._arrays = whole | {"counts": counts, "firsts": np.cumsum(counts) - counts}
        chosen = order[np.unique(rows[order], return_index=True)[1]]
        self.load(self.sample(chosen[np.cumsum(counts[chosen]) <= MAX_TERMS]), self.columns, self.stride)


_HALF = 2 * MAX_TERMS + 2 * MAX_ROW_TERMS


def _capacity(columns: int) -> int:
    return min(MAX_ROWS, MAX_NUMBERS // max(columns, 1))


class Replacements(NamedTuple):
    rows: Integers
    sample: Sample

    def renumbered(self, columns: Integers, slots: Integers, classes: Integers | None, width: int) -> "Replacements":
        """Given the new index of each column, slot and class. A term without one is left with no value."""
        own = {name: array.copy() for name, array in self.sample.items()}
        own["numbers"] = np.full((len(self.rows), width), np.nan)
        own["numbers"][:, columns] = self.sample["numbers"]
        moved = slots[own["slots"]]
        own["slots"], own["values"] = np.maximum(moved, 0), own["values"] * (moved >= 0)
        if classes is not None:
            labels = classes[own["figures"][:, LABEL].astype(np.int64)]
            own["figures"][:, LABEL], own["figures"][:, WEIGHT] = (
                np.maximum(labels, 0),
                own["figures"][:, WEIGHT] * (labels >= 0),
            )
        return Replacements(self.rows, own)


@jitable
def offer(reservoir: Any, event: Event, number: float, offered: float, y: float, weight: float) -> None:
    """Event `number` has just been observed. It is the `offered`-th since the reservoir was empty."""
    r, is_new = reservoir, offered <= reservoir.capacity_in_rows
    at = r.rows if is_new and r.rows < r.capacity_in_rows else i64(chance(number) * min(offered, SPAN))
    if at > r.rows or at >= r.capacity_in_rows or event.terms > MAX_ROW_TERMS:
        return
    freed = r.counts[at] if at < r.rows else 0
    if r.live - freed + event.terms > MAX_TERMS:
        return
    if r.end - r.half > 2 * r.live + MAX_ROW_TERMS:
        _compact(r)
    r.rows, r.firsts[at], figures = max(r.rows, at + 1), r.end, r.figures + at * (STAMP + 1)
    figures[LABEL], figures[WEIGHT], figures[OFFSET], figures[STAMP] = y, weight, event.offset, number
    for j in range(r.columns):
        r.numbers[at * r.stride + j] = event.numbers[j]
    for t in range(event.terms):
        if observed_term(event, t)[0]:
            r.slots[r.end], r.values[r.end] = event.slots[t], observed_term(event, t)[0]
            r.end += 1
    r.counts[at] = r.end - r.firsts[at]
    r.live += r.counts[at] - freed


@jitable
def _compact(r: Any) -> None:
    r.half = r.end = _HALF - r.half
    for at in range(r.rows):
        for t in range(r.counts[at]):
            r.slots[r.end + t], r.values[r.end + t] = r.slots[r.firsts[at] + t], r.values[r.firsts[at] + t]
        r.firsts[at] = r.end
        r.end += r.counts[at]


@jitable
def stored_event(r: Any, at: int, like: Event) -> Event:
    figures, first = r.figures + at * (STAMP + 1), r.firsts[at]
    return Event(
        like.columns, like.outputs, r.numbers + at * r.stride, r.slots + first, r.values + first, r.counts[at],
        r.merged, figures[LABEL], figures[WEIGHT], figures[OFFSET], like.time,
        like.key_slots, 0, r.slots + first, like.memo, False, like.flags, like.lasting,
    )  # fmt: skip
