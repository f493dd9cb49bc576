"""Which partitions a source reads and from where, kept in step with the cluster and with a checkpoint's position."""

import logging
from collections.abc import Mapping
from typing import NotRequired, TypedDict
from uuid import UUID

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.kafka.batches import Cursor
from streamreg_connectors.kafka.cluster import Cluster, Leader, PartitionId
from streamreg_connectors.kafka.fetcher import Gap, lost_tail
from streamreg_connectors.kafka.monitor import Topology
from streamreg_connectors.kafka.partition import ENDLESS, Partition
from streamreg_connectors.kafka.settings import LATEST, SCHEME, KafkaSettings, start_timestamp
from streamreg_connectors.source import Position

log = logging.getLogger(__name__)


class PartitionEntry(TypedDict):
    """A partition's entry in a stored position. The first three are its `Cursor`."""

    offset: int
    epoch: int
    start_epoch: NotRequired[int]
    topic_id: str | None
    first_partitions: int  # How many the topic had when it was begun. Any later one is read from its start.


def entries_of(position: Position) -> dict[PartitionId, PartitionEntry]:
    return {id: entry for name, entry in position.items() if (id := partition_named(name))}


def entry_name(id: PartitionId) -> str:
    return f"{SCHEME}/{id.topic}/{id.number}"


def partition_named(name: str) -> PartitionId | None:
    """None for another kind of source's entry."""
    topic, _, number = name.removeprefix(f"{SCHEME}/").rpartition("/")
    return PartitionId(topic, int(number)) if name.startswith(f"{SCHEME}/") and number.isdecimal() else None


class Assignment:
    def __init__(self, position: Position, kept: Position, settings: KafkaSettings, cluster: Cluster) -> None:
        """`position` may hold other shares' entries too. Those in `kept` are carried along unchanged."""
        self.partitions: list[Partition] = []
        """Replaced whole, as other threads read it."""
        self.gaps_skipped = 0
        self._stored = entries_of(position)
        self._kept = dict(kept)
        self._settings = settings
        self._start = start_timestamp(settings.start)
        self._cluster = cluster
        self._first_partitions = {id.topic: entry["first_partitions"] for id, entry in self._stored.items()}
        self._followed: Topology | None = None

    def follow(self, topology: Topology) -> bool:
        """Take on the partitions that are new. False if some leader did not say where to start; then none is taken."""
        if topology is self._followed:
            return True
        known = {p.id: p for p in self.partitions if not _is_remade(p.id, p.topic_id, topology)}
        stored = {id: entry for id, entry in self._stored.items() if not _is_remade(id, entry["topic_id"], topology)}
        outdated = ({p.id for p in self.partitions} - known.keys()) | (self._stored.keys() - stored.keys())
        remade = sorted({id.topic for id in outdated})
        for topic in remade:
            self._refuse_unless_skipping(*_remade_gap(topic))
        counts = {name: len(topic.leaders) for name, topic in topology.topics.items()}
        counts |= self._first_partitions | dict.fromkeys(remade, 0)
        new = {id: leader for id, leader in topology.leaders.items() if id not in known}
        if self._settings.until_end and self._followed:
            new = {id: leader for id, leader in new.items() if id.topic in remade}
        unbegun = {id: leader for id, leader in new.items() if id not in stored and id.number < counts[id.topic]}
        firsts = self._first_offsets(unbegun)
        ends = self._cluster.offsets(new, LATEST) if self._settings.until_end else dict.fromkeys(new, ENDLESS)
        if len(firsts) < len(unbegun) or len(ends) < len(new):
            return False
        for id in new:
            if entry := stored.get(id):
                cursor = Cursor(entry["offset"], entry["epoch"], entry.get("start_epoch", -1))
            else:
                cursor = _start_at(firsts.get(id, 0), new[id])
            known[id] = Partition(id, topology.topics[id.topic].id, cursor, ends[id])
        for topic in remade:
            self._skip(*_remade_gap(topic))
        for id in outdated:
            self._kept.pop(entry_name(id), None)
        self.partitions, self._stored = list(known.values()), stored
        self._first_partitions, self._followed = counts, topology
        for id in new.keys() & stored.keys():
            if known[id].handed.offset > known[id].end:  # It would count as finished before any fetch could tell.
                self.cross(lost_tail(known[id], known[id].end, new[id]))
        return True

    def cross(self, gap: Gap) -> None:
        old = gap.partition
        if old in self.partitions:
            self._skip(f"{old.id}: {gap.cause}", f"from offset {gap.resume_at}")
            new = Partition(old.id, old.topic_id, _start_at(gap.resume_at, gap.leader), old.end)
            new.checked_offset = gap.resume_at
            self.partitions = [new if partition is old else partition for partition in self.partitions]

    def position(self) -> Position:
        position = dict(self._kept)
        for partition in self.partitions:
            offset, epoch, start_epoch = partition.handed
            entry = position[entry_name(partition.id)] = PartitionEntry(
                offset=offset,
                epoch=epoch,
                topic_id=str(partition.topic_id) if partition.topic_id else None,
                first_partitions=self._first_partitions[partition.id.topic],
            )
            if start_epoch >= 0:
                entry["start_epoch"] = start_epoch
        return position

    def _first_offsets(self, leaders: Mapping[PartitionId, Leader]) -> dict[PartitionId, int]:
        # The end is asked for first, so that a record that comes between the two questions is not passed over.
        ends = self._cluster.offsets(leaders, LATEST) if self._start >= 0 else {}
        found = self._cluster.offsets(leaders, self._start)
        return {id: at if at >= 0 else ends[id] for id, at in found.items() if at >= 0 or id in ends}

    def _refuse_unless_skipping(self, cause: str, onward: str) -> None:
        if not self._settings.skip_gaps:
            raise UsageError(f"{cause}; give --skip-gaps to go on {onward}")

    def _skip(self, cause: str, onward: str) -> None:
        self._refuse_unless_skipping(cause, onward)
        self.gaps_skipped += 1
        log.warning("%s; going on %s, as --skip-gaps is given", cause, onward)


def _start_at(offset: int, leader: Leader) -> Cursor:
    """The leader's epoch is kept: it reveals a log that is later truncated below the offset and grows past it again."""
    return Cursor(offset, start_epoch=leader.epoch if offset else -1)


def _is_remade(id: PartitionId, topic_id: UUID | str | None, topology: Topology) -> bool:
    """Judged for each partition, as one share may have gone on to the new topic while another has not."""
    topic = topology.topics.get(id.topic)
    return bool(topic and topic.id and topic_id and str(topic.id) != str(topic_id))


def _remade_gap(topic: str) -> tuple[str, str]:
    cause = f"topic {quoted(topic, 250)} was deleted and made again, so what was unread of the old one is gone"
    return cause, "from the new one's start"
