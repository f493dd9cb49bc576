"""Puts one dict's row together from what is remembered of its values."""

import marshal
import math
from typing import Any

import numpy as np

from streamreg.api.form import Form, NoForm, packer
from streamreg.api.recall import ANY_NUMBER, NUMBER_TYPES, SCALAR_TYPES, Cell, Path, Recall, address, token
from streamreg.kernels.rows import MAX_MAGNITUDE, Rows

MAX_TERMS = 1024
_MAX_DEPTH = 8
_NUMBER = token(ANY_NUMBER)
_FORM_EVERY = 16
"""Making a form costs several events' time, so a stream whose events all differ does so only this often."""

Parts = tuple[list[float], list[int], list[float], bool]
"""The numbers, the slots, their values, and whether all are teachable."""


class Row:
    """Buffers for one event, which `fill` rewrites."""

    def __init__(self, recall: Recall, width: int, markers: frozenset[float]) -> None:
        """`markers` are the numbers that may stand for something else."""
        self._recall, self._markers = recall, markers
        self.rows = Rows(np.empty((1, width)), np.zeros(2, np.int64), np.zeros(MAX_TERMS, np.int32), np.ones(MAX_TERMS))
        self._pack_numbers = packer(self.rows.numbers[0])
        self.form: Form | NoForm = NoForm()
        """Try it before `fill`. What it fills is teachable, and has no gaps."""
        self.teachable = self.has_gaps = False
        self._misses = 0
        self.forget_latest()

    def forget_latest(self) -> None:
        self._latest: tuple[bytes | None, Parts | None] = None, None

    def fill(self, x: Any) -> bool:
        """False if the event has to go to the encoder."""
        try:
            image = marshal.dumps(x, 2)  # A quick copy at any depth, which tells 1 from True.
        except ValueError:
            image = None
        if image is None or image != self._latest[0]:  # An event is often predicted and then learned.
            self._latest = image, self._compose(x) if isinstance(x, dict) else None
        if (parts := self._latest[1]) is None:
            return False
        numbers, slots, values, self.teachable = parts
        self._pack_numbers(*numbers)
        self.rows.starts[1], self.has_gaps = len(slots), math.isnan(sum(numbers))
        if slots:
            self.rows.slots[: len(slots)], self.rows.values[: len(slots)] = slots, values
        if self.teachable and not self.has_gaps:
            if self._misses % _FORM_EVERY == 0:
                self.form = Form.of(x, self._recall, self.rows, self._markers) or self.form
            self._misses += 1
        return True

    def _compose(self, x: dict[Any, Any]) -> Parts | None:
        for may_ask in (True, False):
            numbers = list(self._recall.blank or ())
            cells: list[tuple[str, Cell]] = []
            unknown: list[tuple[Path, Any]] = []
            if not self._gather(x, (), numbers, cells, unknown):
                return None
            if not unknown and self._recall.blank is not None:
                break
            if not may_ask or self._recall.is_full:
                return None
            self._recall.ask(unknown)
        slots, values, teachable = [], [], True
        for _, cell in sorted(cells):
            for column, number in cell.columns:
                numbers[column] = number
            slots += cell.slots
            values += cell.values
            teachable &= cell.teachable
        return (numbers, slots, values, teachable) if len(slots) <= MAX_TERMS else None

    def _gather(
        self,
        x: dict[Any, Any],
        above: Path,
        numbers: list[float],
        cells: list[tuple[str, Cell]],
        unknown: list[tuple[Path, Any]],
    ) -> bool:
        fields, markers = self._recall.fields, self._markers
        for key, value in x.items():
            kind, field = type(value), fields.get(address((*above, key)) if above else key)
            if kind is float and field and field.column >= 0 and abs(value) <= MAX_MAGNITUDE and value not in markers:
                numbers[field.column] = value  # The commonest case, ahead of its turn.
                continue
            if kind is dict and value:
                if len(above) == _MAX_DEPTH or not self._gather(value, (*above, key), numbers, cells, unknown):
                    return False
                continue
            if field and not field.used and kind in SCALAR_TYPES:
                continue
            if field and field.refused:
                return False
            if kind in NUMBER_TYPES:
                number = float(value) if kind is not int or abs(value) <= MAX_MAGNITUDE else math.inf
                if -MAX_MAGNITUDE <= number <= MAX_MAGNITUDE and number not in markers:
                    if field and field.column >= 0:
                        numbers[field.column] = number
                        continue
                    if not field or _NUMBER not in field.cells:
                        unknown.append(((*above, key), ANY_NUMBER))
                        if not field:  # Else ask about this very number too, in case it is a category.
                            continue
                    elif (route := field.cells[_NUMBER]) and route.verbatim and not route.columns:
                        slots = route.slots if number else []  # A sparse feature, or a column that is yet to come.
                        cells.append((field.name, Cell([], slots, [number] * len(slots), route.teachable, True)))
                        continue
                elif math.isinf(number):
                    return False
            if (known_by := token(value)) is None:
                return False
            if not field or known_by not in field.cells:
                unknown.append(((*above, key), value))
            elif cell := field.cells[known_by]:
                cells.append((field.name, cell))
            else:
                return False
        return True
