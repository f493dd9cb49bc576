"""Deals a stored join out to workers, and gathers what they hand back. Worker i of n has the partitions i modulo n."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join import parts
from streamreg.engine.join.index import UNKNOWN_PARTITION, WAITING_LABEL, first_places, is_event, with_waiting
from streamreg.engine.join.queue import PARTITION, gathered_queue, queue_where
from streamreg.engine.join.watch import most_alarmed

State = dict[str, Any]


class Astray(NamedTuple):
    """Labels that wait at one worker, while another holds their events."""

    labels: int
    label_partition: int
    event_partition: int
    """Of the first such label, and of its event."""


def share_of(state: State, indexes: Collection[int], count: int) -> State:
    """What these workers hold. The counts of what has become of earlier events and labels start at 0."""

    def owned(partitions: NDArray[Any]) -> NDArray[np.bool_]:
        return np.isin(partitions.astype(np.int64) % count, list(indexes))

    held, queue = parts.held_of(state), state["queue"]
    held = parts.where(held, owned(held["entries"]["partition"]))
    counts = with_waiting(np.zeros_like(state["index"]["counts"]), *parts.waiting(held))
    return parts.with_held(state | {"index": state["index"] | {"counts": counts}}, held) | {
        "queue": queue and queue_where(queue, owned(queue["values"][:, PARTITION]))
    }


def gathered(state: State, handed: Mapping[int, State], count: int) -> State:
    """With the shares of these workers replaced. Workers are not in step, so every partition is left dormant."""
    shares = [share_of(state, set(range(count)) - handed.keys(), count), *handed.values()]
    held = parts.concatenated([parts.held_of(share) for share in shares])
    counts = sum((share["index"]["counts"] for share in shares), state["index"]["counts"])
    index = {"counts": with_waiting(counts, *parts.waiting(held)), "recent_times": np.full(2, math.nan)}
    own = {
        "index": index,
        "queue": gathered_queue([share["queue"] for share in shares if share["queue"]]),
        "watch": most_alarmed([share["watch"] for share in handed.values()]),
        "dormant": np.unique(held["entries"]["partition"]),
    }
    return parts.with_held(own, held)


def unplaced(state: State) -> int:
    """How many events and labels wait whose partition is not known, as in a checkpoint of format 1."""
    held, queue = parts.held_of(state), state["queue"]
    queued = np.count_nonzero(queue["values"][:, PARTITION] == UNKNOWN_PARTITION) if queue else 0
    return int(queued) + sum(parts.waiting(parts.where(held, held["entries"]["partition"] == UNKNOWN_PARTITION)))


def astray(state: State, count: int) -> Astray | None:
    entries, queue = state["index"]["entries"], state["queue"]
    is_label = entries["status"] == WAITING_LABEL
    ids, partitions = entries["id"][is_label], entries["partition"][is_label].astype(np.int64)
    if queue:
        ids, partitions = np.append(ids, queue["ids"]), np.append(partitions, queue["values"][:, PARTITION].astype(int))
    if not len(ids):
        return None
    labels = first_places(ids, entries["id"])
    events = np.flatnonzero(is_event(entries["status"]) & (labels >= 0))
    of_labels, of_events = partitions[labels[events]], entries["partition"][events]
    apart = np.flatnonzero(of_labels % count != of_events % count)
    return Astray(len(apart), int(of_labels[apart[0]]), int(of_events[apart[0]])) if len(apart) else None
