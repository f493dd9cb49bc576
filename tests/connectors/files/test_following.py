import errno
import gzip
import os
import random
import time

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg_connectors.files import departures, following, open_files
from tests.connectors.files.reading import (
    ROTATIONS,
    append,
    exactly,
    follow,
    lines,
    measure,
    rotate,
    source,
    table,
    varied,
)
from tests.connectors.source_contract import numbers_in, read_chunks

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def log(tmp_path):
    (tmp_path / "app.csv").write_bytes(table(0, 5))
    return tmp_path / "app.csv"


@pytest.fixture(params=["file", "folder", "glob"])
def location(request, log):
    return {"file": log, "folder": log.parent, "glob": log.parent / "*.csv"}[request.param]


def test_a_half_written_line_is_waited_for_also_across_a_restart(log):
    append(log, b'5,"a\n')
    with follow(log) as running:
        assert exactly(running, 5) == [0, 1, 2, 3, 4]
        append(log, b'b"\r')
        assert exactly(running, 1) == [5]
        append(log, b"\n6")
        assert exactly(running, 0) == []
    append(log, b"7,c\n")
    with follow(log, running.position) as running:
        found = running.take(1)
        assert (numbers_in(found), lines(found)) == ([67], [9])


@pytest.mark.parametrize("how", ROTATIONS)
def test_a_rotated_file_is_finished_and_followed_by_its_successor(log, location, how):
    with follow(location) as running:
        assert exactly(running, 5) == [0, 1, 2, 3, 4]
        for start in (5, 11):
            append(log, table(start, start + 3, header=False))
            rotate(log, how)
            append(log, table(start + 3, start + 6, header=False))
            assert exactly(running, 6) == list(range(start, start + 6))
        assert measure(running.source, "file_lost_bytes_total") == 0
    with follow(location, running.position) as running:
        assert exactly(running, 0) == []


@pytest.mark.parametrize("how", ROTATIONS)
def test_rotations_while_stopped_lose_and_repeat_nothing(log, location, how):
    with follow(location) as running:
        running.take(5)
    for start in (5, 8, 11):
        append(log, table(start, start + 3, header=False)[:-1])
        rotate(log, how)
    append(log, table(14, 16, header=False))
    with follow(location, running.position) as running:
        assert exactly(running, 11) == list(range(5, 16))
        assert measure(running.source, "files_lost_total") == 0


def test_a_successor_without_a_header_takes_that_of_the_file_before(log):
    with follow(log) as running:
        running.take(5)
    log.unlink()
    log.write_bytes(b"5,a\n")
    for n in (5, 6):
        with follow(log, running.position) as running:
            assert exactly(running, 1) == [n]
            assert not running.source.status().behind
        append(log, b"6,b\n")


def test_files_rotated_before_the_job_began_and_other_neighbours_are_left_alone(log):
    for name in ["app.csv.1", "app_2.csv"]:
        log.with_name(name).write_bytes(table(len(name), 99)[:50])
    os.utime(log.with_name("app.csv.1"), (1, 1))
    with follow(log) as running:
        assert exactly(running, 5) == [0, 1, 2, 3, 4]
        log.with_name("app_3.csv").write_bytes(table(70, 75))
        rotate(log, "rename")
        append(log, b"5,a\n")
        assert exactly(running, 1) == [5]


@pytest.mark.parametrize("folder", [".", "archive"])
def test_a_writer_that_is_late_to_leave_a_moved_file_is_still_read(log, folder):
    (log.parent / "archive").mkdir()
    with follow(log) as running, log.open("ab", 0) as writer:
        running.take(5)
        log.rename(log.parent / folder / "old")
        log.write_bytes(table(5, 6))
        assert exactly(running, 1) == [5]
        writer.write(b"6,a\n")
        assert exactly(running, 1) == [6]


def test_the_last_line_of_a_rotated_file_needs_no_end_once_it_is_quiet(log, monkeypatch):
    monkeypatch.setattr(open_files, "QUIET_SECONDS", 0.1)
    with follow(log) as running:
        running.take(5)
        append(log, b"5,a")
        log.unlink()
        assert exactly(running, 1) == [5]


def test_a_last_line_that_stays_without_an_end_is_told_of_once(log, monkeypatch, caplog):
    monkeypatch.setattr(open_files, "QUIET_SECONDS", 0.05)
    with follow(log) as running:
        running.take(5)
        append(log, b"5,a")
        assert numbers_in(running.settle(0.4)) == []
        append(log, b"\n6")
        assert numbers_in(running.take(1) + running.settle(0.2)) == [5]
    assert caplog.text.count("line 7 has no line end") == caplog.text.count("has no line end") == 1


def test_a_copy_is_not_learned_be_it_early_or_half_compressed(log):
    log.write_bytes(varied(100, 150))
    with follow(log.parent) as running:
        running.take(50)
        log.with_name("early.csv").write_bytes(varied(100, 130))
        log.with_name("app.csv.gz").write_bytes(gzip.compress(varied(100, 150))[:-12])
        append(log, b"5,a\n")
        assert numbers_in(running.take(1) + running.settle(0.4)) == [5]
        log.write_bytes(table(6, 8))
        assert exactly(running, 2) == [6, 7]
    with follow(log.parent, running.position) as running:
        assert exactly(running, 0) == []


