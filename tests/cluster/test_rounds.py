"""Calls that are lost, late or run twice, and the job around the rounds."""

import sys
import threading

import numpy as np
import pytest

from streamreg.cluster import driver
from streamreg.cluster.worker import Worker
from streamreg.job.options import RUN_GROUPS, Options, names
from streamreg.job.run import Watcher, run_job
from streamreg.job.workers import REFUSED, run_workers
from streamreg.storage.requests import request_promotion
from streamreg_base.errors import UsageError
from streamreg_base.measures import Measure
from streamreg_base.options import flag
from streamreg_connectors.kafka.endpoint import KafkaEndpoint
from streamreg_connectors.sink import Sink
from streamreg_connectors.source import Status
from tests.cluster.threads import Threads, deal, measure, run_on, stopping_at, write_shares
from tests.commands import read_lines, streamreg
from tests.streams import accounted, make_events, run, write_csv, write_jsonl

EVENTS, BAD = 12_000, 12


@pytest.fixture
def folder(tmp_path):
    events = [e | {"y": "oops"} if n % (EVENTS // BAD) == 7 else e for n, e in enumerate(make_events(EVENTS))]
    return write_shares(tmp_path / "in", deal(events, 4))


def outputs(tmp_path):
    return {"checkpoint": str(tmp_path / "state"), "predictions": str(tmp_path / "predictions.jsonl")}


def assert_each_event_counted_once(snapshot, tmp_path):
    assert (snapshot.counts["events"], snapshot.counts["rejected"]) == (EVENTS - BAD, BAD)
    lines = read_lines(tmp_path / "predictions.jsonl") + read_lines(tmp_path / "state" / "rejected.jsonl")
    assert len({(line["file"], line["line"]) for line in lines}) == len(lines) == EVENTS
    assert snapshot.description()["weights"]["a"] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("mishap", ["runs twice", "reply is lost", "restarts", "an old order comes late"])
def test_no_mishap_loses_an_event_or_counts_one_twice(tmp_path, folder, mishap):
    class Unreliable(Threads):
        orders = ()

        def learn(self, index, order, base, *dealt):
            earlier, self.orders = [o for i, o in self.orders if i == index], (*self.orders, (index, order))
            if order.number % 4 == index:
                if mishap == "restarts":
                    self.workers[index].close({})
                    self.workers[index] = Worker(self.setups[index])
                elif mishap == "an old order comes late":
                    super().learn(index, (earlier or [order])[0], base, {})
                elif super().learn(index, order, base, *dealt) and mishap == "reply is lost":
                    return None
            return super().learn(index, order, base, *dealt)

    opened = []
    watcher = Watcher(lambda _, status: opened.extend(m.value for m in status.measures if "opened" in m.name), 0)
    snapshot = run_on(Unreliable, folder, watchers=[watcher], **outputs(tmp_path))
    assert measure(snapshot, "worker_rounds_repeated_total") > 0
    assert opened == sorted(opened) and opened[-1] > 4, "a counter must not fall when a worker reads again"
    assert_each_event_counted_once(snapshot, tmp_path)


@pytest.mark.parametrize("after", [0, 6000], ids=["in turns", "side by side"])
def test_a_stuck_worker_does_not_hold_up_the_others(tmp_path, folder, monkeypatch, after):
    monkeypatch.setattr(driver, "PATIENCE", 0.2)
    released, stuck = threading.Event(), []

    class Stuck(Threads):
        def learn(self, index, order, base, *dealt):
            if index == 1 and base.fork.model["events"] >= after and not stuck:
                stuck.append(order)
                with self.workers[index]._busy:
                    assert released.wait(60)
            return super().learn(index, order, base, *dealt)

    def watch(snapshot, status):
        if snapshot.counts["read"] >= EVENTS * 3 // 4 and stuck and not status.ready:
            released.set()

    snapshot = run_on(Stuck, folder, watchers=[Watcher(watch, 0)], workers=4, merge_every="50ms", **outputs(tmp_path))
    assert released.is_set()
    assert_each_event_counted_once(snapshot, tmp_path)


def test_a_topic_that_a_worker_cannot_write_shows_while_the_worker_waits(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(driver, "_ASK_SECONDS", 0.01)
    seen, stored = threading.Event(), []

    class Down(Sink):
        open = close = lambda *_: None

        def write(self, lines):
            assert seen.wait(60)
            stored.extend(lines.to_pylist())

        def flush(self):
            return {}

        def status(self):
            return Status(ready=seen.is_set(), measures=[Measure("writable", "", seen.is_set())])

    def watching(self, original=driver.Driver._keep_house):
        if self.status("predictions").measures:
            assert seen.is_set() or not self.status("predictions").ready
            seen.set()
        original(self)

    def sink(*_):
        return Down()

    monkeypatch.setattr(KafkaEndpoint, "sink", sink)
    monkeypatch.setattr(driver.Driver, "_keep_house", watching)
    run_on(Threads, folder, workers=1, predictions="kafka://127.0.0.1:1/unused", merge_every="10ms")
    assert len(stored) == EVENTS - BAD


def test_one_process_and_any_number_of_workers_continue_each_other(tmp_path, folder, monkeypatch):
    monkeypatch.setattr("streamreg.engine.publisher._MAX_DUTY", np.inf)  # So that each stop comes when it is due.
    options, read = outputs(tmp_path) | {"batch_size": 100, "checkpoint_every": "1000"}, []
    for workers, events in ((2, 1000), (None, 3000), (3, 6000), (5, 7000)):
        if workers:
            snapshot = run_on(Threads, folder, workers=workers, **stopping_at(events), **options)
        else:
            own = Options(RUN_GROUPS, {"target": "y"} | options)
            snapshot = run_job(str(folder), own, **stopping_at(events))
        read.append(snapshot.counts["read"])
    assert read == sorted(read) and read[0] < read[-1] and read[0] < EVENTS
    assert_each_event_counted_once(run(folder, **options), tmp_path)


def test_followed_files_are_shared_and_drift_is_counted_once(tmp_path):
    events = make_events(30_000)
    np.random.default_rng(0).shuffle(events)
    events[20_000:] = [event | {"y": event["y"] + 9 * (-1) ** n} for n, event in enumerate(events[20_000:])]
    folder = write_shares(tmp_path / "in", deal(events, 3))
    ordered = run_on(Threads, folder, drift=True)
    assert 1 <= measure(ordered, "drifts_total") <= 3
    options = {"follow": True, "checkpoint": str(tmp_path / "state"), "listen": "off", "merge_every": "50ms"}
    assert run_on(Threads, folder, **stopping_at(30_000), **options).counts["events"] == 30_000


def test_an_idle_worker_and_one_with_no_partition_do_not_hold_up_a_start_from_now(tmp_path, broker):
    """Were the busy worker to wait for their rounds to run out, this would take hours."""
    topic, stop = broker.topic(2), threading.Event()
    producer = threading.Thread(target=broker.produce, args=(topic, make_events(9000), 1))
    broker.produce(topic, make_events(100))

    def watch(snapshot, status):
        if len(snapshot.positions.get("events", ())) == 2 and not producer.ident:
            producer.start()
        if snapshot.counts["read"] >= 8000:
            stop.set()

    options = {"start": "latest", "merge_every": "1h", "checkpoint_every": "1h", "listen": "off", "drift": False}
    timer = threading.Timer(60, stop.set)
    timer.start()
    first = run_on(Threads, broker.url(topic), stop, [Watcher(watch, 0)], **options, **outputs(tmp_path))
    assert timer.is_alive() and first.counts["events"] >= 8000
    timer.cancel()
    producer.join()
    assert run_on(Threads, broker.url(topic), until_end=True, **options, **outputs(tmp_path)).counts["events"] == 9000


def test_challengers_are_merged_and_can_be_promoted(tmp_path, folder):
    (tmp_path / "state").mkdir()
    request_promotion(tmp_path / "state", "quick")
    summary = run_on(Threads, folder, challenger=["quick:optimizer=rls"], **outputs(tmp_path)).summary()
    assert summary["serving"] == "quick"
    assert summary["rolling"] == summary["models"]["quick"]["rolling"] != summary["models"]["main"]["rolling"]


def test_a_wrong_job_is_stopped_and_one_bad_share_is_not(tmp_path):
    good, words = make_events(2000), make_events(2000, "logistic")
    with pytest.raises(UsageError, match="use --model logistic"):
        run_on(Threads, write_shares(tmp_path / "wrong", [words, words]), workers=2)
    counts = run_on(Threads, write_shares(tmp_path / "mixed", [words, good]), workers=2).counts
    assert (counts["events"], counts["rejected"]) == (2000, 2000)
    with pytest.raises(UsageError, match='no column "price"'):
        run_on(Threads, write_csv(tmp_path / "all.csv", good), target="price")


def test_a_source_that_cannot_go_on_stops_the_job(tmp_path, folder):
    run_on(Threads, folder, **outputs(tmp_path))
    write_jsonl(folder / "01.jsonl", make_events(50, seed=9))
    with pytest.raises(UsageError, match="is not the file that this checkpoint read"):
        run_on(Threads, folder, **outputs(tmp_path))


REFUSALS = {
    "lag": {"lag": "y:1"},
    "rolling": {"rolling": "a:3"},
    "label_delay": {"label_delay": 5},
    "mini_batch": {"mini_batch": 4, "optimizer": "sgd"},
    "trees": {"trees": True},
    "auto_promote": {"auto_promote": True, "challenger": "lean:model=lasso"},
    "neighbours": {"model": "local", "neighbours": 9},
    "bandwidth": {"model": "local", "bandwidth": 2},
}
WORKING = """
    id labels labels_unwrap labels_derive labels_where hold_events hold_for expired_label
    by max_keys key_memory key_categories max_history unique max_unique bins expand
    target features ignore categorical text sparse classes time weight offset missing date_order cross poly degree
    max_categories term_memory horizon interval deviation anomalies unwrap derive where
    model loss quantile huber_delta epsilon power threshold balance penalty l1_ratio optimizer step_size step_decay
    momentum forgetting standardise init seed
    segment max_segments baseline
    window tolerance checkpoint checkpoint_every init_from keep_positions predictions dead_letter overwrite
    listen token_file allow_anonymous expose_values challenger drift workers ray merge_every batch_size
    commas follow format delimiter decimal header skip_rows encoding repeated_files replaced_files
    until_end start group skip_gaps avro_schema schema_registry schema_registry_login_file kafka_tls kafka_ca
    schema_registry_ca schema_registry_cert schema_registry_key schema_registry_key_password_file
    kafka_cert kafka_key kafka_key_password_file kafka_sasl kafka_user kafka_password_file kafka_option
    protobuf_schema protobuf_message protobuf_subject s3_endpoint s3_region s3_ca s3_anonymous list_every
"""


def test_every_option_is_known_to_work_or_to_be_refused():
    assert sorted(names(RUN_GROUPS)) == sorted([*REFUSALS, *WORKING.split()]), "decide on it, and see docs/scaling.md"
    assert REFUSED.keys() <= REFUSALS.keys()


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refused_option_is_named_before_anything_is_written(tmp_path, folder, name):
    named = "--model local" if "model" in REFUSALS[name] else flag(name)
    with pytest.raises(UsageError, match=f"^{named} does not go with --workers"):
        run_on(Threads, folder, **outputs(tmp_path), **REFUSALS[name])
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_options_for_features_give_the_same_features(tmp_path):
    rng = np.random.default_rng(0)
    more = [{"note": f"w{rng.integers(9)} w{rng.integers(9)}", "n": int(rng.integers(4))} for _ in range(9000)]
    events = [event | own | {"y": event["y"] + 40} for event, own in zip(make_events(9000), more, strict=True)]
    folder = write_shares(tmp_path / "in", deal(events, 3))
    options = {"text": "note", "categorical": "n", "sparse": "late", "cross": "a:city,a:b", "poly": "a", "degree": 3}
    run(folder, checkpoint=str(tmp_path / "first"))
    options |= {"tolerance": 1, "init_from": str(tmp_path / "first")}
    alone, merged = run(folder, **options).description(), run_on(Threads, folder, **options).description()
    assert merged["weights"].keys() == alone["weights"].keys()
    assert merged["rolling"]["mae"] < 1.5 * alone["rolling"]["mae"]


def test_a_pipe_a_missing_extra_and_lone_options_are_refused(folder, monkeypatch):
    assert "--workers needs files" in streamreg("run", "-", "--target", "y", "--workers", 2, input="", status=2).stderr
    for values, message in (({"ray": "auto"}, "--ray needs --workers"), ({"workers": 2, "ray": "local"}, "HOST:PORT")):
        with pytest.raises(UsageError, match=message):
            Options(RUN_GROUPS, values)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r"pip install 'streamreg\[ray\]'"):
        run_workers(str(folder), Options(RUN_GROUPS, {"target": "y", "workers": 2}), threading.Event())


def test_terms_past_the_memory_of_a_softmax_do_not_upset_the_merge(tmp_path):
    events = [event | {"tag": f"t{n % 6000}"} for n, event in enumerate(make_events(12_000, "softmax"))]
    folder, options = write_shares(tmp_path / "in", deal(events, 3)), {"model": "softmax", "term_memory": 1}
    alone, merged = run(folder, **options), run_on(Threads, folder, **options)
    assert merged.counts["events"] == len(events)
    assert merged.summary()["rolling"]["log_loss"] < 1.2 * alone.summary()["rolling"]["log_loss"]


def test_the_workers_count_every_line_once(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, events in enumerate(deal(make_events(7000), 4)):
        path = write_csv(folder / f"{number}.csv", events)
        path.write_text(path.read_text().replace("\n", "\n\n", 3))
    (folder / "empty.csv").write_text("a,b,city,late,y\n")
    for _ in range(2):
        counts = run_on(Threads, folder, checkpoint=str(tmp_path / "state")).counts
        assert (counts["skipped"]["header"], counts["skipped"]["blank"]) == (5, 12)
        assert accounted(counts) == counts["lines"] == 7017
