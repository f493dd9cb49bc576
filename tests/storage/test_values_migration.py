"""The release wrote `format1/values.safetensors` after learning `events(300)`, with `OPTIONS`."""

import json
import unicodedata
from pathlib import Path

import pyarrow as pa
import pytest

import streamreg

FOLDER = Path(__file__).with_name("format1")
OPTIONS = {
    "by": "ville",
    "text": ["note"],
    "cross": ["cafe\u0301:prix"],
    "poly": ["dure\u0301e"],
    "bins": ["dure\u0301e"],
}


def events(count, form="NFD"):
    for i in range(count):
        event = {
            "durée": i % 11,
            "café": ["crème", "noir", "glacé"][i % 3],
            "prix": ["$12.50", "$3,221.11", "5%", "gratuit"][i % 4],
            "note": ["très bon", "déjà vu"][i % 2],
            "ville": ["Orléans", "Lyon", "Nîmes", "Sète", "Pau"][i % 5],
        }
        y = i % 11 + 3 * (i % 3) - 2 * (i % 4) + i % 5
        yield json.loads(unicodedata.normalize(form, json.dumps(event, ensure_ascii=False))), y


@pytest.mark.parametrize("form", ["NFD", "NFC"])
def test_decomposed_names_and_amounts_as_categories_predict_as_they_did(form, caplog):
    model, expected = streamreg.load(FOLDER / "values.safetensors"), json.loads((FOLDER / "values.json").read_text())
    assert 'amounts in "prix" as categories' in caplog.text
    xs, ys = zip(*events(60, form), strict=True)
    assert list(model.predict_many(xs)) == pytest.approx(expected, rel=1e-9)
    assert [model.predict_one(x) for x in xs] == pytest.approx(expected, rel=1e-9)
    names = set(model.weights)
    model.learn_many(xs, ys)
    assert set(model.weights) == names


def hidden_events(count):
    """The release wrote `format1/hidden.safetensors` after 300 of these, with `by="shop", cross="city:fans"`."""
    for i in range(count):
        yield {
            "size\u200b": i % 11,
            "city": ["New\u202fYork", "Os\u00adlo\u200e", "\u200b Rome"][i % 3],
            "fans": ["1.2k", "£3m"][i % 2],
            "wide": ["\uff11\uff12", "\uff17", "\u200b5", "\u0663"][i % 4],
            "shop": ["a\u200b ", "b\u3000c", "d", "e", "f"][i % 5],
        }


def test_invisible_characters_wide_digits_and_magnitudes_predict_as_they_did():
    model, expected = streamreg.load(FOLDER / "hidden.safetensors"), json.loads((FOLDER / "hidden.json").read_text())
    assert list(model.predict_many(list(hidden_events(60)))) == pytest.approx(expected, rel=1e-9)
    assert [model.predict_one(event) for event in hidden_events(60)] == pytest.approx(expected, rel=1e-9)
    assert {"size", "city=New York", "city=Oslo", "city=Rome"} < model.weights.keys()


def float_ids(count):
    """The release wrote `format1/floats-*.safetensors` after 300 of these in each form, with `FLOAT_OPTIONS`."""
    rows = range(count)
    return {
        "x": [i % 11 for i in rows],
        "item": [[12345678901.0, 1e10, 7.0, 3.5e20][i % 4] for i in rows],
        "city": [["Oslo", "Lima", "Pau"][i % 3] for i in rows],
        "shop": [[123456789012345.0, 2e11, 3.0, 4.0, 5.0][i % 5] for i in rows],
        "y": [i % 11 + 3 * (i % 3) - 2 * (i % 4) + i % 5 for i in rows],
    }


FLOAT_OPTIONS = {"by": "shop", "categorical": "item", "cross": "item:city"}


@pytest.mark.parametrize("form", ["table", "parquet", "csv"])
def test_large_floats_as_categories_and_keys_predict_as_they_did(form):
    """Arrow wrote the CSV file, so its text has the exponents."""
    model = streamreg.load(FOLDER / f"floats-{form}.safetensors")
    expected, table = json.loads((FOLDER / "floats.json").read_text()), pa.table(float_ids(60)).drop_columns("y")
    if form == "csv":
        table = table.cast(pa.schema({name: pa.string() for name in table.column_names}))
    assert model.predict_many(table).to_pylist() == pytest.approx(expected, rel=1e-9)
    assert [model.predict_one(row) for row in table.to_pylist()] == pytest.approx(expected, rel=1e-9)
