"""A real Apache Kafka broker for tests and benchmarks, run by deploy/kafka/local-broker.

The `broker` fixture is shared by the whole session: make topics with `broker.topic()`, and never stop it. A test that
kills a broker makes its own `Broker`.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

LOCAL_BROKER = Path(__file__).resolve().parents[1] / "deploy" / "kafka" / "local-broker"


def require(*programs):
    """Skip without these programs; in CI, fail."""
    if missing := [program for program in programs if not shutil.which(program)]:
        reason = f"these tests need {' and '.join(missing)} on the PATH"
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


def jars():
    return subprocess.run([LOCAL_BROKER, "--fetch"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


class Broker:
    """As a context manager, it starts on entry and is killed on exit. `properties` go into server.properties."""

    def __init__(self, folder, properties=(), environment=()):
        require("java", "mvn")
        self.folder = Path(folder)
        self.port = free_port()
        self.controller_port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.properties = {"log.cleaner.backoff.ms": 200, "log.initial.task.delay.ms": 0, **dict(properties)}
        self.environment = {"KAFKA_CONTROLLER_PORT": str(self.controller_port), **dict(environment)}
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    def peer(self, folder):
        """A second broker, node 2, that joins this one's cluster when started."""
        peer = Broker(folder)
        peer.environment = self.environment
        peer.properties |= {"process.roles": "broker", "node.id": 2, "listeners": f"PLAINTEXT://{peer.address}"}
        return peer

    def start(self):
        """Returns once the broker serves. After `kill`, it comes back on the same port with the same data."""
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "broker.log"
        command = [LOCAL_BROKER, str(self.port), self.folder, *(f"{k}={v}" for k, v in self.properties.items())]
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | self.environment)

        def serving():
            assert self.process.poll() is None, f"the broker stopped:\n{log.read_text()[-4000:]}"
            with contextlib.suppress(OSError, KafkaError):
                socket.create_connection(("127.0.0.1", self.port)).close()
                with self.admin() as admin:
                    return self.port in [node["port"] for node in admin.describe_cluster()["brokers"]]

        try:
            eventually(serving, 300)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def url(self, *topics):
        return f"kafka://{self.address}/{','.join(topics)}"

    def admin(self):
        return contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address))

    def producer(self, **config):
        return contextlib.closing(KafkaProducer(bootstrap_servers=self.address, **config))

    def topic(self, partitions=1, name=None, configs=(), replicas=None):
        """Make a topic and return its name. `replicas` lists each partition's nodes, the leader first."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        layout = {"assignments": dict(enumerate(replicas))} if replicas else {"num_partitions": partitions}
        with self.admin() as admin:
            admin.create_topics({name: {**layout, "configs": dict(configs)}}, wait_for_metadata=True)
        return name

    def produce(self, topic, values, partition=None, timestamps=None, keys=None):
        """Append dicts (as JSON), bytes or None. Without `partition` they are dealt to all partitions in turn."""
        with self.producer(linger_ms=20) as producer:
            count = len(producer.partitions_for(topic))
            sent = [
                producer.send(
                    topic,
                    json.dumps(value).encode() if isinstance(value, dict) else value,
                    key=keys[i] if keys else b"" if value is None else None,
                    partition=i % count if partition is None else partition,
                    timestamp_ms=timestamps[i] if timestamps else None,
                )
                for i, value in enumerate(values)
            ]
            producer.flush()
            for future in sent:
                future.get()

    def records(self, topic):
        """Every committed record, as kafka-python's own consumer reads it, by partition and offset."""
        with KafkaConsumer(
            bootstrap_servers=self.address, isolation_level="read_committed", fetch_max_wait_ms=20
        ) as consumer:
            partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            ends, records = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                for polled in consumer.poll(100, 100_000).values():
                    records += polled
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def committed(self, group, topic, partition=0):
        with KafkaConsumer(bootstrap_servers=self.address, group_id=group, enable_auto_commit=False) as consumer:
            return consumer.committed(TopicPartition(topic, partition), timeout_ms=30_000)


_shared = pytest.StashKey[Broker]()


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    # Each module that imports this fixture gets a copy of it. The stash lets all the copies share one JVM.
    stash = request.config.stash
    if _shared not in stash:
        stash[_shared] = Broker(tmp_path_factory.mktemp("broker")).start()
        request.config.add_cleanup(stash[_shared].kill)
    return stash[_shared]
