"""The recipes of docs/architecture.md: a stage of features and a source each need only a line in a table."""

import copy

import numpy as np
import pytest

import streamreg
from streamreg.features.encode.stages import STAGES
from streamreg_base.errors import UsageError
from streamreg_connectors.endpoint import Endpoint
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.schemes import SCHEMES
from streamreg_connectors.source import Source
from tests.cluster.threads import Threads, run_on, write_shares
from tests.streams import learned, run, write_jsonl


class LastTarget:
    def __init__(self, roles):
        self.last = 0.0

    def resolve(self, events, teaches):
        column = np.empty(len(events))
        for row in range(len(events)):
            column[row] = self.last
            if teaches is not None and teaches[row]:
                self.last = float(events.targets[row])
        events.names, events.numbers = [*events.names, "last"], np.column_stack([events.numbers, column])

    def copy(self):
        return copy.copy(self)

    def state(self):
        return {"last": self.last}

    def restore(self, state):
        self.last = state["last"]

    def merge(self, states):
        self.restore(states[-1])


def test_an_added_stage_serves_jobs_restarts_workers_and_python(tmp_path, monkeypatch):
    monkeypatch.setitem(STAGES, "last_target", LastTarget)
    events, y = [], 0.0
    for a in np.random.default_rng(0).normal(size=1000).tolist():
        events.append({"a": a, "y": (y := 0.5 * y + a)})
    whole = learned(run(write_jsonl(tmp_path / "all.jsonl", events)))
    assert whole["weights"] == pytest.approx({"a": 1, "last": 0.5}, abs=0.02)

    for part in events[:300], events[300:]:
        resumed = run(
            write_jsonl(tmp_path / "grows.jsonl", part, "a"), checkpoint=str(tmp_path / "state"), batch_size=7
        )
    assert learned(resumed) == whole

    merged = run_on(Threads, write_shares(tmp_path / "in", [events]), workers=1)
    assert merged.description()["weights"] == pytest.approx(whole["weights"])
    assert merged.model.encoder.state()["last_target"] == {"last": y}

    model = streamreg.LinearRegression()
    for event in events:
        model.learn_one({"a": event["a"]}, event["y"])
    assert model.predict_one({"a": 0.0}) == pytest.approx(0.5 * y, abs=0.05)


class Line(Source):
    def __init__(self, count):
        self.count = count

    def chunks(self, position, reading, stop):
        events = [{"x": n % 7, "y": 2 * (n % 7)} for n in range(position.get("next", 0), self.count)]
        yield streamreg.chunk_of(events, {"next": self.count}, reading)


class LineEndpoint(Endpoint):
    settings_type, endless = FileSettings, False

    def source(self, group=None, share=(0, 1)):
        return Line(int(self.address.removeprefix("line://")))


def test_an_added_source_is_found_by_its_scheme(tmp_path, monkeypatch):
    monkeypatch.setitem(SCHEMES, "line://", LineEndpoint)
    for count in 200, 500:
        snapshot = run(f"line://{count}", checkpoint=str(tmp_path / "state"))
        assert snapshot.counts["events"] == count
    assert snapshot.description()["weights"]["x"] == pytest.approx(2, abs=0.05)
    with pytest.raises(UsageError, match="only a source"):
        run("line://9", predictions="line://1")
    with pytest.raises(UsageError, match="--workers needs"):
        run_on(Threads, "line://9")
