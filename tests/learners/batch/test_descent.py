"""The solvers that need no Hessian."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from streamreg_base.errors import UsageError
from tests.learners.batch.fitting import NAMES, fit, scaled, table, theta


@pytest.mark.parametrize("solver", ["gd", "sgd", "lbfgs"])
@pytest.mark.parametrize("penalty", [{}, {"penalty": 0.05, "l1_ratio": 0.5}])
@pytest.mark.parametrize("model", ["linear", "logistic", "softmax", "gamma"])
def test_they_reach_the_exact_answer_even_on_a_sorted_file(model, penalty, solver):
    frame = table(model).sort_values("y")
    fitted, exact = fit(frame, model=model, solver=solver, **penalty), fit(frame, model=model, **penalty)
    assert (fitted["solver"], fitted["converged"]) == (solver, True)
    sizes = frame[NAMES].std().to_numpy()
    assert_allclose(theta(fitted)[1:].T * sizes, theta(exact)[1:].T * sizes, atol=1e-6)
    assert ((theta(fitted) == 0) == (theta(exact) == 0)).all()
    assert fitted["objective"] == pytest.approx(exact["objective"], 1e-10)


def test_a_learning_rate_gives_the_textbook_steps(caplog):
    frame = table()
    x, weights = scaled(frame[NAMES].to_numpy()), np.zeros(4)
    for _ in range(5):
        weights -= 0.1 * x.T @ (x @ weights - frame.y + frame.y.mean()) / len(x)
    fitted = fit(frame, solver="gd", learning_rate=0.1, max_iterations=5)
    assert_allclose(theta(fitted)[1:] * frame[NAMES].std(ddof=0), weights, 1e-9)
    assert (fitted["converged"], fitted["standard_errors"]) == (False, None)
    assert "had not converged after 5 iterations" in caplog.text
    with pytest.raises(UsageError, match="diverges with --learning-rate 5"):
        fit(frame, solver="gd", learning_rate=5)


def test_the_best_of_several_starts_is_kept():
    short = {"solver": "gd", "learning_rate": 0.001, "max_iterations": 1}
    values = [fit(table(), starts=starts, **short)["objective"] for starts in (1, 3, 10, 40)]
    assert values == sorted(values, reverse=True)
    assert values[-1] < values[0]
    assert fit(table(), starts=40, seed=1, **short)["objective"] != values[-1]


@pytest.mark.parametrize(("solver", "gap"), [("auto", 1e-4), ("gd", 1e-3), ("sgd", 1e-3)])
@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_quantile_regression_is_near_statsmodels(quantile, solver, gap):
    frame = table()
    residuals = sm.QuantReg(frame.y, sm.add_constant(scaled(frame[NAMES]))).fit(quantile, p_tol=1e-9).resid
    best = np.maximum(quantile * residuals, (quantile - 1) * residuals).mean()
    assert fit(frame, loss="quantile", quantile=quantile, solver=solver)["objective"] == pytest.approx(best, gap)


def test_huber_meets_the_condition_for_a_minimum():
    frame = table()
    found, x = theta(fit(frame, loss="huber", huber_delta=0.5)), frame[NAMES].to_numpy()
    slopes = np.clip(found[0] + x @ found[1:] - frame.y, -0.5, 0.5)
    assert_allclose([slopes.mean(), *(slopes @ scaled(x) / len(x))], 0, atol=1e-7)


def test_hinge_is_near_a_support_vector_machine():
    frame, penalty = table("logistic"), 0.01
    x = scaled(frame[NAMES].to_numpy())
    peer = SVC(kernel="linear", C=1 / (2 * penalty * len(x)), tol=1e-9).fit(x, frame.y)
    best = np.maximum(1 - (2 * frame.y - 1) * peer.decision_function(x), 0).mean() + penalty * (peer.coef_**2).sum()
    assert fit(frame, model="logistic", loss="hinge", penalty=penalty)["objective"] == pytest.approx(best, 1e-6)


@pytest.fixture(scope="module")
def shops():
    random = np.random.default_rng(0)
    shop, item = random.integers(0, 6000, 30_000), random.zipf(1.5, 30_000) % 500
    y = random.normal(size=6000)[shop] + random.normal(size=500)[item] + random.normal(size=30_000)
    return pd.DataFrame({"shop": shop, "item": item, "y": y})


def test_thousands_of_categories_need_no_dense_matrix(shops):
    fitted = fit(shops, categorical="shop,item", penalty=1e-5)
    encoder = OneHotEncoder(feature_name_combiner=lambda column, value: f"{column}={value}")
    peer = Ridge(2e-5 * len(shops), tol=1e-13).fit(encoder.fit_transform(shops[["shop", "item"]]), shops.y)
    assert (fitted["solver"], fitted["converged"]) == ("lbfgs", True)
    assert_allclose(theta(fitted, encoder.get_feature_names_out()), [peer.intercept_, *peer.coef_], atol=1e-4)
    with pytest.raises(UsageError, match="--solver newton takes at most 2,000 weights"):
        fit(shops, categorical="shop,item", solver="newton")


def test_thousands_of_categories_of_which_some_have_one_class(shops):
    fitted = fit(shops.assign(y=shops.y > 0), categorical="shop,item", model="logistic")
    assert (fitted["separable"], fitted["converged"]) == (True, True)
    assert max(map(abs, fitted["weights"].values())) < 20
