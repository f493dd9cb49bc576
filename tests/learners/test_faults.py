"""Events that break other online learners, under default settings."""

import logging

import numpy as np
import pytest

from tests.learners.learning import labels, learner_for, losses, rows_of, run

EVENTS, WINDOW = 20_000, 1000
MODELS = ["linear", "logistic", "softmax"]
SLACK = {"linear": 0.002 * 13, "logistic": 0.02, "softmax": 0.03}
"""What the loss over a window may exceed the clean run's by. For the regression that is 0.002 of R²."""
every_model = pytest.mark.parametrize("model", MODELS)


def base(model, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(EVENTS, 2))
    return x, labels(model, x @ [3, -2] + 1, rng)


def windows(model, x, y, start, scale=1.0, **options):
    """The mean loss over each window from `start` on."""
    learner, predictions = run(x, y, model=model, **options)
    assert learner.resets == 0
    each = losses(model, predictions, y)[start:] / scale**2
    return each[: len(each) // WINDOW * WINDOW].reshape(-1, WINDOW).mean(1)


def assert_recovers(model, x, y, start, scale=1.0, **options):
    excess = windows(model, x, y, start, scale, **options) - windows(model, *base(model), start)
    worst = float(excess.max())
    assert worst < SLACK[model], excess.round(3).tolist()


@every_model
@pytest.mark.parametrize("value", [np.nan, 300.0, 1e9, -1e100])
@pytest.mark.parametrize("at", [0, 1, 2, 5, 20, 100, 1000, 15_000])
def test_one_wild_input(model, value, at):
    x, y = base(model)
    x[at, 0] = value
    assert_recovers(model, x, y, max(at + 1, 100))


@pytest.mark.parametrize("value", [300.0, 1e9, -1e100])
@pytest.mark.parametrize("at", [0, 1, 2, 5, 20, 100, 1000, 15_000])
def test_one_wild_label(value, at):
    x, y = base("linear")
    y[at] = value
    assert_recovers("linear", x, y, max(at + 1, 100))


@pytest.mark.parametrize("events", [300, 9000])
def test_a_totals_row_barely_moves_the_next_predictions_of_a_wandering_level(events):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(events, 2))
    learner = run(x, 100 + x @ [10, 5] + np.cumsum(rng.normal(size=events)) + 2 * rng.normal(size=events))[0]
    before = learner.predict(rows_of(x))
    learner.learn(rows_of(np.full((1, 2), np.nan)), np.array([1e4]), np.ones(1))
    assert np.abs(learner.predict(rows_of(x)) - before).max() < 1  # Half the deviation of the noise.


@every_model
@pytest.mark.parametrize("at", [0, 1, 7, 15_000])
def test_one_wild_weight(model, at):
    weights = np.ones(EVENTS)
    weights[at] = 1e30
    assert_recovers(model, *base(model), max(at + 1, 200), weights=weights)


@every_model
@pytest.mark.parametrize("at", [0, 1, 7, 15_000])
def test_one_wild_sparse_value(model, at):
    x, y = base(model)
    x[at, 0] = 1e9
    assert_recovers(model, rows_of(x[:, :0], np.tile([0, 1], (EVENTS, 1)), x), y, max(at + 1, 300))


@every_model
def test_several_wild_values_and_a_burst(model):
    x, y = base(model)
    x[[0, 3, 700, 2000, 2500, 4000, 4001, 4002], 0] = 1e9
    if model == "linear":
        y[[1, 900, 3000, 3500, 3501]] = -1e9
    assert_recovers(model, x, y, 4100)


@pytest.mark.parametrize(("model", "spoiled"), [*((model, "input") for model in MODELS), ("linear", "label")])
@pytest.mark.parametrize("share", [0.001, 0.02])
def test_wild_values_that_recur_are_never_believed(model, spoiled, share):
    rng = np.random.default_rng(1)
    x, wild = rng.normal(size=(300_000, 2)), rng.random(300_000) < share
    y = labels(model, x @ [3, -2] + 1, rng)
    clean = losses(model, run(x, y, model=model)[1], y)
    (y if spoiled == "label" else x[:, 0])[wild] = 1e9
    excess = losses(model, run(x, y, model=model)[1], y) - clean
    assert excess[~wild][5000:].mean() < SLACK[model] / 10


