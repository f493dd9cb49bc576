"""Whole-process speed, beside a peer on the same generated events in the same run."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cases import GROUPS, STATE, Case
from benchmarks.events import Stream
from benchmarks.process import ONE_CORE, STREAMREG, VOWPAL, Cost, measure, piped

RIVER_SECONDS = 2.0
"""river is stopped after this long, and its time for the whole stream is taken from its rate so far."""
FOREST_SECONDS = 60.0
"""Its adaptive forest slows down as the trees grow, so the first seconds would flatter it."""
HEADER = ("Case", "Events", "Wall s", "CPU s", "Peak MB", "Peer", "Peer's wall s", "Ratio", "Target")


class Bench:
    def __init__(self, data: Path, scratch: Path, repeats: int) -> None:
        self._data, self._scratch, self._repeats = data, scratch, repeats
        self._peer_times: dict[tuple[str, Stream, bool], list[float]] = {}
        self._addresses: dict[Path, str] = {}

    def row(self, case: Case) -> list[str]:
        if not case.in_bucket:
            return self._row(case)
        from benchmarks.bucket import uploaded

        paths = [case.stream._replace(rows=rows).file(self._data, case.format) for rows in (100, case.stream.rows)]
        with uploaded(paths) as self._addresses:
            return self._row(case)

    def _row(self, case: Case) -> list[str]:
        self.own(case._replace(stream=case.stream._replace(rows=100)))  # Compiles what is not yet cached.
        runs = [(self.own(case), self._peer(case)) for _ in range(self._repeats)]
        # Vowpal Wabbit's time on one file varies twofold, so its best in any row counts.
        times = self._peer_times.setdefault((case.peer, case.stream, case.piped), [])
        times += (peer for _, peer in runs)
        own, peer = min(own for own, _ in runs), min(times)
        cells = [case.name, f"{case.stream.rows:,}", f"{own.wall:.2f}", f"{own.cpu:.2f}", f"{own.megabytes:.0f}"]
        if not case.peer:
            return [*cells, "", "", "", ""]
        name = re.sub(r" (--loss_function|--link) \w+|(?<=-q)( \w+ -q)* \w+| \{scratch\}\S+", "", case.peer)
        return [*cells, name, f"{peer:.2f}", f"{peer / own.wall:.2f}", f"{case.target or ''}"]

    def own(self, case: Case, **environment: str) -> Cost:
        path = case.stream.file(self._data, case.format)
        target = [] if case.format in ("vw", "libsvm") else ["--target", "y"]
        self._clear()
        if case.command in ("predict", "evaluate"):
            state = self._words(STATE)
            small = case.stream._replace(rows=100).file(self._data, case.format)
            measure([*STREAMREG, "run", small, *target, "--checkpoint", *state])
            return measure([*STREAMREG, case.command, *state, path, *self._words(case.options)])
        source = "-" if case.piped else self._addresses[path] if case.in_bucket else path
        command = [*STREAMREG, case.command, source, *target, *self._words(case.options), "--json"]
        cost = measure(piped(path, command) if case.piped else command, **environment)
        summary = json.loads(cost.stdout)
        if summary["events"] + summary["rejected"] + summary["filtered"] != case.stream.rows:
            raise RuntimeError(f"{case.name}: learned {summary['events']} of {case.stream.rows} events")
        return cost

    def _peer(self, case: Case) -> float:
        self._clear()
        peer, *options = self._words(case.peer) or [""]
        if peer.endswith("vw"):
            path = case.stream.file(self._data, "vw.json" if "--json" in options else "vw")
            command = [*(ONE_CORE if peer != "vw" else ()), *VOWPAL, *options]
            return measure(piped(path, [*command, "-d", "/dev/stdin"]) if case.piped else [*command, "-d", path]).wall
        if not peer:
            return 0.0
        path = case.stream.file(self._data, "csv")
        limit = FOREST_SECONDS if "forest" in case.peer else RIVER_SECONDS
        cost = measure([sys.executable, "-m", "benchmarks.peers", peer, path, *options, "--seconds", limit])
        if peer != "river":
            return cost.wall
        count, seconds = json.loads(cost.stdout)
        records = case.stream.rows * (2 if case.stream.label_delay else 1)
        return float(cost.wall - seconds + seconds * records / count)

    def _words(self, options: str) -> list[str]:
        return [word.format(scratch=self._scratch) for word in options.split()]

    def _clear(self) -> None:
        shutil.rmtree(self._scratch)
        self._scratch.mkdir()


def start_up(bench: Bench) -> None:
    small = Case("", Stream(100), "", None)
    with tempfile.TemporaryDirectory() as empty:
        cold = bench.own(small, NUMBA_CACHE_DIR=empty).wall
    warm = min(bench.own(small) for _ in range(5)).wall
    helps = min(measure([*STREAMREG, "run", "--help"]) for _ in range(5)).wall
    print(f"\n100 events: {cold:.1f} s with nothing compiled, {warm:.2f} s after that. --help: {helps:.2f} s.")


def growth(bench: Bench, rows: int) -> None:
    costs = [bench.own(Case("", Stream(count), "", None)) for count in (rows, 10 * rows)]
    for count, cost in zip((rows, 10 * rows), costs, strict=True):
        print(f"{count:,} events: {cost.wall:.1f} s, {cost.megabytes:.0f} MB at the peak.")


def show(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    others = ["start-up", "growth", "python", "http", "kafka"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join([*GROUPS, *others])}; default: all")
    parser.add_argument("--only", default="", help="cases whose names match this pattern")
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual number of events")
    parser.add_argument("--repeats", type=int, default=3, help="the best run of each side counts")
    parser.add_argument("--data", type=Path, help="keep the generated files here, about 25 GB, for the next run")
    arguments = parser.parse_args()
    groups = arguments.groups or [*GROUPS, *others]
    if arguments.data:
        arguments.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data or Path(data), Path(scratch), arguments.repeats)
        cases = [case for name in groups for case in GROUPS.get(name, ()) if re.search(arguments.only, case.name)]
        if not shutil.which("weed") and any(case.in_bucket for case in cases):
            print("The row for s3:// is left out, as SeaweedFS's `weed` is not on the PATH.", file=sys.stderr)
            cases = [case for case in cases if not case.in_bucket]
        for cells in (HEADER, ["---"] * len(HEADER)) if cases else ():
            show(cells)
        for case in cases:
            rows = max(100, round(case.stream.rows * arguments.scale))
            show(bench.row(case._replace(stream=case.stream._replace(rows=rows))))
        if "start-up" in groups:
            start_up(bench)
        if "growth" in groups:
            growth(bench, round(5_000_000 * arguments.scale))
    for name, module in (("python", "python_calls"), ("http", "http_calls"), ("kafka", "kafka")):
        if name in groups:
            print(flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], check=False)  # A missed target exits 1.


if __name__ == "__main__":
    main()
