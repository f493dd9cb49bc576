"""A job that was stopped under the release goes on as it would have there, with no event lost or repeated."""

import hashlib
import json
import math
import shutil
import threading

import pytest

from streamreg.job.options import PREDICT_GROUPS, Options
from streamreg.job.predict import predict_job
from streamreg.storage import folder as storage
from streamreg.storage.migrations.positions import upgrade_file_positions
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.source import FileSource
from tests import broker as harness
from tests.checkpoints.kinds import FOLDER, KINDS
from tests.checkpoints.stops import COMPARED, OPTIONS, STOPS, STORED, TOPIC, csv, events_for_kind, fill_topic
from tests.commands import read_lines
from tests.connectors.source_contract import read_chunks
from tests.streams import run, without_places, write_jsonl

broker = harness.broker

DIGESTS = {
    "v1": "89882aff909ce469daf2de6384a918bb9c968e86c1a9856f63e0fda02c8350cf",
    "v1-positions": "61f5b427b75ac23b9844474a4a57e9c17279b726a393e896ba1ff6076d0db67c",
}


class UntilIdle(FileSource):
    """A followed source that ends once it has nothing left to do."""

    def chunks(self, position, reading, stop):
        idle = threading.Event()
        idle.is_set = lambda: not self.status().behind
        return super().chunks(position, reading, idle)


@pytest.mark.parametrize("name", DIGESTS)
def test_what_the_release_wrote_is_never_changed(name):
    digest = hashlib.sha256()
    for path in sorted(filter(lambda path: path.is_file(), (FOLDER / name).rglob("*")), key=str):
        digest.update(
            f"{path.relative_to(FOLDER).as_posix()} {hashlib.sha256(path.read_bytes()).hexdigest()}\n".encode()
        )
    assert digest.hexdigest() == DIGESTS[name]


def assert_resumes(name, source, state, **options):
    expected, out = json.loads((STORED / "expected" / f"{name}.json").read_text()), state.with_name("out")
    assert run(source, checkpoint=state, predictions=out, **options).counts["events"] == expected["events"]
    assert_same(read_lines(out)[:COMPARED], expected["predictions"])


def assert_same(lines, expected):
    for found, wanted in zip(without_places(lines), expected, strict=True):
        assert found == {key: v if isinstance(v, str) else pytest.approx(v, rel=1e-9) for key, v in wanted.items()}


def moved_to(name, folder):
    tree = storage.read(STORED / f"{name}.safetensors")
    tree["progress"] = json.loads(json.dumps(tree["progress"]).replace("/data", str(folder)))
    return tree, tree["progress"]["positions"]["events"]


def saved(tree, state):
    state.mkdir()
    storage.write(state / "00000001-20000101T000000Z-1.safetensors", tree)
    return state


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_predicts_as_it_did(kind, tmp_path):
    events = write_jsonl(tmp_path / "new.jsonl", events_for_kind(KINDS[kind]))
    options = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out"})
    predict_job(str(FOLDER / "v1" / kind), str(events), options, threading.Event())
    assert_same(read_lines(tmp_path / "out"), json.loads((STORED / "expected" / f"{kind}-unchanged.json").read_text()))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_goes_on_learning_as_well_as_it_did(kind, tmp_path):
    """The rules have changed since, so only the first prediction is the same."""
    events, expected = events_for_kind(KINDS[kind]), json.loads((STORED / "expected" / f"{kind}.json").read_text())
    state, out = shutil.copytree(FOLDER / "v1" / kind, tmp_path / "state"), tmp_path / "out"
    resumed = run(write_jsonl(tmp_path / "new.jsonl", events), checkpoint=state, predictions=out, **KINDS[kind])
    assert resumed.counts["events"] == expected["events"]
    assert_same(read_lines(out)[:1], expected["predictions"][:1])

    def loss(lines):
        pairs = [(line, event["y"]) for line, event in zip(lines, events, strict=True) if event["y"] is not None]
        if "probabilities" in lines[0]:
            return sum(-math.log(line["probabilities"].get(y, 0.01)) for line, y in pairs)
        return sum((line["prediction"] - y) ** 2 for line, y in pairs)

    assert loss(read_lines(out)) < 1.2 * loss(expected["predictions"])


@pytest.mark.parametrize("same_inodes", [True, False])
@pytest.mark.parametrize("name", STOPS)
def test_file_positions_hold(name, same_inodes, tmp_path):
    stop, folder = STOPS[name], tmp_path / "data"
    folder.mkdir()
    tree, position = moved_to(name, folder)
    inodes = [{str(path): Stamp.of(str(path)) for path in folder.iterdir()} for _ in stop.steps(folder)]
    for entry in position.values() if same_inodes else ():
        entry["stamp"][:3] = inodes[-2][entry["path"]][:3]
    source = UntilIdle(str(folder / stop.source), FileSettings(follow=True)) if stop.follow else folder
    state = saved(tree, tmp_path / "state")
    assert_resumes(name, source, state, **OPTIONS)
    position = storage.read(state)["progress"]["positions"]["events"]
    assert not any("spans" in entry for entry in position.values())


def test_a_file_is_compared_in_full_with_one_that_the_release_checked_in_part(tmp_path):
    _, position = moved_to("text", tmp_path)
    data = csv(range(100), note="-" * 11_000)
    (tmp_path / "a.csv").write_bytes(data)
    for entry in position.values():
        entry["stamp"][0] = Stamp.of(entry["path"]).inode if Stamp.of(entry["path"]) else 0
    (tmp_path / "other").write_bytes(data[:-9000] + b"+" + data[-8999:])
    chunks = read_chunks(FileSource(str(tmp_path / "other"), FileSettings()), position)
    assert sum(len(chunk.decode()) for chunk in chunks) == 100


def test_the_positions_that_a_job_began_with_are_migrated_too():
    entry = {
        "rows": 4,
        "offset": 5000,
        "first": 9,
        "marks": [1],
        "check": "0000000a0000000b",
        "stamp": [1, 2, 3],
        "done": True,
    }
    position = {"a#1": entry | {"lot": 1, "sample": [0, ""], "known": [0, 4]}, "topic/0": {"offset": 7}}
    upgrade_file_positions({"progress": {"positions": {}, "start": {"positions": {"labels": position}}}})
    spans = [[0, 5000, 10], [904, 5000, 11]]
    migrated = {
        "rows": 4,
        "offset": 5000,
        "first": 9,
        "marks": [1],
        "spans": spans,
        "stamp": [1, 2, 3, 0],
        "born": 0,
        "done": True,
    }
    assert position == {"a#1": migrated, "topic/0": {"offset": 7}}


def test_kafka_positions_hold(broker, tmp_path):
    tree, position = moved_to("kafka", tmp_path)
    for _ in fill_topic(broker):
        # The broker has given the topic another id than it had then.
        now = run(broker.url(TOPIC), checkpoint=tmp_path / "probe", until_end=True, **OPTIONS).positions["events"]
        for name, entry in position.items():
            entry["topic_id"] = now[name]["topic_id"]
    assert_resumes("kafka", broker.url(TOPIC), saved(tree, tmp_path / "state"), until_end=True, **OPTIONS)
