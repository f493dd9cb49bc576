"""How long rounds are. The younger a model, the faster it changes, and the more it loses when workers learn apart."""

import math
from typing import NamedTuple

TURN_EVENTS = 5000
"""Until so many events are read, workers take turns: the first steps are large, and averaging them loses much."""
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

    def takes_turns(self, read: int) -> bool:
        return read < TURN_EVENTS

    def for_each(self, workers: int, read: int) -> tuple[float, int, int]:
        """The seconds, events and batch size of one worker's round, once the job has read this many events."""
        young, turns = read / workers < YOUNG_EVENTS, self.takes_turns(read)
        events = 0.0 if turns else read / workers * (YOUNG_GROWTH if young else GROWTH)
        return (
            TURN_SECONDS if turns else self.seconds,
            math.ceil(min(max(events, YOUNG_BATCH), self.events / workers)),
            min(YOUNG_BATCH, self.batch_size) if young else self.batch_size,
        )
