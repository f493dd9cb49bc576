"""The keys of a model: their seats, their corrections to each learner, and the bounds on both."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamreg.features.encode.encoder import EncodedBatch, Shape
from streamreg.features.read.columns import Identifiers
from streamreg.kernels.covariance import MAX_SIDE
from streamreg.kernels.keys.layout import NOBODY
from streamreg.kernels.rows import Floats, Rows
from streamreg.models.contract import Learner
from streamreg.models.keys.corrections import Corrections, Room
from streamreg.models.keys.directory import BYTES_PER_KEY, Directory, Seats, Tags
from streamreg.models.keys.mixed import MixedCorrections
from streamreg.models.keys.settings import KeySettings
from streamreg_base.errors import UsageError
from streamreg_base.options import as_values, build

log = logging.getLogger(__name__)

MAX_COLUMNS = MAX_SIDE - 1
FEWEST_JUDGED = 20
_TERM_STEP = 4
"""Room for terms is made so many at a time, as every key is copied for it."""


class Key(NamedTuple):
    key: str
    events: int
    """Learned since it last got a model."""
    loss: float | None
    """The mean over its latest events of the loss that models are compared by."""


@dataclass(frozen=True)
class KeyedBatch(EncodedBatch):
    tags: Tags

    def between(self, first: int, last: int) -> "KeyedBatch":
        sliced = {name: getattr(self, name)[first:last] for name in ("index", "targets", "weights", "tags")}
        return dataclasses.replace(self, rows=self.rows.between(first, last), **sliced)


class KeyModels:
    """All learners have the same keys in the same seats."""

    def __init__(self, settings: KeySettings, learners: Mapping[str, Learner]) -> None:
        for learner in learners.values():
            own = learner.settings
            refused = {"--model local": own.model == "local", "--no-standardise": not own.standardise}
            refused[f"--loss {own.loss}"] = own.loss in ("hinge", "perceptron")
            for name in filter(refused.get, refused):
                raise UsageError(f"--by does not go with {name}; leave out one of the two")
        self._begin(settings, own.task, {name: learner.settings.link for name, learner in learners.items()})

    def _begin(self, settings: KeySettings, task: str, links: dict[str, str]) -> None:
        self.settings, self._task, self._links = settings, task, links
        self.directory, self.room = Directory(), Room(0, 0, 1)
        self.corrections = {name: Corrections(task, link, self.room) for name, link in links.items()}
        self._latest: Seats = np.empty(0, np.int32)
        self._mixed: MixedCorrections | None = None
        self._warned = False

    def __deepcopy__(self, _: object) -> Self:
        """By default the state would be copied once more."""
        return copy.copy(self)

    def __getstate__(self) -> tuple[Any, ...]:
        """Only the seats that are taken, and no addresses."""
        return self._task, self._links, self.state()

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        task, links, state = pickled
        self._begin(build(KeySettings, state["settings"]), task, links)
        self.restore(state)

    def for_serving(self, name: str) -> Self:
        """A copy that only predicts and describes, for one learner."""
        twin = type(self).__new__(type(self))
        twin._begin(self.settings, self._task, self._links)
        twin.directory.restore(self.directory.state())
        twin.room, twin.corrections = self.room, {}
        twin._mixed = MixedCorrections(self.corrections[name], len(self.directory))
        return twin

    def reader(self, name: str) -> Corrections | MixedCorrections:
        return self._mixed or self.corrections[name]

    @property
    def limit(self) -> int:
        """How many keys there is room for, as the features stand."""
        each = BYTES_PER_KEY + len(self._links) * self.room.bytes
        return max(min(self.settings.max_keys, self.settings.key_memory * 1_000_000 // each), 1)

    def cut(self, lesson: KeyedBatch) -> Iterator[KeyedBatch]:
        """Parts that need more room at their first event only, so that evictions do not depend on the batches."""
        first, starts = 0, lesson.rows.starts
        if self.room.terms < min(self.settings.key_categories, lesson.shape.terms):
            needs = np.maximum.accumulate(self._terms_needed(lesson.rows))
            rises = starts[0] + np.flatnonzero(np.diff(needs, prepend=0))
            for row in np.unique(np.searchsorted(starts, rises, side="right") - 1).tolist():
                if row > first:
                    yield lesson.between(first, row)
                    first = row
        yield lesson.between(first, len(lesson.index))

    def seat(self, lesson: KeyedBatch) -> Seats:
        """Make room for a lesson that is about to be learned."""
        limit = self._make_room(lesson.rows, lesson.shape)
        self._latest = self.directory.seats(lesson.tags, _learned(lesson), limit)
        self._report_eviction()
        return self._latest

    def bind(
        self, learner: Learner, rows: Rows, targets: Floats, weights: Floats, names: Identifiers, seats: Seats
    ) -> Callable[[], None]:
        """`seat`, or `find` if the target is NaN, for one event in buffers that are refilled."""
        place, most, limit = self.directory.bind(names, seats), self.settings.key_categories, 0

        def run() -> None:
            nonlocal limit
            target = targets.item()
            if target != target:
                return place(0)
            if not limit or most > self.room.terms < learner.terms:
                limit = self._make_room(rows, Shape(learner.columns, learner.terms, learner.classes))
                self.directory.reserve(1, limit)
            place(limit if weights.item() > 0 else 0)
            if seats.item() < NOBODY:
                self.directory.reserve(1, limit)
                self._report_eviction()

        return run

    def _make_room(self, rows: Rows, shape: Shape) -> int:
        """Returns the limit."""
        terms = self.room.terms
        if terms < min(self.settings.key_categories, shape.terms):
            terms = max(terms, int(self._terms_needed(rows).max(initial=0)))
        room = Room(*map(max, self.room, self._room_for(shape)._replace(terms=terms)))
        changed, self.room = room != self.room, room
        directory, limit = self.directory, self.limit
        kept = directory.shrink(limit) if len(directory) > limit else None
        for own in self.corrections.values():
            if changed or kept is not None or own.capacity != limit:
                own.rebuild(np.arange(len(directory)) if kept is None else kept, limit, room)
        return limit

    def _report_eviction(self) -> None:
        if not self._warned and self.directory.evictions:
            self._warned, limit = True, self.limit
            bound = "--max-keys" if limit == self.settings.max_keys else "--key-memory"
            log.warning("%s leaves room for %d keys, so the longest unused now make way for new ones.", bound, limit)

    def find(self, lesson: KeyedBatch) -> Seats:
        """Changes nothing."""
        return self.directory.seats(lesson.tags, np.zeros(len(lesson.tags), np.bool_), 0)

    def note_losses(self, lesson: EncodedBatch, losses: Floats) -> None:
        """Takes a loss for each labelled event of the lesson that was just learned."""
        labelled = slice(None) if len(losses) == len(lesson.targets) else lesson.targets == lesson.targets
        self.directory.note_losses(self._latest[labelled], _learned(lesson)[labelled], np.ascontiguousarray(losses))

    def worst(self, count: int) -> list[Key]:
        """Those with the highest recent loss, among the keys that have had enough events to tell."""
        entries = self.directory.entries
        return self._first(np.where(entries["scored"] >= FEWEST_JUDGED, entries["loss"], -np.inf), count)

    def busiest(self, count: int) -> list[Key]:
        return self._first(self.directory.entries["events"], count)

    def key(self, seat: int) -> Key:
        entry = self.directory.entries[seat]
        return Key(self.directory.name(seat), int(entry["events"]), float(entry["loss"]) if entry["scored"] else None)

    def adopt(self, directory: Directory, shape: Shape) -> None:
        """Take another model's keys, as yet without corrections."""
        self.restore({"directory": directory.state(), "room": self._room_for(shape), "corrections": {}})
        for own in self.corrections.values():
            own.pool(shape.terms, self.settings.key_categories)

    def _room_for(self, shape: Shape) -> Room:
        outputs = max(shape.classes, 1) if self._task == "multiclass" else 1
        return Room(min(shape.columns, MAX_COLUMNS), min(shape.terms, self.settings.key_categories), outputs)

    def state(self) -> dict[str, Any]:
        assert not self._mixed, "a copy for serving has lost the keys' lanes"
        corrections = {name: own.state(len(self.directory)) for name, own in self.corrections.items()}
        return {
            "settings": as_values(self.settings),
            "directory": self.directory.state(),
            "room": list(self.room),
            "corrections": corrections,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """For a learner that the state lacks, every key starts anew."""
        self.directory.restore(state["directory"])
        self.room, self._warned = Room(*state["room"]), self.directory.evictions > 0
        for name, link in self._links.items():
            self.corrections[name] = own = Corrections(self._task, link, self.room)
            if name in state["corrections"]:
                own.restore(state["corrections"][name])
            else:
                own.rebuild(np.arange(0), len(self.directory), self.room)

    def _first(self, ranks: np.ndarray, count: int) -> list[Key]:
        seats = np.argpartition(-ranks, count)[:count] if count < len(ranks) else np.arange(len(ranks))
        return [self.key(seat) for seat in seats[np.lexsort((seats, -ranks[seats]))] if ranks[seat] > -np.inf]

    def _terms_needed(self, rows: Rows) -> np.ndarray:
        """For each term of each event, the room that it asks for."""
        slots, most = rows.slots[rows.starts[0] : rows.starts[-1]], self.settings.key_categories
        return np.where(slots < most, np.minimum((slots // _TERM_STEP + 1) * _TERM_STEP, most), 0)


def taken(seats: Seats) -> Seats:
    """The seats as they are before the lesson: a new key has none."""
    return np.maximum(seats, NOBODY)


def _learned(lesson: EncodedBatch) -> np.ndarray:
    return np.asarray((lesson.targets == lesson.targets) & (lesson.weights > 0))
