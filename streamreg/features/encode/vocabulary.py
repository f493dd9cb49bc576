"""Gives each term a slot: its own while there is room, else one shared by hash until idle terms have made way."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode import slots as at
from streamreg.features.encode.eviction import closed_up, evicted_slots, fair_share
from streamreg.features.encode.slots import MAX_NAME_BYTES, MOST_USES, NEVER, USE_BITS, Arrays, group_limit
from streamreg.features.read.terms import CROSS_GROUP, GROUPS, SPARSE_GROUP, Terms
from streamreg.features.roles import TEXT, Roles
from streamreg_base.arrays import with_room
from streamreg_base.errors import UsageError, listing
from streamreg_base.hash_table import Table, room_of, table_of
from streamreg_base.hashing import NAMED, Keys
from streamreg_base.rows import Floats, Integers

log = logging.getLogger(__name__)

_SUSPECT_COUNT, _SUSPECT_SHARE = 5000, 0.9
_BLAMED_SHARE = 0.1
"""The warning of a full vocabulary names the columns with at least this share of the largest one's terms."""
_OTHER_GROUPS = {SPARSE_GROUP: "the sparse features", CROSS_GROUP: "the crosses"}
_BY_SLOT = ("keys", "groups", "usage")

State = dict[str, Any]


