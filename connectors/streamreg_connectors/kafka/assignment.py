"""Which partitions a source reads and from where, kept in step with the cluster and with a checkpoint's position."""

import logging
from collections.abc import Mapping

from streamreg_connectors.errors import UsageError, quoted
from streamreg_connectors.kafka.batches import Cursor
from streamreg_connectors.kafka.cluster import Cluster, Leader, PartitionId
from streamreg_connectors.kafka.fetcher import Gap, lost_tail
from streamreg_connectors.kafka.monitor import Layout
from streamreg_connectors.kafka.partition import ENDLESS, Partition
from streamreg_connectors.kafka.settings import EARLIEST, LATEST, SCHEME, KafkaSettings, start_timestamp
from streamreg_connectors.source import Position

log = logging.getLogger(__name__)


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
        self._stored = {id: entry for name, entry in position.items() if (id := partition_named(name))}
        self._kept = dict(kept)
        self._settings = settings
        self._start = start_timestamp(settings.start)
        self._cluster = cluster
        self._begun = {id.topic for id in self._stored}
        self._followed: Layout | None = None

    def follow(self, layout: Layout) -> bool:
        """Take on the partitions that are new. False if some leader did not say where to start; then none is taken."""
        if layout is self._followed:
            return True
        remade = self._remade(layout)
        known = {p.id: p for p in self.partitions if p.id.topic not in remade}
        stored = {id: entry for id, entry in self._stored.items() if id.topic not in remade}
        new = {id: leader for id, leader in layout.leaders.items() if id not in known}
        if self._settings.until_end and self._followed:
            new = {id: leader for id, leader in new.items() if id.topic in remade}
        fresh = {id: leader for id, leader in new.items() if id not in stored}
        # In a topic that was begun, a new partition's events all came after the start.
        late = {id: leader for id, leader in fresh.items() if id.topic in self._begun}
        firsts = self._first_offsets(late, EARLIEST)
        firsts |= self._first_offsets({id: leader for id, leader in fresh.items() if id not in late}, self._start)
        ends = self._cluster.offsets(new, LATEST) if self._settings.until_end else dict.fromkeys(new, ENDLESS)
        if len(firsts) < len(fresh) or len(ends) < len(new):
            return False
        for id in new:
            cursor = Cursor(firsts[id]) if id in fresh else Cursor(stored[id]["offset"], stored[id]["epoch"])
            known[id] = Partition(id, layout.topics[id.topic].id, cursor, ends[id])
        for topic in remade:
            self._skip(f"topic {quoted(topic, 250)} was deleted and made again", "from its start")
        for id in self._stored.keys() - stored.keys():
            self._kept.pop(entry_name(id), None)
        self.partitions, self._stored, self._followed = list(known.values()), stored, layout
        self._begun.update(layout.topics)
        for id in new.keys() - fresh.keys():
            if known[id].handed.offset > known[id].end:  # It would count as finished before any fetch could tell.
                self.cross(lost_tail(known[id], known[id].end))
        return True

    def cross(self, gap: Gap) -> None:
        old = gap.partition
        if old in self.partitions:
            self._refuse_unless_skipping(f"{old.id}: {gap.cause}", f"from offset {gap.resume_at}")
            self._skip(f"{old.id}: {gap.cause}", f"from offset {gap.resume_at}")
            new = Partition(old.id, old.topic_id, Cursor(gap.resume_at), old.end)
            self.partitions = [new if partition is old else partition for partition in self.partitions]

    def position(self) -> Position:
        position = dict(self._kept)
        for partition in self.partitions:
            offset, epoch = partition.handed
            topic_id = partition.topic_id and str(partition.topic_id)
            position[entry_name(partition.id)] = {"offset": offset, "epoch": epoch, "topic_id": topic_id}
        return position

    def _remade(self, layout: Layout) -> set[str]:
        seen = {(id.topic, entry["topic_id"]) for id, entry in self._stored.items()}
        seen |= {(p.id.topic, p.topic_id and str(p.topic_id)) for p in self.partitions}
        now = {name: str(topic.id) for name, topic in layout.topics.items() if topic.id}
        remade = {name for name, topic_id in seen if topic_id and now.get(name, topic_id) != topic_id}
        for name in sorted(remade):
            cause = f"topic {quoted(name, 250)} was deleted and made again, so what was unread of the old one is gone"
            self._refuse_unless_skipping(cause, "from the new one's start")
        return remade

    def _first_offsets(self, leaders: Mapping[PartitionId, Leader], timestamp: int) -> dict[PartitionId, int]:
        # The end is asked for first, so that a record that comes between the two questions is not passed over.
        ends = self._cluster.offsets(leaders, LATEST) if timestamp >= 0 else {}
        found = self._cluster.offsets(leaders, timestamp)
        return {id: at if at >= 0 else ends[id] for id, at in found.items() if at >= 0 or id in ends}

    def _refuse_unless_skipping(self, cause: str, onward: str) -> None:
        if not self._settings.skip_gaps:
            raise UsageError(f"{cause}; give --skip-gaps to go on {onward}")

    def _skip(self, cause: str, onward: str) -> None:
        self.gaps_skipped += 1
        log.warning("%s; going on %s, as --skip-gaps is given", cause, onward)
