"""Carries keys between the driver and the workers: each one's entry in the directory, and its rows in every table."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.per_key.sharing import KeyRows
from streamreg.learners.per_key.state import NO_KEY, slot_of
from streamreg.models.keys.directory import Tags
from streamreg.models.keys.models import KeyModels
from streamreg_base.rows import Integers

_SEVERAL = -1


class KeyTable(Protocol):
    """Has a row for each key slot."""

    def key_rows(self, slots: Integers) -> dict[str, Any]: ...

    def put_key_rows(self, slots: Integers, rows: dict[str, Any]) -> None: ...


class SentKeys(NamedTuple):
    """In order of last use."""

    tags: Tags
    entries: NDArray[Any]
    gained: Integers
    """The events that each has learned since it was last sent."""
    rows: dict[str, dict[str, Any]]
    """By table."""


class KeyExchange:
    """`tables` are those beside the learners'. Sender and receiver must have the same room in each key."""

    def __init__(self, keys: KeyModels) -> None:
        self._keys, self._learners = keys, {name: KeyRows(own) for name, own in keys.learners.items()}
        self._marked = keys.directory.entries[:0].copy()
        self._senders = np.zeros(0, [("hash", "u8"), ("worker", "i8")])
        """By slot, the key that was last received there, and from whom."""

    @property
    def shared(self) -> int:
        """How many keys have come from more than one worker."""
        return int(np.count_nonzero(self._senders["worker"] == _SEVERAL))

    def mark(self) -> None:
        """From now on, `changes` has only the keys that learn after this."""
        self._marked = self._keys.directory.entries.copy()

    def changes(self, tables: Mapping[str, KeyTable]) -> SentKeys:
        directory, marked = self._keys.directory, self._marked
        slots = np.flatnonzero(directory.entries["used"] > marked["used"].max(initial=0))
        slots = slots[np.argsort(directory.entries["used"][slots])]
        entries, known = directory.entries[slots], np.argsort(marked["hash"])
        gained = entries["events"].copy()
        if len(known):
            before = marked[known[np.searchsorted(marked["hash"][known], entries["hash"]) % len(known)]]
            # A key that has no more events than it had was evicted, and has begun anew.
            gained -= np.where((before["hash"] == entries["hash"]) & (before["events"] < gained), before["events"], 0)
        rows = {name: table.key_rows(slots) for name, table in {**self._learners, **tables}.items()}
        return SentKeys(directory.tags(slots), entries, gained, rows)

    def receive(self, sent: SentKeys, tables: Mapping[str, KeyTable], worker: int = 0) -> None:
        """A key that other workers have taught too gets the mean of their corrections, by their events."""
        given = self._keys.assign_tags(sent.tags.copy())
        slots, is_new = slot_of(given).astype(np.int64), given < NO_KEY
        entries = self._keys.directory.entries
        is_shared = self._note_sender(slots, sent.tags[:, 0], worker) & ~is_new
        # Finding the key's slot has counted one event.
        events = np.where(is_new, sent.entries["events"], entries["events"][slots] - 1 + sent.gained)
        entries["events"][slots] = events
        for name in ("loss", "baseline", "scored"):
            entries[name][slots] = sent.entries[name]
        more = events - sent.entries["events"]  # Those that other workers taught the key.
        blended = np.flatnonzero(is_shared & (more > 0))
        earlier = {name: table.key_rows(slots[blended]) for name, table in self._learners.items()}
        for name, table in {**self._learners, **tables}.items():
            table.put_key_rows(slots, sent.rows[name])
        for name, rows in self._learners.items():
            rows.blend(slots[blended], earlier[name], more[blended].astype(float))

    def _note_sender(self, slots: Integers, hashes: NDArray[np.uint64], worker: int) -> NDArray[np.bool_]:
        """Returns which of the keys another worker has sent."""
        more = max(int(slots.max(initial=-1)) + 1 - len(self._senders), 0)
        self._senders = senders = np.append(self._senders, np.zeros(more, self._senders.dtype))
        is_shared = (senders["hash"][slots] == hashes) & (senders["worker"][slots] != worker)
        senders["hash"][slots], senders["worker"][slots] = hashes, np.where(is_shared, _SEVERAL, worker)
        return np.asarray(is_shared)
