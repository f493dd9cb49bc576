import json
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from kafka import TopicPartition
from kafka.record import MemoryRecords

from streamreg_base.errors import UsageError
from streamreg_connectors.kafka import partition
from streamreg_connectors.kafka.compression import CODECS
from streamreg_connectors.source import Reading
from tests.broker import eventually, jars
from tests.connectors.kafka.reading import Reader, events, read

SMALL_FETCHES = ("max_partition_fetch_bytes=20000",)


def places(rows):
    return sorted((row.topic, row.partition, row.offset) for row in rows)


def grow(broker, topic, partitions):
    with broker.admin() as admin:
        admin.create_partitions({topic: partitions})
        eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == partitions)


def log_of(broker, topic):
    return next((broker.folder / "data" / f"{topic}-0").glob("*.log"))


def test_equals_kafka_pythons_consumer(broker):
    topic = broker.topic(3)
    broker.produce(topic, events(0, 3000))
    rows = sorted(read(broker.url(topic), kafka_option=SMALL_FETCHES).rows)
    assert len(rows) == 3000
    assert rows == [(topic, r.partition, r.offset, r.timestamp / 1000, r.value, None) for r in broker.records(topic)]


def test_resumes_from_any_chunk_of_several_topics(broker):
    topics = broker.topic(2), broker.topic(3)
    for topic in topics:
        broker.produce(topic, events(0, 300))
    whole = read(broker.url(*topics), batch_size=97)
    assert len(set(places(whole.rows))) == 600
    assert max(map(len, whole.batches)) == 97
    done = 0
    for batch, position in zip(whole.batches, whole.positions, strict=True):
        done += len(batch)
        assert places(read(broker.url(*topics), position).rows) == places(whole.rows[done:])


def test_a_position_keeps_other_topics_and_holds_no_address(broker):
    first, second = broker.topic(), broker.topic()
    broker.produce(first, events(0, 5))
    position = read(broker.url(second), read(broker.url(first)).position | {"a file": 3}).position
    assert position["a file"] == 3
    assert "127.0.0.1" not in json.dumps(position)
    broker.produce(first, events(5, 7))
    assert read(f"kafka://localhost:{broker.port}/{first}", position).numbers == [5, 6]


@pytest.mark.parametrize("held_bytes", [partition.HELD_BYTES, 400_000])
def test_catching_up_interleaves_partitions_by_time(broker, monkeypatch, held_bytes):
    monkeypatch.setattr(partition, "HELD_BYTES", held_bytes)
    topic, now = broker.topic(3), int(time.time() * 1000)
    # Unequal rates and sizes, so that fetching evenly would not keep time.
    for number, (step, padding) in enumerate([(1, 0), (7, 300), (50, 10)]):
        times = range(now, now + 4000, step)
        broker.produce(topic, [{"pad": "x" * padding}] * len(times), number, times)
    times = [row.timestamp for row in read(broker.url(topic), kafka_option=SMALL_FETCHES).rows]
    assert len(times) == 4000 + 572 + 80
    assert times == sorted(times)


def test_partitions_take_turns_when_their_batches_do_not_all_fit(broker, monkeypatch):
    monkeypatch.setattr(partition, "HELD_BYTES", 200_000)
    topic, now = broker.topic(8), int(time.time() * 1000)
    with broker.producer(compression_type="gzip", linger_ms=1000, batch_size=1 << 20) as producer:
        for turn in range(5):
            for number in range(8):
                value = json.dumps({"n": turn, "pad": "x" * 90_000}).encode()
                producer.send(topic, value, partition=number, timestamp_ms=now + turn)
            producer.flush()
    assert read(broker.url(topic)).numbers == [turn for turn in range(5) for _ in range(8)]


def test_a_timestamp_from_the_future_holds_nothing_back(broker):
    topic, now = broker.topic(2), int(time.time() * 1000)
    broker.produce(topic, events(0, 100), 0, [now + 3_000_000, *range(now + 1, now + 100)])
    broker.produce(topic, events(0, 100), 1, range(now, now + 100))
    numbers = read(broker.url(topic)).numbers
    assert numbers[2:] == sorted(numbers[2:])


