"""Softmax's terms stay within --term-memory."""

import numpy as np
import pytest

from streamreg.learners.registry import make_learner
from streamreg.learners.settings import ModelSettings
from streamreg.models.weights import describe
from tests.learners.learning import frozen, learner_for, rows_of
from tests.streams import run, write_jsonl


def test_a_thousand_classes_and_every_slot_stay_within_the_default(caplog):
    learner = make_learner(ModelSettings(model="softmax"))
    learner.reserve(0, 40_000, 1000)
    assert learner.terms == 4000
    assert learner.state()["arrays"]["term_weights"].nbytes <= 512e6
    assert "--term-memory" in caplog.text


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam", "mini_batch": 7}])
def test_later_slots_are_as_if_absent_even_when_a_class_pushes_them_out(options):
    rng = np.random.default_rng(0)
    slots = np.column_stack([rng.integers(0, 3, 600), 3 + 5 * np.arange(600)[::-1]])
    rows, y, ones = rows_of(rng.normal(size=(600, 1)), slots), slots[:, 0] * 1.0, np.ones(300)
    tight, roomy = (learner_for(rows, model="softmax", term_memory=memory, **options) for memory in (2, 512))
    for learner in (tight, roomy):
        learner.learn(rows.between(0, 300), y[:300], ones)
        learner.reserve(1, 3000, 40)
        learner.restore(learner.state() | {"reservoir": None})  # Or the roomy one would replay the later slots.
    assert tight.terms < 2000 < roomy.terms
    later = rows.between(300, 600)
    expected = roomy.learn(later._replace(values=later.values * (later.slots < tight.terms)), y[300:], ones)
    # A term of 0 takes the general loop, which rounds otherwise than that of plain categories.
    np.testing.assert_allclose(tight.learn(later, y[300:], ones), expected, rtol=1e-12)
    restored = make_learner(tight.settings)
    restored.restore(roomy.state())
    np.testing.assert_allclose(restored.predict(rows), tight.predict(rows), rtol=1e-12)


def test_a_job_with_a_column_of_ids_learns_the_same_in_any_batches(tmp_path):
    events = [{"kind": f"k{n % 40}", "ticket": f"t{n}", "y": f"c{n % 40}"} for n in range(1200)]
    path = write_jsonl(tmp_path / "events.jsonl", events)
    small, large = (run(path, model="softmax", term_memory=1, batch_size=size) for size in (50, 5000))
    assert frozen(small.model.learner) == frozen(large.model.learner)
    assert small.summary()["overall"]["accuracy"] > 0.8
    assert len(describe(small.model)["weights"]["c0"]) == small.model.learner.terms == 195
