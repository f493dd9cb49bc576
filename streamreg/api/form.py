"""The quickest way to fill a row: for dicts with the same keys as an earlier one, and with no loop in Python."""

import functools
import struct
from collections.abc import Callable, Hashable, Sequence
from math import hypot
from operator import getitem, itemgetter
from typing import Any, Self

from streamreg.api.recall import NUMBER_TYPES, SCALAR_TYPES, Cell, Field, Recall
from streamreg.kernels.rows import MAX_MAGNITUDE, Rows


class Form:
    """A number for every column, and beside them only categories and values that are not used."""

    def __init__(
        self,
        example: dict[Any, Any],
        keys: tuple[list[Any], list[Any], list[Any]],
        recall: Recall,
        rows: Rows,
        markers: frozenset[float],
    ) -> None:
        numbers, words, unused = keys
        self.size, self.pick = len(example), _picker(numbers + words + unused)
        self.categories = len(words)
        self.repeatable = all(type(example[key]) is str for key in words)
        """Whether equal values give equal rows. 1 == True, but they are two categories."""
        self._width, self._markers = len(numbers), markers
        self._builtin = all(type(example[key]) in (float, int, bool) for key in numbers)
        self._other_types = tuple(type(example[key]) for key in words + unused)
        self._tables = [_Slots(recall.fields[key]) for key in words]
        self._pack_numbers = packer(rows.numbers[0])
        self._pack_slots = packer(rows.slots[: len(words)])

    @classmethod
    def of(cls, example: dict[Any, Any], recall: Recall, rows: Rows, markers: frozenset[float]) -> Self | None:
        columns, categories, unused = {}, {}, []
        for key, value in example.items():
            field, kind = recall.fields.get(key), type(value)
            if not field or kind not in SCALAR_TYPES:
                return None
            if not field.used:
                unused.append(key)
            elif field.column >= 0 and kind in NUMBER_TYPES:
                columns[field.column] = key
            elif kind in (str, int) and _slot_of(field.cells.get(value)) is not None:
                categories[f"{field.name}="] = key
            else:
                return None
        if len(columns) < rows.numbers.shape[1]:
            return None
        numbers, words = ([own[place] for place in sorted(own)] for own in (columns, categories))  # type: ignore[index]
        return cls(example, (numbers, words, unused), recall, rows, markers)

    def write(self, values: tuple[Any, ...]) -> bool:
        """Put what `pick` gave in the row. If it does not fit, returns False or raises as Python's own functions do."""
        numbers = values
        if self._other_types:
            numbers, others = values[: self._width], values[self._width :]
            if tuple(map(type, others)) != self._other_types:
                return False
            self._pack_slots(*map(getitem, self._tables, others))
        if not hypot(*numbers) <= MAX_MAGNITUDE:
            return False
        # A sum with anything else in it is no plain float, and takes a third of the time of a look at each type.
        if not (self._builtin and type(sum(numbers, 0.0)) is float) and not NUMBER_TYPES.issuperset(map(type, numbers)):
            return False
        if self._markers and not self._markers.isdisjoint(map(float, numbers)):
            return False
        pack = self._pack_numbers
        pack(*numbers)
        return True


class _Slots(dict[Hashable, int]):
    """A field's plain categories. Any other value is a KeyError."""

    def __init__(self, field: Field) -> None:
        self._cells = field.cells

    def __missing__(self, value: Hashable) -> int:
        if (slot := _slot_of(self._cells[value])) is None:
            raise KeyError(value)
        return self.setdefault(value, slot)


def packer(array: Any) -> Callable[..., None]:
    """A function that fills the array with its arguments, several times faster than numpy would."""
    return functools.partial(struct.Struct(f"{len(array)}{array.dtype.char}").pack_into, array.data, 0)


def _slot_of(cell: Cell | None) -> int | None:
    return cell.slots[0] if cell and cell.teachable and not cell.columns and cell.values == [1.0] else None


def _picker(keys: Sequence[Hashable]) -> Callable[[dict[Any, Any]], tuple[Any, ...]]:
    return itemgetter(*keys) if len(keys) > 1 else lambda x: tuple([x[key] for key in keys])
