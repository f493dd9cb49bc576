"""What every estimator does."""

import copy
import inspect
import json
import pickle
import threading
import typing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from river import checks

import streamreg
from streamreg.features.settings import FeatureSettings
from streamreg.learners import settings
from streamreg.learners.per_key.settings import KeySettings
from streamreg_base.options import fields
from tests.api.events import (
    CLASSIFIERS,
    KINDS,
    assert_same_tree,
    checksum,
    labels_for,
    lasting,
    outputs,
    state,
    stream,
    taught,
)
from tests.commands import read_lines


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def kind(request):
    return request.param


def many_outputs(model, table):
    if not isinstance(model, CLASSIFIERS):
        return np.asarray(model.predict_many(table)).reshape(-1, 1)
    return np.asarray(model.predict_proba_many(table))


def test_there_is_a_class_for_each_model():
    assert set(KINDS) == set(typing.get_args(settings.ModelName))
    assert all(getattr(streamreg, kind.__name__) is kind for kind in KINDS.values())


def test_keywords_are_the_options(kind):
    groups = settings.ModelSettings, FeatureSettings, KeySettings
    declared = {field.name for group in groups for field in fields(group)}
    assert set(inspect.signature(kind).parameters) == declared - {"model"}
    with pytest.raises(streamreg.UsageError, match='did you mean "step_size"'):
        kind(stepsize=1)
    with pytest.raises(streamreg.UsageError, match=r"^step_size is -1"):
        kind(step_size=-1)


def test_it_learns(kind):
    events, labels = stream(kind, 700)
    model = taught(kind(), events[:600], labels[:600])
    predictions, truth = np.array([model.predict_one(x) for x in events[600:]]), np.array(labels[600:])
    if kind in CLASSIFIERS:
        assert np.mean(predictions == truth) > 0.75
    else:
        assert np.mean((predictions - truth) ** 2) < 0.35 * truth.var()
    assert model.events == 600


@pytest.mark.parametrize("table", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, pa.RecordBatch.from_pylist])
def test_many_rows_equal_one_at_a_time(kind, table):
    events, labels = stream(kind, 120)
    weights = np.random.default_rng(0).uniform(0, 2, 120).round(1).tolist()
    one, many = kind(), kind()
    for x, y, w in zip(events, labels, weights, strict=True):
        one.learn_one(x, y, w)
    for part in (slice(1), slice(1, 50), slice(50, 50), slice(50, None)):
        many.learn_many(table(events[part]), labels[part], weights[part])
    assert_same_tree(state(many), state(one))
    np.testing.assert_allclose(many_outputs(many, table(events)), outputs(lasting(one), events), rtol=1e-9)
    assert np.asarray(many.predict_many(table(events))).tolist() == pytest.approx(list(map(one.predict_one, events)))


@pytest.mark.parametrize(
    "table", [np.array, np.asfortranarray, np.ndarray.tolist, scipy.sparse.csr_array, scipy.sparse.coo_matrix]
)
def test_a_matrix_equals_dicts_keyed_by_position(kind, table):
    x = np.random.default_rng(0).normal(size=(80, 12))
    x[np.abs(x) < 0.5], x[5, 2] = 0, np.nan
    events, labels = [dict(enumerate(row)) for row in x.tolist()], labels_for(kind, x[:, 0] - x[:, 11])
    one, many = taught(kind(), events, labels), kind()
    many.learn_many(table(x), np.array(labels))
    np.testing.assert_allclose(many_outputs(many, table(x)), outputs(lasting(one), events), rtol=1e-9)


