"""Makes a job's trainer: new, resumed from its checkpoint, or started from another's weights."""

import copy
import logging
import uuid
from pathlib import Path

from streamreg.engine.commit import Progress
from streamreg.engine.drift import Drift
from streamreg.engine.settings import CheckpointSettings, LabelSettings, WatchSettings
from streamreg.engine.trainer import Trainer
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import Options
from streamreg.metrics.settings import MetricSettings
from streamreg.models.keys.settings import KeySettings
from streamreg.models.model import MAIN, Model
from streamreg.models.settings import ModelSettings
from streamreg.models.transfer import start_from
from streamreg.storage.folder import Folder, read
from streamreg.storage.format import Tree
from streamreg_connectors.errors import UsageError, quoted
from streamreg_connectors.options import build, fields, flag

log = logging.getLogger(__name__)


def prepare(options: Options, folder: Folder | None, endless: bool) -> tuple[Trainer, Progress]:
    features, labels = options[FeatureSettings], options[LabelSettings]
    if features.id is None and labels != LabelSettings():
        raise UsageError("late labels are joined to their events by id; name its column with --id")
    bounds = build(KeySettings, options.values)  # `fit` lacks this group.
    if features.by is None and bounds != KeySettings():
        raise UsageError("--max-keys, --key-memory and --key-categories need --by, with the column that holds the key")
    model = Model(features, options[ModelSettings], options.challengers(), bounds)
    watch = options[WatchSettings]
    drift = Drift() if watch.drift or (watch.drift is None and endless) else None
    trainer = Trainer(model, options[MetricSettings], labels, watch.auto_promote, drift)
    tree = folder and folder.load()
    progress = Progress(**tree["progress"]) if tree and "progress" in tree else Progress(uuid.uuid4().hex[:12])
    if folder and tree:
        changes = _changes(trainer, tree)
        if not changes:
            model.restore(tree["model"])
            trainer.start(tree.get("trainer"))
            log.info("Resuming from %s, after %d events.", folder.path, model.events)
            return trainer, progress
        if progress.start is None:
            raise UsageError(
                f"{folder.path} was made with other options: {'; '.join(changes)}. Use the same ones, or carry its "
                f"weights to a new --checkpoint with --init-from {folder.path}, and its positions with --keep-positions"
            )
        log.info("The options have changed and nothing was learned yet, so the job starts again.")
        progress.positions = dict(progress.start["positions"])
        progress.sinks = dict(progress.start["sinks"])
    _start_from_other(model, progress, options[CheckpointSettings])
    trainer.start(None)
    progress.start = {"positions": copy.copy(progress.positions), "sinks": {}}
    return trainer, progress


def _start_from_other(model: Model, progress: Progress, settings: CheckpointSettings) -> None:
    if settings.init_from is None:
        return
    tree = read(Path(settings.init_from))
    start_from(model, Model.from_state(tree["model"]))
    if settings.keep_positions:
        progress.positions = tree.get("progress", {}).get("positions", {})
    log.info("Starting from the weights in %s.", settings.init_from)


def _changes(trainer: Trainer, tree: Tree) -> list[str]:
    """The differences that a job cannot resume across."""
    model, stored = trainer.model, tree["model"]
    features = stored["features"]
    if features["target"] is None and "progress" not in tree:  # Taught from Python, where labels have no column.
        features = features | model.features.roles
    changes = _differences(build(FeatureSettings, features), model.features)
    for name, own in stored["learners"].items():
        if name in model.learners:
            whose = "" if name == MAIN else f" of --challenger {name}"
            changes += _differences(build(ModelSettings, own["settings"]), model.learners[name].settings, whose)
        elif name == stored["serving"]:
            changes.append(f"--challenger {name} is gone, and it is the model that serves")
    if "trainer" in tree:
        changes += _differences(build(MetricSettings, tree["trainer"]["metrics"]), trainer.metrics)
    return changes


def _differences(old: object, new: object, whose: str = "") -> list[str]:
    def show(value: object) -> str:
        return "unset" if value in (None, ()) else quoted(",".join(value) if isinstance(value, tuple) else str(value))

    def differs(name: str, was: object, now: object) -> bool:
        unordered = isinstance(was, tuple) and isinstance(now, tuple) and name != "classes"
        return set(was) != set(now) if unordered else was != now  # type: ignore[call-overload]

    values = (
        (field.name, getattr(old, field.name), getattr(new, field.name))
        for field in fields(new)
        if field.metadata["fixed"]
    )
    return [
        f"{flag(name)}{whose} was {show(was)} and is now {show(now)}"
        for name, was, now in values
        if differs(name, was, now)
    ]
