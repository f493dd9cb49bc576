"""Watches the cluster and tells the consumer group its offsets, on a thread that a full pipeline cannot hold up."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kafka import errors
from kafka.protocol.consumer import OffsetCommitRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from streamreg_base.errors import quoted
from streamreg_connectors.kafka.cluster import Cluster, Leader, PartitionId, Topic, UnavailableError
from streamreg_connectors.kafka.settings import LATEST, Address, KafkaSettings, KafkaUrl
from streamreg_connectors.outage import Outage

log = logging.getLogger(__name__)

PROBE_SECONDS = 2.0
CLOSE_SECONDS = 5.0
FAILURES_FOR_OUTAGE = 20
"""A cluster's first commit fails several times while the topic for offsets is made."""


class Topology(NamedTuple):
    """A source's topics, as the cluster last described them."""

    topics: Mapping[str, Topic]
    leaders: Mapping[PartitionId, Leader]
    """Of this source's share of the partitions."""


class Monitor:
    """Other threads read its attributes, each of which is replaced whole."""

    def __init__(
        self, url: KafkaUrl, settings: KafkaSettings, group: str | None, owns: Callable[[PartitionId], bool]
    ) -> None:
        self.topology: Topology | None = None
        self.ends: Mapping[PartitionId, int] = {}
        """Of the partitions that answered the last probe."""
        self.reachable = False
        self.failure: Exception | None = None
        self.probed = threading.Event()
        self._url = url
        self._group = group
        self._owns = owns
        self._wanted: Mapping[PartitionId, int] = {}
        self._committed: Mapping[PartitionId, int] = self._wanted
        self._commit_failures = 0
        self._commit_outage = Outage(log, f"telling the group {quoted(group or '', 250)} its offsets")
        self._outage = Outage(log, "reaching Kafka")
        self._wake, self._closing, self._abort = threading.Event(), threading.Event(), threading.Event()
        self._cluster = Cluster(url.brokers, settings, self._abort.is_set)
        self._thread = threading.Thread(target=self._run, name="kafka-monitor", daemon=True)
        self._thread.start()

    def refresh(self) -> None:
        self._wake.set()

    def commit(self, offsets: Mapping[PartitionId, int]) -> None:
        if self._group and offsets:
            self._wanted = offsets
            self._wake.set()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        if self.reachable and self._wanted is not self._committed:
            self._thread.join(CLOSE_SECONDS)
        self._abort.set()
        self._thread.join(1)

    def _run(self) -> None:
        try:
            while not self._abort.is_set() and not (self._closing.is_set() and self._wanted is self._committed):
                self._wake.clear()
                self._probe()
                if self.reachable and self._wanted is not self._committed:
                    self._commit(self._wanted)
                if not self.reachable or 0 < self._commit_failures < FAILURES_FOR_OUTAGE:
                    self._abort.wait(self._cluster.backoff)
                elif not self._closing.wait(self._cluster.backoff):
                    self._wake.wait(PROBE_SECONDS)
                elif self._commit_failures:  # The group has long refused, so the exit does not wait for it.
                    break
        except Exception as error:  # The source raises it on its own thread.
            self.failure = error
        finally:
            self.probed.set()
            self._cluster.close()

    def _probe(self) -> None:
        try:
            topics = self._cluster.topics(self._url.topics)
        except UnavailableError as error:
            self.reachable, self.ends = False, {}
            if not self._abort.is_set():
                self._outage.report(f"{error} (is the broker up? does it need --kafka-tls or --kafka-sasl?)")
            return
        self._outage.end()
        if self.topology is None or topics != self.topology.topics:
            leaders = {PartitionId(name, n): at for name, topic in topics.items() for n, at in topic.leaders.items()}
            self.topology = Topology(topics, {id: leader for id, leader in sorted(leaders.items()) if self._owns(id)})
        self.reachable = True
        self.ends = self._cluster.offsets(self.topology.leaders, LATEST)
        self.probed.set()

    def _commit(self, offsets: Mapping[PartitionId, int]) -> None:
        topics = defaultdict(list)
        for (topic, number), offset in offsets.items():
            topics[topic].append(
                OffsetCommitRequest.OffsetCommitRequestTopic.OffsetCommitRequestPartition(
                    partition_index=number, committed_offset=offset, committed_metadata=""
                )
            )
        try:
            found = self._cluster.call(self._cluster.contact, FindCoordinatorRequest(key=self._group, max_version=3))
            codes = [found.error_code]
            if not found.error_code:
                # Without a member or a generation: the source never joins the group.
                request = OffsetCommitRequest(group_id=self._group, topics=list(topics.items()), max_version=8)
                response = self._cluster.call(Address(found.host, found.port), request)
                codes = [answer.error_code for topic in response.topics for answer in topic.partitions]
            if errors.GroupAuthorizationFailedError.errno in codes:
                self._commit_failures += FAILURES_FOR_OUTAGE  # Quick retries would not help, and would delay the exit.
                raise UnavailableError("no ACL allows this user Read on the group")
            if any(codes):
                raise UnavailableError(errors.for_code(next(filter(None, codes))).__name__)
        except UnavailableError as error:
            self._commit_failures += 1
            if self._commit_failures >= FAILURES_FOR_OUTAGE:
                self._commit_outage.report(f"{error}; only lag tools are affected")
        else:
            self._committed, self._commit_failures = offsets, 0
            self._commit_outage.end()
