"""What the driver and the workers tell each other."""

import logging
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.engine.outputs import LatestReject
from streamreg.engine.sharing import Fork
from streamreg_base.errors import StreamregError, UsageError
from streamreg_connectors.source import Position, Status

Positions = dict[str, Position]
"""By the source's role."""


class Proof(NamedTuple):
    """Whether any worker has had a valid event, and a valid label. The others then skip those start-up checks."""

    has_event: bool
    has_label: bool

    def joined(self, *others: "Proof") -> "Proof":
        return Proof(*map(any, zip(self, *others, strict=True)))


class Base(NamedTuple):
    """What every worker starts a round from."""

    number: int
    fork: Fork
    proof: Proof


class Order(NamedTuple):
    number: int
    receipt: str | None
    """Names the worker's last merged report, to go on from. With None it starts afresh, from the state it is sent.

    So an order that runs twice, or late, cannot pass over events: it starts from the same place again, or is declined.
    """
    positions: Positions | None
    """Where to open the sources, if they are to be opened anew."""
    seconds: float
    events: int
    """The round ends at whichever comes first."""
    batch_size: int


class Report(NamedTuple):
    """It is merged whole or not at all. The events of one that is not are read again."""

    receipt: str
    """Unique, even to each run of one order."""
    changes: dict[str, Any]
    """For `sharing.merge`."""
    read: int
    """Records."""
    changed: bool
    """It has read records or joined labels."""
    revised: bool
    """It found an object to be sparse, so that object's keys no longer mean what they do to the other workers."""
    proof: Proof
    positions: Positions
    """Of the worker's share, in the sources where it has moved."""
    starts: Positions
    """Where the files or partitions that it began in this round start."""
    lines: dict[str, list[pa.LargeStringArray]]
    """For each sink that the driver writes."""
    logs: list[logging.LogRecord]
    rejects: dict[str, LatestReject]
    statuses: dict[str, Status]
    """Of its sources, and of the sinks that it writes itself."""
    full: bool
    """The round ended early, at its limit of events or of output."""
    ended: bool
    seconds: float
    """Spent learning, or waiting for events."""
    failure: StreamregError | None
    """A source cannot go on from its position."""
    refusal: UsageError | None
    """The start-up check failed on this share. The rest of the report is then not used."""


class Handover(NamedTuple):
    receipt: str
    """In place of the last report's."""
    state: dict[str, Any]
    """For `DriverPartitions.take_over`."""
