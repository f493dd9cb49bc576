"""Test-then-train loss on public streams, from the written predictions, beside river's and Vowpal Wabbit's.

FOLDER holds the streams, their manifest.json and the peers' scores in peers.json.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.process import STREAMREG

FLOOR = 1e-6
MODELS = {"regression": "linear", "binary": "logistic", "multiclass": "softmax"}
CROSSED_SETTINGS = ("", "-l 0.1", "-l 2", "-l 10", "-l 100", "--coin")


def options_for(stream: dict[str, Any]) -> list[str]:
    """The time column is not a feature, as it was not for the peers."""
    options = ["--target", stream["target"], "--model", MODELS[stream["task"]]]
    named = {"--categorical": stream["categorical"], "--text": stream["text"], "--time": [stream["time_column"] or ""]}
    return options + [part for flag, names in named.items() if any(names) for part in (flag, ",".join(names))]


def own_loss(folder: Path, stream: dict[str, Any], more: list[str]) -> float:
    path = folder / stream["file"]
    with tempfile.TemporaryDirectory() as scratch:
        written = Path(scratch) / "predictions.jsonl"
        command = [*STREAMREG, "run", str(path), *options_for(stream), *more, "--predictions", str(written)]
        subprocess.run(command, check=True, capture_output=True)
        lines = [json.loads(line) for line in written.read_text().splitlines()]
    labels = pl.read_csv(path, infer_schema=False)[stream["target"]].to_list()
    pairs = list(zip(lines, labels, strict=True))
    if stream["task"] == "regression":
        return statistics.fmean((line["prediction"] - float(label)) ** 2 for line, label in pairs)
    unmet = 1 / len(set(labels))  # A class not met yet costs a uniform guess, as it does the peers.
    return statistics.fmean(-math.log(max(line["probabilities"].get(label, unmet), FLOOR)) for line, label in pairs)


def crossed_vowpal_loss(folder: Path, stream: dict[str, Any], setting: str) -> float:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/streams"))
    parser.add_argument("--expand", action="store_true", help="also with --expand")
    parser.add_argument(
        "--crossed-peer", action="store_true", help="also Vowpal Wabbit with -q ::, which takes minutes"
    )
    arguments = parser.parse_args()
    peers = json.loads((arguments.folder / "peers.json").read_text())
    ratios: dict[str, list[float]] = {}
    for stream in json.loads((arguments.folder / "manifest.json").read_text()):
        if stream["name"] not in peers:
            continue
        scores = {name: loss for name, loss in peers[stream["name"]].items() if loss is not None}
        best = min(scores, key=scores.__getitem__)
        losses = {name: scores.get(name, math.inf) for name in ("river default", "vw default")}
        losses["streamreg"] = own_loss(arguments.folder, stream, [])
        if arguments.expand:
            losses["--expand"] = own_loss(arguments.folder, stream, ["--expand"])
        if arguments.crossed_peer:
            crossed = [crossed_vowpal_loss(arguments.folder, stream, setting) for setting in CROSSED_SETTINGS]
            losses |= {"vw -q ::": crossed[0], "vw -q ::, best": min(crossed)}
        if not ratios:
            print(f"| Stream | Best peer setting | Its loss | {' | '.join(losses)} |\n|{' --- |' * (3 + len(losses))}")
        for name, loss in losses.items():
            ratios.setdefault(name, []).append(loss / scores[best])
        cells = " | ".join(f"{column[-1]:.3g}" for column in ratios.values())
        print(f"| {stream['name']} | {best} | {scores[best]:.4g} | {cells} |", flush=True)
    for title, combine in (("Geometric mean", statistics.geometric_mean), ("Worst", max)):
        print(f"| {title} | | | {' | '.join(f'{combine(column):.3g}' for column in ratios.values())} |")


if __name__ == "__main__":
    main()
