"""Wires up and runs a learning job."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamreg.engine.commit import EVENTS, Committer
from streamreg.engine.loop import Loop
from streamreg.engine.settings import CheckpointSettings
from streamreg.engine.snapshot import Publisher, Snapshot
from streamreg.job.options import Options
from streamreg.job.resume import prepare
from streamreg.job.wiring import Wiring, checkpoint_path
from streamreg.server.view import View
from streamreg_connectors.sink import Sink
from streamreg_connectors.source import Source, Status


class Watcher(NamedTuple):
    """Is shown the job now and then, on the learner's thread."""

    show: Callable[[Snapshot, Status], None]
    every: float

    def publisher(self, status: Callable[[], Status]) -> Publisher:
        return Publisher(lambda snapshot: self.show(snapshot, status()), self.every)


def run_job(
    location: str | Source, options: Options, stop: threading.Event, watchers: Sequence[Watcher] = ()
) -> Snapshot:
    """Until the source ends or `stop` is set. It is set on return."""
    with Wiring(location, options, stop, checkpoint_path(location, options)) as wiring:
        folder, view = wiring.folder(), View()
        publishers = wiring.serve(view)
        trainer, progress = prepare(options, folder, wiring.endless)
        sources, outputs = wiring.sources(progress), wiring.outputs()
        parts: dict[str, Source | Sink] = {**sources, **outputs.sinks}
        view.statuses = lambda: [(role, part.status()) for role, part in parts.items()]
        committer = Committer(trainer, progress, sources, outputs, folder, options[CheckpointSettings].interval)
        wiring.begin(trainer, progress, outputs, committer, publishers)
        publishers += [watcher.publisher(sources[EVENTS].status) for watcher in watchers]
        Loop(trainer, progress, outputs, committer, publishers).run(*wiring.feeds(sources, trainer, progress))
        wiring.refuse_nothing(trainer)
        return Snapshot.of(trainer, progress.positions)
