"""`--init-from`: starts a new job from another's weights, and with `--keep-positions` from where that one stopped."""

import logging
import math
from pathlib import Path

from streamreg.engine.commit import Progress
from streamreg.engine.settings import CheckpointSettings
from streamreg.engine.trainer import Trainer
from streamreg.job.compatibility import NEW_UNIQUE, held_counts, is_same_delay, is_same_unique
from streamreg.models.model import Model
from streamreg.models.transfer import lacks_trees_of, start_from
from streamreg.storage.folder import read
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError
from streamreg_base.options import flag

log = logging.getLogger(__name__)


def warm_start(trainer: Trainer, progress: Progress, settings: CheckpointSettings) -> None:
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
        if trainer.unique and is_same_unique(trainer, tree):
            trainer.unique.restore(tree["trainer"]["unique"])
        elif trainer.unique:
            log.warning(NEW_UNIQUE)
    if not _takes_history(trainer.model, source, settings.keep_positions) and join:
        join.get("carried", {}).pop("tickets", None)
    if not join:
        return
    events, labels = held_counts(tree)
    held = f"{settings.init_from} holds {events:,} events and {labels:,} labels that wait to be joined"
    if events + labels and not settings.keep_positions:
        log.warning("%s. They are left behind, unless the source has them again; --keep-positions keeps them.", held)
    elif settings.keep_positions:
        names = ("id", "target", "time", "offset", "by", "classes")
        changed = [name for name in names if getattr(source.features, name) != getattr(trainer.model.features, name)]
        changed += [] if is_same_delay(trainer, tree) else ["label_delay"]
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
    """Carries the lags' history over, unless the job may read the same events again: they would see their future."""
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


def advice(model: Model, tree: Tree, folder: Path) -> str:
    """What to advise for options that cannot be resumed with. It tries the weights on `model`, which is then spoilt."""
    try:
        start_from(model, source := Model.from_state(tree["model"]))
    except UsageError:
        return "learn anew in another --checkpoint, as its weights do not fit these options"
    what = "its weights, though not its trees," if lacks_trees_of(model, source) else "its weights"
    return f"carry {what} to a new --checkpoint with --init-from {folder}, and its positions with --keep-positions"
