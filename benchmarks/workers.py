"""What --workers costs in CPU and in time spent merging. It prints the sizing table of docs/scaling.md.

Ray runs on this machine alone, started as `--workers` starts it. The files take about 6 GB of the temporary folder.
"""

import argparse
import contextlib
import itertools
import logging
import math
import os
import shutil
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import psutil

from benchmarks.events import Stream
from streamreg.cluster.settings import MERGE_EVERY
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import Watcher
from streamreg.job.workers import job_for
from streamreg.storage.folder import kept
from streamreg_connectors.source import Status

GOAL, MERGE_SHARE = 100e6, 0.1
ROWS, HELD, KEYS = 1_200_000, 1_000_000, 100_000
CLICKED, CLICK_DELAY = 0.1, 10_000
CASES = {
    "numbers": "20 numbers",
    "categories": "And 100,000 categories",
    "held": "Clicks, 1M events held",
    "keys": "100,000 keys",
}


def run(source: Path, values: dict[str, Any], *watchers: Watcher) -> Snapshot:
    options = Options(RUN_GROUPS, {"target": "y"} | values)
    return job_for(options)(str(source), options, threading.Event(), watchers)


def options_of(case: str, workers: int) -> dict[str, Any]:
    clicks = {"model": "logistic", "id": "id", "expired_label": "0", "hold_events": HELD // workers}
    return {"held": clicks, "keys": {"by": "key"}}.get(case, {})  # type: ignore[return-value]


def shares(case: str, workers: int, rows: int) -> Iterator[bytes]:
    """A CSV file for each worker. The keys of one are in no other."""
    frame = pl.concat(Stream(rows, keys=KEYS * (case in ("categories", "keys"))).blocks())
    if case == "held":
        frame = frame.with_row_index("id").with_columns(at=pl.col("id"))
        clicks = frame.top_k(round(CLICKED * rows), by="y").select("id", y=1, at=pl.col("id") + CLICK_DELAY)
        frame = pl.concat([frame.drop("y"), clicks], how="diagonal").sort("at", maintain_order=True).drop("at")
    for index in range(workers):
        if case == "keys":
            number = pl.col("key").str.slice(1).cast(pl.Int64) // workers * workers + index
            frame = frame.with_columns(key="k" + number.cast(pl.String))
        header, first, rest = frame.write_csv().encode().split(b"\n", 2)
        # With --id a file's first row picks its worker, so that row's id is varied.
        starts = (b"%s\n%d%s\n" % (header, n * rows, first[1:]) for n in itertools.count(1))
        start = next(own for own in starts if zlib.crc32(own) % workers == index) if case == "held" else None
        yield (start or b"%s\n%s\n" % (header, first)) + rest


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


def steady_cost(folder: Path, events: int, values: dict[str, Any]) -> tuple[Sample, float]:
    """From one checkpoint to a later one, while all workers are busy and rounds have their full length.

    Also the checkpoint's megabytes.
    """
    samples, children, saved = list[Sample](), list[psutil.Process](), set[float]()

    def watch(snapshot: Snapshot, status: Status) -> None:
        saved_at = next(own.value for own in snapshot.measures if own.name == "checkpoint_timestamp_seconds")
        if saved_at not in saved and 2 * HELD <= snapshot.counts["events"] < events * 0.97 - HELD:
            children[:] = children or psutil.Process().children(recursive=True)  # Once, as the search is slow.
            samples.append(Sample.take(snapshot.counts["events"], status, children))
        saved.add(saved_at)

    with tempfile.TemporaryDirectory() as state:
        options = {"checkpoint": state, "repeated_files": "read"} | values  # The files are copies.
        counts = run(folder, options, Watcher(watch, MERGE_EVERY / 2)).counts
        size = kept(Path(state))[0].path.stat().st_size / 1e6
    taken = counts["events"] + counts.get("join", {}).get("held_events", 0)
    if taken != events or len(samples) < 2:
        raise SystemExit(f"{taken} of {events} events, and {len(samples)} checkpoints among them; raise --copies")
    return Sample(*np.subtract(samples[-1], samples[0])), size


def column(scratch: Path, case: str, copies: int, workers: int, every: float) -> dict[str, str]:
    (small := scratch / "small.csv").write_bytes(next(shares(case, 1, 2 * CLICK_DELAY)))
    run(small, options_of(case, HELD // CLICK_DELAY))  # Compiles the kernels.
    (folder := scratch / case).mkdir()
    for index, data in enumerate(shares(case, workers, ROWS)):
        for copy in range(copies):
            (folder / f"{copy:03}-{index:03}.csv").write_bytes(data)
    events, saving = ROWS * copies * workers, {"checkpoint_every": f"{every}s"}
    alone, _ = steady_cost(folder, events, options_of(case, 1) | saving)
    shared, size = steady_cost(folder, events, options_of(case, workers) | saving | {"workers": workers})
    shutil.rmtree(folder)
    per_event = shared.cpu / shared.events
    return {
        "CPU per event, one process": f"{alone.cpu / alone.events * 1e9:.0f} ns",
        f"CPU per event, {workers} workers with the driver and Ray": f"{per_event * 1e9:.0f} ns",
        "Events per CPU-second, workers over one process": f"{alone.cpu / alone.events / per_event:.2f}",
        "Events per second, one process": f"{alone.events / alone.wall:,.0f}",
        f"Events per second, {workers} workers": f"{shared.events / shared.wall:,.0f}",
        "Share of the time in which no worker learns": f"{shared.merging / shared.wall:.1%}",
        "The driver's CPU per worker and round": f"{shared.driver_cpu / shared.rounds / workers * 1e3:.0f} ms",
        "The checkpoint": f"{size:,.1f} MB",
        "Estimate for 100M events/s: workers, of one core each": f"{math.ceil(GOAL * per_event / (1 - MERGE_SHARE)):,}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--workers", type=int, default=max(os.cpu_count() or 2, 2), help="default: one per core")
    parser.add_argument("--copies", type=int, default=40, help=f"of a file of {ROWS:,} events, for each worker")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = {}
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            # Without held events or keys a checkpoint costs little, and the run is too short for the usual 10 s.
            every = 10 if options_of(case, 1) else 2
            columns[CASES[case]] = column(Path(scratch), case, arguments.copies, arguments.workers, every)
    print(f"| | {' | '.join(columns)} |\n|{' --- |' * (1 + len(columns))}")
    for title in next(iter(columns.values())):
        print(f"| {title} | {' | '.join(own[title] for own in columns.values())} |")


if __name__ == "__main__":
    main()
