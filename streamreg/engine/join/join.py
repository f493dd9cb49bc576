"""Turns a lesson of events and labels into one that learns each event when its label comes."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from streamreg.engine.join.fifo import Fifo
from streamreg.engine.join.ledger import OUTCOMES, Ledger, Plan
from streamreg.engine.join.queue import LabelQueue
from streamreg.engine.join.store import RowStore, spread, spread_values, take
from streamreg.engine.settings import LabelSettings
from streamreg.features.encoder import Lesson
from streamreg.features.hashing import Keys
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg.models.keys.directory import TAG_WORDS, Tags
from streamreg.models.keys.models import KeyedLesson

_LOOKED_AT = 1 << 14


class Joined(NamedTuple):
    lesson: Lesson
    fresh: Integers
    """The steps that predict an event for the first time."""
    plan: Plan
    origins: Integers
    """For each record, its own step, or -1."""


class Join:
    """Call `arrange` for a lesson, then `recall` for each set of its predictions, then `settle`."""

    def __init__(self, settings: LabelSettings, expired_target: float) -> None:
        self.settings = settings
        self.ledger = Ledger(settings.hold_events, settings.hold_for, expired_target)
        self.queue = LabelQueue()
        self._rows = RowStore()
        self._tags = Fifo(np.uint64, TAG_WORDS)
        """Empty without `--by`."""
        self._predictions: dict[str, Fifo] = {}

    @property
    def outcomes(self) -> dict[str, int]:
        return dict(zip(OUTCOMES, self.ledger.counts.tolist(), strict=False))

    @property
    def waiting(self) -> tuple[int, int]:
        """Events, and labels."""
        events, labels = self.ledger.waiting
        return events, labels + len(self.queue)

    def arrange(self, lesson: Lesson, ids: Keys, times: Floats, ceiling: float) -> Joined:
        """Queued labels take their turns among the records."""
        if len(self.queue):
            lesson, ids, times = self.queue.merge_into(lesson, ids, times, self.ledger)
        rows = lesson.rows
        bare = np.diff(rows.starts) == 0
        if rows.numbers.shape[1]:
            bare &= np.isnan(rows.numbers[:, 0])
            bare[bare] = np.isnan(rows.numbers[bare]).all(axis=1)
        plan = self.ledger.plan(ids, bare, lesson.targets, lesson.weights, times, ceiling)
        fresh = np.flatnonzero(plan.entries < 0)
        origins = np.full(len(ids), -1)
        origins[plan.rows[fresh]] = fresh
        if not len(fresh) == len(plan.rows) == len(ids):
            rows = self._rows.gather(plan.entries, rows, plan.rows)
        if len(plan.entered):
            self._rows.append(take(lesson.rows, plan.entered))
        index = np.where(plan.entries < 0, lesson.index[plan.rows], -1)
        arranged = dataclasses.replace(lesson, index=index, rows=rows, targets=plan.targets, weights=plan.weights)
        if isinstance(arranged, KeyedLesson):
            arranged = dataclasses.replace(arranged, tags=self._arrange_tags(arranged.tags, plan))
        return Joined(arranged, fresh, plan, origins)

    def recall(self, joined: Joined, name: str, predictions: Floats) -> Floats:
        """Hold the predictions for the new entries, and return for each step the one made when its event came."""
        plan, end = joined.plan, self.ledger.entries.end - len(joined.plan.entered)
        if name not in self._predictions:
            self._predictions[name] = Fifo(np.float64, 0, first=end)
        held = self._predictions[name]
        held.widen(predictions.shape[1])
        own = np.full((len(plan.entered), held.array.shape[1]), math.nan)
        steps = joined.origins[plan.entered]
        own[steps >= 0] = predictions[steps[steps >= 0]]
        held.extend(own)
        # A challenger that is newer than an event is scored on what it predicts now.
        late = np.flatnonzero(plan.entries >= held.first)
        if len(late):
            predictions = predictions.copy()
            predictions[late] = held.array[plan.entries[late] - held.base]
        return predictions

    def settle(self) -> None:
        first = self.ledger.entries.first
        # Joined ids are remembered for long, and their features need not be.
        start = max(self._rows.first, first)
        held_next = self.ledger.holds_event(slice(start - first, start - first + _LOOKED_AT))
        self._rows.drop_before(start + int(np.append(held_next, True).argmax()))
        self._tags.first = min(first, self._tags.end)
        for held in self._predictions.values():
            held.first = max(held.first, first)

    def state(self) -> dict[str, Any]:
        """Features and predictions are kept for the events that still wait."""
        entries = self.ledger.entries
        waiting = entries.first + np.flatnonzero(self.ledger.holds_event())
        predictions = {
            name: {
                "first": held.first - entries.first,
                "values": held.array[waiting[waiting >= held.first] - held.base],
            }
            for name, held in self._predictions.items()
        }
        return {
            "ledger": self.ledger.state(),
            "rows": self._rows.take(waiting)._asdict(),
            "tags": self._tags.array[waiting - self._tags.base] if self._tags.end else None,
            "predictions": predictions,
            "queue": self.queue.state(),
        }

    @classmethod
    def emptied(cls, state: dict[str, Any]) -> dict[str, Any]:
        """A state with the same counts, in which all that waited has expired."""
        join = cls(LabelSettings(), math.nan)
        join.ledger.count_as_expired(state["ledger"]["counts"], len(state["queue"]["ids"]))
        return join.state()

    def restore(self, state: dict[str, Any], names: set[str]) -> None:
        """`names` are the predictions that are still wanted."""
        self.ledger.restore(state["ledger"])
        waiting = self.ledger.holds_event()
        self._rows.append(spread(Rows(**state["rows"]), waiting))
        if state.get("tags") is not None:
            self._tags.extend(spread_values(state["tags"], waiting, 0))
        self.queue.restore(state["queue"])
        for name in names & state["predictions"].keys():
            first, values = state["predictions"][name]["first"], state["predictions"][name]["values"]
            self._predictions[name] = Fifo(np.float64, values.shape[1], first=first)
            self._predictions[name].extend(spread_values(values, waiting[first:]))

    def _arrange_tags(self, tags: Tags, plan: Plan) -> Tags:
        """A held event is learned under the key that it came with."""
        self._tags.extend(tags[plan.entered])
        arranged, held = (
            tags[plan.rows] if len(tags) else np.empty((len(plan.rows), TAG_WORDS), np.uint64),
            plan.entries >= 0,
        )
        arranged[held] = self._tags.array[plan.entries[held] - self._tags.base]
        return arranged
