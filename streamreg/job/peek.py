"""Says how a source's first events would be read. It learns nothing and writes nothing."""

import collections
import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.labels import read_label_records
from streamreg.engine.lines import describe_file, describe_place
from streamreg.engine.settings import LabelSettings, UniqueSettings
from streamreg.engine.unique import repeat_filter
from streamreg.features.encode.encoder import Encoder
from streamreg.features.profile import ColumnProfile
from streamreg.features.roles import NAMING_OPTIONS
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import Options
from streamreg.job.peek_shaping import StageReport
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import Model
from streamreg_base.errors import UsageError
from streamreg_connectors.source import Reading

MAX_REJECTIONS = 10
"""So many rejected events are listed. All are counted."""
_OF_LABELS = ("target", "id", "time", "weight", "classes", "missing", "commas", "date_order")
"""The options for features that also say how a label is read."""


def peek_job(location: str, options: Options, events: int, wait: float, stop: threading.Event) -> dict[str, Any]:
    """What `peek --json` prints, for up to this many events. A live source is given `wait` seconds to deliver them."""
    with contextlib.ExitStack() as stack:
        deliveries = functools.partial(_deliveries, stack, options, events, wait, stop)
        report = _report(functools.partial(deliveries, location), options, events, are_labels=False)
        if labels := options[LabelSettings].labels:
            try:
                options.check_labels(has_timestamps=True)
                report["labels"] = _report(functools.partial(deliveries, labels), options, events, are_labels=True)
            except UsageError as error:
                report["problems"].append(str(error))
    return report


def _report(
    deliveries: Callable[[Encoder, Reading], Iterator[Delivery]], options: Options, events: int, are_labels: bool
) -> dict[str, Any]:
    features = options[FeatureSettings]
    if are_labels:
        features = FeatureSettings(ignore=("*",), **{name: getattr(features, name) for name in _OF_LABELS})
    model = Model(features, options[ModelSettings])
    encoder, profile, read = model.encoder, ColumnProfile(model.encoder), 0
    reasons, rejections, problems = collections.Counter[str](), list[dict[str, str]](), list[str]()
    unique, repeats = None if are_labels else repeat_filter(options[UniqueSettings], model), 0
    reading = dataclasses.replace(encoder.reading(events), wanted=lambda _: True)  # Ignored columns are shown too.
    reading = unique.columns.added_to(reading) if unique else reading
    shaper = encoder.shaper(shaping=options[LabelSettings].shaping if are_labels else None)
    reading, stages = (shaper.added_to(reading), StageReport(shaper)) if shaper else (reading, None)
    late = ("target", "weight") if features.id else ()  # As in a run, these may come with the labels alone.
    needed = ["id", "target"] if are_labels else [name for name in NAMING_OPTIONS if name not in late]
    for delivery in deliveries(encoder, reading):
        batch, count = delivery.batch, min(len(delivery.batch), events - read)
        batch = dataclasses.replace(
            batch,
            columns=batch.columns.slice(0, count),
            faults=[fault for fault in batch.faults if fault.row < count],
            timestamps=None if batch.timestamps is None else batch.timestamps[:count],
        )
        batch = stages.shape(batch) if stages else batch
        if batch.has_header and not problems:
            try:
                encoder.roles.check_header(batch.columns.schema.names, describe_file(batch), only=needed)
                if unique:
                    unique.columns.check_header(batch.columns.schema.names, describe_file(batch))
            except UsageError as error:
                problems.append(str(error))
        found = read_label_records(encoder, batch) if are_labels else encoder.read(batch)
        if unique:
            encoder.resolve(found, admit_unlabelled=True)
            joins = encoder.settings.id is not None
            found.repeats = unique.mark(unique.columns.fingerprints(batch), found, model, joins)
            repeats += int(found.repeats.sum())
        encoded, faults = encoder.encode_lazily(found, model.learner.label_problem, admit_unlabelled=True)
        collections.deque(encoded, maxlen=0)
        profile.add(batch, found)
        reasons.update(fault.reason for fault in faults)
        for fault in faults[: MAX_REJECTIONS - len(rejections)]:
            rejections.append(
                {"where": describe_place(batch, fault.row), "reason": fault.reason, "detail": fault.detail}
            )
        read += count
    report = {
        "events": read,
        "rejected": reasons.total(),
        "rejected_by_reason": dict(reasons),
        "rejections": rejections,
        "repeats": repeats,
        "filtered": 0,
    }
    if stages:
        report |= stages.report()
        problems = stages.problems + problems
    if encoder.classifies:
        report["classes"] = model.labels
    columns = [own | {"note": None} if are_labels else own for own in profile.columns()]  # Notes are about features.
    return report | {"problems": problems, "columns": columns}


def _deliveries(
    stack: contextlib.ExitStack,
    options: Options,
    events: int,
    wait: float,
    stop: threading.Event,
    location: str,
    encoder: Encoder,
    reading: Reading,
) -> Iterator[Delivery]:
    """The `stack` closes the source, and sets `stop`."""
    endpoint, waited = options.endpoint(location), 0.0
    source = stack.enter_context(contextlib.closing(endpoint.source()))
    stack.callback(stop.set)
    feed = stack.enter_context(Feed(source, {}, reading, encoder.read, stop))
    while events > 0 and not feed.ended and not (endpoint.is_live and waited >= wait):
        began, worked = time.monotonic(), time.process_time()
        delivery = feed.next(TICK)
        if time.process_time() - worked < TICK / 10:  # Compiling, as on a first run, is not waiting.
            waited += time.monotonic() - began
        if delivery:
            events -= len(delivery.batch)
            yield delivery
