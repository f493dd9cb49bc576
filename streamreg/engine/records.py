"""Facts about each record of a batch, as arrays, whether or not the job has the option that gives them."""

import math

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.classes import keys_of
from streamreg.features.read.events import Events
from streamreg.models.model import Model
from streamreg_base.arrays import values_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats
from streamreg_connectors.source import Batch, Fault


def ids_of(events: Events) -> Keys:
    """0 for none."""
    return np.zeros(len(events), np.uint64) if events.ids is None else events.ids.keys


def times_of(events: Events) -> Floats:
    return np.full(len(events), math.nan) if events.times is None else events.times


def partitions_of(batch: Batch) -> NDArray[np.uint32]:
    """The number of each record's partition or file. Workers share out the state that records leave by it."""
    if "partition" in batch.origin:
        return values_of(batch.origin["partition"], np.int64).astype(np.uint32)
    return np.full(len(batch), batch.partition, np.uint32)


def stated_weights(events: Events) -> Floats:
    """NaN where a record states none."""
    if events.weighted is None:
        return np.full(len(events), math.nan)
    return np.where(events.weighted, events.weights, math.nan)


def sound_rows(count: int, faults: list[Fault]) -> NDArray[np.bool_]:
    sound = np.ones(count, np.bool_)
    sound[[fault.row for fault in faults]] = False
    return sound


def class_keys(model: Model) -> Keys:
    """By class number, the key that the class's labels have."""
    return np.array(keys_of(model.labels), np.uint64)
