"""Checks --trees: its loss on public and generated streams, and how soon /predict answers while trees grow.

steady     Over the last four fifths of each stream that is not in time order: the loss over that of 100 untuned
           LightGBM trees, refitted to all the past after each twentieth. The aim: 0.98 on average, none above 1.05.
generated  The same on streams from scikit-learn and river.
ordered    On the streams in time order, with labels at once and 24 events late: the loss over that without --trees.
           The aim: none above 1.02.
saved      On the steady streams, a checkpoint of the first 5, 6, 7, 8 and 9 tenths predicts the next tenth: its
           loss over that of the model that went on learning.
latency    The aim: a p99 under 10 ms during a refit.
"""

import argparse
import http.client
import itertools
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil

from benchmarks import events
from benchmarks.accuracy import FLOOR, Stream, command, losses_in, options_for, saved_loss
from benchmarks.http_calls import report
from benchmarks.process import STREAMREG

LATE = 24
FED_FROM, FED_TO, EVENTS_PER_SECOND = 50_000, 80_000, 2000


def own_loss(frame: pl.DataFrame, stream: Stream, *options: object, skipped: float = 0.2) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        source, written = Path(scratch, "events.csv"), Path(scratch, "predictions.jsonl")
        frame.write_csv(source)
        command("run", source, *options_for(stream), *options, "--predictions", written)
        labels = frame[stream["target"]].cast(pl.String).to_list()
        return statistics.fmean(losses_in(written, labels, stream, 1 / len(set(labels)))[int(len(labels) * skipped) :])


