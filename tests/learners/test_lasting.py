"""The θ for a model that no longer learns, its honest score, and the bounds on predictions."""

import numpy as np
import pytest
from scipy.special import logit
from sklearn import linear_model

from streamreg.learners.contract import BOUNDED, LASTING, Context
from streamreg.learners.experts import reservoir
from tests.learners.learning import by_hand, labels, learner_for, losses, rows_of, run, run_with_flags, spells


def lasting(learner):
    learner.set_age(np.inf)
    return learner


def test_classes_that_come_in_runs_end_near_the_batch_solution():
    rng, y = np.random.default_rng(0), np.repeat([0.0, 1, 2], 700)
    x = 2 * np.eye(3)[y.astype(int)] + rng.normal(size=(len(y), 3))
    predicted = lasting(run(x, y, model="softmax")[0]).predict(rows_of(x))
    best = linear_model.LogisticRegression().fit(x, y).predict_proba(x)
    assert losses("softmax", predicted, y).mean() < 1.1 * losses("softmax", best, y).mean()


@pytest.mark.parametrize("options", [{}, {"optimizer": "sgd", "step_size": 0.1}], ids=str)
def test_the_frozen_copy_scores_as_a_saved_model_does(options):
    rng = np.random.default_rng(0)
    x, slots = rng.normal(size=(60_000, 2)), np.arange(60_000)[:, None] // 50 % 7
    rows, y = rows_of(x, slots), x @ [1, -0.5] + slots[:, 0] / 3 + 2 * spells(rng, 60_000, 0.95)
    learner, live, printed, saved = learner_for(rows, **options), [], [], []
    for first in range(0, 59_000, 1000):
        own, later = slice(first, first + 1000), slice(first + 1000, first + 2000)
        predictions, flags, frozen = run_with_flags(learner, rows.between(first, first + 1000), y[own])
        live.append(losses("linear", predictions, y[own]).mean())
        printed.append(losses("linear", frozen, y[own])[flags & LASTING > 0].mean())
        saved.append(
            losses("linear", lasting(learner).predict(rows.between(first + 1000, first + 2000)), y[later]).mean()
        )
    assert np.mean(printed[10:]) == pytest.approx(np.mean(saved[10:]), rel=0.15)
    assert np.mean(live[10:]) < 0.4 * np.mean(saved[10:])


def test_the_lasting_weights_are_steady_and_reproduce_predictions_at_any_age():
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(size=(30_000, 2)))
    y, learner, read = rows.numbers @ [1, -0.5] + 2 * spells(rng, 30_000, 0.95), learner_for(rows), []
    for first in range(0, 30_000, 500):
        learner.learn(rows.between(first, first + 500), y[first : first + 500], np.ones(500))
        read.append([*lasting(learner).coefficients().intercept, *learner.coefficients().columns[:, 0]])
    assert np.abs(np.diff(read[30:], axis=0)).max() < 0.1
    assert read[-1] == pytest.approx([0, 1, -0.5], abs=0.15)
    for age in (0, 3, np.inf):
        learner.set_age(age)
        np.testing.assert_allclose(by_hand(learner, rows.between(0, 9)), learner.predict(rows.between(0, 9)))


def test_after_a_real_change_the_lasting_weights_are_the_new_ones():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 2))
    y = x[:, 0] * np.where(np.arange(30_000) < 20_000, 2, -2) + rng.normal(size=30_000)
    assert lasting(run(x, y)[0]).coefficients().columns[0, 0] == pytest.approx(-2, abs=0.3)


def test_the_reservoir_is_a_bounded_uniform_sample_with_each_events_own_terms():
    rng, events = np.random.default_rng(0), 200_000
    slots = (np.arange(events)[:, None] + np.arange(30)) % 1000
    sample = run(rows_of(np.arange(events)[:, None], slots), rng.normal(size=events))[0].state()["reservoir"]
    kept = sample["numbers"][:, 0].astype(int)
    assert len(set(kept)) == reservoir.MAX_ROWS
    assert np.histogram(kept, 4)[0] == pytest.approx(reservoir.MAX_ROWS / 4, rel=0.1)
    assert (sample["slots"].reshape(-1, 30) == slots[kept]).all()


