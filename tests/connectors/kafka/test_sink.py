import contextlib
import json
import threading
import uuid

import numpy as np
import pytest
from kafka.record import MemoryRecords

from streamreg_base.arrays import strings
from streamreg_base.errors import UsageError
from streamreg_connectors.kafka.compression import CODECS
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.kafka.sink import KafkaSink
from tests.connectors.kafka.reading import read


def write(url, records, stopping=False, **settings):
    stop = threading.Event()
    with contextlib.closing(KafkaSink(url, KafkaSettings(**settings))) as sink:
        sink.open(None, stop)
        if stopping:
            stop.set()
        lines = strings(["not written\n", *(json.dumps(record) + "\n" for record in records)], np.int64)
        sink.write(lines[1:1])
        sink.write(lines[1:])
        assert sink.flush() == {}
        return sink.status()


def values(broker, topic):
    return [json.loads(record.value) for record in broker.records(topic)]


def test_makes_the_topic_and_keeps_the_order_even_when_stopping(broker):
    topic, records = uuid.uuid4().hex, [{"n": n, "pad": "é" * (n % 70)} for n in range(12_000)]
    write(broker.url(topic), records, stopping=True)
    assert values(broker, topic) == records


def test_spreads_batches_over_partitions(broker):
    topic = broker.topic(3)
    write(broker.url(topic), [{"n": n} for n in range(900)], kafka_option=("batch_size=1000",))
    assert {record.partition for record in broker.records(topic)} == {0, 1, 2}
    assert sorted(value["n"] for value in values(broker, topic)) == list(range(900))


@pytest.mark.parametrize("codec", CODECS)
def test_the_broker_takes_each_codec(broker, codec):
    topic = broker.topic()
    write(broker.url(topic), [{"n": n} for n in range(9000)], kafka_option=(f"compression_type={codec}",))
    assert read(broker.url(topic)).numbers == list(range(9000))
    log = next((broker.folder / "data" / f"{topic}-0").glob("*.log")).read_bytes()
    assert MemoryRecords(log).next_batch().compression_type == CODECS.index(codec)


def test_a_record_too_large_for_the_topic_is_cut_and_keeps_its_position(broker):
    topic = broker.topic(configs={"max.message.bytes": "2000"})
    records = [{"offset": n, "raw": "x" * (50_000 if n == 70 else 50)} for n in range(100)]
    status = write(broker.url(topic), records)
    stored = values(broker, topic)
    assert stored.pop(70) == {"offset": 70, "raw": "x" * 1562, "truncated": True}
    assert stored == records[:70] + records[71:]
    assert [measure.value for measure in status.measures if "truncations" in measure.name] == [5]


def test_a_compacted_topic_is_refused(broker):
    with pytest.raises(UsageError, match="not compacted"):
        write(broker.url(broker.topic(configs={"cleanup.policy": "compact"})), [{"n": 1}])


def test_several_topics_are_refused():
    with pytest.raises(UsageError, match="write to one"):
        KafkaSink("kafka://127.0.0.1:1/a,b", KafkaSettings())
