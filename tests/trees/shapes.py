"""Generated events that no line can fit."""

import numpy as np
import pandas as pd

SHADES = ["red", "green", "blue", "grey", "pink", "teal"]


def bent(count, model="linear", seed=0):
    """The table, and each event's true margin. `b` is sometimes missing, and `c` is noise."""
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(-1, 1, (3, count)).round(4)
    shade = random.choice(SHADES, count)
    margins = np.where((a > 0.3) == np.isin(shade, SHADES[:3]), 1.0, -1.0) + 2 * np.abs(b) - 1
    noisy = margins + random.normal(0, 0.2, count)
    labels = {
        "linear": lambda: noisy,
        "log-linear": lambda: np.exp(noisy),
        "poisson": lambda: random.poisson(5 * np.exp(margins)),
        "gamma": lambda: random.gamma(10, np.exp(margins) / 10),
        "tweedie": lambda: random.gamma(10 * random.poisson(3 * np.exp(margins)), 0.1),
        "logistic": lambda: np.where(noisy > 0, "yes", "no"),
        "softmax": lambda: np.array(["low", "mid", "high"])[np.digitize(noisy, [-1, 0.5])],
    }[model]()
    b = np.where(random.random(count) < 0.03, np.nan, b)
    return pd.DataFrame({"a": a, "b": b, "c": c, "shade": shade, "y": labels}), margins


def events(count, model="linear", seed=0):
    return bent(count, model, seed)[0]


def records(table):
    return [{name: own for name, own in row.items() if own == own} for row in table.to_dict("records")]
