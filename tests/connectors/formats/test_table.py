import csv
import io
import logging
import random
from collections import Counter

import pytest

from streamreg_base.errors import UsageError
from streamreg_connectors.records import MAX_RECORD_BYTES
from tests.connectors.files.reading import batches, lines, rows, source, table
from tests.connectors.source_contract import Running, numbers_in, read_chunks, rows_of

CLEAN = "size,city,y\n1.5,Oslo,10\n-2.25,New York,20\n3,Rome,30\n"
ROWS = list(csv.DictReader(io.StringIO(CLEAN)))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaced bars": CLEAN.replace(",", " | "),
    "aligned": ' size  city   y\n 1.5   Oslo\t10 \n-2.25 "New York" 20\n 3     Rome   30\n',
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": 'size,city,y\n"1,5",Oslo,10\n"-2,25",New York,20\n3,Rome,30\n',
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces before quotes": CLEAN.replace(",", " , ").replace("New York", '"New York"').replace("city", '"city"'),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("10\n", "10\r").replace("20\n", "20\r\n"),
    "no last line end": CLEAN[:-1],
    "title": "Sales of y, by city\nMade 2024-01-01\n\n" + CLEAN,
    "padded title": "Sales;;\ny;;\n;;\n" + GERMAN,
    "excel hint": "sep=;\n" + GERMAN,
    "many comments": "# a, remark, here, y\n" * 300 + CLEAN,
    "header as comment": "# " + CLEAN,
    "empty rows": "\n \n" + CLEAN.replace("10\n", '10\n\n,,\n"","",""\n') + ",,\n\n\x1a",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "delimiter after rows": CLEAN.replace("0\n", "0,\n"),
    "delimiter after header": CLEAN.replace("y\n", "y,\n"),
    "joined": "\ufeffSales\n" + CLEAN.replace("3,R", "\ufeffSales\nsize,city,y\n3,R"),
    "joined in another order": "size,city,y\n1.5,Oslo,10\ny,size,city\n20,-2.25,New York\nsize,city,y\n3,Rome,30\n",
    "joined in another case": 'size,city,y\n1.5,Oslo,10\n"Y", "Size",CITY,\n20,-2.25,New York\n30,3,Rome\n',
    "joined by r": "size,city,y\n1,1.5,Oslo,10\n2,-2.25,New York,20\ny,size,city\n1,30,3,Rome\n",
    "pandas index": "".join(f"{index}," + line for index, line in zip(["", 0, 1, 2], io.StringIO(CLEAN), strict=True)),
    "r row names": "".join(
        index + line for index, line in zip(["", "1,", "2,", "3,"], io.StringIO(CLEAN), strict=True)
    ),
}


@pytest.mark.parametrize("expected", [("y",), ("Y ",), ()])
@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_rows(write, name, batch_size, expected):
    assert rows(write(SPELLINGS[name]), *expected, batch_size=batch_size) == ROWS


@pytest.mark.parametrize(
    ("text", "expected", "first"),
    [
        ("1,a,2\n3,b,4\n", "3", {"1": "1", "2": "a", "3": "2"}),
        ("Some title\n1,5;a;3\n2,5;b;3\n", "3", {"1": "1.5", "2": "a", "3": "3"}),
        ("red,yes\nblue,no\n", "2", {"1": "red", "2": "yes"}),
        ("?,1\n2,3\n", "2", {"1": "?", "2": "1"}),
        ("0,1,2\n5,6,7\n", "2", {"0": "5", "1": "6", "2": "7"}),
        ("id,2019,2020\n5,6,7\n", "2020", {"id": "5", "2019": "6", "2020": "7"}),
        ("y\n1.5\n\n2\n", "y", {"y": "1.5"}),
        ("y\n1,5\n2,5\n3,5\n", "y", {"y": "1.5"}),
        ("sale price\n1\n2\n", "sale price", {"sale price": "1"}),
        ("4\n5\n", "1", {"1": "4"}),
        ("x,x,,x_2,y\n1,2,3,4,5\n", "y", {"x": "1", "x_2": "4", "x_3": "2", "3": "3", "y": "5"}),
        ("#,y\n1,2\n", "y", {"#": "1", "y": "2"}),
        ('"a\nb",y\n1,2\n', "y", {"a\nb": "1", "y": "2"}),
        ("tags\ty\n1,2\t1\n1,2,3\t2\na,b\t3\n", "y", {"tags": "1,2", "y": "1"}),
        ("at,y\n2024-01-01 10:00,1\n2024-01-01 11:00,2\n", "y", {"at": "2024-01-01 10:00", "y": "1"}),
        ('size,y\n5" disk,1\n3" disk,2\n', "y", {"size": '5" disk', "y": "1"}),
    ],
)
def test_first_row(write, text, expected, first):
    assert rows(write(text), expected)[0] == first


