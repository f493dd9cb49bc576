"""The quickest way to fill a row: for dicts with the same keys as an earlier one, and no loop in Python."""

import functools
import math
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from streamreg.api.recall import NUMBER_TYPES, SCALAR_TYPES, Cell, Field, Recall
from streamreg.kernels.rows import MAX_MAGNITUDE, Rows

Fill = Callable[[Any], bool]


class _Slots(dict[Hashable, int]):
    """A field's plain categories. Any other value is a KeyError."""

    def __init__(self, field: Field) -> None:
        self._cells = field.cells

    def __missing__(self, value: Hashable) -> int:
        if (slot := _slot_of(self._cells[value])) is None:
            raise KeyError(value)
        return self.setdefault(value, slot)


def form_of(
    example: dict[Any, Any],
    recall: Recall,
    rows: Rows,
    markers: frozenset[float],
    prepare: Callable[[int], None],
    otherwise: Fill,
) -> Fill | None:
    """None unless the example has a number for every column, and beside them only categories and unused values.

    `prepare` readies the row for so many categories, whenever `otherwise` may have used it.
    """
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
            categories[field.name] = key
        else:
            return None
    size, width = len(example), rows.numbers.shape[1]
    if len(columns) < width:
        return None
    words = [categories[name] for name in sorted(categories)]
    pick = _picker([*(columns[column] for column in range(width)), *words, *unused])
    other_types = tuple(type(example[key]) for key in words + unused)
    tables = [_Slots(recall.fields[key]) for key in words]
    pack_numbers = functools.partial(struct.Struct(f"{width}d").pack_into, rows.numbers.reshape(-1).data, 0)
    pack_slots = functools.partial(struct.Struct(f"{len(words)}i").pack_into, rows.slots.data, 0)
    repeatable = all(type(example[key]) is str for key in words)  # 1 == True, but they are two categories.
    builtin = all(type(example[key]) in (float, int, bool) for key in columns.values())
    are_numbers, norm, limit, getitem = NUMBER_TYPES.issuperset, math.hypot, MAX_MAGNITUDE, operator.getitem
    held: tuple[Any, ...] | None = None

    def fill(x: Any) -> bool:
        nonlocal held
        try:
            if type(x) is dict and len(x) == size:
                numbers = values = pick(x)
                if values == held and repeatable:  # As when an event is predicted and then learned.
                    return True
                if other_types:
                    numbers, others = values[:width], values[width:]
                    if tuple(map(type, others)) != other_types:
                        raise TypeError
                    pack_slots(*map(getitem, tables, others))
                if (
                    norm(*numbers) <= limit
                    # Thrice as fast as a look at each type: with anything else in it, a sum is no plain float.
                    and ((builtin and type(sum(numbers, 0.0)) is float) or are_numbers(map(type, numbers)))
                    and (not markers or markers.isdisjoint(map(float, numbers)))
                ):
                    pack_numbers(*numbers)
                    if held is None:
                        prepare(len(words))
                    held = values
                    return True
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        held = None
        return otherwise(x)

    return fill


def _slot_of(cell: Cell | None) -> int | None:
    return cell.slots[0] if cell and cell.teachable and not cell.columns and cell.values == [1.0] else None


def _picker(keys: Sequence[Hashable]) -> Callable[[dict[Any, Any]], tuple[Any, ...]]:
    return operator.itemgetter(*keys) if len(keys) > 1 else lambda x: tuple([x[key] for key in keys])
