"""The scores of a model that does not learn."""

import copy
import dataclasses
import logging
from typing import Any

import numpy as np

from streamreg.engine.feed import Delivery
from streamreg.engine.lines import Predicted, describe_fault
from streamreg.engine.records import sound_rows
from streamreg.engine.scorekeeper import SERVED, Scorekeeper
from streamreg.features.encode.acceptance import numeric_targets
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.classes import FEW
from streamreg.features.read.events import Events, has_label
from streamreg.metrics.settings import MetricSettings
from streamreg.metrics.window import Sample
from streamreg.models.model import MAIN, Model
from streamreg.models.predictions import Predictions
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import Floats
from streamreg_connectors.source import Fault

log = logging.getLogger(__name__)

SAMPLE_NUMBERS = 1 << 24
"""What is kept for the scores that sort the predictions: 134 MB, which is over a million of a binary model's events."""
_LATE = "it has a target but no features, and `evaluate` joins no late labels; give each event its label"


class Evaluator:
    def __init__(self, model: Model, settings: MetricSettings) -> None:
        """It changes the recent losses of the model's keys, so give it a model that is not saved again."""
        self.model, self._scores = model, Scorekeeper(model, settings, window=Sample(SAMPLE_NUMBERS))
        self.board, self.columns = self._scores.live[SERVED], self._scores.columns
        self._classes = copy.deepcopy(model.encoder.classes)
        self._classes.tally(np.full(len(model.labels), FEW + 1))  # So that no other label takes a class's place.
        self._first_fault = ""

    @property
    def positive(self) -> int:
        """The number of a binary model's positive class. The model itself may have met only one class."""
        return self._classes.positive

    def check_header(self, names: list[str], where: str) -> None:
        roles = self.model.encoder.roles
        roles.check_header(names, where, only=("target",))
        if self.columns:
            self.columns.check_header(names, where)
        if absent := roles.absent("weight", names):
            log.warning("%s lacks the model's --weight %s, so each event counts once.", where, quoted(absent[0]))

    def targets_of(self, events: Events) -> Floats:
        """For each row, its number or class, or NaN. The events get a fault for each label that cannot be scored."""
        labelled = np.flatnonzero(has_label(events.targets))
        if self.model.features.id is not None:
            events.faults += [Fault(row, "late_label", _LATE) for row in labelled[events.lack_event(labelled)].tolist()]
        sound = sound_rows(len(events), events.faults)
        check = self.model.learners[MAIN].label_problem
        targets, _, refused = numeric_targets(events, sound, self._classes, check, self.model.features.target)
        events.faults += refused
        return targets

    def add(
        self, delivery: Delivery, targets: Floats, encoded: EncodedBatch, predicted: Predicted, faults: list[Fault]
    ) -> None:
        if faults and not self._first_fault:
            self._first_fault = describe_fault(delivery.batch, faults[0])
        if self.columns and delivery.score_cells:
            self.columns.note_values(delivery.score_cells)
        shape = encoded.shape._replace(classes=len(self._classes.labels))
        batch = dataclasses.replace(encoded, targets=targets[encoded.index], shape=shape)
        said = Predictions.plain(predicted.values)._replace(key_slots=self.model.key_slots(encoded))
        self._scores.score(batch, {self.model.serving: said}, cells=delivery.score_cells)

    def check_end(self) -> None:
        """Refuse a source of which nothing could be scored."""
        if self.board.events:
            return self.columns.warn_of_absent() if self.columns else None
        if self._first_fault:
            raise UsageError(f"no event could be scored. The first that was rejected: {self._first_fault}")
        if (target := self.model.features.target) is None:
            raise UsageError("no event has a label, and the model names no column for it; name one with --target")
        raise UsageError(f"no event has a label in {quoted(target)}, so none can be scored; `predict` needs no labels")

    def summary(self) -> dict[str, Any]:
        """`ranked` is how many events the AUCs and the reliability table cover."""
        board, positive = self.board, self.positive
        segments = {
            column: {
                value: {"scored": own["scored"], **own["rolling"], **own["overall"]}
                for value, own in board.segments(column, values.spellings, positive).items()
            }
            for column, values in self._scores.segments.items()
        }
        named = {"positive": self._classes.positive_label} if self.model.settings.task == "binary" else {}
        return named | {
            "overall": board.overall(positive) | board.ranked(positive),
            "segments": segments,
            "reliability": board.reliability(positive),
            "ranked": len(board.window.rows()),
        }
