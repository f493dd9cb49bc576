import numpy as np
import pytest

from tests.learners.learning import losses, rows_of, run


def curve(events):
    rng = np.random.default_rng(0)
    z = rng.uniform(-2, 2, (events, 2))
    return z * [1000, 0.01] + [50, 3], np.sin(2 * z[:, 0]) + z[:, 1] ** 2 + 0.1 * rng.normal(size=events), rng


@pytest.mark.parametrize("neighbours", [333, 2000])
def test_matches_weighted_least_squares_over_the_window(neighbours):
    x, y, rng = curve(1020)
    weights, slots = rng.uniform(0.5, 2, 1020), rng.integers(0, 3, (1020, 1))
    rows = rows_of(x, slots)
    learner = run(rows.between(0, 1000), y[:1000], weights[:1000], model="local", bandwidth=0.7, neighbours=neighbours)[
        0
    ]
    kept = slice(max(0, 1000 - neighbours), 1000)
    for i, prediction in enumerate(learner.predict(rows.between(1000, 1020))[:, 0], 1000):
        z = (x[kept] - x[i]) / x[:1000].std(0)
        distances = (z**2).sum(1) + 2 * (slots[kept, 0] != slots[i, 0])
        root = np.sqrt(weights[kept] * np.exp(-distances / (2 * 0.7**2)))
        expected = np.linalg.lstsq(np.column_stack([root, z * root[:, None]]), y[kept] * root)[0][0]
        assert prediction == pytest.approx(expected, abs=1e-8)


def test_fits_a_curve_that_a_plane_cannot_despite_wild_events():
    x, y, _ = curve(2000)
    clean = y.copy()
    x[900, 0], y[950] = 1e9, 1e9
    local, plane = (
        losses("linear", run(x, y, **o)[1], clean)[1000:] for o in ({"model": "local", "bandwidth": 0.2}, {})
    )
    assert local.mean() < 0.15 * plane.mean()
