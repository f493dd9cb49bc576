"""A learner with keys on workers. What all keys share is merged in each round, and each key's own row is handed on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.learners.contract import Places, State
from streamreg.learners.per_key.learner import PerKeyLearner
from streamreg.learners.per_key.state import BY_KEY, OF_ALL_KEYS, POOLED_TERM, WEIGHTS
from streamreg.learners.state.fields import Arrays
from streamreg.learners.state.merge import WorkerState, merge_fields
from streamreg_base.rows import Floats, Integers


class SharedPart:
    """The global model, the pooled terms and the keys' common statistics, with the methods of a `Mergeable`."""

    def __init__(self, learner: PerKeyLearner) -> None:
        self._learner, self.settings = learner, learner.settings

    def state(self) -> State:
        state = self._learner.state()
        common = {name: state["keys"][name] for name in OF_ALL_KEYS}
        return {"global": state["global"], "keys": common, "pooled": state["pooled"]}

    def restore(self, state: State) -> None:
        """The caller has given the keys the room that they had in that state."""
        learner = self._learner
        learner.global_model.restore(state["global"])
        for name, values in state["keys"].items():
            setattr(learner.struct, name, values)
        learner.renew_pooled(len(state["pooled"]["weights"]), state["pooled"])
        learner.reserve(0, 0, 0)

    def changes_since(self, base: State) -> dict[str, Any]:
        s, pooled, before = self._learner.struct, self._learner.pooled.arrays(), base["pooled"]["variances"]
        earlier = np.zeros_like(pooled["variances"])
        earlier[: len(before), : before.shape[1]] = before
        slots = np.flatnonzero((pooled["variances"] != earlier).any(axis=(1, 2)))
        return {
            "global": self._learner.global_model.changes_since(base["global"]),
            "events": s.all_events - float(base["keys"]["all_events"]),
            "keys": {name: np.array(getattr(s, name)) for name in OF_ALL_KEYS},
            "slots": slots,
            "pooled": {name: own[slots] for name, own in pooled.items()},
        }

    def merge(self, changes: Sequence[dict[str, Any]], places: Sequence[Places]) -> None:
        """The workers' classes must be in this learner's order, as their keys' rows are."""
        learner, keys, pooled = self._learner, [], []
        learner.global_model.merge([own["global"] for own in changes], places)
        for own, where in zip(changes, places, strict=True):
            if own["events"] > 0:
                slots = where.slots[own["slots"]]
                indices = {POOLED_TERM: np.where(slots < learner.pooled.terms, slots, -1)}
                keys.append(WorkerState(own["keys"], own["events"], {}, {}))
                pooled.append(WorkerState(own["pooled"], own["events"], indices, {}))
        merge_fields(learner.struct, keys, OF_ALL_KEYS)
        merge_fields(learner.pooled, pooled, learner.pooled.stored_fields())


class KeyRows:
    """Each key's own part."""

    def __init__(self, learner: PerKeyLearner) -> None:
        self._struct = learner.struct

    def key_rows(self, slots: Integers) -> Arrays:
        return {name: getattr(self._struct, name)[slots] for name in BY_KEY}

    def put_key_rows(self, slots: Integers, rows: Arrays) -> None:
        """There must be room for these slots."""
        self._struct.keys = max(self._struct.keys, int(slots.max(initial=-1)) + 1)
        for name, values in rows.items():
            getattr(self._struct, name)[slots] = values

    def blend(self, slots: Integers, earlier: Arrays, more: Floats) -> None:
        """For keys that two workers taught: average in the `earlier` rows, which had `more` events that these lack."""
        s = self._struct
        share = more / (s.events[slots] + more)
        moved = s.origin[slots] - earlier["origin"]
        earlier = earlier | {"level": earlier["level"] + earlier["gain"] * moved[:, None, None]}
        for name in WEIGHTS:
            own = getattr(s, name)
            own[slots] += ((earlier[name] - own[slots]).T * share).T
        s.events[slots] += more
