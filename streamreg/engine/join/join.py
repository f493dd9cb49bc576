"""Turns an encoded batch of events and labels into one that learns each event when its label comes."""

import dataclasses
import logging
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join import parts
from streamreg.engine.join.delay import DelayedLabels
from streamreg.engine.join.dormant import Dormant, Partitions, split
from streamreg.engine.join.index import UNKNOWN_PARTITION, JoinIndex, Plan, counts_of
from streamreg.engine.join.notes import Notes
from streamreg.engine.join.queue import LabelQueue, Merged
from streamreg.engine.join.store import RowStore, renumbered, spread, spread_starts, take, with_places
from streamreg.engine.join.watch import LabelWatch
from streamreg.engine.records import ids_of, partitions_of, stated_weights, times_of
from streamreg.engine.ring import Ring
from streamreg.engine.settings import LabelSettings
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.events import Accepted, Events, has_label
from streamreg.models.keys.directory import TAG_WORDS
from streamreg.models.model import MAIN, Model
from streamreg_base.arrays import strings
from streamreg_base.cells import read_cells
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers, Rows
from streamreg_connectors.source import Batch, Fault

if TYPE_CHECKING:
    from streamreg.features.history.store import Steps

log = logging.getLogger(__name__)

_MANY_EXPIRED, _EXPIRED_SHARE = 100, 0.01
"""When so many labels have expired, and that share of the labels, it is logged."""


class Joined(NamedTuple):
    encoded: EncodedBatch
    fresh: Integers
    """The steps that predict an event for the first time."""
    plan: Plan

    def fresh_rows(self) -> Rows:
        return take(self.encoded.rows, self.fresh)


