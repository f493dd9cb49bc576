"""The ids of held events and labels in order of arrival, and the steps that each new record leads to."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.ring import Ring
from streamreg.features.read.events import lacks_numbers
from streamreg_base.compiled import compiled, jitable
from streamreg_base.hash_table import ABSENT, Table, fetch, find, index_at, is_empty, put, remove, room_of, table_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers, Rows

ENTRY = np.dtype(
    [("id", "u8"), ("time", "f8"), ("target", "f8"), ("weight", "f8"), ("partition", "u4"), ("status", "u1")],
    align=True,
)
OF_WAITING = ("target", "weight")
"""These fields are not stored for an id that is joined."""
UNKNOWN_PARTITION = (1 << 32) - 1
WAITING_EVENT, WAITING_LABEL, JOINED, ANSWERED = range(4)
"""A joined id stays until it is old, so that a second label for it is known for one.

Where events expire with a label, one that is answered is learned no sooner. Otherwise the model would meet the clicks
of the last hour long before the views that had none, and overrate every click.
"""

OUTCOMES = ("joined", "joined_early", "repeated_label", "repeated_event", "expired_event", "expired_label", "no_id")
_JOINED, _JOINED_EARLY, _REPEATED_LABEL, _REPEATED_EVENT, _EXPIRED_EVENT, _EXPIRED_LABEL, _NO_ID = range(len(OUTCOMES))
_LEARNED_LATE, _EVENTS_WAITING, _LABELS_WAITING = range(len(OUTCOMES), len(OUTCOMES) + 3)
_OF_LABELS = [_JOINED, _JOINED_EARLY, _REPEATED_LABEL, _EXPIRED_LABEL, _LABELS_WAITING]
"""Each label that is accepted is in exactly one of these counts."""
_FIRST, _END, _FIRST_HELD = range(3)
_AHEAD = 16
"""The table is too large for the cache, so its places are fetched this many records early."""


class Plan(NamedTuple):
    """The steps for the learner, in order."""

    rows: Integers
    """The record whose features a step takes, or -1 for an event held from before these records."""
    entries: Integers
    """The entry of the held event that a step learns, or -1 if the step is a record's own."""
    targets: Floats
    weights: Floats
    entered: Integers
    """For each new entry, its record."""
    first_steps: Integers
    """For each new entry, the step that predicts its event, or -1 for a label."""
    labels: Floats
    """For each record, the label that it joined or came with, or NaN."""
    ends: Integers
    """For each record, how many steps there are up to and with those that it leads to."""

    def entries_by_step(self, end: int) -> Integers:
        """The entry that each step learns or adds, or -1. The new entries end at `end`."""
        entries, added = self.entries.copy(), np.flatnonzero(self.first_steps >= 0)
        entries[self.first_steps[added]] = end - len(self.entered) + added
        return entries

    def split(self, records: int) -> tuple["Plan", "Plan"]:
        """The plans that the first so many records, and then the others, would have had alone."""
        steps, new = int(self.ends[records - 1]), int(np.searchsorted(self.entered, records))
        cuts = (steps, steps, steps, steps, new, new, records, records)
        head = Plan._make(part[:cut] for part, cut in zip(self, cuts, strict=True))
        rest = Plan._make(part[cut:] for part, cut in zip(self, cuts, strict=True))
        return head, rest._replace(
            rows=np.maximum(rest.rows - records, ABSENT),
            entered=rest.entered - records,
            first_steps=np.maximum(rest.first_steps - steps, ABSENT),
            ends=rest.ends - steps,
        )


