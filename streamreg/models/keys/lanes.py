"""What each of a key's lanes expects of it. The update rule is in `streamreg.kernels.keys.lanes`."""

from typing import NamedTuple

import numpy as np

from streamreg.kernels.keys import layout as kernel
from streamreg.kernels.rows import Floats
from streamreg.kernels.vector import WIDTH


class Lane(NamedTuple):
    """Each pair is a prior and a noise: variances of standardised weights, as multiples of the noise's variance."""

    level: tuple[float, float] = (0, 0)
    gain: tuple[float, float] = (0, 0)
    columns: tuple[float, float] = (0, 0)
    term: tuple[float, float] = (0, 0)
    fallback: float = 0.0
    """Its first share in a key's fallback. With one, it is separate from the global model, and learns no gain."""
    whitened: float = 1.0
    """How far it steps along the global model's covariance."""
    handicap: float = 0.0
    """Its score before any key has tried it."""


REGRESSION_LANES = (
    Lane(),
    Lane((0.1, 1e-6), (0.02, 1e-7), (0.003, 1e-9), (0.02, 1e-7), whitened=0, handicap=2.5),
    Lane((5, 1e-5), (0.01, 1e-7), handicap=2.5),
    Lane((3, 1e-6), (0.3, 1e-7), (0.05, 1e-8), (0.3, 1e-6), handicap=4),
    Lane((10, 1e-4), (1, 1e-5), (2, 1e-7), (3, 1e-5), whitened=0.25, handicap=5),
    Lane((3, 0.01), (0.3, 3e-3), (0.1, 3e-4), (0.3, 3e-3), handicap=7),
    Lane((300, 1e-4), (0, 0), (10, 1e-8), (10, 1e-5), fallback=0.9, whitened=0.4, handicap=7),
    Lane((100, 3), (0, 0), (0.03, 1e-4), (1, 1e-2), fallback=0.1, whitened=0, handicap=7),
)
# With steps as large as those of the last two, a run of zeros would drive a weight towards minus infinity.
LOG_LINK_LANES = (
    *REGRESSION_LANES[:6],
    Lane((10, 3e-5), (0, 0), (0.3, 1e-8), (0.3, 1e-5), fallback=0.97, whitened=0.4, handicap=7),
    Lane((10, 0.1), (0, 0), (0.03, 1e-4), (0.3, 1e-3), fallback=0.03, whitened=0, handicap=7),
)
CLASSIFIER_LANES = (
    Lane(),
    Lane((0.2, 1e-6), (0.01, 1e-7), (0.005, 1e-9), (0.03, 1e-7), whitened=0, handicap=2.5),
    Lane((3, 1e-5), (0.01, 1e-7), handicap=2.5),
    Lane((1, 1e-6), (0.1, 1e-7), (0.1, 1e-8), (0.3, 1e-6), whitened=0.5, handicap=4),
    Lane((3, 1e-4), (0.3, 1e-5), (1, 1e-5), (2, 1e-4), handicap=5),
    Lane((3, 0.03), (0.1, 1e-3), (0.3, 3e-3), (0.3, 1e-2), handicap=7),
    Lane((2, 1e-8), (0, 0), (0.5, 1e-9), (1, 1e-8), fallback=0.97, whitened=0.6, handicap=7),
    Lane((3, 1), (0, 0), (0.3, 1e-2), (1, 1e-2), fallback=0.03, handicap=7),
)
RATES = {
    kernel.RECENT_RETENTION: 0.97,
    kernel.RECENT_RATE: 0.1,
    kernel.LOSS_RATE: 0.05,
    kernel.GRADIENT_RATE: 0.1,
    kernel.MAX_LASTING: 7.0,
    kernel.COHORT_RATE: 1.5,
    kernel.MAX_COHORT: 7.0,
    kernel.NARROWING: 0.5,
}


def constants_for(task: str, link: str) -> tuple[Floats, Floats]:
    """`Keys.constants`, and the lanes' handicaps."""
    lanes = CLASSIFIER_LANES if task != "regression" else LOG_LINK_LANES if link == "log" else REGRESSION_LANES
    *rows, handicaps = np.array([np.hstack(lane) for lane in lanes]).T
    return np.vstack([*rows, rows[kernel.FIRST_FALLBACK] > 0, [RATES[rate] for rate in range(WIDTH)]]), handicaps
