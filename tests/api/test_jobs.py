import contextlib
import copy
import os
import queue
import signal
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamreg
from tests.api.events import stream, taught
from tests.commands import read_lines, wait_for

EVENTS, LABELS = stream(streamreg.LinearRegression, 100)
ROWS = [x | {"y": y} for x, y in zip(EVENTS, LABELS, strict=True)]


class Table(streamreg.Source):
    def __init__(self, rows):
        self.rows, self.committed = rows, None

    def chunks(self, position, reading, stop):
        for start in range(position.get("row", 0), len(self.rows), 7):
            part = self.rows[start : start + 7]
            yield streamreg.chunk_of(part, {"row": start + len(part)}, reading, start + 1)

    def commit(self, position):
        self.committed = position


def reusing(rows):
    event = {}
    for row in rows:
        event.update(row)
        yield event


@pytest.mark.parametrize("source", [list, iter, reusing, Table, pd.DataFrame, pl.DataFrame])
def test_a_job_equals_calls(source):
    stop = threading.Event()
    summary, model = streamreg.run(source(ROWS), target="y", stop=stop, batch_size=16)
    assert (summary["events"], stop.is_set()) == (100, False)
    assert model.weights == pytest.approx(taught(streamreg.LinearRegression(), EVENTS, LABELS).weights, rel=1e-9)


def test_a_generator_may_refill_the_parts_of_one_dict():
    def events():
        event = {"user": {}, "tags": [], "vector": np.empty(1)}
        for row in range(60):
            event["y"] = event["user"]["age"] = row
            event["tags"][:], event["vector"][0] = [f"t{row % 3}"], row % 7
            yield event

    refilled, fresh = (streamreg.run(own, target="y").model for own in (events(), list(map(copy.deepcopy, events()))))
    assert refilled.weights == fresh.weights


def test_more_events_than_can_wait():
    summary, model = streamreg.run(({"a": i % 2, "y": i % 2 == 1} for i in range(20_000)), target="y", model="logistic")
    assert summary["events"] == 20_000
    assert model.predict_one({"a": 1}) is True


def test_a_source_resumes_from_its_position(tmp_path):
    streamreg.run(Table(ROWS[:45]), target="y", checkpoint=tmp_path)
    summary, model = streamreg.run(table := Table(ROWS), target="y", checkpoint=tmp_path)
    assert (summary["events"], table.committed) == (100, {"row": 100})
    assert model.weights == streamreg.run(ROWS, target="y").model.weights
    model.learn_one(EVENTS[0], 1.0)
    model.save(tmp_path)
    assert streamreg.run(Table(ROWS), target="y", checkpoint=tmp_path).summary["events"] == 101


def test_an_iterable_has_no_position(tmp_path):
    streamreg.run(ROWS[:45], target="y", checkpoint=tmp_path)
    assert streamreg.run(ROWS[45:], target="y", checkpoint=tmp_path).summary["events"] == 100


def test_a_bad_event_is_set_aside(tmp_path):
    rows = [*ROWS[:5], {"a": 1, "y": "much"}, "no dict", *ROWS[5:]]
    summary, _ = streamreg.run(rows, target="y", dead_letter=tmp_path / "bad.jsonl")
    assert (summary["events"], summary["rejected"]) == (100, 2)
    first = read_lines(tmp_path / "bad.jsonl")[0]
    assert (first["item"], first["event"]) == (6, '{"a":1,"y":"much"}')


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_waiting_iterable_is_learned_at_once_and_can_be_stopped(tmp_path, interrupt):
    waiting, stop, out = queue.Queue(), threading.Event(), tmp_path / "out.jsonl"
    for row in ROWS:
        waiting.put(row)

    def end():
        wait_for(lambda: out.exists() and out.read_text().count("\n") == 100)
        os.kill(os.getpid(), signal.SIGINT) if interrupt else stop.set()

    def run():
        return streamreg.run(
            iter(waiting.get, None), target="y", stop=stop, predictions=out, checkpoint=tmp_path / "state"
        )

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=end, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt) if interrupt else contextlib.nullcontext():
            run()
    finally:
        signal.signal(signal.SIGINT, previous)
        waiting.put(None)
    assert streamreg.load(tmp_path / "state").events == 100


def test_an_iterable_that_fails_keeps_what_came_before(tmp_path):
    def failing():
        yield from ROWS
        raise OSError("the line is down")

    with pytest.raises(OSError, match="the line is down"):
        streamreg.run(failing(), target="y", checkpoint=tmp_path / "run")
    assert streamreg.load(tmp_path / "run").events == 100
    with pytest.raises(OSError, match="the line is down"):
        streamreg.fit(failing(), target="y", checkpoint=tmp_path / "fit")
    assert not list((tmp_path / "fit").glob("*.safetensors"))


def test_fit_is_least_squares_and_learning_goes_on():
    x = np.random.default_rng(0).normal(size=(50, 3))
    frame = pd.DataFrame(x, columns=["a", "b", "y"])
    summary, model = streamreg.fit(frame, target="y")
    a, b, intercept = np.linalg.lstsq(np.column_stack([x[:, :2], np.ones(50)]), x[:, 2])[0]
    assert summary["weights"] == model.weights == pytest.approx({"a": a, "b": b})
    assert model.intercept == pytest.approx(intercept)
    model.learn_many(frame, frame["y"])
    assert (model.events, set(model.weights)) == (100, {"a", "b"})
    assert streamreg.fit(frame.assign(y=x[:, 2] > 0), target="y", model="logistic").model.labels == (False, True)


def test_the_challenger_that_serves_predicts():
    options = {"target": "y", "optimizer": "sgd", "step_size": 1e-9, "challenger": "better:optimizer=auto"}
    _, model = streamreg.run(ROWS * 100, auto_promote=True, **options)
    plain = streamreg.run(ROWS * 100, target="y").model
    for each in (model, plain):
        taught(each, EVENTS, LABELS)
    assert model.predict_one(EVENTS[0]) == pytest.approx(plain.predict_one(EVENTS[0]))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (ROWS, {"targte": "y"}, 'did you mean "target"'),
        (ROWS, {"target": "y", "batch_size": "x"}, "^batch_size is"),
        (ROWS, {"target": "price"}, "no event has"),
        (5, {"target": "y"}, "give a path"),
    ],
)
def test_a_wrong_job_is_refused(source, options, message):
    with pytest.raises(streamreg.UsageError, match=message):
        streamreg.run(source, **options)
