"""Learners that predict with one θ: reading it out, and starting from a given one."""

import math
from abc import abstractmethod

import numpy as np

from streamreg.kernels import layout as at
from streamreg.kernels.losses import LOSSES
from streamreg.kernels.penalties import shrink, shrinkage, typical_curvature
from streamreg.kernels.rows import Floats
from streamreg.kernels.scaling import LONGEST_REVIEW, REACH_IN_SCALES, TINY, scale_of
from streamreg.models.contract import Coefficients, Summary
from streamreg.models.looped import LoopedLearner

RANDOM_DEVIATION = 0.01
"""Of a random starting weight, standardised."""
DEVIATION_PER_MEAN_ERROR = math.sqrt(math.pi / 2)
ERRORS = slice(at.ERRORS_SEEN, at.GRADIENT_SCALE + 1)


def within(array: Floats, limit: float) -> bool:
    """Whether every item is a number within ± limit. It copies nothing."""
    return bool(-limit <= array.min(initial=0) and array.max(initial=0) <= limit)


class HyperplaneLearner(LoopedLearner):
    """Arrays named `by_column` are outputs by positions, the intercept first; `by_term` are slots by outputs."""

    _lanes: int
    """The weights at the start of each cell."""

    @abstractmethod
    def _mix(self, cells: Floats) -> Floats:
        """The one free value of each cell."""

    @abstractmethod
    def _take_evidence(self) -> None:
        """Be as sure of the weights as the counts in the statistics warrant."""

    def _stiffness(self, cells: Floats, rarity: Floats) -> Floats | float:
        return typical_curvature(self.settings.task)

    def _cells(self) -> tuple[Floats, Floats]:
        arrays = self._in_use()
        return arrays["weights"], arrays["term_weights"]

    def _sizes(self) -> tuple[Floats, Floats]:
        """What standardises a weight: each position's deviation, and each term's scale."""
        arrays = self._in_use()
        return arrays["statistics"][at.DEVIATION], arrays["term_statistics"][:, at.TERM_SCALE, None]

    def _shrinkages(self) -> list[tuple[Floats, Floats]]:
        header, counts = self._block.header, self._block.term_statistics[: self.terms, at.TERM_COUNT, None]
        rarities = np.minimum(np.arange(self.columns + 1.0), 1), header[at.EVENTS] / np.maximum(counts, 1)
        sizes = self._sizes() if self.settings.standardise else (1.0, 1.0)
        with np.errstate(over="ignore"):
            return [
                shrinkage(self._options, header, size, rarity, self._stiffness(cells, rarity))
                for cells, size, rarity in zip(self._cells(), sizes, rarities, strict=True)
            ]

    def _theta(self) -> list[Floats]:
        """`by_column` and `by_term`."""
        self._guard()
        free = [self._mix(cells) for cells in self._cells()]
        if self._penalised:
            return [shrink(u, *s) for u, s in zip(free, self._shrinkages(), strict=True)]
        if self.outputs > 1:  # What all classes share means nothing.
            return [part - part.mean(axis, keepdims=True) for axis, part in enumerate(free)]
        return free

    def _unit(self) -> float:
        """The size of a typical margin."""
        in_labels_units = self.settings.link in ("identity", "log-label")
        return float(self._block.statistics[at.DEVIATION, 0]) if in_labels_units else 1.0

    def coefficients(self) -> Coefficients:
        (by_column, by_term), means = self._theta(), self.column_moments()[0]
        intercept = self._block.header[at.OFFSET] + by_column[:, 0]
        if self.settings.standardise:
            intercept -= by_column[:, 1:] @ means
        return Coefficients(intercept, by_column[:, 1:].T.copy(), by_term, means)

    def standardised_weights(self) -> tuple[Floats, Floats]:
        (by_column, by_term), (deviations, scales), unit = self._theta(), self._sizes(), self._unit() or 1.0
        return (by_column * (deviations / unit))[:, 1:].T.copy(), by_term * (scales / unit)

    def summary(self) -> Summary:
        arrays = self._in_use()
        header, statistics, terms = arrays["header"], arrays["statistics"], arrays["term_statistics"]
        classes = {"regression": 0, "binary": 2}.get(self.settings.task, self.classes)
        return Summary(
            coefficients=self.coefficients(),
            deviations=statistics[at.DEVIATION, 1:].copy(),
            column_evidence=statistics[at.COUNT, 1:].copy(),
            term_scales=terms[:, at.TERM_SCALE].copy(),
            term_evidence=terms[:, at.TERM_COUNT].copy(),
            class_evidence=arrays["class_counts"][:classes] * (header[at.EVENTS] / max(header[at.CLASS_TOTAL], 1)),
            target_mean=float(statistics[at.MEAN, 0]),
            target_deviation=float(statistics[at.DEVIATION, 0]),
            residual_deviation=float(header[at.MEAN_ERROR] * DEVIATION_PER_MEAN_ERROR),
            evidence=float(header[at.EVENTS]),
        )

    def load_coefficients(self, summary: Summary) -> None:
        intercept, columns, terms, means = summary.coefficients
        self.reserve(len(columns), len(terms), len(summary.class_evidence))
        self._adopt(self._new_block(self._block.capacity))
        terms = terms[: self.terms]
        self._load_statistics(summary)
        at_centre = intercept + means @ columns if self.settings.standardise else intercept
        if self.settings.task == "regression" and summary.evidence:
            self._load_errors(summary)
            self._block.header[[at.OFFSET, at.ANCHORED]] = at_centre[0], 1.0
        self._take_evidence()
        given = np.vstack([at_centre - self._block.header[at.OFFSET], columns]).T, terms
        for cells, part, (threshold, factor) in zip(self._cells(), given, self._shrinkages(), strict=True):
            theta = np.zeros(cells.shape[:2])
            theta[: part.shape[0], : part.shape[1]] = part
            cells[..., : self._lanes] = (theta / factor + np.sign(theta) * threshold)[..., None]

    def _load_statistics(self, summary: Summary) -> None:
        block, labels = self._block, summary.evidence * (self.settings.task == "regression")
        s = block.statistics[:, : len(summary.deviations) + 1]
        s[at.COUNT] = labels, *summary.column_evidence
        s[at.MEAN] = s[at.LAST] = summary.target_mean, *summary.coefficients.fill
        s[at.DEVIATION] = summary.target_deviation, *summary.deviations
        s[at.VARIANCE], s[at.REACH] = s[at.DEVIATION] ** 2, s[at.DEVIATION] * REACH_IN_SCALES
        np.divide(1.0, s[at.DEVIATION], out=s[at.INVERSE], where=s[at.DEVIATION] > TINY)
        s[at.WIDEST], s[[at.REVIEWED, at.PEAK]] = 4 * s[at.DEVIATION], s[at.DEVIATION]
        s[at.CHANGES] = s[at.COUNT] * (s[at.DEVIATION] > 0)
        s[at.DUE] = s[at.CHANGES] + np.clip(s[at.CHANGES], s[at.DUE], LONGEST_REVIEW)
        by_term = block.term_statistics[: min(len(summary.term_scales), self.terms)]
        by_term[:, at.TERM_COUNT] = summary.term_evidence[: self.terms]
        by_term[:, at.TERM_SCALE] = summary.term_scales[: self.terms]
        block.class_counts[: len(summary.class_evidence)] = summary.class_evidence
        block.header[[at.EVENTS, at.CLASS_TOTAL]] = summary.evidence, summary.class_evidence.sum()

    def _load_errors(self, summary: Summary) -> None:
        """Start the running errors as if every error had been the typical one."""
        header, loss = self._block.header, LOSSES[self.settings.loss_name]
        error, mean = max(summary.residual_deviation / DEVIATION_PER_MEAN_ERROR, TINY), max(summary.target_mean, TINY)
        margin, labels = (math.log(mean), [mean + error]) if loss.link == "log" else (0.0, [-error, error])
        value, gradient, curvature = loss.derivatives(margin, np.array(labels), self.settings.loss_parameter)
        slope = max(float(np.mean(curvature if loss.link == "log" else abs(gradient))), TINY)
        header[[at.ERRORS_SEEN, at.ERROR_REACH]] = summary.evidence, 4 * summary.residual_deviation
        header[[at.MEAN_ERROR, at.MEAN_LOSS, at.MEAN_SLOPE]] = error, max(float(np.mean(value)), TINY**2), slope
        if self.settings.standardise:
            header[at.GRADIENT_SCALE] = (1.0 if loss.link == "log" else error) / slope

    def _restart_column(self, j: int, need: float, shift: float) -> None:
        weights = self._block.weights[: self.outputs, :, : self._lanes]
        if need == at.FIRST_SCALED:
            scale = scale_of(*self._block.statistics[[at.DEVIATION, at.REACH], j])
            size = self._unit() / scale if self.settings.standardise else 1.0
            draws = np.random.default_rng([self.settings.seed, j]).normal(size=(self.outputs, 1))
            weights[:, j] += RANDOM_DEVIATION * size * draws
        elif shift and self.settings.standardise:
            theta = weights[:, j]
            if self._penalised:
                theta = self._theta()[0][:, j, None]
            weights[:, 0] += theta * shift

    def _restart_target(self, middle: float, span: float) -> None:
        """Errors larger than the labels' whole range show that θ was fitted to wild labels: forget it."""
        old = self._block
        if old.header[at.MEAN_ERROR] > span and self.settings.standardise:
            new = self._new_block(old.capacity)
            new.statistics[:] = old.statistics
            new.term_statistics[: self.terms, :2] = old.term_statistics[: self.terms, :2]
            kept = [at.EVENTS, at.WEIGHTS_SEEN, at.MEAN_WEIGHT, at.ANCHORED]
            new.header[kept] = old.header[kept]
            new.header[at.OFFSET] = math.log(max(middle, TINY)) if self.settings.link == "log" else middle
            self._adopt(new)
