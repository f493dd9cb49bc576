"""A linear model's θ, and what one learner hands to another to start it from that θ."""

from typing import NamedTuple

import numpy as np

from streamreg_base.rows import Floats, Integers


class Coefficients(NamedTuple):
    """θ in the input's units: margin = intercept + numbers @ columns + Σ value · terms[slot]."""

    intercept: Floats
    """One per output. Regression and binary models have one output, a multiclass model one per class."""
    columns: Floats
    """Columns by outputs."""
    terms: Floats
    """Slots by outputs. Later slots have no weight: see `Learner.reserve`."""
    fill: Floats
    """What a missing number stands for, per column: its running mean."""


class Summary(NamedTuple):
    """What one learner can hand to another, whatever their settings."""

    coefficients: Coefficients
    deviations: Floats
    """Each column's standard deviation."""
    column_evidence: Floats
    """The number of events in which each column had a value. 0 is a column never seen."""
    term_scales: Floats
    """The typical magnitude of each term's values: 1 for a category."""
    term_evidence: Floats
    """The number of events in which each term appeared."""
    class_evidence: Floats
    """The number of events of each class: two for a binary model, none for regression."""
    target_mean: float
    target_deviation: float
    """Of the labels of a regression, and of their logarithms for a log-linear model."""
    residual_deviation: float
    """The typical error of a regression, in the same units."""
    evidence: float
    """The number of events learned."""

    def take(self, columns: Integers, slots: Integers, classes: Integers | None = None) -> "Summary":
        """The summary whose column j is this one's `columns[j]`, and so on. Index -1 makes one that was never seen.

        A column that is left out counts as missing from then on, so its mean's share moves into the intercept.
        `classes` is for classifiers; [1, 0] swaps the two of a binary model.
        """
        intercept, by_column, by_term, fill = self.coefficients
        dropped = np.setdiff1d(np.arange(len(fill)), columns)
        intercept = intercept + fill[dropped] @ by_column[dropped]
        weights = [intercept, _pick(by_column, columns), _pick(by_term, slots)]
        class_evidence = self.class_evidence
        if classes is not None:
            if len(class_evidence) > len(intercept):
                swapped = classes[0] == 1 or (len(classes) > 1 and classes[1] == 0)
                weights = [-part if swapped else part for part in weights]
                class_evidence = class_evidence[::-1] if swapped else class_evidence
            else:
                weights = [_pick(part.T, classes).T for part in weights]
                class_evidence = _pick(class_evidence, classes)
        return self._replace(
            coefficients=Coefficients(weights[0], weights[1], weights[2], _pick(fill, columns)),
            deviations=_pick(self.deviations, columns),
            column_evidence=_pick(self.column_evidence, columns),
            term_scales=_pick(self.term_scales, slots),
            term_evidence=_pick(self.term_evidence, slots),
            class_evidence=class_evidence,
        )


def _pick(values: Floats, indices: Integers) -> Floats:
    """Rows by index, with zeros for -1 and past the end."""
    return np.concatenate([values, np.zeros((1, *values.shape[1:]))])[np.minimum(indices, len(values))]
