import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from streamreg.learners.losses import INVERSE_LINKS, LOSSES, softmax

PARAMETERS = {"huber": 0.7, "quantile": 0.8, "epsilon-insensitive": 0.3, "tweedie": 1.4}


def sample(name):
    rng = np.random.default_rng(1)
    labels = {"identity": rng.normal(size=300), "log": rng.gamma(2, size=300), "logit": rng.integers(0, 2, 300) * 1.0}
    return rng.normal(size=300) * 2, labels[LOSSES[name].link], PARAMETERS.get(name, 0.0)


@pytest.mark.parametrize("name", LOSSES)
def test_derivatives_agree_with_finite_differences(name):
    margin, y, parameter = sample(name)
    below, at, above = (LOSSES[name].derivatives(margin + step, y, parameter) for step in (-1e-6, 0, 1e-6))
    for order in (1, 2):
        np.testing.assert_allclose(at[order], (above[order - 1] - below[order - 1]) / 2e-6, rtol=1e-6, atol=1e-7)
    assert (at[2] > 0).all() == LOSSES[name].smooth


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("squared", lambda y, p: metrics.mean_squared_error(y, p) / 2),
        ("absolute", metrics.mean_absolute_error),
        ("huber", lambda y, p: special.huber(0.7, y - p).mean()),
        ("quantile", lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.8)),
        ("log", metrics.log_loss),
        ("hinge", lambda y, p: metrics.hinge_loss(y, special.logit(p))),
        ("poisson", lambda y, p: metrics.mean_poisson_deviance(y, p) / 2),
        ("gamma", lambda y, p: metrics.mean_gamma_deviance(y, p) / 2),
        ("tweedie", lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.4) / 2),
    ],
)
def test_values_agree_with_scikit_learn(name, reference):
    margin, y, parameter = sample(name)
    prediction = INVERSE_LINKS[LOSSES[name].link](margin)
    assert LOSSES[name].derivatives(margin, y, parameter)[0].mean() == pytest.approx(reference(y, prediction))


def test_softmax_survives_huge_margins():
    margins, probabilities = np.array([1e4, 1e4 - 1, -1e4]), np.empty(3)
    assert softmax(margins, probabilities, 3) == pytest.approx(special.logsumexp(margins))
    np.testing.assert_allclose(probabilities, special.softmax(margins))
