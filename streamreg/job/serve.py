"""A read-only replica: serves a checkpoint, and each newer one as it comes."""

import dataclasses
import logging
import threading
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


def serve_job(checkpoint: str, options: Options, stop: threading.Event) -> None:
    path = Path(checkpoint)
    version = _version(path)
    first = _load(path)
    with serving(options, True, View(replica=True)) as show:
        if show is None:
            raise UsageError("`serve` has nothing to do with --listen off")
        show(first)
        del first  # It may be large, and is soon replaced.
        while not stop.wait(POLL_SECONDS):
            if version != (version := _version(path)):
                try:
                    show(_load(path))
                except (UsageError, OSError) as error:
                    log.error("Still serving the earlier model: %s", error)


def _load(path: Path) -> Snapshot:
    tree = read(path)
    snapshot = Snapshot.from_checkpoint(tree)
    saved = Measure(
        "replica_timestamp_seconds", "When the served checkpoint was saved.", tree.get("time", float("nan"))
    )
    return dataclasses.replace(snapshot, measures=[*snapshot.measures, saved])


def _version(path: Path) -> object:
    try:
        return kept(path)[:1] if path.is_dir() else (path.stat().st_ino, path.stat().st_mtime_ns)
    except OSError:
        return None
