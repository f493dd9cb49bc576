"""The places and bytes of queued labels, for the dead letter of one that the model refuses when its turn comes."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.engine.lines import MAX_KEPT_BYTES, place_of
from streamreg_base.arrays import strings, texts_of, to_arrow
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Batch

_MAX_BATCHES = 32
_NO_COLUMNS = pa.RecordBatch.from_arrays([], [])


class Provenance:
    """Labels are known by their serial numbers. Whole batches are kept at first, since few are ever asked for."""

    def __init__(self) -> None:
        self._batches: list[tuple[int, Batch]] = []
        """Each with the serial of its first row."""
        self._copies: dict[int, tuple[dict[str, Any], bytes]] = {}

    @property
    def is_large(self) -> bool:
        return len(self._batches) > _MAX_BATCHES

    def keep(self, first: int, batch: Batch) -> None:
        self._batches.append((first, batch))

    def narrow(self, serials: Integers) -> None:
        """Copy what is known of these labels, and let go of the rest."""
        self._copies, self._batches = {serial: self._record(serial) for serial in serials.tolist()}, []

    def find(self, serial: int) -> tuple[Batch, int]:
        """A batch that tells the label's place and bytes, and its row there."""
        place, raw = self._record(serial)
        origin = {name: own if isinstance(own, str) else to_arrow(np.array([own])) for name, own in place.items()}
        return Batch(_NO_COLUMNS, origin, lambda _: raw), 0

    def state(self) -> dict[str, Any]:
        """Call `narrow` first."""
        records = self._copies.values()
        data, offsets = texts_of(strings([raw for _, raw in records]))
        return {"serials": list(self._copies), "places": [p for p, _ in records], "data": data, "offsets": offsets}

    def restore(self, state: dict[str, Any]) -> None:
        data, offsets = state["data"].tobytes(), state["offsets"].tolist()
        records = zip(state["serials"], state["places"], offsets, offsets[1:], strict=False)
        self._copies = {serial: (place, data[start:end]) for serial, place, start, end in records}

    def _record(self, serial: int) -> tuple[dict[str, Any], bytes]:
        after = bisect.bisect(self._batches, serial, key=lambda kept: kept[0])
        if not after:  # A checkpoint of format 1 held no places.
            return self._copies.get(serial, ({"file": "--labels"}, b""))
        first, batch = self._batches[after - 1]
        return place_of(batch, serial - first), batch.raw(serial - first)[: MAX_KEPT_BYTES + 1]


def gathered_provenance(states: Sequence[dict[str, Any]], serials: Sequence[Floats]) -> dict[str, Any]:
    """For the labels of several queues that have these serials, and are now numbered in this order from 0."""
    gathered, first = Provenance(), 0
    for state, own in zip(states, serials, strict=True):
        (part := Provenance()).restore(state)
        for row in np.flatnonzero(np.isin(own, state["serials"])).tolist():
            gathered._copies[first + row] = part._copies[int(own[row])]
        first += len(own)
    return gathered.state()
