"""The Python calls beside river's and scikit-learn's, in one run: `python -m benchmarks.python_calls [--events N]`.

Each figure is the CPU time of the best of a few rounds, each with a new model that first sees a few events untimed.
Exits with 1 if a ratio is below its target. Needs the `dev` extra.
"""

import argparse
import collections
import datetime
import functools
import json
import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from river import compose, feature_extraction, linear_model, preprocessing
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.preprocessing import StandardScaler

import streamreg

WIDTH, WARM_UP, ROUNDS = 20, 200, 3
RIVER_SECONDS = 0.5
"""river's round is stopped after this long."""
ROWS_PER_EVENT, ROWS_PER_CALL = 25, 50_000
SHAPING: dict[str, Any] = {"where": "x0 < 1000", "derive": ["ratio=x1 / (1 + abs(x2))"]}

Event = dict[str, Any]
Floats = NDArray[np.float64]


class Case(NamedTuple):
    name: str
    peer: str
    target: float
    own: Callable[[], float]
    other: Callable[[], float]
    """Each times its side, in seconds an event."""


def sample(count: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, WIDTH)) * rng.uniform(1, 10, WIDTH)
    return x, x @ rng.normal(size=WIDTH) / 20 + rng.normal(size=count)


def one_at_a_time(make: Callable[[], Any], events: Sequence[Event], labels: Sequence[Any], most: float) -> float:
    model = make()

    def feed(first: int) -> None:
        for x, y in zip(events[first : first + WARM_UP], labels[first : first + WARM_UP], strict=True):
            model.predict_one(x)
            model.learn_one(x, y)

    feed(0)
    began, done = time.process_time(), WARM_UP
    while done < len(events) and time.process_time() - began < most:
        feed(done)
        done = min(done + WARM_UP, len(events))
    return (time.process_time() - began) / (done - WARM_UP)


def many_at_a_time(make: Callable[[], Callable[[Floats, Any], object]], x: Floats, y: NDArray[Any]) -> float:
    learn = make()
    learn(x[:WARM_UP], y[:WARM_UP])
    began = time.process_time()
    for start in range(0, len(x), ROWS_PER_CALL):
        learn(x[start : start + ROWS_PER_CALL], y[start : start + ROWS_PER_CALL])
    return (time.process_time() - began) / len(x)


def scaled(model: Any, **more: Any) -> Callable[[Floats, Any], object]:
    scaler = StandardScaler()
    return lambda x, y: model.partial_fit(scaler.partial_fit(x).transform(x), y, **more)


def encoded() -> Any:
    numbers = compose.SelectType(float) | preprocessing.StandardScaler()
    return numbers + (compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True))


def calendar(event: Event) -> Event:
    event = dict(event)
    at = event.pop("at")
    at = datetime.datetime.fromisoformat(at) if isinstance(at, str) else at
    return event | {"hour": str(at.hour), "weekday": str(at.weekday())}


