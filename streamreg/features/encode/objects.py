"""Tells an object with open-ended keys, such as word counts, from a record with a few optional fields."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

NESTED_RULE, EVENT_RULE = (2, 6), (8, 256)
"""An object is open once it has shown more keys than a·n + b, where n is the most that one event has held.

The event itself is given longer, since a table with many gaps looks much the same.
"""


class Objects:
    """An object is known by its prefix, such as `user.words.`; the event's own is empty.

    Only the events that bring a new key are looked at, so the others cost nothing.
    """

    def __init__(self) -> None:
        self.open: tuple[str, ...] = ()
        self.steady: set[str] | None = None
        """The names that every observed event has held."""
        self._keys: dict[str, set[str]] = {}
        self._widest: dict[str, int] = {}

    @property
    def found_open(self) -> int:
        return sum(prefix in self._widest for prefix in self.open)

    def declare(self, prefixes: Sequence[str]) -> list[str]:
        """Open these, and return those that were not yet."""
        opened = [prefix for prefix in prefixes if prefix not in self.open]
        self.open += tuple(opened)
        return opened

    def observe(self, new: Sequence[str], held: Sequence[str]) -> list[str]:
        """Take in an event that holds these names, of which some are new. Returns the objects that it shows open."""
        self.steady = set(held) if self.steady is None else self.steady.intersection(held)
        sizes = collections.Counter(prefix for prefix, _ in set(_paths(held)))
        grown = set()
        for prefix, key in _paths(new):
            self._keys.setdefault(prefix, set()).add(key)
            grown.add(prefix)
        opened = []
        for prefix in sorted(grown):
            widest = self._widest[prefix] = max(self._widest.get(prefix, 0), sizes[prefix])
            factor, slack = NESTED_RULE if prefix else EVENT_RULE
            if len(self._keys[prefix]) > factor * widest + slack:
                opened.append(prefix)
        self.open += tuple(opened)
        return opened

    def state(self) -> dict[str, Any]:
        return {
            "open": self.open,
            "steady": None if self.steady is None else sorted(self.steady),
            "objects": [(prefix, sorted(self._keys[prefix]), widest) for prefix, widest in self._widest.items()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.open, self.steady = tuple(state["open"]), None if state["steady"] is None else set(state["steady"])
        self._keys = {prefix: set(keys) for prefix, keys, _ in state["objects"]}
        self._widest = {prefix: widest for prefix, _, widest in state["objects"]}

    def merge(self, states: Sequence[dict[str, Any]]) -> None:
        steady = [set(state["steady"]) for state in states if state["steady"] is not None]
        self.steady = set.intersection(*steady) if steady else None
        for state in states:
            self.declare(state["open"])
            for prefix, keys, widest in state["objects"]:
                self._keys.setdefault(prefix, set()).update(keys)
                self._widest[prefix] = max(self._widest.get(prefix, 0), widest)


def _paths(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each object that a name lies in, with its key there. Only eight levels are told apart."""
    for name in names:
        prefix = ""
        for key in name.split(".", 8):
            yield prefix, key
            prefix += f"{key}."
