"""Topics as people have them give the model of a flat, clean file."""

import json
import math
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kafka.partitioner.default import murmur2

import streamreg
from streamreg_base.errors import UsageError
from tests.commands import streamreg as command
from tests.docs.reference import ROOT
from tests.streams import accounted

START, COUNT = 1_735_689_600, 300
MODEL = {"model": "logistic", "target": "clicked", "classes": ["0", "1"], "id": "view", "time": "at"}


def impressions():
    """The ids are too long for a float to tell apart."""
    rng, found = np.random.default_rng(0), []
    for number, price in enumerate(rng.integers(1, 50, COUNT).tolist()):
        event = {"view": 2**60 + number, "at": START + 10 * number, "site": f"s{rng.integers(3)}", "price": price}
        found.append((event, int(rng.random() < 5 / (5 + price))))
    return found


def flat(event, **more):
    return event | {"size": math.log(event["price"])} | more


def theta(model):
    return {"": model.intercept, **model.weights}


def with_late_labels(labelled):
    """The clean file: each event is followed by its label, if it has one."""
    pairs = (
        (flat(event), {"view": event["view"], "at": event["at"] + 1, "clicked": label}) for event, label in labelled
    )
    return [record for pair in pairs for record in pair if record.get("clicked", 0) is not None]


def test_an_enveloped_mixed_topic_with_repeats_and_a_topic_of_bare_clicks(broker, tmp_path):
    activity, clicks, scores, records = broker.topic(), broker.topic(), broker.topic(3), []
    for number, (event, _) in enumerate(impressions()):
        records += [{"type": "impression", "data": event}] * (1 + (number % 10 == 0))
        records += [{"type": "search", "data": {"words": "shoes", "price": "any"}}, {"type": "ping"}][: number % 3]
    broker.produce(activity, records)
    bare = [{"impression_id": event["view"], "at": event["at"] + 1} for event, label in impressions() if label]
    broker.produce(clicks, bare)
    (tmp_path / "job.toml").write_text(f"""
        source = "{broker.url(activity)}"
        unwrap = "data"
        where = "type = 'impression'"
        derive = ["size=ln(price)"]
        unique = ["view"]
        labels = "{broker.url(clicks)}"
        labels_derive = ["view=impression_id", "clicked=1"]
        expired_label = 0
        hold_for = "5s"
        predictions = "{broker.url(scores)}"
        checkpoint = "state"
        until_end = true
        {chr(10).join(f"{name} = {json.dumps(value)}" for name, value in MODEL.items())}
    """)
    summary = json.loads(command("run", "--config", "job.toml", "--json", cwd=tmp_path).stdout)
    clean = with_late_labels((event, label or None) for event, label in impressions())
    expected = streamreg.run(clean, expired_label=0, hold_for="5s", **MODEL)
    assert theta(streamreg.load(tmp_path / "state")) == theta(expected.model)
    assert (summary["events"], summary["rejected"]) == (expected.summary["events"], 0)
    assert summary["events"] + summary["join"]["held_events"] == COUNT
    assert (summary["filtered"], summary["repeats"], summary["lines"]) == (300, 30, len(records) + len(bare))
    assert accounted(summary) == summary["lines"]
    written = broker.records(scores)
    assert sorted(int(record.key) for record in written) == [event["view"] for event, _ in impressions()]
    assert all(record.key.decode() == json.loads(record.value)["id"] for record in written)
    assert all(record.partition == (murmur2(record.key) & 0x7FFFFFFF) % 3 for record in written)


@pytest.mark.parametrize("as_labels", [False, True])
def test_a_debezium_stream_in_which_an_update_brings_the_label(broker, tmp_path, as_labels):
    def change(op, before, after):
        source = {"table": "views", "lsn": len(records)}
        return {"schema": {"type": "struct"}, "payload": {"op": op, "before": before, "after": after, "source": source}}

    topic, records = broker.topic(), []
    for event, label in impressions():
        created, updated = event | {"clicked": None}, event | {"clicked": label, "at": event["at"] + 1}
        records += [change("c", None, created), change("u", created, updated)]
        records += [change("d", updated, None)] * (event["view"] % 10 == 0)
    broker.produce(topic, records)
    options = {"unwrap": "payload.after", "where": "payload.op <> 'd'", "derive": "size=ln(price)"}
    if as_labels:
        options |= {"where": "payload.op = 'c'", "labels": broker.url(topic), "group": topic}
        options |= {"labels_unwrap": "payload.after", "labels_where": "payload.op = 'u'"}
    summary, model = streamreg.run(broker.url(topic), until_end=True, checkpoint=tmp_path, **MODEL, **options)
    assert (summary["events"], summary["rejected"], summary["join"]["joined"]) == (COUNT, 0, COUNT)
    assert summary["read"] == len(records) * (1 + as_labels) == summary["filtered"] + 2 * COUNT
    assert theta(model) == theta(streamreg.run(with_late_labels(impressions()), **MODEL).model)


