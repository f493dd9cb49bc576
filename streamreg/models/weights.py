"""A model's θ by name, in the input's units."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.terms import named_terms
from streamreg.learners.coefficients import Coefficients
from streamreg.learners.per_key.state import NO_KEY
from streamreg.models.model import Model
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import Floats, Integers


class Weight(NamedTuple):
    name: str
    label: str | None
    """The class, for softmax."""
    value: float
    effect: float
    """The change in the margin per typical change in the feature, by which weights are ranked."""
    is_term: bool
    """A category, word or sparse feature, whose name comes from the data."""
    place: tuple[int, int]
    """The feature's number and the output."""


def key_slot_of(model: Model, key: str | None) -> int:
    """Where a key's model is. With no key, that is the global one."""
    if key is None:
        return NO_KEY
    if model.keys is None:
        raise UsageError(f"this model was made without --by, so it has no key {quoted(key)}")
    key_slot = model.keys.directory.find(key)
    if key_slot == NO_KEY:
        raise UsageError(f"the key {quoted(key)} has no model of its own, so the global model predicts for it")
    return key_slot


def coefficients(model: Model, key_slot: int = NO_KEY) -> Coefficients | None:
    """For a binary model, those of the positive class's log-odds."""
    if model.linear is None:
        return None
    found = model.linear.coefficients()
    return _of_key(model, found, np.arange(len(found.terms)), key_slot)


def _of_key(model: Model, found: Coefficients, slots: Integers, key_slot: int) -> Coefficients:
    if model.keys and key_slot != NO_KEY:
        found = model.keys.learners[model.serving].corrected(found, slots, key_slot)
    if model.sign(model.labels) > 0:
        return found
    return Coefficients(0.0 - found.intercept, 0.0 - found.columns, 0.0 - found.terms, found.fill)


def describe(model: Model, key: str | None = None) -> dict[str, Any]:
    """With the encoding, these reproduce a prediction, unless there are trees."""
    description: dict[str, Any] = {"events": model.events, "model": model.learner.settings.model}
    description["target"] = model.features.target
    description["link"] = "softmax" if model.settings.task == "multiclass" else model.settings.link.split("-")[0]
    if model.features.offset is not None:
        description["offset"] = model.features.offset
    if model.encoder.classifies:
        description["classes"] = model.labels
    if model.settings.task == "binary":
        classes, history, labels = model.encoder.classes, model.encoder.history, dict(enumerate(model.labels))
        description["positive"] = classes.positive_label
        if history and history.of_target:
            description["lagged_class"] = labels.get(classes.lagged)
        description["threshold"] = model.settings.threshold
    if model.settings.task == "regression":
        description["bounds"] = dict(zip(("lower", "upper"), bounds(model), strict=True))
    if model.serving in model.trees:
        from streamreg.models.trees.rules import describe_trees

        description["trees"] = describe_trees(model)
    found = coefficients(model, key_slot_of(model, key))
    if found is None:
        return description | {"intercept": None, "weights": None, "fill": None}
    names = feature_names(model, np.arange(len(found.columns) + len(found.terms)))
    by_output = [_by_name(names, weights) for weights in np.vstack([found.columns, found.terms]).T]
    fill = {name: float(found.fill[column]) for name, column in model.encoder.filled_columns().items()}
    return description | {
        "intercept": by_label(model, found.intercept.tolist()),
        "weights": by_label(model, by_output),
        "fill": fill,
    }


def bounds(model: Model) -> list[float | None]:
    """The least and the most that a regression predicts. None is no bound."""
    found = model.learner.bounds() if model.settings.task == "regression" else (-math.inf, math.inf)
    return [float(bound) if math.isfinite(bound) else None for bound in found]


def by_label(model: Model, by_output: list[Any]) -> Any:
    """For softmax a value for each class; else the one value."""
    return dict(zip(model.labels, by_output, strict=False)) if model.settings.task == "multiclass" else by_output[0]


def standardised(model: Model) -> tuple[Floats, Floats]:
    if model.linear and (found := coefficients(model)):
        return model.linear.standardised(found)
    return np.zeros((model.learner.columns, 1)), np.zeros((model.learner.terms, 1))


