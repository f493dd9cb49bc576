import json
import math
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.commands import COMMAND, as_json, daemon, read_lines, streamreg, wait_for
from tests.streams import make_events, run, write_csv, write_jsonl


@pytest.fixture
def stream(tmp_path):
    return write_csv(tmp_path / "in.csv", make_events(1000))


def by_hand(intercept, weights, fill, event):
    numbers = sum(weights[name] * (fill[name] if event[name] is None else event[name]) for name in fill)
    return intercept + numbers + weights.get(f"city={event['city']}", 0)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_inspect_reproduces_predict_by_hand(tmp_path, model):
    events = make_events(1000, model)
    run(write_csv(tmp_path / "in.csv", events), model=model, checkpoint=tmp_path / "state")
    found = as_json("inspect", tmp_path / "state")
    new = [{**event, "y": "not looked at"} for event in events[480:520]] + [events[0] | {"city": "never seen"}]
    lines = streamreg("predict", tmp_path / "state", write_jsonl(tmp_path / "new", new)).stdout.splitlines()
    for event, line in zip(new, map(json.loads, lines), strict=True):
        if model == "softmax":
            odds = {
                k: math.exp(by_hand(b, found["weights"][k], found["fill"], event))
                for k, b in found["intercept"].items()
            }
            assert line["probabilities"] == pytest.approx({k: odd / sum(odds.values()) for k, odd in odds.items()})
            continue
        margin = by_hand(found["intercept"], found["weights"], found["fill"], event)
        if model == "linear":
            assert line["prediction"] == pytest.approx(margin)
        else:
            assert line["probabilities"]["yes"] == pytest.approx(1 / (1 + math.exp(-margin)))
    assert as_json("inspect", tmp_path / "state") == found
    assert "city=Paris" in streamreg("inspect", tmp_path / "state", "--top", 100).stdout


def test_predict_exits_2_after_its_output_if_it_rejected_a_row(stream, tmp_path):
    run(stream, checkpoint=tmp_path / "state", ignore="city")
    done = streamreg("predict", tmp_path / "state", "-", input="a,b\n1,2\n1e300,2\n3,4 or so\n", status=2)
    assert '"4 or so" among its numbers' in done.stderr
    assert [json.loads(line)["line"] for line in done.stdout.splitlines()] == [2, 4]
    assert (
        "none of the model's columns"
        in streamreg("predict", tmp_path / "state", "-", input="p,q\n1,2\n", status=2).stderr
    )


def test_a_flag_beats_the_config_file_and_an_unknown_key_gets_a_suggestion(stream, tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(f'source = "{stream}"\ntarget = "y"\nignore = ["city", "late"]\nwindow = 10\n')
    done = streamreg("run", "--config", config, "--window", 5000, "--json", cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert summary["rolling"] == pytest.approx(summary["overall"])
    assert summary["overall"] == run(stream, ignore="city,late").summary()["overall"]
    assert "no state is read or written" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "job.toml"]
    config.write_text("checkpoint-evry = 5")
    assert 'did you mean "checkpoint_every"' in streamreg("run", stream, "--config", config, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.csv", "--target", "citty"], 'no column "citty" for --target; did you mean "city"?'),
        (["in.csv"], "--target"),
        (["nowhere.csv", "--target", "y"], "no file nowhere.csv"),
        (["in.csv", "--target", "city"], "--model logistic"),
        (["in.csv", "--target", "y", "--window", "many"], '--window is "many", not a whole number'),
        (["in.csv", "--target", "y", "--model", "tree"], "not one of linear"),
        (["in.csv", "--target", "y", "--checkpoint", "in.csv/state"], "must be a folder"),
    ],
)
def test_a_wrong_job_stops_with_one_message(stream, arguments, message):
    done = streamreg("run", *arguments, cwd=stream.parent, status=2)
    assert message in done.stderr.splitlines()[-1]
    assert done.stdout == ""


