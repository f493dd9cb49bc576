"""The part of a model that workers share: sending it out, taking it on, and merging what they have changed."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamreg.learners.contract import Mergeable, Places
from streamreg.learners.per_key.sharing import SharedPart
from streamreg.models.model import Model
from streamreg_base.options import as_values
from streamreg_base.rows import Integers


def fork(model: Model) -> dict[str, Any]:
    """The state that all workers share, which lacks what belongs to each key."""
    return {
        "features": as_values(model.features),
        "encoder": model.encoder.shared_state(),
        "learners": {name: {"settings": as_values(p.settings), "state": p.state()} for name, p in _shared(model)},
        "intervals": {name: own.fork() for name, own in model.intervals.items()},
        "serving": model.serving,
        "events": model.events,
        "blank_at": model.blank_at,
        "keys": model.keys and {"settings": as_values(model.key_settings), "room": model.keys.room},
    }


def follow(model: Model, fork: dict[str, Any]) -> Integers:
    """Take on a fork, and keep the keys. Returns each term's new slot or -1, for whoever else holds slots."""
    terms = model.encoder.vocabulary.keys.copy()
    model.encoder.restore_shared(fork["encoder"])
    places = model.encoder.vocabulary.slots_of(terms)
    if model.keys:
        model.keys.follow(fork["keys"]["room"], places)
    for name, part in _shared(model):
        part.restore(fork["learners"][name]["state"])
    for name, intervals in model.intervals.items():
        intervals.follow(fork["intervals"][name])
    model.serving, model.events, model.blank_at = fork["serving"], fork["events"], dict(fork["blank_at"])
    model.reserve()
    return places


def from_fork(fork: dict[str, Any]) -> Model:
    model = Model.with_settings_of(fork)
    follow(model, fork)
    return model


def leave_choices_to_driver(model: Model) -> None:
    """For a worker. Which terms make way, and which bins and crosses are made, is decided once for all."""
    model.may_evict = False
    if model.encoder.expansion:
        model.encoder.expansion.may_choose = False


def changes_since(model: Model, fork: dict[str, Any]) -> dict[str, Any]:
    """What `merge` needs of a worker's copy, which followed `fork`."""
    return {
        "events": model.events - fork["events"],
        "encoder": model.encoder.shared_state(),
        "learners": {name: own.changes_since(fork["learners"][name]["state"]) for name, own in _shared(model)},
        "intervals": {name: own.fork() for name, own in model.intervals.items()},
        "room": model.keys and model.keys.room,
    }


def merge(model: Model, changes: Sequence[dict[str, Any]]) -> list[Places]:
    """The workers went on from this state. Returns where each one's features and classes are now."""
    places = [Places(*own) for own in model.encoder.merge([own["encoder"] for own in changes])]
    model.reserve()
    if model.keys:
        model.keys.widen([own["room"] for own in changes])
    for name, part in _shared(model):
        part.merge([own["learners"][name] for own in changes], places)
    for name, intervals in model.intervals.items():
        intervals.merge([own["intervals"][name] for own in changes])
    model.events += sum(own["events"] for own in changes)
    return places


def _shared(model: Model) -> Iterable[tuple[str, Mergeable | SharedPart]]:
    """The part of each learner that is merged."""
    for name, learner in model.learners.items():
        part = SharedPart(model.keys.learners[name]) if model.keys else learner
        assert isinstance(part, Mergeable | SharedPart), "a job with workers refuses the others"
        yield name, part
