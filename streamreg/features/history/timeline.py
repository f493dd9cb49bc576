"""One key's recent events, in compiled code: a ring of rows in a pool that all keys share.

A row's POSITION is its event's time, or else its number among the key's events. Rows are numbered from 1 in order of
position, and equal ones in order of arrival. For a rolling mean they also form a Fenwick tree: row n holds the sum and
count of the `n & -n` values that end with its own. Each node is added up anew from its children, never adjusted, so a
huge value leaves no trace once it is out of the span.
"""

import math
from typing import Any

import numpy as np

from streamreg_base.compiled import jitable
from streamreg_base.rows import Floats, Integers

LINE = np.dtype(
    [
        ("key", "u8"),
        ("start", "i8"),  # Row n is `pool[start + (n & mask)]`, for n from `first` up to `end`.
        ("first", "i8"),
        ("end", "i8"),
        ("mask", "i4"),
        ("behind", "i4"),  # How many events in a row came too far out of order.
        ("used", "i8"),  # The serial of its latest event.
        ("last", "f8"),  # The position of that event.
        ("clock", "f8"),  # The furthest position that two events in a row have reached, as one may be wild.
        ("dropped", "f8"),  # The position of the latest row that was dropped.
    ],
    align=True,
)
Line = Any
"""A record of `LINE`."""
POSITION, SERIAL, VALUES = range(3)
"""A row's places. SERIAL numbers the events of all keys. After the values come the nodes, each a sum and a count."""


@jitable
def at(line: Line, number: int) -> np.uint64:
    return np.uint64(line["start"] + (number & line["mask"]))


@jitable
def seek(pool: Floats, line: Line, is_time: bool, position: float, serial: float) -> int:
    """The first row that is not before this position and serial."""
    low, high = line["first"], line["end"]
    if not is_time:
        return int(min(max(int(position), low), high))
    while low < high:
        middle = (low + high) >> 1
        found = pool[at(line, middle), POSITION]
        if found < position or (found == position and pool[at(line, middle), SERIAL] < serial):
            low = middle + 1
        else:
            high = middle
    return int(low)


@jitable
def mean(pool: Floats, line: Line, low: int, high: int, place: int, node: int) -> float:
    """Of the known values in the rows from `low` up to `high`; NaN if there are none."""
    total, count, number = 0.0, 0.0, high - 1
    while number >= low:
        row, covered = at(line, number), number & -number
        if number - covered + 1 >= low:
            total, count, number = total + pool[row, node], count + pool[row, node + 1], number - covered
            continue
        if not math.isnan(pool[row, place]):
            total, count = total + pool[row, place], count + 1
        number -= 1
    return total / count


@jitable
def add_up(pool: Floats, line: Line, number: int, nodes: Integers) -> None:
    """Work out a row's nodes. `nodes` has each value's, or -1. One that covers a dropped row is never read."""
    row = at(line, number)
    for column in range(len(nodes)):
        node, value, step = nodes[column], pool[row, VALUES + column], 1
        if node >= 0:
            total, count = value if value == value else 0.0, 1.0 * (value == value)
            while step < (number & -number) and number - step >= line["first"]:
                child = at(line, number - step)
                total, count, step = total + pool[child, node], count + pool[child, node + 1], 2 * step
            pool[row, node], pool[row, node + 1] = total, count


@jitable
def copy_row(pool: Floats, source: np.uint64, target: np.uint64) -> None:
    for place in range(pool.shape[1]):
        pool[target, place] = pool[source, place]


@jitable
def double(pool: Floats, line: Line, start: int) -> None:
    """Move the ring to one of twice the size, at `start`."""
    mask = 2 * line["mask"] + 1
    for number in range(line["first"], line["end"]):
        copy_row(pool, at(line, number), np.uint64(start + (number & mask)))
    line["start"], line["mask"] = start, mask
