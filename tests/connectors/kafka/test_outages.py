"""These tests stop their broker, so it is not the shared one."""

import contextlib
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kafka import TopicPartition

from streamreg_base.arrays import strings
from streamreg_base.errors import UsageError
from streamreg_connectors.kafka.settings import KafkaSettings
from streamreg_connectors.kafka.sink import HELD_BYTES, KafkaSink
from streamreg_connectors.sink import SinkUnavailableError
from tests.broker import Broker, eventually, free_port
from tests.connectors.kafka.reading import Reader, events, read


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("outages")) as broker:
        yield broker


def lines(start, stop):
    return strings([json.dumps(event) + "\n" for event in events(start, stop)], np.int64)


def deliver(sink, start, stop):
    sink.write(lines(start, stop))
    sink.flush()


def stored(broker, topic):
    return [json.loads(record.value)["n"] for record in broker.records(topic)]


def leader_of(broker, topic):
    with broker.admin() as admin:
        return admin.describe_topics([topic])[0]["partitions"][0]["leader_id"]


class Link:
    """Relays connections to a local port until it is cut."""

    def __init__(self, port):
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def cut(self):
        for own in self._sockets:
            with contextlib.suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)
            own.close()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                ends = self._sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)


def test_sources_and_sinks_wait_for_a_killed_broker(own, caplog):
    topic, output, cut_short, expired = own.topic(2), own.topic(), own.topic(), own.topic()
    own.produce(expired, events(0, 3))
    all_read = read(own.url(expired)).position
    own.produce(topic, events(0, 100))
    own.produce(cut_short, events(0, 2))
    log = next((own.folder / "data" / f"{cut_short}-0").glob("*.log"))
    size_on_disk = log.stat().st_size
    own.produce(cut_short, events(2, 5))
    beyond_the_cut = read(own.url(cut_short)).position
    unread_at_the_cut = read(own.url(cut_short), start="latest").position
    sink, stop = KafkaSink(own.url(output), KafkaSettings()), threading.Event()
    sink.open(None, stop)
    deliver(sink, 0, 10)
    with Reader(own.url(topic)) as running, ThreadPoolExecutor() as pool:
        running.until_rows(100).until(lambda: running.ready)
        own.kill()
        with log.open("r+b") as file:  # As when the power fails before the page cache is written.
            file.truncate(size_on_disk)
        running.until(lambda: not running.ready and running.measure("kafka_broker_reachable") == {(): 0})
        assert running.measure("kafka_lag_events") == {}
        writing = pool.submit(deliver, sink, 10, 20)
        with Reader(own.url(topic)) as starting:
            eventually(lambda: not sink.status().ready)
            assert not writing.done()
            assert not starting.ready
            own.start()
            own.produce(topic, events(100, 200))
            for reader in (running, starting):
                reader.until_rows(200).until(lambda reader=reader: reader.ready)
                assert sorted(reader.numbers) == list(range(200))
        writing.result(60)
    assert sink.status().ready
    sink.close()
    assert stored(own, output) == list(range(20))
    assert "reaching Kafka fails" in caplog.text

    # All that was read has expired, and its leader epoch with it. That is no gap.
    own.produce(expired, events(3, 5))
    with own.admin() as admin:
        admin.delete_records({TopicPartition(expired, 0): 3})
    assert read(own.url(expired), all_read).numbers == [3, 4]

    # The log has grown past the position again, so only the leader epoch shows that it is another log.
    own.produce(cut_short, events(5, 15))
    for position in (beyond_the_cut, unread_at_the_cut):
        with pytest.raises(UsageError, match=r"up to offset 5.*from offset 2 on.*--skip-gaps"):
            read(own.url(cut_short), position)
        assert read(own.url(cut_short), position, skip_gaps=True).numbers == list(range(5, 15))


