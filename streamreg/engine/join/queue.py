"""Labels from a source of their own wait here for their time, so that both sources read as one stream.

Taken as they are read, a chunk of clicks would be learned all in a row, and the model would follow.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from streamreg.engine.join.fifo import Fifo
from streamreg.engine.join.store import spread, spread_values
from streamreg.features.encoder import Lesson
from streamreg.features.hashing import Keys
from streamreg.kernels.rows import Floats
from streamreg.models.keys.models import KeyedLesson


class LabelQueue:
    def __init__(self) -> None:
        self._ids, self._values = Fifo(np.uint64), Fifo(np.float64, 3)

    def __len__(self) -> int:
        return len(self._ids.rows)

    def add(self, lesson: Lesson, ids: Keys, times: Floats) -> None:
        self._ids.extend(ids)
        self._values.extend(np.column_stack([times, lesson.targets, lesson.weights]))

    def merge_into(self, lesson: Lesson, ids: Keys, times: Floats) -> tuple[Lesson, Keys, Floats]:
        """A label goes before the first record of a later time. Where either has no time, the label goes first."""
        due = np.nan_to_num(self._values.rows[:, 0], nan=-math.inf)
        # A label from the future would hold up the rest, so it goes when the next two would.
        due[:-2] = np.minimum(due[:-2], np.maximum(due[1:-1], due[2:]))
        clock = np.maximum.accumulate(np.nan_to_num(times, nan=math.inf))
        turns = np.searchsorted(clock, np.maximum.accumulate(due), side="right")
        turns = turns[turns < max(len(ids), 1)]
        count = len(turns)
        own = np.ones(len(ids) + count, np.bool_)
        own[turns + np.arange(count)] = False
        label_ids, (label_times, targets, weights) = self._ids.rows[:count], self._values.rows[:count].T
        self._ids.first = self._values.first = self._ids.first + count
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

    def state(self) -> dict[str, Any]:
        return {"ids": self._ids.rows, "values": self._values.rows}

    def restore(self, state: dict[str, Any]) -> None:
        self._ids.extend(state["ids"])
        self._values.extend(state["values"])
