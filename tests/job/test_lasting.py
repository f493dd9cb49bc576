"""Who gets the live θ and who the lasting one, and what is said of predictions that are no estimates."""

import copy
import datetime
import json
import math
import pickle
import threading

import numpy as np
import pytest
from starlette.exceptions import HTTPException

import streamreg
from streamreg.cli.report import report
from streamreg.engine.snapshot import Snapshot
from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg.job.serve import Replica
from streamreg.server.predict import answer
from streamreg.server.view import View
from streamreg.sklearn import StreamRegressor
from streamreg.storage import folder as storage
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import make_events, run, write_jsonl

STEPS = np.arange(6000)
X = np.random.default_rng(0).normal(size=(len(STEPS), 1))
Y = 2 * X[:, 0] + 3 * np.cos(2 * np.pi * STEPS / 100)
"""The wave ends at its crest: the next label at x = 0 is about 3, and those of the far future are 0 on average."""
EVENTS = [{"0": x, "y": y} for x, y in zip(X[:, 0].tolist(), Y.tolist(), strict=True)]
LIVE, LASTING = pytest.approx(3, abs=0.6), pytest.approx(0, abs=0.3)


def predict(checkpoint, folder, events):
    options = Options(PREDICT_GROUPS, {"predictions": folder / "predicted", "overwrite": True})
    counts = predict_job(str(checkpoint), str(write_jsonl(folder / "new", events)), options, threading.Event())
    return read_lines(folder / "predicted"), counts


def served(snapshot, event):
    return json.loads(answer(snapshot.model, json.dumps(event).encode(), explain=False))


def measured(view):
    return {measure.name: measure.value for measure in view.measures(personal=True)}


def test_a_job_is_live_and_what_no_longer_learns_is_lasting(tmp_path):
    path, state = write_jsonl(tmp_path / "in", EVENTS), tmp_path / "state"
    final = run(path, checkpoint=state)
    assert final.description()["intercept"] == LASTING
    assert Snapshot.from_checkpoint(storage.read(state)).description() == final.description()
    assert predict(state, tmp_path, [{"0": 0}])[0][0]["prediction"] == LASTING
    loaded = streamreg.load(state)
    assert loaded.predict_one({"0": 0}) == LASTING
    loaded.learn_many([{"0": 0}], [3.0])
    loaded.save(state)
    run(write_jsonl(path, [{"0": 0}], "a"), checkpoint=state, predictions=tmp_path / "out")
    assert read_lines(tmp_path / "out")[0]["prediction"] == LIVE

    summary, view = final.summary(), View()
    assert summary["rolling"]["mse"] < 0.5
    assert summary["lasting"]["rolling"]["mse"] == pytest.approx(4.5, rel=0.2)
    view.show(final)
    assert measured(view)["lasting_overall_mse"] == summary["lasting"]["overall"]["mse"]
    assert f"{summary['lasting']['overall']['mse']:.5g}" in report(final, 10)


def test_a_python_model_predicts_for_the_horizon_at_which_it_last_learned(tmp_path):
    def copies(model):
        model.save(tmp_path / "model.bin")
        return model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model), streamreg.load(tmp_path / "model.bin")

    model = streamreg.LinearRegression()
    for rows, expected in ((slice(3000), LASTING), (slice(3000, 3100), LIVE), (slice(3100, None), LASTING)):
        if expected is LIVE:
            for x, y in zip(X[rows, 0].tolist(), Y[rows].tolist(), strict=True):
                model.learn_one({0: x}, y)
        else:
            model.learn_many(X[rows], Y[rows])
        for own in copies(model):
            assert [own.predict_one({0: 0.0}), own.predict_many(X[:1] * 0)[0], own.intercept] == [expected] * 3
    model.learn_one({0: 0.0}, 3.0)
    assert model.predict_one({0: 0.0}) == LIVE
    assert StreamRegressor().fit(X, Y).predict([[0]])[0] == LASTING


def test_a_replica_goes_by_the_age_of_its_checkpoint(tmp_path):
    state = tmp_path / "state"
    for part in (EVENTS[:5900], EVENTS[5900:]):
        run(write_jsonl(tmp_path / "in", part, "a"), checkpoint=state)
    newest, *earlier = storage.kept(state)
    for saved in earlier:  # A job of one event a second.
        then = newest.time - datetime.timedelta(seconds=newest.events - saved.events)
        saved.path.rename(state / saved.path.name.replace(f"{saved.time:%Y%m%dT%H%M%S}", f"{then:%Y%m%dT%H%M%S}"))
    replica, saved_at = Replica(state), storage.read(state)["time"]
    snapshots = [replica.aged(saved_at + seconds) for seconds in (0, 0.5, 5, 3600)]
    assert snapshots.pop(1) is None
    fresh, older, stale = (served(snapshot, {"0": 0})["prediction"] for snapshot in snapshots)
    assert (fresh, stale) == (LIVE, LASTING)
    assert stale + 0.5 < older < fresh - 0.5
    assert snapshots[1].description()["intercept"] == pytest.approx(older)
    assert served(Replica(newest.path).aged(saved_at), {"0": 0})["prediction"] == LASTING


