import numpy as np
import pandas as pd
import pytest

import streamreg
from tests.commands import read_lines
from tests.streams import write_jsonl
from tests.trees.shapes import bent, events


def summary(table, **options):
    return streamreg.run(table, target="y", window=700, **options).summary


def errors(tmp_path, table, **options):
    streamreg.run(table, target="y", predictions=tmp_path / "out", overwrite=True, **options)
    return np.square(np.array([line["prediction"] or 0 for line in read_lines(tmp_path / "out")]) - table.y.to_numpy())


@pytest.mark.parametrize("model", ["linear", "log-linear", "poisson", "gamma", "tweedie", "logistic", "softmax"])
def test_each_kind_learns_what_a_line_cannot_and_its_saved_model_too(model):
    table, loss = events(2000, model), "log_loss" if model in ("logistic", "softmax") else "mae"
    line, trees = (summary(table, model=model, trees=trees) for trees in (False, True))
    assert trees["rolling"][loss] < 0.6 * line["rolling"][loss]
    assert trees["lasting"]["rolling"][loss] < 1.05 * trees["rolling"][loss]


@pytest.mark.parametrize(
    "options",
    [{"label_delay": 50}, {"by": "key"}, {"optimizer": "adam"}, {"loss": "huber"}, {"horizon": 100}, {"expand": True}],
    ids=str,
)
def test_other_options_keep_the_gain(options):
    table = events(2000).assign(key=lambda own: "k" + (own.index % 3).astype(str))
    table["y"] += 5 * (table.index % 3)
    assert summary(table, trees=True, **options)["rolling"]["mse"] < 0.5  # The line's is 1.3, and the noise's 0.04.


def test_a_quantile_and_an_interval_hold_their_shares():
    table = events(3000)
    model = streamreg.LinearRegression(trees=True, loss="quantile", quantile=0.8)
    model.learn_many(table[:2000].drop(columns="y"), table.y[:2000])
    gaps = table.y[2000:] - model.predict_many(table[2000:].drop(columns="y"))
    assert (gaps < 0).mean() == pytest.approx(0.8, abs=0.05) and gaps.abs().mean() < 0.5
    scores = summary(table, trees=True, interval=0.9)["rolling"]
    assert scores["coverage"] == pytest.approx(0.9, abs=0.04) and scores["interval_width"] < 1.3


@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_an_offset_is_added_to_the_trees(model):
    (table, margins), offsets = bent(2500, model), np.random.default_rng(1).uniform(3, 7, 2500)
    means = margins + offsets if model == "linear" else np.exp(margins + offsets)
    table = table.assign(
        o=offsets, y=table.y + offsets if model == "linear" else np.random.default_rng(2).poisson(means)
    )
    learned = streamreg.run(table[:2000], target="y", model=model, offset="o", trees=True).model
    predictions = learned.predict_many(table[2000:].drop(columns="y")).to_numpy()
    assert np.abs(predictions - means[2000:] if model == "linear" else np.log(predictions / means[2000:])).mean() < 0.2


def test_weights_count():
    good, bad = events(1200), events(1200, seed=1)
    both = pd.concat([good.assign(w=1), bad.assign(y=-bad.y, w=0.001)], ignore_index=True)
    both = both.sample(frac=1, random_state=0)
    model, later = streamreg.run(both, target="y", weight="w", trees=True).model, events(300, seed=2)
    assert np.square(model.predict_many(later.drop(columns="y")) - later.y).mean() < 0.3


def test_new_trees_bring_no_jump_and_a_change_leads_back_to_the_line(tmp_path):
    table = events(4000)
    table.loc[3000:, "y"] = 3 * table.c[3000:] + np.random.default_rng(1).normal(0, 0.2, 1000)
    line, trees = (errors(tmp_path, table, trees=trees) for trees in (False, True))
    assert trees[1000:3000].reshape(-1, 50).mean(axis=1).max() < 0.45 * line[1000:3000].mean()
    assert trees[3100:].mean() < 1.05 * line[3100:].mean()


def test_a_straight_stream_loses_nothing(tmp_path):
    table = events(2000).assign(y=lambda own: own.a - own.c + np.random.default_rng(1).normal(size=2000))
    assert errors(tmp_path, table, trees=True).mean() < 1.01 * errors(tmp_path, table).mean()


def test_wild_values_and_units_spoil_no_trees(tmp_path):
    table = events(2000)
    plain = errors(tmp_path, table, trees=True)[1300:].mean()
    table["y"], table["a"] = 1e12 + table.y * 1e3, table.a * 1e-12
    table.loc[[400, 900], "y"], table.loc[[500, 1000], "b"] = [1e30, -1e99], [1e99, -1e50]
    assert errors(tmp_path, table, trees=True)[1300:].mean() < 1.25e6 * plain


@pytest.mark.parametrize(
    ("model", "event"), [("linear", {"y": 1}), ("poisson", {"a": 1, "y": 0}), ("logistic", {"a": 1, "y": "no"})]
)
def test_nothing_to_split_leaves_the_line(tmp_path, model, event):
    path = write_jsonl(tmp_path / "e.jsonl", [event | {"k": 2}] * 300 + [event | {"k": 2, "y": 3}] * 100)
    line, trees = (streamreg.run(path, target="y", model=model, trees=trees).summary for trees in (False, True))
    assert line["overall"] == trees["overall"]


def test_a_class_that_is_newer_than_the_trees_is_learned_at_once(tmp_path):
    table = events(2300, "softmax")
    table.loc[2150::2, ["c", "y"]] = 2.0, "new"  # No trees that know it are taken up before the end.
    found = streamreg.run(table, target="y", model="softmax", trees=True, predictions=tmp_path / "out")
    assert all(rule["label"] != "new" for rule in found.model.rules)
    assert [line["prediction"] for line in read_lines(tmp_path / "out")[2260::2]] == ["new"] * 20


def test_trees_keep_a_prediction_within_the_bounds():
    """The effects add up, and no event has had more than one of them."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        np.eye(4)[random.integers(4, size=1000), :3] * random.choice([-1, 1], (1000, 3)), columns=[*"abc"]
    )
    model = streamreg.LinearRegression(trees=True)
    model.learn_many(table, 10 * table.abs().sum(axis=1) + random.uniform(-1, 1, 1000))
    assert model.predict_one({"a": 1, "b": 0, "c": 0}) == pytest.approx(10, abs=1)
    assert 9 < model.predict_one({"a": 1, "b": -1, "c": 1}) <= 11 + 12 / 4
