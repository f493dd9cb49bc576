"""Tells rows that could come again by chance from rows that could not.

Length proves nothing: a quiet sensor writes the same thousand rows every night, with or without a clock beside them.
What counts is the number of different ways in which a row differs from the one before, where numbers are compared by
their difference. Equal rows change in one way, and so does a counter; a clock changes in a few.
"""

import itertools
import re
from collections.abc import Hashable, Iterable
from decimal import Decimal

from streamreg_connectors.source import Batch

MIN_CHANGES = 16
_DENSE_ROWS = 1024
"""The first rows, this many, are all looked at. Then the step grows, so a long, monotonous file costs little."""
_NUMBER = re.compile(rb"(\d{1,40}(?:\.\d{1,40})?)")


def rows_until_varied(batches: Iterable[Batch], most: int) -> int | None:
    """How many rows it takes to show `MIN_CHANGES` different changes. None if the first `most` do not."""
    changes, first, row, last = set[Hashable](), 0, 1, b""
    for batch in filter(len, batches):
        while row < min(first + len(batch), most):
            before = batch.raw(row - first - 1) if row > first else last
            changes.add(_change(before, batch.raw(row - first)))
            if len(changes) == MIN_CHANGES:
                return row + 1
            row += 1 + row // _DENSE_ROWS
        if row >= most:
            break
        first, last = first + len(batch), batch.raw(len(batch) - 1)
    return None


def _change(before: bytes, after: bytes) -> Hashable:
    """For each part that differs: its place, and the step of a number or the new text. Numbers are at odd places."""
    pairs = itertools.zip_longest(_NUMBER.split(before), _NUMBER.split(after), fillvalue=b"") if before != after else ()
    return tuple(
        (place, Decimal(new.decode()) - Decimal(old.decode()) if place % 2 and old and new else new)
        for place, (old, new) in enumerate(pairs)
        if old != new
    )
