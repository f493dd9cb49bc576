"""θ by name, as Python's estimators give it."""

import numpy as np
import pytest
from scipy.special import expit

import streamreg
from streamreg_base.errors import UsageError

LEVELS = {"north": -2.0, 7: 2.0}


def taught(estimator, label):
    rng = np.random.default_rng(0)
    shops, a = [list(LEVELS)[n % 2] for n in range(4000)], 1 + rng.normal(size=4000)
    margins = a + [LEVELS[shop] for shop in shops]
    estimator.learn_many([{"a": own, "shop": shop} for own, shop in zip(a, shops, strict=True)], label(margins, rng))
    return estimator


def test_a_keys_intercept_is_its_level_and_reproduces_its_predictions():
    model = taught(streamreg.LinearRegression(by="shop"), lambda m, rng: m + 0.1 * rng.normal(size=len(m)))
    for shop, level in LEVELS.items():
        assert model.intercept_for(shop) == pytest.approx(level, abs=0.05)
        by_hand = model.intercept_for(shop) + 3 * model.weights_for(shop)["a"]
        assert model.predict_one({"a": 3.0, "shop": shop}) == pytest.approx(by_hand)
    with pytest.raises(UsageError, match="no model of its own"):
        model.intercept_for("south")


@pytest.mark.parametrize("positive_first", [False, True])
def test_a_keys_intercept_is_for_the_positive_class_whichever_came_first(positive_first):
    def label(margins, rng):
        return np.append(positive_first, (rng.random(len(margins)) < expit(margins))[1:])

    model = taught(streamreg.LogisticRegression(by="shop"), label)
    for shop, level in LEVELS.items():
        assert model.intercept_for(shop) == pytest.approx(level, abs=0.5)
        assert model.predict_proba_one({"a": 0.0, "shop": shop})[True] == pytest.approx(
            expit(model.intercept_for(shop))
        )


def test_a_column_with_the_name_of_a_category_has_a_weight_of_its_own():
    numbers, model = np.random.default_rng(0).normal(size=2000), streamreg.LinearRegression()
    events = [{"a=b": number, "a": "bc"[at % 2], "k=v": 1.0 * (at % 3)} for at, number in enumerate(numbers)]
    model.learn_many(events, [5 * event["a=b"] - 2 * (event["a"] == "b") for event in events])
    weights = model.weights
    assert weights.keys() == {"a=b (column)", "k=v", "a=b", "a=c"}
    assert [weights["a=b (column)"], weights["a=b"] - weights["a=c"]] == pytest.approx([5, -2], abs=0.05)
