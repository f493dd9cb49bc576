"""Makes a job's trainer: new, resumed from its checkpoint, or started from another's weights."""

import copy
import logging
import math
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamreg.engine.commit import EVENTS, LABELS, Progress
from streamreg.engine.settings import (
    AnswerSettings,
    CheckpointSettings,
    LabelSettings,
    OutputSettings,
    UniqueSettings,
    WatchSettings,
)
from streamreg.engine.trainer import Trainer
from streamreg.features.roles import fold
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import Options
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import MAIN, Model
from streamreg.models.transfer import lacks_trees_of, start_from
from streamreg.storage.folder import Folder, read
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import build, fields, flag, parse_span
from streamreg_connectors.schemes import SCHEMES

if TYPE_CHECKING:
    from streamreg.engine.unique.repeats import RepeatFilter

log = logging.getLogger(__name__)


def prepare(options: Options, folder: Folder | None, endless: bool) -> tuple[Trainer, Progress]:
    tree = folder and folder.load()
    if tree and _corrects_filter(tree, options):
        tree = tree["progress"]["trial"]["before"]
        log.warning(
            "No record passed the last run's filter, so the job goes back to before that was set, after %d events. "
            "Its sources must still have what it has read since.",
            tree["model"]["events"],
        )
    challengers = options.challengers(tree["trainer"]["standalone"] if tree and "trainer" in tree else ())
    model = Model(options[FeatureSettings], options[ModelSettings], challengers, options[KeySettings])
    watch, drift = options[WatchSettings], None
    if watch.drift or (watch.drift is None and (endless or options[OutputSettings].anomalies)):
        from streamreg.engine.drift import Drift

        drift = Drift()
    unique = repeat_filter(options[UniqueSettings], model)
    trainer = Trainer(model, options[MetricSettings], options[LabelSettings], watch.auto_promote, drift, unique)
    trainer.ask(bool(options[OutputSettings].anomalies), options[AnswerSettings].deviation)
    progress = Progress(**tree["progress"]) if tree and "progress" in tree else Progress(uuid.uuid4().hex[:12])
    beginning = _beginning(options)
    if folder and tree:
        changes = _changes(trainer, tree)
        if progress.start and _starts_again(progress.start, beginning, tree, bool(changes)):
            log.info("Nothing was learned yet, so the job starts again.")
            same_place = all(progress.start["options"][name] == beginning[name] for name in ("start", "keep_positions"))
            progress.positions = dict(progress.start["positions"]) if same_place else {}
            progress.sinks = dict(progress.start["sinks"])
        elif changes:
            raise UsageError(
                f"{folder.path} was made with other options: {'; '.join(changes)}. Use the same ones, or "
                + _way_on(model, tree, folder)
            )
        else:
            roles = _reshaped_roles(tree, options)
            if roles and not progress.trial:
                progress.trial = {"roles": [], "before": copy.deepcopy(tree)}
            roles += progress.trial["roles"] if progress.trial else []
            tree = _to_go_on_from(tree, trainer)
            model.restore(tree["model"])
            model.set_age(0)
            trainer.start(tree.get("trainer"))
            trainer.is_reshaped = EVENTS in roles
            trainer.labels_are_reshaped = LABELS in roles and options[LabelSettings].filter is not None
            log.info("Resuming from %s, after %d events.", folder.path, model.events)
            if unique and trainer.read and not _unique_names(tree):
                log.warning("--unique is new to this job, so it knows none of the events that were read before.")
            return trainer, progress
    if options[CheckpointSettings].init_from is None:
        trainer.start(None)
    else:
        _start_from_other(trainer, progress, options[CheckpointSettings])
    progress.start = {"positions": dict(progress.positions), "sinks": {}, "options": beginning}
    return trainer, progress


def _reshaped_roles(tree: Tree, options: Options) -> list[str]:
    """The sources whose records the options shape or filter otherwise than when this was saved."""
    events = build(FeatureSettings, tree["model"]["features"]).shaping != options[FeatureSettings].shaping
    labels = "trainer" in tree and tree["trainer"]["label_filter"] != options[LabelSettings].filter
    return [EVENTS] * events + [LABELS] * labels


