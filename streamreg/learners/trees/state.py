"""What is learned online on top of the trees, and the room to work on an event.

The margin is the line's, plus a share of each of five *corrections*.
"""

import numpy as np

from streamreg.learners.base import PADDED_OUTPUT
from streamreg.learners.influence import InfluenceState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import Axis, Struct, address, size, stored, transient

PLAIN, LATE, RESIDUAL, SCALE, LEARNED = range(5)
"""The corrections:

PLAIN     the plain trees' margin, less the line's
LATE      the sum of the later half of those trees; a negative share stops the boosting early
RESIDUAL  the residual trees' sum
SCALE     the line's margin less the forest's base, which makes the line bolder or more timid
LEARNED   the sum of the leaves' weights
"""
CORRECTIONS = 5
LEAST_SHARES, MOST_SHARES = np.array([0, -1, 0, -0.5, 0]), np.array([1.5, 0.5, 1, 0.5, 1])
LIVE, FROZEN = range(2)
"""The two mixers: one corrects the line's live θ, and one its lasting θ."""

MIXER, CORRECTION, MEMO = Axis("mixer"), Axis("correction"), Axis("memo")
LEAF = Axis("leaf", interleaved=True)


class TreesState(InfluenceState):
    loss = size()
    """Its place in `LOSSES`."""
    link = size()
    is_multiclass, memo_start = size(), size()
    forest_address, sample_address = size(), size()
    due = size()
    """When `events` reaches this, the loop returns, so that trees can be grown or taken up."""

    leaves = size(LEAF)
    leaf_value = transient(LEAF)
    leaf_weight = stored(LEAF, merge=merge.mean)

    shares = stored(MIXER, CORRECTION, merge=merge.mean)
    slopes = stored(MIXER, CORRECTION, merge=merge.mean)
    curvatures = stored(MIXER, CORRECTION, CORRECTION, merge=merge.mean)
    judged, remembered = stored(MIXER, merge=merge.mean), stored(MIXER, merge=merge.mean)
    typical_loss, behind = stored(MIXER, merge=merge.mean), stored(MIXER, merge=merge.mean)
    """See `streamreg.learners.trees.mixing`."""
    least_shares, most_shares = transient(CORRECTION), transient(CORRECTION)


class TreesWork(Struct):
    walk_address = size()
    key_hashes, has_keys = address(np.uint64), size()
    """Each event's under --by, or 0."""
    line, margins = transient(PADDED_OUTPUT), transient(PADDED_OUTPUT)
    """Margins here are without the event's offset."""
    plain = transient(PADDED_OUTPUT)
    """The plain trees' margins."""
    gradients = transient(PADDED_OUTPUT)
    corrections = transient(PADDED_OUTPUT, CORRECTION)
    shares, direction = transient(CORRECTION), transient(CORRECTION)
    memo = transient(MEMO)
