import bz2
import contextlib
import gzip
import json
import lzma
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamreg_base.errors import UsageError
from tests.connectors.files.reading import (
    append,
    batches,
    end_of,
    exactly,
    follow,
    lines,
    measure,
    rows,
    source,
    table,
    varied,
)
from tests.connectors.source_contract import (
    Running,
    SourceContract,
    events,
    numbers_in,
    read_chunks,
    read_numbers,
    rows_of,
)

COMPRESSORS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


class FileStream:
    def __init__(self, path, compress):
        self._path, self._compress = path, compress

    def append(self, values):
        append(self._path, self._compress(b"".join(value + b"\n" for value in values)))

    def source(self, endless=False):
        return source(self._path, follow=endless)


class TestFileSource(SourceContract):
    @pytest.fixture(params=["plain", "gzip", "zstd"])
    def stream(self, request, tmp_path):
        return FileStream(tmp_path / "events", COMPRESSORS[request.param])


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_file_of_many_chunks_resumes_with_true_line_numbers(tmp_path, kind):
    path = tmp_path / "data.bin"
    count = 300_000 if kind in ("plain", "gzip", "zstd") else 70_000
    path.write_bytes(COMPRESSORS[kind](table(0, count)))
    chunks = [chunk for chunk in read_chunks(source(path)) if len(chunk.decode())]
    rest = [chunk.decode() for chunk in read_chunks(source(path), chunks[-2].position)]
    first = count - len(chunks[-1].decode())
    assert sum(len(chunk.decode()) for chunk in chunks) == count
    assert numbers_in(rest) == list(range(first, count))
    assert lines(rest) == list(range(first + 2, count + 2))


def test_a_folder_or_glob_is_read_in_name_order_without_markers_and_links(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "c.csv").write_bytes(gzip.compress(table(6, 9)))
    (tmp_path / "b/x.csv").write_bytes(b"word,n\nw,3\nw,4\nw,5\n")
    (tmp_path / "a.csv").write_bytes(b"\n".join(events(0, 3)))
    (tmp_path / "empty.csv").touch()
    (tmp_path / "latest.csv").symlink_to("c.csv")
    for name in ["_SUCCESS", ".hidden.csv", "d.csv.tmp"]:
        (tmp_path / name).write_bytes(table(90, 91))
    for location in [tmp_path, tmp_path / "**/[a-z]*.csv"]:
        reading = source(location)
        assert read_numbers(reading) == list(range(9))
        assert reading.status().progress == 1


@pytest.mark.parametrize("name", ["none.csv", "*.csv", "."])
def test_nothing_to_read_is_refused_at_once(tmp_path, name):
    with pytest.raises(UsageError, match="no file"):
        source(tmp_path / name)


def test_a_name_with_glob_characters_is_taken_as_it_is(tmp_path):
    (tmp_path / "a[1].csv").write_bytes(table(0, 2))
    assert read_numbers(source(tmp_path / "a[1].csv")) == [0, 1]


def test_a_new_file_continues_and_the_old_one_is_not_learned_again_under_any_name(tmp_path):
    (tmp_path / "a.csv").write_bytes(varied(-20, 5))
    (tmp_path / "b.csv").write_bytes(table(5, 9))
    position = end_of(tmp_path / "a.csv")
    assert read_numbers(source(tmp_path / "b.csv"), position) == [5, 6, 7, 8]
    position = end_of(tmp_path / "b.csv", position)
    assert read_numbers(source(tmp_path / "a.csv"), position) == []
    (tmp_path / "a.csv").unlink()
    (tmp_path / "z.gz").write_bytes(gzip.compress(varied(-20, 6)))
    assert read_numbers(source(tmp_path), position) == [5]


@pytest.mark.parametrize(("repeated_files", "times"), [("skip", 1), ("read", 2)])
def test_twin_files_are_treated_alike_wherever_the_run_is_broken(tmp_path, repeated_files, times):
    for name in "ab":
        (tmp_path / name).write_bytes(varied(0, 20))
    seen = []
    for chunk in read_chunks(source(tmp_path, repeated_files=repeated_files), batch_size=3):
        seen += numbers_in([chunk.decode()])
        rest = read_numbers(source(tmp_path, repeated_files=repeated_files), chunk.position)
        assert seen + rest == list(range(20)) * times


