"""Saves and loads a model as a job's checkpoint."""

import math
from pathlib import Path

import numpy as np

from streamreg.api.direct import DirectModel
from streamreg.api.labels import restored, stored
from streamreg.models.model import Model
from streamreg.storage.folder import Folder, read, write
from streamreg.storage.format import Tree
from streamreg_base.errors import UsageError

Lineage = tuple[str, int] | None
"""The job that a model came from, and how many events that job had read by then."""

_LABELS = "python_labels"


def load(path: Path) -> tuple[DirectModel, Lineage]:
    tree = read(path)
    model = Model.from_state(tree["model"])
    if _LABELS not in tree:  # A job's model predicts with its lasting θ; one saved from Python predicts as before.
        model.set_age(math.inf)
    return DirectModel(model, restored(tree.get(_LABELS, []))), lineage_of(tree)


def save(path: Path, direct: DirectModel, lineage: Lineage) -> None:
    """A path with an extension is one file. Any other is a folder of checkpoints, which a job can go on from."""
    model, objects = direct.snapshot()
    tree = {"model": model.state(), _LABELS: stored(objects)}
    if path.is_file() or (path.suffix and not path.is_dir()):
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, tree)
        return
    with Folder(path) as folder:
        latest = folder.load() or {}
        if (job := lineage_of(latest)) not in (None, lineage):
            raise UsageError(
                f"{path} holds a job's checkpoints, and this model does not come from the latest of them, so the job "
                "would skip events or learn them twice. Save it elsewhere"
            )
        # The job's positions and metrics stay, so that it reads on from where it was.
        if job:
            # The job could fall back on these earlier states, which lack what Python has taught it since.
            latest["trainer"]["before_end"] = latest["progress"]["trial"] = None
            _follow_evictions(latest, model)
        folder.save((latest if job else {}) | tree, model.events)


def _follow_evictions(job: Tree, model: Model) -> None:
    """Terms may have been evicted since, and the job's held events and watch for drift name them by their slots."""
    state, vocabulary = job["trainer"], model.encoder.vocabulary
    places = vocabulary.slots_of(job["model"]["encoder"]["vocabulary"]["keys"])
    if np.array_equal(places, np.arange(len(places))):
        return
    from streamreg.engine.drift import Drift
    from streamreg.engine.join.join import with_terms_moved

    state["join"] = state["join"] and with_terms_moved(state["join"], places)
    if state["drift"]:
        drift = Drift()
        drift.restore(state["drift"])
        drift.renumber_terms(places)
        state["drift"] = drift.state()


def lineage_of(tree: Tree) -> Lineage:
    if "progress" not in tree or "trainer" not in tree:
        return None
    return tree["progress"]["job"], tree["trainer"]["counts"]["read"]
