"""The chosen optimizers, step by step against river and closed forms."""

import numpy as np
import pytest
from river import linear_model, optim

from streamreg.learners.contract import Places
from tests.learners.learning import frozen, labels, learner_for, losses, rows_of, run

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
Y = X @ [3, -2, 0.5] + 1 + 0.3 * rng.normal(size=300)
ONES = np.column_stack([np.ones(300), X])


def path(y, weights=None, **options):
    """The intercept and weights after each event."""
    rows, weights = rows_of(X), np.ones(300) if weights is None else weights
    learner, steps = learner_for(rows, standardise=False, **options), []
    for i in range(300):
        learner.learn(rows.between(i, i + 1), y[i : i + 1], weights[i : i + 1])
        steps.append([*learner.coefficients().intercept, *learner.coefficients().columns[:, 0]])
    return np.array(steps)


class HalfSquared(optim.losses.RegressionLoss):
    def __call__(self, y_true, y_pred):
        return (y_pred - y_true) ** 2 / 2

    def gradient(self, y_true, y_pred):
        return y_pred - y_true


def river_path(model, y, weights=None):
    """river steps its intercept by a rule of its own, so here the intercept is a feature."""
    steps = []
    for i in range(300):
        model.learn_one(dict(enumerate(ONES[i])), y[i], w=1 if weights is None else weights[i])
        steps.append([model.weights.get(j, 0.0) for j in range(4)])
    return np.array(steps)


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"optimizer": "sgd"}, optim.SGD(0.05)),
        ({"optimizer": "sgd", "step_decay": 0.4}, optim.SGD(optim.schedulers.InverseScaling(0.05, 0.4))),
        ({"optimizer": "momentum", "momentum": 0.7}, optim.Momentum(0.05, 0.7)),
        ({"optimizer": "nesterov", "momentum": 0.7}, optim.NesterovMomentum(0.05, 0.7)),
        ({"optimizer": "adagrad"}, optim.AdaGrad(0.05)),
        ({"optimizer": "rmsprop"}, optim.RMSProp(0.05)),
        ({"optimizer": "adam"}, optim.Adam(0.05)),
    ],
    ids=lambda value: value["optimizer"] if isinstance(value, dict) else "",
)
def test_matches_river(options, theirs):
    weights = np.linspace(0.5, 2, 300)
    expected = river_path(linear_model.LinearRegression(theirs, HalfSquared(), intercept_lr=0), Y, weights)
    np.testing.assert_allclose(path(Y, weights, step_size=0.05, **options), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("loss", "theirs"), [("log", optim.losses.Log()), ("hinge", optim.losses.Hinge())])
def test_classifiers_match_river(loss, theirs):
    y = labels("logistic", Y, np.random.default_rng(1))
    expected = river_path(linear_model.LogisticRegression(optim.SGD(0.05), theirs, intercept_lr=0), y.astype(bool))
    ours = path(y, model="logistic", loss=loss, optimizer="sgd", step_size=0.05)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-9)


def test_ftrl_is_mcmahans_algorithm():
    y, alpha, l1, l2 = labels("logistic", Y, np.random.default_rng(1)), 0.3, 0.03, 0.01
    z, n, theta, expected, penalised = np.zeros(4), np.zeros(4), np.zeros(4), [], np.array([0, 1, 1, 1])
    for t, (x, label) in enumerate(zip(ONES, y, strict=True), 1):
        g = (1 / (1 + np.exp(-theta @ x)) - label) * x
        z, n = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) / alpha * theta, n + g * g
        theta = (
            -np.sign(z)
            * np.maximum(abs(z) - t * l1 * penalised, 0)
            / ((1 + np.sqrt(n)) / alpha + 2 * t * l2 * penalised)
        )
        expected.append(theta)
    ours = path(y, model="logistic", optimizer="ftrl", step_size=alpha, penalty=l1 + l2, l1_ratio=l1 / (l1 + l2))
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-9)
    assert (ours[:, 3] == 0).any()


def test_averaged_is_the_mean_of_the_iterates():
    iterates = path(Y, optimizer="sgd", step_size=0.05)
    expected = iterates.cumsum(0) / np.arange(1, 301)[:, None]
    np.testing.assert_allclose(path(Y, optimizer="averaged", step_size=0.05), expected, rtol=0, atol=1e-9)


def test_a_mini_batch_steps_along_the_mean_gradient_of_columns_and_terms():
    slots = np.random.default_rng(1).integers(0, 6, (300, 2))
    design, theta = np.column_stack([ONES, np.eye(6)[slots].sum(1)]), np.zeros(10)
    for x, y in zip(np.split(design, 30), np.split(Y, 30), strict=True):
        theta -= 0.1 * x.T @ (x @ theta - y) / 10
    learner = run(rows_of(X, slots), Y, optimizer="sgd", step_size=0.1, mini_batch=10, standardise=False)[0]
    np.testing.assert_allclose(np.concatenate([part.ravel() for part in learner.coefficients()[:3]]), theta, atol=1e-9)


