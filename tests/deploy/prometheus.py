"""A real Prometheus on loopback, with the shipped configuration and rules, in which a minute lasts half a second."""

import contextlib
import json
import re
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

from tests.broker import free_port, require
from tests.commands import wait_for

SHIPPED = Path(__file__).resolve().parents[2] / "deploy" / "prometheus"
_MILLISECONDS = {"m": 500, "h": 30_000}


def hurried(text):
    text = re.sub(r"(?<=_seconds < )\d+", lambda m: str(int(m[0]) / 60 * _MILLISECONDS["m"] / 1000), text)
    return re.sub(r"(\[|for: |offset )(\d+)([mh])\b", lambda m: f"{m[1]}{int(m[2]) * _MILLISECONDS[m[3]]}ms", text)


class Prometheus:
    def __init__(self, address):
        self.address, self.began = address, time.time()

    def api(self, path, **parameters):
        with urllib.request.urlopen(
            f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        ) as reply:
            return json.load(reply)["data"]

    def value(self, query):
        """Of the first series, or None."""
        found = self.api("query", query=query)["result"]
        return float(found[0]["value"][1]) if found else None

    def history(self, query):
        return self.api("query_range", query=hurried(query), start=self.began, end=time.time(), step=0.25)["result"]

    def is_firing(self, alert, job):
        return bool(self.value(f'ALERTS{{alertname="{alert}", job="{job}", alertstate="firing"}}'))

    def _answers(self):
        with contextlib.suppress(OSError):
            return self.value("vector(1)")


@contextlib.contextmanager
def prometheus(folder, targets):
    """`targets` gives the address that stands in for each of the Compose stack's."""
    require("prometheus", "promtool")
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [targets[job["job_name"]]]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "alerts.yml").write_text(hurried((SHIPPED / "alerts.yml").read_text()))
    server = Prometheus(f"127.0.0.1:{free_port()}")
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={server.address}"]
    with (folder / "prometheus.log").open("w") as log:
        process = subprocess.Popen(["prometheus", *flags], cwd=folder, stderr=log)
    try:
        wait_for(server._answers)
        yield server
    finally:
        process.kill()
        process.wait()
