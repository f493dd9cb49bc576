"""The command line on real Ray workers and a real broker."""

import contextlib
import ipaddress
import json
import os
import socket
import threading
import time
from pathlib import Path

import psutil
import pytest

from streamreg.cluster.isolation import isolated
from tests import commands
from tests.cluster.nodes import require_ray, two_nodes, workers_under
from tests.cluster.threads import deal, write_shares
from tests.commands import as_json, daemon, read_lines, streamreg
from tests.streams import make_events


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as own:
        yield own


class Traffic:
    """Events that keep coming to five of six partitions, one in a hundred of them bad."""

    def __init__(self, broker):
        self.broker, self.topic = broker, broker.topic(6)
        self.good = self.bad = 0
        self._events = [json.dumps(event).encode() for event in make_events(5000)[2600:]]

    def send(self, producer, count):
        for _ in range(count):
            number = self.good + self.bad
            bad = number % 100 == 99
            value = b"{broken" if bad else self._events[number % len(self._events)]
            producer.send(self.topic, value, partition=number // 3 % 5)
            self.good, self.bad = self.good + (not bad), self.bad + bad
        producer.flush()

    @contextlib.contextmanager
    def flowing(self):
        stop = threading.Event()

        def flow():
            with self.broker.producer(linger_ms=20) as producer:
                self.send(producer, 0 if self.good else 6000)
                while not stop.wait(0.05):
                    self.send(producer, 30)

        thread = threading.Thread(target=flow)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def wait_for(condition, seconds=180):
    """At leisure, since reading /metrics takes CPU from the workers."""
    return commands.wait_for(lambda: condition() or time.sleep(0.2), seconds)


def wait_for_more(job, events=500):
    before = wait_for(lambda: job.metric("events_learned_total"))
    wait_for(lambda: job.metric("events_learned_total") >= before + events)


def assert_exact(traffic, folder):
    """The checkpoint, the predictions and the dead letters each hold every record once."""
    saved = as_json("inspect", folder / "state")
    assert (saved["events"], saved["rejected"]) == (traffic.good, traffic.bad)
    assert sum(entry["offset"] for entry in saved["positions"]["events"].values()) == traffic.good + traffic.bad
    for name, count in (("predictions.jsonl", traffic.good), ("state/rejected.jsonl", traffic.bad)):
        lines = read_lines(folder / name)
        assert len({(line["partition"], line["offset"]) for line in lines}) == len(lines) == count
    assert saved["weights"]["a"] == pytest.approx(3, abs=0.1)


def command(traffic, nodes=None, workers=None):
    own = ("--workers", workers, "--ray", nodes.address, "--merge-every", "200ms") if workers else ()
    outputs = ("--checkpoint", "state", "--checkpoint-every", "1s", "--predictions", "predictions.jsonl")
    return (
        "run",
        traffic.broker.url(traffic.topic),
        "--target",
        "y",
        "--group",
        traffic.topic,
        "--no-drift",
        *outputs,
        *own,
    )


def test_the_count_is_exact_after_a_worker_a_node_and_the_driver_are_killed(tmp_path, broker, nodes):
    traffic = Traffic(broker)
    with traffic.flowing(), daemon(tmp_path, *command(traffic, nodes, 3), env=nodes.environment) as job:
        wait_for(lambda: (job.metric("events_learned_total") or 0) > 6000 and job.metric("workers_up") == 3)

        def survives(blow):
            repeated = job.metric("worker_rounds_repeated_total")
            blow()
            wait_for(lambda: job.metric("worker_rounds_repeated_total") > repeated)
            wait_for(lambda: job.metric("workers_up") == 3 and job.request("/readyz")[0] == 200)
            wait_for_more(job)

        survives(nodes.workers()[0].kill)
        assert nodes.workers_on_second_node()
        survives(nodes.replace_second_node)
        wait_for(lambda: job.metric("checkpoint_unsaved_events"))
        job.process.kill()

    wait_for(lambda: not nodes.workers())
    with daemon(tmp_path, *command(traffic, nodes, 3), env=nodes.environment) as job:
        wait_for(lambda: job.metric("overall_events_learned") == traffic.good)
        wait_for(lambda: job.metric("overall_events_rejected") == traffic.bad)
        wait_for(lambda: all(job.metric("kafka_lag_events", partition=str(number)) == 0 for number in range(6)))
        status, answer = job.request("/predict", {"a": 1, "b": 5000, "city": "Paris", "late": 0})
        assert (status, json.loads(answer)["prediction"]) == (200, pytest.approx(2, abs=0.3))
        job.stop()
    assert_exact(traffic, tmp_path)
    committed = [broker.committed(traffic.topic, traffic.topic, number) for number in range(6)]
    assert sum(committed) == traffic.good + traffic.bad


def test_the_count_is_exact_from_two_workers_to_three_to_one_process_and_to_one_worker(tmp_path, broker, nodes):
    traffic = Traffic(broker)
    with traffic.flowing():
        for workers, killed in ((2, False), (3, True), (None, True)):
            with daemon(tmp_path, *command(traffic, nodes, workers), env=nodes.environment) as job:
                wait_for_more(job)
                wait_for(lambda job=job: job.metric("overall_events_learned") > 6000)
                wait_for(lambda job=job: job.metric("checkpoint_timestamp_seconds"))
                if not killed:
                    job.stop()
    last = as_json(*command(traffic, nodes, 1), "--until-end", cwd=tmp_path, env=nodes.environment)
    assert last["events"] == traffic.good
    assert_exact(traffic, tmp_path)


def test_a_local_run_stays_on_loopback_and_leaves_nothing_behind(tmp_path):
    require_ray()
    write_shares(tmp_path / "in", deal(make_events(8000), 4))
    with contextlib.ExitStack() as stack:
        # Isolated twice over, so that a fault in the job's own care sends nothing out.
        outer = os.environ | stack.enter_context(isolated())[1]
        arguments = "run", "in", "--follow", "--target", "y", "--workers", 2
        job = stack.enter_context(daemon(tmp_path, *arguments, env=outer))
        wait_for(lambda: job.metric("events_learned_total") == 8000)
        driver = psutil.Process(job.process.pid)
        children, workers = driver.children(recursive=True), workers_under(driver.pid)
        sockets = [one for process in (driver, *children) if process.is_running() for one in process.net_connections()]
        hosts = {end.ip.removeprefix("::ffff:") for one in sockets for end in (one.laddr, one.raddr) if end}
        assert len(workers) == 2 and hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)

        own = next(process for process in children if process.name() == "gcs_server").environ()
        assert own["HOME"] != outer["HOME"] and Path(own["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}\n"
        assert own["RAY_USAGE_STATS_REPORT_URL"] in {
            f"http://127.0.0.1:{s.laddr.port}/" for s in driver.net_connections()
        }
        assert (own["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], own["RAY_USAGE_STATS_ENABLED"]) == ("0", "0")
        job.stop()
        wait_for(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in children), 30)
        assert not Path(own["HOME"]).exists()


def test_an_address_with_no_cluster_is_told_at_once(tmp_path):
    require_ray()
    folder = write_shares(tmp_path / "in", deal(make_events(10), 2))
    with isolated() as (_, variables), socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # Bound but not listening, so nothing else can answer there.
        address = f"127.0.0.1:{held.getsockname()[1]}"
        arguments = "run", folder, "--target", "y", "--workers", 2, "--ray", address
        errors = streamreg(*arguments, status=1, env=os.environ | variables).stderr
    assert f"cannot join the Ray cluster at --ray {address}" in errors
