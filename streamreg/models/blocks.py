"""The arrays behind a learner, laid out as `streamreg.kernels.layout` describes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.kernels import layout as at
from streamreg.kernels.layout import padded
from streamreg.kernels.rows import Floats, Integers
from streamreg.kernels.scaling import FIRST_REVIEW, HUGE
from streamreg.kernels.vector import WIDTH


def aligned(allocate: Callable[[int], Floats], size: int) -> Floats:
    """An array at an address that vectors can use."""
    room = allocate(size + WIDTH)
    start = -room.ctypes.data // room.itemsize % WIDTH
    return room[start : start + size]


def aligned_zeros(size: int) -> Floats:
    """The system lends their pages only as they are written."""
    return aligned(np.zeros, size)


class Capacity(NamedTuple):
    width: int
    terms: int
    outputs: int

    def holding(self, width: int, terms: int, outputs: int, most_terms: int) -> "Capacity":
        """Room for at least this much. What has to grow grows by a good part, so that copying is amortised."""
        if width <= self.width and terms <= self.terms and outputs <= self.outputs:
            return self
        return Capacity(
            self.width if width <= self.width else padded(max(width, self.width * 5 // 4)),
            min(self.terms if terms <= self.terms else max(terms, self.terms * 2), most_terms),
            self.outputs if outputs <= self.outputs else max(outputs, self.outputs * 5 // 4),
        )


class Block:
    """One model's state. All but the terms are views of one array."""

    def __init__(
        self, capacity: Capacity, cell: int, term_cell: int, matrix: tuple[int, int], lanes: int = 0, origin: int = 0
    ) -> None:
        """`origin` is the intercept's row and column in the matrix."""
        self.capacity, self.origin = capacity, origin
        shapes = [
            (at.HEADER_SIZE + at.METHOD_HEADER_SIZE,),
            (max(capacity.outputs, 2),),
            (at.STATISTICS, capacity.width),
            matrix,
            (capacity.width + capacity.outputs, lanes),
            (capacity.outputs, capacity.width, cell),
        ]
        starts = np.cumsum([0, *(padded(math.prod(shape)) for shape in shapes)])
        dense = aligned_zeros(int(starts[-1]))
        self.header, self.class_counts, self.statistics, self.matrix, variances, self.weights = (
            dense[start : start + math.prod(shape)].reshape(shape) for start, shape in zip(starts, shapes, strict=False)
        )
        self.variances, self.intercept_variances = variances[: capacity.width], variances[capacity.width :]
        self.term_statistics = np.zeros((capacity.terms, at.TERM_STATISTICS))
        self.term_weights = aligned_zeros(capacity.terms * capacity.outputs * term_cell).reshape(
            capacity.terms, capacity.outputs, term_cell
        )
        self.header[at.GRADIENT_SCALE] = 1.0
        self.statistics[[at.DUE, at.LOW, at.HIGH]] = [[FIRST_REVIEW], [HUGE], [-HUGE]]

    def in_use(self, width: int, terms: int, outputs: int, matrix: tuple[int, int]) -> dict[str, Floats]:
        return {
            "header": self.header,
            "class_counts": self.class_counts[: max(outputs, 2)],
            "statistics": self.statistics[:, :width],
            "matrix": self.matrix[: matrix[0], : matrix[1]],
            "variances": self.variances[:width],
            "intercept_variances": self.intercept_variances[:outputs],
            "weights": self.weights[:outputs, :width],
            "term_statistics": self.term_statistics[:terms],
            "term_weights": self.term_weights[:terms, :outputs],
        }

    def fill(self, arrays: dict[str, Floats]) -> None:
        """Copy each array into the corner of its namesake."""
        for name, array in arrays.items():
            getattr(self, name)[tuple(map(slice, array.shape))] = array

    def describe(self, table: Integers, options: Floats, width: int, terms: int, outputs: int) -> None:
        """Write the loop's table for this block."""
        matrix = self.matrix[self.origin :, self.origin :]
        arrays = (self.header, self.class_counts, self.statistics, matrix, self.variances, self.weights)
        addresses = [array.ctypes.data for array in (options, *arrays, self.term_statistics, self.term_weights)]
        strides = (
            self.capacity.width,
            self.capacity.outputs,
            self.matrix.shape[1],
            self.weights.shape[2],
            self.term_weights.shape[2],
        )
        table[:] = *addresses, width, terms, outputs, *strides
