"""Numbers the values of a `--segment` column, in the order in which they come."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg_base.compiled import compiled
from streamreg_base.errors import printable, quoted
from streamreg_base.hash_table import ABSENT, Table, find, index_at, put, table_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Integers

log = logging.getLogger(__name__)

MISSING, OTHER, _FIRST = range(3)
_SPECIAL_NAMES = ("(missing)", "(other)")
LONGEST_NAME = 100


class SegmentValues:
    """Values past the limit share the segment OTHER. None ever loses its own, so each one's scores are exact."""

    spellings: list[str]
    _keys: Keys
    _table: Table
    _warned: bool

    def __init__(self, column: str, limit: int) -> None:
        self._column, self._limit = column, limit
        self.restore({"keys": np.empty(0, np.uint64), "spellings": []})

    def number(self, keys: Keys, spelling: Callable[[int], str]) -> Integers:
        """Each event's segment. A key of 0 is no value, and `spelling` gives the value at a place among the keys."""
        numbers, known = np.empty(len(keys), np.int64), len(self._keys)
        firsts = np.empty(min(max(self._limit - known, 0), len(keys)), np.int64)
        if len(firsts := firsts[: _number(self._table, known, keys, numbers, firsts)]):
            self._keys = np.append(self._keys, keys[firsts])
            self.spellings = [*self.spellings, *(_short(spelling(at)) for at in firsts.tolist())]
        if not self._warned and len(self._keys) >= self._limit and (numbers == OTHER).any():
            self._warned = True
            log.warning(
                "--segment %s has more than --max-segments (%d) values, so the later ones are scored together as %s.",
                *(quoted(self._column), self._limit, _SPECIAL_NAMES[OTHER]),
            )
        return numbers

    def state(self) -> dict[str, Any]:
        """Nothing in it is changed in place."""
        return {"keys": self._keys, "spellings": self.spellings}

    def restore(self, state: dict[str, Any]) -> None:
        self._keys, self.spellings = state["keys"], list(state["spellings"])
        self._table = table_of(self._keys, self._limit, _FIRST)
        self._warned = len(self._keys) >= self._limit

    def merge(self, state: dict[str, Any]) -> Integers:
        """Take in the values that a worker met. Returns the number here of each of its segments."""
        return np.append([MISSING, OTHER], self.number(state["keys"].copy(), state["spellings"].__getitem__))


def segment_names(spellings: list[str]) -> list[str]:
    """By number. Values that would look alike, as long ones do once cut, are told apart by their numbers."""
    names, shown = list(_SPECIAL_NAMES), set(_SPECIAL_NAMES)
    for number, name in enumerate(spellings, 1):
        while printable(name) in shown:
            name += f" #{number}"
        names.append(name)
        shown.add(printable(name))
    return names


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


@compiled
def _number(table: Table, known: int, keys: Keys, numbers: Integers, firsts: Integers) -> int:
    """`firsts` gets the place of each new value, while it has room. Returns how many those are."""
    added = 0
    for row in range(len(keys)):
        place = find(table, keys[row])
        number = index_at(table, place) if keys[row] else MISSING
        if number == ABSENT and added < len(firsts):
            number, firsts[added] = _FIRST + known + added, row
            put(table, place, keys[row], number)
            added += 1
        numbers[row] = OTHER if number == ABSENT else number
    return added
