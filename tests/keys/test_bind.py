import copy
import math

import numpy as np
import pytest

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.columns import Identifiers, read_names
from streamreg.features.settings import FeatureSettings
from streamreg.learners.per_key.settings import KeySettings
from streamreg.learners.settings import ModelSettings
from streamreg.models.binding import bind
from streamreg.models.keys.directory import tags_of
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import Model
from streamreg_base.arrays import Texts, strings
from streamreg_base.rows import Rows, Shape

COUNT = 1500


@pytest.mark.parametrize(
    ("model", "bounds", "challenger"),
    [
        ("linear", None, None),
        ("linear", None, "poisson"),
        ("linear", KeySettings(), None),
        ("linear", KeySettings(max_keys=40, key_categories=10), "poisson"),
        ("softmax", KeySettings(key_memory=1), None),
    ],
)
def test_bound_calls_learn_and_predict_as_batches_do(model, bounds, challenger):
    rng, labels = np.random.default_rng(0), ("a", "b", "c") * (model == "softmax")
    slots = (rng.random(COUNT) * np.linspace(1, 40, COUNT)).astype(np.int32)
    rows = Rows(rng.normal(size=(COUNT, 3)), np.arange(COUNT + 1), slots, np.ones(COUNT))
    targets = rng.integers(3, size=COUNT) + (0.0 if labels else rows.numbers[:, 0])
    weights = rng.choice([0.0, 1.0, 2.0], COUNT, p=[0.05, 0.8, 0.15])
    spelled = [f"shop {key}" if key else "" for key in (300 * rng.random(COUNT) ** 2).astype(int)]
    names, index = read_names(strings(spelled)), np.arange(COUNT)

    features = FeatureSettings(target="y", by=bounds and ("shop",), classes=labels)
    others = {"other": ModelSettings(model=challenger)} if challenger else {}
    whole = Model(features, ModelSettings(model=model), others, bounds or KeySettings())
    whole.serving = list(whole.learners)[-1]
    single, encoded = (
        copy.deepcopy(whole),
        EncodedBatch(index, rows, targets, weights, Shape(3, 40, len(labels)), labels, None),
    )
    parts = whole.keys.cut(KeyedBatch(**vars(encoded), tags=tags_of(names, index))) if bounds else [encoded]
    expected = np.vstack([whole.learn(part)[whole.serving].values for part in parts])

    single.reserve(Shape(3, 0, len(labels)))
    row, y, weight = Rows(np.empty((1, 3)), np.arange(2), np.zeros(4, np.int32), np.ones(4)), np.empty(1), np.empty(1)
    name = Identifiers(np.zeros(1, np.uint64), Texts(np.zeros(64, np.uint8), np.zeros(2, np.int32)))
    found = np.empty((1, single.learner.outputs))
    learn, predict = (bind(single, row, own, weight, None, name, found) for own in (y, np.full(1, math.nan)))
    for i, text in enumerate(spelled):
        single.reserve(Shape(3, int(slots[i]) + 1, len(labels)))
        row.numbers[0], row.slots[0], y[0], weight[0] = rows.numbers[i], slots[i], targets[i], weights[i]
        name.keys[0], name.texts.offsets[1], name.texts.data[: len(text)] = names.keys[i], len(text), [*text.encode()]
        predict()
        # Making room for a new term may evict the very key that was predicted.
        assert np.array_equal(found[0], expected[i]) or (bounds and slots[i] >= single.keys.room.terms)
        learn()
        assert np.array_equal(found[0], expected[i])
    if bounds:
        np.testing.assert_equal(single.keys.state(), whole.keys.state())
        np.testing.assert_equal(single.learner.state()["keys"], whole.learner.state()["keys"])
        assert (single.keys.directory.evictions > 0) == (bounds != KeySettings())
