"""The classic update rules, for one weight.

`rule(gradient, first, second, step)` returns what to subtract from the weight, and the two numbers that the rule keeps
beside it, which start at 0. Like the losses, a rule takes floats or numpy arrays.

Sources: momentum, Polyak (1964); Nesterov's momentum, Sutskever and others (2013); AdaGrad, Duchi, Hazan and Singer
(2011); RMSProp, Tieleman and Hinton (2012); Adam, Kingma and Ba (2015); FTRL-Proximal, McMahan and others (2013);
averaging, Polyak and Juditsky (1992).
"""

from collections.abc import Callable
from typing import NamedTuple

from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, sqrt, where

EPSILON = 1e-8
RMSPROP_RETENTION, ADAM_RETENTION = 0.9, 0.999
FTRL_BETA = 1.0

Change = tuple[Real, Real, Real]


class Step(NamedTuple):
    size: float
    """η"""
    momentum: float
    """ρ"""
    correction: float
    """Adam's correction for starting its means at 0."""


@jitable
def make_step(size: float, decay: float, momentum: float, number: float) -> Step:
    """Step `number`, counted from 1, has the size η / number^decay."""
    correction = (1 - ADAM_RETENTION**number) ** 0.5 / (1 - momentum**number) if number < 1e6 else 1.0
    return Step(size / number**decay if decay else size, momentum, correction)


@jitable
def _decayed(value: Real, retention: float) -> Real:
    """Decay that ends at 0, not in the subnormal numbers, which some processors are very slow at."""
    return where(abs(value) > 1e-290, retention * value, 0.0)


@jitable
def sgd(gradient: Real, first: Real, second: Real, step: Step) -> Change:
    """θ −= η g"""
    return step.size * gradient, first, second


@jitable
def momentum(gradient: Real, velocity: Real, second: Real, step: Step) -> Change:
    """v = ρ v + η g;  θ −= v. Nesterov's momentum takes g at θ − ρ v."""
    velocity = _decayed(velocity, step.momentum) + step.size * gradient
    return velocity, velocity, second


@jitable
def adagrad(gradient: Real, first: Real, squares: Real, step: Step) -> Change:
    """s += g²;  θ −= η g / √(s + ε)"""
    squares = squares + gradient * gradient
    return step.size * gradient / sqrt(squares + EPSILON), first, squares


@jitable
def rmsprop(gradient: Real, first: Real, square: Real, step: Step) -> Change:
    """s = 0.9 s + 0.1 g²;  θ −= η g / √(s + ε)"""
    square = _decayed(square, RMSPROP_RETENTION) + (1 - RMSPROP_RETENTION) * gradient * gradient
    return step.size * gradient / sqrt(square + EPSILON), first, square


@jitable
def adam(gradient: Real, mean: Real, square: Real, step: Step) -> Change:
    """m = ρ m + (1 − ρ) g;  s = 0.999 s + 0.001 g²;  θ −= η · correction · m / (√s + ε)"""
    mean = _decayed(mean, step.momentum) + (1 - step.momentum) * gradient
    square = _decayed(square, ADAM_RETENTION) + (1 - ADAM_RETENTION) * gradient * gradient
    return step.size * step.correction * mean / (sqrt(square) + EPSILON), mean, square


@jitable
def ftrl_precision(squares: Real, step_size: float) -> Real:
    return (FTRL_BETA + sqrt(squares)) / step_size


@jitable
def ftrl(gradient: Real, first: Real, squares: Real, step: Step) -> Change:
    """s += g²;  u −= g / D, where D = (β + √s) / η. The free value u is −z / D in McMahan's notation."""
    squares = squares + gradient * gradient
    return gradient / ftrl_precision(squares, step.size), first, squares


@jitable
def averaged(gradient: Real, lead: Real, count: Real, step: Step) -> Change:
    """x −= η g;  θ += (x − θ) / n, so that θ is the mean of plain SGD's iterates x. `lead` is θ − x."""
    lead, count = lead + step.size * gradient, count + 1
    return lead / count, lead - lead / count, count


class Optimizer(NamedTuple):
    rule: Callable[[Real, Real, Real, Step], Change]
    lookahead: str = "none"
    """The gradient is taken at the weight less `first` ("whole"), or less ρ · `first` ("momentum")."""


OPTIMIZERS = {
    "sgd": Optimizer(sgd),
    "momentum": Optimizer(momentum),
    "nesterov": Optimizer(momentum, lookahead="momentum"),
    "adagrad": Optimizer(adagrad),
    "rmsprop": Optimizer(rmsprop),
    "adam": Optimizer(adam),
    "ftrl": Optimizer(ftrl),
    "averaged": Optimizer(averaged, lookahead="whole"),
}
