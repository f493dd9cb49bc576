"""Wires up and runs a learning job on Ray workers."""

import dataclasses
import functools
import importlib.util
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from streamreg.cluster.pace import Pace
from streamreg.cluster.settings import ClusterSettings
from streamreg.engine.commit import EVENTS, Committer
from streamreg.engine.settings import BatchSettings, CheckpointSettings
from streamreg.engine.snapshot import Snapshot
from streamreg.job.endpoints import make_source
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.resume import prepare
from streamreg.job.run import Watcher, run_job
from streamreg.job.wiring import Wiring, checkpoint_path
from streamreg.learners.settings import ModelSettings
from streamreg.server.view import View
from streamreg_base.errors import UsageError
from streamreg_base.options import fields, flag
from streamreg_connectors.files.source import FileSource
from streamreg_connectors.source import Source, Status

log = logging.getLogger(__name__)

_JOINED = "an event and its late label may reach different workers"
_CHOSEN = "each worker would choose its own from the events that it sees; --cross and --poly do work"
REFUSED = {
    "id": f"{_JOINED}; leave the column out with --ignore",
    **dict.fromkeys(("labels", "hold_events", "hold_for", "expired_label"), _JOINED),
    **dict.fromkeys(("by", "max_keys", "key_memory", "key_categories"), "the models of the keys are not merged"),
    **dict.fromkeys(("bins", "expand"), _CHOSEN),
    **dict.fromkeys(("unique", "max_unique"), "an event and its repeat may reach different workers"),
    "mini_batch": "a merge would come in the middle of a mini-batch",
    "auto_promote": "no worker sees all the losses; compare the models in /metrics, and use `streamreg promote`",
}
"""The options that must stay at their defaults, and why."""


def job_for(options: Options) -> Callable[..., Snapshot]:
    return run_job if options[ClusterSettings].workers is None else run_workers


def run_workers(
    location: str | Source, options: Options, stop: threading.Event, watchers: Sequence[Watcher] = ()
) -> Snapshot:
    """As `run_job`. This process holds the checkpoint, the sinks and the server; the workers read and learn."""
    from streamreg.cluster.actors import actors
    from streamreg.cluster.driver import Driver
    from streamreg.cluster.worker import Setup

    refuse_unsupported(options)
    cluster = options[ClusterSettings]
    source, count = _shareable(location, options), cluster.workers or 1
    with Wiring(location, options, stop, checkpoint_path(location, options)) as wiring:
        folder, view = wiring.folder(), View()
        view.statuses = lambda: [(EVENTS, Status(ready=False))]
        publishers = wiring.serve(view)
        trainer, progress = prepare(options, folder, wiring.endless)
        outputs = wiring.outputs()
        sinks = outputs.sinks
        seconds, events = interval = options[CheckpointSettings].interval
        committer = Committer(trainer, progress, {}, outputs, folder, interval)
        wiring.begin(trainer, progress, outputs, committer, publishers)

        of_share = (
            source.for_share
            if isinstance(source, FileSource)
            else functools.partial(make_source, location, options, progress.group)
        )
        setups = [
            Setup(functools.partial(of_share, (index, count)), trainer.metrics, tuple(sinks), bool(trainer.drift))
            for index in range(count)
        ]
        pool = wiring.enter_context(actors(cluster.ray, setups))
        log.info("Learning with %d Ray workers %s.", count, f"at {cluster.ray}" if cluster.ray else "on this machine")
        publishers += [watcher.publisher(lambda: driver.status()) for watcher in watchers]
        pace = Pace(min(cluster.merge_every, seconds), events, int(min(options[BatchSettings].batch_size, events)))
        driver = Driver(trainer, progress, outputs, committer, publishers, pool, pace)
        view.statuses = lambda: [(EVENTS, driver.status()), *((role, sink.status()) for role, sink in sinks.items())]
        driver.lead(stop)
        wiring.refuse_nothing(trainer)
        snapshot = Snapshot.of(trainer, progress.positions)
        return dataclasses.replace(snapshot, measures=[*snapshot.measures, *driver.status().measures])


def refuse_unsupported(options: Options) -> None:
    for group in RUN_GROUPS:
        for field in fields(group):
            if field.name in REFUSED and getattr(options[group], field.name) != field.default:
                raise UsageError(f"{flag(field.name)} does not go with --workers: {REFUSED[field.name]}")
    if any(own.mini_batch > 1 for own in options.challengers().values()):
        raise UsageError(f"a --challenger with --mini-batch does not go with --workers: {REFUSED['mini_batch']}")
    if any(own.model == "local" for own in (options[ModelSettings], *options.challengers().values())):
        raise UsageError("--model local does not go with --workers: it has no weights to merge")
    if importlib.util.find_spec("ray") is None:
        raise UsageError("--workers needs Ray, which is an extra: pip install 'streamreg[ray]'")


def _shareable(location: str | Source, options: Options) -> Source:
    source = make_source(location, options)
    if not isinstance(location, str) or (isinstance(source, FileSource) and source.is_pipe):
        raise UsageError("--workers needs files or a topic, which can be shared out and read again; a pipe cannot")
    if Path(location).is_file() and options[ClusterSettings].workers != 1:
        log.warning("A file is read by one worker, so the others will be idle. Split it, and name the folder.")
    return source
