"""Collinear features and separable classes get a defined answer and a message."""

import logging

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from tests.learners.batch.fitting import NAMES, errors, fit, table, theta


def with_categories(frame):
    random = np.random.default_rng(3)
    return frame.assign(
        city=random.choice(["Lima", "Oslo", "Rome"], len(frame), p=[0.6, 0.3, 0.1]),
        day=random.choice(["Mon", "Sun"], len(frame)),
    )


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd"])
def test_categories_get_the_weights_of_least_norm_as_in_scikit_learn(solver, caplog):
    caplog.set_level(logging.INFO)
    frame = with_categories(table())
    x = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=", dtype=float)
    fitted, peer = fit(frame, solver=solver, starts=1 + (solver == "gd")), LinearRegression(tol=1e-12).fit(x, frame.y)
    assert_allclose(theta(fitted, x), [peer.intercept_, *peer.coef_], 1e-6, 1e-7)
    assert sorted(fitted["collinear"]) == list(x.columns[4:])
    assert "add up to 0" in caplog.text


@pytest.mark.parametrize(("model", "family"), [("linear", sm.families.Gaussian), ("logistic", sm.families.Binomial)])
def test_standard_errors_of_categories_are_those_of_sum_coding(model, family):
    frame = with_categories(table(model))
    expected = smf.glm("y ~ C(city, Sum) + C(day, Sum) + a + b + c + d", frame, family=family()).fit(tol=1e-13)
    fitted, names = fit(frame, model=model), ["city=Lima", "city=Oslo", "day=Mon", *NAMES]
    assert_allclose(theta(fitted, names), expected.params, 1e-6)
    assert_allclose(errors(fitted, names), expected.bse, 1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_a_copy_shares_its_weight_and_a_constant_has_none(model, caplog):
    frame = with_categories(table(model))
    plain = fit(frame, model=model)
    fitted = fit(frame.assign(twice=2 * frame.a, constant=0.1, empty=np.nan), model=model)
    a = theta(plain)[1]
    assert_allclose(theta(fitted, ["a", "twice", "constant"])[1:], [a / 2, a / 4, 0 * a], 1e-8)
    others = ["b", "c", "d", "city=Rome"]
    assert_allclose(theta(fitted, others), theta(plain, others), 1e-7)
    assert_allclose(errors(fitted, others), errors(plain, others), 1e-6)
    assert np.isnan(errors(fitted, ["a", "twice", "constant"])[1:]).all()
    assert 'Collinear or constant columns: "a", "constant", "twice"' in caplog.text


def test_a_column_that_repeats_a_category():
    frame = with_categories(table())
    fitted = fit(frame.assign(sunday=1 * (frame.day == "Sun")))
    assert fitted["rss"] == pytest.approx(fit(frame)["rss"], 1e-12)
    assert "sunday" in fitted["collinear"]
    assert "a" not in fitted["collinear"]


@pytest.mark.parametrize("rows", [1, 3])
def test_fewer_events_than_columns(rows, caplog):
    fitted = fit(table(rows=rows), target="y")
    assert fitted["rss"] == pytest.approx(0, abs=1e-20)
    assert np.isnan(errors(fitted)).all()
    assert "no more events than features" in caplog.text


def test_a_constant_target_and_no_features():
    assert theta(fit(table().assign(y=2.5))).tolist() == [2.5, 0, 0, 0, 0]
    assert fit(table().assign(y=2.5))["r2"] is None
    assert fit(table(), ignore=NAMES)["intercept"] == pytest.approx(table().y.mean())


def separable_cases():
    frame, rare = table("logistic"), np.arange(600) < 4
    yield "logistic", frame.assign(y=1 * (frame.a + frame.d > 2)), "auto"
    yield "logistic", frame.assign(y=1 * (frame.a + frame.d > 2)), "lbfgs"
    yield "logistic", frame.assign(y=frame.y | rare, flag=1 * rare), "auto"
    yield "logistic", frame.assign(y=frame.y | rare, kind=np.where(rare, "rare", "usual")), "auto"
    yield "softmax", frame.assign(y=np.where(frame.a > 1, 2, frame.y)), "auto"
    yield "poisson", table("poisson").assign(y=lambda f: f.y * ~rare, flag=1 * rare), "auto"


@pytest.mark.parametrize(("model", "frame", "solver"), list(separable_cases()))
def test_without_a_minimum_the_answer_is_that_of_a_stated_penalty(model, frame, solver, caplog):
    fitted = fit(frame, model=model, solver=solver)
    assert (fitted["separable"], fitted["converged"], fitted["standard_errors"]) == (True, True, None)
    assert fitted["added_penalty"] == (8e-4 if "kind" in frame else 2e-5)
    assert f"infinite. These were fitted with --penalty {fitted['added_penalty']:g}" in caplog.text
    assert_allclose(theta(fitted), theta(fit(frame, model=model, penalty=fitted["added_penalty"])), 1e-5)


def test_classes_that_barely_overlap_and_a_far_outlier_are_not_separable():
    frame = table("logistic")
    frame["y"] = 1 * (frame.a + np.random.default_rng(4).logistic(size=len(frame)) / 20 > 0)
    frame.loc[0, ["a", "y"]] = 1e4, 1
    fitted = fit(frame, model="logistic")
    assert not fitted["separable"]
    assert_allclose(theta(fitted), sm.Logit(frame.y[1:], sm.add_constant(frame[NAMES][1:])).fit(disp=0).params, 1e-6)
