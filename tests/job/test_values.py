"""Values are read alike from one format to the next, by whole jobs."""

import decimal
import json
import os
import threading

import numpy as np
import pandas as pd
import pytest

import streamreg
from streamreg.job.options import PREDICT_GROUPS, RUN_GROUPS, Options
from streamreg.job.peek import peek_job
from streamreg.job.predict import predict_job
from streamreg.server.predict import answer
from streamreg_base.errors import UsageError
from tests.commands import read_lines
from tests.streams import learned, run, write_jsonl

SHOPS = np.random.default_rng(0).integers(100, 120, 400)
FRAME = pd.DataFrame({"shop": SHOPS, "y": SHOPS * 7 % 11})


def notes(path):
    report = peek_job(str(path), Options(RUN_GROUPS, {"target": "y"}), 1000, 2, threading.Event())
    return {column["name"]: (column["read_as"], column["note"]) for column in report["columns"]}


def test_a_parquet_categorical_holds_for_a_table_that_is_predicted(tmp_path):
    FRAME.astype({"shop": str}).astype({"shop": "category"}).to_parquet(tmp_path / "typed.parquet")
    FRAME.to_csv(tmp_path / "plain.csv", index=False)
    run(tmp_path / "typed.parquet", checkpoint=tmp_path / "state")
    options = Options(PREDICT_GROUPS, {"predictions": tmp_path / "out"})
    predict_job(str(tmp_path / "state"), str(tmp_path / "plain.csv"), options, threading.Event())
    assert [line["prediction"] for line in read_lines(tmp_path / "out")] == pytest.approx(FRAME.y.tolist(), abs=1)
    assert notes(tmp_path / "typed.parquet")["shop"] == ("category", None)
    assert notes(tmp_path / "plain.csv")["shop"] == ("number", "these look like codes; see --categorical")


