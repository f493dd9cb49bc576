"""What can be checked of deploy/ with no Docker engine, Grafana, systemd or Kubernetes running."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from deploy.grafana import dashboard
from streamreg.job.options import ALL_GROUPS, Options
from tests.broker import require
from tests.commands import daemon, wait_for

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
ALERT_CASES = Path(__file__).with_name("alerts_test.yml")


def run(*command, **more):
    done = subprocess.run(command, capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def manifests(name):
    return {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())}


def test_the_committed_dashboard_is_current():
    assert dashboard.PATH.read_text() == dashboard.render(), "run `python -m deploy.grafana.dashboard`"


def test_the_panels_fill_their_rows_and_never_overlap():
    places = [panel["gridPos"] for panel in json.loads(dashboard.PATH.read_text())["panels"]]
    cells = [(p["y"] + y, p["x"] + x) for p in places for y in range(p["h"]) for x in range(p["w"])]
    assert sorted(cells) == [(y, x) for y in range(len(cells) // 24) for x in range(24)]


def test_the_alerts_pass_their_cases():
    require("promtool")
    run("promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    run("promtool", "test", "rules", ALERT_CASES)


def test_each_alert_has_a_case_and_a_runbook_entry():
    rules = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]
    names = [rule["alert"] for rule in rules]
    assert set(re.findall(r'alertname="(\w+)"', ALERT_CASES.read_text())) == set(names)
    assert re.findall(r"^### (Streamreg\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE) == names
    assert [rule["annotations"]["runbook"] for rule in rules] == [f"docs/runbook.md#{name.lower()}" for name in names]


def test_the_example_jobs_are_valid_and_name_their_features():
    texts = [path.read_text() for path in DEPLOY.glob("[cs]*/*.toml")]
    texts.append(manifests("streamreg.yaml")["ConfigMap"]["data"]["job.toml"])
    assert len(texts) == 4
    for text in texts:
        values = {key.replace("-", "_"): value for key, value in tomllib.loads(text).items() if key != "source"}
        Options(ALL_GROUPS, values).challengers()
        assert values["features"]


def test_the_compose_stack_is_valid_and_closed_to_other_machines():
    compose = ["docker", "compose"]
    if not shutil.which("docker") or subprocess.run([*compose, "version"], capture_output=True).returncode:
        require("docker-compose")
        compose = ["docker-compose"]
    services = json.loads(run(*compose, "config", "--format", "json", cwd=DEPLOY).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    assert [mount for mount in mounts if mount["type"] == "bind" and not Path(mount["source"]).exists()] == []
    scraped = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    for job in scraped:
        host, port = job["static_configs"][0]["targets"][0].split(":")
        assert services[host]["ports"][0]["target"] == int(port)


@pytest.mark.parametrize("name", ["streamreg", "streamreg-compile"])
def test_systemd_accepts_the_unit(tmp_path, name):
    require("systemd-analyze")
    unit = (DEPLOY / "systemd" / f"{name}@.service").read_text()
    path = tmp_path / f"{name}@deliveries.service"
    path.write_text(unit.replace("/opt/streamreg/bin", sysconfig.get_path("scripts")))
    # An unknown key is only a warning.
    assert "streamreg" not in run("systemd-analyze", "verify", path).stderr


@pytest.mark.parametrize("version", ["1.30", "1.36"])
def test_the_manifests_fit_the_kubernetes_schema(version):
    for path in (DEPLOY / "kubernetes").iterdir():
        for manifest in manifests(path.name).values():
            kubernetes_validate.validate(manifest, version, strict=True)


def test_a_new_pod_with_no_broker_is_alive_and_has_no_estimate(tmp_path, unused_port):
    found = manifests("streamreg.yaml")
    [container] = found["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    job = found["ConfigMap"]["data"]["job.toml"]
    (tmp_path / "job.toml").write_text(job.replace("kafka:9092", f"127.0.0.1:{unused_port}"))
    arguments = [re.sub(r"/(etc|var/lib)/streamreg", ".", one) for one in container["args"] if "--listen" not in one]
    with daemon(tmp_path, *arguments) as pod:
        wait_for(lambda: pod.metric("kafka_broker_reachable") == 0 and pod.metric("events_read_total") == 0)
        for probe, status in (("startupProbe", 200), ("livenessProbe", 200), ("readinessProbe", 503)):
            assert pod.request(container[probe]["httpGet"]["path"])[0] == status
        assert pod.request("/readyz")[0] == 503
        assert pod.request("/predict", {"distance": 1})[0] == 503


def test_code_is_compiled_ahead_into_the_folder_that_the_job_loads_it_from():
    units = [path.read_text() for path in DEPLOY.glob("systemd/*.service")]
    [_] = {tuple(re.findall(r"User=.*|NUMBA_CACHE_DIR=.*|--config \S+", unit)) for unit in units}
    [cache] = re.findall(r"NUMBA_CACHE_DIR=(\S+)", (DEPLOY / "Dockerfile").read_text())
    pods = manifests("streamreg.yaml")["StatefulSet"], manifests("compile.yaml")["Job"]
    job, ahead = (pod["spec"]["template"]["spec"]["containers"][0] for pod in pods)
    assert (ahead["image"], ahead["args"][1]) == (job["image"], job["args"][1])
    whole, part = job["volumeMounts"][0], ahead["volumeMounts"][0]
    assert part["mountPath"] == f"{whole['mountPath']}/{part['subPath']}" == cache


@pytest.fixture
def unused_port():
    with socket.socket() as held:  # Bound but not listening, so nothing else can answer there.
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_the_dockerfile_installs_from_what_the_build_may_see(tmp_path):
    """Its own RUN lines, in a clean folder. The dependencies are borrowed, not downloaded."""
    context, prefix = tmp_path / "src", tmp_path / "opt"
    context.mkdir()
    for pattern in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        for path in ROOT.glob(pattern):
            if path.is_dir():
                shutil.copytree(path, context / path.name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, context)
    stage = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")[1]
    environment = os.environ | dict(re.findall(r"^ARG (\w+)=(.*)", stage, re.MULTILINE))
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    for step in re.findall(r"^RUN (.*)", stage, re.MULTILINE):
        step = step.replace("/opt/streamreg", str(prefix)).replace("pip install", "pip install --no-deps")
        run("sh", "-c", step, cwd=context, env=environment)
    shutil.rmtree(context)
    [packages] = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert "--checkpoint" in run(prefix / "bin" / "streamreg", "run", "--help", cwd=tmp_path).stdout


def test_a_login_shell_in_the_image_finds_its_programs(tmp_path):
    """Debian's /etc/profile sets the PATH afresh, and then reads /etc/profile.d."""
    [step] = re.findall(r"^RUN (.*/etc/profile\.d/.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    scripts = sysconfig.get_path("scripts")
    run("sh", "-c", step.replace("/etc/profile.d", str(tmp_path)).replace("/opt/streamreg/bin", scripts))
    login = "PATH=/usr/bin:/bin; . ./streamreg.sh; command -v streamreg"
    assert run("sh", "-c", login, cwd=tmp_path).stdout.strip() == f"{scripts}/streamreg"