def test_the_debezium_recipe_learns_each_order_once_and_as_it_was_inserted(broker, tmp_path):
    recipe = re.search(r"Debezium.*?```toml\n(.*?)```", (ROOT / "docs/shaping.md").read_text(), re.DOTALL)[1]
    topic, changes, in_time = broker.topic(), [], 0
    for day, (event, label) in enumerate(impressions()):
        new = {"order_id": day, "price": event["price"], "status": "new", "returned": None}
        closed = new | {"status": ["kept", "returned"][label], "returned": label}
        is_late = day in range(0, COUNT - 40, 7)
        steps = [(0, "c", new), (1, "u", new | {"status": "sent"}), (40.5 if is_late else 2.5, "u", closed)]
        steps += [(60, "u", closed | {"status": "filed"}), (70, "d", None)]
        changes += [(day + age, {"payload": {"op": op, "after": after}}) for age, op, after in steps]
        changes.append((day + 70, None))
        in_time += not is_late
    changes.sort(key=lambda change: change[0])
    broker.produce(topic, [record and record | {"day": START + 86400 * day} for day, record in changes])
    options = tomllib.loads(recipe) | {"labels": broker.url(topic), "model": "logistic", "time": "day"}
    summary, model = streamreg.run(broker.url(topic), until_end=True, checkpoint=tmp_path, **options)
    assert (summary["events"], summary["rejected"]) == (in_time, 0)
    assert accounted(summary) == summary["lines"] == 2 * len(changes)
    assert model.weights.keys() == {"price", "status=new"}


def test_a_tombstone_is_rejected_if_the_condition_holds_for_it(broker, tmp_path):
    topic = broker.topic()
    broker.produce(topic, [{"x": 1, "y": 1}, None, b"{", None], keys=[b"a", b"a", b"b", b"b"])
    options = {"target": "y", "where": "_kafka.key = 'a'", "until_end": True, "checkpoint": tmp_path}
    summary = streamreg.run(broker.url(topic), **options).summary
    assert (summary["events"], summary["filtered"]) == (1, 1)
    assert summary["rejected_by_reason"] == {"tombstone": 1, "invalid_json": 1}


def test_binary_values_without_a_schema_are_told_the_options_for_one(broker, tmp_path):
    topic = broker.topic()
    broker.produce(topic, [b"\0\0\0\0\7\xff"] * 3)
    with pytest.raises(UsageError, match="for Avro or Protobuf give --schema-registry"):
        streamreg.run(broker.url(topic), target="y", until_end=True, checkpoint=tmp_path)


def test_flat_history_and_then_the_enveloped_topic_continue_one_model(broker, tmp_path):
    events, topic = [event | {"clicked": label} for event, label in impressions()], broker.topic()
    pd.DataFrame(events[:200]).to_parquet(tmp_path / "history.parquet")
    overlapping = [{name: value for name, value in event.items() if name != "view"} for event in events[150:]]
    keys = [str(event["view"]).encode() for event in events[150:]]
    broker.produce(topic, [{"type": "impression", "data": event} for event in overlapping], keys=keys)
    options = MODEL | {"unique": "view", "derive": ["size=ln(price)"], "checkpoint": tmp_path / "state"}
    streamreg.run(tmp_path / "history.parquet", **options)
    options |= {"unwrap": "data", "where": "type = 'impression'", "derive": ["size=ln(price)", "view=_kafka.key"]}
    summary, model = streamreg.run(broker.url(topic), until_end=True, **options)
    assert (summary["events"], summary["repeats"]) == (COUNT, 50)
    assert theta(model) == theta(streamreg.run(list(map(flat, events)), **MODEL).model)


def test_a_records_other_parts_are_columns_but_no_features_unless_named(broker, tmp_path):
    topic, keys = broker.topic(), [b"plain", "caf\u00e9".encode(), b"\0\0\0\n", b"\0\0\0\t", None, b"other"]
    with broker.producer() as producer:
        for number, key in enumerate(keys):
            headers = [("Source", b"first"), ("kind", b"test" if key == b"other" else b"real"), ("Source", b"web")]
            value = json.dumps({"x": number, "y": number}).encode()
            producer.send(topic, value, key, headers[: 2 + bool(number)], timestamp_ms=1000 * (START + 3600 * number))
    options = {"target": "y", "until_end": True, "where": "_kafka.headers.kind = 'real'", "time": "_kafka.timestamp"}
    options |= {"id": "_kafka.key", "unique": "_kafka.offset", "categorical": "_kafka.headers.source"}
    options |= {"derive": "hour=hour(_kafka.timestamp)", "predictions": tmp_path / "out", "checkpoint": tmp_path / "a"}
    summary, model = streamreg.run(broker.url(topic), **options)
    assert (summary["events"], summary["filtered"]) == (5, 1)
    assert model.weights.keys() == {"x", "hour", "_kafka.headers.source=first", "_kafka.headers.source=web"}
    assert model.weights["hour"] == pytest.approx(model.weights["x"])
    ids = [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()]
    assert ids == ["plain", "caf\u00e9", "0x0000000a", "0x00000009", None]
    with pytest.raises(UsageError, match=r'no "_kafka\.keys"'):
        streamreg.run(broker.url(topic), target="y", id="_kafka.keys", until_end=True, checkpoint=tmp_path / "b")


def test_the_guide(broker, tmp_path):
    text = (ROOT / "docs/guides/clicks.md").read_text().replace("localhost:9092", broker.address)
    blocks = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    (tmp_path / "sample.py").write_text(dict(blocks)["python"])
    (tmp_path / "clicks.toml").write_text(dict(blocks)["toml"])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    _, peeked, learned, predicted = (
        subprocess.run(
            ["sh", "-ec", block], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True
        )
        for kind, block in blocks
        if kind == "sh"
    )
    assert "are filtered" in peeked.stdout and "would stop" not in peeked.stdout
    assert "1,000 records of --labels read, 4 columns; 0 would be rejected" in peeked.stdout
    assert "2,500 filtered, 100 repeats" in learned.stdout
    weights = streamreg.load(tmp_path / "clicks-state").weights
    assert weights["log_price"] == pytest.approx(-1, abs=0.2)
    assert weights["device=phone"] - weights["device=desktop"] == pytest.approx(1, abs=0.3)
    assert json.loads(predicted.stdout)["probabilities"]["1"] == pytest.approx(0.65, abs=0.1)
    assert len({record.key for record in broker.records("scores")}) == 5000
