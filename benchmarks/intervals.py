"""Coverage of `--interval`, and its interval score over that of a rolling quantile of errors, from written predictions.

The rolling quantile sees the same predictions and the same late labels, with the best of three windows for each case.
Scores leave out the first hundred events with an interval. The cases:

  0, 24, 500   Each label comes that many events late.
  saved        A checkpoint of the first 5, 6, 7, 8 and 9 tenths predicts the next tenth. The rolling quantile is then
               that of the job's last errors.

The streams are the regressions in FOLDER, and some generated ones.
"""

import argparse
import itertools
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.accuracy import command, options_for
from streamreg_base.rows import Floats, Integers

WINDOWS, WARM_UP = (100, 300, 1000), 100
_SCHEMA = dict.fromkeys(("prediction", "lower", "upper"), pl.Float64)


class Generated(NamedTuple):
    labels: Callable[[np.random.Generator, Floats, Integers], Floats]
    """From a margin whose deviation is about 1, and each event's key."""
    options: str = ""
    rows: int = 8000
    keys: int = 1


def _autoregressive(rng: np.random.Generator, count: int, retention: float) -> Floats:
    return np.convolve(rng.normal(size=count + 499), retention ** np.arange(500), "valid")


GENERATED = {
    "normal noise": Generated(lambda rng, m, _: m + rng.normal(size=len(m))),
    "500 events": Generated(lambda rng, m, _: 50 + 9 * m + rng.laplace(size=len(m)), rows=500),
    "Cauchy noise": Generated(lambda rng, m, _: m + 0.2 * rng.standard_cauchy(len(m))),
    "skewed noise": Generated(lambda rng, m, _: m + rng.lognormal(size=len(m))),
    "noise grows with the prediction": Generated(lambda rng, m, _: 5 + m + np.exp(m / 2) * rng.normal(size=len(m)) / 4),
    "spells of noise": Generated(
        lambda rng, m, _: m + np.exp(_autoregressive(rng, len(m), 0.99) / 12) * rng.normal(size=len(m))
    ),
    "level jumps": Generated(
        lambda rng, m, _: (
            m + np.cumsum(rng.normal(0, 8, len(m)) * (rng.random(len(m)) < 1e-3)) + rng.normal(size=len(m))
        )
    ),
    "a wandering level": Generated(lambda rng, m, _: m + _autoregressive(rng, len(m), 0.97)),
    "units change": Generated(
        lambda rng, m, _: (m + rng.normal(size=len(m))) * np.where(np.arange(len(m)) < 3000, 1, 100)
    ),
    "counts, 75% zeros": Generated(lambda rng, m, _: rng.poisson(np.exp(0.6 * m - 1.4)) * 1.0, "--model poisson"),
    "overdispersed counts": Generated(
        lambda rng, m, _: rng.poisson(rng.gamma(2, np.exp(0.5 * m + 1))) * 1.0, "--model poisson"
    ),
    "claims, 60% zeros": Generated(
        lambda rng, m, _: rng.gamma(2 * rng.poisson(np.exp(0.5 * m - 0.7)), 300), "--model tweedie"
    ),
    "log-normal labels": Generated(lambda rng, m, _: np.exp(m + rng.normal(0, 0.7, len(m))), "--model log-linear"),
    "the 0.9 quantile": Generated(lambda rng, m, _: m + rng.normal(size=len(m)), "--loss quantile --quantile 0.9"),
    "--optimizer sgd": Generated(lambda rng, m, _: m + rng.normal(size=len(m)), "--optimizer sgd"),
    "12 keys, scales 1 to 100,000": Generated(
        lambda rng, m, k: (8 + m + rng.normal(size=len(m))) * 10.0 ** (k % 6), "--by key", keys=12
    ),
    "300 keys, scales 1 to 400": Generated(
        lambda rng, m, k: (8 + m + rng.normal(size=len(m))) * np.exp(k / 50), "--by key", 30_000, 300
    ),
}


def streams(folder: Path, seed: int) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
    """Each one's name, events and options. The options start with the target."""
    manifest = folder / "manifest.json"
    for stream in json.loads(manifest.read_text()) if manifest.exists() else ():
        if stream["task"] == "regression":
            frame = pl.read_csv(folder / stream["file"], infer_schema=False).drop(stream["time_column"] or [])
            yield stream["name"], frame, options_for(stream)
    for number, (name, (labels, options, rows, keys)) in enumerate(GENERATED.items()):
        rng = np.random.default_rng([seed, number])
        x, key = rng.normal(size=(rows, 4)), rng.integers(keys, size=rows)
        frame = pl.DataFrame(x).with_columns(y=labels(rng, x @ [0.7, -0.5, 0.4, 0], key))
        yield name, frame.with_columns(key=key) if keys > 1 else frame, ["--target", "y", *options.split()]


