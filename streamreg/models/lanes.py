"""The default learner."""

from typing import Any

import numpy as np

from streamreg.kernels import lanes
from streamreg.kernels.rows import Floats, Rows
from streamreg.models.contract import Coefficients, Learner, Summary
from streamreg.models.settings import ModelSettings


class LanesLearner(Learner):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._moments = np.zeros((1, 3))
        self._theta = np.zeros((1, self.outputs, lanes.LANES))
        self._variance = np.ones_like(self._theta)
        self._losses = np.zeros(lanes.LANES)

    def reserve(self, columns: int, terms: int, classes: int) -> None:
        more, at = max(columns - self.columns, 0), 1 + self.columns
        if not more and terms <= self.terms and classes <= self.classes:
            return
        self.columns, self.terms, self.classes = self.columns + more, max(terms, self.terms), max(classes, self.classes)
        self._moments = np.pad(self._moments, ((0, more), (0, 0)))

        def grown(old: Floats, start: float) -> Floats:
            new = np.full((1 + self.columns + self.terms, self.outputs, lanes.LANES), start)
            new[:at, : old.shape[1]] = old[:at]
            new[at + more : len(old) + more, : old.shape[1]] = old[at:]
            return new

        self._theta, self._variance = grown(self._theta, 0.0), grown(self._variance, 1.0)

    def learn(self, rows: Rows, targets: Floats, weights: Floats) -> Floats:
        out = np.empty((len(targets), self.outputs))
        task = ("regression", "binary", "multiclass").index(self.settings.task)
        lanes.learn(*rows, targets, weights, task, self._moments, self._theta, self._variance, self._losses, out)
        return out

    def lane_weights(self) -> dict[str, float]:
        share = np.exp(-0.5 * (self._losses - self._losses.min()))
        return {f"noise {noise:g}": float(s) for noise, s in zip(lanes.NOISE, share / share.sum(), strict=True)}

    def _mixed(self) -> Floats:
        return self._theta @ np.array(list(self.lane_weights().values()))

    def _target(self) -> tuple[float, float]:
        regression = self.settings.task == "regression"
        return (self._moments[0, 1], np.sqrt(self._moments[0, 2])) if regression else (0.0, 1.0)

    def standardised_weights(self) -> tuple[Floats, Floats]:
        theta = self._mixed()
        return theta[1 : 1 + self.columns], theta[1 + self.columns :]

    def column_moments(self) -> tuple[Floats, Floats]:
        return self._moments[1:, 1].copy(), np.sqrt(self._moments[1:, 2])

    def coefficients(self) -> Coefficients:
        (mean, deviation), (centre, scale) = self.column_moments(), self._target()
        theta = self._mixed() * scale
        columns = theta[1 : 1 + self.columns] / np.where(deviation > 0, deviation, np.inf)[:, None]
        return Coefficients(centre + theta[0] - mean @ columns, columns, theta[1 + self.columns :], mean)

    def summary(self) -> Summary:
        ones, (centre, scale), count = np.ones(self.terms), self._target(), self._moments[:, 0]
        classes = np.ones({"regression": 0, "binary": 2}.get(self.settings.task, self.classes))
        deviations = self.column_moments()[1]
        return Summary(self.coefficients(), deviations, count[1:], ones, ones, classes, centre, scale, scale, count[0])

    def load_coefficients(self, summary: Summary) -> None:
        intercept, columns, terms, fill = summary.coefficients
        self.reserve(len(columns), len(terms), len(summary.class_evidence))
        self._moments[0] = summary.evidence, summary.target_mean, summary.target_deviation**2
        self._moments[1:] = np.column_stack([summary.column_evidence, fill, summary.deviations**2])
        centre, scale = self._target()
        theta = np.vstack([intercept + fill @ columns - centre, columns * summary.deviations[:, None], terms])
        self._theta[:] = theta[..., None] / (scale or 1.0)
        self._variance[:] = 1 / (1 + summary.evidence)

    def state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, f"_{name}") for name in ("moments", "theta", "variance", "losses")}
        return {"shape": [self.columns, self.terms, self.classes], "arrays": arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self.columns, self.terms, self.classes = state["shape"]
        for name, array in state["arrays"].items():
            setattr(self, f"_{name}", np.array(array))
