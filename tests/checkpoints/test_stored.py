"""What any version has written must open, predict the same, and go on learning."""

import json
import shutil
import threading
import typing

import pytest

from streamreg.engine.settings import OutputSettings
from streamreg.job.options import SOURCE_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg.learners.settings import ModelName
from streamreg.storage.folder import read
from tests.checkpoints.kinds import FOLDER, KINDS
from tests.commands import read_lines
from tests.streams import run, without_places, write_jsonl


def test_each_kind_of_model_has_one_from_the_release():
    assert {path.name for path in FOLDER.glob("v1/*")} == set(KINDS) >= set(typing.get_args(ModelName))


@pytest.mark.parametrize("stored", sorted(FOLDER.glob("v[0-9]/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_checkpoint_predicts_as_it_did_and_resumes(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    events = write_jsonl(tmp_path / "new.jsonl", expected["events"])
    options = Options((OutputSettings, *SOURCE_GROUPS), {"predictions": tmp_path / "out"})
    predict_job(str(stored), str(events), options, threading.Event())
    for found, wanted in zip(without_places(read_lines(tmp_path / "out")), expected["predictions"], strict=True):
        assert found == {key: v if isinstance(v, str) else pytest.approx(v, rel=1e-9) for key, v in wanted.items()}

    state = shutil.copytree(stored, tmp_path / "state")
    labelled = sum(event["y"] is not None for event in expected["events"])
    resumed = run(events, checkpoint=state, predictions=tmp_path / "more", **expected["options"])
    assert resumed.counts["events"] == read(stored)["model"]["events"] + labelled
    assert read_lines(tmp_path / "more")[0]["prediction"] == pytest.approx(expected["predictions"][0]["prediction"])
