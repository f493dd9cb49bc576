"""Carries the keys' timelines from workers to the driver. It works on the states of a `History`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.history.timeline import VALUES
from streamreg_base.rows import Integers

State = dict[str, Any]
_TALLIES = ("counts", "tallies")


def mark_of(state: State) -> State:
    """What `changes_since` needs to know of an earlier state."""
    return {kind: own | {"rows": None, "versions": _versions(own)} for kind, own in _stores(state).items()}


def changes_since(state: State, mark: State) -> State:
    """A state with just the keys that have had an event or a label since, and with what the counts have gained."""
    changes = {"serial": state["serial"]}
    for kind, store in _stores(state).items():
        is_changed = ~np.isin(_versions(store), mark[kind]["versions"])
        changes[kind] = _where(store, is_changed) | {name: store[name] - mark[kind][name] for name in _TALLIES}
    return changes


def updated(state: State, changes: Sequence[State]) -> State:
    """Of a key that several workers have changed, the last one's timeline stands."""
    result = {"serial": max(own["serial"] for own in (state, *changes))}
    for kind in _stores(state):
        parts = [own[kind] for own in (state, *changes)]
        lines = {name: np.concatenate([part["lines"][name] for part in parts]) for name in parts[0]["lines"]}
        is_last = np.zeros(len(lines["key"]), np.bool_)
        is_last[-1 - np.unique(lines["key"][::-1], return_index=True)[1]] = True
        store = _where({"lines": lines, "rows": np.concatenate([part["rows"] for part in parts])}, is_last)
        result[kind] = store | {name: sum(part[name] for part in parts) for name in _TALLIES}
    return result


def _stores(state: State) -> State:
    return {kind: store for kind, store in state.items() if kind != "serial"}


def _sizes(store: State) -> Integers:
    return np.asarray(store["lines"]["end"] - store["lines"]["first"])


def _versions(store: State) -> NDArray[np.void]:
    """For each key, a value that every change alters: an event raises `used`, and a label fills in a target."""
    unknown = np.append(0, np.cumsum(np.isnan(store["rows"][:, VALUES])))
    unknown = np.diff(unknown[np.append(0, np.cumsum(_sizes(store)))])
    return np.column_stack([store["lines"]["key"].view(np.int64), store["lines"]["used"], unknown]).view("V24")[:, 0]


def _where(store: State, kept: NDArray[np.bool_]) -> State:
    lines = {name: own[kept] for name, own in store["lines"].items()}
    return {"lines": lines, "rows": store["rows"][np.repeat(kept, _sizes(store))]}
