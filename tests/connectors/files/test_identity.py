"""Rows are skipped only if their bytes were read, from the same file or in too great a variety for chance."""

import gzip
import logging
import os
import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.files import departures, following, inodes, parquet_reader
from tests.connectors.files.reading import (
    ROTATIONS,
    append,
    compress,
    end_of,
    exactly,
    follow,
    lines,
    measure,
    rotate,
    source,
    table,
    varied,
)
from tests.connectors.source_contract import numbers_in, read_chunks, read_numbers

pytestmark = pytest.mark.usefixtures("quick")

HEADER = b"n,word\n"
NIGHT = b"0,0\n" * 60
ALL_ROTATIONS = [*ROTATIONS, "copy gzip fresh", "rename late", "copy late fresh"]


def read_in(way, location, count, position=None):
    """The numbers read, of which `count` are waited for, and the position after them."""
    if way == "followed":
        with follow(location, position) as running:
            numbers = numbers_in(running.take(count) + running.settle(0.2))
        return numbers, running.position
    shares = 3 if way == "shares" else 1
    parts = [read_chunks(source(location, (index, shares)), position) for index in range(shares)]
    ends = [chunks[-1].position for chunks in parts if chunks]
    joined = {key: entry for end in ends for key, entry in end.items()}
    assert len(joined) == sum(map(len, ends))
    return numbers_in(chunk.decode() for chunks in parts for chunk in chunks), joined


ways = pytest.mark.parametrize("way", ["once", "followed", "shares"])


def sales(seed, products=2000):
    sold = random.Random(seed)
    return HEADER + b"".join(b"%d,%d\n" % (n, sold.randrange(1, 9) * (sold.random() < 0.06)) for n in range(products))


def write_day(path, day, rows=1440, **options):
    values = np.random.default_rng(day).normal(size=rows) * (np.arange(rows) >= 300)
    pyarrow.parquet.write_table(pa.table({"n": range(rows), "x": values}), path, **options)


@ways
def test_days_of_parquet_with_a_quiet_night_are_all_read_and_a_copy_is_not(tmp_path, way):
    for day in range(7):
        write_day(tmp_path / f"{day}.parquet", day)
    shutil.copy(tmp_path / "3.parquet", tmp_path / "backup")
    assert len(read_in(way, tmp_path, 10_080)[0]) == 10_080


@ways
def test_files_with_related_names_and_mostly_equal_rows_are_all_read(tmp_path, way):
    sizes = {"sales": 2000, "sales-2": 2000, "sales.north": 2000} | {f"day{n}": 1000 - n for n in range(1, 10)}
    for name, size in sizes.items():
        (tmp_path / f"{name}.csv").write_bytes(sales(name, size))
    assert len(read_in(way, tmp_path, sum(sizes.values()))[0]) == sum(sizes.values())


@ways
def test_files_of_one_event_are_all_read_though_many_are_equal(tmp_path, way):
    position = None
    for start in 0, 60:
        for number in range(start, start + 60):
            (tmp_path / f"{number}.json").write_text(f'{{"n": {number % 8}}}\n')
        numbers, position = read_in(way, tmp_path, 60, position)
        assert sorted(numbers) == sorted(number % 8 for number in range(start, start + 60))


@pytest.mark.parametrize(
    "row",
    [
        lambda n: "0,0",
        lambda n: f"{n},0",
        lambda n: f"0,{n // 60 % 24:02}:{n % 60:02}",
        lambda n: f"{n / 100},{'abcdefg'[n % 7]}",
        lambda n: f"0,{int(n % 97 == 0)}",
    ],
)
def test_thousands_of_monotonous_rows_prove_no_copy(tmp_path, row):
    for name in "ab":
        (tmp_path / name).write_text("n,word\n" + "".join(f"{row(n)}\n" for n in range(5000)))
    assert len(read_numbers(source(tmp_path))) == 10_000


@ways
def test_varied_copies_add_only_what_follows_them(tmp_path, way):
    whole = HEADER + NIGHT * 50 + varied(1, 200, header=False)
    (tmp_path / "a.csv").write_bytes(whole)
    (tmp_path / "b.csv").write_bytes(gzip.compress(whole))
    (tmp_path / "c.csv").write_bytes(whole[: whole.index(b"\n150,") + 1])
    (tmp_path / "d.csv").write_bytes(whole + b"200,a\n")
    numbers, position = read_in(way, tmp_path, 3200)
    assert sorted(numbers) == [0] * 3000 + list(range(1, 201))
    for name in "a.csv", "d.csv":
        append(tmp_path / name, b"200,a\n" * (name == "a.csv") + b"201,b\n")
    assert read_in(way, tmp_path, 1, position)[0] == [201]


@pytest.mark.parametrize("length", [None, 2_900_000])
def test_files_that_differ_only_deep_inside_are_different(tmp_path, length):
    data = varied(0, 180_000)
    other = data.replace(b"\n150000,w", b"\n150000,v")
    other = other[: other.index(b"\n", length) + 1] if length else other
    (tmp_path / "a").write_bytes(data)
    (tmp_path / "b").write_bytes(other)
    chunks = read_chunks(source(tmp_path), wanted=lambda name: False)
    assert sum(len(chunk.decode()) for chunk in chunks) == (data + other).count(b"\n") - 2


