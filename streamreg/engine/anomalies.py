"""The labels that were far outside their intervals, as records that name their events."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.feed import Delivery
from streamreg.engine.held_places import PLACES, HeldPlaces, Origin, Record, hold_names, recall_names
from streamreg.engine.lines import Predicted, identifier_fields, places_by_name
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.columns import Identifiers
from streamreg.models.intervals.state import SHIFTED
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model
from streamreg_base.rows import Floats, Integers

if TYPE_CHECKING:
    from streamreg.engine.join.notes import Notes

_NOTE_OF = {"key": "the keys", "id": "the ids"}
"""For each of a record's names, the note that holds it while its event waits for a label."""


def _without_shift(record: Record) -> Record:
    """The part of a record that is the same whenever its label is judged."""
    return {name: value for name, value in record.items() if name != "shift"}


class Anomalies:
    """Call `begin` for each batch, `add` for each part of it that is learned, and then `take`."""

    note_names = frozenset({PLACES, *_NOTE_OF.values()})

    def __init__(self, model: Model) -> None:
        self._held, self._fields = HeldPlaces(), identifier_fields(model)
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

    def begin(
        self, origin: Origin, origin_rows: Integers | None, ids: Identifiers | None, keys: Identifiers | None
    ) -> None:
        """If labels were merged into the events, `origin_rows` has the events' rows in the batch."""
        self._origin, self._origin_rows, self._names = origin, origin_rows, {"key": keys, "id": ids}
        self._records: list[Record] = []

    def add(
        self, steps: Integers, batch: EncodedBatch, answers: Floats, flags: NDArray[np.int32], notes: "Notes | None"
    ) -> None:
        """A record for each of these steps. It also holds the places and names of the events that wait."""
        index, is_late = batch.index, batch.index[steps] < 0
        if notes and len(fresh := np.flatnonzero(index >= 0)):
            self._held.hold(notes, fresh, self._origin, self._rows(index[fresh]))
            for field in self._fields:
                names = self._names[field] or Identifiers.none(int(index.max()) + 1)
                hold_names(notes, _NOTE_OF[field], fresh, names, index[fresh])
        late = iter(self._recalled(notes, steps[is_late]) if notes else ())
        prompt = iter(self._described(index[steps[~is_late]]))
        for step, came_late in zip(steps.tolist(), is_late.tolist(), strict=True):
            record: Record = {"label": float(batch.targets[step])}
            record |= zip(("prediction", "lower", "upper"), answers[step].tolist(), strict=True)
            if flags[step] & SHIFTED:
                record["shift"] = True
            record |= next(late if came_late else prompt)
            if isinstance(batch, KeyedBatch):  # An event that was held before `--anomalies` has only this spelling.
                record["key"] = record["key"] or batch.key(step)
            self._records.append(record)

    def _described(self, index: Integers) -> list[Record]:
        """The names and places of these events of the batch."""
        places = {name: iter(own) for name, own in places_by_name(self._origin, self._rows(index)).items()}
        records = []
        for row in index.tolist():
            names = {field: (own and own.spelling(row)) or None for field, own in self._names.items()}
            names = {field: name for field, name in names.items() if name or field in self._fields}
            records.append(names | {name: next(own) for name, own in places.items()})
        return records

    def _recalled(self, notes: "Notes", steps: Integers) -> list[Record]:
        """The names and places of the held events that these steps learn."""
        names = {field: recall_names(notes, _NOTE_OF[field], steps) for field in _NOTE_OF if field in self._fields}
        places = self._held.recall(notes, steps)
        return [{field: own[at] for field, own in names.items()} | place for at, place in enumerate(places)]

    def _rows(self, index: Integers) -> Integers:
        return index if self._origin_rows is None else self._origin_rows[index]


def anomalies_among(model: Model, batch: EncodedBatch, predicted: Predicted, delivery: Delivery) -> list[Record]:
    """For a model that learns nothing, and a batch with its labels."""
    predictions, anomalies = predicted.values[:, :1].copy(), Anomalies(model)
    flags = model.intervals[model.serving].flag_anomalies(predictions, model.key_slots(batch), batch.targets)
    anomalies.begin(delivery.batch.origin, None, delivery.events.ids, delivery.events.model_keys)
    anomalies.add(np.flatnonzero(flags), batch, predicted.values, flags, None)
    return anomalies.take()
