"""Remembers the latest values of the `--unique` columns, and tells the records that bring nothing new."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.records import class_keys, sound_rows
from streamreg.engine.ring import Ring
from streamreg.engine.settings import UniqueSettings
from streamreg.engine.unique.fingerprints import CHECK, KEY, UniqueColumns
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Events, has_label
from streamreg.features.roles import Roles
from streamreg.models.model import MAIN, Model
from streamreg_base.compiled import compiled, u64
from streamreg_base.errors import listing
from streamreg_base.hash_table import ABSENT, Table, fetch, find, index_at, put, remove, room_of, table_of
from streamreg_base.hashing import Keys
from streamreg_base.measures import Measure
from streamreg_base.rows import Integers

log = logging.getLogger(__name__)

_EVENT, _LABEL = 1, 2
"""What a record brings, as bits. It is a repeat if earlier records with its value have brought all of that.

So a late label is no repeat of its event, nor is a copy that has the label which the first one lacked.
"""
_BOTH = _EVENT | _LABEL
"""An entry keeps what was brought in these low bits of its CHECK."""
_AHEAD = 16


class RepeatFilter:
    """Values are forgotten in the order in which they first came."""

    def __init__(self, settings: UniqueSettings, roles: Roles) -> None:
        self.columns, self._limit = UniqueColumns(settings.unique, roles), settings.max_unique
        self._entries = Ring(np.uint64, 2)
        self._index(0)
        self._forgotten = self._missing = 0
        self._warned: set[str] = set()

    def mark(self, fingerprints: Keys, events: Events, model: Model, joins: bool = False) -> NDArray[np.bool_]:
        """Which records are repeats. One that the model is about to reject is none, and is not remembered."""
        labelled, targets = has_label(events.targets), events.targets
        brings = np.where(labelled, np.uint8(_BOTH), np.uint8(_EVENT))
        if joins:
            rows = np.flatnonzero(labelled)
            brings[rows[events.lack_event(rows)]] = _LABEL
        sound = sound_rows(len(events), events.faults)
        if not isinstance(targets, Identifiers):
            sound &= ~model.learners[MAIN].label_problem(targets)[0]
        valued = fingerprints[:, KEY] != 0
        self._missing += int(np.count_nonzero(sound & ~valued & (brings != _LABEL)))
        brings *= sound & valued
        self._reserve(len(events))
        repeats = np.zeros(len(events), np.bool_)
        if isinstance(targets, Identifiers):
            self._mark_with_classes(fingerprints, brings, repeats, targets, sound, model)
        else:
            self._mark(fingerprints, brings, np.zeros_like(repeats), 0, repeats)
        self._warn()
        return repeats

    def measures(self) -> list[Measure]:
        return [
            Measure("unique_values", "Values that --unique remembers.", len(self._entries)),
            Measure("unique_forgotten_total", "Values that were forgotten, past --max-unique.", self._forgotten),
            Measure("unique_missing_total", "Events that lacked a value for --unique, and were kept.", self._missing),
        ]

    def state(self) -> dict[str, Any]:
        return {
            "names": self.columns.names,
            "entries": np.concatenate(self._entries.parts()),
            "forgotten": self._forgotten,
            "missing": self._missing,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._entries.extend(state["entries"][-self._limit :])
        self._forgotten = state["forgotten"] + len(state["entries"]) - len(self._entries)
        self._missing = state["missing"]
        self._warned = {name for name in ("forgotten", "missing") if state[name]}
        self._index(0)

    def changes_since(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """For `merge`: the values that are new, or have brought more, since a worker had that state."""
        entries, known = np.concatenate(self._entries.parts()), earlier["entries"]
        known = known[self._forgotten - earlier["forgotten"] :]
        is_changed = np.ones(len(entries), np.bool_)
        is_changed[: len(known)] = entries[: len(known), CHECK] != known[:, CHECK]
        unsent = max(self._forgotten - earlier["forgotten"] - len(earlier["entries"]), 0)
        return {"entries": entries[is_changed], "forgotten": unsent, "missing": self._missing - earlier["missing"]}

    def merge(self, changes: Sequence[dict[str, Any]]) -> int:
        """Returns how many of the workers' values were known already. Theirs are interleaved, so that all age alike."""
        order = np.argsort(np.concatenate([np.linspace(1, 0, len(own["entries"]))[::-1] for own in changes]))
        entries = np.concatenate([own["entries"] for own in changes])[order]
        brings, repeats = (entries[:, CHECK] & np.uint64(_BOTH)).astype(np.uint8), np.zeros(len(entries), np.bool_)
        self._reserve(len(entries))
        self._mark(entries, brings, np.zeros_like(repeats), 0, repeats)
        self._forgotten += sum(own["forgotten"] for own in changes)
        self._missing += sum(own["missing"] for own in changes)
        return int(np.count_nonzero(repeats))

    def _mark_with_classes(
        self,
        fingerprints: Keys,
        brings: NDArray[np.uint8],
        repeats: NDArray[np.bool_],
        labels: Identifiers,
        sound: NDArray[np.bool_],
        model: Model,
    ) -> None:
        """Whether a new label is accepted depends on the labels before it, so a copy of the classes is shown them."""
        doubtful = sound & (labels.keys != 0) & ~np.isin(labels.keys, class_keys(model))
        classes = copy.deepcopy(model.encoder.classes) if doubtful.any() else model.encoder.classes
        row = shown = 0
        while (row := self._mark(fingerprints, brings, doubtful, row, repeats)) < len(repeats):
            before, rows = classes.labels, slice(shown, row + 1)
            texts = labels.texts._replace(offsets=labels.texts.offsets[shown : row + 2])
            refused = classes.assign(Identifiers(labels.keys[rows], texts), sound[rows] & ~repeats[rows])[2]
            if refused:
                brings[row], doubtful[row] = 0, False
            else:
                if classes.labels[: len(before)] != before:  # It took the place of another class.
                    doubtful = sound & (labels.keys != 0)
                doubtful &= labels.keys != labels.keys[row]
            shown = row + 1

    def _mark(
        self,
        fingerprints: Keys,
        brings: NDArray[np.uint8],
        doubtful: NDArray[np.bool_],
        first: int,
        repeats: NDArray[np.bool_],
    ) -> int:
        entries = self._entries
        span = np.array([entries.first, entries.end])
        row = _mark(entries.array, span, self._table, self._limit, fingerprints, brings, doubtful, first, repeats)
        self._forgotten += span.item(0) - entries.first
        entries.first, entries.end = span.tolist()
        return row

    def _reserve(self, more: int) -> None:
        room = min(len(self._entries) + more, self._limit)
        self._entries.reserve(room - len(self._entries))
        if room > room_of(self._table):
            self._index(room)

    def _index(self, room: int) -> None:
        keys = np.concatenate([part[:, KEY] for part in self._entries.parts()])
        self._table = table_of(keys, room, self._entries.first)

    def _warn(self) -> None:
        if self._missing and "missing" not in self._warned:
            self._warned.add("missing")
            names = listing(self.columns.names)
            log.warning("Some events lack a value for --unique (%s). None of those is taken for a repeat.", names)
        if self._forgotten and "forgotten" not in self._warned:
            self._warned.add("forgotten")
            log.warning(
                "--unique has met more than %d values, and now forgets the oldest. A repeat from further back is "
                "taken for a new event; if one can come, raise --max-unique.",
                self._limit,
            )


