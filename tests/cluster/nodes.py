"""A Ray cluster of two nodes on loopback. It runs in a process of its own, since Ray takes over signals and HOME."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from streamreg.cluster.isolation import isolated

NODE = {"num_cpus": 3, "num_gpus": 0, "resources": {"TPU": 0}}


def require_ray():
    """Skip without Ray; in CI, fail."""
    if importlib.util.find_spec("ray") is None:
        reason = "the tests of --workers need the ray extra"
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


def workers_under(pid):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[:1] and process.cmdline()[0].startswith("ray::_Actor"):
                found.append(process)
    return found


class Nodes:
    def __init__(self, process, environment):
        self._process, self.environment = process, environment
        self.address, self._second = self._answer()

    def workers(self):
        return workers_under(self._process.pid)

    def workers_on_second_node(self):
        return workers_under(self._second)

    def replace_second_node(self):
        """Kill all its processes, and add another."""
        print(file=self._process.stdin, flush=True)
        _, self._second = self._answer()

    def _answer(self):
        return json.loads(next(line for line in self._process.stdout if line.startswith("[")))


@contextlib.contextmanager
def two_nodes(store_bytes=100 << 20):
    require_ray()
    with isolated() as (home, variables):  # Ray contacts outside addresses unless it is started with these.
        environment, root = os.environ | variables | {"RAY_TMPDIR": home}, Path(__file__).resolve().parents[2]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # Leaving closes its input, at which it shuts its nodes down.
        with subprocess.Popen(
            [sys.executable, "-m", __name__, str(store_bytes)], cwd=root, env=environment, **pipes
        ) as process:
            yield Nodes(process, environment)


def main():
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0", "start this through two_nodes()"
    from ray.cluster_utils import Cluster

    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    node = NODE | {"object_store_memory": int(sys.argv[1])}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False, "_system_config": quick})
    try:
        while True:
            second = cluster.add_node(**node)
            print(json.dumps([cluster.address, second.all_processes["raylet"][0].process.pid]), flush=True)
            if not sys.stdin.readline():
                return
            cluster.remove_node(second, allow_graceful=False)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
