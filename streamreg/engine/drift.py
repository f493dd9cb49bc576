"""Tells the log and Prometheus when the loss has risen, and which inputs have moved."""

import logging
import math
import re
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.engine.drift_inputs import InputWatch, Shift
from streamreg.engine.drift_loss import LossWatch
from streamreg.engine.throttle import Cooldown
from streamreg.features.read.terms import TIMES
from streamreg.models.model import Model
from streamreg_base.errors import quoted
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers, Rows, Shape

log = logging.getLogger(__name__)

SHOWN = 10
LOG_EVERY = 10.0
"""Seconds. A year of stored events may be read in a minute, with an alarm for each season."""

_is_derived = re.compile(rf"{TIMES}|=\[[^,]+, [^,]+\)$").search


class Drift:
    def __init__(self) -> None:
        self._loss, self._inputs = LossWatch(), InputWatch()
        self.drifts = self.shifts = 0
        self._drifted_at: float | None = None
        self._latest: list[Shift] = []
        """The features that shifted last, newest first. On a fast stream a score can fade between two scrapes."""
        self._cooldown = Cooldown(LOG_EVERY)

    def observe(self, model: Model, rows: Rows, losses: Floats, shape: Shape) -> None:
        """Takes the events that were just read, and the losses of those that were just scored."""
        for rise in self._loss.rises(losses, model.encoder.classifies):
            self.drifts += 1
            self._drifted_at = time.time()
            self._warn("Drift: the loss has risen to %.3g times what it was, by event %d.", rise, model.events)
        for shifts in filter(None, (_of_inputs(model, found) for found in self._inputs.shifts(rows, shape.columns))):
            self.shifts += len(shifts)
            again = {shift[:2] for shift in shifts}
            self._latest = (shifts + [shift for shift in self._latest if shift[:2] not in again])[:SHOWN]
            named = ", ".join(f"{quoted(_name(model, shift))} {shift.score:.2f}" for shift in shifts[:SHOWN])
            self._warn("Inputs have shifted, on a scale of 0 to 1: %s.", named)

    def note_shift(self, is_up: bool, key: str | None, events: int) -> None:
        """A run of labels has left their intervals on one side."""
        self.drifts += 1
        self._drifted_at = time.time()
        whose = "" if key is None else f" of the key {quoted(key)}"
        self._warn("Drift: the labels%s have shifted %s, by event %d.", whose, "up" if is_up else "down", events)

    def measures(self, model: Model) -> list[Measure]:
        drifted_at = math.nan if self._drifted_at is None else self._drifted_at
        measures = [
            Measure(
                "drifts_total",
                "Lasting rises in the loss, and with --interval shifts in the labels' level.",
                self.drifts,
            ),
            Measure("drift_timestamp_seconds", "When a drift was last found, by the clock.", drifted_at),
            Measure("shifts_total", "Times that an input moved far from its past.", self.shifts),
        ]
        measures += [
            Measure("shift_score", "How far an input is from its past, from 0 to 1.", *_figure(model, shift))
            for shift in _of_inputs(model, self._inputs.highest(SHOWN))
        ]
        return measures + [
            Measure("last_shift_score", "The inputs that shifted last, with their scores then.", *_figure(model, shift))
            for shift in _of_inputs(model, self._latest)
        ]

    def renumber_terms(self, places: Integers) -> None:
        self._inputs.renumber_terms(places)
        slots = np.append(places, -1)
        self._latest = [
            shift._replace(number=int(slots[min(shift.number, len(places))])) if shift.is_term else shift
            for shift in self._latest
        ]

    def state(self) -> dict[str, Any]:
        return {
            "loss": self._loss.state(),
            "inputs": self._inputs.state(),
            "drifts": self.drifts,
            "shifts": self.shifts,
            "drifted_at": self._drifted_at,
            "latest": self._latest,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._loss.restore(state["loss"])
        self._inputs.restore(state["inputs"])
        self.drifts, self.shifts, self._drifted_at = state["drifts"], state["shifts"], state["drifted_at"]
        self._latest = [Shift(*shift) for shift in state["latest"]]

    def merge(self, states: Sequence[dict[str, Any]]) -> None:
        """Each worker watches its own share and counts the alarms of one round. The one with the most is taken."""
        own, earlier = max(states, key=lambda state: (state["drifts"], state["shifts"])), self.state()
        for count, last in (("drifts", "drifted_at"), ("shifts", "latest")):
            own = own | {count: earlier[count] + own[count], last: (own if own[count] else earlier)[last]}
        self.restore(own)

    def _warn(self, message: str, *values: object) -> None:
        if self._cooldown.allows(message):
            log.warning(message, *values)


def _of_inputs(model: Model, shifts: list[Shift]) -> list[Shift]:
    """Leaves out bins and crosses: they appear when the model chooses them, which says nothing of the data."""
    # A term may have been evicted, or watched by a worker and left out by the merge.
    shifts = [shift for shift in shifts if not shift.is_term or 0 <= shift.number < len(model.encoder.vocabulary)]
    if not (model.features.expand or model.features.bins or model.features.cross):
        return shifts
    return [shift for shift in shifts if not _is_derived(_name(model, shift))]


def _figure(model: Model, shift: Shift) -> tuple[float, tuple[tuple[str, str], ...], bool]:
    return shift.score, (("feature", _name(model, shift)),), shift.is_term


def _name(model: Model, shift: Shift) -> str:
    encoder = model.encoder
    return (
        encoder.vocabulary.names(np.array([shift.number]))[0] if shift.is_term else list(encoder.columns)[shift.number]
    )
