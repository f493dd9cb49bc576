"""Remembers what the encoder made of single values. It knows no rule of reading: it asks, and keeps the answer."""

import datetime
import decimal
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamreg.api.batches import batch_of
from streamreg.features.encoder import Encoder
from streamreg_connectors.source import Reading

NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.uint8, np.bool_})
SCALAR_TYPES = NUMBER_TYPES | {str, np.str_, type(None), decimal.Decimal, datetime.date, datetime.datetime}
"""Their `repr` tells any two values apart."""

ANY_NUMBER, _ANY_TEXT = 0.318309886183791, "2001-02-03T04:05:06"
"""What becomes of these two shows what a key is for."""
_MAX_QUESTIONS = 128
_MAX_ENTRIES, _MAX_TEXT = 100_000, 256

Path = tuple[Hashable, ...]
"""The keys that lead to a value in nested dicts."""


class Cell(NamedTuple):
    """What one value adds to a row."""

    columns: list[tuple[int, float]]
    slots: list[int]
    values: list[float]
    teachable: bool
    """Learning it would change nothing in the encoder but counts."""
    verbatim: bool
    """It holds `ANY_NUMBER` as it was given, so any other number would take that place."""


@dataclass(slots=True)
class Field:
    name: str
    used: bool
    """False if no scalar here makes a feature."""
    refused: bool = False
    """Any event with this key is left to the encoder."""
    column: int = -1
    """Where a number goes, if it goes to a column."""
    cells: dict[Hashable, Cell | None] = field(default_factory=dict)
    """By `token`. None is a value that is rejected."""


def token(value: Any) -> Hashable | None:
    """What a value is remembered by, or None if it cannot be. 1, 1.0 and True are three values."""
    kind = type(value)
    if kind is str or kind is int:
        return value  # type: ignore[no-any-return]
    if (
        kind in SCALAR_TYPES
        or (kind is dict and not value)
        or (kind is list and all(type(member) is str for member in value))
    ):
        return (repr(value),)
    return None


class Recall:
    """Good until the encoder's columns change. Call `forget_unsettled` whenever it has encoded anything."""

    def __init__(self, encoder: Encoder, reading: Reading) -> None:
        self._encoder, self._reading = encoder, reading
        self.fields: dict[Hashable, Field] = {}
        """By `address`."""
        self.blank: list[float] | None = None
        """The numbers of an event that holds nothing. Known after the first question."""
        self._paths: dict[str, Path] = {}
        self._unsettled: list[tuple[Field, Hashable]] = []
        self._latest: list[tuple[Path, Any]] = []
        self._again: list[tuple[Path, Any]] = []
        self._entries = 0

    @property
    def is_full(self) -> bool:
        return self._entries > _MAX_ENTRIES

    def forget_unsettled(self) -> None:
        for owner, key in self._unsettled:
            owner.cells.pop(key, None)
        self._unsettled.clear()
        self._again, self._latest = self._latest, []

    def ask(self, wanted: Sequence[tuple[Path, Any]]) -> None:
        """Find out about these values, or about the first of them if they are many."""
        # What was new last time has since been learned. Asking about it now spares it a batch of its own.
        wanted = wanted[:_MAX_QUESTIONS]
        questions, self._again = [*wanted, *self._again], []
        new = [path for path, _ in questions if address(path) not in self.fields]
        asked = [(path, value) for path in new for value in (ANY_NUMBER, _ANY_TEXT)] + list(questions)
        answers = list(self._read([_event(path, value) for path, value in asked]))
        for path, number, text in zip(new, answers[::2], answers[1::2], strict=False):
            self._add_field(path, number, text)
        for (path, value), cell in zip(questions, answers[2 * len(new) :], strict=True):
            self._keep(self.fields[address(path)], token(value), cell)
        own = zip(wanted, answers[2 * len(new) :], strict=False)
        self._latest = [(path, word) for (path, word), cell in own if type(word) is str and cell and not cell.teachable]

    def _add_field(self, path: Path, number: Cell | None, text: Cell | None) -> None:
        name = ".".join(map(str, path))
        nothing = Cell([], [], [], teachable=True, verbatim=False)
        owner = self.fields[address(path)] = Field(name, used=not number == text == nothing)
        # Two keys may give one name, as 1 and "1" do; and a time or a weight is read only when it is learned.
        steps = [path[: depth + 1] for depth in range(len(path))]
        has_twin = any(self._paths.setdefault(".".join(map(str, step)), step) != step for step in steps)
        if has_twin or self._encoder.roles.spellings([name]).keys() & {"time", "weight"}:
            owner.used, owner.refused = True, True
            return
        if number and number.verbatim and number.teachable and len(number.columns) == 1 and not number.slots:
            owner.column = number.columns[0][0]
        self._keep(owner, token(ANY_NUMBER), number)

    def _keep(self, owner: Field, key: Hashable, cell: Cell | None) -> None:
        if cell and cell.slots and owner.name in self._encoder.columns:  # A stray word, which the encoder counts.
            cell = cell._replace(teachable=False)
        owner.cells[key] = cell
        self._entries += 1 + len(str(key)) // _MAX_TEXT + (len(cell.slots) // 8 if cell else 0)
        if cell and not cell.teachable:
            self._unsettled.append((owner, key))

    def _read(self, singles: Sequence[dict[Hashable, Any]]) -> Iterator[Cell | None]:
        events = self._encoder.read_unlabelled(batch_of([{}, *singles], self._reading))
        lesson, _ = self._encoder.encode_for_prediction(events)
        numbers, starts, slots, values = lesson.rows
        self.blank = numbers[0].tolist()
        differs = (numbers == numbers) & (numbers != numbers[0])
        places = {row: place for place, row in enumerate(lesson.index.tolist())}
        for row in range(1, len(events)):
            if (place := places.get(row)) is None:
                yield None
                continue
            given = [number for number in events.numbers[row].tolist() if number == number]
            given += [number for part in events.entries for number in part.values[part.rows == row].tolist()]
            given += events.terms.values[slice(*events.terms.starts[row : row + 2])].tolist()
            present, terms = differs[place].nonzero()[0], slice(*starts[place : place + 2])
            columns = list(zip(present.tolist(), numbers[place, present].tolist(), strict=True))
            known = len(columns) + len(slots[terms]) == len(given)
            yield Cell(columns, slots[terms].tolist(), values[terms].tolist(), known, given == [ANY_NUMBER])


def address(path: Path) -> Hashable:
    """A top-level key stands for itself. A longer path is marked, to tell it from a key that is a tuple."""
    return path[0] if len(path) == 1 else (Recall, path)


def _event(path: Path, value: Any) -> dict[Hashable, Any]:
    return functools.reduce(lambda inner, key: {key: inner}, reversed(path), value)
