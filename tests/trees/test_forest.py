import lightgbm
import numpy as np
import pytest

from streamreg.learners.contract import Context
from streamreg.learners.settings import ModelSettings
from streamreg.learners.trees import growing, sample
from streamreg.learners.trees.booster import Booster
from streamreg.learners.trees.export import Grown, forest_of
from streamreg.learners.trees.forest import CATEGORY, TERM
from streamreg.learners.trees.inputs import tabulate
from streamreg.learners.trees.sample import SampleRows
from streamreg_base.rows import Rows

KEYS = np.arange(1, 75, dtype=np.uint64)
GROUPS = np.array([0] * 70 + [1, 1, 2, 3])
"""A column of 70 categories, two words of one text, and two sparse numbers."""


def mixed_rows(count, seed):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(count, 3)) * [1, 1e-9, 1e3] + [0, 0, 1.7e9]
    numbers[random.random(count) < 0.2, 0] = np.nan
    table = np.zeros((count, len(KEYS)))
    table[np.arange(count), random.integers(70, size=count)] = random.random(count) < 0.9
    table[:, 70:] = (random.random((count, 4)) < 0.4) * np.c_[np.ones((count, 2)), random.normal(size=(count, 2))]
    margins = np.nan_to_num(numbers[:, 0], nan=3) + 1e9 * numbers[:, 1] + (numbers[:, 2] > 1.7e9)
    rows, slots = np.nonzero(table)
    starts = np.searchsorted(rows, np.arange(count + 1))
    return Rows(numbers, starts, slots.astype(np.int32), table[rows, slots]), margins + table @ np.sin(KEYS * 1.0)


def table_of(rows):
    held = SampleRows(None, None, rows.numbers, rows.starts, KEYS[rows.slots], rows.values)
    return tabulate(held, KEYS, GROUPS)


@pytest.mark.parametrize("classes", [1, 3])
def test_the_walk_gives_lightgbms_own_answers(classes):
    rows, margins = mixed_rows(1500, 0)
    inputs, table = table_of(rows)
    assert sorted(inputs.sources.tolist()) == [CATEGORY, TERM, TERM, TERM, TERM, 0, 1, 2]
    task = {"objective": "multiclass", "num_class": 3} if classes > 1 else {}
    labels = np.digitize(margins, [0, 2]) if classes > 1 else margins
    data = lightgbm.Dataset(table[:1200], labels[:1200], categorical_feature=[int(np.argmin(inputs.sources))])
    model = lightgbm.train(task | {"verbose": -1, "num_threads": 1, "max_bin": 254, "min_data_per_group": 10}, data, 12)
    forest = forest_of(Grown(model.model_to_string(), "", np.zeros(classes), 1.0), inputs)
    assert len(forest.edges) == 8

    booster = Booster(ModelSettings(model="softmax" if classes > 1 else "linear"), 0)
    booster.reserve(classes)
    booster.take_up(forest, 0)
    # Values on a threshold, and far beyond any.
    column = forest.inputs.sources.tolist().index(1)
    edges = forest.edges[column][np.isfinite(forest.edges[column])][:40]
    rows.numbers[-42:, 1] = table[-42:, 1] = np.resize([*edges, -1e100, 1e100], 42)
    line = np.full((1, classes), 1 / 3)
    walks = [booster.trace(rows.between(at, at + 1), line, None, None, KEYS)[1] for at in range(1100, 1500)]
    found = [forest.values[walk.result(forest)[1]].reshape(-1, classes).sum(axis=0) for walk in walks]
    expected = model.predict(table[1100:], raw_score=True, num_threads=1).reshape(-1, classes)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)


def test_a_table_has_what_the_rows_have():
    rows, _ = mixed_rows(200, 1)
    inputs, table = table_of(rows)
    rebuilt, given = np.zeros((2, 200, len(KEYS)))
    given[np.repeat(np.arange(200), np.diff(rows.starts)), rows.slots] = rows.values
    for key, owner, number in zip(inputs.keys, inputs.owners, inputs.numbers, strict=True):
        rebuilt[:, key - 1] = table[:, owner] == number if inputs.sources[owner] == CATEGORY else table[:, owner]
    np.testing.assert_array_equal(rebuilt, given)


def test_the_sample_is_bounded_uniform_and_recent(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 1000)
    monkeypatch.setattr(sample, "SPAN", 20_000)
    booster, count = Booster(ModelSettings(), 0), 100_000
    rows = Rows(np.arange(count * 1.0)[:, None], np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0))
    seen = {}

    def thin():
        events = int(booster.struct.events)
        assert booster.sample.rows <= 2200
        booster.sample.thin(events, 1, 1)
        seen[events], booster.struct.due = booster.sample.held.numbers.flatten(), min(2 * events, events + 20_000)

    labels = np.random.default_rng(0).normal(size=count)
    booster.bind(rows, labels, np.ones(count), np.zeros((count, 1)), Context(), None, lambda: KEYS, thin)()
    assert all(900 < len(own) <= 1000 for events, own in seen.items() if events > 1000)
    assert np.histogram(seen[16384], 4, (0, 16384))[0] == pytest.approx([250] * 4, rel=0.2)
    assert seen[max(seen)].min() == pytest.approx(max(seen) - 20_000, abs=2000)


def test_many_classes_get_fewer_rounds(monkeypatch):
    monkeypatch.setattr(growing, "MAX_TREES", 100)
    random = np.random.default_rng(0)
    numbers = random.random((600, 1))
    figures = np.c_[numbers // 0.05, np.ones(600), np.zeros((600, 2))]
    held = SampleRows(figures, np.zeros((600, 20)), numbers, np.zeros(601, np.int64), KEYS[:0], np.empty(0))
    forest = growing.grow(ModelSettings(model="softmax"), held, KEYS[:0], GROUPS[:0], lambda: True)
    assert 40 <= len(forest.roots) <= 100
    assert growing.grow(ModelSettings(model="softmax"), held, KEYS[:0], GROUPS[:0], lambda: False) is None
