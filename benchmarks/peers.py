"""river and scikit-learn at the same jobs, as their users would write them. Each run is a process of its own."""

import argparse
import collections
import csv
import json
import time
from collections.abc import Callable, Iterator
from typing import Any


def river_model(name: str) -> Any:
    from river import compose, feature_extraction, forest, linear_model, neighbors, optim, preprocessing

    linear = linear_model.LinearRegression
    models: dict[str, Callable[[], Any]] = {
        "linear": linear,
        "logistic": linear_model.LogisticRegression,
        "softmax": linear_model.SoftmaxRegression,
        "ridge": lambda: linear(l2=0.01),
        "lasso": lambda: linear(l1=0.01),
        "poisson": lambda: linear(loss=optim.losses.Poisson(), optimizer=optim.SGD(0.001)),
        "huber": lambda: linear(loss=optim.losses.Huber()),
        "quantile": lambda: linear(loss=optim.losses.Quantile(0.5)),
        "local": lambda: neighbors.KNNRegressor(engine=neighbors.LazySearch(1000)),
        "sgd": lambda: linear(optim.SGD(0.01)),
        "momentum": lambda: linear(optim.Momentum(0.001)),
        "nesterov": lambda: linear(optim.NesterovMomentum(0.001)),
        "adagrad": lambda: linear(optim.AdaGrad(0.01)),
        "rmsprop": lambda: linear(optim.RMSProp(0.01)),
        "adam": lambda: linear(optim.Adam(0.01)),
        "ftrl": lambda: linear(optim.FTRLProximal()),
        "averaged": lambda: linear(optim.Averager(optim.SGD(0.01))),
        "rls": linear_model.BayesianLinearRegression,
    }
    scaler = preprocessing.StandardScaler()
    if name == "strings":
        words = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
        return ((compose.SelectType(float) | scaler) + words) | linear()
    if name == "text":
        return feature_extraction.BagOfWords(on="text", ngram_range=(1, 2)) | linear_model.LogisticRegression()
    if name.startswith("forest"):
        return compose.Pipeline((forest.ARFRegressor if name == "forest" else forest.ARFClassifier)(seed=0))
    if name == "expand":
        return scaler | feature_extraction.PolynomialExtender(interaction_only=True) | linear(optim.SGD(0.001))
    return scaler | models[name]()


def read(path: str) -> Iterator[dict[str, Any]]:
    with open(path) as file:  # noqa: PTH123
        if path.endswith(".jsonl"):
            yield from map(json.loads, file)
            return
        rows = csv.reader(file)
        names = next(rows)
        kinds = [float if name.startswith("x") else str for name in names]
        for row in rows:
            yield {name: kind(cell) for name, kind, cell in zip(names, kinds, row, strict=True) if cell}


def run_river(path: str, name: str, seconds: float) -> tuple[int, float]:
    """The records taken, and the time that they took. Gives up after `seconds`."""
    from river import base

    models: dict[str | None, Any] = collections.defaultdict(lambda: river_model(name))
    classifies = isinstance(models[None][-1], base.Classifier)
    label = (lambda y: y == "2") if name in ("logistic", "text") else str if classifies else float
    held, count, began = {}, 0, time.perf_counter()
    for event in read(path):
        target, key, model = event.pop("y", None), event.pop("id", None), models[event.pop("key", None)]
        if event:
            model.predict_proba_one(event) if classifies else model.predict_one(event)
        if target is None:
            held[key] = event
        elif target != "oops":
            model.learn_one(held.pop(key, event), label(target))
        count += 1
        if count % 16 == 0 and time.perf_counter() - began > seconds:
            break
    return count, time.perf_counter() - began


def run_scikit_learn(path: str, name: str) -> None:
    import pandas as pd
    from sklearn import linear_model

    models: dict[str, Callable[[], Any]] = {
        "linear": linear_model.LinearRegression,
        "logistic": lambda: linear_model.LogisticRegression(C=float("inf")),
        "lasso": lambda: linear_model.Lasso(0.01),
        "poisson": lambda: linear_model.PoissonRegressor(alpha=0),
    }
    frame, model = pd.read_csv(path), models[name]()
    if words := list(frame.select_dtypes(exclude="number")):
        from sklearn import compose, pipeline, preprocessing

        encoder = compose.make_column_transformer((preprocessing.OneHotEncoder(), words), remainder="passthrough")
        model = pipeline.make_pipeline(encoder, model)
    model.fit(frame.drop(columns="y"), frame["y"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["river", "scikit-learn"])
    parser.add_argument("path")
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    arguments = parser.parse_args()
    if arguments.peer == "river":
        print(json.dumps(run_river(arguments.path, arguments.model, arguments.seconds)))
    else:
        run_scikit_learn(arguments.path, arguments.model)


if __name__ == "__main__":
    main()
