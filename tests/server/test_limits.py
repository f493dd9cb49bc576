import contextlib
import http.client
import json
import logging
import resource
import select
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.exceptions import HTTPException

from streamreg.server import app, connections, limits, predict
from streamreg.server.listener import listening
from streamreg.server.predict import answer
from streamreg.server.settings import ServerSettings
from streamreg.server.view import View
from tests.commands import daemon, wait_for
from tests.streams import make_events, run, write_csv, write_jsonl

POST = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
LARGE = b"{}".ljust(100_000)
STALLED = [b"", b"GET /met", POST % 1000 + b"["]


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    return run(write_csv(tmp_path_factory.mktemp("job") / "in.csv", make_events(100)))


class Client(contextlib.ExitStack):
    def __init__(self, port):
        super().__init__()
        self.port = port

    def send(self, data):
        """On a new connection, which stays open and is not read."""
        connection = self.enter_context(socket.create_connection(("127.0.0.1", self.port), timeout=60))
        connection.sendall(data)
        return connection

    def status(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, body)
            return connection.getresponse().status


@pytest.fixture
def client(snapshot, caplog):
    caplog.set_level(logging.INFO, "streamreg.server.listener")
    with listening(("127.0.0.1", 0), ServerSettings(), View(), endless=False) as show:
        show(snapshot)
        with Client(int(caplog.records[-1].args[0].rpartition(":")[2])) as client:
            yield client
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture
def gate(monkeypatch):
    """Holds back the answers to large requests until it is set."""
    gate = threading.Event()
    gate.entered = []

    def held(model, body, *more):
        if len(body) > limits.SMALL_BODY_BYTES:
            gate.entered.append(len(body))
            gate.wait(60)
        return answer(model, body, *more)

    monkeypatch.setattr(app, "answer", held)
    yield gate
    gate.set()


def bytes_until_closed(connection):
    count = 0
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(1 << 20):
            count += len(piece)
    return count


def test_more_connections_than_files_stop_neither_learning_nor_saving_nor_scrapes(tmp_path):
    stream = write_csv(tmp_path / "in.csv", make_events(100))
    arguments = ["--target", "y", "--follow", "--checkpoint", "state", "--checkpoint-every", "50ms"]

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    with daemon(tmp_path, "run", stream, *arguments, preexec_fn=few_files) as job:
        job.wait_until_learned(100)
        with Client(int(job.url.rpartition(":")[2])) as client:
            for data in STALLED * 150:
                client.send(data)
            write_csv(stream, make_events(50, seed=1), "a")
            job.wait_until_learned(150)
            wait_for(lambda: job.metric("checkpoint_unsaved_events") == 0)
            assert (job.metric("checkpoint_failures_total"), client.status("/healthz")) == (0, 200)
        job.stop()
    log = job.log.read_text()
    assert (log.count("limit of 64 connections"), "Too many open files" in log) == (1, False)


def test_idle_connections_give_way_to_a_request_at_work(client, gate, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 8)
    working = client.send(POST % len(LARGE) + LARGE)
    wait_for(lambda: gate.entered)
    idle = [client.send(b"") for _ in range(20)]
    assert bytes_until_closed(idle[0]) == 0
    gate.set()
    assert working.recv(12) == b"HTTP/1.1 200"


def test_a_client_that_stalls_is_dropped(client, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    assert [bytes_until_closed(stalled) for stalled in [client.send(data) for data in STALLED]] == [0, 0, 0]


def test_the_oldest_unread_answers_are_dropped(client, monkeypatch):
    size = 24 << 20  # Far more than the kernel buffers.
    monkeypatch.setattr(app, "answer", lambda *_: bytes(size))
    monkeypatch.setattr(limits, "MAX_BUFFERED_BYTES", size)
    dropped, drop = [], connections._Connection.drop
    monkeypatch.setattr(connections._Connection, "drop", lambda self: dropped.append(drop(self)))
    request = b"POST /predict HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}"
    older = client.send(request)
    select.select([older], [], [], 60)
    newer = client.send(request)
    wait_for(lambda: dropped)
    assert bytes_until_closed(older) < size < bytes_until_closed(newer)


def test_large_requests_take_turns_in_bounded_memory_and_hold_up_no_others(client, gate, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 3 * len(LARGE))
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(client.status, "/predict", LARGE) for _ in range(4)]
        wait_for(lambda: gate.entered and any(reply.done() for reply in replies))
        others = [client.status(path) for path in ("/healthz", "/metrics", "/model")]
        others += [client.status("/predict", body) for body in (b"{}", b"{}".ljust(10_000))]
        at_work = len(gate.entered)
        gate.set()
    assert (others, at_work) == ([200] * 5, 1)
    assert {reply.result() for reply in replies} == {200, 503}
    assert client.status("/predict", LARGE) == 200


def test_a_request_past_its_deadline_is_refused(client, snapshot, monkeypatch):
    monkeypatch.setattr(limits, "ANSWER_SECONDS", -1)
    assert client.status("/predict", LARGE) == 503
    with pytest.raises(HTTPException, match="503"):
        answer(snapshot.model, b"[{}]", False, deadline=0)


def test_a_request_that_stops_being_http_logs_no_error(client):
    for line in (b"GET /healthz", b"HEAD /healthz", b"POST /predict", b"GET /metrics"):
        bytes_until_closed(
            client.send(line + b" HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n")
        )
    assert client.status("/healthz") == 200


def test_a_list_in_pieces_gives_the_same_answers_and_indices(snapshot, monkeypatch):
    events = make_events(40)
    whole = answer(snapshot.model, json.dumps(events).encode(), True)
    monkeypatch.setattr(predict, "_PIECE_BYTES", 300)
    assert answer(snapshot.model, json.dumps(events).encode(), True) == whole
    with pytest.raises(HTTPException, match="index 40"):
        answer(snapshot.model, json.dumps([*events, 7]).encode(), False)


@pytest.mark.parametrize(("limit", "explain"), [("MAX_ANSWER_BYTES", False), ("_MAX_CONTRIBUTIONS", True)])
def test_too_large_an_answer_is_refused(snapshot, monkeypatch, limit, explain):
    monkeypatch.setattr(predict, limit, 50)
    with pytest.raises(HTTPException, match="413: the answer"):
        answer(snapshot.model, json.dumps(make_events(40)).encode(), explain)


def test_short_events_for_a_wide_model_take_little_memory(tmp_path):
    model = run(write_jsonl(tmp_path / "in", [{"v": [n] * 2000, "y": n} for n in range(3)])).model
    predict.rehearse(model)
    tracemalloc.start()
    try:
        assert len(json.loads(answer(model, json.dumps([{"v": [1]}] * 5000).encode(), False))) == 5000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 5000 * 8 / 2  # Half of what all rows by all columns would take.
