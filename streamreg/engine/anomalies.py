"""The labels that were far outside their intervals, as records that name their events."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.engine.feed import Delivery
from streamreg.engine.lines import Predicted, places_by_name
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.columns import Identifiers
from streamreg.models.intervals.state import SHIFTED
from streamreg.models.keys.directory import TAG_WORDS, name_in, tags_of
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model
from streamreg_base.rows import Floats, Integers

if TYPE_CHECKING:
    from streamreg.engine.join.notes import Notes

Origin = Mapping[str, str | pa.Array]
Record = dict[str, Any]

_PLACES = "the places"
_MOST_NUMBERS = 3
_ID = 1 + _MOST_NUMBERS
_FEWEST_PRUNED, _MOST_IDLE = 1024, 4096


class HeldPlaces:
    """Where each held event came from, and its id. Its label comes in another batch, or after a restart.

    A note has the number of a form, such as `{"file": "a.csv", "line": None}`, and the integers that the form lacks.
    """

    def __init__(self) -> None:
        self._forms: dict[int, Record] = {}
        self._prune_at = _FEWEST_PRUNED

    def hold(
        self, notes: "Notes", fresh: Integers, origin: Origin, rows: Integers, ids: NDArray[np.uint64] | None
    ) -> None:
        """The `fresh` steps predict these `rows` of the batch. `ids` has a tag for each."""
        table, places = notes.memos(_PLACES, _ID + (0 if ids is None else TAG_WORDS))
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
        if ids is not None:
            table[places, _ID:] = ids[is_held].view(np.float64)
        if len(self._forms) >= self._prune_at:
            used = set(np.unique(table[:, 0]).tolist())
            self._forms = {number: form for number, form in self._forms.items() if number in used}
            self._prune_at = 2 * len(self._forms) + _FEWEST_PRUNED

    def recall(self, notes: "Notes", steps: Integers) -> list[Record]:
        """Nothing is known of an event that was held before `--anomalies` was given."""
        table, places = notes.memos(_PLACES, _ID)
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
        numbers, form = iter(note[1:_ID].tolist()), self._forms[int(note[0])]
        place = {name: int(next(numbers)) if own is None else own for name, own in form.items()}
        return place if len(note) == _ID else {"id": name_in(note[_ID + 1 :].view(np.uint64))} | place


def _without_shift(record: Record) -> Record:
    """The part of a record that is the same whenever its label is judged."""
    return {name: value for name, value in record.items() if name != "shift"}


class Anomalies:
    """Call `begin` for each batch, `add` for each part of it that is learned, and then `take`."""

    note_name = _PLACES

    def __init__(self) -> None:
        self._held = HeldPlaces()
        self._written_early: list[Record] = []
        """A backtest that ends judges its last labels early. It judges them again if it goes on."""

    def state(self) -> dict[str, Any]:
        return {"places": self._held.state(), "written_early": self._written_early}

    def restore(self, state: dict[str, Any]) -> None:
        self._held.restore(state["places"])
        self._written_early = list(state["written_early"])

    def merge(self, states: Sequence[dict[str, Any]]) -> None:
        self._held.merge([state["places"] for state in states])

    def take(self, before_end: dict[str, Any] | None = None) -> list[Record]:
        """The batch's records, but for those that were written early. `before_end` is the state to go on from."""
        if before_end:
            before_end["written_early"] = list(map(_without_shift, self._records))
        unwritten = []
        for record in self._records:
            if (plain := _without_shift(record)) in self._written_early:
                self._written_early.remove(plain)
            else:
                unwritten.append(record)
        return unwritten

    def begin(self, origin: Origin, origin_rows: Integers | None, ids: Identifiers | None) -> None:
        """If labels were merged into the events, `origin_rows` has the events' rows in the batch."""
        self._origin, self._origin_rows, self._ids = origin, origin_rows, ids
        self._records: list[Record] = []

    def add(
        self, steps: Integers, batch: EncodedBatch, answers: Floats, flags: NDArray[np.int32], notes: "Notes | None"
    ) -> None:
        """A record for each of these steps. It also holds the places of the events that wait."""
        index, ids, is_late = batch.index, self._ids, batch.index[steps] < 0
        if notes and len(fresh := np.flatnonzero(index >= 0)):
            tags = None if ids is None else tags_of(ids, index[fresh])
            self._held.hold(notes, fresh, self._origin, self._rows(index[fresh]), tags)
        held = iter(self._held.recall(notes, steps[is_late]) if notes else ())
        own = places_by_name(self._origin, self._rows(index[steps[~is_late]]))
        places = {name: iter(values) for name, values in own.items()}
        for step, late in zip(steps.tolist(), is_late.tolist(), strict=True):
            record: Record = {"label": float(batch.targets[step])}
            record |= zip(("prediction", "lower", "upper"), answers[step].tolist(), strict=True)
            if flags[step] & SHIFTED:
                record["shift"] = True
            if isinstance(batch, KeyedBatch):
                record["key"] = batch.key(step)
            if ids is not None and not late:
                record["id"] = ids.spelling(index[step]) or None
            self._records.append(record | (next(held) if late else {name: next(own) for name, own in places.items()}))

    def _rows(self, index: Integers) -> Integers:
        return index if self._origin_rows is None else self._origin_rows[index]


def anomalies_among(model: Model, batch: EncodedBatch, predicted: Predicted, delivery: Delivery) -> list[Record]:
    """For a model that learns nothing, and a batch with its labels."""
    predictions, anomalies = predicted.values[:, :1].copy(), Anomalies()
    flags = model.intervals[model.serving].flag_anomalies(predictions, model.key_slots(batch), batch.targets)
    anomalies.begin(delivery.batch.origin, None, delivery.events.ids)
    anomalies.add(np.flatnonzero(flags), batch, predicted.values, flags, None)
    return anomalies.take()
