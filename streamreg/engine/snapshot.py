"""A job at one moment, for readers on other threads."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamreg.engine.scorekeeper import SERVED
from streamreg.engine.trainer import Trainer
from streamreg.features.encode.description import describe_encoding
from streamreg.metrics.scoreboard import Scoreboard, Scores
from streamreg.metrics.settings import MetricSettings
from streamreg.models.keys.models import Key
from streamreg.models.model import Model
from streamreg.models.standard_errors import errors_by_name, standard_errors
from streamreg.models.weights import describe, key_slot_of, standardised
from streamreg.storage.format import Tree
from streamreg_base.hashing import Keys
from streamreg_base.measures import Measure
from streamreg_base.options import build
from streamreg_base.rows import Floats
from streamreg_connectors.source import Position

WORST_KEYS, LISTED_KEYS = 5, 100
_NOT_OF_SAMPLES = ("baseline_", "rss", "tss")


@dataclass(frozen=True)
class Snapshot:
    """Nothing in it changes."""

    model: Model
    scoreboards: Mapping[str, Scoreboard]
    lasting_scoreboard: Scoreboard
    """Of the learner that serves."""
    segment_values: Mapping[str, list[str]]
    """By `--segment` column."""
    counts: Mapping[str, Any]
    positions: Mapping[str, Position]
    measures: Sequence[Measure] = ()
    earlier: tuple[Floats, Floats, Keys] | None = None
    """The standardised weights at least a window of events ago, and the keys of the terms then."""

    @classmethod
    def of(cls, trainer: Trainer, positions: Mapping[str, Position]) -> Self:
        """Shares the trainer's state, so the trainer must learn no more. The model gets its lasting θ."""
        trainer.model.set_age(math.inf)
        return cls(trainer.model, *scoreboards_of(trainer), trainer.counts(), dict(positions), trainer.measures())

    @classmethod
    def from_checkpoint(cls, tree: Tree) -> Self:
        state = tree.get("trainer")
        trainer = Trainer(Model.from_state(tree["model"]), build(MetricSettings, state["metrics"] if state else {}))
        # Held events may take gigabytes to restore, and only their number is shown.
        trainer.start(state and state | {"join": None})
        snapshot = cls.of(trainer, tree.get("progress", {}).get("positions", {}))
        if state and state["join"]:
            from streamreg.engine.join.join import stored_counts

            measures = [measure for measure in snapshot.measures if measure.name != "label_alarm"]
            return replace(
                snapshot, counts={**snapshot.counts, "join": stored_counts(state["join"])}, measures=measures
            )
        return snapshot

    @functools.cached_property
    def scores(self) -> dict[str, dict[str, Scores]]:
        """By model, `overall` and `rolling`."""
        positive = self.model.encoder.classes.positive
        boards = self.scoreboards.items()
        return {name: {"overall": b.overall(positive), "rolling": b.rolling(positive)} for name, b in boards}

    @functools.cached_property
    def lasting(self) -> dict[str, Scores]:
        """As one model's `scores`, for the lasting θ on events that it had not seen. They are a sample."""
        positive, board = self.model.encoder.classes.positive, self.lasting_scoreboard
        return {
            span: {name: value for name, value in own.items() if not name.startswith(_NOT_OF_SAMPLES)}
            for span, own in (("overall", board.overall(positive)), ("rolling", board.rolling(positive)))
        }

    @property
    def window(self) -> int:
        """How many events the rolling scores cover."""
        return len(self.scoreboards[SERVED].window.rows())

    @functools.cached_property
    def reliability(self) -> list[dict[str, float]]:
        """Over the window."""
        return self.scoreboards[SERVED].reliability(self.model.encoder.classes.positive)

    @functools.cached_property
    def segments(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By column and value, the busiest first: the events `scored`, and their `overall` and `rolling` scores."""
        board, positive = self.scoreboards[SERVED], self.model.encoder.classes.positive
        return {column: board.segments(column, values, positive) for column, values in self.segment_values.items()}

    @property
    def scored(self) -> dict[str, int]:
        """By model, how many events its overall scores cover. They start when it first has a rival."""
        return {name: board.events for name, board in self.scoreboards.items()}

    @functools.cached_property
    def worst_keys(self) -> list[Key]:
        return self.model.keys.worst(WORST_KEYS) if self.model.keys else []

    @property
    def loss_name(self) -> str:
        return self.scoreboards[SERVED].loss_name

    @functools.cached_property
    def standard_errors(self) -> Floats | None:
        return standard_errors(self.model, self.lasting_scoreboard)

    def summary(self) -> dict[str, Any]:
        """What `run --json` prints."""
        summary: dict[str, Any] = {**self.counts, "scored": self.scored[SERVED], **self.scores[SERVED]}
        summary |= {"window": self.window, "reliability": self.reliability}
        if self.segments:
            summary["segments"] = self.segments
        summary["lasting"] = {"scored": self.lasting_scoreboard.events, **self.lasting}
        if self.model.keys:
            summary["keys"] = summary["keys"] | {"worst": [key._asdict() for key in self.worst_keys]}
        if len(self.scores) > 1:
            models = {name: {"scored": self.scored[name], **own} for name, own in self.scores.items() if name != SERVED}
            summary |= {"serving": self.model.serving, "models": models}
        return summary

    def description(self, key: str | None = None) -> dict[str, Any]:
        """What `inspect --json` prints. The weights are those of the key; the counts and scores are of all events."""
        positions = {role: dict(position) for role, position in self.positions.items()}
        description: dict[str, Any] = describe(self.model, key) | self.summary() | {"positions": positions}
        description |= errors_by_name(self.model, self.standard_errors)
        description["encoding"] = describe_encoding(self.model.encoder, self.model.learner.terms)
        if (keys := self.model.keys) and key is None:
            description["keys"]["busiest"] = [one._asdict() for one in keys.busiest(LISTED_KEYS)]
        elif keys:
            description["key"] = keys.key(key_slot_of(self.model, key))._asdict()
        return description

    def theta_size(self) -> tuple[float, float]:
        """The norm of the standardised weights, and of their recent change."""
        now = standardised(self.model)
        size = math.hypot(*map(np.linalg.norm, now))
        if self.earlier is None:
            return size, math.nan
        columns, terms, keys = self.earlier
        if self.model.encoder.vocabulary.evictions:
            slots = self.model.encoder.vocabulary.slots_of(keys[: len(terms)])
            by_slot = np.zeros((len(self.model.encoder.vocabulary) + 1, terms.shape[1]))
            by_slot[slots] = terms
            terms = by_slot[:-1]
        return size, math.hypot(*map(_distance, now, (columns, terms)))


def scoreboards_of(trainer: Trainer) -> tuple[Mapping[str, Scoreboard], Scoreboard, Mapping[str, list[str]]]:
    scores = trainer.scores
    return (
        scores.live,
        scores.lasting[trainer.model.serving],
        {name: own.spellings for name, own in scores.segments.items()},
    )


def _distance(now: Floats, earlier: Floats) -> float:
    change = now.copy()
    rows, outputs = np.minimum(now.shape, earlier.shape)
    change[:rows, :outputs] -= earlier[:rows, :outputs]
    return float(np.linalg.norm(change))
