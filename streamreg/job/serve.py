"""A read-only replica: serves a checkpoint, and each newer one as it comes."""

import dataclasses
import logging
import math
import threading
import time
from pathlib import Path

from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import Options
from streamreg.job.wiring import serving
from streamreg.server.view import View
from streamreg.storage.folder import kept, read
from streamreg_base.errors import UsageError
from streamreg_base.measures import Measure

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
_AGE_STEP = 3
"""The served θ is worked out again each time that its age has grown so many times over."""


class Replica:
    """A checkpoint, whose θ moves from the live one to the lasting one as events come that it has not seen."""

    def __init__(self, path: Path) -> None:
        tree = read(path)
        snapshot, self._saved_at = Snapshot.from_checkpoint(tree), tree.get("time", math.nan)
        saved = Measure("replica_timestamp_seconds", "When the served checkpoint was saved.", self._saved_at)
        self._snapshot = dataclasses.replace(snapshot, measures=[*snapshot.measures, saved])
        self._rate, self._age = _rate(path), -math.inf

    def aged(self, now: float) -> Snapshot | None:
        """The snapshot to serve now, or None if the last one is still close enough."""
        age = max(now - self._saved_at, 0) * self._rate
        age = age if math.isfinite(age) else math.inf
        if age <= _AGE_STEP * self._age + 1:
            return None
        self._age, model = age, self._snapshot.model
        if age == math.inf:
            return self._snapshot
        model.set_age(age)
        return dataclasses.replace(self._snapshot, model=model.for_serving())


def serve_job(checkpoint: str, options: Options, stop: threading.Event) -> None:
    path = Path(checkpoint)
    version, replica = _version(path), Replica(path)
    with serving(options, True, View(replica=True)) as show:
        if show is None:
            raise UsageError("`serve` has nothing to do with --listen off")
        while True:
            if snapshot := replica.aged(time.time()):
                show(snapshot)
            if stop.wait(POLL_SECONDS):
                return
            if version != (version := _version(path)):
                try:
                    replica = Replica(path)
                except (UsageError, OSError) as error:
                    log.error("Still serving the earlier model: %s", error)


def _rate(path: Path) -> float:
    """The events that the job learned in a second, between its last checkpoints. NaN if there is no telling."""
    saved = kept(path) if path.is_dir() else []
    for earlier in saved[1:]:
        events, seconds = saved[0].events - earlier.events, (saved[0].time - earlier.time).total_seconds()
        if events > 0 and seconds > 0:
            return events / seconds
    return math.nan


def _version(path: Path) -> object:
    try:
        return kept(path)[:1] if path.is_dir() else (path.stat().st_ino, path.stat().st_mtime_ns)
    except OSError:
        return None
