import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import event

from streamreg.job.ahead import loops
from streamreg.job.options import RUN_GROUPS, Options
from streamreg.learners.loop import SIGNATURE
from streamreg_base.compiled import CompiledFunction
from tests.commands import streamreg

# The cache on disk has what other tests compiled. So the commands run in one new process, where each function that
# a later one asks for, and the first did not, shows whether it is then loaded or compiled.
IN_ONE_PROCESS = """
import json, sys
from streamreg.cli.main import streamreg
from streamreg_base.compiled import CompiledFunction

first, *later = json.loads(sys.argv[1])
streamreg.main(first, standalone_mode=False)
def refuse(function, signature):
    sys.exit(f"{function.py_func.__module__}.{function.py_func.__name__}{signature} was not compiled ahead")
CompiledFunction.compile = refuse
for arguments in later:
    streamreg.main(arguments, standalone_mode=False)
"""
ANSWERS = """
from streamreg.job.predict import saved_model
from streamreg.server.predict import answer
for body in b'{"cost": "12%", "city": "Oslo"}', b'[{"cost": 1, "at": "2024-01-01"}, {"new": [1, 2], "city": 5}]':
    answer(saved_model("state"), body, True, deviation=True)
"""


def needs_no_more(folder, *commands, then=""):
    listed = json.dumps([command.split() for command in commands])
    done = subprocess.run([sys.executable, "-c", IN_ONE_PROCESS + then, listed], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def sales(count=900):
    return [
        {"order": n, "at": 1_700_000_000 + 60 * n, "city": f"city {n // 3}", "cost": f"${n % 9}.5k", "sold": n % 7}
        for n in range(count)
    ]


@pytest.fixture
def folder(tmp_path):
    lines = [",".join(sales()[0]), *(",".join(map(str, own.values())) for own in sales())]
    (tmp_path / "sales.csv").write_text("\n".join([*lines, '901,1700090000,"two\nlines",1,2', "902,short", ""]))
    (tmp_path / "sales.jsonl").write_text("".join(json.dumps(own) + "\n" for own in sales()))
    (tmp_path / "sales.vw").write_text("".join(f"{n % 7} |a city{n // 3} cost:{n % 9}\n" for n in range(900)))
    return tmp_path


def test_a_job_needs_no_code_that_was_not_compiled_ahead(folder):
    job = "--target sold --time at --lag sold:1h --label-delay 5m --unique order --segment city --max-categories 64"
    job += " --interval 0.9 --cross city:cost --predictions out.jsonl --overwrite"
    runs = [f"run sales.{suffix} {job} --checkpoint state" for suffix in ("csv", "jsonl")]
    needs_no_more(folder, f"compile sales.csv {job}", *runs, "run sales.vw --max-categories 64", then=ANSWERS)


def test_nor_does_a_job_on_topics(folder, broker):
    events, labels, predictions = broker.topic(), broker.topic(), broker.topic()
    broker.produce(events, [own | {"sold": None} for own in sales(50)], keys=[b"key"] * 50)
    broker.produce(labels, [{"order": n, "sold": n % 7} for n in range(50)])
    job = f"{broker.url(events)} --labels {broker.url(labels)} --predictions {broker.url(predictions)} --until-end"
    job += " --target sold --id order --features cost,city,_kafka.key --checkpoint state"
    needs_no_more(folder, f"compile {job}", f"run {job}")
    assert len(broker.records(predictions)) == 50


def test_nor_does_a_checkpoint_which_is_only_read(folder):
    streamreg("run", "sales.csv", "--target", "sold", "--checkpoint", "state", cwd=folder)
    before = {path: path.stat().st_mtime_ns for path in (folder / "state").rglob("*")}
    needs_no_more(folder, "compile --checkpoint state", "predict state sales.jsonl --contributions", then=ANSWERS)
    assert {path: path.stat().st_mtime_ns for path in (folder / "state").rglob("*")} == before


def test_it_opens_nothing_of_the_job_and_leaves_nothing_behind(tmp_path):
    os.mkfifo(tmp_path / "events")  # Opening it would never return.
    lines = ['source = "events"', 'target = "y"', 'checkpoint = "state"', 'predictions = "out"', 'dead-letter = "bad"']
    (tmp_path / "job.toml").write_text("\n".join(lines))
    done = streamreg("compile", "--config", "job.toml", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events", "job.toml"]
    assert [line.split(maxsplit=2)[2] for line in done.stderr.splitlines() if "Compiling" not in line] == [
        "All is compiled."
    ]


def test_it_must_be_told_a_job():
    assert "--checkpoint" in streamreg("compile", status=2).stderr


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_second_process_is_started_only_for_a_loop_that_is_missing(monkeypatch, tmp_path, is_cached):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **more: started.append(start(*given, **more)) or started[-1]
    )
    monkeypatch.setattr("streamreg.engine.feed.DECODERS", 2)
    file = Path(__file__) if is_cached else tmp_path / "absent"
    monkeypatch.setattr(CompiledFunction, "cache_file", lambda _, signature: signature == SIGNATURE and file)
    with loops.compiling_beside(Options(RUN_GROUPS, {"target": "y"})):
        assert not started
        for _ in range(2):
            with event.trigger_event("numba:compile", {"dispatcher": None}):
                pass
        assert [process.wait(300) for process in started] == [0] * (not is_cached)


@pytest.mark.parametrize("model", ["linear", "logistic", "softmax"])
def test_the_scores_are_compiled_while_the_learner_is(model):
    code = f"""if True:
        from streamreg.job.ahead.loops import _compile_scores
        from streamreg.job.options import RUN_GROUPS, Options
        from streamreg_base.compiled import CompiledFunction
        import streamreg

        _compile_scores(Options(RUN_GROUPS, {{"model": "{model}"}}))
        compile = CompiledFunction.compile
        CompiledFunction.compile = lambda own, types: print(own.py_func.__module__) or compile(own, types)
        streamreg.run([{{"x": n, "y": n % 2}} for n in range(9)], target="y", model="{model}")
    """
    later = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "streamreg.learners" in later and "streamreg.metrics" not in later
