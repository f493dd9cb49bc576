"""The default learner against batch solutions."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import norm
from sklearn import linear_model

from streamreg.learners.registry import make_learner
from streamreg.learners.settings import ModelSettings
from tests.learners.learning import labels, learner_for, losses, rows_of, run


def correlated(rng, events, columns, correlation):
    return np.sqrt(1 - correlation) * rng.normal(size=(events, columns)) + np.sqrt(correlation) * rng.normal(
        size=(events, 1)
    )


def theta(learner):
    """The lasting intercept and column weights, by outputs. Softmax weights are only defined up to a common shift."""
    learner.set_age(np.inf)
    coefficients = learner.coefficients()
    stacked = np.vstack([coefficients.intercept, coefficients.columns])
    return stacked - stacked.mean(1, keepdims=True) if learner.outputs > 1 else stacked


@pytest.mark.parametrize(
    ("model", "correlation"), [("linear", 0), ("linear", 0.9), ("logistic", 0.9), ("softmax", 0.9)]
)
def test_settles_on_the_batch_solution(model, correlation):
    rng, events = np.random.default_rng(0), 1_000_000
    x = correlated(rng, events + 50_000, 10, correlation)
    y = labels(model, x @ rng.normal(size=10) + 0.5, rng, noise=1.0)
    learner = run(x[:events], y[:events], model=model)[0]
    batch = (
        linear_model.LinearRegression()
        if model == "linear"
        else linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-6)
    )
    batch.fit(x[:events], y[:events])
    expected = np.vstack([batch.intercept_, np.atleast_2d(batch.coef_).T])
    assert np.linalg.norm(theta(learner) - expected) < 0.02 * np.linalg.norm(expected)
    best = (
        batch.predict(x[events:])[:, None]
        if model == "linear"
        else batch.predict_proba(x[events:])[:, -learner.outputs :]
    )
    held_out = losses(model, learner.predict(rows_of(x[events:])), y[events:]).mean()
    assert held_out < 1.002 * losses(model, best, y[events:]).mean()
    assert sum(learner.lane_weights().values()) == pytest.approx(1)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_pure_noise_is_no_better_and_little_worse_than_the_baseline(model):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30_000, 10)), labels(model, np.zeros(30_000), rng)
    baseline = y.var() if model == "linear" else np.log(len(set(y)))
    assert 1 < losses(model, run(x, y, model=model)[1], y).mean() / baseline < 1.01


def test_once_settled_it_never_strays():
    rng = np.random.default_rng(0)
    rows = rows_of(correlated(rng, 400_000, 5, 0.9))
    y, learner = labels("logistic", rows.numbers.sum(1), rng), learner_for(rows, model="logistic")
    for first in range(0, 400_000, 200):
        learner.learn(rows.between(first, first + 200), y[first : first + 200], np.ones(200))
        learner.set_age(np.inf)
        assert first < 200_000 or np.abs(learner.coefficients().columns - 1).max() < 0.1


def test_follows_a_change_and_settles_again():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400_000, 5))
    y = x.sum(1) * np.where(np.arange(400_000) < 200_000, 1, -1) + rng.normal(size=400_000)
    errors = losses("linear", run(x, y)[1], y)
    assert errors[200_300:201_300].mean() < 1.2
    assert errors[300_000:].mean() < 1.015


def test_exact_data_is_fitted_almost_exactly():
    x = np.random.default_rng(0).normal(size=(5000, 3))
    np.testing.assert_allclose(theta(run(x, x @ [3, -2, 1] + 7)[0])[:, 0], [7, 3, -2, 1], rtol=1e-4)


def test_the_two_classes_are_treated_alike():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    y = labels("logistic", x[:, 0] * 2 - 2, rng)
    np.testing.assert_allclose(run(x, y, model="logistic")[1], 1 - run(x, 1 - y, model="logistic")[1], atol=1e-9)


@pytest.mark.parametrize("optimizer", ["auto", "rls"])
def test_a_slot_repeated_in_a_row_is_one_feature_with_their_sum(optimizer):
    rng = np.random.default_rng(0)
    slots = np.repeat(rng.integers(0, 5, (2000, 1)), 50, axis=1)
    y = slots[:, 0] + 0.1 * rng.normal(size=2000)
    learner, predictions = run(rows_of(np.zeros((2000, 0)), slots), y, optimizer=optimizer)
    assert learner.resets == 0
    assert losses("linear", predictions, y)[100:].mean() < 0.011


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_event_weights_give_weighted_least_squares_in_any_unit(unit):
    rng = np.random.default_rng(0)
    x, heavy = rng.normal(size=(100_000, 1)), rng.random(100_000) < 0.2
    y, weights = np.where(heavy, 2, -1) * x[:, 0] + rng.normal(size=100_000), np.where(heavy, 10, 1) * unit
    expected = linear_model.LinearRegression().fit(x, y, weights).coef_
    np.testing.assert_allclose(theta(run(x, y, weights)[0])[1], expected, atol=0.03)


def test_rare_spikes_in_the_labels_do_not_favour_a_noisy_lane():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 1))
    learner = run(x, x[:, 0] + 100 * (rng.random(100_000) < 0.01))[0]
    np.testing.assert_allclose(theta(learner)[:, 0], [1, 1], atol=0.15)


def test_balancing_matches_scikit_learn():
    rng = np.random.default_rng(0)
    y = (rng.random(200_000) < 0.01) * 1.0
    x = rng.normal(size=(200_000, 2)) + y[:, None]
    batch = linear_model.LogisticRegression(class_weight="balanced").fit(x, y)
    learner = run(x, y, model="logistic", balance=True)[0]
    np.testing.assert_allclose(theta(learner)[:, 0], [*batch.intercept_, *batch.coef_[0]], atol=0.15)


@pytest.mark.parametrize(
    ("model", "family", "level"),
    [
        ("poisson", sm.families.Poisson(), 1),
        ("poisson", sm.families.Poisson(), 0.02),
        ("poisson", sm.families.Poisson(), 1e5),
        ("gamma", sm.families.Gamma(sm.families.links.Log()), 1e-6),
        ("tweedie", sm.families.Tweedie(var_power=1.5), 1),
    ],
)
def test_generalised_linear_models_match_statsmodels(model, family, level):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 3))
    y = labels(model, 4 * (x @ [0.5, -0.3, 0] + np.log(level)), rng)
    expected = sm.GLM(y, sm.add_constant(x), family).fit().params
    np.testing.assert_allclose(theta(run(x, y, model=model)[0])[:, 0], expected, atol=0.08 if level == 0.02 else 0.01)


def test_log_linear_is_linear_in_the_logarithm():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 2))
    y = labels("log-linear", x[:, 0], rng)
    np.testing.assert_allclose(run(x, y, model="log-linear")[1][1:], np.exp(run(x, np.log(y))[1][1:]), rtol=1e-8)


@pytest.mark.parametrize(("quantile", "scale"), [(0.1, 1e4), (0.5, 1), (0.95, 1e-4)])
def test_the_quantile_loss_finds_the_quantile(quantile, scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 2))
    learner = run(x, (x @ [3, -2] + rng.normal(size=100_000)) * scale, loss="quantile", quantile=quantile)[0]
    np.testing.assert_allclose(theta(learner)[:, 0] / scale, [norm.ppf(quantile), 3, -2], atol=0.05)


def planted(events=50_000):
    rng = np.random.default_rng(0)
    z, truth = correlated(rng, events, 30, 0.3), np.zeros(30)
    truth[[2, 11, 25]] = 2, -1, 0.5
    return z, z * np.geomspace(1e-3, 1e3, 30) + 5, truth, rng


@pytest.mark.parametrize("optimizer", [{}, {"optimizer": "sgd", "step_size": 0.1, "step_decay": 0.5}])
@pytest.mark.parametrize(("a", "b"), [(0.1, 0), (0.1, 0.1), (0, 0.25)])
def test_penalties_match_scikit_learn_and_find_the_planted_support(optimizer, a, b):
    z, x, truth, rng = planted()
    y = z @ truth + rng.normal(size=len(z))
    learner = run(x, y, model="elastic-net", penalty=a + b, l1_ratio=a / (a + b), **optimizer)[0]
    batch = linear_model.ElasticNet(a + 2 * b, l1_ratio=a / (a + 2 * b)) if a else linear_model.Ridge(2 * b * len(y))
    found = learner.coefficients().columns[:, 0] * x.std(0)
    np.testing.assert_allclose(found, batch.fit(z, y).coef_, atol=0.05)
    if not b:
        assert np.flatnonzero(found).tolist() == [2, 11, 25]


def test_l1_under_softmax_gives_exact_zeros():
    z, x, truth, rng = planted()
    learner = run(x, labels("softmax", z @ truth, rng), model="softmax", penalty=0.02, l1_ratio=1.0)[0]
    assert np.flatnonzero(learner.coefficients().columns.any(1)).tolist() == [2, 11, 25]


def test_l1_on_terms_is_exact_and_reaches_absent_terms():
    rng = np.random.default_rng(0)
    slots = rng.integers(0, 20, (50_000, 1))
    y, rows = 3.0 * (slots[:, 0] == 7) + 0.3 * rng.normal(size=50_000), rows_of(np.zeros((50_000, 0)), slots)
    learner = run(rows, y, model="lasso", penalty=0.02)[0]
    expected = linear_model.Lasso(0.02).fit(np.eye(20)[slots[:, 0]], y).coef_
    np.testing.assert_allclose(learner.coefficients().terms[:, 0], expected, rtol=0.03)
    learner.learn(rows_of(np.zeros((500_000, 0))), 0.3 * rng.normal(size=500_000), np.ones(500_000))
    assert not learner.coefficients().terms.any()


@pytest.mark.parametrize(("before", "after"), [(0.0, 0.1), (0.1, 0.0), (0.3, 0.1)])
def test_the_penalty_may_change_on_resume(before, after):
    z, x, truth, rng = planted(20_000)
    y = z @ truth + rng.normal(size=len(z))
    resumed = make_learner(ModelSettings(model="lasso", penalty=after))
    resumed.restore(run(x[:10_000], y[:10_000], model="lasso", penalty=before)[0].state())
    resumed.learn(rows_of(x[10_000:]), y[10_000:], np.ones(10_000))
    unbroken = run(x, y, model="lasso", penalty=after)[0]
    np.testing.assert_allclose(*(own.standardised(own.coefficients())[0] for own in (resumed, unbroken)), atol=0.04)


def test_a_binary_summary_can_swap_its_classes():
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(size=(500, 2)))
    first, second = (
        run(rows, labels("logistic", rows.numbers[:, 0], rng), model="logistic")[0],
        learner_for(rows, model="logistic"),
    )
    second.load_coefficients(first.summary().take(np.arange(2), np.arange(0), np.array([1, 0])))
    np.testing.assert_allclose(second.predict(rows), 1 - first.predict(rows))


def test_random_starts_follow_the_seed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2))
    same, again, other, zero = (
        run(x, x[:, 0], **options)[1]
        for options in ({"init": "random"}, {"init": "random"}, {"init": "random", "seed": 1}, {})
    )
    assert (same == again).all()
    assert (same != other).any()
    assert 0 < np.abs(same - zero).max() < 0.2


def test_a_first_column_that_comes_after_softmax_learned_from_terms_has_no_weight():
    slots = np.random.default_rng(0).integers(0, 3, (200, 1))
    learner = run(rows_of(np.zeros((200, 0)), slots), slots[:, 0], model="softmax")[0]
    learner.reserve(1, 3, 3)
    assert not learner.coefficients().columns.any()
