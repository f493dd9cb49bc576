"""A daemon under load, abuse and SIGKILL: `python -m benchmarks.soak [--minutes 20]`.

It learns from a real broker, with late labels, shaping, keys, lags and intervals, while it is scraped and asked for
predictions. It is killed a few times in the first half, and left alone in the second, where its memory is watched.
Exits with 1 if a goal is missed. Needs the `dev` extra, Java and Maven.
"""

import argparse
import contextlib
import multiprocessing
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import psutil

from streamreg_base.rows import Floats
from streamreg_connectors.kafka.producer import Producer
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.records import Records
from tests.broker import Broker, free_port
from tests.commands import Daemon, as_json, daemon

NAMES = [f"x{index}" for index in range(11)]
BATCH, BATCHES = 1000, 200
EVENTS, DELAY = 490, 20
"""A batch has so many events, and the labels of those that came so many batches before."""
BAD = [b"{not json", b"\xff\xfe", b'{"data": {"id": "a", "y": "soon"}}', b'{"data": {"id": "b", "x1": 1e300}}']
"""In every batch. Its other records are heartbeats, which are filtered."""
HEARTBEATS = BATCH - 2 * EVENTS - len(BAD)
OPTIONS = [
    *("--target", "y", "--id", "id", "--unwrap", "data", "--where", "beat is null", "--derive", "size=abs(x0)"),
    *("--features", "x*,size", "--by", "shop", "--lag", "y:1,y:2", "--rolling", "y:10", "--interval", "0.9"),
]
_THIS, _EARLIER = "EEEEEEEE", "LLLLLLLL"
"""In ids, these stand for the number of the event's batch."""
MAX_PREDICT_P99, MAX_SCRAPE, MAX_GROWTH = 0.010, 0.050, 0.05
# The broker's data stays near 1 GB, which is about two minutes of records.
TOPIC = {"retention.bytes": str(256 << 20), "segment.bytes": str(32 << 20), "file.delete.delay.ms": "0"}
BROKER = {"log.retention.check.interval.ms": 5000}
BROKER_ENVIRONMENT = {"KAFKA_JAVA_OPTIONS": "-Xmx512m -XX:+UseSerialGC"}


def batches() -> Iterator[Records]:
    """Made once and sent over and over under new ids, so that the load costs next to nothing."""
    random = np.random.default_rng(0)
    x = random.normal(size=(BATCHES, EVENTS, len(NAMES))).round(4)
    y = (x @ random.normal(size=len(NAMES)) + random.normal(0, 0.3, x.shape[:2])).round(4)
    for batch in range(BATCHES):
        rows = zip(x[batch].tolist(), random.integers(500, size=EVENTS).tolist(), strict=True)
        events = (
            dict(zip(NAMES, row, strict=True), id=f"{_THIS}-{n}", shop=f"s{s}") for n, (row, s) in enumerate(rows)
        )
        labels = ({"id": f"{_EARLIER}-{n}", "y": label} for n, label in enumerate(y[batch - DELAY].tolist()))
        records = [*events, *labels, *[{"beat": 1}] * HEARTBEATS]
        yield Records.of([*(msgspec.json.encode({"data": record}) for record in records), *BAD])


def numbered(batch: Records, number: int) -> Records:
    data = batch.data.tobytes().replace(_THIS.encode(), b"%08d" % number)
    data = data.replace(_EARLIER.encode(), b"%08d" % (number - DELAY))
    return batch._replace(data=np.frombuffer(bytearray(data), np.uint8))


def paced(began: float, seconds: float, rate: float) -> Iterator[float]:
    """Yields the time at which each step was due, no sooner than that."""
    for step in range(int(seconds * rate)):
        due = began + step / rate
        if time.monotonic() > began + seconds + 1:
            return
        time.sleep(max(0, due - time.monotonic()))
        yield due


