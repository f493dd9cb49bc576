import numpy as np
import pytest

from streamreg_base.hashing import EMPTY, absorb, finish
from tests.features.encoding import batch, learn, make

PINNED = {
    "": 0xFDBDF6AC4FC52E7F,
    "foobar": 0xC6581A051F9B44DE,
    "city=Paris": 0xCE3501178DAAE73E,
    "city=東京": 0x9C365D8F12B619B1,
    "note=free entry": 0xD0CE03DC6F331F7C,
}


def key_of(name):
    data = np.frombuffer(name.encode(), np.uint8)
    with np.errstate(over="ignore"):
        return int(finish(absorb(np.uint64(EMPTY), data, 0, len(data))))


def by_hand(name):
    """FNV-1a and the final mix, in Python's own integers."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    assert name != "foobar" or state == 0x85944171F73967E8  # The published vector.
    state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return state ^ state >> 32 | 2**63


@pytest.mark.parametrize("name", PINNED)
def test_keys_never_change(name):
    assert key_of(name) == by_hand(name) == PINNED[name]


def test_each_kind_of_term_has_the_key_of_its_name():
    encoder = make(text="note", sparse="s", bins="x")
    event = {"city": "東京", "tags": ["a"], "note": "Hello, World", "s": {"k": 2}, "at": "2024-03-10 18:00"}
    learn(encoder, [event | {"x": x} for x in range(40)])
    names = encoder.vocabulary.names()
    assert len(names) == 10
    assert encoder.vocabulary.keys.tolist() == [by_hand(name) for name in names]


def test_the_key_of_a_cross_and_the_buckets_never_change():
    encoder = make(cross="a:b")
    learn(encoder, [{"a": "x", "b": "y"}])
    assert (encoder.vocabulary.names()[2], encoder.vocabulary.keys[2]) == ("a=x × b=y", 0x98F3D2386AE35A2D)
    found, _ = learn(make(max_categories=400), [{"k": f"v{at}"} for at in range(203)])
    assert found[200:] == [{f"#{by_hand(f'k=v{at}') % 101 + 1}": 1} for at in range(200, 203)]


def test_texts_of_any_length_and_padding_have_the_key_of_their_trimmed_name():
    texts = [f"{'x1é'[size % 3]}{'k' * size}" for size in range(20)] * 15
    padded = [f"{' ' * (at % 3 == 1)}{text}{chr(160) * (at % 7 == 1)}" for at, text in enumerate(texts)]
    encoder = make(categorical=["c"])
    terms = encoder.read(batch({"c": [*padded, "-70.00", "7.10"]})).terms
    assert terms.keys.tolist() == [by_hand(f"c={text}") for text in (*texts, "-70", "7.10")]
