"""The result of a batch fit, by name."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.engine.snapshot import Snapshot
from streamreg.learners.batch.solve import Solution
from streamreg.learners.losses import LOSSES
from streamreg.metrics.totals import ratio
from streamreg.models.weights import feature_names
from streamreg_base.errors import listing

log = logging.getLogger(__name__)

_MAX_LOG_ODDS = 700.0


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
