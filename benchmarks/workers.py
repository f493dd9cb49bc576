"""What --workers costs: in CPU, in time spent merging, and in loss. It prints the figures of docs/scaling.md.

Ray runs on this machine alone, started as `--workers` starts it. FOLDER holds public streams and their manifest.json.
"""

import argparse
import contextlib
import json
import math
import os
import pickle
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import polars as pl
import psutil

from benchmarks.accuracy import FLOOR, MODELS
from benchmarks.events import Stream
from streamreg.cluster import pace
from streamreg.cluster.actors import connection
from streamreg.cluster.settings import MERGE_EVERY
from streamreg.engine.scoring import predict_events
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import Watcher
from streamreg.job.workers import job_for
from streamreg_connectors.source import Status

CASES = {"20 numbers": 0, "20 numbers, 100,000 categories": 100_000}
GOAL, MERGE_SHARE = 100e6, 0.1


def run(source: Path, values: dict[str, Any], *watchers: Watcher) -> Snapshot:
    options = Options(RUN_GROUPS, values)
    return job_for(options)(str(source), options, threading.Event(), watchers)


class Sample(NamedTuple):
    events: float
    wall: float
    cpu: float
    """Of this process and all under it, Ray's own included."""
    driver_cpu: float
    rounds: float
    merging: float

    @classmethod
    def take(cls, events: int, status: Status, children: list[psutil.Process]) -> "Sample":
        measures, cpu = {measure.name: measure.value for measure in status.measures}, time.process_time()
        others = 0.0
        for process in children:
            with contextlib.suppress(psutil.Error):
                others += sum(process.cpu_times()[:2])
        own = measures.get("rounds_total", 0), measures.get("merge_seconds_total", 0)
        return cls(events, time.monotonic(), cpu + others, cpu, *own)


def steady_cost(folder: Path, events: int, values: dict[str, Any]) -> tuple[Sample, Sample, Snapshot]:
    """Of the run's middle, when all workers are busy and rounds have their full length; and up to the end of that."""
    samples, children, first = list[Sample](), list[psutil.Process](), Sample.take(0, Status(), [])

    def watch(snapshot: Snapshot, status: Status) -> None:
        if events / 3 <= snapshot.counts["events"] < events * 0.95:
            children[:] = children or psutil.Process().children(recursive=True)  # Once, as the search is slow.
            samples.append(Sample.take(snapshot.counts["events"], status, children))

    with tempfile.TemporaryDirectory() as state:
        options = {"target": "y", "checkpoint": state, "repeated_files": "read"} | values  # The files are copies.
        snapshot = run(folder, options, Watcher(watch, MERGE_EVERY / 2))
    if snapshot.counts["events"] != events or len(samples) < 2:
        raise SystemExit(f"{snapshot.counts['events']} of {events} events in {len(samples)} samples; raise --copies")
    return Sample(*np.subtract(samples[-1], samples[0])), Sample(*np.subtract(samples[-1], first)), snapshot


def speed(scratch: Path, rows: int, copies: int, workers: int) -> None:
    columns = {}
    for name, keys in CASES.items():
        path, folder = Stream(rows, keys=keys).file(scratch, "csv"), Path(tempfile.mkdtemp(dir=scratch))
        for number in range(copies * workers):
            shutil.copyfile(path, folder / f"{number:04}.csv")
        run(Stream(1000, keys=keys).file(scratch, "csv"), {"target": "y"})  # Compiles the kernels.
        alone, _, _ = steady_cost(folder, rows * copies * workers, {})
        shared, whole, snapshot = steady_cost(folder, rows * copies * workers, {"workers": workers})
        per_event, per_report = shared.cpu / shared.events, shared.driver_cpu / shared.rounds / workers
        cores = math.ceil(GOAL * per_event / (1 - MERGE_SHARE))
        size = len(pickle.dumps(snapshot.model.state())) / 1e6
        interval = max(MERGE_EVERY, cores * per_report / MERGE_SHARE)
        columns[name] = {
            "CPU per event, one process": f"{alone.cpu / alone.events * 1e9:.0f} ns",
            f"CPU per event, {workers} workers with the driver and Ray": f"{per_event * 1e9:.0f} ns",
            "Events per CPU-second, workers over one process": f"{alone.cpu / alone.events / per_event:.2f}",
            "Events per second, one process": f"{alone.events / alone.wall:,.0f}",
            f"Events per second, {workers} workers": f"{shared.events / shared.wall:,.0f}",
            "Time per round in which no worker learns": f"{shared.merging / shared.rounds * 1e3:.0f} ms",
            "That as a share of the time": f"{shared.merging / shared.wall:.1%}",
            "CPU once, to start Ray and for the short first rounds": f"{whole.cpu - whole.events * per_event:.0f} s",
            "The driver's CPU per worker and round": f"{per_report * 1e3:.1f} ms",
            "The model, sent each way per worker and round": f"{size:.2f} MB",
            "Estimate for 100M events/s: workers, of one core each": f"{cores:,}",
            "Estimate: --merge-every that keeps merging to a tenth": f"{interval:.0f} s",
            "Estimate: the driver's traffic, each way, at most": f"{cores * size / interval:.1f} MB/s",
            "Estimate: CSV read": f"{GOAL * path.stat().st_size / rows / 1e9:.0f} GB/s",
        }
        for file in (path, *folder.iterdir()):
            file.unlink()
    print(f"| | {' | '.join(columns)} |\n|{' --- |' * (1 + len(columns))}")
    for title in next(iter(columns.values())):
        print(f"| {title} | {' | '.join(column[title] for column in columns.values())} |", flush=True)


