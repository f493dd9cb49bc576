"""A data frame's types and names count."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamreg
from streamreg.api.direct import DirectModel
from streamreg.sklearn import StreamRegressor
from streamreg_base.errors import UsageError
from tests.api.events import assert_same_tree, lasting, state, taught

RNG = np.random.default_rng(0)
SHOPS, SIZES = RNG.integers(0, 5, 3000), RNG.normal(size=3000)
Y = np.array([3, -2, 5, 0, 1])[SHOPS] + SIZES
FRAME = pd.DataFrame({"shop": SHOPS, "size": SIZES})


@pytest.mark.parametrize(
    "table",
    [
        lambda: FRAME.astype({"shop": "category"}),
        lambda: FRAME.astype({"shop": str}).astype({"shop": "category"}),
        lambda: FRAME.astype({"shop": object}).astype({"shop": "category"}),
        lambda: pl.DataFrame({"shop": pl.Series(SHOPS.astype(str), dtype=pl.Categorical), "size": SIZES}),
        lambda: pa.table({"shop": pa.array(SHOPS).dictionary_encode(), "size": SIZES}),
    ],
)
def test_a_categorical_of_numbers_is_categories_in_all_that_follows(table, tmp_path, monkeypatch):
    model, declared = streamreg.LinearRegression(), streamreg.LinearRegression(categorical="shop")
    model.learn_many(table(), Y)
    declared.learn_many(FRAME, Y)
    assert model.weights == declared.weights
    model.save(tmp_path / "model.safetensors")
    model, expected = streamreg.load(tmp_path / "model.safetensors"), declared.predict_many(FRAME).tolist()
    assert np.asarray(model.predict_many(table())).tolist() == model.predict_many(FRAME).tolist() == expected
    monkeypatch.delattr(DirectModel, "predict_one")
    for shop in (int(SHOPS[0]), float(SHOPS[0]), str(SHOPS[0])):
        assert model.predict_one({"shop": shop, "size": SIZES[0]}) == pytest.approx(expected[0])


def test_the_ranges_of_pandas_cut_are_categories_as_they_are_in_a_dict():
    frame, model = pd.DataFrame({"size": pd.cut(SIZES, [-9, 0, 9])}), streamreg.LinearRegression()
    model.learn_many(frame, Y)
    assert model.weights.keys() == {"size=(-9, 0]", "size=(0, 9]"}
    assert model.predict_one(frame.to_dict("records")[0]) == pytest.approx(model.predict_many(frame)[0])


def test_scikit_learn_and_jobs_keep_a_categorical_too():
    frame = FRAME.astype({"shop": "category"})
    assert StreamRegressor().fit(frame, Y).score(FRAME, Y) > 0.99
    for whole_job in (streamreg.run, streamreg.fit):
        assert whole_job(frame.assign(y=Y), target="y")[1].predict_one({"shop": 2, "size": 0}) == pytest.approx(5, 0.02)


def test_single_calls_read_words_among_words_as_a_table_does():
    words = ["Kia", "INF", "Ford", "Infinity", "cafe\u0301", "NA", "東京"]
    ids = ["00ab12cd", "12345678", "fe12ab34", "1234e567", "77aa88bb"]
    events = [{"make": words[i % 7], "id": ids[i % 5], "area": ["NA", 7, None][i % 3], "k": "NA"} for i in range(99)]
    one, many = (streamreg.LinearRegression(categorical="area", by="k") for _ in range(2))
    many.learn_many(events, Y[:99])
    assert_same_tree(state(taught(one, events, Y[:99])), state(many))
    assert {"make=INF", "make=caf\u00e9", "id=12345678", "area=NA"} < one.weights_for("NA").keys()
    assert [lasting(one).predict_one(x) for x in events] == pytest.approx(many.predict_many(events))


def test_na_is_a_class_of_a_categorical_or_of_classes():
    labels = np.where(SIZES > 0, "NA", "EU")
    for options, y in (({}, pd.Series(labels, dtype="category")), ({"classes": ["EU", "NA"]}, labels)):
        model = streamreg.LogisticRegression(**options)
        model.learn_many(FRAME, y)
        assert (model.events, model.predict_one({"size": 2})) == (3000, "NA")


@pytest.mark.parametrize("rows", [10, 3000])
def test_a_table_with_none_of_the_models_columns_is_refused(rows):
    by_name, by_position, frame = streamreg.LinearRegression(), streamreg.LinearRegression(), FRAME[:rows]
    by_name.learn_many(frame, Y[:rows])
    by_position.learn_many(frame.values, Y[:rows])
    for call in (lambda: by_name.predict_many(frame.values), lambda: by_name.learn_many(frame.values, Y[:rows])):
        with pytest.raises(UsageError, match=r'none of the model.*"shop".*give the data frame'):
            call()
    with pytest.raises(UsageError, match="give an array"):
        by_position.predict_many(frame)
    with pytest.raises(UsageError, match='It has: "SHOP"'):
        by_name.predict_many(frame.rename(columns=str.upper))


def test_an_unseen_category_is_no_unknown_column():
    model = streamreg.LinearRegression(categorical="shop")
    model.learn_many(FRAME[["shop"]], Y)
    assert len(model.predict_many(pd.DataFrame({"shop": [99]}))) == 1


@pytest.mark.parametrize(
    ("options", "learn"),
    [
        ({"features": ["shop", "sise"]}, lambda model: model.learn_many(FRAME, Y)),
        ({"features": ["shop", "sise"]}, lambda model: model.learn_many(FRAME.to_dict("records"), Y)),
        ({"features": ["sise"]}, lambda model: model.learn_one({"shop": 1, "size": 2}, 3)),
        ({"ignore": ["sise"]}, lambda model: model.learn_many(FRAME, Y)),
        ({"categorical": ["sise"]}, lambda model: model.learn_many(FRAME, Y)),
    ],
)
def test_a_misspelt_name_is_refused(options, learn):
    with pytest.raises(UsageError, match=r'no column "sise" for \w+; did you mean "size"'):
        learn(streamreg.LinearRegression(**options))


def test_a_column_to_ignore_may_be_gone_and_a_key_may_come_later():
    streamreg.LinearRegression(ignore=["label"]).learn_many(FRAME, Y)
    model = taught(streamreg.LinearRegression(features=["x1", "x2"]), [{"x1": 1, "x3": 1}, {"x2": 1}], [1, 2])
    assert model.weights.keys() == {"x1", "x2"}
