"""Predictions for a table, in the form of that table."""

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.api.batches import library_of
from streamreg.models.model import Model
from streamreg_base.rows import Floats


def class_order(model: Model, labels: Sequence[Any]) -> list[int]:
    """The classes' numbers in the order shown: negative then positive, as `classes` lists them, sorted, or as met."""
    indices = list(range(len(labels)))
    if model.settings.task == "binary":
        return sorted(indices, key=lambda index: index == model.encoder.classes.positive)
    if not model.features.classes:
        with contextlib.suppress(TypeError):
            return sorted(indices, key=labels.__getitem__)
    return indices


def label_array(labels: Sequence[Any]) -> NDArray[Any]:
    """Of numpy's own type where that changes no label."""
    kinds = set(map(type, labels))
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), np.generic) | (kind in (bool, int, float, str)):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def as_series(values: NDArray[Any], like: Any) -> Any:
    match library_of(like):
        case "pandas":
            return importlib.import_module("pandas").Series(values, index=like.index)
        case "polars":
            return importlib.import_module("polars").Series("prediction", values)
        case "pyarrow":
            return pa.array(values)
    return values


def as_frame(values: Floats, labels: Sequence[Any], like: Any) -> Any:
    """Only pandas takes any object for a column's name."""
    by_name = dict(zip(map(str, labels), values.T, strict=True))
    match library_of(like):
        case "pandas":
            return importlib.import_module("pandas").DataFrame(values, index=like.index, columns=label_array(labels))
        case "polars":
            return importlib.import_module("polars").DataFrame(by_name)
        case "pyarrow":
            return pa.table(by_name)
    return values
