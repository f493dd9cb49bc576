"""Labels from a source of their own wait here for their turn, so that both sources read as one stream.

Taken as they are read, a chunk of clicks would be learned all in a row, and the model would follow. They join the
events before those are encoded, so neither a new class nor `--expand` can tell how far the labels were read ahead.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.engine.join.index import JoinIndex, first_places
from streamreg.engine.join.provenance import Provenance, gathered_provenance
from streamreg.engine.join.store import spread, spread_starts
from streamreg.engine.records import class_keys, ids_of, partitions_of, sound_rows, stated_weights, times_of
from streamreg.features.encode.classes import FEW
from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.columns import Identifiers, read_labels
from streamreg.features.read.events import Events
from streamreg.features.settings import FeatureSettings
from streamreg.models.model import MAIN, Model
from streamreg_base.arrays import strings, texts_of, to_arrow, to_strings
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Batch, Fault

MAX_QUEUED = 500_000
"""No more are read while this many wait."""
LATER = -1
"""A label's turn is the row of a batch that it goes before, or this if it stays queued."""
TIME, _TARGET, _WEIGHT, _SERIAL, PARTITION = range(5)


class Merged(NamedTuple):
    """Events and, among them, the labels whose turn has come."""

    events: Events
    rows: Integers
    """Each one's row among the events alone, or -1 for a label."""
    serials: Integers
    """Each label's number among all the records that the queue was given, in the order of the rows."""
    partitions: Integers
    """The partition of each label, in the same order."""

    def spread(self, values: Keys) -> Keys:
        """From the rows of the events alone to these rows. The labels get zeros."""
        return spread(values, self.rows >= 0, 0)


