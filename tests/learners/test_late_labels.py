"""The default learner predicts for the delay that its labels have."""

import numpy as np
import pytest

from streamreg.learners.contract import Context
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError
from tests.learners.learning import frozen, labels, learner_for, losses, rows_of, run, run_late, spells

EVENTS = 20_000
LATE = slice(EVENTS // 4, None)


def weather(model, seed=0):
    """Two columns, and a level that comes in spells of some twenty events."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(EVENTS, 2))
    known = x @ [1, -0.5]
    return rows_of(x), labels(model, known + 2 * spells(rng, EVENTS, 0.95), rng), known


def steady_loss(rows, y, model):
    learner = run(rows, y, model=model)[0]
    learner.set_age(np.inf)
    return losses(model, learner.predict(rows), y)[LATE].mean()


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("delay", [200, "varying"])
def test_labels_that_outlast_a_spell_are_no_reason_to_chase_it(model, delay):
    rows, y, _ = weather(model)
    delay = np.random.default_rng(1).uniform(100, 400, EVENTS) if delay == "varying" else delay
    late = losses(model, run_late(learner_for(rows, model=model), rows, y, delay), y)[LATE].mean()
    prompt = losses(model, run(rows, y, model=model)[1], y)[LATE].mean()
    assert late < 1.04 * steady_loss(rows, y, model)
    assert prompt < 0.85 * late


def test_a_short_delay_nears_the_best_forecast_of_the_spell():
    """With the weights known, that is the last level seen times 0.95 to the power of its age."""
    rows, y, known = weather("linear")
    best = known[6:] + 0.95**6 * (y - known)[:-6]
    learner = learner_for(rows)
    assert losses("linear", run_late(learner, rows, y, 5), y)[LATE].mean() < 1.06 * np.mean((best - y[6:]) ** 2)
    assert [m.value for m in learner.measures() if m.name == "label_delay_events"] == [pytest.approx(5, abs=0.1)]


@pytest.mark.parametrize("model", ["linear", "softmax"])
def test_cuts_change_no_bit_of_a_late_stream(model):
    rows, y, _ = weather(model)
    whole, parts = learner_for(rows, model=model), learner_for(rows, model=model)
    expected = run_late(whole, rows, y, 30)
    assert (run_late(parts, rows, y, 30, cuts=[1, 31, 32, 5000, 5001]) == expected).all()
    assert frozen(parts) == frozen(whole)


@pytest.mark.parametrize("horizon", ["200", "200s"])
def test_a_horizon_chooses_as_late_labels_would(horizon):
    rows, y, _ = weather("linear")
    learner, times, errors = learner_for(rows, horizon=horizon), np.arange(EVENTS) + 1.7e9, []
    for first in range(0, EVENTS - 400, 100):
        own = slice(first, first + 100)
        learner.learn(rows.between(first, first + 100), y[own], np.ones(100), Context(times=times[own]))
        errors += [*losses("linear", learner.predict(rows.between(first + 290, first + 310)), y[first + 290 :][:20])]
    assert np.mean(errors[len(errors) // 4 :]) < 1.12 * steady_loss(rows, y, "linear")
    assert sum(share for lane, share in learner.lane_weights().items() if lane.startswith("level")) < 0.2


def test_a_horizon_of_0_ignores_the_delay():
    rows, y, _ = weather("linear")
    learner = learner_for(rows, horizon="0")
    run_late(learner, rows, y, 200)
    assert learner.lane_weights() == run(rows, y)[0].lane_weights()


@pytest.mark.parametrize("options", [{"horizon": "soon"}, {"horizon": "-1"}, {"horizon": "5", "optimizer": "sgd"}])
def test_a_horizon_that_means_nothing_is_refused(options):
    with pytest.raises(UsageError, match="--horizon"):
        ModelSettings(**options)
