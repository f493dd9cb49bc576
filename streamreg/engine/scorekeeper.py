"""Scores each learner's predictions when their labels come, and decides which learner's are served."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.optional_scores import OptionalScores
from streamreg.engine.promotion import PromotionTest, job_losses
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.columns import Identifiers, category_span
from streamreg.learners.contract import LASTING
from streamreg.learners.per_key.state import slot_of
from streamreg.metrics.baselines import Baselines
from streamreg.metrics.classification import ClassificationScoreboard
from streamreg.metrics.regression import RegressionScoreboard
from streamreg.metrics.scoreboard import Numbering, Scoreboard
from streamreg.metrics.segments import SegmentValues
from streamreg.metrics.settings import MetricSettings
from streamreg.metrics.window import Window
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model
from streamreg.models.predictions import Predictions, flagged
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import Floats, Integers

if TYPE_CHECKING:  # Most jobs have none of these, and start sooner without them.
    from streamreg.engine.join.notes import Notes
    from streamreg.engine.score_columns import ScoreCells, ScoreColumns

log = logging.getLogger(__name__)

SERVED = ""
"""The name of the predictions that were served, whichever learner made them."""
BASELINES = "the baselines"
"""It has a space, so that no learner can have the same name."""

Chosen = slice | Integers


class Served(NamedTuple):
    values: Floats
    """For each step. NaN is no estimate."""
    flags: NDArray[np.int32]
    losses: Floats
    """For each step that was scored."""


class Scorekeeper:
    def __init__(
        self, model: Model, settings: MetricSettings, auto_promote: bool = False, window: Window | None = None
    ) -> None:
        """A `window` takes the place of the usual one, for the predictions that are served."""
        self._model, self._settings = model, settings
        _check(settings, model.settings.task)
        self.columns: ScoreColumns | None = None
        if settings.segment or settings.baseline is not None:
            from streamreg.engine import score_columns

            self.columns = score_columns.ScoreColumns(settings, model.encoder.roles)
        self.segments = {name: SegmentValues(name, settings.max_segments) for name in settings.segment}
        self._optional = OptionalScores(model.settings, has_baseline=False)
        self._served_optional = OptionalScores(model.settings, has_baseline=settings.baseline is not None)
        contenders = list(model.learners) if len(model.learners) > 1 else []
        self.live = {SERVED: self._scoreboard(self._served_optional, settings.segment, window)}
        self.live |= {name: self._scoreboard(self._optional) for name in contenders}
        self.lasting = {name: self._scoreboard(self._optional) for name in model.learners}
        """Of each learner's lasting θ, on events that it had not seen."""
        self._boards = self.live | {f"{name} lasting": board for name, board in self.lasting.items()}
        self.baselines = Baselines(model.encoder.classifies)
        model.report_kept_keys(self.baselines.keep_keys)
        self._others: dict[str, Baselines | SegmentValues] = {BASELINES: self.baselines}
        self._others |= {_segment_name(column): values for column, values in self.segments.items()}
        self.promotion_test = PromotionTest(contenders) if auto_promote and contenders else None
        self.promotions = 0
        self.keep_beside: Callable[[Mapping[str, Floats]], None] = lambda _: None
        """Is given the segments and the `--baseline` of each batch's labelled events, since `fit` scores them later."""

    @property
    def note_names(self) -> set[str]:
        """The names of the notes that scoring holds with each waiting event."""
        return {SERVED, self._baseline_name, *self._others}

    def state(self) -> dict[str, Any]:
        return {name: part.state() for name, part in (*self._boards.items(), *self._others.items())}

    def state_without_scores(self) -> dict[str, Any]:
        """The segments' numbers, which held events refer to."""
        return {_segment_name(column): values.state() for column, values in self.segments.items()}

    def restore(self, state: dict[str, Any], has_other_baseline: bool = False) -> None:
        for name in self._boards.keys() & state.keys():
            self._boards[name].restore(state[name], self._served_optional.of_baseline * has_other_baseline)
        for name in self._others.keys() & state.keys():
            self._others[name].restore(state[name])

    def fork(self) -> dict[str, Any]:
        """The state that a worker starts a round with."""
        return self.changes() | {name: board.fork() for name, board in self._boards.items()}

    def follow(self, earlier: "Scorekeeper", notes: "Notes | None") -> None:
        """For a worker that has restored a fork: keep its keys' baselines, and its held events in their segments."""
        self.baselines.take_keys(earlier.baselines)
        for column, values in self.segments.items() if notes else ():
            assert notes
            notes.renumber(_segment_name(column), values.merge(earlier.segments[column].state()))

    def changes(self) -> dict[str, Any]:
        """What `merge` needs of a worker. The keys' baselines stay there."""
        parts = (*self._boards.items(), *self._others.items())
        return {name: self.baselines.of_all() if name == BASELINES else part.state() for name, part in parts}

    def merge(self, states: Sequence[dict[str, Any]], classes: Sequence[Integers]) -> None:
        """`classes` has each worker's `Places.classes`."""
        numberings = [
            Numbering(own, {name: values.merge(state[_segment_name(name)]) for name, values in self.segments.items()})
            for state, own in zip(states, classes, strict=True)
        ]
        for name, board in self._boards.items():
            board.merge([state[name] for state in states], numberings)
        self.baselines.merge([state[BASELINES] for state in states], classes)

    def serve(self, name: str) -> None:
        log.warning("Model %s now serves in place of %s.", quoted(name), quoted(self._model.serving))
        self._model.serving = name
        self.promotions += 1

    def score(
        self,
        batch: EncodedBatch,
        said: Mapping[str, Predictions],
        notes: "Notes | None" = None,
        cells: "ScoreCells | None" = None,
        beside: Mapping[str, Floats] = {},
    ) -> Served:
        """A late label is scored on what the `notes` hold of its event. What was no estimate is not scored.

        To score events a second time, give what `keep_beside` got for them as `beside`, in place of their `cells`.
        """
        model, is_labelled = self._model, batch.targets == batch.targets
        labelled = slice(None) if is_labelled.all() else np.flatnonzero(is_labelled)
        targets, weights, cut = batch.targets[labelled], batch.weights[labelled], model.cut(batch.labels)
        key_slots, naive = said[model.serving].key_slots, self._naive(batch, said[model.serving], notes)

        def score_on(board: Scoreboard, predictions: Floats, rows: Chosen) -> None:
            optional = self._optional.of(predictions, targets[rows])
            board.score(predictions, targets[rows], weights[rows], naive[rows], cut, optional)

        def as_first_made(name: str, values: Floats) -> Floats:
            return (notes.recall(name, values) if notes else values)[labelled]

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
        estimates = made[rows := _estimated(made)]
        if cells:
            beside = {name: as_first_made(name, own[:, None])[:, 0] for name, own in self._beside(batch, cells).items()}
            self.keep_beside(beside)
        chosen = {name: own[rows] for name, own in beside.items()}
        whose = model.encoder.classes.lagged if self.columns and self.columns.looks_back_at_target else None
        optional = self._served_optional.of(estimates, targets[rows], chosen.pop(self._baseline_name, None), whose)
        segments = [np.fmax(own, -1).astype(np.int64) for own in chosen.values()]
        losses = self.live[SERVED].score(estimates, targets[rows], weights[rows], naive[rows], cut, optional, segments)
        if model.keys and key_slots is not None:
            model.keys.directory.note_losses(key_slots[labelled][rows], weights[rows] > 0, losses)
        return Served(served, flags, losses[0])

    @property
    def _baseline_name(self) -> str:
        return f"the baseline {self._settings.baseline}"

    def _beside(self, batch: EncodedBatch, cells: "ScoreCells") -> dict[str, Floats]:
        """By the name of its notes, each step's segments and baseline. NaN for a step that is only a late label."""
        assert self.columns
        steps, rows = cells.rows_of(batch.index)
        found: dict[str, Floats | Integers] = {
            _segment_name(column): values.number(own.keys[rows], functools.partial(_spelling, own, rows))
            for (column, values), own in zip(self.segments.items(), cells.segments, strict=True)
        }
        if self.columns.lookback:
            found[self._baseline_name] = batch.rows.numbers[steps, self._model.encoder.columns[self.columns.lookback]]
        elif cells.baseline is not None:
            found[self._baseline_name] = cells.baseline[rows]
        by_step = np.full((len(found), len(batch.index)), math.nan)
        for own, values in zip(by_step, found.values(), strict=True):
            own[steps] = values
        return dict(zip(found, by_step, strict=True))

    def _naive(self, batch: EncodedBatch, said: Predictions, notes: "Notes | None") -> Floats:
        baselines = self.baselines
        baselines.reserve(batch.shape.classes)
        memos = notes.memos(BASELINES, baselines.memo_size) if notes else None
        if said.key_slots is None or not isinstance(batch, KeyedBatch):
            return baselines.forecast(batch.targets, batch.weights, memos=memos)
        return baselines.forecast(batch.targets, batch.weights, slot_of(said.key_slots), batch.tags[:, 0].copy(), memos)

    def _promotions(
        self, predictions: list[Floats], targets: Floats, weights: Floats, naive: Floats
    ) -> list[tuple[int, str]]:
        """Each promotion's labelled event and winner. Only events that every learner estimated count."""
        if not self.promotion_test:
            return []
        rows = np.arange(len(targets))[_estimated(np.hstack([own[:, :1] for own in predictions]), every=True)]
        if not len(rows):
            return []
        settings = self._model.settings
        losses = np.column_stack([job_losses(settings, own[rows], targets[rows], naive[rows]) for own in predictions])
        promotions = self.promotion_test.judge(losses * weights[rows, None], self._model.serving)
        return [(int(rows[count - 1]), name) for count, name in promotions]

    def _scoreboard(
        self, optional: OptionalScores, columns: Sequence[str] = (), window: Window | None = None
    ) -> Scoreboard:
        if (task := self._model.settings.task) == "regression":
            return RegressionScoreboard(self._settings, optional.names, columns, window)
        return ClassificationScoreboard(self._settings, task == "binary", optional.names, columns, window)


def _check(settings: MetricSettings, task: str) -> None:
    if task != "regression" and settings.tolerance is not None:
        raise UsageError("--tolerance measures a regression's errors; it means nothing to a classifier")
    if task == "multiclass" and settings.baseline is not None:
        raise UsageError("--baseline does not go with --model softmax: one column cannot give each class a probability")


def _segment_name(column: str) -> str:
    return f"the segment {column}"


def _spelling(values: Identifiers, rows: Integers, at: int) -> str:
    """7.0 is shown as 7, as it would be from a typed format."""
    data, offsets = values.texts
    start, end = category_span(data, int(offsets[rows[at]]), int(offsets[rows[at] + 1]))
    return data[start:end].tobytes().decode(errors="replace")


def _estimates(said: Predictions) -> Floats:
    said.values[: said.uninformed] = math.nan
    return said.values


def _estimated(predictions: Floats, every: bool = False) -> Chosen:
    """The rows that have a value in their first column, or in `every` one."""
    if not predictions.shape[1]:
        return np.empty(0, np.int64)
    lacking = np.isnan(predictions).any(axis=1) if every else np.isnan(predictions[:, 0])
    return np.flatnonzero(~lacking) if lacking.any() else slice(None)
