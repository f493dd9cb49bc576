"""Scores a source with a checkpoint's model, and learns nothing."""

import contextlib
import logging
import threading
from pathlib import Path

from streamreg.engine.feed import Feed
from streamreg.engine.outputs import PREDICTIONS, Outputs
from streamreg.engine.scoring import predict_events
from streamreg.engine.settings import BatchSettings
from streamreg.job.endpoints import make_sink, make_source, refuse_loops, sink_locations
from streamreg.job.options import Options
from streamreg.models.model import Model
from streamreg.storage.folder import read
from streamreg_connectors.errors import UsageError, listing, printable
from streamreg_connectors.source import Batch

log = logging.getLogger(__name__)


def predict_job(checkpoint: str, location: str, options: Options, stop: threading.Event) -> int:
    """Returns how many events were rejected."""
    model = Model.from_state(read(Path(checkpoint))["model"])
    places = {PREDICTIONS: "-"} | sink_locations(options, None)
    rejected, checked = 0, list[str]()
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(make_source(location, options)))
        refuse_loops(location, source, places)
        sinks = {
            role: stack.enter_context(contextlib.closing(make_sink(role, at, options))) for role, at in places.items()
        }
        for sink in sinks.values():
            sink.open(None, stop)
        outputs = stack.enter_context(Outputs(sinks))
        stack.callback(stop.set)
        reading = model.encoder.reading_for_prediction(options[BatchSettings].batch_size)
        for delivery in stack.enter_context(Feed(source, {}, reading, model.encoder.read_unlabelled, stop)):
            if delivery.batch.has_header and checked != (checked := delivery.batch.columns.schema.names):
                _check_header(model, delivery.batch)
            predicted, lesson, faults = predict_events(model, delivery.events)
            model.encoder.health.count_strays(delivery.events, lesson.index, model.encoder.columns, [])  # It warns.
            outputs.write(delivery, [predicted], faults)
            rejected += len(faults)
        outputs.flush()
    return rejected


def _check_header(model: Model, batch: Batch) -> None:
    """A table that lacks the model's columns would be scored as if every value were missing."""
    names, where = batch.columns.schema.names, printable(str(batch.origin.get("file")))
    model.encoder.roles.check_header(names, where, only=("by",))
    absent = model.encoder.absent_columns(names)
    if absent and len(absent) == len(model.encoder.columns) and not model.encoder.shape.terms:
        raise UsageError(f"{where} has none of the model's columns ({listing(absent)}). It has: {listing(names)}")
    if absent:
        log.warning("%s lacks %s, so each stands at its mean.", where, listing(absent))
