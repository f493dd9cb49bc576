"""Predicts without learning, and adds what was asked for beside the predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.lines import Predicted
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.events import Events
from streamreg.learners.per_key.state import NO_KEY
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model
from streamreg.models.predictions import LEARNER, Predictions
from streamreg.models.weights import contributions
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Fault


def predict_events(model: Model, events: Events) -> tuple[Predicted, EncodedBatch, list[Fault]]:
    """Changes nothing, so threads may share the model."""
    encoded, faults = model.encoder.encode_for_prediction(events)
    encoded = model.with_keys(encoded, events)
    flags = np.zeros(len(encoded.index), np.int32)
    return Predicted.of(model, encoded.index, model.predict(encoded, flags), flags, encoded.labels), encoded, faults


def extras_of(model: Model, encoded: EncodedBatch, deviation: bool, explain: bool) -> dict[str, list[Any]]:
    """The fields that an answer has only on request."""
    extras = {"deviation": deviations_by_label(model, model.deviations(encoded), encoded.labels)} if deviation else {}
    return extras | (contributions(model, encoded) if explain else {})


def served_deviations(
    said: Mapping[str, Predictions], flags: NDArray[np.int32], steps: Integers | slice, outputs: int
) -> Floats:
    """For each step, the deviations of the learner that served it, as `flags` tell. NaN if that one keeps none."""
    found = np.full((len(flags), outputs), np.nan)
    for number, own in enumerate(said.values()):
        if own.deviations is not None:
            np.copyto(found, own.deviations[steps], where=(flags // LEARNER == number)[:, None])
    return found


def deviations_by_label(model: Model, deviations: Floats, labels: Sequence[str]) -> list[Any]:
    """For softmax a value for each class; else the one value."""
    if model.settings.task == "multiclass":
        return [dict(zip(labels, row, strict=False)) for row in deviations.tolist()]
    return deviations[:, 0].tolist()  # type: ignore[no-any-return]


def unknown_keys(model: Model, encoded: EncodedBatch) -> Integers:
    """The rows of the batch that the global model predicts, as their key is missing or has no model."""
    if model.keys and isinstance(encoded, KeyedBatch):
        return np.compress(model.keys.find(encoded) == NO_KEY, encoded.index)
    return encoded.index[:0]
