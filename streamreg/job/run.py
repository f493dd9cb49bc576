"""Wires up and runs a learning job."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamreg.engine.commit import EVENTS
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.loop import Loop
from streamreg.engine.snapshot import Publisher, Snapshot
from streamreg.job.endpoints import checkpoint_path
from streamreg.job.options import Options
from streamreg.job.wiring import Wiring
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
        committer, publishers = wiring.start()
        publishers += [watcher.publisher(wiring.statuses[EVENTS]) for watcher in watchers]
        Loop(Housekeeping(committer, publishers)).run(*wiring.feeds(committer))
        return wiring.final_snapshot(committer)
