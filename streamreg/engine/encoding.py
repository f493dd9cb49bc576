"""A delivery on its way from the encoder to the learners."""

import collections
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from streamreg.engine.feed import Delivery
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.vocabulary import Vocabulary
from streamreg.features.read.events import Events
from streamreg_base.rows import Integers
from streamreg_connectors.source import Fault

if TYPE_CHECKING:
    from streamreg.engine.join.queue import Merged
    from streamreg.engine.score_columns import ScoreCells

MAX_WAITING_VALUES = 1 << 23
"""Past so many numbers and terms, the rest of a delivery is encoded only as it is learned, to bound the memory."""


class Sweep(NamedTuple):
    places: Integers
    """Each old slot's new one, or -1."""


class EncodingQueue:
    """A delivery's encoded batches and the sweeps between them, in order. They are made when asked for."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.batches: Iterator[EncodedBatch] = iter(())
        """Those of `Encoder.encode_lazily`, which is to be given `sweep`."""
        self._vocabulary, self._waiting, self._values = vocabulary, collections.deque[EncodedBatch | Sweep](), 0

    def sweep(self) -> None:
        if (places := self._vocabulary.evict()) is not None:
            self._waiting.append(Sweep(places))

    def encode_all(self) -> bool:
        """Returns whether all fitted. If so, the encoder is free for the next delivery."""
        while self._values < MAX_WAITING_VALUES:
            if not self._encode_next():
                return True
        return False

    def __iter__(self) -> Iterator[EncodedBatch | Sweep]:
        while self._waiting or self._encode_next() or self._waiting:  # A sweep may follow the last batch.
            yield self._waiting.popleft()

    def _encode_next(self) -> bool:
        if batch := next(self.batches, None):
            self._waiting.append(batch)
            self._values += batch.rows.numbers.size + int(batch.rows.starts[-1] - batch.rows.starts[0])
        return batch is not None


class EncodedDelivery(NamedTuple):
    delivery: Delivery
    events: Events
    """With any queued labels merged in, as `merged` tells."""
    merged: "Merged | None"
    queue: EncodingQueue
    faults: list[Fault]
    score_cells: "ScoreCells | None"
    first_delayed: int
    """The first row whose label `--label-delay` holds back, or the number of rows."""
    ceiling: float
    """How far the join's clock may go."""
