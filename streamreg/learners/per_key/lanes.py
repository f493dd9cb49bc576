"""What each of a key's lanes expects of it. The update rule is in `streamreg.learners.per_key.rule`."""

from typing import NamedTuple

import numpy as np

from streamreg.learners.per_key.state import KeyState
from streamreg.learners.settings import ModelSettings


class KeyLane(NamedTuple):
    """Each pair is P at first and the drift q: variances of standardised weights, as multiples of the noise's."""

    level: tuple[float, float] = (0, 0)
    gain: tuple[float, float] = (0, 0)
    columns: tuple[float, float] = (0, 0)
    term: tuple[float, float] = (0, 0)
    fallback: float = 0.0
    """Its first share in a key's fallback. A lane that has one is separate, so its gain stays at −1."""
    whitened: float = 1.0
    """Its a, in `streamreg.learners.per_key.columns`."""
    handicap: float = 0.0
    """Its first cohort score, in nats. The bolder a lane, the more it must prove."""


REGRESSION_LANES = (
    KeyLane(),
    KeyLane((0.1, 1e-6), (0.02, 1e-7), (0.003, 1e-9), (0.02, 1e-7), whitened=0, handicap=2.5),
    KeyLane((5, 4e-3), (0.01, 1e-7), handicap=2.5),
    KeyLane((3, 1e-6), (0.3, 1e-7), (0.05, 1e-8), (0.3, 1e-6), handicap=4),
    KeyLane((10, 1e-7), (1, 1e-7), (2, 1e-9), (3, 1e-7), whitened=0.25, handicap=5),
    KeyLane((3, 0.01), (0.3, 3e-3), (0.1, 3e-4), (0.3, 3e-3), handicap=7),
    KeyLane((300, 1e-8), (0, 0), (10, 1e-10), (10, 1e-8), fallback=0.9, whitened=0.4, handicap=7),
    KeyLane((100, 0.1), (0, 0), (0.03, 1e-4), (0.3, 1e-3), fallback=0.1, whitened=0, handicap=7),
)
# With separate lanes as bold as those above, a run of zeros would drive a weight towards minus infinity.
LOG_LINK_LANES = (
    *REGRESSION_LANES[:6],
    KeyLane((10, 3e-5), (0, 0), (0.3, 1e-8), (0.3, 1e-5), fallback=0.97, whitened=0.4, handicap=7),
    KeyLane((10, 0.02), (0, 0), (0.03, 1e-5), (0.1, 1e-4), fallback=0.03, whitened=0, handicap=7),
)
CLASSIFIER_LANES = (
    KeyLane(),
    KeyLane((0.2, 1e-6), (0.01, 1e-7), (0.005, 1e-9), (0.03, 1e-7), whitened=0, handicap=2.5),
    KeyLane((3, 1e-5), (0.01, 1e-7), handicap=2.5),
    KeyLane((1, 1e-6), (0.1, 1e-7), (0.1, 1e-8), (0.3, 1e-6), whitened=0.5, handicap=4),
    KeyLane((3, 1e-4), (0.3, 1e-5), (1, 1e-5), (2, 1e-4), handicap=5),
    KeyLane((3, 0.03), (0.1, 1e-3), (0.3, 3e-3), (0.3, 1e-2), handicap=7),
    KeyLane((2, 1e-8), (0, 0), (0.5, 1e-9), (1, 1e-8), fallback=0.97, whitened=0.6, handicap=7),
    KeyLane((3, 1), (0, 0), (0.3, 1e-2), (1, 1e-2), fallback=0.03, handicap=7),
)
LASTING_PAIRS = (0, 0), (0.33, 0), (0.67, 0), (1, 0), (1, 0.25), (1, 0.5), (1, 0.75), (1, 1)
"""Of trust and persistence: see `streamreg.learners.per_key.lasting`."""
DRIFTING = 1e-3
"""A lane whose level has a larger q is *drifting*, and the others are *steady*."""


def set_lanes(s: KeyState, settings: ModelSettings) -> None:
    by_link = {"logit": CLASSIFIER_LANES, "log": LOG_LINK_LANES}
    columns = np.array([np.hstack(lane) for lane in by_link.get(settings.link, REGRESSION_LANES)]).T
    s.level_prior, s.level_noise, s.gain_prior, s.gain_noise = columns[:4]
    s.column_prior, s.column_noise, s.term_prior, s.term_noise = columns[4:8]
    s.first_fallback, s.whitened, s.handicap = columns[8:]
    s.separate, s.drifts = s.first_fallback > 0, s.level_noise > DRIFTING
    s.trusts, s.persistences = np.array(LASTING_PAIRS).T
    s.global_alone = np.arange(len(s.separate)) == 0
