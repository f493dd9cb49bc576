"""Scores that sort the predictions, and so need each event rather than sums."""

import numpy as np
from numpy.typing import NDArray

from streamreg.metrics.totals import ratio
from streamreg_base.rows import Floats

BINS = 10


def areas(scores: Floats, actual: NDArray[np.bool_], weights: Floats) -> tuple[float | None, float | None]:
    """Under the ROC curve, and under that of precision and recall.

    The first is the chance that a positive scores above a negative, a tie counting half. The second is the average
    precision: the mean, over the positives, of the precision among the events that score at least as high.
    """
    _, rank = np.unique(-scores, return_inverse=True)
    positives, negatives = (np.bincount(rank, weights * own).astype(np.float64) for own in (actual, ~actual))
    found, mistaken, has_any = positives.cumsum(), negatives.cumsum(), positives > 0
    roc = ratio(np.sum(negatives * (found - positives / 2)), positives.sum() * negatives.sum())
    precisions = found[has_any] / (found + mistaken)[has_any]
    return roc, ratio(np.sum(positives[has_any] * precisions), positives.sum())


def reliability(predicted: Floats, observed: Floats, weights: Floats) -> list[dict[str, float]]:
    """The means of both in each tenth of the events, from the lowest predictions up. Ties share a row."""
    counted = (weights > 0) & ~np.isnan(predicted)
    predicted, observed, weights = predicted[counted], observed[counted], weights[counted]
    if not len(weights):
        return []
    bins = np.searchsorted(np.percentile(predicted, np.linspace(0, 1, BINS + 1)[1:-1] * 100), predicted)
    sums = [np.bincount(bins, own).tolist() for own in (None, weights, weights * predicted, weights * observed)]
    return [
        {"events": events, "weight": weight, "predicted": said / weight, "observed": seen / weight}
        for events, weight, said, seen in zip(*sums, strict=True)
        if events
    ]
