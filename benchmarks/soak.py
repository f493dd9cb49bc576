"""A daemon under load, abuse and SIGKILL: `python -m benchmarks.soak [--minutes 20]`.

It learns from a real broker while it is scraped and asked for predictions. It is killed a few times in the first half,
and left alone in the second, where its memory is watched. Exits with 1 if a goal is missed. Needs the `dev` extra,
Java and Maven.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import psutil

from streamreg_base.rows import Floats
from streamreg_connectors.kafka.producer import Producer
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.records import Records
from tests.broker import Broker, free_port
from tests.commands import Daemon, as_json, daemon, wait_for

NAMES = [f"x{index}" for index in range(11)]
BATCH, BATCHES = 1000, 200
BAD = [b"{not json", b"\xff\xfe", b'{"x0": 1, "y": "soon"}', b'{"x0": 1e300, "y": 1}']
"""In every batch."""
MAX_PREDICT_P99, MAX_SCRAPE, MAX_GROWTH = 0.010, 0.050, 0.05
# The broker's data stays near 1 GB, which is about two minutes of events.
TOPIC = {"retention.bytes": str(256 << 20), "segment.bytes": str(32 << 20), "file.delete.delay.ms": "0"}
BROKER = {"log.retention.check.interval.ms": 5000}
BROKER_ENVIRONMENT = {"KAFKA_JAVA_OPTIONS": "-Xmx512m -XX:+UseSerialGC"}


def batches() -> Iterator[Records]:
    """Made once and sent over and over, so that the load costs next to nothing."""
    random = np.random.default_rng(0)
    weights = random.normal(size=len(NAMES))
    for _ in range(BATCHES):
        x = random.normal(size=(BATCH - len(BAD), len(NAMES)))
        rows = np.column_stack([x, x @ weights + random.normal(0, 0.3, len(x))]).round(4).tolist()
        shops = random.integers(500, size=len(rows)).tolist()
        events = (dict(zip([*NAMES, "y"], row, strict=True), shop=f"s{s}") for row, s in zip(rows, shops, strict=True))
        yield Records.of([*map(msgspec.json.encode, events), *BAD])


def paced(began: float, seconds: float, rate: float) -> Iterator[float]:
    """Yields the time at which each step was due, no sooner than that."""
    for step in range(int(seconds * rate)):
        due = began + step / rate
        if time.monotonic() > began + seconds + 1:
            return
        time.sleep(max(0, due - time.monotonic()))
        yield due


def produce(url: str, ready: Sequence[Records], began: float, seconds: float, rate: int) -> int:
    """Returns how many batches were stored."""
    endless, sent = itertools.cycle(ready), 0
    with contextlib.closing(Producer(url, KafkaSettings())) as producer:
        producer.open(lambda: time.monotonic() > began + seconds + 120)
        for _ in paced(began, seconds, rate / BATCH):
            producer.send(next(endless), bytes)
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
    """Of the events that were produced."""
    predictions: Floats
    scrapes: Floats


def soak(folder: str, broker: Broker, seconds: float, rate: int, requests: int, kills: int) -> Soaked:
    url, port = broker.url(broker.topic(4, configs=TOPIC)), free_port()
    ready = list(batches())
    event = msgspec.json.encode(dict.fromkeys(NAMES, 0.5) | {"shop": "s7"})

    def start() -> contextlib.AbstractContextManager[Daemon]:
        options = ["--target", "y", "--features", "x*,shop", "--checkpoint", "state"]
        return daemon(folder, "run", url, *options, listen=f"127.0.0.1:{port}")

    with start() as job:  # So that no kernel is compiled on the clock.
        sent = produce(url, ready, time.monotonic(), 1, rate)
        job.wait_until_learned(sent * (BATCH - len(BAD)))
        job.stop()

    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        began = time.monotonic() + 5
        produced = pool.submit(produce, url, ready, began, seconds, rate)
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
                wait_for(lambda: job.metric("overall_events_read") >= total * BATCH)
            timings = predictions.result(), scrapes.result()
            job.stop()
    return Soaked(lives, total, produced.result() * BATCH / seconds, *timings)


def while_steady(rows: Floats, lives: Sequence[Life]) -> Floats:
    sent, ended = rows[:, 1], rows[:, 2]
    return rows[np.any([(sent >= life.steady) & (ended < life.ended) for life in lives], axis=0)]


def milliseconds(seconds: Floats) -> str:
    p50, p99, most = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {p50:.1f} ms, p99 {p99:.1f} ms, most {most:.1f} ms, of {len(seconds):,}"


def verdicts(soaked: Soaked, counts: dict[str, int], rate: int) -> Iterator[tuple[bool, str]]:
    """Yields whether each goal was met, and what was measured."""
    lives, total, achieved, predictions, scrapes = soaked
    wanted, found = (total * (BATCH - len(BAD)), total * len(BAD)), (counts["events"], counts["rejected"])
    yield (
        found == wanted,
        (
            f"counts after {len(lives) - 1} kills: learned {found[0]:,} of {wanted[0]:,}, "
            f"rejected {found[1]:,} of {wanted[1]:,}"
        ),
    )

    if len(lives[-1].memory) < 3:
        yield False, f"load: the daemon never caught up with {rate:,} events/s"
        return
    lag = max(lag for life in lives for lag in life.lags)
    yield (
        achieved >= 0.99 * rate and lag < 5 * rate,
        f"load: {achieved:,.0f} events/s, with a lag of at most {lag:,.0f}",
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
    parser.add_argument("--rate", type=int, default=50_000, help="events a second")
    parser.add_argument("--requests", type=int, default=500, help="/predict requests a second")
    given = parser.parse_args()
    if given.minutes < 1 or given.rate < BATCH or given.requests < 1:
        parser.error(f"the least is 1 minute, {BATCH} events a second and 1 request a second")
    with tempfile.TemporaryDirectory() as name, Broker(Path(name) / "broker", BROKER, BROKER_ENVIRONMENT) as broker:
        results = soak(name, broker, 60 * given.minutes, given.rate, given.requests, int(min(given.minutes, 8)))
        counts = as_json("inspect", Path(name) / "state")
    lines = list(verdicts(results, counts, given.rate))
    for met, line in lines:
        print("met   " if met else "MISSED", line)
    sys.exit(not all(met for met, _ in lines))


if __name__ == "__main__":
    main()
