"""The result of a batch fit, by name."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.engine.snapshot import Snapshot
from streamreg.engine.trainer import Trainer
from streamreg.features.encode.batch import EncodedBatch
from streamreg.learners.batch.solve import Solution
from streamreg.learners.batch.spill import Spill, writing_temporary
from streamreg.learners.contract import Context
from streamreg.learners.losses import LOSSES
from streamreg.metrics.totals import ratio
from streamreg.models.model import Model, Predictions
from streamreg.models.weights import feature_names
from streamreg_base.errors import listing
from streamreg_base.rows import Floats

log = logging.getLogger(__name__)

_MAX_LOG_ODDS, _MOST_ERRORS = 700.0, 100_000


@dataclass(frozen=True)
class Fitted:
    snapshot: Snapshot
    """The fitted model, with its scores on the events that it was fitted to."""
    solution: Solution

    def description(self) -> dict[str, Any]:
        """What `fit --json` prints."""
        description, solution = self.snapshot.description(), self.solution
        description |= {name: getattr(solution, name) for name in ("solver", "converged", "iterations", "passes")}
        description |= {
            "objective": ratio(solution.objective, 1),
            "separable": solution.ridge is not None,
            "added_penalty": solution.ridge,
            "collinear": None if solution.collinear is None else self._names(solution.collinear[1:]),
            **self.sums_of_squares(),
        }
        if self.has_odds:
            description["odds_ratios"] = {name: odds_ratio(own) for name, own in description["weights"].items()}
        return description

    @property
    def has_odds(self) -> bool:
        settings = self.snapshot.model.settings
        return settings.task == "binary" and settings.loss_name == "log"

    def sums_of_squares(self) -> dict[str, float | None]:
        """A log-linear model's are those of ln y."""
        if self.solution.sums_of_squares is None:
            return {}
        rss, tss = self.solution.sums_of_squares
        return {"r2": ratio(tss - rss, tss), "rss": ratio(rss, 1), "tss": ratio(tss, 1)}

    def log_findings(self) -> None:
        """Warn of separable classes, collinear features, too few events, and a solver that did not converge."""
        solution, settings = self.solution, self.snapshot.model.settings
        free = not (any(settings.penalties) or solution.ridge)
        columns, evidence = len(self.snapshot.model.encoder.columns), solution.summary.evidence
        if solution.ridge:
            cause = (
                "Some features have only labels of 0" if settings.task == "regression" else "The classes are separable"
            )
            log.warning(
                "%s, wholly, in part or nearly, so the best weights are infinite. These were fitted with --penalty %g "
                "instead, and have no standard errors. A larger --penalty may predict better.",
                *(cause, solution.ridge),
            )
        if solution.collinear is not None:
            numeric = np.arange(len(solution.collinear) - 1) < columns
            if names := self._names(solution.collinear[1:] & numeric):
                log.warning(
                    "Collinear or constant columns: %s. Many weights fit equally well; these are the smallest, "
                    "once standardised, and have no standard errors.",
                    listing(names),
                )
            if names := self._names(solution.collinear[1:] & ~numeric):
                log.info(
                    "Collinear categories, such as %s. Of the weights that fit equally well these are the smallest, "
                    "so those of a column add up to 0.",
                    listing(names[:3]),
                )
        elif free:
            log.warning(
                "With so many features there is no check for collinear ones, and no standard errors. Where weights fit "
                "equally well these are the first that were reached. A --penalty may predict better."
            )
        if free and columns + len(solution.summary.term_scales) >= evidence:
            log.warning("There are no more events than features, so the scores flatter. Add a --penalty.")
        if not solution.converged:
            log.warning(
                "--solver %s had not converged after %d iterations; these are the best weights that it found. "
                "Raise --max-iterations, or add a --penalty.",
                *(solution.solver, solution.iterations),
            )
        elif not LOSSES[settings.loss_name].smooth and settings.loss_name != "huber":
            log.info("--loss %s has kinks, so these weights are near the best, not exactly it.", settings.loss_name)

    def _names(self, chosen: np.ndarray) -> list[str]:
        return feature_names(self.snapshot.model, np.flatnonzero(chosen))


def odds_ratio(weight: float) -> float | None:
    """None if it is too large to write."""
    return math.exp(weight) if weight < _MAX_LOG_ODDS else None


def calibrate(model: Model, spill: Spill, solution: Solution) -> None:
    """Give the intervals the fit's errors, widened to what new events would have.

    With k weights fitted to n events, that is by n / (n − k), as in generalised cross-validation.
    The errors are shuffled, since the events' order means nothing to a fit.
    """
    intervals, count = model.intervals[model.serving], solution.summary.evidence
    free = min(1 + model.encoder.shape.columns + model.encoder.shape.terms, count / 2)
    random, sample = np.random.default_rng(0), []
    for rows, targets, weights, offsets in spill:
        draws = random.random(len(targets))
        found = np.column_stack([draws, model.learner.predict(rows, Context(offsets)), targets, weights])
        sample.append(found[draws * model.events < _MOST_ERRORS])
    found = np.concatenate(sample)
    _, fitted, targets, weights = found[np.argsort(found[:, 0])].T
    intervals.learn_fitted(fitted, targets, weights, count / (count - free))


class KeptColumns:
    """The segments and the baseline of each event of a spill, in a temporary file of their own."""

    def __init__(self, spill: Spill) -> None:
        self._file, self._names, self._read = spill.new_file(), list[str](), 0

    def append(self, columns: Mapping[str, Floats]) -> None:
        self._names = list(columns)
        with writing_temporary():
            self._file.write(np.column_stack([*columns.values()]).tobytes())
            self._file.flush()

    def next(self, events: int) -> dict[str, Floats]:
        self._file.seek(self._read)
        values = np.frombuffer(self._file.read(8 * events * len(self._names))).reshape(events, len(self._names))
        self._read += values.nbytes
        return dict(zip(self._names, values.T, strict=True))


def score_in_sample(trainer: Trainer, spill: Spill, columns: KeptColumns) -> None:
    """With the predictions of the online learner, so the scores are those of the model that is handed on."""
    model, shape = trainer.model, trainer.model.encoder.shape
    for rows, targets, weights, offsets in spill:
        encoded = EncodedBatch(np.arange(len(targets)), rows, targets, weights, shape, model.labels, offsets)
        said = {model.serving: Predictions.plain(model.predict(encoded))}
        trainer.scores.score(encoded, said, beside=columns.next(len(targets)))