def test_batches_larger_than_a_fetch_are_read_from_every_partition(broker):
    topic = broker.topic(3)
    broker.produce(topic, [{"n": n, "pad": "x" * 50_000} for n in range(12)])
    assert sorted(read(broker.url(topic), kafka_option=SMALL_FETCHES).numbers) == list(range(12))


def test_latest_is_pinned_by_the_first_chunk(broker):
    topic = broker.topic(2)
    broker.produce(topic, events(0, 10))
    with Reader(broker.url(topic), start="latest") as reader:
        reader.until(lambda: reader.positions)
    assert reader.rows == []
    broker.produce(topic, events(10, 14))
    assert sorted(read(broker.url(topic), reader.positions[0], start="latest").numbers) == [10, 11, 12, 13]


def test_starts_at_a_time_or_an_age(broker):
    topic, now = broker.topic(2), int(time.time())
    broker.produce(topic, events(0, 6), 0, [1000 * (now - 3600 * hours) for hours in range(6, 0, -1)])
    broker.produce(topic, events(6, 7), 1, [1000 * (now - 86_400)])
    moment = datetime.fromtimestamp(now - 3 * 3600, UTC).isoformat()
    assert read(broker.url(topic), start=moment).numbers == [3, 4, 5]
    assert read(broker.url(topic), start="150m").numbers == [4, 5]


def test_until_end_leaves_what_comes_later(broker):
    topic = broker.topic()
    broker.produce(topic, events(0, 5))
    reader = Reader(broker.url(topic), until_end=True)
    chunks = reader.source.chunks({}, Reading(), reader.stop)
    next(chunks)
    assert reader.source.status().progress == 0
    broker.produce(topic, events(5, 9))
    assert sum(len(chunk.decode()) for chunk in chunks) == 5
    assert reader.source.status().progress == 1
    reader.source.close()


def test_shares_are_disjoint_and_take_in_new_partitions(broker):
    topic = broker.topic(3)
    broker.produce(topic, events(0, 6))
    url = broker.url(topic)
    with Reader(url, share=(0, 2), start="latest") as even, Reader(url, share=(1, 2), start="latest") as odd:
        eventually(lambda: even.positions and odd.positions)
        grow(broker, topic, 6)
        broker.produce(topic, events(6, 18))
        eventually(lambda: len(even.rows) + len(odd.rows) >= 12)
    assert sorted(even.numbers) == list(range(6, 18, 2))
    assert sorted(odd.numbers) == list(range(7, 18, 2))
    assert not even.position.keys() & odd.position.keys()
    broker.produce(topic, events(18, 24))
    thirds = [read(url, even.position | odd.position, share=(index, 3)) for index in range(3)]
    assert [sorted(third.numbers) for third in thirds] == [[18, 21], [19, 22], [20, 23]]
    assert [len(third.position) for third in thirds] == [2, 2, 2]


def test_the_group_is_told_the_offsets_but_never_asked(broker):
    topic = broker.topic()
    broker.produce(topic, events(0, 10))
    with Reader(broker.url(topic), group=topic, batch_size=4) as reader:
        reader.until_rows(10)
        assert broker.committed(topic, topic) is None
        reader.source.commit(reader.positions[1])
        eventually(lambda: broker.committed(topic, topic) == 4)
        reader.source.commit(reader.position)
    assert broker.committed(topic, topic) == 10
    assert read(broker.url(topic), group=topic).numbers == list(range(10))


