"""A linear learner, called the global model, with a correction for each key."""

import copy
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from streamreg.learners.base import OUTPUT, PADDED_OUTPUT, POSITION
from streamreg.learners.coefficients import Coefficients, Summary
from streamreg.learners.contract import Context, Linear, State
from streamreg.learners.linear import LinearLearner
from streamreg.learners.loop import Examples, compile_loop
from streamreg.learners.per_key.fallback import part_for, served_sketch
from streamreg.learners.per_key.kernel import keyed_kernel
from streamreg.learners.per_key.lanes import set_lanes
from streamreg.learners.per_key.memo import key_memo_size
from streamreg.learners.per_key.shares import HOPELESS, blended, trust_and_persistence
from streamreg.learners.per_key.state import (
    BUCKET,
    BY_KEY,
    COHORT,
    COHORTS,
    KEY,
    OWN_COLUMN,
    OWN_TERM,
    PART,
    POOLED_TERM,
    KeyState,
    KeyWork,
    PooledState,
)
from streamreg.learners.renumbering import moves_of, renumber_fields
from streamreg.learners.scaling import HUGE
from streamreg.learners.state.fields import Arrays, Axis
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers, Rows
from streamreg_base.vector import WIDTH


class Room(NamedTuple):
    """What each key has weights for."""

    columns: int = 0
    terms: int = 0
    outputs: int = 1

    def axes(self, keys: int) -> dict[Axis, int]:
        own = {OWN_COLUMN: self.columns, POSITION: self.columns + 1, OWN_TERM: self.terms, OUTPUT: self.outputs}
        return own | {KEY: keys, COHORT: COHORTS, PART: 2}

    @property
    def bytes(self) -> int:
        """The frozen copy is not counted, so that a checkpoint from before there was one keeps its keys."""
        return KeyState.bytes_per(KEY, self.axes(0) | {PART: 0})


