"""Reads an event's time."""

import datetime
import math

import numpy as np
import pyarrow as pa

from streamreg.features.columns import as_text
from streamreg.kernels.rows import Floats
from streamreg_connectors.cells import WORD, read_cells


def read_times(column: pa.Array) -> Floats:
    """Unix seconds, or NaN. A time without a zone is taken as UTC."""
    text = as_text(column)
    cells = read_cells(text)
    times = cells.numbers[:, 0]
    for row in np.flatnonzero(cells.kinds[:, 0] == WORD):
        try:
            moment = datetime.datetime.fromisoformat(text[row].as_py().strip())
            times[row] = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
        except ValueError:
            times[row] = math.nan
    return times