def test_the_parts_of_a_split_table_share_its_header(tmp_path):
    for name, data in {"aa": b"word,y\na,b\n", "ab": b"c,d\ne,f\n", "ac": b"y,word\nh,g\n"}.items():
        (tmp_path / name).write_bytes(data)
    assert [row["word"] + row["y"] for row in rows(tmp_path, "y")] == ["ab", "cd", "ef", "gh"]


def test_a_share_does_not_take_the_header_of_a_file_that_is_not_the_one_before(tmp_path, caplog):
    for name, data in {"a": b"n,x\n1,7\n", "b": b"x,n\n7,2\n", "c": b"7,3\n"}.items():
        (tmp_path / name).write_bytes(data)
    share = source(tmp_path, (0, 2))
    assert read_numbers(share, expected=("n",)) == [1]
    assert measure(share, "files_unreadable_total") == 1
    assert "it has no header" in caplog.text


def test_each_header_and_schema_takes_the_jobs_spelling(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"N,Word\n0,a\n")
    pyarrow.parquet.write_table(pa.table({"WORD": ["b"], "N": [1]}), tmp_path / "b.parquet")
    asked = []

    def respell(names):
        asked.append(list(names))
        return [name.lower() for name in names]

    chunks = read_chunks(source(tmp_path), respell=respell, wanted=lambda name: name == "n")
    assert asked == [["N", "Word"], ["WORD", "N"]]
    assert [row for chunk in chunks for row in rows_of(chunk.decode())] == [{"n": "0"}, {"n": 1}]


def test_another_source_keeps_its_entries(tmp_path):
    (tmp_path / "a.csv").write_bytes(table(0, 5))
    assert end_of(tmp_path, {"topic/0": 17})["topic/0"] == 17


@pytest.mark.parametrize("other", [table(1, 3000), table(0, 10), table(0, 2000).replace(b"\n999,w5", b"\n999,w6"), b""])
def test_a_file_replaced_under_the_same_name_is_refused(tmp_path, other):
    path = tmp_path / "a.csv"
    path.write_bytes(table(0, 2000))
    position = end_of(path)
    path.write_bytes(other)
    os.utime(path, (1, 1))
    with pytest.raises(UsageError, match=r"a\.csv is not the file .* --unique .* --init-from"):
        read_chunks(source(path), position)


@pytest.mark.parametrize(("added", "numbers", "at"), [(b"\n2,b\n", [2], [3]), (b"bc\n2,b", [None, 2], [2, 3])])
def test_a_last_line_without_an_end_is_read_once(tmp_path, added, numbers, at):
    path = tmp_path / "a.csv"
    path.write_bytes(b"n,word\n1,a")
    assert read_numbers(source(path)) == [1]
    position = end_of(path)
    append(path, added)
    rest = [chunk.decode() for chunk in read_chunks(source(path), position)]
    assert (numbers_in(rest), lines(rest)) == (numbers, at)


