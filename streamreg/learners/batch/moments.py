"""The first pass: what standardises each feature, and how much evidence there is of it."""

import numpy as np

from streamreg.learners.batch.matrix import Part
from streamreg.learners.batch.spill import Spill
from streamreg.learners.losses import MAX_LOG
from streamreg.learners.settings import ModelSettings
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats, Shape

COUNT, WEIGHT, MEAN, VARIANCE = range(4)


def labels_of(targets: Floats, settings: ModelSettings) -> Floats:
    """The targets as the loss sees them."""
    return np.log(targets) if settings.link == "log-label" else targets


class Moments:
    """Means are weighted. An event without weight counts for nothing. A term's scale is its largest magnitude."""

    def __init__(self, spill: Spill, shape: Shape, settings: ModelSettings) -> None:
        whole, *others = spill.striped(lambda indexes: _PartialMoments(spill, indexes, shape, settings))
        for other in others:
            whole.merge(other)
        columns, target, self.weighted = whole.columns, whole.target, whole.weighted
        self.term_counts, self.term_scales = whole.terms
        self.class_counts, self.class_weights = whole.classes
        self.column_counts, self.means, self.deviations = columns[COUNT], columns[MEAN], np.sqrt(columns[VARIANCE])
        self.events, self.weight, _, self.label_variance = map(float, target[:, 0])
        net = target[:, 0 if settings.link == "log" else -1]
        self.target_mean, self.target_deviation = float(net[MEAN]), float(net[VARIANCE]) ** 0.5
        """As an online learner keeps them: of the labels less their offsets, except under a log link."""
        self.typical_offset = float(target[MEAN, 1]) if spill.has_offsets else 0.0
        """Their mean; under a log link, the logarithm of the mean exposure."""
        if spill.has_offsets and settings.link == "log":
            self.typical_offset = float(np.log(self.typical_offset))


class _PartialMoments:
    """The moments of some of the blocks."""

    def __init__(self, spill: Spill, indexes: range, shape: Shape, settings: ModelSettings) -> None:
        self.columns, self.target = np.zeros((4, shape.columns)), np.zeros((4, 3 if spill.has_offsets else 1))
        """`target` has the labels; with offsets also those (or their exponentials), and the labels less them."""
        self.terms, self.classes = np.zeros((2, shape.terms)), np.zeros((2, shape.classes))
        self.weighted = False
        for index in indexes:
            self._add(spill.read(index), settings)

    def _add(self, part: Part, settings: ModelSettings) -> None:
        rows, targets, weights, offsets = part
        self.weighted |= bool((weights != 1).any())
        _observe(rows.numbers, weights, self.columns)
        by_event = [labels := labels_of(targets, settings)]
        if offsets is not None:
            by_event += [np.exp(np.clip(offsets, -MAX_LOG, MAX_LOG)) if settings.link == "log" else offsets]
            by_event += [labels - offsets]
        _observe(np.column_stack(by_event), weights, self.target)
        if len(rows.slots):
            counted = np.repeat(np.sign(weights), np.diff(rows.starts))
            np.add.at(self.terms[0], rows.slots, counted)
            np.maximum.at(self.terms[1], rows.slots, counted * np.abs(rows.values))
        if count := self.classes.shape[1]:
            self.classes += [np.bincount(targets.astype(np.int64), own, count) for own in (np.sign(weights), weights)]

    def merge(self, other: "_PartialMoments") -> None:
        self.weighted |= other.weighted
        self.classes += other.classes
        self.terms[:] = self.terms[0] + other.terms[0], np.maximum(self.terms[1], other.terms[1])
        for own, more in ((self.columns, other.columns), (self.target, other.target)):
            own[:MEAN] += more[:MEAN]
            share = np.divide(more[WEIGHT], own[WEIGHT], out=np.zeros(own.shape[1]), where=own[WEIGHT] > 0)
            distance = more[MEAN] - own[MEAN]
            own[MEAN] += share * distance
            own[VARIANCE] = (1 - share) * (own[VARIANCE] + share * distance**2) + share * more[VARIANCE]


def inverse(values: Floats) -> Floats:
    """1 / values, with 0 for 0."""
    return np.asarray(np.divide(1, values, out=np.zeros(values.shape), where=values > 0))


@compiled
def _observe(numbers: Floats, weights: Floats, moments: Floats) -> None:
    """Welford's update (1962), which keeps its digits beside a large mean and gives a constant no variance."""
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