def produce(url: str, ready: Sequence[Records], first: int, began: float, seconds: float, rate: int) -> int:
    """Returns how many batches were stored."""
    sent = 0
    with contextlib.closing(Producer(url, KafkaSettings())) as producer:
        producer.open(lambda: time.monotonic() > began + seconds + 120)
        for _ in paced(began, seconds, rate / BATCH):
            producer.send(numbered(ready[(first + sent) % len(ready)], first + sent), bytes)
            sent += 1
    return sent


def ask(port: int, request: bytes, began: float, seconds: float, rate: int) -> Floats:
    """Rows of when a request was due, when it was sent, when it ended, and its status (0 for none)."""
    rows, connection = [], None
    for due in paced(began, seconds, rate):
        sent, status = time.monotonic(), 0
        if sent > due + 1:  # Or the wait for a restart would be charged to every request long after it.
            continue
        try:
            connection = connection or socket.create_connection(("127.0.0.1", port), timeout=10)
            status = exchange(connection, request)
        except OSError:
            if connection:
                connection.close()
            connection = None
        rows.append((due, sent, time.monotonic(), status))
    return np.array(rows)


def exchange(connection: socket.socket, request: bytes) -> int:
    """Just enough HTTP: http.client would take a tenth of a core from the daemon."""
    connection.sendall(request)
    reply, size = b"", None
    while size is None or len(reply) < size:
        if not (piece := connection.recv(1 << 16)):
            raise ConnectionResetError
        reply += piece
        head, ended, _ = reply.partition(b"\r\n\r\n")
        if ended and size is None:
            size = len(head + ended) + int(head.partition(b"content-length:")[2].split()[0])
    return int(reply[9:12])


def request_for(line: str, body: bytes = b"") -> bytes:
    return f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


class Life:
    """One process's. It is `steady` from when it has worked off what came while it was away."""

    def __init__(self, job: Daemon, rate: int, until: float) -> None:
        self.memory: list[tuple[float, float]] = []
        self.lags: list[float] = []
        self.steady = until
        process = psutil.Process(job.process.pid)
        while (now := time.monotonic()) < until:
            lag = job.metric("kafka_lag_events")
            if self.steady < now:
                self.memory.append((now, process.memory_info().rss / 1e6))
                self.lags.append(lag or 0)
            elif lag is not None and lag < rate:
                self.steady = min(self.steady, now + 2)
            time.sleep(1)
        self.ended = time.monotonic()


class Soaked(NamedTuple):
    lives: list[Life]
    batches: int
    rate: float
    """Of the records that were produced."""
    predictions: Floats
    scrapes: Floats


def soak(folder: str, broker: Broker, seconds: float, rate: int, requests: int, kills: int) -> Soaked:
    url, port = broker.url(broker.topic(4, configs=TOPIC)), free_port()
    ready = list(batches())
    event = msgspec.json.encode({"data": dict.fromkeys(NAMES, 0.5) | {"shop": "s7"}})

    def start() -> contextlib.AbstractContextManager[Daemon]:
        return daemon(folder, "run", url, *OPTIONS, "--checkpoint", "state", listen=f"127.0.0.1:{port}")

    with start() as job:  # So that no kernel is compiled on the clock.
        sent = produce(url, ready, 0, time.monotonic(), 2 * DELAY * BATCH / rate, rate)
        job.wait_until_learned((sent - DELAY) * EVENTS)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            exchange(connection, request_for("POST /predict", event))
        job.stop()

    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        began = time.monotonic() + 5
        produced = pool.submit(produce, url, ready, sent, began, seconds, rate)
        predictions = pool.submit(ask, port, request_for("POST /predict", event), began, seconds, requests)
        scrapes = pool.submit(ask, port, request_for("GET /metrics"), began, seconds, 1)
        deaths = (np.arange(kills) + np.random.default_rng(0).uniform(0.7, 1, kills)) / max(kills, 1) * seconds / 2
        lives = []
        for death in deaths:
            with start() as job:  # Leaving this block is a SIGKILL.
                lives.append(Life(job, rate, began + death))
        with start() as job:
            lives.append(Life(job, rate, began + seconds))
            total = sent + produced.result()
            with contextlib.suppress(AssertionError):  # The counts will show it.
                job.wait_until_learned((total - DELAY) * EVENTS)
            timings = predictions.result(), scrapes.result()
            job.stop()
    return Soaked(lives, total, produced.result() * BATCH / seconds, *timings)