def answers_in(path: Path) -> Floats:
    """NaN where there is no estimate."""
    answers = pl.read_ndjson(path, schema=_SCHEMA).to_numpy(writable=True)
    answers[np.isnan(answers[:, 1])] = np.nan
    return answers


def interval_score(lower: Floats, upper: Floats, labels: Floats, coverage: float) -> float:
    """Of Gneiting and Raftery (2007): the width, and each miss's distance times 2 / (1 − coverage)."""
    return float(
        np.mean(upper - lower + 2 / (1 - coverage) * np.maximum(np.maximum(lower - labels, labels - upper), 0))
    )


def rolling_offsets(errors: Floats, coverage: float) -> Floats:
    """Windows by sides by events: the quantiles of the errors up to each event."""
    series, levels = pl.Series(errors, nan_to_null=True), ((1 - coverage) / 2, (1 + coverage) / 2)
    return np.array([[series.rolling_quantile(q, "linear", size, min_samples=1) for q in levels] for size in WINDOWS])


def running(
    frame: pl.DataFrame, labels: Floats, options: list[str], coverage: float, delay: int, scratch: Path
) -> tuple[Floats, Floats]:
    """The answers, and the rolling quantiles that were known at each."""
    frame.write_csv(scratch / "events.csv")
    command("run", scratch / "events.csv", *options, "--label-delay", delay, "--predictions", scratch / "answers.jsonl")
    answers = answers_in(scratch / "answers.jsonl")
    return answers, np.roll(rolling_offsets(labels - answers[:, 0], coverage), delay + 1, axis=2)


def saved(
    frame: pl.DataFrame, labels: Floats, options: list[str], coverage: float, scratch: Path
) -> tuple[Floats, Floats]:
    answers, offsets = np.full((len(frame), 3), np.nan), np.full((len(WINDOWS), 2, len(frame)), np.nan)
    for first, last in itertools.pairwise([0, *(len(frame) * tenths // 10 for tenths in range(5, 11))]):
        source, written, served = scratch / f"{first}.csv", scratch / f"{first}.jsonl", scratch / "served.jsonl"
        frame[first:last].write_csv(source)
        if first:
            command("predict", scratch / "state", source, "--predictions", written)
            answers[first:last] = answers_in(written)
            offsets[..., first:last] = rolling_offsets(labels[:first] - answers_in(served)[:, 0], coverage)[..., -1:]
        if last < len(frame):
            command("run", source, *options, "--checkpoint", scratch / "state", "--predictions", served)
    return answers, offsets


def judge(frame: pl.DataFrame, options: list[str], coverage: float, case: str) -> str:
    labels, options = frame[options[1]].cast(pl.Float64).to_numpy(), [*options, "--interval", str(coverage)]
    if case.isdigit() and 4 * int(case) > len(frame):
        return ""
    with tempfile.TemporaryDirectory() as scratch:
        if case == "saved":
            answers, offsets = saved(frame, labels, options, coverage, Path(scratch))
        else:
            answers, offsets = running(frame, labels, options, coverage, int(case), Path(scratch))
    given = np.flatnonzero(~np.isnan(answers[:, 1]))
    covered = np.mean((answers[given, 1] <= labels[given]) & (labels[given] <= answers[given, 2]))
    rows = given if case == "saved" else given[WARM_UP + int(case) :]
    (predictions, lower, upper), labels = answers[rows].T, labels[rows]
    best = min(interval_score(*(predictions + own[:, rows]), labels, coverage) for own in offsets)
    return f"{covered:.1%}, {interval_score(lower, upper, labels, coverage) / best:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/streams"))
    parser.add_argument("--cases", nargs="+", default=["0", "24", "500", "saved"], help="default: all")
    parser.add_argument("--streams", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--interval", type=float, default=0.9, metavar="P")
    parser.add_argument("--seed", type=int, default=11, help="of the generated streams")
    arguments = parser.parse_args()
    titles = [{"0": "At once", "saved": "Saved"}.get(case, f"{case} late") for case in arguments.cases]
    print(f"| Stream | {' | '.join(titles)} |\n|{' --- |' * (1 + len(titles))}")
    for name, frame, options in streams(arguments.folder, arguments.seed):
        if not arguments.streams or name in arguments.streams:
            cells = (judge(frame, options, arguments.interval, case) for case in arguments.cases)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
