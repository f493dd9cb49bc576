"""Cuts a stream of rows into blocks of a fixed count, whatever the batches."""

import numpy as np

from streamreg_base.rows import Floats, Integers


class Blocks:
    def __init__(self, size: int, width: int) -> None:
        self.size = size
        self.unfinished = np.empty((0, width))

    def means(self, rows: Floats) -> tuple[Floats, Integers]:
        """The mean of each block that these rows finish, and how many of the rows it took to finish it."""
        before = len(self.unfinished)
        rows = np.concatenate([self.unfinished, rows])
        count = len(rows) // self.size
        self.unfinished = rows[count * self.size :].copy()
        means = rows[: count * self.size].reshape(count, self.size, rows.shape[1]).mean(axis=1)
        return means, np.arange(1, count + 1) * self.size - before