def test_lag_is_measured_while_the_reader_is_held_up(broker):
    topic = broker.topic(2)
    broker.produce(topic, events(0, 1), 0, [int(time.time() - 600) * 1000])
    reader = Reader(broker.url(topic))
    assert not reader.ready
    chunks = reader.source.chunks({}, Reading(), reader.stop)
    while not len(next(chunks).decode()):
        pass
    broker.produce(topic, events(0, 7), 1)
    lags = {(("topic", topic), ("partition", "0")): 0, (("topic", topic), ("partition", "1")): 7}
    eventually(lambda: reader.measure("kafka_lag_events") == lags)
    assert 600 <= reader.measure("kafka_newest_event_age_seconds")[()] < 700
    assert reader.measure("kafka_broker_reachable") == {(): 1}
    assert reader.ready
    assert reader.source.status().behind
    unread = 7
    while unread:
        unread -= len(next(chunks).decode())
    assert not reader.source.status().behind
    chunks.close()
    reader.source.close()


def test_aborted_and_open_transactions_are_not_read(broker):
    topic = broker.topic()
    with broker.producer(transactional_id=topic) as one, broker.producer(transactional_id=f"{topic}-2") as other:

        def send(producer, *numbers):
            for n in numbers:
                producer.send(topic, json.dumps({"n": n}).encode()).get()

        for producer in (one, other):
            producer.init_transactions()
            producer.begin_transaction()
        send(one, -1)
        send(other, 0)
        send(one, -2, -3)
        one.abort_transaction()
        one.begin_transaction()
        send(one, 1)
        send(other, 2)
        one.commit_transaction()
        other.commit_transaction()
        one.begin_transaction()
        send(one, -4)
        eventually(lambda: len(broker.records(topic)) == 3)
        whole = read(broker.url(topic), batch_size=1, kafka_option=("max_partition_fetch_bytes=1",))
        assert whole.numbers == read(broker.url(topic)).numbers == [0, 1, 2]
        one.abort_transaction()
    broker.produce(topic, events(3, 4))
    eventually(lambda: len(broker.records(topic)) == 4)
    assert read(broker.url(topic), whole.position).numbers == [3]
    assert len(read(broker.url(topic), kafka_option=("isolation_level=read_uncommitted",)).rows) == 8


def test_a_compacted_topic(broker):
    configs = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = broker.topic(configs=configs)
    broker.produce(topic, events(0, 600), keys=[b"%d" % (n if n % 50 == 0 else -1) for n in range(600)])
    before = read(broker.url(topic), batch_size=120)

    def compacted():
        broker.produce(topic, events(600, 601), keys=[b"rolls the segment"])
        return sum(record.offset < 600 for record in broker.records(topic)) == 13

    eventually(compacted)
    kept = [*range(0, 600, 50), 599]
    assert [n for n in read(broker.url(topic)).numbers if n < 600] == kept
    resumed = read(broker.url(topic), before.positions[1])
    assert [row.offset for row in resumed.rows if row.offset < 600] == [n for n in kept if n >= len(before.batches[1])]


def test_tombstones_and_garbage_are_rejected_and_their_neighbours_read(broker):
    topic = broker.topic()
    bad = [None, b"", b"\xff\x00\r", b"[1]", b'{"n": 1}\n{"n": 2}', b'{"n": ', b"null"]
    broker.produce(topic, [value for n, garbage in enumerate(bad) for value in (garbage, b'{\n "n": %d\n}' % n)])
    reader = read(broker.url(topic))
    assert [row.raw for row in reader.rows if row.fault] == [value or b"" for value in bad]
    assert reader.rows[0].fault == "tombstone"
    cells = [cell for batch in reader.batches if len(batch) for cell in batch.columns["n"].to_pylist()]
    assert [float(cell) for cell in cells[1::2]] == list(range(len(bad)))


