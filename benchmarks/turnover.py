"""A click stream whose ids turn over ten times: `python -m benchmarks.turnover [--events 50000000]`.

One job learns it with the default `--max-categories`, and one with room for every id. Exits with 1 unless the first's
log-loss on the last tenth is within 1% of the second's, and its memory is flat. With fewer events, the ids and the
limit shrink in proportion. At full size the second job needs about 3 GB.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray
from scipy.special import expit, ndtri

from benchmarks.process import STREAMREG

EVENTS, LIMIT, TURNOVERS = 50_000_000, 1 << 18, 10
COLUMNS, FEWEST_IDS, MOST_IDS, ZIPF, EFFECT = "abcdefghijklmnopqrst", 7, 300_000, 1.15, 0.25
LASTING_COLUMNS = 5
"""The first so many keep their values, as countries and devices do."""
MAX_EXCESS, MAX_GROWTH = 0.01, 0.05
_BLOCK = 50_000


def scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        numbers = (numbers ^ numbers >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    return numbers


def blocks(events: int, abrupt: bool) -> Iterator[bytes]:
    """CSV. In each tenth of the stream every id gives its rank to a new one, which has an effect of its own."""
    rng, sizes = np.random.default_rng(0), np.geomspace(FEWEST_IDS, MOST_IDS * events / EVENTS, len(COLUMNS))
    chances = [np.cumsum(np.arange(1, round(size) + 1) ** -ZIPF) for size in sizes]
    changes = [rng.random(len(own)) * (not abrupt) for own in chances]
    effects = EFFECT * ndtri((np.arange(1 << 16) + 0.5) / (1 << 16))
    yield f"{','.join(COLUMNS)},tenth,y\n".encode()
    for first in range(0, events, _BLOCK):
        era = np.arange(first, min(first + _BLOCK, events)) * TURNOVERS / events
        cells, margins = np.full((len(era), len(COLUMNS), 11), ord(","), np.uint8), np.zeros(len(era))
        for column, (own, change) in enumerate(zip(chances, changes, strict=True)):
            ranks = np.searchsorted(own, rng.random(len(era)) * own[-1])
            generations = (era + change[ranks]).astype(np.int64) * (column >= LASTING_COLUMNS)
            ids = scrambled((ranks << 16 | generations << 8 | column + 1).astype(np.uint64))
            margins += effects[ids >> np.uint64(48)]
            cells[:, column, :2] = list(b"id")
            cells[:, column, 2:10] = ord("0") + ids.view(np.uint8).reshape(-1, 8) % 10
        ends = np.tile(np.frombuffer(b"0,0\n", np.uint8), (len(era), 1))
        ends[:, 0] += (era * 10 / TURNOVERS).astype(np.uint8)
        ends[:, 2] += rng.random(len(era)) < expit(margins - 1)
        yield np.hstack([cells.reshape(len(era), -1), ends]).tobytes()


def learn(events: int, abrupt: bool, limits: list[int]) -> list[tuple[dict[str, Any], list[float]]]:
    """For each limit, the job's summary and its megabytes after each block."""
    options = "run - --target y --model logistic --ignore tenth --segment tenth --json --log-level error".split()  # noqa: SIM905
    commands = [[*STREAMREG, *options, "--max-categories", str(limit)] for limit in limits]
    jobs = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for command in commands]
    sizes: list[list[float]] = [[] for _ in jobs]
    for block in blocks(events, abrupt):
        for job, own in zip(jobs, sizes, strict=True):
            assert job.stdin
            job.stdin.write(block)
            own.append(psutil.Process(job.pid).memory_info().rss / 1e6)
    return [(json.loads(job.communicate()[0]), own) for job, own in zip(jobs, sizes, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=EVENTS)
    parser.add_argument("--abrupt", action="store_true", help="all ids change at once, and not one by one")
    given = parser.parse_args()
    if given.events < 10 * _BLOCK:
        parser.error(f"the least is {10 * _BLOCK:,} events")
    limits, losses = [LIMIT * given.events // EVENTS, 1 << 26], []
    results = learn(given.events, given.abrupt, limits)
    for limit, (summary, sizes) in zip(limits, results, strict=True):
        losses.append(summary["segments"]["tenth"]["9"]["overall"]["log_loss"])
        levels, terms = (f"{np.median(part):.0f}" for part in np.array_split(sizes, 10)), summary["terms"]
        print(f"--max-categories {limit}: log-loss {losses[-1]:.5f} on the last tenth")
        print(f"  {terms['count']:,} terms, {terms['evictions']:,} evicted; MB by tenth: {' '.join(levels)}")
    middle, end = map(np.median, np.array_split(results[0][1], 3)[1:])
    excess, growth = losses[0] / losses[1] - 1, end / middle - 1
    verdicts = {
        f"log-loss is {excess:+.2%} on that with room for every id": excess <= MAX_EXCESS,
        f"memory in the last third is {growth:+.1%} on the middle one": growth <= MAX_GROWTH,
    }
    for line, met in verdicts.items():
        print("met   " if met else "MISSED", line)
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
