"""Copies and revisions of a file that was read, which are treated alike with and without `--follow`."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.connectors.files.reading import append, end_of, exactly, follow, lines, measure, source, table
from tests.connectors.source_contract import numbers_in, read_chunks, read_numbers

pytestmark = pytest.mark.usefixtures("quick")

DAY = table(100, 400)
HEADER, *ROWS = DAY.splitlines(keepends=True)
CORRECTED = DAY.replace(b"\n140,w0", b"\n140,w10")
MORE = table(400, 410, header=False)

REVISIONS = {
    "one cell": (CORRECTED, []),
    "one letter": (DAY.replace(b"\n150,w", b"\n150,v"), []),
    "first and last row": (DAY.replace(b"\n100,w", b"\n100,v").replace(b"\n399,w", b"\n399,v"), []),
    "line ends": (DAY.replace(b"\n", b"\r\n"), []),
    "dialect": (b"\xef\xbb\xbf" + DAY.replace(b",", b'.0;"').replace(b"\n", b'"\n').replace(b"n.0", b"n"), []),
    "compressed": (gzip.compress(CORRECTED), []),
    "sorted": (HEADER + b"".join(sorted(ROWS, key=lambda row: row[-2])), []),
    "end removed": (CORRECTED[: -len(ROWS[-1]) * 3], []),
    "corrected and longer": (CORRECTED + MORE, range(400, 410)),
    "row removed and longer": (DAY.replace(ROWS[200], b"") + MORE, range(400, 410)),
    "later window": (table(300, 600), range(400, 600)),
    "newest first": (table(400, 410) + b"".join(ROWS), range(400, 410)),
    "newest first, oldest dropped": (table(400, 410) + b"".join(ROWS[:-10]), range(400, 410)),
}


def added_by(folder, path, data, count, followed):
    """The rows that come of writing a file, after which no run of either kind finds more."""
    if followed:
        with follow(folder) as running:
            running.take(len(ROWS))
            path.write_bytes(data)
            numbers = exactly(running, count) + numbers_in(running.settle(0.15))
            assert measure(running.source, "files_lost_total") == 0
        position = running.position
    else:
        position = end_of(folder)
        path.write_bytes(data)
        chunks = read_chunks(source(folder, replaced_files="read"), position)
        numbers, position = numbers_in(chunk.decode() for chunk in chunks), chunks[-1].position
    assert read_numbers(source(folder), position) == []
    with follow(folder, position) as running:
        assert exactly(running, 0) == []
    return numbers


@pytest.fixture
def day(tmp_path):
    (tmp_path / "day.csv").write_bytes(DAY)
    return tmp_path / "day.csv"


@pytest.mark.parametrize("followed", [False, True])
@pytest.mark.parametrize("name", ["day.csv", "day corrected.csv"])
@pytest.mark.parametrize("kind", REVISIONS)
def test_only_the_new_rows_of_a_revision_are_learned(day, caplog, kind, name, followed):
    data, new = REVISIONS[kind]
    assert added_by(day.parent, day.with_name(name), data, len(new), followed) == list(new)
    assert "taken for a revision" in caplog.text


@pytest.mark.parametrize("followed", [False, True])
@pytest.mark.parametrize(("data", "new"), [(DAY, []), (table(100, 103), []), (DAY + MORE, range(400, 410))])
def test_a_copy_adds_only_what_it_has_beyond_the_original(day, data, new, followed):
    assert added_by(day.parent, day.with_name("day (1).csv"), data, len(new), followed) == list(new)


def test_new_content_under_the_same_name_is_learned_without_follow_on_request(day):
    assert added_by(day.parent, day, table(400, 700), 300, followed=False) == list(range(400, 700))


@pytest.mark.parametrize("followed", [False, True])
def test_a_file_that_only_starts_like_another_is_new(day, followed):
    data = table(100, 101) + table(500, 501, header=False)
    assert added_by(day.parent, day.with_name("e.csv"), data, 2, followed) == [100, 500]


def test_a_file_that_is_much_changed_is_learned_with_a_warning(day, caplog):
    data = DAY.replace(b"w0", b"v0").replace(b"w1", b"v1")
    assert len(added_by(day.parent, day.with_name("e.csv"), data, 300, followed=False)) == 300
    assert "all of it is learned" in caplog.text


def test_new_rows_among_the_old_are_told_of(day, caplog):
    data = DAY.replace(ROWS[150], MORE + ROWS[150])
    assert added_by(day.parent, day, data, 0, followed=False) == []
    assert "About 10 of them are new" in caplog.text


def test_a_revision_that_is_moved_over_its_original_loses_nothing(day):
    with follow(day.parent, end_of(day)) as running:
        day.with_name("day_fixed.csv").write_bytes(CORRECTED + MORE)
        assert exactly(running, 10) == list(range(400, 410))
        day.with_name("day_fixed.csv").replace(day)
        assert numbers_in(running.settle(0.3)) == []
        assert measure(running.source, "files_lost_total") == 0


def test_a_revision_that_is_written_slowly_is_known_at_every_length(day):
    with follow(day) as running:
        running.take(300)
        day.write_bytes(b"")
        data = CORRECTED.replace(b"\n", b"\r\n") + MORE
        for start, end in [(0, 20), (20, 50), (50, 1000), (1000, 2000)]:
            append(day, data[start:end])
            assert exactly(running, 0) == []
        append(day, data[2000:])
        found = running.take(10)
        assert (numbers_in(found), lines(found)) == (list(range(400, 410)), list(range(302, 312)))
        assert measure(running.source, "files_repeated_total") == 1


@pytest.mark.parametrize("parquet", [False, True])
def test_each_version_adds_its_own_rows_wherever_the_run_is_broken(tmp_path, parquet):
    versions = {"a": range(20, 60), "a-b": range(15, 70), "a-b-c": range(15, 80), "a-b-c-d": range(15, 80)}
    for name, numbers in versions.items():
        rows = [{"n": n, "word": name if n == 30 else "w"} for n in numbers]
        if parquet:
            pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / name)
        else:
            (tmp_path / name).write_text(json.dumps(rows))
    expected, seen = [*range(20, 60), *range(15, 20), *range(60, 80)], []
    for chunk in read_chunks(source(tmp_path), batch_size=9):
        seen += numbers_in([chunk.decode()])
        assert seen + read_numbers(source(tmp_path), chunk.position) == expected
    assert seen == expected


def test_a_large_revision_goes_on_after_the_last_row_that_was_read(tmp_path):
    (tmp_path / "a").write_bytes(table(0, 500_000))
    position = end_of(tmp_path)
    (tmp_path / "a 2").write_bytes(table(0, 500_003).replace(b"\n7,w0\n", b"\n").replace(b"\n300000,w1\n", b"\n"))
    assert read_numbers(source(tmp_path), position) == [500_000, 500_001, 500_002]


def test_a_file_that_was_begun_is_finished_before_its_revision_is_judged(day):
    position = read_chunks(source(day), batch_size=100)[0].position
    day.with_name("Copy of day.csv").write_bytes(CORRECTED)
    assert read_numbers(source(day.parent), position) == list(range(200, 400))


@pytest.mark.parametrize(
    "row",
    [
        lambda generator, n: f"{generator.randrange(2)},w",
        lambda generator, n: f"{generator.randrange(60)},w",
        lambda generator, n: f"{generator.random() < 0.2:d},product{n}",
    ],
    ids=["two rows", "sixty rows", "mostly unsold"],
)
def test_files_whose_rows_are_equal_by_chance_are_all_learned(tmp_path, row):
    generator = random.Random(0)
    for day in range(60):
        (tmp_path / f"{day:02}").write_text("n,word\n" + "".join(f"{row(generator, n)}\n" for n in range(60)))
    assert len(read_numbers(source(tmp_path))) == 60 * 60


def test_a_job_that_does_not_learn_or_is_told_so_reads_every_file(day):
    day.with_name("other.csv").write_bytes(DAY)
    day.with_name("day_v2.csv").write_bytes(CORRECTED)
    assert len(read_numbers(source(day.parent))) == 300
    assert len(read_numbers(source(day.parent), learning=False)) == 900
    assert len(read_numbers(source(day.parent, repeated_files="read"))) == 900


def test_shares_do_not_learn_one_anothers_copies_and_revisions(tmp_path):
    for name, data in {"a": DAY, "b": DAY, "c": table(400, 500), "a 2": CORRECTED, "e": table(500, 600)}.items():
        (tmp_path / name).write_bytes(data)
    shares = [read_chunks(source(tmp_path, (index, 3))) for index in range(3)]
    assert sorted(numbers_in(chunk.decode() for chunks in shares for chunk in chunks)) == list(range(100, 600))
    position = {key: entry for chunks in shares if chunks for key, entry in chunks[-1].position.items()}
    (tmp_path / "a 3").write_bytes(REVISIONS["first and last row"][0])
    assert [read_numbers(source(tmp_path, (index, 3)), position) for index in range(3)] == [[], [], []]


@pytest.mark.parametrize("name", ["day {}.csv", "{}/sales.csv"])
def test_days_that_differ_in_one_row_are_all_learned(tmp_path, caplog, name):
    for day in (1, 2, 10):
        (path := tmp_path / name.format(day)).parent.mkdir(exist_ok=True)
        path.write_text("n,word\n" + "".join(f"{int(n == 500 + day)},product{n}\n" for n in range(2000)))
    numbers = read_numbers(source(tmp_path))
    assert (len(numbers), sum(numbers)) == (6000, 3)
    assert "all of it is learned" in caplog.text
