"""Requests to a cluster's brokers, over kafka-python's connections and protocol classes."""

import contextlib
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from kafka import errors
from kafka.net import NetworkSelector
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

from streamreg_base.errors import UsageError, printable, quoted
from streamreg_connectors.kafka.channel import Channel
from streamreg_connectors.kafka.config import client_config
from streamreg_connectors.kafka.settings import PASSWORD_VARIABLE, Address, KafkaSettings
from streamreg_connectors.tls import TlsFiles

STOP_CHECK_SECONDS = 0.1
CROSS_CHECK_SECONDS = 5.0


class UnavailableError(Exception):
    """A request failed in a way that may pass."""


class PartitionId(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"partition {self.number} of topic {quoted(self.topic, 250)}"


class Leader(NamedTuple):
    address: Address | None
    epoch: int


class Topic(NamedTuple):
    id: UUID | None
    """None before Kafka 2.8."""
    leaders: Mapping[int, Leader]


class _BrokerView(NamedTuple):
    """The cluster as the broker at `address` knows it."""

    address: Address
    controller: Address
    brokers: Sequence[Address]
    topics: dict[str, Topic]

    def is_later_than(self, other: "_BrokerView") -> bool:
        return any(
            number not in known.leaders or leader.epoch > known.leaders[number].epoch
            for name, topic in self.topics.items()
            if (known := other.topics.get(name)) and known.id == topic.id
            for number, leader in topic.leaders.items()
        )


class Cluster:
    """Used by one thread, which does the I/O while it waits. Connections are made when needed."""

    def __init__(self, bootstrap: Iterable[Address], settings: KafkaSettings, stopped: Callable[[], bool]) -> None:
        self.config = client_config(settings)
        self.isolation = int(self.config["isolation_level"] == "read_committed")
        self.backoff = self.config["retry_backoff_ms"] / 1000
        self.contact: Address
        """The broker that last described the cluster."""
        self.controller: Address
        """The broker that makes topics. Under ZooKeeper no other will."""
        self._bootstrap = list(bootstrap)
        self._candidates = self._bootstrap
        self._settings = settings
        self._stopped = stopped
        self._net = NetworkSelector()
        self._channels: dict[Address, Channel] = {}
        self._has_answered = False
        self._cross_check_at = time.monotonic() + CROSS_CHECK_SECONDS

    def send(self, address: Address, request: Any, seconds: float) -> Any:
        """A future, which `wait` brings to its end."""
        if address not in self._channels:
            self._channels[address] = Channel(self._net, address, self._read_config)
        self._net.poll(0)  # Lets kafka-python first renew a login that fell due while nothing polled (KIP-368).
        return self._channels[address].send(request, seconds)

    def throttled_until(self) -> float:
        """When no broker's quota holds this client back any more, by the monotonic clock."""
        return max((channel.throttled_until for channel in self._channels.values()), default=0.0)

    def wait(self, futures: Iterable[Any], seconds: float) -> None:
        """Do I/O until one of the futures is done, the time is up, or the job stops."""
        futures, deadline = list(futures), time.monotonic() + seconds
        while not self._stopped() and not any(future.is_done for future in futures):
            left = max(0.0, deadline - time.monotonic())
            self._net.poll(1000 * min(left, STOP_CHECK_SECONDS))
            self._net.drain()
            if not left:
                break

    def call(self, address: Address, request: Any, seconds: float | None = None) -> Any:
        future = self.send(address, request, seconds or self.config["socket_connection_setup_timeout_ms"] / 1000)
        self.wait([future], math.inf)
        if not future.is_done:
            raise UnavailableError(f"{address}: no answer")
        if not future.succeeded():
            if not self._has_answered:
                _refuse_if_misconfigured(address, future.exception, self._settings.broker_tls())
            raise UnavailableError(f"{address}: {printable(str(future.exception))}") from future.exception
        self._has_answered = True
        return future.value

    def topics(self, names: Sequence[str]) -> dict[str, Topic]:
        """Those of the topics that exist, from the first broker that answers."""
        failures = []
        for address in self._candidates:
            try:
                view = self._cross_checked(self._view(address, names), names)
            except UnavailableError as error:
                failures.append(str(error))
                continue
            self.contact, self.controller = view.address, view.controller
            self._candidates = list(dict.fromkeys([view.address, *view.brokers, *self._bootstrap]))
            return view.topics
        raise UnavailableError("; ".join(failures[:3]))

    def offsets(self, leaders: Mapping[PartitionId, Leader], timestamp: int) -> dict[PartitionId, int]:
        """The first offset at or after the time, or -1 if there is none. Leaves out partitions that give no answer."""
        asked: dict[Address, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for (topic, number), leader in leaders.items():
            if leader.address:
                query = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition(
                    partition_index=number, current_leader_epoch=leader.epoch, timestamp=timestamp
                )
                asked[leader.address][topic].append(query)
        found = {}
        for address, topics in asked.items():
            request = ListOffsetsRequest(
                replica_id=-1, isolation_level=self.isolation, topics=list(topics.items()), max_version=7
            )
            with contextlib.suppress(UnavailableError):
                for answered in self.call(address, request).topics:
                    for answer in answered.partitions:
                        if not answer.error_code:
                            found[PartitionId(answered.name, answer.partition_index)] = answer.offset
        return found

    def close(self) -> None:
        channels, self._channels = self._channels, {}
        for channel in channels.values():
            channel.close()
        self._net.close()

    def _read_config(self) -> dict[str, Any]:
        with contextlib.suppress(UsageError):  # Picks up rotated secrets; half-written ones fail as an outage.
            self.config = client_config(self._settings)
        return self.config

    def _view(self, address: Address, names: Sequence[str]) -> _BrokerView:
        wanted = [MetadataRequest.MetadataRequestTopic(name=name) for name in names]
        response = self.call(address, MetadataRequest(topics=wanted, allow_auto_topic_creation=False))
        brokers = {broker.node_id: Address(broker.host, broker.port) for broker in response.brokers}
        if not brokers:
            raise UnavailableError(f"{address}: no broker is ready")
        controller = brokers.get(response.controller_id, address)
        return _BrokerView(address, controller, list(brokers.values()), dict(_described(response.topics, brokers)))

    def _cross_checked(self, view: _BrokerView, names: Sequence[str]) -> _BrokerView:
        """A broker that is cut off from its cluster goes on answering as before, so now and then another is asked."""
        others = [address for address in view.brokers if address != view.address]
        if others and time.monotonic() >= self._cross_check_at:
            self._cross_check_at = time.monotonic() + CROSS_CHECK_SECONDS
            with contextlib.suppress(UnavailableError):
                if (other := self._view(random.choice(others), names)).is_later_than(view):
                    return other
        return view


def _described(topics: Iterable[Any], brokers: Mapping[int, Address]) -> Iterable[tuple[str, Topic]]:
    for topic in topics:
        if topic.error_code == errors.TopicAuthorizationFailedError.errno:
            raise UsageError(
                f"this user may not use topic {quoted(topic.name, 250)}; check the login, and that an ACL allows it "
                "Read on a topic that it reads and Write on one that it writes"
            )
        if not topic.error_code:
            leaders = {p.partition_index: Leader(brokers.get(p.leader_id), p.leader_epoch) for p in topic.partitions}
            yield topic.name, Topic(topic.topic_id, leaders)


def _refuse_if_misconfigured(address: Address, error: Exception, tls: TlsFiles) -> None:
    """Only asked before the first answer. Later the options are known to be right, and any failure is an outage."""
    if isinstance(error, errors.SaslAuthenticationFailedError):
        advice = f"check --kafka-user, and ${PASSWORD_VARIABLE} or --kafka-password-file"
    elif isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
        advice = "check --kafka-sasl, and that this port takes SASL"
    elif tls_advice := tls.advice(error):
        advice = tls_advice
    elif isinstance(error, errors.InvalidReceiveError):
        advice = "check that this is a Kafka port, and whether it needs --kafka-tls"
    elif isinstance(error, ValueError | errors.KafkaConfigurationError | errors.IncompatibleBrokerVersion):
        advice = "check --kafka-option, and that this is a broker's port"
    else:
        return
    raise UsageError(f"cannot connect to Kafka at {address} ({printable(str(error))}); {advice}")
