"""Wires up and runs a learning job on Ray workers."""

import dataclasses
import functools
import importlib.util
import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from streamreg.cluster.settings import ClusterSettings
from streamreg.engine.commit import LABELS
from streamreg.engine.housekeeping import Housekeeping
from streamreg.engine.outputs import DEAD_LETTER
from streamreg.engine.settings import BatchSettings, CheckpointSettings, LabelSettings, UniqueSettings
from streamreg.engine.snapshot import Snapshot
from streamreg.features.settings import FeatureSettings
from streamreg.job.endpoints import checkpoint_path
from streamreg.job.options import Options
from streamreg.job.run import Watcher, run_job
from streamreg.job.wiring import Wiring
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import flag
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.source import Source

log = logging.getLogger(__name__)

REFUSED = {
    "label_delay": "no worker sees the events in their order",
    "trees": "each worker would grow its own",
    "mini_batch": "a merge would come in the middle of a mini-batch",
    "auto_promote": "no worker sees all the losses; compare the models in /metrics, and use `streamreg promote`",
}
"""The options that must stay at their defaults, and why."""


def job_for(options: Options) -> Callable[..., Snapshot]:
    return run_job if options[ClusterSettings].workers is None else run_workers


def run_workers(
    location: str | Source, options: Options, stop: threading.Event, watchers: Sequence[Watcher] = ()
) -> Snapshot:
    """As `run_job`. This process holds the checkpoint and the server; the workers read and learn."""
    from streamreg.cluster.actors import actors
    from streamreg.cluster.driver import Driver
    from streamreg.cluster.pace import Pace
    from streamreg.cluster.worker import Setup
    from streamreg.engine.handover import DriverPartitions

    _refuse_unsupported(options)
    cluster = options[ClusterSettings]
    count, (seconds, events) = cluster.workers or 1, options[CheckpointSettings].interval
    with Wiring(location, options, stop, checkpoint_path(location, options)) as wiring:
        wiring.events.check_shareable(count)
        if options[FeatureSettings].id is not None or LABELS in wiring.source_endpoints:
            _check_partitioned_alike(wiring.source_endpoints, stop)
        committer, publishers = wiring.start(reads=False)
        trainer, groups = committer.trainer, wiring.groups(committer.progress)
        partitions = DriverPartitions(trainer, count)
        # Dead letters are few, and each is written once if the driver does it.
        sinks = {
            role: functools.partial(own.sink, False) if own.takes_many_writers and role != DEAD_LETTER else None
            for role, own in wiring.sink_endpoints.items()
        }
        settings = trainer.metrics, options[LabelSettings], options[UniqueSettings], bool(trainer.drift)
        setups = [Setup(_shares(wiring, groups, (index, count)), {**sinks}, *settings) for index in range(count)]
        pool = wiring.enter_context(actors(cluster.ray, setups))
        log.info("Learning with %d Ray workers %s.", count, f"at {cluster.ray}" if cluster.ray else "on this machine")
        publishers += [watcher.publisher(lambda: driver.status()) for watcher in watchers]
        pace = Pace(min(cluster.merge_every, seconds), events, int(min(options[BatchSettings].batch_size, events)))
        driver = Driver(Housekeeping(committer, publishers), partitions, pool, pace, wiring.source_endpoints)
        roles = [*wiring.source_endpoints, *(role for role, make in sinks.items() if make)]
        wiring.statuses = wiring.statuses | {role: functools.partial(driver.status, role) for role in roles}
        driver.run(stop)
        snapshot = wiring.final_snapshot(committer)
        return dataclasses.replace(snapshot, measures=[*snapshot.measures, *driver.status().measures])


def _shares(wiring: Wiring, groups: Mapping[str, str], share: tuple[int, int]) -> dict[str, Callable[[], Source]]:
    endpoints = wiring.source_endpoints.items()
    return {role: functools.partial(own.source, groups.get(role), share) for role, own in endpoints}


def _check_partitioned_alike(sources: Mapping[str, Endpoint], stop: threading.Event) -> None:
    """An event and its label reach one worker only if their partitions have one number."""
    if LABELS in sources and not all(own.has_partitions for own in sources.values()):
        raise UsageError(
            "--labels goes with --workers only if the events and the labels are both in Kafka topics. Of files, a "
            "worker joins the labels that are in the same file as their events"
        )
    counts = {topic: count for own in sources.values() for topic, count in own.partition_counts(stop).items()}
    if len(set(counts.values())) > 1:
        fewest, most = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        raise UsageError(
            f"--id with --workers needs topics that are partitioned alike, but {quoted(most, 250)} has "
            f"{counts[most]} partitions and {quoted(fewest, 250)} has {counts[fewest]}. Copy one to a topic with as "
            "many partitions as the other, keyed by the id, or run without --workers"
        )


def _refuse_unsupported(options: Options) -> None:
    for name in options.changed(REFUSED):
        raise UsageError(f"{flag(name)} does not go with --workers: {REFUSED[name]}")
    for name in options.changed(("lag", "rolling")) if options[FeatureSettings].by is None else ():
        raise UsageError(
            f"{flag(name)} does not go with --workers unless --by names the key that the events are partitioned by: "
            "no worker sees all the earlier events"
        )
    challengers = options.challengers().values()
    if any(own.mini_batch > 1 for own in challengers):
        raise UsageError(f"a --challenger with --mini-batch does not go with --workers: {REFUSED['mini_batch']}")
    if any(own.trees for own in challengers):
        raise UsageError(f"a --challenger with --trees does not go with --workers: {REFUSED['trees']}")
    if any(own.model == "local" for own in (options[ModelSettings], *challengers)):
        raise UsageError("--model local does not go with --workers: it has no weights to merge")
    features = options[FeatureSettings]
    if options[ModelSettings].task == "binary" and features.offset is not None and not features.classes:
        raise UsageError(
            "--offset with --workers needs --classes, negative then positive: a worker that has met only one class "
            "cannot tell whose log-odds the offset is"
        )
    if importlib.util.find_spec("ray") is None:
        raise UsageError("--workers needs Ray, which is an extra: pip install 'streamreg[ray]'")