def test_an_edit_that_keeps_length_and_time_is_noticed(tmp_path):
    path, data = tmp_path / "a", varied(0, 120_000)
    path.write_bytes(data)
    position, status = end_of(path), path.stat()
    path.write_bytes(data.replace(b"\n100000,w", b"\n100000,v"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UsageError, match="changed or replaced"):
        read_chunks(source(path), position)


def test_a_large_parquet_file_is_known_by_the_row_groups_that_were_read(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_reader, "_AT_ONCE_BYTES", 0)
    write_day(tmp_path / "a", 0, 4000, row_group_size=1000)
    chunks = read_chunks(source(tmp_path), batch_size=700)
    offsets = [entry["offset"] for chunk in chunks for entry in chunk.position.values()]
    assert offsets[0] < offsets[2] < offsets[-1] == (tmp_path / "a").stat().st_size
    shutil.copy(tmp_path / "a", tmp_path / "b")
    (tmp_path / "a").unlink()
    assert read_numbers(source(tmp_path), chunks[2].position) == list(range(1700, 4000))
    write_day(tmp_path / "b", 1, 4000, row_group_size=1000)
    assert len(read_numbers(source(tmp_path), chunks[2].position)) == 4000


@pytest.mark.parametrize("how", ALL_ROTATIONS)
@pytest.mark.parametrize(("way", "named"), [("once", ""), ("shares", ""), ("followed", ""), ("followed", "app.csv")])
def test_a_quiet_sensor_rotated_while_the_job_is_stopped_loses_and_repeats_nothing(tmp_path, way, named, how):
    log = tmp_path / "app.csv"
    log.write_bytes(HEADER + NIGHT)
    _, position = read_in(way, tmp_path / named, 60)
    for rotations, last in [(1, 60), (3, 20), (1, 90)]:
        for _ in range(rotations):
            append(log, NIGHT)
            rotate(log, how)
        append(log, b"0,0\n" * last)
        numbers, position = read_in(way, tmp_path / named, 60 * rotations + last, position)
        assert len(numbers) == 60 * rotations + last


@pytest.mark.parametrize("how", ALL_ROTATIONS)
def test_a_quiet_sensor_rotated_while_it_is_followed_loses_and_repeats_nothing(tmp_path, how, monkeypatch):
    monkeypatch.setattr(following, "COPY_SECONDS", 0.5)
    log, seen = tmp_path / "app.csv", 0
    log.write_bytes(HEADER)
    with follow(log) as running:
        for hour in range(1, 7):
            append(log, NIGHT)
            if hour % 3:
                seen += len(numbers_in(running.take(60 * hour - seen)))
            rotate(log, how)
        assert seen + len(numbers_in(running.take(360 - seen) + running.settle(0.7))) == 360


@pytest.mark.parametrize("way", ["once", "followed"])
def test_the_oldest_rotated_file_is_not_taken_for_the_newest_once_it_is_deleted(tmp_path, way):
    log, position = tmp_path / "app.csv", None
    for _ in range(5):
        append(log, HEADER * (not log.exists()) + NIGHT)
        rotate(log, "copy gzip")
        (tmp_path / "app.csv.3.gz").unlink(missing_ok=True)
        numbers, position = read_in(way, tmp_path, 60, position)
        assert len(numbers) == 60


def test_lines_written_between_copying_and_truncating_cause_no_repeat(tmp_path):
    log = tmp_path / "app.csv"
    log.write_bytes(varied(0, 50))
    with follow(log) as running:
        running.take(50)
        copied = log.read_bytes()
        append(log, varied(50, 52, header=False))
        running.take(2)
    log.with_name("app.csv.1").write_bytes(copied)
    log.write_bytes(table(52, 54))
    with follow(log, running.position) as running:
        assert numbers_in(running.take(2) + running.settle(0.3)) == [52, 53]


@pytest.mark.parametrize("way", ["once", "followed"])
def test_an_equal_file_in_the_inode_of_a_deleted_one_is_new(tmp_path, way):
    (tmp_path / "01.csv").write_bytes(HEADER + NIGHT)
    _, position = read_in(way, tmp_path, 60)
    (tmp_path / "01.csv").unlink()
    (tmp_path / "02.csv").write_bytes(HEADER + NIGHT)
    (entry,) = position.values()
    entry["stamp"][0] = (tmp_path / "02.csv").stat().st_ino  # Most file systems do this by themselves.
    assert len(read_in(way, tmp_path, 60, position)[0]) == 60


def move_to_another_disk(path):
    (path.parent / "disk").mkdir()
    shutil.copy2(path, path.parent / "disk")
    path.unlink()


def restore(path):
    shutil.copy2(path, path.with_name("saved"))
    path.with_name("saved").replace(path)


@pytest.mark.parametrize("way", ["once", "followed"])
@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.rename(path.with_name("other")),
        lambda path: path.touch(),
        lambda path: path.with_name("link").hardlink_to(path),
        lambda path: compress(path, keep_time=False),
        lambda path: path.with_name("a.csv.gz").write_bytes(gzip.compress(path.read_bytes())),
        compress,
        move_to_another_disk,
        restore,
    ],
)
def test_a_monotonous_file_is_still_the_same_one_elsewhere(tmp_path, way, change):
    (tmp_path / "a.csv").write_bytes(HEADER + NIGHT)
    _, position = read_in(way, tmp_path, 60)
    change(tmp_path / "a.csv")
    assert read_in(way, tmp_path, 0, position)[0] == []


