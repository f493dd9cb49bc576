import random
import signal
import subprocess
import time

import pytest

from streamreg.storage.folder import kept
from tests.commands import COMMAND, as_json, wait_for
from tests.streams import make_events, write_csv


def saved_events(state):
    return max((one.events for one in kept(state)), default=0) if state.is_dir() else 0


@pytest.mark.parametrize("model", ["linear", "softmax"])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tmp_path, model):
    events = make_events(20_000, model)
    for event in events[7::211]:
        event["a"] = "inf"
    stream, rng = write_csv(tmp_path / "in.csv", events), random.Random(0)

    def command(name):
        sinks = ["--predictions", tmp_path / f"{name}.out", "--dead-letter", tmp_path / f"{name}.bad"]
        return ["run", stream, "--target", "y", "--model", model, "--checkpoint", tmp_path / name, *sinks]

    unbroken, state, during_saves = as_json(*command("unbroken")), tmp_path / "broken", 0
    for attempt in range(8):
        before = saved_events(state)
        process = subprocess.Popen(
            [*COMMAND, *command("broken"), "--checkpoint-every", "20"], stderr=subprocess.DEVNULL
        )
        wait_for(lambda: saved_events(state) > before)  # noqa: B023
        time.sleep(rng.random() / 50)
        while attempt % 2 and process.poll() is None:  # Freeze it until it is caught in the middle of a save.
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.002)
            if any(state.glob(".*.partial")):
                break
            process.send_signal(signal.SIGCONT)
            time.sleep(0.0003)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        during_saves += any(state.glob(".*.partial"))

    assert during_saves > 0
    assert as_json(*command("broken")) == unbroken
    assert as_json("inspect", state) == as_json("inspect", tmp_path / "unbroken")
    for sink in ("out", "bad"):
        assert (tmp_path / f"broken.{sink}").read_bytes() == (tmp_path / f"unbroken.{sink}").read_bytes() != b""
