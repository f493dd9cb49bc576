import collections
import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest

import streamreg as package
from streamreg.engine.snapshot import Snapshot
from streamreg.server.predict import answer
from streamreg.server.view import View
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from tests.commands import as_json, daemon, read_lines, streamreg, wait_for
from tests.streams import learned, make_events, run, without_places, write_csv, write_jsonl

MODELS = ("linear", "logistic", "softmax", "poisson")


def keyed_events(count, model="linear", keys=12, seed=0):
    """With a late column, late categories and classes, and events that lack a key or a label."""
    rng = np.random.default_rng(seed)
    events = make_events(count, "linear" if model == "poisson" else model, seed)
    for number, event in enumerate(events):
        key = int(keys * rng.random() ** 2)
        event |= {"shop": f"s{key}" if rng.random() > 0.03 else None, "a": round(event["a"] * (1 + key % 3) + key, 5)}
        event["season"] = f"q{number * 9 // count}"
        if model == "poisson":
            event["y"] = int(rng.poisson(np.exp(event["y"] / 4)))
        if rng.random() < 0.05:
            event["y"] = None
    return events


def delayed(events, delay):
    records = []
    for number, event in enumerate(events):
        records.append(event | {"id": number, "y": None})
        if number >= delay and events[number - delay]["y"] is not None:
            records.append({"id": number - delay, "y": events[number - delay]["y"]})
    return records


def predict(model, events, explain=False):
    return json.loads(answer(model, json.dumps(events).encode(), explain))


def by_hand(theta, event):
    def margin(intercept, weights):
        numbers = (weights[n] * (fill if event.get(n) is None else event[n]) for n, fill in theta["fill"].items())
        return intercept + sum(numbers) + sum(weights.get(f"{name}={value}", 0) for name, value in event.items())

    if theta["model"] == "softmax":
        return np.array([margin(theta["intercept"][c], theta["weights"][c]) for c in theta["classes"]])
    return np.array([margin(theta["intercept"], theta["weights"])])


def margins_of(theta, record):
    if "probabilities" not in record:
        return np.log([record["prediction"]]) if theta["model"] == "poisson" else [record["prediction"]]
    logs = {label: np.log(chance) for label, chance in record["probabilities"].items()}
    if theta["model"] == "logistic":
        return [2 * logs[theta["positive"]] - sum(logs.values())]
    return np.array([logs[label] for label in theta["classes"]])


def assert_same_margins(found, expected):
    centred = [np.array(m) - (np.mean(m) if len(m) > 1 else 0) for m in (found, expected)]
    assert centred[0] == pytest.approx(centred[1], abs=1e-6)


@pytest.mark.parametrize(
    ("model", "late", "options"),
    [
        ("linear", False, {"keys": 900, "key_memory": 1}),
        ("logistic", True, {"keys": 30, "max_keys": 10, "hold_events": 30, "expired_label": "no"}),
        ("softmax", False, {"keys": 400, "key_memory": 1}),
        ("linear", True, {"keys": 12, "challenger": ["other:optimizer=sgd"], "key_categories": 7, "max_keys": 9}),
    ],
)
def test_batches_and_restarts_change_no_bit(tmp_path, model, late, options):
    options = options | {"by": "shop", "model": model, "overwrite": True} | ({"id": "id"} if late else {})
    events = keyed_events(2500, model, options.pop("keys"))
    events = delayed(events, 20) if late else events
    whole = run(write_jsonl(tmp_path / "all.jsonl", events), predictions=tmp_path / "whole.jsonl", **options)
    assert whole.summary()["keys"]["evictions"] > 50
    for first in range(0, len(events), 613):
        path = write_jsonl(tmp_path / "growing.jsonl", events[first : first + 613], "a")
        cut = run(path, checkpoint=tmp_path / "state", predictions=tmp_path / "cut.jsonl", batch_size=37, **options)
    assert learned(cut) == learned(whole) == learned(Snapshot.from_checkpoint(read(tmp_path / "state")))
    assert without_places(read_lines(tmp_path / "cut.jsonl")) == without_places(read_lines(tmp_path / "whole.jsonl"))


@pytest.mark.parametrize("model", MODELS)
def test_weights_and_contributions_reproduce_predictions(tmp_path, model):
    path = write_jsonl(tmp_path / "events.jsonl", keyed_events(3000, model))
    snapshot = run(path, by="shop", model=model, key_categories=6)
    before, new = pickle.dumps(snapshot.model.state()), keyed_events(150, model, keys=14, seed=1)
    moved = 0
    for event, record in zip(new, predict(snapshot.model, new, explain=True), strict=True):
        theta = snapshot.description(None if event["shop"] in ("s12", "s13") else event["shop"])
        assert_same_margins(by_hand(theta, event), margins_of(theta, record))
        base, parts = record["baseline"], record["contributions"]
        pairs = [(base[c], parts[c]) for c in theta["classes"]] if model == "softmax" else [(base, parts)]
        assert_same_margins([b + sum(own.values()) for b, own in pairs], margins_of(theta, record))
        moved += np.abs(by_hand(theta, event) - by_hand(snapshot.description(), event)).max() > 0.01
    assert moved > 75
    assert pickle.dumps(snapshot.model.state()) == before


