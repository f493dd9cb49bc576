"""Runs the command line as users do."""

import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "streamreg"]


def streamreg(*arguments, status=0, **more):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **more)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def as_json(*arguments, **more):
    return json.loads(streamreg(*arguments, "--json", **more).stdout)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Daemon:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.url = wait_for(self._address)[0]

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"http://127.0.0.1:\d+", self.log.read_text())

    def request(self, path, body=None, headers=None):
        """The status and the text."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(urllib.request.Request(self.url + path, data, headers or {})) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def metric(self, name, **labels):
        """The sum of the matching series, or None."""
        samples = [s for family in text_string_to_metric_families(self.request("/metrics")[1]) for s in family.samples]
        values = [s.value for s in samples if s.name == f"streamreg_{name}" and labels.items() <= s.labels.items()]
        return sum(values) if values else None

    def wait_until_learned(self, events):
        wait_for(lambda: self.metric("overall_events_learned") == events)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()


@contextlib.contextmanager
def daemon(folder, *arguments, listen="127.0.0.1:0", **more):
    """A command that serves on a free port, run in `folder`."""
    log = Path(folder) / f"daemon-{time.monotonic_ns()}.log"
    with log.open("w") as errors:
        command = [*COMMAND, *map(str, arguments), "--listen", listen]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors, **more)
    try:
        yield Daemon(process, log)
    finally:
        process.kill()
        process.wait()
