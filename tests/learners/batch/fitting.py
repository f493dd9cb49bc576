"""Fits tables through the whole job, in this process."""

import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd

from streamreg.job.fit import fit_job
from streamreg.job.fit_options import FIT_GROUPS
from streamreg.job.options import Options

NAMES = ["a", "b", "c", "d"]


def fit(frame, **options):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "events.csv", index=False)
        return fit_job(str(path), Options(FIT_GROUPS, {"target": "y"} | options), threading.Event()).description()


def table(model="linear", rows=600, seed=0):
    """Correlated columns of unlike scales, and labels of the model's kind."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4)) + 0.6 * random.normal(size=(rows, 1))
    margin = 0.4 + x @ [0.7, -0.5, 0.0, 0.2]
    by_class = np.column_stack([margin, -margin, x[:, 3]])
    labels = {
        "linear": margin + random.standard_t(4, rows),
        "log-linear": np.exp(margin + random.normal(size=rows) / 2),
        "logistic": 1 * (margin + random.logistic(size=rows) > 0),
        "softmax": (by_class + random.gumbel(size=(rows, 3))).argmax(axis=1),
        "poisson": random.poisson(np.exp(margin)),
        "gamma": random.gamma(3, np.exp(margin) / 3),
        "tweedie": random.gamma(2.0 * random.poisson(np.exp(margin / 2)), np.exp(margin / 2) / 2),
    }
    return pd.DataFrame(x * [1, 100, 0.01, 5] + [0, 1000, -3, 2], columns=NAMES).assign(y=labels[model])


def theta(fitted, names=NAMES, keys=("intercept", "weights")):
    """The intercept, then the weights; for softmax a column for each class, in sorted order."""
    intercept, weights = (fitted[key] for key in keys)
    if fitted["model"] != "softmax":
        return np.array([intercept, *(weights[name] for name in names)], float)
    return np.array([[intercept[k], *(weights[k][name] for name in names)] for k in sorted(weights)], float).T


def errors(fitted, names=NAMES):
    return theta(fitted, names, ("intercept_standard_error", "standard_errors"))


def unscaled(estimator, x):
    """θ of a scikit-learn estimator that was fitted to the standardised x."""
    weights = np.atleast_2d(estimator.coef_) / x.std(axis=0)
    return np.vstack([estimator.intercept_ - weights @ x.mean(axis=0), weights.T]).squeeze()


def scaled(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)
