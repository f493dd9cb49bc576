"""The standard errors of a model's weights, where they apply."""

from typing import Any

import numpy as np

from streamreg.learners.linear import LinearLearner
from streamreg.learners.uncertainty.weights import online_errors
from streamreg.metrics.regression import SQUARED
from streamreg.metrics.scoreboard import Scoreboard
from streamreg.metrics.totals import WEIGHT, ratio
from streamreg.models.model import MAIN, Model
from streamreg.models.weights import by_label, feature_names
from streamreg_base.rows import Floats

_FEWEST_ERRORS = 50


def standard_errors(model: Model, lasting: Scoreboard) -> Floats | None:
    """The intercept and then the features, by outputs. NaN is none. `lasting` has the lasting θ's scores.

    A learner that started from other weights does not know how the events behind those were correlated.
    """
    if model.fit:
        return model.fit["standard_errors"] if _is_as_fitted(model, model.fit) else None
    if model.blank_at.get(model.serving) != 0 or model.trees or not isinstance(model.learner, LinearLearner):
        return None
    variance = _later_variance(lasting) if model.settings.task == "regression" else 1.0
    found = online_errors(model.learner, model.events, variance) if variance else None
    return None if found is None else np.append(found, np.full(model.learner.terms, np.nan))[:, None]


def _is_as_fitted(model: Model, fit: dict[str, Any]) -> bool:
    """Events that wait for their labels teach nothing, but may add or evict features, which renumbers the others."""
    errors, (columns, terms, _) = fit["standard_errors"], model.encoder.shape
    if errors is None or fit["events"] != model.events or model.serving != MAIN:
        return False
    return errors.shape == (1 + columns + terms, model.learner.outputs) and not model.encoder.vocabulary.evictions


def _later_variance(board: Scoreboard) -> float | None:
    """Of the errors in the window, but for the stream's first half, when θ was still far off."""
    records = board.window.rows()
    records = records[max(len(records) - board.events // 2, 0) :]
    if len(records) < _FEWEST_ERRORS:
        return None
    return ratio(float(records[:, SQUARED] @ records[:, WEIGHT]), records[:, WEIGHT].sum())


def errors_by_name(model: Model, errors: Floats | None) -> dict[str, Any]:
    if errors is None:
        return {"intercept_standard_error": None, "standard_errors": None}
    names = feature_names(model, np.arange(len(errors) - 1))
    by_output = [[ratio(error, 1) for error in own] for own in errors.T]
    return {
        "intercept_standard_error": by_label(model, [own[0] for own in by_output]),
        "standard_errors": by_label(model, [dict(zip(names, own[1:], strict=True)) for own in by_output]),
    }