def while_steady(rows: Floats, lives: Sequence[Life]) -> Floats:
    sent, ended = rows[:, 1], rows[:, 2]
    return rows[np.any([(sent >= life.steady) & (ended < life.ended) for life in lives], axis=0)]


def milliseconds(seconds: Floats) -> str:
    p50, p99, most = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {p50:.1f} ms, p99 {p99:.1f} ms, most {most:.1f} ms, of {len(seconds):,}"


def verdicts(soaked: Soaked, counts: dict[str, Any], rate: int) -> Iterator[tuple[bool, str]]:
    """Yields whether each goal was met, and what was measured."""
    lives, total, achieved, predictions, scrapes = soaked
    wanted = {"events": (total - DELAY) * EVENTS, "rejected": total * len(BAD), "filtered": total * HEARTBEATS}
    found = ", ".join(f"{name} {counts[name]:,} of {count:,}" for name, count in wanted.items())
    yield wanted.items() <= counts.items(), f"counts after {len(lives) - 1} kills: {found}"
    coverage = counts["overall"]["coverage"]
    yield abs(coverage - 0.9) < 0.015, f"90% intervals cover {coverage:.2%}"

    if len(lives[-1].memory) < 3:
        yield False, f"load: the daemon never caught up with {rate:,} records/s"
        return
    lag = max(lag for life in lives for lag in life.lags)
    yield (
        achieved >= 0.99 * rate and lag < 5 * rate,
        f"load: {achieved:,.0f} records/s, with a lag of at most {lag:,.0f}",
    )

    times, sizes = np.array(lives[-1].memory).T
    levels = [np.median(part) for part in np.array_split(sizes, min(10, len(sizes)))]
    middle, end = (np.median(part) for part in np.array_split(sizes, 3)[1:])
    yield (
        end <= middle * (1 + MAX_GROWTH),
        (
            f"memory over the last {times[-1] - times[0]:.0f} s: {' '.join(f'{level:.0f}' for level in levels)} MB; "
            f"the last third is {end / middle - 1:+.1%} on the middle one"
        ),
    )

    due, sent, ended, status = while_steady(predictions, lives).T
    # From when it was due, since a slow answer also holds up the requests behind it.
    yield np.percentile(ended - due, 99) < MAX_PREDICT_P99, f"/predict, from when due: {milliseconds(ended - due)}"
    yield np.percentile(ended - sent, 99) < MAX_PREDICT_P99, f"/predict, from when sent: {milliseconds(ended - sent)}"
    failed = np.count_nonzero(status != 200)
    _, sent, ended, status = while_steady(scrapes, lives).T
    yield (ended - sent).max() < MAX_SCRAPE, f"/metrics: {milliseconds(ended - sent)}"
    failed += np.count_nonzero(status != 200)
    yield not failed, f"requests that failed, other than around a kill: {failed}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=50_000, help="records a second")
    parser.add_argument("--requests", type=int, default=500, help="/predict requests a second")
    given = parser.parse_args()
    if given.minutes < 1 or given.rate < BATCH or given.requests < 1:
        parser.error(f"the least is 1 minute, {BATCH} records a second and 1 request a second")
    with tempfile.TemporaryDirectory() as name, Broker(Path(name) / "broker", BROKER, BROKER_ENVIRONMENT) as broker:
        results = soak(name, broker, 60 * given.minutes, given.rate, given.requests, int(min(given.minutes, 8)))
        counts = as_json("inspect", Path(name) / "state")
    lines = list(verdicts(results, counts, given.rate))
    for met, line in lines:
        print("met   " if met else "MISSED", line)
    sys.exit(not all(met for met, _ in lines))


if __name__ == "__main__":
    main()
