"""Encoding one batch ahead of the learners changes no prediction and no checkpoint."""

import copy
import math
import threading

import numpy as np
import pytest

import streamreg
from streamreg.engine import encoding, lookahead, loop
from streamreg.engine.feed import Feed
from streamreg.engine.trainer import Trainer
from streamreg.storage.folder import Folder
from streamreg_base.errors import StreamregError
from streamreg_connectors.files.source import FileSource
from tests.commands import read_lines
from tests.engine.test_eviction import LIMIT, ads
from tests.streams import run, without_places, write_jsonl


class Spy:
    """Keeps each checkpoint, and counts the batches that were encoded ahead."""

    def __init__(self, monkeypatch):
        self.saved, self.ahead, self._monkeypatch = [], 0, monkeypatch
        save, encode, take_next = Folder.save, Trainer.encode, Feed.next

        def saving(folder, tree, *more):
            scores, counts = tree["trainer"]["scoreboards"], tree["trainer"]["counts"]
            self.saved.append(copy.deepcopy({"model": tree["model"], "scores": scores, "counts": counts}))
            return save(folder, tree, *more)

        def encoding(*arguments):
            self.ahead += threading.current_thread().name.startswith("encode")
            return encode(*arguments)

        monkeypatch.setattr(Folder, "save", saving)
        monkeypatch.setattr(Trainer, "encode", encoding)
        monkeypatch.setattr(Feed, "next", lambda feed, _: take_next(feed, 60))  # So that timing decides nothing.
        monkeypatch.setattr(loop, "DECODERS", 2)

    def run(self, source, folder, is_ahead, **options):
        self.saved, self.ahead = [], 0
        self._monkeypatch.setattr(lookahead, "LEAST_VALUES", 0 if is_ahead else math.inf)
        out = folder.with_suffix(".jsonl")
        run(source, checkpoint=folder, predictions=out, batch_size=50, checkpoint_every="400", **options)
        return self.saved, without_places(read_lines(out))


@pytest.mark.parametrize("most_values", [encoding.MAX_WAITING_VALUES, 280])
@pytest.mark.parametrize(
    "options",
    [
        {"challenger": ["rival:optimizer=sgd"], "unique": ["user"], "interval": 0.9},
        {"model": "softmax", "cross": ["ad:country"], "segment": ["country"]},
        {"model": "logistic", "offset": "x", "lag": ["y:1"], "baseline": "chance"},
        {"by": "country", "key_categories": 64, "lag": ["y:1"]},
    ],
    ids=lambda options: "-".join(options),
)
def test_nothing_changes(tmp_path, monkeypatch, options, most_values):
    events = ads(2, {"softmax": 3, "logistic": 2}.get(options.get("model"), 0))
    for number, event in enumerate(events):
        event["chance"] = 0.4
        if number > 777:
            event["later"] = number % 5
        if "model" in options and number < 230:
            event["y"] = "class1" if number else "stray"
    events[1500]["x"], events[1600] = 1e300, events[1590]
    path, spy = write_jsonl(tmp_path / "in", events), Spy(monkeypatch)
    monkeypatch.setattr(encoding, "MAX_WAITING_VALUES", most_values)
    plain, lines = spy.run(path, tmp_path / "plain", False, **options, **LIMIT)
    assert not spy.ahead
    saved, same_lines = spy.run(path, tmp_path / "ahead", True, **options, **LIMIT)
    assert spy.ahead > 20 or most_values < 1000  # That limit holds back the batches with more features.
    assert same_lines == lines
    assert len(saved) == len(plain) >= 6
    np.testing.assert_equal(saved, plain)


def test_a_fit_does_not_change(tmp_path, monkeypatch):
    path, spy, summaries = write_jsonl(tmp_path / "in", ads(1, 3)), Spy(monkeypatch), []
    for least in (math.inf, 0):
        monkeypatch.setattr(lookahead, "LEAST_VALUES", least)
        summaries.append(streamreg.fit(path, target="y", model="softmax", ignore="user", batch_size=50).summary)
    assert spy.ahead
    np.testing.assert_equal(*summaries)


def test_what_came_before_a_failure_of_the_source_is_saved(tmp_path, monkeypatch):
    path, spy, chunks = write_jsonl(tmp_path / "in", ads(1)), Spy(monkeypatch), FileSource.chunks

    def failing(*arguments):
        full = (chunk for chunk in chunks(*arguments) if len(chunk.decode()))
        yield from (next(full) for _ in range(5))
        raise StreamregError("the disk is gone")

    monkeypatch.setattr(FileSource, "chunks", failing)
    with pytest.raises(StreamregError, match="the disk is gone"):
        spy.run(path, tmp_path / "state", True)
    assert spy.ahead
    assert spy.saved[-1]["model"]["events"] == spy.saved[-1]["counts"]["read"] == 250
