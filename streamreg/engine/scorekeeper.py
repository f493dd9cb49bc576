"""Scores each learner's predictions when their labels come, and decides which learner's are served."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.promotion import PromotionTest, job_losses
from streamreg.features.encode.encoder import EncodedBatch
from streamreg.learners.contract import LASTING
from streamreg.metrics.baselines import Baselines
from streamreg.metrics.classification import ClassificationScoreboard
from streamreg.metrics.regression import RegressionScoreboard
from streamreg.metrics.scoreboard import Scoreboard
from streamreg.metrics.settings import MetricSettings
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model, Predictions, flagged
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import Floats, Integers

if TYPE_CHECKING:
    from streamreg.engine.join.notes import Notes

log = logging.getLogger(__name__)

SERVED = ""
"""The name of the predictions that were served, whichever learner made them."""
BASELINES = "the baselines"
"""No learner's name has a space."""


class Served(NamedTuple):
    values: Floats
    """For each step. NaN is no estimate."""
    flags: NDArray[np.int32]
    losses: Floats
    """For each step that was scored."""


class Scorekeeper:
    def __init__(self, model: Model, settings: MetricSettings, auto_promote: bool) -> None:
        self._model, self._settings = model, settings
        contenders = list(model.learners) if len(model.learners) > 1 else []
        self.live = {name: self._scoreboard() for name in (SERVED, *contenders)}
        self.lasting = {name: self._scoreboard() for name in model.learners}
        """Of each learner's lasting θ, on events that it had not seen."""
        self._baselines = Baselines(model.encoder.classifies)
        self._parts: dict[str, Scoreboard | Baselines] = {**self.live, BASELINES: self._baselines}
        self._parts |= {f"{name} lasting": board for name, board in self.lasting.items()}
        self.promotion_test = PromotionTest(contenders) if auto_promote and contenders else None
        self.promotions = 0

    def state(self) -> dict[str, Any]:
        return {name: part.state() for name, part in self._parts.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name in self._parts.keys() & state.keys():
            self._parts[name].restore(state[name])

    def fork(self) -> dict[str, Any]:
        """The state that a worker starts a round with."""
        return {name: part.fork() for name, part in self._parts.items()}

    def merge(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> None:
        for name, part in self._parts.items():
            part.merge([state[name] for state in states], classes)

    def serve(self, name: str) -> None:
        log.warning("Model %s now serves in place of %s.", quoted(name), quoted(self._model.serving))
        self._model.serving = name
        self.promotions += 1

    def score(self, batch: EncodedBatch, said: Mapping[str, Predictions], notes: "Notes | None" = None) -> Served:
        """A late label is scored on what the `notes` hold of its event. What was no estimate is not scored."""
        model, is_labelled = self._model, batch.targets == batch.targets
        labelled = slice(None) if is_labelled.all() else np.flatnonzero(is_labelled)
        targets, weights, cut = batch.targets[labelled], batch.weights[labelled], model.cut(batch.labels)
        naive = self._naive(batch, said[model.serving], notes)

        def score_on(board: Scoreboard, predictions: Floats, rows: slice | Integers) -> Floats:
            return board.score(predictions, targets[rows], weights[rows], naive[rows], cut)

        def as_first_made(name: str, predictions: Floats) -> Floats:
            return (notes.recall(name, predictions) if notes else predictions)[labelled]

        for name, own in said.items():
            if len(own.lasting):
                score_on(self.lasting[name], own.lasting, flagged(own.flags[labelled], LASTING))
        values = {name: _estimates(own) for name, own in said.items()}
        served, flags = values[model.serving], said[model.serving].flags
        if len(said) > 1:
            first_made = {name: as_first_made(name, own) for name, own in values.items()}
            for name, made in first_made.items():
                score_on(self.live[name], made[rows := _estimated(made)], rows)
            served, flags = served.copy(), flags.copy()
            for row, name in self._promotions(list(first_made.values()), targets, weights, naive):
                self.serve(name)
                later = slice(np.flatnonzero(is_labelled)[row] + 1, None)
                served[later], flags[later] = values[name][later], said[name].flags[later]
        made = as_first_made(SERVED, served)
        losses = score_on(self.live[SERVED], made[rows := _estimated(made)], rows)
        if model.keys:
            if len(losses) < len(made):
                scored = np.full(len(is_labelled), math.nan)
                scored[np.flatnonzero(is_labelled)[rows]] = targets[rows]
                batch = dataclasses.replace(batch, targets=scored)
            model.keys.note_losses(batch, losses)
        return Served(served, flags, losses)

    def _naive(self, batch: EncodedBatch, said: Predictions, notes: "Notes | None") -> Floats:
        baselines = self._baselines
        baselines.reserve(batch.shape.classes)
        memos = notes.memos(BASELINES, baselines.memo_size) if notes else None
        if said.key_slots is None or not isinstance(batch, KeyedBatch):
            return baselines.forecast(batch.targets, batch.weights, memos=memos)
        slots = np.maximum(said.key_slots, -2 - said.key_slots)
        return baselines.forecast(batch.targets, batch.weights, slots, batch.tags[:, 0].copy(), memos)

    def _promotions(
        self, predictions: list[Floats], targets: Floats, weights: Floats, naive: Floats
    ) -> list[tuple[int, str]]:
        """After which of the labelled events, and of whom. Only events that every learner estimated count."""
        if not self.promotion_test:
            return []
        rows = np.arange(len(targets))[_estimated(np.hstack([own[:, :1] for own in predictions]), every=True)]
        if not len(rows):
            return []
        settings = self._model.settings
        losses = np.column_stack([job_losses(settings, own[rows], targets[rows], naive[rows]) for own in predictions])
        promotions = self.promotion_test.judge(losses * weights[rows, None], self._model.serving)
        return [(int(rows[count - 1]), name) for count, name in promotions]

    def _scoreboard(self) -> Scoreboard:
        task = self._model.settings.task
        if task == "regression":
            return RegressionScoreboard(self._settings)
        if self._settings.tolerance is not None:
            raise UsageError("--tolerance measures a regression's errors; it means nothing to a classifier")
        return ClassificationScoreboard(self._settings, task == "binary")


def _estimates(said: Predictions) -> Floats:
    said.values[: said.uninformed] = math.nan
    return said.values


def _estimated(predictions: Floats, every: bool = False) -> slice | Integers:
    """The rows that have a value in their first column, or in `every` one."""
    lacking = np.isnan(predictions if every else predictions[:, :1])
    if not predictions.shape[1]:
        return np.empty(0, np.int64)
    return np.flatnonzero(~lacking.any(axis=1)) if lacking.any() else slice(None)