def single_calls(count: int) -> Iterator[Case]:
    rng, (x, y) = np.random.default_rng(1), sample(count)
    names = [f"x{j}" for j in range(WIDTH)]
    numbers = [dict(zip(names, row, strict=True)) for row in x.tolist()]
    parsed = [json.loads(json.dumps(row)) for row in numbers]  # Each has key objects of its own, which compare slower.
    gapped = [{name: value for name, value in row.items() if value < 4} for row in numbers]
    mixed = [{k: v if j < WIDTH // 2 else f"w{round(v)}" for j, (k, v) in enumerate(row.items())} for row in numbers]
    unique = [row | {"x19": f"user{at}"} for at, row in enumerate(mixed)]
    start = datetime.datetime(2024, 1, 1)
    timed = [row | {"at": start + datetime.timedelta(minutes=7 * at)} for at, row in enumerate(numbers)]
    spelled = [row | {"at": row["at"].isoformat()} for row in timed]
    keyed = [row | {"shop": f"s{shop}"} for row, shop in zip(numbers, rng.integers(0, 100, count), strict=True)]
    words = [[f"w{word}" for word in row] for row in (5000 * rng.random((count, WIDTH)) ** 2).astype(int).tolist()]
    texts, bags = [{"text": " ".join(row)} for row in words], [dict.fromkeys(row, 1) for row in words]
    classes = [f"c{k}" for k in np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))]
    values, flags = y.tolist(), (y > 0).tolist()
    scaler, linear, logistic = preprocessing.StandardScaler(), "LinearRegression", "LogisticRegression"
    dated, squared = compose.FuncTransformer(calendar) | encoded(), feature_extraction.PolynomialExtender() | scaler
    bagged = feature_extraction.BagOfWords(on="text", ngram_range=(1, 2))

    def case(
        name: str,
        kind: str,
        events: Sequence[Event],
        labels: Sequence[Any],
        steps: Any,
        target: float = 5,
        **options: Any,
    ) -> Case:
        peer = getattr(linear_model, kind)() if steps is None else steps.clone() | getattr(linear_model, kind)()
        own = functools.partial(getattr(streamreg, kind), **options)
        other = functools.partial(PerKey, peer, options["by"]) if "by" in options else peer.clone
        timers = (
            functools.partial(one_at_a_time, make, events, labels, most)
            for make, most in ((own, np.inf), (other, RIVER_SECONDS))
        )
        return Case(f"predict_one + learn_one: {name}", "river", target, *timers)

    yield case("linear, 20 numbers", linear, numbers, values, scaler)
    yield case("the same, parsed from JSON", linear, parsed, values, scaler)
    yield case("the same, a fifth of them absent", linear, gapped, values, scaler)
    yield case("logistic, 20 numbers", logistic, numbers, flags, scaler)
    yield case("softmax, 5 classes", "SoftmaxRegression", numbers, classes, scaler)
    yield case("10 numbers and 10 strings", logistic, mixed, flags, encoded())
    yield case("the same, one string always new", logistic, unique, flags, encoded())
    yield case("20 numbers and a datetime", linear, timed, values, dated)
    yield case("20 numbers and a time as text", linear, spelled, values, dated)
    yield case("text, 20 words", logistic, texts, flags, bagged, text="text")
    yield case("20 word counts", logistic, bags, flags, None, 2, sparse="*")
    yield case("all squares and products", linear, numbers, values, squared, cross="*:*", poly="*")
    yield case("expand", linear, numbers, values, squared, expand=True)
    yield case("by, 100 keys", linear, keyed, values, scaler, by="shop")
    yield case("interval", linear, numbers, values, scaler, 1, interval=0.9)
    # river has no such options and does without, so these have no target. Each call with SQL runs a query.
    few = 3 * WARM_UP
    yield case("two lags of the target", linear, numbers, values, scaler, 0, lag=["y:1", "y:2"])
    yield case("a filter and a derived column", linear, numbers[:few], values[:few], scaler, 0, **SHAPING)


class PerKey:
    """A river model for each key."""

    def __init__(self, model: Any, by: str) -> None:
        self._models, self._by = collections.defaultdict[Any, Any](model.clone), by

    def predict_one(self, x: Event) -> Any:
        x = dict(x)
        return self._models[x.pop(self._by)].predict_one(x)

    def learn_one(self, x: Event, y: Any) -> None:
        x = dict(x)
        self._models[x.pop(self._by)].learn_one(x, y)


def table_calls(count: int) -> Iterator[Case]:
    x, y = sample(count)
    sgd = {"learning_rate": "constant", "eta0": 0.01, "penalty": None, "shuffle": False}
    yield Case(
        "learn_many: linear, plain SGD",
        "scikit-learn",
        1,
        lambda: many_at_a_time(lambda: streamreg.LinearRegression(optimizer="sgd").learn_many, x, y),
        lambda: many_at_a_time(lambda: scaled(SGDRegressor(**sgd)), x, y),
    )
    yield Case(
        "learn_many: logistic, plain SGD",
        "scikit-learn",
        1,
        lambda: many_at_a_time(lambda: streamreg.LogisticRegression(optimizer="sgd").learn_many, x, y > 0),
        lambda: many_at_a_time(lambda: scaled(SGDClassifier("log_loss", **sgd), classes=[False, True]), x, y > 0),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=40_000, help=f"learn_many gets {ROWS_PER_EVENT} times as many")
    parser.add_argument("--only", default="", help="cases whose names match this pattern")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # Some cases fill the vocabulary on purpose.
    print(f"{'':64}{'µs/event':>9}  {'peer':13}{'µs/event':>9}{'ratio':>7}{'target':>7}")
    missed = False
    for case in (*single_calls(arguments.events), *table_calls(arguments.events * ROWS_PER_EVENT)):
        if re.search(arguments.only, case.name):
            own, other = np.min([(case.own(), case.other()) for _ in range(ROUNDS)], axis=0) * 1e6
            print(f"{case.name:64}{own:9.2f}  {case.peer:13}{other:9.2f}{other / own:7.1f}{case.target:7}", flush=True)
            missed |= other / own < case.target
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
