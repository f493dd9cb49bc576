"""The keys' corrections as a server needs them. Nothing more is learned, so each key's lanes are mixed into one."""

import numpy as np

from streamreg.learners.coefficients import Coefficients
from streamreg.learners.contract import Context, KeySlots
from streamreg.learners.per_key.learner import PerKeyLearner
from streamreg.learners.per_key.state import NO_KEY, OF_ALL_KEYS, WEIGHTS
from streamreg_base.rows import Floats, Integers, Rows

_UNMIXED = (
    *("events", "cohort", "mean_error", "last_event", "disagreement", "origin"),
    *("recent", "lasting", "fallback_shares", "last_sketch"),
)
"""What the shares and the deviation follow from. The shares are still needed, to mix the pooled weights."""
_BYTES_AT_ONCE = 1 << 22


class MixedKeysLearner(PerKeyLearner):
    """About a fifth of the source's size. To predict, it copies each needed key's mixture back into all eight lanes."""

    def __init__(self, source: PerKeyLearner, serves: bool) -> None:
        """A challenger that is not being served keeps no keys."""
        state, count = source.state(), source.struct.keys * serves
        super().__init__(source.global_model.untaught(), source.key_categories)
        no_keys = {name: own if name in OF_ALL_KEYS else own[:0] for name, own in state["keys"].items()}
        self.restore(state | {"keys": no_keys})
        self._freshness = source.global_model.struct.freshness
        self._spares: list[tuple[PerKeyLearner, dict[str, Floats]]] = []
        self._at_once = max(_BYTES_AT_ONCE // source.room.bytes, 1)
        self._by_key = {name: state["keys"][name][:count].copy() for name in _UNMIXED}
        self._by_key |= {name: np.empty((count, *state["keys"][name].shape[1:-1], 1)) for name in WEIGHTS}
        for first in range(0, count, self._at_once):  # In parts that the processor's cache holds.
            some = slice(first, first + self._at_once)
            shares = source.shares(some)
            for name in WEIGHTS:
                np.einsum("s...l,sl->s...", state["keys"][name][some], shares, out=self._by_key[name][some, ..., 0])

    def predict(self, rows: Rows, context: Context = Context()) -> Floats:
        if context.key_slots is None:
            return super().predict(rows, context)
        parts = []
        for first in range(0, max(len(rows.numbers), 1), self._at_once):
            given = context.key_slots[first : first + self._at_once]
            known, slots = given != NO_KEY, given.copy()
            slots[known] = np.arange(np.count_nonzero(known))
            some = rows.between(first, first + len(slots))
            own = context.between(first, first + len(slots))._replace(key_slots=slots)
            parts.append(self._predict_with(given[known], some, own))
        return np.concatenate(parts)

    def _predict_with(self, key_slots: KeySlots, rows: Rows, context: Context) -> Floats:
        """Making a learner is a third of the work for a single event, so one for a single key is kept and refilled."""
        if len(key_slots) != 1:
            return PerKeyLearner.predict(self._with_lanes(key_slots) if len(key_slots) else self, rows, context)
        try:
            twin, fields = self._spares.pop()  # No other thread has it meanwhile.
        except IndexError:
            twin = self._with_lanes(key_slots)
            fields = {name: getattr(twin.struct, name) for name in self._by_key}
        for name, own in self._by_key.items():
            fields[name][0] = own[key_slots[0]]
        predictions = twin.predict(rows, context)
        self._spares.append((twin, fields))
        return predictions

    def set_age(self, events: float) -> None:
        """The keys' lanes were mixed for the age that the source had."""
        super().set_age(events)
        assert self.global_model.struct.freshness == self._freshness, "set the age before making a copy for serving"

    def corrected(self, theta: Coefficients, slots: Integers, key_slot: int) -> Coefficients:
        return PerKeyLearner.corrected(self._with_lanes(np.array([key_slot], np.int32)), theta, slots, 0)

    def _with_lanes(self, key_slots: KeySlots) -> PerKeyLearner:
        """A learner that has just these keys, in slots 0, 1, ..., and shares all else with this one."""
        twin = object.__new__(PerKeyLearner)
        vars(twin).update(vars(self), struct=self.struct.with_own_table())
        del vars(twin)["_spares"]  # It may join them, and such a cycle would keep each old snapshot in memory.
        by_key = {name: own[key_slots] for name, own in self._by_key.items()}
        by_key |= {name: np.repeat(by_key[name], len(self.struct.separate), -1) for name in WEIGHTS}
        twin.renew_keys(self.room, len(key_slots), len(key_slots), self.struct.arrays() | by_key)
        return twin
