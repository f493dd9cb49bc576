"""Held events, keys, lags and repeats on workers: through failures, and from any number of workers to any other."""

import json
import logging
import math
import threading
from collections import Counter, defaultdict
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest

from streamreg.cluster import draft, pace
from streamreg.cluster.worker import Worker
from streamreg.engine.handover import DriverPartitions
from streamreg.engine.trainer import Trainer
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.job.run import run_job
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import Model
from streamreg.storage.folder import read
from streamreg_base.errors import UsageError
from streamreg_base.options import build
from streamreg_base.rows import Rows
from tests.cluster.clicks import JOB, Clicks
from tests.cluster.threads import Threads, deal, measure, run_on, stopping_at, write_shares
from tests.commands import read_lines
from tests.streams import accounted, run

VIEWS = 6000


@pytest.fixture(autouse=True)
def short_turns_and_long_drafts(monkeypatch):
    """So that small streams are learned side by side, and the workers owe their state for many rounds."""
    monkeypatch.setattr(pace, "TURN_EVENTS", 500)
    monkeypatch.setattr(draft, "MAX_DUTY", 1e-9)


@pytest.fixture(scope="module")
def clicks():
    return Clicks(VIEWS, partitions=6)


def run_with(workers, source, stop_at=None, **options):
    """`workers` is None for one process."""
    stopping = stopping_at(stop_at) if stop_at else {"stop": threading.Event()}
    if workers:
        return run_on(Threads, source, workers=workers, **stopping, **options)
    return run_job(str(source), Options(RUN_GROUPS, {"target": "y"} | options), **stopping)


def write_spread(folder, shares, workers=(2, 3)):
    """A file's first record decides its worker. Its spacing is varied until every worker has a file."""
    write_shares(folder, shares)

    for number, path in enumerate(sorted(folder.iterdir())):
        first, rest = path.read_text().split("\n", 1)
        while crc32(f"{first}\n".encode()) % np.lcm.reduce(workers) != number % np.lcm.reduce(workers):
            first += " "
        path.write_text(f"{first}\n{rest}")
    return folder


def test_no_mishap_loses_a_held_event_or_a_key(tmp_path, clicks):
    mishaps = ["runs twice", "reply is lost", "restarts", "handover is lost", "dies before the handover"]

    class Unreliable(Threads):
        def learn(self, index, order, *dealt):
            mishap = mishaps[0] if mishaps and order.number % 5 == 0 and order.receipt and index == 1 else None
            if mishap in ("runs twice", "reply is lost"):
                super().learn(index, order, *dealt)
            elif mishap == "restarts":
                self.restart(index)
            else:
                return super().learn(index, order, *dealt)
            return None if mishaps.pop(0) == "reply is lost" else super().learn(index, order, *dealt)

        def hand_over(self, index, *arguments):
            if index == 2 and mishaps and "handover" in mishaps[0]:
                if mishaps.pop(0) == "handover is lost":
                    return super().hand_over(index, *arguments) and None
                self.restart(index)
            return super().hand_over(index, *arguments)

        def restart(self, index):
            self.workers[index].close({})
            self.workers[index] = Worker(self.setups[index])

    folder, state, written = write_spread(tmp_path / "in", clicks.files()), tmp_path / "state", tmp_path / "out.jsonl"
    options = {"time": "t", "segment": "ad", "max_segments": 400, "checkpoint_every": "2500", "drift": True}
    snapshot = run_on(Unreliable, folder, **JOB, **options, checkpoint=str(state), predictions=str(written))
    assert mishaps == [] and measure(snapshot, "worker_rounds_repeated_total") >= 5
    clicks.assert_learned_once(state)
    assert sorted(line["id"] for line in read_lines(written)) == sorted(view["view"] for view in clicks.views)
    assert accounted(snapshot.counts) == snapshot.counts["lines"] == 2 * VIEWS
    assert (snapshot.counts["join"]["joined"], measure(snapshot, "keys_shared")) == (VIEWS, 0)
    ads = {view["view"]: view["ad"] for view in clicks.views}
    scored = Counter(ads[line["id"]] for line in read_lines(written) if "no_estimate" not in line)
    assert {ad: own["scored"] for ad, own in snapshot.summary()["segments"]["ad"].items() if own["scored"]} == scored


