"""The learning curve, and its picture."""

import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamreg.cli.plot import check_plot, save_evaluation_plot, save_plot
from streamreg.job.evaluate import evaluate_job
from streamreg.job.options import EVALUATE_GROUPS, RUN_GROUPS, Options
from streamreg.job.run import run_job
from streamreg.metrics.baselines import Baselines
from streamreg.metrics.curve import BLOCKS
from streamreg.metrics.regression import RegressionScoreboard
from streamreg.metrics.settings import MetricSettings
from streamreg_base.errors import UsageError
from tests.commands import streamreg
from tests.learners.batch.fitting import table
from tests.streams import make_events, run, write_jsonl


def texts(path):
    return {element.text for element in ElementTree.parse(path).iter() if element.tag.endswith("text")}


@pytest.mark.parametrize("events", [1, 300, 5001, 1_000_003])
def test_the_curve_holds_block_means_however_events_are_batched_or_resumed(events):
    random = np.random.default_rng(0)
    targets, weights, predictions = random.normal(size=events), random.uniform(1, 2, events), np.zeros((events, 1))
    targets[0] = 1e12
    whole, board = RegressionScoreboard(MetricSettings()), RegressionScoreboard(MetricSettings())
    naive = Baselines(classifies=False).forecast(targets, weights)
    whole.score(predictions, targets, weights, naive)
    for part in np.array_split(np.arange(events), min(events, 7)):
        state, board = board.state(), RegressionScoreboard(MetricSettings())
        board.restore(state)
        board.score(predictions[part], targets[part], weights[part], naive[part])
    assert (board.curve.table == whole.curve.table).all()

    ends, means = board.curve.means()
    assert ends[-1] == events
    assert min(events, BLOCKS // 2) <= len(ends) <= BLOCKS
    starts = np.append(0, ends[:-1])
    earlier_mean = np.append(0, (np.cumsum(weights * targets) / np.cumsum(weights))[:-1])
    losses = np.column_stack([targets, targets - earlier_mean, np.diff(targets, prepend=0)]) ** 2
    expected = np.add.reduceat(losses * weights[:, None], starts) / np.add.reduceat(weights, starts)[:, None]
    assert_allclose(means, expected, 1e-9)
    last = slice(starts[-3:][0], None)
    assert_allclose(board.curve.means(3)[1][-1], np.average(losses[last], 0, weights[last]), 1e-9)


def test_run_draws_names_as_text(tmp_path):
    table().rename(columns={"a": r"$\nosuch$ <b>", "b": "価格"}).to_csv(tmp_path / "events.csv", index=False)
    done = streamreg("run", "events.csv", "--target", "y", "--plot", "run.svg", cwd=tmp_path)
    assert {r"$\nosuch$ <b>", "価格", "model", "mean so far", "last label"} <= texts(tmp_path / "run.svg")
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("frame", "model", "expected"),
    [
        (table("logistic"), "logistic", "logistic model of y, for 1, after 600 events"),
        (table("softmax"), "softmax", "a → 0"),
        (table(rows=1), "linear", "There are no weights to show."),
        (table().assign(y=0), "linear", "last label"),
        (table().assign(y=np.nan), "linear", "No event was scored."),
    ],
)
def test_every_kind_of_result_has_a_picture(tmp_path, frame, model, expected):
    frame.to_csv(tmp_path / "events.csv", index=False)
    options = Options(RUN_GROUPS, {"target": "y", "model": model})
    save_plot(run_job(str(tmp_path / "events.csv"), options, threading.Event()), tmp_path / "run.svg")
    assert expected in texts(tmp_path / "run.svg")


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_an_evaluation_is_drawn_with_its_baseline(tmp_path, model):
    events = make_events(700, model)
    events = sorted(events[:9], key=lambda event: event["y"], reverse=True) + events[9:]
    events = [event | {"old": 0.2 + at % 2 / 2 if at % 5 else None} for at, event in enumerate(events)]
    path = str(write_jsonl(tmp_path / "in", events))
    saved, options = run(path, model=model, ignore="old").model, {"baseline": "old", "segment": "city"}
    evaluated = evaluate_job(saved, path, Options(EVALUATE_GROUPS, options), threading.Event())
    save_evaluation_plot(evaluated, tmp_path / "plot.svg")
    assert {"--baseline", "and the marks are of --baseline"} <= texts(tmp_path / "plot.svg")
    board = evaluated.evaluator.board
    ends, means = board.optional_curve(f"baseline_column_{board.loss_name}", evaluated.evaluator.positive).means(50)
    y, old = (np.array([own[name] for own in events[-100:] if own["old"]]) for name in ("y", "old"))
    losses = (y - old) ** 2 if model == "linear" else -np.log(np.where(y == "yes", old, 1 - old))
    assert (ends[-1], means[-1, 0]) == (700, pytest.approx(losses.mean()))


def test_a_plot_that_cannot_be_made_is_refused_before_the_job(tmp_path, monkeypatch):
    job = ("run", "-", "--target", "y", "--checkpoint", "state", "--plot", "absent/run.png")
    assert "cannot write --plot" in streamreg(*job, input="x,y\n1,2\n", cwd=tmp_path, status=2).stderr
    with pytest.raises(UsageError, match="must end in"):
        check_plot(tmp_path / "events.csv")
    check_plot(tmp_path / "run.png")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(UsageError, match=r"streamreg\[plot\]"):
        check_plot(tmp_path / "run.png")
