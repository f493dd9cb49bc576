"""The exact solvers, against statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model

from tests.learners.batch.fitting import NAMES, errors, fit, scaled, table, theta, unscaled

LOG = sm.families.links.Log()
FAMILIES = {
    "linear": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, var_power=1.5),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", FAMILIES)
def test_weights_and_standard_errors_match_statsmodels(model, weighted):
    frame = table(model)
    weights = np.random.default_rng(1).uniform(0.2, 7, len(frame)) if weighted else np.ones(len(frame))
    fitted = fit(frame.assign(w=weights), model=model, weight="w")
    expected = sm.GLM(frame.y, sm.add_constant(frame[NAMES]), FAMILIES[model], var_weights=weights)
    expected = expected.fit(tol=1e-13, tol_criterion="params")
    assert fitted["converged"]
    assert fitted["solver"] == ("normal" if model == "linear" else "newton")
    assert_allclose(theta(fitted), expected.params, 1e-7)
    assert_allclose(errors(fitted), expected.bse, 1e-6)


def test_longley():
    data = sm.datasets.longley.load_pandas()
    fitted, expected = fit(data.exog.assign(y=data.endog)), sm.OLS(data.endog, sm.add_constant(data.exog)).fit("qr")
    assert_allclose(theta(fitted, data.exog), expected.params, 1e-9)
    assert_allclose(errors(fitted, data.exog), expected.bse, 1e-7)
    sums = [expected.rsquared, expected.ssr, expected.centered_tss]
    assert_allclose([fitted[name] for name in ("r2", "rss", "tss")], sums, 1e-9)
    assert_allclose([fitted["overall"][name] for name in ("r2", "rss", "tss")], sums, 1e-8)
    assert fitted["collinear"] == []


def test_powers_whose_gram_matrix_is_singular_in_floats():
    x = np.arange(20.0, 41)
    powers = pd.DataFrame({f"x{k}": x**k for k in range(1, 8)})
    assert np.linalg.cond(np.corrcoef(powers.T)) > 1e14
    planted = np.array([(-2.0) ** (24 - 3 * k) for k in range(8)])
    fitted = fit(powers.assign(y=planted[0] + powers @ planted[1:]))
    assert_allclose(theta(fitted, powers), planted, 1e-3)
    assert fitted["collinear"] == []


@pytest.mark.parametrize(("factor", "shift"), [(1e-60, 0), (1e60, 0), (1, 1e9)])
def test_units_do_not_matter(factor, shift):
    frame = table()
    plain, moved = fit(frame), fit(frame.assign(a=frame.a * factor + shift, y=frame.y / factor + shift))
    assert_allclose(theta(moved)[1:] * factor * [factor, 1, 1, 1], theta(plain)[1:], 1e-6)
    assert_allclose(errors(moved)[1:] * factor * [factor, 1, 1, 1], errors(plain)[1:], 1e-6)


def test_log_linear_is_least_squares_on_the_logarithm():
    frame = table("log-linear")
    fitted, expected = fit(frame, model="log-linear"), sm.OLS(np.log(frame.y), sm.add_constant(frame[NAMES])).fit()
    assert_allclose(theta(fitted), expected.params, 1e-8)
    assert_allclose(errors(fitted), expected.bse, 1e-8)
    assert fitted["r2"] == pytest.approx(expected.rsquared)
    assert fitted["overall"]["mse"] == pytest.approx(np.mean((frame.y - np.exp(expected.fittedvalues)) ** 2))


@pytest.mark.parametrize("first", [0, 1])
def test_odds_are_of_the_positive_class_whichever_comes_first(first):
    frame = table("logistic").sort_values("y", ascending=not first)
    fitted = fit(frame.assign(y=np.where(frame.y, "yes", "no")), model="logistic")
    expected = sm.Logit(frame.y, sm.add_constant(frame[NAMES])).fit(disp=0)
    assert_allclose([fitted["odds_ratios"][name] for name in NAMES], np.exp(expected.params[1:]), 1e-6)
    assert fitted["overall"]["log_loss"] == pytest.approx(-expected.llf / len(frame))


def test_softmax_matches_statsmodels_with_weights_that_sum_to_zero():
    frame = table("softmax")
    fitted, expected = fit(frame, model="softmax"), sm.MNLogit(frame.y, sm.add_constant(frame[NAMES])).fit(disp=0)
    centring = (np.eye(3) - 1 / 3)[:, 1:]
    assert_allclose(theta(fitted), expected.params @ centring.T, 1e-6)
    whole = np.kron(centring, np.eye(5))
    assert_allclose(errors(fitted).T.ravel(), np.diag(whole @ expected.cov_params().to_numpy() @ whole.T) ** 0.5, 1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax", "poisson"])
def test_ridge_matches_scikit_learn(model):
    frame, penalty = table(model), 0.03
    x, rows = frame[NAMES].to_numpy(), len(frame)
    logistic = linear_model.LogisticRegression(C=1 / (2 * penalty * rows), solver="newton-cholesky", tol=1e-12)
    peer = {
        "linear": linear_model.Ridge(2 * penalty * rows),
        "poisson": linear_model.PoissonRegressor(alpha=2 * penalty, solver="newton-cholesky", tol=1e-12),
    }.get(model, logistic)
    fitted = fit(frame, model=model, penalty=penalty)
    assert_allclose(theta(fitted), unscaled(peer.fit(scaled(x), frame.y), x), 1e-6)
    assert fitted["standard_errors"] is None


def test_a_penalty_on_unstandardised_weights(tmp_path):
    frame = table()
    fitted = fit(frame, penalty=0.03, optimizer="sgd", standardise=False, checkpoint=tmp_path)
    peer = linear_model.Ridge(2 * 0.03 * len(frame)).fit(frame[NAMES], frame.y)
    assert_allclose(theta(fitted), [peer.intercept_, *peer.coef_], 1e-6)


@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_balance_matches_scikit_learn(model):
    frame = table(model)
    x = frame[NAMES].to_numpy()
    peer = linear_model.LogisticRegression(C=np.inf, class_weight="balanced", solver="newton-cg", tol=1e-12)
    assert_allclose(theta(fit(frame, model=model, balance=True)), unscaled(peer.fit(scaled(x), frame.y), x), 1e-6)


def test_a_weight_counts_like_so_many_copies():
    frame = table("logistic")
    frame.loc[::7, "b"] = np.nan
    copies = np.random.default_rng(2).integers(0, 4, len(frame))
    weighted = fit(frame.assign(w=copies), model="logistic", weight="w", penalty=0.01)
    assert_allclose(theta(weighted), theta(fit(frame.loc[frame.index.repeat(copies)], model="logistic", penalty=0.01)))


def test_a_missing_number_stands_for_its_mean_and_an_unlabelled_event_is_left_out():
    frame = table(rows=20_000)
    frame.loc[::5, "a"] = frame.loc[:9000, "d"] = frame.loc[::11, "y"] = np.nan
    fitted, labelled = fit(frame), frame.dropna(subset="y")
    expected = sm.OLS(labelled.y, sm.add_constant(labelled[NAMES].fillna(labelled.mean()))).fit()
    assert_allclose(theta(fitted), expected.params, 1e-8)
    assert_allclose([fitted["fill"][name] for name in NAMES], labelled[NAMES].mean(), 1e-10)
    assert (fitted["events"], fitted["unlabelled"]) == (len(labelled), len(frame) - len(labelled))


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "max_iterations": 2}])
def test_batch_size_changes_no_bit(options):
    frame = table("logistic", rows=9000).assign(kind=lambda f: [f"k{i * i % 7}" for i in f.index])
    frame.loc[:100, "c"] = frame.loc[::13, "y"] = np.nan
    first, *others = (fit(frame, model="logistic", batch_size=size, **options) for size in (65_536, 1000, 37))
    for other in others:
        assert other | {"positions": None} == first | {"positions": None}


def test_many_classes_with_weights_and_categories_match_statsmodels():
    frame = table("softmax", 3000).assign(y=lambda f: 3 * (f.index % 2) + f.y, w=lambda f: f.index % 5 // 2)
    frame["kind"] = np.where(frame.index % 7 < 3, "p", "q")
    fitted = fit(frame, model="softmax", weight="w")
    copies = frame.loc[frame.index.repeat(frame.w)]
    x = sm.add_constant(copies[NAMES].assign(p=np.where(copies.kind == "p", 1, -1)))
    theirs = sm.MNLogit(copies.y.to_numpy(), x.to_numpy()).fit(disp=0)
    centring = (np.eye(6) - 1 / 6)[:, 1:]
    assert_allclose(theta(fitted, [*NAMES, "kind=p"]), theirs.params @ centring.T, 1e-6)
    variances = np.einsum("ka,ajbj,kb->jk", centring, theirs.cov_params().reshape(5, 6, 5, 6), centring)
    assert_allclose(errors(fitted, [*NAMES, "kind=p"]), np.sqrt(variances), 1e-6)
