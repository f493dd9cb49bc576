import collections
import itertools
import random
import re

import pyarrow as pa
import pytest

from streamreg.features.read.words import MAX_WORDS, _warn_of_long_text
from tests.features.encoding import batch, features


def words(text):
    return {name.removeprefix("t="): count for name, count in features([{"t": text}], text="t")[0].items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Free ENTRY!", ["free", "entry", "free entry"]),
        ("Привет,\nМИР", ["привет", "мир", "привет мир"]),
        ("ΟΔΟΣ", ["οδοσ"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया", "नमस्ते दुनिया"]),
        ("مرحبا بك", ["مرحبا", "بك", "مرحبا بك"]),
        ("안녕 세상", ["안녕", "세상", "안녕 세상"]),
        ("東京都。", ["東", "京", "都", "東京", "京都"]),
        ("ＴＶを𠮷", ["tv", "を", "𠮷", "tv を", "を𠮷"]),
        ("น้ำ", ["น้", "ำ", "น้ำ"]),
        ("£5 😀", ["£", "5", "😀", "£ 5", "5 😀"]),
        (42, ["42"]),
        ("...", []),
        ("N/A", []),
        (None, []),
    ],
)
def test_words_and_pairs_in_any_script(text, expected):
    assert words(text) == dict.fromkeys(expected, 1)


def test_agrees_with_a_regular_expression():
    chance = random.Random(0)
    texts = ["".join(chance.choices("abÉжȺ7 ,.!\n", k=chance.randint(0, 40))) for _ in range(500)]
    for text, found in zip(texts, features([{"t": f"x {text}"} for text in texts], text="t"), strict=True):
        own = re.findall(r"\w+", f"x {text}".lower())
        assert found == collections.Counter(f"t={term}" for term in [*own, *map(" ".join, itertools.pairwise(own))])


def test_pairs_do_not_span_cells():
    assert features([{"a": "x", "b": ["y", "z w"]}], text="a,b") == [
        dict.fromkeys(["a=x", "b=y", "b=z", "b=w", "b=z w"], 1)
    ]


def test_bytes_that_are_not_text_do_no_harm():
    chance = random.Random(1)
    cells = pa.array([chance.randbytes(chance.randint(0, 30)) for _ in range(2000)] + [b"ok \xff\xe6"]).view(
        pa.string()
    )
    assert features(batch({"t": cells, "y": [1] * len(cells)}), text="t")[-1] == {"t=ok": 1}


def test_a_very_long_text_is_cut(caplog):
    _warn_of_long_text.cache_clear()
    assert words("a " * (3 * MAX_WORDS)) == {"a": MAX_WORDS, "a a": MAX_WORDS - 1}
    assert "10,000 words or more" in caplog.text