class JoinIndex:
    def __init__(self, most: int, age: float, expired_target: float) -> None:
        """An entry expires once `most` more have come, or at `age` seconds. `expired_target` is NaN for none."""
        self._rules = (most, float(age), expired_target)
        self._learns_at_expiry = not math.isnan(expired_target)
        self.entries = Ring(ENTRY)
        self.first_held = 0
        """No earlier entry is an event that is yet to be learned."""
        self.counts = np.zeros(_LABELS_WAITING + 1, np.int64)
        self._recent_times = np.full(2, math.nan)
        self._table = table_of(self._field("id"), 0)

    def plan(self, ids: Keys, records: Rows, targets: Floats, weights: Floats, times: Floats, ceiling: float) -> Plan:
        """A weight that a record does not state is NaN. The clock goes no further than `ceiling`."""
        entries, count = self.entries, len(ids)
        entries.reserve(count)
        # An entry is added before the oldest ones expire.
        if (room := min(len(entries) + count, max(len(entries), self._rules[0]) + 1)) > room_of(self._table):
            self._index(room)
        # Each record has at most one step of its own, and each event that is learned as it expires one more.
        most = 2 * count + int(self.counts[_EVENTS_WAITING]) if self._learns_at_expiry else count
        steps = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most), np.empty(most)
        new, span = (np.empty(count, np.int64), np.empty(count, np.int64)), self._span()
        by_record = np.empty(count), np.empty(count, np.int64)
        own = (entries.array, span, self._table, self.counts, self._recent_times, *self._rules)
        taken = _plan(
            *own, ceiling, ids, records.numbers, records.starts, targets, weights, times, *steps, *new, *by_record
        )
        entered, first_steps = (part[: span[_END] - entries.end] for part in new)
        entries.first, entries.end, self.first_held = span.tolist()
        return Plan._make((*(part[:taken] for part in steps), entered, first_steps, *by_record))

    def note_partitions(self, partitions: NDArray[np.uint32]) -> None:
        """Of the latest entries."""
        numbers = np.arange(self.entries.end - len(partitions), self.entries.end)
        self.entries.array["partition"][numbers & self.entries.mask] = partitions

    def holds_event(self) -> NDArray[np.bool_]:
        return is_event(self._field("status"))

    def knows(self, ids: Keys) -> NDArray[np.bool_]:
        known = np.empty(len(ids), np.bool_)
        _look_up(self._table, ids, known)
        return known

    def count_as_expired(self, counts: Integers, queued_labels: int) -> None:
        """Take over another index's counts, but none of its entries."""
        self.counts[:_EVENTS_WAITING] = counts[:_EVENTS_WAITING]
        self.counts[_EXPIRED_EVENT] += counts[_EVENTS_WAITING]
        self.counts[_EXPIRED_LABEL] += counts[_LABELS_WAITING] + queued_labels

    def expire_labels(self, count: int) -> None:
        """Count labels that never reached the index."""
        self.counts[_EXPIRED_LABEL] += count

    def restart_counts(self) -> None:
        """Only what is held stays counted."""
        self.counts[:_EVENTS_WAITING] = 0

    def state(self) -> dict[str, Any]:
        entries = {name: self._field(name) for name in ENTRY.names or ()}
        entries |= {name: entries[name][entries["status"] != JOINED] for name in OF_WAITING}
        return {"entries": entries, "counts": self.counts, "recent_times": self._recent_times}

    def restore(self, state: dict[str, Any]) -> None:
        rows = np.zeros(len(state["entries"]["id"]), ENTRY)
        waiting = state["entries"]["status"] != JOINED
        for name, values in state["entries"].items():
            rows[name][waiting if name in OF_WAITING else slice(None)] = values
        self.entries, self.first_held = Ring(ENTRY), 0
        self.entries.extend(rows)
        # A job may resume without its --expired-label, and still hold events that were answered under it.
        self._learns_at_expiry |= bool(np.any(rows["status"] == ANSWERED))
        self.counts, self._recent_times = state["counts"].copy(), state["recent_times"].copy()
        self._index(0)

    def _field(self, name: str) -> NDArray[Any]:
        return np.concatenate([part[name] for part in self.entries.parts()])

    def _span(self) -> Integers:
        return np.array([self.entries.first, self.entries.end, self.first_held], np.int64)

    def _index(self, room: int) -> None:
        self._table = table_of(self._field("id"), room, self.entries.first)


