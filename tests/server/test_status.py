"""What /status says of each kind of job, and who may ask."""

import dataclasses
import json
import random
import time

import pytest
from starlette.testclient import TestClient

from streamreg.engine.outputs import LatestReject
from streamreg.job import wiring
from streamreg.server.app import make_app
from streamreg.server.page.overview import Overview
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from streamreg_base.measures import Measure
from streamreg_connectors.source import Status
from tests.cluster.threads import Threads, deal, run_on, write_shares
from tests.streams import make_events, run, write_csv


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return run(write_csv(tmp_path_factory.mktemp("job") / "in.csv", make_events(1500, "logistic")), model="logistic")


class Watched:
    """A job on a clock of the test's own."""

    def __init__(self, snapshot, replica=False):
        self.view, self.source, self.now = View(replica), Status(), time.monotonic()
        self.view.statuses = lambda: [] if replica else [("events", self.source)]
        self.view.show(snapshot)
        self.overview = Overview(self.view, quotes=True)

    def wait(self, seconds, lag=None, **rates):
        for _ in range(seconds // 10):
            self.now += 10
            counts = self.view.snapshot.counts
            self.change(counts=counts | {name: counts[name] + 10 * rate for name, rate in rates.items()})
            if lag:
                self.source = Status(behind=True, measures=[Measure("kafka_lag_events", "", next(lag))])
            self.overview.sample(self.now)

    def change(self, **fields):
        scores = self.view.snapshot.scores
        self.view.show(dataclasses.replace(self.view.snapshot, **fields))
        vars(self.view.snapshot)["scores"] = scores

    def measure(self, **values):
        self.change(measures=[Measure(name, "", value) for name, value in values.items()])

    def score(self, **rolling):
        scores = self.view.snapshot.scores[""]
        self.change()
        vars(self.view.snapshot)["scores"] = {"": scores | {"rolling": scores["rolling"] | rolling}}

    def status(self):
        self.now += 5
        return json.loads(self.overview.status(self.now, 3600))

    def titles(self):
        return [finding["title"] for finding in self.status()["findings"]]


def test_a_healthy_job_is_set_against_its_best_baseline(healthy):
    job = Watched(healthy)
    job.wait(120, read=50, events=50)
    status, rolling = job.status(), healthy.scores[""]["rolling"]
    best = min(rolling["baseline_prior_log_loss"], rolling["baseline_last_log_loss"])
    [verdict] = status["findings"]
    assert (verdict["level"], verdict["title"]) == ("good", "Healthy")
    assert f"{1 - rolling['log_loss'] / best:.0%} below" in verdict["detail"]
    assert status["timeline"]["loss"] == [rolling["log_loss"]] * 12
    assert status["timeline"]["learned"] == pytest.approx([50] * 12, rel=0.01)
    assert status["curves"]["loss"][0][-1] == healthy.scored[""]
    assert [weight["name"] for weight in status["weights"][:2]] == ["a", "b"]
    assert status["window"] == 1000 and status["checkpoint"] is None


def test_the_verdict_names_a_baseline_column_that_beats_the_naive_ones(healthy):
    job = Watched(healthy)
    job.score(log_loss=0.3, baseline_column_skill=0.25, baseline_prior_log_loss=0.6, baseline_last_log_loss=0.7)
    detail = "The loss is 25% below that of the --baseline column, and 50% below that of the class shares."
    assert job.status()["findings"][0]["detail"] == detail
    assert job.status()["job"]["positive"] == "yes"


def test_a_job_says_what_it_waits_for(tmp_path):
    assert json.loads(Overview(View(), True).status(0, 300))["findings"][0]["title"] == "Starting"
    events = make_events(50)
    held = run(write_csv(tmp_path / "held.csv", [e | {"y": None, "n": n} for n, e in enumerate(events)]), id="n")
    assert Watched(held).status()["findings"][0]["detail"] == "Events held for their labels: 50."
    few = Watched(run(write_csv(tmp_path / "few.csv", events)))
    assert few.titles() == ["Warming up"]
    few.measure(last_event_timestamp_seconds=time.time() - 7300)
    assert "No event has come for 2 hours." in few.status()["findings"][0]["detail"]


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_model_that_has_seen_one_label_is_not_called_healthy(tmp_path, model):
    events = [event | {"y": 0} for event in make_events(300)]
    assert Watched(run(write_csv(tmp_path / "in.csv", events), model=model)).titles() == ["Only one label"]


def test_workers_are_given_time_to_start(healthy):
    job = Watched(healthy)
    job.source = Status(ready=False, measures=[Measure("workers", "", 3), Measure("workers_up", "", 1)])
    assert job.titles() == ["Connecting"]
    job.wait(30)
    assert job.titles() == ["Not connected", "Workers are away"]


def test_the_latest_reject_of_a_worker_reaches_the_page(tmp_path, monkeypatch):
    view, events = View(), [e | {"y": "oops"} if n == 700 else e for n, e in enumerate(make_events(900))]
    monkeypatch.setattr(wiring, "View", lambda: view)
    view.show(run_on(Threads, write_shares(tmp_path / "in", deal(events, 4))))
    [reject] = json.loads(Overview(view, quotes=True).status(time.monotonic(), 300))["rejects"]
    assert (reject["reason"], reject["count"]) == ("target_not_a_number", 1) and '"oops"' in reject["detail"]


def test_rejects_are_a_warning_only_while_they_are_many(healthy):
    job = Watched(healthy)
    job.wait(300, read=100, events=96, rejected=4)
    assert job.titles() == ["Healthy"]
    job.wait(60, read=100, events=50, rejected=50)
    assert job.titles() == ["Many rejects"]
    job.wait(310, read=100, events=100)
    assert job.titles() == ["Healthy"]


def test_lag_is_a_warning_while_it_grows_and_a_stall_is_worse(healthy):
    job = Watched(healthy)
    job.wait(200, iter(range(10**6, 0, -10_000)), read=100, events=100)
    assert job.titles() == ["Healthy"]
    job.wait(200, iter(range(0, 10**6, 1000)), read=100, events=100)
    assert job.titles() == ["Falling behind"]
    job.wait(310, iter(range(20_000, 10**6, 1000)))
    assert job.titles() == ["Stalled", "Falling behind"]
    job.source = Status(ready=False)
    assert job.status()["findings"][0]["level"] == "bad" and job.titles() == ["Not connected"]


def test_checkpoints_that_fail_or_do_not_come(healthy):
    job, old = Watched(healthy), time.time() - 700
    job.wait(700)
    job.wait(10, read=1, events=1)
    job.measure(checkpoint_timestamp_seconds=old, checkpoint_unsaved_events=10)
    assert job.titles() == ["Healthy"]  # These events have only just ended a quiet spell.
    job.wait(100)
    assert job.titles() == ["The checkpoint is stale"]
    job.measure(checkpoint_timestamp_seconds=old, checkpoint_unsaved_events=10, checkpoint_failures_total=1)
    assert job.titles() == ["Checkpoints are failing"]
    job.wait(10)
    job.measure(checkpoint_timestamp_seconds=time.time(), checkpoint_unsaved_events=3, checkpoint_failures_total=1)
    assert job.titles() == ["Healthy"]


def test_broken_labels_come_before_drift(healthy):
    job = Watched(healthy)
    drift = Measure("drift_timestamp_seconds", "", time.time() - 200)
    job.change(measures=[drift, Measure("label_alarm", "", 0, (("cause", "stopped"),))])
    assert job.titles() == ["Healthy", "Drift"]
    job.change(measures=[drift, Measure("label_alarm", "", 1, (("cause", "stopped"),))])
    assert job.titles() == ["Labels have stopped", "Drift"]


@pytest.mark.parametrize(
    ("scores", "title"),
    [
        ({"log_loss": 0.9}, "Worse than a baseline"),
        ({"baseline_column_skill": -0.2}, "Worse than the baseline column"),
        ({"baseline_column_skill": 0.2, "baseline_column_log_loss": 0.01}, "Healthy"),
        ({"calibration": 1.4}, "Poorly calibrated"),
        ({"calibration": 0.7}, "Poorly calibrated"),
        ({"calibration": 1.1}, "Healthy"),
    ],
)
def test_bad_scores_are_a_warning(healthy, scores, title):
    job = Watched(healthy)
    job.score(**scores)
    assert job.titles() == [title]


def test_a_few_positives_do_not_show_poor_calibration(tmp_path):
    chance = random.Random(0).random
    events = [{"a": chance(), "y": int(n % 100 == 1)} for n in range(400)]
    job = Watched(run(write_csv(tmp_path / "in.csv", events), model="logistic"))
    job.score(calibration=1.5)
    assert "Poorly calibrated" not in job.titles()


def test_intervals_keys_segments_and_challengers(tmp_path):
    events = [event | {"side": "left" if event["a"] < 0 else "right"} for event in make_events(1500)]
    path = write_csv(tmp_path / "in.csv", events)
    job = Watched(snapshot := run(path, interval=0.9, by="city", segment="side"))
    status = job.status()
    assert job.titles() == ["Healthy"] and not status["calibrates"]
    assert (status["interval"], status["latest"]["coverage"]) == (0.9, snapshot.scores[""]["rolling"]["coverage"])
    assert [key["name"] for key in status["keys"]] == [key.key for key in snapshot.worst_keys]
    assert {segment["name"] for segment in status["segments"]} == {"side=left", "side=right"}
    job.score(coverage=0.8)
    assert job.titles() == ["Intervals are too narrow"]
    job = Watched(run(path, optimizer="sgd", step_size=1e-6, challenger=["quick:step-size=0.05"]))
    assert job.titles()[-1] == "A challenger is ahead"
    assert "model:quick" in job.status()["latest"].keys() & job.status()["curves"].keys()


def test_a_replica_is_judged_by_its_requests(healthy):
    replica = Watched(healthy, replica=True)
    for _ in range(10):
        replica.view.traffic.note(200, 0.001)
        replica.view.traffic.note(400, 0.001)
    assert replica.titles() == ["Serving"]
    replica.view.traffic.note(503, 30)
    assert replica.titles() == ["Requests are failing"]


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
@pytest.mark.parametrize("rule", ["none", "token", "anonymous"])
def test_the_page_and_its_figures_are_refused_just_when_the_model_is(healthy, tmp_path, address, rule):
    (tmp_path / "token").write_text("sesame")
    token_file = str(tmp_path / "token") if rule == "token" else None
    view = View()
    view.show(dataclasses.replace(healthy, counts=healthy.counts | {"rejected_by_reason": {"malformed": 1}}))
    view.rejects = lambda: {"malformed": LatestReject(time.time(), "a private cell")}
    client = TestClient(make_app(view, ServerSettings(None, token_file, rule == "anonymous"), address))
    for host in ("localhost", "other.example"):
        for token in ("", "wrong", "sesame"):
            headers = {"Host": host} | ({"Authorization": f"Bearer {token}"} if token else {})
            model, page, status = (client.get(path, headers=headers) for path in ("/model", "/", "/status"))
            assert page.status_code == status.status_code == model.status_code
            assert "Paris" not in page.text and "default-src 'none'" in page.headers["content-security-policy"]
            assert ("city=" in status.text) == model.is_success
            is_trusted = address == "127.0.0.1" or rule == "token"
            assert ("a private cell" in status.text) == (model.is_success and is_trusted)


def test_only_the_spans_that_are_kept_may_be_asked_for():
    client = TestClient(make_app(View(), ServerSettings(), "127.0.0.1"), "http://localhost")
    assert client.get("/status?seconds=86400").status_code == 200
    assert client.get("/status?seconds=nan").json() == {"error": "`seconds` must be one of 300, 3600, 86400, 2592000"}
