"""Saves and loads a model as a job's checkpoint."""

import math
from pathlib import Path

from streamreg.api.direct import DirectModel
from streamreg.api.labels import restored, stored
from streamreg.models.model import Model
from streamreg.storage.folder import Folder, read, write
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError

Descent = tuple[str, int] | None
"""The job that a model came from, and how many events that job had read by then."""

_LABELS = "python_labels"


def load(path: Path) -> tuple[DirectModel, Descent]:
    tree = read(path)
    model = Model.from_state(tree["model"])
    if _LABELS not in tree:  # A job's model no longer learns, where one from Python predicts as it did.
        model.set_age(math.inf)
    return DirectModel(model, restored(tree.get(_LABELS, []))), descent_of(tree)


def save(path: Path, direct: DirectModel, descent: Descent) -> None:
    """A path with an extension is one file. Any other is a folder of checkpoints, which a job can go on from."""
    model, objects = direct.snapshot()
    tree = {"model": model.state(), _LABELS: stored(objects)}
    if path.is_file() or (path.suffix and not path.is_dir()):
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, tree)
        return
    with Folder(path) as folder:
        latest = folder.load() or {}
        if descent_of(latest) not in (None, descent):
            raise UsageError(
                f"{path} holds a job's checkpoints, and this model does not come from the latest of them, so the job "
                "would skip events or learn them twice. Save it elsewhere"
            )
        # The job's positions and metrics stay, so that it reads on from where it was.
        if descent_of(latest):
            # Those earlier states have none of what was learned since.
            latest["trainer"]["before_end"] = latest["progress"]["trial"] = None
        folder.save((latest if descent_of(latest) else {}) | tree, model.events)


def descent_of(tree: Tree) -> Descent:
    return (
        (tree["progress"]["job"], tree["trainer"]["counts"]["read"])
        if "progress" in tree and "trainer" in tree
        else None
    )