@pytest.mark.parametrize("model", MODELS)
def test_a_copy_for_serving_predicts_as_the_model_did(tmp_path, model):
    events = keyed_events(3000, model, keys=2500)
    snapshot = run(write_jsonl(tmp_path / "events.jsonl", events), by="shop", model=model, key_categories=6)
    served, events = dataclasses.replace(snapshot, model=snapshot.model.for_serving()), events + keyed_events(9, model)
    theta, expected = snapshot.description("s0"), predict(snapshot.model, events)
    for array in snapshot.model.learner.state()["keys"].values():
        array[...] = 0.0  # The copy shares nothing.
    for found, record in zip(predict(served.model, events), expected, strict=True):
        assert_same_margins(margins_of(theta, found), margins_of(theta, record))
    for event in (own for own in events[-20:] if own["shop"]):  # One at a time, keys take turns in one learner.
        assert predict(served.model, [event]) == predict(served.model, [event, *events[:5]])[:1]
    assert by_hand(served.description("s0"), events[0]) == pytest.approx(by_hand(theta, events[0]))
    assert served.summary() == snapshot.summary()


def test_the_global_model_is_that_of_a_job_without_keys(tmp_path):
    path = write_csv(tmp_path / "events.csv", keyed_events(2000))
    keyed, plain = run(path, by="shop"), run(path, ignore="shop")
    assert keyed.description()["weights"] == plain.description()["weights"]
    events = [{"a": 1.5}, {"a": 1.5, "shop": ""}, {"a": 1.5, "shop": "new"}]
    answers = predict(keyed.model, events)
    assert [{"prediction": one["prediction"]} for one in answers if one["unknown_key"]] == predict(plain.model, events)


def test_the_longest_unused_is_evicted(tmp_path):
    events = keyed_events(5000, keys=300)
    kept, evictions = collections.OrderedDict(), 0
    for event in events:
        if event["shop"] and event["y"] is not None:
            kept[event["shop"]] = kept.pop(event["shop"], 0) + 1
            if len(kept) > 60:
                kept.popitem(last=False)
                evictions += 1
    path, state = write_csv(tmp_path / "events.csv", events), tmp_path / "state"
    keys = run(path, by="shop", max_keys=60, checkpoint=state).description()["keys"]
    assert {key["key"]: key["events"] for key in keys["busiest"]} == kept
    assert (keys["count"], keys["evictions"]) == (60, evictions)

    write_csv(path, [events[0] | {"shop": next(reversed(kept)), "y": 1.0}], "a")
    keys = run(path, by="shop", max_keys=5, checkpoint=state).description()["keys"]
    assert {key["key"] for key in keys["busiest"]} == set(list(kept)[-5:])
    assert keys["evictions"] == evictions + 55


def test_memory_bounds_the_keys_of_all_learners(tmp_path):
    path = write_csv(tmp_path / "events.csv", keyed_events(3000, "softmax", keys=2000))
    job = run(path, by="shop", model="softmax", key_memory=2, challenger=["other:balance=true"])
    arrays = [pair for own in job.model.learners.values() for pair in own.state()["keys"].items()]
    counted = sum(array.nbytes for name, array in arrays if "frozen" not in name)
    assert 1.8e6 < counted < 2e6
    assert sum(array.nbytes for _, array in arrays) < 1.25 * counted


def test_a_held_event_is_learned_under_its_key(tmp_path):
    events = [event for event in keyed_events(2000) if event["y"] is not None]
    direct = run(write_jsonl(tmp_path / "direct.jsonl", events), by="shop")
    prompt = run(write_jsonl(tmp_path / "prompt.jsonl", delayed(events, 0)), by="shop", id="id", batch_size=101)
    assert prompt.description("s7")["weights"] == pytest.approx(direct.description("s7")["weights"], rel=1e-9)

    records = [event | {"id": number, "y": None} for number, event in enumerate(events)]
    labels = [{"id": number, "y": event["y"], "shop": "other"} for number, event in enumerate(events)]
    one = run(write_jsonl(tmp_path / "one.jsonl", records + labels), by="shop", id="id", batch_size=300)
    labels = str(write_jsonl(tmp_path / "labels.jsonl", labels))
    two = run(write_jsonl(tmp_path / "two.jsonl", records), by="shop", id="id", labels=labels)
    for late in (one, two):
        counts = {key["key"]: key["events"] for key in late.description()["keys"]["busiest"]}
        assert counts == collections.Counter(event["shop"] for event in events if event["shop"])


