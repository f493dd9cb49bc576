"""What every learning job sets up around its trainer: the folder, the server, the sources and the sinks."""

import contextlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from streamreg.engine.commit import EVENTS, LABELS, Committer, Progress
from streamreg.engine.feed import Feed
from streamreg.engine.intake import open_feeds
from streamreg.engine.outputs import Outputs
from streamreg.engine.publisher import Publisher
from streamreg.engine.settings import (
    AnswerSettings,
    BatchSettings,
    CheckpointSettings,
    LabelSettings,
    OutputSettings,
    WatchSettings,
)
from streamreg.engine.snapshot import Snapshot
from streamreg.features.encode.encoder import Encoder
from streamreg.features.settings import FeatureSettings
from streamreg.job.endpoints import make_sink, refuse_loops, sink_endpoints, source_endpoints
from streamreg.job.options import Options
from streamreg.job.resume import prepare
from streamreg.learners.settings import ModelSettings
from streamreg.models.predictions import need_variances
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from streamreg.storage.folder import Folder
from streamreg_base.errors import UsageError
from streamreg_connectors.sink import Sink
from streamreg_connectors.source import Source, Status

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
        self._options, self._stop, self.path = options, stop, path
        self.source_endpoints, self.sink_endpoints = source_endpoints(location, options), sink_endpoints(options, path)
        self.events = self.source_endpoints[EVENTS]
        self.endless = any(own.endless for own in self.source_endpoints.values())
        self.statuses: dict[str, Callable[[], Status]] = {}
        """What the server asks of each source and sink, by role."""
        self.view = View()
        self._check(options)

    def _check(self, options: Options) -> None:
        if self.events.needs_target and options[FeatureSettings].target is None:
            raise UsageError("name the field to predict with --target")
        if options[OutputSettings].anomalies and options[ModelSettings].interval is None:
            raise UsageError("--anomalies needs a regression with an --interval, such as --interval 0.9")
        if AnswerSettings in options and options[AnswerSettings].deviation:
            need_variances(options[ModelSettings])
        challengers = options.challengers() if WatchSettings in options else {}
        if any(own.trees for own in (options[ModelSettings], *challengers.values())):
            from streamreg.learners.trees.growing import lightgbm

            lightgbm()  # It refuses the job if the extra is missing.
        options.check_labels(self.events.has_timestamps)
        features, labels = options[FeatureSettings], options[LabelSettings]
        if features.shaping or labels.shaping:  # Making the encoder and the shaper refuses a wrong expression.
            Encoder(features, options[ModelSettings].task).shaper(shaping=labels.shaping)
        written = self.sink_endpoints | ({"checkpoint": options.endpoint(str(self.path))} if self.path else {})
        for endpoint in self.source_endpoints.values():
            endpoint.source()  # Making one refuses a wrong path or option.
            refuse_loops(endpoint, written)

    def start(self, reads: bool = True) -> tuple[Committer, list[Publisher]]:
        """Resume or begin the job, serve its model and open its sinks. It `reads` unless workers do so for it."""
        folder, view = self.folder(), self.view
        show = self.enter_context(serving(self._options, self.endless, view))
        trainer, progress = prepare(self._options, folder, self.endless)
        sources, outputs = self.sources(progress) if reads else {}, self.outputs()
        parts: dict[str, Source | Sink] = {**sources, **outputs.sinks}
        self.statuses = {EVENTS: lambda: Status(ready=False)} | {role: part.status for role, part in parts.items()}
        view.statuses = lambda: [(role, status()) for role, status in self.statuses.items()]
        view.rejects = lambda: outputs.latest_rejects
        committer = Committer(trainer, progress, sources, outputs, folder, self._options[CheckpointSettings].interval)
        publishers = [Publisher(show, SERVED_EVERY)] if show else []
        for publisher in publishers:  # At once, since a sink may be down.
            publisher.publish(trainer, progress, committer.measures())
        committer.changed = len(trainer.model.learners) > 1  # `promote` looks for challengers in the checkpoint.
        self.open_sinks(committer)
        return committer, publishers

    def folder(self) -> Folder | None:
        if self.path is None:
            log.info("There is no --checkpoint, so no state is read or written.")
            return None
        folder = self.enter_context(Folder(self.path))
        log.info("Checkpoints are in %s", self.path)
        return folder

    def groups(self, progress: Progress) -> dict[str, str]:
        """The consumer group that each source tells its offsets, if any."""
        groups = dict.fromkeys(self.source_endpoints, progress.group)
        if LABELS in groups and self.source_endpoints[LABELS].address == self.events.address:
            del groups[LABELS]  # A consumer group has one offset for each partition, which is that of the events.
        return groups

    def sources(self, progress: Progress) -> dict[str, Source]:
        groups = self.groups(progress)
        made = {role: endpoint.source(groups.get(role)) for role, endpoint in self.source_endpoints.items()}
        return {role: self.enter_context(contextlib.closing(source)) for role, source in made.items()}

    def outputs(self) -> Outputs:
        """Their sinks are not open yet."""
        sinks = {role: make_sink(role, endpoint, self._options) for role, endpoint in self.sink_endpoints.items()}
        for sink in sinks.values():
            self.callback(sink.close)
        outputs = self.enter_context(Outputs(sinks))
        self.callback(self._stop.set)
        return outputs

    def open_sinks(self, committer: Committer) -> None:
        """A checkpoint must know where each sink stands before anything is written to it."""
        progress = committer.progress
        known, progress.sinks = progress.sinks, dict(progress.sinks)
        for role, sink in committer.outputs.sinks.items():
            file, last = self.sink_endpoints[role].file, known.get(role)
            if last and last["file"] and last["file"] != file:  # A later run may go back to it.
                progress.sinks[last["file"]] = last
            earlier = progress.sinks.pop(file or "", last)
            sink.open(earlier["mark"] if file and earlier and earlier["file"] else None, self._stop)
            progress.sinks[role] = {"file": file, "mark": sink.flush()}
        if progress.start is not None:
            progress.start["sinks"] = progress.sinks | progress.start["sinks"]
        if progress.sinks != known or progress.start is not None or committer.changed:
            committer.commit(must_succeed=True)

    def feeds(self, committer: Committer) -> tuple[Feed, "LabelFeed | None"]:
        size = int(min(self._options[BatchSettings].batch_size, self._options[CheckpointSettings].interval[1]))
        return open_feeds(self, committer.trainer, committer.sources, committer.progress.positions, size, self._stop)

    def final_snapshot(self, committer: Committer) -> Snapshot:
        """Once the source has ended or the job is stopped."""
        trainer, model = committer.trainer, committer.trainer.model
        has_model = model.events or model.encoder.columns or len(model.encoder.vocabulary)
        if not (trainer.read or has_model or self._stop.is_set()):
            self.events.refuse_empty()
        return Snapshot.of(trainer, committer.progress.positions)


def serving(
    options: Options, endless: bool, view: View
) -> contextlib.AbstractContextManager[Callable[[Snapshot], None] | None]:
    """Gives the function that hands the server a snapshot, if there is a server."""
    address = options[ServerSettings].address(endless)
    if address is None:
        return contextlib.nullcontext()
    from streamreg.server.listener import listening

    return listening(address, options[ServerSettings], view, endless)
