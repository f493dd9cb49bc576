"""The release wrote `format1/sorted-MODEL.safetensors` after learning `events()`, with `by="shop"`."""

import math
from pathlib import Path

import pytest

import streamreg

LEVELS = {"large": 5000, "medium": 500, "small": 10}


def events():
    """Sorted by shop, and so long that the running statistics forget the first two."""
    for shop, level in LEVELS.items():
        for i in range(80_000 if shop == "small" else 500):
            yield {"shop": shop, "x": math.sin(i)}, level * (1 + 0.1 * math.sin(i) + 0.05 * math.sin(i * i))


@pytest.mark.parametrize("name", ["linear", "poisson"])
def test_the_bounds_have_room_for_a_key_that_a_sorted_file_left_behind(name):
    model = streamreg.load(Path(__file__).with_name("format1") / f"sorted-{name}.safetensors")
    for i in range(40):
        model.learn_one({"shop": "small", "x": 0.0}, 10 + 0.5 * math.sin(i))
    for shop, level in LEVELS.items():
        assert model.predict_one({"shop": shop, "x": 1.0}) == pytest.approx(1.1 * level, rel=0.05)
    assert model.predict_one({"shop": "large", "x": 1e9}) < 1e8
