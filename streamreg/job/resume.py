"""Makes a job's trainer: new, resumed from its checkpoint, or started from another's weights."""

import copy
import logging
import uuid
from typing import Any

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
from streamreg.engine.unique import repeat_filter
from streamreg.features.settings import FeatureSettings
from streamreg.job.compatibility import NEW_UNIQUE, conflicts, held_counts, is_same_delay, unique_names
from streamreg.job.options import Options
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import Model
from streamreg.storage.folder import Folder
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError
from streamreg_base.options import build
from streamreg_connectors.schemes import SCHEMES

log = logging.getLogger(__name__)


def prepare(options: Options, folder: Folder | None, endless: bool) -> tuple[Trainer, Progress]:
    tree = folder.load() if folder else None
    if tree and _corrects_filter(tree, options):
        tree = tree["progress"]["trial"]["before"]
        log.warning(
            "No record passed the last run's filter, so the job goes back to before that was set, after %d events. "
            "Its sources must still have what it has read since.",
            tree["model"]["events"],
        )
    trainer, beginning = _new_trainer(options, tree, endless), _beginning(options)
    progress = Progress(**tree["progress"]) if tree and "progress" in tree else Progress(uuid.uuid4().hex[:12])
    if folder and tree:
        changes = conflicts(trainer, tree)
        if progress.start and _starts_again(progress.start, beginning, tree, bool(changes)):
            log.info("Nothing was learned yet, so the job starts again.")
            same_place = all(progress.start["options"][name] == beginning[name] for name in ("start", "keep_positions"))
            progress.positions = dict(progress.start["positions"]) if same_place else {}
            progress.sinks = dict(progress.start["sinks"])
        elif changes:
            from streamreg.job.warm_start import advice

            raise UsageError(
                f"{folder.path} was made with other options: {'; '.join(changes)}. Use the same ones, or "
                + advice(trainer.model, tree, folder.path)
            )
        else:
            _resume(trainer, progress, tree, options)
            log.info("Resuming from %s, after %d events.", folder.path, trainer.model.events)
            if trainer.unique and trainer.read and not unique_names(tree):
                log.warning(NEW_UNIQUE)
            return trainer, progress
    if options[CheckpointSettings].init_from is None:
        trainer.start(None)
    else:
        from streamreg.job.warm_start import warm_start

        warm_start(trainer, progress, options[CheckpointSettings])
    progress.start = {"positions": dict(progress.positions), "sinks": {}, "options": beginning}
    return trainer, progress


def _new_trainer(options: Options, tree: Tree | None, endless: bool) -> Trainer:
    challengers = options.challengers(tree["trainer"]["standalone"] if tree and "trainer" in tree else ())
    model = Model(options[FeatureSettings], options[ModelSettings], challengers, options[KeySettings])
    watch, drift = options[WatchSettings], None
    if watch.drift or (watch.drift is None and (endless or options[OutputSettings].anomalies)):
        from streamreg.engine.drift import Drift

        drift = Drift()
    unique = repeat_filter(options[UniqueSettings], model)
    trainer = Trainer(model, options[MetricSettings], options[LabelSettings], watch.auto_promote, drift, unique)
    trainer.ask(bool(options[OutputSettings].anomalies), options[AnswerSettings].deviation)
    return trainer


def _resume(trainer: Trainer, progress: Progress, tree: Tree, options: Options) -> None:
    roles = _reshaped_roles(tree, options)
    if roles and not progress.trial:
        progress.trial = {"roles": [], "before": copy.deepcopy(tree)}
    roles += progress.trial["roles"] if progress.trial else []
    tree = _to_go_on_from(tree, trainer)
    trainer.model.restore(tree["model"])
    trainer.model.set_age(0)
    trainer.start(tree.get("trainer"))
    trainer.is_reshaped = EVENTS in roles
    trainer.labels_are_reshaped = LABELS in roles and options[LabelSettings].filter is not None


def _reshaped_roles(tree: Tree, options: Options) -> list[str]:
    """The sources whose --unwrap, --derive or --where differs from the checkpoint's."""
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
    if is_same_delay(trainer, tree):
        return tree | (tree["trainer"]["before_end"] or {})
    if tree["trainer"]["join"]:
        tree["trainer"]["join"]["queue"] = None
    return tree


def _beginning(options: Options) -> dict[str, Any]:
    """The options, beside the fixed ones, that decide where a job begins and what it makes of its first events."""
    checkpoint = options[CheckpointSettings]
    found = {"init_from": checkpoint.init_from, "keep_positions": checkpoint.keep_positions}
    for kind in SCHEMES.values():
        found |= kind.start_options(options[kind.settings_type])
    shapings = {"shaping": options[FeatureSettings].shaping, "labels_shaping": options[LabelSettings].shaping}
    return found | {name: repr(shaping) for name, shaping in shapings.items() if shaping}


def _starts_again(start: Tree, beginning: dict[str, Any], tree: Tree, changed: bool) -> bool:
    """Whether a job that has learned nothing reads its sources again, as its options changed or it mostly rejected.

    Going on from its position would skip the events that a corrected option makes readable.
    """
    if start["options"]["init_from"] and not beginning["init_from"]:
        return False  # Its weights are worth keeping.
    counts = tree["trainer"]["counts"]
    accepted = max(
        counts["unlabelled"], held_counts(tree)[0], tree["model"]["events"] * bool(tree["trainer"]["label_delay"])
    )
    return changed or start["options"] != beginning or 0 < sum(counts["rejected"].values()) >= accepted