def largest(model: Model, count: int, terms: bool = True, theta: Coefficients | None = None) -> list[Weight]:
    """The weights with the largest effect, largest first. `theta` is from `coefficients`, by default the global one."""
    if not (model.linear and (found := theta or coefficients(model))):
        return []
    parts = 2 if terms else 1
    values = np.vstack([found.columns, found.terms][:parts])
    effects = np.vstack(model.linear.standardised(found)[:parts])
    sizes = np.abs(effects).reshape(-1)
    top = np.argpartition(-sizes, count)[:count] if count < len(sizes) else np.arange(len(sizes))
    features, outputs = np.divmod(top[np.argsort(-sizes[top], kind="stable")], max(effects.shape[1], 1))
    multiclass = model.settings.task == "multiclass"
    return [
        Weight(
            name,
            model.labels[output] if multiclass else None,
            float(values[feature, output]),
            float(effects[feature, output]),
            bool(feature >= len(found.columns)),
            (int(feature), int(output)),
        )
        for name, feature, output in zip(feature_names(model, features), features, outputs, strict=True)
    ]


def feature_names(model: Model, features: Integers) -> list[str]:
    """Features are numbered with the columns first, then the slots."""
    columns = _column_names(model)
    terms = iter(model.encoder.vocabulary.names(features[features >= len(columns)] - len(columns)))
    return [columns[feature] if feature < len(columns) else next(terms) for feature in features]


def _column_names(model: Model) -> list[str]:
    """A column may be called `a=b`, as the category b of a is. It is then `a=b (column)`."""
    columns = list(model.encoder.columns)
    if not (alike := [name for name in columns if "=" in name]):
        return columns
    places = np.arange(len(alike))
    keys = named_terms(alike, places, np.ones(len(alike)), places).keys
    taken = set(itertools.compress(alike, model.encoder.vocabulary.slots_of(keys) >= 0))
    return [f"{name} (column)" if name in taken else name for name in columns]


def _by_name(names: list[str], weights: Floats) -> dict[str, float]:
    named = dict(zip(names, weights.tolist(), strict=True))
    if len(named) < len(names):  # An event may have a term twice, as a text may have a word.
        named = dict.fromkeys(names, 0.0)
        for name, weight in zip(names, weights.tolist(), strict=True):
            named[name] += weight
    return named


def contributions(model: Model, batch: EncodedBatch) -> dict[str, list[Any]]:
    """For each event, a `baseline` and the features' `contributions`, which add up to the margin.

    The baseline is the margin with every number at its mean and no category, so a number's part is by its distance.
    """
    if model.linear is None:
        raise UsageError("a locally weighted model has no weights to explain a prediction with")
    shared = model.linear.coefficients()
    numbers, starts, slots, values = batch.rows.without_slots_from(len(shared.terms))
    key_slots, by_trees = model.key_slots(batch), None
    if model.serving in model.trees and model.trees[model.serving].booster.forest:
        from streamreg.models.trees.contributions import TreeContributions

        by_trees = TreeContributions(model, batch)
    explained: dict[str, list[Any]] = {"baseline": [], "contributions": []}
    for row, own in enumerate(numbers):
        present, terms = np.flatnonzero(~np.isnan(own)), slice(starts[row], starts[row + 1])
        names = feature_names(model, np.append(present, len(own) + slots[terms]))
        amounts = np.append(own[present] - shared.fill[present], values[terms])
        # A key's θ is as large as the global one, so it is worked out only for the event's terms.
        needed = slots[terms].astype(np.int64)
        found = _of_key(
            model,
            shared._replace(terms=shared.terms[needed]),
            needed,
            NO_KEY if key_slots is None else int(key_slots[row]),
        )
        baselines = found.intercept + found.fill @ found.columns
        weights = np.vstack([found.columns[present], found.terms])
        parts = amounts[:, None] * weights
        if by_trees:
            baselines, names, parts = by_trees.added_to(row, names, parts)
        baseline = by_label(model, baselines.tolist())
        if batch.offsets is not None:
            names, parts = [*names, model.features.offset or ""], np.vstack([parts, batch.offsets[row]])
        explained["baseline"].append(baseline)
        explained["contributions"].append(by_label(model, [_by_name(names, p) for p in parts.T]))
    return explained
