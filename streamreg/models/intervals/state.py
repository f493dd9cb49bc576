"""What intervals keep: running means for each key, and a model of the errors for each group of events."""

import numpy as np

from streamreg.learners.state import merge
from streamreg.learners.state.fields import LANE, Axis, Struct, size, stored, transient
from streamreg_base.rows import Floats
from streamreg_base.vector import WIDTH

AGES = 5
"""Events are grouped by how many labels their key has had: 0, up to 2, up to 7, up to 31, or more."""
LIVE, LASTING = 0, AGES
"""A *group* has the errors of one θ at one age of key, and its own weights and histogram. These are each θ's first."""
BELOW, ABOVE, LONE = 0, 1, 2
"""An interval's reaches. LONE is upwards for an interval that starts at 0, and so has all its misses above."""
SERVED, WATCHED = 0, 3
"""Where the reaches start for the interval that is served, and for the one that anomalies are judged by."""
WATCHED_MISS_RATE = 0.1
"""The latter misses at most this often. Ordinary labels lie many widths outside a narrow interval."""
OCTAVES, LEAST_OCTAVE = 16, -6
"""A histogram's range, in powers of 2. Each has eight bins."""
MAGNITUDES = 64
ANOMALOUS, SHIFTED = 256, 512
"""Flags of an event, beside a learner's: its label is far outside its interval; it confirms a shift in level."""
POOLED = 0
"""The row of all events together. A key's row is its slot plus 1."""

ROW, GROUP = Axis("row", interleaved=True), Axis("group", interleaved=True)
SIDE, FEATURE, OCTAVE, MAGNITUDE = map(Axis, ("side", "feature", "octave", "magnitude"))
ROOM = {GROUP: 2 * AGES, SIDE: 2, FEATURE: WIDTH, OCTAVE: OCTAVES, MAGNITUDE: MAGNITUDES}
FIXED_SIZES = {"sides": 2, "features": WIDTH, "octaves": OCTAVES}
"""Compiled code that is told these finds all of a group's fields from one address."""

PRIOR_INFORMATION = (6.0, 20.0, 20.0, 2.0, 10.0, 30.0, 30.0, 40.0)
"""For each feature of the scale, in the order of `features_of`."""


def _prior_weights(state: "IntervalState") -> Floats:
    """Recent errors foretell the next, a young key leans on the other keys, and a count's noise grows as its root."""
    weights, (recent, pooled, magnitude) = np.zeros((2, AGES, WIDTH)), (1, 3, 4)
    weights[0, :, recent], weights[:, 1:-1, pooled] = 0.3, (0.5, 0.3, 0.1)
    weights[:, :, magnitude] = 0.5 * state.is_count
    return weights.reshape(-1, 1, WIDTH)


class IntervalState(Struct):
    rows = size(ROW)
    sides, features, octaves = size(SIDE), size(FEATURE), size(OCTAVE)
    has_keys, is_relative = size(Axis("has keys")), size(Axis("is relative"))
    """Errors are relative, as ln(label / prediction), where labels must be above 0."""
    is_count = size()
    """Labels are 0 or more."""
    miss_rate = transient()
    """1 − P."""
    prior_information = transient(LANE)

    labels = stored(merge=merge.whole_mean)
    mean_weight = stored(merge=merge.mean)
    has_negative = stored(merge=merge.largest)
    delay = stored(merge=merge.mean)
    """The mean number of labels that came between an event and its own."""
    freshness = stored(merge=merge.leader, first=1.0)
    """The live errors' part in an interval that is not learned from. The lasting θ's errors have the rest."""
    zero_rates, zero_counts = stored(MAGNITUDE, merge=merge.mean), stored(MAGNITUDE, merge=merge.mean)
    positive_means = stored(MAGNITUDE, merge=merge.mean)
    """By the prediction's power of 2: how often the label is 0, and what it is otherwise."""
    wariness, shifted_at = stored(merge=merge.largest), stored(merge=merge.largest)
    """How far the last shift raised the bar for the next, and the count of labels then."""

    seen, averaged = stored(ROW, merge=merge.mean), stored(ROW, merge=merge.mean)
    """The row's labels, and those since its means last started again."""
    strange = stored(ROW, merge=merge.smallest)
    """How many errors running were of quite another size."""
    slow_error, medium_error, fast_error = (stored(ROW, merge=merge.mean) for _ in range(3))
    """Running means of the absolute error."""
    bias = stored(ROW, merge=merge.mean)
    """That of the signed error."""
    centre, spread, magnitude = (stored(ROW, merge=merge.mean) for _ in range(3))
    """Those of the prediction, of its distance from that centre, and of its absolute value."""
    run, quiet_until = stored(ROW, merge=merge.leader), stored(ROW, merge=merge.leader)
    """See `streamreg.models.intervals.alarms`."""

    errors = stored(GROUP, merge=merge.whole_mean)
    weights = stored(GROUP, SIDE, LANE, merge=merge.mean, first=_prior_weights)
    gradients = stored(GROUP, SIDE, LANE, merge=merge.mean)
    information = stored(GROUP, SIDE, FEATURE, LANE, merge=merge.mean, first=lambda s: np.diag(s.prior_information))
    """See `streamreg.models.intervals.scale`."""
    histograms, mass = stored(GROUP, SIDE, OCTAVE, LANE, merge=merge.mean), stored(GROUP, merge=merge.mean)
    tilt, spare_misses = stored(GROUP, merge=merge.mean), stored(GROUP, merge=merge.mean)
    reach = stored(GROUP, LANE, merge=merge.mean)
    """See `streamreg.models.intervals.quantiles`."""
