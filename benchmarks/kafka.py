"""Learning from a real Kafka broker, beside loops that only read: `python -m benchmarks.kafka [--events N]`.

streamreg is timed as a whole process, with start-up and checkpoints. Each peer is timed from its first record to its
last, so it pays for neither. Needs the `dev` and `bench` extras, Java and Maven.
"""

import argparse
import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import confluent_kafka
import fastavro
import msgspec
import numpy as np
import psutil
from kafka import KafkaConsumer, TopicPartition

from benchmarks.events import Stream
from tests.broker import Broker

T = TypeVar("T")
Encode = Callable[[dict[str, float]], bytes]

PARTITIONS = 4
NAMES = [*(f"x{index}" for index in range(11)), "y"]
FRAME = b"\0\0\0\0\1"
RIVER_EVENTS = 200_000
LIVE_RATE = 1000
WARM_UP_SECONDS = 2
# The script's own flags give up speed for a quick start.
BROKER_ENVIRONMENT = {"KAFKA_JAVA_OPTIONS": "-Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20"}


def events(count: int, encode: Encode = msgspec.json.encode) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    weights = rng.normal(size=len(NAMES) - 1)
    for start in range(0, count, 50_000):
        x = rng.normal(size=(min(50_000, count - start), len(weights)))
        for row in np.column_stack([x, x @ weights + rng.normal(0, 0.3, len(x))]).round(4).tolist():
            yield encode(dict(zip(NAMES, row, strict=True)))


def as_avro(folder: Path) -> tuple[Encode, tuple[str, ...]]:
    """How to write an event, and the options to read it with."""
    schema = {"type": "record", "name": "Event", "fields": [{"name": name, "type": "double"} for name in NAMES]}
    (path := folder / "event.avsc").write_text(json.dumps(schema))
    parsed = fastavro.parse_schema(schema)

    def encode(event: dict[str, float]) -> bytes:
        fastavro.schemaless_writer(datum := io.BytesIO(), parsed, event)
        return FRAME + datum.getvalue()

    return encode, ("--avro-schema", str(path))


def as_protobuf(folder: Path) -> tuple[Encode, tuple[str, ...]]:
    from tests.protos import compiled

    fields = "".join(f"double {name} = {number};" for number, name in enumerate(NAMES, 1))
    path, class_of = compiled(folder, {"event.proto": f'syntax = "proto3"; message Event {{ {fields} }}'})
    kind = class_of("Event")
    return lambda event: FRAME + b"\0" + kind(**event).SerializeToString(), ("--protobuf-schema", path)


def clicks(count: int) -> Iterator[bytes]:
    for block in Stream(count, 0, classes=2, ids=20).blocks():
        yield from block.write_ndjson().encode().splitlines()


def filled_topic(broker: Broker, values: Iterable[bytes], per_batch: int) -> str:
    topic = broker.topic(PARTITIONS)
    config = {"linger.ms": 100, "batch.num.messages": per_batch}
    producer = confluent_kafka.Producer({"bootstrap.servers": broker.address, **config})
    for index, event in enumerate(values):
        producer.produce(topic, event, partition=index % PARTITIONS)
        if index % 50_000 == 0:
            producer.flush()
    producer.flush()
    return topic


def rate_of(polls: Iterator[int], count: int) -> float:
    """Events a second, from an iterator over the sizes of polls."""
    while not (first := next(polls)):
        pass
    seen, began = first, time.perf_counter()
    while seen < count:
        seen += next(polls)
    return (seen - first) / (time.perf_counter() - began)


def kafka_python_polls(address: str, topic: str) -> Iterator[list[Any]]:
    import crc32c  # noqa: F401  kafka-python uses it if it is there, and is three times slower if not.

    consumer = KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest", max_poll_records=500)
    consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])
    while True:
        yield [record for records in consumer.poll(1000).values() for record in records]


def kafka_python_reading(address: str, topic: str, count: int) -> float:
    return rate_of(map(len, kafka_python_polls(address, topic)), count)


def kafka_python_with_river(address: str, topic: str, count: int) -> float:
    from river import linear_model, metrics, preprocessing

    model, error = preprocessing.StandardScaler() | linear_model.LinearRegression(), metrics.MSE()

    def learn(records: list[Any]) -> int:
        for record in records:
            x = json.loads(record.value)
            y = x.pop("y")
            error.update(y, model.predict_one(x))
            model.learn_one(x, y)
        return len(records)

    return rate_of(map(learn, kafka_python_polls(address, topic)), min(count, RIVER_EVENTS))


def confluent_consumer(address: str, topic: str, partitions: int) -> confluent_kafka.Consumer:
    config = {"group.id": "benchmark", "enable.auto.commit": False, "check.crcs": True, "fetch.queue.backoff.ms": 1}
    consumer = confluent_kafka.Consumer({"bootstrap.servers": address, **config})
    consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in range(partitions)])
    return consumer


def confluent_kafka_reading(address: str, topic: str, count: int) -> float:
    consumer = confluent_consumer(address, topic, PARTITIONS)
    return rate_of(iter(lambda: len([record.value() for record in consumer.consume(500, 0.01)]), None), count)


PEERS = [
    ("kafka-python, only reading", kafka_python_reading, 2),
    ("kafka-python with river", kafka_python_with_river, 10),
    ("confluent-kafka, only reading", confluent_kafka_reading, 1),
]


def start_streamreg(url: str, folder: Path, *options: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "streamreg", "run", url, "--target", "y", "--json", *options]
    with (folder / "streamreg.log").open("w") as log:
        checkpoint = tempfile.mkdtemp(dir=folder)
        return subprocess.Popen([*command, "--checkpoint", checkpoint], stdout=subprocess.PIPE, stderr=log)


