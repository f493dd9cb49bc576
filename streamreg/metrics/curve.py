"""The learning curve of a stream of any length, in fixed memory.

Events are summed in blocks of equal length. When the blocks run out, neighbours merge and the length doubles.
"""

from collections.abc import Sequence

import numpy as np

from streamreg.metrics.totals import LARGEST
from streamreg_base.compiled import jitable, u64
from streamreg_base.rows import Floats, Integers

BLOCKS = 512
# A row of the table is a block's weight and three weighted losses. The row after the blocks holds these instead.
_BLOCK, _FILLED, _LENGTH = range(3)


class Curve:
    def __init__(self, table: Floats | None = None) -> None:
        """`table` is that of a curve to go on from."""
        self.table = np.zeros((BLOCKS + 1, 4)) if table is None else table.copy()
        self.table[BLOCKS, _LENGTH] = max(self.table[BLOCKS, _LENGTH], 1)

    @property
    def events(self) -> int:
        block, filled, length = self.table[BLOCKS, :3]
        return int(block * length + filled)

    def merge(self, curves: Sequence["Curve"]) -> None:
        """Add the events of workers' curves. Their order is not known, so each counts as the mean of them all."""
        events, sums = sum(own.events for own in curves), np.sum([own.table[:BLOCKS] for own in curves], axis=(0, 1))
        counts, left, means = self.table[BLOCKS], events, sums[1:] / (sums[0] or 1.0)
        while left:
            taken = min(left, int(counts[_LENGTH] - counts[_FILLED]))
            counts[_FILLED] += taken - 1  # `extend` counts one.
            extend(self.table, sums[0] * taken / events, *means)
            left -= taken

    def of_sample(self, weights: Floats, losses: Floats) -> "Curve":
        """A curve with the same blocks and these first losses, of events that are evenly spread. NaN is no loss."""
        curve, known = Curve(self.table), np.flatnonzero(~np.isnan(losses))
        blocks = known * self.events // len(losses) // int(self.table[BLOCKS, _LENGTH])
        curve.table[:BLOCKS] = 0
        for column, own in enumerate((weights, np.minimum(weights * losses, LARGEST))):
            curve.table[:BLOCKS, column] = np.bincount(blocks, own[known], BLOCKS)
        return curve

    def means(self, span: int = 1) -> tuple[Integers, Floats]:
        """The events up to each block's end, and the three mean losses over it and the `span - 1` blocks before it."""
        block, filled, length = self.table[BLOCKS, :3].astype(np.int64)
        sums = self.table[: block + (filled > 0)]
        ends = np.minimum(np.arange(1, len(sums) + 1) * length, block * length + filled)
        # Not differences of running totals, in which one huge loss would drown all that follow.
        padded = np.pad(sums, ((span - 1, 0), (0, 0)))
        sums = np.sum([padded[lag : lag + len(sums)] for lag in range(span)], axis=0)
        weighed = sums[:, 0] > 0
        return ends[weighed], sums[weighed, 1:] / sums[weighed, :1]


@jitable
def extend(table: Floats, weight: float, loss: float, steady_loss: float, last_loss: float) -> None:
    """Add an event to a curve's table: the model's loss, that of the mean or the prior, and that of the last label."""
    block = u64(int(table[BLOCKS, _BLOCK]))
    table[block, 0] += weight
    table[block, 1] += min(weight * loss, LARGEST)
    table[block, 2] += min(weight * steady_loss, LARGEST)
    table[block, 3] += min(weight * last_loss, LARGEST)
    table[BLOCKS, _FILLED] += 1
    if table[BLOCKS, _FILLED] < table[BLOCKS, _LENGTH]:
        return
    table[BLOCKS, _BLOCK], table[BLOCKS, _FILLED] = table[BLOCKS, _BLOCK] + 1, 0
    if table[BLOCKS, _BLOCK] == BLOCKS:
        for row in range(BLOCKS):
            for column in range(4):
                table[row, column] = table[2 * row, column] + table[2 * row + 1, column] if 2 * row < BLOCKS else 0.0
        table[BLOCKS, _BLOCK] = BLOCKS // 2
        table[BLOCKS, _LENGTH] *= 2