def test_amounts_teach_what_plain_numbers_do_in_every_format(tmp_path):
    plain = pd.DataFrame({"cost": SHOPS * 100.25 - 11000, "y": SHOPS + 0.5})
    spelled = pd.DataFrame({"cost": [f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})" for v in plain.cost]})
    spelled["y"] = [f"{v}%" for v in plain.y]
    plain.to_csv(tmp_path / "plain.csv", index=False)
    spelled.to_csv(tmp_path / "a.csv", index=False)
    spelled.to_parquet(tmp_path / "a.parquet")
    write_jsonl(tmp_path / "a.jsonl", spelled.to_dict("records"))
    for name in ("a.csv", "a.parquet", "a.jsonl"):
        assert learned(run(tmp_path / name))["weights"] == learned(run(tmp_path / "plain.csv"))["weights"]


def test_na_is_an_id_and_a_key_and_a_held_word_is_no_infinity(tmp_path):
    (tmp_path / "events.csv").write_text("id,area,make\na,EU,Kia\nNA,NA,Ford\ncafe\u0301,NA,Infinity\n")
    (tmp_path / "labels.csv").write_text("id,y\na,1\nNA,2\ncaf\u00e9,3\n")
    summary, model = streamreg.run(
        tmp_path / "events.csv", target="y", id="id", by="area", labels=tmp_path / "labels.csv"
    )
    assert (summary["events"], summary["rejected"]) == (3, 0)
    assert "make=Infinity" in model.weights_for("NA")


def test_a_no_break_space_is_a_space_in_batches_and_single_calls(tmp_path):
    cities = ["New York", "New\xa0York", "à\xa0la\xa0mer\xa0", "a\u0300 la\xa0mer", "£ zone"] * 8
    costs = ["1\xa0200,50\xa0€", "-\xa0€"] * 20
    rows = "".join(f"{city};{cost};{n % 3}\n" for n, (city, cost) in enumerate(zip(cities, costs, strict=True)))
    (tmp_path / "a.csv").write_text("home\xa0town;cost;y\n" + rows)
    _, model = streamreg.run(str(tmp_path / "a.csv"), target="y", features=["home town", "cost"])
    names = {"cost", "home town=New York", "home town=à la mer", "home town=£ zone"}
    assert (set(model.weights), model.fill["cost"]) == (names, pytest.approx(600.25, rel=0.05))
    for city in cities:
        model.learn_one({"home\xa0town": city}, 1)
    assert set(model.weights) == names


@pytest.mark.parametrize(
    ("change", "advice"),
    [({"offset": "shop"}, "learn anew"), ({"model": "poisson"}, "learn anew"), ({"poly": "shop"}, "--init-from")],
)
def test_init_from_is_advised_only_if_it_would_work(tmp_path, change, advice):
    streamreg.run(FRAME, target="y", checkpoint=tmp_path)
    with pytest.raises(UsageError, match=advice):
        streamreg.run(FRAME, target="y", checkpoint=tmp_path, **change)


def test_a_file_that_is_written_again_with_the_same_bytes_is_logged(tmp_path, caplog):
    for written in (1000, 1000, 2000):
        (tmp_path / "a.csv").write_text("x,y\n1,2\n")
        os.utime(tmp_path / "a.csv", (written, written))
        summary, _ = streamreg.run(str(tmp_path / "a.csv"), target="y", checkpoint=tmp_path / "state")
        assert (summary["events"], "with the same bytes" in caplog.text) == (1, written == 2000)


def test_under_decimal_commas_a_strings_point_separates_thousands_and_a_numbers_does_not(tmp_path):
    plain = pd.DataFrame({"a": SHOPS * 10.0, "b": SHOPS / 100 + 0.001, "c": "1.000", "y": SHOPS * -15.0}).round(3)
    spelled = plain.assign(**{name: plain[name].map("{:,.0f}".format).str.replace(",", ".") for name in "ay"})
    exact = spelled.assign(b=plain.b.map(lambda number: decimal.Decimal(str(number))))
    exact.to_parquet(tmp_path / "in.parquet")
    options = {"commas": "decimal", "categorical": "c"}
    expected = learned(run(write_jsonl(tmp_path / "plain", plain.to_dict("records")), **options))
    for path in write_jsonl(tmp_path / "in", spelled.to_dict("records")), tmp_path / "in.parquet":
        assert learned(run(path, **options)) == expected
    models = [streamreg.LinearRegression(**options) for _ in range(4)]
    for model, frame in zip(models, (plain, spelled, exact), strict=False):
        model.learn_many(frame.drop(columns="y"), frame.y)
    for event in exact.to_dict("records")[:-1]:
        label = event.pop("y")
        models[3].learn_one(event, label if event["a"] < "1.020" else float(label.replace(".", "")))
    models[3].learn_many(exact.drop(columns="y")[-1:], exact.y[-1:])
    assert models[0].weights == models[1].weights == models[2].weights == pytest.approx(models[3].weights)
    assert "c=1" in models[0].weights
    event = {"a": "1.100", "b": 1.101, "c": "1.000"}
    served = json.loads(answer(models[0]._direct.model, json.dumps(event).encode(), explain=False))["prediction"]
    assert served == pytest.approx(models[0].predict_one(event)) == models[0].predict_one(event | {"a": 1100})


def test_a_tables_numbers_may_have_any_digits_hidden_characters_and_magnitudes(tmp_path):
    cells = {"1.234,5": 1234.5, "2.500\u200b": 2500, "\uff11\uff12,\uff15": 12.5, "1,2k": 1200, "-€1,5m": -1.5e6}
    rows = list(cells.items()) * 5
    for name, column in ("in", 0), ("plain", 1):
        (tmp_path / name).write_text("x;y\n" + "".join(f"{row[column]};{y}\n" for y, row in enumerate(rows)))
    assert learned(run(tmp_path / "in")) == learned(run(tmp_path / "plain"))


def test_a_delayed_label_that_is_read_as_missing_is_named_once(tmp_path, caplog):
    path = write_jsonl(tmp_path / "in", [{"x": n, "y": ["NA", "EU", "US"][n % 3]} for n in range(30)])
    run(path, model="softmax", label_delay="2")
    assert caplog.text.count("is read as missing") == 1
    run(path, model="softmax", label_delay="2", missing="NA")
    assert caplog.text.count("is read as missing") == 1
