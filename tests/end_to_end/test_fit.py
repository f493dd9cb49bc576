"""`streamreg fit` as users run it, and the run that goes on from it."""

import json
import signal
import subprocess
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamreg.job.fit import fit_job
from streamreg.job.fit_options import FIT_GROUPS
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import run_job
from streamreg_base.errors import UsageError
from tests.commands import COMMAND, as_json, read_lines, streamreg
from tests.learners.batch.fitting import NAMES, fit, table, theta


def fit_file(path, **options):
    return fit_job(str(path), Options(FIT_GROUPS, {"target": "y"} | options), threading.Event())


def run_file(path, **options):
    return run_job(str(path), Options(RUN_GROUPS, {"target": "y"} | options), threading.Event())


def write(path, frame):
    frame.to_csv(path, index=False)
    return path


def test_inspect_and_predict_give_the_fitted_weights_and_run_reads_only_what_is_new(tmp_path):
    frame, state = table("logistic").assign(city=["Oslo", "Rome", "Lima"] * 200), tmp_path / "state"
    frame.loc[::9, "a"] = np.nan
    path, job = write(tmp_path / "history.csv", frame), ("--target", "y", "--model", "logistic", "--checkpoint", state)
    fitted, inspected = as_json("fit", path, *job), as_json("inspect", state)
    assert inspected.keys() < fitted.keys()
    for key in inspected.keys() - {"scored", "overall", "rolling", "reliability", "window"}:
        assert inspected[key] == fitted[key]
    assert inspected["overall"]["log_loss"] is None

    numbers, weights = frame[NAMES].fillna(fitted["fill"]), fitted["weights"]
    margins = fitted["intercept"] + numbers @ theta(fitted)[1:] + [weights[f"city={city}"] for city in frame.city]
    lines = map(json.loads, streamreg("predict", state, path).stdout.splitlines())
    assert_allclose([line["probabilities"]["1"] for line in lines], 1 / (1 + np.exp(-margins)), 1e-9)

    with path.open("a") as file:
        file.write("1,1000,-3,2,1,Oslo\n")
    assert as_json("run", path, *job)["events"] == 601
    saved = {file: file.read_bytes() for file in state.iterdir()}
    assert "already holds a job" in streamreg("fit", path, *job, status=2).stderr
    assert saved == {file: file.read_bytes() for file in state.iterdir()}


@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear"},
        {"model": "logistic"},
        {"model": "softmax"},
        {"model": "poisson"},
        {"model": "linear", "penalty": 0.05, "l1_ratio": 1},
        {"model": "linear", "optimizer": "sgd", "step_size": 0.002},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_run_goes_on_with_no_jump_in_the_loss(tmp_path, options):
    frame = table(options["model"], rows=5300).assign(shop=[f"s{i % 20}" for i in range(5300)])
    job, later = options | {"checkpoint": tmp_path / "state"}, frame[5000:]
    fitted = fit_file(write(tmp_path / "history.csv", frame[:5000]), **job).description()
    names = [*NAMES, *(f"shop=s{i}" for i in range(20))]
    margins = np.column_stack([np.ones(300), later[NAMES], np.eye(20)[later.index % 20]]) @ theta(fitted, names)
    if options["model"] in ("logistic", "softmax"):
        margins = margins if margins.ndim == 2 else np.column_stack([0 * margins, margins])
        loss, frozen = "log_loss", np.mean(np.log(np.exp(margins).sum(axis=1)) - margins[np.arange(300), later.y])
    else:
        loss, frozen = "mse", np.mean((later.y - (np.exp(margins) if options["model"] == "poisson" else margins)) ** 2)
    summary = run_file(write(tmp_path / "later.csv", later), **job).summary()
    assert summary["events"] == 5300
    assert summary["overall"][loss] == pytest.approx(frozen, 0.03)


def test_stdin_with_rejects_and_the_report(tmp_path):
    lines = table("logistic").to_csv(index=False).splitlines()
    lines[300:300] = ["1,2,3,4,maybe", "1e200,2,3,4,1"]
    dead = tmp_path / "dead.jsonl"
    job = ("--target", "y", "--model", "logistic", "--dead-letter", dead)
    done = streamreg("fit", "-", *job, input="\n".join(lines), cwd=tmp_path)
    assert "no state is read or written" in done.stderr
    assert list(tmp_path.iterdir()) == [dead]
    assert [line["reason"] for line in read_lines(dead)] == ["unknown_class", "out_of_range"]
    assert "600 events learned, 2 rejected" in done.stdout
    clean = fit(table("logistic"), model="logistic")
    row = next(line.split() for line in done.stdout.splitlines() if line.startswith("a "))
    assert_allclose(
        np.array(row[1:4], float), [clean[k]["a"] for k in ("weights", "standard_errors", "odds_ratios")], 1e-4
    )


