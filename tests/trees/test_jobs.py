import json
import math
import re
import sys

import numpy as np
import pytest

import streamreg
from streamreg.cli.report import report
from streamreg.models.model import Model
from streamreg.server.predict import answer
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import learned, run, write_jsonl
from tests.trees.shapes import SHADES, events, records


@pytest.mark.parametrize(
    ("model", "options"),
    [("linear", {"by": "key"}), ("poisson", {"offset": "c"}), ("logistic", {}), ("softmax", {})],
)
def test_contributions_add_up_without_lightgbm(tmp_path, monkeypatch, model, options):
    table = events(700, model).assign(key=lambda own: own.index % 2)
    table = table[(table.y == "yes").cummax()] if model == "logistic" else table  # The positive class is then class 0.
    live = streamreg.run(table, target="y", model=model, trees=True, checkpoint=tmp_path, **options).model
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    served = Model.from_state(read(tmp_path)["model"])
    served.set_age(math.inf)
    served, later = served.for_serving(), records(table[:30].drop(columns="y").assign(key=0))
    baselines, sizes = set(), {"a": 0.0, "c": 0.0}
    for event in later:
        found = json.loads(answer(served, json.dumps(event).encode(), explain=True))
        baseline, parts = found["baseline"], found["contributions"]
        if model == "softmax":
            odds = {label: math.exp(baseline[label] + sum(parts[label].values())) for label in parts}
            assert {label: own / sum(odds.values()) for label, own in odds.items()} == pytest.approx(
                found["probabilities"]
            )
            parts = parts["high"]
        else:
            value = found["probabilities"]["yes"] if model == "logistic" else found["prediction"]
            expected = live.predict_proba_one(event)["yes"] if model == "logistic" else live.predict_one(event)
            assert value == pytest.approx(expected, rel=1e-12)
            margin = value if model == "linear" else math.log(value if model == "poisson" else value / (1 - value))
            assert baseline + sum(parts.values()) == pytest.approx(margin)
            baselines.add(round(baseline, 7))
        assert f"shade={event['shade']}" in parts
        sizes = {name: size + abs(parts[name]) for name, size in sizes.items()}
    assert len(baselines) <= 1 and (model == "poisson" or sizes["a"] > 3 * sizes["c"])
    with pytest.raises(UsageError, match=r"streamreg\[trees\]"):
        live.learn_many(table[:1].drop(columns="y"), table.y[:1])


def as_query(rule):
    rule = re.sub(r"in \((.*?)\)", lambda found: f"in {found[1].split(', ')}", rule)
    rule = re.sub(r"\(([^()]*\b([abc])\b[^()]*) or missing\)", r"(\1 or \2 != \2)", rule)
    return re.sub(r"(\w) is (not )?missing", lambda own: f"{own[1]} {'==' if own[2] else '!='} {own[1]}", rule)


def test_rules_hold_for_the_events_that_they_say(tmp_path):
    table = events(1500)
    snapshot = run(write_jsonl(tmp_path / "e.jsonl", records(table)), trees=True)
    rules = snapshot.description()["trees"]["rules"]
    grown_on = table[16:][: int(snapshot.model.trees["main"].booster.forest.counts[0])]
    for rule in rules:
        assert len(grown_on.query(as_query(rule["rule"]))) / len(grown_on) == pytest.approx(rule["coverage"], abs=1e-3)
    best = rules[0]
    assert len(rules) == 20 and "shade" in best["rule"] and "a " in best["rule"]
    assert np.sign(best["effect"]) == np.sign(table.query(as_query(best["rule"])).y.mean() - table.y.mean())
    assert best["rule"] in report(snapshot, 5)


def test_init_from_takes_the_trees_if_the_columns_stay(tmp_path, caplog):
    path = write_jsonl(tmp_path / "e.jsonl", records(events(500)))
    old = learned(run(path, trees=True, checkpoint=tmp_path / "old"))
    options = {"trees": True, "init_from": tmp_path / "old", "keep_positions": True}
    assert learned(run(path, **options))["trees"] == old["trees"]
    assert learned(run(path, ignore="a", **options))["trees"]["count"] == 0
    assert "takes that model's trees only" in caplog.text


def test_a_rule_quotes_categories_that_would_read_as_others():
    places = {"red": "Paris, TX", "green": "Le Mans", "blue": "Le Mans"} | dict.fromkeys(SHADES[3:], "Nice (Nord)")
    found = streamreg.run(events(1000).replace({"shade": places}), target="y", trees=True)
    lists = re.findall(r"shade (?:not )?in \((.*)\)$", "\n".join(own["rule"] for own in found.model.rules), re.M)
    listed = {name for own in lists for name in re.findall(r'"[^"]*"|[^, ][^,]*', own)}
    assert listed - {"Le Mans"} and listed <= {'"Paris, TX"', "Le Mans", '"Nice (Nord)"'}


def test_trees_are_dropped_and_added_as_the_refusal_advises(tmp_path, caplog):
    table = records(events(900))
    path = write_jsonl(tmp_path / "e.jsonl", table[:300])
    run(path, trees=True, checkpoint=tmp_path / "first")
    with pytest.raises(UsageError, match=r"--trees was on and is now off.* its weights, though not its trees, to"):
        run(path, checkpoint=tmp_path / "first")
    assert "--init-from" not in caplog.text
    write_jsonl(path, table[:600])
    run(path, checkpoint=tmp_path / "second", init_from=tmp_path / "first", keep_positions=True)
    assert "takes that model's trees only" in caplog.text
    with pytest.raises(UsageError, match=r"--trees was off and is now on.* its weights to"):
        run(path, trees=True, checkpoint=tmp_path / "second")
    write_jsonl(path, table)
    last = run(path, trees=True, init_from=tmp_path / "second", keep_positions=True)
    assert last.model.events == 300 and learned(last)["trees"]["count"] > 0


def test_a_challenger_with_trees_is_promoted(tmp_path):
    path = write_jsonl(tmp_path / "e.jsonl", records(events(5300)))
    options = {"challenger": "bent:trees=true", "auto_promote": True, "label_delay": 5, "predictions": tmp_path / "out"}
    snapshot = run(path, **options)
    assert snapshot.model.serving == "bent" and len(read_lines(tmp_path / "out")) == 5300
    models = snapshot.summary()["models"]
    assert models["bent"]["rolling"]["mse"] < 0.2 * models["main"]["rolling"]["mse"]


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (streamreg.fit, {}),
        (streamreg.run, {"workers": 2}),
        (streamreg.run, {"model": "local"}),
        (streamreg.run, {"model": "logistic", "loss": "hinge"}),
    ],
)
def test_what_cannot_have_trees_says_so(tmp_path, job, options):
    with pytest.raises(UsageError, match="trees"):
        job(write_jsonl(tmp_path / "e.jsonl", records(events(10))), target="y", trees=True, **options)


def test_trees_split_on_the_key():
    found = streamreg.run(events(2000), target="y", by="shade", trees=True, window=500)
    assert found.summary["rolling"]["mse"] < 0.15  # Each key's line has 0.75.
    assert re.search(r"shade (not )?in \((red|green|blue|grey|pink|teal)", found.model.rules[0]["rule"])
