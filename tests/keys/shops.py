"""Streams of shops that are more or less alike, and the predictions made on them."""

import numpy as np
import polars as pl

from tests.commands import read_lines
from tests.streams import run


def shops(events, keys, unlike, model="linear", seed=0):
    """Correlated columns on different scales, and a category. `unlike` is how far the shops' weights differ."""
    rng = np.random.default_rng(seed)
    shop, day = rng.integers(keys, size=events), rng.integers(4, size=events)
    x = rng.normal(size=(events, 5)) + rng.normal(size=(events, 1))
    design = np.column_stack([x / 2, np.eye(4)[day], np.ones(events)])
    outputs = 3 if model == "softmax" else 1
    theta = rng.normal(size=(10, outputs)) + unlike * rng.normal(size=(keys, 10, outputs))
    margins = np.einsum("ij,ijk->ik", design, theta[shop])
    y = {
        "linear": lambda: margins[:, 0] + 0.5 * rng.normal(size=events) + 100,
        "logistic": lambda: np.where(margins[:, 0] + rng.logistic(size=events) > 0, "yes", "no"),
        "softmax": lambda: np.array(list("abc"))[(margins + rng.gumbel(size=margins.shape)).argmax(1)],
        "poisson": lambda: rng.poisson(np.exp(margins[:, 0] / 3)),
    }[model]()
    columns = {f"x{j}": x[:, j] * 10**j + 50 * j for j in range(5)}
    return pl.DataFrame(columns | {"day": [f"d{d}" for d in day], "shop": [f"s{s}" for s in shop], "y": y})


def losses(folder, frame, model="linear", target="y", **options):
    """Each event's loss, from the prediction made before it was learned."""
    frame.write_csv(folder / "events.csv")
    run(folder / "events.csv", model=model, target=target, predictions=folder / "out.jsonl", overwrite=True, **options)
    lines, y = read_lines(folder / "out.jsonl"), frame[target].to_numpy()
    if "probabilities" in lines[0]:
        chances = [line["probabilities"].get(str(label), 0.1) for line, label in zip(lines, y, strict=True)]
        return -np.log(np.maximum(chances, 1e-15))
    mean = np.array([line["prediction"] for line in lines])
    if model == "poisson":
        return y * np.log(np.maximum(y, 1e-9) / np.maximum(mean, 1e-3)) - y + mean
    return (mean - y) ** 2


def separate_losses(folder, frame, by, **options):
    """As `losses`, from a job for each key."""
    found = np.empty(len(frame))
    for part in frame.with_row_index("row").partition_by(by):
        found[part["row"].to_numpy()] = losses(folder, part.drop("row", by), **options)
    return found
