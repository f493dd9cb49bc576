"""What every `Source` must do. A subclass of `SourceContract` supplies the fixture `stream`."""

import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamreg_connectors.source import Reading, Status

PATIENCE_SECONDS = 30


def events(start, end):
    return [json.dumps({"n": n, "word": f"w{n % 7}"}).encode() for n in range(start, end)]


def saved(position):
    """The position as a checkpoint gives it back."""
    return json.loads(json.dumps(dict(position)))


def rows_of(batch):
    """A dict for each row, without its nulls; for a faulty row, its reason."""
    rows = batch.columns.to_pylist() if batch.columns.num_columns else [{}] * len(batch)
    rows = [{name: cell for name, cell in row.items() if cell is not None} for row in rows]
    for fault in batch.faults:
        rows[fault.row] = fault.reason
    return rows


def numbers_in(batches):
    """Each row's `n`, or None if it is faulty."""
    return [None if isinstance(row, str) else int(float(row["n"])) for batch in batches for row in rows_of(batch)]


def read_chunks(source, position=None, **reading):
    stop = threading.Event()
    try:
        return list(source.chunks(saved(position or {}), Reading(**reading), stop))
    finally:
        stop.set()
        source.close()


def read_numbers(source, position=None, **reading):
    return numbers_in(chunk.decode() for chunk in read_chunks(source, position, **reading))


class Running:
    """An endless source on its own thread, as the engine runs it."""

    def __init__(self, source, position=None, **reading):
        self.source, self.position = source, saved(position or {})
        self._stop, self._chunks = threading.Event(), queue.Queue()
        self._thread = threading.Thread(target=self._run, args=(self.position, Reading(**reading)), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join(PATIENCE_SECONDS)
        assert not self._thread.is_alive(), "the source did not stop"
        self.source.close()

    def take(self, rows):
        """Wait for batches that hold at least this many rows."""
        batches = []
        while sum(map(len, batches)) < rows:
            batches.append(self._next(PATIENCE_SECONDS))
        return batches

    def settle(self, seconds=0.25):
        """Whatever else comes before the source is quiet for this long."""
        batches = []
        try:
            while True:
                batches.append(self._next(seconds))
        except queue.Empty:
            return batches

    def _next(self, seconds):
        chunk = self._chunks.get(timeout=seconds)
        if isinstance(chunk, BaseException):
            raise chunk
        self.position = saved(chunk.position)
        return chunk.decode()

    def _run(self, position, reading):
        try:
            for chunk in self.source.chunks(position, reading, self._stop):
                self._chunks.put(chunk)
        except BaseException as error:
            self._chunks.put(error)


class SourceContract:
    @pytest.fixture
    def stream(self):
        """An empty, ordered stream of JSON values with two methods.

        `append(values: list[bytes])` returns once they can be read. `source(endless=False)` makes a new `Source` of it,
        which unless `endless` ends after what has been appended.
        """
        raise NotImplementedError

    def test_every_event_comes_once_and_in_order(self, stream):
        stream.append(events(0, 500))
        source = stream.source()
        assert not source.endless
        assert read_numbers(source) == list(range(500))

    @pytest.mark.parametrize("batch_size", [1, 7])
    def test_no_batch_is_larger_than_asked(self, stream, batch_size):
        stream.append(events(0, 40))
        batches = [chunk.decode() for chunk in read_chunks(stream.source(), batch_size=batch_size)]
        assert max(map(len, batches)) <= batch_size
        assert numbers_in(batches) == list(range(40))

    def test_each_position_resumes_just_after_its_chunk(self, stream):
        stream.append(events(0, 30))
        seen = 0
        for chunk in read_chunks(stream.source(), batch_size=8):
            seen += len(chunk.decode())
            assert read_numbers(stream.source(), chunk.position) == list(range(seen, 30))
        assert seen == 30

    def test_a_resumed_source_reads_what_was_added(self, stream):
        stream.append(events(0, 10))
        position = read_chunks(stream.source())[-1].position
        stream.append(events(10, 25))
        assert read_numbers(stream.source(), position) == list(range(10, 25))

    def test_a_position_never_changes_once_handed_over(self, stream):
        stream.append(events(0, 30))
        source, stop = stream.source(), threading.Event()
        handed = [(chunk.position, saved(chunk.position)) for chunk in source.chunks({}, Reading(batch_size=5), stop)]
        stop.set()
        source.commit(handed[-1][0])
        source.close()
        assert len(handed) >= 6
        assert all(saved(position) == then for position, then in handed)

    def test_chunks_decode_late_in_any_order_and_on_any_thread(self, stream):
        stream.append(events(0, 200))
        chunks = read_chunks(stream.source(), batch_size=16)
        with ThreadPoolExecutor(3) as pool:
            batches = list(pool.map(lambda chunk: chunk.decode(), reversed(chunks)))
        assert numbers_in(reversed(batches)) == list(range(200))

    @pytest.mark.parametrize("batch_size", [1, 4, 1000])
    def test_a_bad_record_is_one_faulty_row_with_its_bytes(self, stream, batch_size):
        bad = [b'{"n": 3', b"\xff\xfe", b"[1, 2]"]
        stream.append([*events(0, 3), bad[0], *events(3, 5), bad[1], bad[2], *events(5, 6)])
        batches = [chunk.decode() for chunk in read_chunks(stream.source(), batch_size=batch_size)]
        assert numbers_in(batches) == [0, 1, 2, None, 3, 4, None, None, 5]
        assert [batch.raw(fault.row) for batch in batches for fault in batch.faults] == bad

    def test_each_row_has_its_own_origin_also_after_a_resume(self, stream):
        def origins(chunks):
            return [
                tuple((name, part if isinstance(part, str) else part[row].as_py()) for name, part in b.origin.items())
                for b in (chunk.decode() for chunk in chunks)
                for row in range(len(b))
            ]

        stream.append(events(0, 20))
        chunks = read_chunks(stream.source(), batch_size=6)
        assert len(set(origins(chunks))) == 20
        assert origins(read_chunks(stream.source(), chunks[1].position)) == origins(chunks[2:])

    def test_an_endless_source_delivers_each_event_as_it_comes_and_stops_when_told(self, stream):
        stream.append(events(0, 2))
        with Running(stream.source(endless=True)) as running:
            assert running.source.endless
            assert numbers_in(running.take(2)) == [0, 1]
            for n in range(2, 5):
                stream.append(events(n, n + 1))
                assert numbers_in(running.take(1)) == [n]
            running.source.commit(running.position)
            status = running.source.status()
            assert isinstance(status, Status)
            assert status.ready
        stream.append(events(5, 8))
        with Running(stream.source(endless=True), running.position) as resumed:
            assert numbers_in(resumed.take(3) + resumed.settle()) == [5, 6, 7]