class PerKeyLearner(Linear):
    """The caller gives each key a slot, and makes room for the keys. θ is the global model's unless a slot is given."""

    def __init__(self, global_model: LinearLearner, key_categories: int) -> None:
        super().__init__(global_model.settings)
        self.global_model, self.key_categories = global_model, key_categories
        self.memo_size = global_model.memo_size + key_memo_size(self.settings.task)
        self.struct, self.pooled = KeyState(), PooledState()
        self.struct.global_address, self.struct.pooled_address = global_model.struct.address, self.pooled.address
        self.struct.memo_start = global_model.memo_size
        set_lanes(self.struct, self.settings)
        self.renew_keys(Room(), 0, 0, {})
        self.renew_pooled(0, {})
        self.reserve(0, 0, 0)

    def renew_keys(self, room: Room, count: int, capacity: int, arrays: Arrays) -> None:
        s, self.room = self.struct, room
        s.keys, s.key_capacity, (s.columns, s.own_terms, s.outputs) = count, capacity, room
        s.renew(room.axes(capacity), arrays)

    def renew_pooled(self, terms: int, arrays: Arrays) -> None:
        self.pooled.terms, self.pooled.outputs = terms, self.room.outputs
        self.pooled.renew({POOLED_TERM: terms + terms // 4, OUTPUT: self.room.outputs}, arrays)

    def reserve(self, columns: int, terms: int, classes: int) -> None:
        model, pooled = self.global_model, self.pooled
        model.reserve(columns, terms, classes)
        self.columns, self.terms, self.classes = model.columns, model.terms, model.classes
        # Terms are pooled from when there are more of them than a key may have as its own.
        if self.terms <= self.key_categories and not pooled.terms:
            return
        if pooled.terms <= self.terms <= pooled.capacity[POOLED_TERM]:
            pooled.terms = self.terms
        else:
            self.renew_pooled(self.terms, pooled.arrays())

    def renumber_terms(self, places: Integers) -> None:
        """A pooled term that moves to one of the keys' own slots starts there from the pooled weight."""
        s, pooled = self.struct, self.pooled
        self.global_model.renumber_terms(places)
        renumber_fields(pooled, POOLED_TERM, places)
        self.terms = self.global_model.terms
        pooled.terms = min(pooled.terms, self.terms)
        slots, sources = moves_of(places, s.own_terms)
        for slot, source in zip(slots.tolist(), sources.tolist(), strict=True):
            for by_slot in s.term_weights, s.term_variances, s.frozen_terms:
                by_slot[:, :, slot] = by_slot[:, :, source] if 0 <= source < s.own_terms else 0.0
            if source >= s.own_terms and slot < pooled.terms:
                s.term_weights[:, :, slot] = pooled.weights[slot]

    def make_room(self, room: Room, count: int, capacity: int, kept: Integers | None = None) -> None:
        """For `capacity` keys, of which `count` are there already. If others go, `kept` are the slots of those."""
        s, before, arrays = self.struct, self.room, self.struct.arrays()
        if kept is not None:
            arrays = {name: own[kept] if name in BY_KEY else own for name, own in arrays.items()}
        self.renew_keys(room, count, capacity, arrays)
        if room.columns > before.columns:  # The columns share a variance, and the new one needs its prior.
            s.column_variance = 0.0
        if room.outputs > before.outputs:  # A new class starts as rare as one that the key has never had.
            s.level[:, before.outputs :] = -np.log1p(s.events)[:, None, None] * s.separate
            self.renew_pooled(self.pooled.terms, self.pooled.arrays())
        for slot in range(before.terms, min(room.terms, self.pooled.terms)):  # After --key-categories was raised.
            s.term_weights[:, :, slot] = self.pooled.weights[slot]

    def bind(
        self, rows: Rows, targets: Floats, weights: Floats, predictions: Floats, context: Context = Context()
    ) -> Callable[[], None]:
        """Without key slots, only the global model predicts and learns."""
        model = self.global_model
        if context.key_slots is None:
            return model.bind(rows, targets, weights, predictions, context)
        if self.room.columns > self.columns:
            raise ValueError("the keys have room for more columns than the global model")
        work, model_work, outputs = KeyWork(), model.new_work(), self.outputs
        work.allocate({POSITION: self.columns + 1, OUTPUT: outputs, PADDED_OUTPUT: outputs, BUCKET: WIDTH})
        work.global_work_address, vars(work)["kept_alive"] = model_work.address, (self, model_work)
        examples = Examples(rows, targets, weights, predictions, context, self.memo_size)
        return model.runner(compile_loop(keyed_kernel, model.recipe, model.make_rule), self.struct, work, examples)

    def shares(self, slots: slice) -> Floats:
        """Keys by lanes: each lane's whole share in the key's next prediction, as the kernel's `_correct` finds it."""
        s, model = self.struct, self.global_model.struct
        scores = s.cohort_scores[s.cohort[slots].astype(int)] + s.recent[slots] + s.lasting[slots]
        behind = np.array([scores, scores + s.drifts * HUGE])
        behind -= behind.min(-1, keepdims=True)
        odds = np.exp(-behind) * (behind <= HOPELESS)
        moved = np.square(served_sketch(s.sketch, s.lasting_sketch, model.freshness) - s.last_sketch[slots]).sum((1, 2))
        part = part_for(s, model.freshness, moved, s.events[slots], s.disagreement[slots])[:, None]
        live, steady = (1 - part) * odds / odds.sum(-1, keepdims=True)
        live, steady = live + part * s.fallback_shares[slots], steady + part * s.separate * (1 - s.drifts)
        trust, persistence = trust_and_persistence(s, model, model.freshness, s.last_event[slots, None])
        return np.asarray(blended(s, live, steady, trust, persistence))

    def corrected(self, theta: Coefficients, slots: Integers, key_slot: int) -> Coefficients:
        """A key's θ, given the global one and the slots of the terms that it lists."""
        s, origin = self.struct, self.global_model.struct.origin
        outputs = slice(min(len(theta.intercept), self.room.outputs))
        if not s.events[key_slot]:
            return theta
        shares = self.shares(slice(key_slot, key_slot + 1))[0]
        level, gain, columns, terms = (
            own[key_slot, outputs] @ shares for own in (s.level, s.gain, s.column_weights, s.term_weights)
        )
        by_slot = np.zeros((len(slots), len(gain)))
        is_own, is_pooled = slots < self.room.terms, slots < self.pooled.terms
        by_slot[is_pooled] = self.pooled.weights[slots[is_pooled], outputs] @ shares
        by_slot[is_own] = terms[:, slots[is_own]].T
        level, parts = level + gain * (origin - s.origin[key_slot]), []
        global_parts = theta.intercept[None] - origin, theta.columns, theta.terms
        for shared, added in zip(global_parts, (level[None], columns.T, by_slot), strict=True):
            class_mean = shared.mean(1, keepdims=True) if self.settings.task == "multiclass" else 0.0
            parts.append(shared.copy())
            parts[-1][:, outputs] += gain * (shared - class_mean)[:, outputs]
            parts[-1][: len(added), outputs] += added
        return Coefficients(parts[0][0] + origin, parts[1], parts[2], theta.fill)

    def coefficients(self) -> Coefficients:
        return self.global_model.coefficients()

    def standardised(self, theta: Coefficients) -> tuple[Floats, Floats]:
        return self.global_model.standardised(theta)

    def summary(self) -> Summary:
        return self.global_model.summary()

    def load_coefficients(self, summary: Summary) -> None:
        self.global_model.load_coefficients(summary)
        self.reserve(0, 0, 0)

    def column_moments(self) -> tuple[Floats, Floats]:
        return self.global_model.column_moments()

    def bounds(self) -> tuple[float, float]:
        return self.global_model.bounds()

    def mark_derived(self, slots: Integers) -> None:
        self.global_model.mark_derived(slots)

    def set_age(self, events: float) -> None:
        self.global_model.set_age(events)

    def measures(self) -> list[Measure]:
        return self.global_model.measures()

    def state(self) -> State:
        own = {"room": list(self.room), "keys": self.struct.arrays(), "pooled": self.pooled.arrays()}
        return {"global": self.global_model.state(), **own}

    def restore(self, state: State) -> None:
        self.global_model.restore(state["global"])
        count = len(state["keys"]["events"])
        self.renew_keys(Room(*state["room"]), count, count, state["keys"])
        self.renew_pooled(len(state["pooled"]["weights"]), state["pooled"])
        self.reserve(0, 0, 0)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.global_model.untaught(), self.key_categories), self.state()

    def __setstate__(self, state: State) -> None:
        self.restore(state)

    def __deepcopy__(self, _: object) -> Self:
        """`restore` copies the arrays, so once is enough."""
        return copy.copy(self)
