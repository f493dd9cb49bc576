"""Wires up and runs a learning job."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamreg.engine.commit import EVENTS
from streamreg.engine.feed import TICK
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.loop import run_loop
from streamreg.engine.publisher import Publisher
from streamreg.engine.snapshot import Snapshot
from streamreg.job.endpoints import checkpoint_path
from streamreg.job.options import Options
from streamreg.job.wiring import Wiring
from streamreg_connectors.source import Source, Status

log = logging.getLogger(__name__)


class Watcher(NamedTuple):
    """Is shown the job now and then, on the learner's thread."""

    show: Callable[[Snapshot, Status], None]
    every: float

    def publisher(self, status: Callable[[], Status]) -> Publisher:
        return Publisher(lambda snapshot: self.show(snapshot, status()), self.every)


def run_job(
    location: str | Source,
    options: Options,
    stop: threading.Event,
    watchers: Sequence[Watcher] = (),
    lingers: bool = False,
) -> Snapshot:
    """Until the source ends or `stop` is set. It is set on return. A job that `lingers` waits for its page to close."""
    with Wiring(location, options, stop, checkpoint_path(location, options)) as wiring:
        committer, publishers = wiring.start()
        publishers += [watcher.publisher(wiring.statuses[EVENTS]) for watcher in watchers]
        housekeeping = Housekeeping(committer, publishers)
        run_loop(housekeeping, *wiring.feeds(committer))
        if lingers and wiring.view.is_watched and not stop.is_set():
            log.info("The stream has ended. The live page stays up until you close it, or press Ctrl-C.")
            wiring.view.has_ended = True
            while wiring.view.is_watched and not stop.wait(TICK):
                housekeeping.run_due()
        return wiring.final_snapshot(committer)
