import csv
import io
import random

import pytest

from streamreg_base.arrays import strings
from streamreg_base.cells import NUMBER, read_cells
from streamreg_base.errors import UsageError
from streamreg_connectors.formats import decimal_marks as marks
from tests.connectors.files.reading import batches, rows, source
from tests.connectors.source_contract import read_chunks

GROUPED = ["3.221", "1.421", "300", "180", "4.085", "4.572", "12", "999", "1.000", "77"]


def table(delimiter, **columns):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def values(path, **settings):
    """Column `a` as the features see it: numbers, words, or the reason that a row is rejected for."""

    def value(text):
        cells = read_cells(strings([text]))
        return cells.numbers[0, 0] if cells.kinds[0, 0] == NUMBER else text

    return [row if isinstance(row, str) else value(row["a"]) for row in rows(path, "a", **settings)]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "meanings",
    [
        {"1.234,5": 1234.5, "1.234": 1234, "1,234": 1.234, "-,5": -0.5, "1,5E-03": 0.0015, "7": 7},
        {"1\u00a0234,5": 1234.5, "12 345": 12345},
        {"1.234.567": 1234567, "1.234": 1234},
        {"1,234.5": 1234.5, "1,234": 1234, "1.234": 1.234},
        {"1.234,50 €": 1234.5, "-3,10 €": -3.1, "2.000 €": 2000, "1,459 €": 1.459, "(1.000,00 €)": -1000},
        {"€1,234.50": 1234.5, "€1,234": 1234, "€1.459": 1.459, "(2,000)": -2000},
        {"$3,221": 3221, "$300": 300},
        {"12,5%": 12.5, "1,125 %": 1.125},
        {"10,20,500": 1020500, "20,500": 20500},
        {"0.125": 0.125, "2.500": 2.5},
        {"0,125": 0.125, "2,500": 2.5},
    ],
)
def test_a_column_shows_its_own_mark(write, delimiter, meanings):
    for other in ("2.5", "2,5"):
        assert values(write(table(delimiter, a=meanings, b=[other] * len(meanings)))) == list(meanings.values())


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("note", ["ok", "", "7"])
@pytest.mark.parametrize("at", [0, 50, 150])
def test_one_comma_in_another_column_changes_nothing(write, delimiter, note, at):
    numbers = [f"{n}.500" for n in range(1, 201)]
    notes = ["3,4" if row == at else note for row in range(200)]
    assert values(write(table(delimiter, a=numbers, note=notes))) == list(map(float, numbers))


@pytest.mark.parametrize("seed", range(4))
def test_other_columns_never_change_a_value(write, seed):
    generator = random.Random(seed)
    pool = ["2.500", "17.125", "2,500", "1.5", "2.25", "1,5", "2,25", "1.234,5", "1,234.5", "300", "x", ""]
    compared = 0
    for _ in range(12):
        delimiter, own, late = generator.choice(",;\t"), generator.choices(pool, k=2), generator.sample(pool, 12)
        readings = []
        for other in (["1.5", "2.25"], ["1,5", "2,25"], ["1", "2"], ["x", "3,4"]):
            try:
                readings.append(values(write(table(delimiter, a=own * 50 + late, b=other * 56))))
            except UsageError as error:
                assert "--decimal" in str(error)
        assert all(len(set(row) - {"ambiguous_number"}) <= 1 for row in zip(*readings, strict=True))
        compared += len(readings) > 1
    assert compared > 3


