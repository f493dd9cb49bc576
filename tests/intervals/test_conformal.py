"""The intervals alone, around predictions whose errors have a known distribution."""

import numpy as np
import pytest
from scipy import stats

from streamreg.learners.contract import LASTING, Context
from streamreg.learners.settings import ModelSettings
from streamreg.models.intervals.conformal import Intervals

COUNT = 20_000


def answered(predictions, labels, model="linear", coverage=0.9, keys=None, weights=None):
    """`lower`, `upper`, and whether each label was covered; from the second label on."""
    intervals, said = Intervals(ModelSettings(model), coverage, keys is not None), predictions[:, None].copy()
    intervals.reserve(0 if keys is None else int(keys.max()) + 1)
    context = Context(key_slots=keys, flags=np.full(len(labels), LASTING, np.int32), lasting=said)
    _, lower, upper = intervals.learn(said, labels, np.ones(len(labels)) if weights is None else weights, context)[0][
        1:
    ].T
    assert ((lower <= predictions[1:]) & (predictions[1:] <= upper) & np.isfinite(upper - lower)).all()
    return lower, upper, (lower <= labels[1:]) & (labels[1:] <= upper)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("noise", [stats.norm(), stats.t(2), stats.skewnorm(8, -0.7)], ids=["normal", "t", "skewed"])
def test_the_bounds_are_the_noises_quantiles(noise, coverage):
    rng = np.random.default_rng(0)
    predictions = rng.normal(size=COUNT)
    lower, upper, covered = answered(predictions, predictions + noise.rvs(COUNT, rng), coverage=coverage)
    assert covered.mean() == pytest.approx(coverage, abs=0.004)
    found = [np.median((own - predictions[1:])[COUNT // 2 :]) for own in (lower, upper)]
    assert found == pytest.approx(noise.interval(coverage), rel=0.15)


@pytest.mark.parametrize("model", ["linear", "poisson", "gamma"])
def test_small_and_large_predictions_are_both_covered_within_the_range(model):
    rng = np.random.default_rng(0)
    means = np.exp(rng.normal(size=COUNT))
    lower, _, covered = answered(
        means, 1.0 * (rng.gamma(3, means / 3) if model == "gamma" else rng.poisson(means)), model
    )
    assert (lower > 0).all() if model == "gamma" else (lower[30 * (model == "linear") :] >= 0).all()
    for third in np.array_split(np.argsort(means[1:]), 3):
        assert covered[third].mean() == pytest.approx(0.9, abs=0.04)


def test_each_key_is_covered_at_its_own_scale():
    rng = np.random.default_rng(0)
    keys = rng.integers(10, size=COUNT, dtype=np.int32)
    covered = answered(np.zeros(COUNT), rng.normal(size=COUNT) * 10.0 ** (keys - 5), keys=keys)[2]
    assert [covered[keys[1:] == key].mean() for key in range(10)] == pytest.approx([0.9] * 10, abs=0.025)


def test_coverage_goes_by_the_events_weights():
    rng = np.random.default_rng(0)
    weights = rng.choice([1.0, 5.0], COUNT)
    covered = answered(np.zeros(COUNT), rng.normal(size=COUNT) * weights, weights=weights)[2]
    assert np.average(covered, weights=weights[1:]) == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("at", [0, 1, 5, 5000])
@pytest.mark.parametrize("wild", [1e100, -1e9])
def test_one_wild_label_is_soon_forgotten(at, wild):
    labels = np.random.default_rng(0).normal(size=at + 2000)
    labels[at] = wild
    lower, upper, covered = answered(np.zeros(len(labels)), labels)
    assert np.mean((upper - lower)[at + 300 : at + 600]) == pytest.approx(3.3, rel=0.3)
    assert covered[at + 300 :].mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("stuck", [slice(3000), slice(1000, 3000)])
def test_a_stuck_meter_leaves_no_harm(stuck):
    labels = np.random.default_rng(0).normal(7, 1, size=5000)
    labels[stuck] = 7
    lower, upper, covered = answered(np.full(5000, 7.0), labels)
    assert np.mean((upper - lower)[3200:3600]) == pytest.approx(3.3, rel=0.3)
    assert covered[3000:].mean() == pytest.approx(0.9, abs=0.02)


def saved_coverage(errors, later):
    intervals, said = Intervals(ModelSettings(), 0.9, False), np.zeros((len(errors), 1))
    context = Context(flags=np.full(len(errors), LASTING, np.int32), lasting=said)
    intervals.learn(said, errors, np.ones(len(errors)), context)
    intervals.set_age(np.inf)
    _, lower, upper = intervals.answer(said[:1], None)[0]
    return later.cdf(upper) - later.cdf(lower)


def test_a_model_that_is_saved_in_a_calm_spell_covers_the_usual_errors():
    errors = np.random.default_rng(0).normal(size=8000)
    errors[-250:] /= 2
    assert saved_coverage(errors, stats.norm()) > 0.85


def test_a_model_that_is_saved_after_its_errors_rose_covers_the_new_ones():
    errors = np.random.default_rng(0).normal(size=8000)
    errors[-60:] *= 10
    assert saved_coverage(errors, stats.norm(0, 10)) > 0.8


def test_a_start_of_zeros_makes_no_huge_intervals():
    labels = np.append(np.zeros(10), np.random.default_rng(0).random(300) < 0.15)
    lower, upper, _ = answered(np.append(0, np.cumsum(labels)[:-1] / np.arange(1, len(labels))), labels)
    assert (upper - lower).max() < 10


def test_a_long_stream_is_still_covered_once_its_errors_are_sampled():
    rng, count = np.random.default_rng(0), 200_000
    noise = np.where(np.arange(count) < count // 2, rng.uniform(-1, 1, count), 9 * rng.standard_t(3, count))
    assert answered(np.zeros(count), noise)[2][count // 2 :].mean() == pytest.approx(0.9, abs=0.003)
