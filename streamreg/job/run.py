"""Wires up and runs a learning job."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from streamreg.engine.commit import EVENTS, LABELS, Committer, Progress
from streamreg.engine.feed import Feed
from streamreg.engine.labels import LabelFeed
from streamreg.engine.loop import Loop
from streamreg.engine.outputs import Outputs
from streamreg.engine.settings import BatchSettings, CheckpointSettings, LabelSettings
from streamreg.engine.snapshot import Publisher, Snapshot
from streamreg.features.settings import FeatureSettings
from streamreg.job.endpoints import default_folder, is_topic, make_sink, make_source, refuse_loops, sink_locations
from streamreg.job.options import Options
from streamreg.job.resume import prepare
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from streamreg.storage.folder import Folder
from streamreg_connectors.errors import UsageError
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.sink import Sink
from streamreg_connectors.source import Source, Status

log = logging.getLogger(__name__)

SERVED_EVERY = 0.05
"""Seconds between the snapshots that the HTTP API answers from."""


class Watcher(NamedTuple):
    """Is shown the job now and then, on the learner's thread."""

    show: Callable[[Snapshot, Status], None]
    every: float


def run_job(
    location: str | Source, options: Options, stop: threading.Event, watchers: Sequence[Watcher] = ()
) -> Snapshot:
    """Until the source ends or `stop` is set. It is set on return."""
    locations = {EVENTS: location} | ({LABELS: labels} if (labels := options[LabelSettings].labels) else {})
    if is_topic(location) and options[FeatureSettings].target is None:
        raise UsageError("name the field to predict with --target")
    path = checkpoint_path(location, options)
    places = sink_locations(options, path)
    for own in locations.values():  # Refuse a wrong job before it leaves anything behind.
        refuse_loops(own, make_source(own, options), places | ({"checkpoint": str(path)} if path else {}))

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(Folder(path)) if path else None
        view, endless = View(), is_endless(location, options)
        served = stack.enter_context(serving(options, endless, view))
        trainer, progress = prepare(options, folder, endless)
        log.info(f"Checkpoints are in {path}" if path else "There is no --checkpoint, so no state is read or written.")
        sources = {role: make_source(own, options, f"streamreg-{progress.job}") for role, own in locations.items()}
        sinks = {role: make_sink(role, place, options) for role, place in places.items()}
        parts: dict[str, Source | Sink] = {**sources, **sinks}
        view.statuses = lambda: [(role, part.status()) for role, part in parts.items()]
        for part in parts.values():
            stack.callback(part.close)
        outputs = stack.enter_context(Outputs(sinks))
        stack.callback(stop.set)

        committer = Committer(trainer, progress, sources, outputs, folder, options[CheckpointSettings].interval)
        publishers = [Publisher(view.show, SERVED_EVERY)] if served else []
        for publisher in publishers:  # Serve at once, though a sink may be down.
            publisher.publish(trainer, progress, ())
        publishers += [
            Publisher(functools.partial(_show, watcher, sources[EVENTS]), watcher.every) for watcher in watchers
        ]
        open_sinks(sinks, places, progress, committer, stop)

        encoder = trainer.model.encoder
        reading = encoder.roles.reading(
            int(min(options[BatchSettings].batch_size, options[CheckpointSettings].interval[1]))
        )
        feeds = {
            role: stack.enter_context(Feed(source, progress.positions.get(role, {}), reading, read, stop))
            for (role, source), read in zip(sources.items(), (encoder.read, encoder.read_labels), strict=False)
        }
        label_feed = LabelFeed(feeds[LABELS], trainer.join) if trainer.join and LABELS in feeds else None
        Loop(trainer, progress, outputs, committer, publishers).run(feeds[EVENTS], label_feed)
        return Snapshot.of(trainer, progress.positions)


def is_endless(location: str | Source, options: Options) -> bool:
    if isinstance(location, Source):
        return location.endless
    return (
        not options[KafkaSettings].until_end if is_topic(location) else options[FileSettings].follow and location != "-"
    )


def checkpoint_path(location: str | Source, options: Options) -> Path | None:
    """A topic or a followed file always has one."""
    if checkpoint := options[CheckpointSettings].checkpoint:
        return Path(checkpoint)
    if isinstance(location, str) and (is_topic(location) or is_endless(location, options)):
        return default_folder(location, options)
    return None


@contextlib.contextmanager
def serving(options: Options, endless: bool, view: View) -> Iterator[bool]:
    """Yields whether anything is served."""
    address = options[ServerSettings].address(endless)
    if address is None:
        yield False
        return
    from streamreg.server.listener import listening

    with listening(address, options[ServerSettings], view):
        yield True


def open_sinks(
    sinks: Mapping[str, Sink],
    places: Mapping[str, str],
    progress: Progress,
    committer: Committer,
    stop: threading.Event,
) -> None:
    """A checkpoint must know where each sink stands before anything is written to it."""
    known = progress.sinks
    progress.sinks = dict(known)  # A sink that this run does without is continued by a later one.
    for role, sink in sinks.items():
        file = None if is_topic(places[role]) else os.path.abspath(places[role])  # noqa: PTH100
        earlier = known.get(role)
        sink.open(earlier["mark"] if earlier and (earlier["file"] is None) == (file is None) else None, stop)
        progress.sinks[role] = {"file": file, "mark": sink.flush()}
    if progress.start is not None:
        progress.start["sinks"] = progress.sinks | progress.start["sinks"]
    if progress.sinks != known or progress.start is not None:
        committer.commit(must_succeed=True)


def _show(watcher: Watcher, source: Source, snapshot: Snapshot) -> None:
    watcher.show(snapshot, source.status())
