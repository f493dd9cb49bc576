"""The keys of a model: which has which slot, and the bounds on their number and size."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.columns import Identifiers
from streamreg.learners.contract import KeySlots, Learner
from streamreg.learners.covariance import MAX_COVERED
from streamreg.learners.linear import LinearLearner
from streamreg.learners.per_key.learner import PerKeyLearner, Room
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.per_key.state import NO_KEY
from streamreg.metrics.totals import ratio
from streamreg.models.keys.directory import BYTES_PER_KEY, Directory, Tags, name_in
from streamreg_base.errors import UsageError
from streamreg_base.options import as_values
from streamreg_base.rows import Floats, Integers, Rows, Shape

log = logging.getLogger(__name__)

MAX_COLUMNS = MAX_COVERED - 1
FEWEST_JUDGED = 20
_TERM_STEP = 4
"""Room for terms is made so many at a time, as every key is copied for it."""


class Key(NamedTuple):
    key: str
    events: int
    """Learned since it last got a model."""
    loss: float | None
    """The mean over its latest events of the loss that models are compared by."""
    baseline_loss: float | None
    """The same for predicting the key's own mean, or its classes' shares."""

    @property
    def loss_ratio(self) -> float | None:
        return None if self.loss is None else ratio(self.loss, self.baseline_loss or 0.0)


@dataclass(frozen=True)
class KeyedBatch(EncodedBatch):
    tags: Tags

    def key(self, row: int) -> str | None:
        return name_in(self.tags[row, 1:]) or None

    def between(self, first: int, last: int) -> "KeyedBatch":
        sliced: Any = {name: own[first:last] for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return dataclasses.replace(self, rows=self.rows.between(first, last), **sliced)


def _per_key(learner: Learner, settings: KeySettings) -> PerKeyLearner:
    own = learner.settings
    if not isinstance(learner, LinearLearner):
        refused = f"--model {own.model}"
    elif own.loss in ("hinge", "perceptron"):
        refused = f"--loss {own.loss}"
    elif not own.standardise:
        refused = "--no-standardise"
    else:
        return PerKeyLearner(learner, settings.key_categories)
    raise UsageError(f"--by does not go with {refused}; leave out one of the two")


class KeyModels:
    """Wraps each learner in one with a model per key. All of those have the same keys in the same slots."""

    def __init__(self, settings: KeySettings, learners: Mapping[str, Learner]) -> None:
        self.settings, self.learners = settings, {name: _per_key(own, settings) for name, own in learners.items()}
        self.directory, self.room = Directory(), Room()
        self._multiclass = any(own.settings.task == "multiclass" for own in learners.values())
        self._warned = False
        self.renumbered: list[Callable[[Integers], None]] = []
        """Each is called with the former slots of the keys that stay, when the others are evicted to make room."""

    @property
    def limit(self) -> int:
        """How many keys there is room for, as the features stand."""
        each = BYTES_PER_KEY + len(self.learners) * self.room.bytes
        return max(min(self.settings.max_keys, self.settings.key_memory * 1_000_000 // each), 1)

    def cut(self, batch: KeyedBatch) -> Iterator[KeyedBatch]:
        """Cut a batch before each event that widens the keys. That may evict some, which must not depend on batches."""
        first, starts = 0, batch.rows.starts
        if self.room.terms < min(self.settings.key_categories, batch.shape.terms):
            needs = np.maximum.accumulate(self._terms_needed(batch.rows))
            rises = starts[0] + np.flatnonzero(np.diff(needs, prepend=0))
            for row in np.unique(np.searchsorted(starts, rises, side="right") - 1).tolist():
                if row > first:
                    yield batch.between(first, row)
                    first = row
        yield batch.between(first, len(batch.index))

    def assign(self, batch: KeyedBatch) -> KeySlots:
        """Make room for the keys of a batch that is about to be learned."""
        limit = self._make_room(batch.rows, batch.shape)
        key_slots = self.directory.key_slots(batch.tags, _learned(batch), limit)
        self._report_eviction()
        return key_slots

    def bind(
        self, learner: Learner, rows: Rows, targets: Floats, weights: Floats, names: Identifiers, key_slots: KeySlots
    ) -> Callable[[], None]:
        """`assign`, or `find` if the target is NaN, for one event in buffers that are refilled."""
        place, most, limit = self.directory.bind(names, key_slots), self.settings.key_categories, 0

        def run() -> None:
            nonlocal limit
            target = targets.item()
            if target != target:
                return place(0)
            if not limit or most > self.room.terms < learner.terms:
                limit = self._make_room(rows, Shape(learner.columns, learner.terms, learner.classes))
                self.directory.reserve(1, limit)
            place(limit if weights.item() > 0 else 0)
            if key_slots.item() < NO_KEY:
                self.directory.reserve(1, limit)
                self._report_eviction()

        return run

    def _make_room(self, rows: Rows, shape: Shape) -> int:
        """Returns the limit."""
        terms = self.room.terms
        if terms < min(self.settings.key_categories, shape.terms):
            terms = max(terms, int(self._terms_needed(rows).max(initial=0)))
        return self.widen([self._room_for(shape)._replace(terms=terms)])

    def widen(self, rooms: Sequence[Room]) -> int:
        """Give each key at least the room of any of these. Returns the limit."""
        return self._set_room(Room(*map(max, self.room, *rooms)))

    def follow(self, room: Room, places: Integers) -> None:
        """Before a worker's learners take on a fork, which has this room and these slots for the terms."""
        if not np.array_equal(own := places[: self.room.terms], np.arange(len(own))):
            for learner in self.learners.values():
                learner.renumber_terms(np.where(places < learner.terms, places, -1))
        self._set_room(room)

    def assign_tags(self, tags: Tags) -> KeySlots:
        """Slots for keys that were taught elsewhere. There must be no more of them than the limit."""
        key_slots = self.directory.key_slots(tags, np.ones(len(tags), np.bool_), self._set_room(self.room))
        self._report_eviction()
        return key_slots

    def _set_room(self, room: Room) -> int:
        self.room = room
        limit = self.limit
        kept = self.directory.shrink(limit) if len(self.directory) > limit else None
        self._fit_learners(limit, kept)
        if kept is not None:
            for tell in self.renumbered:
                tell(kept)
        return limit

    def _fit_learners(self, capacity: int, kept: Integers | None = None) -> None:
        for learner in self.learners.values():
            if (learner.room, learner.struct.key_capacity) != (self.room, capacity) or kept is not None:
                learner.make_room(self.room, len(self.directory), capacity, kept)

    def _report_eviction(self) -> None:
        if not self._warned and self.directory.evictions:
            self._warned, limit = True, self.limit
            bound = "--max-keys" if limit == self.settings.max_keys else "--key-memory"
            log.warning("%s leaves room for %d keys, so the longest unused now make way for new ones.", bound, limit)

    def find(self, batch: KeyedBatch) -> KeySlots:
        """Changes nothing."""
        return self.directory.key_slots(batch.tags, np.zeros(len(batch.tags), np.bool_), 0)

    def worst(self, count: int) -> list[Key]:
        """Those whose recent loss is highest against their own baseline's, if they have had enough events to tell.

        Keys whose baseline has no loss, as their labels never change, come last, in the order of their losses.
        """
        entries = self.directory.entries
        judged, compared = entries["scored"] >= FEWEST_JUDGED, entries["baseline"] > 0
        with np.errstate(all="ignore"):
            found = self._first(np.where(judged & compared, entries["loss"] / entries["baseline"], -np.inf), count)
        return found + self._first(np.where(judged & ~compared, entries["loss"], -np.inf), count - len(found))

    def busiest(self, count: int) -> list[Key]:
        return self._first(self.directory.entries["events"], count)

    def key(self, slot: int) -> Key:
        entry = self.directory.entries[slot]
        losses = (ratio(entry[name], entry["scored"] > 0) for name in ("loss", "baseline"))
        return Key(self.directory.name(slot), int(entry["events"]), *losses)

    def take_keys(self, source: "KeyModels", shape: Shape) -> None:
        """Another model's keys, as yet without corrections."""
        self.restore(source.state() | {"room": self._room_for(shape)})

    def _room_for(self, shape: Shape) -> Room:
        outputs = max(shape.classes, 1) if self._multiclass else 1
        return Room(min(shape.columns, MAX_COLUMNS), min(shape.terms, self.settings.key_categories), outputs)

    def state(self) -> dict[str, Any]:
        """The learners hold their corrections themselves."""
        return {"settings": as_values(self.settings), "directory": self.directory.state(), "room": list(self.room)}

    def restore(self, state: dict[str, Any]) -> None:
        """Call once the learners are restored. In one that had no state, every key starts anew."""
        self.directory.restore(state["directory"])
        self.room, self._warned = Room(*state["room"]), self.directory.evictions > 0
        self._fit_learners(len(self.directory))

    def _first(self, ranks: np.ndarray, count: int) -> list[Key]:
        slots = np.argpartition(-ranks, count)[:count] if count < len(ranks) else np.arange(len(ranks))
        return [self.key(slot) for slot in slots[np.lexsort((slots, -ranks[slots]))] if ranks[slot] > -np.inf]

    def _terms_needed(self, rows: Rows) -> np.ndarray:
        """For each term of each event, the room that it asks for."""
        slots, most = rows.slots[rows.starts[0] : rows.starts[-1]], self.settings.key_categories
        return np.where(slots < most, np.minimum((slots // _TERM_STEP + 1) * _TERM_STEP, most), 0)


def _learned(batch: EncodedBatch) -> np.ndarray:
    return np.asarray((batch.targets == batch.targets) & (batch.weights > 0))
