import itertools
import math
import random

import numpy as np
import pyarrow as pa
import pytest

from streamreg_base.amounts import COMMA, POINT, needs_mark, read_amounts, rewrite_amount, unit_of
from streamreg_base.cells import WORD, read_cells

AMOUNTS = {
    "$3,221.11": 3221.11, "-$5": -5, "$-5": -5, "$ (1,200.50)": -1200.5, "($7)": -7, "(699.23)": -699.23,
    "$1,234": 1234, "£.50": 0.5, "€1,234.50": 1234.5, "1.234,50 €": 1234.5, "12,5\u00a0€": 12.5, "R$ 1.234,56": 1234.56,
    "US$12": 12, "USD 12.50": 12.5, "12.50 EUR": 12.5, "CHF 1'234.50": 1234.5, "₹10,20,500": 1020500, "Rs. 40": 40,
    "32%": 32, "200-": -200, "-1.5 %": -1.5, "3,5%": 3.5, "1.234%": 1.234, "(4.5%)": -4.5, "+2%": 2, "\u22123%": -3,
    "10,20,500": 1020500, "1,234,567": 1234567, "1,234.5": 1234.5, "1 234 567": 1234567, "1\u202f234,5": 1234.5,
    " $-   ": 0, "$ -": 0, "-   €": 0, "5.20 CAD": 5.2, "AUD 1,234.50": 1234.5,
    "£1.2k": 1200, "1.1k": 1100, "-$2.5M": -2.5e6, "($3bn)": -3e9, "USD 5k": 5000, "R$5m": 5e6, "1,5 Mio. €": 1.5e6,
    "2.5 million": 2.5e6, "€4K": 4000, "12k kr": 12000, "5kr": 5, "Rs5k": 5000, "USD \uff15": 5, "\u20135": -5,
    "\uff11\uff12\uff0e\uff15": 12.5, "\uff0d\uff11\uff0c\uff12\uff13\uff14円": -1234, "\uff13\uff12\uff05": 32,
    "\u0661\u0662\u066b\u0665": 12.5, "\u0967\u0968": 12, "\u200b1\u00ad2\u200d.5\ufeff": 12.5, "\u202a-5\u202c": -5,
    "\u30001\u3000": 1,
}  # fmt: skip
WORDS = [
    *("$", "%", "$$", "$5%", "$5-$10", "5-10%", "(5", "5)", "-(5)", "()", "(555) 123", "12.5kg", "1,2,3", "12,34,56"),
    *("1,23,456,789", "01,234.5", "1,234 567", "2024-03-10", "10.03.2024", "12 High St", "USA", "US 1"),
    *("1e", "5 e5", "- 5", "1, 234", "$.", "12 34", "5 -", "-5-", "-", "-%", "$+"),
    *(
        "5m",
        "4K",
        "5 B",
        "5k%",
        "5kk",
        "$5 k m",
        "1e3k",
        "k",
        "$k",
        "k5",
        "5km",
        "$5mi",
        "\u200b",
        "1\u00b2",
        "$" + "1" * 300,
    ),
]
OPEN = ["1,234", "(1,234)", "1.234 €", "€1,234", "1,234%", "3,4", "10.100.100.100"]


@pytest.mark.parametrize("before", ["1", "word"])
def test_amounts_are_numbers(before):
    cells = read_cells(pa.array([before, *AMOUNTS, "padding"]))
    assert dict(zip(AMOUNTS, cells.numbers[1:-1, 0].tolist(), strict=True)) == AMOUNTS


def test_what_has_no_reading_or_two_is_a_word():
    texts = pa.array(WORDS + OPEN)
    assert [text for text, kind in zip(WORDS + OPEN, read_cells(texts).kinds[:, 0], strict=True) if kind != WORD] == []
    assert needs_mark(texts).tolist() == [False] * len(WORDS) + [True] * len(OPEN)


def test_a_known_mark_settles_them():
    texts = pa.array([*OPEN, "1,5e3", None])
    point = [1234, -1234, 1.234, 1234, 1234, *[math.nan] * 4]
    np.testing.assert_array_equal(read_amounts(texts, POINT), point)
    comma = [1.234, -1.234, 1234, 1.234, 1.234, 3.4, 10100100100, 1500, math.nan]
    np.testing.assert_array_equal(read_amounts(texts, COMMA), comma)


@pytest.mark.parametrize("mark", [POINT, COMMA])
def test_amounts_are_read_to_the_bit_of_the_plain_number(mark):
    rng, texts, values = random.Random(0), [], []
    for _ in range(3000):
        text = f"{rng.random() * 10 ** rng.randint(0, 12):,.{rng.randint(0, 4)}f}"
        wrap = rng.choice(["{}", "${}", "{} €", "({})", "-£{}", " {} % "])
        values.append(float(text.replace(",", "")) * (-1 if wrap[0] in "(-" else 1))
        texts.append(wrap.format(text.translate(str.maketrans(",.", ".,")) if mark == COMMA else text))
    assert read_amounts(pa.array(texts), mark).tolist() == values


@pytest.mark.parametrize("mark", [POINT, COMMA])
def test_a_rewritten_amount_keeps_its_value_under_any_mark_and_its_unit(mark):
    figures = ["1.234", "0.125", "12,345.678", "1.5e3", "1.234e2", "1.5k", "1.234k", "2.5M", "1.5 Mio."]
    figures += ["2.5", ".5", ".125", "1,234", "1,234,567", "1 234.50", "1,234.5678"]
    units = ["$", "€", "%", "EUR", "CAD", "kr.", "kr", "Kč", "R$", "Rs.", "円", "\uff05"]
    wraps = ["{0}{1}", "{1} {0}", "({0}\u00a0{1})", "-{1}{0}", "{0}- {1}"]
    swap = str.maketrans(".,", ",." if mark == COMMA else ".,")
    for figure, unit, wrap in itertools.product(figures, units, wraps):
        cell = wrap.format(figure.translate(swap), unit)
        if np.isnan(value := read_amounts(pa.array([cell]), mark)[0]):
            continue
        data = np.frombuffer(bytearray(cell.encode()), np.uint8)
        place = rewrite_amount(data, 0, len(data), mark)
        text = (data if place < 0 else np.insert(data, place, ord("0"))).tobytes().decode()
        assert [read_cells(pa.array([text]), mark=own).numbers[0, 0] for own in (0, POINT, COMMA)] == [value] * 3, cell
        assert unit_of(text) == unit_of(cell), cell
