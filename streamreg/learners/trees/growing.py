"""Has LightGBM (Ke and others, 2017) grow a forest on a sample. No other module needs that library."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.settings import ModelSettings
from streamreg.learners.trees.export import Grown, forest_of
from streamreg.learners.trees.forest import CATEGORY, MAX_TREES, MISSING, Forest
from streamreg.learners.trees.inputs import tabulate
from streamreg.learners.trees.links import MAX_LOG_ODDS
from streamreg.learners.trees.sample import LABEL, OFFSET, WEIGHT, SampleRows
from streamreg_base.errors import UsageError
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Integers

ROUNDS = ((100, 0.1), (50, 0.2))
"""The rounds of boosting and their learning rate, for the plain trees and for the residual ones."""
MAX_WORK, TREE_WORK = 1e10, 20_000
"""Bounds a refit's time: trees × inputs × rows, where each tree costs as much as so many more rows. Past that, or past
MAX_TREES, there are fewer rounds with a higher learning rate."""
MAX_LEARNING_RATE = 0.5
MAX_LOG_STEP, MAX_LOG_RATIO = 3.0, 16.0
"""Under a log link: the most that a leaf may say before the learning rate, and that a margin may be off the mean."""
_PARAMETERS = {
    "lambda_l2": 1.0,
    "max_bin": MISSING - 1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "metric": "none",
    "verbose": -1,
}


def lightgbm() -> ModuleType:
    try:
        import lightgbm
    except ImportError as error:
        raise UsageError(f"--trees needs LightGBM to learn: pip install 'streamreg[trees]' ({error})") from None
    except OSError as error:
        raise UsageError(
            f"--trees needs LightGBM, which needs the system's OpenMP library, libgomp ({error})"
        ) from None
    return lightgbm


class Task(NamedTuple):
    """A sample's labels as LightGBM is to see them. It holds them in 32 bits, so they are centred and scaled."""

    parameters: dict[str, Any]
    labels: Floats
    base: Floats
    """The margins of a model that has only an intercept."""
    starts: tuple[Floats, Floats]
    """The margins from which the plain trees and the residual trees are boosted."""
    unit: float = 1.0


def _regression(settings: ModelSettings, y: Floats, weights: Floats, line: Floats) -> Task:
    loss, delta = settings.loss_name, settings.huber_delta
    # LightGBM's Huber steps are at most delta, so with a small one it would hardly move.
    is_median = loss in ("absolute", "epsilon-insensitive") or (loss == "huber" and delta < np.median(abs(y - line)))
    if is_median or loss == "quantile":
        base = np.quantile(y, settings.quantile, weights=weights, method="inverted_cdf")
    else:
        base = np.average(y, weights=weights)
    unit = float(np.std(y - base)) or 1.0
    objective = "l1" if is_median else "l2" if loss == "squared" else loss
    parameters = {"objective": objective, "alpha": delta / unit if objective == "huber" else settings.quantile}
    labels = (y - base) / unit
    reach = 2 * np.abs(labels).max()
    starts = np.zeros(len(y)), np.clip((line - base) / unit, -reach, reach)
    return Task(parameters, labels, np.array([base]), starts, unit)


def _log_link(settings: ModelSettings, y: Floats, weights: Floats, line: Floats, offsets: Floats) -> Task:
    mean, top = np.average(y, weights=weights), offsets.max()
    exposure = top + math.log(np.average(np.exp(offsets - top), weights=weights))
    base = math.log(mean) - exposure
    parameters = {
        "objective": settings.model,
        "tweedie_variance_power": settings.power,
        "max_delta_step": MAX_LOG_STEP,
        "poisson_max_delta_step": 1e-3,
    }
    plain, residual = (np.clip(offsets - exposure + own, -MAX_LOG_RATIO, MAX_LOG_RATIO) for own in (0.0, line - base))
    return Task(parameters, np.maximum(y / mean, 1e-30 * (y > 0)), np.array([base]), (plain, residual))


def task_of(settings: ModelSettings, sample: SampleRows) -> Task:
    y, weights, offsets = sample.figures[:, [LABEL, WEIGHT, OFFSET]].T
    line, outputs = sample.margins[:, 0], sample.margins.shape[1]
    if settings.task == "regression" and settings.link != "log":
        return _regression(settings, y - offsets, weights, line)
    if settings.link == "log":
        return _log_link(settings, y, weights, line, offsets)
    counts = np.bincount(y.astype(np.int64), weights, max(outputs, 2)) + 0.5
    base = np.log(counts / counts.sum())
    if settings.task == "binary":
        base = base[1:] - base[0] - np.average(offsets, weights=weights)
        return Task({"objective": "binary"}, y, base, (base + offsets, line + offsets))
    starts = np.tile(base, (len(y), 1)), np.nan_to_num(sample.margins, nan=-MAX_LOG_ODDS)
    return Task({"objective": "multiclass", "num_class": outputs}, y, base, starts)


def grow(
    settings: ModelSettings, sample: SampleRows, keys: Keys, groups: Integers, is_wanted: Callable[[], bool]
) -> Forest | None:
    """None if the sample has nothing to split, or once the forest is no longer wanted. See `tabulate` for the terms."""
    labels, outputs = sample.figures[:, LABEL], sample.margins.shape[1]
    if not len(labels) or labels.min() == labels.max():
        return None
    library, task, (inputs, table) = lightgbm(), task_of(settings, sample), tabulate(sample, keys, groups)
    if not table.shape[1]:
        return None
    parameters, categorical = _PARAMETERS | task.parameters, np.flatnonzero(inputs.sources == CATEGORY).tolist()
    weights = sample.figures[:, WEIGHT]
    data = library.Dataset(table, task.labels, weight=weights, categorical_feature=categorical, params=parameters)
    data.construct()
    if not any(data.feature_num_bin(j) for j in range(table.shape[1])):
        return None
    most_trees = min(MAX_TREES, MAX_WORK / (table.shape[1] * (len(table) + TREE_WORK)))
    part, grown = min(most_trees / (outputs * sum(rounds for rounds, _ in ROUNDS)), 1.0), []
    for (rounds, rate), start in zip(ROUNDS, task.starts, strict=True):
        data.set_init_score(start)
        booster = library.Booster(parameters | {"learning_rate": min(rate / part, MAX_LEARNING_RATE)}, data)
        for _ in range(max(int(rounds * part), 1)):
            if not is_wanted():
                return None
            if booster.update():
                break
        grown.append(booster.model_to_string())
    return forest_of(Grown(grown[0], grown[1], task.base, task.unit), inputs)
