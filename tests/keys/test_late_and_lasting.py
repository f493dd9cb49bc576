"""Models per key with labels that come a day late, and once they no longer learn."""

import numpy as np
import pandas as pd
import pytest

from streamreg.learners.contract import LASTING, Context
from streamreg.learners.per_key.learner import PerKeyLearner, Room
from tests.learners.learning import labels, learner_for, losses, rows_of, run_late, run_with_flags, spells


def per_key(rows, keys, **options):
    learner = PerKeyLearner(learner_for(rows, **options), 32)
    learner.make_room(Room(learner.columns, learner.terms, learner.outputs), keys, keys)
    return learner


@pytest.mark.parametrize("model", ["linear", "poisson"])
@pytest.mark.parametrize("level", [50, 0.5])
def test_tomorrows_sales_are_forecast_better_than_by_a_moving_average_or_last_week(model, level):
    rng, (days, shops) = np.random.default_rng(0), (300, 40)
    weekday, promotion = np.arange(days) % 7, rng.random((days, shops)) < 0.15
    margins = np.log(level) + 0.7 * rng.normal(size=shops) + 0.25 * rng.normal(size=(7, 1))[weekday] + 0.3 * promotion
    margins += np.cumsum(0.02 * rng.normal(size=(days, shops)), 0) + 0.1 * rng.normal(size=(days, 1))
    y, rows = rng.poisson(np.exp(margins)) * 1.0, rows_of(promotion.reshape(-1, 1), np.repeat(weekday, shops)[:, None])
    shop = np.tile(np.arange(shops, dtype=np.int32), days)
    forecasts = run_late(per_key(rows, shops, model=model), rows, y.ravel(), shops - 1 - shop, shop).reshape(y.shape)
    naive = [pd.DataFrame(y).shift(7), *(pd.DataFrame(y).rolling(span).mean().shift() for span in (7, 14, 28, 56))]
    own, *others = (np.mean((np.asarray(guess) - y)[60:] ** 2) for guess in (forecasts, *naive))
    assert own < min(others)


def in_spells(model, events=30_000):
    """Three keys that take turns. Each has its own steady level, and its own short spells."""
    rng, key = np.random.default_rng(0), np.arange(events, dtype=np.int32) % 3
    rows, noise = (
        rows_of(rng.normal(size=(events, 2))),
        np.column_stack([spells(rng, events // 3, 0.9) for _ in range(3)]),
    )
    return rows, labels(model, rows.numbers @ [1, -0.5] + key - 1 + 2 * noise.ravel(), rng), key


@pytest.mark.parametrize("model", ["linear", "softmax"])
def test_a_keys_lanes_are_judged_on_what_they_predicted(model):
    rows, y, key = in_spells(model)
    late = losses(model, run_late(per_key(rows, 3, model=model), rows, y, 300, key), y)[10_000:].mean()
    as_category = rows_of(rows.numbers, key[:, None])
    plain = losses(model, run_late(learner_for(as_category, model=model), as_category, y, 300), y)[10_000:].mean()
    assert late < 1.06 * plain


def test_a_saved_key_drops_its_spell_keeps_its_level_and_is_scored_so():
    rows, y, key = in_spells("linear")
    learner, context = per_key(rows, 3), Context(key_slots=key[24_000:])
    live, flags, frozen = run_with_flags(learner, rows.between(0, 24_000), y[:24_000], key_slots=key[:24_000])
    learner.set_age(np.inf)
    saved = losses("linear", learner.predict(rows.between(24_000, 30_000), context), y[24_000:]).mean()
    best = np.var((y - rows.numbers @ [1, -0.5] - key)[24_000:])
    assert saved < 1.06 * best
    assert losses("linear", frozen, y[:24_000])[flags & LASTING > 0][6000:].mean() == pytest.approx(saved, rel=0.15)
    assert losses("linear", live, y[:24_000])[6000:].mean() < 0.6 * saved