@pytest.mark.parametrize("forgetting", [1, 0.98])
def test_rls_is_exponentially_weighted_least_squares(forgetting):
    weights = forgetting ** np.arange(299, -1, -1.0)
    expected = np.linalg.solve(ONES.T * weights @ ONES + np.eye(4) * forgetting**300 / 100, ONES.T * weights @ Y)
    np.testing.assert_allclose(path(Y, optimizer="rls", forgetting=forgetting)[-1], expected, rtol=0, atol=1e-9)


def overlapping_categories():
    """A column that mostly repeats a category, which has subcategories. Returns the rows, the design, and labels."""
    rng = np.random.default_rng(0)
    region = rng.integers(0, 4, 2000)
    slots = np.column_stack([region, 4 + 3 * region + rng.integers(0, 3, 2000)])
    rows = rows_of((region + 0.3 * rng.normal(size=2000))[:, None], slots)
    design = np.column_stack([rows.numbers, np.eye(16)[slots].sum(1)])
    return rows, design, design @ (10 * rng.normal(size=17)) + rng.normal(size=2000)


@pytest.mark.parametrize("forgetting", [1, 0.999])
def test_rls_is_least_squares_with_categories_that_overlap(forgetting):
    (rows, design, y), roots = overlapping_categories(), forgetting ** (np.arange(2000)[::-1] / 2)
    expected = design @ np.linalg.lstsq(design * roots[:, None], y * roots)[0]
    learner = run(rows, y, optimizer="rls", forgetting=forgetting, standardise=False)[0]
    np.testing.assert_allclose(learner.predict(rows)[:, 0], expected, atol=0.01)
    assert losses("linear", run(rows, y, optimizer="rls", forgetting=forgetting)[1], y)[1000:].mean() < 1.1


def test_merged_rls_keeps_each_category_its_covariance_under_another_number():
    (rows, _, y), order = overlapping_categories(), np.random.default_rng(1).permutation(16)
    worker, merged = (learner_for(rows, optimizer="rls") for _ in range(2))
    worker.learn(rows.between(0, 1000), y[:1000], np.ones(1000))
    merged.merge([worker.changes_since(merged.state())], [Places(np.arange(1), order, np.arange(0))])
    renumbered = rows._replace(slots=order[rows.slots].astype(np.int32))
    np.testing.assert_allclose(
        merged.learn(renumbered.between(1000, 2000), y[1000:], np.ones(1000)),
        worker.learn(rows.between(1000, 2000), y[1000:], np.ones(1000)),
        atol=1e-6,
    )


def test_rls_learns_the_same_however_early_its_slots_are_reserved():
    slots = np.minimum(np.arange(300), np.random.default_rng(0).integers(0, 200, 300))[:, None]
    rows, late = rows_of(X, slots), learner_for(rows_of(X), optimizer="rls", forgetting=0.9)
    for i in range(300):
        late.reserve(3, slots[i, 0] + 1, 0)
        late.learn(rows.between(i, i + 1), Y[i : i + 1], np.ones(1))
    assert frozen(late) == frozen(run(rows, Y, optimizer="rls", forgetting=0.9)[0])


def test_rls_with_forgetting_survives_columns_that_bring_no_evidence():
    x = np.tile(np.column_stack([X, X[:, 0], np.ones(300)]), (100, 1))
    y = np.tile(Y, 100) * np.repeat([1, -1], 15_000)
    learner, predictions = run(x, y, optimizer="rls", forgetting=0.95)
    assert learner.resets == 0
    assert ((predictions[:, 0] - y) ** 2)[-5000:].mean() < 0.13


def test_newton_reaches_the_logistic_weights():
    generator = np.random.default_rng(2)
    x = generator.normal(size=(50_000, 2)) @ [[1, 0.9], [0, 0.4]]
    learner = run(x, labels("logistic", x @ [2, -1], generator), model="logistic", optimizer="newton")[0]
    np.testing.assert_allclose(learner.coefficients().columns[:, 0], [2, -1], atol=0.1)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_with_standardisation_units_do_not_matter(optimizer):
    plain, moved = (
        run(X, Y, optimizer=optimizer)[1],
        run(X * [1e6, 1e-6, 1] + [0, 0, 1e4], Y * 1e5 + 3, optimizer=optimizer)[1],
    )
    np.testing.assert_allclose((moved[1:] - 3) / 1e5, plain[1:], atol=1e-6)