def test_an_unread_tail_that_is_gone_is_counted_and_logged(log, caplog):
    position = read_chunks(source(log), batch_size=2)[0].position
    log.write_bytes(table(5, 7))
    with follow(log, position) as running:
        assert exactly(running, 2) == [5, 6]
        assert measure(running.source, "file_lost_bytes_total") == len(table(2, 5, header=False))
        assert measure(running.source, "files_lost_total") == 1
    assert "15 unread bytes are lost" in caplog.text


def test_a_file_truncated_and_filled_past_its_old_length_is_a_new_one(log):
    with follow(log) as running:
        running.take(5)
    with follow(log, running.position) as running:
        running.settle(0.05)
        with log.open("r+b") as file:
            file.write(table(10, 30))
        assert exactly(running, 20) == list(range(10, 30))


def test_files_that_arrive_in_an_empty_folder_are_read_when_they_can_be(tmp_path):
    buffer = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table({"n": [2, 3]}), buffer)
    parquet = buffer.getvalue().to_pybytes()
    with follow(tmp_path) as running:
        (tmp_path / "day").mkdir()
        (tmp_path / "day/a.csv").write_bytes(table(0, 2))
        assert exactly(running, 2) == [0, 1]
        for name, data, numbers in [("b", parquet, [2, 3]), ("c", gzip.compress(table(4, 5)[:-1]), [4])]:
            for part in (data[:1], data[1:3], data[3:20]):
                append(tmp_path / name, part)
                assert exactly(running, 0) == []
            append(tmp_path / name, data[20:])
            assert exactly(running, len(numbers)) == numbers
        (tmp_path / "d").write_bytes(b"\x89\0\0\0\n")
        (tmp_path / "e").write_bytes(table(5, 6))
        assert exactly(running, 1) == [5]
        assert measure(running.source, "files_unreadable_total") == 1


def test_parquet_written_over_the_same_file_is_read(tmp_path):
    with follow(tmp_path) as running:
        for start in (0, 20, 40):
            pyarrow.parquet.write_table(pa.table({"n": range(start, start + 20)}), tmp_path / "export")
            assert exactly(running, 20) == list(range(start, start + 20))


def test_a_file_that_could_not_be_opened_is_tried_again(log, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(following, "RETRY_SECONDS", 0.05)
    with follow(log.parent) as running:
        running.take(5)
        with monkeypatch.context() as patch:  # Permissions do not hold for root.
            patch.setattr(following, "Content", refuse)
            log.with_name("next.csv").write_bytes(table(5, 7))
            assert numbers_in(running.settle(0.4)) == []
        assert exactly(running, 2) == [5, 6]
        assert measure(running.source, "files_unreadable_total") == 1


def test_the_position_stays_bounded_as_files_come_and_go(tmp_path, monkeypatch):
    monkeypatch.setattr(departures, "MAX_GONE", 5)
    monkeypatch.setattr(open_files, "MAX_OPEN", 2)
    with follow(tmp_path) as running:
        for n in range(40):
            (tmp_path / f"{n}.csv").write_bytes(table(n, n + 1))
            assert numbers_in(running.take(1)) == [n]
            (tmp_path / f"{n - 2}.csv").unlink(missing_ok=True)
        running.settle(0.08)
        assert len(running.position) <= 8
        assert measure(running.source, "files_lost_total") == 0


def test_shares_of_a_followed_folder_are_disjoint(tmp_path):
    position = {}
    for count, start in [(2, 0), (3, 20)]:
        for n in range(start, start + 20):
            (tmp_path / f"{n}.csv").write_bytes(table(n, n + 1))
        seen, parts = [], []
        for index in range(count):
            with follow(tmp_path, position, (index, count)) as running:
                seen += numbers_in(running.take(1) + running.settle(0.2))
            parts.append(running.position)
        position = {key: entry for part in parts for key, entry in part.items()}
        assert sorted(seen) == list(range(start, start + 20))
        assert len(position) == sum(map(len, parts)) == start + 20


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_rotations_and_restarts_deliver_each_row_once(log, location, seed, monkeypatch):
    monkeypatch.setattr(following, "COPY_SECONDS", 60)
    generator, written, seen, position = random.Random(seed), 5, [], {}
    with follow(location) as running:
        seen += numbers_in(running.take(5))
    position = running.position

    def act():
        nonlocal written
        count = generator.randrange(1, 40)
        append(log, table(written, written + count, header=False))
        written += count
        if generator.random() < 0.4:
            rotate(log, generator.choice(ROTATIONS))
        time.sleep(generator.choice([0, 0.001, 0.01]))

    for _ in range(5):
        act()
        with follow(location, position) as running:
            for _ in range(4):
                act()
            seen += numbers_in(running.settle(0))
        position = running.position
    with follow(location, position) as running:
        seen += numbers_in(running.settle(0.1))
        assert sorted(seen + exactly(running, written - len(seen))) == list(range(written))