def test_files_keep_their_held_events_from_any_number_of_workers_to_any_other(tmp_path, clicks, monkeypatch):
    """Whoever goes on reads one file to its end, far past the hold of the events that wait in the others.

    Nothing is held at a file's end, every 2,000 records, so each stop must come soon after it is due.
    """
    monkeypatch.setattr("streamreg.engine.publisher._MAX_DUTY", math.inf)
    folder, state = write_spread(tmp_path / "in", clicks.files()), tmp_path / "state"
    options = JOB | {"time": "t", "checkpoint": str(state), "batch_size": 50, "checkpoint_every": "300"}
    for workers, stop_at in ((None, 500), (3, 2000), (2, 4100), (None, 6500), (3, 8100)):
        counts = run_with(workers, folder, stop_at, **options).counts
        assert counts["join"]["held_events"] and stop_at <= counts["read"] < 2 * VIEWS
    run_with(1, folder, **options)
    clicks.assert_learned_once(state)


def test_two_topics_keep_their_held_events_and_workers_write_the_predictions(tmp_path, broker, clicks):
    topics, state, written = (broker.topic(6), broker.topic(6)), tmp_path / "state", broker.topic(2)
    clicks.produce(broker, topics)
    options = JOB | {"labels": broker.url(topics[1]), "expired_label": "0", "checkpoint": str(state), "until_end": True}
    options |= {"batch_size": 200, "checkpoint_every": "600", "predictions": broker.url(written), "group": written}
    for workers, stop_at in ((2, 2000), (3, 4500), (None, 6000), (2, None)):
        counts = run_with(workers, broker.url(topics[0]), stop_at, **options).counts
    clicks.assert_learned_once(state)
    assert (counts["join"]["held_events"], counts["join"]["joined"]) == (18, sum(clicks.clicked))
    assert {json.loads(record.value)["id"] for record in broker.records(written)} >= {v["view"] for v in clicks.views}
    assert sum(broker.committed(written, topics[1], number) for number in range(6)) == sum(clicks.clicked)


def test_topics_that_are_not_partitioned_alike_are_named(tmp_path, broker, caplog):
    topics, state = (broker.topic(2), broker.topic(2)), tmp_path / "state"
    options = JOB | {"checkpoint": str(state), "until_end": True, "hold_for": "1h", "workers": 2}
    with pytest.raises(UsageError, match=f'has 3 partitions and "{topics[0]}" has 2. Copy one'):
        run_on(Threads, broker.url(topics[0]), labels=broker.url(broker.topic(3)), **options)
    with pytest.raises(UsageError, match=r"--labels goes with --workers only if .* both in Kafka"):
        run_on(Threads, broker.url(topics[0]), labels=__file__, **options)
    assert not state.exists()
    Clicks(400, partitions=2).produce(broker, topics, shift=1)
    snapshot = run_on(Threads, broker.url(topics[0]), labels=broker.url(topics[1]), **options)
    assert "labels have come to another worker than their events" in caplog.text
    assert [one.value for one in snapshot.measures if one.labels == (("cause", "astray"),)] == [1]


def test_held_events_of_the_release_have_no_partition_and_are_not_guessed_one():
    tree = read(Path(__file__).parents[1] / "checkpoints" / "v1" / "late-labels")
    trainer = Trainer(Model.from_state(tree["model"]), build(MetricSettings, tree["trainer"]["metrics"]))
    trainer.start(tree["trainer"])
    held = trainer.join.counts()["held_events"]
    assert len(DriverPartitions(trainer, workers=1).held_by(0)["rows"]["numbers"]) == held > 0
    with pytest.raises(UsageError, match="from an earlier version, which did not note their partitions"):
        DriverPartitions(trainer, workers=2)


def sales(count, shops=30):
    """Each shop has a level and a slope of its own."""
    rng = np.random.default_rng(1)
    levels, slopes = rng.normal(0, 5, shops), rng.normal(1, 1, shops)
    return [
        {"n": n, "shop": f"s{n % shops}", "x": x, "y": levels[n % shops] + slopes[n % shops] * x + noise}
        for n, (x, noise) in enumerate((rng.normal(size=(count, 2)) * (1, 0.3)).round(4).tolist())
    ]


