"""What the driver and the workers tell each other in a round, and how the reports become one model."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa

from streamreg.engine.counts import Counts
from streamreg.engine.trainer import Trainer
from streamreg.learners.contract import Places
from streamreg_base.errors import StreamregError, UsageError
from streamreg_connectors.source import Position, Status

State = dict[str, Any]


class Base(NamedTuple):
    """What every worker starts a round from. So a worker holds nothing that its death could lose."""

    number: int
    """Of the round that made it."""
    model: State
    scoreboards: dict[str, State]

    @classmethod
    def of(cls, number: int, trainer: Trainer) -> Self:
        return cls(number, trainer.model.state(), {name: b.fork() for name, b in trainer.scoreboards.items()})


class Order(NamedTuple):
    number: int
    start: Position | str
    """Where to read from: a position, or the end of the merged report that had this `receipt`.

    So an order that runs twice, or late, cannot pass over events: it starts from the same place again, or is declined.
    """
    seconds: float
    events: int
    """The round ends at whichever comes first."""
    batch_size: int


class Learned(NamedTuple):
    """What a worker's events changed."""

    events: int
    last_event_at: float | None
    encoder: State
    revised: bool
    """Some names have come to mean something else than they do to the other workers."""
    learners: dict[str, Any]
    scoreboards: dict[str, State]
    drift: State | None
    """Its counts of alarms are this round's."""

    @classmethod
    def of(cls, trainer: Trainer, base: Base, revised: bool) -> Self:
        model, before = trainer.model, base.model["learners"]
        return cls(
            model.events - base.model["events"],
            trainer.last_event_at,
            model.encoder.state(),
            revised,
            {name: learner.changes_since(before[name]["state"]) for name, learner in model.mergeable().items()},
            {name: scoreboard.state() for name, scoreboard in trainer.scoreboards.items()},
            trainer.drift.state() if trainer.drift else None,
        )


class Report(NamedTuple):
    """It is merged whole or not at all. The events of one that is not are read again."""

    receipt: str
    """Unique, even to each run of one order."""
    learned: Learned | None
    counts: Counts
    position: Position | None
    """Of the worker's share, if it has moved."""
    starts: Position
    """Those of the round's deliveries."""
    lines: dict[str, list[pa.LargeStringArray]]
    """For each sink."""
    logs: list[logging.LogRecord]
    status: Status
    full: bool
    """It ended before its time was up, as it had all that it may take."""
    ended: bool
    seconds: float
    """Spent learning, or waiting for events."""
    failure: StreamregError | None
    """The source cannot go on from `position`."""
    doubt: UsageError | None
    """The job looks wrong from this share, and the rest of the report is not to be used."""


def merge(trainer: Trainer, parts: Sequence[Learned]) -> None:
    """The parts all went on from the trainer's present state."""
    model = trainer.model
    places = [Places(*own) for own in model.encoder.merge([part.encoder for part in parts])]
    model.reserve()
    for name, learner in model.mergeable().items():
        learner.merge([part.learners[name] for part in parts], places)
    for name, scoreboard in trainer.scoreboards.items():
        scoreboard.merge([part.scoreboards[name] for part in parts], [own.classes for own in places])
    for part in parts:
        model.events += part.events
    trainer.last_event_at = max(part.last_event_at or 0.0 for part in parts)
    if trainer.drift:
        trainer.drift.merge([part.drift for part in parts if part.drift])