def test_it_equals_a_job_on_a_file(kind, tmp_path):
    events, labels = stream(kind, 150)
    lines = (json.dumps(x | {"y": y}) + "\n" for x, y in zip(events, labels, strict=True))
    (tmp_path / "in.jsonl").write_text("".join(lines))
    job = streamreg.run(tmp_path / "in.jsonl", target="y", model=kind._kind, predictions=tmp_path / "out.jsonl")
    model = kind()
    for x, y, line in zip(events, labels, read_lines(tmp_path / "out.jsonl"), strict=True):
        if kind not in CLASSIFIERS:
            assert model.predict_one(x) == pytest.approx(line["prediction"], rel=1e-9)
        elif model.labels:
            assert str(model.predict_one(x)) == line["prediction"]
            assert {str(k): p for k, p in model.predict_proba_one(x).items()} == pytest.approx(line["probabilities"])
        model.learn_one(x, y)
    assert type(job.model) is kind
    assert job.summary["events"] == 150
    assert_same_tree(state(model)["learners"], state(job.model)["learners"])


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        ({"a": float("inf"), "new": 1}, 1, '"a" is inf'),
        ({"a": 1.0, "b": 1e101, "city": "Oslo", "flag": True}, 1, r'"b" is 1e\+101'),
        ({"a": 10**400}, 1, '"a" is inf'),
        ({"n": {"m": 1}, "n.m": 2}, 1, "n.m"),
        ({"a": 1.0}, -1, "weight .* is -1"),
        ({"a": 1.0}, "heavy", "not a number"),
        ([1.0, 2.0], 1, "not a mapping"),
    ],
)
def test_a_bad_event_changes_nothing(kind, x, w, message):
    events, labels = stream(kind, 40)
    model = taught(kind(), events, labels)
    before = checksum(model)
    with pytest.raises(streamreg.EventError, match=message):
        model.learn_one(x, labels[0], w)
    with pytest.raises(streamreg.EventError, match=f"^row 2: .*{message}") as caught:
        model.learn_many([{"other": 1}, events[0], x], labels[:3], [1, 1, w])
    assert caught.value.row == 2
    if w == 1:
        with pytest.raises(streamreg.EventError, match=message):
            model.predict_one(x)
    assert checksum(model) == before


def test_predicting_and_unlabelled_events_teach_nothing(kind):
    events, labels = stream(kind, 40)
    model = taught(kind(), events, labels)
    before = checksum(model)
    outputs(model, [*events, {"city": "Bern", "new": 3}, {}])
    model.predict_many(events)
    assert checksum(model) == before
    expected = outputs(model, events)
    taught(model, [events[0], {"new": 1}], [None, float("nan")])
    assert model.events == 40
    np.testing.assert_array_equal(outputs(model, events), expected)


def through_file(model, folder):
    model.save(folder / "model.safetensors")
    return streamreg.load(folder / "model.safetensors")


def through_folder(model, folder):
    model.save(folder / "state")
    return type(model).load(folder / "state")


@pytest.mark.parametrize(
    "duplicate",
    [
        through_file,
        through_folder,
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: copy.deepcopy(model),
        lambda model, _: model.clone(include_attributes=True),
    ],
)
def test_a_copy_goes_on_alike_and_apart(kind, duplicate, tmp_path):
    events, labels = stream(kind, 80)
    model = taught(kind(ignore=["note"]), events[:40], labels[:40])
    twin, before = duplicate(model, tmp_path), checksum(model)
    assert repr(twin) == repr(model) == f"{kind.__name__}(ignore=('note',))"
    taught(twin, events[40:], labels[40:])
    assert checksum(model) == before
    taught(model, events[40:], labels[40:])
    assert checksum(twin) == checksum(model)
    assert twin.predict_one(events[0]) == model.predict_one(events[0])


def test_weights_give_the_prediction_by_hand(kind):
    model = taught(kind(), *stream(kind, 100))
    if kind is streamreg.LocalRegression:
        assert model.weights is model.intercept is None
        return
    x, values = {"a": 0.3, "city": "Oslo", "flag": True}, {"a": 0.3, "b": model.fill["b"], "city=Oslo": 1, "flag": 1}

    def margin(intercept, weights):
        return intercept + sum(weights[name] * value for name, value in values.items())

    if kind is streamreg.SoftmaxRegression:
        odds = {label: np.exp(margin(model.intercept[label], model.weights[label])) for label in model.labels}
        assert model.predict_proba_one(x) == pytest.approx({k: v / sum(odds.values()) for k, v in odds.items()})
    elif kind is streamreg.LogisticRegression:
        assert model.predict_proba_one(x)["yes"] == pytest.approx(
            1 / (1 + np.exp(-margin(model.intercept, model.weights)))
        )
    else:
        link = float if settings.ModelSettings(kind._kind).link == "identity" else np.exp
        assert model.predict_one(x) == pytest.approx(link(margin(model.intercept, model.weights)))


def test_threads_may_share_it(kind):
    events, labels = stream(kind, 60)
    model = taught(kind(), events, labels)
    expected, found = outputs(model, events * 5), []
    threads = [threading.Thread(target=lambda: found.append(outputs(model, events * 5))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(found, [expected] * 4)


def test_rivers_checks(kind):
    checks.check_estimator(kind())
