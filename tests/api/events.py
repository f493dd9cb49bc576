"""Seeded events for every kind of model."""

import math
import re

import numpy as np

import streamreg
from streamreg.api import estimators, kinds  # noqa: F401
from tests.storage.in_memory import serialise

KINDS = dict(estimators.KINDS)
CLASSIFIERS = (streamreg.LogisticRegression, streamreg.SoftmaxRegression)


def labels_for(kind, signal):
    if kind is streamreg.LogisticRegression:
        return ["yes" if value > 0 else "no" for value in signal]
    if kind is streamreg.SoftmaxRegression:
        return np.digitize(signal, [-0.4, 0.4]).tolist()
    return np.exp(np.asarray(signal) / 2).tolist()


def stream(kind, count=300, seed=0):
    """Dicts with numbers, gaps, a category and a flag; and their labels."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, count))
    cities, flags = rng.choice(["Oslo", "Lima", "Pune"], count), rng.random(count) < 0.3
    events = [
        {
            "a": float(a[i]),
            "b": None if i % 17 == 3 else 50 + 10 * float(b[i]),
            "city": str(cities[i]),
            "flag": bool(flags[i]),
        }
        for i in range(count)
    ]
    return events, labels_for(kind, a - 0.5 * b + 0.8 * (cities == "Oslo") + 0.1 * noise)


def taught(model, events, labels):
    for x, y in zip(events, labels, strict=True):
        model.learn_one(x, y)
    return model


def outputs(model, events):
    """Rows of predictions, or of probabilities in the order of the model's labels."""
    if isinstance(model, CLASSIFIERS):
        return np.array([[model.predict_proba_one(x)[label] for label in model.labels] for x in events])
    return np.array([[model.predict_one(x)] for x in events])


def lasting(model):
    """With the θ that `learn_many` would have left it with."""
    model._direct.model.set_age(math.inf)
    return model


def state(model):
    """Everything that a checkpoint holds of it, but for which θ is in use."""
    copy = model._direct.snapshot()[0]
    copy.set_age(0)
    return copy.state()


def checksum(model):
    return re.search(rb'"sha256":"(\w+)"', serialise(model._direct.snapshot()[0].state()))[1]


def assert_same_tree(found, expected, where="state"):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same_tree(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11, err_msg=where)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, err_msg=where)
    else:
        assert found == expected, where
