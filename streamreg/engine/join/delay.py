"""`--label-delay`: takes the labels off ordinary events, and gives them to the join later, as if they had come late."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join.index import JoinIndex
from streamreg.engine.join.queue import LATER, TIME, LabelQueue, Merged
from streamreg.engine.records import sound_rows, times_of
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Events, has_label
from streamreg.models.model import Model
from streamreg_base.arrays import texts_of, to_arrow, to_strings
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Batch, Fault

_EXPIRED, _REJECTED = LATER - 1, LATER - 2
"""The turns of labels that leave the queue unlearned."""
_NO_TIME = "it has no time, so --label-delay cannot tell when its label is due"
_OUT_OF_ORDER = (
    "labels of its own time or later are already learned, so its prediction would not be honest; "
    "--label-delay needs the events in order of time"
)


class DelayedLabels(LabelQueue):
    """An event and its label are joined by the event's number, from 1."""

    def __init__(self, model: Model, delay: tuple[float, bool], most: int) -> None:
        """A label expires with its event, once `most` more have come."""
        super().__init__(model)
        (self._delay, self._is_time), self._most = delay, most
        self._events = 0
        self._latest = np.full(1, -math.inf)
        """The latest time of an event whose label has had its turn."""

    def delay(self, events: Events, batch: Batch, index: JoinIndex) -> tuple[Merged, Integers]:
        """The events without their labels, and among them the labels that are due; and the rows that had a label."""
        faults, labelled, times = self._rejections(events), has_label(events.targets), times_of(events)
        counted = sound_rows(len(events), faults) & (True if events.repeats is None else ~events.repeats)
        if self._model.features.id is not None:  # A label that really is late goes on to its event.
            counted &= ~(labelled & events.lack_event(np.arange(len(events))))
        if self._is_time:
            timeless = np.flatnonzero(counted & labelled & np.isnan(times))
            faults += [Fault(row, "missing_time", _NO_TIME) for row in timeless.tolist()]
            counted[timeless] = False
        numbers, rows = self._events + np.cumsum(counted), np.flatnonzero(counted & labelled)
        self._events += int(np.count_nonzero(counted))
        ids = events.ids or Identifiers.none(len(events))
        ids = ids._replace(keys=ids.keys.copy())
        ids.keys[rows] = numbers[rows]
        events = dataclasses.replace(events, ids=ids, faults=faults)
        self._append(events, rows, batch)
        if self._is_time:
            turns, early = self._turns_by_delay(np.where(counted, times, math.nan), numbers, rows)
            faults += [Fault(row, "out_of_order", _OUT_OF_ORDER) for row in np.flatnonzero(early).tolist()]
            index.expire_labels(int(np.count_nonzero(turns == _EXPIRED)))
            self._keep(turns >= LATER)
            turns, rows = turns[turns >= LATER], rows[~early[rows]]
        else:
            after = np.searchsorted(numbers, self._ids.astype(np.int64) + int(self._delay))
            turns = np.where(after < len(events), after + 1, LATER)
        return self._merge(_without_labels(events, rows), turns), rows

    def release(self, events: Events) -> Merged:
        """Every label, before these events."""
        return self._merge(events, np.zeros(len(self), np.int64))

    def state(self) -> dict[str, Any] | None:
        state = super().state()
        return state and state | {"events": self._events, "latest": self._latest}

    def restore(self, state: dict[str, Any] | None) -> None:
        super().restore(state)
        if state:
            self._events, self._latest = state["events"], state["latest"].copy()

    def _keep(self, places: Integers | NDArray[np.bool_]) -> None:
        self._ids, self._values = self._ids[places], self._values[places]

    def _turns_by_delay(self, times: Floats, numbers: Integers, rows: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        """Sorts the queue by time, and gives each label's turn, and whether each event is out of order.

        The labels of `rows` are the queue's last.
        """
        waiting, order = len(self) - len(rows), np.argsort(self._values[:, TIME], kind="stable")
        self._keep(order)
        heap, arrivals = np.empty(len(order), np.int64), np.full(len(times), -1)
        heap[order] = np.arange(len(order))  # Each label's new place. Those that waited were sorted, and so are a heap.
        arrivals[rows] = heap[waiting:]
        turns, early, queued = np.full(len(self), LATER), np.zeros(len(times), np.bool_), self._ids.astype(np.int64)
        labels = self._values[:, TIME].copy(), queued, turns
        _take_turns(*labels, heap, waiting, times, numbers, arrivals, early, self._latest, self._delay, self._most)
        turns[(turns == LATER) & (self._events - queued >= self._most)] = _EXPIRED
        return turns, early


def _without_labels(events: Events, rows: Integers) -> Events:
    targets = events.targets
    if isinstance(targets, Identifiers):
        keys = targets.keys.copy()
        keys[rows] = 0
        # Their text goes too, or they would pass for labels that are spelled like a missing value.
        kept = to_arrow(np.arange(len(keys)), keys == targets.keys)
        targets = Identifiers(keys, texts_of(to_strings(*targets.texts).take(kept)))
    else:
        targets = targets.copy()
        targets[rows] = math.nan
    return dataclasses.replace(events, targets=targets)


@jitable
def _push(heap: Integers, size: int, item: int) -> None:
    while size and heap[(size - 1) // 2] > item:
        heap[size], size = heap[(size - 1) // 2], (size - 1) // 2
    heap[size] = item


@jitable
def _drop_least(heap: Integers, size: int) -> None:
    item, at = heap[size - 1], 0
    while 2 * at + 1 < size - 1:
        child = 2 * at + 1
        child += child + 2 < size and heap[child + 1] < heap[child]
        if heap[child] >= item:
            break
        heap[at], at = heap[child], child
    heap[at] = item


@compiled
def _take_turns(
    label_times: Floats,
    label_numbers: Integers,
    turns: Integers,
    heap: Integers,
    size: int,
    times: Floats,
    numbers: Integers,
    arrivals: Integers,
    early: NDArray[np.bool_],
    latest: Floats,
    delay: float,
    most: int,
) -> None:
    """A label goes before the first later event whose time is past its own, by the delay or more."""
    for row, time in enumerate(times):
        early[row] = time <= latest[0]
        while not early[row] and size and label_times[heap[0]] < time and label_times[heap[0]] + delay <= time:
            if numbers[row] - label_numbers[heap[0]] > most:
                turns[heap[0]] = _EXPIRED
            else:
                turns[heap[0]], latest[0] = row, max(latest[0], label_times[heap[0]])
            _drop_least(heap, size)
            size -= 1
        if arrivals[row] >= 0 and early[row]:
            turns[arrivals[row]] = _REJECTED
        elif arrivals[row] >= 0:
            _push(heap, size, arrivals[row])
            size += 1