def test_options_settle_what_content_cannot(write):
    path = write("a\ty\n1,234\t1\n")
    with pytest.raises(UsageError, match=r'"1,234" in column "a" .* --decimal'):
        rows(path, "y")
    assert rows(path, decimal="comma")[0]["a"] == "1.234"
    assert rows(path, decimal="point")[0]["a"] == "1234"
    assert rows(path, header="no", decimal="point")[0] == {"1": "a", "2": "y"}
    assert rows(write("a:b\n7:5\n3:4\n"), delimiter=":", skip_rows=1, header="yes") == [{"7": "3", "5": "4"}]


def test_a_decimal_comma_may_first_come_late(write):
    assert rows(write("a;y\n" + "1;2\n" * 20_000 + "2,5;2.5\n"), "y")[-1] == {"a": "2.5", "y": "2.5"}


def test_unwanted_columns_are_null_and_verbatim_ones_keep_their_spelling(write):
    (chunk,) = read_chunks(source(write("a;b;c\n1,5;2,5;3,5\n")), wanted="b".__ne__, verbatim="c".__eq__)
    assert chunk.decode().columns.to_pylist() == [{"a": "1.5", "b": None, "c": "3,5"}]


def test_a_header_alone_still_names_the_columns(write):
    (batch,) = batches(write("a,y\n"), "y")
    assert (len(batch), batch.has_header, batch.columns.schema.names) == (0, True, ["a", "y"])


@pytest.mark.parametrize("batch_size", [1, 2, 3, 100])
def test_bad_rows_are_faults_on_their_own_lines(write, batch_size):
    text = b'n,word\n0,"a\n\nb"\n1\n2,b,c\n3,"open\n4,d\n\n5,"e,f"\n6,\xff\n7,g,,\n8,"open\n9,h\n'
    found = batches(write(text), "n", batch_size=batch_size)
    assert [row if isinstance(row, str) else row["word"] for batch in found for row in rows_of(batch)] == [
        *["a\n\nb", "wrong_cell_count", "wrong_cell_count", "unclosed_quote", "d", "e,f"],
        *["invalid_encoding", "g", "unclosed_quote", "h"],
    ]
    assert lines(found) == [2, 5, 6, 7, 8, 10, 11, 12, 13, 14]
    raws = [batch.raw(fault.row) for batch in found for fault in batch.faults]
    assert raws == [b"1", b"2,b,c", b'3,"open', b"6,\xff", b'8,"open']


@pytest.mark.parametrize("cell", ['"Grand Total"', "TOTAL:", " Summe ", "Subtotal"])
@pytest.mark.parametrize("first", ["2024-01-0{}", "0{}.01.2024 10:00", "{}"])
def test_a_row_of_totals_below_numbers_or_dates_is_rejected(write, first, cell):
    assert rows(write(f"day,y\n{first.format(1)},1\n{first.format(2)},2\n{cell},3\n"))[-1] == "totals_row"


@pytest.mark.parametrize("cell", ["Total Fitness Gym", "Sum 41", "Totals;x", "Summer"])
@pytest.mark.parametrize("first", ["12 High St", "12"])
def test_a_name_that_starts_like_a_total_is_an_event(write, caplog, first, cell):
    assert rows(write("place,y\n" + f"{first},1\n" * 200 + f"{cell},3\n"))[-1] == {"place": cell, "y": "3"}
    assert "totals" not in caplog.text


def test_a_total_that_may_be_a_name_is_read_with_a_warning(write, caplog):
    assert rows(write("oil firm,y\n7 Eleven,1\n76 Gas,2\nTotal,3\n"))[-1] == {"oil firm": "Total", "y": "3"}
    assert 'A row whose "oil firm" is "Total" is read as an event' in caplog.text
    (chunk,) = read_chunks(source(write("term,y\n1,1\n2,2\nSum,3\n")), verbatim="term".__eq__)
    assert not chunk.decode().faults


@pytest.mark.parametrize("batch_size", [1, 100])
def test_every_line_is_counted_by_its_kind(write, batch_size):
    top = '# made today\nSales\n,,\n\na,"b\nc",y\n'
    text = top + '1,"x\n\ny",2\n\n' + top + '3,x,4\ny,"b\nc",a\n\n5,x,6\n,,\n7,x'
    found = batches(write(text), "y", batch_size=batch_size)
    counts = sum((Counter(batch.skipped) for batch in found), Counter())
    assert counts == {"comment": 2, "title": 2, "header": 4, "blank": 7, "continuation": 4}
    assert counts.total() + sum(map(len, found)) == len(text.splitlines())
    assert sum((Counter(batch.skipped) for batch in batches(write("Sales\n1,2\n3,4\n"), "2")), Counter()) == {
        "title": 1
    }