def test_records_from_the_java_producer_in_each_codec(broker, tmp_path):
    topic, lines = broker.topic(), [json.dumps({"n": n, "word": "é" * (n % 90)}) for n in range(1500)]
    (tmp_path / "events").write_text("\n".join(lines))
    java = ["java", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars()}/*"]
    program = Path(__file__).with_name("Produce.java")
    subprocess.run([*java, program, broker.address, tmp_path / "events", topic, *CODECS], check=True)
    assert [row.raw.decode() for row in read(broker.url(topic)).rows] == lines * len(CODECS)
    log = log_of(broker, topic).read_bytes()
    assert {batch.compression_type for batch in iter(MemoryRecords(log).next_batch, None)} == set(range(len(CODECS)))


def test_a_missing_topic_is_named(broker):
    with pytest.raises(UsageError, match='no topic "typo"'):
        read(broker.url(broker.topic(), "typo"))


def test_expired_offsets_stop_the_job_unless_skipped(broker):
    topic = broker.topic()
    broker.produce(topic, events(0, 3))
    position = read(broker.url(topic)).position
    broker.produce(topic, events(3, 10))
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 8})
    with pytest.raises(UsageError, match=f'partition 0 of topic "{topic}": offsets 3 to 7 expired.*--skip-gaps'):
        read(broker.url(topic), position)
    skipping = read(broker.url(topic), position, skip_gaps=True)
    assert skipping.numbers == read(broker.url(topic)).numbers == [8, 9]
    assert skipping.measure("kafka_gaps_skipped_total") == {(): 1}


def test_events_that_expired_from_a_partition_added_since_the_start_are_a_gap(broker):
    topic = broker.topic()
    position = read(broker.url(topic)).position
    grow(broker, topic, 2)
    broker.produce(topic, events(0, 10), 1)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 1): 8})
    with pytest.raises(UsageError, match=f'partition 1 of topic "{topic}": offsets 0 to 7 expired'):
        read(broker.url(topic), position)
    assert read(broker.url(topic), position, skip_gaps=True).numbers == [8, 9]


def test_a_share_that_begins_late_keeps_to_the_start(broker):
    topic = broker.topic(2)
    broker.produce(topic, events(0, 4))
    early = read(broker.url(topic), share=(0, 2), start="latest").position
    assert read(broker.url(topic), early, share=(1, 2), start="latest").rows == []


@pytest.mark.parametrize("until_end", [False, True])
def test_a_position_past_the_end_of_the_log_is_a_gap(broker, until_end):
    topic = broker.topic()
    broker.produce(topic, events(0, 3))
    position = {name: entry | {"offset": 5} for name, entry in read(broker.url(topic)).position.items()}
    with (
        pytest.raises(UsageError, match=r"up to offset 5.*from offset 3 on.*--skip-gaps"),
        Reader(broker.url(topic), position, until_end=until_end) as reader,
    ):
        reader.until_rows(1)


def test_a_batch_damaged_on_the_brokers_disk_is_a_gap(broker):
    topic = broker.topic()
    for n in range(3):
        broker.produce(topic, events(n, n + 1))
    with log_of(broker, topic).open("r+b") as log:
        log.seek(log.read().index(b'{"n": 1}'))
        log.write(b'{"n": 7}')
    options = {"kafka_option": ("retry_backoff_ms=10",)}
    with pytest.raises(UsageError, match=r"batch at offset 1 fails its checksum.*--skip-gaps"):
        read(broker.url(topic), **options)
    assert read(broker.url(topic), skip_gaps=True, **options).numbers == [0, 2]


@pytest.mark.parametrize("fetch_bytes", [1, 1 << 20])
@pytest.mark.parametrize("base_offset", [0, 3, 4, 7, 9, 12, 1 << 40])
def test_a_batch_whose_base_offset_is_damaged_is_a_gap(broker, base_offset, fetch_bytes):
    """No checksum covers it, and the broker trusts it: a batch that claims too low an offset is never served."""
    topic = broker.topic()
    with broker.producer(linger_ms=10_000) as producer:
        for n in range(10, 30):
            producer.send(topic, b'{"n": %d}' % n)
            if n % 4 == 1:
                producer.flush()
    just_before = read(broker.url(topic), batch_size=8).positions[1]
    with log_of(broker, topic).open("r+b") as log:
        log.seek(len(log.read()) // 5 * 2)
        assert int.from_bytes(log.read(8)) == 8
        log.seek(-8, 1)
        log.write(base_offset.to_bytes(8))
    options = {"kafka_option": ("retry_backoff_ms=10", f"max_partition_fetch_bytes={fetch_bytes}")}
    for position in ({}, just_before):
        with pytest.raises(UsageError, match=r"batch at offset 8 has a base offset.*--skip-gaps"):
            read(broker.url(topic), position, **options)
    if fetch_bytes > 1 and base_offset != 12:  # Two batches that claim one offset cannot be told apart.
        skipping = read(broker.url(topic), skip_gaps=True, **options)
        assert skipping.numbers == [*range(10, 18), *range(22, 30)]
        assert skipping.measure("kafka_gaps_skipped_total") == {(): 1}


def test_a_damaged_last_batch_is_one_gap(broker):
    topic = broker.topic()
    with broker.producer(linger_ms=10_000) as producer:
        for n in range(20):
            producer.send(topic, b'{"n": %d}' % n)
        producer.flush()
    with log_of(broker, topic).open("r+b") as log:
        log.seek(log.read().index(b'{"n": 1}'))
        log.write(b'{"n": 7}')
    skipping = read(broker.url(topic), skip_gaps=True, kafka_option=("retry_backoff_ms=10",))
    assert (skipping.rows, skipping.measure("kafka_gaps_skipped_total")) == ([], {(): 1})


def test_a_partition_that_has_events_but_sends_none_is_an_outage(broker, caplog):
    topic = broker.topic()
    broker.produce(topic, events(0, 1))
    second_batch = log_of(broker, topic).stat().st_size
    broker.produce(topic, events(1, 2))
    with log_of(broker, topic).open("r+b", buffering=0) as log:
        log.seek(second_batch + 9)
        log.write(b"\x01")  # Its length now reaches past the file's end, so the broker takes it for half written.
        with Reader(broker.url(topic)) as reader:
            reader.until_rows(1)
            eventually(lambda: "sends nothing from offset 1 on, though its log goes on to 2" in caplog.text)
            assert not reader.ready
            log.seek(second_batch + 9)
            log.write(b"\x00")
            assert reader.until_rows(2).until(lambda: reader.ready).numbers == [0, 1]


def test_a_share_that_has_gone_on_to_a_topic_made_again_does_not_begin_it_twice(broker):
    topic = broker.topic(2)
    old = read(broker.url(topic)).position
    with broker.admin() as admin:
        admin.delete_topics([topic])
        eventually(lambda: topic not in admin.list_topics())
    broker.produce(broker.topic(2, topic), events(0, 4))
    ahead = read(broker.url(topic), old, share=(0, 2), skip_gaps=True)
    assert ahead.numbers == [0, 2]
    assert read(broker.url(topic), old | ahead.position, skip_gaps=True).numbers == [1, 3]


def test_a_topic_made_again_stops_the_job_unless_skipped(broker):
    topic = broker.topic(2)
    url, refusal = broker.url(topic), f'"{topic}" was deleted and made again.*--skip-gaps'
    broker.produce(topic, events(0, 4))
    with Reader(url) as strict, Reader(url, skip_gaps=True) as skipping:
        strict.until_rows(4)
        skipping.until_rows(4)
        with broker.admin() as admin:
            admin.delete_topics([topic])
        eventually(lambda: not strict.ready)
        # Longer than the old one, so that the old offsets are in range.
        broker.produce(broker.topic(1, topic), events(4, 14))
        with pytest.raises(UsageError, match=refusal):
            strict.until_rows(5)
        assert sorted(skipping.until_rows(14).numbers) == list(range(14))
    assert len(strict.rows) == 4
    with pytest.raises(UsageError, match=refusal):
        read(url, strict.position)
    resumed = read(url, strict.position, skip_gaps=True, start="latest")
    assert resumed.numbers == list(range(4, 14))
    assert resumed.position == skipping.position
