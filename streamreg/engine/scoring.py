"""Predicts without learning, and tells what in the events was news to the model."""

import numpy as np

from streamreg.engine.lines import Predicted
from streamreg.features.encode.encoder import EncodedBatch, Encoder
from streamreg.features.read.events import Events
from streamreg.features.read.terms import FAMILY
from streamreg.kernels.keys.layout import NOBODY
from streamreg.kernels.rows import Integers
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model
from streamreg_connectors.source import Fault


def predict_events(model: Model, events: Events) -> tuple[Predicted, EncodedBatch, list[Fault]]:
    """Changes nothing, so threads may share the model."""
    lesson, faults = model.encoder.encode_for_prediction(events)
    lesson = model.with_keys(lesson, events)
    values = model.predict(lesson)
    return Predicted(lesson.index, values, lesson.labels, model.choose(values, lesson.labels)), lesson, faults


def unknown_keys(model: Model, lesson: EncodedBatch) -> Integers:
    """The rows of the batch that the global model predicts, as their key is missing or has no model."""
    if model.keys and isinstance(lesson, KeyedBatch):
        return np.compress(model.keys.find(lesson) == NOBODY, lesson.index)
    return lesson.index[:0]


def unknown_fields(encoder: Encoder, events: Events) -> dict[int, list[str]]:
    """By row, the fields that count for nothing, as the model has never had a number in them, or likewise a word."""
    found: list[tuple[str, Integers]] = []

    def is_new(name: str) -> bool:
        return name not in encoder.columns and not encoder.is_sparse(name)

    for column, name in enumerate(events.names):
        if is_new(name):
            found.append((name, np.flatnonzero(~np.isnan(events.numbers[:, column]))))
    terms, vocabulary = events.terms, encoder.vocabulary
    if len(terms.keys) and len(vocabulary) < vocabulary.limit:  # Past that, a column may have only hashed terms.
        for family in np.flatnonzero(vocabulary.arrays.group_counts[terms.families.groups] == 0).tolist():
            if (prefix := terms.families.prefixes[family]).endswith("="):
                own = np.flatnonzero(terms.spans[:, FAMILY] == family)
                found.append((prefix[:-1], np.unique(np.searchsorted(terms.starts, own, side="right") - 1)))
    by_row: dict[int, list[str]] = {}
    for name, rows in found:
        for row in rows.tolist():
            by_row.setdefault(row, []).append(name)
    return by_row
