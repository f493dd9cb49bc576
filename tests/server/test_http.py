import collections
import json
import math
import os
import shutil
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from streamreg.server.app import make_app
from streamreg.server.limits import MAX_BODY_BYTES
from streamreg.server.predict import answer
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from tests.commands import as_json, daemon, streamreg, wait_for
from tests.streams import make_events, run, without_places, write_csv, write_jsonl

EVENTS = make_events(1500, "logistic")


def view_of(*snapshots, replica=False):
    view = View(replica)
    for snapshot in snapshots:
        view.show(snapshot)
    return view


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write_csv(folder / "in.csv", [*EVENTS, EVENTS[0] | {"y": "maybe"}])
    arguments = ["--target", "y", "--model", "logistic", "--checkpoint", "state", "--checkpoint-every", "50ms"]
    with daemon(folder, "run", "in.csv", "--follow", *arguments) as running:
        running.wait_until_learned(len(EVENTS))
        wait_for(lambda: running.metric("checkpoint_unsaved_events") == 0)
        running.state = folder / "state"
        yield running


def test_metrics_agree_with_the_checkpoint(job):
    found = as_json("inspect", job.state)
    live = json.loads(job.request("/model")[1])
    assert {name for name in found if live[name] != found[name]} == {"weights", "intercept"}
    margin = live["intercept"] + sum(live["weights"][name] * mean for name, mean in live["fill"].items())
    assert json.loads(job.request("/predict?contributions=true", {})[1])["baseline"] == pytest.approx(margin)
    assert job.metric("lasting_overall_log_loss") == found["lasting"]["overall"]["log_loss"]
    assert job.metric("rolling_log_loss") == found["rolling"]["log_loss"]
    assert job.metric("overall_baseline_prior_log_loss") == found["overall"]["baseline_prior_log_loss"]
    assert job.metric("events_rejected_total", reason="unknown_class") == 1
    assert job.metric("lane_weight") == pytest.approx(1)
    for name in ("theta_norm", "theta_change_norm", "last_event_timestamp_seconds", "checkpoint_duration_seconds"):
        assert job.metric(name) > 0
    assert job.metric("checkpoint_failures_total") == 0
    assert job.request("/healthz")[0] == job.request("/readyz")[0] == 200


def test_counters_start_at_zero_with_the_process_and_a_replica_counts_no_events(tmp_path):
    events = [event | {"y": "oops"} if n % 50 == 9 else event for n, event in enumerate(make_events(300))]
    options = {"checkpoint": tmp_path / "state"}
    found = run(write_csv(tmp_path / "in.csv", events[:200]), **options)
    later = run(write_csv(tmp_path / "in.csv", events[200:], "a"), **options)

    def totals(view):
        figures = collections.Counter()
        for measure in view.measures(personal=True):
            figures[measure.name] += measure.value
        return figures

    assert {value for name, value in totals(view_of(found)).items() if name.endswith("_total")} == {0}
    figures = totals(view_of(found, later))
    assert [figures[f"events_{what}_total"] for what in ("read", "learned", "rejected")] == [100, 98, 2]
    assert [figures[f"overall_events_{what}"] for what in ("read", "learned", "rejected")] == [300, 294, 6]
    figures = totals(view_of(found, later, replica=True))
    assert figures["overall_events_learned"] == 294
    assert [name for name in figures if name.endswith("_total")] == ["predict_requests_total"]


