"""The command line on real Ray workers and a real broker."""

import contextlib
import ipaddress
import os
import signal
import socket
from pathlib import Path

import psutil

from streamreg.cluster.isolation import isolated
from tests.cluster.clicks import Clicks
from tests.cluster.kills import kill_and_resize, wait_for
from tests.cluster.nodes import require_ray, two_nodes, workers_under
from tests.cluster.threads import deal, write_shares
from tests.commands import as_json, daemon, streamreg
from tests.streams import make_events


def test_each_view_is_learned_once_with_its_click_through_kills_and_changes_of_workers(tmp_path, broker):
    with two_nodes() as nodes:
        kill_and_resize(tmp_path, broker, nodes, Clicks(6000, partitions=6))


def test_a_local_run_stays_on_loopback_and_stops_cleanly_with_its_process_group(tmp_path):
    require_ray()
    write_shares(tmp_path / "in", deal(make_events(2000), 4))
    with contextlib.ExitStack() as stack:
        # Isolated twice over, so that a fault in the job's own care sends nothing out.
        outer = os.environ | stack.enter_context(isolated())[1]
        arguments = "run", "in", "--follow", "--target", "y", "--workers", 2
        arguments += "--checkpoint", "state", "--checkpoint-every", "1h"
        job = stack.enter_context(daemon(tmp_path, *arguments, env=outer, process_group=0))
        wait_for(lambda: job.metric("events_learned_total") == 2000)
        driver = psutil.Process(job.process.pid)
        children, workers = driver.children(recursive=True), workers_under(driver.pid)
        sockets = [one for process in (driver, *children) if process.is_running() for one in process.net_connections()]
        hosts = {end.ip.removeprefix("::ffff:") for one in sockets for end in (one.laddr, one.raddr) if end}
        assert len(workers) == 2 and hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)

        assert [worker.nice() for worker in workers] == [driver.nice()] * 2

        own = next(process for process in children if process.name() == "gcs_server").environ()
        assert own["HOME"] != outer["HOME"] and Path(own["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}\n"
        assert own["RAY_USAGE_STATS_REPORT_URL"] in {
            f"http://127.0.0.1:{s.laddr.port}/" for s in driver.net_connections()
        }
        assert (own["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], own["RAY_USAGE_STATS_ENABLED"]) == ("0", "0")
        os.killpg(job.process.pid, signal.SIGTERM)  # As a shell or `timeout` does.
        assert job.process.wait(60) == 0 and "lost" not in job.log.read_text(), job.log.read_text()
        assert as_json("inspect", tmp_path / "state")["events"] == 2000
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
