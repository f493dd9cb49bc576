import pytest

from streamreg_base.errors import UsageError
from tests.connectors.files.reading import rows, source
from tests.connectors.source_contract import read_chunks


def cells(found):
    return [",".join(row.values()) for row in found]


@pytest.mark.parametrize("count", [2, 500, 9000])
@pytest.mark.parametrize("row", ["#{0},{0}.5,7", "#f{0},{0},7", "# {0},1,7", "%{0},red,7", "//cdn/{0},red,blue"])
@pytest.mark.parametrize(
    ("top", "target"), [("", "3"), ("#,x,y\n", "y"), ("# A remark\nid,x,y\n", "y"), ("# So\n", "3")]
)
def test_rows_may_start_like_comments(write, top, target, row, count):
    body = [row.format(1500 + n) for n in range(count)]
    assert cells(rows(write(top + "\n".join(body)), target)) == body


def test_only_the_first_rows_may_start_like_comments(write):
    body = [f"{'#' * (n < 9)}tag{n},{n}" for n in range(20)]
    assert cells(rows(write("\n".join(body)), "2")) == body


@pytest.mark.parametrize("at", [0, 1, 47, 59])
@pytest.mark.parametrize(
    ("usual", "odd"), [("{0},n,{0}.5", "3,y,4.5"), ("a,n,no", "b,y,no"), ("{0},a,n", "3,a,y"), ("{0},a,{0}", "3,a,y")]
)
def test_a_part_without_a_header_may_hold_the_targets_name(tmp_path, usual, odd, at):
    body = [odd if n == at else usual.format(n) for n in range(60)]
    (tmp_path / "1").write_text("x,flag,y\n1,n,2\n")
    (tmp_path / "2").write_text("\n".join(body))
    found = rows(tmp_path, "y")
    assert (cells(found[1:]), list(found[-1])) == (body, ["x", "flag", "y"])


@pytest.mark.parametrize(
    ("first", "second"),
    [("a,y\n1,2", "b,y\n3,4"), ("a,y\nu,v", "b,y\nw,x"), ("y,2019,2020\nu,1,2", "y,2021,2022\nv,3,4")],
)
def test_a_part_with_another_header_keeps_it(tmp_path, first, second):
    (tmp_path / "1").write_text(first)
    (tmp_path / "2").write_text(second)
    assert rows(tmp_path, "y")[1:] == [dict(zip(*(line.split(",") for line in second.split()), strict=True))]


def test_rows_above_a_header_are_no_titles(tmp_path):
    (tmp_path / "2").write_text("3,4\n5,6\nx,y\n7,8\n")
    with pytest.raises(UsageError, match=r"look like rows.*--skip-rows"):
        rows(tmp_path, "y")
    assert cells(rows(tmp_path, "y", skip_rows=2)) == ["7,8"]
    (tmp_path / "1").write_text("x,y\n1,2\n")
    assert cells(rows(tmp_path, "y")) == ["1,2", "3,4", "5,6", "7,8"]


@pytest.mark.parametrize("first", ["x,,", "***,***,a", "x,NA,b"])
def test_a_dirty_first_row_is_no_header(write, first):
    assert cells(rows(write(first + "\n1,2,a\n3,4,a\n"), "2")) == [first, "1,2,a", "3,4,a"]


def test_a_value_that_equals_the_targets_name_makes_no_header(write):
    assert list(rows(write("1,2,y\n3,4,n\n5,6,y\n"), "y")[0]) == ["1", "2", "3"]


def test_one_stray_cell_after_a_closing_comma_shifts_no_column(write):
    found = rows(write("id,y\n1,5,\n2,6,x\n3,7,\n"), "y", header="yes")
    assert found == [{"id": "1", "y": "5"}, "wrong_cell_count", {"id": "3", "y": "7"}]


def test_a_row_whose_values_are_the_names_is_a_row(write):
    assert cells(rows(write("A,B\na,a\nb,b\nb,a\nA,B\n"), "B")) == ["a,a", "b,b", "b,a", "A,B"]


def test_numbered_rows_that_end_in_a_tab_may_be_rs(write):
    text = "a\ty\tz\n1\t5\t6\t\n2\t7\t8\t\n"
    with pytest.raises(UsageError, match="--header yes"):
        rows(write(text), "y")
    assert rows(write(text), "y", header="yes")[0] == {"a": "1", "y": "5", "z": "6"}
    assert rows(write("\t" + text), "y")[0] == {"a": "5", "y": "6", "z": ""}


def test_numbered_columns_cost_no_row(write):
    assert cells(rows(write("0,1,2\n.5,.6,.7\n2,1,0\n0,1,2\n"), "2")) == [".5,.6,.7", "2,1,0", "0,1,2"]
    path = write("0,1,2\n1,0,2\n0,3,1\n")
    with pytest.raises(UsageError, match="--header no or --header yes"):
        rows(path, "2")
    assert len(rows(path, "2", header="no")) == 3