@every_model
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (-1e60, 0), (1e-60, 0), (1, 1e9)])
def test_units_do_not_matter(model, factor, shift):
    x, y = base(model)
    clean = run(x, y, model=model)[1]
    np.testing.assert_allclose(
        run(x * [factor, 1] + [shift, 0], y, model=model)[1], clean, atol=1e-3 if shift else 1e-7
    )
    if model == "linear":
        moved = run(x, y * factor + shift)[1]
        np.testing.assert_allclose((moved[1:] - shift) / factor, clean[1:], atol=1e-3 if shift else 1e-7)


@every_model
@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1e-3, 0), (1e9, 0), (1, 1000), (1, 1e9)])
@pytest.mark.parametrize("at", [50, 10_000])
def test_a_column_changes_its_units_for_good(model, factor, shift, at):
    x, y = base(model)
    x[at:, 0] = x[at:, 0] * factor + shift
    assert_recovers(model, x, y, at + 3000)


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1e-3, 0), (1, 100), (1, 1e9)])
@pytest.mark.parametrize("at", [50, 10_000])
def test_the_target_changes_its_units_for_good(factor, shift, at):
    x, y = base("linear")
    y[at:] = y[at:] * factor + shift
    assert_recovers("linear", x, y, at + 3000, scale=factor)


def test_a_column_grows_and_the_target_with_it():
    x, y = base("linear")
    y[10_000:] += 3 * 999 * x[10_000:, 0]
    x[10_000:, 0] *= 1000
    assert windows("linear", x, y, 11_000).max() < 1e-4 * y[10_000:].var()


@every_model
@pytest.mark.parametrize("clock", ["even", "bursts", "weekends", "sawtooth"])
def test_a_clock_among_the_columns_is_harmless(model, clock):
    rng, events = np.random.default_rng(0), 300_000
    x, ticks = rng.normal(size=(events, 2)), np.arange(events)
    y = labels(model, x @ [3, -2] + 1, rng)
    times = {
        "even": ticks,
        "bursts": np.cumsum(rng.exponential(size=events) * np.where(ticks // 3000 % 2, 1, 300)),
        "weekends": ticks + ticks // 7000 * 1e5,
        "sawtooth": ticks % 20_000,
    }[clock]
    plain, timed = (windows(model, columns, y, 5000) for columns in (x, np.column_stack([x, 1.7e9 + times])))
    assert np.median(timed - plain) < SLACK[model] / (10 if clock == "even" else 4)
    assert clock != "even" or (timed - plain).max() < SLACK[model]
    assert (timed - plain).mean() < 5 * SLACK[model]


def test_a_trend_along_a_clock_is_learned():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=300_000), 1.7e9 + np.arange(300_000)])
    learner = run(x, labels("linear", 3 * x[:, 0] + 1e-3 * np.arange(300_000), rng))[0]
    np.testing.assert_allclose(learner.coefficients().columns[:, 0], [3, 1e-3], rtol=0.01)


@every_model
def test_a_flag_that_wakes_makes_no_spike(model):
    x, y = base(model)
    flagged = np.column_stack([x, np.arange(EVENTS) >= 10_000])
    extra = losses(model, run(flagged, y, model=model)[1], y) - losses(model, run(x, y, model=model)[1], y)
    assert extra[10_000:10_100].sum() < (1 if model == "linear" else 10)
    assert_recovers(model, flagged, y, 10_000)


@every_model
def test_empty_constant_and_copied_columns_are_harmless(model):
    x, y = base(model)
    assert_recovers(model, np.column_stack([x, np.full(EVENTS, np.nan), np.full(EVENTS, 7.0), x[:, 0]]), y, 100)


