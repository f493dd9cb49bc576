"""Held events that do not age until their partition is read again.

Workers stop at different points of the stream. Whoever goes on reads the partitions that are behind first, and the
events of those ahead would expire meanwhile, while their labels lay unread.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join import parts
from streamreg_base.hashing import Keys

Partitions = NDArray[np.uint32]


class Dormant:
    def __init__(self, held: parts.Held) -> None:
        self.held = held
        self.partitions: Partitions = np.unique(held["entries"]["partition"])

    def concerned(self, partitions: Partitions, ids: Keys) -> Partitions:
        """The dormant partitions that these records come from, or that hold any of their ids."""
        own, order = self._by_id
        places = np.minimum(np.searchsorted(own, ids), len(own) - 1)
        holders = self.held["entries"]["partition"][order[places[own[places] == ids]]]
        return np.intersect1d(self.partitions, np.append(partitions, holders))

    @functools.cached_property
    def _by_id(self) -> tuple[Keys, NDArray[Any]]:
        order = np.argsort(self.held["entries"]["id"])
        return self.held["entries"]["id"][order], order


def split(held: parts.Held, partitions: Partitions) -> tuple[parts.Held, Dormant | None]:
    """The entries of all other partitions, and those of these."""
    sleeps = np.isin(held["entries"]["partition"], partitions)
    return parts.where(held, ~sleeps), Dormant(parts.where(held, sleeps)) if sleeps.any() else None