def _corrects_filter(tree: Tree, options: Options) -> bool:
    """Whether a filter that no record has passed is changed again. What it passed over must then be read again."""
    trial = tree["progress"]["trial"] if "progress" in tree else None
    return trial is not None and any(role in trial["roles"] for role in _reshaped_roles(tree, options))


def _to_go_on_from(tree: Tree, trainer: Trainer) -> Tree:
    """A backtest that ended learned its last labels early. It goes on from before that, unless its delay changes."""
    if "trainer" not in tree:
        return tree
    if _is_same_delay(trainer, tree):
        return tree | (tree["trainer"]["before_end"] or {})
    if tree["trainer"]["join"]:
        tree["trainer"]["join"]["queue"] = None
    return tree


def _is_same_delay(trainer: Trainer, tree: Tree) -> bool:
    was, now = tree["trainer"]["label_delay"], trainer.label_delay
    return (was and parse_span("", was)) == (now and parse_span("", now))


def _held(tree: Tree) -> tuple[int, int]:
    """The events and the labels that wait to be joined."""
    if not (join := tree.get("trainer", {}).get("join")):
        return 0, 0
    from streamreg.engine.join.join import stored_counts

    counts = stored_counts(join)
    return counts["held_events"], counts["held_labels"]


def repeat_filter(settings: UniqueSettings, model: Model) -> "RepeatFilter | None":
    if not settings.unique:
        return None
    from streamreg.engine.unique.repeats import RepeatFilter

    return RepeatFilter(settings, model.encoder.roles)


def _way_on(model: Model, tree: Tree, folder: Folder) -> str:
    """What to advise for options that cannot be resumed with. It tries the weights on `model`, which is then spoilt."""
    try:
        start_from(model, source := Model.from_state(tree["model"]))
    except UsageError:
        return "learn anew in another --checkpoint, as its weights do not fit these options"
    what = "its weights, though not its trees," if lacks_trees_of(model, source) else "its weights"
    return f"carry {what} to a new --checkpoint with --init-from {folder.path}, and its positions with --keep-positions"


def _beginning(options: Options) -> dict[str, Any]:
    """The options, beside the fixed ones, that decide where a job begins and what it makes of its first events."""
    checkpoint = options[CheckpointSettings]
    found = {"init_from": checkpoint.init_from, "keep_positions": checkpoint.keep_positions}
    for kind in SCHEMES.values():
        found |= kind.start_options(options[kind.settings_type])
    shapings = {"shaping": options[FeatureSettings].shaping, "labels_shaping": options[LabelSettings].shaping}
    return found | {name: repr(shaping) for name, shaping in shapings.items() if shaping}


def _starts_again(start: Tree, beginning: dict[str, Any], tree: Tree, changed: bool) -> bool:
    """For a job that has learned nothing: going on from its position would skip what a correction makes readable."""
    if start["options"]["init_from"] and not beginning["init_from"]:
        return False  # Its weights are worth keeping.
    counts = tree["trainer"]["counts"]
    accepted = max(counts["unlabelled"], _held(tree)[0], tree["model"]["events"] * bool(tree["trainer"]["label_delay"]))
    return changed or start["options"] != beginning or 0 < sum(counts["rejected"].values()) >= accepted


