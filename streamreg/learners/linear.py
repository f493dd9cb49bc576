"""Online learners that predict with one θ: reading it out, and starting from a given one."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.learners.averaging import average, changes_since
from streamreg.learners.coefficients import Coefficients, Summary
from streamreg.learners.contract import Linear, Mergeable, Places, State
from streamreg.learners.influence import ERROR_FIELDS
from streamreg.learners.losses import LOSSES, exponential
from streamreg.learners.online import OnlineLearner
from streamreg.learners.penalties import shrink, shrinkage, typical_curvature
from streamreg.learners.review import COLLAPSED, FIRST_SCALED, ReviewState
from streamreg.learners.scaling import LONGEST_REVIEW, REACH_IN_SCALES, TINY, ScalingState, scale_of
from streamreg_base.rows import Floats

RANDOM_DEVIATION = 0.01
"""Of a random starting weight, standardised."""
DEVIATION_PER_MEAN_ERROR = math.sqrt(math.pi / 2)
_INPUT_STATISTICS = (
    *(name for name in ScalingState.stored_fields() if name != "origin"),
    *("widest_range", "reviewed_deviation", "frame_mean", "frame_inverse_scale", "weights_seen", "mean_weight"),
)


class LinearLearner(OnlineLearner, Linear, Mergeable):
    """Arrays named `by_column` are outputs by positions, the intercept first; `by_term` are slots by outputs."""

    struct: Any

    @abstractmethod
    def _take_evidence(self) -> None:
        """Be as sure of the weights as the counts in the statistics warrant."""

    def _configure(self) -> None:
        self.struct.l1, self.struct.l2 = self.settings.penalties

    def _free_values(self) -> list[Floats]:
        """`by_column` and `by_term`, before any penalty shrinks them."""
        return [self.struct.weights.copy(), self.struct.term_weights.copy()]

    def _stiffnesses(self, rarities: Sequence[Floats]) -> Sequence[Floats | float]:
        """`by_column` and `by_term`."""
        return [typical_curvature(self.settings.task)] * 2

    def _sizes(self) -> tuple[Floats, Floats]:
        """What standardises a weight: each position's deviation, and each term's scale."""
        return self.struct.deviation, self.struct.term_scale[:, None]

    def _shrinkages(self) -> list[tuple[Floats, Floats]]:
        s = self.struct
        rarities = np.minimum(np.arange(self.columns + 1.0), 1), s.events / np.maximum(s.term_count[:, None], 1)
        sizes = self._sizes() if self.settings.standardise else (1.0, 1.0)
        with np.errstate(over="ignore"):
            return [shrinkage(s, *own) for own in zip(sizes, rarities, self._stiffnesses(rarities), strict=True)]

    def _theta(self) -> list[Floats]:
        """`by_column` and `by_term`."""
        self._guard()
        free = self._free_values()
        if self.recipe.penalised:
            return [shrink(u, *s) for u, s in zip(free, self._shrinkages(), strict=True)]
        if self.outputs > 1:  # What all classes share means nothing.
            return [part - part.mean(axis, keepdims=True) for axis, part in enumerate(free)]
        return free

    def _unit(self) -> float:
        """The size of a typical margin."""
        return float(self.struct.deviation[0]) if self.settings.link in ("identity", "log-label") else 1.0

    def coefficients(self) -> Coefficients:
        (by_column, by_term), means = self._theta(), self.column_moments()[0]
        intercept = self.struct.origin + by_column[:, 0]
        if self.settings.standardise:
            intercept -= by_column[:, 1:] @ means
        return Coefficients(intercept, by_column[:, 1:].T.copy(), by_term, means)

    def standardised(self, theta: Coefficients) -> tuple[Floats, Floats]:
        (deviations, scales), unit = self._sizes(), self._unit() or 1.0
        return theta.columns * (deviations[1:, None] / unit), theta.terms * (scales / unit)

    def summary(self) -> Summary:
        s, classes = self.struct, {"regression": 0, "binary": 2}.get(self.settings.task, self.classes)
        return Summary(
            coefficients=self.coefficients(),
            deviations=s.deviation[1:].copy(),
            column_evidence=s.count[1:].copy(),
            term_scales=s.term_scale.copy(),
            term_evidence=s.term_count.copy(),
            class_evidence=s.class_counts[:classes] * (s.events / max(s.class_total, 1)),
            target_mean=float(s.mean[0]),
            target_deviation=float(s.deviation[0]),
            residual_deviation=s.mean_error * DEVIATION_PER_MEAN_ERROR,
            evidence=s.events,
        )

    def load_coefficients(self, summary: Summary) -> None:
        s, (intercept, columns, terms, means) = self.struct, summary.coefficients
        self.reserve(len(columns), len(terms), len(summary.class_evidence))
        self._start_again()
        _load_statistics(s, summary, self.settings.task == "regression")
        at_centre = intercept + means @ columns if self.settings.standardise else intercept
        if self.settings.task == "regression" and summary.evidence:
            self._load_errors(summary)
            s.origin, s.has_origin = at_centre[0], True
            if self.settings.link == "log":  # Such labels are skewed, so θ knows their reach better than their spread.
                reach = 4 * np.linalg.norm(columns[:, 0] * summary.deviations) + np.abs(terms).max(initial=0)
                typical = exponential(s.origin)  # It tells the size of any offsets.
                scaled = s.highest_label * max(typical / max(s.mean[0], TINY), 1.0)
                s.highest_label = max(scaled, exponential(s.origin + reach))
        self._take_evidence()
        given = np.vstack([at_centre - s.origin, columns]).T, terms[: self.terms]
        for weights, part, (threshold, factor) in zip(
            (s.weights, s.term_weights), given, self._shrinkages(), strict=True
        ):
            theta = np.zeros(weights.shape[:2])
            theta[: part.shape[0], : part.shape[1]] = part
            weights.T[...] = (theta / factor + np.sign(theta) * threshold).T  # The same in every lane.

    def _load_errors(self, summary: Summary) -> None:
        """Start the running errors as if every error had been the typical one."""
        s, loss = self.struct, LOSSES[self.settings.loss_name]
        error, mean = max(summary.residual_deviation / DEVIATION_PER_MEAN_ERROR, TINY), max(summary.target_mean, TINY)
        margin, labels = (math.log(mean), [mean + error]) if loss.link == "log" else (0.0, [-error, error])
        value, gradient, curvature = loss.derivatives(margin, np.array(labels), self.settings.loss_parameter)
        slope = max(float(np.mean(curvature if loss.link == "log" else abs(gradient))), TINY)
        # The bounds stay off until it learns again, so that a given θ predicts exactly as it did.
        s.lowest_label, s.highest_label = summary.target_mean + np.array([-4, 4]) * summary.target_deviation
        s.bounded_labels, s.lasting_error = summary.evidence // 1, error
        s.label_spread = summary.target_deviation / DEVIATION_PER_MEAN_ERROR
        s.errors_seen, s.error_reach = summary.evidence, 4 * summary.residual_deviation
        s.mean_error, s.mean_loss, s.mean_slope = error, max(float(np.mean(value)), TINY**2), slope
        if self.settings.standardise:
            s.gradient_scale = (1.0 if loss.link == "log" else error) / slope

    def changes_since(self, base: State) -> Any:
        arrays = self.state()["arrays"]
        slopes = self._theta()[0] if self.recipe.penalised else None
        return changes_since(self.struct, arrays, base["arrays"], slopes, self.resets - base["resets"])

    def merge(self, changes: Sequence[Any], places: Sequence[Places]) -> None:
        average(self.struct, changes, places, self.settings.task)
        self.resets += sum(own.resets for own in changes)
        self._after_rewrite()

    def _restart(self, j: int, finding: float) -> None:
        s, mean = self.struct, self.struct.mean[j]
        super()._restart(j, finding)
        s.frozen_events = 0
        if j == 0:
            # Errors larger than the labels' whole range show that θ was fitted to wild labels: forget it.
            if finding == COLLAPSED and s.mean_error > s.reach[0] and self.settings.standardise:
                self._start_again(keep=_INPUT_STATISTICS)
                s.origin = (
                    math.log(max(s.mean[0] / s.mean_exposure, TINY)) if self.settings.link == "log" else s.mean[0]
                )
        elif finding == FIRST_SCALED:
            size = self._unit() / scale_of(s.deviation[j], s.reach[j]) if self.settings.standardise else 1.0
            draws = np.random.default_rng([self.settings.seed, j]).normal(size=self.outputs)
            s.weights[:, j].T[...] += RANDOM_DEVIATION * size * draws
        elif (shift := s.mean[j] - mean) and self.settings.standardise:
            theta = self._theta()[0] if self.recipe.penalised else s.weights
            s.weights[:, 0].T[...] += theta[:, j].T * shift

    def _heal(self, limit: float) -> int:
        """Forget all that was learned but the statistics of the inputs."""
        learned = [name for name in self.struct.stored_fields() if name not in ReviewState.fields]
        return self._reset_unless_within([*learned, *ERROR_FIELDS], limit)


def _load_statistics(s: ReviewState, summary: Summary, has_target: bool) -> None:
    known = slice(len(summary.deviations) + 1)
    s.count[known] = summary.evidence * has_target, *summary.column_evidence
    s.mean[known] = s.last_value[known] = summary.target_mean, *summary.coefficients.fill
    s.deviation[known] = summary.target_deviation, *summary.deviations
    s.variance, s.reach, s.widest_range = s.deviation**2, s.deviation * REACH_IN_SCALES, 4 * s.deviation
    s.reviewed_deviation = s.checked_deviation = s.deviation
    np.divide(1.0, s.deviation, out=s.inverse_scale, where=s.deviation > TINY)
    s.changes = s.count * (s.deviation > 0)
    s.review_due = s.changes + np.clip(s.changes, s.review_due, LONGEST_REVIEW)
    terms = slice(min(len(summary.term_scales), s.terms))
    s.term_count[terms], s.term_scale[terms] = summary.term_evidence[terms], summary.term_scales[terms]
    s.class_counts[: len(summary.class_evidence)] = summary.class_evidence
    s.events, s.class_total = summary.evidence, summary.class_evidence.sum()
