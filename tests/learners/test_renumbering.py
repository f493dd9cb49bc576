"""After an eviction each term that stays has what it had, and a slot that is used again has nothing."""

import numpy as np
import pytest

from streamreg.learners.contract import Context
from streamreg.learners.per_key.learner import PerKeyLearner, Room
from streamreg_base.rows import Rows
from tests.learners.learning import labels, learner_for, rows_of

LEARNERS = [
    {"model": "linear"},
    {"model": "softmax"},
    {"model": "linear", "optimizer": "sgd", "mini_batch": 7},
    {"model": "linear", "optimizer": "rls", "forgetting": 0.999},
    {"model": "local", "neighbours": 100},
]
PLACES = np.array([0, -1, 2, -1, -1, 1, 3, -1])


def stream(model, slots):
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(size=(300, 1)), rng.choice(slots, (300, 2)))
    return rows, labels(model, rows.slots[::2] - 3.0, rng), np.ones(300)


def moved(rows, places):
    return rows._replace(slots=places[rows.slots].astype(np.int32))


@pytest.mark.parametrize("options", LEARNERS, ids=str)
def test_other_slots_change_no_prediction(options):
    rows, y, ones = stream(options["model"], 8)
    places, (one, other) = np.array([3, 0, 7, 1, 2, 6, 5, 4]), (learner_for(rows, **options) for _ in range(2))
    for learner in (one, other):
        learner.learn(rows, y, ones)
    other.renumber_terms(places)
    np.testing.assert_allclose(other.learn(moved(rows, places), y, ones), one.learn(rows, y, ones), atol=1e-8)


@pytest.mark.parametrize("options", LEARNERS, ids=str)
def test_a_slot_that_is_used_again_starts_anew_and_is_taught_by_no_old_event(options):
    rows, y, ones = stream(options["model"], 8)
    learner = learner_for(rows, **options)
    learner.learn(rows, y, ones)
    learner.renumber_terms(PLACES)
    assert learner.terms == 4
    learner.reserve(1, 8, learner.classes)
    bare = Rows(rows.numbers, np.zeros(301, np.int64), rows.slots, rows.values)
    learner.learn(bare.between(0, 50), y[:50], ones[:50])
    arrays = learner.state()["arrays"]
    assert not any(own[4:].any() for name, own in arrays.items() if "term_" in name)
    assert arrays["term_count"][:4].all()
    new = rows_of(rows.numbers, np.full((300, 1), 7))
    np.testing.assert_array_equal(learner.predict(new), learner.predict(bare))


def test_keys_follow_between_their_own_slots_and_the_pooled_ones():
    rows, y, ones = stream("linear", 8)
    learner, context = PerKeyLearner(learner_for(rows), 3), Context(key_slots=np.arange(300, dtype=np.int32) % 2)
    learner.make_room(Room(1, 3, 1), 0, 2)
    learner.learn(rows, y + rows.slots[1::2] * context.key_slots, ones, context._replace(key_slots=first_use(context)))
    stay = rows_of(rows.numbers, np.random.default_rng(1).choice(np.flatnonzero(PLACES >= 0), (300, 2)))
    before = learner.predict(stay, context)
    learner.renumber_terms(PLACES)
    learner.reserve(1, 8, 0)
    np.testing.assert_allclose(learner.predict(moved(stay, PLACES), context), before, rtol=1e-12)
    new = rows_of(rows.numbers, np.full((300, 1), 7))
    np.testing.assert_array_equal(learner.predict(new, context), learner.predict(rows_of(rows.numbers), context))


def first_use(context):
    return np.append([-2, -3], context.key_slots[2:]).astype(np.int32)
