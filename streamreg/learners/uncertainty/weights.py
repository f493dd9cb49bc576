"""Standard errors of the weights, from the covariance M that a learner steps along."""

import numpy as np

from streamreg.learners.covariance import MAX_COVERED
from streamreg.learners.linear import LinearLearner
from streamreg.learners.newton.rule import COVERED_TERMS
from streamreg.learners.online import keeps_variances
from streamreg_base.rows import Floats

FEWEST_PER_WEIGHT = {"regression": 20, "binary": 400}
"""With fewer events for each weight, M is still biased by its prior, and by a classifier's first curvatures."""
LEAST_NARROWING = 0.25
"""A weight whose variance is still this share of its prior is not told apart from the others: they are collinear."""


def online_errors(learner: LinearLearner, events: int, variance: float) -> Floats | None:
    """Of the intercept and then each column's weight, in the input's units; NaN for one that has none.

    None unless M is the inverse of the whole information matrix. `events` are those of all workers together, whereas
    M is that of one. `variance` is that of a regression's errors, and 1 for a classifier.
    """
    settings, s = learner.settings, learner.struct
    is_newton = settings.learner == "newton"
    if (
        not keeps_variances(settings)
        or settings.model not in ("linear", "logistic")
        or settings.loss_name not in ("squared", "log")
        or any(settings.penalties)
        or settings.balance
        or settings.forgetting < 1
        or learner.columns >= MAX_COVERED
        or learner.terms > COVERED_TERMS * is_newton
        or s.events < FEWEST_PER_WEIGHT[settings.task] * (1 + learner.columns + learner.terms)
    ):
        return None
    own = slice(COVERED_TERMS * is_newton, None)
    covariance, prior = s.covariance[own, own], np.diag(s.first("covariance"))[own][: s.width]
    to_inputs = np.eye(s.width)
    if settings.standardise:
        to_inputs *= np.append(1.0, s.inverse_scale[1:])
        to_inputs[0, 1:] = -s.mean[1:] * s.inverse_scale[1:]
    scale = variance * s.events / events
    errors = np.sqrt(np.einsum("ij,jk,ik->i", to_inputs, covariance, to_inputs) * scale)
    errors[np.diag(covariance) > LEAST_NARROWING * prior] = np.nan
    if learner.terms or np.isnan(errors).any():  # A column's categories add up to the intercept.
        errors[0] = np.nan
    return np.asarray(errors)
