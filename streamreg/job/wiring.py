"""What every learning job sets up around its trainer: the folder, the server, the sources and the sinks."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from streamreg.engine.commit import EVENTS, LABELS, Committer, Progress
from streamreg.engine.feed import Feed
from streamreg.engine.outputs import Outputs
from streamreg.engine.settings import BatchSettings, CheckpointSettings, LabelSettings
from streamreg.engine.snapshot import Publisher, Snapshot
from streamreg.engine.trainer import Trainer
from streamreg.features.settings import FeatureSettings
from streamreg.job.endpoints import default_folder, is_topic, make_sink, make_source, refuse_loops, sink_locations
from streamreg.job.options import Options
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from streamreg.storage.folder import Folder
from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.source import Source

if TYPE_CHECKING:
    from streamreg.engine.labels import LabelFeed

log = logging.getLogger(__name__)

SERVED_EVERY = 0.05
"""Seconds between the snapshots that the HTTP API answers from."""


class Wiring(contextlib.ExitStack):
    """Refuses a wrong job before it leaves anything behind. On exit it sets `stop` and closes all that it opened."""

    def __init__(self, location: str | Source, options: Options, stop: threading.Event, path: Path | None) -> None:
        """`path` is the folder for checkpoints."""
        super().__init__()
        self._options, self._stop = options, stop
        if is_topic(location) and options[FeatureSettings].target is None:
            raise UsageError("name the field to predict with --target")
        if options[FeatureSettings].id is None and options[LabelSettings] != LabelSettings():
            raise UsageError("late labels are joined to their events by id; name its column with --id")
        self._locations = _locations(location, options)
        self.endless = any(_is_endless(own, options) for own in self._locations.values())
        self.path = path
        self._places = sink_locations(options, self.path)
        written = self._places | ({"checkpoint": str(self.path)} if self.path else {})
        for own in self._locations.values():
            refuse_loops(own, make_source(own, options), written)

    def folder(self) -> Folder | None:
        if self.path is None:
            log.info("There is no --checkpoint, so no state is read or written.")
            return None
        folder = self.enter_context(Folder(self.path))
        log.info("Checkpoints are in %s", self.path)
        return folder

    def serve(self, view: View) -> list[Publisher]:
        """The publisher that the server needs, if there is a server."""
        show = self.enter_context(serving(self._options, self.endless, view))
        return [Publisher(show, SERVED_EVERY)] if show else []

    def sources(self, progress: Progress) -> dict[str, Source]:
        made = {role: make_source(own, self._options, progress.group) for role, own in self._locations.items()}
        return {role: self.enter_context(contextlib.closing(source)) for role, source in made.items()}

    def outputs(self) -> Outputs:
        """Their sinks are not open yet."""
        sinks = {role: make_sink(role, place, self._options) for role, place in self._places.items()}
        for sink in sinks.values():
            self.callback(sink.close)
        outputs = self.enter_context(Outputs(sinks))
        self.callback(self._stop.set)
        return outputs

    def begin(
        self, trainer: Trainer, progress: Progress, outputs: Outputs, committer: Committer, served: Sequence[Publisher]
    ) -> None:
        """Serve the model at once, though a sink may be down; then open the sinks."""
        for publisher in served:
            publisher.publish(trainer, progress, ())
        committer.changed = len(trainer.model.learners) > 1  # So that `promote` knows a new challenger at once.
        self.open_sinks(outputs, progress, committer)

    def open_sinks(self, outputs: Outputs, progress: Progress, committer: Committer) -> None:
        """A checkpoint must know where each sink stands before anything is written to it."""
        known, progress.sinks = progress.sinks, dict(progress.sinks)
        for role, sink in outputs.sinks.items():
            place, last = self._places[role], known.get(role)
            file = None if is_topic(place) else os.path.abspath(place)  # noqa: PTH100
            if last and last["file"] and last["file"] != file:  # A later run may go back to it.
                progress.sinks[last["file"]] = last
            earlier = progress.sinks.pop(file or "", last)
            sink.open(earlier["mark"] if file and earlier and earlier["file"] else None, self._stop)
            progress.sinks[role] = {"file": file, "mark": sink.flush()}
        if progress.start is not None:
            progress.start["sinks"] = progress.sinks | progress.start["sinks"]
        if progress.sinks != known or progress.start is not None or committer.changed:
            committer.commit(must_succeed=True)

    def feeds(
        self, sources: Mapping[str, Source], trainer: Trainer, progress: Progress
    ) -> tuple[Feed, "LabelFeed | None"]:
        encoder, every = trainer.model.encoder, self._options[CheckpointSettings].interval[1]
        reading = encoder.reading(int(min(self._options[BatchSettings].batch_size, every)))
        events = Feed(
            sources[EVENTS],
            progress.positions.get(EVENTS, {}),
            reading,
            encoder.read,
            self._stop,
            unique=trainer.unique.columns if trainer.unique else None,
        )
        self.enter_context(events)
        if not (trainer.join and LABELS in sources):
            return events, None
        from streamreg.engine.labels import LabelFeed

        labels = Feed(sources[LABELS], progress.positions.get(LABELS, {}), reading, encoder.read_labels, self._stop)
        return events, LabelFeed(self.enter_context(labels), trainer.join)

    def refuse_nothing(self, trainer: Trainer) -> None:
        """Once the source has ended: a new job's files that held no record are likely the wrong ones."""
        location = self._locations[EVENTS]
        has_model = trainer.model.events or trainer.model.encoder.columns or len(trainer.model.encoder.vocabulary)
        if isinstance(location, str) and not (trainer.read or has_model or is_topic(location) or self._stop.is_set()):
            where = "standard input" if location == "-" else printable(location)
            raise UsageError(f"{where} holds no events, so nothing was learned")


def checkpoint_path(location: str | Source, options: Options) -> Path | None:
    """A job that reads a topic or a followed file always has one."""
    if checkpoint := options[CheckpointSettings].checkpoint:
        return Path(checkpoint)
    for own in _locations(location, options).values():
        if isinstance(own, str) and (is_topic(own) or _is_endless(own, options)):
            return default_folder(own, options)
    return None


def serving(
    options: Options, endless: bool, view: View
) -> contextlib.AbstractContextManager[Callable[[Snapshot], None] | None]:
    """Gives the function that hands the server a snapshot, if there is a server."""
    address = options[ServerSettings].address(endless)
    if address is None:
        return contextlib.nullcontext()
    from streamreg.server.listener import listening

    return listening(address, options[ServerSettings], view, endless)


def _locations(location: str | Source, options: Options) -> dict[str, str | Source]:
    return {EVENTS: location} | ({LABELS: labels} if (labels := options[LabelSettings].labels) else {})


def _is_endless(location: str | Source, options: Options) -> bool:
    if isinstance(location, Source):
        return location.endless
    if is_topic(location):
        return not options[KafkaSettings].until_end
    return options[FileSettings].follow and location != "-"
