"""What every online learner has: its axes, its sizes and settings, and the event that it is working on.

Position 0 of a per-column array belongs to the intercept, or in the running statistics to the target. Column j is at
position j + 1.
"""

from typing import NamedTuple

from streamreg.learners.state.fields import LANE, Axis, Struct, size, stored, transient
from streamreg.learners.state.merge import leader, mean, whole_mean
from streamreg_base.vector import Pointer

POSITION = Axis("position", padded=True)
TERM = Axis("term", interleaved=True)
OUTPUT = Axis("output")
"""A multiclass model has one for each class, and any other model has one."""
PADDED_OUTPUT = Axis("padded output", padded=True)


class BaseState(Struct):
    width = size(POSITION)
    terms = size(TERM)
    outputs = size(OUTPUT)

    # Settings are data, so changing one compiles nothing.
    loss_parameter = transient()
    standardise = transient()
    horizon, horizon_is_time = transient(), transient()
    """Of --horizon, in events or seconds. It is negative if the option is not given."""

    events = stored(merge=whole_mean)
    origin = stored(merge=leader)
    """A regression's margins are counted from its first label, so that adding 1e9 to the target costs no precision."""
    has_origin = stored(merge=leader)
    label_delay = stored(merge=mean)
    """The mean number of events learned between a prediction and its label, where memos tell."""
    freshness = stored(merge=leader, first=1.0)
    """The live θ's part in a prediction for an event without a label. The lasting θ has the rest."""


class Work(Struct):
    """What is known of the current event. It belongs to the call, so that predicting writes nothing to the state."""

    centred = transient(POSITION)
    """Each value less its column's mean before the event."""
    scaled = transient(POSITION)
    """z: each value standardised by the statistics after the event."""
    inverse_scale = transient(POSITION)
    shift = transient(POSITION)
    """How far this event moved each column's mean."""
    growth = transient(POSITION)
    """The factor by which each column's deviation has grown, where that is notable."""
    direction = transient(POSITION)
    """The covariance times `scaled`, for a learner that has one."""
    margins = transient(PADDED_OUTPUT)
    """Those of the prediction, counted from the state's origin and the event's offset."""
    lane_margins = transient(OUTPUT, LANE)
    gradients = transient(OUTPUT, LANE)
    curvatures = transient(OUTPUT, LANE)
    """A learner without lanes keeps one float per output at the start of each of these three."""
    has_unit_terms = transient()
    """Whether every term, once observed, has a value and a scale of 1, as categories do."""
    has_frozen = transient()
    """If the frozen copy has predicted this event, the events that it stands for; else 0."""
    frozen_lanes, frozen_margins = transient(OUTPUT, LANE), transient(PADDED_OUTPUT)


class Event(NamedTuple):
    columns: int
    outputs: int
    """What the caller's arrays have room for."""
    numbers: Pointer
    slots: Pointer
    values: Pointer
    terms: int
    """The length of `slots` and `values`."""
    merged: Pointer
    """Two floats for each term, once the event is observed: see `streamreg.learners.scaling.observed_term`."""
    label: float
    weight: float
    offset: float
    """The base margin, which is added to the learner's own."""
    time: float
    key_slots: Pointer
    """That of this event, followed by those of the later ones."""
    later_events: int
    """How many follow in the batch."""
    coming_slots: Pointer
    """As many slots as the event has, from a little further on in the batch. Each loop over the terms prefetches
    its own field for these, as all fields at once would be more than the processor can have under way."""
    memo: Pointer
    has_memo: bool
    flags: Pointer
    lasting: Pointer
    """See `streamreg.learners.contract.Context`."""
