"""Says how a source's first events would be read. It learns nothing and writes nothing."""

import collections
import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import Any

from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.lines import describe_file, describe_place
from streamreg.engine.settings import UniqueSettings
from streamreg.engine.unique import repeat_filter
from streamreg.features.encode.encoder import Encoder
from streamreg.features.profile import ColumnProfile
from streamreg.features.settings import FeatureSettings
from streamreg.job.options import Options
from streamreg.job.peek_shaping import StageReport
from streamreg.learners.settings import ModelSettings
from streamreg.models.model import Model
from streamreg_base.errors import UsageError
from streamreg_connectors.source import Reading

MAX_REJECTIONS = 10
"""So many rejected events are listed. All are counted."""


def peek_job(location: str, options: Options, events: int, wait: float, stop: threading.Event) -> dict[str, Any]:
    """What `peek --json` prints, for up to this many events. A live source is given `wait` seconds to deliver them."""
    model = Model(options[FeatureSettings], options[ModelSettings])
    encoder, profile, read = model.encoder, ColumnProfile(model.encoder), 0
    reasons, rejections, problems = collections.Counter[str](), list[dict[str, str]](), list[str]()
    unique, repeats = repeat_filter(options[UniqueSettings], model), 0
    reading = dataclasses.replace(encoder.reading(events), wanted=lambda _: True)  # Ignored columns are shown too.
    reading = unique.columns.added_to(reading) if unique else reading
    shaper = encoder.shaper()
    reading, stages = (shaper.added_to(reading), StageReport(shaper)) if shaper else (reading, None)
    for delivery in _deliveries(location, options, encoder, reading, events, wait, stop):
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
                encoder.roles.check_header(batch.columns.schema.names, describe_file(batch))
                if unique:
                    unique.columns.check_header(batch.columns.schema.names, describe_file(batch))
            except UsageError as error:
                problems.append(str(error))
        found = encoder.read(batch)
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
    return report | {"problems": problems, "columns": profile.columns()}


def _deliveries(
    location: str, options: Options, encoder: Encoder, reading: Reading, events: int, wait: float, stop: threading.Event
) -> Iterator[Delivery]:
    endpoint, waited = options.endpoint(location), 0.0
    with contextlib.ExitStack() as stack:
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
