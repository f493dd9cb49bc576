"""Starts a model from another's weights, matched by name, whatever the options of each."""

from typing import cast

import numpy as np

from streamreg.features.encode.warm_start import adopt
from streamreg.kernels.rows import Integers
from streamreg.models.keys.corrections import Numbering
from streamreg.models.looped import LoopedLearner
from streamreg.models.model import Model
from streamreg_base.errors import UsageError


def start_from(model: Model, source: Model) -> tuple[Integers, Integers]:
    """`model` is new. It takes the weights of those of the source's features that its own options allow.

    The keys' models come too if both have the same `--by`. Returns the source's number for each column and slot.
    """
    summary = source.learner.summary()
    if summary is None or model.learner.summary() is None:
        raise UsageError("--init-from needs weights, and a locally weighted model has none")
    old, new = source.learner.settings, model.settings
    if (old.task, old.link) != (new.task, new.link):
        raise UsageError(f"--init-from: the weights of a {old.model} model mean nothing to a {new.model} model")
    columns, slots, classes = adopt(model.encoder, source.encoder)
    fill, keys = summary.coefficients.fill, source.keys if model.features.by == source.features.by else None
    if model.keys and keys:
        model.keys.adopt(keys.directory, model.encoder.shape)
    swapped = new.task == "binary" and (classes[:1] == [1] or classes[1:] == [0])
    outputs = np.array(classes if new.task == "multiclass" else [0], np.int64)
    summary = summary.take(columns, slots, np.array(classes, np.int64) if model.encoder.classifies else None)
    for name, learner in model.learners.items():
        if learner.settings.link == old.link and learner.summary() is not None:
            learner.load_coefficients(summary)
            if model.keys and keys:
                shift = cast(LoopedLearner, learner).offset - cast(LoopedLearner, source.learner).offset
                numbering = Numbering(columns, slots, outputs, -1.0 if swapped else 1.0, shift, fill)
                model.keys.corrections[name].adopt(keys.corrections[source.serving], len(keys.directory), numbering)
    model.reserve()
    return columns, slots