@pytest.mark.parametrize("files", [3, 7], ids=["keys in one file", "keys in all files"])
def test_every_key_has_its_own_model_and_all_its_events(tmp_path, files, caplog):
    events, options = sales(9000), {"by": "shop", "features": "x", "interval": 0.9}
    folder = write_shares(tmp_path / "in", deal(events, files))
    alone, merged = run(write_shares(tmp_path / "all", [events]), **options), run_on(Threads, folder, **options)
    for shop in range(30):
        one, other = (own.description(f"s{shop}") for own in (alone, merged))
        assert other["key"]["events"] == 300
        assert (other["intercept"], other["weights"]["x"]) == pytest.approx(
            (one["intercept"], one["weights"]["x"]), abs=0.15
        )
    assert merged.summary()["rolling"]["coverage"] == pytest.approx(0.9, abs=0.04)
    assert measure(merged, "keys_shared") == (0 if files == 3 else 30)
    assert ("more than one worker" in caplog.text) == (files == 7)


def test_keys_stay_within_their_limit(tmp_path):
    folder = write_shares(tmp_path / "in", deal(sales(3000, shops=300), 3))
    counts = run_on(Threads, folder, by="shop", features="x", max_keys=50).counts
    assert (counts["events"], counts["keys"]["count"]) == (3000, 50)


def with_late_labels(events, delay):
    """Each label is a record of its own, so many events after its event."""
    records = [(n, event | {"y": None}) for n, event in enumerate(events)]
    records += [(n + delay, {"n": event["n"], "y": event["y"]}) for n, event in enumerate(events)]
    return [record for _, record in sorted(records, key=lambda own: own[0])]


def test_lags_are_those_of_one_process_though_labels_are_late(tmp_path):
    folder, found = write_spread(tmp_path / "in", [with_late_labels(own, 15) for own in deal(sales(3000), 3)]), []
    options = {"by": "shop", "id": "n", "lag": "y:3", "rolling": "x:4", "batch_size": 100, "checkpoint_every": "300"}
    for name, legs in (("alone", [(None, None)]), ("shared", [(3, 1500), (None, 3000), (2, 4500), (3, None)])):
        for workers, stop_at in legs:
            snapshot = run_with(workers, folder, stop_at, **options, checkpoint=str(tmp_path / name))
        store = read(tmp_path / name)["model"]["encoder"]["history"]["events"]
        rows = np.split(store["rows"][:, 2:4], np.cumsum(store["lines"]["end"] - store["lines"]["first"])[:-1])
        timelines = dict(zip(store["lines"]["key"].tolist(), map(np.ndarray.tolist, rows), strict=True))
        found.append((snapshot.counts["events"], timelines, store["tallies"].tolist()))
    assert found[0] == found[1] and found[0][0] == 3000


def test_repeats_are_dropped_within_a_partition_and_counted_across(tmp_path, caplog):
    shares = [own + own[::2] for own in deal(sales(3000), 3)]
    shares[0] += shares[1][990:1000]
    folder, options = write_shares(tmp_path / "in", shares), {"unique": "n", "features": "x"}
    snapshot = run_on(Threads, folder, **options)
    assert (snapshot.counts["events"], snapshot.counts["repeats"]) == (3010, 1500)
    assert measure(snapshot, "unique_missed_total") == 10 and "--unique missed them" in caplog.text
    write_shares(folder, [shares[0][:-10]])
    options |= {"checkpoint": str(tmp_path / "state"), "batch_size": 100, "checkpoint_every": "300"}
    for workers, stop_at in ((3, 1500), (None, 2500), (2, None)):
        counts = run_with(workers, folder, stop_at, **options).counts
    assert (counts["events"], counts["repeats"]) == (3000, 1500)


def test_classes_and_columns_that_workers_meet_at_once_keep_their_held_events(tmp_path, caplog):
    """From the middle on, each file has a class and a column of its own."""
    shares = []
    for own in "abc":
        events = [{"n": f"{own}{n}", "x": n % 7, own: n % 2 if n > 600 else None} for n in range(1200)]
        shares.append(with_late_labels([event | {"y": own if event[own] else "plain"} for event in events], 100))
    with caplog.at_level(logging.INFO, "streamreg"):
        snapshot = run_on(Threads, write_spread(tmp_path / "in", shares), id="n", model="softmax")
    assert "All workers go back" in caplog.text and snapshot.counts["events"] == 3600
    weights = snapshot.description()["weights"]
    assert all(max(weights, key=lambda label: weights[label][own]) == own for own in "abc")


