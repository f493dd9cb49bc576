import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression

from tests.learners.batch.fitting import NAMES, fit, scaled, table, theta, unscaled


@pytest.mark.parametrize("share", [1.0, 0.4])
@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_l1_matches_scikit_learn_with_the_same_zeros(model, share):
    frame, penalty = table(model), 0.05
    x, total = frame[NAMES].to_numpy(), penalty * (2 - share)
    shared = {"l1_ratio": share / (2 - share), "tol": 1e-10, "max_iter": 5000}
    if model == "linear":
        peer = ElasticNet(total, **shared)
    else:
        peer = LogisticRegression(C=1 / (total * len(x)), solver="saga", random_state=0, **shared)
    fitted = fit(frame, model=model, penalty=penalty, l1_ratio=share)
    expected = unscaled(peer.fit(scaled(x), frame.y), x)
    assert (fitted["solver"], fitted["converged"]) == ("coordinate", True)
    assert_allclose(theta(fitted), expected, 1e-6)
    assert (expected == 0).any()


@pytest.mark.parametrize("model", ["poisson", "gamma", "tweedie"])
def test_l1_under_a_log_link_meets_the_conditions_for_a_minimum(model):
    frame, penalty = table(model), 0.05
    found, x = theta(fit(frame, model=model, penalty=penalty, l1_ratio=1)), frame[NAMES].to_numpy()
    means = np.exp(found[0] + x @ found[1:])
    slopes = (means - frame.y.to_numpy()) * means ** {"poisson": 0, "gamma": -1, "tweedie": -0.5}[model]
    gradient, zero = slopes @ scaled(x) / len(x), found[1:] == 0
    assert zero.any()
    assert (abs(gradient[zero]) <= penalty).all()
    assert_allclose([slopes.mean(), *gradient[~zero]], [0, *(-penalty * np.sign(found[1:][~zero]))], atol=1e-9)


def test_lasso_recovers_a_planted_support_among_more_columns_than_events():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 300))).add_prefix("x")
    planted = {"x3": 3, "x70": -2, "x150": 1.5, "x299": -1}
    frame["y"] = frame[list(planted)] @ list(planted.values()) + 0.3 * random.normal(size=200)
    weights = fit(frame, model="lasso", penalty=0.15)["weights"]
    assert {name for name, weight in weights.items() if weight} == set(planted)
