"""Takes stored joins apart and puts them together, by the partitions that their events and labels came from.

`Held` is the part of a join's state that has a row for each entry, or for each event that waits.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join.index import JOINED, OF_WAITING, WAITING_LABEL, is_event
from streamreg.engine.join.store import take
from streamreg_base.rows import Floats, Integers, Rows

Held = dict[str, Any]


def held_of(state: dict[str, Any]) -> Held:
    """Of a join's state. Every note is given a row for each waiting event, which is NaN if it came before the note."""
    entries, count = state["index"]["entries"], len(state["rows"]["numbers"])
    notes = {name: own["values"] for name, own in state["predictions"].items()}
    notes |= {
        name: np.pad(own, ((count - len(own), 0), (0, 0)), constant_values=math.nan)
        for name, own in notes.items()
        if len(own) < count
    }
    return {"entries": entries, "rows": Rows(**state["rows"]), "carried": state["carried"], "notes": notes}


def with_held(state: dict[str, Any], held: Held) -> dict[str, Any]:
    """The inverse of `held_of`."""
    return state | {
        "index": state["index"] | {"entries": held["entries"]},
        "rows": held["rows"]._asdict(),
        "carried": held["carried"],
        "predictions": {name: {"first": 0, "values": values} for name, values in held["notes"].items()},
    }


def picked(held: Held, picks: Integers) -> Held:
    """These entries, in this order."""
    status = held["entries"]["status"]

    def among(kind: NDArray[np.bool_]) -> Integers:
        return np.asarray((np.cumsum(kind) - 1)[picks[kind[picks]]])

    unjoined, events = among(status != JOINED), among(is_event(status))
    return {
        "entries": {name: own[unjoined if name in OF_WAITING else picks] for name, own in held["entries"].items()},
        "rows": take(held["rows"], events),
        **{kind: {name: own[events] for name, own in held[kind].items()} for kind in ("carried", "notes")},
    }


def where(held: Held, kept: NDArray[np.bool_]) -> Held:
    return held if kept.all() else picked(held, np.flatnonzero(kept))


def concatenated(parts: Sequence[Held]) -> Held:
    """There must be one at least."""
    parts = [part for part in parts if len(part["entries"]["id"])] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    rows: list[Rows] = [part["rows"] for part in parts]
    counts, ends = [len(own.numbers) for own in rows], np.cumsum([own.starts[-1] for own in rows])
    starts = [
        np.zeros(1, np.int64),
        *(own.starts[1:] + end - own.starts[-1] for own, end in zip(rows, ends, strict=True)),
    ]
    slots, values = np.concatenate([own.slots for own in rows]), np.concatenate([own.values for own in rows])
    held: Held = {
        "entries": {name: np.concatenate([part["entries"][name] for part in parts]) for name in parts[0]["entries"]},
        "rows": Rows(_stacked([own.numbers for own in rows], counts, math.nan), np.concatenate(starts), slots, values),
    }
    for kind, filler in (("carried", 0), ("notes", math.nan)):
        names = dict.fromkeys(name for part in parts for name in part[kind])
        held[kind] = {name: _stacked([part[kind].get(name) for part in parts], counts, filler) for name in names}
    return held


def interleaved(first: Held, others: Held) -> Held:
    """The entries of both in order of time; without times, each is spread evenly among the other.

    `first` keeps its order, and so does each partition of the `others`.
    """
    held, count = concatenated([first, others]), len(first["entries"]["id"])
    groups = np.append(np.full(count, -1), others["entries"]["partition"])
    order, due, fraction = np.argsort(groups, kind="stable"), np.empty(len(groups)), np.empty(len(groups))
    for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        due[group] = np.fmin.accumulate(held["entries"]["time"][group][::-1])[::-1]
        fraction[group] = np.arange(1, len(group) + 1) / max(len(group), 1)
    return picked(held, np.lexsort((fraction, due)))


def waiting(held: Held) -> tuple[int, int]:
    """How many events and labels."""
    status = held["entries"]["status"]
    return int(np.count_nonzero(is_event(status))), int(np.count_nonzero(status == WAITING_LABEL))


def _stacked(parts: Sequence[NDArray[Any] | None], counts: Sequence[int], filler: float) -> Floats:
    """One below the other. What a part lacks, of columns or altogether, is filled."""
    widest = max((part for part in parts if part is not None), key=lambda part: part.shape[1:])
    stacked, start = np.empty((sum(counts), *widest.shape[1:]), widest.dtype), 0
    for part, count in zip(parts, counts, strict=True):
        own, start = stacked[start : start + count], start + count
        if part is None or part.shape != own.shape:
            own[...] = filler
        if part is not None:
            own[tuple(map(slice, part.shape))] = part
    return stacked
