import itertools
import pickle
import threading

import numpy as np
import pytest

import streamreg
from streamreg.models.trees import refits
from streamreg.storage.folder import read
from tests.commands import read_lines
from tests.streams import learned, make_events, run, without_places, write_jsonl
from tests.trees.shapes import events, records

CASES = {
    "linear": {"label_delay": 20},
    "logistic": {"by": "city"},
    "softmax": {},
}


def outcome(snapshot, path):
    assert snapshot.description()["trees"]["refits"] > 3
    return learned(snapshot), without_places(read_lines(path))


@pytest.mark.parametrize("model", CASES)
def test_batches_and_restarts_change_nothing(tmp_path, model):
    """The events bring a new column, and for softmax new classes, while trees grow."""
    stream, options = make_events(600, model), {"model": model, "trees": True, **CASES[model]}
    for event in stream[450::9] if model == "softmax" else ():
        event["y"] = "newest"
    whole = write_jsonl(tmp_path / "whole.jsonl", stream)
    expected = outcome(run(whole, predictions=tmp_path / "whole", **options), tmp_path / "whole")
    assert outcome(run(whole, batch_size=7, predictions=tmp_path / "small", **options), tmp_path / "small") == expected
    under_way = 0
    for first, last in itertools.pairwise([0, 128, 160, 215, 330, 470, 600]):
        path = write_jsonl(tmp_path / "growing.jsonl", stream[first:last], "a")
        snapshot = run(path, predictions=tmp_path / "parts", checkpoint=tmp_path / "state", **options)
        under_way += read(tmp_path / "state")["model"]["learners"]["main"]["trees"]["refit"] is not None
    assert under_way >= 2 and outcome(snapshot, tmp_path / "parts") == expected


def test_evictions_do_not_depend_on_the_batches(tmp_path):
    """Categories come in spells, so the sample holds many that have been evicted, and some of those come back."""
    random = np.random.default_rng(0)
    stream = records(events(1500))
    for at, event in enumerate(stream):
        spell = at // 10 % 70
        event |= {"spell": f"s{spell}", "id": f"i{random.integers(10**9)}", "y": event["y"] + spell % 3}
    path, found = write_jsonl(tmp_path / "e.jsonl", stream), []
    for size in (11, 65536):
        snapshot = run(path, trees=True, max_categories=100, batch_size=size, predictions=tmp_path / f"{size}")
        found.append(outcome(snapshot, tmp_path / f"{size}"))
    assert found[0][0]["terms"]["evictions"] > 0 and found[0] == found[1]


@pytest.mark.parametrize(
    ("model", "options"), [("linear", {"interval": 0.9}), ("logistic", {"by": "shade"}), ("softmax", {})]
)
def test_single_calls_equal_a_batch_also_across_a_pickle(model, options):
    table = events(400, model)
    kind = {"linear": streamreg.LinearRegression, "logistic": streamreg.LogisticRegression}
    one, many = (kind.get(model, streamreg.SoftmaxRegression)(trees=True, **options) for _ in range(2))
    for at, event in enumerate(records(table)):
        label = event.pop("y")
        one.predict_one(event)
        one.learn_one(event, label)
        one = pickle.loads(pickle.dumps(one)) if at == 200 else one
    many.learn_many(table[:-1].drop(columns="y"), table.y[:-1])
    many.learn_one(event, label)  # So that it too has its live θ.
    assert one.rules and one.rules == many.rules
    later = table[:20].drop(columns="y")
    if model == "linear":
        assert [one.predict_one(own) for own in records(later)] == many.predict_many(later).tolist()
    else:
        assert [one.predict_proba_one(own) for own in records(later)] == records(many.predict_proba_many(later))


def test_learning_goes_on_while_trees_grow_and_their_timing_changes_nothing(monkeypatch):
    table, may_grow, grow = events(300), threading.Event(), refits.grow
    features, (prompt, slow) = table.drop(columns="y"), (streamreg.LinearRegression(trees=True) for _ in range(2))
    prompt.learn_many(features, table.y)
    monkeypatch.setattr(refits, "grow", lambda *given: may_grow.wait(60) and grow(*given))
    slow.learn_many(features[:159], table.y[:159])
    assert slow.events == 159 and not slow.rules
    may_grow.set()
    slow.learn_many(features[159:], table.y[159:])
    assert slow.rules and slow.rules == prompt.rules
