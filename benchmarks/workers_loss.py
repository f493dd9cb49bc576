"""What --workers costs in loss. docs/scaling.md sums up its tables.

The workers are threads of this process, since Ray changes nothing that they learn. FOLDER holds public streams and
their manifest.json.
"""

import argparse
import json
import logging
import math
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.accuracy import FLOOR, MODELS
from streamreg.engine.scoring import predict_events
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import RUN_GROUPS, Options
from tests.cluster.threads import Threads, run_on
from tests.streams import run

WORKERS, ROUNDS = 4, (200, 1000)
KEYS = {"diamonds": "clarity", "adult": "occupation", "amazon_access": "ROLE_FAMILY"}
"""The streams that are also learned with --by, and their keys."""

Values = dict[str, Any]


def shared(scratch: Path, frame: pl.DataFrame, values: Values) -> Snapshot:
    """The events are dealt in turn to a file for each worker; or by their keys, if they have any."""
    (folder := scratch / "shares").mkdir(exist_ok=True)
    turns = frame[values["by"]].rank("dense") if "by" in values else pl.int_range(len(frame), eager=True)
    for index in range(WORKERS):
        frame.filter(turns % WORKERS == index).write_csv(folder / f"{index}.csv")
    snapshot: Snapshot = run_on(Threads, folder, workers=WORKERS, **values)  # type: ignore[no-untyped-call]
    return snapshot


def alone(scratch: Path, frame: pl.DataFrame, values: Values) -> Snapshot:
    frame.write_csv(scratch / "all.csv")
    snapshot: Snapshot = run(scratch / "all.csv", **values)  # type: ignore[no-untyped-call]
    return snapshot


def held_out_loss(snapshot: Snapshot, path: Path, labels: list[str]) -> float:
    model, source = snapshot.model, Options(RUN_GROUPS, {}).endpoint(str(path)).source()
    batches = (c.decode() for c in source.chunks({}, model.encoder.reading_for_prediction(65_536), threading.Event()))
    said = np.vstack([predict_events(model, model.encoder.read_unlabelled(b))[0].values for b in batches if len(b)])
    if not model.encoder.classifies:
        return float(np.mean((said[:, 0] - np.array(labels, float)) ** 2))
    by_label = (dict(zip(model.labels, row, strict=True)) for row in said)
    return float(np.mean([-math.log(max(p.get(y, 0), FLOOR)) for p, y in zip(by_label, labels, strict=True)]))


def held_out(scratch: Path, name: str, frame: pl.DataFrame, values: Values, orders: int) -> None:
    """Four fifths are learned, in several orders, and the last fifth is held out."""
    taught, rest = frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]
    rest.write_csv(path := scratch / "held-out.csv")
    labels, losses = rest[values["target"]].cast(pl.String).to_list(), []
    for seed in range(orders):
        order = taught.sample(fraction=1, shuffle=True, seed=seed)
        losses.append([held_out_loss(learn(scratch, order, values), path, labels) for learn in (alone, shared)])
    (one, many), ratios = np.mean(losses, axis=0), [many / one for one, many in losses]
    print(f"| {name} | {len(taught):,} | {one:.4g} | {many / one:.3f} | {min(ratios):.3f} to {max(ratios):.3f} |")


def drifting(scratch: Path, name: str, frame: pl.DataFrame, values: Values) -> None:
    """Rounds of a fixed number of events, against one process whose labels are that many events late."""

    def loss(snapshot: Snapshot) -> float:
        return float(snapshot.summary()["overall"][snapshot.loss_name] or math.nan)

    cells = []
    for size in ROUNDS:
        rounds = {"checkpoint_every": str(size), "batch_size": size // WORKERS}
        late = loss(alone(scratch, frame, values | {"label_delay": str(size)}))
        cells.append(f"{loss(shared(scratch, frame, values | rounds)) / late:.3f}")
    prompt = loss(shared(scratch, frame, values)) / loss(alone(scratch, frame, values))
    print(f"| {name} | {len(frame):,} | {' | '.join(cells)} | {prompt:.3f} |")


def with_keys(count: int, keys: int) -> pl.DataFrame:
    """Each key has a level and a slope of its own."""
    rng = np.random.default_rng(0)
    key, (x, z, noise) = rng.integers(keys, size=count), rng.normal(size=(3, count))
    y = rng.normal(0, 2, keys)[key] + rng.normal(1, 0.5, keys)[key] * x - z + 0.5 * noise
    return pl.DataFrame({"key": key, "x": x, "z": z, "y": y})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/streams"))
    parser.add_argument("--only", choices=("shuffled", "keys", "drifting"))
    parser.add_argument("--streams", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--orders", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    streams = []
    for own in json.loads((arguments.folder / "manifest.json").read_text()):
        if own["name"] in (arguments.streams or [own["name"]]):
            values = {name: own[name] for name in ("target", "categorical", "text")}
            values |= {"model": MODELS[own["task"]], "time": own["time_column"]}
            frame = pl.read_csv(arguments.folder / own["file"], infer_schema=False)
            streams.append((own["name"], frame, values, "Shuffled" in own["changes"]))
    with tempfile.TemporaryDirectory() as temporary:
        scratch, shuffled = Path(temporary), [own[:3] for own in streams if own[3]]
        if arguments.only != "drifting":
            print(f"| Shuffled | Events | Held-out loss, one process | {WORKERS} workers over that | By order |")
            print(f"|{' --- |' * 5}")
        for name, frame, values in shuffled if arguments.only in (None, "shuffled") else ():
            held_out(scratch, name, frame, values, arguments.orders)
        if arguments.only in (None, "keys"):
            for name, frame, values in (own for own in shuffled if own[0] in KEYS):
                values |= {"by": KEYS[name], "categorical": [own for own in values["categorical"] if own != KEYS[name]]}
                held_out(scratch, f"{name}, `--by {KEYS[name]}`", frame, values, arguments.orders)
            values = {"target": "y", "by": "key"}
            held_out(scratch, "generated, with 2,000 keys", with_keys(250_000, 2000), values, arguments.orders)
        if arguments.only in (None, "drifting"):
            rounds = " | ".join(f"Rounds of {size:,}, over labels that late" for size in ROUNDS)
            print(f"\n| In time order | Events | {rounds} | Usual rounds, over prompt labels |\n|{' --- |' * 5}")
            for name, frame, values, _ in (own for own in streams if not own[3]):
                drifting(scratch, name, frame, values)


if __name__ == "__main__":
    main()