def test_a_bounded_prediction_says_so_and_is_counted(tmp_path):
    view, state, wild = View(), tmp_path / "state", {"0": 1000}
    view.show(run(write_jsonl(tmp_path / "in", EVENTS), checkpoint=state))
    view.show(final := run(write_jsonl(tmp_path / "in", [wild], "a"), checkpoint=state, predictions=tmp_path / "out"))
    upper = final.description()["bounds"]["upper"]
    lines, counts = predict(state, tmp_path, [wild, {"0": 1}])
    for line in (lines[0], served(final, wild), read_lines(tmp_path / "out")[0]):
        assert (line["prediction"], line["bounded"]) == (pytest.approx(upper), True)
    assert Y.max() < upper < 100
    assert "bounded" not in lines[1]
    assert counts.bounded == measured(view)["predictions_bounded_total"] == 1
    assert f"at most {upper:.5g}" in report(final, 10)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_the_first_hold_gives_no_estimate(tmp_path, model):
    records = [record for n in range(50) for record in ({"id": n, "a": n % 2}, {"id": n, "y": 1})[: 1 + n % 2]]
    options = {"model": model, "id": "id", "expired_label": 0, "hold_events": 30, "checkpoint": tmp_path / "state"}
    view, options["predictions"] = View(), tmp_path / "out"
    view.show(holding := run(write_jsonl(tmp_path / "in", records[:30]), **options))
    assert view.not_ready() == view.not_ready(only_model=True) == ["model"]
    with pytest.raises(HTTPException, match=r"503.*no estimate"):
        served(holding, {"a": 1})
    with pytest.raises(UsageError, match="no estimate"):
        predict(tmp_path / "state", tmp_path, [{"a": 1}])

    view.show(later := run(write_jsonl(tmp_path / "in", records[30:], "a"), **options))
    lines = read_lines(tmp_path / "out")
    assert [line.get("no_estimate") for line in lines] == [True] * 31 + [None] * 19
    assert {(line["prediction"], len(line.get("probabilities", ()))) for line in lines[:31]} == {
        (0 if model == "linear" else None, 0)
    }
    assert (view.not_ready(), later.counts["no_estimate"], later.counts["events"], later.summary()["scored"]) == (
        [],
        31,
        20,
        0,
    )


def test_a_model_from_other_weights_has_an_estimate_at_once(tmp_path):
    run(write_jsonl(tmp_path / "old", make_events(200)), checkpoint=tmp_path / "state")
    summary = run(write_jsonl(tmp_path / "new", make_events(5, seed=1)), init_from=tmp_path / "state").summary()
    assert (summary["no_estimate"], summary["scored"]) == (0, 5)
    assert math.isfinite(summary["overall"]["baseline_last_mse"])


def test_a_challenger_of_the_release_goes_on_without_inheriting(tmp_path):
    options = {"loss": "quantile", "quantile": 0.9, "checkpoint": tmp_path / "state"}
    path = write_jsonl(tmp_path / "in", make_events(50))
    run(path, challenger=["old:loss=squared,penalty=0.1"], **options)
    with storage.Folder(tmp_path / "state") as folder:
        tree = folder.load()
        tree["trainer"]["standalone"] = ["old"]
        tree["model"]["learners"]["old"]["settings"]["loss"] = None
        folder.save(tree, 50)
    for _ in range(2):
        model = run(
            write_jsonl(path, make_events(5), "a"), challenger=["old:penalty=0.1", "new:penalty=0.1"], **options
        ).model
        assert [own.settings.loss_name for own in model.learners.values()] == ["quantile", "squared", "quantile"]


def test_a_horizon_in_time_is_the_same_in_a_job_a_table_and_single_calls(tmp_path):
    events = [event | {"t": 60 * n} for n, event in enumerate(EVENTS[:300])]
    rows, labels = [{"0": e["0"], "t": e["t"]} for e in events], Y[:300].tolist()
    job = run(write_jsonl(tmp_path / "in", events), time="t", horizon="25m").model
    one, many, prompt = (streamreg.LinearRegression(time="t", horizon=own) for own in ("25m", "25m", None))
    for x, y in zip(rows, labels, strict=True):
        one.learn_one(x, y)
    for model in (many, prompt):
        model.learn_many(rows[:-1], labels[:-1])
        model.learn_one(rows[-1], labels[-1])
    job.set_age(0)
    assert one.intercept == many.intercept == job.linear.coefficients().intercept[0] != prompt.intercept
    with pytest.raises(UsageError, match="horizon that is a time needs time"):
        streamreg.LinearRegression(horizon="1d")
