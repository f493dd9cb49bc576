"""Plain Newton, which other tests hold to statsmodels, gives the answers here."""

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be loaded before threads are counted.
import threadpoolctl
from numpy.testing import assert_allclose

from streamreg.learners.batch import design, solve, spill
from tests.learners.batch.fitting import errors, fit, table, theta

ROWS = 9000
RARE = np.arange(ROWS) % 3000 == 7


def fit_as_if_long(monkeypatch, frame, **options):
    """With a sample, many blocks, and a cache that fills."""
    monkeypatch.setattr(solve, "_SMALL_WORK", 0)
    monkeypatch.setattr(solve, "_LEAST_SAMPLE", 1000)
    monkeypatch.setattr(spill, "_MOST_ROWS", 500)
    monkeypatch.setattr(design, "CACHE_BYTES", 50_000)
    return fit(frame, **options)


def cases():
    for model in ("logistic", "softmax", "poisson", "gamma", "tweedie"):
        yield pytest.param(table(model, ROWS), {"model": model}, id=model)
    logistic, counts = table("logistic", ROWS), table("poisson", ROWS)
    kinds = np.where(np.arange(ROWS) % 500 == 0, "rare", np.where(np.arange(ROWS) % 3, "usual", "other"))
    for name, (frame, options) in {
        "sorted": (logistic.sort_values("y"), {}),
        "a rare class": (logistic.assign(y=1 * RARE), {}),
        "a rare flag": (logistic.assign(c=1 * RARE, y=logistic.y.mask(RARE, np.arange(ROWS) > 3000) * 1), {}),
        "a copy": (logistic.assign(c=logistic.a), {}),
        "nearly a copy": (logistic.assign(c=logistic.a + logistic.c / 100), {}),
        "categories": (logistic.assign(kind=kinds), {}),
        "ridge": (logistic.assign(kind=kinds), {"penalty": 0.01}),
        "lasso": (logistic, {"penalty": 0.01, "l1_ratio": 1}),
        "softmax ridge": (table("softmax", ROWS).assign(kind=kinds), {"model": "softmax", "penalty": 0.01}),
        "weights": (logistic.assign(w=np.arange(ROWS) % 4), {"weight": "w"}),
        "an outlier": (counts.assign(a=counts.a.mask(RARE, 200)), {"model": "poisson"}),
        "separable": (logistic.assign(y=1 * (logistic.a + logistic.d > 2)), {}),
        "partly separable": (logistic.assign(y=logistic.y | RARE, c=1 * RARE), {}),
    }.items():
        yield pytest.param(frame, {"model": "logistic"} | options, id=name)


@pytest.mark.parametrize(("frame", "options"), list(cases()))
def test_a_head_start_changes_no_answer(monkeypatch, frame, options):
    plain = fit(frame, **options)
    started = fit_as_if_long(monkeypatch, frame, **options)
    assert_allclose(theta(started), theta(plain), 1e-7, 1e-11)
    for key in ("converged", "solver", "collinear", "added_penalty"):
        assert started[key] == plain[key]
    if plain["standard_errors"]:
        assert_allclose(errors(started), errors(plain), 1e-6)


@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_it_needs_one_hessian_of_all_the_events(monkeypatch, model):
    evaluate, events = solve.Objective.evaluate, []

    def noting(self, theta, hessian=False):
        events.extend([self.design.spill.events] * hessian)
        return evaluate(self, theta, hessian)

    monkeypatch.setattr(solve.Objective, "evaluate", noting)
    fit_as_if_long(monkeypatch, table(model, ROWS), model=model)
    assert events.count(ROWS) == 1


@pytest.mark.parametrize("penalty", [0, 1e-3])
@pytest.mark.parametrize("most_work", [3e7, 0], ids=["but for a sample", "even for a sample"])
def test_it_solves_a_softmax_whose_hessian_costs_too_much(monkeypatch, most_work, penalty):
    frame = table("softmax", ROWS).assign(y=lambda f: 3 * (f.index % 3) + f.y)
    frame["kind"] = np.where(frame.index % 7 < 3, "p", "q")
    plain = fit(frame, model="softmax", penalty=penalty)
    monkeypatch.setattr(solve, "_MAX_SOFTMAX_WORK", most_work)
    monkeypatch.setattr(solve, "_SAMPLE_PER_WEIGHT", 25)
    started = fit_as_if_long(monkeypatch, frame, model="softmax", penalty=penalty)
    assert (plain["solver"], started["solver"], started["converged"]) == ("newton", "lbfgs", True)
    assert started["passes"] < 25
    assert_allclose(theta(started), theta(plain), 1e-6, 1e-5)


def test_blas_has_one_thread_while_solving_and_its_own_again_after(monkeypatch):
    def threads():
        return {own["num_threads"] for own in threadpoolctl.threadpool_info() if own["user_api"] == "blas"}

    newton, during = solve.newton, []
    monkeypatch.setattr(solve, "newton", lambda *arguments: during.append(threads()) or newton(*arguments))
    with threadpoolctl.threadpool_limits(2, "blas"):
        fit(table())
        assert (during, threads()) == ([{1}], {2})
