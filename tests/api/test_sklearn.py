import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import streamreg
from streamreg.sklearn import StreamClassifier, StreamRegressor

IN_ORDER = "one pass in order: an event of weight 2 is one larger step, not two steps wherever its copies fall"
CANNOT_PASS = {
    "check_sample_weight_equivalence_on_dense_data": IN_ORDER,
    "check_sample_weight_equivalence_on_sparse_data": IN_ORDER,
}


@pytest.mark.parametrize("estimator", [StreamRegressor(), StreamClassifier()], ids=str)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, expected_failed_checks=CANNOT_PASS, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == CANNOT_PASS.keys()


def test_partial_fit_equals_fit_and_the_plain_estimator():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["b", "c", "a"])
    y, parts, plain = x @ [1, 2, 3] + 4, StreamRegressor(ignore="c"), streamreg.LinearRegression(ignore="c")
    whole = StreamRegressor(ignore="c").fit(x[::-1], y).fit(x, y)
    parts.partial_fit(x[:70], y[:70]).partial_fit(x[70:], y[70:])
    plain.learn_many(x, y)
    assert whole.coef_.tolist() == parts.coef_.tolist() == [plain.weights["b"], 0, plain.weights["a"]]
    np.testing.assert_allclose(whole.predict(x), x @ whole.coef_ + whole.intercept_)


@pytest.mark.parametrize("count", [2, 3])
def test_coefficients_give_the_probabilities(count):
    x, y = load_iris(return_X_y=True)
    order = np.random.default_rng(0).permutation(50 * count)
    x, y = x[order], np.array(["null", "b", "a"])[y[order]]
    model = StreamClassifier().partial_fit(x[:1], y[:1], classes=np.unique(y)).partial_fit(x[1:], y[1:])
    odds = np.exp(x @ model.coef_.T + model.intercept_)
    odds = np.hstack([np.ones_like(odds), odds]) if count == 2 else odds
    np.testing.assert_allclose(model.predict_proba(x), odds / odds.sum(axis=1, keepdims=True), atol=1e-9)
    assert model.score(x, y) > 0.85
    with pytest.raises(ValueError, match="not among the classes"):
        model.partial_fit(x[:1], ["z"])


def test_a_grid_search():
    x = np.random.default_rng(0).normal(size=(300, 2))
    search = GridSearchCV(StreamRegressor(optimizer="sgd"), {"step_size": [1e-9, 0.05]}, cv=2).fit(x, x @ [1, 2])
    assert search.best_params_ == {"step_size": 0.05}