def test_a_busy_port_is_refused(stream):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        assert "--listen" in streamreg("run", stream, "--target", "y", "--listen", address, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_followed_file_checkpoints_by_default_and_on_a_signal(stream, tmp_path, number):
    arguments = ["run", stream, "--target", "y", "--follow", "--checkpoint-every", "1h"]
    for total in (1010, 1020):
        with daemon(tmp_path, *arguments) as job:
            write_csv(stream, make_events(10, seed=total), "a")
            job.wait_until_learned(total)
            assert "another process" in streamreg(*arguments, "--listen", "off", cwd=tmp_path, status=2).stderr
            job.process.send_signal(number)
            assert job.process.wait(60) == 0
        (state,) = (tmp_path / "streamreg-state").iterdir()
        assert state.name in job.log.read_text()
        assert as_json("inspect", state)["events"] == total


def test_a_live_stdin_is_learned_at_once_and_kept_on_a_signal(tmp_path):
    arguments = ["run", "-", "--target", "y", "--checkpoint", "state", "--predictions", "out", "--log-format", "json"]
    process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    with process:
        process.stdin.write(b'{"a": 1, "y": 2}\n')
        process.stdin.flush()
        wait_for(lambda: (tmp_path / "out").exists() and read_lines(tmp_path / "out"))
        process.terminate()
        assert process.wait(60) == 0
        assert "Checkpoints are in state" in [json.loads(line)["message"] for line in process.stderr]
    assert as_json("inspect", tmp_path / "state")["events"] == 1


def test_users_text_cannot_steer_the_terminal(tmp_path):
    events = [{"a\x1b[2J": n, "c": "\x1b]0;x\x07\n", "y": "bad\x1b[1m" if n == 3 else n} for n in range(50)]
    done = streamreg("run", write_jsonl(tmp_path / "in", events), "--target", "y")
    assert "\x1b" not in done.stdout + done.stderr
    assert r"a\x1b[2J" in done.stdout


def test_the_demo_beats_its_baseline(tmp_path):
    summary = as_json("demo", "--rate", 100_000, cwd=tmp_path)
    assert summary["events"] == 1250
    assert summary["rolling"]["log_loss"] < summary["rolling"]["baseline_prior_log_loss"] / 2


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "run", "--help"], capture_output=True, text=True
    )
    assert "--checkpoint-every" in done.stdout
    assert not {"numpy", "numba", "pyarrow", "rich", "river", "kafka"} & set(done.stderr.split())


def test_a_reader_that_has_had_enough_is_no_failure(tmp_path):
    stream = write_csv(tmp_path / "in.csv", make_events(20_000))
    command = [*COMMAND, "run", stream, "--target", "y", "--predictions", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert b"prediction" in process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0


def test_a_flag_turns_off_a_switch_of_the_config_file(stream, tmp_path):
    (tmp_path / "job.toml").write_text('target = "y"\nfollow = true\n')
    assert as_json("run", stream, "--config", tmp_path / "job.toml", "--no-follow", cwd=tmp_path)["read"] == 1000


def test_predict_keeps_columns_and_inspect_shows_a_key_alone(stream, tmp_path):
    streamreg("run", stream, "--target", "y", "--by", "city", "--checkpoint", tmp_path / "state")
    line = json.loads(streamreg("predict", tmp_path / "state", stream, "--keep", "city,y").stdout.splitlines()[0])
    assert line["kept"].keys() == {"city", "y"}
    shown = streamreg("inspect", tmp_path / "state", "--key", line["kept"]["city"]).stdout
    assert shown.splitlines()[1].startswith(line["kept"]["city"])
    assert "overall" not in shown


def test_a_plain_job_loads_no_code_that_it_does_not_need(tmp_path):
    (tmp_path / "in.csv").write_text("a,y\n1,2\n2,4\n")
    arguments = "run", tmp_path / "in.csv", "--target", "y"
    streamreg(*arguments)  # Compiling imports much more.
    imports = streamreg(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    unneeded = {"ssl", "tomllib", "scipy.linalg", "numba.cpython.unicode", "streamreg.storage.migrations"}
    assert "numba" in loaded and not loaded & unneeded