@pytest.mark.parametrize("kind", ["gzip", "zstd"])
def test_a_truncated_archive_gives_its_whole_lines_and_a_fault_and_can_be_completed(tmp_path, kind):
    path, whole = tmp_path / "a.csv", COMPRESSORS[kind](table(0, 60_000))
    path.write_bytes(whole[: len(whole) * 2 // 3])
    *numbers, fault = read_numbers(source(path))
    assert fault is None
    assert len(numbers) > 20_000
    position = end_of(path)
    assert read_numbers(source(path), position) == []
    path.write_bytes(whole)
    assert numbers + read_numbers(source(path), position) == list(range(60_000))


def test_a_wrong_checksum_is_a_fault(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(table(0, 60_000))[:-8] + bytes(8))
    assert rows(tmp_path / "a.gz")[-1] == "damaged_file"


def test_a_linked_subfolder_is_read_once_and_a_loop_is_not_followed(tmp_path):
    data, disk = tmp_path / "data", tmp_path / "disk"
    for folder, start in [(data / "a", 0), (disk, 2), (tmp_path / "unrelated", 90)]:
        folder.mkdir(parents=True)
        (folder / "x.csv").write_bytes(table(start, start + 2))
    for link, target in [
        (data / "b", disk),
        (data / "c", disk),
        (data / "d", "a"),
        (data / "e", ".."),
        (disk / "f", data),
    ]:
        link.symlink_to(target)
    assert read_numbers(source(data)) == [0, 1, 2, 3]
    with follow(data) as running:
        assert exactly(running, 4) == [0, 1, 2, 3]


def test_a_subfolder_that_cannot_be_listed_is_named(tmp_path, caplog):
    (tmp_path / "a.csv").write_bytes(table(0, 2))
    with contextlib.chdir(tmp_path):  # A path can be too long even for root, whom no permission stops.
        for _ in range(17):
            Path("x" * 250).mkdir()
            os.chdir("x" * 250)
    assert read_numbers(source(tmp_path)) == [0, 1]
    assert "is passed over: File name too long" in caplog.text


def test_an_unreadable_file_stops_only_a_job_that_has_read_nothing(tmp_path, caplog):
    (tmp_path / "b").write_bytes(b"\x89PNG\0\0\0")
    (tmp_path / "c").write_bytes(table(2, 4))
    with pytest.raises(UsageError, match="neither Parquet nor UTF-8"):
        read_chunks(source(tmp_path))
    (tmp_path / "a").write_bytes(table(0, 2))
    reading = source(tmp_path)
    assert read_numbers(reading) == [0, 1, 2, 3]
    assert measure(reading, "files_unreadable_total") == 1
    assert "passed over" in caplog.text


def test_shares_are_disjoint_and_their_number_may_change(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "old.csv").write_bytes(table(100, 103))
    for index in range(6):
        (tmp_path / f"data/{index}.csv").write_bytes(table(10 * index, 10 * index + 10))
    position, seen = dict(end_of(tmp_path / "old.csv")), []
    for count, taken in [(2, 4), (3, 3), (1, None)]:
        shares = [read_chunks(source(tmp_path / "data", (i, count)), position, batch_size=4) for i in range(count)]
        seen += numbers_in(chunk.decode() for chunks in shares for chunk in chunks[:taken])
        parts = [chunks[:taken][-1].position for chunks in shares]
        position = {key: entry for part in parts for key, entry in part.items()}
        assert len(position) == sum(map(len, parts))
    assert sorted(seen) == list(range(60))
    assert read_numbers(source(tmp_path / "old.csv"), position) == []


def test_would_read(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "a.csv").write_bytes(table(0, 2))
    (tmp_path / "link").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data / "a.csv")
    names = ["data/a.csv", "data/out.jsonl", "data/state", "data/.state", "link/new.csv", "hard", "out.csv"]

    def read_by(location):
        return [name for name in names if source(location).would_read(tmp_path / name)]

    assert read_by(data) == ["data/a.csv", "data/out.jsonl", "data/state", "link/new.csv", "hard"]
    assert read_by(data / "*.csv") == ["data/a.csv", "link/new.csv", "hard"]
    assert read_by(data / "a.csv") == ["data/a.csv", "hard"]
    assert [source(data / "a.csv", follow=follow).would_read(data / "a.1.csv") for follow in (0, 1)] == [False, True]


@pytest.mark.parametrize("parts", [[b"A title\n", b"n,word\n", b"0,a\n1,", b"b\n"], [b'{"n"', b':0}\n{"n":', b"1}\n"]])
def test_a_slow_pipe_delivers_each_line_at_once_and_can_be_stopped(tmp_path, parts):
    os.mkfifo(tmp_path / "pipe")
    with Running(source(tmp_path / "pipe"), expected=("n",)) as running, (tmp_path / "pipe").open("wb", 0) as pipe:
        for part in parts[:-2]:
            pipe.write(part)
            assert running.settle(0.15) == []
        pipe.write(parts[-2])
        assert numbers_in(running.take(1)) == [0]
        pipe.write(parts[-1])
        assert numbers_in(running.take(1)) == [1]
        assert running.position == {}


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_pipe_is_read_to_its_end(tmp_path, kind):
    os.mkfifo(tmp_path / "pipe")
    with Running(source(tmp_path / "pipe")) as running:
        (tmp_path / "pipe").write_bytes(COMPRESSORS[kind](table(0, 150_000)[:-1]))
        assert numbers_in(running.take(150_000)) == list(range(150_000))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_another_encoding_is_read_and_resumed(tmp_path, encoding):
    path = tmp_path / "a.csv"
    path.write_bytes("n,città\r\n0,Zürich\r\n1,Malmö\r\n".encode(encoding))
    assert rows(path, encoding=encoding) == [{"n": "0", "città": "Zürich"}, {"n": "1", "città": "Malmö"}]
    position = read_chunks(source(path, encoding=encoding), batch_size=1)[0].position
    assert read_numbers(source(path, encoding=encoding), position) == [1]
    if encoding != "utf-8-sig":
        with pytest.raises(UsageError, match="--encoding"):
            rows(path)


def shops(start, encoding):
    text = "n,shop\n" + "".join(f"{n},{'Orléans' if n % 200 >= 180 else 'Lyon'}\n" for n in range(start, start + 200))
    return text.encode(encoding)


def test_rows_in_another_encoding_are_rejected_and_read_once_the_file_is_converted(tmp_path):
    (tmp_path / "0.csv").write_bytes(shops(0, "utf-8"))
    before = end_of(tmp_path)
    (tmp_path / "1.csv").write_bytes(shops(200, "cp1252"))
    assert read_numbers(source(tmp_path), before) == [*range(200, 380), *[None] * 20]
    (tmp_path / "1.csv").write_bytes(shops(200, "utf-8"))
    assert read_numbers(source(tmp_path), before) == list(range(200, 400))


def test_bad_bytes_cost_only_their_rows(tmp_path):
    (tmp_path / "a").write_bytes(shops(0, "utf-8").replace(b"0,Lyon", b"0,Lyo\xc3", 9))
    assert rows(tmp_path / "a").count("invalid_encoding") == 9


@pytest.mark.parametrize("content", [b"", b"\n\n", b"n,word\n"])
def test_a_file_without_events_is_named_and_read_once_it_has_some(tmp_path, caplog, content):
    (tmp_path / "a.csv").write_bytes(table(0, 2))
    (tmp_path / "b.csv").write_bytes(content)
    position = end_of(tmp_path)
    assert "b.csv holds no events" in caplog.text
    (tmp_path / "b.csv").write_bytes(table(2, 4))
    assert read_numbers(source(tmp_path), position) == [2, 3]


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda objects: "\ufeff" + json.dumps(objects, indent=2),
        lambda objects: "\n".join(json.dumps(each, indent=1) for each in objects),
        lambda objects: "".join(map(json.dumps, objects)),
        lambda objects: "[\n" + ",\n".join(map(json.dumps, objects)) + "\n]\n",
        lambda objects: "\r\n\r\n".join(map(json.dumps, objects)),
        lambda objects: "\r".join(map(json.dumps, objects)),
    ],
)
def test_json_is_told_from_content_and_resumed(tmp_path, spell):
    path = tmp_path / "a.csv"
    path.write_bytes(spell([{"n": n, "word": "}{"} for n in range(9)]).encode())
    assert read_numbers(source(path)) == list(range(9))
    position = read_chunks(source(path), batch_size=4)[0].position
    path.rename(tmp_path / "moved")
    assert read_numbers(source(tmp_path / "moved"), position) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("above", ["// exported\n", "```json\n", "/* a */\n\n# b\n"])
