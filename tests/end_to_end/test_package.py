import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.streams import make_events, write_csv

ROOT = Path(__file__).resolve().parents[2]


def call(*command, **more):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_installs_outside_the_checkout_and_runs_a_job(tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {
        "streamreg",
        "streamreg_base",
        "streamreg_connectors",
    }
    assert {"streamreg/py.typed", "streamreg_connectors/py.typed"} <= set(names)

    home = tmp_path / "environment"
    call(sys.executable, "-m", "venv", "--without-pip", home)
    call(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-index", "--no-deps", wheel)
    # The dependencies are borrowed as a plain path, which leaves out the link to the checkout that lies among them.
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    here = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    where = "import streamreg, streamreg_connectors as c; print(streamreg.__file__, c.__file__)"
    assert all(Path(file).is_relative_to(home) for file in call(home / "bin/python", "-c", where, **here).split())

    stream = write_csv(tmp_path / "in.csv", make_events(2000))
    summary = json.loads(call(home / "bin/streamreg", "run", stream, "--target", "y", "--json", **here))
    assert summary["events"] == 2000
    assert summary["rolling"]["r2"] > 0.9