@compiled
def _mark(
    entries: Keys,
    span: Integers,
    table: Table,
    limit: int,
    fingerprints: Keys,
    brings: NDArray[np.uint8],
    doubtful: NDArray[np.bool_],
    first: int,
    repeats: NDArray[np.bool_],
) -> int:
    """Goes on from row `first`, and returns early at a `doubtful` row that is no repeat, before remembering it."""
    mask, both = len(entries) - 1, u64(_BOTH)
    for row in range(first, len(repeats)):
        fetch(table, fingerprints[min(row + _AHEAD, len(repeats) - 1), KEY])
        key, check, brought = fingerprints[row, KEY], fingerprints[row, CHECK] & ~both, u64(brings[row])
        number = index_at(table, find(table, key))
        known = number != ABSENT and entries[number & mask, CHECK] & ~both == check
        if brought and known and not brought & ~entries[number & mask, CHECK]:
            repeats[row] = True
        elif doubtful[row]:
            return row
        elif known:
            entries[number & mask, CHECK] |= brought
        elif brought:
            if span[1] - span[0] == limit:
                fetch(table, entries[(span[0] + _AHEAD) & mask, KEY])
                remove(table, entries[span[0] & mask, KEY], span[0])
                span[0] += 1
            entries[span[1] & mask, KEY], entries[span[1] & mask, CHECK] = key, check | brought
            put(table, find(table, key), key, span[1])
            span[1] += 1
    return len(repeats)