def test_json_below_a_remark_is_not_taken_for_a_table(tmp_path, above):
    (tmp_path / "a").write_text(above + json.dumps([{"n": 1, "word": "a"}] * 3, indent=1))
    with pytest.raises(UsageError, match="JSON below a comment"):
        rows(tmp_path / "a")


def test_random_bytes_are_refused_or_rejected_but_never_crash(tmp_path):
    generator, outcomes = random.Random(0), set()
    pieces = [*(bytes([byte]) for byte in b',;\t| "\n\n\r1a.#{[:\xff'), b"y", b"\xef\xbb\xbf", b"\x1f\x8b"]
    for _ in range(1000):
        (tmp_path / "a").write_bytes(b"".join(generator.choices(pieces, k=generator.randrange(40))))
        try:
            for batch in batches(tmp_path / "a", "y"):
                batch.columns.validate(full=batch.has_header)
                assert len(batch.origin["line"]) == len(batch)
            outcomes.add("read")
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("name", "target", "count", "width"),
    [
        ("AirQualityUCI.csv", "CO(GT)", 300, 15),
        ("winequality-red.csv", "quality", 300, 12),
        ("adult.test", "15", 300, 15),
        ("bank_bom.csv", "y", 300, 17),
        ("GLB.Ts+dSST.csv", "J-D", 143, 19),
        ("horse-colic.data", "24", 300, 28),
        ("pollution.csv", "pm2.5", 300, 13),
        ("restaurant.json", "rating", 220, 9),
        ("heart_scale", None, 270, None),
        ("vw_0002.dat", None, 250, None),
    ],
)
def test_public_files_need_no_option(shared, name, target, count, width):
    found = batches(shared / "streams/raw" / name, *filter(None, [target]))
    assert sum(map(len, found)) == count
    assert not any(batch.faults for batch in found)
    if target:
        assert target in found[0].columns.schema.names
        assert found[0].columns.num_columns == width
    else:
        assert "target" in {*found[0].roles, *found[0].roles.values()}
