import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sklearn.calibration import calibration_curve

from streamreg.engine.optional_scores import OptionalScores
from streamreg.engine.snapshot import Snapshot
from streamreg.learners.settings import ModelSettings
from streamreg.metrics.ranking import areas, reliability
from streamreg.metrics.regression import RegressionScoreboard
from streamreg.metrics.settings import MetricSettings
from streamreg.metrics.window import Sample
from streamreg.storage.folder import read
from tests.checkpoints.kinds import FOLDER
from tests.commands import read_lines
from tests.streams import make_events, run, write_csv, write_jsonl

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
            "calibration": weights[part] @ predicted[part] / (weights[part] @ y[part]),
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
    rocs = [
        metrics.roc_auc_score(y[part] == label, probabilities[part, k], sample_weight=weights[part])
        for k, label in enumerate(classes)
        if label != "no"
    ]
    assert summary["rolling"]["roc_auc"] == pytest.approx(np.mean(rocs), rel=1e-9)
    precisions = [
        metrics.average_precision_score(y[part] == label, probabilities[part, k], sample_weight=weights[part])
        for k, label in enumerate(classes)
        if label != "no"
    ]
    assert summary["rolling"]["pr_auc"] == pytest.approx(np.mean(precisions), rel=1e-9)
    said, came = (probabilities[:, 1], y == "yes") if model == "logistic" else (probabilities.max(axis=1), y == called)
    for span, part in SPANS.items():
        assert summary[span]["calibration"] == pytest.approx(weights[part] @ said[part] / (weights[part] @ came[part]))
    if not weighted:
        curve = calibration_curve(came[part], said[part], n_bins=10, strategy="quantile")
        assert (
            pytest.approx(np.array(curve))
            == np.array([(row["observed"], row["predicted"]) for row in summary["reliability"]]).T
        )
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


def test_ranked_scores_with_ties_and_weights():
    random = np.random.default_rng(0)
    said, weights = random.random(500).round(1) ** 4, random.integers(0, 4, 500) / 3
    came, w = random.random(500) < said, {"sample_weight": weights}
    expected = metrics.roc_auc_score(came, said, **w), metrics.average_precision_score(came, said, **w)
    assert areas(said, came, weights) == pytest.approx(expected, rel=1e-12)
    rows = reliability(said, came.astype(float), np.ones(500))
    curve = calibration_curve(came, said, n_bins=10, strategy="quantile")
    assert pytest.approx(np.array(curve)) == np.array([(row["observed"], row["predicted"]) for row in rows]).T
    rows = reliability(said, came.astype(float), weights)
    assert sum(row["weight"] * row["observed"] for row in rows) == pytest.approx(weights @ came)


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        (
            {"loss": "quantile", "quantile": 0.9},
            "pinball_loss",
            lambda y, p, **w: metrics.mean_pinball_loss(y, p, alpha=0.9, **w),
        ),
        (
            {"loss": "huber", "huber_delta": 2},
            "huber_loss",
            lambda y, p, sample_weight: np.average(special.huber(2, y - p), weights=sample_weight),
        ),
        ({"model": "poisson"}, "deviance", metrics.mean_poisson_deviance),
        ({"model": "gamma"}, "deviance", metrics.mean_gamma_deviance),
        (
            {"model": "tweedie", "power": 1.3},
            "deviance",
            lambda y, p, **w: metrics.mean_tweedie_deviance(y, p, power=1.3, **w),
        ),
        ({"model": "log-linear"}, "log_mse", lambda y, p, **w: metrics.mean_squared_error(np.log(y), np.log(p), **w)),
    ],
)
def test_each_models_own_loss(options, name, expected):
    random, optional = np.random.default_rng(0), OptionalScores(ModelSettings(**options), has_baseline=True)
    (said, old), weights = random.gamma(2, size=(2, 300)), random.integers(0, 4, 300).astype(float)
    y = random.poisson(said) + 0.5 * (options.get("model") in ("gamma", "log-linear"))
    board = RegressionScoreboard(MetricSettings(window=100), optional.names)
    board.score(said[:, None], y, weights, np.zeros((300, 4)), optional=optional.of(said[:, None], y, old))
    for found, part in ((board.overall(), slice(None)), (board.rolling(), slice(-100, None))):
        own, other = (expected(y[part], p[part], sample_weight=weights[part]) for p in (said, old))
        scores = found[name], found[f"baseline_column_{name}"], found["baseline_column_skill"]
        assert scores == pytest.approx((own, other, 1 - own / other), rel=1e-9)


def test_hinge_loss_is_of_the_log_odds():
    margins, y = np.linspace(-3, 3, 50), np.arange(50) % 3 % 2.0
    probabilities = special.expit(np.column_stack([-margins, margins]))
    losses = OptionalScores(ModelSettings("logistic", "hinge"), has_baseline=False).of(probabilities, y)
    assert losses.mean() == pytest.approx(metrics.hinge_loss(y, margins))


