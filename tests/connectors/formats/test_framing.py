import csv
import io

import pytest

from tests.connectors.files.reading import batches, lines, rows


@pytest.mark.parametrize("delimiter", "\t,; ")
@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize(("first", "gap"), [(0, 1), (3, 20), (150, 2), (150, 40)])
@pytest.mark.parametrize(("opening", "closing"), [('"big', '12"'), ('"', '"')])
def test_no_row_vanishes_between_stray_quotes(write, delimiter, column, first, gap, opening, closing):
    body = [["a", "b"] for _ in range(200)]
    for n, row in enumerate(body):
        row.insert(column, {first: opening, first + gap: closing}.get(n, "c"))
        row.insert(1, str(n))
    path = write("\n".join(delimiter.join(row) for row in [["u", "y", "v", "w"], *body]))
    assert lines(batches(path, "y")) == list(range(2, 202))
    for row, written in zip(rows(path, "y"), body, strict=True):
        assert list(row.values()) == written if isinstance(row, dict) else delimiter != "\t" and opening in written


def test_no_bad_row_vanishes_either(write):
    path = write("y\ta\n" + "1\tx\n" * 100 + '1\t"big\nNA\tx\nshort\n3\t12"\n')
    assert lines(batches(path, "y")) == list(range(2, 106))


def test_no_row_vanishes_between_quotes_in_different_columns(write):
    assert [list(row.values()) for row in rows(write('y\ta\tb\n1\tx\t"big\n2\tx\tx\n3\t12"\tx\n4\tx\tx\n'), "y")] == [
        *[["1", "x", '"big'], ["2", "x", "x"], ["3", '12"', "x"], ["4", "x", "x"]]
    ]


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("names", [["y", "text"], ["text", "y"], ["y", "text", "z"]])
@pytest.mark.parametrize(
    "text",
    [
        "Hello\nWell, bye",
        "Flat 2\n12, High St",
        "a,b\nc,d\ne,f",
        "Error\n\tat one\n\tat two",
        "\nx\n",
        'a "b"\r\n\r\nc;d',
    ],
)
def test_a_real_cell_may_span_lines(write, delimiter, names, text):
    wanted = [{name: text if name == "text" else str(n) for name in names} for n in range(5)]
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([names, *(row.values() for row in wanted)])
    assert rows(write(written.getvalue()), "y") == wanted


@pytest.mark.parametrize("before", [0, 150])
@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (r'"pipe 3\" wide, steel"', 'pipe 3" wide, steel'),
        (r'"pipe 3\""', 'pipe 3"'),
        (r'"the \"best\" one"', 'the "best" one'),
        (r'"\"a\", \"b\""', '"a", "b"'),
        (r"a\, b", "a, b"),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"{""a"": ""x\""y""}"', r'{"a": "x\"y"}'),
        ("C:\\", "C:\\"),
    ],
)
def test_a_backslash_escapes_only_in_a_row_that_is_otherwise_malformed(write, before, cell, text):
    found = rows(write("item,y\n" + '"bolt",1\n' * before + f'{cell},2\n"bolt",3\n' * 3), "y")
    assert found[before:] == [{"item": text, "y": "2"}, {"item": "bolt", "y": "3"}] * 3
