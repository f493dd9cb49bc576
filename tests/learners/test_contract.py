"""What holds for every learner."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from streamreg.learners.registry import make_learner
from streamreg.learners.settings import ModelSettings
from streamreg_base.rows import Rows
from tests.learners.learning import CLASSES, by_hand, frozen, labels, learner_for, losses, rows_of, run

# Each distinct loop costs a compilation, so these cover every part once, and other tests reuse them.
LEARNERS = [
    {"model": "linear"},
    {"model": "logistic", "balance": True},
    {"model": "softmax", "init": "random"},
    {"model": "lasso"},
    {"model": "softmax", "penalty": 0.001, "l1_ratio": 0.5},
    {"model": "linear", "loss": "quantile"},
    {"model": "log-linear"},
    {"model": "poisson"},
    {"model": "linear", "optimizer": "sgd", "mini_batch": 7},
    {"model": "linear", "optimizer": "averaged"},
    {"model": "linear", "optimizer": "rls", "forgetting": 0.999},
    {"model": "logistic", "optimizer": "ftrl", "step_size": 0.5, "penalty": 0.001, "l1_ratio": 1.0},
    {"model": "softmax", "optimizer": "adam"},
    {"model": "local", "neighbours": 100},
]
EVENTS = 2000


def name(options):
    return "-".join(map(str, options.values()))


every_learner = pytest.mark.parametrize("options", LEARNERS, ids=name)
every_hyperplane = pytest.mark.parametrize("options", LEARNERS[:-1], ids=name)


def stream(options, seed=0, events=EVENTS):
    """Columns of odd units with gaps, a category, and a sparse number."""
    rng = np.random.default_rng(seed)
    z, slots = rng.normal(size=(events, 3)), np.column_stack([rng.integers(0, 4, events), np.full(events, 4)])
    values = np.column_stack([np.ones(events), rng.uniform(-2, 2, events)])
    y = labels(options["model"], z @ [3, -2, 0] + (slots[:, 0] == 1) + values[:, 1] / 2, rng)
    numbers = z * [100, 0.01, 1] + [5000, 0, -3]
    numbers[rng.random(events) < 0.05, 2] = np.nan
    return rows_of(numbers, slots, values), y, rng.uniform(0.5, 2, events)


@every_learner
def test_learns(options):
    rows, y, weights = stream(options)
    model, predictions = options["model"], run(rows, y, weights, **options)[1]
    naive = y.var() if ModelSettings(**options).task == "regression" else np.log(len(set(y)))
    assert losses(model, predictions, y)[1000:].mean() < 0.7 * naive


@every_learner
def test_cuts_restores_and_spare_slots_change_no_bit(options):
    rows, y, weights = stream(options)
    y[::17] = np.nan
    rows.numbers[0, 0] = rows.numbers[700, 1] = 1e9
    whole, expected = run(rows, y, weights, **options)
    learner, parts, rng = learner_for(rows, **options), [], np.random.default_rng(1)
    cuts = [0, 0, 1, 2, 3, *np.sort(rng.integers(3, EVENTS, 30)), EVENTS]
    for first, last in pairwise(cuts):
        parts.append(learner.learn(rows.between(first, last), y[first:last], weights[first:last]))
        learner.reserve(3, 5 + last, 0)
        state = learner.state()
        json.dumps({key: value for key, value in state.items() if key not in ("arrays", "reservoir")})
        restored = make_learner(learner.settings)
        restored.restore(state)
        learner = [restored, learner, copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))][rng.integers(4)]
    whole.reserve(3, 5 + EVENTS, 0)
    assert np.concatenate(parts).tobytes() == expected.tobytes()
    assert frozen(learner) == frozen(whole)


@every_learner
def test_growing_keeps_what_was_learned(options):
    rows, y, weights = stream(options)
    learner = run(rows, y, weights, **options)[0]
    before = learner.predict(rows.between(0, 50))
    learner.reserve(40, 1000, 0)
    wider = rows_of(np.pad(rows.numbers[:50], ((0, 0), (0, 37)), constant_values=np.nan))
    after = learner.predict(Rows(wider.numbers, rows.starts[:51], rows.slots, rows.values))
    np.testing.assert_allclose(
        after, before, rtol=0.2 if options["model"] == "local" else 1e-12, atol=0.3 * (options["model"] == "local")
    )


@every_learner
def test_predicting_changes_nothing_and_threads_agree(options):
    rows, y, weights = stream(options)
    learner = run(rows, y, weights, **options)[0]
    before, expected = frozen(learner), learner.predict(rows)
    with ThreadPoolExecutor(3) as pool:
        assert all((result == expected).all() for result in pool.map(learner.predict, [rows] * 6))
    assert (learner.learn(rows, y, np.zeros(EVENTS)) == expected).all()
    assert frozen(learner) == before
    assert (learner.learn(rows, y, weights)[0] == expected[0]).all()


@every_learner
def test_bound_buffers_equal_a_batch(options):
    rows, y, weights = stream(options, events=100)
    whole, expected = run(rows, y, weights, **options)
    learner, row = learner_for(rows, **options), rows_of(np.zeros((1, 3)), [[0, 0]])
    target, weight, out = np.zeros(1), np.zeros(1), np.zeros((1, whole.outputs))
    learn = learner.bind(row, target, weight, out)
    for i in range(100):
        row.numbers[0], target[0], weight[0] = rows.numbers[i], y[i], weights[i]
        row.slots[:], row.values[:] = rows.slots[2 * i : 2 * i + 2], rows.values[2 * i : 2 * i + 2]
        learn()
        assert (out[0] == expected[i]).all()
    assert frozen(learner) == frozen(whole)
    learner.reserve(4, 0, 0)
    with pytest.raises(ValueError, match="grown"):
        learn()


@every_learner
def test_before_any_label(options):
    rows = stream(options, events=2)[0]
    learner = learner_for(rows, **options)
    classes = CLASSES[learner.settings.task]
    np.testing.assert_allclose(learner.predict(rows), 1 / classes if classes else 0.0)


@every_hyperplane
def test_coefficients_reproduce_predictions(options):
    rows, y, weights = stream(options)
    learner = run(rows, y, weights, **options)[0]
    np.testing.assert_allclose(by_hand(learner, rows), learner.predict(rows), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(learner.coefficients().fill, np.nanmean(rows.numbers, 0), rtol=0.01, atol=1e-5)
    np.testing.assert_allclose(learner.column_moments()[1], np.nanstd(rows.numbers, 0), rtol=0.01)
    strength = np.abs(learner.standardised(learner.coefficients())[0]).max(1)
    assert strength[0] > strength[1] > strength[2]


@every_hyperplane
def test_a_summary_moves_to_another_order_without_a_jump(options):
    rows, y, weights = stream(options, events=6000)
    first = run(rows.between(0, 5000), y[:5000], weights[:5000], **options)[0]
    second = make_learner(first.settings)
    second.load_coefficients(first.summary().take(np.array([2, -1, 0, 1]), np.arange(5)[::-1]))
    numbers = np.column_stack([rows.numbers[:, 2], np.full(6000, np.nan), rows.numbers[:, :2]])
    moved = Rows(numbers, rows.starts, 4 - rows.slots, rows.values)
    np.testing.assert_allclose(second.predict(moved), first.predict(rows), rtol=1e-8, atol=1e-8)
    went_on, took_over = (
        losses(options["model"], learner.learn(r.between(5000, 5300), y[5000:5300], weights[5000:5300]), y[5000:5300])
        for learner, r in ((first, rows), (second, moved))
    )
    assert took_over.mean() < 1.05 * went_on.mean()


@every_learner
@pytest.mark.parametrize("seed", range(8))
def test_any_numbers_leave_the_state_finite(options, seed):
    rng = np.random.default_rng(seed)

    def wild(*shape):
        plain = rng.normal(size=shape) * 10.0 ** rng.choice([-200, -30, 0, 30, 99])
        extreme = rng.choice([0, 5e-324, 1e-160, 1e-100, 1, 1e9, 1e100], shape) * rng.choice([-1, 1], shape)
        return np.clip(np.where(rng.random(shape) < rng.choice([0, 0.02, 0.5, 1]), extreme, plain), -1e100, 1e100)

    learner = learner_for(rows_of(np.zeros((1, 3)), [[4]]), **options)
    for _ in range(12):
        numbers, classes = np.where(rng.random((150, 3)) < 0.1, np.nan, wild(150, 3)), CLASSES[learner.settings.task]
        y = rng.integers(0, classes, 150) * 1.0 if classes else wild(150)
        y[learner.label_problem(y)[0]] = np.nan
        predictions = learner.learn(rows_of(numbers, rng.integers(0, 5, (150, 3)), wild(150, 3)), y, np.abs(wild(150)))
        assert np.isfinite(predictions).all()
        if classes > 2:
            np.testing.assert_allclose(predictions.sum(1), 1)
        if options["model"] != "local":
            assert all(np.isfinite(array).all() for array in learner.state()["arrays"].values())
            theta = learner.coefficients()
            assert all(np.isfinite(part).all() for part in (*theta, *learner.standardised(theta)))


@pytest.mark.parametrize(("slot", "label"), [(5, 0), (-1, 0), (0, 3), (0, -1)])
def test_an_index_that_was_not_reserved_is_refused(slot, label):
    learner = learner_for(rows_of([[0.0]], [[4]]), model="softmax")
    with pytest.raises(ValueError, match="not reserved"):
        learner.learn(rows_of([[0.0]], [[slot]]), np.array([label], float), np.ones(1))


@pytest.mark.parametrize(
    ("model", "outside", "text"),
    [
        ("linear", [], "any"),
        ("poisson", [0], "0 or more"),
        ("gamma", [0, 1], "above 0"),
        ("log-linear", [0, 1], "above"),
    ],
)
def test_labels_outside_the_range(model, outside, text):
    mask, said = make_learner(ModelSettings(model=model)).label_problem(np.array([-1, 0, 0.5, np.nan]))
    assert np.flatnonzero(mask).tolist() == outside
    assert text in said
