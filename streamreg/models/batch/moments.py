"""The first pass: what standardises each feature, and how much evidence there is of it."""

import numpy as np

from streamreg.features.encoder import Shape
from streamreg.kernels.rows import Floats
from streamreg.models.batch.spill import Spill
from streamreg.models.settings import ModelSettings
from streamreg_connectors.compiled import compiled

COUNT, WEIGHT, MEAN, VARIANCE = range(4)


def labels_of(targets: Floats, settings: ModelSettings) -> Floats:
    """As the loss sees them."""
    return np.log(targets) if settings.link == "log-label" else targets


class Moments:
    """Means are weighted. An event without weight counts for nothing. A term's scale is its largest magnitude."""

    def __init__(self, spill: Spill, shape: Shape, settings: ModelSettings) -> None:
        columns, target = np.zeros((4, shape.columns)), np.zeros((4, 1))
        self.term_counts, self.term_scales = np.zeros((2, shape.terms))
        self.class_counts, self.class_weights = np.zeros((2, shape.classes))
        self.weighted = False
        for rows, targets, weights in spill:
            self.weighted |= bool((weights != 1).any())
            _observe(rows.numbers, weights, columns)
            _observe(labels_of(targets, settings).reshape(-1, 1), weights, target)
            if len(rows.slots):
                counted = np.repeat(np.sign(weights), np.diff(rows.starts))
                np.add.at(self.term_counts, rows.slots, counted)
                np.maximum.at(self.term_scales, rows.slots, counted * np.abs(rows.values))
            if shape.classes:
                classes = targets.astype(np.int64)
                self.class_counts += np.bincount(classes, np.sign(weights), shape.classes)
                self.class_weights += np.bincount(classes, weights, shape.classes)
        self.column_counts, self.means, self.deviations = columns[COUNT], columns[MEAN], np.sqrt(columns[VARIANCE])
        self.events, self.weight, self.target_mean, variance = map(float, target[:, 0])
        self.target_deviation: float = variance**0.5


def inverse(values: Floats) -> Floats:
    """With 0 for 0."""
    return np.asarray(np.divide(1, values, out=np.zeros(values.shape), where=values > 0))


@compiled
def _observe(numbers: Floats, weights: Floats, moments: Floats) -> None:
    """Welford's update, which keeps its digits beside a large mean and gives a constant no variance at all."""
    counts, totals, means, variances = moments[COUNT], moments[WEIGHT], moments[MEAN], moments[VARIANCE]
    for row in range(len(numbers)):
        weight, values = weights[row], numbers[row]
        if weight > 0:
            for j in range(len(values)):
                present = values[j] == values[j]
                counts[j] += 1.0 if present else 0.0
                totals[j] += weight if present else 0.0
                share, distance = (weight / totals[j], values[j] - means[j]) if present else (0.0, 0.0)
                means[j] += share * distance
                variances[j] += share * ((1 - share) * distance * distance - variances[j])
