"""Each loss once, for the online loops and the batch solvers.

`loss(margin, y, parameter)` returns the value and its first and second derivatives in the margin. It takes floats or
vectors in compiled code, and floats or numpy arrays outside it. A class is 0 or 1. The value of a generalised linear
model is half its deviance, so it is 0 for a perfect prediction.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer, Real, exp, log, maximum, minimum, same, where

Derivatives = tuple[Real, Real, Real]
Link = Literal["identity", "log", "logit"]

MAX_LOG = 240.0
"""A margin under a log link is held within ± this, a little past the logarithm of the largest label."""
_TINY = 1e-300


@jitable
def clip(x: Real, limit: Real) -> Real:
    return minimum(limit, maximum(-limit, x))


@jitable
def identity(margin: Real) -> Real:
    return margin


@jitable
def exponential(margin: Real) -> Real:
    return exp(clip(margin, MAX_LOG))


@jitable
def sigmoid(margin: Real) -> Real:
    odds = exp(-abs(margin))
    return where(margin >= 0, 1.0, odds) / (1 + odds)


@jitable
def softmax(margins: Pointer, probabilities: Pointer, classes: int) -> Real:
    """Write the probabilities, and return ln Σ exp(margin).

    The loss is that less the label's margin. In class k's margin its gradient is p − [k = y], its curvature p(1 − p).
    """
    top = margins[0]
    for k in range(1, classes):
        top = maximum(top, margins[k])
    mass = same(top, 0.0)
    for k in range(classes):
        probabilities[k] = exp(margins[k] - top)
        mass += probabilities[k]
    inverse = 1 / mass
    for k in range(classes):
        probabilities[k] *= inverse
    return top + log(mass)


@jitable
def squared(margin: Real, y: Real, _: float) -> Derivatives:
    """½(m − y)²"""
    error = margin - y
    return 0.5 * error * error, error, same(error, 1.0)


@jitable
def absolute(margin: Real, y: Real, _: float) -> Derivatives:
    """|m − y|"""
    return epsilon_insensitive(margin, y, 0.0)


@jitable
def huber(margin: Real, y: Real, delta: float) -> Derivatives:
    """½(m − y)² within δ of y, and δ(|m − y| − ½δ) beyond"""
    error = margin - y
    gradient = clip(error, delta)
    return gradient * (error - 0.5 * gradient), gradient, where(abs(error) <= delta, 1.0, 0.0)


@jitable
def quantile(margin: Real, y: Real, tau: float) -> Derivatives:
    """τ(y − m) below y, and (1 − τ)(m − y) above"""
    error = margin - y
    gradient = where(error > 0, 1 - tau, where(error < 0, -tau, 0.0))
    return gradient * error, gradient, same(error, 0.0)


@jitable
def epsilon_insensitive(margin: Real, y: Real, epsilon: float) -> Derivatives:
    """max(0, |m − y| − ε)"""
    error = margin - y
    gradient = where(error > epsilon, 1.0, where(error < -epsilon, -1.0, 0.0))
    return maximum(abs(error) - epsilon, 0.0), gradient, same(error, 0.0)


@jitable
def logistic(margin: Real, y: Real, _: float) -> Derivatives:
    """ln(1 + exp(−sm)), where s = 2y − 1"""
    sign = 2 * y - 1
    odds = exp(-abs(margin))
    likelier = 1 / (1 + odds)
    wrong = where(sign * margin > 0, odds * likelier, likelier)
    return maximum(-sign * margin, 0.0) + log(1 + odds), -sign * wrong, odds * likelier * likelier


@jitable
def hinge(margin: Real, y: Real, _: float) -> Derivatives:
    """max(0, 1 − sm)"""
    sign = 2 * y - 1
    return maximum(1 - sign * margin, 0.0), where(sign * margin <= 1, -sign, 0.0), same(margin, 0.0)


@jitable
def perceptron(margin: Real, y: Real, _: float) -> Derivatives:
    """max(0, −sm)"""
    sign = 2 * y - 1
    return maximum(-sign * margin, 0.0), where(sign * margin <= 0, -sign, 0.0), same(margin, 0.0)


@jitable
def poisson(margin: Real, y: Real, _: float) -> Derivatives:
    """y ln(y / μ) − y + μ, where μ = exp(m)"""
    mean = exponential(margin)
    return y * (log(maximum(y, _TINY)) - margin) - y + mean, mean - y, mean


@jitable
def gamma(margin: Real, y: Real, _: float) -> Derivatives:
    """y / μ − ln(y / μ) − 1"""
    ratio = y * exponential(-margin)
    return ratio - log(y) + margin - 1, 1 - ratio, ratio


@jitable
def tweedie(margin: Real, y: Real, power: float) -> Derivatives:
    """y^(2−p) / ((1 − p)(2 − p)) − y μ^(1−p) / (1 − p) + μ^(2−p) / (2 − p), for 1 < p < 2"""
    observed, expected = y * exponential((1 - power) * margin), exponential((2 - power) * margin)
    value = y ** (2 - power) / ((1 - power) * (2 - power)) - observed / (1 - power) + expected / (2 - power)
    return value, expected - observed, (power - 1) * observed + (2 - power) * expected


class Loss(NamedTuple):
    derivatives: Callable[[Real, Real, float], Derivatives]
    link: Link
    smooth: bool
    """Whether the curvature is positive everywhere, as Newton's method needs."""


LOSSES = {
    "squared": Loss(squared, "identity", smooth=True),
    "absolute": Loss(absolute, "identity", smooth=False),
    "huber": Loss(huber, "identity", smooth=False),
    "quantile": Loss(quantile, "identity", smooth=False),
    "epsilon-insensitive": Loss(epsilon_insensitive, "identity", smooth=False),
    "log": Loss(logistic, "logit", smooth=True),
    "hinge": Loss(hinge, "logit", smooth=False),
    "perceptron": Loss(perceptron, "logit", smooth=False),
    "poisson": Loss(poisson, "log", smooth=True),
    "gamma": Loss(gamma, "log", smooth=True),
    "tweedie": Loss(tweedie, "log", smooth=True),
}

INVERSE_LINKS: dict[Link, Callable[[Real], Real]] = {"identity": identity, "log": exponential, "logit": sigmoid}
"""From a margin to a prediction."""
