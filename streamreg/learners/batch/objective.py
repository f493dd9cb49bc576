"""What is minimised: mean loss + a‖θ‖₁ + b‖θ‖₂², with its derivatives."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from streamreg.learners.batch.design import Design
from streamreg.learners.batch.matrix import Part, mirror
from streamreg.learners.losses import INVERSE_LINKS, LOSSES, softmax
from streamreg_base.compiled import compiled
from streamreg_base.rows import Floats


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    """Of all but the L1 penalty, shaped like θ."""
    hessian: Floats
    """Of the loss alone, for θ flattened output by output. Empty unless it was asked for."""


class Iterate(NamedTuple):
    """The point at which a solver ended."""

    theta: Floats
    value: float
    iterations: int
    converged: bool
    hessian: Floats | None = None
    """At θ, if the solver has it anyway."""


class Objective:
    def __init__(self, design: Design, penalties: tuple[float, float], ridge: float = 0.0) -> None:
        """`ridge` is a further L2 penalty, on the standardised weights whatever the settings."""
        self.design, self.penalties, self._penalised = design, penalties, any(penalties) or ridge > 0
        self.loss, self._parameter = LOSSES[design.settings.loss_name], design.settings.loss_parameter
        self._multiclass = design.settings.task == "multiclass"
        sizes = design.penalty_sizes()[:, None]
        self.l1, self.l2 = penalties[0] * sizes, penalties[1] * sizes**2
        self.l2[1:] += ridge

    @property
    def may_lack_minimum(self) -> bool:
        """These losses fall for ever as the margin of a class, or of a count of 0, goes to infinity."""
        return not self._penalised and self.design.settings.loss_name in ("log", "poisson", "tweedie")

    def start(self) -> Floats:
        """The intercept that fits the labels' mean, and no other weight."""
        design = self.design
        theta, moments = np.zeros((design.size, design.outputs)), design.moments
        if self.loss.link == "log":
            theta[0] = math.log(moments.target_mean)
        elif self.loss.link == "logit" and self.loss.smooth and not design.settings.balance:
            logs = np.log(moments.class_weights)
            theta[0] = logs - logs.mean() if self._multiclass else logs[1] - logs[0]
        theta[0] -= design.typical_offset
        return theta

    def curvature(self) -> float:
        """The loss's typical curvature near the start. For one with kinks, how fast its slope changes overall."""
        design = self.design
        margin = float(self.start()[0, 0]) + design.typical_offset
        if self._multiclass:
            return (1 - 1 / design.outputs) / design.outputs
        if self.loss.smooth:
            return float(self.derivatives(np.array(margin), INVERSE_LINKS[self.loss.link](margin))[2])
        reach = design.unit + self._parameter * (design.settings.loss_name == "epsilon-insensitive")
        slopes = self.derivatives(np.array([-2.0, 2.0]) * reach, np.array(float(self.loss.link == "logit")))[1]
        return float(slopes[1] - slopes[0]) / (4 * reach)

    def start_curvatures(self) -> Floats:
        """The curvature at the start for each output. A rare class has less."""
        if not self._multiclass:
            return np.array([self.curvature()])
        odds = np.exp(self.start()[0])
        return np.asarray(odds / odds.sum() * (1 - odds / odds.sum()))

    def derivatives(self, margins: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
        return self.loss.derivatives(margins, labels, self._parameter)

    def penalty(self, theta: Floats) -> float:
        return float((self.l1 * np.abs(theta) + self.l2 * theta * theta).sum()) if self._penalised else 0.0

    def penalty_hessian(self) -> Floats:
        """The Hessian of the L2 penalty."""
        return np.diag(2 * np.tile(self.l2[:, 0], self.design.outputs))

    def is_no_worse(self, trial: Evaluation, now: Evaluation) -> bool:
        """Whether the objective has not risen by more than rounding explains."""
        return trial.value <= now.value + 1e-12 * (abs(now.value) + self.curvature() * self.design.unit**2)

    def evaluate(self, theta: Floats, hessian: bool = False, expected: bool = False) -> Evaluation:
        """`expected` gives Fisher's information: the Hessian if each label were its prediction."""
        size, outputs = theta.shape

        def add(part: Part, sums: Floats, gradient: Floats, blocks: Floats) -> None:
            sums += self.add_part(part, theta, gradient, blocks, expected), part.weights.sum()

        shape = (math.comb(outputs, 2) or 1, size, size) if hessian else (0,)
        (value, weight), gradient, blocks = self.design.total(add, (2,), theta.shape, shape)
        if hessian:
            blocks = _whole_hessian(blocks, outputs, self.design.dense)
        with np.errstate(all="ignore"):
            value = float(value / weight + self.penalty(theta))
            gradient = gradient / weight + 2 * self.l2 * theta
            return Evaluation(value if math.isfinite(value) else math.inf, gradient, blocks / weight)

    def class_hessians(self, theta: Floats) -> Floats:
        """The blocks on the diagonal of a softmax's Hessian."""
        size, outputs = theta.shape

        def add(part: Part, blocks: Floats, weight: Floats) -> None:
            slopes, probabilities = np.empty((2, len(part.labels), outputs))
            _softmax_rows(part.margins(theta), part.labels, part.weights, slopes, probabilities)
            for block, own in zip(blocks, probabilities.T, strict=True):
                part.add_gram(part.weights * own * (1 - own), block)
            weight += part.weights.sum()

        blocks, weight = self.design.total(add, (outputs, size, size), (1,))
        mirror(blocks, self.design.dense)
        return blocks / weight

    def add_part(
        self, part: Part, theta: Floats, gradient: Floats, blocks: Floats | None = None, expected: bool = False
    ) -> float:
        """Add a part's weighted sums to the gradient and to the Hessian's blocks. Returns its summed loss."""
        margins, weights = part.margins(theta), part.weights
        if self._multiclass:
            slopes, probabilities = np.empty((2, *margins.shape))
            value = _softmax_rows(margins, part.labels, weights, slopes, probabilities)
            part.add_sums(slopes, gradient)
            if blocks is not None and blocks.size:
                part.add_grams_of_pairs(probabilities, blocks)
            return value
        values, slopes, curvatures = self.derivatives(margins[:, 0], part.labels)
        part.add_sums((weights * slopes)[:, None], gradient)
        if blocks is not None and blocks.size:
            if expected:
                curvatures = self.derivatives(margins[:, 0], INVERSE_LINKS[self.loss.link](margins[:, 0]))[2]
            part.add_gram(weights * curvatures, blocks[0])
        return float(weights @ values)


@compiled
def _softmax_rows(margins: Floats, labels: Floats, weights: Floats, slopes: Floats, probabilities: Floats) -> float:
    """Writes the weighted slopes and the probabilities, and returns the weighted sum of the loss."""
    total, classes = 0.0, margins.shape[1]
    for row in range(len(labels)):
        weight, label = weights[row], int(labels[row])
        total += weight * (softmax(margins[row], probabilities[row], classes) - margins[row, label])
        for k in range(classes):
            slopes[row, k] = weight * probabilities[row, k]
        slopes[row, label] -= weight
    return total


def _whole_hessian(blocks: Floats, outputs: int, dense: int) -> Floats:
    """Softmax has a block for each two classes, weighted by the product of their probabilities.

    Those give the diagonal's blocks too, since p(1 − p) is the sum of p's products with the others.
    """
    mirror(blocks, dense)
    if outputs == 1:
        return np.asarray(blocks[0])
    size = blocks.shape[1]
    whole = np.zeros((outputs, size, outputs, size))
    for block, (k, m) in zip(blocks, itertools.combinations(range(outputs), 2), strict=True):
        whole[k, :, m] = whole[m, :, k] = -block
        whole[k, :, k] += block
        whole[m, :, m] += block
    return whole.reshape(outputs * size, -1)