class LabelQueue:
    def __init__(self, model: Model) -> None:
        self._ids, self._values = np.empty(0, np.uint64), np.empty((0, PARTITION + 1))
        self._spellings: list[str] = []
        """Of class labels. Their targets are places in this list."""
        self._events_timed = False
        self._unmatched = 0
        """So many of the first labels are known to have no event in the index."""
        self._gathered = 0
        """So many of the first labels came from several workers, and are not in order of time."""
        self._model = model
        self._validator: Encoder | None = None
        """An encoder of labels alone. It rejects them as they are read, while their places and bytes are known."""
        self._provenance, self._given = Provenance(), 0

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, labels: Events, batch: Batch) -> list[Fault]:
        """Returns a fault for each that is rejected."""
        faults = self._rejections(labels)
        self._append(labels, np.flatnonzero(sound_rows(len(labels), faults)), batch)
        return faults

    def _rejections(self, labels: Events) -> list[Fault]:
        self._validator = self._validator or self._new_validator(self._model.encoder.classes.state())
        return self._validator.rejections(labels, self._model.learners[MAIN].label_problem)

    def _append(self, labels: Events, rows: Integers, batch: Batch) -> None:
        own = labels.targets
        targets = self._number(own, rows) if isinstance(own, Identifiers) else own[rows]
        times, weights, partitions = times_of(labels)[rows], stated_weights(labels)[rows], partitions_of(batch)[rows]
        values = np.column_stack([times, targets, weights, self._given + rows, partitions])
        self._ids, self._values = np.append(self._ids, ids_of(labels)[rows]), np.vstack([self._values, values])
        if isinstance(own, Identifiers) and self._may_be_refused(targets).any():
            self._provenance.keep(self._given, batch)
        self._given += len(labels)
        if self._provenance.is_large:
            self._provenance.narrow(self._doubtful())

    def traced(self, faults: list[Fault], merged: Merged) -> list[tuple[Batch, Fault]]:
        """For faults of the labels that were just merged, a batch with each one's place and bytes."""
        if not faults:
            return []
        serials = merged.serials[np.cumsum(merged.rows < 0)[[fault.row for fault in faults]] - 1].tolist()
        found = map(self._provenance.find, serials)
        return [(batch, fault._replace(row=row)) for (batch, row), fault in zip(found, faults, strict=True)]

    def merge_into(self, events: Events, index: JoinIndex, by_id: bool) -> Merged:
        """Turns go by time, unless either source has none, or `by_id` is asked for."""
        sound, all_ids, all_times = sound_rows(len(events), events.faults), ids_of(events), times_of(events)
        times = np.where(sound, all_times, math.nan)
        self._events_timed = self._events_timed or not np.isnan(times).all()
        timed = self._events_timed and not (by_id or np.isnan(self._values[:, TIME]).all())
        turns = self._turns_by_time(times) if timed else self._turns_by_id(all_ids * sound, index)
        self._unmatched = 0 if timed else int(np.count_nonzero(turns == LATER))
        return self._merge(events, turns)

    def forget_unmatched(self) -> None:
        """The index has gained events other than through `merge_into`."""
        self._unmatched = 0

    def _merge(self, events: Events, turns: Integers) -> Merged:
        """Each queued label goes before the row that is its turn."""
        taken = np.flatnonzero(turns != LATER)
        if not len(taken):
            return Merged(events, np.arange(len(events)), taken, taken)
        if self._gathered:  # Out of order, they would move the clock past events whose labels are next.
            self._gathered -= int(np.searchsorted(taken, self._gathered))
            taken = taken[np.argsort(self._values[taken, TIME], kind="stable")]
        taken = taken[np.argsort(turns[taken], kind="stable")]
        own = np.ones(len(events) + len(taken), np.bool_)
        own[turns[taken] + np.arange(len(taken))] = False
        ids, values, places = self._ids[taken], self._values[taken], np.flatnonzero(own)
        left = slice(len(taken), None) if taken.max() < len(taken) else turns == LATER
        self._ids, self._values = self._ids[left], self._values[left]
        weights = spread(stated_weights(events), own, values[:, _WEIGHT])
        merged = dataclasses.replace(
            events,
            numbers=spread(events.numbers, own),
            entries=[entries._replace(rows=places[entries.rows]) for entries in events.entries],
            terms=events.terms._replace(starts=spread_starts(events.terms.starts, own)),
            targets=self._merged_targets(events.targets, own, values[:, _TARGET]),
            weights=np.where(np.isnan(weights), 1.0, weights),
            weighted=~np.isnan(weights),
            lagged=None if events.lagged is None else spread(events.lagged, own),
            offsets=None if events.offsets is None else spread(events.offsets, own),
            times=spread(times_of(events), own, values[:, TIME]),
            ids=_spread_names(events.ids or Identifiers.none(len(events)), own, ids),
            model_keys=events.model_keys and _spread_names(events.model_keys, own, 0),
            repeats=None if events.repeats is None else spread(events.repeats, own, False),
            faults=[fault._replace(row=int(places[fault.row])) for fault in events.faults],
        )
        return Merged(merged, spread(np.arange(len(events)), own, -1), *values[:, _SERIAL:].T.astype(np.int64))

    def state(self) -> dict[str, Any] | None:
        """None if it was never used."""
        if self._validator is None:
            return None
        self._provenance.narrow(self._doubtful())
        return {
            "given": self._given,
            "gathered": self._gathered,
            "provenance": self._provenance.state(),
            "ids": self._ids,
            "values": self._values,
            "spellings": self._spellings,
            "events_timed": self._events_timed,
            "classes": self._validator.classes.state(),
        }

    def restore(self, state: dict[str, Any] | None) -> None:
        self._ids, self._values, self._unmatched, self._gathered = self._ids[:0], self._values[:0], 0, 0
        if state:
            self._ids, self._values, self._spellings = state["ids"], state["values"], list(state["spellings"])
            self._events_timed, self._validator = state["events_timed"], self._new_validator(state["classes"])
            self._given, self._gathered, self._provenance = state["given"], state["gathered"], Provenance()
            self._provenance.restore(state["provenance"])

    def _may_be_refused(self, targets: Floats | Integers) -> NDArray[np.bool_]:
        """For queued class labels. A class that the model has seen more than a few times never loses its place."""
        classes = self._model.encoder.classes
        if classes.fixed:
            return np.zeros(len(targets), np.bool_)
        lasting = class_keys(self._model)[classes.state()["counts"] > FEW]
        return np.take(~np.isin(self._classes().keys, lasting), targets.astype(np.int64))

    def _doubtful(self) -> Integers:
        """The serials of the queued labels that the model may yet refuse."""
        if not self._spellings:
            return np.empty(0, np.int64)
        return self._values[self._may_be_refused(self._values[:, _TARGET]), _SERIAL].astype(np.int64)

    def _new_validator(self, classes: dict[str, Any]) -> Encoder:
        features = self._model.features
        settings = FeatureSettings(target=features.target, classes=features.classes, missing=features.missing)
        validator = Encoder(settings, self._model.settings.task)
        validator.classes.restore(classes)
        validator.health = self._model.encoder.health  # So that both warn of a label such as NA only once.
        return validator

    def _number(self, labels: Identifiers, rows: Integers) -> Integers:
        """A label keeps the spelling that it first came in."""
        known = {key: place for place, key in enumerate(self._classes().keys.tolist())}
        keys, firsts, which = np.unique(labels.keys[rows], return_index=True, return_inverse=True)
        for key, first in zip(keys.tolist(), rows[firsts].tolist(), strict=True):
            if key not in known:
                known[key] = len(self._spellings)
                self._spellings.append(labels.spelling(first))
        return np.array([known[key] for key in keys.tolist()], np.int64)[which]

    def _classes(self) -> Identifiers:
        return read_labels(strings(self._spellings), ()) if self._spellings else Identifiers.none(0)

    def _merged_targets(
        self, targets: Floats | Identifiers, own: NDArray[np.bool_], queued: Floats
    ) -> Floats | Identifiers:
        if not isinstance(targets, Identifiers):
            return spread(targets, own, queued)
        classes, numbers = self._classes(), queued.astype(np.int64)
        texts = pa.concat_arrays([to_strings(*targets.texts), to_strings(*classes.texts)])
        order = spread(np.arange(len(targets.keys)), own, len(targets.keys) + numbers)
        return Identifiers(spread(targets.keys, own, classes.keys[numbers]), texts_of(texts.take(to_arrow(order))))

    def _turns_by_time(self, times: Floats) -> Integers:
        """A label goes before the first record of a later time."""
        all_due = np.nan_to_num(self._values[:, TIME], nan=-math.inf)
        due = all_due[self._gathered :]
        # A label from the future would hold up the rest, so it goes when the next two would.
        due[:-2] = np.minimum(due[:-2], np.maximum(due[1:-1], due[2:]))
        clock = np.maximum.accumulate(np.nan_to_num(times, nan=-math.inf))
        np.maximum.accumulate(due, out=due)
        turns = np.searchsorted(clock, all_due, side="right")
        return np.where(turns < len(times), turns, LATER)

    def _turns_by_id(self, ids: Keys, index: JoinIndex) -> Integers:
        """A label goes as soon as its event has come."""
        places = first_places(ids, self._ids)
        turns = np.where(places >= 0, places + 1, LATER)
        turns[self._unmatched :][index.knows(self._ids[self._unmatched :])] = 0
        # Labels that many others have overtaken probably have no event. They go, to expire, or the queue would clog.
        overtaken = np.flatnonzero(turns[: np.flatnonzero(turns != LATER).max(initial=0)] == LATER)
        turns[overtaken[: -MAX_QUEUED // 2]] = 0
        return turns


def queue_where(state: dict[str, Any], kept: NDArray[np.bool_]) -> dict[str, Any]:
    """A stored queue with just these labels."""
    gathered = int(np.count_nonzero(kept[: state["gathered"]]))
    return state | {"ids": state["ids"][kept], "values": state["values"][kept], "gathered": gathered}


def gathered_queue(states: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """The labels of several stored queues in one."""
    if not states:
        return None
    spellings = list(dict.fromkeys(spelling for state in states for spelling in state["spellings"]))
    parts = [state["values"].copy() for state in states]
    for state, own in zip(states, parts, strict=True):
        if state["spellings"]:
            own[:, _TARGET] = np.take([spellings.index(one) for one in state["spellings"]], own[:, _TARGET].astype(int))
    provenance = gathered_provenance([state["provenance"] for state in states], [own[:, _SERIAL] for own in parts])
    values = np.vstack(parts)
    values[:, _SERIAL] = np.arange(len(values))
    # A label is due when any later one of its partition is, or one from the future would wait for good.
    for partition in np.unique(values[:, PARTITION]):
        rows = np.flatnonzero(values[:, PARTITION] == partition)[::-1]
        values[rows, TIME] = np.minimum(values[rows, TIME], np.fmin.accumulate(values[rows, TIME]))
    return {
        "given": len(values),
        "gathered": len(values),
        "provenance": provenance,
        "ids": np.concatenate([state["ids"] for state in states]),
        "values": values,
        "spellings": spellings,
        "events_timed": any(state["events_timed"] for state in states),
        "classes": max((state["classes"] for state in states), key=lambda classes: classes["counts"].sum()),
    }


def _spread_names(names: Identifiers, places: NDArray[np.bool_], keys: Keys | int) -> Identifiers:
    """The other places get these keys, and no spelling."""
    offsets = spread_starts(names.texts.offsets, places)
    offsets.flags.writeable = False
    return Identifiers(spread(names.keys, places, keys), names.texts._replace(offsets=offsets))
