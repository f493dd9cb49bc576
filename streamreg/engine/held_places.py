"""The place, id and key of each held event, for the record of an anomaly whose label comes late."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.engine.lines import places_by_name
from streamreg.features.read.columns import Identifiers
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Integers

if TYPE_CHECKING:
    from streamreg.engine.join.notes import Notes

Origin = Mapping[str, str | pa.Array]
Record = dict[str, Any]

PLACES = "the places"
MAX_NAME_BYTES = 256
"""Every held event gets room for the longest name so far, so a longer one is cut, and ends in "…"."""
_MOST_NUMBERS = 3
_FEWEST_PRUNED, _MOST_IDLE = 1024, 4096


class HeldPlaces:
    """Where each held event came from. Its label comes in another batch, or after a restart.

    A note has the number of a form, such as `{"file": "a.csv", "line": None}`, and the integers that the form lacks.
    """

    def __init__(self) -> None:
        self._forms: dict[int, Record] = {}
        self._prune_at = _FEWEST_PRUNED

    def hold(self, notes: "Notes", fresh: Integers, origin: Origin, rows: Integers) -> None:
        """The `fresh` steps predict these `rows` of the batch."""
        table, places = notes.memos(PLACES, 1 + _MOST_NUMBERS)
        is_held = places[fresh] >= 0
        places, rows = places[fresh][is_held], rows[is_held]
        if not len(rows):
            return
        numbers = [name for name, own in origin.items() if not isinstance(own, str) and pa.types.is_integer(own.type)]
        numbers = numbers[:_MOST_NUMBERS]
        for at, name in enumerate(numbers):
            table[places, 1 + at] = np.asarray(origin[name].to_numpy(zero_copy_only=False))[rows]  # type: ignore[union-attr]
        texts = places_by_name({name: own for name, own in origin.items() if isinstance(own, str)}, rows)
        form: Record = dict.fromkeys(origin) | {name: next(iter(own)) for name, own in texts.items()}
        varying = [name for name in origin if name not in numbers and form[name] is None]
        if varying:  # Such as the topic, if there are several.
            spelled = list(zip(*places_by_name({name: origin[name] for name in varying}, rows).values(), strict=True))
            forms = {own: self._number(form | dict(zip(varying, own, strict=True))) for own in dict.fromkeys(spelled)}
            table[places, 0] = [forms[own] for own in spelled]
        else:
            table[places, 0] = self._number(form)
        if len(self._forms) >= self._prune_at:
            used = set(np.unique(table[:, 0]).tolist())
            self._forms = {number: form for number, form in self._forms.items() if number in used}
            self._prune_at = 2 * len(self._forms) + _FEWEST_PRUNED

    def recall(self, notes: "Notes", steps: Integers) -> list[Record]:
        """Nothing is known of an event that was held before `--anomalies` was given."""
        table, places = notes.memos(PLACES, 1 + _MOST_NUMBERS)
        return [self._record(table[place]) if place >= 0 else {} for place in places[steps].tolist()]

    def state(self) -> list[Record]:
        return [{"number": number, "form": list(form.items())} for number, form in self._forms.items()]

    def restore(self, state: list[Record]) -> None:
        self._forms = {own["number"]: dict(own["form"]) for own in state}

    def merge(self, states: Sequence[list[Record]]) -> None:
        """Add the forms of workers, or of their driver. A driver holds no notes to prune by, so it keeps the latest."""
        given = {own["number"]: dict(own["form"]) for state in states for own in state}
        others = [(number, form) for number, form in self._forms.items() if number not in given]
        self._forms = dict(others[-_MOST_IDLE:]) | given

    def _number(self, form: Record) -> int:
        """A form's number is its hash, so it is the same in every worker and after any restart."""
        text = json.dumps(form).encode()
        number = zlib.crc32(text) << 20 ^ zlib.crc32(text[::-1])
        self._forms[number] = form
        return number

    def _record(self, note: Floats) -> Record:
        if math.isnan(note[0]) or int(note[0]) not in self._forms:
            return {}
        numbers, form = iter(note[1:].tolist()), self._forms[int(note[0])]
        return {name: int(next(numbers)) if own is None else own for name, own in form.items()}


def hold_names(notes: "Notes", note: str, fresh: Integers, names: Identifiers, rows: Integers) -> None:
    """The `fresh` steps predict these `rows`. A note has the name's length, and then its bytes."""
    data, offsets = names.texts
    longest = min(int((offsets[rows + 1] - offsets[rows]).max()), MAX_NAME_BYTES)
    table, places = notes.memos(note, 1 + math.ceil(longest / 8))
    _copy_names(data, offsets, rows, places[fresh], table, table.view(np.uint8))


def recall_names(notes: "Notes", note: str, steps: Integers) -> list[str | None]:
    table, places = notes.memos(note, 1)
    return [_name_in(table[place]) if place >= 0 else None for place in places[steps].tolist()]


def _name_in(note: Floats) -> str | None:
    if math.isnan(note[0]):
        return None
    text = note[1:].tobytes()[: int(note[0])].decode(errors="replace").strip()
    return text + "…" if note[0] > MAX_NAME_BYTES else text or None


@compiled
def _copy_names(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int32],
    rows: Integers,
    places: Integers,
    table: Floats,
    table_bytes: NDArray[np.uint8],
) -> None:
    for at, place in enumerate(places):
        if place >= 0:
            start, end = offsets[rows[at]], offsets[rows[at] + 1]
            table[place, 0] = end - start
            for byte in range(min(end - start, MAX_NAME_BYTES)):
                table_bytes[place, 8 + byte] = data[start + byte]
