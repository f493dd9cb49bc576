import numba
import numpy as np

from streamreg_base.vector import anywhere, exp, least, load, log, pointer, total, where


@numba.njit
def folds(x, count):
    v = load(pointer(x), 0, count)
    known = where(v == v, v, 1.0)
    return total(exp(known)), least(log(abs(known))), total(2 - known / 4), anywhere(v > 100)


def test_vectors_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(500):
        x, count = rng.normal(size=8) * 10 ** rng.uniform(-3, 1.8), rng.integers(0, 10)
        known = np.where(np.arange(8) < count, x, 1.0)
        expected = np.exp(known).sum(), np.log(abs(known)).min(), (2 - known / 4).sum(), (known > 100).any()
        np.testing.assert_allclose(folds(x, count), expected, rtol=1e-12, atol=1e-13)
