"""How soon an idle daemon answers /predict and learns a line added to its file, and what it costs while it waits."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.events import Stream
from benchmarks.process import STREAMREG

IDLE_SECONDS = 20


def report(what: str, seconds: list[float]) -> None:
    median, p99 = 1000 * np.percentile(seconds, [50, 99])
    print(f"{what}: median {median:.2f} ms, p99 {p99:.2f} ms.")


def time_requests(port: int, events: list[dict[str, float]]) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for what, body, count in (("one event", events[0], 3000), (f"{len(events):,} events", events, 100)):
        data, seconds = json.dumps(body).encode(), []
        for _ in range(count + 1):
            began = time.perf_counter()
            connection.request("POST", "/predict", data)
            reply = connection.getresponse()
            if b"prediction" not in reply.read():
                raise RuntimeError(f"/predict answered {reply.status}")
            seconds.append(time.perf_counter() - began)
        report(f"POST /predict, {what}", seconds[1:])


def time_following(path: Path, predictions: Path) -> None:
    line, seconds, rng = path.read_text().splitlines(keepends=True)[-1], [], np.random.default_rng(0)
    for _ in range(100):
        time.sleep(rng.uniform(0.05, 0.15))
        size, began = predictions.stat().st_size, time.perf_counter()
        with path.open("a") as file:
            file.write(line)
        while predictions.stat().st_size == size and time.perf_counter() < began + 10:
            time.sleep(0.0005)
        seconds.append(time.perf_counter() - began)
    report("From a line added to a followed file to its prediction", seconds)


def main() -> None:
    stream = Stream(1000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path, predictions = stream.file(folder, "csv"), folder / "predictions"
        options = ["--target", "y", "--follow", "--listen", "127.0.0.1:0", "--predictions", str(predictions)]
        with subprocess.Popen(
            [*STREAMREG, "run", path, *options], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as daemon:
            try:
                port = next(
                    int(found[1]) for line in daemon.stderr or () if (found := re.search(rb":(\d+)/metrics", line))
                )
                while daemon.poll() is None and not (predictions.exists() and predictions.stat().st_size):
                    time.sleep(0.1)
                time_requests(port, next(stream.blocks()).drop("y").to_dicts())
                time_following(path, predictions)
                before = sum(psutil.Process(daemon.pid).cpu_times()[:2])
                time.sleep(IDLE_SECONDS)
                share = (sum(psutil.Process(daemon.pid).cpu_times()[:2]) - before) / IDLE_SECONDS
                print(f"Idle, it uses {share:.2%} of a core.")
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