@pytest.mark.parametrize(
    ("model", "change"),
    [
        ("linear", {}),
        ("poisson", {"ignore": "b"}),
        ("logistic", {"classes": "no,yes"}),
        ("logistic", {"classes": "yes,no"}),
        ("softmax", {"classes": "class3,class0,class2,class1,class4"}),
    ],
)
def test_init_from_carries_the_keys(tmp_path, model, change):
    path = write_jsonl(tmp_path / "events.jsonl", keyed_events(3000, model))
    old = run(path, by="shop", model=model, checkpoint=tmp_path / "old")
    new = run(path, by="shop", model=model, init_from=tmp_path / "old", keep_positions=True, **change)
    events = [event | {"b": None} for event in keyed_events(30, model, seed=1)]
    for found, expected in zip(predict(new.model, events), predict(old.model, events), strict=True):
        name = "probabilities" if "probabilities" in found else "prediction"
        assert found[name] == pytest.approx(expected[name], rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("categories", [4, 9, 32])
def test_the_weights_that_keys_share_for_later_categories_are_carried_on(tmp_path, categories):
    events, state = keyed_events(3000), tmp_path / "state"
    path = write_jsonl(tmp_path / "events.jsonl", events)
    old, options = run(path, by="shop", key_categories=4, checkpoint=state), {"key_categories": categories}
    started = run(path, by="shop", init_from=state, keep_positions=True, **options)
    write_jsonl(path, [event | {"y": None} for event in events], "a")
    for new in (started, run(path, by="shop", checkpoint=state, **options)):
        assert new.model.keys.room.terms >= min(categories, 12)
        assert new.description("s1")["weights"] == pytest.approx(old.description("s1")["weights"])


def test_init_from_another_column_carries_only_the_global_model(tmp_path):
    path = write_jsonl(tmp_path / "events.jsonl", keyed_events(1000))
    old = run(path, by="shop", checkpoint=tmp_path / "old").description()
    new = run(path, by="city", init_from=tmp_path / "old", keep_positions=True).description()
    assert (new["keys"]["count"], new["weights"]["a"]) == (0, pytest.approx(old["weights"]["a"]))


def test_only_the_worst_keys_are_named_and_only_where_values_may_be_shown(tmp_path):
    events = keyed_events(3000)
    for number, event in enumerate(events):
        if event["shop"] == "s3":
            event["y"] = 30.0 * (-1) ** number
    view = View()
    view.show(run(write_csv(tmp_path / "events.csv", events), by="shop"))
    named = [m for m in view.measures(personal=True) if m.name == "worst_key_loss"]
    assert (len(named), named[0].labels, named[0].value) == (5, (("key", "s3"),), pytest.approx(900, rel=0.2))
    hidden = {m.name: m.value for m in view.measures(personal=False)}
    assert (hidden["keys"], hidden["key_evictions_total"], "worst_key_loss" in hidden) == (12, 0, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shop", "model": "local"}, "--model local"),
        ({"by": "shop", "challenger": ["raw:optimizer=sgd,standardise=false"]}, "--no-standardise"),
        ({"by": "shop", "model": "logistic", "loss": "hinge"}, "--loss hinge"),
        ({"by": "shop", "max_keys": 0}, "--max-keys is 0"),
        ({"max_keys": 10}, "need --by"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run(write_csv(tmp_path / "events.csv", keyed_events(10)), **options)


def test_commands_and_routes_take_the_key(tmp_path):
    events, state, long = keyed_events(1500), tmp_path / "state", "東" * 40
    events += [events[0] | {"shop": key, "y": 1.0} for key in (" 7.0 ", long, long + "x")]
    path = write_csv(tmp_path / "events.csv", events)
    assert "worst keys" in streamreg("run", path, "--target", "y", "--by", "shop", "--checkpoint", state).stdout
    listed = [key["key"] for key in as_json("inspect", state)["keys"]["busiest"]]
    assert (listed[0], "7" in listed, sum(key.endswith("…") for key in listed)) == ("s0", True, 2)
    assert 'weights of "s4"' in streamreg("inspect", state, "--key", "s4").stdout
    assert "no model of its own" in streamreg("inspect", state, "--key", "nobody", status=2).stderr

    theta, event = as_json("inspect", state, "--key", "s4"), events[-4] | {"shop": "s4"}
    scored = json.loads(streamreg("predict", state, write_csv(tmp_path / "new.csv", [event])).stdout)
    assert scored["prediction"] == pytest.approx(by_hand(theta, event)[0])
    with daemon(tmp_path, "serve", state) as replica:
        wait_for(lambda: replica.request("/readyz")[0] == 200)
        assert json.loads(replica.request("/predict", event)[1])["prediction"] == scored["prediction"]
        assert json.loads(replica.request("/model?key=s4")[1]) == theta
        assert replica.request("/model?key=nobody")[0] == 404
        assert replica.metric("keys") == 15


def test_an_estimator_learns_as_a_job_does(tmp_path):
    events = keyed_events(400)
    job = run(write_jsonl(tmp_path / "events.jsonl", events), by="shop", max_keys=8)
    estimator = package.LinearRegression(by="shop", max_keys=8)
    for number, event in enumerate(events):
        if number % 150 == 1:
            estimator = pickle.loads(pickle.dumps(copy.deepcopy(estimator)))
        estimator.learn_one({name: value for name, value in event.items() if name != "y"}, event["y"])
    job.model.set_age(0)
    assert estimator.weights_for("s0") == job.description("s0")["weights"]
    event = {"a": 1.0, "shop": "s0"}
    assert estimator.predict_one(event) == predict(job.model, event)["prediction"]
