"""The Python calls beside river's and scikit-learn's, in one run: `python -m benchmarks.python_calls [--events N]`.

Each figure is the CPU time of the best of a few rounds, each with a new model that first sees a few events untimed.
Exits with 1 if a ratio is below its target. Needs the `dev` extra.
"""

import argparse
import functools
import json
import sys
import time

import numpy as np
from river import compose, linear_model, preprocessing
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.preprocessing import StandardScaler

import streamreg

WIDTH, WARM_UP, ROUNDS = 20, 200, 3
ROWS_PER_EVENT, ROWS_PER_CALL = 25, 50_000


def sample(count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, WIDTH)) * rng.uniform(1, 10, WIDTH)
    return x, x @ rng.normal(size=WIDTH) / 20 + rng.normal(size=count)


def one_at_a_time(model, events, labels, warm_up=WARM_UP):
    def feed(part):
        for x, y in zip(events[part], labels[part], strict=True):
            model.predict_one(x)
            model.learn_one(x, y)

    feed(slice(warm_up))
    began = time.process_time()
    feed(slice(warm_up, None))
    return (time.process_time() - began) / (len(events) - warm_up)


def many_at_a_time(learn, x, y):
    learn(x[:WARM_UP], y[:WARM_UP])
    began = time.process_time()
    for start in range(0, len(x), ROWS_PER_CALL):
        learn(x[start : start + ROWS_PER_CALL], y[start : start + ROWS_PER_CALL])
    return (time.process_time() - began) / len(x)


def scaled(model, **more):
    scaler = StandardScaler()
    return lambda x, y: model.partial_fit(scaler.partial_fit(x).transform(x), y, **more)


def river_model(kind, words):
    if not words:
        return preprocessing.StandardScaler() | kind()
    numbers = compose.SelectType(float) | preprocessing.StandardScaler()
    return (numbers + (compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True))) | kind()


def cases(count):
    """The name, the peer, the target, and a function to time each side."""
    x, y = sample(count)
    names = [f"x{j}" for j in range(WIDTH)]
    numbers = [dict(zip(names, row, strict=True)) for row in x.tolist()]
    parsed = [json.loads(json.dumps(row)) for row in numbers]  # Each has key objects of its own, which compare slower.
    mixed = [{k: v if j < WIDTH // 2 else f"w{round(v)}" for j, (k, v) in enumerate(row.items())} for row in numbers]
    classes = [f"c{k}" for k in np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))]
    values, flags = y.tolist(), (y > 0).tolist()
    for name, kind, events, labels, warm_up, target in [
        ("linear, 20 numbers", "LinearRegression", numbers, values, WARM_UP, 5),
        ("linear, 20 numbers from JSON", "LinearRegression", parsed, values, WARM_UP, 5),
        ("logistic, 20 numbers", "LogisticRegression", numbers, flags, WARM_UP, 5),
        ("softmax, 20 numbers, 5 classes", "SoftmaxRegression", numbers, classes, WARM_UP, 5),
        ("logistic, 10 of 20 strings, all known", "LogisticRegression", mixed * 2, flags * 2, count, 5),
        ("logistic, 10 of 20 strings, some new", "LogisticRegression", mixed, flags, WARM_UP, 1),
    ]:
        own, peer = getattr(streamreg, kind), getattr(linear_model, kind)
        models = own, functools.partial(river_model, peer, "strings" in name)
        timers = [lambda make=make, run=(events, labels, warm_up): one_at_a_time(make(), *run) for make in models]
        yield f"predict_one + learn_one: {name}", "river", target, *timers

    x, y = sample(count * ROWS_PER_EVENT)
    sgd = {"learning_rate": "constant", "eta0": 0.01, "penalty": None, "shuffle": False}
    yield (
        "learn_many: linear, plain SGD",
        "scikit-learn",
        1,
        lambda: many_at_a_time(streamreg.LinearRegression(optimizer="sgd").learn_many, x, y),
        lambda: many_at_a_time(scaled(SGDRegressor(**sgd)), x, y),
    )
    yield (
        "learn_many: logistic, plain SGD",
        "scikit-learn",
        1,
        lambda: many_at_a_time(streamreg.LogisticRegression(optimizer="sgd").learn_many, x, y > 0),
        lambda: many_at_a_time(scaled(SGDClassifier("log_loss", **sgd), classes=[False, True]), x, y > 0),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=40_000, help=f"learn_many gets {ROWS_PER_EVENT} times as many")
    print(f"{'':64}{'µs/event':>9}  {'peer':13}{'µs/event':>9}{'ratio':>7}{'target':>7}")
    missed = False
    for name, peer, target, *timers in cases(parser.parse_args().events):
        own, other = np.min([[timer() for timer in timers] for _ in range(ROUNDS)], axis=0) * 1e6
        print(f"{name:64}{own:9.2f}  {peer:13}{other:9.2f}{other / own:7.1f}{target:7}", flush=True)
        missed |= other / own < target
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