@pytest.mark.skipif(not shutil.which("promtool") and not os.environ.get("CI"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics(job):
    subprocess.run(["promtool", "check", "metrics"], input=job.request("/metrics")[1], text=True, check=True)


def test_predict_answers_as_the_job_would(job, tmp_path):
    events = EVENTS[740:760]
    path, state = write_jsonl(tmp_path / "in", [e | {"y": None} for e in events]), tmp_path / "state"
    shutil.copytree(job.state, state)
    lines = streamreg("run", path, "--target", "y", "--model", "logistic", "--checkpoint", state, "--predictions", "-")
    expected = without_places(map(json.loads, lines.stdout.splitlines()))
    assert json.loads(job.request("/predict", events)[1]) == expected
    assert json.loads(job.request("/predict", events[0] | {"late": float("nan")})[1]) == expected[0]
    assert job.request("/predict", []) == (200, "[]")


def test_no_code_is_left_to_load_for_the_first_request(tmp_path):
    run(write_csv(tmp_path / "in.csv", EVENTS), model="logistic", checkpoint=tmp_path / "state")
    script = f"""
from pathlib import Path
from numba.core import event
from streamreg.engine.snapshot import Snapshot
from streamreg.server.predict import answer, rehearse
from streamreg.storage.folder import read

model = Snapshot.from_checkpoint(read(Path("state"))).model
with event.install_recorder("numba:compiler_lock") as rehearsal:
    rehearse(model)
with event.install_recorder("numba:compiler_lock") as requests:
    for body in {[json.dumps(EVENTS[-1]).encode(), json.dumps(EVENTS).encode()]}:
        answer(model, body, False)
print(len(rehearsal.buffer) > 0, len(requests.buffer))
"""
    done = subprocess.run([sys.executable, "-"], input=script, cwd=tmp_path, text=True, capture_output=True)
    assert done.stdout.split() == ["True", "0"], done.stderr


def test_a_list_keeps_its_spelling_and_may_hold_nan(tmp_path):
    model = run(write_csv(tmp_path / "in.csv", [{"n": 1, "a": 1, "y": 1}]), id="n").model
    body = b' [ {"n": 1.10, "a": NaN} ,\n{"n": "NaN ],[ Infinity"}]'
    assert [one["id"] for one in json.loads(answer(model, body, False))] == ["1.10", "NaN ],[ Infinity"]


def test_an_answer_names_what_the_model_does_not_know(tmp_path):
    events = [event | {"tag": "t", "note": "n"} for event in make_events(300)]
    model = run(write_csv(tmp_path / "in.csv", events), by="city", ignore="note").model
    asked = [{"city": "Paris", "a": 1, "tag": "new", "note": "n"}, {"city": "paris", "rooms": 1, "colour": "red"}]
    known, unknown = json.loads(answer(model, json.dumps(asked).encode(), False))
    assert known.keys() == {"prediction", "key"} and known["key"] == "Paris"
    assert (unknown["unknown_key"], unknown["unknown_fields"]) == (True, ["rooms", "colour"])


def test_an_event_with_none_of_the_features_is_told_so(tmp_path):
    events = [{"n": n, "event": {"a": n % 5}, "y": n % 5} for n in range(50)]
    model = run(write_jsonl(tmp_path / "in", events), features="event.a", id="n").model
    asked = [{"event": {"a": 1}, "b": 2}, {"n": 1, "a": 1}, {"data": {"event": {"a": 1}}}, {"event": {"a": None}}, {}]
    answers = json.loads(answer(model, json.dumps(asked).encode(), False))
    assert [one.get("unknown_fields") for one in answers] == [None, ["a"], ["data.event.a"], [], []]
    assert [one.get("no_features") for one in answers] == [None, True, True, True, True]


def test_unknown_fields_are_named_however_rare_and_up_to_a_limit(tmp_path):
    model = run(write_csv(tmp_path / "in.csv", make_events(100))).model
    asked = [{"a": 1, f"number{n}": 1, f"tags{n}": ["x", "y"]} for n in range(300)] + [{"v": [1] * 1000}]
    *rare, long = (one["unknown_fields"] for one in json.loads(answer(model, json.dumps(asked).encode(), False)))
    assert rare == [[f"number{n}", f"tags{n}"] for n in range(300)]
    assert len(set(long)) == 256


def test_a_request_for_another_interval_is_refused(job):
    status, text = job.request("/predict?interval=0.5", EVENTS[1000])
    assert status == 400 and "--interval" in text


def test_contributions_add_up_to_the_margin(job):
    reply = json.loads(job.request("/predict?contributions=true", EVENTS[1000])[1])
    assert set(reply["contributions"]) == {"a", "b", "late", f"city={EVENTS[1000]['city']}"}
    odds = reply["probabilities"]["yes"] / reply["probabilities"]["no"]
    assert odds == pytest.approx(math.exp(reply["baseline"] + sum(reply["contributions"].values())))


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "empty"),
        (b"{", 400, "JSON"),
        (b"[" * 100_000, 400, "JSON"),
        (b"[{}, 7]", 400, "index 1"),
        (b'{"a": 1e300}', 422, "beyond the limit"),
        (b"[" + b"{}," * 10_000 + b"{}]", 413, "limit is 10000"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_told_the_cause(job, body, status, cause):
    found, text = job.request("/predict", body)
    assert (found, cause in json.loads(text)["error"]) == (status, True)


def test_a_large_body_is_refused_unread(job):
    assert job.request("/predict", b"{}", {"Content-Length": str(MAX_BODY_BYTES + 1)})[0] == 413


def test_a_replica_picks_up_new_checkpoints_and_asks_for_its_token(tmp_path):
    stream = write_csv(tmp_path / "in.csv", make_events(100))
    run(stream, checkpoint=tmp_path / "state")
    (tmp_path / "token").write_text("sesame\n")
    with daemon(tmp_path, "serve", "state", "--token-file", "token") as replica:
        replica.wait_until_learned(100)
        assert (
            replica.request("/predict", {})[0]
            == replica.request("/model", None, {"Authorization": "Bearer no"})[0]
            == 401
        )
        later = run(write_csv(stream, make_events(50, seed=1), "a"), checkpoint=tmp_path / "state")
        replica.wait_until_learned(150)
        found = json.loads(replica.request("/model", None, {"Authorization": "Bearer sesame"})[1])
        assert found["weights"] == later.description()["weights"]
        replica.stop()


@pytest.mark.parametrize("waived", [False, True])
def test_off_loopback_the_model_and_its_categories_are_private_unless_waived(tmp_path, waived):
    view = view_of(run(write_csv(tmp_path / "in.csv", make_events(300))))
    client = TestClient(make_app(view, ServerSettings(allow_anonymous=waived, expose_values=waived), "0.0.0.0"))
    assert client.get("/model").status_code == client.post("/predict", json={}).status_code == (200 if waived else 401)
    assert 'feature="a"' in client.get("/metrics").text
    assert ("Paris" in client.get("/metrics").text) == waived


def test_off_loopback_the_keys_of_an_open_ended_object_are_private(tmp_path):
    events = [{"spent": {f"user{n % 70}@mail.example": n % 7 + 1}, "y": n % 7} for n in range(500)]
    view = view_of(run(write_jsonl(tmp_path / "in", events), drift=True))
    for host, shown in (("127.0.0.1", True), ("0.0.0.0", False)):
        client = TestClient(make_app(view, ServerSettings(), host), "http://localhost")
        assert ("mail.example" in client.get("/metrics").text) == shown


OWN_HOSTS = ["localhost", "LocalHost.:9470", "127.0.0.1:9470", "127.8.0.2", "[::1]:9470", "[::1]", "desk:9470", ""]
FOREIGN_HOSTS = ["other.example", "localhost.other.example", "127.0.0.1.other.example:9470", "localhost:1@x", "[::2]"]


@pytest.mark.parametrize("path", ["/model", "/metrics", "/healthz", "/readyz", "/predict"])
def test_on_loopback_a_foreign_host_needs_the_token(tmp_path, path):
    view = view_of(run(write_csv(tmp_path / "in.csv", make_events(20))))
    (tmp_path / "token").write_text("sesame")
    token_file, given = str(tmp_path / "token"), {"Authorization": "Bearer sesame"}

    def statuses(hosts, headers, address="127.0.0.1", **settings):
        client = TestClient(make_app(view, ServerSettings(listen="desk:9470", **settings), address))
        method = "POST" if path == "/predict" else "GET"
        return {client.request(method, path, json={}, headers={"Host": host, **headers}).status_code for host in hosts}

    assert statuses(OWN_HOSTS, {}) == {200}
    assert statuses(FOREIGN_HOSTS, given, allow_anonymous=True) == {403}
    assert statuses(FOREIGN_HOSTS, {}, token_file=token_file) == {401}
    assert statuses(FOREIGN_HOSTS, given, token_file=token_file) == {200}
    assert statuses(FOREIGN_HOSTS, {}, "0.0.0.0", allow_anonymous=True) == {200}