def _start_from_other(trainer: Trainer, progress: Progress, settings: CheckpointSettings) -> None:
    """A job that keeps the positions never reads the earlier events again, so it also takes what was kept of them."""
    tree = read(Path(settings.init_from or ""))
    source, join = Model.from_state(tree["model"]), tree.get("trainer", {}).get("join")
    source.set_age(math.inf)
    columns, slots = start_from(trainer.model, source)
    trainer.start(None)
    log.info("Starting from the weights in %s.", settings.init_from)
    if lacks_trees_of(trainer.model, source):
        log.warning("--init-from takes that model's trees only with --trees and the same loss, columns and classes.")
    if settings.keep_positions:
        progress.positions = tree.get("progress", {}).get("positions", {})
        if trainer.unique and _is_same_unique(trainer, tree):
            trainer.unique.restore(tree["trainer"]["unique"])
        elif trainer.unique:
            log.warning("--unique is new to this job, so it knows none of the events that were read before.")
    if not _takes_history(trainer.model, source, settings.keep_positions) and join:
        join.get("carried", {}).pop("tickets", None)
    if not join:
        return
    events, labels = _held(tree)
    held = f"{settings.init_from} holds {events:,} events and {labels:,} labels that wait to be joined"
    if events + labels and not settings.keep_positions:
        log.warning("%s. They are left behind, unless the source has them again; --keep-positions keeps them.", held)
    elif settings.keep_positions:
        names = ("id", "target", "time", "offset", "by", "classes")
        changed = [name for name in names if getattr(source.features, name) != getattr(trainer.model.features, name)]
        changed += [] if _is_same_delay(trainer, tree) else ["label_delay"]
        if changed and events + labels:
            raise UsageError(
                f"--init-from: {held}, which another {flag(changed[0])} would lose. Keep that option as it was, "
                "or read the source again, without --keep-positions"
            )
        if trainer.join and not changed:
            trainer.take_held(tree["trainer"], columns, slots)
            trainer.tally.unlabelled = max(events - labels, 0) if trainer.label_delay else events
            trainer.tally.read = trainer.tally.unlabelled + labels


def _takes_history(model: Model, source: Model, keep_positions: bool) -> bool:
    """A job that may read the same events again must not, or they would see their own future."""
    if not model.encoder.history:
        return False
    names = ("spans", "target", "time", "by", "classes")
    is_same = all(getattr(source.features, name) == getattr(model.features, name) for name in names)
    if source.encoder.history and is_same and keep_positions:
        model.encoder.history.restore(source.encoder.history.state())
        return True
    log.warning(
        "--lag and --rolling start with no history; it is carried only by --keep-positions, under the same options."
    )
    return False


def _unique_names(tree: Tree) -> tuple[str, ...]:
    return tuple((tree.get("trainer", {}).get("unique") or {"names": ()})["names"])


def _is_same_unique(trainer: Trainer, tree: Tree) -> bool:
    now = trainer.unique.columns.names if trainer.unique else []
    return list(map(fold, now)) == list(map(fold, _unique_names(tree)))


def _changes(trainer: Trainer, tree: Tree) -> list[str]:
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
        if any(_held(tree)) and not _is_same_delay(trainer, tree):
            before, after = (
                quoted(own) if own else "unset" for own in (tree["trainer"]["label_delay"], trainer.label_delay)
            )
            changes.append(f"--label-delay was {before} and is now {after}, while events wait for their labels")
    if (was := _unique_names(tree)) and not _is_same_unique(trainer, tree):
        now = quoted(",".join(trainer.unique.columns.names)) if trainer.unique else "unset"
        changes.append(f"--unique was {quoted(','.join(was))} and is now {now}")
    return changes


def _differences(old: object, new: object, whose: str = "") -> list[str]:
    def show(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return "unset" if value in (None, ()) else quoted(",".join(value) if isinstance(value, tuple) else str(value))

    values = (
        (field.name, getattr(old, field.name), getattr(new, field.name))
        for field in fields(new)
        if field.metadata["fixed"]
    )
    return [
        f"{flag(name)}{whose} was {show(was)} and is now {show(now)}"
        for name, was, now in values
        if not _may_resume(name, was, now)
    ]


def _may_resume(name: str, was: object, now: object) -> bool:
    """The log advises --date-order and --missing. Adding either changes the meaning of no weight that is learned."""
    if name == "date_order" and was is None:
        return True
    if isinstance(was, tuple) and isinstance(now, tuple) and name not in ("classes", "by"):
        return set(was) <= set(now) if name == "missing" else set(was) == set(now)
    return was == now