def lightgbm_loss(x: np.ndarray, y: np.ndarray, classes: int) -> float:
    import lightgbm

    objective = {0: "l2", 2: "binary"}.get(classes, "multiclass")
    parameters = {"objective": objective, "num_class": classes if classes > 2 else 1, "lambda_l2": 1.0}
    parameters |= {"verbose": -1, "num_threads": 1}
    cuts = [len(y) * part // 20 for part in range(4, 21)]
    models = ((lightgbm.train(parameters, lightgbm.Dataset(x[:a], y[:a])), x[a:b]) for a, b in itertools.pairwise(cuts))
    said, later = np.concatenate([model.predict(rows, num_threads=1) for model, rows in models]), y[cuts[0] :]
    if not classes:
        return float(np.square(said - later).mean())
    chances = np.c_[1 - said, said] if classes == 2 else said
    return float(-np.log(np.maximum(chances[np.arange(len(later)), later], FLOOR)).mean())


def generated_streams() -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Each one's name, features, labels and number of classes."""
    from river.datasets import synth
    from sklearn import datasets

    def taken(generator: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        features, labels = zip(*generator.take(count), strict=True)
        return np.array([list(own.values()) for own in features], float), np.array(labels)

    streams = {
        "digits": (lambda: datasets.load_digits(return_X_y=True), 10),
        "breast cancer": (lambda: datasets.load_breast_cancer(return_X_y=True), 2),
        "diabetes": (lambda: datasets.load_diabetes(return_X_y=True), 0),
        "Friedman 2": (lambda: datasets.make_friedman2(5000, noise=30, random_state=0), 0),
        "Friedman 3": (lambda: datasets.make_friedman3(5000, noise=0.1, random_state=0), 0),
        "Hastie": (lambda: datasets.make_hastie_10_2(8000, random_state=0), 2),
        "shells": (lambda: datasets.make_gaussian_quantiles(n_samples=4000, n_features=5, random_state=0), 3),
        "Agrawal": (lambda: taken(synth.Agrawal(2, seed=1, perturbation=0.05), 10_000), 2),
        "random RBF": (lambda: taken(synth.RandomRBF(seed_model=1, seed_sample=1), 10_000), 2),
        "random tree": (lambda: taken(synth.RandomTree(seed_tree=1, seed_sample=1), 10_000), 2),
        "planes": (lambda: taken(synth.Planes2D(seed=1), 8000), 0),
        "SEA": (lambda: taken(synth.SEA(noise=0.1, seed=1), 8000), 2),
    }
    for name, (make, classes) in streams.items():
        x, y = make()
        order = np.random.default_rng(0).permutation(len(y))
        yield name, x[order], (np.unique(y, return_inverse=True)[1] if classes else y)[order], classes


def generated() -> Iterator[tuple[str, float]]:
    for name, x, y, classes in generated_streams():
        task = {0: "regression", 2: "binary"}.get(classes, "multiclass")
        stream = {"target": "y", "task": task, "categorical": [], "text": []}
        yield name, own_loss(pl.DataFrame(x).with_columns(y=y), stream, "--trees") / lightgbm_loss(x, y, classes)


def public(folder: Path, names: list[str] | None, part: str) -> Iterator[tuple[str, float]]:
    batch = json.loads((folder / "batch.json").read_text())
    for stream in json.loads((folder / "manifest.json").read_text()):
        name = stream["name"]
        if stream["in_time_order"] != (part == "ordered") or name not in batch or (names and name not in names):
            continue
        frame = pl.read_csv(folder / stream["file"], infer_schema=False).drop(stream["time_column"] or [])
        if part == "saved":
            with tempfile.TemporaryDirectory() as scratch:
                saved = saved_loss(frame, stream, [*options_for(stream), "--trees"], Path(scratch))
            yield name, saved / own_loss(frame, stream, "--trees", skipped=0.5)
        elif part == "steady":
            yield name, own_loss(frame, stream, "--trees") / batch[name]["lightgbm"]
        else:
            for title, delay in ((name, []), (f"{name}, {LATE} late", ["--label-delay", LATE])):
                yield title, own_loss(frame, stream, "--trees", *delay) / own_loss(frame, stream, *delay)


def table(title: str, rows: Iterator[tuple[str, float]]) -> None:
    print(f"\n| Stream | {title} |\n| --- | --- |")
    ratios = []
    for name, ratio in rows:
        ratios.append(ratio)
        print(f"| {name} | {ratio:.3f} |", flush=True)
    if ratios:
        print(f"| Geometric mean | {statistics.geometric_mean(ratios):.3f} |\n| Worst | {max(ratios):.3f} |")


def time_requests(daemon: psutil.Process, port: int, path: Path, lines: list[str], body: bytes) -> None:
    """Asks without a pause while the lines are fed. Trees are growing when the daemon has a thread more."""
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def ask(method: str, target: str, data: bytes | None = None) -> bytes:
        connection.request(method, target, data)
        return connection.getresponse().read()

    def metric(name: str) -> float:
        found = re.search(rf"^streamreg_{name}\S* (\S+)$", ask("GET", "/metrics").decode(), re.MULTILINE)
        return float(found[1]) if found else 0.0

    while metric("overall_events_learned") < FED_FROM:
        time.sleep(0.5)
    ask("POST", "/predict", body)
    time.sleep(3)
    idle_threads, waited, refits = daemon.num_threads(), metric("tree_wait_seconds"), metric("tree_refits")
    seconds: dict[bool, list[float]] = {True: [], False: []}
    fed, started = 0, time.perf_counter()
    with path.open("a") as file:
        while fed < len(lines):
            due = int((time.perf_counter() - started) * EVENTS_PER_SECOND)
            file.writelines(lines[fed:due])
            file.flush()
            fed, is_growing, began = due, daemon.num_threads() > idle_threads, time.perf_counter()
            if b"prediction" not in ask("POST", "/predict", body):
                raise RuntimeError("/predict gave no prediction")
            seconds[is_growing].append(time.perf_counter() - began)
    for is_growing, own in seconds.items():
        report(f"POST /predict, {len(own):,} calls {'during' if is_growing else 'between'} refits", own)
    waited, refits = metric("tree_wait_seconds") - waited, metric("tree_refits") - refits
    print(f"At {EVENTS_PER_SECOND:,} events a second, learning waited {waited:.2f} s for {refits:.0f} refits.")


def latency() -> None:
    frame = next(events.Stream(FED_TO).blocks())
    lines, body = frame.write_csv().splitlines(keepends=True), json.dumps(frame.drop("y").row(0, named=True)).encode()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        path.write_text("".join(lines[: FED_FROM + 1]))
        job = [*STREAMREG, "run", path, "--target", "y", "--trees", "--follow", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(job, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as daemon:
            try:
                port = next(int(at[1]) for line in daemon.stderr or () if (at := re.search(rb":(\d+)/metrics", line)))
                time_requests(psutil.Process(daemon.pid), port, path, lines[FED_FROM + 1 :], body)
            finally:
                daemon.terminate()


def main() -> None:
    parts = ["steady", "generated", "ordered", "saved", "latency"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/streams"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--streams", nargs="+", metavar="NAME", help="of the public ones; default: all")
    arguments = parser.parse_args()
    if "steady" in arguments.parts:
        table("Over LightGBM", public(arguments.folder, arguments.streams, "steady"))
    if "generated" in arguments.parts:
        table("Over LightGBM", generated())
    if "ordered" in arguments.parts:
        table("Over the line", public(arguments.folder, arguments.streams, "ordered"))
    if "saved" in arguments.parts:
        table("Saved over live", public(arguments.folder, arguments.streams, "saved"))
    if "latency" in arguments.parts:
        latency()


if __name__ == "__main__":
    main()
