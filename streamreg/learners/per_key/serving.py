"""The keys' corrections as a server needs them. Nothing more is learned, so each key's lanes are mixed into one."""

import numpy as np

from streamreg.learners.coefficients import Coefficients
from streamreg.learners.contract import Context, KeySlots
from streamreg.learners.per_key.learner import PerKeyLearner
from streamreg.learners.per_key.state import KEY, NO_KEY
from streamreg_base.rows import Floats, Integers, Rows

_MIXED = ("level", "gain", "column_weights", "term_weights")
_WHOLE = (
    "events",
    "cohort",
    "mean_error",
    "last_event",
    "disagreement",
    "origin",
    "recent",
    "lasting",
    "fallback_shares",
    "last_sketch",
)
"""What decides the shares stays as it is, since the pooled weights are mixed anew for each key."""
_BYTES_AT_ONCE = 1 << 22


class MixedKeysLearner(PerKeyLearner):
    """About a fifth of the size. For each call, the keys that it asks for get their mixture in every lane."""

    def __init__(self, source: PerKeyLearner, serves: bool) -> None:
        """One that does not serve keeps no keys."""
        state, s, count = source.state(), source.struct, source.struct.keys * serves
        super().__init__(source.global_model.untaught(), source.key_categories)
        self.restore(
            state
            | {"keys": {name: own[:0] if KEY in s.fields[name].axes else own for name, own in state["keys"].items()}}
        )
        self._freshness = source.global_model.struct.freshness
        self._spares: list[tuple[PerKeyLearner, dict[str, Floats]]] = []
        self._at_once = max(_BYTES_AT_ONCE // source.room.bytes, 1)
        self._by_key = {name: state["keys"][name][:count].copy() for name in _WHOLE}
        self._by_key |= {name: np.empty((count, *state["keys"][name].shape[1:-1], 1)) for name in _MIXED}
        for first in range(0, count, self._at_once):  # In parts that the processor's cache holds.
            some = slice(first, first + self._at_once)
            shares = source.shares(some)
            for name in _MIXED:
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
        """One that has just these keys, and shares all else."""
        twin = object.__new__(PerKeyLearner)
        vars(twin).update(vars(self), struct=self.struct.with_own_table())
        by_key = {name: own[key_slots] for name, own in self._by_key.items()}
        by_key |= {name: np.repeat(by_key[name], len(self.struct.separate), -1) for name in _MIXED}
        twin.renew_keys(self.room, len(key_slots), len(key_slots), self.struct.arrays() | by_key)
        return twin
