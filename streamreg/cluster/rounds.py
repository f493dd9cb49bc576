"""What the driver and the workers tell each other in a round."""

import logging
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.engine.outputs import LatestReject
from streamreg.engine.trainer import Fork
from streamreg_base.errors import StreamregError, UsageError
from streamreg_connectors.source import Position, Status


class Base(NamedTuple):
    """What every worker starts a round from. So a worker holds nothing that its death could lose."""

    number: int
    """Of the round that made it."""
    fork: Fork


class Order(NamedTuple):
    number: int
    start: Position | str
    """Where to read from: a position, or the `receipt` of the merged report to go on from.

    So an order that runs twice, or late, cannot pass over events: it starts from the same place again, or is declined.
    """
    seconds: float
    events: int
    """The round ends at whichever comes first."""
    batch_size: int


class Report(NamedTuple):
    """It is merged whole or not at all. The events of one that is not are read again."""

    receipt: str
    """Unique, even to each run of one order."""
    changes: dict[str, Any]
    """For `Trainer.merge`."""
    read: int
    learned: int
    """How many records were read, and how many events learned."""
    revised: bool
    """It found an object to be sparse, so that object's keys no longer mean what they do to the other workers."""
    position: Position | None
    """Of the worker's share, if it has moved."""
    starts: Position
    """Where the files or partitions that it began in this round start."""
    lines: dict[str, list[pa.LargeStringArray]]
    """For each sink."""
    logs: list[logging.LogRecord]
    rejects: dict[str, LatestReject]
    status: Status
    full: bool
    """The round ended early, at its limit of events or of output."""
    ended: bool
    seconds: float
    """Spent learning, or waiting for events."""
    failure: StreamregError | None
    """The source cannot go on from `position`."""
    refusal: UsageError | None
    """The start-up check failed on this share. The rest of the report is then not used."""
