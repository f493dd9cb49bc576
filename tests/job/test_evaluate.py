import json
import threading

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import streamreg
from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from tests import commands
from tests.commands import read_lines
from tests.streams import make_events, run, write_csv, write_jsonl


def trained(tmp_path, model="linear", **options):
    """The checkpoint, and new events with weights."""
    events = [event | {"w": 1 + at % 3} for at, event in enumerate(make_events(1500, model))]
    run(write_csv(tmp_path / "old.csv", events[:1000]), model=model, weight="w", checkpoint=tmp_path / "s", **options)
    return tmp_path / "s", events[1000:]


def expected_scores(pairs):
    y, w = (np.array([event[name] for event, _ in pairs]) for name in "yw")
    lines, weighted = [line for _, line in pairs], {"sample_weight": w}
    if y.dtype.kind == "f":
        said, lower, upper = (np.array([line[name] for line in lines]) for name in ("prediction", "lower", "upper"))
        return {
            "mse": metrics.mean_squared_error(y, said, **weighted),
            "r2": metrics.r2_score(y, said, **weighted),
            "calibration": w @ said / (w @ y),
            "coverage": np.average((lower <= y) & (y <= upper), weights=w),
        }
    classes = sorted(lines[0]["probabilities"])
    said = np.array([[line["probabilities"][label] for label in classes] for line in lines])
    ranked = [(y == label, own) for label, own in zip(classes, said.T, strict=True) if label != "no" and label in y]
    return {
        "log_loss": metrics.log_loss(y, said, labels=classes, **weighted),
        "accuracy": metrics.accuracy_score(y, [line["prediction"] for line in lines], **weighted),
        "roc_auc": np.mean([metrics.roc_auc_score(*pair, **weighted) for pair in ranked]),
        "pr_auc": np.mean([metrics.average_precision_score(*pair, **weighted) for pair in ranked]),
    }


@pytest.mark.parametrize(
    ("model", "options"), [("linear", {"interval": 0.9, "by": "city"}), ("logistic", {}), ("softmax", {})]
)
def test_the_scores_are_scikit_learns_on_what_predict_writes(tmp_path, model, options):
    state, events = trained(tmp_path, model, **options)
    path, before = write_csv(tmp_path / "new.csv", events), {own: own.read_bytes() for own in state.iterdir()}
    found = streamreg.evaluate(state, path, segment="city")
    outputs = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out"})
    predict_job(str(state), str(path), outputs, threading.Event())
    pairs = list(zip(events, read_lines(tmp_path / "out"), strict=True))
    assert len(found["segments"]["city"]) == 6
    for value, own in [(None, found["overall"] | {"scored": found["scored"]}), *found["segments"]["city"].items()]:
        chosen = [pair for pair in pairs if value in (None, pair[0]["city"] or "(missing)")]
        expected = expected_scores(chosen) | {"scored": len(chosen)}
        assert {name: own[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    assert streamreg.evaluate(state, path, segment="city", batch_size=41) == found
    assert {own: own.read_bytes() for own in state.iterdir()} == before


def test_every_record_is_accounted_for(tmp_path):
    state, events = trained(tmp_path, "logistic", id="w")
    events = [event | {"n": at} for at, event in enumerate(events[:100])]
    odd = [{"y": None, "n": -1}, {"y": "maybe", "n": -2}, {"a": 1e300, "n": -3}, {"n": 5}, {"n": 1000}]
    more = [events[0] | own for own in odd] + [events[0] | {"y": "maybe", "n": -at} for at in range(4, 40)]
    path = write_jsonl(tmp_path / "new", [*events, *more, {"w": 1, "y": "no"}])
    found = streamreg.evaluate(state, path, unique="n", where="n is null or n < 1000", dead_letter=tmp_path / "bad")
    names = ("read", "scored", "unlabelled", "rejected", "repeats", "filtered")
    assert [found[name] for name in names] == [142, 100, 1, 39, 1, 1]
    assert found["rejected_by_reason"] == {"unknown_class": 37, "out_of_range": 1, "late_label": 1}
    assert len(read_lines(tmp_path / "bad")) == 39


def test_a_class_that_softmax_never_saw_is_a_miss(tmp_path):
    state, events = trained(tmp_path, "softmax")
    found = streamreg.evaluate(state, [event | {"y": "new"} for event in events[:20]])
    assert (found["scored"], found["overall"]["accuracy"]) == (20, 0)


def test_a_derived_target_is_scored(tmp_path):
    events = [{"a": event["a"], "half": event["y"] / 2} for event in make_events(400)]
    run(write_csv(tmp_path / "in.csv", events), derive="y=2 * half", checkpoint=tmp_path / "s")
    found = streamreg.evaluate(tmp_path / "s", tmp_path / "in.csv")["overall"]
    assert found["tss"] == pytest.approx(400 * np.var([2 * event["half"] for event in events]))


def test_a_model_from_python_is_scored_as_it_predicts_and_is_left_alone():
    frame = pl.DataFrame(make_events(600), infer_schema_length=None)
    model, x = streamreg.LinearRegression(), frame.drop("y")
    for event in frame[:400].iter_rows(named=True):
        y = event.pop("y")
        model.learn_one(event, y)
    said = np.asarray(model.predict_many(x[400:]))
    found = streamreg.evaluate(model, frame[400:], target="y", baseline="a")["overall"]
    assert found["mse"] == pytest.approx(metrics.mean_squared_error(frame["y"][400:], said), rel=1e-12)
    assert found["baseline_column_mse"] == pytest.approx(metrics.mean_squared_error(frame["y"][400:], x["a"][400:]))
    assert np.asarray(model.predict_many(x[400:])).tolist() == said.tolist()
    with pytest.raises(streamreg.UsageError, match="--target"):
        streamreg.evaluate(model, frame)


def test_refusals(tmp_path):
    state, events = trained(tmp_path)
    bare = [{name: own for name, own in event.items() if name != "y"} for event in events]
    for source, options, message in [
        (write_csv(tmp_path / "a.csv", bare), {}, 'no column "y" for --target'),
        (bare, {}, 'no event has a label in "y"'),
        ([event | {"y": "high"} for event in bare], {}, '"high", not a number'),
        (write_csv(tmp_path / "b.csv", events), {"segment": "town"}, 'no column "town" for --segment'),
        (events, {"target": "a"}, 'the model predicts "y"'),
    ]:
        with pytest.raises(streamreg.UsageError, match=message):
            streamreg.evaluate(state, source, **options)


def test_the_command(tmp_path):
    state, events = trained(tmp_path, "logistic")
    (tmp_path / "job.toml").write_text('target = "y"\nwindow = 50\nsegment = ["city"]\npredictions = "never"\n')
    path = write_csv(tmp_path / "new.csv", events)
    arguments = ["evaluate", str(state), str(path), "--config", str(tmp_path / "job.toml")]
    found = commands.streamreg(*arguments, "--json")
    assert json.loads(found.stdout) == streamreg.evaluate(state, path, segment=["city"])
    text = commands.streamreg(*arguments, "--plot", tmp_path / "a.svg").stdout
    assert text.startswith("500 events scored, 0 rejected") and "pr_auc" in text and "São Paulo" in text
    assert json.loads(found.stdout)["positive"] == "yes" and "\nfor yes " in text
    assert "Lyon (" in (tmp_path / "a.svg").read_text()
