"""The command line against a real broker."""

import contextlib
import json
import random
import signal
import subprocess
import time
import urllib.error
import urllib.request
import uuid

import numpy as np
import pytest
from kafka import TopicPartition

from streamreg_connectors.kafka.settings import PASSWORD_VARIABLE
from tests import broker as harness
from tests import commands
from tests.broker import Broker, eventually, free_port

broker = harness.broker


def events(count, seed=0):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, count)).round(4).tolist()
    return [{"a": a, "b": b, "y": 3 * a - 2 * b + 1 + 0.3 * noise} for a, b, noise in zip(a, b, noise, strict=True)]


def streamreg(*arguments, status=0):
    done = commands.streamreg(*arguments, status=status)
    return json.loads(done.stdout) if "--json" in arguments and not status else done.stderr


@contextlib.contextmanager
def daemon(*arguments):
    with subprocess.Popen([*commands.COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def job(url, state, port=0):
    return ["run", url, "--target", "y", "--checkpoint", state, "--listen", f"127.0.0.1:{port}", "--json"]


def get(port, path):
    """The status and the body; None and nothing while the port is closed."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return None, ""


def metric(port, name):
    lines = get(port, "/metrics")[1].splitlines()
    values = [float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"streamreg_{name}")]
    return sum(values) if values else None


def end_of(admin, topic):
    place = TopicPartition(topic, 0)
    return admin.list_partition_offsets({place: -1})[place].offset


@pytest.fixture
def admin(broker):
    with broker.admin() as client:
        yield client


@pytest.mark.parametrize("partitions", [1, 4])
def test_killed_at_random_points_it_learns_each_event_once(broker, admin, tmp_path, partitions):
    count, rng = 20_000, random.Random(partitions)
    topic, predictions, stream = broker.topic(partitions), broker.topic(), events(count)
    arguments = [*job(broker.url(topic), tmp_path / "state"), "--predictions", broker.url(predictions)]
    arguments += ["--checkpoint-every", "700", "--batch-size", "50"]
    for start in range(0, 16_000, 4000):  # In stages, so that no run gets to the end however fast it is.
        broker.produce(topic, stream[start : start + 4000])
        mark = end_of(admin, predictions) + rng.randint(1000, 3000)
        with daemon(*arguments) as process:
            while end_of(admin, predictions) < mark:
                assert process.poll() is None
                time.sleep(0.002)
            time.sleep(rng.random() / 100)
    saved = streamreg("inspect", tmp_path / "state", "--json")["events"]
    assert 0 < saved < end_of(admin, predictions), "the kills must undo some of the work, but not all"
    broker.produce(topic, stream[16_000:])
    summary = streamreg(*arguments, "--until-end", "--group", topic)
    assert (summary["events"], summary["rejected"]) == (count, 0)
    assert [broker.committed(topic, topic, number) for number in range(partitions)] == [count / partitions] * partitions

    lines = [json.loads(record.value) for record in broker.records(predictions)]
    places = {(line["topic"], line["partition"], line["offset"]) for line in lines}
    assert places == {(topic, n % partitions, n // partitions) for n in range(count)}
    if partitions == 1:
        (tmp_path / "same.jsonl").write_text("\n".join(map(json.dumps, stream)))
        streamreg("run", tmp_path / "same.jsonl", "--target", "y", "--checkpoint", tmp_path / "file")
        ours, files = (streamreg("inspect", tmp_path / name, "--json") for name in ("state", "file"))
        assert ours["weights"] == pytest.approx(files["weights"], rel=1e-9)
        assert ours["intercept"] == pytest.approx(files["intercept"], rel=1e-9)
        assert ours["weights"] == pytest.approx({"a": 3, "b": -2}, abs=0.05)


def test_anomalies_go_to_a_topic_with_their_events_offsets(broker, tmp_path):
    topic, anomalies, stream = broker.topic(), broker.topic(), events(900)
    for spike in (300, 595):  # The second one's label comes after the restart.
        stream[spike]["y"] += 20
    arguments = [*job(broker.url(topic), tmp_path / "state"), "--until-end", "--label-delay", "10", "--interval", "0.9"]
    for part in (stream[:600], stream[600:]):
        broker.produce(topic, part)
        summary = streamreg(*arguments, "--anomalies", broker.url(anomalies))
    found = [json.loads(record.value) for record in broker.records(anomalies)]
    places = [(own["topic"], own["partition"], own["offset"], own["label"]) for own in found]
    assert places == [(topic, 0, spike, stream[spike]["y"]) for spike in (300, 595)] and summary["anomalies"] == 2


def test_the_daemon_outlasts_its_broker(tmp_path):
    port = free_port()
    with Broker(tmp_path / "broker") as own:
        topic = own.topic(2)
        own.produce(topic, events(100))
        own.kill()
        with daemon(*job(own.url(topic), tmp_path / "state", port), "--predictions", own.url("out")) as process:
            for learned in (200, 300):
                eventually(lambda: get(port, "/readyz")[0] == 503 and metric(port, "kafka_broker_reachable") == 0)
                assert get(port, "/healthz")[0] == 200
                own.start()
                own.produce(topic, events(100, learned))
                eventually(lambda learned=learned: metric(port, "events_learned_total") == learned)
                eventually(lambda: get(port, "/readyz")[0] == 200 and metric(port, "kafka_lag_events") == 0)
                assert metric(port, "kafka_newest_event_age_seconds") < 60
                eventually(lambda learned=learned: len(own.records("out")) == learned)
                own.kill()
            process.send_signal(signal.SIGTERM)
            assert json.loads(process.communicate(timeout=30)[0])["events"] == 300
            assert process.returncode == 0


def test_a_sink_that_is_down_holds_back_the_checkpoint(broker, tmp_path):
    topic, output, port = broker.topic(), broker.topic(), free_port()
    broker.produce(topic, events(500))
    arguments = [*job(broker.url(topic), tmp_path / "state", port), "--checkpoint-every", "1", "--predictions"]
    with daemon(*arguments, f"kafka://127.0.0.1:{free_port()}/{output}") as process:
        eventually(lambda: metric(port, "kafka_sink_writable") == 0)
        assert get(port, "/readyz")[0] == 503
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 1
    assert streamreg("inspect", tmp_path / "state", "--json")["events"] == 0
    assert streamreg(*arguments, broker.url(output), "--until-end")["events"] == 500
    assert [json.loads(record.value)["offset"] for record in broker.records(output)] == list(range(500))


def test_bad_values_go_to_a_dead_letter_topic(broker, tmp_path):
    topic, dead = broker.topic(), uuid.uuid4().hex
    broker.produce(topic, [*events(5), None, b"\xff", *events(5)])
    summary = streamreg(*job(broker.url(topic), tmp_path), "--until-end", "--dead-letter", broker.url(dead))
    assert (summary["events"], summary["rejected"]) == (10, 2)
    letters = [json.loads(record.value) for record in broker.records(dead)]
    assert [(letter["topic"], letter["partition"], letter["offset"]) for letter in letters] == [
        (topic, 0, 5),
        (topic, 0, 6),
    ]
    assert letters[0]["reason"] == "tombstone"


def test_a_gap_stops_the_job_and_names_the_option_that_goes_on(broker, admin, tmp_path):
    topic = broker.topic()
    arguments = [*job(broker.url(topic), tmp_path), "--until-end"]
    broker.produce(topic, events(10))
    streamreg(*arguments)
    broker.produce(topic, events(10))
    admin.delete_records({TopicPartition(topic, 0): 15})
    message = streamreg(*arguments, status=2)
    assert "offsets 10 to 14" in message
    assert "--skip-gaps" in message
    assert streamreg(*arguments, "--skip-gaps")["events"] == 15


@pytest.mark.parametrize("fitted", [0, 20])
def test_a_restart_does_not_move_a_start_at_latest(broker, tmp_path, fitted):
    topic, history = broker.topic(), tmp_path / "history.jsonl"
    if fitted:
        history.write_text("\n".join(map(json.dumps, events(fitted))))
        streamreg("fit", history, "--target", "y", "--checkpoint", tmp_path / "state")
    arguments = [*job(broker.url(topic), tmp_path / "state"), "--start", "latest", "--group", topic]
    broker.produce(topic, events(10))
    with daemon(*arguments, "--checkpoint-every", "1h"):
        eventually(lambda: broker.committed(topic, topic) == 10)
    broker.produce(topic, events(7))
    assert streamreg(*arguments, "--until-end")["events"] == fitted + 7


def test_a_model_for_each_key_resumes_as_from_a_file(broker, tmp_path):
    topic, file = broker.topic(), tmp_path / "same.jsonl"
    stream = [event | {"shop": n % 3, "y": event["y"] + 5 * (n % 3)} for n, event in enumerate(events(3000))]
    for part in (stream[:1000], stream[1000:]):
        broker.produce(topic, part)
        summary = streamreg(*job(broker.url(topic), tmp_path / "state"), "--by", "shop", "--until-end")
    file.write_text("\n".join(map(json.dumps, stream)))
    assert summary == streamreg(
        "run", file, "--target", "y", "--by", "shop", "--checkpoint", tmp_path / "file", "--json"
    )
    assert streamreg("inspect", tmp_path / "state", "--key", "2", "--json")["intercept"] == pytest.approx(11, abs=0.2)


def test_a_run_goes_on_from_the_fit_of_a_topic(broker, tmp_path):
    topic, stream = broker.topic(3), events(900)
    broker.produce(topic, [*stream, None])
    arguments = [broker.url(topic), "--target", "y", "--json"]
    assert "--until-end" in streamreg("fit", *arguments, status=2)
    assert commands.as_json("fit", *arguments[:-1], "--until-end", cwd=tmp_path)["events"] == 900
    assert not any(tmp_path.iterdir())
    arguments += ["--until-end", "--checkpoint", tmp_path, "--group", topic]
    fitted = streamreg("fit", *arguments)
    table = np.array([[1, event["a"], event["b"], event["y"]] for event in stream])
    best = np.linalg.lstsq(table[:, :3], table[:, 3])[0]
    assert [fitted["intercept"], fitted["weights"]["a"], fitted["weights"]["b"]] == pytest.approx(best, rel=1e-9)
    assert broker.committed(topic, topic) == 301
    broker.produce(topic, events(60, seed=1))
    summary = streamreg("run", *arguments)
    assert (summary["events"], summary["rejected"]) == (960, 1)
    assert summary["overall"]["rmse"] < 0.4


def test_a_missing_topic_and_a_password_in_the_url_are_refused(broker, tmp_path):
    assert 'no topic "absent"' in streamreg(*job(broker.url("absent"), tmp_path / "a"), status=2)
    message = streamreg(*job(f"kafka://ada:hunter2@{broker.address}/t", tmp_path / "b"), status=2)
    assert PASSWORD_VARIABLE in message
    assert "hunter2" not in message


def test_a_replayed_table_teaches_what_the_table_does(broker, tmp_path):
    url, table = broker.url(uuid.uuid4().hex), tmp_path / "sales.csv"
    rows = [f"{event['a']},{'north' if event['b'] > 0 else ''},{event['y']}" for event in events(300)]
    table.write_text("\n".join(["a,region,y", *rows]))
    streamreg("replay", table, url, "--rate", "5000")
    from_topic = streamreg(*job(url, tmp_path / "state"), "--until-end")
    assert from_topic["events"] == 300
    assert from_topic["overall"] == pytest.approx(streamreg("run", table, "--target", "y", "--json")["overall"])


def test_a_topic_is_backtested_by_its_timestamps(broker, tmp_path):
    topic, began = broker.topic(), int(time.time() - 3600) * 1000
    broker.produce(topic, events(100), timestamps=[began + number // 10 * 60_000 for number in range(100)])
    found = streamreg(*job(broker.url(topic), tmp_path), "--until-end", "--label-delay", "2m")
    assert (found["events"], found["no_estimate"], found["scored"]) == (100, 20, 80)