def held_out_loss(snapshot: Snapshot, path: Path, labels: list[str]) -> float:
    model, source = snapshot.model, Options(RUN_GROUPS, {}).endpoint(str(path)).source()
    batches = (c.decode() for c in source.chunks({}, model.encoder.reading_for_prediction(65_536), threading.Event()))
    said = np.vstack([predict_events(model, model.encoder.read_unlabelled(b))[0].values for b in batches if len(b)])
    if not model.encoder.classifies:
        return float(np.mean((said[:, 0] - np.array(labels, float)) ** 2))
    by_label = (dict(zip(model.labels, row, strict=True)) for row in said)
    return float(np.mean([-math.log(max(p.get(y, 0), FLOOR)) for p, y in zip(by_label, labels, strict=True)]))


def compare(scratch: Path, name: str, frame: pl.DataFrame, values: dict[str, Any]) -> None:
    """Four fifths are dealt in turn to four files, and the last fifth is held out."""
    taught, held_out = frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]
    (scratch / "shares").mkdir(exist_ok=True)
    taught.write_csv(scratch / "all.csv")
    held_out.write_csv(scratch / "held-out.csv")
    for first in range(4):
        taught[first::4].write_csv(scratch / "shares" / f"{first}.csv")
    runs = [run(scratch / "all.csv", values), run(scratch / "shares", values | {"workers": 4})]
    with mock.patch.object(pace, "TURN_EVENTS", 0):
        runs.append(run(scratch / "shares", values | {"workers": 4}))
    labels = held_out[values["target"]].cast(pl.String).to_list()
    alone, shared, no_turns = (held_out_loss(own, scratch / "held-out.csv", labels) for own in runs)
    live = [own.summary()["overall"][own.loss_name] for own in runs]
    cells = f"{alone:.4g} | {shared / alone:.3f} | {no_turns / alone:.3f} | {live[1] / live[0]:.3f}"
    print(f"| {name} | {len(taught):,} | {cells} |", flush=True)


def accuracy(scratch: Path, folder: Path) -> None:
    streams = json.loads((folder / "manifest.json").read_text())
    with connection(None, 4):
        for title, shuffled in (("Shuffled", True), ("In time order", False)):
            ratios = f"4 workers over that | Without the turns of the first {pace.TURN_EVENTS:,} | Test-then-train loss"
            print(f"\n| {title} | Events | Held-out loss, one process | {ratios} |\n|{' --- |' * 6}")
            for stream in (own for own in streams if ("Shuffled" in own["changes"]) == shuffled):
                values = {name: stream[name] for name in ("target", "categorical", "text")}
                values |= {"model": MODELS[stream["task"]], "time": stream["time_column"]}
                compare(scratch, stream["name"], pl.read_csv(folder / stream["file"], infer_schema=False), values)
            if shuffled:  # Long enough for rounds of full length.
                frame = pl.concat(Stream(2_000_000, numbers=8, strings=5, classes=2, keys=20_000).blocks())
                compare(scratch, "generated, with 25,000 categories", frame, {"target": "y", "model": "logistic"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/streams"))
    parser.add_argument("--only", choices=("speed", "accuracy"))
    parser.add_argument("--workers", type=int, default=max(os.cpu_count() or 2, 2), help="for speed; one per core")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the generated file")
    parser.add_argument("--copies", type=int, default=20, help="of that file, for each worker; they take disk")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "accuracy":
            speed(Path(scratch), arguments.rows, arguments.copies, arguments.workers)
        if arguments.only != "speed":
            accuracy(Path(scratch), arguments.folder)


if __name__ == "__main__":
    main()
