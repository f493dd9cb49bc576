import json
import threading
import time
import uuid
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg.job.replay import replay
from streamreg_base.errors import UsageError
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.kafka.settings import KafkaSettings


def replayed(broker, path, rate=None, stop=None, topic=None, **files):
    topic = topic or uuid.uuid4().hex
    count = replay(
        str(path), broker.url(topic), rate, FileSettings(**files), KafkaSettings(), stop or threading.Event()
    )
    records = broker.records(topic)
    assert count == len(records)
    return records


def test_a_table_keeps_its_spelling_and_loses_only_bad_rows(broker, tmp_path, caplog):
    (tmp_path / "a.csv").write_text('id,x,city\n007,1.50,"a ""b"""\n1,2,3,4\n12345678901234567890123,,Köln\n')
    assert [record.value.decode() for record in replayed(broker, tmp_path / "a.csv")] == [
        '{"id":"007","x":1.50,"city":"a \\"b\\""}',
        '{"id":12345678901234567890123,"city":"Köln"}',
    ]
    assert "a.csv line 3 is left out" in caplog.text


def test_json_lines_are_sent_as_they_are(broker, tmp_path):
    lines = [b'{"a": {"b": [1, 2]}, "c": 1.10}', b'{"d": NaN}']
    (tmp_path / "a.jsonl").write_bytes(b"\r\n".join(lines))
    assert [record.value for record in replayed(broker, tmp_path / "a.jsonl")] == lines


def test_parquet_keeps_its_types(broker, tmp_path):
    columns = {"zip": ["123"], "x": [float("inf")], "tags": [["a"]], "at": [datetime(2026, 1, 2, tzinfo=UTC)], "n": [1]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    (record,) = replayed(broker, tmp_path / "a.parquet")
    expected = {"zip": "123", "x": "inf", "tags": ["a"], "at": "2026-01-02 00:00:00.000000Z", "n": 1}
    assert json.loads(record.value) == expected


def test_sparse_features_become_fields(broker, tmp_path):
    (tmp_path / "a.svm").write_text("1 3:0.5 7:2\n")
    (record,) = replayed(broker, tmp_path / "a.svm", format="libsvm")
    assert json.loads(record.value) == {"label": 1, "3": 0.5, "7": 2}


def test_no_event_is_sent_before_the_rate_allows(broker, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n' * 200)
    began = time.time()
    records = replayed(broker, tmp_path / "a.jsonl", rate=400, topic=broker.topic())
    assert len(records) == 200
    assert all(record.timestamp / 1000 > began + record.offset / 400 - 0.002 for record in records)


def test_stops_when_told(broker, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n' * 200)
    stop = threading.Event()
    threading.Timer(0.5, stop.set).start()
    assert len(replayed(broker, tmp_path / "a.jsonl", rate=0.001, stop=stop, topic=broker.topic())) <= 1


def test_an_event_too_large_for_the_topic_is_not_cut(broker, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "x" * 3000}))
    with pytest.raises(UsageError, match=r"max\.message\.bytes"):
        replayed(broker, tmp_path / "a.jsonl", topic=broker.topic(configs={"max.message.bytes": "2000"}))


@pytest.mark.parametrize("rate", [0, -1, float("nan")])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(UsageError, match="--rate"):
        replay("a.csv", "kafka://127.0.0.1:1/t", rate, FileSettings(), KafkaSettings(), threading.Event())
