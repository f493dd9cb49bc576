import numpy as np
import pytest
from sklearn import metrics

from streamreg.metrics.regression import RegressionScoreboard
from streamreg.metrics.settings import MetricSettings
from tests.commands import read_lines
from tests.streams import make_events, run, write_csv

WINDOW = 700
SPANS = {"overall": slice(1, None), "rolling": slice(-WINDOW, None)}


def scored(tmp_path, model, weighted, **options):
    events = make_events(3000, model)
    weights = np.random.default_rng(1).integers(0, 4, len(events)) if weighted else np.ones(len(events))
    weights[0] = 1
    events = [event | {"w": weight} for event, weight in zip(events, weights.tolist(), strict=True)]
    path = write_csv(tmp_path / "in.csv", events)
    summary = run(path, model=model, weight="w", window=WINDOW, predictions=tmp_path / "out", **options).summary()
    return summary, np.array([event["y"] for event in events]), weights, read_lines(tmp_path / "out")


@pytest.mark.parametrize("weighted", [False, True])
def test_regression_scores_are_scikit_learns(tmp_path, weighted):
    summary, y, weights, lines = scored(tmp_path, "linear", weighted, tolerance=0.5)
    predicted = np.array([line["prediction"] for line in lines])
    seen = np.cumsum(weights)
    mean = np.append(0, np.cumsum(weights * y) / np.where(seen, seen, 1))[:-1]
    for span, part in SPANS.items():
        pair, w = (y[part], predicted[part]), {"sample_weight": weights[part]}
        assert summary[span] == pytest.approx({
            "mse": metrics.mean_squared_error(*pair, **w),
            "rmse": metrics.root_mean_squared_error(*pair, **w),
            "mae": metrics.mean_absolute_error(*pair, **w),
            "r2": metrics.r2_score(*pair, **w),
            "rss": weights[part] @ (y - predicted)[part] ** 2,
            "tss": weights[part] @ (y[part] - np.average(y[part], weights=weights[part])) ** 2,
            "baseline_mean_mse": metrics.mean_squared_error(y[part], mean[part], **w),
            "baseline_last_mse": metrics.mean_squared_error(y[part], np.append(0, y[:-1])[part], **w),
            "beyond_tolerance": np.average(np.abs(y - predicted)[part] > 0.5, weights=weights[part]),
        }, rel=1e-9)  # fmt: skip


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_classification_scores_are_scikit_learns(tmp_path, model, weighted):
    classes = ["no", "yes"] if model == "logistic" else [f"class{k}" for k in range(5)]
    threshold = {"threshold": 0.7} if model == "logistic" else {}
    summary, y, weights, lines = scored(tmp_path, model, weighted, classes=classes, **threshold)
    called = np.array([line["prediction"] or "" for line in lines])
    probabilities = np.array([[line["probabilities"].get(label, 0) for label in classes] for line in lines])
    counts = np.cumsum(y[:, None] == classes, axis=0) - (y[:, None] == classes) + 1
    average = {"pos_label": "yes"} if model == "logistic" else {"average": "macro", "zero_division": 0}
    for span, part in SPANS.items():
        pair, w = (y[part], called[part]), {"sample_weight": weights[part]}
        prior = (counts / counts.sum(axis=1, keepdims=True))[part]
        expected = {
            "log_loss": metrics.log_loss(y[part], probabilities[part], labels=classes, **w),
            "accuracy": metrics.accuracy_score(*pair, **w),
            "precision": metrics.precision_score(*pair, **average, **w),
            "recall": metrics.recall_score(*pair, **average, **w),
            "f1": metrics.f1_score(*pair, **average, **w),
            "baseline_prior_log_loss": metrics.log_loss(y[part], prior, labels=classes, **w),
            "baseline_last_accuracy": metrics.accuracy_score(y[part], np.append("", y[:-1])[part], **w),
        }
        assert {name: summary[span][name] for name in expected} == pytest.approx(expected, rel=1e-9)
    part = SPANS["rolling"]
    areas = [
        metrics.roc_auc_score(y[part] == label, probabilities[part, k], sample_weight=weights[part])
        for k, label in enumerate(classes)
        if label != "no"
    ]
    assert summary["rolling"]["roc_auc"] == pytest.approx(np.mean(areas), rel=1e-9)
    if model == "logistic":
        assert ((called == "yes") == (probabilities[:, 1] >= 0.7)).all()


def test_a_class_not_yet_known_costs_a_uniform_guess(tmp_path):
    path = write_csv(tmp_path / "in.csv", [{"a": 1, "y": label} for label in "xyz"])
    summary = run(path, model="softmax", predictions=tmp_path / "out").summary()
    assert summary["overall"]["log_loss"] == pytest.approx(np.log([2, 3]).mean())
    assert [list(line["probabilities"]) for line in read_lines(tmp_path / "out")] == [[], ["x"], ["x", "y"]]


def test_the_window_is_exact_after_a_huge_error_has_left_it():
    board, y = RegressionScoreboard(MetricSettings(window=100)), np.random.default_rng(0).normal(size=300)
    y[50] = 1e100
    for first in range(0, 300, 7):
        part = y[first : first + 7]
        board.score(np.zeros((len(part), 1)), part, np.ones(len(part)), np.zeros((len(part), 4)))
    assert board.rolling()["mse"] == pytest.approx(np.mean(y[-100:] ** 2), rel=1e-14)


def test_undefined_scores_are_none():
    board = RegressionScoreboard(MetricSettings())
    assert set(board.rolling().values()) == set(board.overall().values()) == {None}
    board.score(np.zeros((50, 1)), np.full(50, 0.1), np.ones(50), np.zeros((50, 4)))
    assert board.rolling()["r2"] is None
    assert board.overall()["r2"] is None
