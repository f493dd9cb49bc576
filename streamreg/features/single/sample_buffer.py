"""Keeps singly encoded events for an expansion's sample, which is only looked at in a review."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.expand.expansion import Expansion
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Accepted
from streamreg.features.read.terms import FAMILY, NO_DATA, Terms, families_of
from streamreg.features.single.state import Buffers

_MAX_EVENTS, _MAX_BYTES = 1024, 1 << 20


class SampleBuffer:
    def __init__(self, expansion: Expansion) -> None:
        self._expansion = expansion
        self._clear()

    def add(self, buffers: Buffers, target: float) -> None:
        count = buffers.terms.starts.item(1)
        self._numbers += buffers.rows.numbers.tobytes()
        self._ids.append(buffers.name_keys.item(0))
        self._targets.append(target)
        self._offsets += buffers.offsets.tobytes()
        self._starts.append(self._starts[-1] + count)
        arrays: tuple[NDArray[Any], ...] = buffers.terms[1:]
        for kept, own in zip(self._terms, arrays, strict=True) if count else ():
            kept += own[:count].tobytes()
        self.room -= 1

    @property
    def is_full(self) -> bool:
        return not self.room or len(self._numbers) + len(self._terms[0]) > _MAX_BYTES

    def flush(self, prefixes: Sequence[str]) -> None:
        """`prefixes` are those of the terms' families."""
        if count := len(self._targets):
            keys, values, spans = map(np.frombuffer, self._terms, (np.uint64, np.float64, np.int32))
            spans = spans.reshape(-1, 3)
            used, spans[:, FAMILY] = np.unique(spans[:, FAMILY], return_inverse=True)
            families = families_of([prefixes[family] for family in used.tolist()])
            terms = Terms(np.array(self._starts), keys, values, spans, NO_DATA, families)
            everyone = np.ones(count, np.bool_)
            accepted = Accepted(np.arange(count), np.array(self._targets), everyone, ~everyone)
            ids = Identifiers.none(count)._replace(keys=np.array(self._ids))
            offsets = np.frombuffer(self._offsets) if self._offsets else None
            self._expansion.observe(terms, np.frombuffer(self._numbers).reshape(count, -1), accepted, ids, offsets)
        self._clear()

    def _clear(self) -> None:
        self._numbers, self._offsets, self._terms = bytearray(), bytearray(), (bytearray(), bytearray(), bytearray())
        self._ids, self._targets, self._starts = array.array("Q"), array.array("d"), array.array("q", [0])
        self.room = 0 if self._expansion.is_due else min(self._expansion.until_review or 0, _MAX_EVENTS)
        """The events that it can still take. With none, the next has to start a review."""
