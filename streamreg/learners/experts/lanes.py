"""What each lane expects of the stream. A lane is an expert: one of eight learners that see every event."""

from typing import NamedTuple

import numpy as np

from streamreg.learners.features import PLAUSIBLE_WEIGHT


class Lane(NamedTuple):
    """Variances are of standardised weights, as multiples of the noise's variance."""

    name: str
    column_prior: float
    term_prior: float
    intercept_noise: float
    column_noise: float
    term_noise: float
    memory: float = 0.0
    """If not 0, the lane steps along the shared covariance, and remembers about this many events."""
    plausible: float = PLAUSIBLE_WEIGHT
    """At 0, a weight shrinks whenever its column's scale jumps, which suits heavy tails."""
    derived_size: float = 0.25
    """The z of a derived term, as a multiple of another's. Those overlap the features that they are made from, so at
    full size they would take over the errors that belong to those and to the level."""


SLOW_LANES = ("recent", "whitened", "medium")
"""Those that may have a share in the lasting θ beside the steady lane, which comes first."""
REGRESSION_LANES = (
    Lane("steady", 0, 1, 0, 0, 0, memory=np.inf, derived_size=0.5),
    Lane("recent", 0, 0.03, 1e-4, 0, 1e-7, memory=2000),
    Lane("whitened", 0, 0.3, 0, 0, 1e-5, memory=100),
    Lane("whitened-fast", 0, 1, 1, 0, 1e-2, memory=30),
    Lane("medium", 0.1, 0.1, 1e-5, 1e-5, 1e-3, derived_size=1),
    Lane("fast", 0.1, 1, 1e-2, 0.1, 100, derived_size=1),
    Lane("level", 0.003, 30, 100, 1e-6, 0.1, derived_size=0.1),
    Lane("level-fast", 0.01, 0.1, 100, 1e-3, 1e-4),
)
CLASSIFIER_LANES = (
    Lane("steady", 0, 1, 0, 0, 0, memory=np.inf, derived_size=0.5),
    Lane("recent", 0, 0.1, 1e-6, 0, 1e-7, memory=2000),
    Lane("whitened", 0, 0.3, 0, 0, 1e-5, memory=100, plausible=0),
    Lane("whitened-fast", 0, 1, 1, 0, 0.1, memory=10, plausible=0),
    Lane("medium", 10, 3, 1e-4, 1e-5, 1e-4, plausible=0),
    Lane("fast", 0.01, 0.1, 1e-3, 1e-3, 1e-4),
    Lane("level", 0.1, 0.1, 0.1, 1e-5, 1e-5),
    Lane("level-fast", 0.01, 1, 1, 1e-7, 1e-4),
)