@pytest.mark.parametrize(
    ("delimiter", "cells", "others", "as_point", "as_comma"),
    [
        *((delimiter, GROUPED, ["1"], 3.221, 3221) for delimiter in ",;\t"),
        (";", [cell.replace(".", ",") for cell in GROUPED], ["1"], 3221, 3.221),
        (";", GROUPED, ["1.5", "2.5"], 3.221, 3221),
        (";", [cell.replace(".", ",") for cell in GROUPED], ["1,5", "2,5"], 3221, 3.221),
        (";", ["250.000", "310.500"], ["1"], 250, 250_000),
        (";", ["1.250 €", "3.100 €"], ["1,5", "2,5"], 1.25, 1250),
        (";", ["1,250", "3,100"], ["1.5", "2.5"], 1250, 1.25),
        (",", ["1.250", "3.100"], ["1,5", "2,5"], 1.25, 1250),
        (",", ["1,250", "3,100"], ["1,5", "2,5"], 1250, 1.25),
        (",", ["2.500", "3,4"], ["1"], 2.5, 2500),
        ("\t", ["1,250", "3,100"], ["1"], 1250, 1.25),
    ],
)
def test_what_has_two_readings_is_refused_until_an_option_settles_it(
    write, delimiter, cells, others, as_point, as_comma
):
    path = write(table(delimiter, a=cells, b=(others * 10)[: len(cells)]))
    with pytest.raises(UsageError, match=f'"{cells[0]}" in column "a" .* --decimal'):
        values(path)
    assert (values(path, decimal="point")[0], values(path, decimal="comma")[0]) == (as_point, as_comma)


@pytest.mark.parametrize(
    ("delimiter", "cell", "other", "meaning"),
    [
        (",", "1,234", "1", 1234),
        (";", "1,234", "1", 1.234),
        (";", "1.234", "0.5", 1.234),
        ("\t", "1.234", "1", 1.234),
        ("\t", "1,234", "0,5", 1.234),
    ],
)
def test_the_usual_mark_holds_where_nothing_casts_doubt_on_it(write, delimiter, cell, other, meaning):
    assert values(write(table(delimiter, a=[cell], b=[other]))) == [meaning]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(("group", "mark"), [".,", ",."])
def test_grouped_whole_numbers_are_read_where_the_other_columns_agree(write, delimiter, group, mark):
    path = write(
        table(delimiter, a=[cell.replace(".", group) for cell in GROUPED], b=[f"{n}{mark}5" for n in range(10)])
    )
    assert values(path) == [int(cell.replace(".", "")) for cell in GROUPED]


@pytest.mark.parametrize(
    ("first", "late", "meaning"),
    [
        ("2,5", "2.5", 2.5),
        ("2.5", "2,5", 2.5),
        ("2,5", "1.234", "ambiguous_number"),
        ("2.5", "1,234", "ambiguous_number"),
        ("999", "1.000", "ambiguous_number"),
        ("999", "1,000", "ambiguous_number"),
        ("1.234,5", "2.5", "ambiguous_number"),
        ("1,234.5", "2,5", "ambiguous_number"),
        ("***", "2,5", 2.5),
    ],
)
def test_a_late_cell_is_never_silently_off_by_a_thousand(write, first, late, meaning):
    path = write(table(";", a=[first] * 150 + [late], b=["1"] * 151))
    assert values(path)[-1] == meaning
    for fault in batches(path, "a")[-1].faults:
        assert f'"{late}"' in fault.detail
        assert "--decimal" in fault.detail


@pytest.mark.parametrize("asked", [{"verbatim": "a".__eq__}, {"wanted": "a".__ne__}])
def test_a_declared_or_ignored_column_has_no_mark_to_settle(write, asked):
    cells = ["1,234", "1.1", "1.10", "NA", "1,5", "1.234"]
    (chunk,) = read_chunks(source(write(table("\t", a=cells, b=["2.500"] * 6))), **asked)
    wanted = cells if "verbatim" in asked else [None] * 6
    assert chunk.decode().columns.to_pydict() == {"a": wanted, "b": ["2.500"] * 6}


def test_the_cells_that_are_judged_without_compiled_code_get_its_verdict():
    parts = [",", ",", ",", ".", "1", "12", "123", "1234", " ", "-", "e", "x", "$", "k", "Rs.", "€", "%"]
    choose = random.Random(0).choices
    for cell in ("".join(choose(parts, k=2 + at % 6)) for at in range(20_000)):
        if not marks._NO_NUMBER.match(cell):
            data = marks._encoded(cell)
            assert marks.is_number(cell) == (marks._spelling(data, 0, len(data)) != marks.WORD), cell
