"""`--by` with several columns."""

import pytest

import streamreg
from streamreg.storage.migrations.defaults import list_key_columns
from streamreg_base.errors import UsageError
from tests.features.encoding import as_json, make
from tests.streams import learned, run, write_csv

EVENTS = [{"shop": "ab"[n % 2], "item": n % 3, "x": n % 7, "y": n % 6 + n % 7} for n in range(120)]


def test_no_two_combinations_share_a_key():
    pairs = [("a,b", "c"), ("a", "b,c"), ("a\\", "b,c"), (" é ", 7.0), ("a", None), ("", "a")]
    encoder = make(by="p,q")
    keys = encoder.read(as_json([{"p": p, "q": q} for p, q in pairs], encoder)).model_keys
    assert list(map(keys.spelling, range(6))) == [r"a\,b,c", r"a,b\,c", r"a\\,b\,c", "é,7", "", ""]
    assert (keys.keys != 0).tolist() == [True] * 4 + [False] * 2


def test_they_act_as_one_column_of_both(tmp_path):
    joined = [{"k": f"{own['shop']},{own['item']}", "x": own["x"], "y": own["y"]} for own in EVENTS]
    expected, path = run(write_csv(tmp_path / "one.csv", joined), by="k"), write_csv(tmp_path / "two.csv", EVENTS)
    found = run(path, by="shop,item", checkpoint=tmp_path / "state")
    assert learned(found)["keys"] == learned(expected)["keys"]
    assert found.description("b,2")["weights"] == expected.description("b,2")["weights"]
    with pytest.raises(UsageError, match="--by was"):
        run(path, by="item,shop", checkpoint=tmp_path / "state")
    with pytest.raises(UsageError, match='no column "itme" for --by'):
        run(path, by="shop,itme")

    two, one = streamreg.LinearRegression(by=["shop", "item"]), streamreg.LinearRegression(by="k")
    for apart, together in zip(EVENTS[:40], joined, strict=False):
        two.learn_one(apart | {"y": None}, apart["y"])
        one.learn_one(together | {"y": None}, together["y"])
    assert two.predict_one({"shop": "a", "item": 1, "x": 3}) == one.predict_one({"k": "a,1", "x": 3})


def test_a_stored_name_with_a_comma_stays_one_column():
    tree = {"model": {"features": {"by": "town, state"}}}
    list_key_columns(tree)
    assert make(**tree["model"]["features"]).settings.by == ("town, state",)
