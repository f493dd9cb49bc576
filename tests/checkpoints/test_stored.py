"""What any version has written must open, predict the same, and go on learning."""

import json
import shutil
import threading
import typing

import pytest

import streamreg
from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg.learners.settings import ModelName
from streamreg.storage.folder import read
from streamreg.storage.format import VERSION
from tests.checkpoints.kinds import FOLDER, KINDS, LATER_KINDS
from tests.commands import read_lines
from tests.streams import run, without_places, write_jsonl


def test_each_kind_of_model_has_one_from_the_release():
    assert {path.name for path in FOLDER.glob("v1/*")} == set(KINDS) >= set(typing.get_args(ModelName))


def test_each_kind_of_model_has_one_in_the_current_format():
    assert {path.name for path in FOLDER.glob(f"v{VERSION}/*")} == KINDS.keys() | LATER_KINDS.keys()


@pytest.mark.parametrize("stored", sorted(FOLDER.glob("v[0-9]/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_checkpoint_predicts_as_it_did_and_resumes(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    events = write_jsonl(tmp_path / "new.jsonl", expected["events"])
    options = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out"})
    predict_job(str(stored), str(events), options, threading.Event())
    for found, wanted in zip(without_places(read_lines(tmp_path / "out")), expected["predictions"], strict=True):
        assert found == {key: v if isinstance(v, str) else pytest.approx(v, rel=1e-9) for key, v in wanted.items()}

    state = shutil.copytree(stored, tmp_path / "state")
    labelled = sum(event["y"] is not None for event in expected["events"])
    resumed = run(events, checkpoint=state, predictions=tmp_path / "more", **expected["options"])
    assert resumed.counts["events"] == read(stored)["model"]["events"] + labelled
    # A resumed job has the live θ, where `predict` has the lasting one. Format 1 had one θ for both.
    first = expected.get("unstopped", expected["predictions"][0]["prediction"])
    assert read_lines(tmp_path / "more")[0]["prediction"] == pytest.approx(first)


def test_a_model_of_format_1_gains_no_months_until_another_starts_from_it(tmp_path):
    events = [{"a": 1, "day": f"2030-0{n % 9 + 1}-01", "y": n % 9} for n in range(30)]
    path, state = write_jsonl(tmp_path / "in", events), shutil.copytree(FOLDER / "v1/linear", tmp_path / "state")

    def parts(weights):
        return {name.partition("=")[0] for name in weights if name.startswith("day")}

    assert parts(run(path, checkpoint=state).description()["weights"]) == {"day.weekday"}
    model = streamreg.load(state)
    for event in events:
        model.learn_one({"a": 1, "day": event["day"]}, event["y"])
    assert parts(model.weights) == {"day.weekday"}
    assert parts(run(path, init_from=state).description()["weights"]) == {"day.weekday", "day.month"}
