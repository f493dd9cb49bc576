import gzip
import io
import os
import random
from collections import Counter

import pyarrow as pa
import pytest
import scipy.io.arff

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.arff import MAX_DENSE_ATTRIBUTES
from tests.connectors.files.reading import append, batches, exactly, follow, lines, rows, source
from tests.connectors.source_contract import Running, numbers_in, read_chunks, rows_of

HEADER = """% A title
@RELATION 'a test'

@Attribute n INTEGER % counts
  @attribute\t'the colour'{red, 'dark \\'blue\\'', NA,"?", 1}
@attribute note string
@DATA
"""
BLANK = {"n": 0, "the colour": "red"}


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "data").write_bytes(text.encode(errors="surrogateescape"))
        return tmp_path / "data"

    return write


LINES = [
    ("1.5,red,plain", {"n": 1.5, "the colour": "red", "note": "plain"}),
    ("-2e3 , NA\t007,", {"n": -2000, "the colour": "NA", "note": "007"}),
    (
        r"""'3','dark \'blue\'',"a, {b}\t\\\% \001é" % why""",
        {"n": 3, "the colour": "dark 'blue'", "note": "a, {b}\t\\% \1é"},
    ),
    ("0,'?',it's_5%", {"n": 0, "the colour": "?", "note": "it's_5%"}),
    ("0,1,x, {2.5}", {"n": 0, "the colour": "1", "note": "x", "{weight}": 2.5}),
    ("{}", BLANK),
    (" {2 'a b', 0 4},", BLANK | {"n": 4, "note": "a b"}),
    ("{1 ?},{3}", {"n": 0, "{weight}": 3}),
    ("1,red", "wrong_cell_count"),
    ("1,,red,a,b", "wrong_cell_count"),
    ("one,red,a", "invalid_value"),
    ("1,green,a", "invalid_value"),
    ("1,red,'a", "invalid_line"),
    ("1,red,'a\\", "invalid_line"),
    ("1,red,a,{x}", "invalid_line"),
    ("1,red,a,{1} 2", "invalid_line"),
    ("1,red,a}", "invalid_line"),
    ("{0 1", "invalid_line"),
    ("{0}", "invalid_line"),
    ("{3 1}", "invalid_line"),
    ("{0 1, 0 2}", "invalid_line"),
    ("{0.5 1}", "invalid_line"),
    ("1,red,\udcff", "invalid_text"),
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("batch_size", [1, 100])
def test_each_line_is_read_by_itself(write, line_end, batch_size):
    text = "\ufeff" + HEADER + "\n".join(line for line, _ in LINES)
    assert rows(write(text.replace("\n", line_end)), batch_size=batch_size) == [row for _, row in LINES]


def test_types_roles_and_missing_values(write):
    (batch,) = batches(write(HEADER + "?,?,?\nNaN,1,1,{2}\n"))
    assert [pa.types.is_dictionary(kind) for kind in batch.columns.schema.types] == [False, True, True, False]
    assert str(batch.columns.to_pydict()["n"]) == "[nan, nan]"
    assert batch.columns["the colour"].to_pylist() == batch.columns["note"].to_pylist() == [None, "1"]
    assert (batch.roles, batch.has_header) == ({"weight": "{weight}"}, True)


def test_ids_keep_their_digits_and_unused_values_are_not_judged(write):
    path = write(HEADER + "12345678901234567891,green,a\n{}\n")
    (chunk,) = read_chunks(source(path), verbatim="n".__eq__, wanted="n".__eq__)
    assert rows_of(chunk.decode()) == [{"n": "12345678901234567891"}, {"n": "0"}]


def test_it_agrees_with_scipy_and_sparse_lines_with_dense_ones(write):
    rng, words = random.Random(0), [f"w{n}" for n in range(40)]
    header = "@relation r\n" + "".join(
        f"@attribute x{n} real\n@attribute c{n} {{{','.join(words)}}}\n" for n in range(5)
    )
    numbers = [lambda: "0", lambda: "?", lambda: repr(rng.gauss(0, 1) * 10.0 ** rng.randint(-9, 9))]
    table = [[v for _ in range(5) for v in (rng.choice(numbers)(), rng.choice([*words, "?"]))] for _ in range(200)]
    dense = header + "@data\n" + "".join(",".join(row) + "\n" for row in table)
    data, meta = scipy.io.arff.loadarff(io.StringIO(dense))
    cells = [[cell.decode() if isinstance(cell, bytes) else cell for cell in row] for row in data.tolist()]
    expected = [{name: cell for name, cell in zip(meta.names(), row, strict=True) if cell != "?"} for row in cells]
    entries = [",".join(f"{at} {cell}" for at, cell in enumerate(row) if cell not in ("0", "w0")) for row in table]
    for text in dense, header + "@data\n" + "".join(f"{{{row}}}\n" for row in entries):
        assert str(rows(write(text))) == str(expected)


@pytest.mark.parametrize(
    ("format", "written", "expected"),
    [
        ("", "2024-03-10T18:00:00", "2024-03-10T18:00:00"),
        ('"yyyy-MM-dd HH:mm:ss"', '"2024-03-10 18:00:00"', "2024-03-10 18:00:00"),
        ("dd/MM/yyyy", "03/10/2024", "2024-10-03"),
        ("yyyyMMdd", "20241003", "2024-10-03"),
        ("\"d MMM yy 'at' h:mm a Z\"", "'3 Oct 24 at 6:05 PM +0200'", "2024-10-03T18:05:00+02:00"),
        ("HH.mm", "18.05", "18:05:00"),
        ("dd/MM/yyyy", "10/13/2024", None),
    ],
)
def test_dates_follow_their_format(write, format, written, expected):
    path = write(f"@relation r\n@attribute t date {format}\n@data\n{written}\n?\n")
    assert rows(path) == [{"t": expected} if expected else "invalid_value", {}]


def test_a_header_of_many_thousands_of_attributes(write):
    count = 8 * MAX_DENSE_ATTRIBUTES
    header = "@relation r\n" + "".join(f"@attribute a{n} numeric\n" for n in range(count))
    header += "@attribute seen {no,yes,often}\n@attribute y {a,b}\n@data\n% first\n"
    (dense,) = rows(write(header + "1," * count + "no,b\n"), "y")
    assert (len(dense), dense["a7999"], dense["y"]) == (count + 2, 1, "b")
    assert rows(write(header + f"{{3 0.5,9 0,10 ?,{count} often}}\n{{{count + 1} b}}\n"), "y", "a9") == [
        {"a9": 0, "y": "a", "": [("a3", 0.5), ("a10=?", 1), ("seen=often", 1)]},
        {"a9": 0, "y": "b", "": []},
    ]
    missing, first, second = rows(write(header + "".join(f"{{{count} {own}}}\n" for own in ("?", "no", "yes"))), "y")
    assert (missing[""], first[""], second[""]) == ([("seen=?", 1)], [], [("seen=yes", 1)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@attribute bag relational\n@attribute a real\n@end bag\n@data\n", 'line 2 .* "bag" is relational'),
        ("@attribute two words real\n@data\n", 'unknown type "words"'),
        ("@attribute a {x,y\n@data\n", "is not @attribute with"),
        ("@attribute 'a real\n@data\n", "quote is not closed"),
        ("@attribute t date 'yyyy ww'\n@data\n", '"ww", which is not supported'),
        ("@attribute a real\n1\n", "no ARFF header that ends in @data"),
        ("@attribute a real\n@data 1\n", "line to itself"),
        ("@data\n", "declares no @attribute"),
        ("@attribute a real\n@data\n1\n@relation r\n@attribute b real\n@data\n2\n", "second ARFF header differs"),
    ],
)
def test_a_bad_header_is_refused_with_its_cause(write, text, message):
    with pytest.raises(UsageError, match=message):
        rows(write("@relation r\n" + text))


def instances(start, stop):
    return "".join(f"{n},red,@x\n" for n in range(start, stop))


def test_joined_files_resume_anywhere_and_every_line_is_counted(write):
    path, seen = write(HEADER + instances(0, 3) + "\n  % note\n" + HEADER + instances(3, 6)), 0
    chunks = read_chunks(source(path), batch_size=2)
    for chunk in chunks:
        seen += len(chunk.decode())
        assert numbers_in([rest.decode() for rest in read_chunks(source(path), chunk.position)]) == [*range(seen, 6)]
    found = [chunk.decode() for chunk in chunks]
    assert lines(found) == [8, 9, 10, 20, 21, 22]
    assert sum((Counter(batch.skipped) for batch in found), Counter()) == {"header": 10, "comment": 3, "blank": 3}


def test_it_may_be_compressed_piped_or_followed(tmp_path):
    data = (HEADER + instances(0, 50)).encode()
    (tmp_path / "packed").write_bytes(gzip.compress(data))
    assert numbers_in(batches(tmp_path / "packed", format="arff")) == list(range(50))
    os.mkfifo(tmp_path / "pipe")
    with Running(source(tmp_path / "pipe")) as running:
        (tmp_path / "pipe").write_bytes(data)
        assert numbers_in(running.take(50)) == list(range(50))
    (tmp_path / "log").write_bytes(b"% 1, 2\n" * 30)
    with follow(tmp_path / "log") as running:
        for part in data[:40], data[40 : len(HEADER) + 3]:
            assert exactly(running, 0) == []
            append(tmp_path / "log", part)
        append(tmp_path / "log", data[len(HEADER) + 3 :])
        assert exactly(running, 50) == list(range(50))