def test_held_events_and_keys_follow_their_terms_through_evictions(tmp_path):
    clicks, ads = Clicks(VIEWS, partitions=3), defaultdict(set)
    for view in clicks.views:
        ads[view["x"]].add(f"ad={view['ad']}")
    folder = write_spread(tmp_path / "in", clicks.files())
    options = JOB | {"time": "t", "max_categories": 240, "key_categories": 8, "checkpoint_every": "600"}
    for workers, stop_at in (*((3, count) for count in range(5000, 11_000, 1000)), (3, None)):
        snapshot = run_with(workers, folder, stop_at, **options, checkpoint=str(tmp_path / "state"))
        tree = read(tmp_path / "state")
        join, names = tree["trainer"]["join"], snapshot.model.encoder.vocabulary.names()
        # A view's `x` tells which it is. Its ad may be hashed or evicted, but is never another.
        rows = Rows(**join["rows"])
        for x, first, end in zip(rows.numbers[:, 0], rows.starts, rows.starts[1:], strict=False):
            assert all(names[slot] in ads[x] or names[slot][0] == "#" for slot in rows.slots[first:end])
    description = snapshot.description()
    assert description["events"] == VIEWS and description["terms"]["evictions"] > 100
    latest = [(ad, description["weights"][f"ad=a{ad}"]) for ad in range(270, 305)]
    assert [ad for ad, weight in latest if (weight > 0) != ad % 2] == []


@pytest.mark.parametrize("late", [False, True], ids=["labels at once", "late labels"])
def test_bins_and_crosses_are_chosen_once_for_all_workers(tmp_path, late):
    """Each file has a third of the range of `x`, and its columns in another order."""
    rng, shares = np.random.default_rng(0), []
    for third in range(3):
        x, z, kind, size = third + rng.random(2000), rng.normal(size=2000), *rng.integers(0, 3, (2, 2000))
        y = 3 * (x % 1 > 0.5) + 4 * (kind == size) + 0.1 * rng.normal(size=2000)
        rows = zip(x.tolist(), z.tolist(), kind, size, y.tolist(), strict=True)
        events = [{"x": x, "z": z, "kind": f"k{kind}", "size": f"s{size}", "y": y} for x, z, kind, size, y in rows]
        events = [dict(sorted(own.items(), reverse=third == 1)) | {"n": f"{third}-{n}"} for n, own in enumerate(events)]
        shares.append(with_late_labels(events, 300) if late else events)
    folder, options = write_spread(tmp_path / "in", shares), {"id" if late else "ignore": "n"}
    snapshot = run_on(Threads, folder, expand=True, bins="x", **options)
    choice = snapshot.model.encoder.expansion.choice
    assert {"kind=", "size="} in map(set, choice.crosses)
    edges = next(own.edges for own in choice.bins if (own.column, own.level) == ("x", 64))
    assert edges == pytest.approx(np.arange(1, 64) * 3 / 64, abs=0.35)
    assert snapshot.counts["events"] == 6000 and snapshot.summary()["rolling"]["r2"] > 0.8


def test_events_and_labels_are_shaped_and_offsets_are_held(tmp_path, broker):
    topics, rng = (broker.topic(2), broker.topic(2)), np.random.default_rng(0)
    x, base = rng.normal(size=(2, 1500)).tolist()
    views = [{"data": {"n": n, "root": x[n], "base": 5 * base[n], "test": n % 10 == 0}} for n in range(1500)]
    labels = [
        {"paid": {"of": n, "cents": 100 * (5 * base[n] + 2 * x[n] ** 2), "void": n % 7 == 0}} for n in range(1500)
    ]
    for topic, records in zip(topics, (views, labels), strict=True):
        broker.produce(topic, records)
    options = {"unwrap": "data", "derive": ["x=root*root"], "where": "NOT test", "offset": "base", "features": "x"}
    options |= {"labels_unwrap": "paid", "labels_derive": ['n="of"', "y=cents/100"], "labels_where": "NOT void"}
    options |= {"id": "n", "labels": broker.url(topics[1]), "until_end": True, "checkpoint": str(tmp_path / "state")}
    description = run_on(Threads, broker.url(topics[0]), workers=2, **options).description()
    assert description["events"] == sum(n % 10 > 0 and n % 7 > 0 for n in range(1500))
    assert description["weights"]["x"] == pytest.approx(2, abs=0.02)
