import math
import random
import re

import numpy as np
import pyarrow as pa

from streamreg_base.cells import MISSING, NUMBER, WORD, read_cells, read_grid
from streamreg_base.grid import grid_of


def read(texts, **options):
    cells = read_cells(pa.array(texts, pa.string()), **options)
    return cells.numbers[:, 0].tolist(), cells.kinds[:, 0].tolist()


def test_numbers_are_read_to_the_same_bit_as_python_reads_them():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=20_000) * 10.0 ** rng.integers(-120, 120, 20_000)).tolist()
    small = (rng.normal(size=20_000) * 10.0 ** rng.integers(-3, 8, 20_000)).tolist()
    texts = [repr(v) for v in values + small] + [f"{v:.18e}" for v in values]
    texts += [f"{v:.{i % 8}f}" for i, v in enumerate(small)] + ["9007199254740993", "1e999", "-1e-999", "0e999"]
    assert read(texts)[0] == [float(text) for text in texts]


def test_a_cell_is_a_number_exactly_when_it_fits_the_grammar():
    rng = random.Random(0)
    texts = ["".join(rng.choices("0123456789012345..eE+-/:é", k=rng.randint(1, 11))) for _ in range(50_000)]
    grammar = re.compile(r" *[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)? *")
    for text, value, kind in zip(texts, *read(texts), strict=True):
        if text.endswith("-"):  # As some amounts do.
            continue
        assert (kind == NUMBER) == bool(grammar.fullmatch(text)), text
        assert math.isclose(value, float(text), abs_tol=1e-290) if kind == NUMBER else math.isnan(value)


def test_special_words():
    numbers, kinds = read([" NA", "", None, "?", "TRUE", "false", "-Infinity", "None", "nano", "1_000"])
    assert kinds == [MISSING] * 4 + [NUMBER] * 3 + [WORD] * 3
    assert numbers[4:7] == [1, 0, -math.inf]


def test_own_markers_match_words_by_spelling_and_numbers_by_value():
    _, kinds = read(["***", "-200.0", "-200", "200", "**"], missing=("***", "-200"))
    assert kinds == [MISSING, MISSING, MISSING, NUMBER, WORD]


def test_columns_lie_end_to_end():
    cells = read_grid(grid_of(pa.array(["skipped", "1", "2", "a", "4"])[1:], columns=2))
    np.testing.assert_array_equal(cells.numbers, [[1, np.nan], [2, 4]])
    assert (cells.number_counts.tolist(), cells.word_counts.tolist()) == ([2, 1], [0, 1])


def test_numbers_pasted_from_a_page():
    assert read(["\u00a02.5\u00a0 ", "\u22127", "\u00a0", "à", "\u2212"])[1] == [NUMBER, NUMBER, MISSING, WORD, WORD]
    assert read(["\u00a02.5\u00a0 ", "\u22127"])[0] == [2.5, -7]


def test_a_cell_among_words_is_read_as_it_is_alone():
    rng = random.Random(0)
    parts = [*"0123456789" * 2, *"abeEkm.,-$% é", "US", "kr", "EUR", "NA", "inf", "Infinity", "true", "null"]
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 8))) for _ in range(3000)]
    alone = [read([text]) for text in texts]  # Too near the end of its buffer for any shortcut.
    numbers, kinds = read(["word"] * 4096 + texts + ["the last word"])
    assert kinds[4096:-1] == [kind for _, (kind,) in alone]
    np.testing.assert_array_equal(numbers[4096:-1], [number for (number,), _ in alone])


def test_a_column_whose_first_number_comes_late_has_nan_before_it():
    numbers = read_grid(grid_of(pa.array(["a"] * 999 + ["7"] + ["b"] * 1000), columns=2)).numbers[:, 0]
    np.testing.assert_array_equal(numbers, [np.nan] * 999 + [7])


def test_a_table_is_read_as_each_of_its_columns_is_alone():
    rng, rows = random.Random(0), 700
    mixes = [["1.5"], ["word"], ["word"] * 300 + ["7"], ["2"] * 50 + ["", "NA", "x"], ["a", "3"], [""]]
    columns = [rng.choices(mix, k=rows) for mix in mixes]
    cells = read_grid(grid_of(pa.array([cell for column in columns for cell in column]), len(columns)))
    for at, column in enumerate(columns):
        numbers, kinds = read(column)
        assert cells.kinds[:, at].tolist() == kinds
        assert (cells.number_counts[at], cells.word_counts[at]) == (kinds.count(NUMBER), kinds.count(WORD))
        if NUMBER in kinds:
            np.testing.assert_array_equal(cells.numbers[:, at], numbers)
