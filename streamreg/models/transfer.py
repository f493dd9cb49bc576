"""Starts a model from another's weights, matched by name, whatever the options of each."""

from collections.abc import Sequence

import numpy as np

from streamreg.features.encode.classes import are_swapped
from streamreg.features.encode.warm_start import warm_start
from streamreg.learners.contract import Linear
from streamreg.learners.per_key.warm_start import Renumbering, start_keys_from
from streamreg.models.model import Model
from streamreg_base.errors import UsageError
from streamreg_base.rows import Integers

_SHAPE_TREES = ("link", "loss_name", "loss_parameter", "balance")


def start_from(model: Model, source: Model) -> tuple[Integers, Integers]:
    """`model` is new. It takes the weights of those of the source's features that its own options allow.

    The keys' models come too if both have the same `--by`. Returns the source's number for each column and slot.
    """
    if source.linear is None or model.linear is None:
        raise UsageError("--init-from needs weights, and a locally weighted model has none")
    old, new = source.learner.settings, model.settings
    if (old.task, old.link) != (new.task, new.link):
        raise UsageError(f"--init-from: the weights of a {old.model} model mean nothing to a {new.model} model")
    if (source.features.offset is None) != (model.features.offset is None):
        raise UsageError("--init-from: weights learned with an --offset do not fit a model without, nor the reverse")
    columns, slots, classes = warm_start(model.encoder, source.encoder)
    summary, keys = source.linear.summary(), source.keys if model.features.by == source.features.by else None
    if model.keys and keys:
        model.keys.take_keys(keys, model.encoder.shape)
    swapped = new.task == "binary" and are_swapped(classes)
    outputs = np.array(classes if new.task == "multiclass" else [0], np.int64)
    summary = summary.take(columns, slots, np.array(classes, np.int64) if model.encoder.classifies else None)
    for name, learner in model.learners.items():
        if learner.settings.link == old.link and isinstance(learner, Linear):
            learner.load_coefficients(summary)
            if source.has_estimate:
                del model.blank_at[name]
            if model.keys and keys:
                renumbering = Renumbering(columns, slots, outputs, -1.0 if swapped else 1.0)
                start_keys_from(model.keys.learners[name], keys.learners[source.serving], renumbering)
    if source.serving in source.trees:
        _take_trees(model, source, columns, classes)
    model.reserve()
    if source.intervals and _predicts_alike(model, source, columns, slots):
        for name in model.intervals.keys() - model.blank_at.keys():
            model.intervals[name].warm_start(source.intervals[source.serving])
    return columns, slots


def _predicts_alike(model: Model, source: Model, columns: Integers, slots: Integers) -> bool:
    """Whether nothing was left behind or has a new meaning, so that the source's errors hold for this model."""
    kept = int(np.count_nonzero(columns >= 0)), int(np.count_nonzero(slots >= 0))
    is_same = all(
        getattr(model.features, name) == getattr(source.features, name) for name in ("target", "by", "derive")
    )
    return is_same and kept == source.encoder.shape[:2] and not lacks_trees_of(model, source)


def lacks_trees_of(model: Model, source: Model) -> bool:
    """Whether `start_from` has left the source's trees behind."""
    grown = source.serving in source.trees and source.trees[source.serving].booster.forest is not None
    return grown and all(own.booster.forest is None for own in model.trees.values())


def _take_trees(model: Model, source: Model, columns: Integers, classes: Sequence[int]) -> None:
    """Trees and their sample hold columns and classes by number, so those must be the same."""
    old, count = source.learner.settings, len(source.encoder.columns)
    fits = columns[:count].tolist() == list(range(count)) and list(classes) == list(range(len(source.labels)))
    heirs = [
        trees
        for trees in model.trees.values()
        if fits and all(getattr(trees.booster.settings, name) == getattr(old, name) for name in _SHAPE_TREES)
    ]
    for trees in heirs:
        trees.restore(source.trees[source.serving].state())
        trees.note_terms(len(model.encoder.vocabulary))