def test_a_declared_column_does_not_make_a_header(write):
    (chunk,) = read_chunks(source(write("red,other\nblue,1.1\nred,1.10\n")), expected=("2",), verbatim="2".__eq__)
    assert chunk.decode().columns["2"].to_pylist() == ["other", "1.1", "1.10"]


@pytest.mark.parametrize("names", [["1", "2", "3", "4"], ["Ann", "Bo", "Cy", "Di"]])
@pytest.mark.parametrize("delimiter", ",\t")
def test_r_names_no_column_of_row_names_though_last_cells_are_empty(write, delimiter, names):
    text = "cost,y,note\n" + "".join(
        f"{name},{n}.5,{n},{'ok' * (n == 1 or (n, delimiter) == (3, ','))}\n" for n, name in enumerate(names)
    )
    kept = {} if names[0] == "1" else {"1": "Cy"}
    assert rows(write(text.replace(",", delimiter)), "y")[2] == kept | {"cost": "2.5", "y": "2", "note": ""}


@pytest.mark.parametrize(
    ("index", "is_kept"),
    [
        ("0 1 2 3", False),
        ("812 4 77 2001", False),
        ("0 1 2 0 1 2", False),
        ("2024-01-01 2024-01-02", True),
        ("2019 2020 2021", True),
        ("20240101 20240102", True),
        ("1700000000 1700000060", True),
        ("0.0 0.5 1.0", True),
        ("north south", True),
        ("7 7 3 3 7", True),
    ],
)
def test_an_unnamed_first_column_is_left_out_only_if_it_numbers_the_rows(write, index, is_kept):
    found = rows(write(",a,y\n" + "".join(f"{cell},1,2\n" for cell in index.split())), "y")
    assert found == [{"1": cell, "a": "1", "y": "2"} if is_kept else {"a": "1", "y": "2"} for cell in index.split()]


@pytest.mark.parametrize("text", ["1,2.5,3,\n2,3.5,4,ok\n3,4.5,5,\n", '"1",2.5,3,\n"2",3.5,4,\n"3",4.5,5,\n'])
def test_a_header_that_may_be_r_s_is_refused_between_commas_too(write, text):
    with pytest.raises(UsageError, match=r'--header yes.*start the header with ","'):
        rows(write("cost,y,note\n" + text), "y")
    assert rows(write(",cost,y,note\n" + text), "y")[0] == {"cost": "2.5", "y": "3", "note": ""}
    assert rows(write("cost,y,note\n" + text.replace("ok", "")), "y", header="yes")[0]["y"] == "2.5"


FIRST_PART = "shop,x,y\n" + "Oslo,1.5,2\n" * 120


@pytest.mark.parametrize("batch_size", [7, 1000])
@pytest.mark.parametrize(
    ("header", "row"),
    [("town,z,y", "Rome,7,8"), ("Y,x,w", "8,7,6"), ("shop,x,new one,y", "Rome,7,a,8"), ("x,y", "7,8")],
)
def test_a_later_header_with_other_names_is_followed(write, header, row, batch_size):
    path = write(FIRST_PART + f"{header}\n{row}\n" * 2 + FIRST_PART)
    found = rows(path, "y", batch_size=batch_size)
    assert found[120:122] == [dict(zip(header.lower().split(","), row.split(","), strict=True))] * 2
    assert found[122:] == found[:120]


@pytest.mark.parametrize("index", ["", "0,"])
@pytest.mark.parametrize(("header", "row"), [("x,y", "7,8"), ("y,w,x", "8,6,7"), ("shop,w,x,y", "Rome,6,7,8")])
def test_a_few_rows_above_another_header_are_no_titles(write, header, row, index):
    text = f"{index[1:]}shop,x,y\n{index}Oslo,1,2\n{index[1:]}{header}\n" + f"{index}{row}\n" * 150
    assert [(own["x"], own["y"]) for own in rows(write(text), "y")] == [("1", "2")] + [("7", "8")] * 150


@pytest.mark.parametrize("row", ["shop,NA,NA", "y,low,high", "shop,off,low", "x,y,3", "shop,,"])
def test_a_row_that_holds_a_name_is_no_header(write, row):
    found = rows(write(f"{FIRST_PART}{row}\nRome,7,8\n"), "y")
    assert [list(own.values()) for own in found[120:]] == [row.split(","), ["Rome", "7", "8"]]


def test_a_table_that_may_be_a_summary_of_the_next_is_refused(write):
    path = write("name,x,y\nmean,2,3\nmax,3,4\n\nid,shop,x,y\n" + "7,Oslo,1,2\n" * 5)
    with pytest.raises(UsageError, match="--skip-rows 4; to learn both, --skip-rows 0"):
        rows(path, "y")
    assert [len(rows(path, "y", skip_rows=count)) for count in (4, 0)] == [5, 7]


def test_total_after_empty_cells_is_read_with_a_warning(write, caplog):
    assert len(rows(write("day,brand,y\n2024-01-01,Esso,1\n2024-01-02,Aral,2\n,Total,3\n"), "y")) == 3
    assert 'A row whose "brand" is "Total"' in caplog.text
