"""Batch and mini-batch gradient descent. Each step ends with the penalty's proximal step (Parikh and Boyd, 2014):

    θ = shrink(θ − rate · g / s)        g: the loss's gradient; s: the feature's mean square, or 1 with --learning-rate

Without --learning-rate, the rate is halved after a step that fails, and estimated anew after one that gains.
"""

import collections
import math

import numpy as np

from streamreg.learners.batch.objective import Evaluation, Iterate, Objective
from streamreg.learners.batch.settings import ROWS_PER_STEP, FitSettings
from streamreg.learners.penalties import shrink
from streamreg_base.errors import UsageError
from streamreg_base.rows import Floats

_TOLERANCE = 1e-9
"""A step shorter than this, in typical margins, ends the descent."""
_LEAST_RATE = 1e-10
"""Relative to the first. A loss with kinks keeps its gradient at the minimum, and there the rate dwindles instead."""
_MEMORY = 10


def descend(objective: Objective, fit: FitSettings) -> Iterate:
    """The best of the runs. The first starts from no weights, and the others from random ones."""
    design, start = objective.design, objective.start()
    random = np.random.default_rng(design.settings.seed)
    descent = _Descent(objective, fit, random)
    spread = (descent.squares > 0) * design.unit / math.sqrt(design.dense + design.spill.entries / design.spill.events)
    starts = (start + (number > 0) * spread * random.normal(size=start.shape) for number in range(fit.starts))
    return min(map(descent.run, starts), key=lambda result: result.value)


class _Descent:
    def __init__(self, objective: Objective, fit: FitSettings, random: np.random.Generator) -> None:
        self._objective, self._fit, self._random = objective, fit, random
        self._curvature, self._rows = objective.curvature(), fit.rows_per_step or ROWS_PER_STEP
        self.squares = objective.design.mean_squares()
        # Without --learning-rate, rarer terms get longer steps, capped so that one mini-batch cannot overshoot.
        floor = 1 / self._rows if fit.solver == "sgd" else 1 / objective.design.moments.events
        self._lengths = np.ones_like(self.squares) if fit.learning_rate else 1 / np.maximum(self.squares, floor)

    def run(self, theta: Floats) -> Iterate:
        objective, fixed, stochastic = self._objective, self._fit.learning_rate, self._fit.solver == "sgd"
        now = objective.evaluate(theta)
        rate, first, smooth = fixed or 0.5 / self._curvature, now.value, objective.loss.smooth
        rounding = 1e-13 * (abs(first) + self._curvature * objective.design.unit**2)
        # Long steps pay in the end though some overshoot, so a batch step need only beat the worst of the last few.
        recent = collections.deque([now.value], 1 if stochastic else _MEMORY)
        distances = collections.deque([self._distance(theta, now)], recent.maxlen)
        best = Iterate(theta, now.value, 0, False)
        for iteration in range(1, self._fit.max_iterations + 1):
            with np.errstate(all="ignore"):
                moved = (self._epoch if stochastic else self._batch_step)(theta, now, rate)
                trial = objective.evaluate(moved)
                gain, distance = max(recent) - trial.value, self._distance(moved, trial)
            if fixed and not trial.value <= 1e6 * first + rounding:
                raise UsageError(f"gradient descent diverges with --learning-rate {fixed:g}; lower it, or leave it out")
            if distance <= _TOLERANCE and gain >= -rounding:
                return Iterate(moved, trial.value, iteration, True)
            # Close to the minimum the objective has no digits left to show a gain, but the gradient has.
            if not (fixed or gain > rounding or (gain >= -rounding and distance < max(distances))):
                rate /= 2
                if rate * self._curvature < _LEAST_RATE:
                    return best._replace(iterations=iteration, converged=not smooth)
                continue
            if not fixed:
                rate = rate * 1.1 if stochastic else self._secant_rate(moved - theta, trial, now) or rate
            theta, now = moved, trial
            recent.append(now.value)
            distances.append(distance)
            if now.value <= best.value:
                best = Iterate(theta, now.value, iteration, False)
        return best._replace(iterations=self._fit.max_iterations)

    def _batch_step(self, theta: Floats, now: Evaluation, rate: float) -> Floats:
        return self._step(theta, self._slope(theta, now), rate)

    def _slope(self, theta: Floats, now: Evaluation) -> Floats:
        """The gradient of the loss alone."""
        return now.gradient - 2 * self._objective.l2 * theta

    def _step(self, theta: Floats, slope: Floats, rate: float) -> Floats:
        objective, lengths = self._objective, rate * self._lengths
        free = theta - lengths * slope
        if not any(objective.penalties):
            return free
        return np.asarray(shrink(free, lengths * objective.l1, 1 / (1 + 2 * lengths * objective.l2)))

    def _secant_rate(self, step: Floats, after: Evaluation, before: Evaluation) -> float:
        """Barzilai and Borwein's (1988): one over the curvature along the last step."""
        curvature = float((step * (after.gradient - before.gradient)).sum())
        return float((step * step / self._lengths).sum()) / curvature if curvature > 0 else 0.0

    def _epoch(self, anchor: Floats, at_anchor: Evaluation, rate: float) -> Floats:
        """SVRG (Johnson and Zhang, 2013): a mini-batch's gradient is corrected by its error at the epoch's start."""
        objective, design = self._objective, self._objective.design
        theta, slope = anchor, self._slope(anchor, at_anchor)
        design.passes += 1
        for index in self._random.permutation(len(design.spill)):
            part = design.part(int(index))
            order = self._random.permutation(len(part.labels))
            for first in range(0, len(order), self._rows):
                batch, (here, there) = part.take(order[first : first + self._rows]), np.zeros((2, *theta.shape))
                objective.add_part(batch, theta, here)
                objective.add_part(batch, anchor, there)
                rows = max(len(batch.labels), min(self._rows, len(order)))
                theta = self._step(theta, slope + (here - there) / rows, rate)
        return theta

    def _distance(self, theta: Floats, now: Evaluation) -> float:
        """The length of a typical step, which is 0 only at the minimum."""
        step = self._batch_step(theta, now, 1 / self._curvature) - theta
        return float(np.linalg.norm(step / np.sqrt(self._lengths))) / self._objective.design.unit
