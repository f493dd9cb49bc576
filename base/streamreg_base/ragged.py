"""Rows of differing lengths that lie end to end, as in a CSR matrix: row i is the entries `starts[i]:starts[i + 1]`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg_base.rows import Integers


def gather_runs(firsts: NDArray[Any], counts: NDArray[Any]) -> tuple[Integers, Integers]:
    """Lay the runs `firsts[i]:firsts[i] + counts[i]` end to end. Returns their starts, and each entry's old index."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts, np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])


def gather_rows(starts: Integers, rows: Integers) -> tuple[Integers, Integers]:
    """The same for these rows, in this order."""
    return gather_runs(starts[rows], starts[rows + 1] - starts[rows])