@every_model
def test_a_thousand_informative_columns(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(EVENTS, 1000))
    y = labels(model, x @ rng.normal(size=1000) / 8, rng)
    assert windows(model, x, y, EVENTS - 2000).mean() < {"linear": 0.13, "logistic": 0.4, "softmax": 0.65}[model]


@every_model
@pytest.mark.parametrize("first_value", [0.5, 1e9])
def test_a_late_column_is_learned(model, first_value):
    x, y = base(model)
    x[:10_000, 0], x[10_000, 0] = np.nan, first_value
    assert_recovers(model, x, y, 11_000)


@every_model
def test_a_unique_term_in_every_event_harms_no_other_weight(model):
    x, y = base(model)
    assert_recovers(model, rows_of(x, np.arange(EVENTS)[:, None]), y, 1000)


@pytest.mark.parametrize("late", [10_000, 1_000_000])
def test_a_late_class_is_learned(late):
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.integers(0, 2, late), rng.integers(0, 3, 2000)])
    rows = rows_of(np.array([[0, 0], [5, 0], [0, 5]])[y] + rng.normal(size=(len(y), 2)))
    learner = learner_for(rows, model="softmax", classes=2)
    learner.learn(rows.between(0, late), y[:late], np.ones(late))
    learner.reserve(2, 0, 3)
    predictions = learner.learn(rows.between(late, late + 2000), y[late:], np.ones(2000))
    assert (predictions.argmax(1) == y[late:])[200:].mean() > 0.97


def test_heavy_tails_and_rare_flags_are_learned_in_full():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(0, 2, 100_000), rng.random(100_000) < 0.001])
    coefficients = run(x, x @ [2, 50] + rng.lognormal(0, 1, 100_000))[0].coefficients()
    np.testing.assert_allclose([*coefficients.columns[:, 0], *coefficients.intercept], [2, 50, np.exp(0.5)], rtol=0.03)


def test_a_constant_target_is_predicted_exactly_and_may_then_vary():
    x, y = base("linear")
    y[:10_000] = 5.0
    assert (run(x, y)[1][1:10_000] == 5).all()
    assert_recovers("linear", x, y, 12_000)


@every_model
def test_still_adapts_after_a_trillion_events(model):
    x, y = base(model)
    summary = run(x, y, model=model)[0].summary()
    learner = learner_for(rows_of(x), model=model)
    learner.load_coefficients(summary._replace(evidence=1e12, column_evidence=np.full(2, 1e12)))
    after = losses(model, learner.learn(rows_of(50 - 3 * x), y, np.ones(EVENTS)), y)
    assert after[-10_000:].mean() < windows(model, x, y, 10_000).mean() + SLACK[model]
    assert learner.column_moments()[0].min() > 25


@every_model
@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_a_lane_that_is_not_finite_is_reset_from_a_sound_one(model, damage, caplog):
    x, y = base(model)
    learner, rows = run(x, y, model=model)[0], rows_of(x[:100])
    expected, state = learner.predict(rows), learner.state()
    state["arrays"]["weights"][0, 1, 5] = damage
    for use in (lambda: learner.predict(rows), learner.coefficients, learner.state):
        learner.restore(state)
        with caplog.at_level(logging.WARNING):
            use()
        assert learner.resets == 1
        np.testing.assert_allclose(learner.predict(rows), expected, atol=0.02)
        state = learner.state()
        assert all(np.isfinite(array).all() for array in state["arrays"].values())
        state["resets"], state["arrays"]["weights"][0, 1, 5] = 0, damage
    assert "reset" in caplog.text


def test_a_diverging_optimizer_is_reset_and_counted():
    x, y = base("linear")
    learner, predictions = run(x * 100, y, optimizer="sgd", standardise=False)
    assert learner.resets > 0
    assert np.isfinite(predictions).all()
    assert np.isfinite(learner.coefficients().columns).all()
