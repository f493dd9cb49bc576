"""Labels from a source of their own wait here for their time, so that both sources read as one stream.

Taken as they are read, a chunk of clicks would be learned all in a row, and the model would follow.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from streamreg.engine.join.fifo import Fifo
from streamreg.engine.join.ledger import Ledger
from streamreg.engine.join.store import spread, spread_values
from streamreg.features.encoder import Lesson
from streamreg.features.hashing import Keys
from streamreg.kernels.rows import Floats, Integers
from streamreg.models.keys.models import KeyedLesson

MAX_QUEUED = 500_000
"""No more are read while this many wait."""
_LATER = -1


class LabelQueue:
    def __init__(self) -> None:
        self._ids, self._values = Fifo(np.uint64), Fifo(np.float64, 3)

    def __len__(self) -> int:
        return len(self._ids.rows)

    def add(self, lesson: Lesson, ids: Keys, times: Floats) -> None:
        self._ids.extend(ids)
        self._values.extend(np.column_stack([times, lesson.targets, lesson.weights]))

    def merge_into(self, lesson: Lesson, ids: Keys, times: Floats, ledger: Ledger) -> tuple[Lesson, Keys, Floats]:
        """The records, and among them the labels whose turn has come."""
        timed = not (np.isnan(times).all() or np.isnan(self._values.rows[:, 0]).all())
        turns = self._turns_by_time(times) if timed else self._turns_by_id(ids, ledger)
        taken = np.flatnonzero(turns != _LATER)
        taken = taken[np.argsort(turns[taken], kind="stable")]
        own = np.ones(len(ids) + len(taken), np.bool_)
        own[turns[taken] + np.arange(len(taken))] = False
        label_ids, (label_times, targets, weights) = self._ids.rows[taken], self._values.rows[taken].T
        passed = np.flatnonzero(turns[: taken.max(initial=0)] == _LATER)
        for fifo in (self._ids, self._values):
            fifo.rows[len(taken) : len(taken) + len(passed)] = fifo.rows[passed]
            fifo.first += len(taken)
        merged = dataclasses.replace(
            lesson,
            index=spread_values(lesson.index, own, -1),
            rows=spread(lesson.rows, own),
            targets=spread_values(lesson.targets, own, targets),
            weights=spread_values(lesson.weights, own, weights),
        )
        if isinstance(merged, KeyedLesson):
            merged = dataclasses.replace(merged, tags=spread_values(merged.tags, own, 0))
        return merged, spread_values(ids, own, label_ids), spread_values(times, own, label_times)

    def _turns_by_time(self, times: Floats) -> Integers:
        """A label goes before the first record of a later time."""
        due = np.nan_to_num(self._values.rows[:, 0], nan=-math.inf)
        # A label from the future would hold up the rest, so it goes when the next two would.
        due[:-2] = np.minimum(due[:-2], np.maximum(due[1:-1], due[2:]))
        clock = np.maximum.accumulate(np.nan_to_num(times, nan=-math.inf))
        turns = np.searchsorted(clock, np.maximum.accumulate(due), side="right")
        return np.where(turns < len(times), turns, _LATER)

    def _turns_by_id(self, ids: Keys, ledger: Ledger) -> Integers:
        """With no times to go by, or no records, a label goes as soon as its event has come."""
        queued, turns = self._ids.rows, np.full(len(self), _LATER)
        if len(ids):
            distinct, first = np.unique(ids, return_index=True)
            places = np.minimum(np.searchsorted(distinct, queued), len(distinct) - 1)
            turns = np.where(distinct[places] == queued, first[places] + 1, _LATER)
        turns[ledger.knows(queued)] = 0
        # Labels that many others have overtaken probably have no event. They go, to expire, or the queue would clog.
        overtaken = np.flatnonzero(turns[: np.flatnonzero(turns != _LATER).max(initial=0)] == _LATER)
        turns[overtaken[: -MAX_QUEUED // 2]] = 0
        return turns

    def state(self) -> dict[str, Any]:
        return {"ids": self._ids.rows, "values": self._values.rows}

    def restore(self, state: dict[str, Any]) -> None:
        self._ids.extend(state["ids"])
        self._values.extend(state["values"])