class Join:
    """Call `arrange` for a batch, then use the `notes` as it is learned and scored, then `settle`."""

    def __init__(self, settings: LabelSettings, model: Model) -> None:
        """The model has its state already."""
        self.settings = settings
        most, age = settings.hold_events, math.inf if settings.delay else settings.hold_for
        if settings.delay and not settings.delay[1] and model.features.id is None:
            most = int(settings.delay[0]) + 1  # No second label can come, so no id need be remembered.
        expired_target = _expired_target(settings.expired_label, model)
        self.index, self.watch = JoinIndex(most, age, expired_target), LabelWatch(expired_target)
        self.delayed = settings.delay and DelayedLabels(model, settings.delay, settings.hold_events)
        self.queue = LabelQueue(model) if self.delayed is None else self.delayed
        self._rows, self._note_names = RowStore(), set[str]()
        self._dormant: Dormant | None = None
        self._partitions: Partitions | None = None
        """Of each of the records that were last admitted."""
        self._carried = {"tags": Ring(np.uint64, TAG_WORDS), "offsets": Ring(np.float64)}
        """A held event is learned with the key and the offset that it came with. Each is empty without its option."""
        if history := model.encoder.history:
            self._carried["tickets"] = Ring(np.int64, history.ticket_words)
        self._ahead: tuple[Plan, int] | None = None
        """The plan for the records that were scheduled and are yet to be arranged, and `first_held` before it."""
        self.notes = Notes()
        self._checked = self.counts()
        """The counts when lost labels were last looked for."""
        self._id, self._warned_of_ids = quoted(model.features.id or ""), model.features.id is None

    def counts(self) -> dict[str, int]:
        """The events and labels that are held, and what became of the others."""
        return counts_of(self.index.counts, len(self.queue))

    @property
    def holds_any(self) -> bool:
        counts = self.counts()
        return bool(counts["held_events"] or counts["held_labels"])

    @property
    def has_dormant(self) -> bool:
        return self._dormant is not None

    def admit(self, events: Events, batch: Batch, by_id: bool) -> tuple[Events, Merged | None]:
        """The records, with those queued labels among them whose turn has come. `by_id` is as in `merge_into`."""
        events, merged = self._checked_for_ids(events), None
        if self.delayed is not None:
            return events, merged
        self._partitions = partitions_of(batch)
        self._wake_for(events)
        if len(self.queue):
            merged = self.queue.merge_into(events, self.index, by_id)
            events, self._partitions = merged.events, spread(self._partitions, merged.rows >= 0, merged.partitions)
            self._wake_for(events)
        return events, merged

    def wake(self, partitions: Partitions | None = None) -> None:
        """Let the dormant events of these partitions, or of all, be joined and grow old again."""
        if self._dormant is None:
            return
        asleep = self._dormant.partitions
        asleep = asleep[:0] if partitions is None else np.setdiff1d(asleep, partitions)
        if len(asleep) < len(self._dormant.partitions):
            (woken, self._dormant), state = split(self._dormant.held, asleep), self._awake_state()
            self._restore_awake(parts.with_held(state, parts.interleaved(parts.held_of(state), woken)))
            self.queue.forget_unmatched()

    def _wake_for(self, events: Events) -> None:
        if self._dormant and self._partitions is not None:
            self.wake(self._dormant.concerned(self._partitions, ids_of(events)))

    def _checked_for_ids(self, events: Events) -> Events:
        """With a fault for each label that has no id. It would pass for an event with every feature missing."""
        rows = np.flatnonzero(ids_of(events) == 0)
        if not len(rows):
            return events
        rows = rows[has_label(events.targets)[rows]]
        detail = f"it has a target, but no features and no --id {self._id}"
        faults = [Fault(row, "incomplete_label", detail) for row in rows[events.featureless(rows)].tolist()]
        return dataclasses.replace(events, faults=events.faults + faults)

    def schedule(self, ceiling: float, events: Events, accepted: Accepted) -> "Steps":
        """Plan all these records before any is encoded, so that a target enters the history just as it is learned."""
        from streamreg.features.history.store import Steps

        index, first, tickets = accepted.rows, self.index.first_held, self._carried["tickets"]
        plan = self._plan(events, index, _bare_where(accepted.late), accepted.targets, ceiling)
        self._ahead, end = (plan, first) if len(index) else None, self.index.entries.end
        tickets.extend(np.zeros((end - tickets.end, tickets.array.shape[1]), np.int64))
        entries, fresh = plan.entries_by_step(end), plan.entries < 0
        rows = np.where(fresh, index[plan.rows], -1)
        # An event that comes again while it is held is predicted, and is in the history already.
        adds = fresh & ((entries >= 0) | ~np.isnan(plan.targets) | (ids_of(events)[rows] == 0))
        return Steps(rows, adds, plan.targets, np.where(entries >= 0, entries & tickets.mask, -1), tickets.array)

    def arrange(self, encoded: EncodedBatch, events: Events, ceiling: float) -> Joined:
        index, rows, first, later = encoded.index, encoded.rows, self.index.first_held, 0
        if self._ahead:
            (plan, rest), first = self._ahead[0].split(len(index)), self._ahead[1]
            self._ahead, later = (rest, first) if len(rest.ends) else None, len(rest.entered)
        else:
            records = rows if encoded.offsets is None else _bare_where(events.lack_event(index))
            plan = self._plan(events, index, records, encoded.targets, ceiling)
        if self.delayed is None:
            self.watch.observe(np.isnan(encoded.targets), plan)
        self.notes.begin(plan, first, self.index.entries.end - later)
        fresh = np.flatnonzero(plan.entries < 0)
        if not len(fresh) == len(plan.rows) == len(index):
            rows = self._rows.gather(plan.entries, rows, plan.rows)
        if len(plan.entered):
            self._rows.append(encoded.rows if len(plan.entered) == len(index) else take(encoded.rows, plan.entered))
        index = np.where(plan.entries < 0, index[plan.rows], -1)
        steps: Any = {"index": index, "rows": rows, "targets": plan.targets, "weights": plan.weights}
        for name, held in self._carried.items():
            if (own := getattr(encoded, name, None)) is not None:
                held.extend(own[plan.entered])
                steps[name] = np.where(plan.entries >= 0, held[plan.entries].T, own[plan.rows].T).T.copy()
        return Joined(dataclasses.replace(encoded, **steps), fresh, plan)

    def times(self, plan: Plan, of_records: Floats) -> Floats:
        """For each step, when its event came."""
        return np.where(plan.entries >= 0, self.index.entries[plan.entries]["time"], of_records[plan.rows])

    def settle(self) -> None:
        """Drop the features and predictions of events that are no longer held. Their ids are remembered for longer."""
        if self._ahead:
            return
        first = self.index.first_held
        self._rows.drop_before(first)
        for held in self._carried.values():
            held.first = min(first, held.end)
        self.notes.drop_before(first)
        if not self._warned_of_ids and self.counts()["no_id"] > self._checked["no_id"]:
            self._warned_of_ids = True
            log.warning(
                "Some events have no --id %s. They are predicted, but no label can be joined to them.", self._id
            )
        self._warn_of_lost_labels()

    def renumber_terms(self, places: Integers) -> None:
        """Given each slot's new one, or -1. A held event is then learned without its evicted terms."""
        self._rows.renumber_terms(places)
        if self._dormant:
            self._dormant.held = self._dormant.held | {"rows": with_places(self._dormant.held["rows"], places)}

    def state(self) -> dict[str, Any]:
        state = self._awake_state() | {"queue": self.queue.state(), "watch": self.watch.state()}
        if self._dormant is None:
            return state | {"dormant": np.empty(0, np.uint32)}
        held = parts.concatenated([parts.held_of(state), self._dormant.held])
        return parts.with_held(state, held) | {"dormant": self._dormant.partitions}

    def _awake_state(self) -> dict[str, Any]:
        """Features and predictions are kept for the events that still wait."""
        first = self.index.entries.first
        waiting = first + np.flatnonzero(self.index.holds_event())
        return {
            "index": self.index.state(),
            "rows": self._rows.take(waiting)._asdict(),
            "carried": {name: held[waiting] for name, held in self._carried.items() if held.end},
            "predictions": self.notes.state(first, waiting),
        }

    def restore(self, state: dict[str, Any], names: set[str]) -> None:
        """`names` are those whose notes are still wanted."""
        self._note_names, self._dormant = names, None
        if len(state["dormant"]):
            awake, self._dormant = split(parts.held_of(state), state["dormant"])
            state = parts.with_held(state, awake)
        self._restore_awake(state)
        self.queue.restore(state["queue"])
        self.watch.restore(state["watch"])
        self._checked = self.counts()

    def _restore_awake(self, state: dict[str, Any]) -> None:
        self.index.restore(state["index"])
        self._rows, self.notes = RowStore(), Notes()
        self._carried = {name: Ring(own.array.dtype, *own.array.shape[1:]) for name, own in self._carried.items()}
        if state["rows"] is None:
            return
        waiting, rows = self.index.holds_event(), Rows(**state["rows"])
        self._rows.append(
            rows._replace(numbers=spread(rows.numbers, waiting), starts=spread_starts(rows.starts, waiting))
        )
        for name, values in state["carried"].items():
            self._carried[name].extend(spread(values, waiting, 0))
        self.notes.restore(state["predictions"], waiting, self._note_names)

    def warm_start(self, state: dict[str, Any], columns: Integers, slots: Integers, names: set[str]) -> None:
        """Take what another model's join holds. `columns` and `slots` give that model's number for each of ours."""
        if state["rows"] is not None:
            state = state | {"rows": renumbered(Rows(**state["rows"]), columns, slots)._asdict()}
        self.restore(state, names)
        self.index.restart_counts()
        self._checked = self.counts()

    def _plan(self, events: Events, index: Integers, records: Rows, targets: Floats, ceiling: float) -> Plan:
        weights, times = stated_weights(events)[index], times_of(events)[index]
        plan = self.index.plan(ids_of(events)[index], records, targets, weights, times, ceiling)
        unknown = np.full(len(plan.entered), UNKNOWN_PARTITION, np.uint32)
        self.index.note_partitions(unknown if self._partitions is None else self._partitions[index[plan.entered]])
        return plan

    def _warn_of_lost_labels(self) -> None:
        counts = self.counts()
        expired, *joined = (counts[name] - self._checked[name] for name in ("expired_label", "joined", "joined_early"))
        if expired < _MANY_EXPIRED:
            return
        self._checked = counts
        if expired >= _EXPIRED_SHARE * sum(joined) and self.watch.cooldown.allows("expired"):
            if self.settings.delay:
                log.warning("%d labels are not learned, as more events wait than --hold-events allows.", expired)
                return
            log.warning(
                "%d of the last %d labels met no event. Either their ids match none, or their events had expired, as "
                "labels came late or out of time order: then raise --hold-for (%.10g s) or --hold-events (%d).",
                *(expired, expired + sum(joined), self.settings.hold_for, self.settings.hold_events),
            )