def test_rare_positives_stay_calibrated():
    rng, events = np.random.default_rng(1), 150_000
    slots = np.column_stack([rng.zipf(1.2, events) % size + size for size in (7, 30, 200, 1000)])
    y = labels("logistic", 0.45 * rng.normal(size=2000)[slots].sum(1) - 3.8, rng)
    predictions = run(rows_of(np.zeros((events, 0)), slots), y, model="logistic")[1]
    assert predictions[50_000:].sum() == pytest.approx(y[50_000:].sum(), rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_no_category_rises_when_the_positives_stop(seed):
    rng = np.random.default_rng(seed)
    slots = np.column_stack([rng.integers(3, size=23_000), 4 + rng.integers(8, size=23_000)])
    rows, y = rows_of(np.zeros((23_000, 0)), slots), (rng.random(23_000) < 0.015) * (np.arange(23_000) < 20_000) * 1.0
    learner, devices = learner_for(rows, model="logistic"), rows_of(np.zeros((4, 0)), [[own, 4] for own in range(4)])
    learner.learn(rows.between(0, 20_000), y[:20_000], np.ones(20_000))
    before = logit(learner.predict(devices))
    learner.learn(rows.between(20_000, 23_000), y[20_000:], np.ones(3000))
    assert (logit(learner.predict(devices)) < before).all()


@pytest.mark.parametrize("optimizer", ["auto", "rls", "sgd"])
def test_rounding_noise_sets_no_scale(optimizer):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=2000), rng.choice([0.3, 0.1 + 0.2], 2000)])
    x[1900:, 1] = 0.5
    y = x[:, 0] + 0.1 * rng.normal(size=2000)
    assert losses("linear", run(x, y, optimizer=optimizer)[1], y)[1900:].max() < 0.3


@pytest.mark.parametrize("seed", range(10))
def test_a_value_seen_once_fits_no_weight(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(3001, 2)), np.zeros(3001)])
    x[rng.integers(10, 2990), 2], x[-1, 2] = 1, 101
    y = x @ [3, -2, 0] + 1 + 0.3 * rng.normal(size=3001)
    assert y.min() < run(x, y)[1][-1, 0] < y.max()


@pytest.mark.parametrize(("model", "optimizer"), [("linear", "rls"), ("linear", "newton"), ("poisson", "newton")])
def test_columns_that_sum_to_one_do_as_well_as_without_one_of_them(model, optimizer):
    rng, season = np.random.default_rng(0), np.arange(12_000) // 1500 % 4
    x = np.column_stack([np.eye(4)[season], np.sin(np.arange(12_000) / 1000) + 0.3 * rng.normal(size=12_000)])
    y = labels(model, 2 * x[:, 4] + season + 2 * spells(rng, 12_000, 0.9), rng)
    whole, fewer = (losses(model, run(own, y, model=model, optimizer=optimizer)[1], y).mean() for own in (x, x[:, 1:]))
    assert whole < 1.1 * fewer


@pytest.mark.parametrize("options", [{"model": "poisson"}, {"model": "log-linear"}, {"optimizer": "sgd"}], ids=str)
def test_a_far_input_gives_a_bounded_prediction_that_says_so(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    y = labels(options.get("model", "linear"), 2 * x[:, 0], rng, noise=2)
    learner, flags = run(x, y, **options)[0], np.empty(2, np.int32)
    predictions = learner.predict(rows_of([[1.0], [60.0]]), Context(flags=flags))[:, 0]
    assert flags.tolist() == [0, BOUNDED]
    assert y.max() < predictions[1] == pytest.approx(learner.bounds()[1])
    assert predictions[1] < 10 * y.max()


@pytest.mark.parametrize("model", ["poisson", "gamma", "tweedie", "log-linear"])
def test_a_heavy_tailed_input_under_a_log_link_does_no_worse_than_the_mean(model):
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 1.5, size=(2000, 1))
    y = 1.0 + rng.poisson(1 + 1.5 * np.log1p(x[:, 0]))
    assert np.mean((run(x, y, model=model)[1][1:, 0] - y[1:]) ** 2) < 1.1 * y.var()


@pytest.mark.parametrize("events", [100, 2000])
def test_a_well_determined_trend_extrapolates(events):
    x = np.linspace(0, 10, events)[:, None]
    learner = lasting(run(x, 2 * x[:, 0] + 0.1 * np.random.default_rng(0).normal(size=events))[0])
    assert learner.predict(rows_of([[100.0]]))[0, 0] == pytest.approx(200, rel=0.05)