def streamreg_learning(url: str, count: int, folder: Path, *options: str) -> tuple[float, int]:
    """Events a second, and the peak memory in bytes."""
    began = time.perf_counter()
    with start_streamreg(url, folder, "--until-end", *options) as process:
        assert process.stdout
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status or json.loads(output)["events"] != count:
        sys.exit(f"streamreg did not learn {count} events: {output}\n{(folder / 'streamreg.log').read_text()}")
    return count / seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_a_new_process(function: Callable[..., T], *arguments: object) -> T:
    # streamreg is started from one too: a child's peak memory begins at its parent's size.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(broker: Broker, count: int, per_batch: int, folder: Path, of_clicks: bool = False) -> None:
    values, kind, options = (clicks, "20 ids", ("--model", "logistic")) if of_clicks else (events, "12 numbers", ())
    streamreg_learning(broker.url(filled_topic(broker, values(1000), 100)), 1000, folder, *options)  # Compiles.
    topic = filled_topic(broker, values(count), per_batch)
    in_a_new_process(confluent_kafka_reading, broker.address, topic, count)  # Warms the broker for everyone.
    rate, memory = in_a_new_process(streamreg_learning, broker.url(topic), count, folder, *options)
    print(f"\n{count:,} events of {kind} waiting in {PARTITIONS} partitions, up to {per_batch} a batch")
    print(f"  {'streamreg, learning':32}{rate:12,.0f} events/s   peak memory {memory / 1e6:.0f} MB (goal: under 600)")
    for name, peer, goal in PEERS[-1:] if of_clicks else PEERS:
        theirs = in_a_new_process(peer, broker.address, topic, count)
        aim = f" (goal: {goal})" if goal and per_batch > 1 else ""
        print(f"  {name:32}{theirs:12,.0f} events/s   streamreg is {rate / theirs:.1f} times that{aim}", flush=True)


def with_schemas(broker: Broker, count: int, folder: Path) -> None:
    print(f"\nThe same {count:,} events in Confluent's framing, up to 100 a batch")
    for name, (encode, options) in {"Avro": as_avro(folder), "Protobuf": as_protobuf(folder)}.items():
        url = broker.url(filled_topic(broker, events(count, encode), 100))
        rate, memory = in_a_new_process(streamreg_learning, url, count, folder, *options)
        print(
            f"  {f'streamreg, learning {name}':32}{rate:12,.0f} events/s   peak memory {memory / 1e6:.0f} MB",
            flush=True,
        )


def live(broker: Broker, seconds: int, folder: Path) -> None:
    """From just before an event is produced until its prediction has been read back from a second topic.

    The producer has its default settings, so the delay includes the 5 ms that it lingers.
    """
    topic, predictions = broker.topic(PARTITIONS), broker.topic()
    producer = confluent_kafka.Producer({"bootstrap.servers": broker.address})
    consumer = confluent_consumer(broker.address, predictions, 1)
    count, delays = (seconds + WARM_UP_SECONDS) * LIVE_RATE, []
    sent_at: list[list[float]] = [[] for _ in range(PARTITIONS)]

    def receive() -> tuple[Any, float]:
        if (record := consumer.poll(60)) is None:
            sys.exit(f"no prediction came:\n{(folder / 'streamreg.log').read_text()}")
        return record.value(), time.perf_counter()

    def produce(first: int, values: Iterable[bytes]) -> None:
        began = time.perf_counter()
        for index, event in enumerate(values, first):
            time.sleep(max(0, began + (index - first) / LIVE_RATE - time.perf_counter()))
            number = index // 10 % PARTITIONS  # In short runs, as a producer spreads records without keys.
            sent_at[number].append(time.perf_counter())
            producer.produce(topic, event, partition=number)
            producer.poll(0)

    options = "--predictions", broker.url(predictions), "--listen", "127.0.0.1:0"
    with start_streamreg(broker.url(topic), folder, *options) as process:
        try:
            produce(0, events(1))
            receive()
            threading.Thread(target=produce, args=(1, list(events(count))), daemon=True).start()
            for _ in range(count):
                line, now = receive()
                prediction = json.loads(line)
                delays.append(now - sent_at[prediction["partition"]][prediction["offset"]])
            producer.flush()
            daemon = psutil.Process(process.pid)
            daemon.cpu_percent(1)
            idle = daemon.cpu_percent(10)
        finally:
            process.terminate()
    median, p99, most = 1000 * np.percentile(delays[WARM_UP_SECONDS * LIVE_RATE :], [50, 99, 100])
    print(f"\nFrom produce to prediction at {LIVE_RATE:,} events/s, over {seconds} s after {WARM_UP_SECONDS} s warm-up")
    print(f"  median {median:.1f} ms, p99 {p99:.1f} ms (goal: under 50), worst {most:.1f} ms")
    print(f"  then idle: {idle:.1f}% of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000, help="how many wait; half as many go one to a batch")
    parser.add_argument("--seconds", type=int, default=30, help="how long latency is measured")
    options = parser.parse_args()
    if options.events < 10_000 or options.seconds < 1:
        parser.error("give at least 10000 events and 1 second")
    with tempfile.TemporaryDirectory() as name, Broker(Path(name) / "broker", environment=BROKER_ENVIRONMENT) as broker:
        folder = Path(name)
        compare(broker, options.events, 100, folder)
        compare(broker, options.events // 2, 1, folder)
        compare(broker, options.events, 100, folder, of_clicks=True)
        with_schemas(broker, options.events, folder)
        live(broker, options.seconds, folder)


if __name__ == "__main__":
    main()