@pytest.mark.parametrize("delay", [None, 20])
def test_coverage_and_width_are_those_of_the_written_intervals(tmp_path, delay):
    summary, y, weights, lines = scored(tmp_path, "linear", True, interval=0.8, label_delay=delay)
    lower, upper = (np.array([line.get(side) for line in lines], float) for side in ("lower", "upper"))
    for span, part in SPANS.items():
        w = (weights * ~np.isnan(lower))[part]
        assert summary[span]["coverage"] == pytest.approx(np.average(((lower <= y) & (y <= upper))[part], weights=w))
        assert summary[span]["interval_width"] == pytest.approx(
            np.average(np.nan_to_num(upper - lower)[part], weights=w)
        )


@pytest.mark.parametrize("first", ["yes", "no"])
def test_the_default_window_grows_to_hold_a_rare_class(tmp_path, first):
    random = np.random.default_rng(0)
    a = random.normal(size=9000).round(1)
    y = random.random(9000) < special.expit(a - 4)
    y[0] = first == "yes"
    events = [{"a": own, "y": "yes" if came else "no"} for own, came in zip(a.tolist(), y.tolist(), strict=True)]
    path, size = write_csv(tmp_path / "in.csv", events), 9000 - np.flatnonzero(y)[-100]
    summary = run(path, model="logistic", predictions=tmp_path / "out").summary()
    said = np.array([line["probabilities"]["yes"] for line in read_lines(tmp_path / "out")[-size:]])
    assert summary["window"] == size > 3000
    assert summary["rolling"]["pr_auc"] == pytest.approx(metrics.average_precision_score(y[-size:], said))
    assert summary["rolling"]["calibration"] == pytest.approx(said.sum() / 100)
    for part, mode in ((events[:7000], "w"), (events[7000:], "a")):
        resumed = run(write_csv(path, part, mode), model="logistic", checkpoint=tmp_path / "state", batch_size=333)
    assert resumed.summary() == summary
    assert run(path, model="logistic", window=1000).window == 1000


def test_a_sample_is_bounded_even_and_the_same_in_any_batches():
    rows, samples = np.arange(20_000.0)[:, None], [Sample(3000), Sample(3000)]
    for sample, parts in zip(samples, (1, 77), strict=True):
        for part in np.array_split(rows, parts):
            sample.push(part)
    assert samples[0].rows().tolist() == samples[1].rows().tolist()
    assert 1500 < len(samples[0].rows()) <= 3000
    assert samples[0].rows().mean() == pytest.approx(10_000, rel=0.05)


def test_the_releases_checkpoints_have_calibration_where_they_stored_enough():
    linear, softmax = (Snapshot.from_checkpoint(read(FOLDER / "v1" / kind)) for kind in ("linear", "softmax"))
    assert (linear.summary()["rolling"]["calibration"], linear.reliability) == (None, [])
    assert softmax.summary()["overall"]["calibration"] is None
    rows = softmax.reliability
    accuracy = np.average([row["observed"] for row in rows], weights=[row["weight"] for row in rows])
    assert accuracy == pytest.approx(softmax.summary()["rolling"]["accuracy"])


def test_the_skill_covers_the_events_before_the_second_class(tmp_path):
    """The model is sure of the only class that it knows, and the first of the other costs it a uniform guess."""
    events = [{"a": n % 3, "old": 0.2, "y": int(n % 5 == 4)} for n in range(50)]
    path, out = write_jsonl(tmp_path / "in.jsonl", events), tmp_path / "out"
    found = run(path, model="logistic", baseline="old", predictions=out).summary()["overall"]
    y = [event["y"] for event in events[1:]]
    said = [0, 0, 0, 0.5, *(line["probabilities"]["1"] for line in read_lines(out)[5:])]
    skill = 1 - metrics.log_loss(y, said) / metrics.log_loss(y, [0.2] * len(y))
    assert found["baseline_column_skill"] == pytest.approx(skill)


def test_the_worst_keys_are_ranked_against_their_own_baselines(tmp_path):
    """The large shop has the largest errors, and yet its sales are well explained. The small one's are noise."""
    a, noise = np.random.default_rng(0).normal(size=(2, 2400))
    sales = {"large": 300 * a + 30 * noise, "usual": 3 * a + noise, "small": 0.5 * noise[::-1]}
    events = [{"shop": (shop := list(sales)[at % 3]), "a": a[at], "y": sales[shop][at]} for at in range(2400)]
    worst = run(write_csv(tmp_path / "in.csv", events), by="shop").worst_keys
    assert (worst[0].key, max(worst, key=lambda key: key.loss).key) == ("small", "large")
    assert worst[0].baseline_loss == pytest.approx(0.25, rel=0.3)
    assert [key.loss_ratio for key in worst] == sorted((key.loss / key.baseline_loss for key in worst), reverse=True)
