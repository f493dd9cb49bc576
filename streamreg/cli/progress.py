"""A running job's progress: live on a terminal, and as log lines elsewhere."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

from streamreg.cli.report import counts_line, headline, number
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import LogSettings
from streamreg.job.run import Watcher
from streamreg_connectors.source import Status

log = logging.getLogger(__name__)

LOG_EVERY, DRAW_EVERY = 10.0, 0.2


@contextlib.contextmanager
def watching(settings: LogSettings, plain: bool) -> Iterator[Watcher]:
    if plain or settings.log_format == "json" or not sys.stderr.isatty():
        yield Watcher(_ProgressLog().show, LOG_EVERY)
        return
    from streamreg.cli.live import Display

    with Display() as display:
        yield Watcher(display.show, DRAW_EVERY)


class _ProgressLog:
    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None

    def show(self, snapshot: Snapshot, status: Status) -> None:
        now, read = time.monotonic(), snapshot.counts["read"]
        if self._last and read > self._last[1]:
            rate, scores = (read - self._last[1]) / (now - self._last[0]), headline(snapshot)
            share = "" if status.progress is None else f"{status.progress:.0%} read, "
            rolling = ", ".join(f"{name} {number(value)}" for name, value in scores.items())
            figures = {"events": snapshot.counts["events"], "rejected": snapshot.counts["rejected"], "rolling": scores}
            log.info(
                "%s%s, %.0f events/s; rolling %s",
                share,
                counts_line(snapshot),
                rate,
                rolling,
                extra={"figures": figures},
            )
        self._last = (now, read)
