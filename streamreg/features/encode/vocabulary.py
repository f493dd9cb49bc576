"""Gives each term a slot: its own while there is room, then one shared by hash."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.slots import (
    MAX_NAME_BYTES,
    NAMED_SLOTS,
    ROWS_SEEN,
    SLOTS,
    Arrays,
    assign_slots,
    group_limit,
)
from streamreg.features.read.terms import CROSS_GROUP, GROUPS, SPARSE_GROUP, Terms
from streamreg.features.roles import TEXT, Roles
from streamreg_base.arrays import with_room
from streamreg_base.errors import UsageError, listing
from streamreg_base.hash_table import table_of
from streamreg_base.hashing import NAMED, Keys
from streamreg_base.rows import Floats, Integers

log = logging.getLogger(__name__)

_SUSPECT_COUNT, _SUSPECT_SHARE = 5000, 0.9
_BLAMED_SHARE = 0.1
"""The warning of a full vocabulary names the columns with at least this share of the largest one's terms."""
_OTHER_GROUPS = {SPARSE_GROUP: "the sparse features", CROSS_GROUP: "the crosses"}


class Vocabulary:
    """Up to `limit` names, at most half of them from one column; then a quarter as many hash buckets."""

    def __init__(self, limit: int, roles: Roles) -> None:
        self.limit, self._roles = limit, roles
        self._keys = np.zeros(64, np.uint64)
        self._name_ends = np.zeros(65, np.int64)
        self._name_data = np.zeros(4096, np.uint8)
        self._counts = np.zeros(3, np.int64)
        self._group_counts = np.zeros(GROUPS, np.int64)
        self._warned: set[int] = set()
        self._table = table_of(self.keys, len(self._keys))

    def __len__(self) -> int:
        return self._counts.item(SLOTS)

    @property
    def keys(self) -> Keys:
        """By slot. The same feature has the same key in every model."""
        return self._keys[: len(self)]

    @property
    def arrays(self) -> Arrays:
        """Valid until the vocabulary grows or is restored."""
        own = self._table, self._keys, self._name_data, self._name_ends, self._counts, self._group_counts
        return Arrays(*own, self.limit)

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
        self, terms: Terms, rows: Integers, admits: NDArray[np.bool_]
    ) -> tuple[Integers, NDArray[np.int32], Floats]:
        """The starts, slots and values of these rows. Only a row that `admits` adds terms; others' new terms vanish."""
        starts = np.zeros(len(rows) + 1, np.int64)
        slots, values = np.empty(len(terms.keys), np.int32), np.empty(len(terms.keys))
        before, done = len(self), 0
        while len(slots):
            source = terms.arrays, terms.data, (terms.families.groups, *terms.families.texts)
            done = assign_slots(*source, self.arrays, (rows, admits), done, (starts, slots, values))
            if done == len(rows):
                break
            self.grow(terms.starts[rows[done] + 1] - terms.starts[rows[done]])
        if admitted := int(np.count_nonzero(admits)):
            self.tally(admitted)
            if len(self) > before:
                self.warn(terms.families.prefixes, terms.families.groups)
        return starts, slots[: starts[-1]], values[: starts[-1]]

    def tally(self, rows: int) -> None:
        self._counts[ROWS_SEEN] += rows

    def state(self) -> dict[str, Any]:
        ends = self._name_ends[: len(self) + 1]
        return {
            "keys": self.keys,
            "name_ends": ends,
            "name_data": self._name_data[: ends[-1]],
            "counts": self._counts,
            "group_counts": self._group_counts,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._keys, self._name_ends, self._name_data = (state[n].copy() for n in ("keys", "name_ends", "name_data"))
        self._counts, self._group_counts = state["counts"].copy(), state["group_counts"].copy()
        self._table = table_of(self.keys, len(self._keys))

    def merge(self, states: Sequence[dict[str, Any]]) -> list[Integers]:
        """Take in the terms that workers met. Returns the slot here for each of a worker's own, or -1.

        Past the limit on names, those that fewest workers met are left out; they are hashed when they come again.
        """
        before = self.state()
        known, end = len(self), before["name_ends"][-1]
        tails = [state["keys"][known:] for state in states]
        keys, firsts, which, workers = np.unique(np.concatenate(tails), True, True, True)
        named, (_, names_known, rows) = np.flatnonzero(keys >= NAMED), before["counts"]

        # A term does not tell which column it is from, so the terms that several workers met are shared out pro rata.
        gains = np.array([state["group_counts"] - before["group_counts"] for state in states])
        distinct = np.maximum(gains.sum(axis=0) * len(named) // max(int(gains.sum()), 1), gains.max(axis=0))
        groups = np.minimum(before["group_counts"] + distinct, group_limit(self.limit))
        room = min(self.limit - names_known, len(named) - int((before["group_counts"] + distinct - groups).sum()))
        kept = np.ones(len(keys), np.bool_)
        kept[named[np.lexsort((firsts[named], -workers[named]))[max(room, 0) :]]] = False

        taken = np.zeros(len(which), np.bool_)
        taken[firsts[kept]] = True
        slots = np.where(kept, known + np.cumsum(taken)[firsts] - 1, -1)[which]
        lengths = np.concatenate([np.diff(state["name_ends"][known:]) for state in states])
        data = np.concatenate([state["name_data"][end:] for state in states])[np.repeat(taken, lengths)]
        rows += sum(state["counts"][ROWS_SEEN] - rows for state in states)
        self.restore(
            {
                "keys": np.append(before["keys"], np.concatenate(tails)[taken]),
                "name_ends": np.append(before["name_ends"], end + np.cumsum(lengths[taken])),
                "name_data": np.append(before["name_data"], data),
                "counts": np.array([known + kept.sum(), names_known + kept[named].sum(), rows]),
                "group_counts": groups,
            }
        )
        by_worker = np.split(slots, np.cumsum([len(tail) for tail in tails[:-1]], dtype=np.int64))
        return [np.append(np.arange(known), own) for own in by_worker]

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
        state = source.state()
        lengths = np.diff(state["name_ends"])
        state["name_data"] = state["name_data"][np.repeat(chosen, lengths)]
        state["keys"], state["name_ends"] = source.keys[slots], np.append(0, np.cumsum(lengths[slots]))
        state["counts"] = np.array([len(slots), np.count_nonzero(chosen), source._counts[ROWS_SEEN]])
        self.restore(state)
        return slots

    def grow(self, more: int) -> None:
        """Make room for this many new terms."""
        needed = len(self) + more
        if needed > len(self._keys):
            keys, ends = with_room(self._keys, 2 * needed), with_room(self._name_ends, 2 * needed + 1)
            # All at once, since Ctrl-C in between would leave a table that fills up.
            self._table, self._name_ends, self._keys = table_of(self.keys, len(keys)), ends, keys
        room = self._name_ends[len(self)] + more * MAX_NAME_BYTES
        if room > len(self._name_data):
            self._name_data = with_room(self._name_data, 2 * room)

    def warn(self, prefixes: Sequence[str], groups: Integers, untold: int = 0) -> None:
        """Warn once of each column whose values fill the vocabulary. `untold` rows are yet to be tallied."""
        groups = np.append(groups, CROSS_GROUP)
        counts, rows = self._group_counts[groups], self._counts[ROWS_SEEN] + untold
        blamed = counts >= group_limit(self.limit)
        if self._counts[NAMED_SLOTS] >= self.limit:
            blamed |= counts > self._group_counts.max() * _BLAMED_SHARE
        least = max(_SUSPECT_COUNT, _SUSPECT_SHARE * rows)
        suspects = np.flatnonzero((counts >= least / 2) & (groups > CROSS_GROUP)).tolist()
        suspects = [at for at in suspects if self._roles.kind(prefixes[at][:-1]) != TEXT]
        blamed[suspects] |= counts[suspects].max(initial=0) >= least
        fresh = {int(groups[at]): at for at in np.flatnonzero(blamed).tolist() if groups[at] not in self._warned}
        if not fresh:
            return
        self._warned.update(fresh)
        columns = [prefixes[at][:-1] for group, at in fresh.items() if group > CROSS_GROUP]
        subjects = [f"column{'s' * (len(columns) > 1)} {listing(columns)}"] * bool(columns)
        subjects += [name for group, name in _OTHER_GROUPS.items() if group in fresh]
        subject, is_one = " and ".join(subjects), len(columns) == len(fresh) == 1
        advice = " Name an id with --id or --ignore, and free text with --text."
        log.warning(
            "%s %s had %d different values; past --max-categories, new ones share weights by hash.%s",
            subject[0].upper() + subject[1:],
            "has" if is_one else "have",
            counts[list(fresh.values())].sum(),
            advice * any(self._roles.kind(column) != TEXT for column in columns),
        )