class Vocabulary:
    """Up to `limit` names, at most half of them from one column; and a quarter as many hash buckets.

    Slots have no gaps, so `evict` renumbers some. Whoever holds slots must follow.
    """

    def __init__(self, limit: int, roles: Roles) -> None:
        self.limit, self._roles = limit, roles
        self._keys, self._groups, self._usage = np.zeros(0, np.uint64), np.zeros(0, np.int16), np.zeros(0, np.int64)
        self._name_ends, self._name_data = np.zeros(1, np.int64), np.zeros(0, np.uint8)
        self._counts, self._group_counts = np.zeros(at.EVICTED + 1, np.int64), np.zeros(GROUPS, np.int64)
        self._counts[[at.DUE_AT, at.FAIR_SHARE]] = NEVER
        self._warned: set[int] = set()
        self._hold(self.state())

    def __len__(self) -> int:
        return self._counts.item(at.SLOTS)

    @property
    def keys(self) -> Keys:
        """By slot. The same feature has the same key in every model."""
        return self._keys[: len(self)]

    @property
    def arrays(self) -> Arrays:
        """Valid until the vocabulary grows, evicts or is restored."""
        first, names = (self._table, self._usage, self._counts), (self._name_data, self._name_ends)
        return Arrays(*first, self._keys, self._groups, *names, self._group_counts, self._buckets, self.limit)

    @property
    def evictions(self) -> int:
        return self._counts.item(at.EVICTED)

    @property
    def is_sweep_due(self) -> bool:
        return bool(self._counts[at.CLOCK] >= self._counts[at.DUE_AT])

    @property
    def is_full(self) -> bool:
        """Whether even a new column gets no name."""
        return not at.has_room(self._counts, 0, self.limit)

    def full_groups(self) -> list[int]:
        """Those in which a term without a name gets a hash bucket."""
        sizes = self._group_counts.tolist()
        full = {names for names in set(sizes) if not at.has_room(self._counts, names, self.limit)}
        return [group for group, names in enumerate(sizes) if names in full]

    def slots_of(self, keys: Keys) -> Integers:
        """-1 for a key that has none."""
        slots = np.empty(len(keys), np.int64)
        at.look_up(self._table, np.require(keys, requirements=["C", "W"]), slots)
        return slots

    def names(self, slots: Integers | None = None) -> list[str]:
        data, ends, names = self._name_data.data, self._name_ends, []
        for slot in range(len(self)) if slots is None else slots:
            name, key = bytes(data[ends[slot] : ends[slot + 1]]), int(self._keys[slot])
            if key < NAMED:
                names.append(f"#{key}")
            else:
                names.append(name.decode(errors="replace") + (f"…#{key:x}" if len(name) == MAX_NAME_BYTES else ""))
        return names

    def assign(
        self, terms: Terms, rows: Integers, admits: NDArray[np.bool_], sweeps: bool = False
    ) -> tuple[Integers, NDArray[np.int32], Floats, bool]:
        """The starts, slots and values of these rows. Only a row that `admits` adds terms; others' new terms vanish.

        `rows` must ascend. If no term is left out, the starts and values are those of `terms`, and no copy.
        If the caller `sweeps`, they end with the row after which it must, and the last result tells whether they did.
        """
        slots, before, done = np.empty(len(terms.keys), np.int32), len(self), 0 if len(terms.keys) else len(rows)
        while 0 <= done < len(rows):
            source = terms.arrays, terms.data, (terms.families.groups, *terms.families.texts)
            done = at.assign_slots(*source, self.arrays, (rows, admits, sweeps), done, slots)
            if 0 <= done < len(rows):
                self.grow(terms.starts[rows[done] + 1] - terms.starts[rows[done]])
        rows = rows[: abs(done)]
        starts, values = terms.starts[: len(rows) + 1], terms.values
        if len(slots) and len(rows) and (rows[-1] >= len(rows) or slots[: starts[-1]].min(initial=0) < 0):
            starts, values = np.zeros(len(starts), np.int64), np.empty(len(slots))
            at.keep_assigned(terms.arrays, rows, starts, slots, values)
        if admitted := int(np.count_nonzero(admits[: abs(done)])):
            self.tally(admitted)
            if len(self) > before:
                self.warn(terms.families.prefixes, terms.families.groups)
        return starts, slots[: starts[-1]], values[: starts[-1]], done < 0

    def tally(self, rows: int) -> None:
        self._counts[at.ROWS_SEEN] += rows

    def evict(self) -> Integers | None:
        """The sweep. Returns each old slot's new one, or -1; or None if every term stays."""
        share, size = fair_share(self.arrays), len(self)
        evicted = evicted_slots(self.arrays, share)
        self._counts[[at.SWEPT_AT, at.DUE_AT, at.FAIR_SHARE]] = self._counts[at.CLOCK], NEVER, share
        self._counts[at.EVICTED] += len(evicted)
        if not len(evicted):
            return None
        kept, places = closed_up(size, evicted), np.full(size, -1)
        places[kept] = np.arange(len(kept))
        at.move_keys(self._table, self._keys, np.flatnonzero(places != np.arange(size)), places)
        self._hold(_taken(self.state(), kept), self._table)
        return places

    def state(self) -> State:
        ends = self._name_ends[: len(self) + 1]
        return {
            "keys": self.keys,
            "groups": self._groups[: len(self)],
            "usage": self._usage[: len(self)],
            "name_ends": ends,
            "name_data": self._name_data[: ends[-1]],
            "counts": self._counts,
            "group_counts": self._group_counts,
        }

    def restore(self, state: State) -> None:
        self._hold({name: array.copy() for name, array in state.items()})

    def _hold(self, state: State, table: Table | None = None) -> None:
        """Take over a state's arrays, and the table of its keys if there is one."""
        self._keys, self._groups, self._usage = (state[name] for name in _BY_SLOT)
        self._name_ends, self._name_data = state["name_ends"], state["name_data"]
        self._counts, self._group_counts = state["counts"], state["group_counts"]
        self._table = table_of(self.keys, 0) if table is None else table
        self._buckets = np.zeros(at.bucket_count(self.limit) + 1, np.int32)
        slots = np.flatnonzero(self.keys < NAMED)
        self._buckets[self.keys[slots]] = slots + 1

    def merge(self, states: Sequence[State]) -> list[Integers]:
        """Take in the terms that workers met. Returns the slot here for each of a worker's own, or -1.

        Past the limit on names, those that fewest workers met are left out; they are hashed when they come again.
        """
        before, known = self.state(), len(self)
        whole = {name: np.concatenate([before[name], *(own[name][known:] for own in states)]) for name in _BY_SLOT}
        tails = [np.diff(own["name_ends"][known:]) for own in states]
        whole["name_ends"] = np.cumsum(np.concatenate([[0], np.diff(before["name_ends"]), *tails]))
        tails = [own["name_data"][before["name_ends"][-1] :] for own in states]
        whole["name_data"] = np.concatenate([before["name_data"], *tails])
        whole["counts"] = counts = self._counts.copy()
        for count in at.ROWS_SEEN, at.CLOCK:
            counts[count] += sum(own["counts"][count] - counts[count] for own in states)
        _, firsts, workers = np.unique(whole["keys"][known:], return_index=True, return_counts=True)
        new = known + firsts[np.lexsort((firsts, -workers))]
        fits = self._fitting(whole["groups"][new])
        if not fits.all() or any(own["counts"][at.DUE_AT] != NEVER for own in states):
            counts[at.DUE_AT] = counts[at.SWEPT_AT] + at.patience(self.limit)
        whole["usage"][known:], clock = 0, self._counts[at.CLOCK]
        self._hold(_taken(whole, np.append(np.arange(known), np.sort(new[fits]))))
        places, uses = [self.slots_of(own["keys"]) for own in states], self._usage & MOST_USES
        earlier = uses.copy()
        for own, slots in zip(states, places, strict=True):
            met = (own["usage"] >> USE_BITS > clock) & (slots >= 0)
            uses[slots[met]] += (own["usage"][met] & MOST_USES) - earlier[slots[met]]
            self._usage[slots[met]] = (counts[at.CLOCK] << USE_BITS) + np.minimum(uses[slots[met]], MOST_USES)
        return places

    def _fitting(self, groups: NDArray[np.int16]) -> NDArray[np.bool_]:
        """Which new terms of these groups have room. A group's earlier ones go first, and so do the smaller groups."""
        order = np.argsort(groups, kind="stable")
        ranks = np.empty(len(groups), np.int64)
        ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        sizes, fits = self._group_counts[groups] + ranks, groups < 0
        named = np.flatnonzero(~fits & (sizes < group_limit(self.limit)))
        fits[named[np.argsort(sizes[named], kind="stable")[: self.limit - self._counts[at.NAMED_SLOTS]]]] = True
        return fits

    def warm_start(self, source: "Vocabulary", keeps: Callable[[str], bool]) -> Integers:
        """Take on the chosen terms of another, and return the source's slot for each."""
        named = source.keys >= NAMED
        chosen = named & np.array([keeps(name) for name in source.names()], np.bool_)
        if (count := np.count_nonzero(chosen)) > self.limit:
            raise UsageError(
                f"--init-from: that model has {count:,} categories and words, more than --max-categories {self.limit}"
            )
        if source.limit != self.limit and not named.all():
            raise UsageError(
                f"--init-from: {np.count_nonzero(~named):,} weights of that model are shared by hash, and would be "
                f"lost under another limit. Give --max-categories {source.limit}, or start without --init-from"
            )
        slots = np.flatnonzero(chosen | ~named)
        self._hold(_taken(source.state(), slots))
        self._counts[at.EVICTED] = 0
        if source.limit != self.limit:
            self._counts[[at.DUE_AT, at.FAIR_SHARE]] = NEVER
        return slots

    def grow(self, more: int) -> None:
        """Make room for this many new terms."""
        most = self.limit + at.bucket_count(self.limit)
        if min(len(self) + more, most) > len(self._keys):
            room = min(2 * (len(self) + int(more)), most)
            if room > room_of(self._table):
                self._table = table_of(self.keys, room)
            self._groups, self._usage = with_room(self._groups[:room], room), with_room(self._usage[:room], room)
            self._name_ends = with_room(self._name_ends[: room + 1], room + 1)
            self._keys = with_room(self._keys, room)  # Last, as it tells the room, and Ctrl-C may come in between.
        room = self._name_ends[len(self)] + more * MAX_NAME_BYTES
        if room > len(self._name_data):
            self._name_data = with_room(self._name_data, room + room // 2)

    def warn(self, prefixes: Sequence[str], groups: Integers, untold: int = 0) -> None:
        """Warn once of each column whose values fill the vocabulary. `untold` rows are yet to be tallied."""
        groups = np.append(groups, CROSS_GROUP)
        counts, rows = self._group_counts[groups], self._counts[at.ROWS_SEEN] + untold
        blamed = counts >= group_limit(self.limit)
        if self._counts[at.NAMED_SLOTS] >= self.limit:
            blamed |= counts > self._group_counts.max() * _BLAMED_SHARE
        least = max(_SUSPECT_COUNT, _SUSPECT_SHARE * rows)
        suspects = np.flatnonzero((counts >= least / 2) & (groups > CROSS_GROUP)).tolist()
        suspects = [place for place in suspects if self._roles.kind(prefixes[place][:-1]) != TEXT]
        blamed[suspects] |= counts[suspects].max(initial=0) >= least
        fresh = {
            int(groups[place]): place for place in np.flatnonzero(blamed).tolist() if groups[place] not in self._warned
        }
        if not fresh:
            return
        self._warned.update(fresh)
        columns = [prefixes[place][:-1] for group, place in fresh.items() if group > CROSS_GROUP]
        subjects = [f"column{'s' * (len(columns) > 1)} {listing(columns)}"] * bool(columns)
        subjects += [name for group, name in _OTHER_GROUPS.items() if group in fresh]
        subject, is_one = " and ".join(subjects), len(columns) == len(fresh) == 1
        advice = " Name an id with --id or --ignore, and free text with --text."
        log.warning(
            "%s %s had %d different values; past --max-categories, new ones share weights by hash until idle ones "
            "make way.%s",
            subject[0].upper() + subject[1:],
            "has" if is_one else "have",
            counts[list(fresh.values())].sum(),
            advice * any(self._roles.kind(column) != TEXT for column in columns),
        )


def _taken(state: State, slots: Integers) -> State:
    """A state of just these slots, in this order."""
    own = {name: state[name].take(slots) for name in _BY_SLOT}
    ends, data = np.zeros(len(slots) + 1, np.int64), np.empty(len(state["name_data"]), np.uint8)
    at.gather_names(state["name_data"], state["name_ends"], slots, data, ends)
    sizes, counts = np.bincount(own["groups"] + 1, minlength=GROUPS + 1)[1:], state["counts"].copy()
    counts[[at.SLOTS, at.NAMED_SLOTS]] = len(slots), sizes.sum()
    return own | {"name_ends": ends, "name_data": data, "counts": counts, "group_counts": sizes}
