"""A table of plain numbers goes to the encoder as one array, since Arrow's columns would cost three more copies."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.api.batches import batches_of_columns, library_of, slices
from streamreg.api.shortcut import needs_batches
from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.events import Events
from streamreg_base.rows import MAX_MAGNITUDE, Integers
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.source import Batch, Reading

_MIN_ROWS = 2048
"""Below this, finding out costs more than it saves."""


class NumberArray(NamedTuple):
    array: NDArray[Any]
    names: list[str]
    order: Integers
    """The array's column for each name."""

    @classmethod
    def of(cls, table: Any, encoder: Encoder, reading: Reading) -> Self | None:
        """None unless every column is either a plain feature or ignored.

        To find out, the encoder reads one row in which each column holds its own index plus a half.
        """
        if type(table) is np.ndarray and table.ndim == 2:
            labels, kinds = range(table.shape[1]), [table.dtype]
        elif library_of(table) == "pandas" and table.ndim == 2:
            labels, kinds = table.columns, list(table.dtypes)
        else:
            return None
        plain = all(isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in kinds)
        if (
            len(table) < _MIN_ROWS
            or not plain
            or encoder.settings.missing
            or needs_batches(encoder)
            or encoder.history
            or encoder.settings.shaping
            or encoder.types.categorical
            or encoder.types.first_values
            or encoder.settings.roles.keys() - {"target"}
        ):
            return None
        marks = np.arange(len(labels)) + 0.5
        (batch,) = batches_of_columns(list(zip(labels, marks[:, None], strict=True)), 1, reading)
        seen = encoder.read_unlabelled(batch)
        if not seen.names or len(seen.terms.values) or not np.isin(seen.numbers, marks).all():
            return None
        array, order = np.asarray(table), seen.numbers[0].astype(np.int64)
        if seen.names != [str(labels[column]) for column in order.tolist()]:
            return None
        # In the model's own order, the encoder need not rearrange them.
        ranked = sorted(
            zip(seen.names, order, strict=True), key=lambda pair: (encoder.columns.get(pair[0], 0), pair[0])
        )
        for rows in slices(len(array), array.shape[1], reading.batch_size):
            part = array[rows]
            if float(np.fmax.reduce(part, None)) > MAX_MAGNITUDE or float(np.fmin.reduce(part, None)) < -MAX_MAGNITUDE:
                return None
        return cls(array, [name for name, _ in ranked], np.array([column for _, column in ranked]))

    def batches(self, most: int) -> Iterator[Batch]:
        """They have no columns: `into` adds the numbers to the events that are read from them."""
        return (
            Batch(no_columns(rows.stop - rows.start), {}, lambda _: b"")
            for rows in slices(len(self.array), self.array.shape[1], most)
        )

    def into(self, events: Events, first: int) -> Events:
        part = self.array[first : first + len(events)]
        numbers = np.ascontiguousarray(part.take(self.order, axis=1, mode="clip"), np.float64)
        return dataclasses.replace(events, names=self.names, numbers=numbers)
