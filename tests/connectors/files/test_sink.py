import errno
import json
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamreg_base.arrays import strings
from streamreg_base.errors import StreamregError, UsageError
from streamreg_connectors.files.sink import FileSink
from streamreg_connectors.sink import SinkUnavailableError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new/folder/out.jsonl"


def opened(path, mark=None, stop=None, **options):
    sink = FileSink(path, **options)
    sink.open(json.loads(json.dumps(mark)), stop or threading.Event())
    return sink


def write(sink, *numbers):
    sink.write(strings([f'{{"n":{n}}}\n' for n in (-1, *numbers)], np.int64).slice(1))


def numbers(path):
    return [json.loads(line)["n"] for line in path.read_text().splitlines()]


def crashed(path, kept, lost, **options):
    """The mark of a run that wrote more after its last checkpoint."""
    sink = opened(path, **options)
    write(sink, *kept)
    mark = sink.flush()
    write(sink, *lost)
    sink.close()
    return mark


def resume(path, mark, *more, **options):
    sink = opened(path, mark, **options)
    write(sink, *more)
    sink.close()
    return numbers(path)


@pytest.mark.parametrize("kept", [[], [1, 2], list(range(2000))])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_resumed_sink_is_cut_back_to_its_mark(path, kept, overwrite):
    assert resume(path, crashed(path, kept, [8, 9]), 3, overwrite=overwrite) == [*kept, 3]


def test_a_file_that_this_checkpoint_did_not_write_needs_overwrite(path):
    other = path.with_name("other")
    crashed(path, [1], [])
    for mark in (None, {}, crashed(other, [], []), crashed(other, [1], [])):
        with pytest.raises(UsageError, match="--overwrite"):
            opened(path, mark)
    assert resume(path, None, 2, overwrite=True) == [2]


@pytest.mark.parametrize("kept", [[], [1]])
def test_a_file_put_in_its_place_is_continued_and_never_cut(path, kept):
    mark = crashed(path, kept, [2])
    path.rename(path.with_name("rotated"))
    path.write_text('{"n":5}\n{"n":6}')
    assert resume(path, mark, 7) == [5, 6, 7]


@pytest.mark.parametrize("rotate", [lambda path: path.rename(path.with_name("old")), lambda path: os.truncate(path, 0)])
def test_a_sink_rotated_while_open_is_continued(path, rotate):
    sink = opened(path)
    write(sink, 1, 2)
    rotate(path)
    write(sink, 3)
    mark = sink.flush()
    write(sink, 4)
    sink.close()
    assert resume(path, mark, 5) == [3, 5]


def test_a_bounded_sink_keeps_one_older_file(path):
    crashed(path, range(10), [], max_bytes=24)
    assert (numbers(path.with_name("out.jsonl.1")), numbers(path)) == ([6, 7, 8], [9])
    assert len(list(path.parent.iterdir())) == 2


def test_a_rotation_after_the_checkpoint_is_undone(path):
    assert resume(path, crashed(path, [1, 2], [3, 4], max_bytes=24), 5, max_bytes=24) == [1, 2, 5]


def test_a_bounded_sink_drops_what_the_disk_has_no_room_for(path, caplog):
    caplog.set_level("CRITICAL")  # The limit holds for captured output too.
    sink, limits = opened(path, max_bytes=1000), resource.getrlimit(resource.RLIMIT_FSIZE)
    write(sink, 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12, limits[1]))
    try:
        write(sink, 2, 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    write(sink, 4)
    sink.close()
    assert (numbers(path), sink.status().measures[0].value, sink.status().ready) == ([1, 4], 2, True)


def test_a_rollback_moves_the_tail_aside(path):
    mark = crashed(path, [1], [2, 3])
    first = FileSink(path).set_aside_tail(mark)
    assert FileSink(path).set_aside_tail(mark) is None
    assert resume(path, mark, 4) == [1, 4]
    second = FileSink(path).set_aside_tail(mark)
    assert (numbers(path), numbers(first), numbers(second)) == ([1], [2, 3], [4])


def test_standard_output_and_the_null_device(capfd):
    for name in ("-", os.devnull):
        assert crashed(name, [1], [2]) == {}
    assert capfd.readouterr().out == '{"n":1}\n{"n":2}\n'


def test_a_named_pipe_gets_everything(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(numbers, tmp_path / "pipe")
        crashed(tmp_path / "pipe", range(20_000), [])
    assert read.result() == list(range(20_000))


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="there is no /dev/full")
def test_a_full_disk_is_waited_for_until_the_job_stops():
    stop = threading.Event()
    sink = opened("/dev/full", stop=stop)
    threading.Timer(0.05, stop.set).start()
    with pytest.raises(SinkUnavailableError, match="No space"):
        write(sink, 1)
    assert not sink.status().ready
    sink.close()


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot write"):
        opened(tmp_path)


@pytest.mark.parametrize("rotated", [False, True])
def test_a_failed_sync_is_never_covered_by_a_mark(path, monkeypatch, rotated):
    sink, sync, failures = opened(path), os.fsync, [OSError(errno.EIO, "Input/output error")]

    def as_linux_does(descriptor):
        """It drops the pages that it could not write, so the next call succeeds."""
        if failures:
            raise failures.pop()
        sync(descriptor)

    write(sink, 1)
    if rotated:
        path.rename(path.with_name("older"))
    monkeypatch.setattr(os, "fsync", as_linux_does)
    for _ in range(2):
        with pytest.raises(StreamregError, match="Input/output error"):
            sink.flush()
    sink.close()
