"""Compares a job's options with those that a checkpoint was made with."""

from streamreg.engine.trainer import Trainer
from streamreg.features.roles import fold
from streamreg.features.settings import FeatureSettings
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import MAIN
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import build, fields, flag, parse_span

NEW_UNIQUE = "--unique is new to this job, so it knows none of the events that were read before."


def conflicts(trainer: Trainer, tree: Tree) -> list[str]:
    """The differences that a job cannot resume across."""
    model, stored = trainer.model, tree["model"]
    features = stored["features"]
    if features["target"] is None and "progress" not in tree:  # Taught from Python, where labels have no column.
        features = features | model.features.roles | {"by": model.features.by}
    changes = _differences(build(FeatureSettings, features), model.features)
    if features["derive"] or model.features.derive:
        from streamreg.features.shape.changes import changed_derivations

        changes += changed_derivations(build(FeatureSettings, features), model.features)
    for name, own in stored["learners"].items():
        if name in model.learners:
            whose = "" if name == MAIN else f" of --challenger {name}"
            changes += _differences(build(ModelSettings, own["settings"]), model.learners[name].settings, whose)
        elif name == stored["serving"]:
            raise UsageError(f"--challenger {name} is gone, and it is the model that serves; first promote main")
    if "trainer" in tree:
        changes += _differences(build(MetricSettings, tree["trainer"]["metrics"]), trainer.metrics)
        if any(held_counts(tree)) and not is_same_delay(trainer, tree):
            before, after = _spelled(tree["trainer"]["label_delay"]), _spelled(trainer.label_delay)
            changes.append(f"--label-delay was {before} and is now {after}, while events wait for their labels")
    if (was := unique_names(tree)) and not is_same_unique(trainer, tree):
        now = tuple(trainer.unique.columns.names) if trainer.unique else ()
        changes.append(f"--unique was {_spelled(was)} and is now {_spelled(now)}")
    return changes


def is_same_delay(trainer: Trainer, tree: Tree) -> bool:
    was, now = tree["trainer"]["label_delay"], trainer.label_delay
    return (was and parse_span("", was)) == (now and parse_span("", now))


def held_counts(tree: Tree) -> tuple[int, int]:
    """The events and the labels that wait to be joined."""
    if not (join := tree.get("trainer", {}).get("join")):
        return 0, 0
    from streamreg.engine.join.join import stored_counts

    counts = stored_counts(join)
    return counts["held_events"], counts["held_labels"]


def unique_names(tree: Tree) -> tuple[str, ...]:
    return tuple((tree.get("trainer", {}).get("unique") or {"names": ()})["names"])


def is_same_unique(trainer: Trainer, tree: Tree) -> bool:
    now = trainer.unique.columns.names if trainer.unique else []
    return list(map(fold, now)) == list(map(fold, unique_names(tree)))


def _differences(old: object, new: object, whose: str = "") -> list[str]:
    values = (
        (own.name, getattr(old, own.name), getattr(new, own.name)) for own in fields(new) if own.metadata["fixed"]
    )
    return [
        f"{flag(name)}{whose} was {_spelled(was)} and is now {_spelled(now)}"
        for name, was, now in values
        if not _may_resume(name, was, now)
    ]


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value in (None, ()) else quoted(",".join(value) if isinstance(value, tuple) else str(value))


def _may_resume(name: str, was: object, now: object) -> bool:
    """The log advises --date-order and --missing. Adding either changes the meaning of no weight that is learned."""
    if name == "date_order" and was is None:
        return True
    if isinstance(was, tuple) and isinstance(now, tuple) and name not in ("classes", "by"):
        return set(was) <= set(now) if name == "missing" else set(was) == set(now)
    return was == now
