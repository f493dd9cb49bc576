"""The part of a trainer that workers share: sending it out, taking it on, and merging what they have changed."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.engine.counts import Counts
from streamreg.engine.scorekeeper import Scorekeeper
from streamreg.engine.trainer import Trainer
from streamreg.learners.contract import Places
from streamreg.models import sharing as model_sharing


class Fork(NamedTuple):
    """What each worker's trainer starts a round from."""

    model: dict[str, Any]
    scoreboards: dict[str, dict[str, Any]]
    reshaped: tuple[bool, bool]
    anomalies: dict[str, Any] | None
    tells_deviations: bool


def fork(trainer: Trainer) -> Fork:
    reshaped = trainer.is_reshaped, trainer.labels_are_reshaped
    anomalies = trainer.anomalies.state() if trainer.anomalies else None
    model = model_sharing.fork(trainer.model)
    return Fork(model, trainer.scores.fork(), reshaped, anomalies, trainer.model.tells_deviations)


def follow(trainer: Trainer, fork: Fork) -> None:
    """For a worker: take on the merged model, and keep the state of its own partitions."""
    places = model_sharing.follow(trainer.model, fork.model)
    if not np.array_equal(places, np.arange(len(places))):
        trainer.renumber_terms(places)


def start_round(trainer: Trainer, fork: Fork) -> None:
    """For a worker that has the fork's model. Its counts and scores are then those of this round alone."""
    earlier, trainer.tally = _renew_scores(trainer, fork.scoreboards), Counts()
    trainer.scores.follow(earlier, trainer.join.notes if trainer.join else None)
    trainer.is_reshaped, trainer.labels_are_reshaped = fork.reshaped
    model_sharing.leave_choices_to_driver(trainer.model)
    trainer.ask(fork.anomalies is not None, fork.tells_deviations)
    if trainer.anomalies and fork.anomalies:
        trainer.anomalies.merge([fork.anomalies])
    if trainer.drift:
        trainer.drift.drifts = trainer.drift.shifts = 0


def changes_since(trainer: Trainer, fork: Fork) -> dict[str, Any]:
    """What `merge` needs of a worker."""
    if not trainer.read and trainer.model.events == fork.model["events"]:
        return {"counts": vars(trainer.tally)}
    return _round_state(trainer) | {
        "model": model_sharing.changes_since(trainer.model, fork.model),
        "scores": trainer.scores.changes(),
    }


def merge(trainer: Trainer, changes: Sequence[dict[str, Any]]) -> list[Places]:
    """Returns, for each worker that learned, where its features and classes are in the merged model."""
    for own in changes:
        trainer.tally.add(Counts.from_state(own["counts"]))
    if not (changes := [own for own in changes if "model" in own]):
        return []
    places = model_sharing.merge(trainer.model, [own["model"] for own in changes])
    trainer.is_reshaped, trainer.labels_are_reshaped = map(all, zip(*(own["reshaped"] for own in changes), strict=True))
    trainer.scores.merge([own["scores"] for own in changes], [own.classes for own in places])
    times = [trainer.last_event_at, *(own["last_event_at"] for own in changes)]
    trainer.last_event_at = max(filter(None, times), default=None)
    if trainer.drift:
        trainer.drift.merge([own["drift"] for own in changes])
    if trainer.anomalies:
        trainer.anomalies.merge([own["anomalies"] for own in changes])
    return places


def copy_of_shared(trainer: Trainer) -> dict[str, Any]:
    """All that `merge` changes, for `go_back`."""
    parts = {"model": model_sharing.fork(trainer.model), "scores": trainer.scores.state()}
    return copy.deepcopy(_round_state(trainer) | parts)


def go_back(trainer: Trainer, shared: dict[str, Any]) -> None:
    model_sharing.follow(trainer.model, shared["model"])
    _renew_scores(trainer, shared["scores"])
    trainer.tally, trainer.last_event_at = Counts.from_state(shared["counts"]), shared["last_event_at"]
    trainer.is_reshaped, trainer.labels_are_reshaped = shared["reshaped"]
    if trainer.drift:
        trainer.drift.restore(shared["drift"])


def _round_state(trainer: Trainer) -> dict[str, Any]:
    return {
        "counts": vars(trainer.tally),
        "last_event_at": trainer.last_event_at,
        "reshaped": (trainer.is_reshaped, trainer.labels_are_reshaped),
        "anomalies": trainer.anomalies and trainer.anomalies.state(),
        "drift": trainer.drift and trainer.drift.state(),
    }


def _renew_scores(trainer: Trainer, state: dict[str, Any]) -> Scorekeeper:
    """Give the trainer a new scorekeeper with this state, and return the old one."""
    earlier, trainer.scores = trainer.scores, Scorekeeper(trainer.model, trainer.metrics)
    trainer.scores.restore(state)
    trainer.scores.promotions = earlier.promotions
    return earlier
