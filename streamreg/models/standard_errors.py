"""The standard errors of a model's weights, where they apply."""

from typing import Any

import numpy as np

from streamreg.learners.linear import LinearLearner
from streamreg.learners.uncertainty.weights import online_errors
from streamreg.metrics.totals import ratio
from streamreg.models.model import Model
from streamreg.models.weights import by_label, feature_names
from streamreg_base.rows import Floats


def standard_errors(model: Model, variance: float | None = None) -> Floats | None:
    """The intercept and then the features, by outputs. NaN is none. `variance` is that of a regression's errors.

    A learner that started from other weights does not know how the events behind those were correlated.
    """
    if model.fit:
        return model.fit["standard_errors"] if model.fit["events"] == model.events else None
    if model.blank_at.get(model.serving) != 0 or not isinstance(model.learner, LinearLearner):
        return None
    found = online_errors(model.learner, model.events, variance)
    return None if found is None else np.append(found, np.full(model.learner.terms, np.nan))[:, None]


def errors_by_name(model: Model, errors: Floats | None) -> dict[str, Any]:
    if errors is None:
        return {"intercept_standard_error": None, "standard_errors": None}
    names = feature_names(model, np.arange(len(errors) - 1))
    by_output = [[ratio(error, 1) for error in own] for own in errors.T]
    return {
        "intercept_standard_error": by_label(model, [own[0] for own in by_output]),
        "standard_errors": by_label(model, [dict(zip(names, own[1:], strict=True)) for own in by_output]),
    }
