"""Terms that no longer come make way, and nothing that held their slots is confused by it."""

import itertools
import signal

import numpy as np
import pytest

import streamreg
from streamreg.engine.drift_inputs import InputWatch
from streamreg.features.encode.vocabulary import Vocabulary
from streamreg_base.rows import Rows
from tests.api.events import assert_same_tree, state
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.commands import read_lines
from tests.streams import learned, run, without_places, write_csv, write_jsonl

ERA = 1200
LIMIT = {"max_categories": 200}


def ads(eras, classes=0):
    """Each era has 30 ads of its own, whose effect is the last digit. Users come once, and countries for ever."""
    rng, events = np.random.default_rng(0), []
    for number in range(eras * ERA):
        ad, country = 100 * (number // ERA) + int(rng.integers(30)), int(rng.integers(4))
        y = ad % 10 + country + round(float(rng.normal()) / 10, 3)
        events.append({"ad": f"a{ad}", "user": f"u{number}", "country": f"c{country}", "x": number % 7})
        events[-1]["y"] = f"class{int(y) % classes}" if classes else y
    return events


def test_the_vocabulary_follows_the_stream(tmp_path):
    snapshot = run(write_csv(tmp_path / "in", ads(7)), **LIMIT)
    weights, terms = snapshot.description()["weights"], snapshot.summary()["terms"]
    latest = np.array([weights[f"ad=a{600 + ad}"] - ad % 10 for ad in range(30)])
    assert latest.std() < 0.5
    assert not any(f"ad=a{ad}" in weights for ad in range(300))
    assert terms["count"] == len(weights) - 1 <= 251
    assert terms["evictions"] > 500
    assert ("term_evictions_total", terms["evictions"]) in [
        (m.name, m.value) for m in snapshot.model.encoder.measures()
    ]


def test_a_column_of_few_values_keeps_its_names_and_gets_new_ones(tmp_path):
    events = [{name: f"{name}{number}" for name in "abc"} | {"country": "usual", "y": 0} for number in range(4000)]
    rare = dict(enumerate(range(20))) | {number: number for number in range(1000, 4000, 370)}
    for number, country in rare.items():
        events[number]["country"] = f"c{country}"
    weights = run(write_csv(tmp_path / "in", events), **LIMIT).description()["weights"]
    assert {f"country=c{country}" for country in rare.values()} <= weights.keys()
    assert "a=a0" not in weights


def test_nor_does_a_namespace_or_a_cross_of_few_values_lose_names_to_one_of_many(tmp_path):
    lines = (f"0 |ad a{number} |country c{min(number, 10)} |device d" for number in range(2000))
    (path := tmp_path / "in.vw").write_text("\n".join(lines))
    weights = run(path, target=None, cross=["country:ad", "country:device"], **LIMIT).description()["weights"]
    assert {f"country^c{number}{cross}" for number in range(10) for cross in ("", " × device^d")} <= weights.keys()
    assert not {"ad^a0", "country^c0 × ad^a0"} & weights.keys()


def test_a_term_that_still_comes_stays_and_one_that_came_often_outlasts_others(tmp_path):
    events = [{"id": f"once{number}", "y": 0} for number in range(1500)]
    for number in range(20):
        events[number]["id"] = "often"
    for number in range(30, 1500, 250):
        events[number]["id"] = "steady"
    weights = run(write_csv(tmp_path / "in", events), **LIMIT).description()["weights"]
    assert {"id=often", "id=steady"} <= weights.keys()
    assert "id=once20" not in weights


@pytest.mark.parametrize(
    "options",
    [
        {"challenger": ["rival:optimizer=sgd,mini_batch=7"], "drift": True},
        {"model": "softmax", "cross": ["ad:country"]},
        {"label_delay": "400", "lag": ["y:1"], "expand": True},
        {"by": "country", "key_categories": 64},
    ],
    ids=lambda options: "-".join(options),
)
def test_batches_and_restarts_change_nothing(tmp_path, options):
    events, options = ads(2, 3 * ("model" in options)), options | LIMIT | {"overwrite": True}
    path, out = write_csv(tmp_path / "whole.csv", events), tmp_path / "out"
    whole, lines = learned(run(path, predictions=out, **options)), without_places(read_lines(out))
    assert whole["terms"]["evictions"] > 100
    assert learned(run(path, predictions=out, batch_size=64, **options)) == whole
    assert without_places(read_lines(out)) == lines
    for first, last in itertools.pairwise([0, 511, 512, 1000, len(events)]):
        path = write_csv(tmp_path / "growing.csv", events[first:last], "a" if first else "w")
        parts = run(path, checkpoint=tmp_path / "state", **options | {"overwrite": False})
    assert learned(parts) == whole


@pytest.mark.parametrize("options", [{}, {"cross": ["ad:country"], "by": "x"}])
def test_single_calls_equal_batches(options):
    events = ads(2)
    labels = [event.pop("y") for event in events]
    single, batch = (streamreg.LinearRegression(**LIMIT, **options) for _ in range(2))
    for event, label in zip(events, labels, strict=True):
        single.predict_one(event)
        single.learn_one(event, label)
    batch.learn_many(events, labels)
    assert batch._direct.snapshot()[0].encoder.vocabulary.evictions > 100
    assert_same_tree(state(single), state(batch))


def late_stream():
    """Events that wait until their terms are gone, later ones that never get a label, and then the first's labels."""
    old = [{"id": number, "ad": f"old{number}", "site": "s"} for number in range(100)]
    new = [{"id": number, "ad": f"new{number}", "site": "s"} for number in range(100, 2000)]
    return old, new, [{"id": number, "y": 1000 + number} for number in range(100)]


def assert_only_the_site_was_taught(snapshot):
    weights = snapshot.description()["weights"]
    assert snapshot.counts["join"]["joined"] == 100
    assert sum(name.startswith("ad=new") for name in weights) > 50
    assert not any(name.startswith("ad=old") for name in weights)
    assert {name for name, weight in weights.items() if weight and name.startswith(("ad=", "site="))} == {"site=s"}


def test_a_held_event_teaches_no_term_that_took_its_slots(tmp_path):
    path = write_jsonl(tmp_path / "in", itertools.chain(*late_stream()))
    assert_only_the_site_was_taught(run(path, id="id", **LIMIT))


def test_nor_does_it_after_python_evicted_its_terms(tmp_path):
    (old, new, labels), options = late_stream(), {"id": "id", "checkpoint": tmp_path / "state", "drift": True} | LIMIT
    run(path := write_jsonl(tmp_path / "in", old), **options)
    model = streamreg.load(tmp_path / "state")
    model.learn_many(new, np.zeros(len(new)))
    model.save(tmp_path / "state")
    assert_only_the_site_was_taught(run(write_jsonl(path, labels, "a"), **options))


def test_workers_evict_between_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.cluster.pace.TURN_EVENTS", 0)
    events = ads(6)
    for first in range(0, len(events), 400):
        shares = write_shares(tmp_path / f"in{first}", deal(events[first : first + 400], 2))
        start = {"init_from": tmp_path / f"state{first - 400}"} if first else {}
        snapshot = run_on(Threads, shares, workers=2, checkpoint=tmp_path / f"state{first}", **start, **LIMIT)
    weights = snapshot.description()["weights"]
    assert np.std([weights[f"ad=a{500 + ad}"] - ad % 10 for ad in range(30)]) < 1
    assert "ad=a0" not in weights


def test_a_batch_fit_evicts_nothing(tmp_path):
    fitted = streamreg.fit(write_csv(tmp_path / "in", ads(2)), target="y", **LIMIT)
    assert {f"ad=a{ad}" for ad in range(30)} | {"user=u0"} <= fitted.model.weights.keys()


def test_ctrl_c_waits_for_the_end_of_a_sweep(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts by ignoring it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    evict, events = Vocabulary.evict, ads(1)
    labels = [event.pop("y") for event in events]

    def interrupted(vocabulary):
        if (places := evict(vocabulary)) is not None:
            signal.raise_signal(signal.SIGINT)
        return places

    stopped, whole = (streamreg.LinearRegression(**LIMIT) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Vocabulary, "evict", interrupted)
        stopped.learn_many(events, labels)
    whole.learn_many(events[: stopped.events], labels[: stopped.events])
    assert_same_tree(state(stopped)["learners"], state(whole)["learners"])


def test_a_common_term_that_moves_to_another_slot_has_not_shifted():
    def shifts(slot):
        count = 21_000
        slots = np.where(np.arange(count) % 3, slot, 0).astype(np.int32)
        return watch.shifts(Rows(np.empty((count, 0)), np.arange(count + 1), slots, np.ones(count)), 0)

    watch = InputWatch()
    assert not shifts(2)
    watch.renumber_terms(np.array([0, -1, 1]))
    assert not shifts(1)
    assert shifts(2)
