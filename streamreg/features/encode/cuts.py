"""Where a batch is cut, so that a model changes at the same events whatever the batches."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from streamreg_base.rows import Integers

if TYPE_CHECKING:
    from streamreg.features.expand.expansion import Expansion


def periods(admits: NDArray[np.bool_], expansion: "Expansion | None") -> Iterator[tuple[int, int]]:
    """Runs of rows, each ending at the latest with the event after which bins and crosses are reviewed."""
    start = 0
    while start < len(admits):
        stop, due = len(admits), expansion and expansion.until_review
        if due and len(admitted := np.flatnonzero(admits[start:])) >= due:
            stop = start + int(admitted[due - 1]) + 1
        yield start, stop
        start = stop


def runs_of_one_shape(rows: Integers, widths: Integers, relabelled: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Runs of places in `rows` that have as many columns. A row whose label changed the classes is a run by itself."""
    cuts = {0, len(rows), *(np.flatnonzero(np.diff(widths)) + 1).tolist()}
    for at in np.flatnonzero(np.isin(rows, relabelled)).tolist() if relabelled else ():
        cuts |= {at, at + 1}
    return itertools.pairwise(sorted(cuts))