def is_event(status: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Whether each entry is an event that is yet to be learned."""
    return np.asarray((status == WAITING_EVENT) | (status == ANSWERED))


def first_places(among: Keys, ids: Keys) -> Integers:
    """Where each of the `ids` first is `among` the others, or -1. It is quick when few of them are there."""
    sieve = np.zeros(8 << len(among).bit_length(), np.bool_)  # Of the low bits. It spares most ids a search.
    low_bits, places = np.uint64(len(sieve) - 1), np.full(len(ids), -1)
    sieve[(among & low_bits).view(np.int64)] = True
    near = np.flatnonzero(sieve.take((ids & low_bits).view(np.int64)))
    distinct, first = np.unique(among, return_index=True)
    found = np.minimum(np.searchsorted(distinct, ids[near]), len(distinct) - 1)
    places[near] = np.where(distinct[found] == ids[near], first[found], -1)
    return places


def counts_of(counts: Integers, queued_labels: int) -> dict[str, int]:
    """An index's counts by name."""
    *outcomes, learned_late, events, labels = counts.tolist()
    return {
        "held_events": events,
        "held_labels": labels + queued_labels,
        **dict(zip(OUTCOMES, outcomes, strict=True)),
        "labels": int(counts[_OF_LABELS].sum()) + queued_labels,
        "learned_late": learned_late,
    }


def with_waiting(counts: Integers, events: int, labels: int) -> Integers:
    """An index's counts, with so many events and labels waiting."""
    return np.append(counts[:_EVENTS_WAITING], [events, labels])


@jitable
def _at(entries: NDArray[Any], number: int) -> np.uint64:
    return np.uint64(number & (len(entries) - 1))


@compiled
def _look_up(table: Table, ids: Keys, known: NDArray[np.bool_]) -> None:
    for at in range(len(ids)):
        fetch(table, ids[min(at + _AHEAD, len(ids) - 1)])
        known[at] = not is_empty(table, find(table, ids[at]))


@jitable
def _is_due(entries: NDArray[Any], span: Integers, most: int, deadline: float) -> bool:
    """Whether the oldest entry must go. One with no time, or one from the future, goes when the next two would."""
    first, count = span[_FIRST], span[_END] - span[_FIRST]
    if count > most or (count > 0 and entries[_at(entries, first)]["time"] < deadline):
        return True
    second, third = entries[_at(entries, first + 1)], entries[_at(entries, first + 2)]
    return bool(count > 2 and second["time"] < deadline and third["time"] < deadline)


@jitable
def _or_one(weight: float) -> float:
    return 1.0 if math.isnan(weight) else weight


@jitable
def _is_bare(numbers: Floats, starts: Integers, row: int) -> bool:
    """Whether a record has no features."""
    return lacks_numbers(numbers, row) and bool(starts[row] == starts[row + 1])


@compiled
def _plan(
    entries: NDArray[Any],
    span: Integers,
    table: Table,
    counts: Integers,
    recent_times: Floats,
    most: int,
    age: float,
    expired_target: float,
    ceiling: float,
    ids: Keys,
    numbers: Floats,
    starts: Integers,
    targets: Floats,
    weights: Floats,
    times: Floats,
    step_rows: Integers,
    step_entries: Integers,
    step_targets: Floats,
    step_weights: Floats,
    entered: Integers,
    first_steps: Integers,
    labels: Floats,
    ends: Integers,
) -> int:
    """For each record: join it or hold it, then expire what is due. Returns the number of steps."""
    steps, earlier_end, defers = 0, span[_END], not math.isnan(expired_target)
    for row in range(len(ids)):
        target, weight, labelled = targets[row], weights[row], not math.isnan(targets[row])
        fetch(table, ids[min(row + _AHEAD, len(ids) - 1)])
        place = find(table, ids[row])
        number = index_at(table, place)
        status = entries[_at(entries, number)]["status"] if number != ABSENT else ABSENT
        learns, own_step, enters, new_status = ABSENT, True, False, WAITING_LABEL if labelled else WAITING_EVENT
        is_joined = ids[row] != 0 and status == (WAITING_EVENT if labelled else WAITING_LABEL)
        if ids[row] == 0:
            counts[_NO_ID] += not labelled
        elif is_joined:
            entry = entries[_at(entries, number)]
            learns, target = (number, target) if labelled else (ABSENT, entry["target"])
            of_label, of_event = (weight, entry["weight"]) if labelled else (entry["weight"], weight)
            weight = of_event if math.isnan(of_label) else of_label
            counts[_JOINED if labelled else _JOINED_EARLY] += 1
            if defers and labelled:
                entry["status"], entry["target"], entry["weight"], own_step = ANSWERED, target, weight, False
            else:
                entry["status"], enters, new_status = JOINED, defers, ANSWERED
                counts[_EVENTS_WAITING + status] -= 1
        elif labelled and (status in (JOINED, ANSWERED) or _is_bare(numbers, starts, row)):
            own_step, enters = False, status == ABSENT
            counts[_REPEATED_LABEL] += not enters
        elif not labelled:
            enters = status not in (WAITING_EVENT, ANSWERED)
            counts[_REPEATED_EVENT] += not enters
        labels[row] = target if is_joined or own_step else math.nan
        if own_step:
            source = row if learns == ABSENT else entered[learns - earlier_end] if learns >= earlier_end else ABSENT
            step_rows[steps], step_entries[steps] = source, learns
            step_targets[steps], step_weights[steps] = math.nan if enters else target, _or_one(weight)
            counts[_LEARNED_LATE] += learns != ABSENT
            steps += 1
        if enters:
            entry = entries[_at(entries, span[_END])]
            entry["id"], entry["time"], entry["target"], entry["weight"] = ids[row], times[row], target, weight
            entry["status"] = new_status
            counts[_LABELS_WAITING if new_status == WAITING_LABEL else _EVENTS_WAITING] += 1
            put(table, place, ids[row], span[_END])
            entered[span[_END] - earlier_end] = row
            first_steps[span[_END] - earlier_end] = steps - 1 if own_step else ABSENT
            span[_END] += 1

        # The clock is the earlier of the last two times, so that one wild time expires nothing.
        deadline = -math.inf
        if not math.isnan(times[row]):
            recent_times[0], recent_times[1] = recent_times[1], times[row]
            if not math.isnan(recent_times[0]):
                deadline = min(recent_times[0], recent_times[1], ceiling) - age
        while _is_due(entries, span, most, deadline):
            number = span[_FIRST]
            entry = entries[_at(entries, number)]
            status = entry["status"]
            if status in (WAITING_EVENT, WAITING_LABEL):
                counts[_EXPIRED_EVENT + status] += 1
            if status != JOINED:
                counts[_LABELS_WAITING if status == WAITING_LABEL else _EVENTS_WAITING] -= 1
            if status == ANSWERED or (status == WAITING_EVENT and defers):
                step_rows[steps] = entered[number - earlier_end] if number >= earlier_end else ABSENT
                step_entries[steps], step_weights[steps] = number, _or_one(entry["weight"])
                counts[_LEARNED_LATE] += 1
                step_targets[steps] = entry["target"] if status == ANSWERED else expired_target
                steps += 1
            fetch(table, entries[_at(entries, min(number + _AHEAD, span[_END] - 1))]["id"])
            remove(table, entry["id"], number)
            span[_FIRST] += 1
        ends[row] = steps

    held = max(span[_FIRST_HELD], span[_FIRST])
    while held < span[_END] and entries[_at(entries, held)]["status"] in (WAITING_LABEL, JOINED):
        held += 1
    span[_FIRST_HELD] = held
    return steps
