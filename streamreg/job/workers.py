"""Wires up and runs a learning job on Ray workers."""

import dataclasses
import functools
import importlib.util
import logging
import threading
from collections.abc import Callable, Sequence

from streamreg.cluster.pace import Pace
from streamreg.cluster.settings import ClusterSettings
from streamreg.engine.commit import EVENTS
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.settings import BatchSettings, CheckpointSettings
from streamreg.engine.snapshot import Snapshot
from streamreg.job.endpoints import checkpoint_path
from streamreg.job.options import Options
from streamreg.job.run import Watcher, run_job
from streamreg.job.wiring import Wiring
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError
from streamreg_base.options import flag
from streamreg_connectors.source import Source

log = logging.getLogger(__name__)

_JOINED = "an event and its late label may reach different workers"
_CHOSEN = "each worker would choose its own from the events that it sees; --cross and --poly do work"
REFUSED = {
    "id": f"{_JOINED}; leave the column out with --ignore",
    **dict.fromkeys(("labels", "hold_events", "hold_for", "expired_label"), _JOINED),
    **dict.fromkeys(("labels_unwrap", "labels_derive", "labels_where"), _JOINED),
    **dict.fromkeys(("by", "max_keys", "key_memory", "key_categories"), "the models of the keys are not merged"),
    **dict.fromkeys(("bins", "expand"), _CHOSEN),
    **dict.fromkeys(("unique", "max_unique"), "an event and its repeat may reach different workers"),
    **dict.fromkeys(("lag", "rolling", "max_history"), "no worker sees all the earlier events"),
    "label_delay": "no worker sees the events in their order",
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
    count, (seconds, events) = cluster.workers or 1, options[CheckpointSettings].interval
    with Wiring(location, options, stop, checkpoint_path(location, options)) as wiring:
        wiring.events.check_shareable(count)
        committer, publishers = wiring.start(reads=False)
        trainer, roles, group = committer.trainer, tuple(committer.outputs.sinks), committer.progress.group
        sources = [functools.partial(wiring.events.source, group, (index, count)) for index in range(count)]
        setups = [Setup(source, trainer.metrics, roles, bool(trainer.drift)) for source in sources]
        pool = wiring.enter_context(actors(cluster.ray, setups))
        log.info("Learning with %d Ray workers %s.", count, f"at {cluster.ray}" if cluster.ray else "on this machine")
        publishers += [watcher.publisher(lambda: driver.status()) for watcher in watchers]
        pace = Pace(min(cluster.merge_every, seconds), events, int(min(options[BatchSettings].batch_size, events)))
        driver = Driver(Housekeeping(committer, publishers), pool, pace)
        wiring.statuses[EVENTS] = driver.status
        driver.run(stop)
        snapshot = wiring.final_snapshot(committer)
        return dataclasses.replace(snapshot, measures=[*snapshot.measures, *driver.status().measures])


def refuse_unsupported(options: Options) -> None:
    for name in options.changed(REFUSED):
        raise UsageError(f"{flag(name)} does not go with --workers: {REFUSED[name]}")
    if any(own.mini_batch > 1 for own in options.challengers().values()):
        raise UsageError(f"a --challenger with --mini-batch does not go with --workers: {REFUSED['mini_batch']}")
    if any(own.model == "local" for own in (options[ModelSettings], *options.challengers().values())):
        raise UsageError("--model local does not go with --workers: it has no weights to merge")
    if importlib.util.find_spec("ray") is None:
        raise UsageError("--workers needs Ray, which is an extra: pip install 'streamreg[ray]'")