def test_the_log_states_the_dialect_once_for_like_files(tmp_path, caplog):
    for day in range(3):
        (tmp_path / f"{day}.csv").write_text(f"Day {day}\n;a;y\n0;1,5;{day}\n1;2,5;7\n")
    with caplog.at_level(logging.INFO):
        assert len(rows(tmp_path, "y")) == 6
    assert [message.partition(" is read as ")[2] for message in caplog.messages] == [
        "a table separated by semicolons, with a header; the titles above it skipped; "
        'its first column of row numbers left out; decimal commas in "a"'
    ]


@pytest.mark.parametrize("delimiter", ",;\t ")
def test_each_line_is_split_as_pythons_csv_splits_it(write, delimiter):
    generator = random.Random(delimiter)
    pieces = ["a", "é", "b" * 17, '"', '""', '"c d"', " ", delimiter, delimiter]
    texts = ["z" + "".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(3000)]
    wanted = {}
    for text in texts:
        line = text.strip(" ") if delimiter == " " else text
        parsed = list(csv.reader([line + "\n", "end\n"], delimiter=delimiter, skipinitialspace=True))
        if len(parsed) == 2:  # Otherwise a quote is left open.
            cells = [cell.strip(" ") for cell in parsed[0]]
            fits = len(cells) >= 3 and not any(cells[3:])
            wanted[text] = dict(zip("pqr", cells, strict=False)) if fits else "wrong_cell_count"
    path = write("\n".join([delimiter.join("pqr"), *[delimiter.join("123")] * 100, *wanted]))
    assert rows(path, "r", delimiter=delimiter)[100:] == list(wanted.values())
    assert 100 < sum(row == "wrong_cell_count" for row in wanted.values()) < len(wanted) - 100


def test_an_unclosed_quote_does_not_stall_a_live_stream(write):
    with Running(source(write(table(0, 9) + b'9,"open\n' + table(10, 50, header=False)), follow=True)) as running:
        assert numbers_in(running.take(50)) == [*range(9), None, *range(10, 50)]


@pytest.mark.parametrize("start", [b"2,", b'2,"'])
def test_an_endless_line_is_one_fault(write, start):
    path = write(table(0, 2) + start + b"x" * (2 * MAX_RECORD_BYTES + 5) + b"\r\n3,a\n")
    chunks = read_chunks(source(path), expected=("n",))
    found = [chunk.decode() for chunk in chunks]
    assert (numbers_in(found), lines(found)) == ([0, 1, None, 3], [2, 3, 4, 5])
    assert found[1].faults[0].reason == "too_large"
    assert numbers_in(chunk.decode() for chunk in read_chunks(source(path), chunks[1].position, expected=("n",))) == [3]


def test_limits_are_refused_by_name(write):
    with pytest.raises(UsageError, match="16 MiB"):
        rows(write(b"x" * (MAX_RECORD_BYTES + 9)))
    with pytest.raises(UsageError, match="100,001 columns"):
        rows(write((b"1," * 100_000 + b"1\n") * 2))


def test_a_wide_table(write):
    names = [f"a_rather_long_name_for_column_number_{index}" for index in range(3000)]
    text = ",".join(names) + "\n" + (",".join(map(str, range(3000))) + "\n") * 30
    assert rows(write(text), names[5]) == [dict(zip(names, map(str, range(3000)), strict=True))] * 30


@pytest.mark.parametrize("seed", range(6))
def test_what_python_writes_is_read_back_whatever_the_chunks(write, monkeypatch, seed):
    generator = random.Random(seed)
    cells = [[str(n), *("".join(generator.choices('ab"é,;\n\r ', k=4)) + "z" for _ in "ab")] for n in range(200)]
    text = io.StringIO()
    csv.writer(text, delimiter=",;\t"[seed % 3]).writerows([["n", "a", "b"], *cells])
    monkeypatch.setattr("streamreg_connectors.formats.cutter.CHUNK_BYTES", generator.randrange(3, 50))
    assert [list(row.values()) for row in rows(write(text.getvalue()), "n")] == [
        [cell.strip(" ") for cell in row] for row in cells
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_verdict_never_depends_on_where_chunks_end(write, monkeypatch, seed):
    generator = random.Random(seed)
    pieces = [b"1,2,3\n"] * 3 + [
        b"\xef\xbb\xbf",
        b"\r\n",
        b'"a"',
        *(bytes([byte]) for byte in b'ab,,,"" \t\n\n\r\xff\0'),
    ]
    path = write(b"a,b,y\n" + b"1,2,3\n" * 100 + b"".join(generator.choices(pieces, k=600)))

    def read(batch_size):
        found = batches(path, "y", batch_size=batch_size)
        return rows(path, "y", batch_size=batch_size), lines(found)

    whole = read(1000)
    assert read(1) == whole
    monkeypatch.setattr("streamreg_connectors.formats.cutter.CHUNK_BYTES", generator.randrange(1, 9))
    assert read(1000) == whole