def _bare_where(bare: NDArray[np.bool_]) -> Rows:
    """Rows that have no features just where `bare` says, which is how the index tells a mere label."""
    numbers, starts = np.where(bare, math.nan, 0.0)[:, None], np.zeros(len(bare) + 1, np.int64)
    return Rows(numbers, starts, np.empty(0, np.int32), np.empty(0))


def stored_counts(state: dict[str, Any]) -> dict[str, int]:
    """The `counts` of the join that had this state."""
    return counts_of(state["index"]["counts"], _queued(state))


def with_terms_moved(state: dict[str, Any], places: Integers) -> dict[str, Any]:
    """`Join.renumber_terms` for a stored join."""
    if state["rows"] is None:
        return state
    return state | {"rows": with_places(Rows(**state["rows"]), places)._asdict()}


def emptied(state: dict[str, Any]) -> dict[str, Any]:
    """A state with the same counts, in which all that waited has expired."""
    index = JoinIndex(1, math.inf, math.nan)
    index.count_as_expired(state["index"]["counts"], _queued(state))
    return {"index": index.state(), "queue": None, "rows": None, "watch": state["watch"], "dormant": []}


def _queued(state: dict[str, Any]) -> int:
    return len(state["queue"]["ids"]) if state["queue"] else 0


def _expired_target(label: str | None, model: Model) -> float:
    if label is None:
        return math.nan
    if model.encoder.classifies:
        index = model.encoder.classes.pin(label)
        if index is None:
            raise UsageError(f"--expired-label {quoted(label)} is not one of {', '.join(map(quoted, model.labels))}")
        model.reserve()
        return float(index)
    target = read_cells(strings([label])).numbers[0]
    outside, allowed = model.learners[MAIN].label_problem(target)
    if not abs(target[0]) <= MAX_MAGNITUDE or outside[0]:
        raise UsageError(f"--expired-label is {quoted(label)}, and this model's labels are {allowed}")
    return float(target[0])