def test_an_overlapping_export_is_all_new_and_the_log_says_so(tmp_path, caplog):
    path = tmp_path / "export.csv"
    path.write_bytes(varied(0, 700))
    position = end_of(path)
    path.write_bytes(varied(100, 800))
    assert read_numbers(source(path, replaced_files="read"), position) == list(range(100, 800))
    assert "all its rows are new" in caplog.text
    assert "--unique" in caplog.text


def test_an_export_that_grows_is_continued_in_a_new_inode(tmp_path):
    path = tmp_path / "export.csv"
    path.write_bytes(varied(0, 50))
    position = end_of(path)
    (tmp_path / "new").write_bytes(varied(0, 52))
    (tmp_path / "new").replace(path)
    assert read_numbers(source(path), position) == [50, 51]


@pytest.mark.parametrize("how", ["overwrite", "replace", "copy"])
def test_a_monotonous_file_that_is_written_anew_is_replaced(tmp_path, how):
    path = tmp_path / "app.csv"
    path.write_bytes(HEADER + NIGHT)
    os.utime(path, (1, 1))
    position = end_of(path)
    if how == "replace":
        path.rename(tmp_path / "elsewhere")
    elif how == "copy":
        rotate(path, how)
    path.write_bytes(HEADER + NIGHT)
    assert len(read_numbers(source(path, replaced_files="read"), position)) == 60
    if how != "overwrite":
        with pytest.raises(UsageError, match="--replaced-files read"):
            read_chunks(source(path), position)


def test_a_copy_is_logged_and_counted_unless_it_is_to_be_read(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for name in "ab":
        (tmp_path / name).write_bytes(varied(0, 20))
    files = source(tmp_path)
    assert sum(chunk.decode().skipped.get("already_read", 0) for chunk in read_chunks(files)) == 20
    assert measure(files, "files_repeated_total") == 1
    assert "b repeats bytes that were read from" in caplog.text
    assert len(read_numbers(source(tmp_path), learning=False)) == 40
    with follow(tmp_path, repeated_files="read") as running:
        assert exactly(running, 40) == list(range(20)) * 2


def test_deleted_files_leave_the_position_in_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(departures, "MAX_GONE", 5)
    position = None
    for day in range(20):
        (tmp_path / f"{day}.csv").write_bytes(table(day, day + 1))
        (tmp_path / f"{day - 1}.csv").unlink(missing_ok=True)
        position = end_of(tmp_path, position)
    assert len(position) <= 6


def test_a_line_that_is_still_being_written_is_left_for_the_next_run(tmp_path, caplog):
    path = tmp_path / "a.csv"
    with path.open("wb", 0) as writer, path.open("rb") as probe:
        if not inodes.has_writer(probe.fileno()):
            pytest.skip("this file system does not tell of writers")
        writer.write(b"word,n\na,1\nb,2")
        chunks = read_chunks(source(path), expected=("n",))
        assert numbers_in(chunk.decode() for chunk in chunks) == [1]
        assert "line 3, which has no end yet" in caplog.text
        writer.write(b"5")
    assert read_numbers(source(path), chunks[-1].position, expected=("n",)) == [25]


@pytest.mark.parametrize("size", [1, 1500, 17 << 20])
@pytest.mark.parametrize(
    ("first", "rest"),
    [
        (b"", b"n,word\n0,a\n1,b\n"),
        (b"n,word\n", b"0,a\n1,b\n"),
        (b'{"n":0}\n', b'{"n":1}\n'),
        (b"", b'[{"n":0},\n{"n":1}]'),
    ],
)
def test_nuls_before_a_line_are_skipped(tmp_path, size, first, rest):
    path = tmp_path / "a"
    path.write_bytes(first + bytes(size) + rest)
    chunks = [chunk for chunk in read_chunks(source(path), batch_size=1, expected=("n",)) if len(chunk.decode())]
    assert numbers_in(chunk.decode() for chunk in chunks) == [0, 1]
    assert lines(chunk.decode() for chunk in chunks)[-1] == len((first + rest).splitlines())
    assert read_numbers(source(path), chunks[0].position, expected=("n",)) == [1]


def test_a_writer_that_does_not_append_is_followed_past_the_hole_it_leaves(tmp_path):
    log = tmp_path / "app.csv"
    with log.open("wb", 0) as writer, follow(log) as running:
        writer.write(table(0, 5))
        running.take(5)
        for start in 5, 8:
            rotate(log, "copy", header=b"")
            writer.write(table(start, start + 3, header=False))
            assert exactly(running, 3) == [start, start + 1, start + 2]