def test_a_frozen_broker_is_noticed_and_a_repeated_batch_stored_once(own):
    topic = own.topic()
    impatient = ("socket_connection_setup_timeout_ms=700", "request_timeout_ms=700", "retry_backoff_ms=20")
    sink = KafkaSink(own.url(topic), KafkaSettings(kafka_option=impatient))
    sink.open(None, threading.Event())
    sink.write(lines(0, 5))
    with Reader(own.url(topic), kafka_option=impatient) as reader, ThreadPoolExecutor() as pool:
        reader.until_rows(5).until(lambda: reader.ready)
        own.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(own.process.pid, os.WUNTRACED)  # Until all its threads have stopped, it can still store a batch.
            writing = pool.submit(deliver, sink, 5, 10)
            eventually(lambda: not reader.ready and not sink.status().ready)
        finally:
            own.process.send_signal(signal.SIGCONT)
        writing.result(60)
        sink.write(lines(10, 11))
        reader.until_rows(11).until(lambda: reader.ready)
    sink.close()
    assert reader.numbers == stored(own, topic) == list(range(11))


def test_a_change_of_leader(own, tmp_path):
    with own.peer(tmp_path) as peer:
        topic = own.topic(replicas=[[1, 2], [2, 1]])
        quiet = own.topic(replicas=[[1, 2]])
        own.produce(quiet, events(0, 3))
        sink = KafkaSink(own.url(topic), KafkaSettings())
        sink.open(None, threading.Event())

        def write(start, stop):
            for n in range(start, stop, 10):
                deliver(sink, n, n + 10)

        # The only broker that this reader is given is the one that will die.
        with Reader(peer.url(topic)) as reader:
            write(0, 100)
            reader.until_rows(100)
            with own.admin() as admin:
                admin.alter_partition_reassignments({TopicPartition(topic, 0): [2, 1]})
                admin.elect_leaders(0, {topic: [0]})
            eventually(lambda: leader_of(own, topic) == 2)
            write(100, 200)
            reader.until_rows(200)
            # Chosen in a leader epoch that gets no records, and that the next leader so never hears of.
            with own.admin() as admin:
                admin.alter_partition_reassignments({TopicPartition(quiet, 0): [2, 1]})
                admin.elect_leaders(0, {quiet: [0]})
            eventually(lambda: leader_of(own, quiet) == 2)
            unread = read(own.url(quiet), start="latest").position
            peer.kill()
            write(200, 300)
            reader.until_rows(300).until(lambda: reader.ready)
        sink.close()
    assert leader_of(own, topic) == 1
    assert sorted(reader.numbers) == list(range(300))
    assert read(own.url(topic), reader.position).rows == []
    own.produce(quiet, events(3, 5))
    assert read(own.url(quiet), unread).numbers == [3, 4]


def test_a_leader_that_is_cut_off_from_its_cluster_is_left(tmp_path):
    """It goes on answering, as the leader of a log that no longer grows."""
    own = Broker(tmp_path / "own")
    link, peer = Link(own.controller_port), own.peer(tmp_path / "peer")
    own.properties["advertised.listeners"] = f"PLAINTEXT://{own.address},CONTROLLER://127.0.0.1:{link.port}"
    peer.properties["controller.quorum.voters"] = f"1@127.0.0.1:{link.port}"
    with own, peer:
        topic = own.topic(replicas=[[2, 1]])
        sink = KafkaSink(peer.url(topic), KafkaSettings(kafka_option=("request_timeout_ms=1000",)))
        sink.open(None, stop := threading.Event())
        deliver(sink, 0, 5)
        with Reader(peer.url(topic)) as reader, ThreadPoolExecutor() as pool:
            reader.until_rows(5)
            link.cut()
            eventually(lambda: leader_of(own, topic) == 1)
            own.produce(topic, events(5, 10))
            writing = pool.submit(deliver, sink, 10, 15)
            try:
                assert reader.until_rows(15).numbers == list(range(15))
                writing.result(60)
            finally:
                stop.set()
        sink.close()


def test_without_a_broker_a_sink_fills_and_blocks_until_the_job_stops():
    url = f"kafka://127.0.0.1:{free_port()}/events"
    with Reader(url, group="group") as reader:
        sink = KafkaSink(url, KafkaSettings())
        sink.open(None, reader.stop)
        threading.Timer(0.5, reader.stop.set).start()
        piece, taken = lines(0, 10_000), 0
        with pytest.raises(SinkUnavailableError, match='topic "events"'):
            while taken < 100 * HELD_BYTES:
                sink.write(piece)
                taken += piece.nbytes
        assert taken <= HELD_BYTES + piece.nbytes
        with pytest.raises(SinkUnavailableError):
            sink.flush()
        sink.close()
    assert (reader.error, reader.positions) == (None, [])
