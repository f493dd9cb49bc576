import dataclasses
import functools
from pathlib import Path

import pytest

import streamreg
from streamreg.api.sources import chunk_of
from streamreg.cli.report import counts_line
from streamreg.engine.snapshot import Snapshot
from streamreg.job.rollback import choices, roll_back
from streamreg.server.measures import measures_of
from streamreg.storage.folder import read
from streamreg_connectors.source import Chunk, Source
from tests.streams import accounted, make_events, run, write_jsonl


class Skipping(Source):
    """Each part is some events, and the lines that were skipped among them."""

    def __init__(self, *parts):
        self.parts = parts

    def chunks(self, position, reading, stop):
        for number in range(position.get("next", 0), len(self.parts)):
            events, skipped = self.parts[number]
            batch = chunk_of(events, {}, reading).decode()
            yield Chunk(functools.partial(dataclasses.replace, batch, skipped=skipped), {"next": number + 1})


def test_every_line_is_in_the_summary_the_metrics_and_the_checkpoint(tmp_path):
    events = [{"k": 1, "y": 1}, {"k": 1, "y": 1}, {"k": 2}, {"k": 3, "y": "call us"}]
    parts = [([], {"title": 2, "header": 1}), (events, {"blank": 3}), ([], {"already_read": 7, "blank": 1})]
    run(Skipping(*parts[:2]), unique="k", checkpoint=tmp_path)
    found = run(Skipping(*parts), unique="k", checkpoint=tmp_path)
    assert accounted(found.counts) == found.counts["lines"] == 18
    assert Snapshot.from_checkpoint(read(tmp_path)).counts == found.counts
    assert counts_line(found).endswith("any label; lines skipped: 7 already read, 1 header, 2 title, 4 blank")
    parts = ("events_learned", "events_unlabelled", "events_rejected", "events_repeated", "lines_skipped")
    measures = [(measure.name.removesuffix("_total"), measure.value) for measure in measures_of(found, False)]
    assert sum(value for name, value in measures if name in parts) == dict(measures)["lines_read"] == 18


def test_the_sum_holds_after_python_has_taught_the_model_and_after_a_skip(tmp_path):
    events, state = make_events(40), tmp_path / "state"
    model = streamreg.run(write_jsonl(tmp_path / "in", events[:10]), target="y", checkpoint=state).model
    first = choices(state)[-1].number
    model.learn_one({"a": 1.0}, 2.0)
    model.save(state)
    counts = Snapshot.from_checkpoint(read(state)).counts
    assert accounted(counts) == counts["lines"] == 11
    roll_back(state, first, skip=True)
    counts = run(write_jsonl(tmp_path / "in", events[10:], "a"), checkpoint=state).counts
    assert (accounted(counts), counts["lines"], counts["rejected"]) == (41, 41, 1)


@pytest.mark.parametrize("kind", ["linear", "late-labels"])
def test_the_sum_holds_for_a_checkpoint_of_format_1(kind):
    counts = Snapshot.from_checkpoint(read(Path(__file__).parents[1] / "checkpoints" / "v1" / kind)).counts
    assert accounted(counts) == counts["lines"] == 200


@pytest.mark.parametrize("batch_size", [1, 100])
def test_texts_and_crosses_past_their_limits_are_counted(tmp_path, batch_size):
    sizes = [(9_999, 256), (10_001, 257), (3, 900), (20_000, 2)]
    events = [{"note": "a " * words, "tags": [f"t{n}" for n in range(tags)], "y": 1} for words, tags in sizes]
    options = {"text": "note", "cross": "tags:tags", "batch_size": batch_size, "checkpoint": tmp_path / "state"}
    run(write_jsonl(tmp_path / "in", events), **options)
    snapshot = run(write_jsonl(tmp_path / "in", events[1:2], "a"), **options)
    assert (snapshot.counts["long_texts"], snapshot.counts["uncrossed"]) == (3, 3)
    assert "3 texts cut short, 3 events not fully crossed" in counts_line(snapshot)
    measures = {measure.name: measure.value for measure in measures_of(snapshot, personal=False)}
    assert measures["long_texts_total"] == measures["events_uncrossed_total"] == 3
