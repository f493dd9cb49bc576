"""What was said of each held event when it came: the predictions, and the memos of the learners and baselines."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join.index import Plan
from streamreg.engine.join.store import spread
from streamreg.engine.ring import Ring
from streamreg.metrics.baselines import Memos
from streamreg_base.rows import Floats, Integers


class Notes:
    """Rows of numbers by name and entry. `recall` and `memos` are for the plan that `begin` was last given."""

    def __init__(self) -> None:
        self._rings: dict[str, Ring] = {}

    def begin(self, plan: Plan, first: int, end: int) -> None:
        """The entries from `first` up to `end` are those that the plan may learn, or has added."""
        self._plan, self._first, self._end = plan, first, end
        self._entries = plan.entries_by_step(end)

    def recall(self, name: str, predictions: Floats) -> Floats:
        """Hold the predictions for the new entries, and return for each step the one made when its event came."""
        plan = self._plan
        held = self._rings.setdefault(name, Ring(np.float64, 0, first=self._end - len(plan.entered)))
        held.widen(predictions.shape[1])
        if held.array.shape[1] > predictions.shape[1]:  # The job has resumed without its --interval.
            held.array = held.array[:, : predictions.shape[1]].copy()
        # A label that is held has no step, and so gets the last row.
        nothing = np.full((1, predictions.shape[1]), math.nan)
        held.extend(np.vstack([predictions, nothing]).take(plan.first_steps, axis=0))
        # A challenger that is newer than an event did not predict it.
        earlier = np.where((plan.entries >= held.first)[:, None], held[plan.entries], math.nan)
        return np.where((plan.entries >= 0)[:, None], earlier, predictions)

    def memos(self, name: str, size: int) -> Memos:
        """An event that came before the owner of the memos has a row of NaN."""
        held = self._rings.setdefault(_memo_name(name), Ring(np.float64, 0, first=self._first))
        held.widen(size)
        held.extend(np.broadcast_to(math.nan, (self._end - held.end, held.array.shape[1])))
        return Memos(held.array, np.where(self._entries >= held.first, self._entries & held.mask, -1))

    def renumber(self, name: str, places: Integers) -> None:
        """For notes that are whole numbers, given the new one for each."""
        if name in self._rings and not np.array_equal(places, np.arange(len(places))):
            for part in self._rings[name].parts():
                part[part >= 0] = places[part[part >= 0].astype(np.int64)]

    def drop_memos(self, names: Collection[str]) -> None:
        for name in names:
            self._rings.pop(_memo_name(name), None)

    def drop_before(self, entry: int) -> None:
        for held in self._rings.values():
            held.first = min(max(held.first, entry), held.end)

    def state(self, first: int, waiting: Integers) -> dict[str, Any]:
        """Of the `waiting` entries, which are then numbered from `first`."""
        return {
            name: {"first": held.first - first, "values": held[waiting[waiting >= held.first]]}
            for name, held in self._rings.items()
        }

    def restore(self, state: dict[str, Any], waiting: NDArray[np.bool_], names: Collection[str]) -> None:
        for name in state.keys() & {*names, *map(_memo_name, names)}:
            first, values = state[name]["first"], state[name]["values"]
            self._rings[name] = Ring(np.float64, values.shape[1], first=first)
            self._rings[name].extend(spread(values, waiting[first:]))


def _memo_name(name: str) -> str:
    return f"{name} memos"
