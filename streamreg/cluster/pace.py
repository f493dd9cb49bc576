"""How long rounds are. The younger a model, the faster it changes, and the more it loses when workers learn apart."""

import math
from typing import NamedTuple

TURN_EVENTS = 5000
"""Until so many events are read, workers take turns: the first steps are large, and averaging them loses much."""
FEW_CLASSES, MANY_CLASSES = 10, 100
"""Each class has weights of its own, so between these numbers of classes the turns last longer in proportion."""
TURN_SECONDS = 0.01
YOUNG_EVENTS, YOUNG_BATCH = 50_000, 256
"""Until so many are read by each worker, batches are small, as a round holds whole batches."""
YOUNG_GROWTH, GROWTH = 0.1, 0.5
"""A round adds at most this share to the events read."""


class Pace(NamedTuple):
    """The most that a round takes."""

    seconds: float
    events: float
    batch_size: int

    def takes_turns(self, read: int, classes: int) -> bool:
        return read < TURN_EVENTS * min(max(classes, FEW_CLASSES), MANY_CLASSES) / FEW_CLASSES

    def for_each(self, workers: int, read: int, classes: int) -> tuple[float, int, int]:
        """The seconds, events and batch size of one worker's round, once the job has read this many events."""
        young, turns = read / workers < YOUNG_EVENTS, self.takes_turns(read, classes)
        events = 0.0 if turns else read / workers * (YOUNG_GROWTH if young else GROWTH)
        return (
            TURN_SECONDS if turns else self.seconds,
            math.ceil(min(max(events, YOUNG_BATCH), self.events / workers)),
            min(YOUNG_BATCH, self.batch_size) if young else self.batch_size,
        )
