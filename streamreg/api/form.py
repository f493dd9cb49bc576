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
        self._size, self._pick, self._rows = len(example), _picker(numbers + words + unused), rows
        self._held: tuple[Any, ...] | None = None
        """The values that were last written, if they are still there."""
        self._repeatable = all(type(example[key]) is str for key in words)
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

    def fill(self, x: Any) -> bool:
        """False if the event does not fit. Whoever then writes to the row may do so until this is called again."""
        try:
            if type(x) is dict and len(x) == self._size:
                pick, pack = self._pick, self._pack_numbers
                numbers = values = pick(x)
                if values == self._held and self._repeatable:  # As when an event is predicted and then learned.
                    return True
                if self._other_types:
                    numbers = self._fill_others(values)
                if (
                    hypot(*numbers) <= MAX_MAGNITUDE
                    # A sum with anything else in it is no plain float, and is thrice as fast as a look at each type.
                    and (
                        (self._builtin and type(sum(numbers, 0.0)) is float)
                        or NUMBER_TYPES.issuperset(map(type, numbers))
                    )
                    and (not self._markers or self._markers.isdisjoint(map(float, numbers)))
                ):
                    pack(*numbers)
                    if self._held is None:
                        self._rows.starts[1], self._rows.values[: len(self._tables)] = len(self._tables), 1.0
                    self._held = values
                    return True
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        self._held = None
        return False

    def _fill_others(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns the numbers."""
        others = values[self._width :]
        if tuple(map(type, others)) != self._other_types:
            raise TypeError
        self._pack_slots(*map(getitem, self._tables, others))
        return values[: self._width]


class NoForm:
    def fill(self, x: Any) -> bool:
        return False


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
