"""Predicts without learning."""

from streamreg.engine.lines import Predicted
from streamreg.features.encoder import Lesson
from streamreg.features.events import Events
from streamreg.models.model import Model
from streamreg_connectors.source import Fault


def predict_events(model: Model, events: Events) -> tuple[Predicted, Lesson, list[Fault]]:
    """Changes nothing, so threads may share the model."""
    lesson, faults = model.encoder.encode_for_prediction(events)
    lesson = model.with_keys(lesson, events)
    values = model.predict(lesson)
    return Predicted(lesson.index, values, lesson.labels, model.choose(values, lesson.labels)), lesson, faults
