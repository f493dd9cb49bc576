"""Loss on public streams, from the written predictions, over that of the best peer in the same case.

FOLDER holds the streams, their manifest.json, and the peers' scores. The cases:

  0         Each label is learned at once. Over the best of river's and Vowpal Wabbit's 11 settings.
  24, 500   Each label comes that many events late, joined by --id. The last four fifths are scored. Over the best of
            the same settings at the same delay, on the streams that are in time order.
  saved     A checkpoint of the first 5, 6, 7, 8 and 9 tenths predicts the next tenth. Over scikit-learn's batch model.
"""

import argparse
import contextlib
import io
import itertools
import json
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from streamreg.cli.main import streamreg

Stream = dict[str, Any]

FLOOR, UNSEEN_CLASS = 1e-6, 1e-3
MODELS = {"regression": "linear", "binary": "logistic", "multiclass": "softmax"}
CASES = {"0": "peers.json", "24": "peers-delay-24.json", "500": "peers-delay-500.json", "saved": "batch.json"}
TITLES = {"0": "At once", "24": "24 late", "500": "500 late", "saved": "Saved"}
CROSSED_SETTINGS = ("", "-l 0.1", "-l 2", "-l 10", "-l 100", "--coin")
ID = "event_id"


def options_for(stream: Stream) -> list[str]:
    options = ["--target", stream["target"], "--model", MODELS[stream["task"]]]
    named = {"--categorical": stream["categorical"], "--text": stream["text"]}
    return options + [part for flag, names in named.items() if names for part in (flag, ",".join(names))]


def command(*arguments: object) -> None:
    """In this process, which spares a second for each of some 200 commands."""
    with contextlib.redirect_stdout(io.StringIO()):
        streamreg.main([*map(str, arguments), "--log-level", "error"], standalone_mode=False)


def losses_in(written: Path, labels: list[str], stream: Stream, unmet: float) -> list[float]:
    """A class that was not met yet has the probability `unmet`, and no estimate counts as 0, as for the peers."""
    pairs = list(zip(map(json.loads, written.read_text().splitlines()), labels, strict=True))
    if stream["task"] == "regression":
        return [((line["prediction"] or 0.0) - float(label)) ** 2 for line, label in pairs]
    return [-math.log(max(line["probabilities"].get(label, unmet), FLOOR)) for line, label in pairs]


def with_late_labels(frame: pl.DataFrame, target: str, delay: int) -> pl.DataFrame:
    """Each event without its label, and that label on a row of its own, `delay` events later."""
    frame = frame.with_row_index(ID)
    events = frame.drop(target).with_columns(turn=2 * pl.col(ID))
    labels = frame.select(ID, target, turn=2 * (pl.col(ID) + delay) + 1)
    return pl.concat([events, labels], how="diagonal").sort("turn").drop("turn")


