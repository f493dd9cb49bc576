"""Declared fields: how they are laid out, reached from compiled code, stored and merged."""

import importlib
import pkgutil

import numpy as np
import pytest

from streamreg import learners
from streamreg.learners.state import merge
from streamreg.learners.state.access import group_of_eight, opener, row
from streamreg.learners.state.fields import LANE, Axis, Struct, size, stored, transient
from streamreg_base.compiled import compiled

ITEM, COLUMN = Axis("item", interleaved=True), Axis("column", padded=True)


class Example(Struct):
    items, columns = size(ITEM), size(COLUMN)
    step = transient()
    events = stored(merge=merge.whole_mean)
    low = stored(COLUMN, merge=merge.smallest, first=9.0)
    count = stored(ITEM, merge=merge.mean_of_all)
    scale = stored(ITEM, merge=merge.largest)
    owner = stored(ITEM, merge=merge.leader)
    weights = stored(ITEM, COLUMN, LANE, merge=merge.mean)


def example(items=3, columns=2):
    struct = Example()
    struct.items, struct.columns = items, columns
    struct.renew({ITEM: items + 2, COLUMN: columns}, {})
    return struct


def descendants(cls):
    return [found for child in cls.__subclasses__() for found in (child, *descendants(child))]


def test_every_stored_field_has_a_merge_rule_and_no_name_hides_a_method():
    for module in pkgutil.walk_packages(learners.__path__, f"{learners.__name__}."):
        importlib.import_module(module.name)
    rules = [merge.mean, merge.mean_of_nonzero, merge.mean_of_all, merge.whole_mean]
    rules += [merge.largest, merge.smallest, merge.leader]
    assert {"ExpertsState", "KeyState", "LocalState"} <= {struct.__name__ for struct in descendants(Struct)}
    for struct in descendants(Struct):
        assert [name for name, field in struct.stored_fields().items() if field.merge not in rules] == []
        assert not struct.fields.keys() & {*dir(Struct), *vars(example())}


def test_compiled_code_and_python_see_the_same_fields():
    open_example = opener(Example)

    def work(address):
        state = open_example(address)
        state.events += state.step
        for item in range(state.items):
            state.count[item] += item
            row(state, item).scale = -item
            state.weights[item][1] += state.step * item
        group_of_eight(state, 0).low -= 1

    struct = example()
    struct.step, struct.weights = 0.5, np.arange(8.0)
    compiled(work)(struct.address)
    assert (struct.events, struct.low.tolist(), struct.owner.tolist()) == (0.5, [8, 8], [0, 0, 0])
    assert (struct.count.tolist(), struct.scale.tolist()) == ([0, 1, 2], [0, -1, -2])
    np.testing.assert_array_equal(struct.weights, np.arange(8) + np.outer([0, 0.5, 1], [0, 1])[..., None])


def test_growing_keeps_the_values_and_gives_the_new_part_first_values():
    struct = example()
    struct.step, struct.events, struct.low, struct.count = 2, 7, [1, 2], [3, 4, 5]
    before, address = struct.arrays(), struct.address
    struct.items, struct.columns = 4, 11
    struct.renew({ITEM: 100, COLUMN: 11}, before)
    assert (struct.step, struct.events, struct.address) == (2, 7, address)
    assert (struct.low.tolist(), struct.count.tolist()) == ([1, 2] + [9] * 9, [3, 4, 5, 0])
    assert set(before) == {"events", "low", "count", "scale", "owner", "weights"}
    assert Example.bytes_per(ITEM, {COLUMN: 11}) == 8 * (8 + 16 * 8)  # The three floats take the room of a vector.


def test_each_rule_gives_its_closed_form():
    """The first worker met items 0 and 1, and the second 1 and one that there is no room for. Neither met item 2."""
    merged = example()
    merged.count, merged.scale, merged.weights = [10, 20, 30], [5, 5, 5], 1.0

    def worker(events, items, evidence, count, value):
        arrays = {name: np.full(2, value) for name in ("low", "scale", "owner")}
        arrays |= {"events": np.array(value), "count": np.array(count), "weights": np.full((2, 2, 8), value)}
        return merge.WorkerState(arrays, events, {ITEM: np.array(items)}, {ITEM: np.array(evidence, float)})

    workers = [worker(30, [0, 1], [4, 1], [14.0, 21], 2.0), worker(10, [1, -1], [3, 9], [23.0, 9], 4.0)]
    merge.merge_fields(merged, workers, Example.stored_fields())
    assert (merged.events, merged.low.tolist()) == (3, [2, 2])
    assert merged.count == pytest.approx([10 + 4 * 0.75, 20 + 1 * 0.75 + 3 * 0.25, 30])
    assert (merged.scale.tolist(), merged.owner.tolist()) == ([2, 4, 5], [2, 4, 0])
    assert merged.weights[:, 0, 0] == pytest.approx([2, (2 * 1 + 4 * 3) / 4, 1])
