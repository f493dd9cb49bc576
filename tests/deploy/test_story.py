"""The Compose stack's jobs, events, rules and panels, on a real broker and a real Prometheus."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from deploy.compose import feed
from deploy.grafana import dashboard
from tests.broker import free_port
from tests.commands import COMMAND, as_json, daemon, streamreg, wait_for
from tests.deploy.prometheus import SHIPPED, prometheus

JOBS = Path(feed.__file__).parent
DELIVERIES, CLICKS = "streamreg-deliveries", "streamreg-clicks"
STRETCH = 8000


class Deliveries:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.topic = broker, folder, broker.topic()
        self.address, self.state = f"127.0.0.1:{free_port()}", folder / "deliveries"
        self.random, self.good = Random(1), 0

    def send(self, count, storm=False):
        events = [feed.delivery(self.random, storm) for _ in range(count)]
        self.broker.produce(self.topic, events)
        self.good += sum(event["minutes"] != "lost" for event in events)

    def start(self):
        options = ["--config", JOBS / "deliveries.toml", "--checkpoint", self.state, "--checkpoint-every", STRETCH]
        return daemon(self.folder, "run", self.broker.url(self.topic), *options, listen=self.address)


@contextlib.contextmanager
def clicks_job(broker, folder, address):
    """Fed as in the Compose stack, through a pipe."""
    url = broker.url(broker.topic())
    with (
        subprocess.Popen([sys.executable, feed.__file__, "clicks"], stdout=subprocess.PIPE) as source,
        subprocess.Popen([*COMMAND, "replay", "-", url, "--rate", "1000"], stdin=source.stdout) as feeder,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(feeder.kill)
        stack.callback(source.kill)
        options = ["--config", JOBS / "clicks.toml", "--checkpoint", "clicks", "--checkpoint-every", "1s"]
        options += ["--challenger", "twin:seed=1"]  # For the panel of a classifier's challengers.
        yield stack.enter_context(daemon(folder, "run", url, *options, listen=address))


def check_exposition(job):
    linted = subprocess.run(["promtool", "check", "metrics"], input=job.request("/metrics")[1], text=True)
    assert linted.returncode == 0


def weights(job):
    return json.loads(job.request("/model")[1])["weights"]


def test_learn_drift_alert_recover_kill_resume_and_roll_back(broker, tmp_path):
    deliveries, clicks_address = Deliveries(broker, tmp_path), f"127.0.0.1:{free_port()}"
    with (
        prometheus(tmp_path, {DELIVERIES: deliveries.address, CLICKS: clicks_address}) as watch,
        clicks_job(broker, tmp_path, clicks_address) as clicks,
    ):

        def seen(name):
            return watch.value(f'streamreg_{name}{{job="{DELIVERIES}"}}')

        def catch_up(missing=0):
            expected = deliveries.good - missing
            # The first wait may be for the kernels to compile.
            wait_for(lambda: job.process.poll() is not None or seen("overall_events_learned") == expected, 400)
            assert job.process.poll() is None, job.log.read_text()

        def wait_for_alert(alert, firing):
            wait_for(lambda: watch.is_firing(alert, DELIVERIES) == firing, 60)

        deliveries.send(STRETCH)
        with deliveries.start() as job:
            # Learn.
            catch_up()
            wait_for(lambda: seen("checkpoint_unsaved_events") == 0)
            good, good_weights = as_json("rollback", deliveries.state)["checkpoints"][0], weights(job)
            assert good["events"] == deliveries.good
            assert good_weights["distance"] == pytest.approx(3, abs=0.2)
            assert seen("rolling_mse") == pytest.approx(1, abs=0.25)
            assert seen("drifts_total") == seen("shifts_total") == 0
            assert job.metric("rolling_coverage") == pytest.approx(0.9, abs=0.04)
            assert job.metric("rolling_baseline_column_skill") > 0.8
            wait_for(lambda: job.request("/predict", {}) and (seen("predict_duration_seconds_count") or 0) > 20)

            # Drift, and the alert fires.
            deliveries.send(STRETCH // 2, storm=True)
            wait_for_alert("StreamregDrift", True)
            catch_up()
            assert seen("rolling_mse") > 15
            shifted = wait_for(lambda: watch.history("streamreg_last_shift_score"), 10)
            assert [one["metric"]["feature"] for one in shifted] == ["rain"]
            assert "Drift: the loss has risen" in job.log.read_text()

            # Recover.
            deliveries.send(STRETCH)
            catch_up()
            assert seen("rolling_mse") < 1.5
            wait_for_alert("StreamregDrift", False)
            check_exposition(job)
            drifted_at = seen("drift_timestamp_seconds")

            # Kill, with events that no checkpoint holds.
            deliveries.send(100)
            catch_up()
            assert (read_again := seen("checkpoint_unsaved_events")) > 0
            job.process.kill()
        wait_for_alert("StreamregDown", True)

        # Resume.
        deliveries.send(1000)
        with deliveries.start() as job:
            catch_up()
            wait_for_alert("StreamregDown", False)
            assert (seen("drifts_total"), seen("drift_timestamp_seconds")) == (0, drifted_at)
            assert weights(job) != good_weights
            job.stop()

        # Roll back to before the storm, and leave out all that came since.
        streamreg("rollback", deliveries.state, "--to", good["number"], "--skip")
        skipped = deliveries.good - good["events"]
        with deliveries.start() as job:
            catch_up(missing=skipped)
            assert weights(job) == good_weights
            assert json.loads(job.request("/model")[1])["rejected_by_reason"]["rolled_back"] == skipped
            assert job.metric("events_rejected_total") == job.metric("events_learned_total") == 0
            deliveries.send(1000)
            catch_up(missing=skipped)

        # Across the kill and the rollback, Prometheus sees the work that was done, and no spike.
        counter = f'streamreg_events_learned_total{{job="{DELIVERIES}"}}'
        assert watch.value(f"resets({counter}[1h])") == 2
        assert 0 < watch.value(f"increase({counter}[1h])") < 1.1 * (deliveries.good + read_again)

        wait_for(lambda: clicks.metric("join_outcomes_total", outcome="expired_event"))
        check_exposition(clicks)
        check_panels(watch)
        check_rules(watch)


def check_panels(watch):
    board = json.loads(dashboard.PATH.read_text())
    queries = [target["expr"] for panel in board["panels"] for target in panel.get("targets", [])]
    for variable in board["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            queries.append(f"count by ({found[2]}) ({found[1]})")
    assert len(queries) > 40

    def has_data(query):
        history = watch.history(re.sub(r"\$(job|model)", ".+", query).replace("$__rate_interval", "2m"))
        return any(value != "NaN" for one in history for _, value in one["values"])

    queries = [query for query in queries if "streamreg_worst_key_loss_ratio" not in query]  # No job here has --by.
    assert list(itertools.filterfalse(has_data, queries)) == []
    # A fallback after `or` would hide a misspelt name.
    assert set(re.findall(r"(?<!\")streamreg_\w+", " ".join(queries))) <= set(watch.api("label/__name__/values"))


def check_rules(watch):
    assert {rule["health"] for rule in watch.api("rules")["groups"][0]["rules"]} == {"ok"}
    named = set(re.findall(r"\b(?:streamreg|process)_\w+", (SHIPPED / "alerts.yml").read_text()))
    of_other_jobs = {"streamreg_files_lost_total", "streamreg_files_unreadable_total", "streamreg_rolling_pinball_loss"}
    assert named - set(watch.api("label/__name__/values")) == of_other_jobs