def test_a_config_file_serves_fit_and_run_alike(tmp_path):
    write(tmp_path / "history.csv", table())
    settings = 'source = "history.csv"\ntarget = "y"\nfollow = true\npredictions = "out.jsonl"\nsolver = "newton"\n'
    (tmp_path / "job.toml").write_text(settings)
    assert as_json("fit", "--config", "job.toml", cwd=tmp_path)["solver"] == "newton"
    refused = streamreg("fit", "--config", "job.toml", "--follow", cwd=tmp_path, status=2)
    assert "--follow means nothing to `fit`" in refused.stderr


def test_a_signal_leaves_no_checkpoint(tmp_path):
    command = [*COMMAND, "fit", "-", "--target", "y", "--checkpoint", str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdin.write(table().to_csv(index=False) + "1,2,3,4,word\n")
        process.stdin.flush()
        assert any("Rejected" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert "No state was written" in process.stderr.read()
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_stray_first_label_is_not_taken_for_the_class_that_replaces_it(tmp_path, caplog):
    frame = table("logistic")
    frame.loc[:5, "y"] = 0, 0, 0, 1, 1, 1
    frame["y"] = frame.y.astype(str)
    frame.loc[2, "y"] = "oops"
    fitted = fit(frame, model="logistic")
    assert fitted["rejected"] == 2
    assert_allclose(theta(fitted), theta(fit(frame.drop(index=[2, 3, 4]), model="logistic")), 1e-9)
    assert 'labelled "oops" so far are left out' in caplog.text


@pytest.mark.parametrize(
    "options",
    [{"bins": "a"}, {"expand": True, "id": "id"}, {"poly": "a", "cross": "a:user.kind"}, {"text": "note"}, {}],
    ids=str,
)
def test_the_events_are_fitted_as_predict_sees_them_though_features_are_found_on_the_way(tmp_path, options):
    frame, random = table(rows=3000), np.random.default_rng(5)
    events = [
        {
            "y": row.y + np.sin(3 * row.a) + row.a * row.d / 5 + row.Index % 2,
            "a": row.a,
            "d": row.d,
            "user": {"kind": "xy"[row.Index % 2]},
            "seen": {f"page{page}": 1 + page % 3 for page in random.integers(0, 40, 2).tolist()},
            "note": " ".join(random.choice(["red", "green", "blue"], 2)),
        }
        | ({"id": row.Index} if "id" in options else {})
        for row in frame.itertuples()
    ]
    events[7]["y"] = "word"
    (path := tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    fitted = fit_file(path, checkpoint=tmp_path / "state", batch_size=500, **options).description()
    lines = streamreg("predict", tmp_path / "state", path).stdout.splitlines()
    del lines[7], events[7]
    residuals = np.array(
        [event["y"] - json.loads(line)["prediction"] for event, line in zip(events, lines, strict=True)]
    )
    assert residuals @ residuals == pytest.approx(fitted["rss"], 1e-9)
    assert_allclose([residuals.mean(), np.mean(residuals * [event["a"] for event in events])], 0, atol=1e-6)


def test_late_labels_are_joined_to_their_events(tmp_path):
    frame = table().assign(id=range(600))
    labels = write(tmp_path / "labels.csv", frame[["id", "y"]][::-1])
    fitted = fit(frame.drop(columns="y"), id="id", labels=labels)
    assert_allclose(theta(fitted), theta(fit(table())), 1e-9)
    with pytest.raises(UsageError, match="join the labels first"):
        fit(frame.drop(columns="y"), id="id", labels=labels, bins="a")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {"target": "price"}, 'no column "price"'),
        ("word", {}, "use --model logistic"),
        (np.nan, {}, "nothing to fit"),
        ("yes", {"model": "logistic"}, 'every label is "yes"'),
        (0, {"model": "poisson"}, "every label is 0"),
        (None, {"model": "softmax", "classes": "0,1,2"}, 'has the class "2"'),
        (None, {"model": "local"}, "--model local has no weights"),
        (None, {"model": "logistic", "loss": "perceptron"}, "--loss perceptron"),
        (None, {"model": "lasso", "solver": "normal"}, "use --solver coordinate"),
        (None, {"model": "logistic", "solver": "normal"}, "use --solver newton"),
        (None, {"loss": "absolute", "solver": "newton"}, "needs a loss with curvature"),
        (None, {"starts": 3}, "--starts has no effect here"),
        (None, {"optimizer": "adam"}, "chosen with --solver"),
        (None, {"predictions": "-"}, "--predictions means nothing"),
        (None, {"init_from": "state"}, "--init-from means nothing"),
        (None, {"by": "a"}, "--by means nothing"),
    ],
)
def test_a_wrong_job_is_refused_by_name(labels, options, message):
    frame = table("logistic")
    with pytest.raises(UsageError, match=message):
        fit(frame if labels is None else frame.assign(y=labels), **options)