def running_loss(frame: pl.DataFrame, stream: Stream, options: list[str], delay: int, scratch: Path) -> float:
    source, written, labels = scratch / "events.csv", scratch / "predictions.jsonl", frame[stream["target"]].to_list()
    (with_late_labels(frame, stream["target"], delay) if delay else frame).write_csv(source)
    command("run", source, *options, *(["--id", ID] if delay else []), "--predictions", written)
    losses = losses_in(written, labels, stream, 1 / len(set(labels)))
    return statistics.fmean(losses[len(losses) // 5 if delay else 0 :])


def saved_loss(frame: pl.DataFrame, stream: Stream, options: list[str], scratch: Path) -> float:
    cuts, losses = [0, *(len(frame) * tenths // 10 for tenths in range(5, 11))], []
    for number, (first, last) in enumerate(itertools.pairwise(cuts)):
        source, written = scratch / f"part-{number}.csv", scratch / f"predictions-{number}.jsonl"
        frame[first:last].write_csv(source)
        if first:
            command("predict", scratch / "state", source, "--predictions", written)
            losses += losses_in(written, frame[first:last][stream["target"]].to_list(), stream, UNSEEN_CLASS)
        if last < len(frame):
            command("run", source, *options, "--checkpoint", scratch / "state")
    return statistics.fmean(losses)


def own_loss(frame: pl.DataFrame, stream: Stream, case: str, more: list[str]) -> float:
    options = options_for(stream) + more
    with tempfile.TemporaryDirectory() as scratch:
        if case == "saved":
            return saved_loss(frame, stream, options, Path(scratch))
        return running_loss(frame, stream, options, int(case), Path(scratch))


def crossed_vowpal_loss(folder: Path, stream: Stream, setting: str) -> float:
    """With every pairwise cross, `-q ::`."""
    import vowpalwabbit

    frame = pl.read_csv(folder / stream["file"], infer_schema_length=None)
    labels, task = frame[stream["target"]].to_list(), stream["task"]
    classes = {label: number for number, label in enumerate(sorted(set(labels)))}
    flags = {
        "regression": "",
        "binary": "--loss_function logistic --link logistic",
        "multiclass": f"--loss_function logistic --oaa {len(classes)} --probabilities",
    }
    model = vowpalwabbit.Workspace(f"--quiet -b 22 -q :: {flags[task]} {setting}")
    features, total = frame.drop(stream["target"], stream["time_column"] or "", strict=False), 0.0
    marks = ["=" if name in stream["categorical"] else ":" for name in features.columns]
    for row, label in zip(features.iter_rows(), labels, strict=True):
        cells = (f"f{j}{marks[j]}{str(value).replace(' ', '_')}" for j, value in enumerate(row) if value is not None)
        text = "|f " + " ".join(cells)
        guess = model.predict(text)
        if task == "regression":
            total += (guess - label) ** 2
        else:
            number = classes[label]
            total -= math.log(max([1 - guess, guess][number] if task == "binary" else guess[number], FLOOR))
            label = 2 * number - 1 if task == "binary" else number + 1
        model.learn(f"{label} {text}")
    return total / len(labels)


def ratios_of(stream: Stream, arguments: argparse.Namespace) -> dict[str, float | None]:
    """By column of the table. None where the peers have no score."""
    folder, ratios = arguments.folder, dict[str, float | None]()
    # The time column is not a feature, as it was not for the peers.
    frame = pl.read_csv(folder / stream["file"], infer_schema=False).drop(stream["time_column"] or [])
    for case in arguments.cases:
        peers = json.loads((folder / CASES[case]).read_text()).get(stream["name"], {})
        best = peers.get("linear") if case == "saved" else min(filter(None, peers.values()), default=None)
        for more in ([], ["--expand"])[: 1 + arguments.expand]:
            ratios[" ".join([TITLES[case], *more])] = best and own_loss(frame, stream, case, more) / best
        if case == "0" and arguments.default_peers:
            ratios |= {name: best and (peers[name] or math.inf) / best for name in ("river default", "vw default")}
        if case == "0" and arguments.crossed_peer and best:
            crossed = [crossed_vowpal_loss(folder, stream, setting) for setting in CROSSED_SETTINGS]
            ratios |= {"vw -q ::": crossed[0] / best, "vw -q ::, best": min(crossed) / best}
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/streams"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="default: all")
    parser.add_argument("--streams", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--expand", action="store_true", help="each case also with --expand")
    parser.add_argument("--default-peers", action="store_true", help="also the peers' default settings, at once")
    parser.add_argument(
        "--crossed-peer", action="store_true", help="also Vowpal Wabbit with -q ::, at once, which takes minutes"
    )
    arguments = parser.parse_args()
    columns: dict[str, list[float]] = {}
    for stream in json.loads((arguments.folder / "manifest.json").read_text()):
        if arguments.streams and stream["name"] not in arguments.streams:
            continue
        if not any((ratios := ratios_of(stream, arguments)).values()):
            continue
        if not columns:
            print(f"| Stream | {' | '.join(ratios)} |\n|{' --- |' * (1 + len(ratios))}")
        for name, ratio in ratios.items():
            columns.setdefault(name, []).extend([ratio] if ratio else [])
        cells = " | ".join(f"{ratio:.3g}" if ratio else "" for ratio in ratios.values())
        print(f"| {stream['name']} | {cells} |", flush=True)
    for title, combine in (("Geometric mean", statistics.geometric_mean), ("Worst", max)):
        print(f"| {title} | {' | '.join(f'{combine(own):.3g}' if own else '' for own in columns.values())} |")


if __name__ == "__main__":
    main()
