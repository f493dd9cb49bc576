"""Starts a model from another's weights, matched by name, whatever the options of each."""

import numpy as np

from streamreg.models.model import Model
from streamreg_connectors.errors import UsageError


def start_from(model: Model, source: Model) -> None:
    """`model` is new. It takes the weights of those of the source's features that its own options allow."""
    summary = source.learner.summary()
    if summary is None or model.learner.summary() is None:
        raise UsageError("--init-from needs weights, and a locally weighted model has none")
    old, new = source.learner.settings, model.settings
    if (old.task, old.link) != (new.task, new.link):
        raise UsageError(f"--init-from: the weights of a {old.model} model mean nothing to a {new.model} model")
    columns, slots, classes = model.encoder.adopt(source.encoder)
    summary = summary.take(columns, slots, np.array(classes, np.int64) if model.encoder.classifies else None)
    for learner in model.learners.values():
        if learner.settings.link == old.link and learner.summary() is not None:
            learner.load_coefficients(summary)
    model.reserve()
