"""Diagonal Kalman filters with different process noise, side by side, mixed by their recent loss."""

import numpy as np

from streamreg.kernels.rows import Floats, Integers
from streamreg_connectors.compiled import compiled

NOISE = (0.0, 1e-6, 1e-4, 1e-2)
LANES = len(NOISE)


@compiled
def learn(
    numbers: Floats,
    starts: Integers,
    slots: Integers,
    values: Floats,
    targets: Floats,
    weights: Floats,
    task: int,
    moments: Floats,
    theta: Floats,
    variance: Floats,
    losses: Floats,
    out: Floats,
) -> None:
    d, outputs = numbers.shape[1], out.shape[1]
    for i in range(len(targets)):
        size = 1 + d + starts[i + 1] - starts[i]
        x, at = np.ones(size), np.arange(size)
        for j in range(d):
            known = moments[j + 1, 2] > 0 and not np.isnan(numbers[i, j])
            x[j + 1] = (numbers[i, j] - moments[j + 1, 1]) / np.sqrt(moments[j + 1, 2]) if known else 0.0
        for t in range(size - 1 - d):
            x[1 + d + t], at[1 + d + t] = values[starts[i] + t], 1 + d + slots[starts[i] + t]
        margin = np.zeros((outputs, LANES))
        share = np.exp(-0.5 * (losses - losses.min()))
        share /= share.sum()
        for k in range(outputs):
            out[i, k] = 0.0
            for lane in range(LANES):
                for j in range(size):
                    margin[k, lane] += x[j] * theta[at[j], k, lane]
                out[i, k] += share[lane] * margin[k, lane]
        if task == 0:
            out[i, 0] = moments[0, 1] + np.sqrt(moments[0, 2]) * out[i, 0]
        elif task == 1:
            out[i, 0] = 1 / (1 + np.exp(-out[i, 0]))
        else:
            top, total = out[i].max(), 0.0
            for k in range(outputs):
                out[i, k] = np.exp(out[i, k] - top)
                total += out[i, k]
            for k in range(outputs):
                out[i, k] /= total
        y = targets[i]
        if np.isnan(y) or weights[i] == 0:
            continue
        for lane in range(LANES):
            top, total = margin[:, lane].max(), 0.0
            for k in range(outputs):
                total += np.exp(margin[k, lane] - top)
            loss = 0.0
            for k in range(outputs):
                if task == 0:
                    z = (y - moments[0, 1]) / np.sqrt(moments[0, 2]) if moments[0, 2] > 0 else 0.0
                    gradient, curvature = margin[k, lane] - z, 1.0
                else:
                    p = 1 / (1 + np.exp(-margin[k, lane])) if task == 1 else np.exp(margin[k, lane] - top) / total
                    gradient, curvature = p - (y if task == 1 else 1.0 * (y == k)), max(p * (1 - p), 0.01)
                loss += min(4 * gradient**2, 8.0)
                spread = 1 / weights[i]
                for j in range(size):
                    spread += curvature * x[j] ** 2 * variance[at[j], k, lane]
                for j in range(size):
                    gain = variance[at[j], k, lane] * x[j]
                    theta[at[j], k, lane] -= gain * gradient / spread
                    variance[at[j], k, lane] += NOISE[lane] - gain * gain * curvature / spread
            losses[lane] = 0.99 * losses[lane] + loss
        for j in range(d + 1):
            value = numbers[i, j - 1] if j else y
            if not np.isnan(value):
                moments[j, 0] += 1
                change = value - moments[j, 1]
                moments[j, 1] += change / moments[j, 0]
                moments[j, 2] += (change * (value - moments[j, 1]) - moments[j, 2]) / moments[j, 0]
