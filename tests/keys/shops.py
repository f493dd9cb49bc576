"""Streams of shops that are more or less alike, and the predictions made on them."""

import numpy as np
import polars as pl

import streamreg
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


def sales(days, products=20, seed=0):
    """Six shops' daily exports, each sorted by shop. The noise's variance is 9."""
    rng = np.random.default_rng(seed)
    day, shop, product = (grid.ravel() for grid in np.indices((days, 6, products)))
    weather = rng.integers(3, size=(days, 6))[day, shop]
    price = rng.uniform(2, 7, products)[product] * rng.uniform(0.7, 1.3, len(day))
    level, slope = np.array([[120, 300, 60, 90, 150, 200], [-8, -20, -2, -5, -12, -15]])[:, shop]
    y = level + slope * price + 6 * weather + rng.normal(0, 6, products)[product] + rng.normal(0, 3, len(day))
    names = {"shop": shop, "product": product, "weather": weather}
    texts = {name: [f"{name}{number}" for number in numbers] for name, numbers in names.items()}
    return pl.DataFrame(texts | {"day": day, "price": price, "y": y})


def forecasts(past, future, model="linear", **options):
    """Predictions with no learning in between: a mean, or the probability of the event's own class."""
    estimator = getattr(streamreg, f"{model.title()}Regression")(**options)
    estimator.learn_many(past.drop("y"), past["y"])
    if model not in ("logistic", "softmax"):
        return np.asarray(estimator.predict_many(future.drop("y")))
    chances = estimator.predict_proba_many(future.drop("y"))
    return np.asarray(chances)[np.arange(len(future)), [list(estimator.labels).index(y) for y in future["y"]]]
